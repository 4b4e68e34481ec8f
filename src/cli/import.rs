//! `convfuzz import`

use super::generate::{Format, Printer};
use super::{console, status};
use crate::base::error::Result;
use crate::base::text;
use crate::case::Op;
use crate::format::{self, Importer, Listed, Notes};
use crate::sample::ModelOptions;
use crate::target::{Program, TargetSpec};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// ONNX or LiteRT models, PyTorch traces, logs of oneDNN, cuDNN or MIOpen, benchdnn or PopLibs commands, or JSON; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// Print a case every time that it occurs
    #[arg(long)]
    keep_duplicates: bool,
    /// Read benchdnn problems as transposed convolutions [default: if the file or its directory is named for deconv]
    #[arg(long)]
    deconv: bool,
    #[command(flatten)]
    models: ModelOptions,
    /// How to print the cases
    #[arg(long, default_value = "jsonl", ignore_case = true)]
    format: Format,
}

fn tell(notes: &Notes) {
    for note in notes.lines() {
        console::note(&format!("note: {note}"));
    }
}

/// Every distinct case in these files. It says what was left out or changed.
pub fn read_list(paths: &[PathBuf], models: &ModelOptions) -> Result<Listed> {
    let (list, notes) = format::read_list(paths, models)?;
    tell(&notes);
    Ok(list)
}

pub fn run(args: &Args) -> Result<u8> {
    let mut printer = Printer::new(args.format, TargetSpec::new(Program::Builtin))?;
    let mut print = |trial| printer.print(&trial);
    let models = args.format.reading(&args.models);
    let mut importer = Importer::new(args.keep_duplicates, &mut print).with_models(&models)?;
    if args.deconv {
        importer.default_op = Op::Transposed;
    }
    for path in &args.files {
        importer.read_path(path)?;
    }
    let counts = importer.counts();
    let verdict = importer.verdict(&args.files);
    tell(&counts.notes);
    let read = text::count(counts.read, "convolution");
    let duplicates = text::count(counts.duplicates, "duplicate");
    let report = format!(
        "read {read}: kept {}, dropped {duplicates}",
        counts.read - counts.duplicates
    );
    printer.finish()?;
    console::note(&report);
    verdict.map(|()| status::GOOD)
}
