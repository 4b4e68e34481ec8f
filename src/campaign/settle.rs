//! Makes one run's ledger ready for a report: every failure under a finding, and every finding judged.

use super::ledger::{Ledger, Tally};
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
    // What a replay showed holds only for the very entry that was replayed.
    let is_unchanged = |id: &str| {
        known
            .iter()
            .any(|entry| entry.id == id && info.known.contains(entry))
    };
    ledger.replays.retain(|replay| is_unchanged(&replay.id));
    let undrawn: Vec<String> = ledger
        .catalog
        .findings()
        .iter()
        .filter(|finding| finding.accepted.is_some() && ledger.failures_of(&finding.id) == 0)
        .map(|finding| finding.id.clone())
        .collect();
    ledger
        .catalog
        .retain(|finding| !undrawn.contains(&finding.id) || is_unchanged(&finding.id));
    for finding in ledger.catalog.findings_mut() {
        finding.accepted.take_if(|id| !is_unchanged(id));
    }

    let covers = usable_covers(&ledger, info, known);
    let mut candidates: BTreeMap<String, Vec<&Cover>> = BTreeMap::new();
    let is_from_replay = |id: &str| {
        ledger
            .replays
            .iter()
            .flat_map(|replay| &replay.broken)
            .any(|broken| broken.finding == id)
    };
    for finding in ledger.catalog.findings() {
        if finding.accepted.is_none() && !is_from_replay(&finding.id) {
            candidates.insert(
                finding.id.clone(),
                covers
                    .iter()
                    .filter(|cover| cover.covers_shrunk_case(finding))
                    .collect(),
            );
        }
    }
    candidates.retain(|_, covers| !covers.is_empty());

    let recorded: BTreeSet<String> = ledger
        .catalog
        .findings()
        .iter()
        .map(|finding| finding.id.clone())
        .collect();
    let has_strays =
        !ledger.waiting.is_empty() || ledger.tallies.keys().any(|id| !recorded.contains(id));
    if has_strays || !candidates.is_empty() {
        ledger.waiting.clear();
        ledger.tallies.retain(|id, _| recorded.contains(id));
        journal::each_failure(directory, |failed| {
            let id = match failed.finding.clone().filter(|id| recorded.contains(id)) {
                Some(id) => id,
                None => {
                    let id = match ledger
                        .catalog
                        .explaining(&failed.failure, failed.passed_retry)
                    {
                        Some(finding) => finding.id.clone(),
                        None => ledger
                            .catalog
                            .add(&Finding::unexamined(failed.seed, &failed.failure))
                            .id
                            .clone(),
                    };
                    ledger.count(&id, Tally::of(&failed));
                    id
                }
            };
            // An entry from 0.1.0 has too narrow a condition for this, and went by the shrunk case alone.
            let is_old = candidates
                .get(&id)
                .is_some_and(|covers| covers[0].entry.is_from_first_release());
            if !is_old && !covers.iter().any(|cover| cover.covers(&failed.failure)) {
                candidates.remove(&id);
            }
        })?;
    }
    for finding in ledger.catalog.findings_mut() {
        if let Some(covers) = candidates.get(&finding.id) {
            finding.accepted = Some(covers[0].entry.id.clone());
        }
    }
    Ok(ledger)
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
