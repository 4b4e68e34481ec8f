//! Settings of the C library that make a target's memory bugs show.

use crate::base::error::{Result, reject};

pub type Variable = (&'static str, &'static str);

/// Fills new allocations with large values. glibc's per-thread cache would skip that, so it is off.
pub const POISON: &[Variable] = match cfg!(target_os = "macos") {
    true => &[("MallocPreScribble", "1"), ("MallocScribble", "1")],
    false => &[
        ("MALLOC_PERTURB_", "128"),
        ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0"),
    ],
};

/// Aborts when a block is freed after a write past its end. It is off by default, because it replaces
/// `malloc`, and a sanitizer or a library loaded with `RTLD_DEEPBIND` would then crash without a bug.
pub const CHECK: &[Variable] = &[
    ("LD_PRELOAD", "libc_malloc_debug.so.0"),
    ("MALLOC_CHECK_", "3"),
];

pub fn require_check() -> Result<()> {
    if std::env::var_os("LD_PRELOAD").is_some() {
        reject!("--check-heap needs LD_PRELOAD for itself; unset it");
    }
    // The loader only warns of a library that it cannot find.
    let loaded = duct::cmd!("cat", "/proc/self/maps")
        .env(CHECK[0].0, CHECK[0].1)
        .stderr_null()
        .read();
    if !loaded.is_ok_and(|maps| maps.contains("libc_malloc_debug")) {
        reject!(
            "--check-heap needs {}, which comes with glibc 2.34 and later",
            CHECK[0].1
        );
    }
    Ok(())
}
