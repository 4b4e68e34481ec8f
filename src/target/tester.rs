//! Puts trials to a target under each of its variants, and with guard pages on either side.
//!
//! A trial is a list of cases to run in order in one process. Every trial runs under the variants
//! that the user gave. One that the target declares is only visited, and only by a trial that has
//! passed without it, so that a failure there is known to need it.

use super::lane::Lane;
use super::{Attempt, Guard, Identity, Manner, Outcome, Target, TargetSpec, Variant};
use crate::base::error::{Error, Result};
use crate::case::Case;
use crate::oracle::{BATCHED, Oracle, Side, Symptom, Verdict};
use std::time::{Duration, Instant};

/// The processes of visited variants that are kept, besides those under study.
const SPARE_LANES: usize = 2;

type Opener<'a> = dyn Fn(&Variant) -> Result<Lane<'a>> + 'a;

pub struct Tester<'a> {
    /// One for each of the user's variants, with its label. Never empty.
    lanes: Vec<(String, Lane<'a>)>,
    open: Box<Opener<'a>>,
    /// The lane of each declared variant, or why it has none. The latest to be used is last.
    visited: Vec<(Variant, std::result::Result<Lane<'a>, String>)>,
    /// The declared variants that `run` visits.
    studied: Vec<Variant>,
    identity: Identity,
    manner: Manner,
}

impl<'a> Tester<'a> {
    pub fn new(target: Box<dyn Target + 'a>, oracle: Oracle, timeout: Duration) -> Self {
        let lanes = vec![(String::new(), Lane::new(target, oracle))];
        let open = |_: &Variant| Err(Error::Environment("it has only one setting".into()));
        Self::with_lanes(lanes, Box::new(open), timeout)
    }

    pub(super) fn with_variants(
        spec: &TargetSpec,
        open: impl Fn(&Variant) -> Result<Lane<'a>> + 'a,
    ) -> Result<Self> {
        let mut lanes = Vec::new();
        for variant in Variant::all(&spec.variations) {
            lanes.push((variant.label(), open(&variant)?));
        }
        let mut tester = Self::with_lanes(lanes, Box::new(open), spec.timeout());
        let takes_declared = !spec.has_no_variants && spec.variations.is_empty();
        let declared = &mut tester.identity.variants;
        declared.retain(|variant| takes_declared && variant.suits(spec));
        Ok(tester)
    }

    /// Cases are drawn for what the first lane supports.
    fn with_lanes(
        lanes: Vec<(String, Lane<'a>)>,
        open: Box<Opener<'a>>,
        timeout: Duration,
    ) -> Self {
        let mut identity = lanes[0].1.identity().clone();
        for absence in lanes.iter().flat_map(|(_, lane)| &lane.identity().absent) {
            if !identity.absent.contains(absence) {
                identity.absent.push(absence.clone());
            }
        }
        Self {
            lanes,
            open,
            visited: Vec::new(),
            studied: Vec::new(),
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
        for lane in self.visited.iter_mut().flat_map(|(_, lane)| lane) {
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
        let mut outcome = self.in_each_lane(|lane, manner| lane.run(cases, manner))?;
        if outcome.verdict.is_pass() && !self.studied.is_empty() {
            outcome.verdict = Outcome::default().verdict;
            for variant in self.studied.clone() {
                outcome = outcome.and(self.visit(&variant, cases)?);
            }
        }
        Ok(outcome)
    }

    /// From now on, `run` visits the declared variants among these, which are as failures name them.
    pub fn study<'l>(&mut self, labels: impl IntoIterator<Item = &'l String>) {
        let unbatched = |label: &'l String| label.trim_end_matches(BATCHED).trim_end();
        let labels: Vec<&str> = labels.into_iter().map(unbatched).collect();
        self.studied.clone_from(&self.identity.variants);
        self.studied.retain(|it| labels.contains(&&*it.label()));
    }

    /// Also studies each other value of the same setting under which the trial fails.
    pub fn study_akin(&mut self, cases: &[Case]) -> Result<()> {
        for other in self.identity.variants.clone() {
            if !self.studied.contains(&other)
                && self.studied.iter().any(|it| it.is_akin_to(&other))
                && !self.visit(&other, cases)?.verdict.failures().is_empty()
            {
                self.studied.push(other);
            }
        }
        Ok(())
    }

    /// Starts a declared variant if need be. Gives the cause if it cannot be started here.
    fn lane_of(&mut self, variant: &Variant) -> Result<&mut std::result::Result<Lane<'a>, String>> {
        let entry = match self.visited.iter().position(|(it, _)| it == variant) {
            Some(index) => self.visited.remove(index),
            None => {
                if self.visited.len() >= self.studied.len() + SPARE_LANES {
                    self.visited.remove(0).1.ok();
                }
                match (self.open)(variant) {
                    Err(Error::Environment(cause)) => (variant.clone(), Err(cause)),
                    opened => (variant.clone(), Ok(opened?)),
                }
            }
        };
        Ok(&mut self.visited.push_mut(entry).1)
    }

    /// Whether a declared variant compiles each shape, where the target otherwise does not.
    pub fn compiles_only_under(&mut self, variant: &Variant) -> Result<bool> {
        let lane = self.lane_of(variant)?.as_ref();
        Ok(lane.is_ok_and(|lane| lane.identity().compiles) && !self.identity.compiles)
    }

    /// Runs a trial that has passed under a declared variant too.
    pub fn visit(&mut self, variant: &Variant, cases: &[Case]) -> Result<Outcome> {
        let (label, manner) = (variant.label(), self.manner);
        let mut outcome = match self.lane_of(variant)? {
            Ok(lane) => {
                let mut outcome = lane.run(cases, manner)?;
                // Cases were not drawn for it, so to lack one is no shortfall.
                let is_lacked = |case| !lane.identity().supports.allows(case);
                if cases.iter().any(is_lacked) {
                    outcome.attempts.retain(|attempt| attempt.is_tested);
                }
                outcome
            }
            Err(cause) => {
                let verdict = Verdict::Unsupported(format!("under {label}: {cause}"));
                Outcome {
                    attempts: vec![Attempt::new(&cases[0], &verdict)],
                    verdict,
                    ..Outcome::default()
                }
            }
        };
        put_under(&label, &mut outcome);
        for attempt in &mut outcome.attempts {
            attempt.is_a_visit = true;
        }
        for failure in outcome.verdict.failures_mut() {
            failure.fails_under = vec![label.clone()];
            failure.passes_under = vec!["the usual settings".into()];
        }
        Ok(outcome)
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
            put_under(label, &mut outcome);
            for failure in outcome.verdict.failures() {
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

fn put_under(label: &str, outcome: &mut Outcome) {
    for attempt in &mut outcome.attempts {
        attempt.variant = Some(label.into());
    }
    for failure in outcome.verdict.failures_mut() {
        failure.variant = Some(match &failure.variant {
            Some(batched) => format!("{label} {batched}"),
            None => label.into(),
        });
    }
}
