//! The built-in implementation as a self-checking binary with PopLibs' command line.

mod describe;
mod flags;

pub use flags::HELP;

use super::faults::Hook;
use super::pipeline::{Builtin, supports};
use super::placement::{self, Placed};
use super::plan::{Constraints, PassOptions, Plan};
use crate::case::{Case, Data, Dtype, Pass, Pattern};
use crate::oracle::{Test, judge_result};
use crate::target::Refusal;
use flags::Layer;
use serde_json::json;
use std::io::Write;
use std::time::Instant;

pub const FAILED: u8 = 1;
const DOES_NOT_FIT: u8 = 77;
/// Off-chip tensors still have to fit in this machine.
const MAX_HOST_BYTES: u64 = 4 << 30;

/// What PopLibs calls a pass.
struct PassNames {
    /// On the command line and in messages.
    phase: &'static str,
    /// In the debug log.
    logged: &'static str,
}

impl PassNames {
    fn of(pass: Pass, is_inference: bool) -> Result<Self, String> {
        let (phase, logged) = match pass {
            Pass::Fwd if is_inference => ("fwd", "INFERENCE_FWD"),
            Pass::Fwd => ("fwd", "TRAINING_FWD"),
            Pass::BwdData => ("bwd", "TRAINING_BWD"),
            Pass::BwdWeights => ("wu", "TRAINING_WU"),
            Pass::BwdBias | Pass::Training => {
                return Err(format!("PopLibs has no phase for {pass}"));
            }
        };
        Ok(Self { phase, logged })
    }
}

/// The exit status, or why the command could not run.
pub fn run(arguments: &[String], out: &mut dyn Write, log: &mut dyn Write) -> Result<u8, String> {
    let layer = Layer::parse(arguments)?;
    let tensors = place_tensors(&layer)?;
    let tiles = layer.cases[0]
        .plan
        .unwrap_or_default()
        .tiles
        .saturating_mul(layer.ipus);
    let bytes_per_tile = placement::bytes_per_tile(tensors.as_flattened().iter(), tiles);
    if bytes_per_tile > layer.tile_bytes
        || layer.cases.iter().any(|case| case.bytes() > MAX_HOST_BYTES)
    {
        _ = writeln!(
            log,
            "The graph does not fit: it needs {bytes_per_tile} bytes on each of {tiles} tiles, which have {}",
            layer.tile_bytes
        );
        return Ok(DOES_NOT_FIT);
    }

    let logs_options = std::env::var("POPLIBS_LOG_LEVEL")
        .is_ok_and(|level| matches!(level.as_str(), "DEBUG" | "TRACE"));
    let mut builtin = Builtin::new(layer.faults.clone());
    let mut status = 0;
    let mut passes = Vec::new();
    for (index, case) in single_passes(&layer.cases) {
        let names = PassNames::of(case.pass, layer.is_inference)?;
        let phase = names.phase;
        let (options, plan) = plan(&layer, &case, tiles)?;
        if logs_options {
            _ = log.write_all(describe::debug_log(&case, names.logged, &options, &plan).as_bytes());
        }
        if layer.reports_plan {
            _ = writeln!(out, "conv {index} {phase} plan: {}", json!(plan));
        }
        passes.push(json!({"conv": index, "pass": case.pass, "plan": plan}));
        if layer.plans_only {
            continue;
        }
        let case = Case {
            partials: Some(plan.partials),
            ..case
        };
        match check(&mut builtin, &case, &plan, layer.determinism_checks) {
            Ok(seconds) if layer.profiles => {
                let macs = case.macs();
                let method = plan.method;
                _ = writeln!(
                    out,
                    "conv {index} {phase}: {macs} MACs in {:.1} us ({method:?}, {} tasks)",
                    seconds * 1e6,
                    plan.tiles(&case).len()
                );
            }
            Ok(_) => {}
            Err(Refusal::Unsupported(cause)) => {
                _ = writeln!(log, "The graph does not fit: {cause}");
                return Ok(if status == 0 { DOES_NOT_FIT } else { status });
            }
            Err(Refusal::Error(cause)) => {
                _ = writeln!(log, "{phase} {cause}");
                status = FAILED;
            }
        }
    }
    if let Some(path) = &layer.plan_path {
        let graph = describe::graph(&tensors, passes, bytes_per_tile);
        std::fs::write(path, format!("{graph:#}\n"))
            .map_err(|cause| format!("cannot write {path}: {cause}"))?;
    }
    Ok(status)
}

/// The tensors of each convolution. Fails if `--tensor-location` names one that does not exist.
fn place_tensors(layer: &Layer) -> Result<Vec<[Placed; 4]>, String> {
    let mut tensors = Vec::new();
    for (index, case) in layer.cases.iter().enumerate() {
        tensors.push(layer.placement.place(index, case));
    }
    for name in layer.placement.overrides.keys() {
        if !tensors.iter().flatten().any(|tensor| tensor.name == *name) {
            return Err(format!(
                "--tensor-location names {name}, but the tensors are X, W, Y and Acc, each with its convolution's number from 0"
            ));
        }
    }
    Ok(tensors)
}

/// Each pass of each convolution as a case of its own, with the convolution's number.
fn single_passes(cases: &[Case]) -> Vec<(usize, Case)> {
    let mut passes = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        for &pass in case.passes() {
            passes.push((index, case.in_pass(pass)));
        }
    }
    passes
}

fn plan(layer: &Layer, case: &Case, tiles: u64) -> Result<(PassOptions, Plan), String> {
    let mut options = PassOptions {
        partials: case.partials.unwrap_or(Dtype::F32),
        plan: crate::case::PlanOptions {
            tiles,
            ..case.plan.unwrap_or_default()
        },
        constraints: layer.constraints[case.pass as usize].clone(),
    };
    for hook in layer.faults.triggered_by(case) {
        if let Hook::Options(hook) = hook {
            hook(&mut options);
        }
    }
    let planned = Case {
        partials: Some(options.partials),
        plan: Some(options.plan),
        ..case.clone()
    };
    let plan = Plan::new(&planned, &Constraints::parse(&options.constraints)?);
    Ok((options, plan))
}

/// Runs one pass on each kind of data. Returns the time of one run.
fn check(
    builtin: &mut Builtin,
    case: &Case,
    plan: &Plan,
    determinism_checks: u64,
) -> Result<f64, Refusal> {
    let mut seconds = 0.0;
    for pattern in [Pattern::Integers, Pattern::Reals] {
        let with_data = Case {
            data: Data::new(0, pattern),
            ..case.clone()
        };
        let test = Test::new(&with_data, &supports());
        let started = Instant::now();
        let reply = builtin.run_planned(&test.case, test.inputs(), plan)?;
        seconds = started.elapsed().as_secs_f64();
        if let Some(failure) = judge_result(&test, &reply).failures().first() {
            return Err(Refusal::Error(format!(
                "validation failed: {}",
                failure.message
            )));
        }
        for _ in 0..determinism_checks {
            if builtin.run_planned(&test.case, test.inputs(), plan)?.result != reply.result {
                return Err(Refusal::Error("determinism check failed".into()));
            }
        }
    }
    Ok(seconds)
}
