//! Runs plain loops with the widest vector instructions that this CPU has.

/// NEON is part of the baseline on AArch64, so it needs no level of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Baseline,
    Avx2,
    Avx512,
}

impl Level {
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            let has_512 = is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vl");
            return if has_512 { Self::Avx512 } else { Self::Avx2 };
        }
        Self::Baseline
    }
}

/// Compiles `work` once per level. It, and all that it calls, must be `#[inline(always)]`.
pub fn vectorised<R>(work: impl FnOnce(Level) -> R) -> R {
    at_most(Level::Avx512, work)
}

pub fn at_most<R>(limit: Level, work: impl FnOnce(Level) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    fn avx2<R>(work: impl FnOnce(Level) -> R) -> R {
        work(Level::Avx2)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")]
    fn avx512<R>(work: impl FnOnce(Level) -> R) -> R {
        work(Level::Avx512)
    }

    match Level::best().min(limit) {
        // SAFETY: `Level::best` found these features on this CPU.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => unsafe { avx512(work) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => unsafe { avx2(work) },
        _ => work(Level::Baseline),
    }
}
