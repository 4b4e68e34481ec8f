//! `convfuzz run`

use super::args::{self, SelectionArgs, TargetArgs};
use super::progress::Display;
use super::publish::Scripts;
use super::{console, publish};
use crate::base::error::{Error, Result, reject};
use crate::base::{interrupt, machine, text};
use crate::campaign::{self, Campaign, Event, RunDirectory, RunInfo, Shard, Share};
use crate::case::Supports;
use crate::sample::{Sampler, Selection, Space};
use crate::target::{self, Scratch, TargetSpec};
use crate::triage::known;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

const DEFAULT_OUT: &str = "convfuzz.out";

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// Cases to run at once [default: the number of cores]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Where the results go [default: convfuzz.out, whose earlier run is moved aside]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Finish the run in --out, or start it if there is none
    #[arg(long)]
    resume: bool,
    /// Accepted findings, which do not fail the run
    #[arg(long, value_name = "FILE")]
    known: Option<PathBuf>,
    /// Stop after this many distinct new findings
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_findings: Option<u32>,
    /// How many cases the moving averages cover [default: 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    window: Option<u32>,
    /// Put each seed on disk before it runs, for a target that can take the machine down
    #[arg(long)]
    sync: bool,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(mut args: Args) -> Result<u8> {
    let began = Instant::now();
    let out = args.out.clone().unwrap_or(DEFAULT_OUT.into());
    let earlier = (args.resume && RunDirectory::holds_run(&out))
        .then(|| RunInfo::read(&out))
        .transpose()?;
    let spec = match &earlier {
        Some(earlier) if !earlier.merged_from.is_empty() => {
            reject!(
                "{} holds merged shards; resume each shard in its own directory",
                out.display()
            )
        }
        Some(earlier) if !args.target.names_a_target() => {
            args.target.adjust(earlier.setting.target.clone())?
        }
        _ => args.target.spec()?,
    };
    if let Some(earlier) = earlier.as_ref().filter(|_| args.selection.is_blank()) {
        args.selection = SelectionArgs::of_stored(&earlier.selection, earlier.shard);
        args.target.binary_args.device_type = earlier
            .selection
            .classic
            .with_quarter
            .then(|| "Sim21".into());
    }
    let has_binary = spec.binary_options().is_some();
    let (selection, list) = args.selection.resolve(
        has_binary,
        &args.target.binary_args,
        earlier.as_ref().map(|earlier| earlier.selection.seed),
    )?;
    let known = args
        .known
        .as_deref()
        .map(known::read)
        .transpose()?
        .or(earlier.as_ref().map(|earlier| earlier.known.clone()));
    // Mistakes in the flags come out before a slow library is loaded.
    Sampler::new(selection.clone(), Supports::everything(), Vec::new())?;
    let moves_aside = earlier.is_none() && args.out.is_none() && RunDirectory::holds_run(&out);
    if earlier.is_none() && !moves_aside {
        RunDirectory::check_unused(&out)?;
    }
    announce(&args, &selection, &spec);

    interrupt::catch_signals()?;
    let scratch = Scratch::new()?;
    let first_target = target::open(&spec, &scratch)?;
    let identity = first_target.identity().clone();
    let sampler = args::sampler(
        selection.clone(),
        list,
        identity.supports.clone(),
        has_binary,
    )?
    .checked()?;
    let shard = args.selection.shard.unwrap_or(Shard::WHOLE);
    let share = Share::new(&sampler, shard)?;
    let default_jobs = if selection.huge { 1 } else { machine::cores() };
    let info = RunInfo {
        version: RunInfo::VERSION,
        convfuzz: env!("CARGO_PKG_VERSION").into(),
        started: earlier.as_ref().map_or_else(
            || humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            |earlier| earlier.started.clone(),
        ),
        selection,
        shard,
        planned: share.count(),
        jobs: args.jobs.map_or(default_jobs, usize::from).min(
            share
                .count()
                .map_or(usize::MAX, |count| count.max(1) as usize),
        ),
        window: args
            .window
            .map(|window| window as usize)
            .or(earlier.as_ref().map(|earlier| earlier.window))
            .unwrap_or(5),
        command: console::program_name(),
        setting: publish::setting(spec, identity),
        known: known.unwrap_or_default(),
        merged_from: Vec::new(),
    };
    let directory = claim(&out, &info, earlier.as_ref(), moves_aside)?;
    let max_findings = args.max_findings.map(|most| most as usize);
    let campaign = Campaign {
        info: &info,
        sampler: &sampler,
        share: &share,
        scratch: &scratch,
        directory: &directory,
        max_findings,
        syncs: args.sync,
        began,
    };

    let mut display = Display::new(&info);
    let outcome = std::thread::scope(|scope| {
        let (to_writer, unwritten) = std::sync::mpsc::channel();
        // Trying a script takes seconds, which the jobs must not wait for.
        scope.spawn(|| {
            for finding in unwritten {
                // The reports write it again, and say what went wrong.
                _ = publish::finding(&out, &finding, &info, Scripts::FromTarget);
            }
        });
        campaign.run(first_target, &mut |event| match event {
            Event::Progress(ledger) => {
                display.update(ledger);
                Ok(())
            }
            Event::Finding { finding, is_first } => {
                if is_first {
                    display.found(finding);
                }
                _ = to_writer.send(finding.clone());
                Ok(())
            }
        })
    });
    drop(display);
    let published = campaign::load(std::slice::from_ref(&out), false)
        .and_then(|record| publish::all(&directory, &record, Scripts::FromTarget));
    match (outcome, published) {
        (Err(Error::Interrupted), _) => {
            console::note("continue with the same command and --resume");
            Err(Error::Interrupted)
        }
        (outcome, published) => outcome.and(published),
    }
}

fn announce(args: &Args, selection: &Selection, spec: &TargetSpec) {
    let source = match (selection.from.is_empty(), selection.space) {
        (true, space) => format!("the {} space", space.name()),
        (false, _) => text::list(
            &selection
                .from
                .iter()
                .map(|path| path.display().to_string())
                .collect::<Vec<_>>(),
        ),
    };
    let seed = if selection.is_fixed_list() {
        String::new()
    } else {
        format!("seed {}, ", selection.seed)
    };
    let is_default = !args.target.names_a_target() && !args.resume;
    let advice = if is_default {
        " (the default; `convfuzz targets` lists real libraries)"
    } else {
        ""
    };
    console::say(&text::printable(&format!(
        "{seed}cases from {source}, on {}{advice}",
        spec.describe()
    )));
    if spec.binary_options().is_some_and(|options| !options.json)
        && selection.space == Space::Classic
    {
        args.target
            .binary_args
            .warn_of_repeated_flags(&selection.classic);
    }
}

fn claim(
    out: &Path,
    info: &RunInfo,
    earlier: Option<&RunInfo>,
    moves_aside: bool,
) -> Result<RunDirectory> {
    if moves_aside {
        console::note(&format!(
            "moved the earlier run in {} to {}",
            out.display(),
            RunDirectory::set_aside(out)?.display()
        ));
    }
    let directory = RunDirectory::lock(out)?;
    match earlier {
        Some(earlier) if earlier.selection.space_version != info.selection.space_version => {
            reject!(
                "{} was drawn by convfuzz {}, whose seeds give other cases; finish it with that version",
                out.display(),
                earlier.convfuzz
            )
        }
        Some(earlier) => {
            if let Some(what) = info
                .differs_from(earlier)
                .or((info.shard != earlier.shard).then_some("shard"))
            {
                reject!(
                    "cannot resume {}: it has a different {what}; repeat its flags, or give only --resume and --out",
                    out.display()
                );
            }
        }
        None if RunDirectory::holds_run(out) => {
            reject!(
                "another run has just taken {}; choose another --out",
                out.display()
            )
        }
        None => {}
    }
    directory.write_info(info).map(|()| directory)
}
