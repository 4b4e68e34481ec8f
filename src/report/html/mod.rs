//! `report.html`: one file, with no scripts and nothing to fetch.

mod charts;

use super::coverage::Grid;
use super::{duration, headline, notes, origin, totals};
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
    let (progress, machine) = (&record.ledger.progress, &record.info.setting.machine);
    let tone = if summary.has_failed() {
        "bad"
    } else if summary.problems.is_empty() {
        "good"
    } else {
        "warn"
    };
    let (target, headline) = (escape(&summary.target), headline(summary));
    let about = format!(
        "Seed {}, {}, on {}. Started {}.",
        summary.seed,
        text::count(record.jobs, "job"),
        machine.cpu,
        record.info.started
    );
    let not_tested = match notes::not_tested(summary).as_slice() {
        [] => "<p>The target declares everything, and refused nothing.</p>".into(),
        notes => list(notes),
    };
    let precision = match notes::precision(summary).as_slice() {
        [] => "<p>No result on real data was large enough to measure.</p>".into(),
        notes => list(notes),
    };
    let kernels = match notes::kernels(summary).as_slice() {
        [] => "<p>The target does not name its kernels.</p>".into(),
        notes => list(notes),
    };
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
    let commands: Vec<String> = entry
        .command
        .iter()
        .cloned()
        .chain([format!("convfuzz replay findings/{}", entry.id)])
        .collect();
    let elsewhere: Vec<String> =
        commands_showing(entry.case, |case| entry.finding.trigger.covers(case));
    let rows = [
        ("Accepted", entry.reason.map(escape)),
        ("Trigger", Some(escape(&entry.trigger))),
        (
            "Layers",
            (!entry.layers.is_empty()).then(|| escape(&entry.layers.join(", "))),
        ),
        ("Case", Some(pre(&cases.join("\n")))),
        ("Symptom", Some(pre(entry.message))),
        (
            "Kernel",
            (!failure.kernels.is_empty()).then(|| escape(&failure.kernels.join(", "))),
        ),
        (
            "Stack",
            (!failure.stack.is_empty()).then(|| pre(&failure.stack.join("\n"))),
        ),
        (
            "Where",
            failure
                .mismatch
                .as_ref()
                .map(|mismatch| escape(&mismatch.location()) + &charts::picture(mismatch)),
        ),
        (
            "Reproduce",
            Some(pre(&commands.join("\n")) + &details(script_name, script)),
        ),
        (
            "Elsewhere",
            (!elsewhere.is_empty())
                .then(|| details("The same convolution in other tools", &elsewhere.join("\n"))),
        ),
        (
            "Log",
            (!failure.log.trim().is_empty()).then(|| details("The target's output", &failure.log)),
        ),
    ];
    let rows: String = rows
        .into_iter()
        .filter_map(|(name, html)| Some(format!("<dt>{name}</dt><dd>{}</dd>\n", html?)))
        .collect();
    let (id, status) = (entry.id, entry.status());
    format!(
        "<article class=\"{status}\" id=\"{id}\">\n<h3>{} {id} <span class=\"faint\">{status}, {}</span></h3>\n<dl>\n{rows}</dl>\n</article>\n",
        entry.kind.name(),
        escape(&origin(entry))
    )
}
