//! The state of a run: the sum of its journal's entries.

use super::progress::Progress;
use super::ranges::Ranges;
use crate::oracle::Failure;

use crate::triage::{Catalog, Finding};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failed {
    pub position: u64,
    pub seed: u64,
    /// Absent while it waits for triage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passed_retry: bool,
    /// What the same worker had passed before. Kept only for triage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Ranges>,
    #[serde(flatten)]
    pub failure: Failure,
}

/// One line of the journal. It counts whole or not at all, so a kill cannot split a case from its count.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failed>,
    /// The findings of failures that were waiting, by position.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assigned: Vec<(u64, String)>,
    /// The run reached its last case or its time limit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub finished: bool,
}

impl Entry {
    pub fn has_records(&self) -> bool {
        !(self.findings.is_empty() && self.failures.is_empty() && self.assigned.is_empty())
            || self.finished
    }

    pub fn absorb(&mut self, mut other: Self) {
        other
            .progress
            .iter()
            .for_each(|progress| self.progress.get_or_insert_default().absorb(progress));
        self.findings.append(&mut other.findings);
        self.failures.append(&mut other.failures);
        self.assigned.append(&mut other.assigned);
        self.finished |= other.finished;
    }
}

/// The failures of one finding.
#[derive(Debug, Clone, Copy)]
pub struct Tally {
    pub count: u64,
    /// The lowest.
    pub seed: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub progress: Progress,
    pub catalog: Catalog,
    pub tallies: BTreeMap<String, Tally>,
    pub waiting: BTreeMap<u64, Failed>,
    pub finished: bool,
}

impl Ledger {
    pub fn apply(&mut self, entry: &Entry) {
        entry
            .progress
            .iter()
            .for_each(|progress| self.progress.absorb(progress));
        entry
            .findings
            .iter()
            .for_each(|finding| self.catalog.restore(finding.clone()));
        for failed in &entry.failures {
            match &failed.finding {
                Some(id) => self.count(
                    id,
                    Tally {
                        count: 1,
                        seed: failed.seed,
                    },
                ),
                None => _ = self.waiting.insert(failed.position, failed.clone()),
            }
        }
        for (position, id) in &entry.assigned {
            if let Some(failed) = self.waiting.remove(position) {
                self.count(
                    id,
                    Tally {
                        count: 1,
                        seed: failed.seed,
                    },
                );
            }
        }
        self.finished |= entry.finished;
    }

    pub fn count(&mut self, id: &str, more: Tally) {
        let tally = self
            .tallies
            .entry(id.into())
            .or_insert(Tally { count: 0, ..more });
        *tally = Tally {
            count: tally.count + more.count,
            seed: tally.seed.min(more.seed),
        };
    }

    /// Files the failures that are still waiting under a finding, so that a report drops none.
    pub fn settle(&mut self) {
        for failed in std::mem::take(&mut self.waiting).into_values() {
            let explaining = self
                .catalog
                .explaining(&failed.failure, failed.passed_retry)
                .map(|finding| finding.id.clone());
            let id = explaining.unwrap_or_else(|| {
                self.catalog
                    .add(&Finding::unexamined(failed.seed, &failed.failure))
                    .id
                    .clone()
            });
            self.count(
                &id,
                Tally {
                    count: 1,
                    seed: failed.seed,
                },
            );
        }
    }
}
