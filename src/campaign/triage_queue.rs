//! What the jobs share about failures: the findings, and the failures that wait to be examined.

use crate::base::error::Result;
use crate::case::{Op, Pass, Supports};
use crate::oracle::{Failure, FailureKind, Symptom};
use crate::store::{self, FailedSeed, JournalEntry, Source};
use crate::triage::{Catalog, Examination, Finding, Ordinary};
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::path::Path;

/// Further failures wait in the journal alone.
const MAX_IN_MEMORY: usize = 4096;
/// The most that one refill files, since they all go into one line of the journal.
const MAX_FILED_PER_REFILL: usize = 16 * MAX_IN_MEMORY;
/// Triage makes a log of its own, so a long queue need not hold each failure's.
const MAX_WITH_LOGS: usize = 16;

pub struct TriageQueue {
    catalog: Catalog,
    ordinary: Ordinary,
    next_number: u64,
    waiting: VecDeque<FailedSeed>,
    /// The keys of the waiting failures that have to be read back from the journal.
    in_journal: BTreeSet<u64>,
    pub seconds_spent: f64,
    /// The symptoms that jobs are at work on. Each such failure may well explain others like it.
    in_hand: Vec<Symptom>,
    examinations: HashMap<Sort, u32>,
}

/// Failures that are alike in this are likelier to be one bug.
#[derive(PartialEq, Eq, Hash)]
struct Sort {
    symptom: Symptom,
    op: Op,
    pass: Pass,
    is_integer: bool,
}

impl Sort {
    fn of(failure: &Failure) -> Self {
        let case = failure.case();
        Self {
            symptom: failure.symptom.clone(),
            op: case.op,
            pass: case.pass,
            is_integer: case.dtype.is_integer(),
        }
    }
}

fn log(failed: &FailedSeed, id: &str, reason: &str, entry: &mut JournalEntry) {
    let FailedSeed { seed, failure, .. } = failed;
    let symptom = &failure.symptom;
    let line = format!("seed {seed}: {symptom} goes to {id}: {reason}");
    entry.log.push(line);
}

fn why_covered(finding: &Finding) -> String {
    let whose = finding.accepted.as_ref().map_or("that", |_| "the known");
    format!("it has {whose} symptom, and meets {}", finding.trigger)
}

impl TriageQueue {
    /// With the failures in the directory's journal that no finding owns.
    pub fn new(catalog: Catalog, supports: &Supports, directory: &Path) -> Result<Self> {
        let mut queue = Self {
            catalog,
            ordinary: Ordinary::on(supports),
            next_number: 0,
            waiting: VecDeque::new(),
            in_journal: BTreeSet::new(),
            seconds_spent: 0.0,
            in_hand: Vec::new(),
            examinations: HashMap::new(),
        };
        store::each_failure(directory, |failed| {
            queue.next_number = queue.next_number.max(failed.key().saturating_add(1));
            if store::owner(&queue.catalog, &failed).is_none() {
                queue.in_journal.insert(failed.key());
            }
        })?;
        Ok(queue)
    }

    pub fn findings(&self) -> &[Finding] {
        self.catalog.findings()
    }

    /// Files a new failure under a finding or queues it, and records that in `entry`.
    pub fn receive(&mut self, mut failed: FailedSeed, entry: &mut JournalEntry) {
        failed.number = Some(self.next_number);
        self.next_number += 1;
        if let Some(finding) = self.catalog.covering(&failed.failure) {
            log(&failed, &finding.id, &why_covered(finding), entry);
            failed.finding = Some(finding.id.clone());
            failed.history = None;
            failed.failure.mismatch = None;
            failed.failure.log.clear();
        } else if let Some(id) = &failed.finding {
            log(&failed, id, "triage met it, with that symptom", entry);
        } else if self.waiting.len() < MAX_IN_MEMORY {
            self.waiting.push_back(failed.clone());
        } else {
            self.in_journal.insert(failed.key());
        }
        if self.waiting.len() > MAX_WITH_LOGS {
            failed.failure.log.clear();
            self.waiting
                .back_mut()
                .expect("some wait")
                .failure
                .log
                .clear();
        }
        entry.failures.push(failed);
    }

    /// The waiting failure that is likeliest to be a new bug, and among those the quickest to shrink.
    /// `None` if `most` are being examined already.
    pub fn next(&mut self, most: usize) -> Option<FailedSeed> {
        if self.in_hand.len() >= most {
            return None;
        }
        let is_free = |symptom: &Symptom| {
            let is_alike = |it: &Symptom| it.includes(symptom) || symptom.includes(it);
            !self.in_hand.iter().any(is_alike)
        };
        let priority = |FailedSeed {
                            failure, source, ..
                        }: &FailedSeed| {
            let examinations = self.examinations.get(&Sort::of(failure)).copied();
            let is_slow = failure.kind() == FailureKind::Timeout;
            let has_no_seed = *source != Source::Seed;
            let new_findings = || self.findings().iter().filter(|it| it.accepted.is_none());
            let fails_a_check_again = new_findings().any(|it| it.fails_same_check(failure));
            let is_inside_a_bug = new_findings().any(|it| it.trigger.covers(failure.case()));
            let looks_old = (fails_a_check_again, is_inside_a_bug);
            (
                looks_old,
                examinations,
                has_no_seed,
                is_slow,
                failure.case().macs(),
            )
        };
        let (index, _) = self
            .waiting
            .iter()
            .enumerate()
            .filter(|(_, failed)| is_free(&failed.failure.symptom))
            .min_by_key(|(_, failed)| priority(failed))?;
        let failed = self.waiting.remove(index)?;
        self.in_hand.push(failed.failure.symptom.clone());
        let sort = Sort::of(&failed.failure);
        *self.examinations.entry(sort).or_default() += 1;
        Some(failed)
    }

    pub fn waiting_sorts(&self) -> u32 {
        let sorts = self.waiting.iter().map(|it| Sort::of(&it.failure));
        sorts.collect::<HashSet<_>>().len() as u32
    }

    /// Takes back a failure whose examination ran out of time.
    pub fn put_back(&mut self, failed: FailedSeed, seconds: f64) {
        self.release(&failed, seconds);
        self.waiting.push_back(failed);
    }

    fn release(&mut self, failed: &FailedSeed, seconds: f64) {
        self.in_hand.retain(|it| *it != failed.failure.symptom);
        self.seconds_spent += seconds;
    }

    pub fn needs_refill(&self) -> bool {
        self.in_hand.is_empty() && self.waiting.is_empty() && !self.in_journal.is_empty()
    }

    /// Reads waiting failures back. Those that can be filed by now go into `entry`.
    pub fn refill(&mut self, directory: &Path, entry: &mut JournalEntry) -> Result<()> {
        store::each_failure(directory, |failed| {
            let has_room =
                self.waiting.len() < MAX_IN_MEMORY && entry.assigned.len() < MAX_FILED_PER_REFILL;
            if has_room && self.in_journal.remove(&failed.key()) {
                self.file_or_queue(failed, entry);
            }
        })
    }

    fn file_or_queue(&mut self, failed: FailedSeed, entry: &mut JournalEntry) {
        match self.catalog.covering(&failed.failure) {
            Some(finding) => assign(&failed, &finding.id, &why_covered(finding), entry),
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
        let (id, reason) = match (&failed.source, &examination.confirmed) {
            (Source::Triage(id), None) if self.catalog.new_finding_mut(id).is_some() => {
                let reason = "it came only in a process that had just shown that bug";
                (id.clone(), reason.into())
            }
            (_, confirmed) => self.add(examination.findings, confirmed.as_ref(), entry),
        };
        assign(failed, &id, &reason, entry);
        let confirmed = examination.confirmed.into_iter();
        entry
            .confirmed
            .extend(confirmed.map(|it| (failed.key(), it)));
        for failure in examination.met {
            // Where a new finding has the symptom, the run fails for it already, so it is only stored.
            let is_reported = |finding: &&Finding| {
                finding.accepted.is_none() && finding.forms.have_symptom(&failure.symptom)
            };
            let finding = self.findings().iter().find(is_reported);
            let finding = finding.map(|it| it.id.clone());
            let source = Source::Triage(id.clone());
            let met = FailedSeed::new(failed.position, failed.seed, source, failure);
            self.receive(FailedSeed { finding, ..met }, entry);
        }
        for other in std::mem::take(&mut self.waiting) {
            self.file_or_queue(other, entry);
        }
    }

    /// Returns the id of the finding that the examined failure belongs to, and why.
    fn add(
        &mut self,
        findings: Vec<Finding>,
        confirmed: Option<&Failure>,
        entry: &mut JournalEntry,
    ) -> (String, String) {
        let mut owner = None;
        for finding in findings {
            let reason = match confirmed {
                Some(_) => format!("it shrinks to {}", finding.failure.case()),
                None => "it never failed again, alone or after the cases before it".into(),
            };
            let added = self.catalog.add(finding, &self.ordinary);
            entry.findings.push(added.clone());
            owner = Some((added.id.clone(), reason));
        }
        owner.unwrap_or_else(|| {
            let covering = confirmed.and_then(|it| self.catalog.covering(it));
            let id = covering.map(|it| it.id.clone()).unwrap_or_default();
            (id, "in a new process it shows as that finding".into())
        })
    }
}

fn assign(failed: &FailedSeed, id: &str, reason: &str, entry: &mut JournalEntry) {
    log(failed, id, reason, entry);
    entry.assigned.push((failed.key(), id.into()));
}
