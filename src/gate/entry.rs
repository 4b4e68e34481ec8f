//! A known finding: an accepted bug, with the evidence that tells it from others.

use crate::case::Case;
use crate::case::condition::Condition;
use crate::format::native;
use crate::oracle::{Failure, Symptom};
use crate::target::{Absence, Identity};
use crate::triage::{Claim, History, Trigger, is_valid_id, legacy};
use serde::{Deserialize, Serialize};

/// A case that was run when the bug was accepted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exhibit {
    #[serde(serialize_with = "native::serialize_briefly")]
    pub case: Case,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preceded_by: Vec<Case>,
    /// A witness's wrong output, where that was stable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

impl Exhibit {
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "super::file::StoredEntry")]
pub struct KnownFinding {
    pub id: String,
    pub reason: String,
    /// Absent in an entry from 0.1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub symptoms: Vec<Symptom>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<Trigger>,
    /// For a failure that never reproduced: it may come once in this many cases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_most_one_in: Option<u64>,
    /// What the target's build lacked when findings were last accepted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub absent: Vec<Condition>,
    /// Cases that failed. The first is the shrunk one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub witnesses: Vec<Exhibit>,
    /// Cases that passed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Exhibit>,
}

/// A target's name without the directory that one machine has it in.
pub fn target_name(identity: &Identity) -> &str {
    identity.name.rsplit('/').next().unwrap_or_default()
}

/// What the target lacks now, and had when its findings were accepted.
pub fn gone<'a>(identity: &'a Identity, known: &[KnownFinding]) -> Vec<&'a Absence> {
    let entries: Vec<&KnownFinding> = known
        .iter()
        .filter(|entry| entry.applies_to(identity) && !entry.is_from_first_release())
        .collect();
    let was_absent = |case: &Case| {
        let mut conditions = entries.iter().flat_map(|entry| &entry.absent);
        entries.is_empty() || conditions.any(|condition| condition.holds(case))
    };
    let absent = identity.absent.iter();
    absent
        .filter(|absence| !absence.examples.iter().all(was_absent))
        .collect()
}

impl KnownFinding {
    pub(super) fn validate(&self) -> Result<(), &'static str> {
        if self.reason.trim().is_empty() {
            return Err("has no reason");
        }
        if self.condition.is_some() && (self.symptoms.is_empty() || self.witnesses.is_empty()) {
            return Err("has a condition, so it needs symptoms and witnesses too");
        }
        if self.condition.is_some() && !is_valid_id(&self.id) {
            return Err("needs a hexadecimal id");
        }
        match self.at_most_one_in {
            None if self.target.is_some() && self.condition.is_none() => {
                Err("needs a condition, or at_most_one_in")
            }
            None => Ok(()),
            Some(0) => Err("has at_most_one_in below 1"),
            Some(_) if self.condition.is_some() || self.target.is_none() => {
                Err("has at_most_one_in, which goes with a target and no condition")
            }
            Some(_)
                if self.symptoms.is_empty() || !self.symptoms.iter().all(Symptom::is_specific) =>
            {
                Err(
                    "has at_most_one_in, which needs a symptom that names a check, a function or an error",
                )
            }
            Some(_) => Ok(()),
        }
    }

    pub fn is_from_first_release(&self) -> bool {
        self.target.is_none()
    }

    /// Whether all that it goes by is the id that 0.1.0 gave a finding.
    pub fn has_only_an_id(&self) -> bool {
        self.is_from_first_release() && self.condition.is_none()
    }

    pub fn applies_to(&self, identity: &Identity) -> bool {
        self.target
            .as_deref()
            .is_none_or(|target| target == target_name(identity))
    }

    /// Whether the failure has one of its symptoms, as far as the entry's age lets that be told.
    pub fn has_symptom_of(&self, failure: &Failure) -> bool {
        if self.is_from_first_release() {
            // 0.1.0 had no guard pages, and saw only what became of such an access.
            return failure.is_stray_access()
                || self.symptoms.contains(&legacy::symptom(&failure.symptom()));
        }
        self.symptoms.contains(&failure.symptom())
    }

    /// What it would cover, if its evidence still holds.
    pub fn claim(&self) -> Option<Claim> {
        Some(Claim {
            id: self.id.clone(),
            symptoms: self.symptoms.clone(),
            trigger: self.condition.clone()?,
            history: History::of(&self.witnesses.first()?.cases()),
        })
    }
}
