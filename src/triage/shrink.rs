//! Greedy search for a simpler valid case with the same symptom.

use super::complexity::Complexity;
use super::edits::{self, Edit};
use super::probe::Prober;
use crate::base::error::Result;
use crate::case::{Case, Data, Pattern};
use crate::oracle::{Failure, Symptom};
use std::collections::HashSet;

/// In a tiny case a wrong sum is often right by chance, so other data gets a try.
const OTHER_DATA_SEEDS: [u64; 2] = [0, 1];
/// A larger case loses size before features, since each feature costs a run.
const CHEAP_MACS: u64 = 1 << 20;
const RANDOM_JUMPS: u64 = 400;
/// Repair can enlarge a case, and a simpler one must not be much dearer.
const MAX_GROWTH: u64 = 8;
/// A tiny case counts as this large, so that it has room to grow.
const LEAST_COUNTED_MACS: u64 = 64;
const LEAST_COUNTED_BYTES: u64 = 1024;
/// Edits are made up from the numbers of this many cases at the end of a sequence.
const MAX_MODEL_CASES: usize = 3;
/// Up to this length, each case of a sequence is also edited on its own.
const MAX_CASES_EDITED_APART: usize = 4;

struct Search<'a, 'b, 't> {
    prober: &'a mut Prober<'b, 't>,
    best: Failure,
    tried: HashSet<Vec<Case>>,
    tries_other_data: bool,
    /// Whether the failure goes away on plain data. Another bug that does not is then easy to tell.
    needs_its_data: bool,
}

/// The prober is spent afterwards if the search was cut short.
pub fn shrink(prober: &mut Prober, failure: Failure) -> Result<Failure> {
    prober.allow(prober.limits.steps, prober.limits.time);
    let mut search = Search {
        prober,
        best: failure,
        tried: HashSet::new(),
        tries_other_data: false,
        needs_its_data: false,
    };
    while search.best.case().macs() > CHEAP_MACS
        && search.take_best(&edits::quarters(search.best.case()))?
    {}
    // A feature that is idle in the first case could bring out another bug in a smaller one.
    while search.sweep(edits::removals)? {}
    search.needs_its_data = !search.fails_on_plain_data(&search.best.cases.clone())?;
    while search.sweep(edits::groups)? {}
    // Only a wrong value can hide behind unlucky data.
    search.tries_other_data = matches!(search.prober.symptom(), Symptom::WrongValues(_));
    let jumps: Vec<Edit> = (0..RANDOM_JUMPS).map(edits::random_jump).collect();
    while search.sweep(edits::groups)? || search.take_best(&jumps)? {}
    // A fixed data seed is taken if it shows the bug, so that all its failures end at one case.
    for seed in OTHER_DATA_SEEDS {
        if search.prober.is_spent() || search.attempt(&reseeded(&search.best.cases, seed))? {
            break;
        }
    }
    Ok(search.best)
}

/// Cases of a sequence get different data, as a cache of data must be able to go stale.
fn reseeded(cases: &[Case], first_seed: u64) -> Vec<Case> {
    let mut cases = cases.to_vec();
    for (case, seed) in cases.iter_mut().zip(first_seed..) {
        case.data.seed = seed;
    }
    cases
}

fn edited(case: &Case, edit: &Edit, prober: &Prober) -> Option<Case> {
    let mut changed = case.clone();
    edit(&mut changed);
    let changed = changed.repaired()?;
    let old_macs = case.macs().max(case.bytes()).max(LEAST_COUNTED_MACS);
    let old_bytes = case.bytes().max(LEAST_COUNTED_BYTES);
    let is_affordable =
        changed.macs() / MAX_GROWTH <= old_macs && changed.bytes() / MAX_GROWTH <= old_bytes;
    (is_affordable && prober.can_try(&changed)).then_some(changed)
}

/// What the edits make of the cases, where that is simpler. The simplest comes first.
fn simpler_trials(cases: &[Case], edits: &[Edit], prober: &Prober) -> Vec<Vec<Case>> {
    let mut trials = Vec::new();
    for edit in edits {
        let results: Vec<Option<Case>> = cases
            .iter()
            .map(|case| edited(case, edit, prober))
            .collect();
        let all_edited: Option<Vec<Case>> = results.iter().cloned().collect();
        if let Some(all_edited) = all_edited {
            trials.push(all_edited);
        }
        if (2..=MAX_CASES_EDITED_APART).contains(&cases.len()) {
            for (index, result) in results.into_iter().enumerate() {
                if let Some(case) = result {
                    let mut one_edited = cases.to_vec();
                    one_edited[index] = case;
                    trials.push(one_edited);
                }
            }
        }
    }
    let current = Complexity::of(cases);
    let mut scored: Vec<_> = trials
        .into_iter()
        .map(|cases| (Complexity::of(&cases), cases))
        .collect();
    scored.retain(|(complexity, _)| *complexity < current);
    scored.sort_by_key(|(complexity, _)| *complexity);
    scored.into_iter().map(|(_, cases)| cases).collect()
}

impl Search<'_, '_, '_> {
    /// Tries every group of edits once. Returns whether any helped.
    fn sweep(&mut self, groups_for: fn(&Case) -> Vec<Vec<Edit>>) -> Result<bool> {
        let mut has_improved = false;
        for from_end in 0..self.best.cases.len().min(MAX_MODEL_CASES) {
            let groups_of = |it: &[Case]| groups_for(&it[it.len().saturating_sub(1 + from_end)]);
            let mut groups = groups_of(&self.best.cases);
            let mut index = 0;
            while index < groups.len() && !self.prober.is_spent() {
                if self.take_best(&groups[index])? {
                    has_improved = true;
                    groups = groups_of(&self.best.cases);
                }
                index += 1;
            }
        }
        Ok(has_improved)
    }

    /// Takes the simplest result of the edits that still fails. Returns whether there was one.
    fn take_best(&mut self, edits: &[Edit]) -> Result<bool> {
        for trial in simpler_trials(&self.best.cases, edits, self.prober) {
            let mut with_each_data = vec![trial.clone()];
            if self.tries_other_data {
                with_each_data.push(reseeded(&trial, OTHER_DATA_SEEDS[0]));
            }
            for cases in with_each_data {
                let is_new = !self.prober.is_spent() && self.tried.insert(cases.clone());
                if is_new && self.attempt(&cases)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn attempt(&mut self, cases: &[Case]) -> Result<bool> {
        let experiments_before = self.prober.experiments.len();
        let Some(failure) = self.prober.probe(cases)? else {
            return Ok(false);
        };
        if self.needs_its_data && self.fails_on_plain_data(cases)? {
            self.prober.experiments.truncate(experiments_before);
            return Ok(false);
        }
        self.best = failure;
        Ok(true)
    }

    /// For cases that fail as they are.
    fn fails_on_plain_data(&mut self, cases: &[Case]) -> Result<bool> {
        let mut plain = cases.to_vec();
        for case in &mut plain {
            case.data = Data::new(case.data.seed, Pattern::Integers);
            case.own_weights = None;
        }
        Ok(plain == cases || self.prober.probe(&plain)?.is_some())
    }
}
