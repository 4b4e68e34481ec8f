//! A directory from someone else starts nothing unasked.

use crate::common::Place;
use serde_json::{Value, json};

const CAMPAIGN: &str = "run --seed 1 --cases 60 --jobs 1 --fault channel-tail --out run";
const WORKER: &str = "touch started; exec convfuzz worker";

fn commands(finding: &str) -> [String; 6] {
    [
        format!("replay {finding}"),
        format!("replay {finding}/case.json"),
        "replay run".into(),
        format!("shrink {finding}"),
        "run --out run --resume".into(),
        "accept run --known known.json --reason seen --time 1s".into(),
    ]
}

fn with_finding(target: &str) -> (Place, String) {
    let place = Place::new();
    place.script("worker", WORKER);
    place.run(&format!("{CAMPAIGN} {target}")).exits(1);
    let finding = place.first_finding("run");
    (place, finding)
}

#[test]
fn a_strangers_command_needs_trust_or_a_named_target() {
    let (mut place, finding) = with_finding("--worker ./worker");
    place.state = tempfile::tempdir().unwrap();
    place.sh("rm started").exits(0);
    let bisect = format!("bisect {finding} --pythons a b");
    for command in commands(&finding).iter().chain([&bisect]) {
        let refused = place.run(command).exits(2);
        refused.says("--worker ./worker").says("--trust");
    }
    place.run(&format!("replay --bisect {finding}")).exits(255);
    place.run("report run").exits(1);
    place
        .run(&format!("replay {finding} --target builtin"))
        .exits(0);
    assert!(!place.path("started").exists());

    for command in commands(&finding) {
        let status = i32::from(!command.starts_with("accept"));
        place.run(&format!("{command} --trust")).exits(status);
        place.sh("rm started").exits(0);
    }
}

#[test]
fn a_users_own_run_and_what_follows_from_it_need_no_flag() {
    let (place, finding) = with_finding("--worker ./worker --env A=1");
    for command in commands(&finding) {
        let status = i32::from(!command.starts_with("accept"));
        place.run(&command).exits(status);
    }
    place
        .run(&format!("shrink {finding} --env B=2 --out again"))
        .exits(1);
    place.run("replay again/*").exits(1);
}

#[test]
fn whatever_decides_what_runs_must_be_the_users_own() {
    let (place, finding) = with_finding("--worker ./worker");
    let file = format!("{finding}/finding.json");
    let own = place.json(&file);
    let preload = json!([["LD_PRELOAD", "/none/theirs.so"]]);
    let varied = json!([{"is_variable": true, "key": "PYTHONPATH", "values": ["a", "b"]}]);
    let builtin = json!({"kind": "builtin"});
    let library = json!({"kind": "library", "name": "torch", "python": "./worker"});
    let changes: [&[(&str, &Value)]; 6] = [
        &[("environment", &preload)],
        &[("variations", &varied)],
        &[("options", &json!([["path", "theirs"]]))],
        &[("program", &library)],
        &[("program", &builtin), ("environment", &preload)],
        &[("program", &builtin), ("variations", &varied)],
    ];
    for change in changes {
        let mut theirs = own.clone();
        for &(key, value) in change {
            theirs["setting"]["target"][key] = value.clone();
        }
        place.write(&file, theirs.to_string());
        let refused = place.run(&format!("replay {finding}")).exits(2);
        refused.says("never run");
    }

    place.write(&file, own.to_string());
    place
        .sh(&format!(
            "cp worker {finding}; cd {finding}; convfuzz replay ."
        ))
        .exits(2)
        .says("never run in this directory");
}

#[test]
fn a_named_target_takes_only_harmless_settings_from_a_stranger() {
    let (mut place, _) = with_finding("--worker ./worker");
    place.state = tempfile::tempdir().unwrap();
    let accept = "accept run --known known.json --reason seen --time 1s --target builtin";
    let own = place.json("run/run.json");
    for (key, value) in [
        ("environment", json!([["LD_PRELOAD", "theirs.so"]])),
        ("options", json!([["reference", "theirs.py"]])),
        ("options", json!([["plugin", "run/theirs.so"]])),
    ] {
        let mut theirs = own.clone();
        theirs["target"][key] = value;
        place.write("run/run.json", theirs.to_string());
        place.run(accept).exits(2).says("--trust");
    }
    place.write("run/run.json", own.to_string());
    place.run(accept).exits(0);
}

#[test]
fn a_run_needs_no_place_to_note_its_command() {
    let place = Place::new();
    place.script("worker", WORKER);
    let run = "XDG_STATE_HOME=$PWD/worker convfuzz run --out run --resume";
    let named = format!("{run} --seed 1 --cases 3 --jobs 1 --worker ./worker");
    place.sh(&named).exits(0);
    place.sh(&named).exits(0);
    place.sh(run).exits(2).says("--trust");
}
