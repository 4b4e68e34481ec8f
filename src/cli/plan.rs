//! `convfuzz plan`

use super::args::values;
use super::{console, status};
use crate::base::error::{Result, reject};
use crate::base::text;
use crate::campaign::prediction::{Layout, MAX_SHARDS, Model, Strategy};
use crate::campaign::{self, Wanted};
use crate::report::timeline::{self, Window};
use crate::report::{self, duration};
use std::path::PathBuf;
use std::time::Duration;

const MAX_ROWS: usize = 2000;
const TIMELINE_COLUMNS: usize = 24;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
}

#[derive(clap::Args)]
pub struct Args {
    /// A recorded run, or its shards
    #[arg(value_name = "DIR", required = true)]
    directories: Vec<PathBuf>,
    /// Campaign sizes [default: the recorded one, and 10 and 100 times that]
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = values::count)]
    cases: Vec<u64>,
    /// Jobs on each shard [default: 1, 2, 4, … up to the cores]
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = clap::value_parser!(u64).range(1..=1024))]
    jobs: Vec<u64>,
    /// Machines [default: 1 and 4]
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = clap::value_parser!(u64).range(1..=MAX_SHARDS))]
    shards: Vec<u64>,
    /// How cases reach jobs [default: all three]
    #[arg(long, value_delimiter = ',')]
    strategy: Vec<Strategy>,
    /// The cores of each machine [default: as recorded]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    cores: Option<u16>,
    /// Say how many shards fit the cases into this time
    #[arg(long, value_name = "TIME", value_parser = values::duration, conflicts_with_all = ["shards", "strategy"])]
    fit: Option<Duration>,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// Draw the predicted timeline of the last row
    #[arg(long, conflicts_with = "format")]
    timeline: bool,
}

fn or_default<T: Clone>(given: &[T], default: &[T]) -> Vec<T> {
    if given.is_empty() { default } else { given }.to_vec()
}

pub fn run(args: &Args) -> Result<u8> {
    let record = campaign::load(&args.directories, Wanted::default())?;
    let model = Model::new(&record, args.cores.map(usize::from))?;
    let (recorded, cores) = (
        record.ledger.progress.cases(),
        args.cores
            .map_or(record.info.setting.machine.cores as u64, u64::from)
            .min(1024),
    );
    let is_single = args.fit.is_some() || args.timeline;
    let sizes = or_default(
        &args.cases,
        &[1, 10, 100].map(|times| recorded.saturating_mul(times))[..if is_single { 1 } else { 3 }],
    );
    let doubling: Vec<u64> = (0..=10)
        .map(|power| 1 << power)
        .filter(|&jobs| jobs <= cores.max(2))
        .collect();
    let (jobs, shards) = (
        or_default(&args.jobs, &doubling),
        or_default(&args.shards, if is_single { &[1] } else { &[1, 4] }),
    );
    if sizes.len() * jobs.len() * shards.len() > MAX_ROWS {
        reject!("the lists multiply to over {MAX_ROWS} rows");
    }
    let mut predictions = Vec::new();
    for (&cases, &shards, &jobs) in sizes.iter().flat_map(|cases| {
        shards
            .iter()
            .flat_map(|shards| jobs.iter().map(move |jobs| (cases, shards, jobs)))
            .collect::<Vec<_>>()
    }) {
        let Some(limit) = args.fit.map(|limit| limit.as_secs_f64()) else {
            predictions.extend(or_default(&args.strategy, &Strategy::ALL).into_iter().map(
                |strategy| {
                    model.predict(
                        Layout {
                            cases,
                            shards,
                            jobs,
                        },
                        strategy,
                    )
                },
            ));
            continue;
        };
        let fitting = model.shards_to_fit(cases, jobs, limit);
        let shards = fitting.as_ref().map_or(
            format!("more than {MAX_SHARDS} shards, if any number,"),
            |fitting| text::count(fitting.layout.shards, "shard"),
        );
        let line = format!(
            "{cases} cases in {} need {shards} of {}",
            duration(limit),
            text::count(jobs, "job")
        );
        if args.format == Format::Csv {
            console::note(&line)
        } else {
            console::say(&line)
        }
        predictions.extend(fitting);
    }
    console::print(&report::predictions::render(
        &predictions,
        args.format == Format::Csv,
    ))?;
    if let Some(last) = predictions.last().filter(|_| args.timeline) {
        let spans = model.schedule(last.layout, last.strategy);
        let length = spans.iter().map(|span| span.end).fold(0.0, f64::max) - spans[0].start;
        let window = Window {
            columns: TIMELINE_COLUMNS,
            step_seconds: Some(length / TIMELINE_COLUMNS as f64),
            with_harness: false,
        };
        console::print(&format!(
            "\n{}",
            timeline::render(
                &spans,
                (last.layout.shards * last.layout.jobs) as usize,
                &window
            )
        ))?;
    }
    Ok(status::GOOD)
}
