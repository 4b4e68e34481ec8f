//! Makes one run's ledger ready for a report: every failure under a finding, and every finding judged.

use super::ledger::{FailedSeed, Ledger, Tally};
use super::{RunInfo, journal};
use crate::base::error::Result;
use crate::gate::stored::Cover;
use crate::gate::{KnownFinding, Standing};
use crate::triage::Finding;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// `known` may differ from what the run was given.
pub fn read(directory: &Path, info: &RunInfo, known: &[KnownFinding]) -> Result<Ledger> {
    let mut ledger = journal::read(directory)?;
    forget_changed_entries(&mut ledger, info, known);

    let covers = usable_covers(&ledger, info, known);
    let mut candidates = candidates_for_acceptance(&ledger, &covers);
    let recorded: BTreeSet<String> = ledger
        .catalog
        .findings()
        .iter()
        .map(|finding| finding.id.clone())
        .collect();
    // A stray is a failure that still waits for triage, or whose finding is not in the catalog.
    let has_strays =
        !ledger.waiting.is_empty() || ledger.tallies.keys().any(|id| !recorded.contains(id));
    if has_strays || !candidates.is_empty() {
        ledger.waiting.clear();
        ledger.tallies.retain(|id, _| recorded.contains(id));
        journal::each_failure(directory, |failed| {
            let id = match &failed.finding {
                Some(id) if recorded.contains(id) => id.clone(),
                _ => file_stray(&mut ledger, &failed),
            };
            if let Some(entry) = candidates.get(&id)
                && rules_out(&failed, entry, &covers)
            {
                candidates.remove(&id);
            }
        })?;
    }

    for finding in ledger.catalog.findings_mut() {
        if let Some(entry) = candidates.get(&finding.id) {
            finding.accepted = Some(entry.id.clone());
        }
    }
    Ok(ledger)
}

/// Drops what the run concluded from entries that have since been changed or removed. What a replay
/// showed holds only for the very entry that was replayed.
fn forget_changed_entries(ledger: &mut Ledger, info: &RunInfo, known: &[KnownFinding]) {
    let is_unchanged = |id: &str| {
        known
            .iter()
            .any(|entry| entry.id == id && info.known.contains(entry))
    };
    ledger.replays.retain(|replay| is_unchanged(&replay.id));

    // A known finding is in the catalog even if no case of the run met it.
    let mut obsolete = Vec::new();
    for finding in ledger.catalog.findings() {
        let is_undrawn = finding.accepted.is_some() && ledger.failures_of(&finding.id) == 0;
        if is_undrawn && !is_unchanged(&finding.id) {
            obsolete.push(finding.id.clone());
        }
    }
    ledger
        .catalog
        .retain(|finding| !obsolete.contains(&finding.id));

    for finding in ledger.catalog.findings_mut() {
        finding.accepted.take_if(|id| !is_unchanged(id));
    }
}

/// The new findings whose shrunk case is covered, by id, each with the first entry that covers it.
fn candidates_for_acceptance<'a>(
    ledger: &Ledger,
    covers: &[Cover<'a>],
) -> BTreeMap<String, &'a KnownFinding> {
    let is_from_replay = |id: &str| {
        ledger
            .replays
            .iter()
            .flat_map(|replay| &replay.broken)
            .any(|broken| broken.finding == id)
    };
    let mut candidates = BTreeMap::new();
    for finding in ledger.catalog.findings() {
        if finding.accepted.is_some() || is_from_replay(&finding.id) {
            continue;
        }
        if let Some(cover) = covers
            .iter()
            .find(|cover| cover.covers_shrunk_case(finding))
        {
            candidates.insert(finding.id.clone(), cover.entry);
        }
    }
    candidates
}

/// Counts a failure under a finding that explains it, or else under a new one. Returns that finding's id.
fn file_stray(ledger: &mut Ledger, failed: &FailedSeed) -> String {
    let id = match ledger
        .catalog
        .explaining(&failed.failure, failed.passed_retry)
    {
        Some(finding) => finding.id.clone(),
        None => {
            let unexamined = Finding::unexamined(failed.seed, &failed.failure);
            ledger.catalog.add(&unexamined).id.clone()
        }
    };
    ledger.count(&id, Tally::of(failed));
    id
}

/// Whether this failure keeps its finding from being accepted under `entry`, since nothing covers it.
fn rules_out(failed: &FailedSeed, entry: &KnownFinding, covers: &[Cover]) -> bool {
    // An entry from 0.1.0 has too narrow a condition for this, and went by the shrunk case alone.
    if entry.is_from_first_release() {
        return false;
    }
    !covers.iter().any(|cover| cover.covers(&failed.failure))
}

/// The entries for this target that no replay has spoken against.
fn usable_covers<'a>(ledger: &Ledger, info: &RunInfo, known: &'a [KnownFinding]) -> Vec<Cover<'a>> {
    let is_doubted = |entry: &KnownFinding| {
        ledger
            .replays
            .iter()
            .any(|replay| replay.id == entry.id && replay.standing != Standing::StillFails)
    };
    let usable = known
        .iter()
        .filter(|entry| entry.applies_to(&info.setting.identity) && !is_doubted(entry));
    usable
        .filter_map(|entry| Cover::new(entry, info.is_from_first_release()))
        .collect()
}
