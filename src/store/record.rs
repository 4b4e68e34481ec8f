//! Reads one run, or joins the shards of a campaign.

use super::filing::{self, Filed};
use super::{Ledger, Ranges, RunDirectory, RunInfo, Tally};
use crate::base::error::{Result, reject};
use crate::base::text;
use crate::gate::{EntryState, Known};
use crate::sample::GivenShape;
use crate::target::{GuardPages, Loss, Tested};
use crate::triage::Ordinary;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const MAX_NAMED_SHARDS: usize = 50;
/// Finding the commonest campaign compares every pair of runs, so only this many take part.
const MAX_COMPARED_RUNS: usize = 64;

/// All that a report is made from.
pub struct Record {
    /// That of the first shard.
    pub info: RunInfo,
    pub ledger: Ledger,
    /// By the finding's id.
    pub tallies: BTreeMap<String, Tally>,
    /// The cases whose failures the journals have.
    pub failed_cases: u64,
    pub directories: Vec<PathBuf>,
    pub jobs: usize,
    pub missing_shards: Vec<u64>,
    /// Why the results are not those of the whole campaign.
    pub shortfalls: Vec<String>,
}

impl Record {
    pub fn failures_of(&self, id: &str) -> u64 {
        self.tallies.get(id).map_or(0, |tally| tally.count)
    }

    /// The failures that there is reason to blame on the machine.
    pub fn excused(&self) -> u64 {
        let findings = self.ledger.catalog.findings().iter();
        let excused = findings.filter(|finding| finding.is_the_machine());
        excused.map(|finding| self.failures_of(&finding.id)).sum()
    }

    /// Whether guard pages were asked for, and no case had them. Version 1 did not count those.
    pub fn lacks_guard_pages(&self) -> bool {
        let progress = &self.ledger.progress;
        self.info.setting.target.guard_pages() != GuardPages::Off
            && self.info.version > 1
            && progress.passed > 0
            && progress.guarded == 0
    }

    pub fn tested(&self) -> Tested {
        let setting = &self.info.setting;
        let has_guard_pages =
            setting.target.guard_pages() != GuardPages::Off && !self.lacks_guard_pages();
        let calls = &self.ledger.progress.calls;
        let mut tested = Tested::new(&setting.target, &setting.identity, calls, has_guard_pages);
        if let (Some(limits), Some(GivenShape::LeftOut(_))) = (&mut tested.limits, &self.info.given)
        {
            limits.push("the given shape is left out".into());
        }
        tested
    }

    pub fn losses_since(&self, earlier: &Tested) -> Vec<Loss> {
        let identity = &self.info.setting.identity;
        earlier.losses(&self.tested(), identity, &self.ledger.progress.calls)
    }
}

#[derive(Default)]
pub struct Wanted<'a> {
    /// False for a shard's own report.
    pub every_shard: bool,
    /// The known findings to judge by, in place of those that the run was given.
    pub known: Option<&'a Known>,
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
    if let Some(known) = wanted
        .known
        .cloned()
        .or_else(|| runs.first()?.info.known.clone())
    {
        for run in &mut runs {
            judge_by(run, &known)?;
        }
    }
    let Some(first) = runs.first().map(|run| &run.info) else {
        reject!("name the directory of a run")
    };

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

    let mut record = Record {
        info: first.clone(),
        ledger: Ledger {
            finished: true,
            ..Ledger::default()
        },
        tallies: BTreeMap::new(),
        failed_cases: 0,
        directories: Vec::new(),
        jobs: 0,
        missing_shards,
        shortfalls,
    };
    let ordinary = Ordinary::on(&record.info.setting.identity.supports);
    for Run { directory, info } in runs {
        let filed = filing::read(&directory, &info)?;
        if !filed.ledger.finished {
            let shortfall = describe_unfinished(&directory, &info, &filed.ledger);
            record.shortfalls.push(shortfall);
        }
        join(&mut record, filed, &ordinary);
        record.jobs += info.jobs;
        for (merged, model) in record.info.models.iter_mut().zip(info.models) {
            merged.absorb(model);
        }
        record.directories.push(directory);
    }
    Ok(record)
}

/// An entry covers failures only while its evidence holds, which only a run can find out.
fn judge_by(run: &mut Run, known: &Known) -> Result<()> {
    let identity = &run.info.setting.identity;
    known.check_target(identity)?;
    for entry in known.findings.iter().filter(|it| it.applies_to(identity)) {
        let given = run.info.entry(&entry.id);
        if !entry.witnesses.is_empty() && !given.is_some_and(|it| it.has_evidence_of(entry)) {
            let directory = run.directory.display();
            reject!(
                "the run in {directory} was not given the known finding {}, so its evidence was never checked; give --known to `convfuzz run --resume --out {directory}`",
                entry.id
            );
        }
    }
    run.info.known = Some(known.clone());
    Ok(())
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

/// Adds a shard, with its jobs numbered after those that the record has.
fn join(record: &mut Record, filed: Filed, ordinary: &Ordinary) {
    let (merged, mut shard) = (&mut record.ledger, filed.ledger);
    shard.progress.done = Ranges::default();
    for span in &mut shard.progress.spans {
        span.job += record.jobs;
    }
    let averages = shard.progress.averages.into_iter();
    shard.progress.averages = averages.map(|(job, it)| (job + record.jobs, it)).collect();
    merged.progress.absorb(&shard.progress);
    merged.finished &= shard.finished;
    record.failed_cases += filed.failed_cases;
    for mut finding in std::mem::take(shard.catalog.findings_mut()) {
        let tally = filed.tallies.get(&finding.id).cloned();
        let holder = merged.catalog.get(&finding.id);
        let is_free = holder.is_none_or(|it| it.accepted.is_some() && finding.accepted.is_some());
        // Within one run, the ids that were announced stay as they are.
        let id = if is_free && (record.jobs == 0 || finding.accepted.is_some()) {
            merged.catalog.restore(finding.clone());
            finding.id
        } else {
            // One shard's known finding must not make another's new one green.
            finding.accepted = None;
            merged.catalog.add(finding, ordinary).id.clone()
        };
        if let Some(tally) = tally {
            tally.add_to(&mut record.tallies, &id);
        }
    }
    for (id, tally) in std::mem::take(&mut record.tallies) {
        let survivor = merged.catalog.get(&id).map_or(&id, |finding| &finding.id);
        tally.add_to(&mut record.tallies, survivor);
    }
    for check in shard.checks {
        // Machines differ, and an entry is fixed only if it is on all of them.
        match merged.checks.iter_mut().find(|it| it.id == check.id) {
            None => merged.checks.push(check),
            Some(present) if present.broken.is_empty() && check.state != EntryState::Fixed => {
                *present = check
            }
            Some(_) => {}
        }
    }
}
