//! Turns a finding into a known finding. The effort is spent here, once, so that nights are quiet.

use super::entry::target_name;
use super::region::{self, Region};
use super::{Exhibit, KnownFinding, exhibits};
use crate::base::error::Result;
use crate::case::Pattern;
use crate::oracle::{Failure, FailureKind, Symptom, Verdict};
use crate::target::{Identity, Tester};
use crate::triage::{
    Claim, Complexity, Experiment, Finding, History, Limits, Prober, border, confirm, learn, legacy,
};
use std::time::Instant;

/// Beside the shrunk ones. Their outputs show a second bug that lies wholly inside the first.
const VARIED_WITNESSES: usize = 10;
const ROUNDS_IF_STEADY: usize = 2;
const ROUNDS_IF_FLAKY: usize = 8;
const RUNS_TO_SEE_IT_AGAIN: usize = 50;
/// The failures with another class of wrong values that are tried on other data, for each class.
const CHECKS_PER_CLASS: usize = 12;
/// A rate is counted from a few failures, so the next night may well have several times as many.
const RATE_MARGIN: u64 = 4;

pub struct Acceptance {
    pub entry: KnownFinding,
    /// Failures that were met on the way, and are not covered.
    pub strangers: Vec<Failure>,
}

/// An entry from what the run stored, for when the target cannot be run. It has no guards.
pub fn accept_unseen(
    finding: &Finding,
    identity: &Identity,
    is_from_first_release: bool,
) -> KnownFinding {
    KnownFinding {
        id: finding.id.clone(),
        // Without a target, its symptom is compared as 0.1.0 recorded it.
        target: (!is_from_first_release).then(|| target_name(identity).into()),
        symptoms: vec![finding.failure.symptom()],
        condition: Some(finding.trigger.clone()),
        witnesses: vec![Exhibit::new(&finding.failure.cases)],
        ..KnownFinding::default()
    }
}

/// An entry for a failure that never reproduced, and came `count` times in `cases` cases. `None` if
/// its symptom is one that any bug could have.
pub fn accept_up_to_rate(
    finding: &Finding,
    identity: &Identity,
    count: u64,
    cases: u64,
) -> Option<KnownFinding> {
    let symptom = finding.failure.symptom();
    symptom.is_specific().then(|| KnownFinding {
        id: finding.id.clone(),
        target: Some(target_name(identity).into()),
        symptoms: vec![symptom],
        at_most_one_in: Some((cases / count.max(1) / RATE_MARGIN).max(1)),
        ..KnownFinding::default()
    })
}

/// Learns an entry by running the target for about `limits.time`. `None` if the finding no longer fails.
///
/// `seen` are the run's failures under the finding, and `others` the claims of other bugs.
pub fn accept(
    tester: &mut Tester,
    finding: &Finding,
    seen: &[Failure],
    others: &[Claim],
    limits: Limits,
) -> Result<Option<Acceptance>> {
    let deadline = Instant::now() + limits.time;
    let Some(witness) = fail_again(tester, finding, deadline)? else {
        return Ok(None);
    };
    let mut others: Vec<Claim> = others.to_vec();
    others.retain(|claim| !claim.trigger.covers(witness.case()));
    let same_family: Vec<Claim> = others
        .iter()
        .filter(|claim| claim.has_family_of(&witness))
        .cloned()
        .collect();

    let mut prober = Prober::new(tester, &witness, limits);
    let rate = confirm::measure(&mut prober, &witness.cases)?.rate;
    let is_steady = rate.is_steady() && !finding.is_flaky();
    prober.expect_rate(rate);
    let region = region::map_out(&mut prober, &witness, seen, &same_family, deadline)?;
    let mut claim = Claim {
        id: finding.id.clone(),
        symptoms: vec![witness.symptom()],
        trigger: region.trigger(),
        history: History::of(&witness.cases),
    };
    prober.allow_one_shrink();
    let other_classes = add_classes(&mut prober, &mut claim)?;

    let mut experiments = std::mem::take(&mut prober.experiments);
    experiments.retain(|experiment| !prober.is_avoided(experiment.case()));
    drop(prober);
    // An exhibit that another bug has a part in would change when that bug does.
    experiments.retain(|experiment| {
        !others
            .iter()
            .any(|claim| claim.trigger.covers(experiment.case()))
    });
    let rounds = if is_steady {
        ROUNDS_IF_STEADY
    } else {
        ROUNDS_IF_FLAKY
    };

    let mut witnesses = Vec::new();
    let candidates = witness_candidates(&witness, &region, &other_classes, &experiments, &claim);
    for (exhibit, failure) in exhibits::stable_witnesses(tester, candidates, rounds)? {
        if claim.covers(&failure) {
            witnesses.push(exhibit);
        }
    }
    if witnesses
        .first()
        .is_none_or(|first| first.cases() != witness.cases)
    {
        witnesses.insert(0, Exhibit::new(&witness.cases));
    }
    // Inside the condition, a crash or a read of unset memory may have passed only by luck.
    let is_repeatable =
        is_steady && (witnesses[0].output.is_some() || !may_depend_on_luck(&witness));
    let passed: Vec<&Experiment> = experiments
        .iter()
        .filter(|experiment| !experiment.has_failed())
        .collect();
    let guards = exhibits::guard_candidates(&claim.trigger, &passed, is_repeatable);
    let entry = KnownFinding {
        id: finding.id.clone(),
        target: Some(target_name(tester.identity()).into()),
        symptoms: claim.symptoms,
        condition: Some(claim.trigger),
        witnesses,
        guards: exhibits::stable_guards(tester, guards, rounds)?,
        ..KnownFinding::default()
    };
    Ok(Some(Acceptance {
        entry,
        strangers: region.strangers,
    }))
}

/// For a witness without a stable output.
fn may_depend_on_luck(failure: &Failure) -> bool {
    match (failure.kind, &failure.mismatch) {
        (FailureKind::Error | FailureKind::WrongShape | FailureKind::Expectation, _) => false,
        // Inexact data has no output to compare, so the lack of one says nothing.
        (_, Some(mismatch)) if mismatch.output.is_none() => failure.symptom().lacks_values(),
        _ => true,
    }
}

/// The finding's failure as the target shows it now, with today's fingerprint.
fn fail_again(
    tester: &mut Tester,
    finding: &Finding,
    deadline: Instant,
) -> Result<Option<Failure>> {
    let stored = legacy::symptom(&finding.failure.symptom());
    tester.reset();
    for _ in 0..RUNS_TO_SEE_IT_AGAIN {
        match tester.run(&finding.failure.cases)?.verdict {
            Verdict::Failed(failure)
                if legacy::symptom(&failure.symptom()) == stored || failure.is_stray_access() =>
            {
                return Ok(Some(*failure));
            }
            _ if Instant::now() >= deadline => break,
            _ => {}
        }
    }
    Ok(None)
}

/// Adds each other class of wrong values that the bug shows whatever the data, and returns a case for it.
fn add_classes(prober: &mut Prober, claim: &mut Claim) -> Result<Vec<Failure>> {
    let inside = learn::failures(&prober.experiments)
        .filter(|experiment| claim.trigger.covers(experiment.case()));
    let mut inside: Vec<Experiment> = inside.cloned().collect();
    inside.sort_by_cached_key(|experiment| Complexity::of(&experiment.cases));
    let mut checked: Vec<Symptom> = Vec::new();
    let mut examples = Vec::new();
    for experiment in inside {
        let Some(symptom) = experiment
            .symptom
            .filter(|symptom| symptom.is_wrong_values())
        else {
            continue;
        };
        if claim.symptoms.contains(&symptom)
            || checked.iter().filter(|&other| *other == symptom).count() >= CHECKS_PER_CLASS
        {
            continue;
        }
        checked.push(symptom);
        let Some(failure) = prober.probe(&experiment.cases)? else {
            continue;
        };
        if !claim.covers(&failure)
            && border::covered_on_other_data(prober, &failure, std::slice::from_ref(claim))?
                .is_none()
        {
            claim.symptoms.push(failure.symptom());
            examples.push(failure);
        }
    }
    Ok(examples)
}

fn witness_candidates(
    witness: &Failure,
    region: &Region,
    other_classes: &[Failure],
    experiments: &[Experiment],
    claim: &Claim,
) -> Vec<Exhibit> {
    // Each timeout costs every night its whole time, and each crash a restart.
    if witness.kind == FailureKind::Timeout {
        return Vec::new();
    }
    let mut trials: Vec<_> = region
        .alternatives
        .iter()
        .map(|alternative| &alternative.anchors[0])
        .collect();
    trials.extend(other_classes.iter().map(|failure| &failure.cases));
    if witness.symptom().is_wrong_values() {
        // Only exact data has an output to compare.
        let is_useful = |experiment: &&Experiment| {
            let case = experiment.case();
            claim.trigger.covers(case)
                && case.data.pattern == Pattern::Integers
                && experiment.cases.len() == witness.cases.len()
        };
        let failing: Vec<&Experiment> = learn::failures(experiments).filter(is_useful).collect();
        trials.extend(
            exhibits::varied(&failing, VARIED_WITNESSES)
                .into_iter()
                .map(|experiment| &experiment.cases),
        );
    }
    exhibits::distinct(trials.into_iter())
}
