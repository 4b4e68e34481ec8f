//! Aims seeds at the traits that kernels branch on, so that every three of them meet in a short run.
//!
//! Each trait has 13 levels, of which the plain ones take several. A round of 13³ seeds is an
//! orthogonal array of strength three: each level is a polynomial of degree two, modulo 13, at the
//! trait's own point. Any three points fix such a polynomial, so any three levels meet exactly once.

use super::bounds::Bounds;
use super::random::{ChaCha, Draw, Stream, chacha};
use super::sizes::boundary;
use crate::base::hash;
use crate::case::tags::Tag;
use crate::case::{AutoPad, Axis, Case, Dtype, Layout, Layouts, Op, Pass};

const LEVELS: u64 = 13;
const ROUND: u64 = LEVELS.pow(3);
/// One for each point, and one for the leading coefficient.
const TRAITS: usize = LEVELS as usize + 1;

/// A level for each trait.
#[derive(Clone, Copy)]
pub struct Aim([usize; TRAITS]);

impl Aim {
    /// One of each two adjacent seeds is aimed. Not the even one, which two shards would not share.
    pub fn of_seed(seed: u64) -> Option<Self> {
        let pair = seed / 2;
        (hash::mix(pair) % 2 == seed % 2).then(|| Self::at(pair))
    }

    fn at(place: u64) -> Self {
        // Each round orders its rows and names its levels anew, so that other sets of four meet.
        let mut rng = chacha(place / ROUND, Stream::Traits);
        let step = LEVELS * u64::from(rng.below(169)) + u64::from(1 + rng.below(12));
        let row = place % ROUND * step % ROUND;
        let [constant, linear, square] = [row % LEVELS, row / LEVELS % LEVELS, row / 169];
        Self(std::array::from_fn(|point| {
            let value = match point as u64 {
                LEVELS => square,
                point => square * point * point + linear * point + constant,
            };
            let mut names: [usize; LEVELS as usize] = std::array::from_fn(|level| level);
            for last in 1..names.len() {
                names.swap(last, rng.index(last + 1));
            }
            names[(value % LEVELS) as usize]
        }))
    }

    /// A case with these traits, as far as the target declares them. The numbers within a level are drawn.
    pub fn case(self, bounds: &Bounds, rng: &mut ChaCha) -> Case {
        let [op, pass, dtype, rank, groups, ins, outs, rest @ ..] = self.0;
        let [batch, kernel, stride, dilation, padding, extent, layout] = rest;
        let supports = &bounds.supports;
        let ranks = bounds.only.ranks();
        let ranks = ranks.as_ref().unwrap_or(&supports.ranks);
        let rank = among(&[2, 1, 2, 3, 2, 1], ranks, rank);
        let mut case = Case::new(vec![Axis::new(1, 1); rank]);
        let passes = [Pass::Fwd, Pass::BwdWeights, Pass::BwdData, Pass::Fwd];
        case.pass = among(&passes, &supports.passes, pass);
        case.dtype = match dtype {
            8.. if supports.dtypes.contains(&Dtype::F32) => Dtype::F32,
            _ => among(&[], &supports.dtypes, dtype),
        };
        // Most targets have no gradients in 8 bits.
        if case.dtype.is_integer() && !supports.allows(&case) {
            case.pass = among(&[Pass::Fwd], &supports.passes, pass);
        }
        if op < 4 && bounds.declares(Tag::Transposed) {
            case.op = Op::Transposed;
        }
        if bounds.declares(Tag::Groups) {
            case.groups = group_count(groups, rng);
        }
        case.in_channels_per_group = channels(ins, rng);
        case.out_channels_per_group = match outs {
            12 => case.in_channels_per_group,
            _ => channels(outs, rng),
        };
        case.batch = match batch {
            0..7 => 1,
            7..11 => rng.between(2, 3),
            11 => rng.between(4, 9),
            _ => boundary(rng, 4, 5),
        };
        set_kernel(&mut case, kernel, rng);
        if bounds.declares(Tag::Stride) {
            set_stride(&mut case, stride, rng);
        }
        if bounds.declares(Tag::Dilation) {
            set_dilation(&mut case, dilation, rng);
        }
        set_padding(&mut case, padding, bounds, rng);
        set_extent(&mut case, extent, rng);
        if bounds.declares(Tag::Layouts) {
            set_layout(&mut case, layout, rng);
        }
        case
    }
}

/// The level's entry among those of `weighted` that are allowed, or else among all that are.
fn among<T: Copy + PartialEq>(weighted: &[T], allowed: &[T], level: usize) -> T {
    let mut options = weighted.to_vec();
    options.retain(|option| allowed.contains(option));
    let options = if options.is_empty() {
        allowed
    } else {
        &options
    };
    options[level % options.len()]
}

fn group_count(level: usize, rng: &mut ChaCha) -> i64 {
    match level {
        0..6 => 1,
        6..9 => rng.between(2, 3),
        9 => rng.between(4, 7),
        10 => 8 * rng.between(1, 4),
        11 => rng.between(9, 40),
        _ => boundary(rng, 6, 13),
    }
}

/// Below, at and just off the widths of vectors, and past those of blocks.
fn channels(level: usize, rng: &mut ChaCha) -> i64 {
    match level {
        0..3 => 1,
        3 | 12 => 2,
        4 => rng.between(3, 4),
        5 => rng.between(4, 7),
        6 => rng.pick(&[8, 8, 12, 24]),
        7 => 16 * rng.pick(&[1, 1, 2, 3, 4]),
        8 => 8 * rng.between(1, 4) + rng.pick(&[-1, 1]),
        9 => rng.between(9, 31),
        10 => rng.between(33, 80),
        _ => boundary(rng, 6, 7),
    }
}

fn on_every_axis(case: &mut Case, edit: impl FnMut(&mut Axis)) {
    case.axes.iter_mut().for_each(edit);
}

/// Mostly the last, along which kernels are vectorised.
fn one_axis<'a>(case: &'a mut Case, rng: &mut ChaCha) -> &'a mut Axis {
    let index = rng.index(case.rank() + 1).min(case.rank() - 1);
    &mut case.axes[index]
}

fn set_kernel(case: &mut Case, level: usize, rng: &mut ChaCha) {
    let size = match level {
        0..4 | 10 => 1,
        4..7 => 3,
        7 => rng.pick(&[2, 2, 4]),
        _ => rng.pick(&[5, 5, 7]),
    };
    on_every_axis(case, |axis| axis.kernel = size);
    match level {
        9 | 11 => on_every_axis(case, |axis| axis.kernel = rng.between(1, 5)),
        10 => one_axis(case, rng).kernel = rng.between(2, 7),
        12 => {
            on_every_axis(case, |axis| axis.kernel = rng.between(1, 2));
            one_axis(case, rng).kernel = boundary(rng, 3, 5);
        }
        _ => {}
    }
}

fn set_stride(case: &mut Case, level: usize, rng: &mut ChaCha) {
    match level {
        0..6 => {}
        6..9 => on_every_axis(case, |axis| axis.stride = 2),
        9 => one_axis(case, rng).stride = rng.between(2, 3),
        10 => on_every_axis(case, |axis| axis.stride = axis.kernel),
        11 => on_every_axis(case, |axis| axis.stride = axis.kernel + rng.between(1, 4)),
        _ => on_every_axis(case, |axis| axis.stride = rng.between(1, 5)),
    }
}

fn set_dilation(case: &mut Case, level: usize, rng: &mut ChaCha) {
    match level {
        0..9 => {}
        9 => on_every_axis(case, |axis| axis.dilation = 2),
        10 => one_axis(case, rng).dilation = rng.between(2, 4),
        11 => on_every_axis(case, |axis| axis.dilation = axis.stride.max(2)),
        _ => one_axis(case, rng).dilation = boundary(rng, 2, 4),
    }
}

fn set_padding(case: &mut Case, level: usize, bounds: &Bounds, rng: &mut ChaCha) {
    let pad = |axis: &mut Axis, amount: i64| (axis.pad_lower, axis.pad_upper) = (amount, amount);
    if case.op == Op::Transposed && bounds.declares(Tag::OutputPadding) && rng.percent(40) {
        on_every_axis(case, |axis| {
            axis.output_padding = rng.between(0, axis.stride.max(axis.dilation) - 1)
        });
    }
    match level {
        0..4 => {}
        11 | 12 if bounds.declares(Tag::AutoPad) => {
            case.auto_pad = [AutoPad::SameUpper, AutoPad::SameLower][level - 11]
        }
        _ if !bounds.declares(Tag::Padding) => {}
        6 => on_every_axis(case, |axis| pad(axis, rng.between(0, 2))),
        7 => on_every_axis(case, |axis| pad(axis, axis.span() + rng.between(-1, 1))),
        8 => {
            let axis = one_axis(case, rng);
            pad(axis, axis.span() + boundary(rng, 0, 4));
        }
        9 | 10 if bounds.declares(Tag::AsymmetricPadding) => {
            let crops = level == 10 && bounds.declares(Tag::NegativePadding);
            on_every_axis(case, |axis| {
                axis.pad_lower = rng.between(if crops { -3 } else { 0 }, 3);
                axis.pad_upper = rng.between(if crops { -3 } else { 0 }, 3);
            });
        }
        _ => on_every_axis(case, |axis| pad(axis, axis.span() / 2)),
    }
}

/// The number of windows: the size of `y`, or of `x` when transposed.
fn set_extent(case: &mut Case, level: usize, rng: &mut ChaCha) {
    let (op, last) = (case.op, case.rank() - 1);
    for (index, axis) in case.axes.iter_mut().enumerate() {
        let windows = match (level, index == last) {
            (0, _) | (1 | 2, true) | (3, false) => 1,
            (1, false) => rng.between(2, 16),
            (3..7, true) | (_, false) => rng.between(2, 4),
            (7 | 8, true) => rng.between(5, 15),
            (9, true) => 8 * rng.between(1, 4),
            (10, true) => 8 * rng.between(1, 4) + 1,
            (_, true) => boundary(rng, 4, 6),
        };
        let left_over = rng.between(0, axis.stride - 1) * rng.between(0, 1);
        // In real layers the stride mostly divides the field, on every axis at once.
        let fill = (axis.pad_lower + axis.pad_upper - axis.span()).rem_euclid(axis.stride);
        let left_over = if level % 2 == 1 { fill } else { left_over };
        let covered = (windows - 1) * axis.stride + left_over;
        axis.field = match (op, case.auto_pad) {
            (Op::Transposed, _) => windows,
            (Op::Conv, AutoPad::None) => {
                (covered + axis.span() - axis.pad_lower - axis.pad_upper).max(rng.between(1, 3))
            }
            (Op::Conv, _) => covered + 1,
        };
    }
}

fn set_layout(case: &mut Case, level: usize, rng: &mut ChaCha) {
    match level {
        0..5 => {}
        5..9 => case.layout = Layouts::all(Layout::ChannelsLast),
        9 => case.layout.x = Layout::ChannelsLast,
        10 => case.layout.w = Layout::ChannelsLast,
        _ => {
            for layout in case.layout.each_mut() {
                *layout = rng.pick(Layout::BASIC);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn a_round_of_seeds_has_every_three_levels_of_every_three_traits() {
        let seeds = 14 * ROUND..16 * ROUND;
        let aims: Vec<Aim> = seeds.filter_map(Aim::of_seed).collect();
        for first in 0..TRAITS {
            for second in 0..first {
                for third in 0..second {
                    let levels = |aim: &Aim| [first, second, third].map(|it| aim.0[it]);
                    let met: HashSet<_> = aims.iter().map(levels).collect();
                    assert_eq!(met.len() as u64, ROUND);
                }
            }
        }
    }
}
