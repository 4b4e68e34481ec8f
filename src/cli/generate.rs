//! `convfuzz gen`

use super::args::{self, SelectionArgs, TargetArgs};
use super::{console, single, status};
use crate::base::error::{Error, Result, reject};
use crate::base::{interrupt, text};
use crate::builtin;
use crate::campaign::{Shard, Share};
use crate::case::{Case, Supports};
use crate::format::{benchdnn, miopen, native, poplibs};
use crate::sample::Trial;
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
    let (selection, list) = args
        .selection
        .resolve(has_binary, &args.target.binary_args, None)?;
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

    let (mut printer, began) = (Printer::new(args.format, spec)?, Instant::now());
    for index in (0..).map_while(|position| share.index(position)) {
        if sampler
            .selection
            .seconds
            .is_some_and(|limit| began.elapsed().as_secs_f64() >= limit)
        {
            break;
        }
        interrupt::check()?;
        printer.print(&sampler.trial(index)?)?;
    }
    printer.finish().map(|()| status::GOOD)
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
    binary: (String, BinaryOptions),
    out: BufWriter<io::StdoutLock<'static>>,
    printed: u64,
    skipped: u64,
}

impl Printer {
    pub fn new(format: Format, spec: TargetSpec) -> Result<Self> {
        let binary = match &spec.program {
            Program::Binary { path, options } => (path.clone(), BinaryOptions::clone(options)),
            _ => (
                "single_conv_layer".into(),
                args::BinaryArgs::default().options(false)?.0,
            ),
        };
        Ok(Self {
            format,
            spec,
            binary,
            out: BufWriter::with_capacity(1 << 16, io::stdout().lock()),
            printed: 0,
            skipped: 0,
        })
    }

    pub fn print(&mut self, trial: &Trial) -> Result<()> {
        self.write(trial).map_err(Error::printing)
    }

    fn write(&mut self, Trial { seed, name, cases }: &Trial) -> io::Result<()> {
        let lines: Vec<Option<String>> = match self.format {
            Format::Jsonl => {
                self.printed += 1;
                return cases.iter().try_for_each(|case| {
                    serde_json::to_writer(
                        &mut self.out,
                        &native::Line {
                            seed: *seed,
                            macs: case.macs(),
                            name: name.as_deref(),
                            case,
                        },
                    )?;
                    self.out.write_all(b"\n")
                });
            }
            Format::Table => {
                let header =
                    (self.printed == 0).then(|| format!("{:>14} {:>13}  case", "seed", "macs"));
                let name = name
                    .as_ref()
                    .map_or(String::new(), |name| format!("  # {name}"));
                header
                    .into_iter()
                    .chain(
                        cases
                            .iter()
                            .map(|case| format!("{seed:>14} {:>13}  {case}{name}", case.macs())),
                    )
                    .map(Some)
                    .collect()
            }
            Format::Poplibs => {
                let (path, options) = &self.binary;
                let command = |cases: &[Case]| {
                    single::command_line(
                        path,
                        &options.arguments(&self.spec, cases, Path::new("."), false),
                    )
                };
                options
                    .invocations(cases)
                    .map(|cases| {
                        cases
                            .iter()
                            .all(|case| poplibs::supports().allows(case))
                            .then(|| command(cases))
                    })
                    .collect()
            }
            Format::Benchdnn => cases
                .iter()
                .flat_map(each_pass)
                .map(|case| benchdnn::batch_line(&case, name.as_deref()))
                .collect(),
            Format::Miopen => cases
                .iter()
                .flat_map(each_pass)
                .map(|case| miopen::command(&case))
                .collect(),
        };
        for line in lines {
            *(if line.is_some() {
                &mut self.printed
            } else {
                &mut self.skipped
            }) += 1;
            line.iter()
                .try_for_each(|line| writeln!(self.out, "{line}"))?;
        }
        Ok(())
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
