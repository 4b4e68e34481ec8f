//! No failure is dropped on its way to the exit status, and no test is weakened in silence.

use crate::common::Place;
use serde_json::json;

const ACCEPT: &str = "accept first --known known.json --reason planted --time 4s";

/// A binary that runs `body` on half precision.
fn binary(place: &Place, body: &str) {
    place.script(
        "conv",
        &format!(r#"case "$*" in *data-type=half*) {body} ;; esac"#),
    );
}

#[test]
#[ignore = "slow"]
fn a_bug_that_is_accepted_under_one_variant_hides_none_under_another() {
    let place = Place::new();
    let run = "run --binary ./conv --space wide --seed 1 --cases 40 --vary-env MODE=a,b";
    let refuses = "echo 'error: no kernel'; exit 1";
    binary(&place, &format!("[ $MODE = b ] || {{ {refuses}; }}"));
    place.run(&format!("{run} --out first")).exits(1);
    place.run(ACCEPT).exits(0);
    let night = format!("{run} --known known.json --max-findings 1");
    place.run(&night).exits(0);
    binary(
        &place,
        &format!("[ $MODE = a ] || kill -ABRT $$; {refuses}"),
    );
    place.run(&night).exits(1).says("crash (new");
    binary(&place, refuses);
    place.run(&night).exits(1).says("error (new");
}

#[test]
#[ignore = "slow"]
fn an_accepted_crash_covers_its_own_place_in_any_build_and_no_other() {
    let place = Place::new();
    let crash_in = |frame: &str| {
        let stack = format!(
            r"\nconvfuzz stack:\n/lib/libc.so.6(memcpy+0x1)[0x1]\n/lib/k.so({frame})[0x2]\n"
        );
        format!("printf '{stack}'; kill -SEGV $$")
    };
    let run = "run --binary ./conv --space wide --seed 1 --cases 40";
    binary(&place, &crash_in("+0x10"));
    place.run(&format!("{run} --out first")).exits(1);
    place.run(ACCEPT).exits(0);
    let night = format!("{run} --known known.json --max-findings 1");
    binary(&place, &crash_in("+0x20"));
    place.run(&night).exits(0);
    binary(&place, &crash_in("pack+0x20"));
    place.run(&night).exits(1).says("pack in k.so");
}

#[test]
#[ignore = "slow"]
fn an_accepted_wrong_dx_does_not_hide_a_wrong_dw() {
    let place = Place::new();
    place.write(
        "step.json",
        r#"{"field": [10], "kernel": 3, "stride": 2, "groups": 2, "pad_lower": 2, "pass": "training", "data": {"seed": 1}}"#,
    );
    let run = "run --from step.json --fault swapped-padding";
    place.run(&format!("{run} --out first")).exits(1);
    place.run(ACCEPT).exits(0);
    // Only the run's own case can show the second bug.
    let mut known = place.json("known.json");
    known["findings"][0]["witnesses"]
        .as_array_mut()
        .unwrap()
        .truncate(1);
    known["findings"][0]["guards"] = json!([]);
    place.write("known.json", known.to_string());
    place.run(&format!("{run} --known known.json")).exits(0);
    place
        .run(&format!("{run},stride-remainder --known known.json"))
        .exits(1)
        .says("(known, 1 failure")
        .says("a stride remainder");
}

#[test]
fn a_target_that_tests_less_is_red_against_a_file_with_no_entries() {
    let place = Place::new();
    let run = "run --binary ./conv --space wide --seed 1 --cases 120";
    let night = format!("{run} --known known.json");
    place.script("conv", "exit 0");
    place
        .run(&format!("{run} --out first"))
        .exits(0)
        .says("tested: fwd");
    place.run(ACCEPT).exits(0).says("added 0");
    place.run(&night).exits(0);

    binary(&place, "exit 77");
    place
        .run(&night)
        .exits(1)
        .says("no longer tested: f16 (0 of");
    assert!(
        place
            .read("convfuzz.out/junit.xml")
            .contains("<failure type=\"gone\"")
    );
    place
        .run("accept convfuzz.out --known known.json --reason 'f16 was dropped'")
        .exits(0)
        .says("accepted the loss of f16");
    place.run(&night).exits(0);

    place.write("known.json", "");
    place.script(
        "conv",
        "[ $(($(echo \"$*\" | cksum | cut -d' ' -f1) % 5)) = 0 ] || exit 77",
    );
    place
        .run(&night)
        .exits(1)
        .says("no longer tested: all calls");
}

#[test]
fn a_lost_variant_is_red_and_a_file_for_another_target_is_an_error() {
    let place = Place::new();
    place
        .run("run --cases 20 --vary-env A=1,2 --out first")
        .exits(0);
    place.run(ACCEPT).exits(0);
    place
        .run("run --cases 20 --vary-env A=1,3 --known known.json")
        .exits(1)
        .says("no longer tested: A=2");
    place.script("conv", "exit 0");
    place
        .run("run --binary ./conv --cases 1 --known known.json")
        .exits(2)
        .says("the known findings are for builtin, and the target is conv");
}

#[test]
fn a_run_whose_every_pass_is_weak_is_not_green() {
    let place = Place::new();
    place.run("run --seed 1 --cases 1 --out run").exits(0);
    let journal = json!({"progress": {"passed": 500, "weak": 500}, "finished": true});
    place.write("run/journal.jsonl", format!("{journal}\n"));
    place.run("report run").exits(3).says("every pass was weak");
}

#[test]
fn an_error_that_names_a_temporary_file_is_one_finding() {
    let place = Place::new();
    binary(&place, r#"echo "error: cannot load $(mktemp -u)"; exit 1"#);
    place
        .run("run --binary ./conv --space wide --seed 1 --cases 40")
        .exits(1)
        .says("1 new finding;");
}

#[test]
#[ignore = "slow"]
fn two_accepts_at_once_keep_both_entries_and_the_files_link_and_mode() {
    let place = Place::new();
    for fault in ["channel-tail", "weight-offset"] {
        place
            .run(&format!(
                "run --seed 1 --cases 200 --fault {fault} --out {fault}"
            ))
            .exits(1);
    }
    let accept =
        |run| format!("convfuzz accept {run} --known link.json --reason planted --time 2s");
    let (one, other) = (accept("channel-tail"), accept("weight-offset"));
    place
        .sh(&format!(
            "touch real.json; chmod 640 real.json; ln -s real.json link.json; {one} & {other}; wait; \
             test -L link.json && ls -l real.json"
        ))
        .exits(0)
        .says("-rw-r-----");
    let entries = place.json("real.json")["findings"]
        .as_array()
        .unwrap()
        .clone();
    assert_eq!(entries.len(), 2);
    for entry in entries {
        let keys: Vec<&String> = entry.as_object().unwrap().keys().take(6).collect();
        assert_eq!(
            keys,
            ["id", "title", "target", "version", "reason", "trigger"]
        );
        assert!(entry.to_string().len() < 4000, "{entry}");
    }
}

#[test]
fn accept_keeps_the_runs_options_and_stores_no_entry_without_evidence() {
    let place = Place::new();
    place
        .run("run --seed 1 --cases 100 --fault weight-offset --out first")
        .exits(1);
    place.run(&format!("{ACCEPT} --worker false")).exits(3);
    assert!(!place.path("known.json").exists());
    place.script("mended", "CONVFUZZ_OPTIONS={} exec convfuzz worker");
    place
        .run(&format!("{ACCEPT} --worker ./mended"))
        .exits(3)
        .says("does not fail here");
    assert_eq!(place.json("known.json")["findings"], json!([]));
    place
        .run(&format!("{ACCEPT} --target builtin"))
        .exits(0)
        .says("added 1 finding");
}
