//! Chooses the seeds that a run with only a time limit skips. A seed's case never changes.
//!
//! It skips most of the cases that an understood bug would fail, and some of those that would reach
//! a kernel that has had more than its share of the time.

use crate::base::hash;
use crate::case::Case;
use crate::case::tags::{Role, Tag, Tags};
use crate::oracle::Verdict;
use crate::sample::Trial;
use crate::target::Outcome;
use crate::triage::{Finding, Forms, Trigger};
use std::collections::HashMap;
use std::sync::LazyLock;

/// The share of the cases inside an understood bug that still run, in case another bug is there.
const KEPT_INSIDE_A_BUG: f64 = 1.0 / 16.0;
/// A trigger is believed once this many cases inside it have run, and this share of them has failed.
const LEAST_RUNS_INSIDE: u32 = 8;
const LEAST_FAILING_SHARE: f64 = 0.7;
/// The commonest kernel keeps at least this share of its cases.
const LEAST_KEPT: f64 = 0.1;
/// What a case costs besides the target's time, and a floor for targets that report none.
const OVERHEAD_SECONDS: f64 = 2e-4;
const MAX_KERNELS: usize = 1000;

/// What libraries choose a kernel by, in steps from coarse to fine.
static DECISIVE: LazyLock<[Tags; 5]> = LazyLock::new(|| {
    [
        Tags::with_roles(&[Role::Dtype]),
        Tags::new(&[
            Tag::Transposed,
            Tag::Groups,
            Tag::Pointwise,
            Tag::Stride,
            Tag::Batch,
        ]),
        Tags::with_roles(&[Role::Pass, Role::Rank]),
        Tags::new(&[
            Tag::Depthwise,
            Tag::Dilation,
            Tag::ChannelsLast,
            Tag::Quantized,
        ]),
        Tags::new(&[
            Tag::LargeBatch,
            Tag::ManyInChannels,
            Tag::ManyOutChannels,
            Tag::LargeKernel,
            Tag::WidePadding,
            Tag::SingleOutput,
        ]),
    ]
});

/// The kinds that a case is of, each within the one before. The step tells equal sets of tags apart.
fn kinds_of(case: &Case) -> [(usize, Tags); 5] {
    let mut kind = Tags::default();
    std::array::from_fn(|step| {
        kind = kind
            | DECISIVE[step]
                .iter()
                .filter(|tag| tag.holds(case))
                .collect();
        (step, kind)
    })
}

/// A bug that is worth drawing around, and what became of the cases inside it.
struct Bug {
    id: String,
    trigger: Trigger,
    forms: Forms,
    runs: u32,
    failures: u32,
}

#[derive(Default)]
pub struct Steering {
    /// With no names for kernels, whether cases are dear enough to choose for variety.
    seeks_variety: bool,
    bugs: Vec<Bug>,
    seconds_by_kernel: HashMap<String, f64>,
    seconds: f64,
    /// How often each kind of case has reached each kernel.
    kinds: HashMap<(usize, Tags), HashMap<String, u32>>,
}

impl Steering {
    pub fn new(seeks_variety: bool) -> Self {
        Self {
            seeks_variety,
            ..Self::default()
        }
    }

    /// A known bug's cases are worth their time, unless each costs a process.
    pub fn avoid(&mut self, findings: &[Finding]) {
        for finding in findings {
            let is_dear = finding.accepted.is_none() || finding.failure.kind().is_fatal();
            let is_present = |bug: &Bug| bug.id == finding.id && bug.trigger == finding.trigger;
            let is_understood = finding.is_minimal && !finding.needs_history();
            if is_dear && is_understood && !self.bugs.iter().any(is_present) {
                self.bugs.push(Bug {
                    id: finding.id.clone(),
                    trigger: finding.trigger.clone(),
                    forms: finding.forms.clone(),
                    runs: 0,
                    failures: 0,
                });
            }
        }
    }

    pub fn learn(&mut self, trial: &Trial, outcome: &Outcome) {
        let case = &trial.cases[0];
        if matches!(outcome.verdict, Verdict::Unsupported(_)) {
            return;
        }
        for bug in self.bugs.iter_mut().filter(|bug| bug.trigger.covers(case)) {
            let mut failures = outcome.verdict.failures().iter();
            bug.runs += 1;
            bug.failures += u32::from(failures.any(|failure| bug.forms.include(failure)));
        }
        let kernel = match outcome.kernels.as_slice() {
            [] if self.seeks_variety => kinds_of(case)[1].1.names().join(" "),
            [] => return,
            names => format!("{} {}", case.pass, names.join(" ")),
        };
        let kernels = &mut self.seconds_by_kernel;
        if kernels.len() < MAX_KERNELS || kernels.contains_key(&kernel) {
            let seconds = outcome.target_seconds + OVERHEAD_SECONDS;
            self.seconds += seconds;
            *kernels.entry(kernel.clone()).or_default() += seconds;
            for kind in kinds_of(case) {
                let reached = self.kinds.entry(kind).or_default();
                *reached.entry(kernel.clone()).or_default() += 1;
            }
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
        self.bugs.iter().any(|bug| {
            bug.runs >= LEAST_RUNS_INSIDE
                && f64::from(bug.failures) >= LEAST_FAILING_SHARE * f64::from(bug.runs)
                && bug.trigger.covers(case)
        })
    }

    /// How likely such a case is to reach a kernel that has had too little, from where its kind has gone.
    fn share_for_rarity(&self, case: &Case) -> f64 {
        let kinds = kinds_of(case);
        // A kind that has never run may reach a kernel that nothing has.
        if !kinds.iter().all(|kind| self.kinds.contains_key(kind)) {
            return 1.0;
        }
        let even_share = self.seconds / self.seconds_by_kernel.len() as f64;
        let mut share = 1.0;
        for reached in kinds.iter().map(|kind| &self.kinds[kind]) {
            // The wider kind counts as one run, which decides for a kind that is hardly known.
            let (mut worth, mut runs) = (share, 1.0);
            for (kernel, &count) in reached {
                // The square lets the shares even out, where the ratio alone would only narrow the gap.
                let lack = (even_share / self.seconds_by_kernel[kernel]).min(1.0);
                worth += f64::from(count) * lack * lack;
                runs += f64::from(count);
            }
            share = worth / runs;
        }
        share.max(LEAST_KEPT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::Axis;
    use crate::case::condition::Condition;
    use crate::oracle::{Failure, Symptom};

    fn trial(seed: u64, groups: i64) -> Trial {
        let case = Case {
            groups,
            ..Case::new(vec![Axis::new(3, 2)])
        };
        Trial {
            seed,
            name: None,
            cases: vec![case],
            leaves_data_open: false,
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
        assert!((660..770).contains(&skipped_of_1000(&steering, 1)));
        assert!(skipped_of_1000(&steering, 2) < 20);
        let mut unseen = trial(0, 1);
        unseen.cases[0].batch = 2;
        assert!((0..100).all(|seed| !steering.skips(&Trial {
            seed,
            ..unseen.clone()
        })));
    }

    #[test]
    fn a_trigger_is_avoided_only_while_its_cases_fail() {
        let failure = Failure::new(Symptom::Timeout, "", &trial(0, 2).cases[0]);
        let mut steering = Steering::default();
        steering.avoid(&[Finding {
            trigger: Condition::of_tags(&[Tag::Groups]).into(),
            is_minimal: true,
            ..Finding::unexamined(0, &failure)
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
