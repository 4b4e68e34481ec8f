//! Makes new cases from a failing one, by giving it parts of ordinary cases.

use super::part::{Part, shuffled_parts, tells_apart};
use crate::base::error::Result;
use crate::case::condition::{Comparison, Where};
use crate::case::tags::Tag;
use crate::case::{Case, Output, Pass, Supports};
use crate::sample::random::{ChaCha, Draw, Stream, chacha};
use crate::sample::sizes::Dimension;
use crate::triage::ordinary;

/// Ordinary cases are kept small, since a search runs hundreds.
const DONOR_MACS: u64 = 1 << 17;
const DONORS: u64 = 320;
/// How much dearer than a large witness a blend may be.
const MAX_GROWTH: u64 = 4;
const DONORS_PER_SEARCH: usize = 12;

/// Ordinary cases, with samples of any rare feature that the witness has.
fn draw_donors(supports: &Supports, witness: &Case) -> Result<Vec<Case>> {
    let mut donors = Vec::new();
    // Ordinary cases seldom have these tags, so they would hardly vary what lies within them.
    for only in [None, Some(Tag::Quantized), Some(Tag::Neighbours)] {
        if only.is_none_or(|tag| tag.holds(witness)) {
            let sampler = ordinary::sampler(supports, witness.plan.is_some(), only)?;
            donors.extend(ordinary::cases(&sampler, DONORS));
        }
    }
    donors.retain(|donor| donor.macs() <= DONOR_MACS);
    Ok(donors)
}

/// Zeros, an empty batch and the bias gradient hide most bugs, and a pass for that reason says
/// nothing of the cause. So donors have them only if the witness may need them.
fn remove_what_hides_bugs(donors: &mut Vec<Case>, witness: &Case) {
    if witness.data == witness.data.plain() {
        for donor in donors.iter_mut() {
            donor.data = donor.data.plain();
        }
    }
    if witness.batch != 0 {
        donors.retain(|donor| donor.batch > 0);
    }
    if !witness.outputs().contains(&Output::Db) {
        donors.retain(|donor| donor.pass != Pass::BwdBias);
    }
}

pub struct Blender {
    /// The ordinary cases that parts are taken from.
    donors: Vec<Case>,
    pub rng: ChaCha,
    max_macs: u64,
    max_bytes: u64,
}

impl Blender {
    pub fn new(supports: &Supports, witness: &Case) -> Result<Self> {
        let mut donors = draw_donors(supports, witness)?;
        remove_what_hides_bugs(&mut donors, witness);
        donors.push(witness.clone());
        Ok(Self {
            donors,
            rng: chacha(0, Stream::Triage),
            max_macs: DONOR_MACS.max(witness.macs().saturating_mul(MAX_GROWTH)),
            max_bytes: (2 * DONOR_MACS).max(witness.bytes().saturating_mul(MAX_GROWTH)),
        })
    }

    pub fn donors(&self) -> &[Case] {
        &self.donors
    }

    pub fn is_affordable(&self, case: &Case) -> bool {
        case.macs() <= self.max_macs
            && case.bytes() <= self.max_bytes
            && case.padded_positions() <= self.max_bytes
    }

    fn changed(
        &self,
        cases: &[Case],
        part: &Part,
        donor: &Case,
        is_allowed: &dyn Fn(&[Case]) -> bool,
    ) -> Option<Vec<Case>> {
        if tells_apart(part, cases) {
            return None;
        }
        let change = |case: &Case| {
            let mut changed = case.clone();
            part(donor, &mut changed);
            if changed == *case {
                None
            } else {
                changed.repaired().filter(|case| self.is_affordable(case))
            }
        };
        let changed: Vec<Case> = cases.iter().map(change).collect::<Option<_>>()?;
        is_allowed(&changed).then_some(changed)
    }

    /// The cases with one part changed so that they are allowed, if such a change is found.
    pub fn one_change(
        &mut self,
        cases: &[Case],
        is_allowed: &dyn Fn(&[Case]) -> bool,
    ) -> Option<Vec<Case>> {
        for _ in 0..DONORS_PER_SEARCH {
            let donor = self.rng.index(self.donors.len());
            for part in shuffled_parts(&mut self.rng) {
                if let Some(changed) = self.changed(cases, &part, &self.donors[donor], is_allowed) {
                    return Some(changed);
                }
            }
        }
        None
    }

    /// The cases with every part of an ordinary case that leaves them allowed.
    pub fn blend(&mut self, cases: &[Case], is_allowed: &dyn Fn(&[Case]) -> bool) -> Vec<Case> {
        let donor = self.rng.index(self.donors.len());
        let mut blended = cases.to_vec();
        for part in shuffled_parts(&mut self.rng) {
            if let Some(changed) = self.changed(&blended, &part, &self.donors[donor], is_allowed) {
                blended = changed;
            }
        }
        blended
    }
}

pub fn with_size(cases: &[Case], size: Dimension, value: i64) -> Option<Vec<Case>> {
    let change = |case: &Case| {
        if !Dimension::all(case).contains(&size) {
            return None;
        }
        let mut changed = case.clone();
        size.set(&mut changed, value);
        changed.repaired()
    };
    cases.iter().map(change).collect()
}

/// The cases with this value for the left side of a bound, on the axes that decide whether it holds.
pub fn with_term(cases: &[Case], bound: &Comparison, value: i64) -> Option<Vec<Case>> {
    let change = |case: &Case| {
        let mut changed = case.clone();
        for axis in bound.left.axes_of(case) {
            let present = bound.left.quantity.get(case, axis);
            if bound.left.axes != Where::Any || bound.holds_with(present, case, axis) {
                bound.left.quantity.set(&mut changed, axis, value);
            }
        }
        changed.repaired()
    };
    cases.iter().map(change).collect()
}
