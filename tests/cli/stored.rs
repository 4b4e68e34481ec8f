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
    place
        .run("report run --known known.json")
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
    night("padding-beyond-register,stride-remainder,weight-offset,crash,offset-overflow,stale-weights").exits(0).says("to upgrade it");
    night("wrong-edge --max-findings 1")
        .exits(1)
        .says("passed, and now fails");
}

#[test]
#[ignore = "slow"]
fn a_v1_id_alone_matches_its_finding_until_accept_upgrades_it() {
    let place = with_v1();
    for (id, fault) in [
        ("c39bf3", "channel-tail"),
        ("24898d", "padding-beyond-register"),
        ("92f161", "weight-offset"),
        ("0b6513", "offset-overflow"),
    ] {
        place.write(
            "id.json",
            format!(r#"{{"version": 1, "findings": [{{"id": "{id}", "reason": "old"}}]}}"#),
        );
        place
            .run(&format!(
                "run --seed 1 --cases 400 --known id.json --fault {fault} --out {id}"
            ))
            .exits(0)
            .says("(known, ")
            .says("has only an id");
    }
    place.write(
        "id.json",
        r#"{"version": 1, "findings": [{"id": "c39bf3", "reason": "old"}]}"#,
    );
    place
        .run("accept c39bf3 --known id.json --reason new")
        .exits(0)
        .says("upgraded c39bf3");
    let entry = &place.json("id.json")["findings"][0];
    assert!(
        entry["reason"] == "old" && entry["guards"].is_array(),
        "{entry}"
    );
}

#[test]
#[ignore = "slow"]
fn a_v1_run_can_be_accepted() {
    let place = with_v1();
    place
        .run("accept run --known new.json --reason late")
        .exits(0)
        .says("added 1 finding");
    place.run("report run --known new.json").exits(0);
}

#[test]
fn a_v2_run_and_known_file_open_and_their_evidence_still_holds() {
    let place = Place::new();
    place.sh("cp -R fixtures/stored/v2/. .").exits(0);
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
