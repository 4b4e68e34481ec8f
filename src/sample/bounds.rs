//! Everything that a drawn case must satisfy.

use super::only::Only;
use super::random::{ChaCha, Draw};
use crate::case::condition::Clause;
use crate::case::tags::Tag;
use crate::case::{AutoPad, Case, Dtype, Op, Pass, Supports};

pub struct Bounds {
    pub supports: Supports,
    pub only: Only,
    pub max_macs: u64,
    pub max_bytes: u64,
    /// Whether the output format can express the case.
    pub expressible: Option<fn(&Case) -> bool>,
}

impl Bounds {
    pub fn is_affordable(&self, case: &Case) -> bool {
        case.macs() <= self.max_macs && case.bytes() <= self.max_bytes
    }

    pub fn is_expressible(&self, case: &Case) -> bool {
        self.expressible.is_none_or(|expressible| expressible(case))
    }

    pub fn admits(&self, case: &Case) -> bool {
        self.is_affordable(case)
            && self.only.condition.holds(case)
            && self.supports.allows(case)
            && self.is_expressible(case)
    }

    /// The last step of every draw: imposes `--only`, repairs, and checks.
    pub fn finish(&self, mut case: Case, rng: &mut ChaCha) -> Option<Case> {
        case.auto_pad = self.only_padding().unwrap_or(case.auto_pad);
        self.only.impose(&mut case, rng);
        case.repaired().filter(|case| self.admits(case))
    }

    /// The way in which a layer that always pads by itself does so.
    fn only_padding(&self) -> Option<AutoPad> {
        let mut excludes = self.supports.excludes.iter();
        excludes.find_map(|excluded| match excluded.clauses[..] {
            [Clause::Lacks(Tag::SameUpper)] => Some(AutoPad::SameUpper),
            [Clause::Lacks(Tag::Causal)] => Some(AutoPad::Causal),
            _ => None,
        })
    }

    pub fn declares(&self, feature: Tag) -> bool {
        self.supports.features.has(feature)
    }

    /// Two axes get the most weight, as libraries give them the most kernels.
    pub fn draw_rank(&self, rng: &mut ChaCha) -> usize {
        match self.only.ranks() {
            Some(ranks) => rng.pick(&ranks),
            None => favour(rng, &[1, 1, 1, 2, 2, 2, 2, 2, 3, 3], &self.supports.ranks),
        }
    }

    /// Draws the operation, the pass and the type.
    pub fn draw_kind(&self, case: &mut Case, rng: &mut ChaCha) {
        case.op = if self.declares(Tag::Transposed) && rng.percent(25) {
            Op::Transposed
        } else {
            Op::Conv
        };
        self.draw_pass_and_type(case, rng);
    }

    pub fn draw_pass_and_type(&self, case: &mut Case, rng: &mut ChaCha) {
        case.all_passes = false;
        case.pass = favour(
            rng,
            &[Pass::Fwd, Pass::Fwd, Pass::BwdData, Pass::BwdWeights],
            &self.supports.passes,
        );
        let dtypes = &self.supports.dtypes;
        case.dtype = if dtypes.contains(&Dtype::F32) && rng.percent(40) {
            Dtype::F32
        } else {
            rng.pick(dtypes)
        };
    }
}

/// Picks from the allowed entries of a weighted list, or from `allowed` if there are none.
fn favour<T: Copy + PartialEq>(rng: &mut ChaCha, weighted: &[T], allowed: &[T]) -> T {
    let options: Vec<T> = weighted
        .iter()
        .copied()
        .filter(|option| allowed.contains(option))
        .collect();
    rng.pick(if options.is_empty() {
        allowed
    } else {
        &options
    })
}
