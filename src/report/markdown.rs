//! `report.md`, sized for a CI job summary.

use super::{
    FindingSummary, Summary, commands, coverage, headline, layer_table, notes, table, terminal,
    totals,
};
use crate::base::markup::{code_block, markdown};
use crate::store::Record;

/// GitHub cuts a job summary off at 1 MiB.
const MAX_DETAILED_FINDINGS: usize = 50;

fn bullets(notes: &[String]) -> String {
    notes
        .iter()
        .map(|note| format!("- {}\n", markdown(note.trim_start())))
        .collect()
}

fn overview(findings: &[FindingSummary]) -> String {
    let header = ["Finding", "Status", "Kind", "Failures", "Trigger"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for entry in findings {
        rows.push(vec![
            entry.id.into(),
            entry.status().into(),
            format!("`{}`", entry.kind.name()),
            entry.count.to_string(),
            markdown(&entry.trigger),
        ]);
    }
    table(&rows)
}

pub fn render(summary: &Summary, record: &Record) -> String {
    let mut text = format!(
        "## convfuzz on {}: {}\n\n{}. Seed {}.\n\n",
        markdown(&summary.target),
        headline(summary),
        totals(summary),
        summary.seed
    );
    text += &bullets(&notes::all_but_untested(summary));
    let shown = &summary.findings[..summary.findings.len().min(MAX_DETAILED_FINDINGS)];
    if !shown.is_empty() {
        text += &format!("\n{}", overview(shown));
    }
    for entry in shown.iter().filter(|entry| entry.new) {
        text += &format!(
            "\n### {}\n\n{}\n{}",
            entry.id,
            code_block(&terminal::finding(entry)),
            code_block(&commands(entry))
        );
    }
    if summary.findings.len() > shown.len() {
        text += &format!(
            "\n{} more findings are in `summary.json`.\n",
            summary.findings.len() - shown.len()
        );
    }
    for model in &summary.models {
        text += &format!(
            "\n### {}\n\n{}\n{}",
            markdown(model.name),
            layer_table(model, markdown),
            bullets(&model.notes())
        );
    }
    if !summary.precision.is_empty() {
        text += &format!("\n### Precision\n\n{}", bullets(&notes::precision(summary)));
    }
    if !summary.kernels.is_empty() {
        text += &format!(
            "\n### Cases per kernel\n\n{}",
            bullets(&notes::kernels(summary))
        );
    }
    let not_tested = notes::not_tested(summary);
    if !not_tested.is_empty() {
        text += &format!("\n### Not tested\n\n{}", bullets(&not_tested));
    }
    text + &format!("\n{}\n", coverage::Grid::new(record).sentence())
}
