//! How a run's time is shared between new cases, triage and reproducers.

use std::time::{Duration, Instant};

/// After its last case, a run may go on for this share of `--time`.
const GRACE_SHARE: f64 = 0.2;
const LEAST_GRACE_SECONDS: f64 = 2.0;
// Parts of the grace. The rest is for writing the reports.
const TRIAGE_ENDS: f64 = 0.4;
const CALLS_END: f64 = 0.55;
const SCRIPTS_END: f64 = 0.85;
/// With no time limit: enough to explain the common bugs at once, so that their failures never queue.
const ALLOWANCE_SECONDS: f64 = 20.0;
/// With a time limit, this much of triage's time is there from the start. The rest comes bit by bit,
/// so that a late bug still gets some.
const EARLY_SHARE: f64 = 0.5;
/// Triage starts nothing once it has used this much of its time, since it could not finish.
const LATEST_START_SHARE: f64 = 0.9;
/// After the last case of a run whose triage has no deadline, nothing new is started beyond this.
const FINAL_TRIAGE: Duration = Duration::from_secs(60);

pub struct Schedule {
    began: Instant,
    jobs: f64,
    triage_share: f64,
    last_case: Option<Instant>,
    /// Absent if triage may take its time.
    grace: Option<Duration>,
}

pub struct Terms {
    pub seconds: Option<f64>,
    /// What earlier sittings of a resumed run have used.
    pub seconds_before: f64,
    pub jobs: usize,
    pub triage_share: f64,
    pub finishes_triage: bool,
}

impl Schedule {
    /// `began` is when the command started, and `ready` when the first case can.
    pub fn new(terms: &Terms, began: Instant, ready: Instant) -> Self {
        let left = terms.seconds.and_then(|limit| {
            Duration::try_from_secs_f64((limit - terms.seconds_before).max(0.0)).ok()
        });
        // A slow start still leaves time to test.
        let last_case =
            left.and_then(|left| Some(began.checked_add(left)?.max(ready.checked_add(left / 2)?)));
        // A run that is resumed with its time up is there to finish what was left.
        let is_bounded = last_case.is_some() && left != Some(Duration::ZERO);
        let grace = match terms.seconds {
            Some(limit) if is_bounded && !terms.finishes_triage => Some(Duration::from_secs_f64(
                (GRACE_SHARE * limit).max(LEAST_GRACE_SECONDS),
            )),
            _ => None,
        };
        Self {
            began,
            jobs: terms.jobs as f64,
            triage_share: terms.triage_share,
            last_case,
            grace,
        }
    }

    pub fn is_past_last_case(&self) -> bool {
        self.last_case.is_some_and(|end| Instant::now() >= end)
    }

    fn within_grace(&self, part: f64) -> Option<Instant> {
        self.last_case?.checked_add(self.grace?.mul_f64(part))
    }

    /// When a call that is still running is given up.
    pub fn calls_end(&self) -> Option<Instant> {
        self.within_grace(CALLS_END)
    }

    pub fn scripts_end(&self) -> Option<Instant> {
        self.within_grace(SCRIPTS_END)
    }

    /// All that triage may spend before the last case.
    fn triage_seconds(&self) -> Option<f64> {
        let length = self.grace.and(self.last_case)? - self.began;
        Some(self.triage_share * self.jobs * length.as_secs_f64())
    }

    /// How many jobs may examine at once while there are cases to run.
    pub fn most_examining(&self) -> usize {
        (self.triage_share * self.jobs).ceil() as usize
    }

    /// Whether to examine a failure between cases, after `spent` seconds of triage.
    pub fn has_triage_budget(&self, spent: f64) -> bool {
        if self.triage_share == 0.0 {
            return false;
        }
        let earned = self.triage_share * self.jobs * self.began.elapsed().as_secs_f64();
        match self.triage_seconds() {
            Some(total) => {
                let available = EARLY_SHARE * total + (1.0 - EARLY_SHARE) * earned;
                spent < available.min(LATEST_START_SHARE * total)
            }
            None => spent <= ALLOWANCE_SECONDS + earned,
        }
    }

    /// When an examination that starts now must settle for what it has.
    pub fn examination_end(&self, spent: f64, are_cases_done: bool) -> Option<Instant> {
        let end = self.within_grace(TRIAGE_ENDS)?;
        let left = (self.triage_seconds()? - spent).max(0.0);
        let left = Duration::from_secs_f64(left / self.most_examining().max(1) as f64);
        let out_of_share = Instant::now().checked_add(left)?;
        if are_cases_done || Some(out_of_share) >= self.last_case {
            return Some(end);
        }
        Some(out_of_share)
    }

    /// When triage starts nothing more, once the cases are done.
    pub fn final_triage_end(&self) -> Instant {
        self.within_grace(TRIAGE_ENDS / 2.0)
            .unwrap_or_else(|| Instant::now() + FINAL_TRIAGE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(seconds_before: f64, start_seconds: u64) -> (Schedule, Instant) {
        let terms = Terms {
            seconds: Some(100.0),
            seconds_before,
            jobs: 2,
            triage_share: 0.25,
            finishes_triage: false,
        };
        let began = Instant::now();
        let ready = began + Duration::from_secs(start_seconds);
        (Schedule::new(&terms, began, ready), began)
    }

    #[test]
    fn everything_ends_within_a_fifth_and_triage_keeps_to_its_share() {
        let (schedule, began) = schedule(0.0, 3);
        assert_eq!(schedule.last_case, Some(began + Duration::from_secs(100)));
        assert!(schedule.scripts_end().unwrap() < began + Duration::from_secs(120));
        assert!(schedule.has_triage_budget(20.0) && !schedule.has_triage_budget(49.0));
        let end = schedule.examination_end(20.0, false).unwrap();
        assert!(end <= Instant::now() + Duration::from_secs(30));
    }

    #[test]
    fn a_slow_start_leaves_half_and_a_spent_run_has_no_deadlines() {
        let (slow, began) = schedule(0.0, 90);
        assert_eq!(slow.last_case, Some(began + Duration::from_secs(140)));
        let (spent, _) = schedule(101.0, 0);
        assert!(spent.is_past_last_case());
        assert_eq!(spent.calls_end(), None);
        assert_eq!(spent.examination_end(0.0, true), None);
    }
}
