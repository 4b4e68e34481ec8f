//! Whether a failure happens again in a new process: alone, after other cases, or only sometimes.

use super::rerun::{Reruns, rerun};
use super::{Limits, Prober, Suspect};
use crate::base::error::Result;
use crate::oracle::Failure;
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

    let Failure {
        symptom, output, ..
    } = &suspect.failure;
    let mut reruns = Reruns::default();
    for cases in candidates {
        let is_it = |failure: &Failure| {
            let is_alike = failure.symptom.includes(symptom)
                && (output.is_none() || failure.output == *output)
                && failure.variant == suspect.failure.variant
                && failure.cases.len() >= cases.len();
            is_alike || failure.is_stray_access()
        };
        let others = reruns.others;
        reruns = rerun(tester, &cases, is_it)?;
        reruns.others.extend(others);
        if let Some(failure) = reruns.failure.take() {
            reruns.failure = Some(shorten(tester, failure, limits, &mut reruns.others)?);
            break;
        }
    }
    Ok(reruns)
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
