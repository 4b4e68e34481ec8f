//! One thread with one target. It runs trials, and takes its turn at triage.

mod examining;

use super::activity::Task;
use super::shared::Shared;
use super::steering::Steering;
use super::stopwatch::Stopwatch;
use super::turns::Turns;
use crate::base::error::{Error, Result};
use crate::base::{hash, interrupt};
use crate::case::tags::Tags;
use crate::oracle::{Failure, Side, Verdict};
use crate::sample::Trial;
use crate::store::{FailedSeed, JournalEntry, Progress, Source};
use crate::target::{Guard, Outcome, Tester};
use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// How far back a failure's cause is looked for.
const MAX_HISTORY: usize = 1024;
/// At the time limit, a case is given up only once it has taken this many times the slowest so far.
const PATIENCE_FACTOR: f64 = 4.0;
const LEAST_PATIENCE_SECONDS: f64 = 0.5;
/// In the moving average of a case's time, which decides how many cases are sent ahead.
const WEIGHT_OF_LATEST_CASE: f64 = 0.1;

/// A batch can hide a bug, so some seeds always run alone.
const ONE_ALONE_IN: u64 = 8;

/// Overruns are far commoner than underruns, which get one stretch of positions in eight.
fn guard_at(position: u64) -> Guard {
    const STRETCH: u64 = 128;
    Guard {
        side: match position / STRETCH % 8 {
            7 => Side::Before,
            _ => Side::After,
        },
        covers_small_blocks: false,
    }
}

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
    slowest_seconds: f64,
    /// What the worker's latest start took.
    start_seconds: f64,
    /// Absent where every seed must run.
    steering: Option<Steering>,
    turns: Vec<Turns<'a>>,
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
        let campaign = shared.campaign;
        let steers = campaign.pacing.steers && campaign.info.planned.is_none();
        Self {
            steering: steers.then(|| Steering::new(tester.identity().compiles)),
            turns: Turns::of_job(campaign, number),
            number,
            shared,
            tester,
            sender,
            queue: VecDeque::new(),
            history: VecDeque::new(),
            stopwatch: Stopwatch::new(number, shared.campaign.info.window, shared.clock()),
            typical_seconds: 0.02,
            slowest_seconds: 0.0,
            start_seconds: 0.0,
            progress: Progress::default(),
            reported: Instant::now(),
        }
    }

    pub fn work(mut self) -> Result<()> {
        let outcome = self.run_cases().and_then(|()| self.finish_triage());
        self.shared.activities.set(self.number, None);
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
            self.note_in_flight()?;
            let Some((position, trial)) = self.queue.pop_front() else {
                break;
            };
            match self.run_case(position, &trial) {
                Err(Error::OutOfTime) => return self.give_up(position, trial.seed),
                ran => ran?,
            }
            while self.has_time_for_triage() && self.triage_one(false)? {}
            if self.reported.elapsed() >= REPORT_INTERVAL {
                self.report(JournalEntry::default());
                if let Some(steering) = &mut self.steering {
                    steering.avoid(self.shared.triage_queue().findings());
                }
            }
        }
        Ok(())
    }

    fn note_in_flight(&self) -> Result<()> {
        let seeds = self.queue.iter().map(|(_, trial)| trial.seed);
        self.shared.in_flight.note(self.number, seeds)
    }

    fn run_case(&mut self, position: u64, trial: &Trial) -> Result<()> {
        let task = Task::Running { seed: trial.seed };
        self.shared.activities.set(self.number, Some(task));
        let began = Instant::now();
        // After triage, the worker has to start again first.
        let patience =
            LEAST_PATIENCE_SECONDS + self.start_seconds + PATIENCE_FACTOR * self.slowest_seconds;
        let patience = Duration::from_secs_f64(patience);
        let calls_end = self.shared.schedule.calls_end();
        self.tester
            .set_deadline(calls_end.map(|end| end.max(began + patience)));
        let mut outcome = self.tester.collect(guard_at(position))?;
        if outcome.verdict.is_pass() {
            self.slowest_seconds = self.slowest_seconds.max(began.elapsed().as_secs_f64());
        }
        if let Some(seconds) = outcome.start_seconds {
            self.start_seconds = seconds;
            self.history.clear();
        }
        if let Some(steering) = &mut self.steering {
            steering.learn(trial, &outcome);
        }
        let mut visited = None;
        for set in 0..self.turns.len() {
            if outcome.verdict.is_pass()
                && let Some(visit) = self.visit(set, position, trial)?
            {
                (outcome, visited) = (outcome.and(visit), Some(set));
            }
        }
        self.record(position, trial, outcome, visited);
        Ok(())
    }

    /// Runs the trial under the variant whose turn it is in one set of turns, if that is due.
    fn visit(&mut self, set: usize, position: u64, trial: &Trial) -> Result<Option<Outcome>> {
        let (shared, turns) = (self.shared, &mut self.turns[set]);
        let index = shared.campaign.share.index(position).unwrap_or_default();
        let variant = turns.current(index, shared.clock());
        let Some(variant) = variant.filter(|it| it.condition.holds(&trial.cases[0])) else {
            return Ok(None);
        };
        let is_timed_out =
            shared.campaign.info.planned.is_none() && shared.schedule.is_past_last_case();
        if is_timed_out {
            return Ok(None);
        }
        let compiles = self.tester.compiles_only_under(variant)?;
        if !turns.takes(trial.seed, compiles, shared.clock()) {
            return Ok(None);
        }
        let began = Instant::now();
        let outcome = match self.tester.visit(variant, &trial.cases) {
            // That a compile is unfinished at the time limit says nothing of a hang.
            Err(Error::OutOfTime) if compiles => return Ok(None),
            outcome => outcome?,
        };
        turns.spend(began.elapsed().as_secs_f64());
        if outcome.start_seconds.is_some() {
            turns.history.clear();
        }
        match &outcome.verdict {
            Verdict::Unsupported(reason) if !outcome.attempts.is_empty() => {
                self.progress.count_reason(reason, 1)
            }
            Verdict::Pass { .. } => turns.history.push(position),
            _ => {}
        }
        Ok(Some(outcome))
    }

    /// The case may hang or may only be slow, so the run is neither good nor failed until it is resumed.
    fn give_up(&mut self, position: u64, seed: u64) -> Result<()> {
        self.shared.was_cut.store(true, Ordering::Relaxed);
        self.progress.cut_at = position + 1;
        self.shared.in_flight.note(self.number, [seed].into_iter())
    }

    fn fill_queue(&mut self) -> Result<()> {
        let sampler = &self.shared.campaign.sampler;
        let depth = if self.shared.campaign.syncs {
            1
        } else {
            self.tester.depth(self.typical_seconds)
        };
        while self.queue.len() < depth {
            let Some((position, index)) = self.shared.take() else {
                break;
            };
            let trial = sampler.trial(index)?;
            if self.steering.as_ref().is_some_and(|it| it.skips(&trial)) {
                self.progress.done.insert(position, position + 1);
                self.progress.skipped += 1;
                continue;
            }
            if trial
                .cases
                .iter()
                .all(|case| sampler.bounds.is_affordable(case))
            {
                // A user's own layers are few, and each has to be tried as it is.
                let may_batch = !self.shared.campaign.info.selection.is_fixed_list()
                    && !hash::mix(!trial.seed).is_multiple_of(ONE_ALONE_IN);
                self.tester.announce(&trial.cases, may_batch);
                self.queue.push_back((position, trial));
                continue;
            }
            let macs = sampler.bounds.max_macs;
            let bytes = sampler.bounds.max_bytes;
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

    /// `visited` is the last set of turns in which the trial ran under a variant.
    fn record(&mut self, position: u64, trial: &Trial, outcome: Outcome, visited: Option<usize>) {
        let progress = &mut self.progress;
        progress.done.insert(position, position + 1);
        self.stopwatch.case_ended(
            self.shared.clock(),
            trial.seed,
            &trial.cases[0],
            &outcome,
            progress,
        );
        self.typical_seconds +=
            WEIGHT_OF_LATEST_CASE * (outcome.target_seconds - self.typical_seconds);
        if !matches!(outcome.verdict, Verdict::Unsupported(_)) {
            for case in &trial.cases {
                progress.coverage.add(Tags::of(case));
                let rules = self.shared.expectations.names_applying(case);
                progress.rules_applied.extend(rules.map(str::to_owned));
            }
        }
        if let (Some(name), [_, ..]) = (&trial.name, &self.shared.campaign.info.models[..]) {
            progress.layers.insert(name.clone(), (&outcome).into());
        }
        progress.guarded += u64::from(outcome.was_guarded);
        for attempt in &outcome.attempts {
            progress.calls.count(attempt);
            progress.adapter_faults += u64::from(attempt.is_adapters_fault);
        }
        for kernel in &outcome.kernels {
            progress.count_kernel(kernel, 1);
        }
        if let Some(substitution) = &outcome.substitution {
            progress.count_substitution(substitution, 1);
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
            Verdict::Failed(failures) => self.record_failures(position, trial, failures, visited),
        }
    }

    fn record_failures(
        &mut self,
        position: u64,
        trial: &Trial,
        failures: Vec<Failure>,
        visited: Option<usize>,
    ) {
        self.progress.failed += 1;
        let is_only_in_a_batch = failures.iter().all(Failure::is_in_a_batch);
        self.progress.failed_only_together += u64::from(is_only_in_a_batch);
        let history = Some(match visited {
            Some(set) => {
                let passed = &self.turns[set].history;
                let recent = &passed[passed.len().saturating_sub(MAX_HISTORY)..];
                recent.iter().copied().collect()
            }
            None => self.history.iter().copied().collect(),
        });
        if visited.is_none() && failures.iter().any(|failure| failure.kind().is_fatal()) {
            self.history.clear();
        }
        let mut entry = JournalEntry::default();
        let mut queue = self.shared.triage_queue();
        for failure in failures {
            let failed = FailedSeed {
                layer: trial.name.clone(),
                history: history.clone(),
                ..FailedSeed::new(position, trial.seed, Source::Seed, failure)
            };
            queue.receive(failed, &mut entry);
        }
        // Sent under the lock, so that the journal has a failure before another job's word on it.
        self.report(entry);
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
