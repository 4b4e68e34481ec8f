//! The page's drawings.

use crate::oracle::Mismatch;
use crate::report::coverage::Grid;
use crate::report::{duration, timeline};
use crate::store::{Span, Step};
use maud::{Markup, html};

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

fn pixels(length: f64) -> String {
    format!("{length:.1}")
}

fn rect(class: &str, bounds: [f64; 4], title: &str) -> Markup {
    let [x, y, width, height] = bounds.map(pixels);
    html! {
        rect.(class) x=(x) y=(y) width=(width) height=(height) {
            @if !title.is_empty() { title { (title) } }
        }
    }
}

fn label(x: f64, y: f64, anchor: &str, words: &str) -> Markup {
    html! { text x=(pixels(x)) y=(pixels(y)) text-anchor=(anchor) { (words) } }
}

fn chart(height: f64, description: &str, body: Markup) -> Markup {
    html! { svg.chart viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label=(description) { (body) } }
}

fn time_axis(y: f64, seconds: f64) -> Markup {
    html! {
        @for (part, anchor) in [(0.0, "start"), (0.5, "middle"), (1.0, "end")] {
            (label(MARGIN + part * (WIDTH - MARGIN), y, anchor, &duration(part * seconds)))
        }
    }
}

pub fn picture(mismatch: &Mismatch) -> Markup {
    let columns = mismatch.picture.first().map_or(1, String::len).max(1) as f64;
    let rows = mismatch.picture.len().max(1) as f64;
    let size = (640.0 / columns).min(160.0 / rows).clamp(6.0, 20.0).floor();
    let (width, height) = (columns * size, rows * size);
    html! {
        svg.picture width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) }
            role="img" aria-label="Where the result is wrong" {
            @for (row, marks) in mismatch.picture.iter().enumerate() {
                @for (column, mark) in marks.chars().enumerate() {
                    @let class = if mark == '#' { "wrong" } else { "right" };
                    (rect(class, [column as f64 * size, row as f64 * size, size - 1.0, size - 1.0], ""))
                }
            }
        }
        span.faint {
            (format!("Shape {:?}", mismatch.shape))
            ": the first two axes run down and the spatial ones across. Red is wrong."
        }
    }
}

pub fn throughput(counts: Vec<u64>, bin_seconds: f64, seconds: f64) -> Markup {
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
    let bar = |bin: usize, rate: f64| {
        let start = bin as f64 * bin_seconds;
        let width = (length(bin) * scale - 1.0).max(1.0);
        let height = HEIGHT * rate / peak;
        let bounds = [MARGIN + start * scale, TOP + HEIGHT - height, width, height];
        let title = format!("{rate:.0} cases/s at {}", duration(start));
        rect("tried", bounds, &title)
    };
    let body = html! {
        @for part in [0.0, 0.5, 1.0] {
            @let y = TOP + HEIGHT * (1.0 - part);
            line x1=(MARGIN) x2=(WIDTH) y1=(y) y2=(y) {}
            (label(MARGIN - 6.0, y + 4.0, "end", &format!("{:.0}/s", peak * part)))
        }
        @for (bin, &rate) in rates.iter().enumerate() { (bar(bin, rate)) }
        (time_axis(HEIGHT + 26.0, seconds))
    };
    chart(HEIGHT + 32.0, "Cases per second over time", body)
}

pub fn heat_map(grid: &Grid) -> Markup {
    let singles = grid.tags.iter().filter_map(|&tag| grid.count(tag, tag));
    let most = singles.fold(2, Ord::max) as f64;
    let heat = |count: f64| format!("--heat:{:.0}%", 12.0 + 88.0 * count.ln() / most.ln());
    html! {
        table {
            tbody {
                @for (index, &row) in grid.tags.iter().enumerate() {
                    tr {
                        th { (row.name()) }
                        @for &column in &grid.tags[..=index] {
                            @let pair = format!("{} + {}", column.name(), row.name());
                            @match grid.count(row, column) {
                                None => td.impossible {},
                                Some(0) => td.never title={ (pair) ": never tried" } {},
                                Some(count) => td.tried style=(heat(count as f64)) title={ (pair) ": " (count) } {},
                            }
                        }
                    }
                }
            }
            tfoot { tr { th {} @for tag in &grid.tags { th { (tag.name()) } } } }
        }
    }
}

/// The colour and the name of each step that the spans have, below `bottom`.
fn legend(spans: &[&Span], bottom: f64) -> Markup {
    let is_shown = |step: &&Step| spans.iter().any(|span| span.step == **step);
    html! {
        @for (index, step) in STEPS.iter().filter(is_shown).enumerate() {
            @let left = MARGIN + 90.0 * index as f64;
            (rect(step.name(), [left, bottom + 24.0, 12.0, 12.0], ""))
            (label(left + 16.0, bottom + 34.0, "start", step.name()))
        }
    }
}

pub fn timeline(spans: &[Span], jobs: usize) -> Markup {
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
        return html! { p { "No case was run." } };
    };
    let x = |time: f64| MARGIN + (time.clamp(from, to) - from) / (to - from) * (WIDTH - MARGIN);
    shown.retain(|span| span.start < to);
    let bar = |span: &Span| {
        let (left, top) = (x(span.start), span.job as f64 * ROW);
        let width = (x(span.end) - left).max(0.4);
        let length = duration(span.end - span.start);
        let title = format!("{}: {length}", timeline::label(span));
        rect(span.step.name(), [left, top, width, ROW - 4.0], &title)
    };
    let bottom = jobs as f64 * ROW;
    let body = html! {
        @for span in &shown { (bar(span)) }
        @for job in 0..jobs {
            (label(MARGIN - 6.0, job as f64 * ROW + 14.0, "end", &format!("job {job}")))
        }
        (legend(&shown, bottom))
        (label(WIDTH, bottom + 34.0, "end", &format!("from {} into the run", duration(from))))
        (time_axis(bottom + 12.0, to - from))
    };
    let description = "What each job did at the start of the run";
    chart(bottom + 42.0, description, body)
}
