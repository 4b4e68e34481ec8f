//! The page's drawings.

use crate::campaign::{Span, Step};
use crate::case::tags::Tag;
use crate::oracle::Mismatch;
use crate::report::coverage::Grid;
use crate::report::{duration, timeline};

const WIDTH: f64 = 960.0;
const MARGIN: f64 = 64.0;
/// More would be thinner than a pixel.
const SPANS_PER_JOB: usize = 240;
const MAX_JOBS: usize = 64;
/// In the order of the timeline's legend.
const STEPS: [Step; 8] = [
    Step::Fwd,
    Step::Bwd,
    Step::Wu,
    Step::All,
    Step::Start,
    Step::Generate,
    Step::Check,
    Step::Shrink,
];

fn rect(class: &str, [x, y, width, height]: [f64; 4], title: &str) -> String {
    let title = if title.is_empty() {
        String::new()
    } else {
        format!("<title>{title}</title>")
    };
    format!(
        r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}">{title}</rect>"#
    )
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}

fn chart(height: f64, description: &str, body: &str) -> String {
    format!(
        r#"<svg class="chart" viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{description}">{body}</svg>"#
    )
}

fn time_axis(y: f64, seconds: f64) -> String {
    let mut labels = String::new();
    for (part, anchor) in [(0.0, "start"), (0.5, "middle"), (1.0, "end")] {
        let x = MARGIN + part * (WIDTH - MARGIN);
        labels += &label(x, y, anchor, &duration(part * seconds));
    }
    labels
}

pub fn picture(mismatch: &Mismatch) -> String {
    let columns = mismatch.picture.first().map_or(1, String::len).max(1) as f64;
    let size = (640.0 / columns)
        .min(160.0 / mismatch.picture.len().max(1) as f64)
        .clamp(6.0, 20.0)
        .floor();
    let mut cells = String::new();
    for (row, marks) in mismatch.picture.iter().enumerate() {
        for (column, mark) in marks.chars().enumerate() {
            let class = if mark == '#' { "wrong" } else { "right" };
            let x = column as f64 * size;
            let y = row as f64 * size;
            cells += &rect(class, [x, y, size - 1.0, size - 1.0], "");
        }
    }
    let width = columns * size;
    let height = mismatch.picture.len() as f64 * size;
    format!(
        r#"<svg class="picture" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" aria-label="Where the result is wrong">{cells}</svg><span class="faint">Shape {:?}: the first two axes run down and the spatial ones across. Red is wrong.</span>"#,
        mismatch.shape
    )
}

pub fn throughput(counts: Vec<u64>, bin_seconds: f64, seconds: f64) -> String {
    const HEIGHT: f64 = 140.0;
    /// Room for the highest label.
    const TOP: f64 = 10.0;
    // The run ended within the last bin.
    let length =
        |bin: usize| (seconds - bin as f64 * bin_seconds).clamp(bin_seconds / 100.0, bin_seconds);
    let rates: Vec<f64> = counts
        .iter()
        .enumerate()
        .map(|(bin, &count)| count as f64 / length(bin))
        .collect();
    let peak = rates.iter().copied().fold(1.0, f64::max);
    let scale = (WIDTH - MARGIN) / seconds.max(1e-3);
    let mut body = String::new();
    for part in [0.0, 0.5, 1.0] {
        let y = TOP + HEIGHT * (1.0 - part);
        let rate = format!("{:.0}/s", peak * part);
        body += &format!(r#"<line x1="{MARGIN}" x2="{WIDTH}" y1="{y}" y2="{y}"/>"#);
        body += &label(MARGIN - 6.0, y + 4.0, "end", &rate);
    }
    for (bin, rate) in rates.iter().enumerate() {
        let start = bin as f64 * bin_seconds;
        let left = MARGIN + start * scale;
        let width = (length(bin) * scale - 1.0).max(1.0);
        let height = HEIGHT * rate / peak;
        let title = format!("{rate:.0} cases/s at {}", duration(start));
        body += &rect(
            "tried",
            [left, TOP + HEIGHT - height, width, height],
            &title,
        );
    }
    body += &time_axis(HEIGHT + 26.0, seconds);
    chart(HEIGHT + 32.0, "Cases per second over time", &body)
}

pub fn heat_map(grid: &Grid) -> String {
    let most = grid
        .tags
        .iter()
        .filter_map(|&tag| grid.count(tag, tag))
        .max()
        .unwrap_or(0);
    let cell = |row: Tag, column: Tag| {
        let pair = format!("{} + {}", column.name(), row.name());
        match grid.count(row, column) {
            None => r#"<td class="impossible"></td>"#.to_owned(),
            Some(0) => format!(r#"<td class="never" title="{pair}: never tried"></td>"#),
            Some(count) => format!(
                r#"<td class="tried" style="--heat:{:.0}%" title="{pair}: {count}"></td>"#,
                12.0 + 88.0 * (count as f64).ln() / (most.max(2) as f64).ln()
            ),
        }
    };
    let mut rows = String::new();
    let mut names = String::new();
    for (index, &row) in grid.tags.iter().enumerate() {
        let columns = &grid.tags[..=index];
        let cells: String = columns.iter().map(|&column| cell(row, column)).collect();
        rows += &format!("<tr><th>{}</th>{cells}</tr>\n", row.name());
        names += &format!("<th>{}</th>", row.name());
    }
    format!("<table><tbody>\n{rows}</tbody><tfoot><tr><th></th>{names}</tr></tfoot></table>")
}

/// The colour and the name of each step that the spans have, below `bottom`.
fn legend(spans: &[&Span], bottom: f64) -> String {
    let mut legend = String::new();
    let mut left = MARGIN;
    for step in STEPS {
        if spans.iter().any(|span| span.step == step) {
            legend += &rect(step.name(), [left, bottom + 24.0, 12.0, 12.0], "");
            legend += &label(left + 16.0, bottom + 34.0, "start", step.name());
            left += 90.0;
        }
    }
    legend
}

pub fn timeline(spans: &[Span], jobs: usize) -> String {
    const ROW: f64 = 24.0;
    let from = timeline::all_started(spans, jobs);
    let jobs = jobs.min(MAX_JOBS);
    let mut shown: Vec<&Span> = spans
        .iter()
        .filter(|span| span.end > from && span.job < jobs)
        .collect();
    shown.sort_by(|one, other| one.start.total_cmp(&other.start));
    let cut = shown.get(SPANS_PER_JOB * jobs).map(|span| span.start);
    let Some(to) = cut
        .or(shown.iter().map(|span| span.end).reduce(f64::max))
        .filter(|&to| to > from)
    else {
        return "<p>No case was run.</p>".into();
    };
    let x = |time: f64| MARGIN + (time.clamp(from, to) - from) / (to - from) * (WIDTH - MARGIN);
    shown.retain(|span| span.start < to);
    let mut body = String::new();
    for span in &shown {
        let left = x(span.start);
        let top = span.job as f64 * ROW;
        let width = (x(span.end) - left).max(0.4);
        let length = duration(span.end - span.start);
        let title = format!("{}: {length}", timeline::label(span));
        body += &rect(span.step.name(), [left, top, width, ROW - 4.0], &title);
    }
    for job in 0..jobs {
        let y = job as f64 * ROW + 14.0;
        body += &label(MARGIN - 6.0, y, "end", &format!("job {job}"));
    }
    let bottom = jobs as f64 * ROW;
    let origin = format!("from {} into the run", duration(from));
    body += &legend(&shown, bottom);
    body += &label(WIDTH, bottom + 34.0, "end", &origin);
    body += &time_axis(bottom + 12.0, to - from);
    chart(
        bottom + 42.0,
        "What each job did at the start of the run",
        &body,
    )
}
