//! The findings of a run so far, with the known ones that are in force.

use super::{Finding, free_id};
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

    /// Of the findings that cover the failure, a known one, or else the best understood.
    pub fn covering(&self, failure: &Failure) -> Option<&Finding> {
        let covering = self.0.iter().filter(|finding| finding.covers(failure));
        covering.max_by_key(|it| (it.accepted.is_some(), !it.needs_history(), it.is_minimal))
    }

    /// Adds a new finding, joined with each present one that has its cause, and returns the result.
    /// Known findings take no part in that, so no guess makes a run green.
    pub fn add(&mut self, mut finding: Finding) -> &Finding {
        for present in std::mem::take(&mut self.0) {
            if present.accepted.is_none() && present.explains(&finding) {
                finding = present.absorbing(finding);
            } else if present.accepted.is_none() && finding.explains(&present) {
                finding = finding.absorbing(present);
            } else {
                self.0.push(present);
            }
        }
        finding.id = free_id(&finding.id, |id| self.get(id).is_some());
        finding.absorbed.retain(|id| self.get(id).is_none());
        self.0.push(finding);
        &self.0[self.0.len() - 1]
    }

    /// Takes a finding as recorded, in place of any earlier record of it or of those it absorbed.
    pub fn restore(&mut self, finding: Finding) {
        self.0
            .retain(|old| old.id != finding.id && !finding.absorbed.contains(&old.id));
        self.0.push(finding);
    }
}
