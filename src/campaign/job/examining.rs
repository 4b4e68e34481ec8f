//! A job's turn at triage.

use super::{Job, MAX_HISTORY};
use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::campaign::activity::Task;
use crate::campaign::recorder::WRITE_INTERVAL;
use crate::case::Case;
use crate::store::{FailedSeed, JournalEntry, Ranges};
use crate::triage::{self, Suspect};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

// Learning a trigger gets one part of triage's time that is left. Most is for the failures that wait.
const LEAST_PARTS: u32 = 8;
const PARTS_PER_WAITING_SORT: u32 = 2;
const LEAST_LEARNING_TIME: Duration = Duration::from_millis(500);

impl Job<'_, '_> {
    pub(super) fn has_time_for_triage(&self) -> bool {
        let schedule = self.shared.schedule;
        !self.is_stopped()
            && schedule.has_triage_budget(self.shared.triage_queue().seconds_spent)
            && !schedule.is_past_last_case()
    }

    /// The cases that the worker had passed before the failure.
    fn history_of(&self, failed: &FailedSeed) -> Result<Vec<(u64, Case)>> {
        let campaign = self.shared.campaign;
        let mut cases = Vec::new();
        for position in failed
            .history
            .iter()
            .flat_map(Ranges::iter)
            .take(MAX_HISTORY)
        {
            if let Some(index) = campaign.share.index(position) {
                let trial = campaign.sampler.trial(index)?;
                cases.extend(trial.cases.into_iter().map(|case| (trial.seed, case)));
            }
        }
        Ok(cases)
    }

    /// Returns whether there was anything to do.
    pub(super) fn triage_one(&mut self, are_cases_done: bool) -> Result<bool> {
        let shared = self.shared;
        if shared.triage_queue().needs_refill() {
            return self.refill_triage_queue().map(|()| true);
        }
        let most = if are_cases_done {
            usize::MAX
        } else {
            shared.schedule.most_examining()
        };
        let Some(failed) = shared.triage_queue().next(most) else {
            return Ok(false);
        };
        let earlier = shared.triage_queue().findings().to_vec();
        let began = Instant::now();
        let suspect = Suspect {
            seed: failed.seed,
            failure: failed.failure.clone(),
            history: self.history_of(&failed)?,
        };
        let task = Task::Examining { seed: failed.seed };
        shared.activities.set(self.number, Some(task));
        if !shared.was_cut.load(Ordering::Relaxed) {
            shared
                .in_flight
                .note(self.number, [failed.seed].into_iter())?;
        }
        let spent = shared.triage_queue().seconds_spent;
        let mut limits = shared.campaign.limits();
        limits.deadline = shared.schedule.examination_end(spent, are_cases_done);
        if let Some(deadline) = limits.deadline {
            let parts =
                LEAST_PARTS + PARTS_PER_WAITING_SORT * shared.triage_queue().waiting_sorts();
            let part = deadline.saturating_duration_since(began) / parts;
            limits.learning_time = limits.learning_time.min(part.max(LEAST_LEARNING_TIME));
        }
        self.tester.set_deadline(shared.schedule.calls_end());
        let examination = triage::examine(&mut self.tester, suspect, &earlier, limits);

        let seconds = began.elapsed().as_secs_f64();
        self.stopwatch
            .triage_ended(shared.clock(), failed.seed, seconds, &mut self.progress);
        let mut entry = JournalEntry::default();
        let mut queue = shared.triage_queue();
        match examination {
            Ok(examination) => queue.conclude(&failed, examination, seconds, &mut entry),
            Err(Error::OutOfTime) => queue.put_back(failed, seconds),
            Err(error) => return Err(error),
        }
        shared.stop_if_enough_findings(&queue);
        self.report(entry);
        Ok(true)
    }

    fn refill_triage_queue(&mut self) -> Result<()> {
        // The latest failures may not have reached the journal yet.
        std::thread::sleep(WRITE_INTERVAL);
        let mut entry = JournalEntry::default();
        let mut queue = self.shared.triage_queue();
        queue.refill(&self.shared.directory.path, &mut entry)?;
        self.report(entry);
        interrupt::check()
    }

    pub(super) fn finish_triage(&mut self) -> Result<()> {
        let end = self.shared.schedule.final_triage_end();
        // If another job is examining a failure, that job comes back here afterwards.
        while !self.is_stopped() && Instant::now() < end && self.triage_one(true)? {}
        interrupt::check()
    }
}
