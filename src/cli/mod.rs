//! The command line: one file per command, each turning flags into validated options.

mod accept;
mod args;
mod bisect;
mod console;
mod generate;
mod import;
mod layer;
mod plan;
mod progress;
mod publish;
mod replay;
mod report;
mod run;
mod same_target;
mod shrink;
mod single;
mod subject;
mod targets;
mod whole_model;

use crate::base::error::{Error, Result};
use crate::base::text;
use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

/// The exit statuses of every command but the single run, which gives its binary's.
mod status {
    pub const GOOD: u8 = 0;
    pub const FOUND: u8 = 1;
    pub const BAD_INPUT: u8 = 2;
    pub const UNTESTED: u8 = 3;
    /// What `git bisect run` takes for "skip this commit".
    pub const CANNOT_TELL: u8 = 125;
    pub const INTERRUPTED: u8 = 130;
}

const HELP_TEMPLATE: &str = "\
{about}

{usage-heading} {usage}

Commands:
{subcommands}

Examples:
  convfuzz run                            # a first campaign, on the built-in target
  convfuzz run --target torch --time 1m   # one minute on PyTorch
  convfuzz run --help                     # every flag of a command

With no command, it stands in for PopLibs' single_conv_layer_random.py and runs a conv binary once:
{options}
";

/// What `run -h` shows: the flags that the manual's four jobs need.
const EVERYDAY_FLAGS: [&str; 12] = [
    "target",
    "reference",
    "binary",
    "from",
    "target-opt",
    "cpu",
    "time",
    "cases",
    "seed",
    "only",
    "known",
    "out",
];

fn shorten_help(flag: clap::Arg) -> clap::Arg {
    let is_everyday = flag
        .get_long()
        .is_some_and(|name| EVERYDAY_FLAGS.contains(&name));
    flag.hide_short_help(!is_everyday)
}

/// A seeded convolution fuzzer that turns each failure into a tiny case that reproduces.
#[derive(Parser)]
#[command(
    name = "convfuzz",
    version,
    args_conflicts_with_subcommands = true,
    infer_long_args = true,
    args_override_self = true,
    allow_negative_numbers = true
)]
#[command(
    override_usage = "convfuzz <COMMAND> [FLAGS]",
    help_template = HELP_TEMPLATE,
    mut_args = |flag: clap::Arg| flag.help_heading(None::<&str>)
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    single: single::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run a campaign: test many cases, and turn failures into findings
    #[command(
        mut_args = shorten_help,
        after_help = "\
Examples:
  convfuzz run --target my_kernels.py:conv2d                  # a kernel
  convfuzz run --target onnxruntime --from model.onnx         # a model
  convfuzz run --target torch --time 10m --known known.json   # a library, every night
  convfuzz run --binary ./single_conv_layer --cases 500       # a PopLibs binary"
    )]
    Run(Box<run::Args>),
    /// Print the cases that run would try
    #[command(
        after_help = "Example:\n  convfuzz gen --seed 1 --cases 5 --only rank=2 --format table"
    )]
    Gen(Box<generate::Args>),
    /// Run a finding or a case file again
    #[command(
        after_help = "Example:\n  convfuzz replay convfuzz.out/findings/3fa9c1 --target onnxruntime"
    )]
    Replay(Box<replay::Args>),
    /// Shrink a failing case into a finding
    #[command(after_help = "Example:\n  convfuzz shrink case.json --target torch")]
    Shrink(Box<shrink::Args>),
    /// Name the releases in which a finding's bug came and went
    #[command(
        after_help = "Examples:\n  convfuzz bisect convfuzz.out/findings/3fa9c1 --from 1.12 --to 1.20\n  convfuzz bisect convfuzz.out/findings/3fa9c1 --pythons old/bin/python new/bin/python"
    )]
    Bisect(Box<bisect::Args>),
    /// Turn logs and other tools' problem files into cases
    #[command(
        after_help = "Example:\n  ONEDNN_VERBOSE=1 python model.py | convfuzz import > layers.jsonl"
    )]
    Import(import::Args),
    /// Write the reports of one run, or of several shards as one
    #[command(
        after_help = "Examples:\n  convfuzz report shard-* --out nightly\n  convfuzz report convfuzz.out --timeline"
    )]
    Report(report::Args),
    /// Add a run's findings to a file of known ones
    #[command(
        after_help = "Example:\n  convfuzz accept convfuzz.out --known known.json --reason 'reported upstream'"
    )]
    Accept(Box<accept::Args>),
    /// Predict a campaign's time and speedup from a recorded run
    #[command(after_help = "Example:\n  convfuzz plan convfuzz.out --cases 100M --jobs 8 --fit 2h")]
    Plan(plan::Args),
    /// Say which libraries are usable here, and how to get the others
    #[command(after_help = "Example:\n  convfuzz targets --python .venv/bin/python")]
    Targets(targets::Args),
    /// Run one layer on the built-in target, with PopLibs' flags
    #[command(disable_help_flag = true, override_help = crate::builtin::layer::HELP)]
    Layer(layer::Args),
    /// Print completions for a shell
    #[command(
        after_help = "Example:\n  convfuzz completions bash > ~/.local/share/bash-completion/completions/convfuzz"
    )]
    Completions { shell: clap_complete::Shell },
    /// The built-in implementation as a worker
    #[command(hide = true)]
    Worker,
}

fn dispatch(cli: Cli) -> Result<u8> {
    match cli.command {
        None => single::run(&cli.single),
        Some(Command::Run(args)) => run::run(*args),
        Some(Command::Gen(args)) => generate::run(&args),
        Some(Command::Replay(args)) => replay::run(&args),
        Some(Command::Shrink(args)) => shrink::run(&args),
        Some(Command::Bisect(args)) => bisect::run(&args),
        Some(Command::Import(args)) => import::run(&args),
        Some(Command::Report(args)) => report::run(&args),
        Some(Command::Accept(args)) => accept::run(&args),
        Some(Command::Plan(args)) => plan::run(&args),
        Some(Command::Targets(args)) => targets::run(&args),
        Some(Command::Layer(args)) => layer::run(&args),
        Some(Command::Worker) => layer::serve(),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "convfuzz", &mut script);
            console::print(&String::from_utf8_lossy(&script)).map(|()| status::GOOD)
        }
    }
}

/// Spares a single run the setting up of every command's flags.
#[derive(Parser)]
#[command(
    infer_long_args = true,
    args_override_self = true,
    allow_negative_numbers = true
)]
struct SingleRun {
    #[command(flatten)]
    single: single::Args,
}

fn parse() -> Cli {
    match SingleRun::try_parse() {
        Ok(SingleRun { single }) => Cli {
            command: None,
            single,
        },
        Err(_) => Cli::parse(),
    }
}

/// Runs the command that the arguments name.
pub fn main() -> ExitCode {
    ExitCode::from(dispatch(parse()).unwrap_or_else(|error| {
        let status = match error {
            Error::ClosedPipe => return status::GOOD,
            Error::Input(_) => status::BAD_INPUT,
            Error::Environment(_) | Error::OutOfTime => status::UNTESTED,
            Error::Interrupted => status::INTERRUPTED,
        };
        console::note(&format!("error: {}", text::printable(&error.to_string())));
        status
    }))
}
