//! The state of a run: the sum of its journal's entries.

use super::progress::Progress;
use super::ranges::Ranges;
use crate::gate::Replay;
use crate::oracle::Failure;
use crate::triage::{Catalog, Finding};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedSeed {
    pub position: u64,
    pub seed: u64,
    /// The name of the listed case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<String>,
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
pub struct JournalEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// What the known findings' evidence showed. It replaces any earlier record of that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replays: Option<Vec<Replay>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailedSeed>,
    /// The findings of failures that were waiting, by position.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assigned: Vec<(u64, String)>,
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
        !is_empty || self.replays.is_some() || self.finished
    }

    pub fn absorb(&mut self, mut other: Self) {
        if let Some(progress) = &other.progress {
            self.progress.get_or_insert_default().absorb(progress);
        }
        self.replays = other.replays.or(self.replays.take());
        self.findings.append(&mut other.findings);
        self.failures.append(&mut other.failures);
        self.assigned.append(&mut other.assigned);
        self.finished |= other.finished;
        self.log.append(&mut other.log);
    }
}

/// The failures of one finding.
#[derive(Debug, Clone)]
pub struct Tally {
    pub count: u64,
    /// The lowest.
    pub seed: u64,
    /// The names of listed cases among them: the first few, in alphabetical order.
    pub layers: BTreeSet<String>,
}

impl Tally {
    const MAX_LAYERS: usize = 200;

    pub fn of(failed: &FailedSeed) -> Self {
        Self {
            count: 1,
            seed: failed.seed,
            layers: failed.layer.iter().cloned().collect(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub progress: Progress,
    pub replays: Vec<Replay>,
    pub catalog: Catalog,
    pub tallies: BTreeMap<String, Tally>,
    /// Each failure that waits for triage, by position.
    pub waiting: BTreeMap<u64, Tally>,
    pub finished: bool,
}

impl Ledger {
    pub fn apply(&mut self, entry: &JournalEntry) {
        if let Some(progress) = &entry.progress {
            self.progress.absorb(progress);
        }
        if let Some(replays) = &entry.replays {
            self.replays.clone_from(replays);
        }
        for finding in &entry.findings {
            self.catalog.restore(finding.clone());
        }
        for failed in &entry.failures {
            match &failed.finding {
                Some(id) => self.count(id, Tally::of(failed)),
                None => _ = self.waiting.insert(failed.position, Tally::of(failed)),
            }
        }
        for (position, id) in &entry.assigned {
            if let Some(tally) = self.waiting.remove(position) {
                self.count(id, tally);
            }
        }
        self.finished |= entry.finished;
    }

    pub fn count(&mut self, id: &str, more: Tally) {
        let tally = self.tallies.entry(id.into()).or_insert(Tally {
            count: 0,
            seed: more.seed,
            layers: BTreeSet::new(),
        });
        tally.count += more.count;
        tally.seed = tally.seed.min(more.seed);
        tally.layers.extend(more.layers);
        while tally.layers.len() > Tally::MAX_LAYERS {
            tally.layers.pop_last();
        }
    }

    pub fn failures_of(&self, id: &str) -> u64 {
        self.tallies.get(id).map_or(0, |tally| tally.count)
    }

    /// The findings that happened in this run. A known one is in the catalog even if it was not drawn.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        let has_happened =
            |finding: &&Finding| finding.accepted.is_none() || self.failures_of(&finding.id) > 0;
        self.catalog.findings().iter().filter(has_happened)
    }
}
