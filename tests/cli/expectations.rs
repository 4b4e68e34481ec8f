//! `--expect`, and `--ci-test` on the same mechanism.

use crate::common::Place;

const THREE_CONVS: &str = "--binary builtin --json --num-convs 3 --target-opt 'write-plan={artifacts}/plan.json' \
                           --expect examples/rules/placement.json";

fn rule(place: &Place, keys: &str) {
    place.write(
        "rules.json",
        format!(r#"{{"rules": [{{"name": "mine", {keys}}}]}}"#),
    );
}

#[test]
fn patterns_have_a_default_and_overrides() {
    let place = Place::new();
    let off_chip = format!("{THREE_CONVS} --target-opt weights-location=off-chip");
    place
        .run(&format!(
            "{off_chip} --target-opt tensor-location=W2:on-chip"
        ))
        .exits(0);
    place
        .run(&off_chip)
        .exits(1)
        .says("RemoteArg___W2$/ should be absent");
    place
        .run(THREE_CONVS)
        .exits(1)
        .says("RemoteArg___W0$/ should be present");
}

#[test]
fn a_field_must_equal_what_the_case_asked_for() {
    let place = Place::new();
    let campaign = "run --binary builtin --seed 1 --cases 5 --target-opt 'write-plan={artifacts}/plan.json' --expect rules.json";
    rule(
        &place,
        r#""file": "plan.json", "select": ["passes.*.plan.tile_count"], "equals": "{case.plan.tiles}""#,
    );
    place.run(campaign).exits(0);
    place
        .run(&format!("{campaign} --ipus 2"))
        .exits(1)
        .says("mine: requested");
}

#[test]
fn a_missing_or_empty_source_fails() {
    let place = Place::new();
    place.script("empty", r#"echo '{}' > "$CONVFUZZ_ARTIFACTS/ir.json""#);
    rule(
        &place,
        r#""file": "ir.json", "pattern": "slow", "present": false"#,
    );
    place
        .run("--binary true --expect rules.json")
        .exits(1)
        .says("did not write ir.json");
    place
        .run("--binary ./empty --expect rules.json")
        .exits(1)
        .says("ir.json is empty");
    rule(&place, r#""pattern": "slow", "present": false"#);
    place
        .run("run --seed 1 --cases 2 --expect rules.json")
        .exits(1)
        .says("the log is empty");
}

#[test]
fn a_rule_applies_where_it_says_and_must_apply_somewhere() {
    let place = Place::new();
    place.script(
        "conv",
        r#"case "$*" in *data-type=half*) echo kernel: slow ;; *) echo kernel: fast ;; esac"#,
    );
    let campaign = "run --binary ./conv --seed 1 --cases 20 --expect rules.json";
    for (when, status, said) in [
        ("dtype=f32", 0, "20 passed"),
        ("dtype=f16", 1, "is in: slow"),
        ("dtype=f64", 1, "applied to no case"),
    ] {
        rule(
            &place,
            &format!(
                r#""when": ["{when}"], "lines": "kernel: (.*)", "pattern": "slow", "present": false"#
            ),
        );
        place.run(campaign).exits(status).says(said);
    }
}

#[test]
fn each_pass_has_its_own_constraints() {
    let place = Place::new();
    for (flag, pass) in [
        ("constraints", "FWD"),
        ("bwd-constraints", "BWD"),
        ("wu-constraints", "WU"),
    ] {
        let flags = format!("--ci-test --{flag}-file fixtures/poplibs/slic.json");
        place.run(&format!("--binary builtin {flags}")).exits(0);
        place.script("conv", r#"convfuzz layer "$@" 2>&1 | sed s/SLIC/AMP/"#);
        place
            .run(&format!("--binary ./conv {flags}"))
            .exits(1)
            .says(&format!("planConstraints in the {pass} pass: requested"));
    }
}

#[test]
fn a_bad_rule_is_refused_before_anything_runs() {
    let place = Place::new();
    for (keys, cause) in [
        (r#""pattern": "(""#, "unclosed group"),
        (r#""equals": "{case.colour}""#, "no key"),
        (r#""file": "../x", "pattern": "a""#, "plain name"),
        (r#""patern": "a""#, "unknown field"),
    ] {
        rule(&place, keys);
        place
            .run("run --expect rules.json")
            .exits(2)
            .says("rules.json")
            .says(cause);
    }
}
