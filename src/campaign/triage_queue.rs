//! What the jobs share about failures: the gate, the findings, and those that wait to be examined.

use super::journal;
use super::ledger::{FailedSeed, JournalEntry, Ledger};
use crate::base::error::Result;
use crate::case::{Op, Pass};
use crate::gate::Gate;
use crate::oracle::{Failure, FailureKind, Symptom};
use crate::triage::{Catalog, Claim, Examination, Finding};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::Path;

/// Further failures wait in the journal alone.
const MAX_IN_MEMORY: usize = 4096;
/// The most that one refill files, since they all go into one line of the journal.
const MAX_FILED_PER_REFILL: usize = 16 * MAX_IN_MEMORY;
/// Triage makes a log of its own, so a long queue need not hold each failure's.
const MAX_WITH_LOGS: usize = 16;

pub struct TriageQueue {
    gate: Gate,
    catalog: Catalog,
    waiting: VecDeque<FailedSeed>,
    /// The positions of the waiting failures that have to be read back from the journal.
    in_journal: BTreeSet<u64>,
    pub seconds_spent: f64,
    /// The families that jobs are at work on. Each such failure may well explain the others of its family.
    in_hand: Vec<Symptom>,
    examinations: HashMap<Sort, u32>,
}

/// Failures that are alike in this are likelier to be one bug.
#[derive(PartialEq, Eq, Hash)]
struct Sort {
    family: Symptom,
    op: Op,
    pass: Pass,
    is_integer: bool,
}

impl Sort {
    fn of(failure: &Failure) -> Self {
        let case = failure.case();
        Self {
            family: failure.family(),
            op: case.op,
            pass: case.pass,
            is_integer: case.dtype.is_integer(),
        }
    }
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
            in_hand: Vec::new(),
            examinations: HashMap::new(),
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn known_claims(&self) -> Vec<Claim> {
        self.gate.claims()
    }

    /// Whether running the failure again could tell nothing new.
    pub fn is_understood(&self, failure: &Failure) -> bool {
        let finding = self.catalog.explaining(failure, false);
        self.gate.covering(failure).is_some()
            || finding.is_some_and(|finding| finding.is_minimal && !finding.is_flaky())
    }

    /// The bugs whose cases are not worth their time. A known one is, unless it costs a process each time.
    pub fn claims_to_avoid(&self) -> Vec<Claim> {
        let mut claims = self.gate.claims();
        claims.retain(|claim| claim.symptoms.iter().all(|symptom| symptom.kind.is_fatal()));
        claims.extend(self.catalog.explained().iter().map(Finding::claim));
        claims.retain(|claim| !claim.needs_history());
        claims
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

    /// The waiting failure that is likeliest to be a new bug, and among those the quickest to shrink.
    /// `None` if `most` are being examined already.
    pub fn next(&mut self, most: usize) -> Option<FailedSeed> {
        if self.in_hand.len() >= most {
            return None;
        }
        let priority = |failure: &Failure| {
            let examinations = self.examinations.get(&Sort::of(failure));
            let is_slow = failure.kind == FailureKind::Timeout;
            (examinations.copied(), is_slow, failure.case().macs())
        };
        let (index, _) = self
            .waiting
            .iter()
            .enumerate()
            .filter(|(_, failed)| !self.in_hand.contains(&failed.failure.family()))
            .min_by_key(|(_, failed)| priority(&failed.failure))?;
        let failed = self.waiting.remove(index)?;
        self.in_hand.push(failed.failure.family());
        *self
            .examinations
            .entry(Sort::of(&failed.failure))
            .or_default() += 1;
        Some(failed)
    }

    /// Takes back a failure whose examination ran out of time.
    pub fn put_back(&mut self, failed: FailedSeed, seconds: f64) {
        self.release(&failed, seconds);
        self.waiting.push_back(failed);
    }

    fn release(&mut self, failed: &FailedSeed, seconds: f64) {
        self.in_hand
            .retain(|family| *family != failed.failure.family());
        self.seconds_spent += seconds;
    }

    pub fn needs_refill(&self) -> bool {
        self.in_hand.is_empty() && self.waiting.is_empty() && !self.in_journal.is_empty()
    }

    /// Reads waiting failures back. Those that can be filed by now go into `entry`.
    pub fn refill(&mut self, directory: &Path, entry: &mut JournalEntry) -> Result<()> {
        journal::each_failure(directory, |failed| {
            let has_room =
                self.waiting.len() < MAX_IN_MEMORY && entry.assigned.len() < MAX_FILED_PER_REFILL;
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
        self.release(failed, seconds);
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
