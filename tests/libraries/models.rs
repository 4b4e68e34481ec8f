//! Models as they are deployed, on real runtimes and on one with planted faults.

use crate::common::Place;
use serde_json::{Value, json};

fn run(place: &Place, model: &str, target: &str) -> crate::common::Ran {
    place.run(&format!(
        "run --from fixtures/models/{model}.onnx --target {target} --seed 1 --jobs 1"
    ))
}

fn faulty(fault: &str) -> String {
    format!("fixtures/models/faulty_runtime.py --target-opt fault={fault}")
}

fn column(place: &Place, key: &str) -> Vec<Value> {
    let summary = place.summary("convfuzz.out");
    let layers = summary["models"][0]["layers"].as_array().unwrap();
    layers.iter().map(|layer| layer[key].clone()).collect()
}

#[test]
fn each_layer_runs_on_the_kernel_that_the_whole_model_has() {
    let place = Place::new();
    for target in ["openvino", "onnxruntime"] {
        for (model, layers) in [("blocks", 9), ("qdq", 3)] {
            let ran = run(&place, model, target);
            ran.exits(place.status_due("convfuzz.out", 0))
                .says("the whole model loads and runs")
                .says(&format!("{layers} of {layers} layers ran on the whole"));
        }
    }
    // ONNX Runtime does not fuse a layer whose input or result has a second reader.
    let is_integer = |kernel: &Value| kernel.as_str().unwrap().contains("QLinearConv");
    let kernels = column(&place, "kernel_in_model");
    assert!(kernels.iter().any(is_integer) && !kernels.iter().all(is_integer));
}

#[test]
fn a_finding_says_that_the_whole_model_shows_it() {
    let place = Place::new();
    for model in ["blocks", "qdq"] {
        run(&place, model, &faulty("flip"))
            .exits(1)
            .says("in model:  yes, at ");
    }
}

/// This passes only if each case, with the model's constants, computes just what its nodes do.
#[test]
fn a_finding_that_the_cut_alone_causes_does_not_fail_the_model() {
    let place = Place::new();
    for model in ["blocks", "optimized"] {
        run(&place, model, &faulty("flip_in_a_cut"))
            .exits(0)
            .says("(not the model's, ");
        assert!(column(&place, "result").iter().all(|it| it == "failed"));
        place.run("report convfuzz.out").exits(0);
    }
}

#[test]
fn a_failure_outside_every_layer_fails_the_model() {
    let place = Place::new();
    run(&place, "blocks", &faulty("no_gemm"))
        .exits(1)
        .says("fails: AssertionError: Gemm is broken")
        .says("nodes not checked: 1 Flatten, 1 Gemm, 1 Selu");
    assert_eq!(column(&place, "result"), vec![json!("passed"); 9]);
    assert!(place.read("convfuzz.out/junit.xml").contains("<failure"));
}

#[test]
fn weights_that_saturate_give_one_finding_with_the_remedy() {
    let place = Place::new();
    run(&place, "qdq", &faulty("saturate"))
        .exits(1)
        .says("saturate on x86 without VNNI; quantise with reduce_range=True")
        .says("layers:    first, second, stem")
        .says("1 new finding");
}

#[test]
fn every_onnx_runtime_loads_a_whole_model() {
    for target in ["opencv", "mnn", "tract"] {
        let place = Place::new();
        let flags = format!("{target} --cases 1 --only pattern=integers");
        run(&place, "blocks", &flags).says("the whole model loads and runs");
    }
}

/// PyTorch computes each imported layer, with the weights where the case says that they are.
#[test]
fn a_litert_models_cases_compute_what_its_interpreter_does() {
    let place = Place::new();
    let model = "fixtures/import/layers.tflite";
    let check = format!(
        "{} fixtures/import/check_tflite.py {model}",
        crate::python()
    );
    place
        .sh(&format!("convfuzz import {model} | {check}"))
        .exits(0)
        .says("6 layers agree");
    place
        .run(&format!(
            "run --from {model} --target litert --seed 1 --jobs 1 --only pattern=reals"
        ))
        .says("the whole model loads and runs")
        .says("could not be tested: hybrid");
    assert_eq!(column(&place, "result")[..6], vec![json!("passed"); 6]);
}
