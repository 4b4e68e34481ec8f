//! Reads one run, or joins the shards of a campaign.

use super::ledger::Ledger;
use super::ranges::Ranges;
use super::{RunDirectory, RunInfo, settle};
use crate::base::error::{Result, reject};
use crate::base::text;
use crate::gate::{KnownFinding, Standing};
use std::path::PathBuf;

/// All that a report is made from.
pub struct Record {
    /// That of the first shard.
    pub info: RunInfo,
    pub ledger: Ledger,
    pub directories: Vec<PathBuf>,
    pub jobs: usize,
    pub missing_shards: Vec<u64>,
    /// Why the results are not those of the whole campaign.
    pub shortfalls: Vec<String>,
}

impl Record {
    /// The failures that there is reason to blame on the machine.
    pub fn excused(&self) -> u64 {
        let excused = self
            .ledger
            .findings()
            .filter(|finding| finding.is_the_machine());
        excused
            .map(|finding| self.ledger.failures_of(&finding.id))
            .sum()
    }
}

#[derive(Default)]
pub struct Wanted<'a> {
    /// False for a shard's own report.
    pub every_shard: bool,
    /// The known findings to judge by, in place of those that the run was given.
    pub known: Option<&'a [KnownFinding]>,
}

pub fn load(directories: &[PathBuf], wanted: Wanted) -> Result<Record> {
    let mut runs: Vec<(PathBuf, RunInfo)> = Vec::new();
    for directory in directories {
        let info = RunInfo::read(directory)?;
        let parts = info
            .merged_from
            .iter()
            .map(|part| Ok((directory.join(part), RunInfo::read(&directory.join(part))?)))
            .collect::<Result<Vec<_>>>()?;
        runs.extend(if parts.is_empty() {
            vec![(directory.clone(), info)]
        } else {
            parts
        });
    }
    check_one_campaign(&runs)?;
    runs.sort_by_key(|(_, info)| info.shard.index);
    let Some((_, first)) = runs.first() else {
        reject!("name the directory of a run")
    };

    let known = wanted.known.unwrap_or(&first.known);
    let is_present = |index: &u64| {
        runs.binary_search_by_key(index, |(_, info)| info.shard.index)
            .is_ok()
    };
    let missing_shards: Vec<u64> = (1..=first.shard.count)
        .filter(|index| wanted.every_shard && !is_present(index))
        .collect();
    let mut shortfalls: Vec<String> = Vec::new();
    if !missing_shards.is_empty() {
        let names: Vec<String> = missing_shards
            .iter()
            .take(50)
            .map(|index| format!("{index}/{}", first.shard.count))
            .collect();
        shortfalls.push(format!(
            "missing {}: {}",
            text::count(missing_shards.len(), "shard"),
            names.join(", ")
        ));
    }
    let (mut merged, mut jobs) = (
        Ledger {
            finished: true,
            ..Ledger::default()
        },
        0,
    );
    for (directory, info) in &runs {
        let ledger = settle::read(directory, info, known)?;
        if !ledger.finished {
            let planned = info
                .planned
                .map_or(String::new(), |planned| format!(" of {planned}"));
            let seeds: Vec<String> = RunDirectory::seeds_in_flight(directory)
                .iter()
                .map(u64::to_string)
                .collect();
            let in_flight = if seeds.is_empty() {
                String::new()
            } else {
                format!(", with seed {} in flight", seeds.join(", "))
            };
            shortfalls.push(format!(
                "the run in {} is incomplete: it ended early, after {}{planned} cases{in_flight}",
                directory.display(),
                ledger.progress.cases()
            ));
        }

        join(&mut merged, ledger, jobs);
        jobs += info.jobs;
    }
    Ok(Record {
        info: RunInfo {
            known: known.to_vec(),
            ..first.clone()
        },
        ledger: merged,
        directories: runs.into_iter().map(|(directory, _)| directory).collect(),
        jobs,
        missing_shards,
        shortfalls,
    })
}

fn check_one_campaign(runs: &[(PathBuf, RunInfo)]) -> Result<()> {
    // The campaign is the one that most of the directories agree on.
    let agreeing = |(_, info): &&(PathBuf, RunInfo)| {
        runs.iter()
            .take(64)
            .filter(|(_, other)| info.differs_from(other).is_none())
            .count()
    };
    let Some((usual_directory, usual)) = runs.iter().take(64).rev().max_by_key(agreeing) else {
        return Ok(());
    };
    let describe = |(directory, info): &(PathBuf, RunInfo)| {
        let what = info.differs_from(usual)?;
        Some(format!(
            "{} is from another campaign than {}: it has a different {what}",
            directory.display(),
            usual_directory.display()
        ))
    };
    let strangers: Vec<String> = runs.iter().filter_map(describe).collect();
    if !strangers.is_empty() {
        reject!("{}", strangers.join("\n"));
    }
    let mut seen = std::collections::HashMap::new();
    for (directory, info) in runs {
        if let Some(twin) = seen.insert(info.shard.index, directory) {
            reject!(
                "{} and {} are both shard {}, which would count its cases twice",
                twin.display(),
                directory.display(),
                info.shard
            );
        }
    }
    Ok(())
}

fn join(merged: &mut Ledger, mut shard: Ledger, first_job: usize) {
    shard.progress.done = Ranges::default();
    shard
        .progress
        .spans
        .iter_mut()
        .for_each(|span| span.job += first_job);
    shard.progress.averages = shard
        .progress
        .averages
        .into_iter()
        .map(|(job, averages)| (job + first_job, averages))
        .collect();
    merged.progress.absorb(&shard.progress);
    merged.finished &= shard.finished;
    for finding in shard.catalog.findings() {
        // Within one run, the ids that were announced stay as they are.
        let id = if first_job == 0 {
            merged.catalog.restore(finding.clone());
            finding.id.clone()
        } else {
            merged.catalog.add(finding).id.clone()
        };
        if let Some(tally) = shard.tallies.get(&finding.id) {
            merged.count(&id, tally.clone());
        }
    }
    for replay in shard.replays {
        // Machines differ, and an entry is fixed only if it is on all of them.
        match merged
            .replays
            .iter_mut()
            .find(|present| present.id == replay.id)
        {
            None => merged.replays.push(replay),
            Some(present) if present.broken.is_empty() && replay.standing != Standing::Fixed => {
                *present = replay
            }
            Some(_) => {}
        }
    }
}
