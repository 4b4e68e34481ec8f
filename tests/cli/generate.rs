//! `convfuzz gen`, and what the spaces draw.

use crate::common::Place;
use serde_json::{Value, json};

fn numbers(value: &Value) -> Vec<i64> {
    value
        .as_array()
        .unwrap()
        .iter()
        .map(|number| number.as_i64().unwrap())
        .collect()
}

#[test]
fn a_seed_alone_gives_its_case() {
    let place = Place::new();
    for space in ["classic", "wide", "large", "models", "models --mutate"] {
        let mut lines = place
            .run(&format!("gen --space {space} --seed 1000 --cases 20"))
            .exits(0)
            .json_lines();
        lines.retain(|line| line["seed"] == 1013);
        assert_eq!(
            lines,
            place
                .run(&format!("gen --space {space} --seed 1013 --cases 1"))
                .json_lines()
        );
    }
}

/// When this fails on purpose, raise `Selection::DRAWING_VERSION` and write the fixture again.
#[test]
fn the_other_spaces_change_only_with_their_version() {
    let place = Place::new();
    let draw = |space: &str| {
        place
            .run(&format!(
                "gen --space {space} --seed 5000 --cases 12 --format table"
            ))
            .out
    };
    assert_eq!(
        ["wide", "large", "models --mutate"].map(draw).concat(),
        place.read("fixtures/spaces-v3.txt")
    );
}

#[test]
fn wide_has_plain_layers_odd_corners_and_a_spread_of_costs() {
    let lines = Place::new().run("gen --seed 0 --cases 10000").json_lines();
    let share = |holds: &dyn Fn(&Value) -> bool| {
        lines.iter().filter(|line| holds(line)).count() as f64 / 100.0
    };
    let of_cases = |holds: &dyn Fn(&Value) -> bool| share(&|line| holds(&line["case"]));
    let is_plain = |case: &Value| {
        case["stride"] == json!([1, 1]) && case["dilation"] == json!([1, 1]) && case["op"] == "conv"
    };
    assert!(of_cases(&|case| is_plain(case) && case["kernel"] == json!([3, 3])) > 2.0);
    assert!(of_cases(&|case| case["groups"] != 1 && case["in_channels_per_group"] == 1) > 5.0);
    assert!(of_cases(&|case| numbers(&case["pad_lower"]).iter().any(|&pad| pad < 0)) > 1.0);
    assert!(of_cases(&|case| numbers(&case["field"]).iter().any(|&size| size > 4096)) > 0.3);
    let macs = |line: &Value| line["macs"].as_u64().unwrap();
    assert!(
        share(&|line| macs(line) < 10_000) > 50.0 && share(&|line| macs(line) > 1_000_000) > 1.0
    );
    assert!(
        share(&|line| macs(line) < 10) > 0.0 && lines.len() > 10_500,
        "some seeds give two cases"
    );
}

#[test]
fn large_keeps_to_its_range_and_huge_crosses_31_bits() {
    let place = Place::new();
    let macs: Vec<u64> = place
        .run("gen --space large --seed 0 --cases 300")
        .json_lines()
        .iter()
        .map(|line| line["macs"].as_u64().unwrap())
        .collect();
    assert!(
        macs.iter()
            .all(|macs| (100_000_000..=50_000_000_000).contains(macs))
            && macs.iter().any(|&macs| macs > 20_000_000_000)
    );
    let case = &place.run("gen --space large --huge --seed 0").cases()[0];
    let channels =
        ["batch", "groups", "in_channels_per_group"].map(|key| case[key].as_i64().unwrap());
    assert!(
        numbers(&case["field"])
            .iter()
            .chain(&channels)
            .product::<i64>()
            > 1 << 31
    );
}

#[test]
fn only_and_max_macs_narrow_a_space() {
    let place = Place::new();
    let lines = place
        .run("gen --seed 0 --cases 300 --only rank=1 --only dtype=float16,bf16 --only groups=37 --max-macs 5k")
        .json_lines();
    assert!(lines.len() >= 300);
    for line in lines {
        let case = &line["case"];
        assert!(
            numbers(&case["field"]).len() == 1
                && case["groups"] == 37
                && line["macs"].as_u64().unwrap() <= 5000
        );
        assert!(case["dtype"] == "f16" || case["dtype"] == "bf16");
    }
    place
        .run("gen --only pass=bwd_data --only bias=true")
        .exits(2)
        .says("no case in the wide space satisfies");
    place.run("gen --only colour=red").exits(2).says("colour");
}

#[test]
fn mutate_explores_the_neighbours_of_a_shape() {
    let place = Place::new();
    place.write("shape.txt", "mb2ic8oc8ih10kh3");
    let cases = place
        .run("gen --from shape.txt --mutate --seed 0 --cases 300")
        .exits(0)
        .cases();
    assert_eq!(cases[0], place.run("import shape.txt").cases()[0]);
    for (key, value) in [
        ("batch", json!(3)),
        ("field", json!([9, 10])),
        ("pass", json!("bwd_weights")),
        ("dtype", json!("bf16")),
    ] {
        assert!(cases.iter().any(|case| case[key] == value), "{key}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let ran = Place::new().sh("{ convfuzz gen --seed 1 --cases 1G; echo $? >&2; } | head -n 1");
    assert_eq!((ran.out.lines().count(), ran.err.as_str()), (1, "0\n"));
}
