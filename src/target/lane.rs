//! Puts trials to one variant of a target, call by call, and has the oracle judge each observation.

use super::batch::{Batching, in_batch};
use super::log::Log;
use super::sticky::StickyErrors;
use super::{Attempt, Identity, Manner, Outcome, Target, TimeLimit, cpu, scratch};
use crate::base::error::{Error, Result};
use crate::case::{Case, Pattern, Supports, recycle};
use crate::oracle::{Call, Ending, Observation, Oracle, Symptom, Verdict};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A lane queues about this much work, so that its job does not hoard slow cases.
const QUEUE_SECONDS: f64 = 0.02;

/// Where each shape is compiled, a call may take this many timeouts.
const TIMEOUTS_FOR_A_COMPILE: u32 = 5;
/// The first call there may also have to fill the compiler's cache.
const LEAST_TIME_FOR_A_FIRST_COMPILE: Duration = Duration::from_secs(300);

/// A call that has been made and judged.
struct Judged {
    verdict: Verdict,
    observation: Observation,
    target_seconds: f64,
    check_seconds: f64,
}

/// Whether a step runs alone or in a batch.
enum Placement {
    /// It may yet go in a batch.
    Open,
    Alone,
    PassedInBatch(Box<Judged>),
}

struct Step {
    call: Rc<Call>,
    /// Repeats the step before it, and must give the same bits.
    is_repeat: bool,
    placement: Placement,
}

#[derive(Default)]
struct QueuedTrial {
    steps: VecDeque<Step>,
    outcome: Outcome,
}

pub(super) struct Lane<'a> {
    target: Box<dyn Target + 'a>,
    oracle: Oracle,
    supports: Arc<Supports>,
    queue: VecDeque<QueuedTrial>,
    batching: Batching,
    sticky_errors: StickyErrors,
    /// The cases of the last call, since a call that fails twice says nothing about stickiness.
    last_cases: Vec<Case>,
    has_been_called: bool,
    /// The older CPU that the target is to run as, until it has been seen to.
    pub unproven_cpu: Option<String>,
}

impl<'a> Lane<'a> {
    pub fn new(mut target: Box<dyn Target + 'a>, oracle: Oracle) -> Self {
        let most_together = target.session().map(|session| session.most_together());
        Self {
            supports: Arc::new(target.identity().supports.clone()),
            target,
            oracle,
            queue: VecDeque::new(),
            batching: Batching::new(most_together.unwrap_or(1)),
            sticky_errors: StickyErrors::default(),
            last_cases: Vec::new(),
            has_been_called: false,
            unproven_cpu: None,
        }
    }

    pub fn identity(&self) -> &Identity {
        self.target.identity()
    }

    pub fn has_memory(&self) -> bool {
        self.target.has_memory()
    }

    pub fn depth(&mut self, seconds: f64) -> usize {
        if self.batching.is_on() {
            return self.batching.most();
        }
        let most = self.target.session().map_or(1, |session| session.depth());
        most.min(((QUEUE_SECONDS / seconds) as usize).max(2))
    }

    pub fn reset(&mut self) {
        self.sticky_errors.process_replaced();
        if let Some(session) = self.target.session() {
            session.reset();
        }
    }

    pub fn announce(&mut self, cases: &[Case], may_batch: bool) {
        let trial = self.plan(cases, may_batch && self.batching.is_on());
        self.queue.push_back(trial);
    }

    pub fn collect(&mut self, manner: Manner) -> Result<Outcome> {
        // A batch has to find the pipe empty.
        let lookahead = if self.batching.is_on() { 0 } else { usize::MAX };
        self.finish_first(lookahead, manner)
    }

    /// Runs the cases in order. If they pass and the target takes batches, it runs them as one too.
    pub fn run(&mut self, cases: &[Case], manner: Manner) -> Result<Outcome> {
        if self.unanswered() > 0 {
            self.reset();
        }
        let trial = self.plan(cases, false);
        let steps = trial.steps.iter().filter(|step| !step.is_repeat);
        let calls: Vec<Rc<Call>> = steps.map(|step| Rc::clone(&step.call)).collect();
        self.queue.push_front(trial);
        let mut outcome = self.finish_first(1, manner)?;
        if outcome.verdict.is_pass() && calls.len() <= self.batching.most() {
            let answers = self.call_together(&calls, manner);
            for (index, judged) in answers.inspect_err(|_| self.reset())?.iter().enumerate() {
                for failure in judged.verdict.failures() {
                    outcome.add(in_batch(failure, &calls, index).into());
                }
            }
        }
        Ok(outcome)
    }

    fn unanswered(&mut self) -> usize {
        let session = self.target.session();
        session.map_or(0, |session| session.unanswered())
    }

    fn obstacle(&self, case: &Case) -> Option<String> {
        let missing_weights = || case.own_weights.as_ref()?.problem();
        self.target.obstacle(case).or_else(missing_weights)
    }

    fn plan(&self, trial: &[Case], may_batch: bool) -> QueuedTrial {
        let mut queued = QueuedTrial::default();
        for cases in self.target.calls(trial) {
            if let Some(obstacle) = cases.iter().find_map(|case| self.obstacle(case)) {
                let verdict = Verdict::Unsupported(obstacle);
                let attempt = Attempt::new(&cases[0], &verdict);
                queued.outcome.attempts.push(attempt);
                queued.outcome.add(verdict);
                continue;
            }
            // Integers sum alike in any order, so only real data can show a race.
            let repeats = self.supports.deterministic && cases[0].data.pattern == Pattern::Reals;
            let placement = if may_batch && !repeats && Batching::takes(&cases[0]) {
                Placement::Open
            } else {
                Placement::Alone
            };
            let call = Rc::new(Call::new(cases, Arc::clone(&self.supports)));
            queued.steps.push_back(Step {
                call: Rc::clone(&call),
                is_repeat: false,
                placement,
            });
            if repeats {
                queued.steps.push_back(Step {
                    call,
                    is_repeat: true,
                    placement: Placement::Alone,
                });
            }
        }
        queued
    }

    /// Sends the steps of the first `trials` queued trials ahead, while the process has room.
    fn send_ahead(&mut self, trials: usize, manner: Manner) -> Result<()> {
        let Some(session) = self.target.session() else {
            return Ok(());
        };
        let mut already_sent = session.unanswered();
        for trial in self.queue.iter_mut().take(trials) {
            for step in trial.steps.iter().skip(already_sent) {
                if !session.has_room() {
                    return Ok(());
                }
                let began = Instant::now();
                // The data is made on first use. Doing that here lets it be timed.
                step.call.test();
                trial.outcome.generate_seconds += began.elapsed().as_secs_f64();
                session.send_ahead(&step.call, manner)?;
            }
            already_sent = already_sent.saturating_sub(trial.steps.len());
        }
        Ok(())
    }

    fn steps(&mut self) -> impl Iterator<Item = &mut Step> {
        self.queue.iter_mut().flat_map(|trial| &mut trial.steps)
    }

    /// The answers end early if the process is lost. One call alone is no batch, and gets none.
    fn call_together(&mut self, calls: &[Rc<Call>], manner: Manner) -> Result<Vec<Judged>> {
        let mut answers = Vec::new();
        if let Some(session) = self.target.session()
            && calls.len() > 1
        {
            let calls: Vec<&Call> = calls.iter().map(Rc::as_ref).collect();
            session.send_together(&calls, manner)?;
            while self.unanswered() > 0 {
                answers.push(self.call(calls[answers.len()], None, manner)?);
            }
        }
        Ok(answers)
    }

    /// Runs the next open steps as one. They pass, or are left for a smaller batch, or must run alone.
    fn run_batch(&mut self, manner: Manner) -> Result<()> {
        let size = self.batching.size();
        let is_open = |step: &&mut Step| matches!(step.placement, Placement::Open);
        let members = self.steps().filter(is_open).take(size);
        let calls: Vec<Rc<Call>> = members.map(|step| Rc::clone(&step.call)).collect();
        let answers = self.call_together(&calls, manner)?;
        let has_answers = answers
            .iter()
            .any(|judged| judged.observation.result().is_some());
        for (index, judged) in answers.iter().enumerate() {
            for failure in judged.verdict.failures() {
                // Any case of the batch may have brought all of it down.
                let is_of_one_case = has_answers && !failure.kind().is_fatal();
                let suspects = if is_of_one_case {
                    &calls[index..=index]
                } else {
                    &calls
                };
                self.batching
                    .doubt(in_batch(failure, &calls, index), suspects);
            }
        }
        if has_answers {
            self.batching.answered();
        } else if calls.len() > 1 && self.batching.lost(calls.len()) {
            return Ok(());
        }
        let mut answers = answers.into_iter();
        for step in self.steps().filter(is_open).take(calls.len()) {
            step.placement = match answers.next() {
                Some(judged) if judged.verdict.is_pass() => Placement::PassedInBatch(judged.into()),
                _ => Placement::Alone,
            };
        }
        Ok(())
    }

    /// Finishes the first queued trial. Those up to `lookahead` may start meanwhile.
    fn finish_first(&mut self, lookahead: usize, manner: Manner) -> Result<Outcome> {
        let finished = self.finish_steps(lookahead, manner);
        let trial = self.queue.pop_front();
        let session = self.target.session();
        if finished.is_err() || session.is_some_and(|session| session.is_bloated()) {
            self.reset();
        }
        finished?;
        Ok(trial.map(|trial| trial.outcome).unwrap_or_default())
    }

    fn finish_steps(&mut self, lookahead: usize, manner: Manner) -> Result<()> {
        let mut earlier_cases: Vec<Case> = Vec::new();
        let mut previous: Option<Observation> = None;
        while let Some(step) = self.queue.front().and_then(|trial| trial.steps.front()) {
            if matches!(step.placement, Placement::Open) {
                self.run_batch(manner)?;
                continue;
            }
            if !self.oracle.expectations.is_empty() {
                scratch::empty(&self.oracle.artifacts);
            }
            self.send_ahead(lookahead, manner)?;
            let step = self.queue[0].steps.pop_front().expect("there is a step");
            let first_time = if step.is_repeat {
                previous.as_ref()
            } else {
                None
            };
            let mut judged = match step.placement {
                Placement::PassedInBatch(judged) => *judged,
                _ => self.call_in_sound_process(&step.call, first_time, manner)?,
            };
            if !step.is_repeat {
                earlier_cases.extend_from_slice(&step.call.cases);
                self.note_details(&step.call, &judged);
            }
            let has_passed = judged.verdict.is_pass();
            let mut is_process_lost = false;
            for failure in judged.verdict.failures_mut() {
                failure.log = Log::shortened(&judged.observation.log);
                if self.target.has_memory() {
                    failure.cases.clone_from(&earlier_cases);
                }
                is_process_lost |= failure.kind().is_fatal();
            }
            let only_in_batches = self.batching.call_ended(&step.call, &judged.verdict);
            if is_process_lost {
                self.sticky_errors.process_replaced();
                for skipped in std::mem::take(&mut self.queue[0].steps) {
                    self.batching.call_ended(&skipped.call, &judged.verdict);
                }
            }
            let session = self.target.session();
            let start_seconds = session.and_then(|session| session.take_start_seconds());
            let outcome = &mut self.queue[0].outcome;
            outcome.start_seconds = outcome.start_seconds.or(start_seconds);
            outcome.target_seconds += judged.target_seconds;
            outcome.check_seconds += judged.check_seconds;
            outcome.add(judged.verdict);
            for failure in only_in_batches {
                outcome.add(failure.into());
            }
            // A repeat can only differ from a result that was wrong, which is no further fault.
            discard(std::mem::replace(
                &mut previous,
                has_passed.then_some(judged.observation),
            ));
        }
        discard(previous);
        Ok(())
    }

    /// Adds what a call showed besides its verdict to the first queued trial.
    fn note_details(&mut self, call: &Call, judged: &Judged) {
        let seen = &judged.observation;
        let outcome = &mut self.queue[0].outcome;
        if let (Verdict::Pass { .. }, Some(result)) = (&judged.verdict, seen.result()) {
            call.test().measure(result, &mut outcome.precisions);
        }
        outcome.attempts.push(Attempt {
            ran_as_another_type: seen.computed_in.is_some(),
            ..Attempt::new(&call.cases[0], &judged.verdict)
        });
        outcome.was_guarded |= seen.guarded_side.is_some();
        outcome.add_kernels(&seen.kernels);
        if let Some(other) = &seen.computed_in {
            outcome.substitution = Some(format!("{} ran as {other}", call.cases[0].dtype));
        }
    }

    /// An earlier error may have left the process broken, so an error straight after it is tried
    /// again in a new process.
    fn call_in_sound_process(
        &mut self,
        call: &Call,
        first_time: Option<&Observation>,
        manner: Manner,
    ) -> Result<Judged> {
        let mut judged = self.call(call, first_time, manner)?;
        if raised_error(&judged.verdict).is_some()
            && call.cases != self.last_cases
            && self.target.session().is_some()
            && let Some(suspect) = self.sticky_errors.suspect()
        {
            self.reset();
            judged = self.call(call, None, manner)?;
            if raised_error(&judged.verdict).is_none() {
                self.sticky_errors.mark_sticky(suspect);
            }
        }
        match raised_error(&judged.verdict) {
            Some(error) => {
                self.last_cases.clone_from(&call.cases);
                if self.sticky_errors.raised(error) {
                    self.reset();
                }
            }
            None if judged.observation.result().is_some() => self.sticky_errors.call_worked(),
            None => {}
        }
        Ok(judged)
    }

    fn call(
        &mut self,
        call: &Call,
        first_time: Option<&Observation>,
        manner: Manner,
    ) -> Result<Judged> {
        let began = Instant::now();
        let mut timeout = manner.timeout;
        if self.identity().compiles {
            timeout = timeout.saturating_mul(TIMEOUTS_FOR_A_COMPILE);
            if !std::mem::replace(&mut self.has_been_called, true) {
                timeout = timeout.max(LEAST_TIME_FOR_A_FIRST_COMPILE);
            }
        }
        let limit = TimeLimit::new(timeout, manner.deadline)?;
        let timeout = limit.duration;
        let observation = self.target.observe(call, Manner { timeout, ..manner })?;
        if limit.is_cut && matches!(observation.ending, Ending::TimedOut { .. }) {
            return Err(Error::OutOfTime);
        }
        let waited = began.elapsed();
        let verdict = self.oracle.judge(call, &observation, first_time);
        if let Some(name) = self.unproven_cpu.take_if(|_| verdict.is_pass()) {
            cpu::check_was_asked(&name)?;
        }
        Ok(Judged {
            verdict,
            target_seconds: observation.seconds.unwrap_or(waited.as_secs_f64()),
            check_seconds: (began.elapsed() - waited).as_secs_f64(),
            observation,
        })
    }
}

/// The fingerprint, if the verdict is an error.
fn raised_error(verdict: &Verdict) -> Option<&str> {
    match &verdict.failures().first()?.symptom {
        Symptom::Error(fingerprint) => Some(fingerprint),
        _ => None,
    }
}

/// Hands the result's buffer back for reuse.
fn discard(observation: Option<Observation>) {
    if let Some(Ending::Returned(reply)) = observation.map(|observation| observation.ending) {
        recycle(reply.result.data);
    }
}
