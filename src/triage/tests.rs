//! Triage on kernels in this process, whose bugs are written as conditions.

use super::*;
use crate::case::condition::Condition;
use crate::case::{Case, Inputs, Supports, Tensor};
use crate::oracle::{Failure, Test};
use crate::target::{InProcess, Refusal, Reply, TargetSpec, Tester};

const SUPPORTS: &str = r#"{"ranks": [1, 2], "passes": ["fwd", "bwd_data"], "dtypes": ["f32", "f16"],
    "features": ["groups", "stride", "dilation", "padding", "asymmetric_padding", "bias"]}"#;

/// What a bug does to the right answer.
pub type Damage = fn(&mut [f32]);

pub const ADDS_100: Damage = |result| {
    // On large data, 100 alone would be lost in rounding.
    let largest = result
        .iter()
        .fold(0.0, |largest, value| value.abs().max(largest));
    result[0] += 100.0 + largest;
};
pub const ZEROS: Damage = |result| result.fill(0.0);

pub fn limits() -> Limits {
    Limits::with_timeout(TargetSpec::DEFAULT_TIMEOUT)
}

pub fn case(json: &str) -> Case {
    serde_json::from_str(json).unwrap()
}

pub fn tester(bugs: &[(&str, Damage)]) -> Tester<'static> {
    let bugs: Vec<(Condition, Damage)> = bugs
        .iter()
        .map(|(text, damage)| (text.parse().unwrap(), *damage))
        .collect();
    let supports: Supports = SUPPORTS.parse().unwrap();
    InProcess::tester(
        supports.clone(),
        move |case: &Case, _: &Inputs| -> Result<Reply, Refusal> {
            let mut data = Test::new(case, &supports).expected().want;
            for (_, damage) in bugs.iter().filter(|(condition, _)| condition.holds(case)) {
                damage(&mut data);
            }
            Ok(Reply::from(Tensor {
                shape: case.result_shape(),
                data,
            }))
        },
    )
}

pub fn failure(tester: &mut Tester, json: &str) -> Failure {
    tester
        .run(&[case(json)])
        .unwrap()
        .verdict
        .failure()
        .expect("the case fails")
}

pub fn examination(tester: &mut Tester, json: &str, claims: &[Claim]) -> Examination {
    let suspect = Suspect::new(0, failure(tester, json));
    examine(tester, &suspect, claims, &[], limits()).unwrap()
}

fn claim(tester: &mut Tester, example: &str, condition: &str) -> Claim {
    Claim {
        id: "abc".into(),
        symptoms: vec![failure(tester, example).symptom()],
        trigger: condition.parse::<Condition>().unwrap().into(),
        history: History::None,
    }
}

const BUSY: &str = r#"{"field": [12, 14], "kernel": 3, "stride": [1, 3], "pad_upper": [1, 11], "batch": 3,
    "in_channels_per_group": 45, "out_channels_per_group": 5, "dtype": "f16", "bias": true}"#;

#[test]
fn a_trigger_names_the_cause_and_nothing_else() {
    for (bug, words) in [
        (
            "in_channels_per_group > 32 and in_channels_per_group % 32 != 0",
            "input channels per group ≥ 33 and input channels per group not a multiple of 32",
        ),
        ("pad_upper[-1] >= 9", "upper padding ≥ 9 on the last axis"),
        ("batch and dtype=f16", "batch > 1 and f16"),
        (
            "bias and out_channels_per_group >= 3 and out_channels_per_group <= 6",
            "a bias, output channels per group ≥ 3 and output channels per group ≤ 6",
        ),
    ] {
        let found = examination(&mut tester(&[(bug, ADDS_100)]), BUSY, &[]);
        assert_eq!(found.findings.len(), 1, "{bug}");
        assert_eq!(found.findings[0].trigger.words(), words);
    }
}

#[test]
fn a_case_with_a_known_bug_and_a_new_one_shrinks_to_the_new_one() {
    let mut tester = tester(&[("batch", ADDS_100), ("stride and bias", ADDS_100)]);
    let known = claim(&mut tester, BUSY, "batch");
    let found = examination(
        &mut tester,
        &BUSY.replace("\"batch\": 3", "\"batch\": 1"),
        &[known],
    );
    assert_eq!(found.findings[0].trigger.to_string(), "stride and bias");
}

#[test]
fn a_failure_just_outside_a_narrow_claim_is_the_same_bug() {
    let mut tester = tester(&[("stride", ADDS_100)]);
    let narrow = claim(&mut tester, BUSY, "stride and not bias");
    let found = examination(&mut tester, BUSY, &[narrow]);
    assert!(found.findings.is_empty() && found.owner == "abc" && found.wider.is_some());
}

#[test]
fn a_failure_that_only_slides_into_a_claim_is_another_bug() {
    let mut tester = tester(&[("x_elements == 1", ADDS_100), ("bias", ADDS_100)]);
    let tiny = claim(
        &mut tester,
        r#"{"field": [1], "kernel": 1}"#,
        "x_elements == 1",
    );
    let found = examination(&mut tester, BUSY, &[tiny]);
    assert_eq!(found.findings[0].trigger.to_string(), "bias");
}

#[test]
fn a_bug_that_needs_groups_is_not_one_that_needs_a_batch() {
    let mut tester = tester(&[("batch", ADDS_100), ("groups", ADDS_100)]);
    let known = claim(&mut tester, BUSY, "batch");
    let grouped = r#"{"field": [9], "kernel": 2, "groups": 2}"#;
    let found = examination(&mut tester, grouped, &[known]);
    assert!(found.is_owner_new, "{}", found.reason);
}

#[test]
fn another_class_of_wrong_values_inside_a_claim_is_another_bug() {
    let mut tester = tester(&[("stride", ADDS_100), ("stride and batch", ZEROS)]);
    let known = claim(
        &mut tester,
        r#"{"field": [9], "kernel": 1, "stride": 2}"#,
        "stride",
    );
    let found = examination(&mut tester, BUSY, &[known]);
    assert_eq!(found.findings[0].failure.fingerprint, "all zero");
}

#[test]
fn a_rare_form_joins_an_earlier_finding_and_another_bug_does_not() {
    let common_form = "stride and batch >= 2 and batch != 7";
    let rare_form = "stride and batch == 7 and dilation";
    let mut tester = tester(&[
        (common_form, ADDS_100),
        (rare_form, ADDS_100),
        ("stride and groups == 5", ADDS_100),
    ]);
    let strided = |keys: &str| format!(r#"{{"field": [9], "kernel": 2, "stride": 2, {keys}}}"#);
    let mut earlier = examination(&mut tester, &strided(r#""batch": 4"#), &[]).findings;
    earlier[0].trigger = common_form.parse::<Condition>().unwrap().into();
    for (keys, joins) in [
        (r#""batch": 7, "dilation": 2"#, true),
        (r#""groups": 5"#, false),
    ] {
        let suspect = Suspect::new(0, failure(&mut tester, &strided(keys)));
        let found = examine(&mut tester, &suspect, &[], &earlier, limits()).unwrap();
        assert_eq!(
            found.owner == earlier[0].id,
            joins,
            "{keys}: {}",
            found.reason
        );
    }
}

#[test]
fn an_accepted_finding_explains_nothing() {
    let mut tester = tester(&[("bias", ADDS_100)]);
    let mut finding = examination(&mut tester, BUSY, &[]).findings.remove(0);
    let mut catalog = Catalog::default();
    catalog.restore(finding.clone());
    assert!(
        catalog
            .explaining(&failure(&mut tester, BUSY), false)
            .is_some()
    );
    finding.accepted = Some(finding.id.clone());
    catalog.restore(finding);
    assert!(
        catalog
            .explaining(&failure(&mut tester, BUSY), false)
            .is_none()
    );
}

#[test]
fn a_trigger_from_the_first_release_covers_the_adjoint_and_automatic_padding() {
    let trigger: Trigger = serde_json::from_str(
        r#"{"op": "conv", "adjoint_fails": true, "either_op": false, "passes": ["fwd"], "dtypes": ["f32"], "min_rank": 1,
            "needs": ["padding", "in_channels", "many_in_channels"], "at_least": {"many_in_channels": 17}}"#,
    )
    .unwrap();
    let covers =
        |keys: &str| trigger.covers(&case(&format!(r#"{{"field": [8], "kernel": 3, {keys}}}"#)));
    assert!(covers(r#""in_channels_per_group": 17, "auto_pad": "same""#));
    assert!(covers(
        r#""out_channels_per_group": 17, "pad_upper": 1, "op": "transposed", "pass": "bwd_data""#
    ));
    assert!(
        !covers(r#""in_channels_per_group": 16, "pad_upper": 1"#)
            && !covers(r#""in_channels_per_group": 17"#)
    );
}
