//! Looks for signs that the machine, and not the target, caused a timeout or a kill.
//!
//! Every sign but a frozen harness is read from Linux's `/proc`. Without a sign, nothing is excused.

use crate::base::ended::Ended;
use procfs_core::process::{Schedstat, Stat};
use procfs_core::{FromRead, VmStat};
use rustix::process::Signal;
use std::time::{Duration, Instant};

/// We look at a busy process far more often than this, unless we are frozen ourselves.
const FROZEN: Duration = Duration::from_millis(250);
/// Calls that end sooner than this cost no reads of `/proc`.
const FIRST_LOOK: Duration = Duration::from_millis(20);
/// A timeout is the machine's only if the target had under one part in this many of its time.
const LEAST_SHARE: u32 = 10;

pub struct StallMeter {
    process: u32,
    kills_for_memory: Option<i64>,
    began: Instant,
    looked: Instant,
    queued: Option<Duration>,
    /// Time in this call during which the process could not run.
    lost: Duration,
}

/// How long the main thread has waited for a core since it started.
fn time_queued(process: u32) -> Option<Duration> {
    let statistics = Schedstat::from_file(format!("/proc/{process}/schedstat")).ok()?;
    Some(Duration::from_nanos(statistics.run_delay))
}

fn is_suspended(process: u32) -> bool {
    Stat::from_file(format!("/proc/{process}/stat")).is_ok_and(|stat| stat.state == 'T')
}

fn kills_for_memory() -> Option<i64> {
    VmStat::from_file("/proc/vmstat").ok()?.0.remove("oom_kill")
}

impl StallMeter {
    pub fn new(process: u32) -> Self {
        let now = Instant::now();
        Self {
            process,
            kills_for_memory: None,
            began: now,
            looked: now,
            queued: None,
            lost: Duration::ZERO,
        }
    }

    pub fn begin_call(&mut self) {
        *self = Self::new(self.process);
    }

    /// Call it often while waiting for the process.
    pub fn look(&mut self) {
        let gap = self.looked.elapsed();
        if gap < FIRST_LOOK {
            return;
        }
        self.looked += gap;
        self.kills_for_memory = self.kills_for_memory.or_else(kills_for_memory);
        let queued_before = std::mem::replace(&mut self.queued, time_queued(self.process));
        if gap > FROZEN || is_suspended(self.process) {
            self.lost += gap;
        } else if let Some((before, now)) = queued_before.zip(self.queued) {
            self.lost += now.saturating_sub(before);
        }
    }

    pub fn trouble(&mut self, ended: Ended, timeout: Duration) -> Option<String> {
        if ended == Ended::Signalled(Signal::KILL.as_raw()) {
            let has_killed = kills_for_memory()? > self.kills_for_memory?;
            return has_killed.then(|| "the machine ran out of memory".into());
        }
        self.look();
        let given = self.began.elapsed().saturating_sub(self.lost);
        let was_starved = ended == Ended::TimedOut && given < timeout / LEAST_SHARE;
        was_starved.then(|| format!("the machine let it run for only {given:.0?}"))
    }
}
