//! The one rule for "is this failure that bug?". The gate, grouping and reports all go by it.

use super::Finding;
use crate::case::{Case, Output};
use crate::oracle::{Failure, Symptom};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

impl Finding {
    /// Whether the failure is this finding's bug: it is of a form that the bug was seen to take,
    /// and it meets the trigger. It runs nothing, so a report gets the answer that its run got.
    pub fn covers(&self, failure: &Failure) -> bool {
        self.forms.include(failure)
            && self.history().is_met_by(&failure.cases)
            && self.trigger.covers(failure.case())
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
