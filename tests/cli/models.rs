//! ONNX models, traces and cuDNN's logs.

use crate::common::Place;

const FLOAT: &str = "fixtures/import/float.onnx";
const QUANTIZED: &str = "fixtures/import/quantized.onnx";

fn table(place: &Place, arguments: &str) -> Vec<String> {
    let out = place
        .run(&format!("import {arguments} --format table"))
        .exits(0)
        .out;
    let case = |line: &str| {
        line.split_whitespace()
            .skip(2)
            .collect::<Vec<_>>()
            .join(" ")
    };
    out.lines().skip(1).map(case).collect()
}

#[test]
fn a_float_model_gives_its_layers_with_their_neighbours_and_names() {
    assert_eq!(
        table(
            &Place::new(),
            &format!("{FLOAT} --size height=32 --size batch=2")
        ),
        [
            "conv fwd f32 batch=2 groups=1 in=2 out=1 field=32x20 kernel=2x2 pad_upper=1x1 auto_pad=same_upper # then, else",
            "conv fwd f32 batch=2 groups=1 in=3 out=4 field=34x22 kernel=3x3 stride=2x2 pre_pad_lower=1x1 pre_pad_upper=1x1 pad_reflect bias batch_norm relu # stem",
            "conv fwd f32 batch=2 groups=2 in=2 out=2 field=8x5 kernel=3x3 pad_lower=1x1 pad_upper=1x1 tensor_add # block",
            "transposed fwd f32 batch=2 groups=1 in=4 out=2 field=16x10 kernel=2x2 stride=2x2 # up",
        ]
    );
}

#[test]
fn an_open_size_gets_a_stated_default_and_a_wrong_one_is_refused() {
    let place = Place::new();
    let import = |flags: &str| place.run(&format!("import {FLOAT} {flags}"));
    import("")
        .exits(0)
        .says("took height to be 64")
        .says("took batch to be 1");
    assert!(
        !import("--size image=1x3x32x20")
            .exits(0)
            .err
            .contains("took")
    );
    import("--size heigth=3")
        .exits(2)
        .says("no input or open size");
    import("--size height=0").exits(2).says("height=224");
    place.run("run --own-weights").exits(2).says("need --from");
}

#[test]
fn each_quantized_form_keeps_its_zero_points() {
    let layer = "conv fwd u8 batch=1 groups=1 in=4 out=4";
    let requantized =
        "quantized w=i8 y=u8 x_zero_point=7 y_zero_point=7 per_channel arbitrary_scales";
    assert_eq!(
        table(&Place::new(), QUANTIZED),
        [
            format!("{layer} field=30 kernel=3 {requantized} bias # operator"),
            format!("{layer} field=28 kernel=3 {requantized} qdq float_ends relu # pattern"),
            format!("{layer} field=26 kernel=3 quantized w=i8 y=i32 x_zero_point=7 # integer"),
        ]
    );
}

#[test]
fn a_finding_names_the_layers_that_it_affects() {
    let place = Place::new();
    place
        .run(&format!("run --from {FLOAT}"))
        .exits(0)
        .says("4 passed");
    place
        .run(&format!(
            "run --from {QUANTIZED} --fault bias-scale --out run"
        ))
        .exits(1)
        .says("layers:    operator");
    assert_eq!(
        place.findings("run")[0]["layers"],
        serde_json::json!(["operator"])
    );
}

#[test]
fn a_model_runs_on_its_own_weights_and_on_drawn_ones() {
    let place = Place::new();
    let saturation = |flags: &str| {
        place.run(&format!(
            "run --from {QUANTIZED} --seed 1 --fault int8-saturation {flags}"
        ))
    };
    saturation("--with own_weights").exits(1);
    saturation("--own-weights=off").exits(1);
    saturation("--own-weights=off --with own_weights")
        .exits(2)
        .says("no case in --from");
    saturation("--only pattern=integers").exits(0);
}

#[test]
fn own_weights_are_found_in_a_list_of_floats_and_in_another_file() {
    let layers = Place::new()
        .run(&format!("import {FLOAT}"))
        .exits(0)
        .json_lines();
    let file = |layer: &serde_json::Value| {
        let path = layer["case"]["own_weights"]["file"].as_str().unwrap();
        path.rsplit('.').next().unwrap().to_owned()
    };
    assert_eq!(
        layers.iter().map(file).collect::<Vec<_>>(),
        ["onnx", "data", "data", "data"]
    );
}

#[test]
fn own_weights_are_never_taken_from_a_changed_file_or_dropped_in_silence() {
    let place = Place::new();
    place
        .sh(&format!(
            "cp {QUANTIZED} model.onnx && convfuzz import model.onnx > layers.jsonl"
        ))
        .exits(0);
    place
        .run("replay layers.jsonl")
        .exits(0)
        .says("own_weights");
    place
        .sh(&format!("tr '\\177' '\\001' < {QUANTIZED} > model.onnx"))
        .exits(0);
    for (command, status) in [("replay", 3), ("run --from", 2)] {
        place
            .run(&format!("{command} layers.jsonl"))
            .exits(status)
            .says("have changed");
    }
    place
        .run("run --from layers.jsonl --own-weights=off")
        .exits(0)
        .says("3 passed");
}

#[test]
fn shards_may_see_a_model_at_different_paths() {
    let place = Place::new();
    place
        .sh(&format!(
            "cp {FLOAT} model.onnx && cp fixtures/import/float.data ."
        ))
        .exits(0);
    for (shard, model) in [(1, FLOAT), (2, "model.onnx")] {
        place
            .run(&format!(
                "run --from {model} --shard {shard}/2 --out shard{shard}"
            ))
            .exits(0);
    }
    place
        .run("report shard1 shard2 --out merged")
        .exits(0)
        .says("4 passed");
}

const BLOCKS: &str = "fixtures/models/blocks.onnx";
const QDQ: &str = "fixtures/models/qdq.onnx";

#[test]
fn fused_operations_become_stages_and_the_rest_is_named() {
    let place = Place::new();
    let stages = |model: &str| -> Vec<String> {
        let after_bias = |line: &String| line.split_once(" bias").unwrap().1.trim().to_owned();
        table(&place, model).iter().map(after_bias).collect()
    };
    assert_eq!(
        stages(BLOCKS),
        [
            "batch_norm leaky_relu # norm",
            "hard_swish # swish",
            "silu # silu",
            "add relu # residual",
            "gelu_erf # gelu",
            "hard_gate # gate",
            "clip max_pool=3/2+1 # pool",
            "# selu",
            "hard_sigmoid global_average_pool # head",
        ]
    );
    let optimized = stages("fixtures/models/optimized.onnx");
    assert_eq!(optimized[0], "leaky_relu # norm");
    assert_eq!(optimized[5], "clip max_pool=3/2+1 # pool");
    place
        .run(&format!("run --from {BLOCKS} --out run"))
        .exits(0)
        .says("left out the Selu after it")
        .says("this target does not load the whole model");
    for report in ["report.md", "report.html", "junit.xml", "summary.json"] {
        let text = place.read(&format!("run/{report}"));
        for part in ["blocks.onnx", "residual", "left out the Selu", "Gemm"] {
            assert!(text.contains(part), "{report} lacks {part}");
        }
    }
}

#[test]
fn a_quantized_layer_keeps_its_ends_and_says_that_it_can_saturate() {
    let place = Place::new();
    let layers = place.run(&format!("import {QDQ}")).exits(0).json_lines();
    let ends = |layer: &serde_json::Value| {
        let keys = ["float_ends", "shared_x", "shared_y"];
        keys.map(|key| layer["case"]["quantization"][key] == true)
    };
    assert_eq!(
        layers.iter().map(ends).collect::<Vec<_>>(),
        [
            [true, false, true],
            [true, true, false],
            [true, false, false]
        ]
    );
    let constants = &layers[0]["case"]["own_weights"]["constants"];
    assert_eq!(
        Vec::from_iter(constants.as_object().unwrap().keys()),
        ["bias", "w_scale", "x_scale", "y_scale"]
    );
    place
        .run(&format!("run --from {QDQ}"))
        .exits(0)
        .says("3 passed (0 weak)")
        .says("the weights of 3 layers can saturate on x86 without VNNI");
}

#[test]
fn a_layer_that_cannot_be_tested_is_never_green() {
    Place::new()
        .run(&format!("run --from {BLOCKS} --max-macs 10k"))
        .exits(3)
        .says("7 layers of fixtures/models/blocks.onnx could not be tested: norm, swish");
}

#[test]
fn a_trace_imports_plain_or_gzipped() {
    let place = Place::new();
    let first = "f32 batch=2 groups=1 in=3 out=4 field=9x7 kernel=3x2 stride=2x1 pad_lower=1x0 pad_upper=1x0";
    let second = "f32 batch=2 groups=2 in=2 out=1 field=5x6 kernel=2x2 stride=2x2 output_padding=1x1 x=channels_last";
    let plain = table(&place, "fixtures/import/trace.json");
    assert_eq!(
        plain,
        [
            format!("conv fwd {first} x=channels_last bias"),
            format!("transposed fwd {second}"),
            format!("transposed training {second} dy=broadcast"),
            format!("conv bwd_weights {first} x=channels_last dy=channels_last"),
            format!("conv bwd_bias {first} dy=channels_last"),
            "conv fwd bf16 batch=1 groups=1 in=2 out=2 field=5 kernel=3 pad_lower=1 pad_upper=1"
                .into(),
        ]
    );
    place
        .sh("gzip < fixtures/import/trace.json > trace.gz")
        .exits(0);
    assert_eq!(table(&place, "trace.gz"), plain);
    place
        .sh("head -c 900 fixtures/import/trace.json | convfuzz import")
        .exits(2)
        .says("cut short");
    place.write(
        "bare.json",
        r#"{"traceEvents": [{"name": "aten::convolution", "args": {}}]}"#,
    );
    place
        .run("import bare.json")
        .exits(2)
        .says("record_shapes=True");
}

#[test]
fn cudnn_calls_import_from_its_log_and_from_pytorchs_error() {
    assert_eq!(
        table(&Place::new(), "fixtures/import/cudnn.log"),
        [
            "conv bwd_data bf16 batch=2 groups=2 in=2 out=3 field=9x7 kernel=3x1 stride=2x1 pad_lower=1x0 pad_upper=1x0",
            "conv bwd_weights f32 batch=1 groups=1 in=3 out=5 field=8x6 kernel=2x3 stride=1x2 dilation=2x1 pad_lower=0x1 pad_upper=0x1 x=channels_last dy=channels_last",
        ]
    );
}

#[test]
fn a_file_of_another_kind_is_named() {
    let place = Place::new();
    for (bytes, name) in [
        (&b"PK\x03\x04"[..], "PyTorch checkpoint"),
        (b"\x1c\0\0\0TFL3", "LiteRT"),
        (b"\x40\0\0\0\0\0\0\0{\"w\"", "safetensors"),
        (
            b"version https://git-lfs.github.com/spec/v1",
            "git lfs pull",
        ),
        (b"\x08\x08\x3a\x7f", "cut short"),
    ] {
        place.write("model.onnx", bytes);
        place.run("import model.onnx").exits(2).says(name);
    }
}
