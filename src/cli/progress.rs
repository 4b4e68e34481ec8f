//! A bar on a terminal, and plain lines anywhere else.

use super::console;
use crate::base::text;
use crate::campaign::Activity;
use crate::report::terminal;
use crate::store::{Ledger, RunInfo};
use crate::triage::Finding;
use indicatif::{ProgressBar, ProgressStyle};
use std::time::{Duration, Instant};

/// Lines come further and further apart, so that a night's log stays short.
const FIRST_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
const BAR_STEPS: f64 = 1000.0;

pub struct Display<'a> {
    info: &'a RunInfo,
    bar: ProgressBar,
    printed: Instant,
    interval: Duration,
    latest: String,
}

impl<'a> Display<'a> {
    pub fn new(info: &'a RunInfo) -> Self {
        let style = ProgressStyle::with_template("{bar:16} {wide_msg}").expect("valid template");
        Self {
            info,
            bar: ProgressBar::new(BAR_STEPS as u64).with_style(style),
            printed: Instant::now(),
            interval: FIRST_INTERVAL,
            latest: String::new(),
        }
    }

    pub fn update(&mut self, ledger: &Ledger, activities: &[Activity]) {
        self.latest = terminal::progress(ledger, activities, self.info.planned);
        let by_cases = self.info.planned.map_or(0.0, |planned| {
            ledger.progress.cases() as f64 / planned.max(1) as f64
        });
        let by_time = self
            .info
            .selection
            .seconds
            .map_or(0.0, |limit| ledger.progress.seconds / limit);
        self.bar
            .set_position((by_cases.max(by_time).min(1.0) * BAR_STEPS) as u64);
        self.bar.set_message(self.latest.clone());
        if self.bar.is_hidden() && self.printed.elapsed() >= self.interval {
            console::note(&std::mem::take(&mut self.latest));
            self.printed = Instant::now();
            self.interval = (self.interval * 3 / 2).min(LONGEST_INTERVAL);
        }
    }

    pub fn found(&self, finding: &Finding) {
        let line = format!(
            "found {} {}: {}",
            finding.id,
            finding.failure.kind().name(),
            finding.failure.case()
        );
        self.bar.suspend(|| console::note(&text::printable(&line)));
    }
}

impl Drop for Display<'_> {
    fn drop(&mut self) {
        if self.bar.is_hidden() && !self.latest.is_empty() {
            console::note(&self.latest);
        }
        self.bar.finish_and_clear();
    }
}
