//! `report.html`: one file, with no scripts and nothing to fetch.

mod charts;

use super::coverage::Grid;
use super::{commands, duration, headline, notes, origin, totals};
use crate::base::text;
use crate::format::commands_showing;
use crate::report::{FindingSummary, ModelSummary, Summary};
use crate::store::Record;
use maud::{DOCTYPE, Markup, PreEscaped, html};

const STYLE: &str = include_str!("style.css");
const MAX_SHOWN_CHARACTERS: usize = 20_000;

/// A finding's script: its name and its text.
pub type Script = (String, String);

/// `scripts` goes with `summary.findings`.
pub fn render(summary: &Summary, record: &Record, scripts: &[Script]) -> String {
    let tone = if summary.has_failed() {
        "bad"
    } else if summary.problems.is_empty() {
        "good"
    } else {
        "warn"
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "convfuzz on " (summary.target) ": " (headline(summary)) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "convfuzz on " (summary.target) ": " span.(tone) { (headline(summary)) } }
                p { (totals(summary)) "." br; span.faint { (about(summary, record)) } }
                h2 #findings { "Findings" }
                (overview(&summary.findings))
                (list(&notes::all_but_untested(summary)))
                @for (entry, script) in summary.findings.iter().zip(scripts) {
                    (finding(entry, script))
                }
                @for model in &summary.models { (layers(model)) }
                h2 #precision { "Precision" }
                (list_or(&notes::precision(summary), "No result on real data was large enough to measure."))
                h2 #kernels { "Cases per kernel" }
                (list_or(&notes::kernels(summary), "The target does not name its kernels."))
                h2 #not-tested { "Not tested" }
                (list_or(&notes::not_tested(summary), "The target declares everything, and refused nothing."))
                (drawings(summary, record))
            }
        }
    };
    text::printable(&page.into_string()) + "\n"
}

fn about(summary: &Summary, record: &Record) -> String {
    let jobs = text::count(record.jobs, "job");
    let (cpu, started) = (&record.info.setting.machine.cpu, &record.info.started);
    format!(
        "Seed {}, {jobs}, on {cpu}. Started {started}.",
        summary.seed
    )
}

fn drawings(summary: &Summary, record: &Record) -> Markup {
    let progress = &record.ledger.progress;
    let (throughput, averages) = (&progress.throughput, &summary.moving_averages);
    let grid = Grid::new(record);
    let never = grid.never_tried();
    html! {
        h2 #throughput { "Throughput" }
        .scroll { (charts::throughput(throughput.counts(), throughput.bin_seconds(), summary.seconds)) }
        h2 #coverage { "Coverage" }
        p { (grid.sentence()) " Stronger blue is more cases, red was never tried, and hatched cannot occur." }
        .scroll { (charts::heat_map(&grid)) }
        @if !never.is_empty() {
            (details(&(text::count(never.len(), "pair") + " never tried"), &never.join("\n")))
        }
        h2 #timeline { "Timeline" }
        p {
            "The target took " (duration(summary.target_seconds))
            " and triage " (duration(summary.triage_seconds))
            ". Over each job's last " (averages.window) " cases, it waited " (duration(averages.means.wait_seconds))
            " between cases and the target took " (duration(averages.means.target_seconds)) "."
        }
        .scroll { (charts::timeline(&progress.spans, record.jobs)) }
    }
}

fn list(notes: &[String]) -> Markup {
    html! { ul { @for note in notes { li { (note) } } } }
}

fn list_or(notes: &[String], if_empty: &str) -> Markup {
    html! { @if notes.is_empty() { p { (if_empty) } } @else { (list(notes)) } }
}

fn overview(findings: &[FindingSummary]) -> Markup {
    if findings.is_empty() {
        return html! { p { "None." } };
    }
    html! {
        .scroll { table.overview {
            thead { tr {
                @for title in ["Finding", "Status", "Symptom", "Failures", "Trigger"] { th { (title) } }
            } }
            tbody {
                @for entry in findings {
                    tr.(entry.status()) {
                        td { a href={ "#" (entry.id) } { (entry.id) } }
                        td { (entry.status()) }
                        td { (text::excerpt(&entry.finding.failure.symptom.to_string(), 100)) }
                        td { (entry.count) }
                        td { (entry.trigger) }
                    }
                }
            }
        } }
    }
}

fn layers(model: &ModelSummary) -> Markup {
    html! {
        h2 { (model.name) }
        .scroll { table.overview {
            thead { tr { @for title in ModelSummary::COLUMNS { th { (title) } } } }
            tbody {
                @for layer in &model.layers {
                    tr.new[layer.result == "failed"] { @for cell in layer.cells() { td { (cell) } } }
                }
            }
        } }
        (list(&model.notes()))
    }
}

fn pre(text: &str) -> Markup {
    html! { pre { (text::excerpt(text, MAX_SHOWN_CHARACTERS)) } }
}

fn details(title: &str, text: &str) -> Markup {
    html! { details { summary { (title) } (pre(text)) } }
}

fn finding(entry: &FindingSummary, (script_name, script): &Script) -> Markup {
    let failure = &entry.finding.failure;
    let cases: Vec<String> = failure.cases.iter().map(|case| case.with_cost()).collect();
    let elsewhere = commands_showing(entry.case, |case| entry.finding.trigger.covers(case));
    html! {
        article.(entry.status()) #(entry.id) {
            h3 { (entry.kind.name()) " " (entry.id) " " span.faint { (entry.status()) ", " (origin(entry)) } }
            dl {
                @if let Some(reason) = entry.reason {
                    dt { "Accepted" } dd { (reason) }
                }
                dt { "Trigger" } dd { (entry.trigger) }
                @if !entry.layers.is_empty() {
                    dt { "Layers" } dd { (entry.layers.join(", ")) }
                }
                @if let Some(in_model) = &entry.in_model {
                    dt { "In the model" } dd { (in_model.why) }
                }
                dt { "Case" } dd { (pre(&cases.join("\n"))) }
                dt { "Symptom" } dd { (pre(entry.message)) }
                @if !failure.kernels.is_empty() {
                    dt { "Kernel" } dd { (failure.kernels.join(", ")) }
                }
                @if !failure.stack.is_empty() {
                    dt { "Stack" } dd { (pre(&failure.stack.join("\n"))) }
                }
                @if let Some(mismatch) = &failure.mismatch {
                    dt { "Where" } dd { (mismatch.location()) (charts::picture(mismatch)) }
                }
                dt { "Reproduce" } dd { (pre(&commands(entry))) (details(script_name, script)) }
                @if !elsewhere.is_empty() {
                    dt { "Elsewhere" } dd { (details("The same convolution in other tools", &elsewhere.join("\n"))) }
                }
                @if !failure.log.trim().is_empty() {
                    dt { "Log" } dd { (details("The target's output", &failure.log)) }
                }
            }
        }
    }
}
