//! How a run spends its time. None of these measures any.

use crate::common::Place;

#[test]
#[ignore = "slow"]
fn a_failure_that_time_leaves_unexamined_is_red_and_a_resume_finishes_it() {
    let place = Place::new();
    // Every process after the first is too slow for the run, until the gate opens.
    place.script(
        "worker",
        "mkdir once 2>/dev/null || [ -e open ] || sleep 5\nexec convfuzz worker",
    );
    place
        .run("run --worker ./worker --fault wrong-edge --only padding --seed 1 --jobs 1 --time 1s --triage-share 0 --out run")
        .exits(1)
        .says("--resume");
    assert_eq!(place.findings("run")[0]["shrunk"], false);
    let cases = place.summary("run")["cases"].clone();
    place.write("open", "");
    place.run("run --out run --resume").exits(1);
    assert_eq!(place.findings("run")[0]["shrunk"], true);
    assert_eq!(place.summary("run")["cases"], cases);
}

#[test]
#[ignore = "slow"]
fn a_case_that_outlasts_the_run_is_named_and_never_green() {
    let place = Place::new();
    let hello = r#"{"protocol": 1, "name": "slow", "supports": {"ranks": [1], "passes": ["fwd"], "dtypes": ["f32"]}}"#;
    place.script("worker", &format!("echo '{hello}' >&4\nsleep 600"));
    place
        .run("run --worker ./worker --seed 7 --jobs 1 --time 2s --timeout 1h --out run")
        .exits(3)
        .says("waiting on seed 7")
        .says("with seed 7 in flight");
    place
        .run("run --out run --resume --timeout 0.2s --max-findings 1")
        .exits(1)
        .says("seed 7");
}

#[test]
#[ignore = "slow"]
fn evidence_that_outlasts_the_run_is_never_green() {
    let place = Place::new();
    place.script("conv", "exit 0");
    let entry = r#"{"id": "ab", "title": "t", "reason": "r", "condition": [["groups"]],
        "symptoms": [{"kind": "timeout"}], "witnesses": [{"case": {"field": [1], "kernel": [1]}}]}"#;
    place.write(
        "known.json",
        format!(r#"{{"version": 3, "findings": [{entry}]}}"#),
    );
    let run = "run --binary ./conv --known known.json --cases 20 --timeout 1h";
    place.run(run).exits(0);
    place.script("conv", "sleep 600");
    place
        .run(&format!("{run} --time 0.5s"))
        .exits(3)
        .says("took all of --time");
}

#[test]
#[ignore = "slow"]
fn a_timed_run_draws_around_an_understood_bug_unless_told_not_to() {
    let place = Place::new();
    let run =
        "run --fault wrong-edge --only pass=fwd --max-macs 500 --seed 1 --jobs 1 --finish-triage";
    let skipped = |flags: &str| {
        place.sh("rm -rf run");
        place.run(&format!("{run} {flags} --out run")).exits(1);
        place.summary("run")["skipped"].as_u64().unwrap()
    };
    // A busy machine may need longer to understand the bug.
    let time = [1, 4, 16, 64].map(|seconds| format!("--time {seconds}s"));
    let time = time.iter().find(|time| skipped(time) > 0).unwrap();
    assert_eq!(skipped(&format!("{time} --every-seed")), 0);
    assert_eq!(skipped("--time 1h --cases 1500"), 0);
}
