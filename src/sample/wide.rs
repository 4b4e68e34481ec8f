//! The default space: small cases with every feature, aimed at where kernels go wrong.

use super::bounds::Bounds;
use super::features::Switches;
use super::random::{ChaCha, Draw};
use super::sizes::{self, Dimension, boundary, tiny};
use super::traits::Aim;
use super::{dressing, families, stages};
use crate::case::{AutoPad, Axis, Case, Op, Pass};

pub const DEFAULT_MAX_MACS: u64 = 1 << 22;
/// Keeps the harness, which holds two cases per job, within a few tens of megabytes.
const MAX_ELEMENTS: u64 = 1 << 18;
/// With less `reach` than this, a result is nearly all zeros and proves little.
const MIN_REACH: f64 = 0.15;
/// The chance that such a case is kept all the same, since some bugs need one.
const LOW_REACH_PERCENT: u32 = 8;

/// One attempt, which fails if the result is out of bounds.
pub fn attempt(bounds: &Bounds, rng: &mut ChaCha) -> Option<Case> {
    let mut case = Case::new(vec![Axis::new(1, 1); bounds.draw_rank(rng)]);
    bounds.draw_kind(&mut case, rng);
    bounds.only.impose(&mut case, rng);
    let is_family = rng.percent(40);
    let feature_chance = rng.pick(&[4, 12, 25, 40, 60]);
    let mut reducible = Dimension::all(&case);
    if is_family {
        layer_sizes(&mut case, rng);
        families::draw(&mut case, rng);
        reducible.retain(|dimension| !matches!(dimension, Dimension::Kernel(_)));
    } else {
        free_sizes(&mut case, rng);
    }
    let mut switches = Switches {
        bounds,
        rng,
        feature_chance,
    };
    // Most features would take a family's geometry off its fast path.
    if is_family {
        switches.feature_chance /= 4;
    }
    switches.geometry(&mut case);
    switches.feature_chance = feature_chance;
    switches.settings(&mut case);

    if rng.percent(35) {
        let large = reducible.swap_remove(rng.index(reducible.len()));
        enlarge(&mut case, large, rng);
    }
    bounds.only.impose(&mut case, rng);
    let budget = draw_budget(bounds.max_macs, is_family, rng);
    let mut case = sizes::reduce_until(with_room_for_same(case), &reducible, rng, |case| {
        case.macs() <= budget && is_compact(case, MAX_ELEMENTS)
    })?;
    for _ in 0..rng.pick(&[0, 0, 0, 1, 1, 2]) {
        relate(&mut case, is_family, rng);
    }
    complete(case, bounds, rng)
}

/// One attempt at a case with these traits. It stays plain in most other ways, as fast paths want.
pub fn attempt_at(aim: Aim, bounds: &Bounds, rng: &mut ChaCha) -> Option<Case> {
    let mut case = aim.case(bounds, rng);
    let layout = case.layout;
    let feature_chance = rng.pick(&[0, 12, 25]);
    let mut switches = Switches {
        bounds,
        rng,
        feature_chance,
    };
    if case.op == Op::Conv && case.auto_pad == AutoPad::None {
        switches.extra_transforms(&mut case, feature_chance / 2);
    }
    switches.settings(&mut case);
    case.layout = layout;
    bounds.only.impose(&mut case, rng);
    // Extremes that cannot all be afforded give way.
    let budget = bounds.max_macs >> rng.pick(&[0, 2, 3, 4]);
    let reducible = Dimension::all(&case);
    let case = sizes::reduce_until(with_room_for_same(case), &reducible, rng, |case| {
        case.macs() <= budget && is_compact(case, MAX_ELEMENTS)
    })?;
    complete(case, bounds, rng)
}

/// A transposed case can have SAME padding only with no output padding, and a kernel that spans its stride.
fn with_room_for_same(mut case: Case) -> Case {
    let is_same = matches!(case.auto_pad, AutoPad::SameUpper | AutoPad::SameLower);
    if is_same && case.op == Op::Transposed {
        for axis in &mut case.axes {
            axis.output_padding = 0;
            axis.kernel += if axis.span() < axis.stride {
                axis.stride
            } else {
                0
            };
        }
    }
    case
}

fn complete(mut case: Case, bounds: &Bounds, rng: &mut ChaCha) -> Option<Case> {
    dressing::dress(&mut case, bounds);
    stages::deploy(&mut case, bounds);
    let case = bounds.finish(case, rng)?;
    if !is_small_enough(&case, bounds) {
        return None;
    }
    let is_kept = reach(&case) >= MIN_REACH || rng.percent(LOW_REACH_PERCENT);
    is_kept.then_some(case)
}

/// A larger `--max-macs` makes room for larger tensors too.
pub fn is_small_enough(case: &Case, bounds: &Bounds) -> bool {
    const MACS_PER_ELEMENT: u64 = DEFAULT_MAX_MACS / MAX_ELEMENTS;
    is_compact(case, MAX_ELEMENTS.max(bounds.max_macs / MACS_PER_ELEMENT))
}

/// Whether no tensor has over `most` elements, nor one padded sample over four times as many.
fn is_compact(case: &Case, most: u64) -> bool {
    let channels = case
        .groups
        .saturating_mul(case.in_channels_per_group.max(case.out_channels_per_group))
        as u64;
    case.elements().iter().all(|&count| count <= most)
        && case.padded_positions().saturating_mul(channels) <= most.saturating_mul(4)
}

/// Even on a log scale. Most cases come out smaller, because their sizes start small.
fn draw_budget(max_macs: u64, is_family: bool, rng: &mut ChaCha) -> u64 {
    let top = i64::from(max_macs.max(1).ilog2());
    let exponent = rng.between(top.min(if is_family { 11 } else { 6 }), top);
    max_macs >> (top - exponent)
}

fn free_sizes(case: &mut Case, rng: &mut ChaCha) {
    let roomy = rng.pick(&[5, 25, 60]);
    let channels = |rng: &mut ChaCha| {
        if rng.percent(roomy) {
            boundary(rng, 2, 6)
        } else {
            tiny(rng)
        }
    };
    case.in_channels_per_group = channels(rng);
    case.out_channels_per_group = channels(rng);
    case.batch = if rng.percent(roomy / 4) {
        boundary(rng, 2, 5)
    } else {
        rng.pick(&[1, 1, 1, 2, 2, 3, 4])
    };
    for axis in &mut case.axes {
        axis.kernel = rng.pick(&[1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 6, 7]);
        axis.field = if rng.percent(20 + roomy) {
            boundary(rng, 2, 5)
        } else {
            rng.between(1, 10)
        };
    }
    if rng.percent(20) {
        case.axes = vec![case.axes[0]; case.rank()];
    }
}

fn layer_sizes(case: &mut Case, rng: &mut ChaCha) {
    case.batch = rng.pick(&[1, 1, 1, 1, 2, 2, 2, 3, 4, 8, 16, 17]);
    case.in_channels_per_group = boundary(rng, 1, 6);
    case.out_channels_per_group = if rng.percent(30) {
        case.in_channels_per_group
    } else {
        boundary(rng, 1, 6)
    };
    let is_square = rng.percent(50);
    let side = boundary(rng, 1, 5);
    for axis in &mut case.axes {
        axis.field = if is_square { side } else { boundary(rng, 1, 5) };
    }
}

fn enlarge(case: &mut Case, dimension: Dimension, rng: &mut ChaCha) {
    let top = match dimension {
        _ if rng.percent(60) => 6,
        Dimension::Field(_) => 16,
        Dimension::Kernel(_) | Dimension::Count(_) => 10,
    };
    let size = boundary(rng, 3, top);
    dimension.set(case, size);
    if let Dimension::Kernel(axis) = dimension {
        case.axes[axis].field += size;
    }
}

/// Makes two values equal, or one just fit another. A family keeps its kernel and stride.
fn relate(case: &mut Case, is_family: bool, rng: &mut ChaCha) {
    let dimensions = Dimension::all(case);
    let from = rng.pick(&dimensions);
    let to = rng.pick(&dimensions);
    let op = case.op;
    let index = rng.index(case.rank());
    let axis = &mut case.axes[index];
    match rng.below(if is_family { 5 } else { 10 }) {
        0 if is_family && matches!(to, Dimension::Kernel(_)) => {}
        0 | 5 => to.set(case, from.get(case)),
        1 => case.out_channels_per_group = case.in_channels_per_group,
        2 => {
            axis.field = if op == Op::Conv {
                rng.pick(&[1, axis.span(), axis.span() + 1])
            } else {
                1
            }
        }
        3 => axis.field += rng.pick(&[0, axis.stride - 1]) - axis.remainder(op).max(0),
        4 => {
            let field = axis.field;
            for axis in &mut case.axes {
                axis.field = field;
            }
        }
        6 => axis.stride = axis.kernel + rng.pick(&[0, 0, 1]),
        7 if axis.input_dilation > 1 => axis.stride = axis.input_dilation * rng.pick(&[1, 2]),
        7 => axis.dilation = axis.stride,
        8 => case.in_channels_per_group = 1,
        _ => case.out_channels_per_group = 1,
    }
}

/// An upper estimate of the share of the result that any product reaches.
fn reach(case: &Case) -> f64 {
    let share = |axis: &Axis| {
        let triples = axis.triples(case.op);
        let live_taps = triples.live_taps() as f64;
        let size = if case.pass == Pass::Fwd {
            axis.output(case.op)
        } else {
            axis.field
        };
        match case.pass {
            Pass::BwdBias => 1.0,
            Pass::BwdWeights | Pass::Training => live_taps / axis.kernel as f64,
            Pass::Fwd | Pass::BwdData => (triples.count() as f64 / size as f64).min(1.0),
        }
    };
    case.axes.iter().map(share).product()
}
