//! A long-lived worker, judged by our oracle and restarted when it is lost.

mod link;
mod start;

use super::channel::Lost;
use super::log::{self, Log};
use super::protocol::Status;
use super::{
    Ended, Failure, Identity, Kind, Launch, Outcome, Sandbox, Target, TargetSpec, Verdict, judge,
    sandbox,
};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::case::{Case, Pattern, Tensor, recycle};
use crate::oracle::Test;
use crate::oracle::expect::{Evidence, Expectations};
use link::{Answer, Link};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Enough requests to cover the slowest reference in `wide` with the library's work.
const PIPELINE_DEPTH: usize = 16;
/// For a worker that has started before.
const RESTART_ATTEMPTS: usize = 3;

/// One request.
struct Step {
    case: Case,
    /// Repeats the step before it, and must give the same bits.
    is_repeat: bool,
    test: Option<Arc<Test>>,
}

struct Queued {
    steps: VecDeque<Step>,
    outcome: Outcome,
}

pub struct Worker {
    spec: TargetSpec,
    launch: Launch,
    identity: Identity,
    expectations: Expectations,
    sandbox: Sandbox,
    scratch: PathBuf,
    artifacts: PathBuf,
    timeout: Duration,
    depth: usize,
    expects_crash: bool,
    link: Option<Link>,
    /// How long the process took to start, until a trial has reported that.
    start_seconds: Option<f64>,
    queue: VecDeque<Queued>,
}

impl Worker {
    pub fn open(spec: &TargetSpec, sandbox: &Sandbox) -> Result<Self> {
        let (scratch, artifacts, began) =
            (sandbox.directory()?, sandbox.directory()?, Instant::now());
        let launch = spec.worker_launch(&scratch, &artifacts)?;
        let started = start::start(spec, &launch, sandbox)?;
        Ok(Self {
            spec: spec.clone(),
            launch,
            identity: started.identity.clone(),
            expectations: spec.expectations()?,
            sandbox: sandbox.clone(),
            artifacts,
            timeout: spec.timeout(),
            // Rules need to know which case a line of the log belongs to.
            depth: if started.pipelines && spec.rules.is_empty() {
                PIPELINE_DEPTH
            } else {
                1
            },
            expects_crash: false,
            link: Some(Link::new(started, scratch.clone())),
            scratch,
            start_seconds: Some(began.elapsed().as_secs_f64()),
            queue: VecDeque::new(),
        })
    }

    fn restart(&mut self) -> Result<Link> {
        let began = Instant::now();
        let mut attempt = 1;
        let started = loop {
            match start::start(&self.spec, &self.launch, &self.sandbox) {
                Err(Error::Environment(_)) if attempt < RESTART_ATTEMPTS => attempt += 1,
                started => break started?,
            }
        };
        self.start_seconds = Some(began.elapsed().as_secs_f64());
        Ok(Link::new(started, self.scratch.clone()))
    }

    fn plan(&self, cases: &[Case]) -> Queued {
        let supports = &self.identity.supports;
        let mut queued = Queued {
            steps: VecDeque::new(),
            outcome: Outcome::default(),
        };
        for whole in cases {
            for mut case in whole.passes().iter().map(|&pass| whole.in_pass(pass)) {
                // These are requests to a PopLibs binary, and no part of the convolution.
                if whole.all_passes {
                    case.plan = None;
                    case.partials = case.partials.filter(|_| supports.features.has("partials"));
                }
                if let Some(lack) = supports.lacks(&case) {
                    queued.outcome.add(Verdict::Unsupported(format!(
                        "the target does not declare {lack}"
                    )));
                    continue;
                }
                // Integers sum alike in any order, so only real data can show a race.
                let repeats = supports.deterministic && case.data.pattern == Pattern::Reals;
                let steps = [false, true].into_iter().take(1 + usize::from(repeats));
                queued.steps.extend(steps.map(|is_repeat| Step {
                    case: case.clone(),
                    is_repeat,
                    test: None,
                }));
            }
        }
        queued
    }

    /// Prepares and sends steps of the first `trials` queued trials, while the worker has room.
    fn top_up(&mut self, link: &mut Link, trials: usize) {
        let mut already_sent = link.unanswered();
        for Queued { steps, outcome } in self.queue.iter_mut().take(trials) {
            for index in already_sent.min(steps.len())..steps.len() {
                if !link.has_room(self.depth) {
                    return;
                }
                let began = Instant::now();
                let repeated = index
                    .checked_sub(1)
                    .filter(|_| steps[index].is_repeat)
                    .and_then(|earlier| steps[earlier].test.clone());
                let Step { case, test, .. } = &mut steps[index];
                if !self.expectations.is_empty() {
                    sandbox::empty(&self.artifacts);
                }
                let test = test.get_or_insert_with(|| {
                    repeated.unwrap_or_else(|| Arc::new(Test::new(case, &self.identity.supports)))
                });
                link.send(test, self.expects_crash);
                outcome.generate_seconds += began.elapsed().as_secs_f64();
            }
            already_sent = already_sent.saturating_sub(steps.len());
        }
    }

    /// Finishes the first queued trial. Those up to `lookahead` may start meanwhile.
    fn finish_first(&mut self, lookahead: usize) -> Result<Outcome> {
        let (mut earlier, mut last_result) = (Vec::new(), Tensor::default());
        while self
            .queue
            .front()
            .is_some_and(|trial| !trial.steps.is_empty())
        {
            let mut link = self.link.take().map_or_else(|| self.restart(), Ok)?;
            self.top_up(&mut link, lookahead);
            let step = self.queue[0]
                .steps
                .pop_front()
                .expect("the loop checked for a step");
            let test = step.test.expect("the first step is always sent");
            let began = Instant::now();
            let answer = link.receive(&test, began + self.timeout)?;
            let (received, is_usable) = (
                Instant::now(),
                answer.as_ref().is_ok_and(|answer| answer.is_in_step),
            );
            let reported = answer
                .as_ref()
                .ok()
                .and_then(|answer| answer.response.seconds)
                .filter(|seconds| (0.0..1e9).contains(seconds));
            if !is_usable || !self.expectations.is_empty() {
                link.channel.process.sweep_output();
            }
            let (log, is_log_cut) = link.channel.process.take_log();
            let mut verdict = match answer {
                Ok(answer) => {
                    let verdict = self.judge(
                        &test,
                        &answer,
                        step.is_repeat.then_some(&last_result),
                        &Evidence {
                            log: &log,
                            is_log_cut,
                            artifacts: &self.artifacts,
                        },
                    );
                    recycle(std::mem::replace(&mut last_result, answer.result).data);
                    verdict
                }
                Err(lost) => self.describe_loss(lost, &step.case, &log).into(),
            };
            if let Verdict::Failed(failure) = &mut verdict {
                link.channel.process.sweep_output();
                failure.log = Log::shortened(&(log + &link.channel.process.take_log().0));
                failure.cases.splice(
                    ..0,
                    earlier
                        .iter()
                        .take(earlier.len() - usize::from(step.is_repeat))
                        .cloned(),
                );
            }
            let trial = &mut self.queue[0];
            if is_usable {
                self.link = Some(link);
            } else {
                trial.steps.clear();
            }
            if !step.is_repeat {
                earlier.push(step.case);
            }
            trial.outcome.add(verdict);
            trial.outcome.target_seconds += reported.unwrap_or((received - began).as_secs_f64());
            trial.outcome.check_seconds += received.elapsed().as_secs_f64();
            trial.outcome.start_seconds = trial.outcome.start_seconds.or(self.start_seconds.take());
        }
        recycle(last_result.data);
        self.link.take_if(|link| link.is_bloated());
        Ok(self
            .queue
            .pop_front()
            .map(|trial| trial.outcome)
            .unwrap_or_default())
    }

    fn judge(
        &self,
        test: &Test,
        Answer {
            response, result, ..
        }: &Answer,
        repeats: Option<&Tensor>,
        evidence: &Evidence,
    ) -> Verdict {
        let case = &test.case;
        let verdict = match response.status {
            Status::Unsupported => Verdict::Unsupported(text::excerpt(&response.message, 200)),
            Status::Error => Failure::new(Kind::Error, &response.message, case).into(),
            Status::Crashed => {
                let status = i32::from(response.exit.unwrap_or(0));
                let ended = if status < 0 {
                    Ended::Signalled(-status)
                } else {
                    Ended::Exited(status)
                };
                self.describe_loss(Lost::Ended(ended), case, evidence.log)
                    .into()
            }
            Status::Ok if !response.damaged.is_empty() => {
                Failure::of_damage(&response.damaged, case).into()
            }
            Status::Ok if result.data.is_empty() && result.shape == case.result_shape() => {
                Failure::new(
                    Kind::WrongShape,
                    &format!("sent {} bytes for shape {:?}", response.bytes, result.shape),
                    case,
                )
                .into()
            }
            Status::Ok => judge(test, result),
        };
        let differences = |first: &Tensor| {
            first
                .data
                .iter()
                .zip(&result.data)
                .filter(|(first, second)| first.to_bits() != second.to_bits())
                .count()
        };
        match (&verdict, repeats.map(differences)) {
            (Verdict::Pass { .. }, Some(count @ 1..)) => {
                let message = format!(
                    "two runs of the same call differ in {} of {}",
                    count,
                    text::count(result.data.len(), "element")
                );
                Failure::new(Kind::Nondeterministic, &message, case).into()
            }
            (Verdict::Pass { .. }, _) => self
                .expectations
                .violation(case, evidence)
                .map_or(verdict, |violation| {
                    Failure::of_violation(&violation, case).into()
                }),
            _ => verdict,
        }
    }

    fn describe_loss(&self, lost: Lost, case: &Case, log: &str) -> Failure {
        match lost {
            Lost::Ended(Ended::TimedOut) => Failure::new(
                Kind::Timeout,
                &format!("the worker did not answer in {:?}", self.timeout),
                case,
            ),
            Lost::Ended(ended) => {
                let ended = ended.unwrapped();
                let message = format!(
                    "the worker {}: {}",
                    ended.describe(),
                    log::cause_of_death(log)
                );
                Failure {
                    may_be_the_machine: ended.may_be_the_machine(),
                    ..Failure::new(Kind::Crash, message.trim_end_matches([':', ' ']), case)
                }
            }
            Lost::Garbled(problem) => {
                Failure::new(Kind::Crash, &format!("the worker {problem}"), case)
                    .signed("broke the protocol")
            }
        }
    }
}

impl Target for Worker {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn depth(&self) -> usize {
        self.depth
    }

    fn announce(&mut self, cases: &[Case]) {
        self.queue.push_back(self.plan(cases));
    }

    fn collect(&mut self, _: &[Case]) -> Result<Outcome> {
        self.finish_first(usize::MAX)
    }

    fn run(&mut self, cases: &[Case]) -> Result<Outcome> {
        self.link.take_if(|link| link.unanswered() > 0);
        self.queue.push_front(self.plan(cases));
        self.finish_first(1)
    }

    fn run_expecting_crash(&mut self, case: &Case) -> Result<Outcome> {
        self.expects_crash = true;
        let outcome = self.run(std::slice::from_ref(case));
        self.expects_crash = false;
        outcome
    }

    fn reset(&mut self) {
        // A process that has run nothing yet is as fresh as a new one.
        self.link
            .take_if(|link| self.start_seconds.is_none() || link.unanswered() > 0);
    }

    fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    fn has_memory(&self) -> bool {
        true
    }
}
