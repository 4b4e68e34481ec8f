//! A green night means that nothing new is wrong. `benches/gate.rs` tries every pair of faults.

use crate::common::Place;
use serde_json::json;

/// What `accept` does must not depend on how busy the machine is.
const EFFORT: &str = "--cases 6000 --time 1h";

/// Accepts what a first night with these flags finds.
fn accept(place: &Place, flags: &str) {
    place
        .run(&format!(
            "run --seed 1 --cases 600 --jobs 1 {flags} --out first"
        ))
        .exits(1);
    place
        .run(&format!(
            "accept first --known known.json --reason 'ticket 12' {EFFORT}"
        ))
        .exits(0);
}

fn night(place: &Place, seed: u64, flags: &str) -> crate::common::Ran {
    place.run(&format!(
        "run --known known.json --seed {seed} --cases 600 {flags}"
    ))
}

#[test]
#[ignore = "slow"]
fn an_accepted_fault_hides_no_other_alone_or_beside_it() {
    for (first, second) in [
        ("padding-beyond-register", "wrong-edge"),
        ("wrong-edge", "padding-beyond-register"),
        ("channel-multiplier", "narrow-groups"),
        ("mixed-layouts", "weight-offset"),
        ("post-op-order", "folded-pad"),
    ] {
        let place = Place::new();
        accept(&place, &format!("--fault {first}"));
        night(&place, 5000, &format!("--fault {first}"))
            .exits(0)
            .says("ticket 12");
        night(&place, 5000, &format!("--fault {second} --max-findings 1")).exits(1);
        night(
            &place,
            5000,
            &format!("--fault {first},{second} --max-findings 1"),
        )
        .exits(1);
    }
}

#[test]
#[ignore = "slow"]
fn another_fault_that_fails_only_some_witnesses_does_not_shrink_into_the_entry() {
    let place = Place::new();
    accept(&place, "--fault patch-path-dilation");
    night(&place, 5000, "--fault gradient-dilation --max-findings 1").exits(1);
}

#[test]
#[ignore = "slow"]
fn a_stale_cache_stays_known_and_hides_no_other() {
    let place = Place::new();
    accept(&place, "--fault stale-plan");
    night(&place, 1_000_000, "--fault stale-plan")
        .exits(0)
        .says("(known, ");
    let both = "--fault stale-plan,stale-weights --max-findings 1 --cases 2000";
    night(&place, 1_000_000, both).exits(1);
}

#[test]
#[ignore = "slow"]
fn a_fault_does_not_shrink_into_a_known_one_of_another_pass() {
    let place = Place::new();
    accept(&place, "--fault bias-gradient");
    let both = "--fault bias-gradient,unit-axis-stride --max-findings 1";
    night(&place, 77_000_597, both).exits(1).says("odd stride");
}

#[test]
#[ignore = "slow"]
fn a_fault_with_many_forms_stays_known_on_other_nights() {
    for fault in ["guessed-layout", "empty-work-skips-bias", "int8-saturation"] {
        let place = Place::new();
        place
            .run(&format!(
                "run --seed 1 --cases 50k --max-findings 1 --fault {fault} --out first"
            ))
            .exits(1);
        place
            .run("accept first --known known.json --reason planted --time 1h")
            .exits(0);
        place
            .run(&format!(
                "run --known known.json --seed 7000000 --cases 3000 --fault {fault}"
            ))
            .exits(0)
            .says("(known, ");
    }
}

#[test]
#[ignore = "slow"]
fn a_bug_is_fixed_when_its_witnesses_pass_and_not_when_it_is_undrawn() {
    let place = Place::new();
    accept(&place, "--fault channel-tail");
    let undrawn = "--fault channel-tail --only pass=bwd_data --out undrawn";
    night(&place, 1, undrawn)
        .exits(0)
        .says("still fails, though no seed");
    assert_eq!(place.summary("undrawn")["no_longer_failing"], json!([]));
    night(&place, 1, "--out fixed")
        .exits(0)
        .says("no longer fails");
    assert_eq!(
        place.summary("fixed")["no_longer_failing"][0]["reason"],
        "ticket 12"
    );
}

#[test]
#[ignore = "slow"]
fn accepting_what_broke_an_entry_makes_the_nights_green_again() {
    let place = Place::new();
    accept(&place, "--fault padding-beyond-register");
    let both = "--fault padding-beyond-register,wrong-edge";
    night(&place, 1, &format!("{both} --out grown"))
        .exits(1)
        .says("passed, and now fails");
    place
        .run(&format!(
            "accept grown --known known.json --reason grown {EFFORT}"
        ))
        .exits(0);
    night(&place, 9000, both).exits(0);
}

#[test]
#[ignore = "slow"]
fn accepting_one_finding_leaves_the_other_new() {
    let place = Place::new();
    let faults = "--fault channel-tail,stride-remainder";
    place
        .run(&format!("run --seed 1 --cases 600 {faults} --out first"))
        .exits(1);
    let rarer = place.findings("first").pop().unwrap();
    place
        .run(&format!(
            "accept first --known known.json --reason one {EFFORT} --id {}",
            rarer["id"]
        ))
        .exits(0);
    place
        .run("report first --known known.json")
        .exits(2)
        .says("its evidence was never checked");
    place
        .run("run --resume --out first --known known.json")
        .exits(1)
        .says("1 new finding;");
    place.write("none.json", "");
    place
        .run("report first --known known.json")
        .exits(1)
        .says("1 new finding;");
    place
        .run("report first --known none.json")
        .exits(1)
        .says("2 new findings;");
    night(&place, 9000, &format!("{faults} --out second"))
        .exits(1)
        .says("1 new finding;");
    let log = place.read("second/triage.log");
    assert!(
        log.contains("it has the known symptom, and meets") && log.contains("it shrinks to"),
        "{log}"
    );
}

/// A binary that does `misdeed` on half precision.
fn binary(place: &Place, misdeed: &str) {
    place.script(
        "conv",
        &format!(r#"case "$*" in *data-type=half*) {misdeed} ;; esac"#),
    );
}

#[test]
#[ignore = "slow"]
fn an_accepted_signal_does_not_cover_a_failed_check() {
    let place = Place::new();
    let flags = "--binary ./conv --space wide --cases 40";
    binary(&place, "kill -SEGV $$");
    place
        .run(&format!("run --seed 1 {flags} --out first"))
        .exits(1);
    place
        .run("accept first --known known.json --reason planted --cases 100 --time 1h")
        .exits(0);
    night(&place, 100, flags).exits(0);
    binary(&place, "echo 'Assertion n > 0 failed.'; kill -ABRT $$");
    night(&place, 100, flags)
        .exits(1)
        .says("now fails in another way");
}

#[test]
fn a_crash_that_never_returns_is_accepted_only_by_its_check_and_up_to_a_rate() {
    let place = Place::new();
    let crash_on = |calls: &str, words: &str| {
        let body = format!(
            "echo >> calls; case $(($(wc -l < calls))) in {calls}) echo '{words}'; kill -ABRT $$ ;; esac"
        );
        place.script("conv", &body);
        place.write("calls", "");
    };
    let campaign = "run --binary ./conv --seed 1 --cases 40 --jobs 1 --known known.json";
    place.write("known.json", "");
    crash_on("3", "");
    place.run(campaign).exits(1);
    place
        .run("accept convfuzz.out --known known.json --reason rare")
        .exits(0)
        .says("left out")
        .says("added 0");

    crash_on("3", "Check failed: rows");
    place.run(campaign).exits(1);
    place
        .run("accept convfuzz.out --known known.json --reason rare")
        .exits(0)
        .says("at most one case of 10");
    for (calls, words, status) in [
        ("5|50", "Check failed: rows", 0),
        ("5", "Check failed: columns", 1),
        ("2|40|44|48|52|56", "Check failed: rows", 1),
    ] {
        crash_on(calls, words);
        place.run(campaign).exits(status);
    }
}

#[test]
fn a_run_that_refuses_nearly_everything_is_not_green() {
    let place = Place::new();
    place.script("conv", "mkdir once 2>/dev/null || exit 77");
    let campaign = "run --binary ./conv --seed 1 --cases 20 --out run";
    place
        .run(campaign)
        .exits(3)
        .says("19 of 20 cases were unsupported")
        .says("not declared: bwd_bias, training, f64");
    let xml = place.read("run/junit.xml");
    assert!(
        xml.contains("<skipped message=\"19 unsupported: the binary exited with status 77\""),
        "{xml}"
    );
    for report in ["report.md", "report.html"] {
        let text = place.read(&format!("run/{report}"));
        assert!(
            text.contains("Not tested") && text.contains("excluded: fp8 with bwd"),
            "{text}"
        );
    }
    place.run("report run --max-unsupported 96%").exits(0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_timeout_is_excused_only_on_a_sign_of_trouble_and_up_to_a_cap() {
    let place = Place::new();
    let campaign = "run --binary ./conv --seed 1 --cases 3 --jobs 1 --timeout 2s";
    place.script("conv", "if mkdir hung 2>/dev/null; then sleep 600; fi");
    place.run(campaign).exits(1).says("timeout (new");
    // A scheduler suspends a job in just this way.
    place.script(
        "conv",
        "if mkdir suspended 2>/dev/null; then kill -STOP $$; fi",
    );
    place
        .run(campaign)
        .exits(0)
        .says("the machine let it run for only");
    place
        .run("report convfuzz.out --max-excused 0")
        .exits(1)
        .says("--max-excused");
}

#[test]
fn failures_that_lost_their_finding_still_fail_the_report() {
    let place = Place::new();
    place
        .run("run --seed 1 --cases 200 --fault wrong-edge --out run")
        .exits(1);
    let journal = place.read("run/journal.jsonl");
    for (lost, said) in [
        (&["findings"][..], "not examined"),
        (&["findings", "failures"], "no record of"),
    ] {
        let without_lost = |line: &str| {
            let mut entry: serde_json::Map<String, serde_json::Value> =
                serde_json::from_str(line).unwrap();
            entry.retain(|key, _| !lost.contains(&key.as_str()));
            format!("{}\n", json!(entry))
        };
        place.write(
            "run/journal.jsonl",
            journal.lines().map(without_lost).collect::<String>(),
        );
        place.run("report run").exits(1).says(said);
    }
}

#[test]
fn a_resumed_run_whose_time_is_up_fills_every_gap() {
    let place = Place::new();
    place.run("run --seed 1 --time 0.1 --out run").exits(0);
    let killed = json!({"progress": {"done": [[0, 2], [9, 10]], "passed": 3, "seconds": 5.0}});
    place.write("run/journal.jsonl", format!("{killed}\n"));
    place
        .run("run --out run --resume")
        .exits(0)
        .says("10 cases in");
}

#[test]
fn every_waiting_failure_is_examined_however_many_there_are() {
    let place = Place::new();
    let cases = |keys: &str| format!("{{\"field\": [3], \"kernel\": 1, {keys}}}\n");
    let many: String = (0..4200)
        .map(|seed| cases(&format!(r#""pad_upper": 1, "data": {{"seed": {seed}}}"#)))
        .collect();
    place.write("cases.jsonl", many + &cases(r#""layout": "strided""#));
    place
        .run("run --from cases.jsonl --fault wrong-edge,weight-offset --out run")
        .exits(1);
    // As if triage had never had time.
    let waiting = |line: &str| {
        let mut entry: serde_json::Value = serde_json::from_str(line).unwrap();
        for failed in entry["failures"].as_array_mut().into_iter().flatten() {
            failed["finding"] = json!(null);
        }
        format!(
            "{}\n",
            json!({"progress": entry["progress"], "failures": entry["failures"].as_array().unwrap_or(&Vec::new())})
        )
    };
    place.write(
        "run/journal.jsonl",
        place
            .read("run/journal.jsonl")
            .lines()
            .map(waiting)
            .collect::<String>(),
    );
    place
        .run("run --out run --resume")
        .exits(1)
        .says("2 new findings");
    assert!(
        place
            .findings("run")
            .iter()
            .all(|finding| finding["shrunk"] == true)
    );
}

#[test]
fn fuzz_holds_a_kernel_to_its_promise_of_the_same_bits() {
    let supports = r#"{"ranks": [1], "passes": ["fwd"], "dtypes": ["f32"], "deterministic": true,
        "excludes": [["kernel"], ["in_channels"], ["out_channels"], ["batch"]]}"#;
    let mut calls = 0;
    let report = convfuzz::fuzz(&supports.parse().unwrap(), 0..200, |case, inputs| {
        calls += 1;
        let nudge = if calls % 2 == 0 {
            1.0 + f32::EPSILON
        } else {
            1.0
        };
        let data = inputs
            .x
            .data
            .iter()
            .map(|x| x * inputs.w.data[0] * nudge)
            .collect();
        Ok(convfuzz::Tensor {
            shape: case.y_shape(),
            data,
        })
    });
    assert!(
        report
            .unwrap_err()
            .to_string()
            .starts_with("nondeterministic")
    );
}
