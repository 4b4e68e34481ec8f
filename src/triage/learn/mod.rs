//! Learns the condition under which a bug shows, by experiment.
//!
//! It takes turns at two steps. It fits a condition to the experiments so far. Then it tries to
//! refute that: with varied cases inside it, and for each clause, cases that break only that one.

mod candidates;
mod fit;
mod part;
mod stretch;
mod variants;

use super::{Experiment, History, Prober, Rate};
use crate::base::error::Result;
use crate::case::Case;
use crate::case::condition::{Clause, Comparison, Condition, Operand, Operator};
use crate::sample::random::Draw;
use crate::sample::sizes::Dimension;
use fit::Fitter;
use std::collections::HashSet;
pub use stretch::Stretched;
use variants::Variants;

#[derive(Clone, Copy)]
pub struct Effort {
    pub rounds: usize,
    /// Experiments in each round inside the condition.
    pub inside: usize,
    /// Experiments in each round just outside each clause.
    pub per_clause: usize,
}

impl Effort {
    pub const BRIEF: Self = Self {
        rounds: 3,
        inside: 24,
        per_clause: 6,
    };
    pub const QUICK: Self = Self {
        rounds: 7,
        inside: 32,
        per_clause: 6,
    };
    pub const THOROUGH: Self = Self {
        rounds: 8,
        inside: 100,
        per_clause: 16,
    };
}

pub struct Learner {
    variants: Variants,
    fitter: Fitter,
    tried: HashSet<Vec<Case>>,
}

fn last(cases: &[Case]) -> &Case {
    cases.last().expect("a trial has a case")
}

/// Whether the case meets every clause but the one at `index`, and breaks that.
pub fn breaks_only(condition: &Condition, index: usize, case: &Case) -> bool {
    let mut clauses = condition.clauses.iter().enumerate();
    clauses.all(|(other, clause)| clause.holds(case) != (other == index))
}

impl Learner {
    /// `witness` is a shrunk failure, whose size the experiments keep near.
    pub fn new(prober: &mut Prober, witness: &[Case]) -> Result<Self> {
        const ORDINARY_CASES: usize = 40;
        let variants = Variants::new(prober.supports(), last(witness))?;
        let mut background = Rate::default();
        for case in variants.donors() {
            if background.tried as usize == ORDINARY_CASES || prober.is_spent() {
                break;
            }
            if prober.can_try(case) {
                background.count(prober.probe(std::slice::from_ref(case))?.is_some());
            }
        }
        // A single case cannot show a bug that needs several, and must not count against it.
        if witness.len() > 1 {
            prober
                .experiments
                .retain(|experiment| experiment.cases.len() > 1);
        }
        let share = f64::from(background.failed) / f64::from(background.tried.max(1));
        Ok(Self {
            variants,
            fitter: Fitter::new(share),
            tried: HashSet::new(),
        })
    }

    /// The share of ordinary cases that meet the condition.
    pub fn share_of_cases(&self, condition: &Condition) -> f64 {
        let donors = self.variants.donors();
        donors.iter().filter(|case| condition.holds(case)).count() as f64 / donors.len() as f64
    }

    /// The best condition for the prober's experiments that holds for all of `anchors`.
    fn fit(
        &mut self,
        prober: &Prober,
        anchors: &[Vec<Case>],
        may_use: &dyn Fn(&Clause) -> bool,
    ) -> Condition {
        let history = History::of(&anchors[0]);
        let anchors: Vec<&Case> = anchors.iter().map(|cases| last(cases)).collect();
        let counts = |experiment: &Experiment| {
            !prober.is_avoided(experiment.case())
                && experiment.case().all_passes == anchors[0].all_passes
                && history.is_met_by(&experiment.cases)
        };
        let may_use = |clause: &Clause| may_use(clause) && history.can_be_explained_by(clause);
        self.fitter
            .fit(&anchors, &prober.experiments, &counts, &may_use)
    }

    /// A condition for the bug that holds for all of `anchors`, which are failing trials.
    pub fn learn(
        &mut self,
        prober: &mut Prober,
        anchors: &[Vec<Case>],
        effort: Effort,
    ) -> Result<Condition> {
        const ROUNDS_TO_SETTLE: usize = 2;
        let mut condition = self.fit(prober, anchors, &|_| true);
        let mut challenged: HashSet<Clause> = HashSet::new();
        let mut rounds_unchanged = 0;
        for round in 0..effort.rounds {
            self.try_to_refute(prober, &condition, anchors, effort)?;
            if round == 0 {
                self.try_whole_blocks(prober, &condition, &anchors[0])?;
            }
            challenged.extend(condition.clauses.iter().cloned());
            let refitted = self.fit(prober, anchors, &|_| true);
            if refitted == condition {
                rounds_unchanged += 1;
            } else {
                rounds_unchanged = 0;
            }
            condition = refitted;
            if rounds_unchanged == ROUNDS_TO_SETTLE || prober.is_spent() {
                return Ok(condition);
            }
        }
        // A clause that came up only in the last fit may be mere chance.
        Ok(self.fit(prober, anchors, &|clause| challenged.contains(clause)))
    }

    fn try_to_refute(
        &mut self,
        prober: &mut Prober,
        condition: &Condition,
        anchors: &[Vec<Case>],
        effort: Effort,
    ) -> Result<()> {
        let is_inside = |case: &Case| condition.holds(case);
        self.sample(prober, anchors, &is_inside, effort.inside)?;

        let mut parents: Vec<Vec<Case>> = Vec::new();
        for failure in failures(&prober.experiments) {
            if is_inside(failure.case())
                && failure.cases.len() == anchors[0].len()
                && self.variants.is_affordable(failure.case())
            {
                parents.push(failure.cases.clone());
            }
        }
        parents.extend_from_slice(anchors);
        for index in 0..condition.clauses.len() {
            self.bisect(prober, condition, index, &parents)?;
            let is_just_outside = |case: &Case| breaks_only(condition, index, case);
            for turn in 0..effort.per_clause {
                // Half differ from their parent in one part, and half have the rest varied too.
                // Every fourth parent is an anchor, which is small.
                let is_close = turn % 2 == 0;
                let pool = if turn % 4 == 0 { anchors } else { &parents };
                let parent = &pool[self.variants.rng.index(pool.len())];
                let allowed = |case: &Case| is_just_outside(case) && prober.can_try(case);
                let Some(mut cases) = self.variants.one_change(parent, &allowed) else {
                    continue;
                };
                if !is_close {
                    cases = self.variants.blend(&cases, &allowed);
                }
                self.try_once(prober, cases)?;
            }
        }
        Ok(())
    }

    /// Runs cases that are as ordinary as `is_wanted` lets them be, starting from `parents`.
    /// Returns the share that failed, or 0 if too few could be run to tell.
    fn sample(
        &mut self,
        prober: &mut Prober,
        parents: &[Vec<Case>],
        is_wanted: &dyn Fn(&Case) -> bool,
        count: usize,
    ) -> Result<f64> {
        let first = prober.experiments.len();
        for parent in parents.iter().cycle().take(count) {
            let cases = self
                .variants
                .blend(parent, &|case| is_wanted(case) && prober.can_try(case));
            if is_wanted(last(&cases)) {
                self.try_once(prober, cases)?;
            }
        }
        let made = &prober.experiments[first..];
        let failed = failures(made).count();
        let is_under_a_quarter = 4 * made.len() < count;
        if is_under_a_quarter {
            return Ok(0.0);
        }
        Ok(failed as f64 / made.len() as f64)
    }

    fn try_once(&mut self, prober: &mut Prober, cases: Vec<Case>) -> Result<()> {
        if !prober.is_spent() && !self.tried.contains(&cases) {
            prober.probe(&cases)?;
            self.tried.insert(cases);
        }
        Ok(())
    }

    /// A dropped tail passes only where a size is a whole number of blocks, which chance seldom gives.
    fn try_whole_blocks(
        &mut self,
        prober: &mut Prober,
        condition: &Condition,
        anchor: &[Case],
    ) -> Result<()> {
        const BLOCKS: [i64; 5] = [8, 16, 32, 64, 128];
        const MULTIPLES: [i64; 5] = [1, 3, 5, 6, 7];
        // A guess at the block's size must not keep the other sizes from being tried.
        let mut without_remainders = condition.clone();
        without_remainders
            .clauses
            .retain(|clause| !is_about_a_remainder(clause));
        for size in Dimension::all(last(anchor)) {
            for block in BLOCKS {
                for multiple in MULTIPLES {
                    let Some(cases) = variants::with_size(anchor, size, block * multiple) else {
                        continue;
                    };
                    let case = last(&cases);
                    if !without_remainders.holds(case) || !self.can_run(prober, case) {
                        continue;
                    }
                    if prober.is_spent() {
                        break;
                    }
                    // One failure shows that this is not the block's size.
                    let is_new = self.tried.insert(cases.clone());
                    if !is_new || prober.probe(&cases)?.is_some() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn can_run(&self, prober: &Prober, case: &Case) -> bool {
        prober.can_try(case) && self.variants.is_affordable(case)
    }

    /// For a clause such as `groups <= 40`, finds the last value that fails and the first that passes.
    fn bisect(
        &mut self,
        prober: &mut Prober,
        condition: &Condition,
        index: usize,
        parents: &[Vec<Case>],
    ) -> Result<()> {
        let Clause::Comparison(comparison) = &condition.clauses[index] else {
            return Ok(());
        };
        if !comparison.is_settable() {
            return Ok(());
        }
        let Some((mut failing, outwards)) = threshold(comparison) else {
            return Ok(());
        };
        let with_value = |parent: &[Case], value: i64| {
            let cases = variants::with_term(parent, comparison, value)?;
            breaks_only(condition, index, last(&cases)).then_some(cases)
        };
        let Some(parent) = parents
            .iter()
            .rev()
            .find(|parent| with_value(parent, failing + outwards).is_some())
        else {
            return Ok(());
        };
        // Steps double until one passes, and then halve.
        let mut step = 1;
        let mut has_passed = false;
        while step > 0 && !prober.is_spent() {
            let value = failing + outwards * step;
            if let Some(cases) = with_value(parent, value)
                && self.can_run(prober, last(&cases))
                && prober.probe(&cases)?.is_some()
            {
                failing = value;
            } else {
                has_passed = true;
            }
            step = if has_passed { step / 2 } else { step * 2 };
        }
        Ok(())
    }
}

fn is_about_a_remainder(clause: &Clause) -> bool {
    matches!(clause, Clause::Comparison(comparison) if comparison.modulus.is_some())
}

/// For a plain bound: its last value inside, and the direction that leads out.
pub fn threshold(comparison: &Comparison) -> Option<(i64, i64)> {
    if comparison.modulus.is_some() {
        return None;
    }
    match (comparison.operator, comparison.right.as_slice()) {
        (Operator::AtLeast, &[Operand::Number(least)]) => Some((least, -1)),
        (Operator::AtMost, &[Operand::Number(most)]) => Some((most, 1)),
        _ => None,
    }
}

/// The experiments that showed the symptom.
pub fn failures(experiments: &[Experiment]) -> impl Iterator<Item = &Experiment> {
    experiments
        .iter()
        .filter(|experiment| experiment.has_failed())
}
