//! Faults planted in a library's calls that are not the case's own: none of them may end green.

use crate::common::Place;
use crate::python;

const LAYER: &str =
    r#""field":[5],"kernel":2,"in_channels_per_group":2,"out_channels_per_group":3"#;

/// `plant` is Python that spoils the library as it loads.
fn planted(plant: &str, keys: &str) -> Place {
    let place = Place::new();
    place.write("sitecustomize.py", plant);
    place.write("case.json", format!("{{{LAYER},{keys}}}"));
    place
}

fn fails_only_when_planted(place: &Place, target: &str, said: &str) {
    let replay = format!("replay case.json --target {target}");
    place.run(&replay).exits(0);
    place
        .run(&format!("{replay} --env PYTHONPATH=."))
        .exits(1)
        .says(said);
}

/// `change` may use `feeds`, `outputs` and `session.runs`, which counts from 1.
fn in_onnxruntime(change: &str) -> String {
    format!(
        "import os
os.environ['ORT_DISABLE_TELEMETRY'] = '1'
from onnxruntime import InferenceSession
real = InferenceSession.run
def run(session, names, feeds):
    outputs = real(session, names, feeds)
    session.runs = getattr(session, 'runs', 0) + 1
    {change}
    return outputs
InferenceSession.run = run"
    )
}

#[test]
fn each_run_and_each_output_of_a_model_is_judged() {
    let two_outputs = r#""post_ops":["second_output","relu"]"#;
    let both = format!(r#"{two_outputs},"dynamic_sizes":true"#);
    for (change, keys, said) in [
        (
            "if session.runs == 1: outputs[0] = outputs[0][..., 1:]",
            r#""dynamic_sizes":true"#,
            "in the first run, at another size: wanted shape",
        ),
        ("outputs.reverse()", two_outputs, "in the second output"),
        (
            "if session.runs == 1: outputs.reverse()",
            &both,
            "in the first run's second output",
        ),
        (
            "outputs[0] = outputs[0][0]",
            two_outputs,
            "the two outputs differ in shape or type",
        ),
        (
            "feeds['x'][...] = 0",
            r#""dtype":"f16""#,
            "it modified its input x",
        ),
    ] {
        let place = planted(&in_onnxruntime(change), keys);
        fails_only_when_planted(&place, "onnxruntime", said);
    }
}

#[test]
fn the_reproducer_of_a_wrong_first_run_checks_that_run() {
    let plant = in_onnxruntime(
        "if session.runs == 1 and 'batch' in session.get_inputs()[0].shape: outputs[0] += 1",
    );
    let place = planted(&plant, r#""dynamic_sizes":true,"post_ops":["add"]"#);
    place
        .sh("PYTHONPATH=. convfuzz shrink case.json --target onnxruntime --out found")
        .exits(1)
        .says("in the first run, at another size");
    let script = format!("{} found/*/repro.py", python());
    place
        .sh(&format!("PYTHONPATH=. {script}"))
        .exits(1)
        .says("FAILED");
    place.sh(&script).exits(0);
}

#[test]
fn a_forward_pass_that_is_wrong_only_in_training_fails() {
    let plant = "from torch.nn import functional as F
real = F.conv1d
F.conv1d = lambda x, w, *rest, **named: real(x, w, *rest, **named) + w.requires_grad";
    for pass in ["training", "bwd_weights"] {
        let place = planted(plant, &format!(r#""pass":"{pass}""#));
        fails_only_when_planted(&place, "torch", "in the forward pass before the gradient");
    }
}

#[test]
fn the_run_that_compiles_for_other_sizes_is_checked() {
    let stand_in = "import torch
def compile(function, **settings):
    if 'backend' in settings: return lambda: True
    return lambda x, *rest: function(x, *rest) + (x.shape[-1] != 5)
torch.compile = compile";
    let place = planted(stand_in, r#""bias":true"#);
    // Inductor cannot build where the path has a space, as the place's has.
    let temporary = tempfile::tempdir().unwrap();
    let replay = format!(
        "replay case.json --target torch --target-opt compile=dynamic --env PYTHONPATH=. --env TMPDIR={}",
        temporary.path().display()
    );
    place.run(&replay).exits(1).says("in the first run");
    place.write("sitecustomize.py", stand_in.replace("!= 5", "== 0"));
    place.run(&replay).exits(0);
}

#[test]
fn a_quantised_result_that_lies_between_two_steps_is_not_rounded_into_a_pass() {
    let plant = "import MNN
real = MNN.expr.convert
MNN.expr.convert = lambda result, order: real(result, order) * 1.003";
    let place = Place::new();
    place.write("sitecustomize.py", plant);
    place.write(
        "case.json",
        r#"{"field":[5,4],"kernel":2,"dtype":"i8","quantization":{"result":"i8","qdq":true}}"#,
    );
    fails_only_when_planted(&place, "mnn", "wrong_result");
}

#[test]
fn a_model_that_is_refused_only_as_a_whole_is_not_split_into_passes() {
    let plant = "import sys
sys.modules['openvino_telemetry'] = None
from openvino import Core
real = Core.compile_model
def compile_model(core, model, *rest, **named):
    if len(model.outputs) > 1: raise RuntimeError('one at a time')
    return real(core, model, *rest, **named)
Core.compile_model = compile_model";
    let place = Place::new();
    place.write("sitecustomize.py", plant);
    let plain = "--only 'rank=1 and dtype=f32' --without transposed,neighbours,dynamic_sizes --max-macs 100";
    place
        .run(&format!("run --seed 1 --cases 6 {plain} --target openvino --jobs 1 --env PYTHONPATH=. --max-findings 1"))
        .exits(1)
        .says("one at a time");
}
