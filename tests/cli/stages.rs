//! Quantised convolutions and their neighbours, through the built-in target and the Rust API.

use crate::common::Place;
use convfuzz::{Case, Inputs, Refusal, Supports, Tensor};

#[test]
fn a_fault_shrinks_to_the_stage_that_it_needs() {
    let layer = r#""field":[7],"kernel":3,"in_channels_per_group":2,"out_channels_per_group":3,"bias":true"#;
    let quantized = r#""dtype":"u8","post_ops":["relu"],"quantization":{"result":"u8","x_zero_point":9,"y_zero_point":30,"per_channel":true,"qdq":true}"#;
    let fused = r#""pre_ops":["scale","pad_constant"],"pre_pad_lower":2,"post_ops":["second_reader","relu","mul_channel"]"#;
    for (fault, keys, needs, gone) in [
        (
            "scale-axis",
            format!(r#"{quantized},"op":"transposed""#),
            "per-channel scales",
            "zero_point",
        ),
        (
            "zero-for-zero-point",
            format!(r#"{quantized},"pad_lower":2,"pad_upper":2"#),
            "a zero point for x",
            "per_channel",
        ),
        ("bias-scale", quantized.into(), "per-channel scales", "relu"),
        (
            "folded-pad",
            fused.into(),
            "a non-zero constant pad",
            "second_reader",
        ),
        ("second-reader", fused.into(), "second", "pad_constant"),
    ] {
        let place = Place::new();
        place.write("case.json", format!("{{{layer},{keys}}}"));
        place.run("replay case.json").exits(0);
        let shrunk = place
            .run(&format!("shrink case.json --fault {fault} --out found"))
            .exits(1);
        let trigger = shrunk
            .err
            .lines()
            .find(|line| line.contains("needs"))
            .unwrap();
        assert!(trigger.contains(needs), "{fault}: {trigger}");
        let table = place
            .sh("convfuzz import found/*/case.json --format table")
            .exits(0);
        assert!(!table.out.contains(gone), "{fault}: {}", table.out);
        place.sh("sh found/*/repro.sh").exits(1);
    }
}

#[test]
fn with_and_without_select_by_tag() {
    let place = Place::new();
    let flags = "--with quantized,transposed --without bias,per_channel";
    let cases = place
        .run(&format!("gen --seed 0 --cases 50 {flags}"))
        .exits(0)
        .cases();
    assert!(cases.len() >= 50);
    for case in cases {
        assert!(
            case["op"] == "transposed" && case["bias"] == false,
            "{case}"
        );
        assert_eq!(case["quantization"]["per_channel"], false);
    }
    place
        .run(&format!("run --seed 0 --cases 50 {flags} --out run"))
        .exits(0);
    place
        .run(&format!(
            "run --seed 0 --cases 50 {flags} --out run --resume"
        ))
        .exits(0);
    place.run("gen --with colour").exits(2).says("unknown tag");
    place
        .run("gen --with bias --without bias")
        .exits(2)
        .says("no case");
}

fn declare(place: &Place, more: &str) {
    let supports = format!(r#"{{"ranks":[2],"passes":["fwd"],"dtypes":["f32","u8"],{more}}}"#);
    place.script(
        "worker",
        &format!(r#"echo '{{"protocol":1,"supports":{supports}}}' >&4; cat <&3"#),
    );
}

#[test]
fn a_target_gets_no_stage_that_it_does_not_declare() {
    let place = Place::new();
    declare(&place, r#""features":["post_ops","transposed","auto_pad"]"#);
    let drawn = place
        .run("gen --seed 0 --cases 2000 --worker ./worker")
        .exits(0)
        .says("relu");
    let all = place.run("gen --seed 0 --cases 2000");
    for word in [
        "quantization",
        "pre_ops",
        "pre_pad",
        "clip",
        "second_",
        "dynamic_sizes",
        "weights_as_inputs",
        "output_shape",
    ] {
        assert!(
            all.out.contains(word) && !drawn.out.contains(word),
            "{word}"
        );
    }
}

#[test]
fn saturates_pairs_narrows_only_the_cases_that_it_names() {
    let place = Place::new();
    declare(
        &place,
        r#""features":["quantized"],"saturates_pairs":["u8","not u8_weights"]"#,
    );
    for (weights, outcome) in [("i8", "beyond 7 bits"), ("u8", "did not answer")] {
        let quantization = format!(
            r#"{{"weights":"{weights}","w_zero_point":{}}}"#,
            if weights == "i8" { 100 } else { 1 }
        );
        place.write(
            "case.json",
            format!(r#"{{"field":[2,2],"kernel":1,"dtype":"u8","quantization":{quantization}}}"#),
        );
        place
            .run("replay case.json --worker ./worker --timeout 200ms")
            .says(outcome);
    }
}

#[test]
fn a_biased_rounding_is_found_and_shrunk_to_a_few_products() {
    for (fault, only) in [
        ("requantize-plus-one", "--with requantized"),
        ("requantize-floor", "--with requantized"),
        ("narrow-multiplier", "--with requantized"),
        ("truncating-store", "--only dtype=f16,bf16"),
    ] {
        let place = Place::new();
        place
            .run(&format!(
                "run --seed 1 --max-macs 10k --jobs 1 --max-findings 1 {only} --fault {fault} --out run"
            ))
            .exits(1);
        assert!(
            place.findings("run")[0]["macs"].as_u64().unwrap() <= 16,
            "{fault}"
        );
    }
}

#[test]
fn an_ignored_promise_widens_what_is_tested() {
    let place = Place::new();
    declare(&place, r#""features":["quantized"],"saturates_pairs":true"#);
    let flags = "gen --seed 0 --cases 1 --worker ./worker --with quantized --only 'w_zero_point > 127' --only dtype=u8";
    place.run(flags).exits(0);
    place.write(
        "case.json",
        r#"{"field":[2,2],"kernel":1,"dtype":"u8","quantization":{"w_zero_point":100}}"#,
    );
    let replay = "replay case.json --worker ./worker --timeout 200ms";
    place.run(replay).says("beyond 7 bits");
    place
        .run(&format!("{replay} --ignore-promise saturates_pairs"))
        .says("did not answer");
}

#[test]
fn benchdnn_attributes_import() {
    let place = Place::new();
    place.write(
        "batch",
        "--dt=u8:s8:u8 --attr-scales=src:common:0.3+wei:per_oc --attr-zero-points=src:common:7+dst:common:3 \
         --attr-post-ops=sum+clip:0:6 ic2oc2iw4kw1\n\
         --reset --attr-post-ops=mul:f32:per_oc+relu:0.1+add:f32:common+tanh ic2oc2iw4kw1",
    );
    place
        .run("import batch --format table")
        .exits(0)
        .says("quantized w=i8 y=u8 x_zero_point=7 y_zero_point=3 per_channel arbitrary_scales bias add clip")
        .says("bias mul_channel leaky_relu add_scalar");
}

#[test]
fn a_bad_stage_is_refused_with_its_cause() {
    for (keys, cause) in [
        (r#""quantization":{}"#, "dtype to be i8 or u8"),
        (
            r#""dtype":"u8","quantization":{"x_zero_point":-1}"#,
            "from 0 to 255",
        ),
        (
            r#""dtype":"u8","quantization":{"per_channel":true}"#,
            "no scales",
        ),
        (
            r#""dtype":"u8","quantization":{},"post_ops":["prelu"]"#,
            "only add, relu, clip",
        ),
        (r#""pre_pad_lower":1"#, "need a pad"),
        (r#""pre_ops":["pad_edge"]"#, "needs pre_pad_lower"),
        (
            r#""pre_ops":["pad_reflect"],"pre_pad_lower":2"#,
            "too short",
        ),
        (
            r#""pre_ops":["pad_circular"],"pre_pad_lower":1,"pre_pad_upper":-1"#,
            "ambiguous",
        ),
        (r#""auto_pad":"output_shape""#, "transposed"),
    ] {
        let place = Place::new();
        place.write("case.json", format!(r#"{{"field":[4],"kernel":1,{keys}}}"#));
        place.run("replay case.json").exits(2).says(cause);
    }
}

/// One channel and one tap, so the convolution is a product.
fn pointwise(case: &Case, inputs: &Inputs, subtracts_zero_point: bool) -> Result<Tensor, Refusal> {
    let quantization = case.quantization.unwrap();
    let scale = |name: &str| inputs.constants[name].data[0];
    let weight = inputs.w.data[0] - quantization.w_zero_point as f32;
    let x_zero_point = if subtracts_zero_point {
        quantization.x_zero_point
    } else {
        0
    };
    let real = |x: &f32| (x - x_zero_point as f32) * weight * scale("x_scale") * scale("w_scale");
    Ok(Tensor {
        shape: case.y_shape(),
        data: inputs.x.data.iter().map(real).collect(),
    })
}

#[test]
fn a_rust_kernel_gets_the_zero_points_and_the_scales() {
    let supports: Supports =
        r#"{"ranks": [1], "passes": ["fwd"], "dtypes": ["u8"], "features": ["quantized"],
        "excludes": [["not f32_result"], ["kernel"], ["in_channels"], ["out_channels"]]}"#
            .parse()
            .unwrap();
    convfuzz::fuzz(&supports, 0..20, |case, inputs| {
        pointwise(case, inputs, true)
    })
    .unwrap();
    let report = convfuzz::fuzz(&supports, 0..20, |case, inputs| {
        pointwise(case, inputs, false)
    });
    assert!(report.unwrap_err().to_string().contains("x_zero_point=1"));
}
