//! `convfuzz gen`

use super::args::{self, SelectionArgs, TargetArgs};
use super::{console, single, status};
use crate::base::error::{Error, Result, reject};
use crate::base::{interrupt, text};
use crate::builtin;
use crate::case::{Case, Supports};
use crate::format::{benchdnn, miopen, native, poplibs};
use crate::sample::shard::{Shard, Share};
use crate::sample::{ModelOptions, Trial};
use crate::target::{self, BinaryOptions, Program, Scratch, TargetSpec};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Instant;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One line of JSON per case
    #[value(alias = "json")]
    Jsonl,
    /// For people
    Table,
    /// Command lines for single_conv_layer, or for --binary
    #[value(aliases = ["cmd", "command", "commands"])]
    Poplibs,
    /// A batch file for benchdnn --conv
    Benchdnn,
    /// MIOpenDriver command lines
    Miopen,
}

impl Format {
    /// Only JSON can say where a layer's weights are. Without them, equal layers share a line.
    pub fn reading(self, models: &ModelOptions) -> ModelOptions {
        ModelOptions {
            own_weights: models
                .own_weights
                .or(Some(false).filter(|_| self != Self::Jsonl)),
            ..models.clone()
        }
    }
}

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// Other tools' formats draw only what they can express
    #[arg(long, default_value = "jsonl", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    target: TargetArgs,
}

/// Only a worker has to be started to learn what it supports.
fn supports_of(spec: &TargetSpec) -> Result<Supports> {
    Ok(match &spec.program {
        Program::Builtin => builtin::supports(),
        Program::Binary { path, options } => options.identity(path).supports,
        _ => {
            interrupt::catch_signals()?;
            target::open(spec, &Scratch::new()?)?
                .identity()
                .supports
                .clone()
        }
    })
}

pub fn run(args: &Args) -> Result<u8> {
    let spec = args.target.spec()?;
    let has_binary = spec.binary_options().is_some();
    let mut selection = args.selection.clone();
    selection.models = args.format.reading(&selection.models);
    let (selection, listed) = selection.resolve(has_binary, &args.target.binary_args, None)?;
    let list = listed.trials;
    if args.selection.seed.is_none() && !selection.is_fixed_list() {
        console::note(&format!("seed {}", selection.seed));
    }
    let mut sampler = args::sampler(
        selection,
        list,
        supports_of(&spec)?,
        has_binary || args.format == Format::Poplibs,
    )?;
    sampler.bounds.expressible = match args.format {
        Format::Jsonl | Format::Table => None,
        Format::Poplibs => Some(|case| poplibs::supports().allows(case)),
        Format::Benchdnn => Some(|case| each_pass(case).all(|case| benchdnn::expresses(&case))),
        Format::Miopen => Some(|case| each_pass(case).all(|case| miopen::expresses(&case))),
    };
    let sampler = sampler.checked()?;
    let share = Share::new(&sampler, args.selection.shard.unwrap_or(Shard::WHOLE))?;

    let mut printer = Printer::new(args.format, spec)?;
    let began = Instant::now();
    for index in (0..).map_while(|position| share.index(position)) {
        if let Some(limit) = sampler.selection.seconds
            && began.elapsed().as_secs_f64() >= limit
        {
            break;
        }
        interrupt::check()?;
        printer.print(&sampler.trial_before_patterns(index)?)?;
    }
    printer.finish()?;
    Ok(status::GOOD)
}

/// A whole PopLibs layer as other tools would have it.
fn each_pass(case: &Case) -> impl Iterator<Item = Case> {
    case.passes().iter().map(|&pass| Case {
        plan: None,
        partials: case.partials.filter(|_| !case.all_passes),
        ..case.in_pass(pass)
    })
}

pub struct Printer {
    format: Format,
    spec: TargetSpec,
    binary_path: String,
    binary_options: BinaryOptions,
    out: BufWriter<io::StdoutLock<'static>>,
    printed: u64,
    skipped: u64,
}

impl Printer {
    pub fn new(format: Format, spec: TargetSpec) -> Result<Self> {
        let (binary_path, binary_options) = match &spec.program {
            Program::Binary { path, options } => (path.clone(), BinaryOptions::clone(options)),
            _ => (
                "single_conv_layer".into(),
                args::BinaryArgs::default().options(false)?.0,
            ),
        };
        Ok(Self {
            format,
            spec,
            binary_path,
            binary_options,
            out: BufWriter::with_capacity(1 << 16, io::stdout().lock()),
            printed: 0,
            skipped: 0,
        })
    }

    pub fn print(&mut self, trial: &Trial) -> Result<()> {
        self.write(trial).map_err(Error::printing)
    }

    fn write(&mut self, trial: &Trial) -> io::Result<()> {
        let name = trial.name.as_deref();
        match self.format {
            Format::Jsonl => self.write_json(trial)?,
            Format::Table => self.write_table_rows(trial)?,
            Format::Poplibs => {
                for cases in self.binary_options.invocations(&trial.cases) {
                    self.write_or_skip(self.poplibs_command(cases))?;
                }
            }
            Format::Benchdnn => {
                for case in trial.cases.iter().flat_map(each_pass) {
                    self.write_or_skip(benchdnn::batch_line(&case, name))?;
                }
            }
            Format::Miopen => {
                for case in trial.cases.iter().flat_map(each_pass) {
                    self.write_or_skip(miopen::command(&case))?;
                }
            }
        }
        Ok(())
    }

    fn write_json(&mut self, trial: &Trial) -> io::Result<()> {
        self.printed += 1;
        for case in &trial.cases {
            let line = native::Line {
                seed: trial.seed,
                macs: case.macs(),
                name: trial.name.as_deref(),
                case,
            };
            if trial.leaves_data_open {
                serde_json::to_writer(&mut self.out, &line.without_data())?;
            } else {
                serde_json::to_writer(&mut self.out, &line)?;
            }
            self.out.write_all(b"\n")?;
        }
        Ok(())
    }

    fn write_table_rows(&mut self, trial: &Trial) -> io::Result<()> {
        let Trial {
            seed, name, cases, ..
        } = trial;
        if self.printed == 0 {
            self.write_line(&format!("{:>14} {:>13}  case", "seed", "macs"))?;
        }
        let comment = match name {
            Some(name) => format!("  # {name}"),
            None => String::new(),
        };
        for case in cases {
            self.write_line(&format!("{seed:>14} {:>13}  {case}{comment}", case.macs()))?;
        }
        Ok(())
    }

    fn poplibs_command(&self, cases: &[Case]) -> Option<String> {
        if !cases.iter().all(|case| poplibs::supports().allows(case)) {
            return None;
        }
        let arguments = self
            .binary_options
            .arguments(&self.spec, cases, Path::new("."), false);
        Some(single::command_line(&self.binary_path, &arguments))
    }

    /// `None` stands for a case that the format cannot express.
    fn write_or_skip(&mut self, line: Option<String>) -> io::Result<()> {
        match line {
            Some(line) => self.write_line(&line)?,
            None => self.skipped += 1,
        }
        Ok(())
    }

    fn write_line(&mut self, line: &str) -> io::Result<()> {
        self.printed += 1;
        writeln!(self.out, "{line}")
    }

    pub fn finish(mut self) -> Result<()> {
        self.out.flush().map_err(Error::printing)?;
        match (self.printed, self.skipped) {
            (_, 0) => {}
            (0, _) => reject!("the format can express none of the cases"),
            (_, skipped) => console::warn(&format!(
                "left out {} that the format cannot express",
                text::count(skipped, "case")
            )),
        }
        Ok(())
    }
}
