//! `convfuzz run`

use super::args::{SelectionArgs, TargetArgs, ToleranceArgs, values};
use super::progress::Display;
use super::{console, publish, same_target, whole_model};
use crate::base::error::{Error, Result, reject};
use crate::base::machine;
use crate::base::{interrupt, text};
use crate::campaign::{Campaign, Event, Options, Pacing};
use crate::case::Supports;
use crate::format::Listed;
use crate::gate::Known;
use crate::model::{self, Runner};
use crate::sample::shard::Shard;
use crate::sample::{Sampler, Selection, Space};
use crate::store::{self, Record, RunDirectory, RunInfo, Wanted};
use crate::target::{self, Scratch, Sources, TargetSpec, Tester};
use crate::triage::Finding;
use crate::triage::reproduce::NewScripts;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

const DEFAULT_OUT: &str = "convfuzz.out";

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// Cases to run at once [default: the number of cores, and at most 4 on a GPU]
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
    /// The most of the time that goes to examining failures while there are cases to run [default: 50%]
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    triage_share: Option<f64>,
    /// Go on examining failures and writing their scripts when --time is up
    #[arg(long)]
    finish_triage: bool,
    /// With only --time: skip no seed to avoid an understood bug, or to reach rare kernels
    #[arg(long)]
    every_seed: bool,
    /// How many cases the moving averages cover [default: 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    window: Option<u32>,
    /// Put each seed on disk before it runs, for a target that can take the machine down
    #[arg(long)]
    sync: bool,
    #[command(flatten)]
    tolerances: ToleranceArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(mut args: Args) -> Result<u8> {
    let out = args.out.clone().unwrap_or(DEFAULT_OUT.into());
    let earlier = if args.resume && RunDirectory::holds_run(&out) {
        Some(RunInfo::read(&out)?)
    } else {
        None
    };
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
    if let Some(earlier) = &earlier
        && args.selection.is_blank()
    {
        args.selection = SelectionArgs::of_stored(&earlier.selection, earlier.shard);
        args.target.binary_args.device_type = earlier
            .selection
            .classic
            .with_quarter
            .then(|| "Sim21".into());
    }
    let (mut options, mut listed) = options(&args, &spec, earlier.as_ref())?;
    // Mistakes in the flags come out before a slow library is loaded.
    Sampler::new(
        options.selection.clone(),
        Supports::everything(),
        Vec::new(),
    )?;
    let moves_aside = earlier.is_none() && args.out.is_none() && RunDirectory::holds_run(&out);
    if earlier.is_none() && !moves_aside {
        RunDirectory::check_unused(&out)?;
    }
    announce(&args, &options.selection, &spec);

    interrupt::catch_signals()?;
    let scratch = Scratch::new()?;
    let first_tester = target::open(&spec, &scratch)?;
    let description = &first_tester.identity().description;
    if !description.is_empty() {
        console::say(description);
    }
    let (supports, seed) = (&first_tester.identity().supports, options.selection.seed);
    // A mutated layer is no longer the model's.
    let models = match options.selection.is_fixed_list() {
        true => model::prepare(&mut listed, supports, seed),
        false => Vec::new(),
    };
    options.list = listed.trials;
    let mut campaign = Campaign::new(
        options,
        publish::setting(spec, first_tester.identity().clone()),
    )?;
    campaign.info.models = models;
    campaign.info.sources = Sources::of(&campaign.info.setting.target, &scratch);
    if let Some(earlier) = &earlier {
        campaign.info.started.clone_from(&earlier.started);
    }
    let directory = claim(&out, &campaign.info, earlier.as_ref(), moves_aside)?;
    let runner = Runner {
        spec: &campaign.info.setting.target,
        supports: &campaign.info.setting.identity.supports,
        scratch: &scratch,
        seed,
    };
    let (mut outcome, wholes) = std::thread::scope(|scope| {
        let run_each = || whole_model::run_each(&runner, &listed.models, &campaign.info.models);
        let wholes = scope.spawn(run_each);
        let outcome = watch(&campaign, &directory, first_tester, &scratch);
        (outcome, wholes.join().expect("it does not panic"))
    });
    let mut record = store::load(std::slice::from_ref(&out), Wanted::default());
    if let (Ok(()), Ok(record), [_, ..]) = (&outcome, &mut record, &campaign.info.models[..]) {
        outcome = wholes.and_then(|wholes| {
            record.info.models = wholes;
            whole_model::look_in_place(&runner, &listed.models, record)?;
            directory.write_info(&record.info)
        });
    }
    let scripts_end = campaign.scripts_end();
    let is_unfinished = scripts_end.is_some() && record.as_ref().is_ok_and(has_unexamined_findings);
    let published = record.and_then(|record| {
        publish::all(
            &directory,
            &record,
            (&[], NewScripts::TriedUntil(scripts_end)),
        )
    });
    let is_late = scripts_end.is_some_and(|end| Instant::now() >= end);
    if outcome == Err(Error::Interrupted) {
        console::note("continue with the same command and --resume");
    } else if is_late || is_unfinished {
        console::note("the time ran out; the same command with --resume finishes what is left");
    }
    outcome.and(published)
}

fn has_unexamined_findings(record: &Record) -> bool {
    record
        .ledger
        .catalog
        .findings()
        .iter()
        .any(|finding| !finding.is_examined())
}

fn check_memory_for_huge(selection: &Selection) -> Result<()> {
    // The harness holds the tensors and shares a copy, and the target has another.
    const COPIES: u64 = 3;
    let needed = selection.max_bytes().saturating_mul(COPIES);
    match machine::available_memory() {
        Some(available) if available < needed => Err(Error::Environment(format!(
            "--huge needs up to {} GiB of memory, and {} GiB are available; it takes {COPIES} times --memory-budget",
            needed >> 30,
            available >> 30
        ))),
        _ => Ok(()),
    }
}

/// What the flags leave open is taken from the run that is resumed, or else has its default.
fn options(args: &Args, spec: &TargetSpec, earlier: Option<&RunInfo>) -> Result<(Options, Listed)> {
    let has_binary = spec.binary_options().is_some();
    let earlier_seed = earlier.map(|earlier| earlier.selection.seed);
    let (selection, listed) =
        args.selection
            .resolve(has_binary, &args.target.binary_args, earlier_seed)?;
    if selection.huge {
        check_memory_for_huge(&selection)?;
    }
    let mut options = Options::new(selection);
    if let Some(earlier) = earlier {
        options.window = earlier.window;
        options.known.clone_from(&earlier.known);
        options.tolerances = earlier.tolerances;
    }
    if let Some(path) = &args.known {
        options.known = Some(Known::read(path)?);
    }
    let options = Options {
        shard: args.selection.shard.unwrap_or(Shard::WHOLE),
        jobs: args.jobs.map(usize::from),
        window: args.window.map_or(options.window, |window| window as usize),
        tolerances: args.tolerances.over(options.tolerances),
        max_findings: args.max_findings.map(|most| most as usize),
        pacing: Pacing {
            triage_share: args.triage_share.unwrap_or(options.pacing.triage_share),
            finishes_triage: args.finish_triage,
            steers: !args.every_seed,
        },
        syncs: args.sync,
        command: console::program_name(),
        ..options
    };
    Ok((options, listed))
}

/// Runs the campaign, showing its progress and writing each finding as it comes.
fn watch(
    campaign: &Campaign,
    directory: &RunDirectory,
    first_tester: Tester,
    scratch: &Scratch,
) -> Result<()> {
    let info = &campaign.info;
    let mut display = Display::new(info);
    let open_another = || target::open(&info.setting.target, scratch);
    std::thread::scope(|scope| {
        let (to_writer, unwritten) = std::sync::mpsc::channel::<Finding>();
        scope.spawn(|| write_as_they_come(campaign, directory, unwritten));
        campaign.run(directory, first_tester, &open_another, &mut |event| {
            match event {
                Event::Progress(ledger, activities) => display.update(ledger, activities),
                Event::Finding { finding, is_first } => {
                    if is_first {
                        display.found(finding);
                    }
                    _ = to_writer.send(finding.clone());
                }
            }
            Ok(())
        })
    })
}

/// Making a script takes seconds of a core, so that waits until no finding has come for a while.
fn write_as_they_come(campaign: &Campaign, directory: &RunDirectory, unwritten: Receiver<Finding>) {
    const QUIET_TIME: Duration = Duration::from_secs(60);
    let info = &campaign.info;
    let write = |findings: &[Finding], new| {
        let findings = findings
            .iter()
            .map(|it| (it, info.command_for(it, it.seed)));
        // The reports write them again, and say what went wrong.
        _ = publish::findings(&directory.path, findings, &info.setting, (&[], new));
    };
    let mut without_script: Vec<Finding> = Vec::new();
    loop {
        match unwritten.recv_timeout(QUIET_TIME) {
            Ok(finding) => {
                write(std::slice::from_ref(&finding), NewScripts::None);
                without_script.retain(|it| it.id != finding.id);
                without_script.push(finding);
            }
            Err(RecvTimeoutError::Timeout) => write(
                &std::mem::take(&mut without_script),
                NewScripts::TriedUntil(campaign.scripts_end()),
            ),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn announce(args: &Args, selection: &Selection, spec: &TargetSpec) {
    let source = if selection.from.is_empty() && spec.has_reference() {
        "the reference".into()
    } else if selection.from.is_empty() {
        format!("the {} space", selection.space.name())
    } else {
        let files: Vec<String> = selection
            .from
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        text::list(&files)
    };
    let seed = if selection.is_fixed_list() && selection.seed == 0 {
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

/// Locks the run's directory, and checks that it is free or holds the run that is resumed.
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
            same_target::check(info, earlier, out)?;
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
    Ok(directory)
}
