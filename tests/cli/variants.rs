//! Variables, several variants in one campaign, and `replay` for `git bisect run`.

use crate::common::Place;

/// A worker that has the fault which `$FAULT` names.
fn place_with_worker() -> Place {
    let place = Place::new();
    place.script(
        "worker",
        r#"[ "$FAULT" = none ] || export CONVFUZZ_OPTIONS="{\"fault\": \"$FAULT\"}"
printf %s "$NOTE" > note
exec convfuzz worker"#,
    );
    place
}

const RUN: &str = "run --worker ./worker --seed 1 --jobs 1 --cases 200 --max-findings 1 --out run";

#[test]
fn a_variable_reaches_the_target_and_its_reproducers() {
    let place = place_with_worker();
    place
        .run(&format!(
            "{RUN} --env FAULT=wrong-edge --env 'NOTE=a $(b) c'"
        ))
        .exits(1)
        .says("--env FAULT=wrong-edge --env 'NOTE=a $(b) c'");
    let finding = place.first_finding("run");
    place
        .sh(&format!("rm note; sh {finding}/repro.sh"))
        .exits(1);
    assert_eq!(place.read("note"), "a $(b) c");
    place.run(&format!("replay {finding}")).exits(1);
    place
        .run(&format!("replay {finding} --env FAULT=none"))
        .exits(0);
    place.run("run --env 'A;B=1'").exits(2).says("not the name");
}

#[test]
fn a_finding_says_under_which_variant_it_fails() {
    let place = place_with_worker();
    place
        .run(&format!("{RUN} --vary-env FAULT=none,wrong-edge"))
        .exits(1)
        .says("fails under FAULT=wrong-edge, and passes under FAULT=none");
    let finding = place.first_finding("run");
    place.sh(&format!("sh {finding}/repro.sh")).exits(1);
    place.run(&format!("replay {finding}")).exits(1);
    place
        .run(&format!("replay {finding} --env FAULT=none"))
        .exits(0);
    place
        .run("run --vary fault=crash")
        .exits(2)
        .says("two or more");
    place
        .run("run --vary fault=crash,wrong-edge --fault hang")
        .exits(2)
        .says("in one flag");
}

#[test]
fn replay_gives_the_statuses_that_git_bisect_needs() {
    let place = place_with_worker();
    place.run(&format!("{RUN} --env FAULT=wrong-edge")).exits(1);
    let replay = format!("replay {} --bisect", place.first_finding("run"));
    place.run(&replay).exits(1);
    place.run(&format!("{replay} --env FAULT=none")).exits(0);
    place.run(&format!("{replay} --worker false")).exits(125);
    place.run("replay no-such-finding --bisect").exits(255);
}
