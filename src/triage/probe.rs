//! Asks the target whether some cases still show one bug, within a budget, and keeps the answers.

use super::{Finding, Rate, Reruns, Trigger, rerun};
use crate::base::error::Result;
use crate::case::{Case, Supports};
use crate::oracle::{Failure, Side, Symptom};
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
/// Room for edits of a case. Without a bound, adding an axis to a long one takes all the memory.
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
    /// For learning a trigger on fresh cases. Those meet other bugs, so a model's user wants none.
    pub learning_time: Duration,
}

impl Limits {
    pub const STEPS: u32 = 5000;

    pub fn with_timeout(timeout: Duration) -> Self {
        Self {
            steps: Self::STEPS,
            time: Duration::from_secs(60),
            timeout,
            deadline: None,
            learning_time: Duration::MAX,
        }
    }
}

/// Cases that were run, and that either passed or showed the bug.
#[derive(Debug, Clone)]
pub struct Experiment {
    pub cases: Vec<Case>,
    pub failures: Vec<Failure>,
}

impl Experiment {
    pub fn case(&self) -> &Case {
        self.cases.last().expect("an experiment has a case")
    }

    pub fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }
}

impl From<Failure> for Experiment {
    fn from(failure: Failure) -> Self {
        Self {
            cases: failure.cases.clone(),
            failures: vec![failure],
        }
    }
}

pub struct Prober<'a, 't> {
    tester: &'a mut Tester<'t>,
    /// The failure under study.
    subject: Failure,
    /// Other bugs. What they cover is not the subject's.
    others: &'a [Finding],
    /// Where those would hide the subject. Cases there are not tried, so a search cannot slide into them.
    avoided: Vec<&'a Trigger>,
    pub limits: Limits,
    steps_left: u32,
    deadline: Instant,
    probe_timeout: Duration,
    /// Runs per probe, more than one for a failure that comes and goes.
    attempts: u32,
    /// Whether each probe gets a new process.
    pub is_isolated: bool,
    /// Whether a graver symptom counts too. The subject may be a mild form of its bug.
    pub takes_graver: bool,
    pub experiments: Vec<Experiment>,
    /// Failures with other symptoms that no other bug covers.
    pub met: Vec<Failure>,
}

impl<'a, 't> Prober<'a, 't> {
    pub fn new(
        tester: &'a mut Tester<'t>,
        subject: &Failure,
        others: &'a [Finding],
        limits: Limits,
    ) -> Self {
        let could_hide = |other: &&Finding| {
            other.forms.include(subject)
                && other.history().is_met_by(&subject.cases)
                && !other.trigger.covers(subject.case())
        };
        let hiding = others.iter().filter(could_hide);
        let probe_timeout = LEAST_PROBE_TIMEOUT.max(limits.timeout / PROBE_TIMEOUT_DIVISOR);
        Self {
            tester,
            subject: subject.clone(),
            others,
            avoided: hiding.map(|other| &other.trigger).collect(),
            limits,
            steps_left: limits.steps,
            deadline: Instant::now() + limits.time,
            probe_timeout: probe_timeout.min(limits.timeout),
            attempts: 1,
            is_isolated: false,
            takes_graver: true,
            experiments: Vec::new(),
            met: Vec::new(),
        }
    }

    pub fn supports(&self) -> &Supports {
        &self.tester.identity().supports
    }

    pub fn symptom(&self) -> &Symptom {
        &self.subject.symptom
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
            && !self.avoided.iter().any(|trigger| trigger.covers(case))
    }

    /// Starts a stage with a budget of its own.
    pub fn allow(&mut self, steps: u32, time: Duration) {
        self.steps_left = steps;
        self.deadline = Instant::now() + time;
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub fn is_spent(&self) -> bool {
        let now = Instant::now();
        let is_late = now >= self.deadline || self.limits.deadline.is_some_and(|end| now >= end);
        self.steps_left == 0 || is_late
    }

    pub fn rerun(&mut self, cases: &[Case]) -> Result<Reruns> {
        self.tester.set_timeout(self.limits.timeout);
        let (symptom, others) = (&self.subject.symptom, self.others);
        let reruns = rerun(self.tester, cases, |failure| {
            failure.symptom.includes(symptom) && !others.iter().any(|it| it.covers(failure))
        })?;
        self.meet(reruns.others.clone());
        self.adapt_to(&reruns);
        Ok(reruns)
    }

    /// From now on, probes are long enough and repeated often enough to see such a failure.
    pub fn adapt_to(&mut self, reruns: &Reruns) {
        let Some(failure) = reruns.found.first() else {
            return;
        };
        if failure.symptom != Symptom::Timeout {
            let with_margin = PROBE_TIMEOUT_MARGIN * reruns.mean_time;
            self.probe_timeout = with_margin.clamp(self.probe_timeout, self.limits.timeout);
        }
        let Rate { failed, tried } = reruns.rate;
        if failed < tried {
            self.attempts = (EXPECTED_FAILURES * tried / failed).min(MAX_ATTEMPTS);
        }
        self.subject.symptom = failure.symptom.clone();
        let mut failures = reruns.found.clone();
        failures.retain(|it| it.symptom.includes(&failure.symptom) && !self.is_anothers(it));
        self.experiments.push(Experiment {
            cases: failure.cases.clone(),
            failures,
        });
    }

    fn is_anothers(&self, failure: &Failure) -> bool {
        self.others.iter().any(|other| other.covers(failure))
    }

    fn meet(&mut self, mut failures: Vec<Failure>) {
        failures.retain(|failure| !self.is_anothers(failure));
        self.met.append(&mut failures);
    }

    /// A quick run. It is kept as an experiment unless it is unsupported, or fails in another way.
    pub fn probe(&mut self, cases: &[Case]) -> Result<Option<Failure>> {
        self.tester.set_timeout(self.probe_timeout);
        let side = self.subject.guarded_side.unwrap_or(Side::After);
        let mut shown = Vec::new();
        for _ in 0..self.attempts {
            if self.is_isolated || cases.len() > 1 {
                self.tester.reset();
            }
            self.steps_left = self.steps_left.saturating_sub(1);
            let verdict = self.tester.run_guarding(cases, side)?.verdict;
            if verdict.is_pass() {
                continue;
            }
            let mut failures = verdict.into_failures();
            // If an earlier case of a sequence fails by itself, that is some other bug.
            let shows = |failure: &mut Failure| {
                failure.symptom.includes(&self.subject.symptom)
                    && (self.takes_graver || self.subject.symptom.includes(&failure.symptom))
                    && failure.cases.len() >= cases.len()
                    && !self.is_anothers(failure)
            };
            shown = failures.extract_if(.., shows).collect();
            // A probe is not given the time that a case is due.
            failures.retain(|failure| failure.symptom != Symptom::Timeout);
            self.meet(failures);
            if shown.is_empty() {
                return Ok(None);
            }
            break;
        }
        let first = shown.first().cloned();
        self.experiments.push(Experiment {
            cases: cases.to_vec(),
            failures: shown,
        });
        Ok(first)
    }

    /// Those that showed the bug.
    pub fn failing(&self) -> impl Iterator<Item = &Experiment> {
        self.experiments.iter().filter(|it| it.has_failed())
    }
}

impl Drop for Prober<'_, '_> {
    /// Leaves the target as the campaign expects it, and free of whatever probing did to it.
    fn drop(&mut self) {
        self.tester.set_timeout(self.limits.timeout);
        self.tester.reset();
    }
}
