//! Moves each tile's share of the tensors in and out of its buffers, around the kernel.

use super::geometry::Dim;
use super::kernels::{self, Local, Produce, round_to};
use super::plan::{self, Plan, Tile};
use super::stages::Operands;
use crate::case::{Case, Op, Pass};
use std::ops::Range;

/// The part of the tensors that one kernel call sees.
struct Share<'a> {
    dim: &'a Dim,
    /// Channels count from the start of the whole tensor.
    wide_channels: Range<usize>,
    narrow_channels: Range<usize>,
    filters: Range<usize>,
    filter_channels: Range<usize>,
    channels_per_filter: usize,
}

impl Share<'_> {
    /// Calls `visit` with each buffer element's index in its tensor, in the buffer's order.
    fn each(&self, buffer: Produce, mut visit: impl FnMut(Option<usize>)) {
        let dim = self.dim;
        match buffer {
            Produce::Stage => {
                self.wide_channels.clone().for_each(|channel| {
                    dim.stage
                        .iter()
                        .for_each(|cell| visit(cell.map(|index| channel * dim.wide_size + index)))
                });
            }
            Produce::Narrow => {
                self.narrow_channels.clone().for_each(|channel| {
                    dim.windows
                        .iter()
                        .for_each(|window| visit(Some(channel * dim.narrow_size + window.index)))
                });
            }
            Produce::Filters => {
                let kernels = self.filters.clone().flat_map(|filter| {
                    self.filter_channels
                        .clone()
                        .map(move |channel| filter * self.channels_per_filter + channel)
                });
                kernels.for_each(|kernel| {
                    dim.taps
                        .iter()
                        .for_each(|tap| visit(Some(kernel * dim.kernel_size + tap.index)))
                });
            }
        }
    }
}

fn shifted(range: &Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

/// The bias gradient of the samples that the tiles hold.
pub fn sum_channels(case: &Case, tiles: &[Tile], dy: &[f32]) -> Vec<f64> {
    let shape = case.y_shape();
    let samples = tiles.iter().map(|tile| tile.samples.end).max().unwrap_or(0);
    let planes = dy.chunks(shape[2..].iter().product());
    let mut sums = vec![0.0; shape[1]];
    for (index, plane) in planes.take(samples * shape[1]).enumerate() {
        sums[index % shape[1]] += plane.iter().copied().map(f64::from).sum::<f64>();
    }
    sums
}

/// The result before bias and post-ops.
pub fn run(
    case: &Case,
    plan: &Plan,
    dims: &[Dim],
    tiles: &[Tile],
    operands: &Operands,
) -> Vec<f64> {
    let dim = &dims[1..]
        .iter()
        .fold(dims[0].clone(), |outer, inner| outer.join(inner));
    let (wide_count, narrow_count) = plan::channels(case);
    let (wide, narrow) = if case.op == Op::Conv {
        (&operands.x, &operands.dy)
    } else {
        (&operands.dy, &operands.x)
    };
    let produce = match case.pass {
        Pass::BwdWeights => Produce::Filters,
        pass if (pass == Pass::Fwd) == (case.op == Op::Conv) => Produce::Narrow,
        _ => Produce::Stage,
    };
    let (mut result, mut local) = (
        vec![0.0; case.result_shape().iter().product()],
        Local::default(),
    );
    for tile in tiles {
        let slabs = tile.groups.clone().flat_map(|group| {
            tile.samples
                .clone()
                .map(move |sample| (group, sample * case.groups as usize + group))
        });
        for ((group, slab), start) in slabs.flat_map(|slab| {
            tile.wide_channels
                .clone()
                .step_by(plan.wide_block)
                .map(move |start| (slab, start))
        }) {
            let block = start..tile.wide_channels.end.min(start + plan.wide_block);
            let share = Share {
                dim,
                wide_channels: shifted(&block, slab * wide_count),
                narrow_channels: shifted(&tile.narrow_channels, slab * narrow_count),
                filters: shifted(&tile.narrow_channels, group * narrow_count),
                filter_channels: block,
                channels_per_filter: wide_count,
            };
            for (which, tensor) in [
                (Produce::Stage, wide),
                (Produce::Filters, &operands.w),
                (Produce::Narrow, narrow),
            ] {
                let buffer = buffer_of(&mut local, which);
                buffer.clear();
                share.each(which, |index| {
                    buffer.push(match index {
                        _ if which == produce => 0.0,
                        Some(index) => tensor[index].into(),
                        None => operands.stages.padding.into(),
                    })
                });
            }
            kernels::run(plan, produce, dim, &mut local);
            let mut partials = buffer_of(&mut local, produce).iter();
            share.each(produce, |index| {
                if let Some((partial, index)) = partials.next().zip(index) {
                    result[index] = round_to(plan.partials, result[index] + partial);
                }
            });
        }
    }
    result
}

fn buffer_of(local: &mut Local, which: Produce) -> &mut Vec<f64> {
    match which {
        Produce::Stage => &mut local.stage,
        Produce::Filters => &mut local.filters,
        Produce::Narrow => &mut local.narrow,
    }
}
