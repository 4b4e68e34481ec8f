//! Turns a job's outcomes into timings: totals, moving averages and spans of the timeline.

use crate::case::{Case, Pass};
use crate::store::progress::{Averages, MAX_COSTS, MAX_SPANS, Progress, Span, Step};
use crate::target::Outcome;
use std::collections::VecDeque;

pub struct Stopwatch {
    job: usize,
    window: usize,
    recent: VecDeque<Averages>,
    /// When the last case or the last triage ended.
    last_end: f64,
    last_span_end: f64,
    cases: usize,
    spans: usize,
}

impl Stopwatch {
    pub fn new(job: usize, window: usize, now: f64) -> Self {
        Self {
            job,
            window,
            recent: VecDeque::new(),
            last_end: now,
            last_span_end: 0.0,
            cases: 0,
            spans: 0,
        }
    }

    pub fn case_ended(
        &mut self,
        now: f64,
        seed: u64,
        case: &Case,
        outcome: &Outcome,
        progress: &mut Progress,
    ) {
        let wall = now - self.last_end;
        self.last_end = now;
        let mut restart = 0.0;
        if let Some(seconds) = outcome.start_seconds {
            self.recent.clear();
            if self.cases == 0 {
                progress.start_seconds = seconds;
                self.span(Step::Start, seed, now - wall, seconds, progress);
            } else {
                restart = seconds.min(wall);
            }
        }
        if self.recent.len() == self.window {
            self.recent.pop_front();
        }
        let wait_seconds = (wall - restart - outcome.target_seconds).max(0.0);
        self.recent.push_back(Averages {
            wait_seconds,
            target_seconds: outcome.target_seconds,
        });

        self.cases += 1;
        if self.cases <= MAX_COSTS {
            progress.costs.push((wall * 1e6) as u64);
        }
        progress.case_seconds += wall;
        progress.target_seconds += outcome.target_seconds;
        progress.harness_seconds += outcome.generate_seconds + outcome.check_seconds;
        progress.throughput.add(now, 1);

        let step = match case.pass {
            _ if case.all_passes => Step::All,
            Pass::Fwd => Step::Fwd,
            Pass::BwdData => Step::Bwd,
            Pass::BwdWeights | Pass::BwdBias => Step::Wu,
            Pass::Training => Step::All,
        };
        // Work that overlapped the target's is left out, so that a job does one thing at a time.
        let check = outcome.check_seconds.min(wait_seconds);
        let generate = outcome.generate_seconds.min(wait_seconds - check);
        let restarted = now - wall + restart;
        let generated = restarted + generate;
        self.span(Step::Start, seed, restarted, restart, progress);
        self.span(Step::Generate, seed, generated, generate, progress);
        self.span(step, seed, now - check, outcome.target_seconds, progress);
        self.span(Step::Check, seed, now, check, progress);
    }

    pub fn triage_ended(&mut self, now: f64, seed: u64, seconds: f64, progress: &mut Progress) {
        self.last_end = now;
        progress.triage_seconds += seconds;
        self.span(Step::Shrink, seed, now, seconds, progress);
    }

    fn span(&mut self, step: Step, seed: u64, end: f64, seconds: f64, progress: &mut Progress) {
        if self.spans < MAX_SPANS && seconds > 0.0 {
            let start = self.last_span_end.max(end - seconds);
            self.last_span_end = start + seconds;
            self.spans += 1;
            progress.spans.push(Span {
                job: self.job,
                step,
                seed,
                start,
                end: self.last_span_end,
            });
        }
    }

    pub fn averages(&self) -> Option<Averages> {
        let mean = |pick: fn(&Averages) -> f64| {
            self.recent.iter().map(pick).sum::<f64>() / self.recent.len() as f64
        };
        (!self.recent.is_empty()).then(|| Averages {
            wait_seconds: mean(|case| case.wait_seconds),
            target_seconds: mean(|case| case.target_seconds),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::Axis;

    #[test]
    fn averages_cover_the_window_and_restart_with_a_new_worker() {
        let (mut stopwatch, mut progress, case) = (
            Stopwatch::new(0, 2, 0.0),
            Progress::default(),
            Case::new(vec![Axis::new(1, 1)]),
        );
        let mut after = |now: f64, target_seconds: f64, start_seconds: Option<f64>| {
            stopwatch.case_ended(
                now,
                0,
                &case,
                &Outcome {
                    target_seconds,
                    start_seconds,
                    ..Outcome::default()
                },
                &mut progress,
            );
            stopwatch
                .averages()
                .map(|averages| (averages.wait_seconds, averages.target_seconds))
        };
        assert_eq!(after(10.0, 9.0, None), Some((1.0, 9.0)));
        assert_eq!(after(14.0, 1.0, None), Some((2.0, 5.0)));
        assert_eq!(after(18.0, 3.0, None), Some((2.0, 2.0)));
        assert_eq!(after(30.0, 7.0, Some(4.0)), Some((1.0, 7.0)));
    }
}
