//! Puts trials to a target under each of its variants, and with guard pages on either side.
//!
//! A trial is a list of cases to run in order in one process.

use super::lane::Lane;
use super::{Guard, Identity, Manner, Outcome, Target};
use crate::base::error::Result;
use crate::case::Case;
use crate::oracle::{Oracle, Side, Symptom};
use std::time::{Duration, Instant};

pub struct Tester<'a> {
    /// One for each variant, with its label. Never empty.
    lanes: Vec<(String, Lane<'a>)>,
    identity: Identity,
    manner: Manner,
}

impl<'a> Tester<'a> {
    pub fn new(target: Box<dyn Target + 'a>, oracle: Oracle, timeout: Duration) -> Self {
        Self::with_lanes(vec![(String::new(), Lane::new(target, oracle))], timeout)
    }

    /// Cases are drawn for what the first lane supports.
    pub(super) fn with_lanes(lanes: Vec<(String, Lane<'a>)>, timeout: Duration) -> Self {
        let mut identity = lanes[0].1.identity().clone();
        for absence in lanes.iter().flat_map(|(_, lane)| &lane.identity().absent) {
            if !identity.absent.contains(absence) {
                identity.absent.push(absence.clone());
            }
        }
        Self {
            lanes,
            identity,
            manner: Manner {
                timeout,
                deadline: None,
                guard: Some(Guard::thorough(Side::After)),
            },
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Whether one trial can affect the next.
    pub fn has_memory(&self) -> bool {
        self.lanes[0].1.has_memory()
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.manner.timeout = timeout;
    }

    /// A call that has not ended by then gives `Error::OutOfTime`.
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.manner.deadline = deadline;
    }

    /// How many trials are worth announcing, if each takes about `seconds`.
    pub fn depth(&mut self, seconds: f64) -> usize {
        self.lanes[0].1.depth(seconds)
    }

    /// Ends the process, so that the next case meets a new one. Announced trials start again.
    pub fn reset(&mut self) {
        for (_, lane) in &mut self.lanes {
            lane.reset();
        }
    }

    /// Says that a trial is coming, so that it may start while earlier ones are checked.
    pub fn announce(&mut self, cases: &[Case], may_batch: bool) {
        for (_, lane) in &mut self.lanes {
            lane.announce(cases, may_batch);
        }
    }

    /// Finishes the oldest announced trial.
    pub fn collect(&mut self, guard: Guard) -> Result<Outcome> {
        self.manner.guard = Some(guard);
        self.in_each_lane(|lane, manner| lane.collect(manner))
    }

    /// Runs a trial now. If announced ones have started, the process is reset first.
    pub fn run_guarding(&mut self, cases: &[Case], side: Side) -> Result<Outcome> {
        self.manner.guard = Some(Guard::thorough(side));
        self.in_each_lane(|lane, manner| lane.run(cases, manner))
    }

    /// As `run_guarding`, for each side.
    pub fn run(&mut self, cases: &[Case]) -> Result<Outcome> {
        let first = self.run_guarding(cases, Side::After)?;
        if !first.was_guarded || !first.verdict.is_pass() {
            return Ok(first);
        }
        let mut second = self.run_guarding(cases, Side::Before)?;
        for failure in second.verdict.failures_mut() {
            // The side explains a stray access. Any other failure came from making the calls again.
            if !failure.is_stray_access() && self.has_memory() {
                failure.cases = [cases, &failure.cases].concat();
            }
        }
        Ok(first.and(second))
    }

    /// Joins the lanes' outcomes, with each attempt and each failure under its variant's label.
    fn in_each_lane(
        &mut self,
        run: impl Fn(&mut Lane<'a>, Manner) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let mut joined = Outcome::default();
        let mut passing = Vec::new();
        let mut failing: Vec<(String, Symptom)> = Vec::new();
        for (label, lane) in &mut self.lanes {
            let mut outcome = run(lane, self.manner)?;
            if label.is_empty() {
                return Ok(outcome);
            }
            if outcome.verdict.is_pass() {
                passing.push(label.clone());
            }
            for attempt in &mut outcome.attempts {
                attempt.variant = Some(label.clone());
            }
            for failure in outcome.verdict.failures_mut() {
                failure.variant = Some(match &failure.variant {
                    Some(batched) => format!("{label} {batched}"),
                    None => label.clone(),
                });
                failing.push((label.clone(), failure.symptom.clone()));
            }
            joined = joined.and(outcome);
        }
        for failure in joined.verdict.failures_mut() {
            let alike = failing.iter().filter(|(_, it)| *it == failure.symptom);
            failure.fails_under = alike.map(|(label, _)| label.clone()).collect();
            failure.fails_under.dedup();
            failure.passes_under.clone_from(&passing);
        }
        Ok(joined)
    }
}
