//! Greedy search for a simpler valid case with the same symptom.

use super::complexity::Complexity;
use super::edits::{self, Edit};
use super::probe::Prober;
use crate::base::error::Result;
use crate::case::Case;
use crate::oracle::Failure;

use std::collections::HashSet;

/// In a tiny case a wrong sum is often right by chance, so other data gets a try.
pub const OTHER_DATA_SEEDS: [u64; 2] = [0, 1];
const RANDOM_JUMPS: u64 = 400;
/// Repair can enlarge a case, and a simpler one must not be much dearer.
const MAX_GROWTH: u64 = 8;

struct Search<'a, 'b, 't> {
    prober: &'a mut Prober<'b, 't>,
    is_allowed: &'a dyn Fn(&Case) -> bool,
    best: Failure,
    tried: HashSet<Vec<Case>>,
    tries_other_data: bool,
}

pub fn shrink(
    prober: &mut Prober,
    failure: Failure,
    is_allowed: &dyn Fn(&Case) -> bool,
) -> Result<Failure> {
    prober.begin(100);
    let mut search = Search {
        prober,
        is_allowed,
        best: failure,
        tried: HashSet::new(),
        tries_other_data: false,
    };
    while search.sweep()? {}
    search.tries_other_data = search.prober.depends_on_data();
    while search.sweep()?
        || search.take_best(
            &(0..RANDOM_JUMPS)
                .map(edits::random_jump)
                .collect::<Vec<_>>(),
        )?
    {}
    // The same data for every failure of one bug, where it shows the bug.
    for seed in OTHER_DATA_SEEDS {
        if search.prober.is_spent() || search.attempt(reseeded(&search.best.cases, seed))? {
            break;
        }
    }
    Ok(search.best)
}

/// Cases of a sequence get different data, as a cache of data must be able to go stale.
pub fn reseeded(cases: &[Case], seed: u64) -> Vec<Case> {
    let mut cases = cases.to_vec();
    cases
        .iter_mut()
        .zip(seed..)
        .for_each(|(case, seed)| case.data.seed = seed);
    cases
}

impl Search<'_, '_, '_> {
    /// Tries every group of edits once. Returns whether any helped.
    fn sweep(&mut self) -> Result<bool> {
        let mut has_improved = false;
        for subject in (0..self.best.cases.len().min(3))
            .map(|back| move |cases: &[Case]| cases[cases.len().saturating_sub(1 + back)].clone())
        {
            let (mut groups, mut index) = (edits::groups(&subject(&self.best.cases)), 0);
            while index < groups.len() && !self.prober.is_spent() {
                if self.take_best(&groups[index])? {
                    (has_improved, groups) = (true, edits::groups(&subject(&self.best.cases)));
                }
                index += 1;
            }
        }
        Ok(has_improved)
    }

    /// The cases after an edit to all of them, and after an edit to each.
    fn apply(&self, edit: &Edit) -> Vec<Vec<Case>> {
        let cases = &self.best.cases;
        let changed = |case: &Case| {
            let mut changed = case.clone();
            edit(&mut changed);
            let is_affordable = |new: &Case| {
                new.macs() / MAX_GROWTH <= case.macs().max(case.bytes()).max(64)
                    && new.bytes() / MAX_GROWTH <= case.bytes().max(1024)
            };
            changed.repaired().filter(|new| {
                is_affordable(new) && self.prober.can_try(new) && (self.is_allowed)(new)
            })
        };
        let edited: Vec<Option<Case>> = cases.iter().map(changed).collect();
        let only = |index: usize| {
            Some(
                [
                    &cases[..index],
                    &[edited[index].clone()?],
                    &cases[index + 1..],
                ]
                .concat(),
            )
        };
        let each = (0..cases.len())
            .filter(|_| (2..=4).contains(&cases.len()))
            .filter_map(only);
        edited
            .iter()
            .cloned()
            .collect::<Option<Vec<Case>>>()
            .into_iter()
            .chain(each)
            .collect()
    }

    fn take_best(&mut self, edits: &[Edit]) -> Result<bool> {
        let current = Complexity::of(&self.best.cases);
        let scored = edits
            .iter()
            .flat_map(|edit| self.apply(edit))
            .map(|cases| (Complexity::of(&cases), cases));
        let mut candidates: Vec<_> = scored.filter(|(score, _)| *score < current).collect();
        candidates.sort_by_key(|(score, _)| *score);
        for (_, cases) in candidates {
            let others = OTHER_DATA_SEEDS
                .iter()
                .filter(|_| self.tries_other_data)
                .map(|&seed| reseeded(&cases, seed))
                .collect::<Vec<_>>();
            for cases in [cases].into_iter().chain(others) {
                if !self.prober.is_spent()
                    && self.tried.insert(cases.clone())
                    && self.attempt(cases)?
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn attempt(&mut self, cases: Vec<Case>) -> Result<bool> {
        // If an earlier case of a sequence fails by itself, that is some other bug.
        let failure = self
            .prober
            .probe(&cases)?
            .filter(|failure| failure.cases.len() >= cases.len());
        Ok(failure.map(|failure| self.best = failure).is_some())
    }
}
