//! The built-in binary.

use crate::common::Place;

const LAYER: &str = "layer --field '{9,8}' --kernel-size 3 --input-channels 4 --output-channels 8";

#[test]
#[ignore = "slow"]
fn it_passes_its_own_check_on_both_spaces() {
    let place = Place::new();
    place
        .run(
            "run --binary builtin --seed 1 --cases 300 --ci-test --device-type Sim21 --out classic",
        )
        .exits(0);
    place
        .run("run --binary builtin --seed 1 --cases 500 --space wide --out wide")
        .exits(0);
    assert_eq!(
        [
            &place.summary("classic")["passed"],
            &place.summary("wide")["passed"]
        ],
        [300, 500]
    );
}

#[test]
fn constraints_steer_the_plan() {
    let place = Place::new();
    place
        .run(&format!("{LAYER} --report-plan"))
        .exits(0)
        .says(r#"fwd plan: {"method":"im2col""#);
    let steered = place.run(&format!(
        "{LAYER} --report-plan --fwd-plan-constraints-file fixtures/poplibs/slic.json"
    ));
    steered
        .exits(0)
        .says(r#"fwd plan: {"method":"direct""#)
        .says(r#"bwd plan: {"method":"im2col""#);
}

#[test]
fn it_exits_as_poplibs_does() {
    let place = Place::new();
    place
        .run(&format!("{LAYER} --profile"))
        .exits(0)
        .says("wu: 12096 MACs");
    place
        .run(&format!("{LAYER} --padding 1 --fault wrong-edge"))
        .exits(1)
        .says("fwd validation failed");
    place
        .run(&format!("{LAYER} --tile-memory 16"))
        .exits(77)
        .says("does not fit");
    place
        .run(&format!("{LAYER} --no-such-flag 1"))
        .exits(1)
        .says("--no-such-flag");
}

#[test]
fn placement_changes_what_fits() {
    let place = Place::new();
    let heavy = "layer --field 1 --input-channels 64 --output-channels 64 --tiles-per-ipu 1 --tile-memory 2000";
    place.run(heavy).exits(77);
    place
        .run(&format!("{heavy} --weights-location off-chip"))
        .exits(0);
    place
        .run(&format!(
            "{heavy} --weights-location off-chip --tensor-location W0=on-chip"
        ))
        .exits(77);
}
