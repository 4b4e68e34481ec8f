//! The one policy for running a trial again to see whether it fails.

use crate::base::error::Result;
use crate::case::Case;
use crate::oracle::Failure;
use crate::target::Tester;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// Failing this many times in a row counts as always. With a slow start, fewer runs have to do.
const IF_STEADY: (u32, Duration) = (6, Duration::from_millis(500));
/// Enough to see most failures that come one time in ten.
const OTHERWISE: (u32, Duration) = (30, Duration::from_secs(4));

/// How often runs failed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub failed: u32,
    pub tried: u32,
}

impl Rate {
    pub const ONCE: Self = Self {
        failed: 1,
        tried: 1,
    };

    pub fn count(&mut self, has_failed: bool) {
        self.failed += u32::from(has_failed);
        self.tried += 1;
    }

    pub fn is_steady(self) -> bool {
        self.failed == self.tried
    }
}

#[derive(Default)]
pub struct Reruns {
    /// The first failure that was looked for.
    pub failure: Option<Failure>,
    /// The others that were, in that same run.
    pub beside_it: Vec<Failure>,
    pub rate: Rate,
    /// All the failures that were not looked for.
    pub others: Vec<Failure>,
}

/// Runs the trial as a user would repeat it, each time in a new process.
pub fn rerun(
    tester: &mut Tester,
    cases: &[Case],
    is_looked_for: impl Fn(&Failure) -> bool,
) -> Result<Reruns> {
    let mut reruns = Reruns::default();
    let started = Instant::now();
    loop {
        tester.reset();
        let failures = tester.run(cases)?.verdict.into_failures().into_iter();
        let (wanted, others): (Vec<_>, Vec<_>) = failures.partition(&is_looked_for);
        reruns.rate.count(!wanted.is_empty());
        if reruns.failure.is_none() {
            let mut wanted = wanted.into_iter();
            reruns.failure = wanted.next();
            reruns.beside_it = wanted.collect();
        }
        reruns.others.extend(others);
        let (runs, time) = if reruns.rate.is_steady() {
            IF_STEADY
        } else {
            OTHERWISE
        };
        if reruns.rate.tried >= runs || started.elapsed() >= time {
            return Ok(reruns);
        }
    }
}
