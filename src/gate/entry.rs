//! A known finding: an accepted bug, with the evidence that tells it from others.

use crate::case::Case;
use crate::format::native;
use crate::oracle::{Failure, Symptom, fingerprint};
use crate::target::Identity;
use crate::triage::{Finding, Forms, Trigger, is_valid_id};
use serde::{Deserialize, Serialize};

/// A witness or a guard.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredCase {
    #[serde(serialize_with = "native::serialize_briefly")]
    pub case: Case,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preceded_by: Vec<Case>,
    /// A witness's wrong values, where those were stable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

impl StoredCase {
    pub fn new(cases: &[Case]) -> Self {
        let (case, earlier) = cases.split_last().expect("a trial has a case");
        Self {
            case: case.clone(),
            preceded_by: earlier.to_vec(),
            output: None,
        }
    }

    pub fn cases(&self) -> Vec<Case> {
        [&self.preceded_by[..], std::slice::from_ref(&self.case)].concat()
    }
}

/// What a reviewer reads comes first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "super::convert::StoredEntry")]
pub struct KnownFinding {
    pub id: String,
    pub title: String,
    /// An entry without one is for any target.
    pub target: Option<String>,
    /// The target's, when the bug was accepted.
    pub version: String,
    pub reason: String,
    /// The condition in words.
    pub trigger: String,
    pub condition: Trigger,
    #[serde(flatten)]
    pub forms: Forms,
    /// For a failure that never reproduced: it may come once in this many cases.
    pub at_most_one_in: Option<u64>,
    /// Cases that failed. The first is the shrunk one.
    pub witnesses: Vec<StoredCase>,
    /// Cases that passed.
    pub guards: Vec<StoredCase>,
}

impl KnownFinding {
    pub(super) fn validate(&self) -> Result<(), &'static str> {
        let has_condition = !self.condition.alternatives.is_empty();
        let symptoms = &self.forms.symptoms;
        if self.reason.trim().is_empty() {
            return Err("has no reason");
        }
        if has_condition && (symptoms.is_empty() || self.witnesses.is_empty()) {
            return Err("has a condition, so it needs symptoms and witnesses too");
        }
        if has_condition && !is_valid_id(&self.id) {
            return Err("needs a hexadecimal id");
        }
        match self.at_most_one_in {
            None if self.target.is_some() && !has_condition => {
                Err("needs a condition, or at_most_one_in")
            }
            Some(0) => Err("has at_most_one_in below 1"),
            Some(_) if has_condition || self.target.is_none() => {
                Err("has at_most_one_in, which goes with a target and no condition")
            }
            Some(_) if symptoms.is_empty() || !symptoms.iter().all(Symptom::is_specific) => Err(
                "has at_most_one_in, which needs a symptom that names a check, a function or an error",
            ),
            _ => Ok(()),
        }
    }

    pub fn applies_to(&self, identity: &Identity) -> bool {
        let target = self.target.as_deref();
        target.is_none_or(|target| target == identity.short_name())
    }

    /// Whether a witness fails as it did. What the entry did not record may be anything, and a
    /// place may have moved within its file, as it does with every build.
    pub(super) fn recognises(&self, failure: &Failure) -> bool {
        let Forms {
            symptoms,
            outputs,
            variants,
            places,
        } = &self.forms;
        let unmoved = |place: &String| place.split("+0x").next().map(str::to_owned);
        let has_place = |place: &String| places.iter().any(|own| unmoved(own) == unmoved(place));
        symptoms
            .iter()
            .any(|own| fingerprint::resembles(own, &failure.symptom))
            && (outputs.is_empty() || failure.output.is_none_or(|it| outputs.contains(&it)))
            && (variants.is_empty() || failure.variant.iter().all(|it| variants.contains(it)))
            && (places.is_empty() || failure.place().is_none_or(has_place))
    }

    /// Whether it allows a finding that never reproduced, and came `count` times in `cases` cases.
    pub fn allows(&self, finding: &Finding, count: u64, cases: u64) -> bool {
        self.at_most_one_in.is_some_and(|one_in| {
            finding.is_examined()
                && !finding.is_reproduced()
                && self.recognises(&finding.failure)
                && count <= cases.div_ceil(one_in)
        })
    }

    pub fn has_in_condition(&self, finding: &Finding) -> bool {
        self.recognises(&finding.failure) && self.condition.covers(finding.failure.case())
    }

    /// Whether the two differ only in what is written for people.
    pub fn has_evidence_of(&self, other: &Self) -> bool {
        (&self.id, &self.condition, &self.forms) == (&other.id, &other.condition, &other.forms)
            && (&self.witnesses, &self.guards) == (&other.witnesses, &other.guards)
    }
}
