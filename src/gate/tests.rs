//! Accepts one bug, then changes the kernel.

use super::*;
use crate::triage::tests::{ADDS_100, Damage, ZEROS, case, examination, failure, limits, tester};

const WIDE: &str = r#"{"field": [6], "kernel": 2, "in_channels_per_group": 30}"#;
const FROM_24: (&str, Damage) = ("in_channels_per_group >= 24", ADDS_100);

fn accepted(bugs: &[(&str, Damage)], example: &str) -> Acceptance {
    let mut tester = tester(bugs);
    let finding = examination(&mut tester, example, &[]).findings.remove(0);
    let mut acceptance = accept(&mut tester, &finding, &[], &[], limits())
        .unwrap()
        .unwrap();
    acceptance.entry.reason = "planted".into();
    acceptance
}

fn opening(entry: &KnownFinding, bugs: &[(&str, Damage)]) -> Opening {
    Gate::open(&mut tester(bugs), std::slice::from_ref(entry), 0, limits()).unwrap()
}

#[test]
fn replaying_an_entry_tells_what_became_of_its_bug() {
    let entry = accepted(&[FROM_24], WIDE).entry;
    assert_eq!(entry.condition.as_ref().unwrap().to_string(), FROM_24.0);
    let adds_200: Damage = |result| result[0] += 200.0;
    for (bugs, standing, covers) in [
        (&[FROM_24][..], Standing::StillFails, true),
        (&[], Standing::Fixed, false),
        (
            &[("in_channels_per_group >= 23", ADDS_100)],
            Standing::Grew,
            true,
        ),
        (
            &[
                FROM_24,
                ("in_channels_per_group >= 24 and groups", ADDS_100),
            ],
            Standing::Grew,
            true,
        ),
        (&[(FROM_24.0, ZEROS)], Standing::Changed, false),
        (&[(FROM_24.0, adds_200)], Standing::Changed, false),
    ] {
        let opening = opening(&entry, bugs);
        assert_eq!(opening.replays[0].standing, standing, "{bugs:?}");
        assert_eq!(
            opening
                .gate
                .covering(&failure(&mut tester(&[FROM_24]), WIDE))
                .is_some(),
            covers,
            "{bugs:?}"
        );
        let has_new_finding = opening
            .findings
            .iter()
            .any(|finding| finding.accepted.is_none());
        assert_eq!(
            has_new_finding,
            matches!(standing, Standing::Grew | Standing::Changed),
            "{bugs:?}"
        );
    }
    let elsewhere = KnownFinding {
        target: Some("torch".into()),
        ..entry
    };
    assert_eq!(
        opening(&elsewhere, &[FROM_24]).replays[0].standing,
        Standing::OtherTarget
    );
}

#[test]
fn a_witness_without_an_output_cannot_keep_an_entry_in_force_alone() {
    let mut entry = accepted(&[FROM_24], WIDE).entry;
    assert!(entry.witnesses[0].output.is_some());
    let example = case(r#"{"field": [6], "kernel": 2, "in_channels_per_group": 977}"#);
    entry.witnesses.push(Exhibit::new(&[example]));
    let opening = opening(&entry, &[("in_channels_per_group == 977", ADDS_100)]);
    assert_eq!(opening.replays[0].standing, Standing::Changed);
    assert!(opening.gate.claims().is_empty());
    assert_eq!(opening.findings.len(), 1);
}

#[test]
fn accepting_one_bug_does_not_take_in_another_that_it_meets() {
    let Acceptance { entry, strangers } =
        accepted(&[FROM_24, ("dilation and bias", ADDS_100)], WIDE);
    assert_eq!(entry.condition.unwrap().to_string(), FROM_24.0);
    assert!(strangers.iter().any(|stranger| stranger.case().bias));
}

#[test]
fn an_entry_reads_back_from_its_file() {
    let entry = accepted(
        &[("stride and pass=bwd_data", ADDS_100)],
        r#"{"field": [6], "kernel": 2, "stride": 2, "pass": "bwd_data"}"#,
    )
    .entry;
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file::render(std::slice::from_ref(&entry))).unwrap();
    assert_eq!(file::read(path.path()).unwrap(), [entry]);
}
