//! A case that differs from a given one in a single respect.

use super::bounds::Bounds;
use super::random::{ChaCha, Draw};
use super::sizes::Dimension;
use crate::case::{Case, Layout, Layouts};

const ATTEMPTS: usize = 64;

/// `None` if the bounds leave no room around the case.
pub fn draw(case: &Case, bounds: &Bounds, rng: &mut ChaCha) -> Option<Case> {
    (0..ATTEMPTS).find_map(|_| {
        let mut neighbour = case.clone();
        nudge(&mut neighbour, bounds, rng);
        bounds
            .finish(neighbour, rng)
            .filter(|neighbour| neighbour != case)
    })
}

fn nudge(case: &mut Case, bounds: &Bounds, rng: &mut ChaCha) {
    let change = rng.pick(&[-1, 1]);
    let index = rng.index(case.rank());
    let axis = &mut case.axes[index];
    match rng.below(16) {
        0..=4 => {
            let dimension = rng.pick(&Dimension::all(case));
            dimension.set(case, dimension.get(case) + change);
        }
        5 => axis.stride += change,
        6 => axis.dilation += change,
        7 => {
            axis.pad_lower = (axis.pad_lower + change).max(0);
            axis.pad_upper = (axis.pad_upper + change).max(0);
        }
        // 8 and 9 move the padding or the taps and aim to keep every tensor's shape, to catch a
        // cache that is keyed on shapes alone.
        8 if axis.pad_lower.min(axis.pad_upper) > 0 => {
            axis.pad_lower += change;
            axis.pad_upper -= change;
        }
        8 => std::mem::swap(&mut axis.pad_lower, &mut axis.pad_upper),
        9 => {
            let pad = (axis.kernel - 1) / 2;
            axis.dilation += 1;
            axis.pad_lower += pad;
            axis.pad_upper += pad;
        }
        10 if rng.percent(50) => axis.output_padding += change,
        10 => case.axes.reverse(),
        11 => case.bias = !case.bias,
        12 if rng.percent(50) => case.layout = Layouts::all(rng.pick(Layout::BASIC)),
        12 => {
            let layout = rng.pick(Layout::BASIC);
            let operands = case.layout.each_mut();
            let operand = rng.index(operands.len());
            *operands[operand] = layout;
        }
        13 => case.dtype = rng.pick(&bounds.supports.dtypes),
        _ => *case = case.in_pass(rng.pick(&bounds.supports.passes)),
    }
}
