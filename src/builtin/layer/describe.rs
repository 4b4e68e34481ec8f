//! What the binary says about its plan: PopLibs' debug log, and a JSON graph.

use crate::builtin::placement::{Location, Placed};
use crate::builtin::plan::{PassOptions, Plan};
use crate::case::Case;
use crate::format::poplibs::type_name;
use serde_json::{Value, json};
use std::time::SystemTime;

const PLAN_VERSION: u32 = 1;

/// PopLibs keeps constraints in a tree whose every leaf is text.
fn stringified(value: &Value) -> Value {
    match value {
        Value::Object(fields) => Value::Object(
            fields
                .iter()
                .map(|(key, value)| (key.clone(), stringified(value)))
                .collect(),
        ),
        Value::Array(items) => items.iter().map(stringified).collect(),
        Value::String(_) => value.clone(),
        scalar => scalar.to_string().into(),
    }
}

pub fn debug_log(case: &Case, pass_name: &str, options: &PassOptions, plan: &Plan) -> String {
    let time = humantime::format_rfc3339_micros(SystemTime::now());
    let process = std::process::id();
    let block = |title: &str, fields: &[(&str, String)]| {
        let lines: String = fields
            .iter()
            .map(|(name, value)| format!("        {name:<36} {value}\n"))
            .collect();
        format!("{time} PL:POPLIN    {process}.{process} D: \n{title}:\n{lines}")
    };
    let flag = |is_set: bool| u8::from(is_set).to_string();
    let options = [
        ("availableMemoryProportion", "0.6".into()),
        ("pass", pass_name.into()),
        ("partialsType", type_name(plan.partials).into()),
        ("interTilePartialsType", type_name(plan.partials).into()),
        ("interIpuPartialsType", type_name(plan.partials).into()),
        ("use128BitConvUnitLoad", flag(options.plan.load_128_bit)),
        (
            "planConstraints",
            stringified(&options.constraints).to_string(),
        ),
        ("planConstraintsOutputFilename", String::new()),
        ("enableMultiStageReduce", flag(true)),
        ("enableFastReduce", flag(false)),
        ("remapOutputTensor", flag(options.plan.remap_output)),
    ];
    block("Params", &[("convolution", case.to_string())])
        + &block("Options", &options)
        + &block("Plan", &[("plan", json!(plan).to_string())])
}

/// Each convolution as an op, with a load or store around every tensor that is off chip.
pub fn graph(tensors: &[[Placed; 4]], passes: Vec<Value>, bytes_per_tile: u64) -> Value {
    let op = |kind: &str, inputs: &[&str], outputs: &[&str]| {
        let named = |names: &[&str]| {
            names
                .iter()
                .map(|name| json!({"name": name}))
                .collect::<Vec<_>>()
        };
        json!({"type": kind, "inputs": named(inputs), "outputs": named(outputs)})
    };
    let remote = |tensor: &Placed| {
        (tensor.location == Location::OffChip).then(|| format!("RemoteArg___{}", tensor.name))
    };
    let mut ops = Vec::new();
    for [x, w, y, partials] in tensors {
        for tensor in [x, w] {
            if let Some(remote) = remote(tensor) {
                ops.push(op("RemoteLoad", &[&remote], &[&tensor.name]));
            }
        }
        ops.push(op("Conv", &[&x.name, &w.name], &[&partials.name, &y.name]));
        for tensor in [partials, y] {
            if let Some(remote) = remote(tensor) {
                ops.push(op("RemoteStore", &[&tensor.name], &[&remote]));
            }
        }
    }
    json!({
        "version": PLAN_VERSION,
        "bytes_per_tile": bytes_per_tile,
        "tensors": tensors.as_flattened(),
        "passes": passes,
        "maingraph": ops,
    })
}
