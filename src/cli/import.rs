//! `convfuzz import`

use super::generate::{Format, Printer};
use super::{console, status};
use crate::base::error::Result;
use crate::base::text;
use crate::format::Importer;
use crate::target::{Program, TargetSpec};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// benchdnn problems, ONEDNN_VERBOSE or MIOpen logs, PopLibs command lines, or JSON; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// Print a case every time that it occurs
    #[arg(long)]
    keep_duplicates: bool,
    /// How to print the cases
    #[arg(long, default_value = "jsonl", ignore_case = true)]
    format: Format,
}

pub fn run(args: &Args) -> Result<u8> {
    let mut printer = Printer::new(args.format, TargetSpec::new(Program::Builtin))?;
    let mut print = |trial| printer.print(&trial);
    let mut importer = Importer::new(args.keep_duplicates, &mut print);
    args.files
        .iter()
        .try_for_each(|path| importer.read_path(path))?;
    let (counts, verdict) = (importer.counts(), importer.verdict(&args.files));
    let (read, duplicates) = (
        text::count(counts.read, "convolution"),
        text::count(counts.duplicates, "duplicate"),
    );
    let report = format!(
        "read {read}: kept {}, dropped {duplicates}",
        counts.read - counts.duplicates
    );
    printer.finish()?;
    console::note(&report);
    verdict.map(|()| status::GOOD)
}
