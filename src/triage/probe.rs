//! Asks the target whether some cases still show one symptom, within a budget, and keeps the answers.

use super::{Claim, Rate};
use crate::base::error::Result;
use crate::case::{Case, Supports};
use crate::oracle::{Failure, FailureKind, Side, Symptom, Verdict};
use crate::target::Tester;
use std::time::{Duration, Instant};

/// A hang is far longer than this, and each one that shrinking meets is paid for in full.
const LEAST_PROBE_TIMEOUT: Duration = Duration::from_millis(300);
/// A probe starts with the full timeout divided by this.
const PROBE_TIMEOUT_DIVISOR: u32 = 20;
/// A probe may also take this many times as long as a run in a new process took.
const PROBE_TIMEOUT_MARGIN: u32 = 4;
/// A probe of a flaky failure is repeated until it should have failed this often.
const EXPECTED_FAILURES: u32 = 3;
const MAX_ATTEMPTS: u32 = 8;
/// Room for variants of a case. Without a bound, adding an axis to a long one takes all the memory.
const SPARE_MACS: u64 = 1 << 24;
const SPARE_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Runs of the target, for one shrink.
    pub steps: u32,
    pub time: Duration,
    /// The timeout for one case.
    pub timeout: Duration,
    /// When every stage settles for what it has.
    pub deadline: Option<Instant>,
}

impl Limits {
    pub const STEPS: u32 = 5000;
    pub const TIME: Duration = Duration::from_secs(60);

    pub fn with_timeout(timeout: Duration) -> Self {
        Self {
            steps: Self::STEPS,
            time: Self::TIME,
            timeout,
            deadline: None,
        }
    }

    pub fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|end| Instant::now() >= end)
    }
}

/// Cases that were run, and that either passed or showed the symptom.
#[derive(Debug, Clone)]
pub struct Experiment {
    pub cases: Vec<Case>,
    pub symptom: Option<Symptom>,
}

impl Experiment {
    pub fn case(&self) -> &Case {
        self.cases.last().expect("an experiment has a case")
    }

    pub fn has_failed(&self) -> bool {
        self.symptom.is_some()
    }
}

enum Answer {
    Shows(Box<Failure>),
    Passes,
    /// It was unsupported, or failed in another way.
    Unclear,
}

pub struct Prober<'a, 't> {
    tester: &'a mut Tester<'t>,
    /// The failure under study, as it was first seen.
    subject: Failure,
    pub limits: Limits,
    steps_left: u32,
    deadline: Instant,
    probe_timeout: Duration,
    /// Runs per probe, more than one for a failure that comes and goes.
    attempts: u32,
    is_isolated: bool,
    /// Other bugs' claims, whose cases are not tried.
    avoided: Vec<Claim>,
    /// Claims on the very case under study. Their cases are tried, and their failures do not count.
    discounted: Vec<Claim>,
    pub experiments: Vec<Experiment>,
}

impl<'a, 't> Prober<'a, 't> {
    pub fn new(tester: &'a mut Tester<'t>, subject: &Failure, limits: Limits) -> Self {
        let probe_timeout = LEAST_PROBE_TIMEOUT.max(limits.timeout / PROBE_TIMEOUT_DIVISOR);
        Self {
            tester,
            subject: subject.clone(),
            limits,
            steps_left: limits.steps,
            deadline: Instant::now() + limits.time,
            probe_timeout: probe_timeout.min(limits.timeout),
            attempts: 1,
            is_isolated: false,
            avoided: Vec::new(),
            discounted: Vec::new(),
            experiments: Vec::new(),
        }
    }

    pub fn supports(&self) -> &Supports {
        &self.tester.identity().supports
    }

    pub fn has_memory(&self) -> bool {
        self.tester.has_memory()
    }

    /// Only a wrong value can hide behind unlucky data.
    pub fn depends_on_data(&self) -> bool {
        self.subject.symptom().is_wrong_values()
    }

    /// From now on, keeps clear of what these claims cover, so that a search from `start` cannot
    /// slide into their bugs.
    pub fn stay_outside(&mut self, claims: &[Claim], start: &Failure) {
        self.discounted.clear();
        self.avoided.clear();
        for claim in claims {
            // A bug that needs history fails no case that runs alone.
            if claim.needs_history() && start.cases.len() <= 1 {
                continue;
            }
            if claim.trigger.covers(start.case()) {
                self.discounted.push(claim.clone());
            } else {
                self.avoided.push(claim.clone());
            }
        }
    }

    pub fn is_avoided(&self, case: &Case) -> bool {
        self.avoided.iter().any(|claim| claim.trigger.covers(case))
    }

    /// Whether the target supports the case, and it costs little more than the one that first failed.
    pub fn can_try(&self, case: &Case) -> bool {
        let most = |cost: fn(&Case) -> u64| self.subject.cases.iter().map(cost).max().unwrap_or(0);
        let max_macs = most(Case::macs)
            .saturating_mul(2)
            .saturating_add(SPARE_MACS);
        let max_bytes = most(Case::bytes).saturating_add(SPARE_BYTES);
        case.macs() <= max_macs
            && case.bytes() <= max_bytes
            && self.supports().allows(case)
            && !self.is_avoided(case)
    }

    /// Starts a stage with a budget of its own.
    pub fn allow(&mut self, steps: u32, time: Duration) {
        self.steps_left = steps;
        self.deadline = Instant::now() + time;
    }

    pub fn allow_one_shrink(&mut self) {
        self.allow(self.limits.steps, self.limits.time);
    }

    pub fn is_spent(&self) -> bool {
        self.steps_left == 0 || Instant::now() >= self.deadline || self.limits.is_past_deadline()
    }

    /// Repeats each probe often enough to see a failure with this rate.
    pub fn expect_rate(&mut self, rate: Rate) {
        if !rate.is_steady() {
            self.attempts = (EXPECTED_FAILURES * rate.tried / rate.failed.max(1)).min(MAX_ATTEMPTS);
        }
    }

    /// From now on, pays for a new process at each step.
    pub fn isolate(&mut self) {
        self.is_isolated = true;
        self.experiments.clear();
    }

    fn run(&mut self, cases: &[Case], timeout: Duration) -> Result<Answer> {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.tester.set_timeout(timeout);
        let side = self.subject.guarded_side.unwrap_or(Side::After);
        let outcome = self.tester.run_guarding(cases, side)?;
        Ok(match outcome.verdict {
            Verdict::Pass { .. } => Answer::Passes,
            Verdict::Failed(failure) if failure.family() != self.subject.family() => {
                Answer::Unclear
            }
            Verdict::Failed(failure)
                if self.discounted.iter().any(|claim| claim.covers(&failure)) =>
            {
                Answer::Passes
            }
            Verdict::Failed(failure) => Answer::Shows(failure),
            Verdict::Unsupported(_) => Answer::Unclear,
        })
    }

    /// One run as a user would repeat it: in a new process, with the full timeout.
    pub fn afresh(&mut self, cases: &[Case]) -> Result<Option<Failure>> {
        self.tester.reset();
        let started = Instant::now();
        let answer = self.run(cases, self.limits.timeout)?;
        if self.subject.kind != FailureKind::Timeout {
            self.probe_timeout = self
                .probe_timeout
                .max(PROBE_TIMEOUT_MARGIN * started.elapsed())
                .min(self.limits.timeout);
        }
        Ok(match answer {
            Answer::Shows(failure) => Some(*failure),
            Answer::Passes | Answer::Unclear => None,
        })
    }

    /// A quick run, which is kept as an experiment.
    pub fn probe(&mut self, cases: &[Case]) -> Result<Option<Failure>> {
        for _ in 0..self.attempts {
            if self.is_isolated || cases.len() > 1 {
                self.tester.reset();
            }
            match self.run(cases, self.probe_timeout)? {
                Answer::Passes => {}
                Answer::Unclear => return Ok(None),
                // If an earlier case of a sequence fails by itself, that is some other bug.
                Answer::Shows(failure) if failure.cases.len() < cases.len() => return Ok(None),
                Answer::Shows(failure) => {
                    self.experiments.push(Experiment {
                        cases: failure.cases.clone(),
                        symptom: Some(failure.symptom()),
                    });
                    return Ok(Some(*failure));
                }
            }
        }
        self.experiments.push(Experiment {
            cases: cases.to_vec(),
            symptom: None,
        });
        Ok(None)
    }
}

impl Drop for Prober<'_, '_> {
    /// Leaves the target as the campaign expects it, and free of whatever probing did to it.
    fn drop(&mut self) {
        self.tester.set_timeout(self.limits.timeout);
        self.tester.reset();
    }
}
