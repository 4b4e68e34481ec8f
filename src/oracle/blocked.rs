//! The fast reference: gathers a block of windows into a matrix and multiplies.

use super::form::{Form, Knowns, Unknown};
use super::gemm::{COLUMN_MULTIPLE, Element, Product};
use crate::case::Triples;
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
        for (group, first) in (0..form.groups).flat_map(|group| {
            (0..channels)
                .step_by(BLOCK_CHANNELS)
                .map(move |first| (group, first))
        }) {
            work.channels = first..channels.min(first + BLOCK_CHANNELS);
            match form.unknown {
                Unknown::Response => work.response(group, &mut result),
                Unknown::Image => work.image(group, &mut result),
                Unknown::Weights => work.weights(group, &mut result),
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
) -> [usize; crate::case::MAX_RANK] {
    let mut coordinates = [0; crate::case::MAX_RANK];
    for (index, size) in sizes.enumerate().rev() {
        (coordinates[index], flat) = (flat % size, flat / size);
    }
    coordinates
}

impl Block {
    fn locate(&mut self, form: &Form, windows: Range<usize>) {
        let (inner, outer) = form.axes.split_last().expect("a case has an axis");
        let (positions, row_length) = (form.response_positions(), inner.response_size as usize);
        let sample_size = form.groups * form.image_channels * form.image_positions();
        (self.windows, self.column_step, self.image_step) = (
            windows.len(),
            inner.response_step as usize,
            inner.image_step as isize,
        );

        // The block as pieces of rows along the last axis.
        let mut pieces = Vec::new();
        self.in_response.clear();
        let mut window = windows.start;
        while window < windows.end {
            let (sample, position) = (window / positions, window % positions);
            let (column, length) = (
                window - windows.start,
                (row_length - position % row_length).min(windows.end - window),
            );
            let offset = sample * form.groups * form.response_channels * positions + position;
            push_joined(
                &mut self.in_response,
                0,
                Segment {
                    column,
                    offset,
                    length,
                },
                true,
            );
            pieces.push((
                sample,
                coordinates(
                    position,
                    form.axes.iter().map(|axis| axis.response_size as usize),
                ),
                column,
                length as i64,
            ));
            window += length;
        }

        self.in_image.clear();
        self.tap_starts.clear();
        for tap in 0..form.taps() {
            let first = self.in_image.len();
            self.tap_starts.push(first);
            let tap = coordinates(tap, form.axes.iter().map(|axis| axis.taps.len()));
            let run = inner.taps[tap[outer.len()]];
            for (sample, at, column, length) in &pieces {
                let mut axes = outer.iter().enumerate();
                let row = axes.try_fold(0, |row, (index, axis)| {
                    Some(row * axis.image_size + image_of(axis, tap[index], at[index] as i64)?)
                });
                let from = at[outer.len()] as i64;
                let steps_before = |response: i64| match (response - run.response).max(0) {
                    distance if inner.response_step == 1 => distance.min(run.count),
                    distance => {
                        ((distance + inner.response_step - 1) / inner.response_step).min(run.count)
                    }
                };
                let (skipped, end) = (steps_before(from), steps_before(from + length));
                if let Some(row) = row.filter(|_| skipped < end) {
                    let segment = Segment {
                        column: column
                            + (run.response + skipped * inner.response_step - from) as usize,
                        offset: sample * sample_size
                            + (row * inner.image_size + run.image + skipped * inner.image_step)
                                as usize,
                        length: (end - skipped) as usize,
                    };
                    push_joined(
                        &mut self.in_image,
                        first,
                        segment,
                        inner.response_step == 1 && inner.image_step == 1,
                    );
                }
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
        let (mut channel, mut tap) = (
            group * form.image_channels + rows.start / taps,
            rows.start % taps,
        );
        for row in 0..rows.len() {
            for &segment in &self.in_image[self.tap_starts[tap]..self.tap_starts[tap + 1]] {
                visit(row, channel * plane, segment);
            }
            (channel, tap) = if tap + 1 == taps {
                (channel + 1, 0)
            } else {
                (channel, tap + 1)
            };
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
        let (block, image, gathered, pitch) = (
            &self.block,
            self.knowns.image,
            &mut self.gathered,
            self.pitch,
        );
        gathered[..rows.len() * pitch].fill(T::default());
        block.each_segment(self.form, group, rows, |row, base, segment| {
            let (target, start) = (
                &mut gathered[row * pitch + segment.column..],
                base + segment.offset,
            );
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
            let (a, a_strides) = (self.filters(group, &rows), (self.depth(), 1));
            let (channels, columns) = (self.channels.len(), self.block.columns());
            Product {
                a,
                a_strides,
                b: &self.gathered,
                rows: channels,
                depth: rows.len(),
                columns,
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
            let (a, a_strides) = (self.filters(group, &rows), (1, self.depth()));
            let (channels, columns, pitch) =
                (self.channels.len(), self.block.columns(), self.pitch);
            Product {
                a,
                a_strides,
                b: &self.responses,
                rows: rows.len(),
                depth: channels,
                columns,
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
        let (channels, windows, depth) = (self.channels.len(), self.block.windows, self.depth());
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
