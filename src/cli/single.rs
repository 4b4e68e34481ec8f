//! `convfuzz` without a command: one run, with the script's flags, output and exit statuses.

use super::args::{BinaryArgs, DrawArgs, target_options, values, warn_of_empty_fault};
use super::{console, status};
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::base::{interrupt, shell};
use crate::case::Case;
use crate::oracle::expect::{self, Evidence};
use crate::target::{LOG_LIMIT_FOR_RULES, Program, Scratch, Streams, TargetSpec};
use num_bigint::BigUint;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// As `timeout` from coreutils has it.
const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
pub struct Args {
    /// The program to start, looked up on PATH, or the word builtin
    #[arg(
        long,
        value_name = "PATH",
        default_value = "single_conv_layer",
        alias = "b"
    )]
    binary: String,
    /// Any integer
    #[arg(long, value_name = "N", default_value = "42", value_parser = values::any_seed)]
    seed: BigUint,
    /// Print the command, and start nothing
    #[arg(long)]
    dummy: bool,
    /// Passed to the binary as --KEY=VALUE
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_value)]
    target_opt: Vec<(String, String)>,
    /// Plant a bug in the built-in binary; `convfuzz layer --fault list` names them
    #[arg(long, value_name = "NAME")]
    fault: Vec<String>,
    /// Rules on the binary's log, or on a JSON file that it writes
    #[arg(long, value_name = "FILE")]
    expect: Vec<PathBuf>,
    /// Stop the binary after this long [default: never]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// The most memory that the binary may allocate, such as 4G
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    memory_limit: Option<u64>,
    /// Leave the binary's heap unpoisoned
    #[arg(long)]
    no_poison: bool,
    #[command(flatten)]
    draw: DrawArgs,
    #[command(flatten)]
    passed_on: BinaryArgs,
}

pub fn run(args: &Args) -> Result<u8> {
    let (options, rules) = args
        .passed_on
        .options(args.passed_on.ci_test && !args.dummy)?;
    let mut spec = TargetSpec {
        options: target_options(&args.target_opt, &args.fault),
        memory_limit: args.memory_limit,
        poisons_heap: !args.no_poison,
        rules,
        ..TargetSpec::new(Program::Binary {
            path: args.binary.clone(),
            options: options.clone().into(),
        })
    };
    for path in &args.expect {
        spec.add_rules(&path.to_string_lossy(), expect::read_rules(path)?)?;
    }
    spec.conceal_secrets();
    warn_of_empty_fault(&args.fault);
    let classic = args.draw.options(&args.passed_on);
    let cases = classic.draw(&args.seed, &|_| true)?;
    args.passed_on.warn_of_repeated_flags(&classic);

    let scratch = if args.expect.is_empty() || args.dummy {
        None
    } else {
        Some(Scratch::new()?)
    };
    let own_artifacts = scratch.as_ref().map(Scratch::directory).transpose()?;
    let artifacts = own_artifacts.as_deref().unwrap_or(Path::new("."));
    let shown = options.arguments(&spec, &cases, artifacts, false);
    let command = command_line(&args.binary, &shown);
    let flops: Vec<String> = cases.iter().map(|case| case.macs().to_string()).collect();
    console::say(&format!("CMD={command}\nFLOPS={}", flops.join(", ")));
    if args.dummy {
        return Ok(status::GOOD);
    }

    interrupt::catch_signals()?;
    let spec = spec.with_secrets()?;
    let arguments = options.arguments(&spec, &cases, artifacts, false);
    let mut launch = options.launch(&spec, &args.binary, own_artifacts.as_deref())?;
    launch.command.extend(arguments.iter().map(Into::into));
    let streams = if spec.rules.is_empty() {
        Streams::Inherited
    } else {
        Streams::Logged(LOG_LIMIT_FOR_RULES)
    };
    let mut process = launch.start(streams, scratch.as_ref())?;
    let ended = process.wait(args.timeout)?;
    let (log, is_log_cut) = process.take_log();
    let evidence = Evidence {
        log: &log,
        is_log_cut,
        artifacts,
    };
    let (message, status) = match ended {
        Ended::Exited(0) => match broken_rule(&spec, &cases, &evidence)? {
            Some(message) => (format!("Failed self test: {message}"), status::FOUND),
            None => return Ok(status::GOOD),
        },
        Ended::Exited(code) => (format!("Failed to run {command}"), code as u8),
        // The script exits with minus the signal, of which the status keeps one byte.
        Ended::Signalled(signal) => (format!("Failed to run {command}"), (256 - signal) as u8),
        Ended::TimedOut => (format!("Timed out running {command}"), TIMED_OUT),
    };
    let kept = if spec.rules.is_empty() {
        String::new()
    } else {
        keep_log(&log, &args.seed).unwrap_or_else(|error| format!(". {error}"))
    };
    console::say(&format!(
        "TestFailure: ({},)",
        python_repr(&(message + &kept))
    ));
    Ok(status)
}

/// Each word in single quotes, as the script prints it.
pub fn command_line(binary: &str, arguments: &[String]) -> String {
    let program = if binary == "builtin" {
        vec![console::program_name(), "layer".into()]
    } else {
        vec![binary.into()]
    };
    program
        .iter()
        .chain(arguments)
        .map(|word| shell::quote_always(word))
        .collect::<Vec<_>>()
        .join(" ")
}

fn broken_rule(spec: &TargetSpec, cases: &[Case], evidence: &Evidence) -> Result<Option<String>> {
    let expectations = spec.expectations()?;
    let is_used = |name: &str| {
        cases.iter().any(|case| {
            expectations
                .names_applying(case)
                .any(|applying| applying == name)
        })
    };
    for case in cases {
        if let Some(violation) = expectations.violations(case, evidence).into_iter().next() {
            return Ok(Some(violation.message));
        }
    }
    let unused = spec
        .rules
        .iter()
        .find(|rule| !rule.may_go_unused && !is_used(&rule.name));
    Ok(unused.map(|rule| format!("{}: the rule applied to no case", rule.name)))
}

/// Writes the log under a name of its own, and returns the sentence that says where.
fn keep_log(log: &str, seed: &BigUint) -> Result<String> {
    let prefix = format!(
        "convfuzz-seed{}-",
        crate::base::text::excerpt(&seed.to_string(), 40)
    );
    let write = |directory: PathBuf| {
        let (mut file, path) = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix(".log")
            .tempfile_in(directory)?
            .keep()?;
        file.write_all(log.as_bytes()).map(|()| path)
    };
    let path = write(".".into())
        .or_else(|_| write(std::env::temp_dir()))
        .map_err(|cause| Error::writing(Path::new("the log"), cause))?;
    Ok(format!(". The log is kept in {}", path.display()))
}

fn python_repr(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('\n', "\\n")
        .replace('\t', "\\t");
    if text.contains('\'') && !text.contains('"') {
        format!("\"{escaped}\"")
    } else {
        format!("'{}'", escaped.replace('\'', "\\'"))
    }
}
