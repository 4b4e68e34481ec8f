//! The one policy for running a trial again to see whether it fails.

use crate::base::error::Result;
use crate::case::Case;
use crate::oracle::Failure;
use crate::target::Tester;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// Failing this many times in a row counts as always. With a slow start, fewer runs have to do.
const IF_STEADY: (u32, Duration) = (6, Duration::from_millis(250));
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
    /// The failures that were looked for, from the first run that had any.
    pub found: Vec<Failure>,
    pub rate: Rate,
    /// All the failures that were not looked for.
    pub others: Vec<Failure>,
    /// Of one run, with the start of its process.
    pub mean_time: Duration,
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
        let (found, others): (Vec<_>, Vec<_>) = failures.partition(&is_looked_for);
        reruns.rate.count(!found.is_empty());
        if reruns.found.is_empty() {
            reruns.found = found;
        }
        reruns.others.extend(others);
        let (runs, time) = if reruns.rate.is_steady() {
            IF_STEADY
        } else {
            OTHERWISE
        };
        if reruns.rate.tried >= runs || started.elapsed() >= time {
            reruns.mean_time = started.elapsed() / reruns.rate.tried;
            return Ok(reruns);
        }
    }
}
