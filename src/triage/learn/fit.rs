//! Chooses the clauses that best part the failing experiments from the passing ones.

use super::candidates::{self, Candidate};
use crate::case::Case;
use crate::case::condition::{Clause, Condition};
use crate::case::tags::Tag;
use crate::triage::Experiment;
use std::collections::HashMap;

/// What a passing experiment inside the condition costs, where a failing one gains 1. At the most,
/// a region is left out once under about a third of it fails, and at the least, under a tenth.
const MOST_COST_OF_A_PASS: f64 = 0.6;
const LEAST_COST_OF_A_PASS: f64 = 0.12;
/// A clause's cost doubles with this many experiments, among which chance patterns get stronger.
const EXPERIMENTS_TO_DOUBLE_COST: f64 = 1000.0;
/// A change must raise the score by more than rounding can, or the search might never end.
const LEAST_IMPROVEMENT: f64 = 1e-6;

/// One bit for each experiment.
#[derive(Clone, Default)]
struct Bits {
    words: Vec<u64>,
    length: usize,
}

impl Bits {
    fn push(&mut self, bit: bool) {
        if self.length.is_multiple_of(64) {
            self.words.push(0);
        }
        self.words[self.length / 64] |= u64::from(bit) << (self.length % 64);
        self.length += 1;
    }

    fn keep_common(&mut self, other: &Self) {
        for (word, other) in self.words.iter_mut().zip(&other.words) {
            *word &= other;
        }
    }

    fn count(&self) -> f64 {
        self.count_common(self)
    }

    fn count_common(&self, other: &Self) -> f64 {
        let common = self
            .words
            .iter()
            .zip(&other.words)
            .map(|(one, other)| (one & other).count_ones());
        common.sum::<u32>().into()
    }
}

/// Remembers where each clause holds, since the list of experiments only grows.
pub struct Fitter {
    holds: HashMap<Clause, Bits>,
    cost_of_a_pass: f64,
}

struct Search<'a> {
    candidates: &'a [Candidate],
    holds: Vec<&'a Bits>,
    failed: Bits,
    passed: Bits,
    cost_of_a_pass: f64,
    cost_scale: f64,
}

impl Fitter {
    /// `background` is the share of ordinary cases that fail. The higher it is, the more often a
    /// region must fail for that to be this bug's doing, and not another's.
    pub fn new(background: f64) -> Self {
        Self {
            holds: HashMap::new(),
            cost_of_a_pass: (3.0 * background).clamp(LEAST_COST_OF_A_PASS, MOST_COST_OF_A_PASS),
        }
    }

    /// The best condition that holds for all of `anchors`, judged by the experiments that `counts`.
    pub fn fit(
        &mut self,
        anchors: &[&Case],
        experiments: &[Experiment],
        counts: &dyn Fn(&Experiment) -> bool,
        may_use: &dyn Fn(&Clause) -> bool,
    ) -> Condition {
        let mut failed = Bits::default();
        let mut passed = Bits::default();
        let mut failing_cases = Vec::new();
        for experiment in experiments {
            let is_counted = counts(experiment);
            failed.push(is_counted && experiment.has_failed());
            passed.push(is_counted && !experiment.has_failed());
            if is_counted && experiment.has_failed() {
                failing_cases.push(experiment.case());
            }
        }
        let mut candidates = candidates::for_anchors(anchors, &failing_cases);
        candidates.retain(|candidate| may_use(&candidate.clause));
        for Candidate { clause, .. } in &candidates {
            let bits = self.holds.entry(clause.clone()).or_default();
            for experiment in experiments.iter().skip(bits.length) {
                bits.push(clause.holds(experiment.case()));
            }
        }
        let search = Search {
            holds: candidates
                .iter()
                .map(|candidate| &self.holds[&candidate.clause])
                .collect(),
            candidates: &candidates,
            failed,
            passed,
            cost_of_a_pass: self.cost_of_a_pass,
            cost_scale: (1.0 + experiments.len() as f64 / EXPERIMENTS_TO_DOUBLE_COST)
                * self.cost_of_a_pass
                / MOST_COST_OF_A_PASS,
        };
        let mut clauses: Vec<Clause> = search
            .best()
            .into_iter()
            .map(|index| candidates[index].clause.clone())
            .collect();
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
    fn inside(&self, chosen: &[usize]) -> (Bits, Bits) {
        let mut failed = self.failed.clone();
        let mut passed = self.passed.clone();
        for &index in chosen {
            failed.keep_common(self.holds[index]);
            passed.keep_common(self.holds[index]);
        }
        (failed, passed)
    }

    fn score(&self, chosen: &[usize]) -> f64 {
        let (failed, passed) = self.inside(chosen);
        let cost: f64 = chosen
            .iter()
            .map(|&index| self.candidates[index].cost)
            .sum();
        failed.count() - self.cost_of_a_pass * passed.count() - self.cost_scale * cost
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
        let worth =
            |failures: f64, passes: f64| failure_weight * failures - self.cost_of_a_pass * passes;
        let (failed, passed) = self.inside(chosen);
        let present = worth(failed.count(), passed.count());
        let mut best = None;
        let mut best_gain = 0.0;
        for (index, candidate) in self.candidates.iter().enumerate() {
            let holds = self.holds[index];
            let with_it = worth(failed.count_common(holds), passed.count_common(holds));
            let gain = with_it - present - self.cost_scale * candidate.cost;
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
