//! One thread with one target. It runs trials, and takes its turn at triage.

use super::ledger::{Entry, Failed};
use super::progress::Progress;
use super::runner::Shared;
use super::stopwatch::Stopwatch;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::case::tags::Tags;
use crate::oracle::{Failure, Verdict};
use crate::sample::Trial;
use crate::target::{Outcome, Tester};
use crate::triage::{self, Limits, Suspect};
use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// How far back a failure's cause is looked for.
const MAX_HISTORY: usize = 1024;
/// A job queues about this much work, so that it does not hoard slow cases.
const QUEUE_SECONDS: f64 = 0.02;
/// After the last case, triage starts nothing new beyond this. What is left is saved.
const FINAL_TRIAGE: Duration = Duration::from_secs(60);

pub(super) struct Job<'a> {
    number: usize,
    shared: &'a Shared<'a>,
    target: Tester<'static>,
    sender: SyncSender<Entry>,
    queue: VecDeque<(u64, Trial)>,
    /// The positions that the current worker has passed.
    history: VecDeque<u64>,
    stopwatch: Stopwatch,
    typical_seconds: f64,
    progress: Progress,
    reported: Instant,
}

impl<'a> Job<'a> {
    pub fn new(
        number: usize,
        shared: &'a Shared<'a>,
        target: Tester<'static>,
        sender: SyncSender<Entry>,
    ) -> Self {
        Self {
            number,
            shared,
            target,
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
        self.report(Entry::default());
        outcome
    }

    fn is_stopped(&self) -> bool {
        self.shared.is_stopped.load(Ordering::Relaxed)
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
            let mut outcome = self.target.collect()?;
            if outcome.start_seconds.is_some() {
                self.history.clear();
            }
            let passed_retry = self.retry(&trial, &mut outcome)?;
            self.record(position, &trial, outcome, passed_retry);
            while !self.is_stopped() && self.triage_one(Some(self.job_seconds()))? {}
            if self.reported.elapsed() >= REPORT_INTERVAL {
                self.report(Entry::default());
            }
        }
        Ok(())
    }

    fn job_seconds(&self) -> f64 {
        let campaign = self.shared.campaign;
        campaign.began.elapsed().as_secs_f64() * campaign.info.jobs as f64
    }

    fn fill_queue(&mut self) -> Result<()> {
        let sampler = self.shared.campaign.sampler;
        let depth = if self.shared.campaign.syncs {
            1
        } else {
            self.target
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
                self.target.announce(&trial.cases);
                self.queue.push_back((position, trial));
                continue;
            }
            let (macs, bytes) = (sampler.bounds.max_macs, sampler.bounds.max_bytes);
            self.progress.count_reason(
                &format!("over the limit of {macs} MACs (--max-macs) or {bytes} bytes of tensors (--memory-budget)"),
                1,
            );
            self.progress.done.insert(position, position + 1);
            (self.progress.unsupported, self.progress.over_limit) =
                (self.progress.unsupported + 1, self.progress.over_limit + 1);
        }
        Ok(())
    }

    /// Runs a crash or a timeout once more, in a new process. Returns whether it went away.
    fn retry(&mut self, trial: &Trial, outcome: &mut Outcome) -> Result<bool> {
        if !matches!(&outcome.verdict, Verdict::Failed(failure) if failure.kind.is_fatal()) {
            return Ok(false);
        }
        let again = self.target.run(&trial.cases)?;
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
                (progress.passed, progress.weak) =
                    (progress.passed + 1, progress.weak + u64::from(weak));
                if self.history.len() == MAX_HISTORY {
                    self.history.pop_front();
                }
                self.history
                    .extend(self.target.has_memory().then_some(position));
            }
            Verdict::Unsupported(reason) => {
                progress.unsupported += 1;
                progress.count_reason(&reason, 1);
            }
            Verdict::Failed(failure) => {
                self.record_failure(position, trial.seed, *failure, passed_retry)
            }
        }
    }

    fn record_failure(&mut self, position: u64, seed: u64, failure: Failure, passed_retry: bool) {
        self.progress.failed += 1;
        let history = Some(self.history.iter().copied().collect());
        if failure.kind.is_fatal() {
            self.history.clear();
        }
        let (mut desk, mut entry) = (self.shared.desk(), Entry::default());
        desk.receive(
            Failed {
                position,
                seed,
                finding: None,
                passed_retry,
                history,
                failure,
            },
            self.job_seconds(),
            &mut entry,
        );
        // Sent under the lock, so that the journal has a failure before another job's word on it.
        self.report(entry);
    }

    /// Returns whether there was anything to do.
    fn triage_one(&mut self, job_seconds: Option<f64>) -> Result<bool> {
        let Some(failed) = self.shared.desk().next(job_seconds) else {
            return Ok(false);
        };
        let (campaign, began) = (self.shared.campaign, Instant::now());
        let earlier = failed
            .history
            .iter()
            .flat_map(|history| history.iter().take(MAX_HISTORY))
            .filter_map(|position| campaign.share.index(position));
        let history = earlier
            .map(|index| Ok(campaign.sampler.trial(index)?.cases))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let suspect = Suspect {
            seed: failed.seed,
            failure: failed.failure.clone(),
            history,
        };
        self.shared
            .in_flight
            .note(self.number, [failed.seed].into_iter())?;
        let findings = triage::investigate(
            &mut self.target,
            &suspect,
            Limits::with_timeout(campaign.info.setting.target.timeout()),
        )?;

        let seconds = began.elapsed().as_secs_f64();
        self.stopwatch.triage_ended(
            self.shared.clock(),
            failed.seed,
            seconds,
            &mut self.progress,
        );
        let (mut desk, mut entry) = (self.shared.desk(), Entry::default());
        desk.conclude(&failed, &findings, seconds, &mut entry);
        if campaign
            .max_findings
            .is_some_and(|most| desk.count_new(&campaign.info.known) >= most)
        {
            self.shared.is_stopped.store(true, Ordering::Relaxed);
        }
        self.report(entry);
        Ok(true)
    }

    fn finish_triage(&mut self) -> Result<()> {
        let began = Instant::now();
        // If another job is examining a failure, that job comes back here afterwards.
        while !self.is_stopped() && began.elapsed() < FINAL_TRIAGE && self.triage_one(None)? {}
        interrupt::check()
    }

    fn report(&mut self, entry: Entry) {
        let mut progress = std::mem::take(&mut self.progress);
        progress.seconds = self.shared.clock();
        progress.averages.extend(
            self.stopwatch
                .averages()
                .map(|averages| (self.number, averages)),
        );
        self.reported = Instant::now();
        // The listener leaves only after an error of its own, which stops the run.
        _ = self.sender.send(Entry {
            progress: Some(progress),
            ..entry
        });
    }
}
