//! Reads one run, or joins the shards of a campaign.

use super::ledger::Ledger;
use super::ranges::Ranges;
use super::{RunDirectory, RunInfo, settle};
use crate::base::error::{Result, reject};
use crate::base::text;
use crate::gate::{KnownFinding, Standing};
use std::path::{Path, PathBuf};

const MAX_NAMED_SHARDS: usize = 50;
/// Finding the commonest campaign compares every pair of runs, so only this many take part.
const MAX_COMPARED_RUNS: usize = 64;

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

/// One run's directory, and its `run.json`.
struct Run {
    directory: PathBuf,
    info: RunInfo,
}

pub fn load(directories: &[PathBuf], wanted: Wanted) -> Result<Record> {
    let mut runs = read_runs(directories)?;
    check_one_campaign(&runs)?;
    runs.sort_by_key(|run| run.info.shard.index);
    let Some(first) = runs.first().map(|run| &run.info) else {
        reject!("name the directory of a run")
    };
    let known = wanted.known.unwrap_or(&first.known);

    let mut missing_shards = Vec::new();
    if wanted.every_shard {
        for index in 1..=first.shard.count {
            if runs
                .binary_search_by_key(&index, |run| run.info.shard.index)
                .is_err()
            {
                missing_shards.push(index);
            }
        }
    }
    let mut shortfalls = Vec::new();
    if !missing_shards.is_empty() {
        shortfalls.push(describe_missing(&missing_shards, first.shard.count));
    }

    let mut merged = Ledger {
        finished: true,
        ..Ledger::default()
    };
    let mut jobs = 0;
    for Run { directory, info } in &runs {
        let ledger = settle::read(directory, info, known)?;
        if !ledger.finished {
            shortfalls.push(describe_unfinished(directory, info, &ledger));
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
        directories: runs.into_iter().map(|run| run.directory).collect(),
        jobs,
        missing_shards,
        shortfalls,
    })
}

/// A merged directory stands for its copies of the shards.
fn read_runs(directories: &[PathBuf]) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for directory in directories {
        let info = RunInfo::read(directory)?;
        if info.merged_from.is_empty() {
            runs.push(Run {
                directory: directory.clone(),
                info,
            });
            continue;
        }
        for shard in &info.merged_from {
            let directory = directory.join(shard);
            let info = RunInfo::read(&directory)?;
            runs.push(Run { directory, info });
        }
    }
    Ok(runs)
}

fn describe_missing(missing_shards: &[u64], shard_count: u64) -> String {
    let names: Vec<String> = missing_shards
        .iter()
        .take(MAX_NAMED_SHARDS)
        .map(|index| format!("{index}/{shard_count}"))
        .collect();
    format!(
        "missing {}: {}",
        text::count(missing_shards.len(), "shard"),
        names.join(", ")
    )
}

fn describe_unfinished(directory: &Path, info: &RunInfo, ledger: &Ledger) -> String {
    let planned = match info.planned {
        Some(planned) => format!(" of {planned}"),
        None => String::new(),
    };
    let seeds: Vec<String> = RunDirectory::seeds_in_flight(directory)
        .iter()
        .map(u64::to_string)
        .collect();
    let in_flight = if seeds.is_empty() {
        String::new()
    } else {
        format!(", with seed {} in flight", seeds.join(", "))
    };
    format!(
        "the run in {} is incomplete: it ended early, after {}{planned} cases{in_flight}",
        directory.display(),
        ledger.progress.cases()
    )
}

/// The run that most of the others agree with. Of several such, the first.
fn most_usual(runs: &[Run]) -> Option<&Run> {
    let compared = &runs[..runs.len().min(MAX_COMPARED_RUNS)];
    let agreeing = |run: &&Run| {
        compared
            .iter()
            .filter(|other| run.info.differs_from(&other.info).is_none())
            .count()
    };
    compared.iter().rev().max_by_key(agreeing)
}

fn check_one_campaign(runs: &[Run]) -> Result<()> {
    let Some(usual) = most_usual(runs) else {
        return Ok(());
    };
    let mut strangers = Vec::new();
    for run in runs {
        if let Some(what) = run.info.differs_from(&usual.info) {
            strangers.push(format!(
                "{} is from another campaign than {}: it has a different {what}",
                run.directory.display(),
                usual.directory.display()
            ));
        }
    }
    if !strangers.is_empty() {
        reject!("{}", strangers.join("\n"));
    }
    let mut seen = std::collections::HashMap::new();
    for Run { directory, info } in runs {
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

/// Adds a shard's ledger, with its jobs numbered from `first_job` on.
fn join(merged: &mut Ledger, mut shard: Ledger, first_job: usize) {
    shard.progress.done = Ranges::default();
    for span in &mut shard.progress.spans {
        span.job += first_job;
    }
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
