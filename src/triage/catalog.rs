//! The findings of a run so far.

use super::Finding;
use crate::case::condition::Condition;
use crate::oracle::Failure;

#[derive(Debug, Clone, Default)]
pub struct Catalog(Vec<Finding>);

/// Whether two shards, say, shrank one bug to cases with different ids.
fn cover_each_other(one: &Finding, other: &Finding) -> bool {
    one.accepted.is_none()
        && other.accepted.is_none()
        && one.failure.symptom().lacks_values() == other.failure.symptom().lacks_values()
        && one.claim().covers(&other.failure)
        && other.claim().covers(&one.failure)
}

impl Catalog {
    pub fn findings(&self) -> &[Finding] {
        &self.0
    }

    pub fn findings_mut(&mut self) -> &mut [Finding] {
        &mut self.0
    }

    pub fn get(&self, id: &str) -> Option<&Finding> {
        self.0.iter().find(|finding| finding.id == id)
    }

    /// Only the gate may file a failure under an accepted finding, so that no guess makes a run green.
    fn open_findings(&self) -> impl Iterator<Item = &Finding> {
        self.0.iter().filter(|finding| finding.accepted.is_none())
    }

    /// The best understood finding that accounts for the failure.
    pub fn explaining(&self, failure: &Failure, passed_retry: bool) -> Option<&Finding> {
        let explaining = self
            .open_findings()
            .filter(|finding| finding.explains(failure, passed_retry));
        explaining.max_by_key(|finding| (!finding.needs_history(), finding.is_minimal, &finding.id))
    }

    /// The new findings whose triggers were learned.
    pub fn explained(&self) -> Vec<Finding> {
        self.open_findings()
            .filter(|finding| finding.is_minimal)
            .cloned()
            .collect()
    }

    /// Adds the finding or joins it to its equal, and returns the result.
    pub fn add(&mut self, finding: &Finding) -> &Finding {
        let same_id = self.0.iter().position(|present| present.id == finding.id);
        let equal = same_id.or_else(|| {
            self.0
                .iter()
                .position(|present| cover_each_other(present, finding))
        });
        let Some(index) = equal else {
            self.0.push(finding.clone());
            return &self.0[self.0.len() - 1];
        };
        self.0[index].merge(finding);
        &self.0[index]
    }

    /// Gives a new finding's trigger another alternative, and returns the finding.
    pub fn widen(&mut self, id: &str, wider: &Condition) -> Option<&Finding> {
        let finding = self
            .0
            .iter_mut()
            .find(|finding| finding.id == id && finding.accepted.is_none())?;
        // With one alternative, the wider one was made to take its place.
        if finding.trigger.alternatives.len() == 1 {
            finding.trigger.alternatives.clear();
        }
        finding.trigger.add(wider.clone());
        Some(finding)
    }

    pub fn retain(&mut self, keeps: impl Fn(&Finding) -> bool) {
        self.0.retain(keeps);
    }

    /// Takes a finding as recorded, in place of any earlier record of it.
    pub fn restore(&mut self, finding: Finding) {
        match self.0.iter_mut().find(|present| present.id == finding.id) {
            Some(present) => *present = finding,
            None => self.0.push(finding),
        }
    }
}
