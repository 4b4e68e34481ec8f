//! The findings of a run so far.

use super::Finding;
use crate::oracle::Failure;

#[derive(Debug, Clone, Default)]
pub struct Catalog(Vec<Finding>);

impl Catalog {
    pub fn findings(&self) -> &[Finding] {
        &self.0
    }

    /// The most specific finding that accounts for the failure.
    pub fn explaining(&self, failure: &Failure, passed_retry: bool) -> Option<&Finding> {
        let explaining = self
            .0
            .iter()
            .filter(|finding| finding.explains(failure, passed_retry));
        explaining.max_by_key(|finding| {
            (
                !finding.needs_history(),
                finding.is_minimal,
                finding.trigger.needs.len(),
                &finding.id,
            )
        })
    }

    /// Adds the finding or joins it to its equal, and returns the result.
    pub fn add(&mut self, finding: &Finding) -> &Finding {
        let same_id = self.0.iter().position(|known| known.id == finding.id);
        let index = same_id
            .or_else(|| self.0.iter().position(|known| known.absorbs(finding)))
            .unwrap_or(self.0.len());
        match self.0.get_mut(index) {
            Some(known) => known.merge(finding),
            None => self.0.push(finding.clone()),
        }
        &self.0[index]
    }

    /// Takes a finding as recorded, in place of any earlier record of it.
    pub fn restore(&mut self, finding: Finding) {
        match self.0.iter_mut().find(|known| known.id == finding.id) {
            Some(known) => *known = finding,
            None => self.0.push(finding),
        }
    }
}
