//! Counts and timings that add up, so that one type serves a job's last moments and a whole run.
//! Every part has a bounded size.

use super::Coverage;
use super::ranges::Ranges;
use crate::oracle::{Precisions, Verdict};
use crate::target::{Counts, Outcome};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The timeline covers the start of a run.
pub const MAX_SPANS: usize = 4000;
pub const MAX_COSTS: usize = 4096;
const MAX_REASONS: usize = 20;
const MAX_KERNELS: usize = 200;
const MAX_THROUGHPUT_BINS: usize = 120;
const FIRST_BIN_SECONDS: f64 = 0.25;
/// Far beyond any run. It keeps a damaged journal from overflowing the shift.
const MAX_DOUBLINGS: u8 = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Fwd,
    Bwd,
    Wu,
    /// A whole layer, or a training step.
    All,
    Start,
    Generate,
    Check,
    Shrink,
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fwd => "fwd",
            Self::Bwd => "bwd",
            Self::Wu => "wu",
            Self::All => "all",
            Self::Start => "start",
            Self::Generate => "generate",
            Self::Check => "check",
            Self::Shrink => "shrink",
        }
    }

    pub fn is_target(self) -> bool {
        matches!(self, Self::Fwd | Self::Bwd | Self::Wu | Self::All)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(
    from = "(usize, Step, u64, u64, u64)",
    into = "(usize, Step, u64, u64, u64)"
)]
pub struct Span {
    pub job: usize,
    pub step: Step,
    pub seed: u64,
    /// In seconds from the start of the run, and stored in nanoseconds.
    pub start: f64,
    pub end: f64,
}

impl From<(usize, Step, u64, u64, u64)> for Span {
    fn from((job, step, seed, start, length): (usize, Step, u64, u64, u64)) -> Self {
        Self {
            job,
            step,
            seed,
            start: start as f64 / 1e9,
            end: start.saturating_add(length) as f64 / 1e9,
        }
    }
}

impl From<Span> for (usize, Step, u64, u64, u64) {
    fn from(span: Span) -> Self {
        (
            span.job,
            span.step,
            span.seed,
            (span.start * 1e9).round() as u64,
            ((span.end - span.start) * 1e9).round() as u64,
        )
    }
}

/// Means over a job's last few cases.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Averages {
    pub wait_seconds: f64,
    pub target_seconds: f64,
}

/// Cases finished per bin. The bins double in width as the run goes on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Throughput {
    doublings: u8,
    bins: BTreeMap<u64, u64>,
}

impl Throughput {
    pub fn bin_seconds(&self) -> f64 {
        FIRST_BIN_SECONDS * (1u64 << self.doublings.min(MAX_DOUBLINGS)) as f64
    }

    pub fn add(&mut self, seconds: f64, cases: u64) {
        while seconds >= self.bin_seconds() * MAX_THROUGHPUT_BINS as f64
            && self.doublings < MAX_DOUBLINGS
        {
            self.double();
        }
        let index = ((seconds / self.bin_seconds()) as u64).min(MAX_THROUGHPUT_BINS as u64);
        let bin = self.bins.entry(index).or_default();
        *bin = bin.saturating_add(cases);
    }

    fn double(&mut self) {
        self.doublings += 1;
        for (bin, cases) in std::mem::take(&mut self.bins) {
            *self.bins.entry(bin / 2).or_default() += cases;
        }
    }

    fn absorb(&mut self, other: &Self) {
        while self.doublings < other.doublings.min(MAX_DOUBLINGS) {
            self.double();
        }
        for (&bin, &cases) in &other.bins {
            self.add(bin as f64 * other.bin_seconds(), cases);
        }
    }

    pub fn counts(&self) -> Vec<u64> {
        let end = self.bins.keys().next_back().map_or(0, |last| last + 1);
        (0..end)
            .map(|bin| self.bins.get(&bin).copied().unwrap_or(0))
            .collect()
    }
}

/// What came of one layer of a model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LayerOutcome {
    pub result: LayerResult,
    pub kernels: Vec<String>,
    /// Why it was unsupported, or the type that it ran as.
    pub note: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LayerResult {
    Passed,
    Weak,
    Failed,
    Unsupported,
}

impl From<&Outcome> for LayerOutcome {
    fn from(outcome: &Outcome) -> Self {
        let note = outcome.substitution.clone();
        let (result, note) = match &outcome.verdict {
            Verdict::Pass { weak: false } => (LayerResult::Passed, note),
            Verdict::Pass { weak: true } => (LayerResult::Weak, note),
            Verdict::Failed(_) => (LayerResult::Failed, note),
            Verdict::Unsupported(reason) => (LayerResult::Unsupported, Some(reason.clone())),
        };
        Self {
            result,
            kernels: outcome.kernels.clone(),
            note,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Positions within the shard, whatever their verdict.
    pub done: Ranges,
    pub passed: u64,
    /// Of those passed.
    pub weak: u64,
    pub unsupported: u64,
    /// Of those unsupported.
    pub over_limit: u64,
    pub failed: u64,
    /// Seeds that were passed over, and are not among the cases.
    pub skipped: u64,
    /// Cases that had guard pages.
    pub guarded: u64,
    /// Calls in which a shipped adapter's own code failed.
    pub adapter_faults: u64,
    /// Cases that failed in a batch, and passed alone.
    pub failed_only_together: u64,
    /// The end of the positions that were started, if the time limit cut one short.
    pub cut_at: u64,
    pub reasons: BTreeMap<String, u64>,
    pub kernels: BTreeMap<String, u64>,
    /// The cases of each type that ran as another.
    pub substitutions: BTreeMap<String, u64>,
    /// By name. Only in a run of a model, whose size bounds it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub layers: BTreeMap<String, LayerOutcome>,
    pub rules_applied: BTreeSet<String>,
    pub coverage: Coverage,
    pub calls: Counts,
    #[serde(skip_serializing_if = "Precisions::is_empty")]
    pub precisions: Precisions,
    /// The run's own clock, which stands still while it is stopped.
    pub seconds: f64,
    pub target_seconds: f64,
    /// Making data and checking, which may overlap the target's time.
    pub harness_seconds: f64,
    /// The jobs' wall time, less first starts and triage.
    pub case_seconds: f64,
    pub start_seconds: f64,
    pub triage_seconds: f64,
    /// The wall time of each of the first cases, in microseconds.
    pub costs: Vec<u64>,
    pub spans: Vec<Span>,
    pub throughput: Throughput,
    pub averages: BTreeMap<usize, Averages>,
}

/// Names beyond the first `most` are counted together.
fn count_under(counts: &mut BTreeMap<String, u64>, most: usize, name: &str, count: u64) {
    let has_room = counts.len() < most || counts.contains_key(name);
    let name = if has_room { name } else { "other" };
    let total = counts.entry(name.into()).or_default();
    *total = total.saturating_add(count);
}

impl Progress {
    pub fn cases(&self) -> u64 {
        self.passed
            .saturating_add(self.unsupported)
            .saturating_add(self.failed)
    }

    pub fn count_reason(&mut self, reason: &str, count: u64) {
        count_under(&mut self.reasons, MAX_REASONS, reason, count);
    }

    pub fn count_kernel(&mut self, kernel: &str, count: u64) {
        count_under(&mut self.kernels, MAX_KERNELS, kernel, count);
    }

    pub fn count_substitution(&mut self, substitution: &str, count: u64) {
        count_under(&mut self.substitutions, MAX_REASONS, substitution, count);
    }

    pub fn absorb(&mut self, other: &Self) {
        self.done.absorb(&other.done);
        for (count, more) in [
            (&mut self.passed, other.passed),
            (&mut self.weak, other.weak),
            (&mut self.unsupported, other.unsupported),
            (&mut self.over_limit, other.over_limit),
            (&mut self.failed, other.failed),
            (&mut self.skipped, other.skipped),
            (&mut self.guarded, other.guarded),
            (&mut self.adapter_faults, other.adapter_faults),
            (&mut self.failed_only_together, other.failed_only_together),
        ] {
            *count = count.saturating_add(more);
        }
        self.cut_at = self.cut_at.max(other.cut_at);
        for (reason, &count) in &other.reasons {
            self.count_reason(reason, count);
        }
        for (kernel, &count) in &other.kernels {
            self.count_kernel(kernel, count);
        }
        for (substitution, &count) in &other.substitutions {
            self.count_substitution(substitution, count);
        }
        self.rules_applied
            .extend(other.rules_applied.iter().cloned());
        self.layers.extend(other.layers.clone());
        self.coverage.absorb(&other.coverage);
        self.calls.absorb(&other.calls);
        self.precisions.absorb(&other.precisions);
        self.seconds = self.seconds.max(other.seconds);
        self.start_seconds = self.start_seconds.max(other.start_seconds);
        self.target_seconds += other.target_seconds;
        self.harness_seconds += other.harness_seconds;
        self.case_seconds += other.case_seconds;
        self.triage_seconds += other.triage_seconds;
        let room = MAX_COSTS.saturating_sub(self.costs.len());
        self.costs.extend(other.costs.iter().take(room));
        self.spans.extend(&other.spans);
        if self.spans.len() > MAX_SPANS {
            self.spans
                .sort_by(|first, second| first.start.total_cmp(&second.start));
            self.spans.truncate(MAX_SPANS);
        }
        self.throughput.absorb(&other.throughput);
        self.averages.extend(&other.averages);
    }

    /// The mean over the jobs.
    pub fn mean_averages(&self) -> Averages {
        let mean = |pick: fn(&Averages) -> f64| {
            self.averages
                .values()
                .map(pick)
                .fold(0.0, |sum, value| sum + value)
                / self.averages.len().max(1) as f64
        };
        Averages {
            wait_seconds: mean(|job| job.wait_seconds),
            target_seconds: mean(|job| job.target_seconds),
        }
    }
}
