//! Chooses the clauses that best part the failing experiments from the passing ones.

use super::candidates::{self, Candidate};
use crate::case::Case;
use crate::case::condition::{Clause, Condition};
use crate::case::tags::Tag;
use crate::triage::Experiment;
use fixedbitset::FixedBitSet;
use std::collections::HashMap;
use std::ops::RangeInclusive;

/// What a passing experiment inside the condition costs, where a failing one gains 1. A region is
/// left out once it fails about this often, or this much less often than the rest.
const COST_OF_A_PASS: RangeInclusive<f64> = 0.04..=0.6;
const SHARE_OF_RATE_INSIDE: f64 = 0.18;
/// A region must also fail this many times as often as other bugs make ordinary cases fail.
const TIMES_THE_BACKGROUND: f64 = 3.0;
/// A clause of cost 1 has to leave out more passing experiments than this.
const PASSES_PER_CLAUSE: f64 = 2.5;
/// A clause's cost doubles with this many experiments, among which chance patterns get stronger.
const EXPERIMENTS_TO_DOUBLE_COST: f64 = 1000.0;
/// A change must raise the score by more than rounding can, or the search might never end.
const LEAST_IMPROVEMENT: f64 = 1e-6;

/// Each clause beyond this many costs `COST_OF_A_LONG_TRIGGER` times as much.
const CLAUSES_THAT_READ_WELL: usize = 5;
const COST_OF_A_LONG_TRIGGER: f64 = 8.0;

#[derive(Default)]
pub struct Fitter {
    /// For each clause, a bit for each experiment so far. The list of experiments only grows.
    holds: HashMap<Clause, FixedBitSet>,
    /// The share that fails of ordinary cases far from the condition.
    pub background: f64,
    /// The highest share that failed inside any condition, once the search has had time to find a good one.
    pub rate_inside: Option<f64>,
}

struct Search<'a> {
    candidates: &'a [Candidate],
    holds: Vec<&'a FixedBitSet>,
    failed: FixedBitSet,
    passed: FixedBitSet,
    cost_of_a_pass: f64,
    cost_scale: f64,
}

impl Fitter {
    /// The best condition that holds for the witness, judged by the experiments that `counts`.
    pub fn fit(
        &mut self,
        witness: &Case,
        experiments: &[Experiment],
        counts: &dyn Fn(&Experiment) -> bool,
        may_use: &dyn Fn(&Clause) -> bool,
        must_cover_every_failure: bool,
    ) -> Condition {
        let mut failed = FixedBitSet::with_capacity(experiments.len());
        let mut passed = failed.clone();
        for (index, experiment) in experiments.iter().enumerate() {
            failed.set(index, counts(experiment) && experiment.has_failed());
            passed.set(index, counts(experiment) && !experiment.has_failed());
        }
        let failing: Vec<&Case> = failed.ones().map(|it| experiments[it].case()).collect();
        let mut candidates = candidates::for_witness(witness, &failing);
        candidates.retain(|Candidate { clause, .. }| {
            if !may_use(clause) {
                return false;
            }
            let holds = self.holds.entry(clause.clone()).or_default();
            let known = holds.len();
            holds.grow(experiments.len());
            for (index, experiment) in experiments.iter().enumerate().skip(known) {
                holds.set(index, clause.holds(experiment.case()));
            }
            !must_cover_every_failure || failed.is_subset(holds)
        });
        let cost_of_a_pass = (SHARE_OF_RATE_INSIDE * self.rate_inside.unwrap_or(1.0))
            .max(TIMES_THE_BACKGROUND * self.background)
            .clamp(*COST_OF_A_PASS.start(), *COST_OF_A_PASS.end());
        let by_number = 1.0 + experiments.len() as f64 / EXPERIMENTS_TO_DOUBLE_COST;
        let search = Search {
            holds: candidates
                .iter()
                .map(|it| &self.holds[&it.clause])
                .collect(),
            candidates: &candidates,
            failed,
            passed,
            cost_of_a_pass,
            cost_scale: PASSES_PER_CLAUSE * by_number * cost_of_a_pass,
        };
        let best = search.best().into_iter();
        let mut clauses: Vec<Clause> = best.map(|it| candidates[it].clause.clone()).collect();
        sort_for_reading(&mut clauses);
        Condition { clauses }
    }
}

/// Features first and the pass and type last, as one would say them.
fn sort_for_reading(clauses: &mut [Clause]) {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Position {
        Has(Tag),
        Comparison,
        Lacks,
        Choice,
    }
    clauses.sort_by_cached_key(|clause| {
        let position = match clause {
            Clause::Has(tag) => Position::Has(*tag),
            Clause::Comparison(_) => Position::Comparison,
            Clause::Lacks(_) => Position::Lacks,
            Clause::Choice(_) => Position::Choice,
        };
        // A space sorts before `<`, which puts a lower bound before an upper one.
        (position, clause.to_string().replace(">", " "))
    });
}

impl Search<'_> {
    /// The failing and the passing experiments that meet all of these candidates.
    fn inside(&self, chosen: &[usize]) -> (FixedBitSet, FixedBitSet) {
        let mut failed = self.failed.clone();
        let mut passed = self.passed.clone();
        for &index in chosen {
            failed.intersect_with(self.holds[index]);
            passed.intersect_with(self.holds[index]);
        }
        (failed, passed)
    }

    fn score(&self, chosen: &[usize]) -> f64 {
        let (failed, passed) = self.inside(chosen);
        let costs = chosen.iter().enumerate();
        let cost: f64 = costs.map(|(place, &index)| self.cost(index, place)).sum();
        failed.count_ones(..) as f64 - self.cost_of_a_pass * passed.count_ones(..) as f64 - cost
    }

    /// Of a candidate that comes after `place` others.
    fn cost(&self, index: usize, place: usize) -> f64 {
        let cost = self.cost_scale * self.candidates[index].cost;
        if place < CLAUSES_THAT_READ_WELL {
            cost
        } else {
            COST_OF_A_LONG_TRIGGER * cost
        }
    }

    /// Adds the most useful candidate for as long as one is worth its cost.
    fn grow(&self, mut chosen: Vec<usize>, failure_weight: f64) -> Vec<usize> {
        while let Some(index) = self.most_useful(&chosen, failure_weight) {
            chosen.push(index);
        }
        chosen
    }

    /// The candidate that gains most when added to `chosen`, if any gains. The first wins a tie.
    fn most_useful(&self, chosen: &[usize], failure_weight: f64) -> Option<usize> {
        let worth = |failures: usize, passes: usize| {
            failure_weight * failures as f64 - self.cost_of_a_pass * passes as f64
        };
        let (failed, passed) = self.inside(chosen);
        let present = worth(failed.count_ones(..), passed.count_ones(..));
        let mut best = None;
        let mut best_gain = 0.0;
        for (index, holds) in self.holds.iter().enumerate() {
            let with_it = worth(
                failed.intersection_count(holds),
                passed.intersection_count(holds),
            );
            let gain = with_it - present - self.cost(index, chosen.len());
            if gain > best_gain {
                best = Some(index);
                best_gain = gain;
            }
        }
        best
    }

    /// A greedy choice can take a mere sign of the cause. So each clause, and each pair, is then
    /// dropped in turn to see whether others do better.
    fn improve(&self, mut chosen: Vec<usize>) -> Vec<usize> {
        while let Some(better) = self.first_improvement(&chosen) {
            chosen = better;
        }
        chosen
    }

    fn first_improvement(&self, chosen: &[usize]) -> Option<Vec<usize>> {
        let present = self.score(chosen);
        for first in 0..chosen.len() {
            for second in first..chosen.len() {
                let mut kept = chosen.to_vec();
                kept.remove(second);
                if first != second {
                    kept.remove(first);
                }
                let attempt = self.grow(kept, 1.0);
                if self.score(&attempt) > present + LEAST_IMPROVEMENT {
                    return Some(attempt);
                }
            }
        }
        None
    }

    fn best(&self) -> Vec<usize> {
        // One start takes only what nearly every failure has, and the other whatever pays.
        const CAUTIOUS_WEIGHT: f64 = 20.0;
        let cautious_start = self.grow(Vec::new(), CAUTIOUS_WEIGHT);
        let cautious = self.improve(self.grow(cautious_start, 1.0));
        let eager = self.improve(self.grow(Vec::new(), 1.0));
        if self.score(&eager) > self.score(&cautious) {
            eager
        } else {
            cautious
        }
    }
}
