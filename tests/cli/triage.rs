//! From planted faults to findings that reproduce.

use crate::common::Place;
use serde_json::Value;

fn text<'a>(finding: &'a Value, key: &str) -> &'a str {
    finding[key].as_str().unwrap()
}

/// Every way to reproduce the finding fails, and the stored case passes on a correct target.
fn assert_reproduces(place: &Place, run: &str, correct: &str) {
    let directory = place.first_finding(run);
    assert_ne!(place.sh(text(&place.findings(run)[0], "command")).status, 0);
    place
        .run(&format!("replay {directory}"))
        .exits(1)
        .says("running --");
    place.sh(&format!("sh {directory}/repro.sh")).exits(1);
    place.run(&format!("replay {directory} {correct}")).exits(0);
}

#[test]
#[ignore = "slow"]
fn wide_finds_every_planted_fault() {
    let place = Place::new();
    let listing = place.run("layer --fault list").out;
    let faults: Vec<&str> = listing
        .lines()
        .filter(|line| !line.contains("harness demo"))
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert!(faults.len() >= 40);
    let mut sizes = Vec::new();
    for fault in faults {
        place
            .run(&format!(
                "run --seed 0 --cases 100k --jobs 1 --max-findings 1 --fault {fault} --out {fault}"
            ))
            .exits(1);
        assert_reproduces(&place, fault, "--target builtin");
        sizes.push(place.findings(fault)[0]["macs"].as_u64().unwrap());
    }
    sizes.sort_unstable();
    assert!(sizes[sizes.len() / 2] <= 32, "{sizes:?}");
}

#[test]
#[ignore = "slow"]
fn each_kind_of_failure_is_caught_on_a_binary_and_on_a_worker() {
    let place = Place::new();
    for (run, flags, kind) in [
        ("a", "--binary builtin --fault wrong-edge", "wrong_result"),
        ("b", "--binary builtin --fault crash", "crash"),
        (
            "c",
            "--binary builtin --fault ignored-option --ci-test",
            "expectation",
        ),
        ("d", "--binary builtin --fault hang --timeout 1s", "timeout"),
        ("e", "--fault crash", "crash"),
        ("f", "--fault hang --timeout 1s", "timeout"),
    ] {
        place
            .run(&format!(
                "run --seed 0 --jobs 1 --max-findings 1 {flags} --out {run}"
            ))
            .exits(1);
        assert_eq!(place.findings(run)[0]["kind"], kind);
        assert_reproduces(
            &place,
            run,
            if flags.contains("binary") {
                "--binary builtin"
            } else {
                "--target builtin"
            },
        );
    }
}

#[test]
#[ignore = "slow"]
fn five_faults_give_five_findings() {
    let place = Place::new();
    let faults = [
        "swapped-padding",
        "channel-tail",
        "stride-remainder",
        "weight-offset",
        "grouped-add",
    ];
    place
        .run(&format!(
            "run --seed 1 --cases 4000 --jobs 1 --fault {} --out five",
            faults.join(",")
        ))
        .exits(1);
    let findings = place.findings("five");
    assert_eq!(findings.len(), 5, "{findings:#?}");
    assert_eq!(place.summary("five")["unaccounted"], 0);
    for fault in faults {
        place.run(&format!("replay five --fault {fault}")).exits(1);
    }
}

#[test]
fn a_finding_is_explained_and_has_one_id_in_every_run() {
    let place = Place::new();
    for seed in [0, 70_000] {
        place
            .run(&format!(
                "run --seed {seed} --cases 600 --fault stride-remainder --out {seed}"
            ))
            .exits(1);
    }
    let [first, second] = ["0", "70000"].map(|run| place.findings(run));
    assert_eq!((first.len(), &first[0]["id"]), (1, &second[0]["id"]));
    let trigger = text(&first[0], "trigger");
    let (needed, irrelevant) = trigger.split_once(';').unwrap();
    assert!(
        ["groups > 1", "a stride remainder", "the weight gradient"]
            .iter()
            .all(|need| needed.contains(need)),
        "{trigger}"
    );
    assert!(
        irrelevant.contains("batch") && irrelevant.contains("type"),
        "{trigger}"
    );
    let readme = place.read(&format!("{}/README.md", place.first_finding("0")));
    assert!(
        [
            "## Symptom",
            "stride remainder",
            "CPU:",
            "Seed:",
            "benchdnn --conv"
        ]
        .iter()
        .all(|part| readme.contains(part)),
        "{readme}"
    );
}

#[test]
fn shrinking_stays_on_the_bug_that_it_began_with() {
    let place = Place::new();
    // Each case has only its own fault. With one tap, or one channel, it would have only the other.
    for (own, other, case) in [
        (
            "gradient-dilation",
            "stride-gaps-unwritten",
            r#"{"field":[12],"kernel":2,"stride":2,"dilation":2,"pass":"bwd_data"}"#,
        ),
        (
            "dead-channel",
            "unsigned-path",
            r#"{"field":[40],"kernel":3,"in_channels_per_group":5,"pre_ops":["shift"],"data":{"seed":4,"x":{"zeros":"channels"}}}"#,
        ),
    ] {
        place.write("case.json", case);
        place
            .run(&format!(
                "shrink case.json --fault {own},{other} --out {own}"
            ))
            .exits(1);
        let replay = |fault| place.run(&format!("replay {own} --fault {fault}"));
        replay(own).exits(1);
        replay(other).exits(0);
    }
}

#[test]
fn a_reproducer_passes_once_the_bug_is_fixed() {
    let place = Place::new();
    for (kind, buggy, fixed) in [
        (
            "worker",
            r#"CONVFUZZ_OPTIONS='{"fault": "wrong-edge"}' exec convfuzz worker"#,
            "exec convfuzz worker",
        ),
        (
            "binary",
            r#"exec convfuzz layer "$@" --fault wrong-edge"#,
            r#"exec convfuzz layer "$@""#,
        ),
    ] {
        place.script("program", buggy);
        place
            .run(&format!(
                "run --{kind} ./program --seed 0 --max-findings 1 --out {kind}"
            ))
            .exits(1);
        let script = format!("sh {}/repro.sh", place.first_finding(kind));
        place.sh(&script).exits(1).says("FAILED");
        place.script("program", fixed);
        place.sh(&script).exits(0);
    }
}

#[test]
fn a_failure_that_needs_history_keeps_the_shortest_sequence() {
    let place = Place::new();
    let twin = |seed: u32| {
        format!(
            r#"{{"field":[9,7],"kernel":3,"out_channels_per_group":6,"data":{{"seed":{seed}}}}}"#
        )
    };
    let others = (3..20).map(|field| format!(r#"{{"field":[{field}],"kernel":2}}"#));
    place.write(
        "cases.jsonl",
        others
            .chain([twin(1), twin(2)])
            .collect::<Vec<_>>()
            .join("\n"),
    );
    place
        .run("run --from cases.jsonl --jobs 1 --fault stale-weights --out run")
        .exits(1)
        .says("1 earlier case in the same process");
    let directory = place.first_finding("run");
    assert_eq!(
        place.json(&format!("{directory}/case.json"))["preceded_by"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    place.run(&format!("replay {directory}")).exits(1);
}

#[test]
fn a_failure_that_comes_and_goes_says_how_often() {
    let place = Place::new();
    place.script(
        "flaky",
        "echo >> calls; [ $(($(wc -l < calls) % 3)) -ne 0 ] || { echo fwd validation failed; exit 1; }",
    );
    place
        .run("run --binary ./flaky --seed 0 --cases 3 --jobs 1")
        .exits(1)
        .says("flaky: it failed in 10 of 30 reruns");
}

#[test]
fn shrink_reduces_a_users_case() {
    let place = Place::new();
    place.write(
        "mine.json",
        r#"{"field":[20,20],"kernel":3,"batch":4,"dtype":"half","in_channels_per_group":40,"bias":true}"#,
    );
    let lines = place
        .run("shrink mine.json --fault channel-tail")
        .exits(1)
        .says("input channels per group ≥ 17")
        .json_lines();
    assert_eq!(lines[0]["macs"], 17);
    place
        .run("shrink mine.json --fault channel-tail --steps 1")
        .exits(1)
        .says("not fully shrunk");
    place
        .run("shrink mine.json")
        .exits(0)
        .says("nothing to shrink");
}

#[test]
#[ignore = "slow"]
fn explaining_a_long_axis_does_not_square_it() {
    let place = Place::new();
    place.write("long.json", r#"{"field":[65537],"kernel":1}"#);
    place
        .sh("ulimit -d 1000000; convfuzz shrink long.json --fault offset-overflow")
        .exits(1)
        .says("elements of x ≥ 65537");
}

#[test]
#[ignore = "slow"]
fn a_bug_in_a_product_of_sizes_is_one_finding() {
    let place = Place::new();
    place
        .run("run --seed 1 --cases 400 --fault offset-overflow --out run")
        .exits(1)
        .says("1 new finding;");
    assert_eq!(
        place.findings("run")[0]["condition"][0],
        "x_elements >= 65537 and pass=fwd"
    );
}
