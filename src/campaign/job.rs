//! One thread with one target. It runs trials, and takes its turn at triage.

use super::ledger::{FailedSeed, JournalEntry};
use super::progress::Progress;
use super::ranges::Ranges;
use super::recorder::WRITE_INTERVAL;
use super::runner::Shared;
use super::stopwatch::Stopwatch;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::case::Case;
use crate::case::tags::Tags;
use crate::oracle::{Failure, Verdict};
use crate::sample::Trial;
use crate::target::{Outcome, Tester};
use crate::triage::{self, Suspect};
use std::collections::VecDeque;

use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// How far back a failure's cause is looked for.
const MAX_HISTORY: usize = 1024;
/// A job queues about this much work, so that it does not hoard slow cases.
const QUEUE_SECONDS: f64 = 0.02;
/// After the last case, triage starts nothing new beyond this. What is left is saved.
const FINAL_TRIAGE: Duration = Duration::from_secs(60);

pub(super) struct Job<'a, 't> {
    number: usize,
    shared: &'a Shared<'a>,
    tester: Tester<'t>,
    sender: SyncSender<JournalEntry>,
    queue: VecDeque<(u64, Trial)>,
    /// The positions that the current worker has passed.
    history: VecDeque<u64>,
    stopwatch: Stopwatch,
    typical_seconds: f64,
    progress: Progress,
    reported: Instant,
}

impl<'a, 't> Job<'a, 't> {
    pub fn new(
        number: usize,
        shared: &'a Shared<'a>,
        tester: Tester<'t>,
        sender: SyncSender<JournalEntry>,
    ) -> Self {
        Self {
            number,
            shared,
            tester,
            sender,
            queue: VecDeque::new(),
            history: VecDeque::new(),
            stopwatch: Stopwatch::new(number, shared.campaign.info.window, shared.clock()),
            typical_seconds: QUEUE_SECONDS,
            progress: Progress::default(),
            reported: Instant::now(),
        }
    }

    pub fn work(mut self) -> Result<()> {
        let outcome = self.run_cases().and_then(|()| self.finish_triage());
        self.report(JournalEntry::default());
        outcome
    }

    fn is_stopped(&self) -> bool {
        self.shared.is_stopped()
    }

    fn run_cases(&mut self) -> Result<()> {
        while !self.is_stopped() {
            interrupt::check()?;
            self.fill_queue()?;
            self.shared
                .in_flight
                .note(self.number, self.queue.iter().map(|(_, trial)| trial.seed))?;
            let Some((position, trial)) = self.queue.pop_front() else {
                break;
            };
            let mut outcome = self.tester.collect()?;
            if outcome.start_seconds.is_some() {
                self.history.clear();
            }
            let passed_retry = self.retry(&trial, &mut outcome)?;
            self.record(position, &trial, outcome, passed_retry);
            while !self.is_stopped() && self.has_triage_budget() && self.triage_one()? {}
            if self.reported.elapsed() >= REPORT_INTERVAL {
                self.report(JournalEntry::default());
            }
        }
        Ok(())
    }

    fn has_triage_budget(&self) -> bool {
        let campaign = self.shared.campaign;
        let job_seconds = campaign.began.elapsed().as_secs_f64() * campaign.info.jobs as f64;
        self.shared.triage_queue().has_budget(job_seconds)
    }

    fn fill_queue(&mut self) -> Result<()> {
        let sampler = &self.shared.campaign.sampler;
        let depth = if self.shared.campaign.syncs {
            1
        } else {
            self.tester
                .depth()
                .min(((QUEUE_SECONDS / self.typical_seconds) as usize).max(2))
        };
        while self.queue.len() < depth {
            let Some((position, index)) = self.shared.take() else {
                break;
            };
            let trial = sampler.trial(index)?;
            if trial
                .cases
                .iter()
                .all(|case| sampler.bounds.is_affordable(case))
            {
                self.tester.announce(&trial.cases);
                self.queue.push_back((position, trial));
                continue;
            }
            let (macs, bytes) = (sampler.bounds.max_macs, sampler.bounds.max_bytes);
            self.progress.count_reason(
                &format!("over the limit of {macs} MACs (--max-macs) or {bytes} bytes of tensors (--memory-budget)"),
                1,
            );
            self.progress.done.insert(position, position + 1);
            self.progress.unsupported += 1;
            self.progress.over_limit += 1;
        }
        Ok(())
    }

    /// Runs a crash or a timeout once more, in a new process. Returns whether it went away.
    fn retry(&mut self, trial: &Trial, outcome: &mut Outcome) -> Result<bool> {
        let Verdict::Failed(failure) = &outcome.verdict else {
            return Ok(false);
        };
        if !failure.kind.is_fatal() || self.shared.triage_queue().is_known(failure) {
            return Ok(false);
        }
        let again = self.tester.run(&trial.cases)?;
        outcome.target_seconds += again.target_seconds;
        outcome.start_seconds = outcome.start_seconds.or(again.start_seconds);
        match (&outcome.verdict, &again.verdict) {
            // The machine's fault must not hide the target's.
            (Verdict::Failed(first), Verdict::Failed(_)) if first.machine_trouble.is_some() => {
                outcome.verdict = again.verdict
            }
            (_, Verdict::Failed(_)) => {}
            _ => return Ok(true),
        }
        Ok(false)
    }

    fn record(&mut self, position: u64, trial: &Trial, outcome: Outcome, passed_retry: bool) {
        let progress = &mut self.progress;
        progress.done.insert(position, position + 1);
        self.stopwatch.case_ended(
            self.shared.clock(),
            trial.seed,
            &trial.cases[0],
            &outcome,
            progress,
        );
        self.typical_seconds = 0.9 * self.typical_seconds + 0.1 * outcome.target_seconds;
        for case in trial
            .cases
            .iter()
            .filter(|_| !matches!(outcome.verdict, Verdict::Unsupported(_)))
        {
            progress.coverage.add(Tags::of(case));
            progress.rules_applied.extend(
                self.shared
                    .expectations
                    .names_applying(case)
                    .map(str::to_owned),
            );
        }
        match outcome.verdict {
            Verdict::Pass { weak } => {
                progress.passed += 1;
                progress.weak += u64::from(weak);
                progress.precisions.absorb(&outcome.precisions);
                if self.history.len() == MAX_HISTORY {
                    self.history.pop_front();
                }
                if self.tester.has_memory() {
                    self.history.push_back(position);
                }
            }
            Verdict::Unsupported(reason) => {
                progress.unsupported += 1;
                progress.count_reason(&reason, 1);
            }
            Verdict::Failed(failure) => {
                self.record_failure(position, trial, *failure, passed_retry)
            }
        }
    }

    fn record_failure(
        &mut self,
        position: u64,
        trial: &Trial,
        failure: Failure,
        passed_retry: bool,
    ) {
        self.progress.failed += 1;
        let history = Some(self.history.iter().copied().collect());
        if failure.kind.is_fatal() {
            self.history.clear();
        }
        let failed = FailedSeed {
            position,
            seed: trial.seed,
            layer: trial.name.clone(),
            finding: None,
            passed_retry,
            history,
            failure,
        };
        let mut entry = JournalEntry::default();
        let mut queue = self.shared.triage_queue();
        queue.receive(failed, &mut entry);
        // Sent under the lock, so that the journal has a failure before another job's word on it.
        self.report(entry);
    }

    /// The cases that the worker had passed before the failure.
    fn history_of(&self, failed: &FailedSeed) -> Result<Vec<Case>> {
        let campaign = self.shared.campaign;
        let mut cases = Vec::new();
        for position in failed
            .history
            .iter()
            .flat_map(Ranges::iter)
            .take(MAX_HISTORY)
        {
            if let Some(index) = campaign.share.index(position) {
                cases.extend(campaign.sampler.trial(index)?.cases);
            }
        }
        Ok(cases)
    }

    /// Returns whether there was anything to do.
    fn triage_one(&mut self) -> Result<bool> {
        let shared = self.shared;
        if shared.triage_queue().needs_refill() {
            return self.refill_triage_queue().map(|()| true);
        }
        let Some(failed) = shared.triage_queue().next() else {
            return Ok(false);
        };
        let known = shared.triage_queue().known_claims();
        let earlier = shared.triage_queue().catalog().explained();
        let began = Instant::now();
        let suspect = Suspect {
            seed: failed.seed,
            failure: failed.failure.clone(),
            history: self.history_of(&failed)?,
        };
        shared
            .in_flight
            .note(self.number, [failed.seed].into_iter())?;
        let examination = triage::examine(
            &mut self.tester,
            &suspect,
            &known,
            &earlier,
            shared.campaign.limits(),
        )?;

        let seconds = began.elapsed().as_secs_f64();
        self.stopwatch
            .triage_ended(shared.clock(), failed.seed, seconds, &mut self.progress);
        let mut entry = JournalEntry::default();
        let mut queue = shared.triage_queue();
        queue.conclude(&failed, examination, seconds, &mut entry);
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

    fn finish_triage(&mut self) -> Result<()> {
        let began = Instant::now();
        // If another job is examining a failure, that job comes back here afterwards.
        while !self.is_stopped() && began.elapsed() < FINAL_TRIAGE && self.triage_one()? {}
        interrupt::check()
    }

    fn report(&mut self, entry: JournalEntry) {
        let mut progress = std::mem::take(&mut self.progress);
        progress.seconds = self.shared.clock();
        progress.averages.extend(
            self.stopwatch
                .averages()
                .map(|averages| (self.number, averages)),
        );
        self.reported = Instant::now();
        // The recorder leaves only after an error of its own, which stops the run.
        _ = self.sender.send(JournalEntry {
            progress: Some(progress),
            ..entry
        });
    }
}
