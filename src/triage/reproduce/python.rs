//! `repro.py`: the lines that the adapter runs for the case, with its data and the right answer.
//!
//! Only the adapter knows its lines, so `worker/repro.py` writes the script. We run it, and keep it if it fails.

use super::{File, RUNS_IF_FLAKY, Script, Setting, changes_an_input, has_wrong_type, title};
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::base::{secrets, text};
use crate::case::EveryKey;
use crate::oracle::{FailureKind, Mismatch, Test, Tolerance};
use crate::target::{Entry, Guard, Launch, Program, Scratch, Streams, TimeLimit, guard};
use crate::triage::Finding;
use regex::{Captures, Regex};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::path::Path;
use std::time::{Duration, Instant};

const CANNOT_TELL: i32 = 125;
/// On top of the case's own time limit: loading a large library from a cold network disk.
const PATIENCE: Duration = Duration::from_secs(120);
const LOG_LIMIT: usize = 16 << 10;
/// The poisoned heap reads as NaN or as more than this, in every type.
const LEAST_POISON: f32 = 1e9;

/// One way to write the script.
#[derive(Serialize)]
struct Attempt {
    environment: Map<String, Value>,
    /// The allocator's mode, if the script needs guard pages.
    guard: Option<u8>,
    runs: u32,
}

fn shows_poison(finding: &Finding) -> bool {
    let Some(mismatch) = &finding.failure.mismatch else {
        return false;
    };
    mismatch.examples.iter().any(|example| {
        let got: f32 = example.got.parse().unwrap_or(f32::NAN);
        got.is_nan() || got.abs() > LEAST_POISON
    })
}

/// A script with no poisoned heap is plainer, so it comes first, unless it might fail only by luck.
fn attempts(finding: &Finding, setting: &Setting, runs: u32) -> Vec<Attempt> {
    let attempt = |poison: &[(&str, &str)]| {
        let mut environment = Map::new();
        for &(name, value) in poison {
            environment.insert(name.into(), value.into());
        }
        for (name, value) in &setting.target.environment {
            environment.insert(name.clone(), value.as_str().into());
        }
        let guard = finding.failure.guarded_side.map(Guard::thorough);
        Attempt {
            environment,
            guard: guard.map(|guard| guard.bits(setting.identity.supports.reads_past_end)),
            runs,
        }
    };
    let poison = setting.target.poison_variables();
    let mut attempts = Vec::new();
    if runs == 1 && !poison.is_empty() && !shows_poison(finding) {
        attempts.push(attempt(&[]));
    }
    attempts.push(attempt(poison));
    attempts
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    std::fs::write(path, bytes).map_err(|cause| Error::writing(path, cause))
}

/// Writes the values into the directory, and describes them.
fn tensor(name: &str, shape: &[usize], values: &[f32], directory: &Path) -> Result<Value> {
    let file = format!("{name}.raw");
    write(&directory.join(&file), bytemuck::cast_slice(values))?;
    Ok(json!({"file": file, "shape": shape}))
}

/// What a right result is like.
fn answer(
    test: &Test,
    mismatch: Option<&Mismatch>,
    suffix: &str,
    directory: &Path,
) -> Result<Value> {
    let expected = test.expected_in(mismatch);
    let shape = test.case.result_shape();
    let tensor = |name, values| tensor(&format!("{name}{suffix}"), &shape, values, directory);
    let tolerance = match &expected.tolerance {
        Tolerance::Uniform(tolerance) => json!(tolerance),
        Tolerance::Each(tolerances) => tensor("tolerance", tolerances)?,
    };
    Ok(json!({
        "want": tensor("want", &expected.want)?,
        "tolerance": tolerance,
        "may_be_nan": [expected.may_be_special.start, expected.may_be_special.end],
    }))
}

fn call(finding: &Finding, test: &Test, suffix: &str, directory: &Path) -> Result<Value> {
    let mismatch = finding.failure.mismatch.as_ref();
    let mut tensors = Map::new();
    for (name, operand) in test.inputs().named() {
        let file = format!("{name}{suffix}");
        tensors.insert(
            name.into(),
            tensor(&file, &operand.shape, &operand.data, directory)?,
        );
    }
    let mut extras = Vec::new();
    for (extra, _) in test.extra_shapes() {
        if let Some(test) = test.of_extra(extra) {
            // In its own test, an extra is the only output.
            let unnamed = mismatch.map(|mismatch| Mismatch {
                name: None,
                ..mismatch.clone()
            });
            let answer = answer(
                &test,
                unnamed.as_ref(),
                &format!("_{extra}{suffix}"),
                directory,
            )?;
            extras.push(json!({"name": extra, "phrase": extra.phrase(), "answer": answer}));
        }
    }
    let outputs = test.case.outputs().iter();
    let shapes: Vec<_> = outputs
        .map(|&output| test.case.output_shape(output))
        .collect();
    Ok(json!({
        "case": EveryKey(&test.case),
        "tensors": tensors,
        "shapes": shapes,
        "answer": answer(test, mismatch, suffix, directory)?,
        "extras": extras,
    }))
}

fn job(
    finding: &Finding,
    setting: &Setting,
    tests: &[Test],
    attempts: &[Attempt],
    directory: &Path,
) -> Result<Value> {
    let mut calls = Vec::new();
    for (index, test) in tests.iter().enumerate() {
        let suffix = if index == 0 {
            String::new()
        } else {
            index.to_string()
        };
        calls.push(call(finding, test, &suffix, directory)?);
    }
    let failure = &finding.failure;
    let spec = &setting.target;
    let options = spec.options_json(Path::new("{artifacts}"));
    Ok(json!({
        "title": text::printable(&title::with_target(finding, setting)).replace('\n', " "),
        "kind": failure.kind(),
        "message": failure.message,
        "changes_input": changes_an_input(finding),
        "is_batch": failure.is_in_a_batch(),
        "wrong_type": has_wrong_type(finding),
        "typed_results": setting.identity.supports.typed_results,
        "is_own_adapter": matches!(spec.program, Program::Adapter { .. }),
        "options": serde_json::from_str::<Value>(&options).unwrap_or_default(),
        "timeout": spec.timeout_seconds,
        "memory_limit": spec.memory_limit,
        "attempts": attempts,
        "calls": calls,
    }))
}

/// Settings are in the script as string literals in single quotes. A missing variable gives status 125.
fn with_secrets_from_environment(source: &str) -> String {
    let literal = format!(r"(?m)^#.*|'[^'\n]*{}[^'\n]*'", secrets::PLACEHOLDER_PATTERN);
    let literal = Regex::new(&literal).expect("valid pattern");
    let expression = |found: &Captures| {
        if found[0].starts_with('#') {
            return found[0].to_owned();
        }
        let sum = secrets::replace(&found[0], |name| format!(r#"' + os.environ["{name}"] + '"#));
        let sum = sum.trim_start_matches("'' + ");
        sum.trim_end_matches(" + ''").to_owned()
    };
    literal.replace_all(source, expression).into_owned()
}

/// How the process ended, and its output.
fn run(
    launch: &Launch,
    timeout: Duration,
    deadline: Option<Instant>,
    scratch: &Scratch,
) -> Result<(Ended, String)> {
    let limit = TimeLimit::new(timeout, deadline)?;
    let mut process = launch.start(Streams::Logged(LOG_LIMIT), Some(scratch))?;
    match process.wait(Some(limit.duration))? {
        Ended::TimedOut if limit.is_cut => Err(Error::OutOfTime),
        ended => Ok((ended, process.take_log().0)),
    }
}

/// Each of the script's calls is made `runs` times. An error says why there is no script.
pub fn script(
    finding: &Finding,
    setting: &Setting,
    tests: &[Test],
    runs: u32,
    deadline: Option<Instant>,
) -> Result<Script> {
    let scratch = Scratch::new()?;
    let modules = scratch.directory()?;
    let directory = scratch.directory()?;
    let runs = match finding.failure.kind() {
        FailureKind::Nondeterministic => RUNS_IF_FLAKY,
        _ => runs,
    };
    let attempts = attempts(finding, setting, runs);
    let job = job(finding, setting, tests, &attempts, &directory)?;
    write(&directory.join("job.json"), job.to_string().as_bytes())?;

    if finding.failure.guarded_side.is_some() {
        write(&directory.join("repro_guard.so"), guard::ALLOCATOR)?;
    }

    let timeout = PATIENCE.saturating_add(setting.target.timeout());
    let mut writer = setting
        .target
        .with_secrets()?
        .launch_for(Entry::Repro, &modules, &modules)?;
    writer.command.push(directory.clone().into());
    let (ended, log) = run(&writer, timeout, deadline, &scratch)?;
    if ended != Ended::Exited(0) {
        return Err(Error::Environment(format!(
            "writing it failed: {}",
            text::last_lines(&log, 1)
        )));
    }

    let path = directory.join("repro.py");
    // The script runs without the target's settings, as it will for whoever gets the report.
    let mut reader = Launch {
        command: vec![writer.command[0].clone(), path.clone().into()],
        environment: vec![("PYTHONDONTWRITEBYTECODE".into(), Some("1".into()))],
        memory_limit: None,
    };
    for name in setting.target.secret_names() {
        let value = secrets::value(&name)?;
        reader.environment.push((name, Some(value.into())));
    }
    let mut problem = String::new();
    for index in 0..attempts.len() {
        let source = text::read_document(&directory.join(format!("{index}.py")))?;
        write(&path, with_secrets_from_environment(&source).as_bytes())?;
        let (ended, log) = run(&reader, timeout, deadline, &scratch)?;
        problem = match ended {
            Ended::Exited(0) => "it passed when it was tried".into(),
            Ended::TimedOut => "it timed out when it was tried".into(),
            Ended::Exited(CANNOT_TELL) => {
                format!("it could not run: {}", text::last_lines(&log, 1))
            }
            _ => {
                let complaint = log.rsplit_once("AssertionError: FAILED: ");
                return Ok(Script {
                    files: File::of_python_script(&directory),
                    output: complaint.map(|(_, said)| text::excerpt(said.trim_end(), 4000)),
                    problem: None,
                });
            }
        };
    }
    Err(Error::Environment(problem))
}
