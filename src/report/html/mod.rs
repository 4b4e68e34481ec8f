//! `report.html`: one file, with no scripts and nothing to fetch.

mod charts;

use super::coverage::Grid;
use super::{commands, duration, headline, notes, origin, totals};
use crate::base::markup::escape;
use crate::base::text;
use crate::campaign::{FindingSummary, Record, Summary};
use crate::format::commands_showing;

const STYLE: &str = include_str!("style.css");
const MAX_SHOWN_CHARACTERS: usize = 20_000;

/// A finding's script: its name and its text.
pub type Script = (String, String);

/// `scripts` goes with `summary.findings`.
pub fn render(summary: &Summary, record: &Record, scripts: &[Script]) -> String {
    let progress = &record.ledger.progress;
    let machine = &record.info.setting.machine;
    let tone = if summary.has_failed() {
        "bad"
    } else if summary.problems.is_empty() {
        "good"
    } else {
        "warn"
    };
    let target = escape(&summary.target);
    let headline = headline(summary);
    let about = format!(
        "Seed {}, {}, on {}. Started {}.",
        summary.seed,
        text::count(record.jobs, "job"),
        machine.cpu,
        record.info.started
    );
    let not_tested = list_or(
        &notes::not_tested(summary),
        "The target declares everything, and refused nothing.",
    );
    let precision = list_or(
        &notes::precision(summary),
        "No result on real data was large enough to measure.",
    );
    let kernels = list_or(
        &notes::kernels(summary),
        "The target does not name its kernels.",
    );
    let findings: String = summary
        .findings
        .iter()
        .zip(scripts)
        .map(|(entry, script)| finding(entry, script))
        .collect();
    let grid = Grid::new(record);
    let never = grid.never_tried();
    let never = if never.is_empty() {
        String::new()
    } else {
        details(
            &format!("{} never tried", text::count(never.len(), "pair")),
            &never.join("\n"),
        )
    };
    let time = format!(
        "The target took {} and triage {}. Over each job's last {} cases, it waited {} between cases and the target took {}.",
        duration(summary.target_seconds),
        duration(summary.triage_seconds),
        summary.moving_averages.window,
        duration(summary.moving_averages.means.wait_seconds),
        duration(summary.moving_averages.means.target_seconds),
    );
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>convfuzz on {target}: {headline}</title>
<style>{STYLE}</style>
</head>
<body>
<h1>convfuzz on {target}: <span class="{tone}">{headline}</span></h1>
<p>{totals}.<br><span class="faint">{about}</span></p>
<h2 id="findings">Findings</h2>
{overview}
{notes}
{findings}
<h2 id="precision">Precision</h2>
{precision}
<h2 id="kernels">Cases per kernel</h2>
{kernels}
<h2 id="not-tested">Not tested</h2>
{not_tested}
<h2 id="throughput">Throughput</h2>
<div class="scroll">{throughput}</div>
<h2 id="coverage">Coverage</h2>
<p>{coverage} Stronger blue is more cases, red was never tried, and hatched cannot occur.</p>
<div class="scroll">{heat_map}</div>
{never}
<h2 id="timeline">Timeline</h2>
<p>{time}</p>
<div class="scroll">{timeline}</div>
</body>
</html>
"#,
        totals = totals(summary),
        about = escape(&about),
        overview = overview(&summary.findings),
        notes = list(&notes::all_but_untested(summary)),
        throughput = charts::throughput(
            progress.throughput.counts(),
            progress.throughput.bin_seconds(),
            summary.seconds
        ),
        coverage = grid.sentence(),
        heat_map = charts::heat_map(&grid),
        timeline = charts::timeline(&progress.spans, record.jobs),
    )
}

fn list(notes: &[String]) -> String {
    let items: String = notes
        .iter()
        .map(|note| format!("<li>{}</li>", escape(note)))
        .collect();
    format!("<ul>{items}</ul>")
}

fn list_or(notes: &[String], if_empty: &str) -> String {
    if notes.is_empty() {
        format!("<p>{if_empty}</p>")
    } else {
        list(notes)
    }
}

fn overview(findings: &[FindingSummary]) -> String {
    if findings.is_empty() {
        return "<p>None.</p>".into();
    }
    let row = |finding: &FindingSummary| {
        let (id, status) = (finding.id, finding.status());
        format!(
            "<tr class=\"{status}\"><td><a href=\"#{id}\">{id}</a></td><td>{status}</td><td>{}</td><td>{}</td><td>{}</td></tr>\n",
            escape(&text::excerpt(
                &finding.finding.failure.symptom().to_string(),
                100
            )),
            finding.count,
            escape(&finding.trigger)
        )
    };
    let header: String = ["Finding", "Status", "Symptom", "Failures", "Trigger"]
        .map(|title| format!("<th>{title}</th>"))
        .concat();
    format!(
        "<div class=\"scroll\"><table class=\"overview\"><thead><tr>{header}</tr></thead><tbody>\n{}</tbody></table></div>",
        findings.iter().map(row).collect::<String>()
    )
}

fn pre(text: &str) -> String {
    format!(
        "<pre>{}</pre>",
        escape(&text::excerpt(text, MAX_SHOWN_CHARACTERS))
    )
}

fn details(title: &str, text: &str) -> String {
    format!(
        "<details><summary>{}</summary>{}</details>",
        escape(title),
        pre(text)
    )
}

fn finding(entry: &FindingSummary, (script_name, script): &Script) -> String {
    let failure = &entry.finding.failure;
    let cases: Vec<String> = failure.cases.iter().map(|case| case.with_cost()).collect();
    let elsewhere = commands_showing(entry.case, |case| entry.finding.trigger.covers(case));
    let mut rows = String::new();
    let mut row = |name: &str, html: String| rows += &format!("<dt>{name}</dt><dd>{html}</dd>\n");
    if let Some(reason) = entry.reason {
        row("Accepted", escape(reason));
    }
    row("Trigger", escape(&entry.trigger));
    if !entry.layers.is_empty() {
        row("Layers", escape(&entry.layers.join(", ")));
    }
    row("Case", pre(&cases.join("\n")));
    row("Symptom", pre(entry.message));
    if !failure.kernels.is_empty() {
        row("Kernel", escape(&failure.kernels.join(", ")));
    }
    if !failure.stack.is_empty() {
        row("Stack", pre(&failure.stack.join("\n")));
    }
    if let Some(mismatch) = &failure.mismatch {
        let location = escape(&mismatch.location());
        row("Where", location + &charts::picture(mismatch));
    }
    let reproduce = pre(&commands(entry)) + &details(script_name, script);
    row("Reproduce", reproduce);
    if !elsewhere.is_empty() {
        let title = "The same convolution in other tools";
        row("Elsewhere", details(title, &elsewhere.join("\n")));
    }
    if !failure.log.trim().is_empty() {
        row("Log", details("The target's output", &failure.log));
    }
    let (id, status) = (entry.id, entry.status());
    format!(
        "<article class=\"{status}\" id=\"{id}\">\n<h3>{} {id} <span class=\"faint\">{status}, {}</span></h3>\n<dl>\n{rows}</dl>\n</article>\n",
        entry.kind.name(),
        escape(&origin(entry))
    )
}
