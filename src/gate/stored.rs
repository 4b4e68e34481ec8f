//! Judges a stored run's findings by known findings, without running anything.

use super::KnownFinding;
use crate::oracle::Failure;
use crate::triage::{Claim, Finding, legacy};

/// Follows whether one entry's condition covers a finding's shrunk case and each of its failures.
pub struct Cover<'a> {
    pub entry: &'a KnownFinding,
    claim: Claim,
    /// Whether the run or the entry is too old to know today's symptoms.
    is_legacy: bool,
}

impl<'a> Cover<'a> {
    pub fn new(entry: &'a KnownFinding, is_run_from_first_release: bool) -> Option<Self> {
        Some(Self {
            entry,
            claim: entry.claim()?,
            is_legacy: is_run_from_first_release || entry.is_from_first_release(),
        })
    }

    fn has_family_of(&self, failure: &Failure) -> bool {
        if self.is_legacy {
            let symptom = legacy::symptom(&failure.symptom());
            return self
                .claim
                .symptoms
                .iter()
                .any(|listed| legacy::symptom(listed) == symptom);
        }
        self.claim.has_family_of(failure)
    }

    pub fn covers_shrunk_case(&self, finding: &Finding) -> bool {
        finding.is_reproduced()
            && finding.needs_history() == self.claim.needs_history()
            && self.claim.history.is_met_by(&finding.failure.cases)
            && (self.is_legacy || self.claim.has_symptom_of(&finding.failure))
            && self.covers(&finding.failure)
    }

    /// The class of wrong values is left out here: only a run can tell whether it came by chance.
    pub fn covers(&self, failure: &Failure) -> bool {
        self.has_family_of(failure)
            && failure
                .cases
                .iter()
                .any(|case| self.claim.trigger.covers(case))
    }
}

/// For the entries that have no condition: whether this one covers a finding with `count` failures
/// in `cases` cases.
pub fn covers_without_condition(
    entry: &KnownFinding,
    finding: &Finding,
    count: u64,
    cases: u64,
) -> bool {
    if entry.has_only_an_id() {
        return legacy::ids(finding).contains(&entry.id);
    }
    entry.at_most_one_in.is_some_and(|one_in| {
        finding.is_examined()
            && !finding.is_reproduced()
            && entry.has_symptom_of(&finding.failure)
            && count <= cases.div_ceil(one_in)
    })
}
