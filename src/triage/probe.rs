//! Asks the target whether some cases still show one symptom, within a budget.

use super::Rate;
use crate::base::error::Result;
use crate::case::Case;
use crate::oracle::Failure;
use crate::target::{Kind, Tester};
use std::time::{Duration, Instant};

/// A hang is far longer than this, and each one that shrinking meets is paid for in full.
const LEAST_PROBE_TIMEOUT: Duration = Duration::from_millis(300);
const MAX_ATTEMPTS: u32 = 8;
/// Room for variants of a case. Without a bound, adding an axis to a long one takes all the memory.
const SPARE_MACS: u64 = 1 << 24;
const SPARE_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub steps: u32,
    pub time: Duration,
    /// The timeout for one case.
    pub timeout: Duration,
}

impl Limits {
    pub const STEPS: u32 = 5000;
    pub const TIME: Duration = Duration::from_secs(60);

    pub fn with_timeout(timeout: Duration) -> Self {
        Self {
            steps: Self::STEPS,
            time: Self::TIME,
            timeout,
        }
    }
}

pub struct Prober<'a, 't> {
    target: &'a mut Tester<'t>,
    symptom: &'a Failure,
    limits: Limits,
    steps: u32,
    started: Instant,
    probe_timeout: Duration,
    /// Runs per probe, more than one for a failure that comes and goes.
    attempts: u32,
    is_isolated: bool,
}

impl<'a, 't> Prober<'a, 't> {
    pub fn new(target: &'a mut Tester<'t>, symptom: &'a Failure, limits: Limits) -> Self {
        let probe_timeout = limits
            .timeout
            .min(LEAST_PROBE_TIMEOUT.max(limits.timeout / 20));
        Self {
            target,
            symptom,
            limits,
            steps: 0,
            started: Instant::now(),
            probe_timeout,
            attempts: 1,
            is_isolated: false,
        }
    }

    /// Whether the target supports the case, and it costs little more than the one that first failed.
    pub fn can_try(&self, case: &Case) -> bool {
        let most = |cost: fn(&Case) -> u64| self.symptom.cases.iter().map(cost).max().unwrap_or(0);
        case.macs()
            <= most(Case::macs)
                .saturating_mul(2)
                .saturating_add(SPARE_MACS)
            && case.bytes() <= most(Case::bytes).saturating_add(SPARE_BYTES)
            && self.target.identity().supports.allows(case)
    }

    pub fn has_memory(&self) -> bool {
        self.target.has_memory()
    }

    /// Only a wrong value can hide behind unlucky data.
    pub fn depends_on_data(&self) -> bool {
        self.symptom.kind == Kind::WrongResult && self.symptom.mismatch.is_some()
    }

    pub fn is_spent(&self) -> bool {
        self.steps >= self.limits.steps || self.started.elapsed() >= self.limits.time
    }

    /// Starts a stage with a share of the limits of its own, in percent.
    pub fn begin(&mut self, share: u32) {
        self.steps =
            self.limits.steps - (u64::from(self.limits.steps) * u64::from(share) / 100) as u32;
        self.started = Instant::now()
            .checked_sub(self.limits.time * (100 - share) / 100)
            .unwrap_or(self.started);
    }

    pub fn allow_for(&mut self, rate: Rate) {
        if rate.failed < rate.tried {
            self.attempts = (3 * rate.tried / rate.failed.max(1)).min(MAX_ATTEMPTS);
        }
    }

    pub fn isolate(&mut self) {
        self.is_isolated = true;
    }

    fn run(
        &mut self,
        cases: &[Case],
        timeout: Duration,
        may_fork: bool,
    ) -> Result<Option<Failure>> {
        self.steps += 1;
        self.target.set_timeout(timeout);
        let outcome = match cases {
            [case] if may_fork && self.symptom.kind == Kind::Crash => {
                self.target.run_expecting_crash(case)
            }
            _ => self.target.run(cases),
        };
        Ok(outcome?
            .verdict
            .failure()
            .filter(|failure| failure.family() == self.symptom.family()))
    }

    /// One run as a user would repeat it: in a new process, with the full timeout.
    pub fn afresh(&mut self, cases: &[Case]) -> Result<Option<Failure>> {
        self.target.reset();
        let started = Instant::now();
        let failure = self.run(cases, self.limits.timeout, false)?;
        if self.symptom.kind != Kind::Timeout {
            self.probe_timeout = self
                .probe_timeout
                .max(4 * started.elapsed())
                .min(self.limits.timeout);
        }
        Ok(failure)
    }

    pub fn probe(&mut self, cases: &[Case]) -> Result<Option<Failure>> {
        for _ in 0..self.attempts {
            if self.is_isolated || cases.len() > 1 {
                self.target.reset();
            }
            if let Some(failure) = self.run(cases, self.probe_timeout, !self.is_isolated)? {
                return Ok(Some(failure));
            }
        }
        Ok(None)
    }

    /// Leaves the target as the campaign expects it, and free of whatever probing did to it.
    pub fn release(self) {
        self.target.set_timeout(self.limits.timeout);
        self.target.reset();
    }
}
