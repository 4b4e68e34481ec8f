//! Moves each tile's share of the tensors in and out of its buffers, around the kernel.

use super::geometry::Dim;
use super::kernels::{self, Local, Role, round_to};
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
    fn each(&self, role: Role, mut visit: impl FnMut(Option<usize>)) {
        let dim = self.dim;
        match role {
            Role::Stage => {
                for channel in self.wide_channels.clone() {
                    for cell in &dim.stage {
                        visit(cell.map(|index| channel * dim.wide_size + index));
                    }
                }
            }
            Role::Narrow => {
                for channel in self.narrow_channels.clone() {
                    for window in &dim.windows {
                        visit(Some(channel * dim.narrow_size + window.index));
                    }
                }
            }
            Role::Filters => {
                for filter in self.filters.clone() {
                    for channel in self.filter_channels.clone() {
                        let kernel = filter * self.channels_per_filter + channel;
                        for tap in &dim.taps {
                            visit(Some(kernel * dim.kernel_size + tap.index));
                        }
                    }
                }
            }
        }
    }

    /// Fills the buffer that the kernel produces with zeros, and the other two from their tensors.
    fn load(&self, op: Op, operands: &Operands, produce: Role, local: &mut Local) {
        let (wide, narrow) = match op {
            Op::Conv => (&operands.x, &operands.dy),
            Op::Transposed => (&operands.dy, &operands.x),
        };
        for (role, tensor) in [
            (Role::Stage, wide),
            (Role::Filters, &operands.w),
            (Role::Narrow, narrow),
        ] {
            let buffer = local.buffer(role);
            buffer.clear();
            self.each(role, |index| {
                buffer.push(match index {
                    _ if role == produce => 0.0,
                    Some(index) => tensor[index].into(),
                    None => operands.stages.padding.into(),
                })
            });
        }
    }
}

/// Calls `visit` with a tile's share of each kernel call: one for each group, sample and block of
/// wide channels.
fn each_share(case: &Case, plan: &Plan, dim: &Dim, tile: &Tile, mut visit: impl FnMut(Share)) {
    let (wide_count, narrow_count) = plan::channels(case);
    for group in tile.groups.clone() {
        for sample in tile.samples.clone() {
            let slab = sample * case.groups as usize + group;
            for start in tile.wide_channels.clone().step_by(plan.wide_block) {
                let block = start..tile.wide_channels.end.min(start + plan.wide_block);
                visit(Share {
                    dim,
                    wide_channels: shifted(&block, slab * wide_count),
                    narrow_channels: shifted(&tile.narrow_channels, slab * narrow_count),
                    filters: shifted(&tile.narrow_channels, group * narrow_count),
                    filter_channels: block,
                    channels_per_filter: wide_count,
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
    let produce = match case.pass {
        Pass::BwdWeights => Role::Filters,
        // The forward pass of a convolution, or the data gradient of a transposed one.
        pass if (pass == Pass::Fwd) == (case.op == Op::Conv) => Role::Narrow,
        _ => Role::Stage,
    };
    let shape = case.input_shape(case.outputs()[0].shaped_like());
    let mut result = vec![0.0; shape.iter().product()];
    let mut local = Local::default();
    for tile in tiles {
        each_share(case, plan, dim, tile, |share| {
            share.load(case.op, operands, produce, &mut local);
            kernels::run(plan, produce, dim, &mut local);
            let mut partials = local.buffer(produce).iter();
            share.each(produce, |index| {
                if let Some((partial, index)) = partials.next().zip(index) {
                    result[index] = round_to(plan.partials, result[index] + partial);
                }
            });
        });
    }
    result
}
