//! What the jobs share about failures: the gate, the findings, and those that wait to be examined.

use super::journal;
use super::ledger::{FailedSeed, JournalEntry, Ledger};
use crate::base::error::Result;
use crate::gate::Gate;
use crate::oracle::Failure;
use crate::triage::{Catalog, Claim, Examination, Finding};
use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

/// Triage may take this share of the jobs' time, on top of the allowance.
const SHARE: f64 = 0.25;
/// Enough to explain the common bugs at once, so that their failures never queue.
const ALLOWANCE_SECONDS: f64 = 20.0;
/// Further failures wait in the journal alone.
const MAX_IN_MEMORY: usize = 4096;
/// Triage makes a log of its own, so a long queue need not hold each failure's.
const MAX_WITH_LOGS: usize = 16;

pub struct TriageQueue {
    gate: Gate,
    catalog: Catalog,
    waiting: VecDeque<FailedSeed>,
    /// The positions of the waiting failures that have to be read back from the journal.
    in_journal: BTreeSet<u64>,
    seconds_spent: f64,
    /// Whether a job is at work on a failure, which may well explain the ones behind it.
    is_busy: bool,
}

/// A finding's id, and why a failure belongs to it.
struct Filing {
    id: String,
    reason: String,
}

impl Filing {
    fn log_line(&self, failed: &FailedSeed) -> String {
        format!(
            "seed {}: {} goes to {}: {}",
            failed.seed,
            failed.failure.symptom(),
            self.id,
            self.reason
        )
    }
}

impl TriageQueue {
    pub fn new(gate: Gate, ledger: &Ledger) -> Self {
        Self {
            gate,
            catalog: ledger.catalog.clone(),
            waiting: VecDeque::new(),
            in_journal: ledger.waiting.keys().copied().collect(),
            seconds_spent: 0.0,
            is_busy: false,
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn known_claims(&self) -> Vec<Claim> {
        self.gate.claims()
    }

    pub fn is_known(&self, failure: &Failure) -> bool {
        self.gate.covering(failure).is_some()
    }

    /// Where a failure belongs, if that is clear without examining it.
    fn filing(&self, failure: &Failure, passed_retry: bool) -> Option<Filing> {
        if let Some(claim) = self.gate.covering(failure) {
            let reason = format!("it has the known symptom, and meets {}", claim.trigger);
            return Some(Filing {
                id: claim.id.clone(),
                reason,
            });
        }
        let finding = self.catalog.explaining(failure, passed_retry)?;
        let reason = if passed_retry {
            "like that finding, it went away in a new process".into()
        } else {
            format!("it has that kind of symptom, and meets {}", finding.trigger)
        };
        Some(Filing {
            id: finding.id.clone(),
            reason,
        })
    }

    /// Files a new failure under a finding or queues it, and records that in `entry`.
    pub fn receive(&mut self, mut failed: FailedSeed, entry: &mut JournalEntry) {
        let filing = match &failed.failure.machine_trouble {
            Some(trouble) if failed.passed_retry => Some(Filing {
                id: self.add(Finding::excused(failed.seed, &failed.failure), entry),
                reason: format!("it passed on a retry, and {trouble}"),
            }),
            _ => self.filing(&failed.failure, failed.passed_retry),
        };
        match filing {
            Some(filing) => {
                entry.log.push(filing.log_line(&failed));
                failed.finding = Some(filing.id);
                failed.history = None;
                failed.failure.mismatch = None;
                failed.failure.log.clear();
            }
            None => {
                if self.waiting.len() > MAX_WITH_LOGS {
                    failed.failure.log.clear();
                }
                if self.waiting.len() < MAX_IN_MEMORY {
                    self.waiting.push_back(failed.clone());
                } else {
                    self.in_journal.insert(failed.position);
                }
            }
        }
        entry.failures.push(failed);
    }

    fn add(&mut self, mut finding: Finding, entry: &mut JournalEntry) -> String {
        finding.id = self.gate.free_id(&finding.id);
        let before = self.catalog.findings().to_vec();
        let after = self.catalog.add(&finding);
        if !before.contains(after) {
            entry.findings.push(after.clone());
        }
        after.id.clone()
    }

    pub fn has_budget(&self, job_seconds: f64) -> bool {
        self.seconds_spent <= ALLOWANCE_SECONDS + SHARE * job_seconds
    }

    /// The next failure in memory, unless another job is examining one.
    pub fn next(&mut self) -> Option<FailedSeed> {
        if self.is_busy {
            return None;
        }
        let failed = self.waiting.pop_front()?;
        self.is_busy = true;
        Some(failed)
    }

    pub fn needs_refill(&self) -> bool {
        !self.is_busy && self.waiting.is_empty() && !self.in_journal.is_empty()
    }

    /// Reads waiting failures back. Those that can be filed by now go into `entry`.
    pub fn refill(&mut self, directory: &Path, entry: &mut JournalEntry) -> Result<()> {
        journal::each_failure(directory, |failed| {
            let has_room =
                self.waiting.len() < MAX_IN_MEMORY && entry.assigned.len() < 16 * MAX_IN_MEMORY;
            if has_room && self.in_journal.remove(&failed.position) {
                self.file_or_queue(failed, entry);
            }
        })
    }

    fn file_or_queue(&mut self, failed: FailedSeed, entry: &mut JournalEntry) {
        match self.filing(&failed.failure, failed.passed_retry) {
            Some(filing) => assign(&failed, filing, entry),
            None => self.waiting.push_back(failed),
        }
    }

    /// Records what examining a failure found, and files the waiting failures that this explains.
    pub fn conclude(
        &mut self,
        failed: &FailedSeed,
        examination: Examination,
        seconds: f64,
        entry: &mut JournalEntry,
    ) {
        self.is_busy = false;
        self.seconds_spent += seconds;
        let mut owner = examination.owner.clone();
        for finding in examination.findings {
            let is_owner = finding.id == examination.owner && examination.is_owner_new;
            let id = self.add(finding, entry);
            if is_owner {
                owner = id;
            }
        }
        if let Some(wider) = &examination.wider {
            self.gate.widen(&owner, wider);
            entry
                .findings
                .extend(self.catalog.widen(&owner, wider).cloned());
        }
        assign(
            failed,
            Filing {
                id: owner,
                reason: examination.reason,
            },
            entry,
        );
        for other in std::mem::take(&mut self.waiting) {
            self.file_or_queue(other, entry);
        }
    }
}

fn assign(failed: &FailedSeed, filing: Filing, entry: &mut JournalEntry) {
    entry.log.push(filing.log_line(failed));
    entry.assigned.push((failed.position, filing.id));
}
