//! Puts trials to a target, call by call, and has the oracle judge each observation.
//!
//! A trial is a list of cases to run in order in one process.

use super::log::Log;
use super::sticky::StickyErrors;
use super::{Identity, Manner, Target, scratch};
use crate::base::error::Result;
use crate::case::{Case, Pattern, Supports, recycle};
use crate::oracle::{Call, Ending, FailureKind, Observation, Oracle, Precisions, Verdict};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A trial's verdict, and where its time went.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub verdict: Verdict,
    pub precisions: Precisions,
    /// Inside the implementation.
    pub target_seconds: f64,
    /// Making data, and the reference where it is computed up front.
    pub generate_seconds: f64,
    pub check_seconds: f64,
    /// Set if this was the first trial of a new worker.
    pub start_seconds: Option<f64>,
}

impl Default for Outcome {
    fn default() -> Self {
        Self {
            verdict: Verdict::Unsupported("there was nothing to run".into()),
            precisions: Precisions::default(),
            target_seconds: 0.0,
            generate_seconds: 0.0,
            check_seconds: 0.0,
            start_seconds: None,
        }
    }
}

impl Outcome {
    fn add(&mut self, verdict: Verdict) {
        let so_far = std::mem::replace(&mut self.verdict, Verdict::Pass { weak: true });
        self.verdict = so_far.and(verdict);
    }
}

struct Step {
    call: Rc<Call>,
    /// Repeats the step before it, and must give the same bits.
    is_repeat: bool,
}

#[derive(Default)]
struct QueuedTrial {
    steps: VecDeque<Step>,
    outcome: Outcome,
}

pub struct Tester<'a> {
    target: Box<dyn Target + 'a>,
    oracle: Oracle,
    supports: Arc<Supports>,
    manner: Manner,
    queue: VecDeque<QueuedTrial>,
    sticky_errors: StickyErrors,
    /// The cases of the last call, since a call that fails twice says nothing about stickiness.
    last_cases: Vec<Case>,
}

impl<'a> Tester<'a> {
    pub fn new(target: Box<dyn Target + 'a>, oracle: Oracle, timeout: Duration) -> Self {
        Self {
            supports: Arc::new(target.identity().supports.clone()),
            target,
            oracle,
            manner: Manner {
                timeout,
                in_fork: false,
            },
            queue: VecDeque::new(),
            sticky_errors: StickyErrors::default(),
            last_cases: Vec::new(),
        }
    }

    pub fn identity(&self) -> &Identity {
        self.target.identity()
    }

    /// Whether one trial can affect the next.
    pub fn has_memory(&self) -> bool {
        self.target.has_memory()
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.manner.timeout = timeout;
    }

    /// How many trials are worth announcing.
    pub fn depth(&mut self) -> usize {
        self.target.session().map_or(1, |session| session.depth())
    }

    /// Ends the process, so that the next case meets a new one. Announced trials start again.
    pub fn reset(&mut self) {
        self.sticky_errors.process_replaced();
        if let Some(session) = self.target.session() {
            session.reset();
        }
    }

    /// Says that a trial is coming, so that it may start while earlier ones are checked.
    pub fn announce(&mut self, cases: &[Case]) {
        self.queue.push_back(self.plan(cases));
    }

    /// Finishes the oldest announced trial.
    pub fn collect(&mut self) -> Result<Outcome> {
        self.finish_first(usize::MAX)
    }

    /// Runs a trial now. If announced ones have started, the process is reset first.
    pub fn run(&mut self, cases: &[Case]) -> Result<Outcome> {
        if self
            .target
            .session()
            .is_some_and(|session| session.unanswered() > 0)
        {
            self.reset();
        }
        self.queue.push_front(self.plan(cases));
        self.finish_first(1)
    }

    /// As `run`, but in a fork of the process where the target can, which spares a slow restart.
    pub fn run_expecting_crash(&mut self, case: &Case) -> Result<Outcome> {
        self.manner.in_fork = true;
        let outcome = self.run(std::slice::from_ref(case));
        self.manner.in_fork = false;
        outcome
    }

    fn obstacle(&self, case: &Case) -> Option<String> {
        let missing_weights = || case.own_weights.as_ref()?.problem();
        self.target.obstacle(case).or_else(missing_weights)
    }

    fn plan(&self, trial: &[Case]) -> QueuedTrial {
        let mut queued = QueuedTrial::default();
        for cases in self.target.calls(trial) {
            if let Some(obstacle) = cases.iter().find_map(|case| self.obstacle(case)) {
                queued.outcome.add(Verdict::Unsupported(obstacle));
                continue;
            }
            // Integers sum alike in any order, so only real data can show a race.
            let repeats = self.supports.deterministic && cases[0].data.pattern == Pattern::Reals;
            let call = Rc::new(Call::new(cases, Arc::clone(&self.supports)));
            queued.steps.push_back(Step {
                call: Rc::clone(&call),
                is_repeat: false,
            });
            if repeats {
                queued.steps.push_back(Step {
                    call,
                    is_repeat: true,
                });
            }
        }
        queued
    }

    /// Sends the steps of the first `trials` queued trials ahead, while the process has room.
    fn send_ahead(&mut self, trials: usize) -> Result<()> {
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
                step.call.test();
                trial.outcome.generate_seconds += began.elapsed().as_secs_f64();
                session.send_ahead(&step.call, self.manner)?;
            }
            already_sent = already_sent.saturating_sub(trial.steps.len());
        }
        Ok(())
    }

    /// Finishes the first queued trial. Those up to `lookahead` may start meanwhile.
    fn finish_first(&mut self, lookahead: usize) -> Result<Outcome> {
        let mut earlier_cases: Vec<Case> = Vec::new();
        let mut previous: Option<Observation> = None;
        while self
            .queue
            .front()
            .is_some_and(|trial| !trial.steps.is_empty())
        {
            if !self.oracle.expectations.is_empty() {
                scratch::empty(&self.oracle.artifacts);
            }
            self.send_ahead(lookahead)?;
            let step = self.queue[0]
                .steps
                .pop_front()
                .expect("the loop checked for a step");
            let first_time = previous.as_ref().filter(|_| step.is_repeat);
            let (mut verdict, observation) = self.call_in_sound_process(&step.call, first_time)?;

            if !step.is_repeat {
                earlier_cases.extend_from_slice(&step.call.cases);
                if let (Verdict::Pass { .. }, Some(result)) = (&verdict, observation.result()) {
                    step.call
                        .test()
                        .measure(result, &mut self.queue[0].outcome.precisions);
                }
            }
            if let Verdict::Failed(failure) = &mut verdict {
                failure.log = Log::shortened(&observation.log);
                if self.target.has_memory() {
                    failure.cases.clone_from(&earlier_cases);
                }
                if failure.kind.is_fatal() {
                    self.queue[0].steps.clear();
                    // A fork that died leaves its parent as good as new.
                    self.sticky_errors.process_replaced();
                }
            }
            self.queue[0].outcome.add(verdict);
            discard(previous.replace(observation));
        }
        discard(previous);
        if self
            .target
            .session()
            .is_some_and(|session| session.is_bloated())
        {
            self.reset();
        }
        Ok(self
            .queue
            .pop_front()
            .map(|trial| trial.outcome)
            .unwrap_or_default())
    }

    /// An error straight after another may only be its echo, so it must come in a new process too.
    fn call_in_sound_process(
        &mut self,
        call: &Call,
        first_time: Option<&Observation>,
    ) -> Result<(Verdict, Observation)> {
        let (mut verdict, mut observation) = self.call(call, first_time)?;
        if raised_error(&verdict).is_some()
            && call.cases != self.last_cases
            && self.target.session().is_some()
            && let Some(suspect) = self.sticky_errors.suspect()
        {
            self.reset();
            (verdict, observation) = self.call(call, None)?;
            if raised_error(&verdict).is_none() {
                self.sticky_errors.mark_sticky(suspect);
            }
        }
        match raised_error(&verdict) {
            Some(error) => {
                self.last_cases.clone_from(&call.cases);
                if self.sticky_errors.raised(error) {
                    self.reset();
                }
            }
            None if observation.result().is_some() => self.sticky_errors.call_worked(),
            None => {}
        }
        Ok((verdict, observation))
    }

    /// Makes one call of the first queued trial, and adds its times to that trial's.
    fn call(
        &mut self,
        call: &Call,
        first_time: Option<&Observation>,
    ) -> Result<(Verdict, Observation)> {
        let began = Instant::now();
        let observation = self.target.observe(call, self.manner)?;
        let waited = began.elapsed();
        let verdict = self.oracle.judge(call, &observation, first_time);

        let outcome = &mut self.queue[0].outcome;
        outcome.target_seconds += observation.seconds.unwrap_or(waited.as_secs_f64());
        outcome.check_seconds += (began.elapsed() - waited).as_secs_f64();
        let start_seconds = self
            .target
            .session()
            .and_then(|session| session.take_start_seconds());
        outcome.start_seconds = outcome.start_seconds.or(start_seconds);
        Ok((verdict, observation))
    }
}

/// The fingerprint, if the verdict is an error.
fn raised_error(verdict: &Verdict) -> Option<&str> {
    match verdict {
        Verdict::Failed(failure) if failure.kind == FailureKind::Error => {
            Some(&failure.fingerprint)
        }
        _ => None,
    }
}

fn discard(observation: Option<Observation>) {
    if let Some(Ending::Returned(reply)) = observation.map(|observation| observation.ending) {
        recycle(reply.result.data);
    }
}
