//! What a run prints.

use super::{FindingSummary, Summary, duration, headline, layer_table, notes, origin, totals};
use crate::base::{shell, text};
use crate::campaign::{Activity, Task};
use crate::store::{Ledger, RunDirectory};
use std::path::Path;

/// The progress line has room for this many.
const MAX_ACTIVITIES: usize = 2;
/// Of a trial, the last this many cases are shown.
const MAX_CASES: usize = 4;
const MAX_FRAMES: usize = 3;
const MAX_KERNELS: usize = 6;

fn activity(activity: &Activity) -> String {
    let seconds = activity.since.elapsed().as_secs();
    match activity.task {
        Task::Starting => format!("starting the target for {seconds} s"),
        Task::Running { seed } => format!("waiting on seed {seed} for {seconds} s"),
        Task::Examining { seed } => format!("shrinking seed {seed} for {seconds} s"),
    }
}

pub fn progress(ledger: &Ledger, activities: &[Activity], planned: Option<u64>) -> String {
    let progress = &ledger.progress;
    let averages = progress.mean_averages();
    let rate = progress.cases() as f64 / progress.seconds.max(1e-3);
    let decimals = if rate >= 10.0 { 0 } else { 2 };
    let findings = ledger.catalog.findings().iter();
    let new_findings = findings.filter(|finding| finding.accepted.is_none());
    let mut parts = vec![format!(
        "{}{} cases, {rate:.decimals$}/s, {} failed, {}",
        progress.cases(),
        planned.map_or(String::new(), |planned| format!("/{planned}")),
        progress.failed,
        text::count(new_findings.count(), "finding"),
    )];
    parts.extend(activities.iter().take(MAX_ACTIVITIES).map(activity));
    parts.push(format!(
        "wait {}, target {}",
        duration(averages.wait_seconds),
        duration(averages.target_seconds),
    ));
    parts.join("; ")
}

/// The lines that describe one finding, less how to reproduce it.
pub fn finding(entry: &FindingSummary) -> String {
    let mut lines = vec![format!(
        "{} {} ({}, {})",
        entry.id,
        entry.kind.name(),
        entry.status(),
        origin(entry)
    )];
    let failure = &entry.finding.failure;
    let first_shown = failure.cases.len().saturating_sub(MAX_CASES);
    for case in &failure.cases[first_shown..] {
        lines.push(format!("  case:      {}", case.with_cost()));
    }
    lines.push(format!(
        "  symptom:   {}",
        text::excerpt(&entry.message.replace('\n', " "), 700)
    ));
    if let Some(mismatch) = &failure.mismatch
        && !mismatch.places.is_empty()
    {
        lines.push(format!("  where:     {}", text::list(&mismatch.places)));
    }
    if !entry.kernels.is_empty() {
        lines.push(format!("  kernel:    {}", entry.kernels.join(", ")));
    }
    let stack = &failure.stack;
    if !stack.is_empty() {
        let frames = stack[..stack.len().min(MAX_FRAMES)].join(" < ");
        lines.push(format!("  stack:     {}", text::excerpt(&frames, 300)));
    }
    lines.push(format!("  trigger:   {}", entry.trigger));
    if !entry.layers.is_empty() {
        lines.push(format!(
            "  layers:    {}",
            text::excerpt(&entry.layers.join(", "), 1000)
        ));
    }
    if let Some(in_model) = &entry.in_model {
        lines.push(format!("  in model:  {}", in_model.why));
    }
    if let Some(reason) = entry.reason {
        lines.push(format!("  accepted:  {reason}"));
    }
    text::printable(&lines.join("\n"))
}

pub fn summary(summary: &Summary, directory: &Path, program: &str) -> String {
    let mut lines = Vec::new();
    for model in &summary.models {
        let table = layer_table(model, |cell| cell.replace('\n', " "));
        lines.push(format!("\n{}\n{}", model.name, table.trim_end()));
        lines.extend(model.notes());
    }
    for entry in &summary.findings {
        lines.push(format!("\n{}", finding(entry)));
        if let Some(command) = &entry.command {
            lines.push(format!("  reproduce: {command}"));
        }
        let path = RunDirectory::finding_path(directory, entry.id);
        lines.push(format!(
            "  replay:    {}",
            shell::join(&[program, "replay", &path.to_string_lossy()])
        ));
    }
    if !lines.is_empty() {
        lines.push(String::new());
    }
    lines.extend(notes::all_but_untested(summary));
    let not_tested = notes::not_tested(summary);
    if !not_tested.is_empty() {
        lines.push("not tested:".into());
        lines.extend(not_tested.iter().map(|note| format!("  {note}")));
    }
    if !summary.precision.is_empty() {
        lines.push(format!(
            "precision: {}",
            notes::precision(summary).join(", ")
        ));
    }
    let kernels = notes::kernels(summary);
    if !kernels.is_empty() {
        let more = match kernels.len().saturating_sub(MAX_KERNELS) {
            0 => String::new(),
            count => format!(", and {count} more"),
        };
        let shown = &kernels[..kernels.len().min(MAX_KERNELS)];
        lines.push(format!("cases per kernel: {}{more}", shown.join(", ")));
    }
    lines.push(totals(summary));
    lines.push(format!(
        "{}; see {}",
        headline(summary),
        directory.join("report.html").display()
    ));
    text::printable(&lines.join("\n"))
}
