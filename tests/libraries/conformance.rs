//! One test for every adapter.

use crate::common::Place;
use crate::{python, worker};

const ORDINARY: &str = r#"{"field":[9],"kernel":3,"batch":2,"in_channels_per_group":3,"out_channels_per_group":4}
{"field":[11],"kernel":3,"stride":2,"dilation":2,"pad_lower":2,"pad_upper":2,"data":{"pattern":"reals"}}
{"field":[8,7],"kernel":[3,2],"in_channels_per_group":2,"out_channels_per_group":5}
{"field":[90,90],"kernel":1,"in_channels_per_group":8,"out_channels_per_group":8}"#;

/// Libraries have bugs of their own, but in the corners. A mistake in an adapter fails far more.
const MAX_FAILING_PERCENT: u64 = 5;

/// Why a run on what the target declares shows a mistake in its adapter, if it does.
fn complaint(place: &Place, target: &str, cases: u64) -> Option<String> {
    let ran = place.run(&format!(
        "run {target} --seed 1 --cases {cases} --jobs 1 --no-variants --out run"
    ));
    assert!(place.path("run/summary.json").exists(), "{}", ran.err);
    ran.exits(place.status_due("run", 0));
    let summary = place.summary("run");
    let count = |key: &str| summary[key].as_u64().unwrap();
    if count("failed") * 100 > MAX_FAILING_PERCENT * cases {
        return Some(format!("too many cases fail: {summary:#}"));
    }
    if count("unsupported") + count("weak") > cases.div_ceil(50) {
        return Some(format!("too many cases prove nothing: {summary:#}"));
    }
    let features = place.json("run/run.json")["identity"]["supports"]["features"].clone();
    // A trigger can name one feature for a library's rare bug too.
    let conditions = place
        .findings("run")
        .into_iter()
        .filter(|finding| finding["count"].as_u64().unwrap() * 50 > cases)
        .map(|finding| finding["condition"][0].clone());
    let mut broken_features =
        conditions.filter(|condition| features.as_array().unwrap().contains(condition));
    broken_features
        .next()
        .map(|feature| format!("every case with {feature} fails"))
}

/// It gets ordinary layers right, and nearly all that `wide` draws from what it declares.
fn conforms(target: &str, cases: u64) {
    conforms_on(target, "", cases);
}

fn conforms_on(target: &str, selection: &str, cases: u64) {
    let place = Place::new();
    place.write("ordinary.jsonl", ORDINARY);
    place
        .run(&format!("replay ordinary.jsonl {target}"))
        .exits(0)
        .says("pass: ");
    if let Some(complaint) = complaint(&place, &format!("{target} {selection}"), cases) {
        panic!("{target}: {complaint}");
    }
    place.assert_no_temporary_files();
}

#[test]
fn an_adapter_that_drops_its_bias_does_not_conform() {
    let place = Place::new();
    let adapter = place.read("fixtures/stored/v1/adapter.py");
    place.write(
        "mine.py",
        adapter.replace("if case[\"bias\"] else", "if False else"),
    );
    assert!(complaint(&place, "--target mine.py", 200).is_some());
}

/// `plant` is Python that spoils the library as it loads. The reproducer must fail only with it.
fn catches(library: &str, plant: &str) {
    let place = Place::new();
    place.write("sitecustomize.py", plant);
    place.write("case.json", r#"{"field":[3],"kernel":2}"#);
    let shrunk = place
        .sh(&format!(
            "PYTHONPATH=. convfuzz shrink case.json --target {library} --out found"
        ))
        .exits(1);
    // The second is followed by the axis, where the library has more than one.
    let causes = ["kernel > 1", "kernel ≥ 2"];
    assert!(
        causes.iter().any(|cause| shrunk.err.contains(cause)),
        "{}",
        shrunk.err
    );
    place
        .sh(&format!("PYTHONPATH=. {} found/*/repro.py", python()))
        .exits(1)
        .says("FAILED");
    place
        .sh(&format!("{} found/*/repro.py", python()))
        .exits(0)
        .says("passed");
    place.run("replay found/* --target builtin").exits(0);
}

/// Two libraries fail many of these cases. They get the same models as ONNX Runtime, which checks those.
const LESS_BUGGY: &str = "--without quantized,output_shape";
const FLIP_IN_ONNX: &str = "from onnx import numpy_helper as h\nreal = h.from_array\nh.from_array = lambda w, name: real(w[..., ::-1] if name == 'w' else w, name)";

#[test]
fn torch() {
    conforms("--target torch", 1500);
    conforms(
        "--target torch --target-opt onednn=off --target-opt threads=2 --target-opt device=cpu",
        300,
    );
    catches(
        "torch",
        "from torch.nn import functional as F\nreal = F.conv1d\nF.conv1d = lambda x, w, *rest, **named: real(x, w.flip(-1), *rest, **named)",
    );
    Place::new()
        .run("run --target torch --target-opt colour=red")
        .exits(3)
        .says("the options are");
}

#[test]
fn onnxruntime() {
    conforms("--target onnxruntime", 1000);
    catches("onnxruntime", FLIP_IN_ONNX);
}

#[test]
fn openvino() {
    conforms_on("--target openvino", LESS_BUGGY, 200);
    catches("openvino", FLIP_IN_ONNX);
}

#[test]
fn opencv() {
    conforms_on("--target opencv", LESS_BUGGY, 1000);
    catches("opencv", FLIP_IN_ONNX);
}

#[test]
fn jax() {
    conforms("--target jax", 150);
    let plant = "from jax import lax\nreal = lax.conv_general_dilated\n\
                 lax.conv_general_dilated = lambda x, w, **named: real(x, lax.rev(w, [named['dimension_numbers'][1].index('W')]), **named)";
    catches("jax", plant);
}

#[test]
fn litert() {
    // Its own depthwise kernel hangs on thousands of channels.
    let narrow = "--only 'out_channels < 2000'";
    conforms_on("--target litert", narrow, 600);
    conforms_on("--target litert --target-opt xnnpack=off", narrow, 300);
}

#[test]
fn mlx() {
    conforms("--target mlx", 400);
}

#[test]
fn mnn() {
    // Its own bugs fail a third of the other cases, some of them on ordinary 1-D layers.
    let plain = "--only 'rank=2 and dtype=f32 and kernel[0] != kernel[-1]' --without transposed,auto_pad,neighbours,special";
    let target = format!("--target mnn {plain}");
    assert_eq!(complaint(&Place::new(), &target, 200), None);
}

#[test]
fn ncnn() {
    conforms_on("--target ncnn", "--only dtype=f32 --without auto_pad", 600);
    let switches = "--target-opt packing=off --target-opt winograd=off --target-opt sgemm=off";
    conforms_on(
        &format!("--target ncnn {switches}"),
        // Full-range i8 nearly always has a -128, which the adapter declines.
        "--without bf16,auto_pad,reals",
        300,
    );
}

#[test]
fn tract() {
    conforms_on(
        "--target tract",
        "--without pre_crop,output_shape,auto_pad",
        500,
    );
    catches("tract", FLIP_IN_ONNX);
}

#[test]
fn keras() {
    conforms("--target keras", 200);
    // It compiles each shape, and a few drawn cases would say nothing of the share that fails.
    let place = Place::new();
    place.write("ordinary.jsonl", ORDINARY);
    place
        .run("replay ordinary.jsonl --target keras --target-opt backend=jax")
        .exits(0)
        .says("pass: ");
}

#[test]
fn tvm() {
    conforms_on("--target tvm", "--without dynamic_sizes,output_shape", 8);
}

#[test]
fn compiled_torch_catches_a_planted_mistake() {
    let place = Place::new();
    place.write(
        "case.json",
        r#"{"field":[5],"kernel":2,"in_channels_per_group":2}"#,
    );
    let flip = "from torch.nn import functional as F\nreal = F.conv1d\nF.conv1d = lambda x, w, **named: real(x, w.flip(-1), **named)";
    place.write("sitecustomize.py", flip);
    // Inductor cannot build where the path has a space, as the place's has.
    let temporary = tempfile::tempdir().unwrap();
    let variable = format!("--env TMPDIR={}", temporary.path().display());
    for mode in ["fake", "on"] {
        let replay =
            format!("replay case.json --target torch --target-opt compile={mode} {variable}");
        place.run(&replay).exits(0);
        place
            .run(&format!("{replay} --env PYTHONPATH=."))
            .exits(1)
            .says("wrong_result");
    }
}

/// Each transformation must run the case, and leave a script that shows a mistake with no convfuzz.
#[test]
fn each_transformation_catches_a_mistake_that_is_planted_in_it() {
    let negated = |module: &str, function: &str, result: &str| {
        format!(
            "import {module} as m\nreal = m.{function}\nm.{function} = lambda *a, **k: {result}"
        )
    };
    let wrapped = "lambda *xs: -real(*a, **k)(*xs)";
    let folded = "(-real(*a, **k)[0], real(*a, **k)[1])";
    for (target, plant) in [
        (
            "torch --target-opt transform=vmap",
            negated("torch.func", "vmap", wrapped),
        ),
        (
            "torch --target-opt transform=fold",
            negated("torch.nn.utils", "fuse_conv_bn_weights", folded),
        ),
        (
            "torch --target-opt transform=export",
            negated(
                "torch.export",
                "save",
                "(a[0].state_dict['w'].data.neg_(), real(*a, **k))",
            ),
        ),
        (
            "jax --target-opt transform=vmap",
            negated("jax", "vmap", wrapped),
        ),
        (
            "mlx --target-opt transform=compile",
            negated("mlx.core", "compile", wrapped),
        ),
    ] {
        let place = Place::new();
        place.write("sitecustomize.py", plant);
        let stages = if target.starts_with("torch") {
            "\"batch_norm\""
        } else {
            ""
        };
        place.write(
            "case.json",
            format!(r#"{{"field":[5],"kernel":2,"post_ops":[{stages}]}}"#),
        );
        place
            .sh(&format!(
                "PYTHONPATH=. convfuzz shrink case.json --target {target} --steps 1 --out found"
            ))
            .exits(1);
        let script = format!("{} found/*/repro.py", python());
        place.sh(&format!("PYTHONPATH=. {script}")).exits(1);
        place.sh(&script).exits(0);
    }
}

#[test]
fn onednn() {
    conforms(&worker("onednn-worker"), 2000);
}

#[test]
fn candle() {
    // Its own bugs fail one case in six, nearly all of them gradients, transposed or views of the weights.
    let target = worker("candle-worker");
    let place = Place::new();
    place.run(&format!(
        "run {target} --seed 1 --cases 200 --jobs 1 --out all"
    ));
    assert!(place.summary("all")["passed"].as_u64() > Some(140));
    let forward = "--only conv --only pass=fwd --only layout.w=contiguous";
    assert_eq!(complaint(&place, &format!("{target} {forward}"), 200), None);
}

#[test]
fn the_examples() {
    conforms(&worker("conv1d"), 1000);
    conforms("--target examples/python/my_conv.py", 1000);
}

#[test]
fn targets_lists_every_library_as_usable() {
    let lines = Place::new().run("targets --json").exits(0).json_lines();
    assert!(
        lines.len() > 1
            && lines
                .iter()
                .all(|line| line["usable"] == true && line["version"] != ""),
        "{lines:?}"
    );
}
