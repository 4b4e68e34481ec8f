//! Where a bug is.

use super::trigger_v1::TriggerV1;
use crate::base::text;
use crate::case::Case;
use crate::case::condition::{Clause, Condition};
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
            TriggerV1::deserialize(stored).map(|trigger| trigger.alternatives())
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
