//! Predicts how long other campaigns would take, from the costs of a recorded one.

use crate::base::error::{Result, reject};
use crate::sample::shard::{give_to_least_loaded, split_by_cost};
use crate::store::{Record, Span, Step};

/// Longer campaigns are simulated in blocks of consecutive cases.
const MAX_BLOCKS: u64 = 20_000;
/// With many workers there are more blocks than that, so that their loads can even out.
const BLOCKS_PER_WORKER: u64 = 16;
/// However many workers there are.
const BLOCK_CEILING: u64 = 1 << 20;
pub const MAX_SHARDS: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Strategy {
    /// Every job gets the same number of cases up front
    Even,
    /// Every job gets the same cost up front
    Cost,
    /// Each job takes the next case when it is free
    Queue,
}

impl Strategy {
    pub const ALL: [Self; 3] = [Self::Even, Self::Cost, Self::Queue];

    pub fn name(self) -> &'static str {
        match self {
            Self::Even => "even",
            Self::Cost => "cost",
            Self::Queue => "queue",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub cases: u64,
    pub shards: u64,
    /// On each shard.
    pub jobs: u64,
}

pub struct Prediction {
    pub layout: Layout,
    pub strategy: Strategy,
    pub seconds: f64,
    /// Over one job on one shard.
    pub speedup: f64,
}

pub struct Model {
    /// Running totals of the sampled costs in nanoseconds, for a job with the machine to itself.
    totals: Vec<u64>,
    start_seconds: f64,
    triage_seconds: f64,
    /// The cores that one job keeps busy: up to two, where checking overlaps the target.
    cores_per_job: f64,
    cores: f64,
}

impl Model {
    pub fn new(record: &Record, cores: Option<usize>) -> Result<Self> {
        let progress = &record.ledger.progress;
        let sampled: f64 = progress.costs.iter().map(|&cost| cost as f64).sum();
        let timed = progress.cases().saturating_sub(progress.over_limit);
        if sampled <= 0.0 || timed == 0 || progress.case_seconds <= 0.0 {
            reject!("the run has no timed cases to plan from");
        }
        let recorded_cores = record.info.setting.machine.cores.max(1) as f64;
        let cores_per_job = ((progress.target_seconds + progress.harness_seconds)
            / progress.case_seconds)
            .clamp(1.0, 2.0);
        let recorded_slowdown = (record.info.jobs as f64 * cores_per_job / recorded_cores).max(1.0);
        // The sample gives the spread of the costs, and the whole run their mean.
        let mean_nanoseconds = 1e9 * progress.case_seconds / timed as f64;
        let sampled_mean = sampled / progress.costs.len() as f64;
        let scale = mean_nanoseconds / sampled_mean / recorded_slowdown;
        let mut totals = vec![0];
        let mut total = 0u64;
        for &cost in &progress.costs {
            total = total.saturating_add((cost as f64 * scale) as u64);
            totals.push(total);
        }
        Ok(Self {
            totals,
            start_seconds: progress.start_seconds,
            triage_seconds: progress.triage_seconds / record.directories.len() as f64,
            cores_per_job,
            cores: cores.map_or(recorded_cores, |cores| cores as f64),
        })
    }

    /// The cost of the first `cases`, going round the sample as often as it takes.
    fn cost_before(&self, cases: u64) -> u128 {
        let sample = self.totals.len() as u64 - 1;
        u128::from(cases / sample) * u128::from(self.totals[sample as usize])
            + u128::from(self.totals[(cases % sample) as usize])
    }

    /// Who runs what and when. `seed` counts cases from the first.
    pub fn schedule(&self, layout: Layout, strategy: Strategy) -> Vec<Span> {
        let workers = layout
            .shards
            .saturating_mul(layout.jobs)
            .min(layout.cases)
            .max(1);
        let most_blocks = workers
            .saturating_mul(BLOCKS_PER_WORKER)
            .clamp(MAX_BLOCKS, BLOCK_CEILING);
        let blocks = layout.cases.min(most_blocks);
        let first_case =
            |block: u64| (u128::from(block) * u128::from(layout.cases) / u128::from(blocks)) as u64;
        let mut costs = Vec::new();
        for block in 0..blocks {
            let cost =
                self.cost_before(first_case(block + 1)) - self.cost_before(first_case(block));
            costs.push(u64::try_from(cost).unwrap_or(u64::MAX));
        }
        let workers = workers.min(blocks) as usize;
        let assignment = match strategy {
            Strategy::Even => (0..costs.len())
                .map(|block| block * workers / costs.len())
                .collect(),
            Strategy::Cost => split_by_cost(&costs, workers),
            Strategy::Queue => give_to_least_loaded(&costs, 0..costs.len(), workers),
        };
        let slowdown = (layout.jobs as f64 * self.cores_per_job / self.cores).max(1.0);
        let start_slowdown = (layout.jobs as f64 / self.cores).max(1.0);
        let mut clocks = vec![self.start_seconds * start_slowdown; workers];
        let mut spans = Vec::new();
        for (block, job) in assignment.into_iter().enumerate() {
            let start = clocks[job];
            clocks[job] += costs[block] as f64 / 1e9 * slowdown;
            spans.push(Span {
                job,
                step: Step::All,
                seed: first_case(block as u64),
                start,
                end: clocks[job],
            });
        }
        spans
    }

    fn seconds(&self, layout: Layout, strategy: Strategy) -> f64 {
        let spans = self.schedule(layout, strategy);
        let last_end = spans.iter().map(|span| span.end).fold(0.0, f64::max);
        // Every shard meets the same bugs, and one of its jobs examines them.
        last_end + self.triage_seconds / layout.jobs as f64
    }

    pub fn predict(&self, layout: Layout, strategy: Strategy) -> Prediction {
        let seconds = self.seconds(layout, strategy);
        let one_job = Layout {
            shards: 1,
            jobs: 1,
            ..layout
        };
        let alone = self.seconds(one_job, strategy);
        Prediction {
            layout,
            strategy,
            seconds,
            speedup: alone / seconds,
        }
    }

    /// The fewest shards that finish in time, if any number does.
    pub fn shards_to_fit(&self, cases: u64, jobs: u64, limit_seconds: f64) -> Option<Prediction> {
        let layout = |shards| Layout {
            cases,
            shards,
            jobs,
        };
        let fits = |shards| self.seconds(layout(shards), Strategy::Queue) <= limit_seconds;
        let counts: Vec<u64> = (1..=MAX_SHARDS).collect();
        let first_fitting = counts.partition_point(|&shards| !fits(shards));
        let shards = *counts.get(first_fitting)?;
        Some(self.predict(layout(shards), Strategy::Queue))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Six cases of 1, 1, 1, 1, 1 and 5 seconds, after a start of 2.
    fn model(cores: f64) -> Model {
        let totals = [0, 1, 2, 3, 4, 5, 10]
            .map(|seconds| seconds * 1_000_000_000)
            .to_vec();
        Model {
            totals,
            start_seconds: 2.0,
            triage_seconds: 0.0,
            cores_per_job: 1.0,
            cores,
        }
    }

    #[test]
    fn the_strategies_differ_on_uneven_costs() {
        let seconds = Strategy::ALL.map(|strategy| {
            model(2.0)
                .predict(
                    Layout {
                        cases: 6,
                        shards: 1,
                        jobs: 2,
                    },
                    strategy,
                )
                .seconds
        });
        assert_eq!(seconds, [9.0, 7.0, 9.0]);
    }

    #[test]
    fn jobs_beyond_the_cores_gain_nothing() {
        let speedup = |jobs| {
            model(2.0)
                .predict(
                    Layout {
                        cases: 6_000_000,
                        shards: 1,
                        jobs,
                    },
                    Strategy::Queue,
                )
                .speedup
        };
        assert!((speedup(2) - 2.0).abs() < 0.01 && (speedup(8) - 2.0).abs() < 0.01);
    }

    #[test]
    fn it_finds_the_fewest_shards_that_fit() {
        assert_eq!(
            model(1.0)
                .shards_to_fit(600, 1, 300.0)
                .map(|prediction| prediction.layout.shards),
            Some(4)
        );
        assert!(model(1.0).shards_to_fit(600, 1, 6.0).is_none());
    }
}
