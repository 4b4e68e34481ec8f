//! The fast reference: gathers a block of windows into a matrix and multiplies.

use super::form::{Form, Knowns, Unknown};
use super::gemm::{COLUMN_MULTIPLE, Element, Product};
use crate::case::{MAX_RANK, Triples};
use std::ops::Range;

/// Together these keep the gathered matrix in the second-level cache.
const BLOCK_WINDOWS: usize = 256;
const BLOCK_ROWS: usize = 256;
/// Bounds the workspace, in which each response channel takes a padded row.
const BLOCK_CHANNELS: usize = 2048;
/// A block has a segment per tap and row of windows, which a long kernel on short rows makes many.
const MAX_SEGMENTS: usize = 1 << 16;
/// Shifts rows off the same cache sets.
const PITCH_PADDING: usize = 16;

/// Computes the form's unknown tensor.
pub fn contract<T: Element>(form: &Form, knowns: Knowns<T>) -> Vec<T> {
    let mut result = vec![T::default(); form.result_len()];
    let windows = form.batch * form.response_positions();
    let (channels, depth) = (form.response_channels, form.image_channels * form.taps());
    let row_length = form
        .axes
        .last()
        .map_or(1, |axis| axis.response_size as usize);
    let block_windows = BLOCK_WINDOWS.min((MAX_SEGMENTS / form.taps()).max(1) * row_length);
    let width = windows.min(block_windows).next_multiple_of(COLUMN_MULTIPLE);
    let pitch = width + PITCH_PADDING;
    let mut work = Workspace {
        form,
        knowns,
        pitch,
        block: Block::default(),
        channels: 0..0,
        gathered: vec![T::default(); depth.min(BLOCK_ROWS) * pitch],
        responses: vec![T::default(); channels.min(BLOCK_CHANNELS) * pitch],
        scratch: Vec::new(),
    };
    for start in (0..windows).step_by(block_windows) {
        work.block
            .locate(form, start..windows.min(start + block_windows));
        for group in 0..form.groups {
            for first in (0..channels).step_by(BLOCK_CHANNELS) {
                work.channels = first..channels.min(first + BLOCK_CHANNELS);
                match form.unknown {
                    Unknown::Response => work.response(group, &mut result),
                    Unknown::Image => work.image(group, &mut result),
                    Unknown::Weights => work.weights(group, &mut result),
                }
            }
        }
    }
    result
}

/// Consecutive columns of a block and the evenly spaced tensor elements that they stand for.
#[derive(Clone, Copy)]
struct Segment {
    column: usize,
    offset: usize,
    length: usize,
}

/// Consecutive windows of a block that lie in one row along the last axis.
struct Piece {
    sample: usize,
    /// The first window's position along each axis.
    at: [usize; MAX_RANK],
    column: usize,
    length: usize,
}

/// Where a block of windows lies in channel 0 of the image, tap by tap, and of the response.
#[derive(Default)]
struct Block {
    windows: usize,
    in_response: Vec<Segment>,
    in_image: Vec<Segment>,
    tap_starts: Vec<usize>,
    column_step: usize,
    image_step: isize,
}

/// The image position that `tap` meets for `response`.
fn image_of(axis: &Triples, tap: usize, response: i64) -> Option<i64> {
    let run = axis.taps[tap];
    let distance = response - run.response;
    let steps = if axis.response_step == 1 {
        distance
    } else {
        (distance % axis.response_step == 0).then(|| distance / axis.response_step)?
    };
    (0..run.count)
        .contains(&steps)
        .then(|| run.image + steps * axis.image_step)
}

/// As `image_of`, over all axes but the last, as one index.
fn image_row(outer: &[Triples], tap: &[usize], at: &[usize]) -> Option<i64> {
    let mut row = 0;
    for (index, axis) in outer.iter().enumerate() {
        row = row * axis.image_size + image_of(axis, tap[index], at[index] as i64)?;
    }
    Some(row)
}

/// Adds a segment, or lengthens the last one if it continues that. Those before `first` stay as they are.
fn push_joined(segments: &mut Vec<Segment>, first: usize, segment: Segment, may_join: bool) {
    match segments[first..].last_mut() {
        Some(last)
            if may_join
                && last.column + last.length == segment.column
                && last.offset + last.length == segment.offset =>
        {
            last.length += segment.length;
        }
        _ => segments.push(segment),
    }
}

/// Splits `flat` into one coordinate per size, the last varying fastest.
fn coordinates(
    mut flat: usize,
    sizes: impl DoubleEndedIterator<Item = usize> + ExactSizeIterator,
) -> [usize; MAX_RANK] {
    let mut coordinates = [0; MAX_RANK];
    for (index, size) in sizes.enumerate().rev() {
        coordinates[index] = flat % size;
        flat /= size;
    }
    coordinates
}

impl Block {
    fn locate(&mut self, form: &Form, windows: Range<usize>) {
        let inner = form.axes.last().expect("a case has an axis");
        self.windows = windows.len();
        self.column_step = inner.response_step as usize;
        self.image_step = inner.image_step as isize;
        let pieces = self.locate_in_response(form, windows, inner.response_size as usize);
        self.locate_in_image(form, &pieces);
    }

    /// Also returns the block as pieces of rows.
    fn locate_in_response(
        &mut self,
        form: &Form,
        windows: Range<usize>,
        row_length: usize,
    ) -> Vec<Piece> {
        let positions = form.response_positions();
        let mut pieces = Vec::new();
        self.in_response.clear();
        let mut window = windows.start;
        while window < windows.end {
            let sample = window / positions;
            let position = window % positions;
            let column = window - windows.start;
            let length = (row_length - position % row_length).min(windows.end - window);
            let offset = sample * form.groups * form.response_channels * positions + position;
            let segment = Segment {
                column,
                offset,
                length,
            };
            push_joined(&mut self.in_response, 0, segment, true);
            let sizes = form.axes.iter().map(|axis| axis.response_size as usize);
            pieces.push(Piece {
                sample,
                at: coordinates(position, sizes),
                column,
                length,
            });
            window += length;
        }
        pieces
    }

    fn locate_in_image(&mut self, form: &Form, pieces: &[Piece]) {
        let (inner, outer) = form.axes.split_last().expect("a case has an axis");
        let sample_size = form.groups * form.image_channels * form.image_positions();
        let may_join = inner.response_step == 1 && inner.image_step == 1;
        self.in_image.clear();
        self.tap_starts.clear();
        for tap in 0..form.taps() {
            let first = self.in_image.len();
            self.tap_starts.push(first);
            let tap = coordinates(tap, form.axes.iter().map(|axis| axis.taps.len()));
            let run = inner.taps[tap[outer.len()]];
            let steps_before = |response: i64| match (response - run.response).max(0) {
                distance if inner.response_step == 1 => distance.min(run.count),
                distance => {
                    ((distance + inner.response_step - 1) / inner.response_step).min(run.count)
                }
            };
            for piece in pieces {
                let Some(row) = image_row(outer, &tap, &piece.at) else {
                    continue;
                };
                let from = piece.at[outer.len()] as i64;
                let skipped = steps_before(from);
                let end = steps_before(from + piece.length as i64);
                if skipped >= end {
                    continue;
                }
                let response = run.response + skipped * inner.response_step;
                let image = run.image + skipped * inner.image_step;
                let segment = Segment {
                    column: piece.column + (response - from) as usize,
                    offset: piece.sample * sample_size + (row * inner.image_size + image) as usize,
                    length: (end - skipped) as usize,
                };
                push_joined(&mut self.in_image, first, segment, may_join);
            }
        }
        self.tap_starts.push(self.in_image.len());
    }

    fn columns(&self) -> usize {
        self.windows.next_multiple_of(COLUMN_MULTIPLE)
    }

    /// Visits the segments of each (channel, tap) row, with the row's index and its channel's offset.
    fn each_segment(
        &self,
        form: &Form,
        group: usize,
        rows: Range<usize>,
        mut visit: impl FnMut(usize, usize, Segment),
    ) {
        let (taps, plane) = (form.taps(), form.image_positions());
        let mut channel = group * form.image_channels + rows.start / taps;
        let mut tap = rows.start % taps;
        for row in 0..rows.len() {
            for &segment in &self.in_image[self.tap_starts[tap]..self.tap_starts[tap + 1]] {
                visit(row, channel * plane, segment);
            }
            tap += 1;
            if tap == taps {
                tap = 0;
                channel += 1;
            }
        }
    }
}

struct Workspace<'a, T> {
    form: &'a Form,
    knowns: Knowns<'a, T>,
    pitch: usize,
    block: Block,
    /// The response channels in hand, within their group.
    channels: Range<usize>,
    /// `[(image channel, tap), window]`
    gathered: Vec<T>,
    /// `[response channel, window]`
    responses: Vec<T>,
    scratch: Vec<T>,
}

impl<'a, T: Element> Workspace<'a, T> {
    fn depth(&self) -> usize {
        self.form.image_channels * self.form.taps()
    }

    fn row_blocks(&self) -> impl Iterator<Item = Range<usize>> + use<T> {
        let depth = self.depth();
        (0..depth)
            .step_by(BLOCK_ROWS)
            .map(move |start| start..depth.min(start + BLOCK_ROWS))
    }

    /// The first response channel in hand, counting over all groups.
    fn first_channel(&self, group: usize) -> usize {
        group * self.form.response_channels + self.channels.start
    }

    fn filters(&self, group: usize, rows: &Range<usize>) -> &'a [T] {
        &self.knowns.weights[self.first_channel(group) * self.depth() + rows.start..]
    }

    fn gather(&mut self, group: usize, rows: Range<usize>) {
        let block = &self.block;
        let image = self.knowns.image;
        let gathered = &mut self.gathered;
        let pitch = self.pitch;
        gathered[..rows.len() * pitch].fill(T::default());
        block.each_segment(self.form, group, rows, |row, base, segment| {
            let target = &mut gathered[row * pitch + segment.column..];
            let start = base + segment.offset;
            if block.column_step == 1 && block.image_step == 1 {
                target[..segment.length].copy_from_slice(&image[start..][..segment.length]);
                return;
            }
            for step in 0..segment.length {
                target[step * block.column_step] =
                    image[start.wrapping_add_signed(step as isize * block.image_step)];
            }
        });
    }

    /// Pairs each stretch of `responses` with its range in the response tensor.
    fn each_response(&mut self, group: usize, mut visit: impl FnMut(&mut [T], Range<usize>)) {
        let (positions, first) = (self.form.response_positions(), self.first_channel(group));
        for (row, channel) in self
            .responses
            .chunks_mut(self.pitch)
            .zip(first..first + self.channels.len())
        {
            for segment in &self.block.in_response {
                let start = channel * positions + segment.offset;
                visit(
                    &mut row[segment.column..][..segment.length],
                    start..start + segment.length,
                );
            }
        }
    }

    fn load_responses(&mut self, group: usize) {
        let response = self.knowns.response;
        self.each_response(group, |stretch, range| {
            stretch.copy_from_slice(&response[range])
        });
    }

    fn response(&mut self, group: usize, result: &mut [T]) {
        self.responses.fill(T::default());
        for rows in self.row_blocks() {
            self.gather(group, rows.clone());
            Product {
                a: self.filters(group, &rows),
                a_strides: (self.depth(), 1),
                b: &self.gathered,
                rows: self.channels.len(),
                depth: rows.len(),
                columns: self.block.columns(),
                pitch: self.pitch,
            }
            .add_to(&mut self.responses);
        }
        self.each_response(group, |stretch, range| {
            result[range].copy_from_slice(stretch)
        });
    }

    fn image(&mut self, group: usize, result: &mut [T]) {
        self.load_responses(group);
        for rows in self.row_blocks() {
            self.gathered[..rows.len() * self.pitch].fill(T::default());
            let pitch = self.pitch;
            Product {
                a: self.filters(group, &rows),
                a_strides: (1, self.depth()),
                b: &self.responses,
                rows: rows.len(),
                depth: self.channels.len(),
                columns: self.block.columns(),
                pitch,
            }
            .add_to(&mut self.gathered);
            let block = &self.block;
            block.each_segment(self.form, group, rows, |row, base, segment| {
                let source = &self.gathered[row * pitch + segment.column..];
                for step in 0..segment.length {
                    let sum = &mut result[(base + segment.offset)
                        .wrapping_add_signed(step as isize * block.image_step)];
                    *sum = sum.plus(source[step * block.column_step]);
                }
            });
        }
    }

    fn weights(&mut self, group: usize, result: &mut [T]) {
        self.load_responses(group);
        let channels = self.channels.len();
        let windows = self.block.windows;
        let depth = self.depth();
        let columns = channels.next_multiple_of(COLUMN_MULTIPLE);
        let pitch = columns + PITCH_PADDING;
        let mut scratch = std::mem::take(&mut self.scratch);
        scratch.resize((windows + depth.min(BLOCK_ROWS)) * pitch, T::default());
        let (transposed, sums) = scratch.split_at_mut(windows * pitch);
        for (channel, row) in self.responses.chunks(self.pitch).take(channels).enumerate() {
            for (window, &value) in row[..windows].iter().enumerate() {
                transposed[window * pitch + channel] = value;
            }
        }
        for rows in self.row_blocks() {
            self.gather(group, rows.clone());
            sums.fill(T::default());
            Product {
                a: &self.gathered,
                a_strides: (self.pitch, 1),
                b: transposed,
                rows: rows.len(),
                depth: windows,
                columns,
                pitch,
            }
            .add_to(sums);
            for channel in 0..channels {
                let filter =
                    &mut result[(self.first_channel(group) + channel) * depth..][rows.clone()];
                for (row, total) in filter.iter_mut().enumerate() {
                    *total = total.plus(sums[row * pitch + channel]);
                }
            }
        }
        self.scratch = scratch;
    }
}
