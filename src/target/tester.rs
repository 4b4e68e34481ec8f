//! Puts trials to a target under each of its variants, and with guard pages on either side.
//!
//! A trial is a list of cases to run in order in one process.

use super::lane::Lane;
use super::{Guard, Identity, Manner, Outcome, Target};
use crate::base::error::Result;
use crate::case::Case;
use crate::oracle::{Oracle, Side, Verdict};
use std::time::{Duration, Instant};

pub struct Tester<'a> {
    /// One for each variant, with its label. Never empty.
    lanes: Vec<(String, Lane<'a>)>,
    identity: Identity,
    manner: Manner,
    has_guard_pages: bool,
}

impl<'a> Tester<'a> {
    pub fn new(target: Box<dyn Target + 'a>, oracle: Oracle, timeout: Duration) -> Self {
        Self::with_lanes(
            vec![(String::new(), Lane::new(target, oracle))],
            timeout,
            false,
        )
    }

    /// Cases are drawn for what the first lane supports.
    pub(super) fn with_lanes(
        lanes: Vec<(String, Lane<'a>)>,
        timeout: Duration,
        has_guard_pages: bool,
    ) -> Self {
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
            has_guard_pages,
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Whether one trial can affect the next.
    pub fn has_memory(&self) -> bool {
        self.lanes[0].1.has_memory()
    }

    /// Whether they were asked for. An outcome says whether they were there.
    pub fn has_guard_pages(&self) -> bool {
        self.has_guard_pages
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
    pub fn announce(&mut self, cases: &[Case]) {
        for (_, lane) in &mut self.lanes {
            lane.announce(cases);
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
        if !first.was_guarded || !matches!(first.verdict, Verdict::Pass { .. }) {
            return Ok(first);
        }
        let second = self.run_guarding(cases, Side::Before)?;
        // Any other failure would be one of the second call in a process, which was not asked for.
        Ok(match &second.verdict {
            Verdict::Failed(failure) if failure.is_stray_access() => second,
            _ => first,
        })
    }

    /// Joins the lanes' outcomes. The first failure stands for all, and lists the variants that fail
    /// alike and those that pass.
    fn in_each_lane(
        &mut self,
        run: impl Fn(&mut Lane<'a>, Manner) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let mut outcomes = Vec::new();
        for (label, lane) in &mut self.lanes {
            outcomes.push((label, run(lane, self.manner)?));
        }
        let mut passing = Vec::new();
        let mut failing = Vec::new();
        let mut first_family = None;
        for (label, outcome) in outcomes.iter().filter(|(label, _)| !label.is_empty()) {
            match &outcome.verdict {
                Verdict::Pass { .. } => passing.push(label.to_string()),
                Verdict::Failed(failure) => {
                    let first_family = first_family.get_or_insert_with(|| failure.family());
                    if *first_family == failure.family() {
                        failing.push(label.to_string());
                    }
                }
                Verdict::Unsupported(_) => {}
            }
        }
        let outcomes = outcomes.into_iter().map(|(_, outcome)| outcome);
        let mut outcome = outcomes.reduce(Outcome::and).unwrap_or_default();
        if let Verdict::Failed(failure) = &mut outcome.verdict {
            failure.fails_under = failing;
            failure.passes_under = passing;
        }
        Ok(outcome)
    }
}
