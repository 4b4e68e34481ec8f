//! Where a bug is, and how it shows there.

use super::History;
use super::legacy::LegacyTrigger;
use crate::base::text;
use crate::case::Case;
use crate::case::condition::{Choice, Clause, Condition};
use crate::oracle::{Failure, Symptom};
use serde::{Deserialize, Deserializer, Serialize, de};
use std::fmt;

/// The cases that meet any of its alternatives.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Trigger {
    pub alternatives: Vec<Condition>,
}

impl<'de> Deserialize<'de> for Trigger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = serde_json::Value::deserialize(deserializer)?;
        let alternatives = if stored.is_object() {
            LegacyTrigger::deserialize(stored).map(|trigger| trigger.alternatives())
        } else {
            Vec::deserialize(stored)
        };
        Ok(Self {
            alternatives: alternatives.map_err(de::Error::custom)?,
        })
    }
}

impl From<Condition> for Trigger {
    fn from(condition: Condition) -> Self {
        Self {
            alternatives: vec![condition],
        }
    }
}

impl Trigger {
    pub fn covers(&self, case: &Case) -> bool {
        self.alternatives
            .iter()
            .any(|condition| condition.covers(case))
    }

    /// Adds an alternative, and drops those that it makes needless.
    pub fn add(&mut self, condition: Condition) {
        let includes = |wide: &Condition, narrow: &Condition| {
            wide.clauses
                .iter()
                .all(|clause| narrow.clauses.contains(clause))
        };
        let is_needless = self
            .alternatives
            .iter()
            .any(|present| includes(present, &condition));
        if is_needless {
            return;
        }
        self.alternatives
            .retain(|present| !includes(&condition, present));
        self.alternatives.push(condition);
    }

    /// The alternative of which the case breaks the fewest clauses.
    pub fn nearest(&self, case: &Case) -> Option<&Condition> {
        self.alternatives
            .iter()
            .min_by_key(|condition| condition.broken_by(case).count())
    }

    /// An alternative that would take in the case.
    pub fn without_clauses_broken_by(&self, case: &Case) -> Option<Condition> {
        let mut wider = self.nearest(case)?.clone();
        for clause in &mut wider.clauses {
            // There are so many chains of stages that one more says little of the rest.
            match clause {
                Clause::Choice(Choice::PreOps(chains)) if !chains.contains(&case.pre_ops) => {
                    chains.push(case.pre_ops.clone())
                }
                Clause::Choice(Choice::PostOps(chains)) if !chains.contains(&case.post_ops) => {
                    chains.push(case.post_ops.clone())
                }
                _ => {}
            }
        }
        wider.clauses.retain(|clause| clause.holds(case));
        Some(wider)
    }

    /// Completes the sentence "The bug needs …". Empty if it needs nothing.
    pub fn words(&self) -> String {
        let mut alternatives = Vec::new();
        for condition in &self.alternatives {
            let clauses: Vec<_> = condition.clauses.iter().map(Clause::words).collect();
            alternatives.push(text::list(&clauses));
        }
        alternatives.join(", or else ")
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let alternatives: Vec<String> =
            self.alternatives.iter().map(Condition::to_string).collect();
        f.write_str(&alternatives.join(", or "))
    }
}

/// The failures that a finding, or a known finding, says are its own.
#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    pub id: String,
    /// One without a class of wrong values stands for every class.
    pub symptoms: Vec<Symptom>,
    pub trigger: Trigger,
    pub history: History,
}

impl Claim {
    pub fn needs_history(&self) -> bool {
        self.history != History::None
    }

    pub fn has_symptom_of(&self, failure: &Failure) -> bool {
        self.symptoms.contains(&failure.symptom()) || self.symptoms.contains(&failure.family())
    }

    pub fn has_family_of(&self, failure: &Failure) -> bool {
        let family = failure.family();
        self.symptoms
            .iter()
            .any(|symptom| symptom.family() == family)
    }

    /// For a failure that has been cut down to the cases that it needs.
    pub fn covers(&self, failure: &Failure) -> bool {
        self.has_symptom_of(failure)
            && self.trigger.covers(failure.case())
            && self.history.is_met_by(&failure.cases)
    }

    /// For a failure as a campaign met it, of which nobody knows yet whether it needs history.
    pub fn covers_unexamined(&self, failure: &Failure) -> bool {
        !self.needs_history() && self.covers(failure)
    }
}
