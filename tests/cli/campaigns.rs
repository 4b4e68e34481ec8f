//! `convfuzz run` on a target that behaves.

use crate::common::Place;

#[test]
fn the_correct_target_raises_no_alarm() {
    let place = Place::new();
    let ran = place
        .run("run --seed 1 --cases 8000")
        .exits(0)
        .says("the default")
        .says("8000/8000 cases");
    assert!(!ran.err.contains('\x1b'));
    let summary = place.summary("convfuzz.out");
    assert_eq!(summary["passed"], 8000);
    assert!(
        summary["weak"].as_u64().unwrap() < 160
            && summary["target_seconds"].as_f64().unwrap() > 0.0
    );
    place.assert_no_temporary_files();
}

#[test]
fn every_space_runs_on_a_worker() {
    let place = Place::new();
    for flags in [
        "classic --cases 40",
        "large --cases 2 --max-macs 200M",
        "models --cases 3 --mutate --max-macs 30M",
    ] {
        place
            .run(&format!("run --seed 1 --space {flags}"))
            .exits(0)
            .says(" 0 unsupported, 0 failed");
    }
}

#[test]
fn a_wrong_element_in_a_large_case_is_caught() {
    let place = Place::new();
    let case = r#"{"field":[32,32],"kernel":3,"in_channels_per_group":32,"out_channels_per_group":48,"pad_upper":1}"#;
    place.write("large.json", case);
    place.run("replay large.json").exits(0);
    place
        .run("replay large.json --fault wrong-edge")
        .exits(1)
        .says("the last position of axis 1");
}

#[test]
fn a_drawn_seed_is_printed_first_and_time_ends_a_run() {
    let place = Place::new();
    let ran = place.run("run --time 0.3").exits(0);
    assert!(
        ran.out
            .starts_with(&format!("seed {},", place.summary("convfuzz.out")["seed"]))
    );
}

#[test]
#[ignore = "slow"]
fn the_number_of_jobs_changes_no_result() {
    let place = Place::new();
    let totals = |fault: &str, jobs: u32| {
        let out = format!("{fault}-{jobs}");
        let flags = format!("--seed 5 --cases 1000 --fault {fault} --jobs {jobs} --out {out}");
        place.run(&format!("run {flags}")).exits(1);
        place.totals(&out)
    };
    assert_eq!(totals("grouped-add", 1), totals("grouped-add", 3));
    // No clause can say just where this one shows, so its findings depend on which failure came first.
    assert_eq!(totals("wrong-edge", 1)[0], totals("wrong-edge", 3)[0]);
}

#[test]
fn a_run_that_tests_nothing_does_not_pass() {
    let place = Place::new();
    place.script("skips", "exit 77");
    place
        .run("run --binary ./skips --cases 5")
        .exits(3)
        .says("nothing was tested");
    place.write("huge.txt", "mb256ic1024oc1024ih1000kh3");
    place
        .run("run --from huge.txt")
        .exits(3)
        .says("over the limit");
}

#[test]
fn earlier_results_are_never_overwritten() {
    let place = Place::new();
    place.run("run --seed 1 --cases 3").exits(0);
    place
        .run("run --seed 2 --cases 3")
        .exits(0)
        .says("convfuzz.out.1");
    place
        .run("run --seed 3 --cases 3 --out convfuzz.out")
        .exits(2)
        .says("--resume");
    place
        .run("run --seed 3 --cases 3 --out examples")
        .exits(2)
        .says("not an empty directory");
    assert_eq!(
        [
            &place.summary("convfuzz.out.1")["seed"],
            &place.summary("convfuzz.out")["seed"]
        ],
        [1, 2]
    );
}

#[test]
fn max_findings_stops_a_run() {
    let place = Place::new();
    place
        .run("run --seed 1 --cases 10M --fault wrong-edge --max-findings 1")
        .exits(1);
    assert_eq!(place.summary("convfuzz.out")["complete"], false);
}

#[test]
#[ignore = "slow"]
fn only_new_findings_fail_the_build() {
    let place = Place::new();
    place
        .run("run --seed 1 --cases 500 --fault channel-tail --out first")
        .exits(1);
    place
        .run("accept first --known known.json --reason 'ticket 12'")
        .exits(0)
        .says("added 1 finding");
    place
        .run("run --seed 9000 --cases 500 --fault channel-tail --known known.json")
        .exits(0)
        .says("ticket 12");
    assert_eq!(place.findings("convfuzz.out")[0]["known"], true);
    place
        .run("run --seed 1 --cases 500 --fault channel-tail,weight-offset --known known.json")
        .exits(1)
        .says("1 new finding;");
    place
        .run("run --seed 1 --cases 500 --known known.json")
        .exits(0)
        .says("no longer fails");
    place.write(
        "bare.json",
        r#"{"version": 1, "findings": [{"id": "abc123", "reason": " "}]}"#,
    );
    place
        .run("run --known bare.json")
        .exits(2)
        .says("has no reason");
}

#[test]
fn earlier_findings_are_a_regression_suite() {
    let place = Place::new();
    place
        .run("run --seed 1 --cases 500 --fault channel-tail,weight-offset --out first")
        .exits(1);
    place
        .run("run --from first --fault weight-offset")
        .exits(1)
        .says("1 passed (0 weak), 0 unsupported, 1 failed");
    place.run("run --from first").exits(0).says("2 passed");
}
