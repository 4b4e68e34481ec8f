//! What each job did when, as a Markdown table.

use super::{duration, table};
use crate::store::Span;

const MAX_ROWS: usize = 256;
/// Keeps a step above zero.
const MIN_STEP_SECONDS: f64 = 1e-7;
/// A span that covers less of a step than this only touches it, give or take rounding.
const LEAST_OVERLAP: f64 = 1e-6;

pub struct Window {
    pub columns: usize,
    /// By default a case takes about two steps.
    pub step_seconds: Option<f64>,
    pub with_harness: bool,
}

pub fn label(span: &Span) -> String {
    if span.step.is_target() {
        format!("{}_{}", span.step.name(), span.seed)
    } else {
        span.step.name().into()
    }
}

/// The time by which every job had begun, if the spans reach that far, so that no row is blank.
pub fn all_started(spans: &[Span], jobs: usize) -> f64 {
    let first = |job: usize| {
        spans
            .iter()
            .filter(|span| span.job == job && span.step.is_target())
            .map(|span| span.start)
            .reduce(f64::min)
    };
    let last_end = |job: usize| {
        spans
            .iter()
            .filter(|span| span.job == job)
            .map(|span| span.end)
            .reduce(f64::max)
    };
    let starts: Vec<f64> = (0..jobs.min(MAX_ROWS)).filter_map(first).collect();
    let earliest = starts.iter().copied().reduce(f64::min).unwrap_or(0.0);
    let latest = starts.iter().copied().fold(0.0, f64::max);
    if (0..jobs.min(MAX_ROWS))
        .filter_map(last_end)
        .all(|end| end > latest)
    {
        latest
    } else {
        earliest
    }
}

/// The times that the columns stand for, in seconds.
struct Scale {
    origin: f64,
    step: f64,
}

impl Scale {
    /// `None` if no case was run.
    fn fit(spans: &[Span], jobs: usize, window: &Window) -> Option<Self> {
        let cases = || spans.iter().filter(|span| span.step.is_target());
        let mut lengths: Vec<f64> = cases().map(|span| span.end - span.start).collect();
        lengths.sort_by(f64::total_cmp);
        let typical = *lengths.get(lengths.len() / 2)?;
        let mut begun = all_started(spans, jobs);
        let is_short = lengths.len() <= window.columns * jobs;
        if is_short {
            begun = all_started(spans, 1).min(begun);
        }
        // Costs vary widely, and one long case must not fill every column.
        let mut ends: Vec<f64> = cases()
            .map(|span| span.end)
            .filter(|&end| end > begun)
            .collect();
        ends.sort_by(f64::total_cmp);
        let fitting = ends
            .get(window.columns / 2 * jobs)
            .map_or(0.0, |end| (end - begun) / window.columns as f64);
        let step = window
            .step_seconds
            .unwrap_or(typical.max(fitting))
            .max(MIN_STEP_SECONDS);
        // Back far enough to show how the jobs started.
        let origin = if window.with_harness {
            (begun - 2.0 * step).max(0.0)
        } else {
            begun
        };
        Some(Self { origin, step })
    }

    /// The label of the span that covers most of a column. Empty if none covers any.
    fn cell(&self, spans: &[&Span], column: usize) -> String {
        let from = self.origin + column as f64 * self.step;
        let to = self.origin + (column + 1) as f64 * self.step;
        let overlap = |span: &Span| span.end.min(to) - span.start.max(from);
        spans
            .iter()
            .filter(|span| overlap(span) > self.step * LEAST_OVERLAP)
            .max_by(|one, other| overlap(one).total_cmp(&overlap(other)))
            .map_or(String::new(), |span| label(span))
    }
}

pub fn render(spans: &[Span], jobs: usize, window: &Window) -> String {
    let Some(scale) = Scale::fit(spans, jobs, window) else {
        return "No case was run, so there is no timeline.\n".into();
    };
    let Scale { origin, step } = scale;
    let shown: Vec<&Span> = spans
        .iter()
        .filter(|span| window.with_harness || span.step.is_target())
        .collect();
    let end = shown.iter().map(|span| span.end).fold(origin, f64::max);
    let steps_to_end = ((end - origin) / step).ceil().max(1.0) as usize;
    let columns = window.columns.min(steps_to_end);

    let mut header = vec!["job".to_owned()];
    header.extend((0..columns).map(|column| column.to_string()));
    let mut rows = vec![header];
    let mut busy = 0;
    for job in 0..jobs.min(MAX_ROWS) {
        let own: Vec<&Span> = shown
            .iter()
            .copied()
            .filter(|span| span.job == job)
            .collect();
        let mut row = vec![job.to_string()];
        for column in 0..columns {
            let cell = scale.cell(&own, column);
            if !cell.is_empty() {
                busy += 1;
            }
            row.push(cell);
        }
        rows.push(row);
    }
    let idle = columns * (rows.len() - 1) - busy;
    let share = 100.0 * busy as f64 / (busy + idle).max(1) as f64;
    format!(
        "{}\nIdle: {idle} steps. Busy: {busy} steps ({share:.0}%). A step is {}, from {} into the run.\n",
        table(&rows),
        duration(step),
        duration(origin)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Step;

    #[test]
    fn cells_name_the_pass_and_the_seed_and_idle_ones_are_empty() {
        let span = |job, step, seed, start, end| Span {
            job,
            step,
            seed,
            start,
            end,
        };
        let spans = [
            span(0, Step::Fwd, 412, 0.0, 2.0),
            span(1, Step::Bwd, 413, 0.0, 1.0),
            span(1, Step::Check, 413, 1.0, 2.0),
            span(1, Step::Wu, 414, 2.0, 3.0),
        ];
        let rendered = |with_harness| {
            render(
                &spans,
                2,
                &Window {
                    columns: 9,
                    step_seconds: None,
                    with_harness,
                },
            )
            .replace(' ', "")
        };
        assert!(
            rendered(false)
                .contains("|0|fwd_412|fwd_412||\n|1|bwd_413||wu_414|\n\nIdle:2steps.Busy:4steps")
        );
        assert!(rendered(true).contains("|1|bwd_413|check|wu_414|\n\nIdle:1steps.Busy:5steps"));
    }
}
