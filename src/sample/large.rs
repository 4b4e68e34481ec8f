//! Layers of production size, and tensors beyond a 32-bit index.

use super::bounds::Bounds;
use super::features::Switches;
use super::random::{ChaCha, Draw};
use super::sizes::{self, Dimension, boundary};
use super::{dressing, families, stages};
use crate::case::{Axis, Case, Op, Pattern, PostOp};

pub const MIN_MACS: u64 = 100_000_000;
pub const DEFAULT_MAX_MACS: u64 = 50_000_000_000;
/// Above this, cases keep to data that projection can check, or the reference would dominate.
const MAX_MACS_FOR_FULL_REFERENCE: u64 = 1_000_000_000;
const HUGE_ELEMENTS: i64 = 1 << 31;
/// A huge tensor and a result half its size, with room to spare.
pub const HUGE_BYTES: u64 = 14 << 30;

pub fn attempt(bounds: &Bounds, rng: &mut ChaCha) -> Option<Case> {
    let rank = bounds.draw_rank(rng);
    let side = boundary(rng, 1 + 8 / rank as i64, 2 + 13 / rank as i64);
    let mut case = Case::new(vec![Axis::new(side, 1); rank]);
    for axis in &mut case.axes {
        axis.field += rng.pick(&[0, 0, 0, 1, side / 3]);
    }
    bounds.draw_kind(&mut case, rng);
    bounds.only.impose(&mut case, rng);
    case.batch = boundary(rng, 0, 6);
    case.in_channels_per_group = boundary(rng, 5, 10);
    case.out_channels_per_group = boundary(rng, 5, 10);
    families::draw(&mut case, rng);
    let mut switches = Switches {
        bounds,
        rng,
        feature_chance: 8,
    };
    switches.geometry(&mut case);
    switches.settings(&mut case);

    let budget = draw_budget(bounds.max_macs, rng);
    let mut reducible = Dimension::all(&case);
    reducible.retain(|dimension| !matches!(dimension, Dimension::Kernel(_)));
    let mut case = sizes::reduce_until(case, &reducible, rng, |case| {
        case.macs() <= budget && case.bytes() <= bounds.max_bytes
    })?;
    dressing::dress_operands(&mut case, bounds);
    if case.macs() > MAX_MACS_FOR_FULL_REFERENCE {
        case.data.drop_scales();
        case.data.pattern = Pattern::Integers;
        case.post_ops.retain(|&post_op| post_op != PostOp::Relu);
    } else {
        stages::deploy(&mut case, bounds);
    }
    // Refusing cases far below their budget keeps the costs spread over the whole range.
    bounds
        .finish(case, rng)
        .filter(|case| case.macs() >= MIN_MACS.max(budget / 8))
}

/// Even on a log scale, from twice `MIN_MACS` up to `max_macs`.
fn draw_budget(max_macs: u64, rng: &mut ChaCha) -> u64 {
    let most_doublings = i64::from((max_macs / MIN_MACS).max(1).ilog2()) + 1;
    let doublings = rng.between(1, most_doublings);
    (MIN_MACS << doublings).min(max_macs)
}

/// A case whose `x` has more than 2³¹ elements, with little else.
pub fn attempt_huge(bounds: &Bounds, rng: &mut ChaCha) -> Option<Case> {
    let mut case = Case::new(vec![Axis::new(1, 1); bounds.draw_rank(rng)]);
    bounds.draw_pass_and_type(&mut case, rng);
    case.op = Op::Conv;
    case.data.seed = rng.word().into();
    case.batch = rng.pick(&[1, 2, 3, 33]);
    case.in_channels_per_group = rng.pick(&[8, 16, 17, 32, 64]);
    let (kernel, stride) = rng.pick(&[(1, 1), (1, 1), (2, 2), (3, 1), (3, 2)]);
    let rank = case.rank() as i64;
    for axis in &mut case.axes {
        *axis = Axis::layer(boundary(rng, 18 / rank, 20 / rank), kernel, stride, 0);
    }
    // The first axis is as long as it takes to pass the limit, given the other sizes.
    case.axes[0].field = 1;
    let [row_elements, _, _] = case.elements();
    case.axes[0].field = HUGE_ELEMENTS / row_elements as i64 + rng.between(1, 2);
    bounds
        .finish(case, rng)
        .filter(|case| case.elements()[0] > HUGE_ELEMENTS as u64)
}
