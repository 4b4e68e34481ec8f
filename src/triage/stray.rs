//! Looks for a stray access behind a failure, with guard pages on every block and on each side.
//!
//! One such bug shows as wrong values, as a crash, or as a crash in some later case. Caught at the
//! access, it is one symptom that comes every time.

use super::Suspect;
use crate::base::error::Result;
use crate::oracle::{Failure, FailureKind, Side, Verdict};
use crate::target::Tester;

/// The suspect as a stray access, if it is one or follows from one.
pub fn access_behind(tester: &mut Tester, suspect: &Suspect) -> Result<Option<Suspect>> {
    if !tester.has_guard_pages() || suspect.failure.kind == FailureKind::Timeout {
        return Ok(None);
    }
    tester.reset();
    match tester.run(&suspect.failure.cases)?.verdict {
        Verdict::Failed(failure) if failure.is_stray_access() => Ok(Some(Suspect {
            failure: *failure,
            ..suspect.clone()
        })),
        Verdict::Pass { .. } if !suspect.history.is_empty() => in_history(tester, suspect),
        _ => Ok(None),
    }
}

fn in_history(tester: &mut Tester, suspect: &Suspect) -> Result<Option<Suspect>> {
    for side in [Side::After, Side::Before] {
        tester.reset();
        let verdict = tester.run_guarding(&suspect.earlier_cases(), side)?.verdict;
        let Some(failure) = verdict.failure().filter(Failure::is_stray_access) else {
            continue;
        };
        let mut history = suspect.history.clone();
        history.truncate(failure.cases.len());
        let Some((seed, _)) = history.pop() else {
            continue;
        };
        let failure = Failure {
            cases: vec![failure.case().clone()],
            ..failure
        };
        return Ok(Some(Suspect {
            seed,
            failure,
            history,
        }));
    }
    Ok(None)
}
