//! What the jobs share about failures: the findings, the queue for triage, and its time budget.

use super::ledger::{Entry, Failed, Ledger};
use crate::base::hash::mix;
use crate::triage::known::Accepted;
use crate::triage::{Catalog, Finding};
use std::collections::{BTreeMap, VecDeque};

/// Triage may take this share of the jobs' time, on top of the allowance.
const SHARE: f64 = 0.25;
/// Enough to explain the common bugs at once, so that their failures never queue.
const ALLOWANCE_SECONDS: f64 = 20.0;
/// Second looks stop at this share, which leaves the rest for failures that are new.
const SECOND_LOOK_SHARE: f64 = 0.1;
const SECOND_LOOK_ALLOWANCE_SECONDS: f64 = 2.0;
const SECOND_LOOK_ONE_IN: u64 = 32;
const MAX_WAITING: usize = 4096;

pub struct Desk {
    catalog: Catalog,
    /// Each with whether it is a second look at a failure that is already explained.
    waiting: VecDeque<(Failed, bool)>,
    explained: BTreeMap<String, u64>,
    seconds_spent: f64,
    /// Whether a job is at work on a failure, which may well explain the ones behind it.
    is_busy: bool,
}

impl Desk {
    pub fn new(ledger: &Ledger) -> Self {
        let waiting = ledger
            .waiting
            .values()
            .map(|failed| (failed.clone(), false))
            .collect();
        Self {
            catalog: ledger.catalog.clone(),
            waiting,
            explained: BTreeMap::new(),
            seconds_spent: 0.0,
            is_busy: false,
        }
    }

    /// Files a new failure under a finding or queues it, and records that in `entry`.
    pub fn receive(&mut self, mut failed: Failed, job_seconds: f64, entry: &mut Entry) {
        let explaining = self
            .catalog
            .explaining(&failed.failure, failed.passed_retry)
            .map(|finding| finding.id.clone());
        let has_time = self.waiting.is_empty()
            && self.seconds_spent < SECOND_LOOK_ALLOWANCE_SECONDS + SECOND_LOOK_SHARE * job_seconds;
        let gets_second_look = explaining.as_ref().is_some_and(|id| {
            let count = self.explained.entry(id.clone()).or_default();
            *count += 1;
            has_time
                && !failed.passed_retry
                && (count.is_power_of_two() || mix(failed.seed).is_multiple_of(SECOND_LOOK_ONE_IN))
        });
        if gets_second_look || (explaining.is_none() && self.waiting.len() < MAX_WAITING) {
            // Triage gets a log of its own, so a queue of thousands need not hold theirs.
            if self.waiting.len() > 16 {
                failed.failure.log.clear();
            }
            self.waiting.push_back((failed.clone(), gets_second_look));
        } else {
            failed.finding = explaining.or_else(|| {
                Some(self.add(&Finding::unexamined(failed.seed, &failed.failure), entry))
            });
            (failed.history, failed.failure.mismatch) = (None, None);
            failed.failure.log.clear();
        }
        entry.failures.push(failed);
    }

    fn add(&mut self, finding: &Finding, entry: &mut Entry) -> String {
        let before = self.catalog.findings().to_vec();
        let after = self.catalog.add(finding);
        if !before.contains(after) {
            entry.findings.push(after.clone());
        }
        after.id.clone()
    }

    /// The next failure to examine, if the budget allows. `job_seconds` is absent once the cases are done.
    pub fn next(&mut self, job_seconds: Option<f64>) -> Option<Failed> {
        if self.is_busy
            || job_seconds
                .is_some_and(|seconds| self.seconds_spent > ALLOWANCE_SECONDS + SHARE * seconds)
        {
            return None;
        }
        let (failed, _) = self.waiting.pop_front()?;
        self.is_busy = true;
        Some(failed)
    }

    /// Records what examining a failure found, and files the waiting failures that it explains.
    pub fn conclude(
        &mut self,
        failed: &Failed,
        findings: &[Finding],
        seconds: f64,
        entry: &mut Entry,
    ) {
        (self.is_busy, self.seconds_spent) = (false, self.seconds_spent + seconds);
        let ids: Vec<String> = findings
            .iter()
            .map(|finding| self.add(finding, entry))
            .collect();
        entry
            .assigned
            .extend(ids.last().map(|id| (failed.position, id.clone())));
        let catalog = &self.catalog;
        self.waiting.retain(|(other, is_second_look)| {
            let explaining = catalog
                .explaining(&other.failure, other.passed_retry)
                .filter(|_| !is_second_look);
            entry
                .assigned
                .extend(explaining.map(|finding| (other.position, finding.id.clone())));
            explaining.is_none()
        });
    }

    pub fn count_new(&self, known: &[Accepted]) -> usize {
        self.catalog
            .findings()
            .iter()
            .filter(|finding| {
                !finding.is_the_machine() && !known.iter().any(|accepted| accepted.covers(finding))
            })
            .count()
    }
}
