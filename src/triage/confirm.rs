//! Whether a failure happens again in a new process: alone, after other cases, or only sometimes.

use super::rerun::{Reruns, rerun};
use super::{Limits, Prober, Suspect};
use crate::base::error::Result;
use crate::case::{Case, Extra};
use crate::oracle::{Failure, FailureKind, first_run};
use crate::target::Tester;

/// The failure with the fewest cases that show it, if it shows at all.
///
/// A stray access shows as wrong values, as a crash, or as a crash in some later case. Reruns have
/// guard pages on every block, so they may give the access itself, which comes every time.
pub fn confirm(tester: &mut Tester, suspect: &Suspect, limits: Limits) -> Result<Reruns> {
    let trial = &suspect.failure.cases;
    // A binary runs its convolutions together, so any one of them may be at fault.
    let first_suspect = if tester.has_memory() {
        trial.len() - 1
    } else {
        0
    };
    let mut candidates: Vec<_> = trial[first_suspect..].chunks(1).map(Vec::from).collect();
    candidates.push(trial.clone());
    let earlier = suspect.history.iter().map(|(_, case)| case);
    candidates.push(earlier.chain(trial).cloned().collect());
    candidates.dedup();

    if let Some(resized) = failing_first_run(tester, &suspect.failure)? {
        candidates.insert(0, vec![resized]);
    }

    let mut reruns = Reruns::default();
    for cases in candidates {
        let others = reruns.others;
        reruns = rerun(tester, &cases, |it| {
            it.is_stray_access() || is_again(&suspect.failure, it) && it.cases.len() >= cases.len()
        })?;
        reruns.others.extend(others);
        if let Some(failure) = reruns.found.first_mut() {
            *failure = shorten(tester, failure.clone(), limits, &mut reruns.others)?;
            break;
        }
    }
    Ok(reruns)
}

fn is_again(first: &Failure, later: &Failure) -> bool {
    later.symptom.includes(&first.symptom)
        && first.output.is_none_or(|it| later.output == Some(it))
        && later.variant == first.variant
}

/// A case with dynamic sizes first runs at another size. This is that run as a case of its own, if
/// the failure may have come from it, and it fails alike.
fn failing_first_run(tester: &mut Tester, failure: &Failure) -> Result<Option<Case>> {
    let may_be_first = matches!(failure.kind(), FailureKind::Error | FailureKind::Crash)
        || failure.message.starts_with(Extra::FirstRun.phrase());
    let resized = first_run(failure.case(), &tester.identity().supports);
    let Some(mut resized) = resized.filter(|_| may_be_first) else {
        return Ok(None);
    };
    resized.dynamic_sizes = false;
    tester.reset();
    let verdict = tester.run(std::slice::from_ref(&resized))?.verdict;
    let fails_alike = verdict.failures().iter().any(|it| is_again(failure, it));
    Ok(fails_alike.then_some(resized))
}

/// Delta debugging: removes ever smaller stretches of the earlier cases.
fn shorten(
    tester: &mut Tester,
    mut failure: Failure,
    limits: Limits,
    met: &mut Vec<Failure>,
) -> Result<Failure> {
    let mut prober = Prober::new(tester, &failure, &[], limits);
    prober.is_isolated = true;
    let mut stretch = failure.cases.len() / 2;
    while stretch > 0 {
        let mut start = 0;
        while start + 1 < failure.cases.len() && !prober.is_spent() {
            let mut cases = failure.cases.clone();
            cases.drain(start..(start + stretch).min(cases.len() - 1));
            match prober.probe(&cases)? {
                Some(shorter) => failure = shorter,
                None => start += stretch,
            }
        }
        stretch /= 2;
    }
    met.append(&mut prober.met);
    Ok(failure)
}
