//! Learns the condition under which a bug shows, by experiment.
//!
//! It takes turns at two steps. It fits a condition to the experiments so far. Then it tries to
//! refute that: it runs varied cases inside it, and for each clause it takes failing cases and breaks
//! only that clause, which should cure them. A clause that has not been tried so is never stated.

mod blend;
mod candidates;
mod fit;
mod part;

use super::complexity::PLAINEST;
use super::{Experiment, History, Prober, Rate, ordinary};
use crate::base::error::Result;
use crate::case::condition::{Choice, Clause, Comparison, Condition, Operand, Operator};
use crate::case::tags::Tag;
use crate::case::{Case, Dtype, Pass};
use crate::sample::random::Draw;
use crate::sample::sizes::Dimension;
use blend::Blender;
use fit::Fitter;
use std::collections::HashSet;
use std::time::Duration;

/// Breaking a clause is offered as a remedy once this many such cases have passed, and none failed.
const LEAST_CURES: usize = 6;
const ROUNDS: usize = 8;
const ROUNDS_TO_SETTLE: usize = 2;
/// The cases that show how often the target fails anyway.
const BACKGROUND_CASES: usize = 30;
/// Far from the seeds that people type, so that these cases add to what their runs have shown.
const FIRST_REHEARSAL_SEED: u64 = 1 << 62;

#[derive(Clone, Copy)]
pub struct Effort {
    /// Experiments in each round inside the condition.
    inside: usize,
    /// Experiments just outside a clause when it is new. Later rounds add half as many.
    per_clause: usize,
    /// Seeds that are drawn as a night would draw them. Those near the condition are run.
    pub rehearsed_seeds: u64,
    pub time: Duration,
}

impl Effort {
    /// For a run, which fails whatever the trigger is.
    pub const QUICK: Self = Self {
        inside: 32,
        per_clause: 16,
        rehearsed_seeds: 0,
        time: Duration::from_secs(10),
    };
    /// For a known finding, whose trigger many nights will go by.
    pub const THOROUGH: Self = Self {
        inside: 100,
        per_clause: 96,
        rehearsed_seeds: 30_000,
        time: Duration::MAX,
    };
}

pub struct Learned {
    pub condition: Condition,
    /// Those of its clauses whose breaking cured every time.
    pub cures: Vec<Clause>,
    /// How often cases that were made afterwards to meet it failed.
    pub prediction: Rate,
}

struct Learner<'p, 'a, 't> {
    prober: &'p mut Prober<'a, 't>,
    /// The shrunk failure, for which every clause holds.
    witness: &'p [Case],
    blender: Blender,
    fitter: Fitter,
    tried: HashSet<Vec<Case>>,
    /// The clauses that have been put to the test.
    challenged: HashSet<Clause>,
    /// Inside the latest condition that was sampled.
    latest_rate: (Condition, Rate),
    best_rate: f64,
}

fn last(cases: &[Case]) -> &Case {
    cases.last().expect("a trial has a case")
}

/// Whether the case meets every clause but the one at `index`, and breaks that.
pub fn breaks_only(condition: &Condition, index: usize, case: &Case) -> bool {
    let mut clauses = condition.clauses.iter().enumerate();
    clauses.all(|(other, clause)| clause.holds(case) != (other == index))
}

pub fn learn(prober: &mut Prober, witness: &[Case], effort: Effort) -> Result<Learned> {
    let mut learner = Learner {
        blender: Blender::new(prober.supports(), last(witness))?,
        prober,
        witness,
        fitter: Fitter::default(),
        tried: HashSet::new(),
        challenged: HashSet::new(),
        latest_rate: Default::default(),
        best_rate: 0.0,
    };
    // Shrinking has already tried the cases just below the witness.
    let mut condition = learner.fit(&|_| true);
    learner.measure_background(&condition)?;
    learner.try_rare_kinds()?;
    learner.try_whole_blocks(&condition)?;
    condition = learner.refine(condition, effort)?;
    if effort.rehearsed_seeds > 0 {
        learner.rehearse(&condition, effort.rehearsed_seeds)?;
        condition = learner.refine(condition, effort)?;
    }
    let prediction = match &learner.latest_rate {
        (sampled, rate) if *sampled == condition => *rate,
        _ => learner.sample_inside(&condition, Effort::QUICK.inside)?,
    };
    let mut cures = Vec::new();
    for (index, clause) in condition.clauses.iter().enumerate() {
        let experiments = learner.prober.experiments.iter();
        let outside = experiments.filter(|it| breaks_only(&condition, index, it.case()));
        if outside.clone().count() >= LEAST_CURES && !outside.clone().any(Experiment::has_failed) {
            cures.push(clause.clone());
        }
    }
    Ok(Learned {
        cures,
        condition,
        prediction,
    })
}

impl Learner<'_, '_, '_> {
    fn fit(&mut self, may_use: &dyn Fn(&Clause) -> bool) -> Condition {
        let witness = last(self.witness);
        let history = History::of(self.witness);
        let counts = |experiment: &Experiment| {
            experiment.case().all_passes == witness.all_passes
                && history.is_met_by(&experiment.cases)
        };
        // Only one bug fails a given check, so no such failure may be left out as another's.
        let is_every_failure_its_own = self.prober.symptom().is_specific();
        let could_be_chance = |clause: &Clause| {
            // The largest value that happened to fail always fits. That says little if no failure
            // may be left out, or if no one change takes the number just past it.
            let is_idle_bound = as_upper_bound(clause)
                .is_some_and(|bound| is_every_failure_its_own || !bound.is_settable());
            // Where the cause is a difference between two windows, the last one's numbers are not.
            is_idle_bound || (history == History::OtherWindow && !is_about_the_kind(clause))
        };
        let may_use = |clause: &Clause| may_use(clause) && !could_be_chance(clause);
        let experiments = &self.prober.experiments;
        self.fitter.fit(
            witness,
            experiments,
            &counts,
            &may_use,
            is_every_failure_its_own,
        )
    }

    fn refine(&mut self, mut condition: Condition, effort: Effort) -> Result<Condition> {
        let mut rounds_unchanged = 0;
        for round in 0..ROUNDS {
            let inside = self.sample_inside(&condition, effort.inside)?;
            self.latest_rate = (condition.clone(), inside);
            for (index, clause) in condition.clauses.iter().enumerate() {
                let is_new = self.challenged.insert(clause.clone());
                let count = effort.per_clause / if is_new { 1 } else { 2 };
                self.try_to_cure(&condition, index, count)?;
            }
            let rate = f64::from(inside.failed + 1) / f64::from(inside.tried + 1);
            self.best_rate = self.best_rate.max(rate);
            if round >= ROUNDS_TO_SETTLE {
                self.fitter.rate_inside = Some(self.best_rate);
            }
            let refitted = self.fit(&|_| true);
            if refitted != condition {
                rounds_unchanged = 0;
                condition = refitted;
            } else {
                rounds_unchanged += 1;
            }
            if rounds_unchanged == ROUNDS_TO_SETTLE || self.prober.is_spent() {
                break;
            }
        }
        let challenged = self.challenged.clone();
        // Shrinking has tried to do without each thing that the witness has.
        Ok(self.fit(&|clause| challenged.contains(clause) || !clause.holds(&PLAINEST)))
    }

    /// `None` if the trial was not run, or gave no experiment.
    fn try_once(&mut self, cases: Vec<Case>) -> Result<Option<bool>> {
        let before = self.prober.experiments.len();
        if !self.prober.is_spent() && !self.tried.contains(&cases) {
            self.prober.probe(&cases)?;
            self.tried.insert(cases);
        }
        let made = self.prober.experiments.get(before);
        Ok(made.map(Experiment::has_failed))
    }

    fn can_run(&self, case: &Case) -> bool {
        self.prober.can_try(case) && self.blender.is_affordable(case)
    }

    /// The more often other bugs give this symptom, the less a few failures say.
    fn measure_background(&mut self, condition: &Condition) -> Result<()> {
        let donors = self.blender.donors().iter();
        // A tiny witness gives a first condition of few clauses, and no case breaks two of those.
        let far = condition.clauses.len().div_ceil(2).min(2);
        let outside = donors.filter(|case| condition.broken_by(case).count() >= far);
        let outside = outside.filter(|case| self.prober.can_try(case));
        let mut background = Rate::default();
        for case in outside.take(BACKGROUND_CASES).cloned().collect::<Vec<_>>() {
            if let Some(has_failed) = self.try_once(vec![case])? {
                background.count(has_failed);
            }
        }
        self.fitter.background = f64::from(background.failed) / BACKGROUND_CASES as f64;
        Ok(())
    }

    /// Runs cases that are as ordinary as the condition lets them be.
    fn sample_inside(&mut self, condition: &Condition, count: usize) -> Result<Rate> {
        let mut rate = Rate::default();
        for _ in 0..count {
            if self.prober.is_spent() {
                break;
            }
            let is_allowed =
                |it: &[Case]| condition.holds(last(it)) && self.prober.can_try(last(it));
            let cases = self.blender.blend(self.witness, &is_allowed);
            if let Some(has_failed) = self.try_once(cases)? {
                rate.count(has_failed);
            }
        }
        Ok(rate)
    }

    /// Changes failing cases in one part, so that they break only the clause at `index`.
    fn try_to_cure(&mut self, condition: &Condition, index: usize, count: usize) -> Result<()> {
        let is_parent = |experiment: &&Experiment| {
            condition.holds(experiment.case())
                && experiment.cases.len() == self.witness.len()
                && self.blender.is_affordable(experiment.case())
        };
        let parents = self.prober.failing().filter(is_parent);
        let mut parents: Vec<Vec<Case>> = parents.map(|it| it.cases.clone()).collect();
        parents.push(self.witness.to_vec());
        let parent = &parents[self.blender.rng.index(parents.len())];
        for cases in past_the_bound(&condition.clauses[index], parent) {
            if breaks_only(condition, index, last(&cases)) && self.can_run(last(&cases)) {
                self.try_once(cases)?;
            }
        }
        // The witness has few such changes, so that its turns soon reach the rare ones.
        for turn in 0..count {
            let other = &parents[self.blender.rng.index(parents.len())];
            let parent = if turn % 3 == 2 { self.witness } else { other };
            let is_allowed = |cases: &[Case]| {
                breaks_only(condition, index, last(cases))
                    && self.prober.can_try(last(cases))
                    && !self.tried.contains(cases)
            };
            if let Some(cases) = self.blender.one_change(parent, &is_allowed) {
                self.try_once(cases)?;
            }
        }
        Ok(())
    }

    /// Ordinary cases seldom have the rarer types, or the one other pass that computes a gradient.
    fn try_rare_kinds(&mut self) -> Result<()> {
        for &dtype in Dtype::ALL {
            self.try_witness_as(&|case| Case {
                dtype,
                ..case.clone()
            })?;
        }
        let witness = last(self.witness);
        for &pass in Pass::ALL {
            let outputs = witness.in_pass(pass).outputs();
            if outputs.iter().any(|it| witness.outputs().contains(it)) {
                self.try_witness_as(&|case| case.in_pass(pass))?;
            }
        }
        Ok(())
    }

    fn try_witness_as(&mut self, change: &dyn Fn(&Case) -> Case) -> Result<()> {
        let cases: Option<Vec<Case>> = self
            .witness
            .iter()
            .map(|it| change(it).repaired())
            .collect();
        if let Some(cases) = cases.filter(|cases| self.can_run(last(cases))) {
            self.try_once(cases)?;
        }
        Ok(())
    }

    /// A dropped tail passes only where a size is a whole number of blocks, which chance seldom gives.
    fn try_whole_blocks(&mut self, condition: &Condition) -> Result<()> {
        const BLOCKS: [i64; 5] = [128, 64, 32, 16, 8];
        const MULTIPLES: [i64; 5] = [3, 5, 1, 6, 7];
        // A guess at the block's size must not keep the other sizes from being tried.
        let without_remainders = condition
            .only(|clause| !matches!(clause, Clause::Comparison(it) if it.modulus.is_some()));
        for size in Dimension::all(last(self.witness)) {
            let witness_tail = size.get(last(self.witness));
            let sizes = BLOCKS.map(|block| MULTIPLES.map(|multiple| block * multiple));
            for &value in sizes.as_flattened() {
                let mut fails_at = |value| match blend::with_size(self.witness, size, value) {
                    Some(cases)
                        if without_remainders.holds(last(&cases)) && self.can_run(last(&cases)) =>
                    {
                        self.try_once(cases)
                    }
                    _ => Ok(None),
                };
                // One failure rules out this block, and each smaller one with it. If it also passes
                // with the witness's size added, something else is the cure.
                match fails_at(value)? {
                    Some(true) => break,
                    Some(false) if fails_at(value + witness_tail)? == Some(false) => break,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Runs the cases of many nights that break one clause, and some of those that break none.
    fn rehearse(&mut self, condition: &Condition, seeds: u64) -> Result<()> {
        const MOST_INSIDE: usize = 400;
        /// Large cases are rare, and would take most of the time.
        const MAX_MACS: u64 = 1 << 18;
        let sampler = ordinary::sampler(
            self.prober.supports(),
            last(self.witness).plan.is_some(),
            None,
        )?;
        let trials = (0..seeds).map_while(|it| sampler.trial(FIRST_REHEARSAL_SEED + it).ok());
        let time_left = self.prober.time_left();
        self.prober.allow(u32::MAX, time_left / 2);
        let mut inside = 0;
        for mut trial in trials {
            if self.prober.is_spent() {
                break;
            }
            let Some(first) = trial.cases.len().checked_sub(self.witness.len()) else {
                continue;
            };
            let case = last(&trial.cases);
            let broken_clauses = condition.broken_by(case).count();
            inside += usize::from(broken_clauses == 0);
            let is_wanted = broken_clauses == 1 || (broken_clauses == 0 && inside <= MOST_INSIDE);
            if is_wanted && case.macs() <= MAX_MACS && self.prober.can_try(case) {
                self.prober.probe(&trial.cases.split_off(first))?;
            }
        }
        self.prober.allow(u32::MAX, time_left / 2);
        Ok(())
    }
}

/// A bound of 1 or less says that something is absent, and is no guess at a size.
fn as_upper_bound(clause: &Clause) -> Option<&Comparison> {
    let Clause::Comparison(comparison) = clause else {
        return None;
    };
    let is_a_size = matches!(comparison.right[..], [Operand::Number(2..)]);
    (comparison.operator == Operator::AtMost && is_a_size).then_some(comparison)
}

/// Whether it speaks of the operation, the pass or the type.
pub fn is_about_the_kind(clause: &Clause) -> bool {
    matches!(
        clause,
        Clause::Choice(Choice::Pass(_) | Choice::Dtype(_))
            | Clause::Has(Tag::Conv | Tag::Transposed)
    )
}

/// The next values of a number, and those that are a whole block further on. Chance may miss them.
fn past_the_bound(clause: &Clause, cases: &[Case]) -> Vec<Vec<Case>> {
    let Clause::Comparison(bound @ Comparison { modulus: None, .. }) = clause else {
        return Vec::new();
    };
    let [Operand::Number(value)] = bound.right[..] else {
        return Vec::new();
    };
    let steps: &[i64] = match bound.operator {
        Operator::AtLeast => &[-1, -2],
        Operator::AtMost => &[1, 4, 16, 64],
        _ => &[-1, 1, 8, 16, 32, 64],
    };
    let moved = |step| blend::with_term(cases, bound, value + step);
    steps.iter().filter_map(moved).collect()
}
