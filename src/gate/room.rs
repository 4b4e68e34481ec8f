//! What accepting a new bug means for the entries that a file already has.

use super::{Exhibit, KnownFinding, Replay, Standing, replay};
use crate::base::error::Result;
use crate::oracle::Failure;
use crate::target::{Identity, Tester};
use crate::triage::{Finding, Trigger};

/// The entries' guards that fail as the finding does. Its condition has to reach those too.
pub fn guards_broken_by(
    tester: &mut Tester,
    finding: &Finding,
    known: &[KnownFinding],
) -> Result<Vec<Failure>> {
    let mut failures = Vec::new();
    for entry in known {
        if !entry.applies_to(tester.identity()) {
            continue;
        }
        for guard in &entry.guards {
            failures.extend(replay::run(tester, guard)?.failure());
        }
    }
    failures.retain(|failure| failure.family() == finding.failure.family());
    Ok(failures)
}

/// Takes out of the entries what the new bug, which lies in `condition`, would break every night.
/// `replays` are those of the run that found it. Returns the ids of the entries that went whole.
pub fn make_room_for(
    finding: &Finding,
    condition: &Trigger,
    known: &mut Vec<KnownFinding>,
    replays: &[Replay],
    identity: &Identity,
) -> Vec<String> {
    let mut removed = Vec::new();
    for mut entry in std::mem::take(known) {
        if entry.condition.is_none() || !entry.applies_to(identity) {
            known.push(entry);
            continue;
        }
        let replay = replays.iter().find(|replay| replay.id == entry.id);
        let broken = replay.map_or(Vec::new(), |replay| exhibits_broken_by(finding, replay));
        let has_changed = replay.is_some_and(|replay| replay.standing == Standing::Changed);
        let holds_new_bug = entry
            .condition
            .as_ref()
            .is_some_and(|own| own.covers(finding.failure.case()));
        if !broken.is_empty() && (has_changed || holds_new_bug) {
            removed.push(entry.id);
            continue;
        }
        let is_spared =
            |exhibit: &Exhibit| !condition.covers(&exhibit.case) && !broken.contains(&exhibit);
        entry.guards.retain(is_spared);
        let shrunk = entry.witnesses[0].clone();
        entry
            .witnesses
            .retain(|witness| *witness == shrunk || is_spared(witness));
        known.push(entry);
    }
    removed
}

fn exhibits_broken_by<'r>(finding: &Finding, replay: &'r Replay) -> Vec<&'r Exhibit> {
    replay
        .broken
        .iter()
        .filter(|broken| broken.finding == finding.id)
        .map(|broken| &broken.exhibit)
        .collect()
}
