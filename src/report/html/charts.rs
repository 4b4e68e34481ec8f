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

fn time_axis(y: f64, from: f64, to: f64) -> String {
    [(0.0, "start"), (0.5, "middle"), (1.0, "end")]
        .map(|(part, anchor)| {
            label(
                MARGIN + part * (WIDTH - MARGIN),
                y,
                anchor,
                &duration(from + part * (to - from)),
            )
        })
        .concat()
}

pub fn picture(mismatch: &Mismatch) -> String {
    let columns = mismatch.picture.first().map_or(1, String::len).max(1) as f64;
    let size = (640.0 / columns)
        .min(160.0 / mismatch.picture.len().max(1) as f64)
        .clamp(6.0, 20.0)
        .floor();
    let cell = |row: usize, (column, mark): (usize, char)| {
        rect(
            if mark == '#' { "wrong" } else { "right" },
            [
                column as f64 * size,
                row as f64 * size,
                size - 1.0,
                size - 1.0,
            ],
            "",
        )
    };
    let cells: String = mismatch
        .picture
        .iter()
        .enumerate()
        .flat_map(|(row, marks)| marks.chars().enumerate().map(move |mark| cell(row, mark)))
        .collect();
    let (width, height) = (columns * size, mismatch.picture.len() as f64 * size);
    format!(
        r#"<svg class="picture" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" aria-label="Where the result is wrong">{cells}</svg><span class="faint">Shape {:?}: the first two axes run down and the spatial ones across. Red is wrong.</span>"#,
        mismatch.shape
    )
}

pub fn throughput(counts: Vec<u64>, bin_seconds: f64, seconds: f64) -> String {
    const HEIGHT: f64 = 140.0;
    // The run ended within the last bin.
    let length =
        |bin: usize| (seconds - bin as f64 * bin_seconds).clamp(bin_seconds / 100.0, bin_seconds);
    let rates: Vec<f64> = counts
        .iter()
        .enumerate()
        .map(|(bin, &count)| count as f64 / length(bin))
        .collect();
    let (peak, scale) = (
        rates.iter().copied().fold(1.0, f64::max),
        (WIDTH - MARGIN) / seconds.max(1e-3),
    );
    let bar = |(bin, rate): (usize, &f64)| {
        let (start, height) = (bin as f64 * bin_seconds, HEIGHT * rate / peak);
        rect(
            "tried",
            [
                MARGIN + start * scale,
                10.0 + HEIGHT - height,
                (length(bin) * scale - 1.0).max(1.0),
                height,
            ],
            &format!("{rate:.0} cases/s at {}", duration(start)),
        )
    };
    let level = |part: f64| {
        let y = 10.0 + HEIGHT * (1.0 - part);
        format!(r#"<line x1="{MARGIN}" x2="{WIDTH}" y1="{y}" y2="{y}"/>"#)
            + &label(
                MARGIN - 6.0,
                y + 4.0,
                "end",
                &format!("{:.0}/s", peak * part),
            )
    };
    let body = [0.0, 0.5, 1.0].map(level).concat()
        + &rates.iter().enumerate().map(bar).collect::<String>()
        + &time_axis(HEIGHT + 26.0, 0.0, seconds);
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
    let row = |(index, &row): (usize, &Tag)| {
        format!(
            "<tr><th>{}</th>{}</tr>\n",
            row.name(),
            grid.tags[..=index]
                .iter()
                .map(|&column| cell(row, column))
                .collect::<String>()
        )
    };
    let names: String = grid
        .tags
        .iter()
        .map(|&tag| format!("<th>{}</th>", tag.name()))
        .collect();
    format!(
        "<table><tbody>\n{}</tbody><tfoot><tr><th></th>{names}</tr></tfoot></table>",
        grid.tags.iter().enumerate().map(row).collect::<String>()
    )
}

pub fn timeline(spans: &[Span], jobs: usize) -> String {
    const ROW: f64 = 24.0;
    let (from, jobs) = (timeline::all_started(spans, jobs), jobs.min(MAX_JOBS));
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
    let bar = |span: &&Span| {
        let title = format!(
            "{}: {}",
            timeline::label(span),
            duration(span.end - span.start)
        );
        rect(
            span.step.name(),
            [
                x(span.start),
                span.job as f64 * ROW,
                (x(span.end) - x(span.start)).max(0.4),
                ROW - 4.0,
            ],
            &title,
        )
    };
    let bottom = jobs as f64 * ROW;
    let steps = [
        Step::Fwd,
        Step::Bwd,
        Step::Wu,
        Step::All,
        Step::Start,
        Step::Generate,
        Step::Check,
        Step::Shrink,
    ];
    let key = |(index, step): (usize, Step)| {
        let left = MARGIN + index as f64 * 90.0;
        rect(step.name(), [left, bottom + 24.0, 12.0, 12.0], "")
            + &label(left + 16.0, bottom + 34.0, "start", step.name())
    };
    shown.retain(|span| span.start < to);
    let mut body: String = shown.iter().map(bar).collect();
    body.extend((0..jobs).map(|job| {
        label(
            MARGIN - 6.0,
            job as f64 * ROW + 14.0,
            "end",
            &format!("job {job}"),
        )
    }));
    body.extend(
        steps
            .into_iter()
            .filter(|step| shown.iter().any(|span| span.step == *step))
            .enumerate()
            .map(key),
    );
    body += &label(
        WIDTH,
        bottom + 34.0,
        "end",
        &format!("from {} into the run", duration(from)),
    );
    chart(
        bottom + 42.0,
        "What each job did at the start of the run",
        &(body + &time_axis(bottom + 12.0, 0.0, to - from)),
    )
}
