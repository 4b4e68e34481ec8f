//! More than one machine.

use crate::common::Place;
use serde_json::Value;

/// The faults differ in symptom. Otherwise a case that meets both goes by what each shard learned.
const CAMPAIGN: &str = "run --seed 10 --cases 2001 --fault channel-tail,refuses-valid-case";

#[test]
#[ignore = "slow"]
fn shards_merge_to_the_totals_of_one_run() {
    let place = Place::new();
    place.run(&format!("{CAMPAIGN} --out whole")).exits(1);
    for shard in 1..=4 {
        place
            .run(&format!("{CAMPAIGN} --shard {shard}/4 --out shard-{shard}"))
            .exits(1);
    }
    place.run("report shard-* --out merged").exits(1);
    assert_eq!(place.totals("merged"), place.totals("whole"));
    place
        .sh("rm -r shard-*; convfuzz report merged")
        .exits(1)
        .says("2001 cases");
}

#[test]
fn a_missing_foreign_or_repeated_shard_is_named() {
    let place = Place::new();
    for (out, flags) in [
        ("a", "--seed 1 --shard 1/3"),
        ("c", "--seed 1 --shard 3/3"),
        ("other", "--seed 2 --shard 2/3"),
    ] {
        place
            .run(&format!("run --cases 9 {flags} --out {out}"))
            .exits(0);
    }
    place
        .run("report a c")
        .exits(3)
        .says("missing 1 shard: 2/3");
    place
        .run("report a other c")
        .exits(2)
        .says("other is from another campaign");
    place.run("report a a").exits(2).says("twice");
    place.run("run --shard 1/2").exits(2).says("--seed");
    place
        .run("run --seed 1 --shard 0/2")
        .exits(2)
        .says("from 1 to N");
}

#[test]
fn a_list_is_split_by_cost() {
    let place = Place::new();
    let shapes: Vec<String> = (0..40)
        .map(|index| format!("mb{}ic64oc64ih{}kh3", 1 + index % 2 * 15, 10 + index))
        .collect();
    place.write("shapes", shapes.join("\n"));
    let shards = [1, 2].map(|shard| {
        place
            .run(&format!("gen --from shapes --shard {shard}/2"))
            .exits(0)
            .json_lines()
    });
    let [first, second] = shards.each_ref().map(|lines| {
        lines
            .iter()
            .map(|line: &Value| line["macs"].as_f64().unwrap())
            .sum::<f64>()
    });
    assert!((first / second - 1.0).abs() < 0.02, "{first} and {second}");
    assert!(
        shards[0].len() + shards[1].len() == 40
            && !shards[0].iter().any(|line| shards[1].contains(line))
    );
}
