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
