//! Puts each stored failure under a finding, by the rule that the run itself went by.

use super::{FailedSeed, Ledger, RunInfo, Source, journal};
use crate::base::error::Result;
use crate::triage::{Catalog, Finding, Ordinary};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

/// The cases that failed in one finding's way.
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

    pub(super) fn add_to(self, tallies: &mut BTreeMap<String, Self>, id: &str) {
        let Some(tally) = tallies.get_mut(id) else {
            tallies.insert(id.into(), self);
            return;
        };
        tally.count += self.count;
        tally.seed = tally.seed.min(self.seed);
        tally.layers.extend(self.layers);
        while tally.layers.len() > Self::MAX_LAYERS {
            tally.layers.pop_last();
        }
    }
}

/// A known finding owns just what it covers. Any other failure stays where triage put it.
pub fn owner<'c>(catalog: &'c Catalog, failed: &FailedSeed) -> Option<&'c Finding> {
    let recorded = failed.finding.as_ref().and_then(|id| catalog.get(id));
    match catalog.covering(&failed.failure) {
        Some(known) if known.accepted.is_some() => Some(known),
        covering => recorded.filter(|it| it.accepted.is_none()).or(covering),
    }
}

/// One run's journal, with its failures counted.
pub struct Filed {
    pub ledger: Ledger,
    pub tallies: BTreeMap<String, Tally>,
    /// The cases whose failures the journal has.
    pub failed_cases: u64,
}

/// `info.known` may lack entries that the run was given.
pub fn read(directory: &Path, info: &RunInfo) -> Result<Filed> {
    let mut ledger = journal::read(directory)?;
    ledger
        .checks
        .retain(|check| info.entry(&check.id).is_some());
    for finding in ledger.catalog.findings_mut() {
        // Version 1 recorded no judgement, and its reports went by the id or the trigger.
        if info.version == 1 {
            let mut entries = info.entries().iter();
            let entry = entries.find(|it| it.id == finding.id || it.has_in_condition(finding));
            finding.accepted = entry.map(|entry| entry.id.clone());
        }
        finding.accepted.take_if(|id| info.entry(id).is_none());
    }

    let mut tallies = BTreeMap::new();
    let mut counted = HashSet::new();
    let mut failed_cases = HashSet::new();
    let catalog = &mut ledger.catalog;
    let ordinary = Ordinary::on(&info.setting.identity.supports);
    journal::each_failure(directory, |failed| {
        // Before version 3, failures were stored without all that the rule asks about.
        let recorded = failed.finding.as_ref().filter(|_| info.version < 3);
        let recorded = recorded.and_then(|id| catalog.get(id));
        let owner = recorded.or_else(|| owner(catalog, &failed));
        let id = match owner.map(|finding| finding.id.clone()) {
            Some(id) => id,
            // The run fails for the finding that led to it, whose page then has its case.
            None if let Source::Triage(id) = &failed.source
                && let Some(finding) = catalog.new_finding_mut(id) =>
            {
                return finding.keep_if_it_differs(failed.failure, false);
            }
            None => {
                let mut unexamined = Finding::unexamined(failed.seed, &failed.failure);
                if info.version >= 3 {
                    unexamined = unexamined.on(&info.setting.identity);
                }
                catalog.add(unexamined, &ordinary).id.clone()
            }
        };
        if failed.source == Source::Seed && counted.insert((failed.position, id.clone())) {
            failed_cases.insert(failed.position);
            let tally = Tally {
                count: 1,
                seed: failed.seed,
                layers: failed.layer.into_iter().collect(),
            };
            tally.add_to(&mut tallies, &id);
        }
    })?;
    drop_findings_without_failures(&mut ledger, &tallies, info);
    Ok(Filed {
        ledger,
        tallies,
        failed_cases: failed_cases.len() as u64,
    })
}

/// A known finding is in the catalog even if no case met it, and a resumed run may have been given
/// an entry for a finding that was new.
fn drop_findings_without_failures(
    ledger: &mut Ledger,
    tallies: &BTreeMap<String, Tally>,
    info: &RunInfo,
) {
    let catalog = ledger.catalog.clone();
    let broken = ledger.checks.iter().flat_map(|check| &check.broken);
    let of_broken: Vec<&Finding> = broken
        .filter_map(|it| catalog.get(it.finding.as_ref()?))
        .collect();
    ledger.catalog.findings_mut().retain(|finding| {
        let joined = finding.joined.iter().map(|it| &it.failure);
        let mut owners = joined
            .chain([&finding.failure])
            .map(|it| catalog.covering(it));
        let is_covered = owners.all(|owner| owner.is_some_and(|it| it.accepted.is_some()));
        let is_known = finding.accepted.is_some() || (info.version >= 3 && is_covered);
        !is_known || tallies.contains_key(&finding.id) || of_broken.contains(&finding)
    });
}
