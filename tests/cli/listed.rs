//! The data that listed layers are run on.

use crate::common::Place;
use serde_json::Value;

const LAYER: &str =
    r#""field":[7,7],"kernel":2,"in_channels_per_group":32,"out_channels_per_group":4,"bias":true"#;

fn run(place: &Place, file: &str, fault: &str, seed: u64) -> crate::common::Ran {
    place.run(&format!(
        "run --from {file} --seed {seed} --fault {fault} --max-findings 1 --jobs 1"
    ))
}

#[test]
fn one_layer_shows_every_fault_that_needs_certain_values() {
    let place = Place::new();
    let of_f32 = "narrow-operands zero-weight zero-input sparse-metadata dead-channel dead-filter \
        zero-bias negative-zero unsigned-path negative-weights constant-weights shared-filters \
        tiny-weights-pruned nan-weight-pruned";
    for (dtype, faults) in [
        ("f32", of_f32),
        ("f16", "nan-dropped subnormal-as-normal half-accumulator"),
        ("bf16", "bf16-through-f16 shared-exponent truncating-store"),
        ("u8", "int8-saturation"),
    ] {
        place.write("layer.json", format!(r#"{{{LAYER},"dtype":"{dtype}"}}"#));
        place.run("run --from layer.json --seed 1").exits(0);
        for (seed, fault) in (1..).zip(faults.split_whitespace()) {
            run(&place, "layer.json", fault, seed).exits(1);
        }
    }
}

#[test]
fn a_case_that_states_its_data_stays_as_it_is_through_import_and_gen() {
    let place = Place::new();
    place.write("open.json", format!("{{{LAYER}}}"));
    place.write("stated.json", format!(r#"{{{LAYER},"data":{{"seed":0}}}}"#));
    for (file, status) in [("open.json", 1), ("stated.json", 0)] {
        for command in ["cat", "convfuzz import", "convfuzz gen --from"] {
            place.sh(&format!("{command} {file} > list")).exits(0);
            run(&place, "list", "narrow-operands", 1).exits(status);
        }
    }
}

#[test]
fn a_finding_states_its_data_even_where_that_is_the_default() {
    let place = Place::new();
    place.write(
        "case.json",
        r#"{"field":[4],"kernel":1,"stride":2,"groups":2,"pass":"bwd_weights"}"#,
    );
    place
        .run("shrink case.json --fault stride-remainder --out found")
        .exits(1);
    let lines = place.run("import found").exits(0).json_lines();
    assert_eq!(lines[0]["case"]["data"]["seed"], 0);
}

#[test]
fn known_networks_get_every_pattern_too() {
    let command = "run --space models --only model=mobilenet_v2 --only dtype=f32 --only pass=fwd \
        --max-macs 4M --seed 1 --cases 3 --jobs 1 --max-findings 1 --fault narrow-operands";
    Place::new().run(command).exits(1);
}

#[test]
fn the_documented_filter_leaves_one_call_for_a_layer() {
    let place = Place::new();
    let filter =
        "--only pattern=integers --without positive,constant,zero_in_x,zero_in_w,repeated_filters";
    for dtype in ["f32", "bf16", "i8", "u8"] {
        place.write("layer.json", format!(r#"{{{LAYER},"dtype":"{dtype}"}}"#));
        place
            .run(&format!("run --from layer.json {filter} --out {dtype}"))
            .exits(0);
        let journal = place.read(&format!("{dtype}/journal.jsonl"));
        assert!(journal.contains(r#""all calls":[1,1]"#), "{journal}");
    }
}

#[test]
fn the_data_comes_from_the_seed_of_the_run() {
    let place = Place::new();
    place.write("layer.json", format!("{{{LAYER}}}"));
    let data = |seed: u64| {
        run(&place, "layer.json", "narrow-operands", seed)
            .exits(1)
            .says(&format!("seed {seed}, cases from"));
        let original = format!("{}/original.json", place.first_finding("convfuzz.out"));
        serde_json::from_str::<Value>(&place.read(&original)).unwrap()["data"].clone()
    };
    assert_eq!(data(7), data(7));
    assert_ne!(data(7), data(8));
}

#[test]
fn a_run_from_before_layers_had_patterns_is_not_resumed() {
    let place = Place::new();
    place.write("layer.json", format!("{{{LAYER}}}"));
    place.run("run --from layer.json --out run").exits(0);
    place.run("run --resume --out run").exits(0);
    let mut info: Value = serde_json::from_str(&place.read("run/run.json")).unwrap();
    info["selection"]["space_version"] = 2.into();
    place.write("run/run.json", info.to_string());
    place.run("report run").exits(0);
    place
        .run("run --resume --out run")
        .exits(2)
        .says("whose seeds give other cases");
}
