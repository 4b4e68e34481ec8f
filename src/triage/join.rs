//! The one rule for "are these two findings one bug?", and what becomes of them if they are.

use super::complexity::PLAINEST;
use super::finding::features;
use super::{Complexity, Finding, Ordinary, Rate, Trigger};
use crate::case::condition::{Choice, Clause, Condition, Operand};
use crate::oracle::{Failure, Symptom, WrongValues};
use serde::{Deserialize, Serialize};
use std::mem::swap;

const MAX_JOINED: usize = 12;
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

/// The failure of a finding that has become part of another.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Joined {
    pub failure: Failure,
    pub is_minimal: bool,
}

impl Finding {
    /// One finding for both, if they have one cause.
    pub fn joined_with(&self, other: &Self, ordinary: &Ordinary, least: Kinship) -> Option<Self> {
        for (wider, narrower) in [(self, other), (other, self)] {
            if let Some((kinship, trigger)) = wider.kinship(narrower, ordinary)
                && kinship >= least
            {
                return Some(wider.clone().absorbing(narrower.clone(), trigger));
            }
        }
        None
    }

    /// With the simpler of the two failures.
    fn absorbing(mut self, mut other: Self, trigger: Trigger) -> Self {
        if trigger != self.trigger {
            // Neither was tried on the new trigger.
            self.prediction = Rate::default();
            self.remedy = self.remedy.filter(|it| other.remedy.as_ref() == Some(it));
            self.trigger = trigger;
        }
        let rank = |it: &Self| {
            let complexity = Complexity::of(&it.failure.cases);
            (!it.is_minimal, !it.is_examined(), complexity, it.seed)
        };
        if rank(&other) < rank(&self) {
            swap(&mut self.id, &mut other.id);
            swap(&mut self.failure, &mut other.failure);
            (self.seed, self.original, self.reruns) = (other.seed, other.original, other.reruns);
        }
        self.keep_if_it_differs(other.failure, other.is_minimal);
        for joined in other.joined {
            self.keep_if_it_differs(joined.failure, joined.is_minimal);
        }
        self.forms.absorb(other.forms);
        for id in other.absorbed.into_iter().chain([other.id]) {
            if !self.absorbed.contains(&id) {
                self.absorbed.push(id);
            }
        }
        self.absorbed.retain(|id| *id != self.id);
        self
    }

    pub fn keep_if_it_differs(&mut self, mut failure: Failure, is_minimal: bool) {
        let is_like = |kept: &Failure| {
            kept.symptom.includes(&failure.symptom)
                && (!is_minimal || features(kept.case()) == features(failure.case()))
        };
        let mut kept = self.joined.iter().map(|it| &it.failure);
        if !is_like(&self.failure) && !kept.any(is_like) && self.joined.len() < MAX_JOINED {
            failure.log.clear();
            self.joined.push(Joined {
                failure,
                is_minimal,
            });
        }
    }

    /// Whether both fail one check of the target's.
    pub fn fails_same_check(&self, failure: &Failure) -> bool {
        failure.symptom.is_specific() && self.forms.have_symptom(&failure.symptom)
    }

    /// A trigger for both, if the other finding is a form of this one's bug.
    fn kinship(&self, other: &Self, ordinary: &Ordinary) -> Option<(Kinship, Trigger)> {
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
            let needs = kept.only(is_a_need);
            let is_in_a_niche = ordinary.share(&needs) <= SHARE_OF_A_SMALL_NICHE
                && (lost.is_empty() || self.failure.kind() == other.failure.kind());
            let is_downstream = lost.is_empty()
                && !needs.clauses.is_empty()
                && follows_in_a_stage(&self.failure.symptom, &other.failure);
            let is_same = (is_in_a_niche || is_downstream)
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

/// A stage after the convolution turns a NaN into any value, and refuses a wrong shape.
fn follows_in_a_stage(cause: &Symptom, shrunk: &Failure) -> bool {
    use WrongValues::{NeverWritten, NotFinite};
    let can_follow = matches!(
        (cause, &shrunk.symptom),
        (
            Symptom::WrongValues(NotFinite | NeverWritten),
            Symptom::WrongValues(_)
        ) | (Symptom::WrongShape, Symptom::Error(_))
    );
    can_follow && !shrunk.case().post_ops.is_empty()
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
