//! From a failure to a finding: confirm, shrink, explain, group, and write reproducers.

mod catalog;
mod complexity;
mod confirm;
mod edits;
mod explain;
mod finding;
pub mod known;
mod probe;
pub mod reproduce;
mod shrink;
mod trigger;

pub use catalog::Catalog;
pub use finding::{Finding, Rate};
pub use probe::Limits;

use crate::base::error::Result;
use crate::case::Case;
use crate::oracle::Failure;
use crate::target::Tester;
use probe::Prober;
use trigger::Trigger;

/// Each costs a whole shrink.
const MAX_WIDENINGS: usize = 3;

/// A failure that is waiting to be understood.
pub struct Suspect {
    pub seed: u64,
    pub failure: Failure,
    /// What the worker had passed before, oldest first.
    pub history: Vec<Case>,
}

/// Returns the suspect's finding last, after any other that was met on the way.
pub fn investigate(target: &mut Tester, suspect: &Suspect, limits: Limits) -> Result<Vec<Finding>> {
    let mut prober = Prober::new(target, &suspect.failure, limits);
    let findings = find_causes(&mut prober, suspect);
    prober.release();
    findings
}

fn find_causes(prober: &mut Prober, suspect: &Suspect) -> Result<Vec<Finding>> {
    let (confirmed, rate) = confirm::confirm(prober, suspect)?;
    let Some(confirmed) = confirmed else {
        return Ok(vec![Finding::unreproduced(suspect, rate)]);
    };
    prober.allow_for(rate);
    let mut first = reduce(prober, suspect, &confirmed, &|_| true)?;
    let original = confirmed.case();
    let has_sure_trigger = first.is_minimal && !first.is_flaky() && !first.needs_history();
    for _ in 0..MAX_WIDENINGS {
        let trigger = first.trigger.clone();
        let is_other_kind = !trigger.covers_kind_of(original);
        if !is_other_kind && (trigger.matches(original) || !has_sure_trigger) {
            break;
        }
        // The trigger leaves the suspect out: shrinking slid into another bug, or the trigger is too narrow.
        let is_inside = |case: &Case| {
            if is_other_kind {
                trigger.covers_kind_of(case)
            } else {
                trigger.matches(case)
            }
        };
        let second = reduce(prober, suspect, &confirmed, &|case| !is_inside(case))?;
        let is_same_bug = second.is_minimal
            && trigger.is_variant(&second.trigger)
            && (!is_other_kind || second.explains(&first.failure, false));
        if !is_same_bug {
            return Ok(vec![first, second]);
        }
        first.trigger.take_kinds_of(&second.trigger);
        first.trigger.widen(second.failure.case());
        if first.trigger == trigger {
            break;
        }
    }
    Ok(vec![first])
}

fn reduce(
    prober: &mut Prober,
    suspect: &Suspect,
    confirmed: &Failure,
    is_allowed: &dyn Fn(&Case) -> bool,
) -> Result<Finding> {
    let mut smallest = shrink::shrink(prober, confirmed.clone(), is_allowed)?;
    let mut is_minimal = !prober.is_spent();
    let mut rerun = confirm::measure(prober, &smallest.cases)?;
    if rerun.0.is_none() {
        // One process's leftovers misled the search, so pay for a new process at each step.
        prober.isolate();
        smallest = shrink::shrink(prober, confirmed.clone(), is_allowed)?;
        is_minimal = !prober.is_spent();
        rerun = confirm::measure(prober, &smallest.cases)?;
    }
    let (failure, rate) = match rerun {
        (Some(failure), rate) => (failure, rate),
        (None, _) => {
            is_minimal = false;
            (
                confirmed.clone(),
                confirm::measure(prober, &confirmed.cases)?
                    .1
                    .and_one_failure(),
            )
        }
    };
    let (trigger, irrelevant) = if is_minimal {
        explain::explain(prober, &failure)?
    } else {
        (Trigger::of(failure.case()), Vec::new())
    };
    Ok(Finding::new(
        suspect, failure, trigger, irrelevant, rate, is_minimal,
    ))
}

fn tags_named(names: &[&str]) -> crate::case::tags::Tags {
    names.iter().filter_map(|name| name.parse().ok()).collect()
}
