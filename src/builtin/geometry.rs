//! Lookup tables that turn every transform into a plain sliding window over a staged buffer.
//!
//! The "wide" tensor is the one that is staged: `x`, or `y` when transposed. The "narrow" one has
//! an element per window.

use crate::case::{Axis, Op};

/// A tap or a window: its index in its own tensor, and where it starts in the stage.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub index: usize,
    pub start: usize,
}

/// One axis, or all of them flattened.
#[derive(Debug, Clone)]
pub struct Dim {
    /// The wide tensor's index at each staged position. `None` is a zero.
    pub stage: Vec<Option<usize>>,
    pub taps: Vec<Entry>,
    pub windows: Vec<Entry>,
    pub wide_size: usize,
    pub kernel_size: usize,
    pub narrow_size: usize,
}

fn taps(axis: &Axis) -> Vec<Entry> {
    let mut taps = Vec::new();
    let kept = axis.kernel_truncation_lower..axis.kernel - axis.kernel_truncation_upper;
    for (index, step) in kept.zip(0..) {
        let mut start = axis.kernel_pad_lower + step * axis.dilation;
        if axis.flip_kernel {
            start = axis.span() - 1 - start;
        }
        taps.push(Entry {
            index: index as usize,
            start: start as usize,
        });
    }
    taps
}

fn windows(axis: &Axis, narrow_size: i64) -> Vec<Entry> {
    let mut windows = Vec::new();
    let computed = axis.result_pad_lower..narrow_size - axis.result_pad_upper;
    for (index, step) in computed.zip(0..) {
        let start = axis.result_truncation_lower + step * axis.stride;
        windows.push(Entry {
            index: index as usize,
            start: start as usize,
        });
    }
    windows
}

fn stage(axis: &Axis, wide_size: i64, length: usize) -> Vec<Option<usize>> {
    let mut stage = vec![None; length];
    let kept = axis.truncation_lower..wide_size - axis.truncation_upper;
    for (index, step) in kept.zip(0..) {
        let mut position = axis.pad_lower + step * axis.input_dilation;
        if axis.flip_input {
            position = axis.padded_input() - 1 - position;
        }
        if let Ok(position) = usize::try_from(position)
            && position < length
        {
            stage[position] = Some(index as usize);
        }
    }
    stage
}

impl Dim {
    /// Sizes come from `shaped`, so that a misread `axis` gives wrong values and stays in bounds.
    pub fn new(op: Op, axis: &Axis, shaped: &Axis) -> Self {
        let (wide_size, narrow_size) = if op == Op::Conv {
            (shaped.field, shaped.output(op))
        } else {
            (shaped.output(op), shaped.field)
        };
        let taps = taps(axis);
        let windows = windows(axis, narrow_size);
        let length = windows.last().map_or(0, |window| window.start) + axis.span() as usize;
        let stage = stage(axis, wide_size, length);
        Self {
            stage,
            taps,
            windows,
            wide_size: wide_size as usize,
            kernel_size: axis.kernel as usize,
            narrow_size: narrow_size as usize,
        }
    }

    /// The two axes as one, with `inner` varying fastest.
    pub fn join(&self, inner: &Self) -> Self {
        let entries = |outer: &[Entry], inner_entries: &[Entry], size: usize| {
            let combine = |outer: Entry| {
                inner_entries.iter().map(move |entry| Entry {
                    index: outer.index * size + entry.index,
                    start: outer.start * inner.stage.len() + entry.start,
                })
            };
            outer.iter().copied().flat_map(combine).collect()
        };
        let row = |outer: Option<usize>| {
            inner
                .stage
                .iter()
                .map(move |cell| Some(outer? * inner.wide_size + (*cell)?))
        };
        Self {
            stage: self.stage.iter().copied().flat_map(row).collect(),
            taps: entries(&self.taps, &inner.taps, inner.kernel_size),
            windows: entries(&self.windows, &inner.windows, inner.narrow_size),
            wide_size: self.wide_size * inner.wide_size,
            kernel_size: self.kernel_size * inner.kernel_size,
            narrow_size: self.narrow_size * inner.narrow_size,
        }
    }
}
