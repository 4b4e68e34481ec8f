//! The arithmetic, on dense buffers that belong to one tile.

use super::geometry::Dim;
use super::plan::{Method, Plan};
use crate::case::Dtype;

const WINDOW_BLOCK: usize = 128;

/// One of the buffers in `Local`. A kernel adds its result to one, and reads the other two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Stage,
    Filters,
    Narrow,
}

#[derive(Default)]
pub struct Local {
    /// `[wide channel, staged position]`
    pub stage: Vec<f64>,
    /// `[narrow channel, wide channel, tap]`
    pub filters: Vec<f64>,
    /// `[narrow channel, window]`
    pub narrow: Vec<f64>,
}

impl Local {
    pub fn buffer(&mut self, role: Role) -> &mut Vec<f64> {
        match role {
            Role::Stage => &mut self.stage,
            Role::Filters => &mut self.filters,
            Role::Narrow => &mut self.narrow,
        }
    }
}

pub fn run(plan: &Plan, produce: Role, dim: &Dim, local: &mut Local) {
    let channel_starts = (0..local.stage.len()).step_by(dim.stage.len());
    let reach: Vec<usize> = channel_starts
        .flat_map(|channel| dim.taps.iter().map(move |tap| channel + tap.start))
        .collect();
    if reach.is_empty() || dim.windows.is_empty() {
        return;
    }
    match plan.method {
        Method::Direct => direct(produce, dim, &reach, plan.narrow_block, local),
        Method::Im2col => im2col(produce, dim, &reach, plan.swaps_operands, local),
    }
}

/// `reach` has each (channel, tap)'s distance from the start of a window.
fn direct(produce: Role, dim: &Dim, reach: &[usize], block: usize, local: &mut Local) {
    let Local {
        stage,
        filters,
        narrow,
    } = local;
    let windows = dim.windows.len();
    for (filters, narrow) in filters
        .chunks_mut(block * reach.len())
        .zip(narrow.chunks_mut(block * windows))
    {
        for (column, window) in dim.windows.iter().enumerate() {
            let under = &mut stage[window.start..];
            for (filter, row) in filters
                .chunks_mut(reach.len())
                .zip(narrow.chunks_mut(windows))
            {
                let pairs = filter.iter_mut().zip(reach);
                let element = &mut row[column];
                match produce {
                    Role::Narrow => {
                        *element += pairs.map(|(weight, &at)| *weight * under[at]).sum::<f64>()
                    }
                    Role::Stage => pairs.for_each(|(weight, &at)| under[at] += *weight * *element),
                    Role::Filters => {
                        pairs.for_each(|(weight, &at)| *weight += *element * under[at])
                    }
                }
            }
        }
    }
}

fn add_scaled(sums: &mut [f64], scale: f64, values: &[f64]) {
    sums.iter_mut()
        .zip(values)
        .for_each(|(sum, value)| *sum += scale * value);
}

fn im2col(produce: Role, dim: &Dim, reach: &[usize], swaps_operands: bool, local: &mut Local) {
    let Local {
        stage,
        filters,
        narrow,
    } = local;
    let depth = reach.len();
    let channels = narrow.len() / dim.windows.len();
    let mut matrix = Vec::new();
    for (block, windows) in dim.windows.chunks(WINDOW_BLOCK).enumerate() {
        let width = windows.len();
        matrix.clear();
        for &at in reach {
            matrix.extend(windows.iter().map(|window| {
                if produce == Role::Stage {
                    0.0
                } else {
                    stage[window.start + at]
                }
            }));
        }
        // Swapping the operands makes the matrix, and not the filters, the one that stays put.
        let (outer_count, inner_count) = if swaps_operands {
            (depth, channels)
        } else {
            (channels, depth)
        };
        for outer in 0..outer_count {
            for inner in 0..inner_count {
                let (channel, row) = if swaps_operands {
                    (inner, outer)
                } else {
                    (outer, inner)
                };
                let weight = &mut filters[channel * depth + row];
                let row = &mut matrix[row * width..][..width];
                let elements =
                    &mut narrow[channel * dim.windows.len() + block * WINDOW_BLOCK..][..width];
                match produce {
                    Role::Narrow => add_scaled(elements, *weight, row),
                    Role::Stage => add_scaled(row, *weight, elements),
                    Role::Filters => {
                        *weight += elements
                            .iter()
                            .zip(&*row)
                            .map(|(left, right)| left * right)
                            .sum::<f64>()
                    }
                }
            }
        }
        if produce == Role::Stage {
            for (row, &at) in matrix.chunks(width).zip(reach) {
                for (window, value) in windows.iter().zip(row) {
                    stage[window.start + at] += value;
                }
            }
        }
    }
}

pub fn round_to(dtype: Dtype, value: f64) -> f64 {
    match dtype {
        Dtype::F32 => f64::from(value as f32),
        Dtype::F16 => half::f16::from_f32(value as f32).to_f32().into(),
        Dtype::Bf16 => half::bf16::from_f32(value as f32).to_f32().into(),
        _ => value,
    }
}
