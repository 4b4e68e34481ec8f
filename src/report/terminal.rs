//! What a run prints.

use super::{duration, headline, notes, origin, totals};
use crate::base::{shell, text};
use crate::campaign::{FindingSummary, Ledger, RunDirectory, Summary};
use std::path::Path;

pub fn progress(ledger: &Ledger, planned: Option<u64>) -> String {
    let (progress, averages) = (&ledger.progress, ledger.progress.mean_averages());
    format!(
        "{}{} cases, {:.0}/s, {} failed, {}; wait {}, target {}",
        progress.cases(),
        planned.map_or(String::new(), |planned| format!("/{planned}")),
        progress.cases() as f64 / progress.seconds.max(1e-3),
        progress.failed,
        text::count(ledger.findings().count(), "finding"),
        duration(averages.wait_seconds),
        duration(averages.target_seconds),
    )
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
    lines.extend(
        entry
            .finding
            .failure
            .cases
            .iter()
            .rev()
            .take(4)
            .rev()
            .map(|case| format!("  case:      {}", case.with_cost())),
    );
    lines.push(format!(
        "  symptom:   {}",
        text::excerpt(&entry.message.replace('\n', " "), 300)
    ));
    lines.extend(
        entry
            .finding
            .failure
            .mismatch
            .iter()
            .filter(|mismatch| !mismatch.places.is_empty())
            .map(|mismatch| format!("  where:     {}", text::list(&mismatch.places))),
    );
    lines.push(format!("  trigger:   {}", entry.trigger));
    if !entry.layers.is_empty() {
        lines.push(format!(
            "  layers:    {}",
            text::excerpt(&entry.layers.join(", "), 1000)
        ));
    }
    lines.extend(entry.reason.map(|reason| format!("  accepted:  {reason}")));
    text::printable(&lines.join("\n"))
}

pub fn summary(summary: &Summary, directory: &Path, program: &str) -> String {
    let mut lines = Vec::new();
    for entry in &summary.findings {
        lines.push(format!("\n{}", finding(entry)));
        lines.extend(
            entry
                .command
                .iter()
                .map(|command| format!("  reproduce: {command}")),
        );
        let path = RunDirectory::finding_path(directory, entry.id);
        lines.push(format!(
            "  replay:    {}",
            shell::join(&[program, "replay", &path.to_string_lossy()])
        ));
    }
    lines.extend((!lines.is_empty()).then(String::new));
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
    lines.push(totals(summary));
    lines.push(format!(
        "{}; see {}",
        headline(summary),
        directory.join("report.html").display()
    ));
    text::printable(&lines.join("\n"))
}
