//! "Is this the same bug?", for a failure and for a second finding.

use super::complexity::PLAINEST;
use super::{Finding, Ordinary, Trigger};
use crate::case::condition::{Choice, Clause, Condition, Operand};
use crate::case::{Case, Output};
use crate::oracle::{Failure, Symptom};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Another bug would seldom lie in so narrow a margin around the first.
const MAX_GROWTH: f64 = 1.5;
// The share of all cases that a condition covers is the chance that an unrelated bug lies in it.
const SHARE_OF_A_NICHE: f64 = 0.12;
const SHARE_OF_A_SMALL_NICHE: f64 = 0.04;

/// How sure it is that two findings have one cause.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kinship {
    /// Enough for `accept`, which meets only failures that lie close to its bug.
    Likely,
    Sure,
}

impl Finding {
    /// Whether the failure is this finding's bug: it is of a form that the bug was seen to take,
    /// and it meets the trigger. It runs nothing, so a report gets the answer that its run got.
    pub fn covers(&self, failure: &Failure) -> bool {
        self.forms.include(failure)
            && self.history().is_met_by(&failure.cases)
            && self.trigger.covers(failure.case())
    }

    /// Whether both fail one check of the target's.
    pub fn fails_same_check(&self, failure: &Failure) -> bool {
        failure.symptom.is_specific() && self.forms.have_symptom(&failure.symptom)
    }

    /// A trigger for both, if the other finding is a form of this one's bug.
    pub(super) fn kinship(&self, other: &Self, ordinary: &Ordinary) -> Option<(Kinship, Trigger)> {
        if !self.is_reproduced() || (other.is_examined() && !other.is_reproduced()) {
            let is_same = self.id == other.id && !other.is_reproduced();
            return is_same.then(|| (Kinship::Sure, self.trigger.clone()));
        }
        if self.history() != other.history() || (other.is_minimal && !self.is_minimal) {
            return None;
        }
        let alternatives = self.trigger.alternatives.iter();
        let by_clauses = alternatives.filter_map(|own| self.kinship_by(own, other, ordinary));
        // One check may catch what several bugs lead to, so a finding with other symptoms stays apart.
        let has_one_symptom = self.forms.symptoms.len() + other.forms.symptoms.len() == 2;
        let is_one_check =
            self.fails_same_check(&other.failure) && (has_one_symptom || !other.is_minimal);
        let is_one_case = self.covers(&other.failure) && (self.id == other.id || !other.is_minimal);
        let by_symptom =
            (is_one_check || is_one_case).then(|| (Kinship::Sure, self.or_trigger_of(other)));
        // Of equals, this takes the last.
        by_symptom
            .into_iter()
            .chain(by_clauses)
            .max_by_key(|(kinship, _)| *kinship)
    }

    fn or_trigger_of(&self, other: &Self) -> Trigger {
        let mut joint = self.trigger.clone();
        // A case that was not shrunk may have anything by chance.
        for condition in other
            .trigger
            .alternatives
            .iter()
            .filter(|_| other.is_minimal)
        {
            joint.add(condition.clone());
        }
        joint
    }

    /// Whether the other finding lies in or near the alternative `own`. `docs/triage.md` has the table.
    fn kinship_by(
        &self,
        own: &Condition,
        other: &Self,
        ordinary: &Ordinary,
    ) -> Option<(Kinship, Trigger)> {
        let needs_variant = |it: &Self| !it.failure.passes_under.is_empty();
        if !other.is_minimal || needs_variant(self) != needs_variant(other) {
            return None;
        }
        // Two bugs may share a tiny case, so the case that it was first seen in has to fit too.
        let cases = [other.failure.case(), other.original.last()?];
        let is_met = |clause: &Clause| cases.iter().all(|it| own.covers(it) || clause.holds(it));
        let (kept, lost) = (own.only(is_met), own.only(|clause| !is_met(clause)).clauses);
        let widened_to = |condition| {
            let mut joint = self.trigger.clone();
            joint.alternatives.retain(|it| it != own);
            joint.add(condition);
            joint
        };
        if !self.failure.symptom.includes(&other.failure.symptom) {
            // One wrong size or address may fail a check, crash or give wrong values.
            let is_same = ordinary.share(&kept.only(is_a_need)) <= SHARE_OF_A_SMALL_NICHE
                && (lost.is_empty() || self.failure.kind() == other.failure.kind())
                && self.trigger.alternatives.len() + other.trigger.alternatives.len() == 2;
            return is_same.then(|| (Kinship::Sure, widened_to(kept)));
        }
        let is_margin = |it: &Condition| ordinary.share(it) <= MAX_GROWTH * ordinary.share(own);
        if lost.iter().all(may_only_mask) && is_margin(&kept) {
            return Some((Kinship::Sure, widened_to(kept)));
        }
        // Where a clause was too narrow, the other trigger may have the wider one that it stood for.
        let others = other.trigger.alternatives.first()?;
        let wider = others.only(|it| it.holds(self.failure.case()) && ordinary.follows(own, it));
        if is_margin(&kept.and(&wider)) {
            return Some((Kinship::Likely, widened_to(kept.and(&wider))));
        }
        let common = kept.only(|it| ordinary.follows(others, it)).and(&wider);
        let is_niche = ordinary.share(&common) <= SHARE_OF_A_NICHE;
        is_niche.then(|| (Kinship::Likely, self.or_trigger_of(other)))
    }
}

/// Whether a shrunk case meets it only if its bug needs that. Small numbers meet a relation by chance.
fn is_a_need(clause: &Clause) -> bool {
    let is_relation =
        matches!(clause, Clause::Comparison(it) if matches!(it.right[0], Operand::Term(_)));
    !is_relation && !clause.holds(&PLAINEST)
}

/// Whether it only rules out something, such as a ReLU, under which a bug may show less often.
fn may_only_mask(clause: &Clause) -> bool {
    match clause {
        Clause::Has(_) | Clause::Choice(Choice::Pass(_)) => false,
        Clause::Comparison(comparison) if comparison.modulus.is_some() => false,
        _ => clause.holds(&PLAINEST),
    }
}

/// The ways in which a bug has shown.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Forms {
    pub symptoms: BTreeSet<Symptom>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub outputs: BTreeSet<Output>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub variants: BTreeSet<String>,
    /// Of crashes.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub places: BTreeSet<String>,
}

impl Forms {
    pub fn include(&self, failure: &Failure) -> bool {
        self.have_symptom(&failure.symptom)
            && failure.output.is_none_or(|it| self.outputs.contains(&it))
            && failure.variant.iter().all(|it| self.variants.contains(it))
            && failure.place().is_none_or(|it| self.places.contains(it))
    }

    pub fn have_symptom(&self, symptom: &Symptom) -> bool {
        self.symptoms.iter().any(|own| own.includes(symptom))
    }

    pub fn add(&mut self, failure: &Failure) {
        if !self.have_symptom(&failure.symptom) {
            self.symptoms.insert(failure.symptom.clone());
        }
        self.outputs.extend(failure.output);
        self.variants.extend(failure.variant.clone());
        self.places.extend(failure.place().cloned());
    }

    pub fn absorb(&mut self, other: Self) {
        self.symptoms.extend(other.symptoms);
        self.outputs.extend(other.outputs);
        self.variants.extend(other.variants);
        self.places.extend(other.places);
    }
}

/// What a bug needs to have run before the failing case, in the same process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum History {
    /// The case fails alone.
    None,
    /// The case before has tensors of the same shapes, and another padding, stride or dilation.
    /// That is how a cache shows whose key leaves one of those out.
    OtherWindow,
    /// Any other sequence.
    Other,
}

impl History {
    /// Of the last of the cases.
    pub fn of(cases: &[Case]) -> Self {
        let [.., before, last] = cases else {
            return Self::None;
        };
        let shapes = |case: &Case| [case.x_shape(), case.w_shape(), case.y_shape()];
        if before.axes != last.axes && shapes(before) == shapes(last) {
            Self::OtherWindow
        } else {
            Self::Other
        }
    }

    /// Whether the cases give a bug with this history what it needs.
    pub fn is_met_by(self, cases: &[Case]) -> bool {
        match self {
            Self::None => true,
            Self::OtherWindow => Self::of(cases) == Self::OtherWindow,
            Self::Other => cases.len() > 1,
        }
    }
}
