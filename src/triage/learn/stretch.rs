//! Stretches a condition over a failure that it leaves out, and measures what that costs.

use super::{Effort, Learner};
use crate::base::error::Result;
use crate::case::Case;
use crate::case::condition::Condition;
use crate::triage::Prober;

const SAMPLE_SIZE: usize = 60;

/// The wider condition, with the shares of ordinary cases that fail.
pub struct Stretched {
    pub condition: Condition,
    rate_before: f64,
    rate_after: f64,
    /// Among the cases that only the wider condition has.
    rate_where_new: f64,
}

impl Stretched {
    /// Whether the bug is also common in the cases that were added. It would not be if the stray
    /// came from another bug.
    pub fn is_borne_out(&self) -> bool {
        const LEAST_RATE_WHERE_NEW: f64 = 0.1;
        const LEAST_SHARE_OF_RATE_KEPT: f64 = 0.5;
        self.rate_where_new >= LEAST_RATE_WHERE_NEW
            && self.rate_after >= LEAST_SHARE_OF_RATE_KEPT * self.rate_before
    }

    /// Hardly any passing cases were added. For a shrunk stray, that shows a rare form of the same bug,
    /// since it still has nearly all that the bug needs.
    pub fn is_slight(&self) -> bool {
        const LEAST_SHARE_OF_RATE_KEPT: f64 = 0.75;
        self.rate_before > 0.0 && self.rate_after >= LEAST_SHARE_OF_RATE_KEPT * self.rate_before
    }
}

impl Learner {
    /// `anchors` are failing cases inside `condition`, and `stray` is a failing one outside it.
    pub fn stretch(
        &mut self,
        prober: &mut Prober,
        condition: &Condition,
        anchors: &[Vec<Case>],
        stray: &[Case],
        effort: Effort,
    ) -> Result<Stretched> {
        let rate_before =
            self.sample(prober, anchors, &|case| condition.holds(case), SAMPLE_SIZE)?;
        let all_anchors = [anchors, &[stray.to_vec()]].concat();
        let wider = self.learn(prober, &all_anchors, effort)?;
        let is_new = |case: &Case| wider.holds(case) && !condition.holds(case);
        let rate_where_new = self.sample(prober, &[stray.to_vec()], &is_new, SAMPLE_SIZE)?;
        let rate_after =
            self.sample(prober, &all_anchors, &|case| wider.holds(case), SAMPLE_SIZE)?;
        Ok(Stretched {
            condition: wider,
            rate_before,
            rate_after,
            rate_where_new,
        })
    }
}
