//! `convfuzz report`

use super::args::{ToleranceArgs, values};
use super::{console, publish};
use crate::base::error::{Error, Result};
use crate::gate::Known;
use crate::report::Summary;
use crate::report::timeline::{self, Window};
use crate::store::{self, Record, RunDirectory, RunInfo, Wanted};
use crate::triage::reproduce::NewScripts;
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_MERGED: &str = "convfuzz.merged";

#[derive(clap::Args)]
pub struct Args {
    /// A run's directory, or those of a campaign's shards
    #[arg(value_name = "DIR", required = true)]
    directories: Vec<PathBuf>,
    /// Where the reports go [default: the run's own directory, or convfuzz.merged for several]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Accepted findings, of those that the run was given [default: all of those]
    #[arg(long, value_name = "FILE")]
    known: Option<PathBuf>,
    /// Only print what each job did when, as a Markdown table
    #[arg(long)]
    timeline: bool,
    /// In the timeline, also show start, generate, check and shrink
    #[arg(long, requires = "timeline")]
    harness: bool,
    /// The timeline's number of time steps
    #[arg(long, value_name = "N", default_value = "24", requires = "timeline", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    columns: u16,
    /// The length of a time step [default: about half a case]
    #[arg(long, value_name = "TIME", requires = "timeline", value_parser = values::duration)]
    step: Option<Duration>,
    #[command(flatten)]
    tolerances: ToleranceArgs,
}

pub fn run(args: &Args) -> Result<u8> {
    let known = args.known.as_deref().map(Known::read).transpose()?;
    let mut record = store::load(
        &args.directories,
        Wanted {
            every_shard: true,
            known: known.as_ref(),
        },
    )?;
    record.info.tolerances = args.tolerances.over(record.info.tolerances);
    if args.timeline {
        let window = Window {
            columns: args.columns.into(),
            step_seconds: args.step.map(|step| step.as_secs_f64()),
            with_harness: args.harness,
        };
        console::say(
            timeline::render(&record.ledger.progress.spans, record.jobs, &window).trim_end(),
        );
        return Ok(publish::status_of(&Summary::new(&record)));
    }
    let is_same = |one: &Path, other: &Path| {
        one.canonicalize()
            .is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
    };
    let directory = match (&args.directories[..], &args.out) {
        ([only], out) if out.as_ref().is_none_or(|out| is_same(out, only)) => {
            RunDirectory::lock(only)?
        }
        (_, out) => gather(out.as_deref().unwrap_or(DEFAULT_MERGED.as_ref()), &record)?,
    };
    publish::all(&directory, &record, (&args.directories, NewScripts::None))
}

/// A directory with copies of the shards' records, so that it opens without them.
fn gather(out: &Path, record: &Record) -> Result<RunDirectory> {
    let is_earlier_merge =
        RunDirectory::holds_run(out) && !RunInfo::read(out)?.merged_from.is_empty();
    if is_earlier_merge
        && !record
            .directories
            .iter()
            .any(|shard| shard.starts_with(out))
    {
        console::note(&format!(
            "moved the earlier report in {} to {}",
            out.display(),
            RunDirectory::set_aside(out)?.display()
        ));
    }
    RunDirectory::check_unused(out)?;
    let directory = RunDirectory::lock(out)?;
    let merged_from: Vec<PathBuf> = (1..=record.directories.len())
        .map(|number| format!("shards/{number}").into())
        .collect();
    for (shard, copy) in record.directories.iter().zip(&merged_from) {
        let copy = out.join(copy);
        std::fs::create_dir_all(&copy).map_err(|cause| Error::writing(&copy, cause))?;
        for name in ["run.json", "journal.jsonl", "in-flight.txt"]
            .into_iter()
            .filter(|name| shard.join(name).is_file())
        {
            std::fs::copy(shard.join(name), copy.join(name))
                .map_err(|cause| Error::writing(&copy, cause))?;
        }
    }
    directory
        .write_info(&RunInfo {
            merged_from,
            ..record.info.clone()
        })
        .map(|()| directory)
}
