//! `convfuzz plan`

use super::args::values;
use super::{console, status};
use crate::base::error::{Result, reject};
use crate::base::text;
use crate::campaign::prediction::{Layout, MAX_SHARDS, Model, Prediction, Strategy};
use crate::report::timeline::{self, Window};
use crate::report::{self, duration};
use crate::store::{self, Record, Wanted};
use std::path::PathBuf;
use std::time::Duration;

const MAX_ROWS: usize = 2000;
const MAX_JOBS: u64 = 1024;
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
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = clap::value_parser!(u64).range(1..=MAX_JOBS))]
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
    let record = store::load(&args.directories, Wanted::default())?;
    let model = Model::new(&record, args.cores.map(usize::from))?;
    let mut predictions = Vec::new();
    for layout in layouts(args, &record)? {
        if let Some(limit) = args.fit {
            predictions.extend(fit(&model, layout, limit, args.format));
        } else {
            for strategy in or_default(&args.strategy, &Strategy::ALL) {
                predictions.push(model.predict(layout, strategy));
            }
        }
    }
    console::print(&report::predictions::render(
        &predictions,
        args.format == Format::Csv,
    ))?;
    if args.timeline
        && let Some(last) = predictions.last()
    {
        console::print(&format!("\n{}", predicted_timeline(&model, last)))?;
    }
    Ok(status::GOOD)
}

/// Every combination of the numbers of cases, shards and jobs.
fn layouts(args: &Args, record: &Record) -> Result<Vec<Layout>> {
    let recorded = record.ledger.progress.cases();
    let mut default_sizes = vec![recorded];
    let mut default_shards = vec![1];
    if args.fit.is_none() && !args.timeline {
        default_sizes.extend([recorded.saturating_mul(10), recorded.saturating_mul(100)]);
        default_shards.push(4);
    }
    let cores = match args.cores {
        Some(cores) => u64::from(cores),
        None => record.info.setting.machine.cores as u64,
    };
    let most_jobs = cores.clamp(2, MAX_JOBS);
    let default_jobs: Vec<u64> = (0..=most_jobs.ilog2()).map(|power| 1 << power).collect();

    let sizes = or_default(&args.cases, &default_sizes);
    let shard_counts = or_default(&args.shards, &default_shards);
    let job_counts = or_default(&args.jobs, &default_jobs);
    if sizes.len() * job_counts.len() * shard_counts.len() > MAX_ROWS {
        reject!("the lists multiply to over {MAX_ROWS} rows");
    }
    let mut layouts = Vec::new();
    for &cases in &sizes {
        for &shards in &shard_counts {
            for &jobs in &job_counts {
                layouts.push(Layout {
                    cases,
                    shards,
                    jobs,
                });
            }
        }
    }
    Ok(layouts)
}

/// Says how many shards the layout's cases and jobs need in order to finish within `limit`.
fn fit(model: &Model, layout: Layout, limit: Duration, format: Format) -> Option<Prediction> {
    let Layout { cases, jobs, .. } = layout;
    let limit = limit.as_secs_f64();
    let fitting = model.shards_to_fit(cases, jobs, limit);
    let shards = match &fitting {
        Some(fitting) => text::count(fitting.layout.shards, "shard"),
        None => format!("more than {MAX_SHARDS} shards, if any number,"),
    };
    let line = format!(
        "{cases} cases in {} need {shards} of {}",
        duration(limit),
        text::count(jobs, "job")
    );
    match format {
        Format::Csv => console::note(&line),
        Format::Table => console::say(&line),
    }
    fitting
}

fn predicted_timeline(model: &Model, prediction: &Prediction) -> String {
    let layout = prediction.layout;
    let spans = model.schedule(layout, prediction.strategy);
    let length = spans.iter().map(|span| span.end).fold(0.0, f64::max) - spans[0].start;
    let window = Window {
        columns: TIMELINE_COLUMNS,
        step_seconds: Some(length / TIMELINE_COLUMNS as f64),
        with_harness: false,
    };
    timeline::render(&spans, (layout.shards * layout.jobs) as usize, &window)
}
