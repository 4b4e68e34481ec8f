//! Pure functions from a run's records to text.

mod coverage;
pub mod html;
pub mod junit;
mod layers;
pub mod markdown;
mod notes;
pub mod predictions;
mod summary;
pub mod terminal;
pub mod timeline;
mod untested;

pub use layers::ModelSummary;
pub use summary::{FindingSummary, KnownSummary, Summary};

use crate::base::text;

/// Three significant digits in a fitting unit.
pub fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        _ if seconds < 1e-3 => (seconds * 1e6, "µs"),
        _ if seconds < 1.0 => (seconds * 1e3, "ms"),
        _ if seconds < 120.0 => (seconds, "s"),
        _ if seconds < 7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    let decimals = if value >= 100.0 || value == 0.0 {
        0
    } else if value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {unit}")
}

fn totals(summary: &Summary) -> String {
    let Summary {
        passed,
        weak,
        unsupported,
        failed,
        ..
    } = summary;
    let cases = text::count(summary.cases, "case");
    let skipped = match summary.skipped {
        0 => String::new(),
        count => format!("; {} skipped", text::count(count, "seed")),
    };
    format!(
        "{cases} in {}: {passed} passed ({weak} weak), {unsupported} unsupported, {failed} failed{skipped}",
        duration(summary.seconds)
    )
}

fn origin(finding: &FindingSummary) -> String {
    match finding.count {
        0 => "with no seed of its own".into(),
        count => format!("{}, seed {}", text::count(count, "failure"), finding.seed),
    }
}

/// The commands that reproduce a finding, from within the run's directory.
fn commands(finding: &FindingSummary) -> String {
    let replay = format!("convfuzz replay findings/{}", finding.id);
    match &finding.command {
        Some(command) => format!("{command}\n{replay}"),
        None => replay,
    }
}

fn headline(summary: &Summary) -> String {
    match summary.new_findings() {
        0 if summary.models.iter().any(|it| it.failure().is_some()) => {
            "the whole model fails".into()
        }
        0 if !summary.unused_rules.is_empty() => "a rule applied to no case".into(),
        0 if !summary.gone.is_empty() => "less was tested than before".into(),
        0 if summary.unaccounted > 0 => "failures without a finding".into(),
        0 if !summary.problems.is_empty() => "incomplete".into(),
        0 => "no new findings".into(),
        count => text::count(count, "new finding"),
    }
}

/// A Markdown table with aligned columns. The cells are already escaped.
fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
            .max(3)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |cells: &[String]| {
        cells
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("| {cell:<width$} "))
            .collect::<String>()
            + "|\n"
    };
    let rule: Vec<String> = widths.iter().map(|&width| "-".repeat(width)).collect();
    let mut lines: Vec<String> = rows.iter().map(|row| line(row)).collect();
    lines.insert(lines.len().min(1), line(&rule));
    lines.concat()
}

/// A model's layers as a table, with `escape` applied to each cell.
fn layer_table(model: &ModelSummary, escape: fn(&str) -> String) -> String {
    let mut rows = vec![ModelSummary::COLUMNS.map(String::from).to_vec()];
    for layer in &model.layers {
        rows.push(layer.cells().iter().map(|cell| escape(cell)).collect());
    }
    table(&rows)
}
