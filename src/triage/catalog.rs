//! The findings of a run so far, with the known ones that are in force.

use super::{Finding, Kinship, Ordinary, free_id};
use crate::oracle::Failure;

#[derive(Debug, Clone, Default)]
pub struct Catalog(Vec<Finding>);

impl Catalog {
    pub fn findings(&self) -> &[Finding] {
        &self.0
    }

    pub fn findings_mut(&mut self) -> &mut Vec<Finding> {
        &mut self.0
    }

    /// The finding that has this id, or that has absorbed the one that had it.
    pub fn get(&self, id: &str) -> Option<&Finding> {
        let has_absorbed = |finding: &&Finding| finding.absorbed.iter().any(|old| old == id);
        let own = self.0.iter().find(|finding| finding.id == id);
        own.or_else(|| self.0.iter().find(has_absorbed))
    }

    /// As `get`, if that finding is new and has failed again.
    pub fn new_finding_mut(&mut self, id: &str) -> Option<&mut Finding> {
        let id = self.get(id)?.id.clone();
        let mut findings = self.0.iter_mut();
        findings.find(|it| it.id == id && it.accepted.is_none() && it.is_reproduced())
    }

    /// Of the findings that cover the failure, a known one, or else the best understood.
    pub fn covering(&self, failure: &Failure) -> Option<&Finding> {
        let covering = self.0.iter().filter(|finding| finding.covers(failure));
        covering.max_by_key(|it| (it.accepted.is_some(), !it.needs_history(), it.is_minimal))
    }

    /// Adds a new finding, joined with each present one that has its cause, and returns the result.
    /// Known findings take no part in that, so no guess makes a run green.
    pub fn add(&mut self, mut finding: Finding, ordinary: &Ordinary) -> &Finding {
        for present in std::mem::take(&mut self.0) {
            let joined = match present.accepted {
                None => present.joined_with(&finding, ordinary, Kinship::Sure),
                Some(_) => None,
            };
            match joined {
                Some(joined) => finding = joined,
                None => self.0.push(present),
            }
        }
        self.add_apart(finding)
    }

    pub fn add_apart(&mut self, mut finding: Finding) -> &Finding {
        finding.id = free_id(&finding.id, |id| self.get(id).is_some());
        finding.absorbed.retain(|id| self.get(id).is_none());
        self.0.push_mut(finding)
    }

    /// Takes a finding as recorded, in place of any earlier record of it or of those it absorbed.
    pub fn restore(&mut self, finding: Finding) {
        self.0
            .retain(|old| old.id != finding.id && !finding.absorbed.contains(&old.id));
        self.0.push(finding);
    }
}
