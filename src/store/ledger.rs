//! The state of a run: the sum of its journal's entries.

use super::{Progress, Ranges};
use crate::gate::Check;
use crate::oracle::Failure;
use crate::triage::{Catalog, Finding};
use serde::{Deserialize, Serialize};

/// Which call a failure came from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    #[default]
    Seed,
    /// A guard or a witness.
    KnownFinding,
    /// The triage of the finding with this id.
    Triage(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedSeed {
    /// Counts a run's failures. Before version 3 a case had one failure, known by its position.
    #[serde(default)]
    pub number: Option<u64>,
    pub position: u64,
    pub seed: u64,
    #[serde(default, skip_serializing_if = "crate::case::is_default")]
    pub source: Source,
    /// The name of the listed case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<String>,
    /// Absent while it waits for triage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<String>,
    /// What the same worker had passed before. Kept only for triage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Ranges>,
    #[serde(flatten)]
    pub failure: Failure,
}

impl FailedSeed {
    pub fn new(position: u64, seed: u64, source: Source, failure: Failure) -> Self {
        Self {
            number: None,
            position,
            seed,
            source,
            layer: None,
            finding: None,
            history: None,
            failure,
        }
    }

    pub fn key(&self) -> u64 {
        self.number.unwrap_or(self.position)
    }
}

/// One line of the journal. It counts whole or not at all, so a kill cannot split a case from its count.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JournalEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// What the known findings' evidence showed. It replaces any earlier record of that, and the
    /// accepted findings that came with it.
    #[serde(rename = "replays", skip_serializing_if = "Option::is_none")]
    pub checks: Option<Vec<Check>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailedSeed>,
    /// The findings of failures that were waiting, by key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assigned: Vec<(u64, String)>,
    /// By key, failures as they showed again: with only the cases that they need, or as a stray access.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub confirmed: Vec<(u64, Failure)>,
    /// The run reached its last case or its time limit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub finished: bool,
    /// Lines for `triage.log`.
    #[serde(skip)]
    pub log: Vec<String>,
}

impl JournalEntry {
    pub fn has_records(&self) -> bool {
        let is_empty =
            self.findings.is_empty() && self.failures.is_empty() && self.assigned.is_empty();
        !is_empty || self.checks.is_some() || self.finished
    }

    pub fn absorb(&mut self, mut other: Self) {
        if let Some(progress) = &other.progress {
            self.progress.get_or_insert_default().absorb(progress);
        }
        self.checks = other.checks.or(self.checks.take());
        self.findings.append(&mut other.findings);
        self.failures.append(&mut other.failures);
        self.assigned.append(&mut other.assigned);
        self.confirmed.append(&mut other.confirmed);
        self.finished |= other.finished;
        self.log.append(&mut other.log);
    }
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub progress: Progress,
    pub checks: Vec<Check>,
    pub catalog: Catalog,
    pub finished: bool,
}

impl Ledger {
    pub fn apply(&mut self, entry: &JournalEntry) {
        if let Some(progress) = &entry.progress {
            self.progress.absorb(progress);
        }
        if let Some(checks) = &entry.checks {
            self.checks.clone_from(checks);
            let findings = self.catalog.findings_mut();
            findings.retain(|finding| finding.accepted.is_none());
        }
        for finding in &entry.findings {
            self.catalog.restore(finding.clone());
        }
        self.finished |= entry.finished;
    }
}
