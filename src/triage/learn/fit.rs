//! Chooses the clauses that best part the failing experiments from the passing ones.

use super::candidates::{self, Candidate};
use crate::case::Case;
use crate::case::condition::{Clause, Condition};
use crate::triage::Experiment;
use std::collections::HashMap;

/// What a passing experiment inside the condition costs, where a failing one gains 1. At the most,
/// a region is left out once under about a third of it fails, and at the least, under a tenth.
const MOST_COST_OF_A_PASS: f64 = 0.6;
const LEAST_COST_OF_A_PASS: f64 = 0.12;
/// A clause's cost doubles with this many experiments, among which chance patterns get stronger.
const EXPERIMENTS_TO_DOUBLE_COST: f64 = 1000.0;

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
        // Features first and the pass and type last, as one would say them.
        clauses.sort_by_cached_key(|clause| {
            let order = match clause {
                Clause::Has(tag) => *tag as usize,
                Clause::Comparison(_) => 1000,
                Clause::Lacks(_) => 1001,
                Clause::Choice(_) => 1002,
            };
            (order, clause.to_string().replace(">", " "))
        });
        Condition { clauses }
    }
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
        failed.count_common(&failed)
            - self.cost_of_a_pass * passed.count_common(&passed)
            - self.cost_scale * cost
    }

    /// Adds the most useful candidate for as long as one is worth its cost. `weight` is that of a failure.
    fn grow(&self, mut chosen: Vec<usize>, weight: f64) -> Vec<usize> {
        loop {
            let (failed, passed) = self.inside(&chosen);
            let worth = |holds: &Bits| {
                weight * failed.count_common(holds)
                    - self.cost_of_a_pass * passed.count_common(holds)
            };
            let present = weight * failed.count_common(&failed)
                - self.cost_of_a_pass * passed.count_common(&passed);
            let gain = |index: usize| {
                worth(self.holds[index]) - present - self.cost_scale * self.candidates[index].cost
            };
            let gains = (0..self.candidates.len())
                .rev()
                .map(|index| (index, gain(index)));
            match gains.max_by(|one, other| one.1.total_cmp(&other.1)) {
                Some((index, gain)) if gain > 0.0 => chosen.push(index),
                _ => return chosen,
            }
        }
    }

    /// A greedy choice can take a mere sign of the cause. So each clause, and each pair, is then
    /// dropped in turn to see whether others do better.
    fn improve(&self, mut chosen: Vec<usize>) -> Vec<usize> {
        loop {
            let pairs = (0..chosen.len())
                .flat_map(|one| (one..chosen.len()).map(move |other| (one, other)));
            let mut attempts = pairs.map(|(one, other)| {
                let kept = chosen
                    .iter()
                    .enumerate()
                    .filter(|(position, _)| ![one, other].contains(position));
                self.grow(kept.map(|(_, &index)| index).collect(), 1.0)
            });
            let present = self.score(&chosen);
            match attempts.find(|attempt| self.score(attempt) > present + 1e-6) {
                Some(better) => chosen = better,
                None => return chosen,
            }
        }
    }

    fn best(&self) -> Vec<usize> {
        // One start takes only what nearly every failure has, and the other whatever pays.
        const CAUTIOUS_WEIGHT: f64 = 20.0;
        let cautious = self.improve(self.grow(self.grow(Vec::new(), CAUTIOUS_WEIGHT), 1.0));
        let eager = self.improve(self.grow(Vec::new(), 1.0));
        if self.score(&eager) > self.score(&cautious) {
            eager
        } else {
            cautious
        }
    }
}
