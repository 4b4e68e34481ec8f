//! What each release stored must open for good. The fixtures are never rewritten.

use crate::common::Place;

fn with_v1() -> Place {
    let place = Place::new();
    place.sh("cp -R fixtures/stored/v1/. .").exits(0);
    place
}

#[test]
fn a_v1_run_reports_what_it_did_then() {
    let place = with_v1();
    let stored = place.totals("run");
    place
        .sh("rm run/summary.json; convfuzz report run")
        .exits(1);
    assert_eq!(place.totals("run"), stored);
    // A run that was given the file had it in `run.json`, and recorded no judgement.
    let mut info = place.json("run/run.json");
    info["known"] = place.json("known.json")["findings"].clone();
    place.write("run/run.json", info.to_string());
    place
        .run("report run")
        .exits(0)
        .says("planted for the fixture");
}

#[test]
fn v1_findings_and_cases_replay() {
    let place = with_v1();
    place
        .run(&format!("replay {}", place.first_finding("run")))
        .exits(1);
    place.run("replay case.json --fault stale-weights").exits(1);
    place
        .run("run --from cases.jsonl")
        .exits(0)
        .says(" 0 unsupported");
}

#[test]
fn a_stored_heap_check_is_read_as_guard_pages() {
    let place = Place::new();
    let file = "fixtures/stored/v2/run/findings/c39bf3";
    place.sh(&format!("cp -R {file} finding")).exits(0);
    let mut stored = place.json("finding/finding.json");
    stored["setting"]["target"]["checks_heap"] = true.into();
    place.write("finding/finding.json", stored.to_string());
    let replayed = place.run("replay finding").exits(1);
    replayed.says("--guard-pages after");
}

#[test]
fn a_v1_known_file_covers_the_same_bug_today() {
    with_v1()
        .run("run --seed 777 --cases 300 --fault channel-tail --known known.json")
        .exits(0)
        .says("(known, ");
}

#[test]
#[ignore = "slow"]
fn v1_entries_cover_their_bugs_and_no_other() {
    let place = with_v1();
    let night = |faults: &str| {
        place.run(&format!(
            "run --seed 5000 --cases 1000 --known known-six.json --fault {faults}"
        ))
    };
    night("padding-beyond-register,stride-remainder,weight-offset,crash,offset-overflow").exits(0);
    night("wrong-edge --max-findings 1")
        .exits(1)
        .says("passed, and now fails");
}

#[test]
#[ignore = "slow"]
fn a_v1_id_alone_covers_nothing_until_it_is_accepted_again_with_its_reason() {
    let place = with_v1();
    place.write(
        "id.json",
        r#"{"version": 1, "findings": [{"id": "c39bf3", "reason": "old"}]}"#,
    );
    let night = "run --seed 1 --cases 400 --known id.json --fault channel-tail";
    place
        .run(night)
        .exits(1)
        .says("c39bf3 has no witness, so it covers nothing; run `convfuzz accept`");
    place
        .run("accept convfuzz.out --known id.json --reason new --time 5s")
        .exits(0)
        .says("in place of the earlier c39bf3");
    place.run(night).exits(0).says("accepted:  old; new");
}

#[test]
#[ignore = "slow"]
fn a_v1_run_can_be_accepted() {
    let place = with_v1();
    place
        .run("accept run --known new.json --reason late --time 5s")
        .exits(0)
        .says("added 1 finding");
    place
        .run("run --seed 777 --cases 300 --fault channel-tail --known new.json")
        .exits(0)
        .says("(known, ");
}

#[test]
fn a_v2_run_and_known_file_open_and_their_evidence_still_holds() {
    assert_opens_and_holds("v2");
}

#[test]
fn a_v3_run_and_known_file_open_and_their_evidence_still_holds() {
    assert_opens_and_holds("v3");
}

fn assert_opens_and_holds(version: &str) {
    let place = Place::new();
    place
        .sh(&format!("cp -R fixtures/stored/{version}/. ."))
        .exits(0);
    let stored = place.totals("run");
    place
        .sh("rm run/summary.json; convfuzz report run")
        .exits(1)
        .says("(known, ");
    assert_eq!(place.totals("run"), stored);
    place
        .run(&format!("replay {}", place.first_finding("run")))
        .exits(1);
    place
        .run("run --seed 777 --cases 300 --fault channel-tail --known known.json")
        .exits(0);
    assert_eq!(
        place.summary("convfuzz.out")["known"][0]["standing"],
        "still_fails"
    );
}

#[test]
fn a_later_version_is_named_and_not_misread() {
    let place = with_v1();
    for (file, command) in [
        ("known.json", "run --known known.json"),
        ("case.json", "replay case.json"),
        ("run/run.json", "report run"),
    ] {
        place.write(
            file,
            place
                .read(file)
                .replacen("\"version\": 1", "\"version\": 99", 1),
        );
        place.run(command).exits(2).says("format version 99");
    }
}
