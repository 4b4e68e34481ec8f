//! Quantised convolutions and their neighbours, on real libraries and on an adapter of our own.

use crate::common::Place;
use crate::{python, worker};

const ONNX_TARGETS: [&str; 3] = ["onnxruntime", "openvino", "opencv"];
const LAYER: &str = r#""field":[6,5],"kernel":3,"pad_lower":1,"pad_upper":1,"in_channels_per_group":8,"out_channels_per_group":8,"bias":true"#;
const QUANTIZED: &str =
    r#""dtype":"u8","quantization":{"result":"u8","x_zero_point":9,"y_zero_point":100"#;

#[test]
fn a_python_adapter_gets_every_stage_and_its_reproducer_stands_alone() {
    let run = "run --target fixtures/kernels/stages.py --seed 1 --cases 1500 --max-macs 100k --max-findings 1";
    Place::new().run(run).exits(0);
    let place = Place::new();
    place
        .run(&format!("{run} --target-opt fault=on --out run"))
        .exits(1)
        .says("a zero point for x");
    let script = format!("{} {}/repro.py", python(), place.first_finding("run"));
    place.sh(&script).exits(1).says("FAILED");
    let fixed = place
        .read("fixtures/kernels/stages.py")
        .replace("OPTIONS.update(options)", "pass");
    place.write("fixed.py", fixed);
    place.sh(&format!("{script} fixed.py")).exits(0);
}

#[test]
fn every_library_gets_a_deployed_layer_right() {
    let place = Place::new();
    place.write("operator.json", format!("{{{LAYER},{QUANTIZED}}}}}"));
    place.write(
        "qdq.json",
        format!(r#"{{{LAYER},{QUANTIZED},"qdq":true,"per_channel":true,"w_zero_points":true}}}}"#),
    );
    let fused = r#""pre_ops":["pad_reflect"],"pre_pad_lower":1,"post_ops":["batch_norm","clip"]"#;
    place.write("fused.json", format!("{{{LAYER},{fused}}}"));
    let block = r#""post_ops":["add","relu"],"inner_residual":true,"shared_residual":true,"omits_defaults":true"#;
    place.write("block.json", format!("{{{LAYER},{block}}}"));
    for target in ONNX_TARGETS {
        let files =
            "--from operator.json --from qdq.json --from fused.json --from block.json --seed 1";
        place
            .run(&format!("run {files} --jobs 1 --target {target}"))
            .exits(0)
            .says("4 passed");
    }
    let engines = ["x86", "fbgemm", "onednn", "qnnpack"];
    let mut targets = engines
        .map(|name| format!("--target torch --target-opt engine={name}"))
        .to_vec();
    targets.push(worker("onednn-worker"));
    for target in targets {
        place
            .run(&format!("replay operator.json {target}"))
            .exits(0)
            .says("pass: ");
    }
}

#[test]
fn seven_bit_weights_are_kept_to_where_a_library_documents_them() {
    let place = Place::new();
    let promise = |target: &str| {
        place.run(&format!(
            "run --target {target} --only dtype=f32 --seed 1 --cases 1 --jobs 1"
        ));
        place.json("convfuzz.out/run.json")["identity"]["supports"]["saturates_pairs"].clone()
    };
    assert_eq!(
        promise("openvino --env ONEDNN_MAX_CPU_ISA=AVX2"),
        serde_json::json!(["not u8_weights"])
    );
    assert_eq!(promise("litert"), false);
}

#[test]
fn an_integer_kernel_whose_float_result_is_in_openvino_s_default_precision_passes() {
    let place = Place::new();
    // Its result is -45.9375, which bf16 rounds to -46.
    place.write(
        "case.json",
        r#"{"version": 3, "dtype": "i8", "field": [1], "kernel": [1],
            "in_channels_per_group": 1, "out_channels_per_group": 1,
            "quantization": {"weights": "i8", "result": "f32", "qdq": true, "float_ends": true},
            "data": {"seed": 0, "pattern": "reals"}}"#,
    );
    place.run("replay case.json --target openvino").exits(0);
}

#[test]
fn litert_passes_with_its_own_kernels_which_round_twice() {
    Place::new()
        .run("run --target litert --target-opt xnnpack=off --with requantized --without arbitrary_scales --seed 1 --cases 200 --max-macs 10k --jobs 1")
        .exits(0)
        .says("200 passed");
}

#[test]
fn the_librarys_own_profile_shows_an_integer_kernel() {
    let place = Place::new();
    place.write("operator.json", format!("{{{LAYER},{QUANTIZED}}}}}"));
    place.write(
        "qdq.json",
        format!(r#"{{{LAYER},{QUANTIZED},"qdq":true}}}}"#),
    );
    let rule = "--target-opt verbose=on --expect examples/rules/integer-kernels.json";
    let mut targets = ONNX_TARGETS.map(|name| format!("--target {name}")).to_vec();
    targets.push(worker("onednn-worker"));
    for target in targets {
        place
            .run(&format!("replay operator.json {target} {rule}"))
            .exits(0)
            .says("pass: ");
    }
    let qdq = format!("replay qdq.json --target onnxruntime {rule}");
    place.run(&qdq).exits(0);
    place
        .run(&format!("{qdq} --target-opt optimize=off"))
        .exits(1)
        .says("an integer kernel ran");
}
