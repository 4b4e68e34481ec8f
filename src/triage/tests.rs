//! Triage on kernels in this process, whose bugs are written as conditions.

use super::*;
use crate::case::condition::Condition;
use crate::case::{Case, Extra, Inputs, Supports, Tensor};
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
    let verdict = tester.run(&[case(json)]).unwrap().verdict;
    verdict.into_failures().pop().expect("the case fails")
}

pub fn examination(tester: &mut Tester, json: &str, earlier: &[Finding]) -> Examination {
    let suspect = Suspect::new(0, failure(tester, json));
    examine(tester, suspect, earlier, limits()).unwrap()
}

/// A finding that has been given its trigger by hand.
fn finding(tester: &mut Tester, example: &str, condition: &str) -> Finding {
    let failure = failure(tester, example);
    Finding {
        trigger: condition.parse::<Condition>().unwrap().into(),
        is_minimal: true,
        ..Finding::new(&Suspect::new(0, failure.clone()), failure, Rate::ONCE)
    }
}

/// What a catalog has after `earlier`, and then the example, went into it.
fn findings_after(tester: &mut Tester, earlier: Finding, example: &str) -> Vec<Finding> {
    let mut catalog = Catalog::default();
    let ordinary = Ordinary::on(&tester.identity().supports);
    catalog.add(earlier, &ordinary);
    for finding in examination(tester, example, catalog.findings()).findings {
        catalog.add(finding, &ordinary);
    }
    catalog.findings().to_vec()
}

fn triggers_after(tester: &mut Tester, earlier: Finding, example: &str) -> Vec<String> {
    let findings = findings_after(tester, earlier, example);
    findings.iter().map(|it| it.trigger.to_string()).collect()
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
fn a_finding_says_what_was_tried_and_how_to_avoid_the_bug() {
    let bug = "in_channels_per_group > 32 and in_channels_per_group % 32 != 0 and dtype=f16";
    let found = examination(&mut tester(&[(bug, ADDS_100)]), BUSY, &[]);
    let finding = &found.findings[0];
    let explanation = finding.explanation();
    let Rate { failed, tried } = finding.prediction;
    assert!(failed >= 20, "{explanation}");
    let (_, rest) = explanation.split_once("; ").unwrap();
    assert_eq!(
        rest,
        format!(
            "batch, groups, padding, bias, rank and pass don't matter; {failed} of {tried} fresh cases \
             with that failed; avoid it with input channels per group a multiple of 32"
        )
    );
}

#[test]
fn another_bug_does_not_slide_into_an_earlier_finding() {
    let plain = |keys: &str| format!(r#"{{"field": [9], "kernel": 2, {keys}}}"#);
    for (first, its_example, second, example) in [
        ("batch", r#""batch": 2"#, "groups", r#""groups": 2"#),
        (
            "batch",
            r#""batch": 2"#,
            "stride and bias",
            r#""stride": 2, "bias": true"#,
        ),
        (
            "field == 1",
            r#""field": [1], "kernel": 1"#,
            "bias",
            r#""bias": true"#,
        ),
    ] {
        let mut tester = tester(&[(first, ADDS_100), (second, ADDS_100)]);
        let its_example = match its_example.contains("field") {
            true => format!("{{{its_example}}}"),
            false => plain(its_example),
        };
        let earlier = finding(&mut tester, &its_example, first);
        assert_eq!(
            triggers_after(&mut tester, earlier, &plain(example)),
            [first, second]
        );
    }
}

#[test]
fn a_failure_that_needs_its_data_does_not_shrink_into_one_that_does_not() {
    let bugs = [("reals and bias", ADDS_100), ("field == 1", ADDS_100)];
    let example = r#"{"field": [9], "kernel": 1, "bias": true, "data": {"pattern": "reals"}}"#;
    let findings = examination(&mut tester(&bugs), example, &[]).findings;
    let witnesses: Vec<_> = findings.iter().map(|it| it.failure.case()).collect();
    assert_eq!(witnesses.len(), 1, "{witnesses:?}");
    assert!(witnesses[0].bias && witnesses[0].axes[0].field == 2);
}

#[test]
fn a_failure_in_the_first_run_belongs_to_the_bug_of_that_size() {
    let supports: Supports = r#"{"ranks": [1], "passes": ["fwd"], "dtypes": ["f32"],
        "features": ["dynamic_sizes"], "extras": ["first_run"]}"#
        .parse()
        .unwrap();
    let reply = |test: &Test| {
        let mut data = test.expected().want;
        if test.case.axes[0].field == 8 {
            ADDS_100(&mut data);
        }
        let shape = test.case.result_shape();
        Reply::from(Tensor { shape, data })
    };
    let mut tester = InProcess::tester(supports.clone(), |case: &Case, _: &Inputs| {
        let test = Test::new(case, &supports);
        let first = test.of_extra(Extra::FirstRun);
        Ok(Reply {
            extras: Vec::from_iter(first.map(|it| (Extra::FirstRun, reply(&it)))),
            ..reply(&test)
        })
    });
    let known = finding(&mut tester, r#"{"field": [8], "kernel": 1}"#, "field == 8");
    let example = r#"{"field": [7], "kernel": 1, "dynamic_sizes": true}"#;
    let examined = examination(&mut tester, example, std::slice::from_ref(&known));
    assert!(examined.findings.is_empty() && known.covers(&examined.confirmed.unwrap()));
}

#[test]
fn a_failure_outside_a_trigger_that_was_too_narrow_mends_it() {
    let mut tester = tester(&[("stride", ADDS_100)]);
    let strided = r#"{"field": [9], "kernel": 1, "stride": 2}"#;
    let narrow = finding(&mut tester, strided, "stride and not bias");
    assert_eq!(triggers_after(&mut tester, narrow, BUSY), ["stride"]);
}

#[test]
fn a_bug_of_rounding_covers_no_wrong_term() {
    let nudges: Damage = |result| result[0] *= 1.01;
    let mut tester = tester(&[("stride and reals", nudges), ("stride and batch", ADDS_100)]);
    let on_reals = r#"{"field": [9], "kernel": 1, "stride": 2, "data": {"pattern": "reals"}}"#;
    let rounding = finding(&mut tester, on_reals, "stride");
    let wrong_term = finding(&mut tester, BUSY, "stride");
    assert!(!rounding.covers(&wrong_term.failure));
    assert!(wrong_term.covers(&rounding.failure));
}

#[test]
fn a_failure_with_another_symptom_that_triage_meets_is_kept() {
    let poisons: Damage = |result| result[0] = f32::from_bits(0x7f7f_7f7f);
    let mut tester = tester(&[("bias", ADDS_100), ("not bias and groups", poisons)]);
    let met = examination(&mut tester, BUSY, &[]).met;
    let symptoms: Vec<String> = met.iter().map(|it| it.symptom.to_string()).collect();
    assert_eq!(symptoms, ["wrong_result (never written)"]);
}

#[test]
fn two_symptoms_are_one_finding_only_inside_a_small_niche() {
    let poisons: Damage = |result| result[0] = f32::from_bits(0x7f7f_7f7f);
    let example = BUSY.replace("\"batch\": 3", "\"batch\": 1");
    for (first, count) in [("bias and pad_upper[-1] >= 9", 1), ("bias", 2)] {
        let second = format!("{first} and batch");
        let mut tester = tester(&[(first, ADDS_100), (&second, poisons)]);
        let earlier = finding(&mut tester, &example, first);
        let findings = findings_after(&mut tester, earlier, BUSY);
        assert_eq!(findings.len(), count, "{first}");
        assert_eq!(findings[0].joined.len(), 2 - count, "each keeps its case");
    }
}

#[test]
fn a_margin_joins_findings_only_where_a_clause_merely_rules_something_out() {
    let plain = |keys: &str| format!(r#"{{"field": [9], "kernel": 2, "batch": 2, {keys}}}"#);
    let (padded, blocked) = (r#""pad_upper": 12"#, r#""in_channels_per_group": 16"#);
    for (first, second, example, count) in [
        (
            "batch and pad_upper <= 8",
            "batch and pad_upper[any] > 8",
            padded,
            1,
        ),
        (
            "batch and in_channels % 16 != 0",
            "batch and in_channels == 16",
            blocked,
            2,
        ),
    ] {
        let mut tester = tester(&[(first, ADDS_100), (second, ADDS_100)]);
        let one = finding(&mut tester, &plain(r#""bias": false"#), first);
        let other = finding(&mut tester, &plain(example), second);
        let (mut catalog, ordinary) = (
            Catalog::default(),
            Ordinary::on(&tester.identity().supports),
        );
        catalog.add(one, &ordinary);
        catalog.add(other, &ordinary);
        assert_eq!(catalog.findings().len(), count, "{first}");
    }
}

#[test]
fn failures_that_were_never_examined_share_one_finding_and_widen_no_trigger() {
    let mut tester = tester(&[("bias", ADDS_100)]);
    let ordinary = Ordinary::on(&tester.identity().supports);
    let mut catalog = Catalog::default();
    catalog.add(finding(&mut tester, BUSY, "bias and batch"), &ordinary);
    for field in 5..9 {
        let json = format!(r#"{{"field": [{field}], "kernel": 2, "bias": true}}"#);
        catalog.add(
            Finding::unexamined(field, &failure(&mut tester, &json)),
            &ordinary,
        );
    }
    let triggers = catalog.findings().iter().map(|it| it.trigger.to_string());
    assert_eq!(Vec::from_iter(triggers), ["bias and batch", ""]);
}

#[test]
fn a_new_finding_is_never_joined_to_a_known_one() {
    let mut tester = tester(&[("bias", ADDS_100)]);
    let new = finding(&mut tester, BUSY, "bias");
    let mut catalog = Catalog::default();
    catalog.restore(Finding {
        accepted: Some(new.id.clone()),
        ..new.clone()
    });
    let added = catalog.add(new.clone(), &Ordinary::on(&tester.identity().supports));
    assert!(added.accepted.is_none() && added.id != new.id);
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
