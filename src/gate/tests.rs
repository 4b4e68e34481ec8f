//! Accepts one bug, then changes the kernel.

use super::*;
use crate::base::machine::Machine;
use crate::target::{Program, TargetSpec};
use crate::triage::Effort;
use crate::triage::reproduce::Setting;
use crate::triage::tests::{ADDS_100, Damage, ZEROS, case, examination, failure, limits, tester};

const WIDE: &str = r#"{"field": [6], "kernel": 2, "in_channels_per_group": 30}"#;
const FROM_24: (&str, Damage) = ("in_channels_per_group >= 24", ADDS_100);

fn accepted(bugs: &[(&str, Damage)], example: &str) -> Accepted {
    let mut tester = tester(bugs);
    let setting = Setting {
        target: TargetSpec::new(Program::Builtin),
        identity: tester.identity().clone(),
        machine: Machine::this(),
        program: String::new(),
    };
    let finding = examination(&mut tester, example, &[]).findings.remove(0);
    let mut effort = Effort::THOROUGH;
    effort.rehearsed_seeds = 3000;
    let accepted = accept(
        &mut tester,
        &setting,
        &finding,
        &[],
        Vec::new(),
        (effort, limits()),
    );
    let mut accepted = accepted.unwrap().unwrap();
    accepted.entry.reason = "planted".into();
    accepted
}

/// The entry's state, whether it covers its bug, and whether the night is red before its first case.
fn night(entry: &KnownFinding, bugs: &[(&str, Damage)]) -> (EntryState, bool, bool) {
    let checked = check(&mut tester(bugs), std::slice::from_ref(entry), 0).unwrap();
    let covering = checked
        .catalog
        .covering(&failure(&mut tester(&[FROM_24]), WIDE));
    let mut findings = checked.catalog.findings().iter();
    let is_red = !checked.failures.is_empty() || findings.any(|it| it.accepted.is_none());
    (checked.checks[0].state, covering.is_some(), is_red)
}

#[test]
fn replaying_an_entry_tells_what_became_of_its_bug() {
    use EntryState::{Changed, Fixed, Grew, OtherTarget, StillFails};
    let mut entry = accepted(&[FROM_24], WIDE).entry;
    assert_eq!(entry.condition.to_string(), FROM_24.0);
    let adds_200: Damage = |result| result[0] += 200.0;
    let inside = ("in_channels_per_group >= 24 and groups", ADDS_100);
    for (bugs, wanted) in [
        (&[FROM_24][..], (StillFails, true, false)),
        (&[], (Fixed, false, false)),
        (
            &[("in_channels_per_group >= 23", ADDS_100)],
            (Grew, true, true),
        ),
        (&[FROM_24, inside], (Grew, true, true)),
        (&[(FROM_24.0, ZEROS)], (Changed, false, true)),
        (&[(FROM_24.0, adds_200)], (Changed, false, true)),
    ] {
        assert_eq!(night(&entry, bugs), wanted, "{bugs:?}");
    }

    // A witness without an output cannot keep an entry in force alone.
    let example = case(r#"{"field": [6], "kernel": 2, "in_channels_per_group": 977}"#);
    entry.witnesses.push(StoredCase::new(&[example]));
    let another_bug = [("in_channels_per_group == 977", ADDS_100)];
    assert_eq!(night(&entry, &another_bug), (Changed, false, true));

    let known = Known {
        findings: vec![entry.clone()],
        ..Known::default()
    };
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, known.render()).unwrap();
    assert_eq!(Known::read(path.path()).unwrap(), known);

    entry.target = Some("torch".into());
    assert_eq!(night(&entry, &[FROM_24]), (OtherTarget, false, false));
}

#[test]
fn accepting_one_bug_does_not_take_in_another_that_it_meets() {
    let accepted = accepted(&[FROM_24, ("dilation and bias", ADDS_100)], WIDE);
    assert_eq!(accepted.entry.condition.to_string(), FROM_24.0);
    let left_out: Vec<String> = accepted
        .left_out
        .iter()
        .map(|it| it.trigger.to_string())
        .collect();
    assert_eq!(left_out, ["dilation and bias"]);
}
