//! How much memory a target's process holds. All of it needs Linux's `/proc`.

use crate::base::machine;
use crate::case::Case;
use procfs_core::{FromRead, process::Status};
use std::sync::LazyLock;

/// A library may hold a few copies of the tensors, in wider types too.
const COPIES: u64 = 4;

/// Its private pages in RAM. Unlike a limit on allocations, this ignores what a GPU's driver maps.
pub fn resident(process: u32) -> Option<u64> {
    let status = Status::from_file(format!("/proc/{process}/status")).ok()?;
    Some(status.rssanon? << 10)
}

/// Where a process that runs these cases is stopped, if the user set no limit: half of the machine.
pub fn ceiling(cases: &[Case]) -> Option<u64> {
    static HALF: LazyLock<Option<u64>> = LazyLock::new(|| Some(machine::total_memory()? / 2));
    let needed = cases.iter().map(Case::bytes).max().unwrap_or(0);
    HALF.map(|half| half.max(needed.saturating_mul(COPIES)))
}
