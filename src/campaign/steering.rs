//! Chooses the seeds that a run with only a time limit skips. A seed's case never changes.
//!
//! It skips most of the cases that an understood bug would fail, and some of those that would reach
//! a kernel that has had more than its share.

use crate::base::hash;
use crate::case::Case;
use crate::case::tags::{Role, Tag, Tags};
use crate::oracle::Verdict;
use crate::sample::Trial;
use crate::target::Outcome;
use crate::triage::Claim;
use std::collections::HashMap;

/// The share of the cases inside an understood bug that still run, in case another bug is there.
const KEPT_INSIDE_A_BUG: f64 = 1.0 / 16.0;
/// A trigger is believed once this many cases inside it have run, and this share of them has failed.
const LEAST_RUNS_INSIDE: u32 = 8;
const LEAST_FAILING_SHARE: f64 = 0.7;
/// The commonest kernel keeps at least this share of its cases.
const LEAST_KEPT: f64 = 0.25;
const LEAST_RUNS_OF_A_KIND: u32 = 4;
const MAX_KERNELS: usize = 1000;

/// With the pass, the type and the rank, what libraries choose a kernel by.
const DECISIVE: &[Tag] = &[
    Tag::Transposed,
    Tag::Groups,
    Tag::Depthwise,
    Tag::Pointwise,
    Tag::Dilation,
    Tag::Batch,
    Tag::ManyInChannels,
    Tag::ChannelsLast,
    Tag::Quantized,
];

fn kind_of(case: &Case) -> Tags {
    let decisive = DECISIVE.iter().copied();
    let roles = [Role::Pass, Role::Dtype, Role::Rank];
    let others = Tag::ALL.iter().filter(|tag| roles.contains(&tag.role()));
    let tags = decisive.chain(others.copied());
    tags.filter(|tag| tag.holds(case)).collect()
}

#[derive(Default)]
struct Record {
    runs: u32,
    failures: u32,
}

#[derive(Default)]
pub struct Steering {
    /// With no names for kernels, whether cases are dear enough to choose for variety.
    seeks_variety: bool,
    claims: Vec<Claim>,
    /// By the claim's id.
    inside: HashMap<String, Record>,
    runs_by_kernel: HashMap<String, u32>,
    runs: u32,
    /// How often each kind of case has reached each kernel.
    kinds: HashMap<Tags, HashMap<String, u32>>,
}

impl Steering {
    pub fn new(seeks_variety: bool) -> Self {
        Self {
            seeks_variety,
            ..Self::default()
        }
    }

    /// The bugs that are worth drawing around.
    pub fn avoid(&mut self, claims: Vec<Claim>) {
        self.claims = claims;
    }

    pub fn learn(&mut self, trial: &Trial, outcome: &Outcome) {
        let case = &trial.cases[0];
        let failure = match &outcome.verdict {
            Verdict::Unsupported(_) => return,
            Verdict::Pass { .. } => None,
            Verdict::Failed(failure) => Some(failure),
        };
        for claim in &self.claims {
            if claim.trigger.covers(case) {
                let record = self.inside.entry(claim.id.clone()).or_default();
                record.runs += 1;
                record.failures += u32::from(failure.is_some_and(|it| claim.has_family_of(it)));
            }
        }
        let kernel = match outcome.kernels.as_slice() {
            [] if self.seeks_variety => kind_of(case).names().join(" "),
            [] => return,
            names => format!("{} {} {}", case.pass, case.dtype, names.join(" ")),
        };
        if self.runs_by_kernel.len() < MAX_KERNELS || self.runs_by_kernel.contains_key(&kernel) {
            self.runs += 1;
            *self.runs_by_kernel.entry(kernel.clone()).or_default() += 1;
            let reached = self.kinds.entry(kind_of(case)).or_default();
            *reached.entry(kernel).or_default() += 1;
        }
    }

    pub fn skips(&self, trial: &Trial) -> bool {
        let case = &trial.cases[0];
        let kept = if self.is_inside_a_bug(case) {
            KEPT_INSIDE_A_BUG
        } else {
            self.share_for_rarity(case)
        };
        hash::mix(trial.seed) as f64 / u64::MAX as f64 > kept
    }

    fn is_inside_a_bug(&self, case: &Case) -> bool {
        let is_believed = |record: &Record| {
            record.runs >= LEAST_RUNS_INSIDE
                && f64::from(record.failures) >= LEAST_FAILING_SHARE * f64::from(record.runs)
        };
        self.claims.iter().any(|claim| {
            self.inside.get(&claim.id).is_some_and(is_believed) && claim.trigger.covers(case)
        })
    }

    /// 1 if such a case has ever reached a kernel that has had less than an even share.
    fn share_for_rarity(&self, case: &Case) -> f64 {
        let reached = (!self.kinds.is_empty())
            .then(|| self.kinds.get(&kind_of(case)))
            .flatten();
        let Some(reached) =
            reached.filter(|reached| reached.values().sum::<u32>() >= LEAST_RUNS_OF_A_KIND)
        else {
            return 1.0;
        };
        let even_share = f64::from(self.runs) / self.runs_by_kernel.len() as f64;
        let rarest = reached
            .keys()
            .map(|kernel| self.runs_by_kernel[kernel])
            .min();
        (even_share / f64::from(rarest.unwrap_or(1))).clamp(LEAST_KEPT, 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::Axis;
    use crate::case::condition::Condition;
    use crate::oracle::{Failure, FailureKind};

    fn trial(seed: u64, groups: i64) -> Trial {
        let case = Case {
            groups,
            ..Case::new(vec![Axis::new(3, 2)])
        };
        Trial {
            seed,
            name: None,
            cases: vec![case],
        }
    }

    fn skipped_of_1000(steering: &Steering, groups: i64) -> usize {
        (0..1000)
            .filter(|&seed| steering.skips(&trial(seed, groups)))
            .count()
    }

    fn passed(kernel: &str) -> Outcome {
        Outcome {
            verdict: Verdict::Pass { weak: false },
            kernels: vec![kernel.into()],
            ..Outcome::default()
        }
    }

    #[test]
    fn a_common_kernel_gives_way_to_a_rare_one() {
        let mut steering = Steering::default();
        for seed in 0..100 {
            let (groups, kernel) = if seed < 5 { (2, "rare") } else { (1, "common") };
            steering.learn(&trial(seed, groups), &passed(kernel));
        }
        assert!((400..550).contains(&skipped_of_1000(&steering, 1)));
        assert_eq!(skipped_of_1000(&steering, 2), 0);
    }

    #[test]
    fn a_trigger_is_avoided_only_while_its_cases_fail() {
        let failure = Failure::new(FailureKind::Crash, "", &trial(0, 2).cases[0]);
        let mut steering = Steering::default();
        steering.avoid(vec![Claim {
            id: "a".into(),
            symptoms: vec![failure.symptom()],
            trigger: Condition::of_tags(&[Tag::Groups]).into(),
            needs_history: false,
        }]);
        let failed = Outcome {
            verdict: failure.into(),
            ..Outcome::default()
        };
        (0..10).for_each(|seed| steering.learn(&trial(seed, 2), &failed));
        assert!((900..980).contains(&skipped_of_1000(&steering, 2)));
        assert_eq!(skipped_of_1000(&steering, 1), 0);
        (0..10).for_each(|seed| steering.learn(&trial(seed, 2), &passed("only")));
        assert_eq!(skipped_of_1000(&steering, 2), 0);
    }
}
