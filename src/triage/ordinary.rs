//! Cases as a default run on a target draws them. They measure how much a condition covers.

use crate::base::error::Result;
use crate::case::Case;
use crate::case::Supports;
use crate::case::condition::{Clause, Condition};
use crate::case::tags::Tag;
use crate::sample::{Sampler, Selection, Space};
use std::sync::OnceLock;

const SEEDS: u64 = 2000;

/// Draws cases as a default run on the target would, or only those with a tag.
pub fn sampler(supports: &Supports, has_plans: bool, only: Option<Tag>) -> Result<Sampler> {
    let selection = Selection {
        only: only.iter().map(|tag| tag.name().into()).collect(),
        ..Selection::new(Space::Wide, 0)
    };
    let sampler = Sampler::new(selection, supports.clone(), Vec::new())?;
    Ok(match has_plans {
        true => sampler.with_plan_options(),
        false => sampler,
    })
}

/// The cases of the first seeds. A target may support too little for there to be any.
pub fn cases(sampler: &Sampler, seeds: u64) -> impl Iterator<Item = Case> {
    let trials = (0..seeds).map_while(|seed| sampler.trial(seed).ok());
    trials.flat_map(|trial| trial.cases)
}

pub struct Ordinary {
    supports: Supports,
    /// Most runs never need them.
    cases: OnceLock<Vec<Case>>,
}

impl Ordinary {
    pub fn on(supports: &Supports) -> Self {
        Self {
            supports: supports.clone(),
            cases: OnceLock::new(),
        }
    }

    fn cases(&self) -> &[Case] {
        self.cases.get_or_init(|| {
            let sampler = sampler(&self.supports, true, None);
            sampler.iter().flat_map(|it| cases(it, SEEDS)).collect()
        })
    }

    /// Whether all of them that meet the condition meet the clause too.
    pub fn follows(&self, condition: &Condition, clause: &Clause) -> bool {
        let mut inside = self.cases().iter().filter(|it| condition.holds(it));
        inside.all(|it| clause.holds(it))
    }

    /// The share of them that meets the condition. With none to go by it is NaN, which meets no bound.
    pub fn share(&self, condition: &Condition) -> f64 {
        let cases = self.cases();
        // No drawn case has these, and every layer of a model does.
        let condition = condition.only(|clause| *clause != Clause::Has(Tag::OwnWeights));
        cases.iter().filter(|it| condition.holds(it)).count() as f64 / cases.len() as f64
    }
}
