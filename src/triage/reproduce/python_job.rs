//! Tells `worker/repro.py` what a script is to hold: the calls, their data and the right answers.

use super::{RUNS_IF_FLAKY, Setting, calls, changes_an_input, has_wrong_type, runs, tests, title};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::case::EveryKey;
use crate::oracle::{FailureKind, Mismatch, Test, Tolerance};
use crate::target::{Guard, Program, guard};
use crate::triage::Finding;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::path::Path;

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
fn attempts(finding: &Finding, setting: &Setting) -> Vec<Attempt> {
    let runs = match finding.failure.kind() {
        FailureKind::Nondeterministic => RUNS_IF_FLAKY,
        _ => runs(finding).max(calls(finding)),
    };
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

pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    std::fs::write(path, bytes).map_err(|cause| Error::writing(path, cause))
}

/// Writes the values into the directory, and describes them.
fn tensor(name: &str, shape: &[usize], values: &[f32], directory: &Path) -> Result<Value> {
    let file = format!("{name}.raw");
    write_file(&directory.join(&file), bytemuck::cast_slice(values))?;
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

/// Writes `job.json` and its tensors. Returns how many candidates the writer will make of them.
pub fn write(finding: &Finding, setting: &Setting, directory: &Path) -> Result<usize> {
    let mut calls = Vec::new();
    for (index, test) in tests(finding, setting).iter().enumerate() {
        let suffix = if index == 0 {
            String::new()
        } else {
            index.to_string()
        };
        calls.push(call(finding, test, &suffix, directory)?);
    }
    let attempts = attempts(finding, setting);
    let failure = &finding.failure;
    let spec = &setting.target;
    let options = spec.options_json(Path::new("{artifacts}"));
    let job = json!({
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
    });
    write_file(&directory.join("job.json"), job.to_string().as_bytes())?;
    if failure.guarded_side.is_some() {
        write_file(&directory.join("repro_guard.so"), guard::ALLOCATOR)?;
    }
    Ok(attempts.len())
}
