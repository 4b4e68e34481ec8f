//! The ways in which a case can be made simpler.

use super::stage_edits;
use crate::case::params::{self, COUNTS, Param};

use crate::case::{
    AutoPad, Axis, Case, Data, Dtype, Layout, Layouts, Magnitude, Op, Pass, Pattern, PlanOptions,
    Repeats, Sign, Values, Zeros,
};
use crate::sample::random::{Draw, Stream, chacha};
use crate::sample::sizes::Dimension;
use std::rc::Rc;

/// Changes a case, which may then need repair. The same edit suits each case of a sequence.
pub type Edit = Rc<dyn Fn(&mut Case)>;

pub(super) fn edit(change: impl Fn(&mut Case) + 'static) -> Edit {
    Rc::new(change)
}

/// The same sums with the roles of `x` and `y` exchanged.
pub fn adjoint(case: &Case) -> Option<Case> {
    let flip = |axis: &Axis| match case.op {
        Op::Conv => Axis {
            field: axis.output(Op::Conv),
            output_padding: axis.remainder(Op::Conv),
            ..*axis
        },
        Op::Transposed => Axis {
            field: axis.output(Op::Transposed),
            output_padding: 0,
            ..*axis
        },
    };
    Case {
        op: if case.op == Op::Conv {
            Op::Transposed
        } else {
            Op::Conv
        },
        pass: match case.pass {
            Pass::Fwd => Pass::BwdData,
            Pass::BwdData => Pass::Fwd,
            Pass::BwdWeights | Pass::Training => case.pass,
            Pass::BwdBias => return None,
        },
        data: Data {
            x: case.data.dy,
            dy: case.data.x,
            ..case.data
        },
        in_channels_per_group: case.out_channels_per_group,
        out_channels_per_group: case.in_channels_per_group,
        axes: case.axes.iter().map(flip).collect(),
        auto_pad: AutoPad::None,
        layout: Layouts {
            x: case.layout.dy,
            w: case.layout.w,
            dy: case.layout.x,
        },
        all_passes: false,
        ..case.clone()
    }
    .repaired()
}

/// Values from `neutral` towards `value`: the smallest, block boundaries, and steps back from it.
pub(super) fn simpler_values(value: i64, neutral: i64) -> Vec<i64> {
    let size = value.abs();
    let powers = (0..=size.max(1).ilog2()).map(|exponent| 1i64 << exponent);
    let near_boundaries = powers.flat_map(|power| [power, power + 1, power * 2 - 1, size - power]);
    let mut sizes: Vec<i64> = (neutral..=6)
        .chain(near_boundaries)
        .filter(|smaller| (neutral..size).contains(smaller))
        .collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
        .into_iter()
        .map(|size| size * value.signum())
        .collect()
}

/// `change` alone, and with each field refitted: a remainder or an output size is often the trigger.
fn refitted(change: Edit) -> [Edit; 3] {
    let keeping = |keeps_size: bool| {
        let change = change.clone();
        edit(move |case| {
            let before = case.axes.clone();
            change(case);
            for (axis, old) in case
                .axes
                .iter_mut()
                .zip(before)
                .filter(|(axis, old)| *axis != old)
            {
                let windows = if keeps_size {
                    (old.dense_windows() - 1) / old.stride
                } else {
                    0
                };
                let wanted =
                    windows * axis.stride + old.remainder(Op::Conv).min(axis.stride - 1) + 1;
                axis.field = if case.op == Op::Conv {
                    (axis.field + (wanted - axis.dense_windows()) / axis.input_dilation).max(1)
                } else {
                    1
                };
            }
        })
    };
    [keeping(false), keeping(true), change]
}

/// Groups of alternatives. The shrinker takes the simplest one of a group that still fails.
pub fn groups(case: &Case) -> Vec<Vec<Edit>> {
    let mut groups = vec![many_at_once(), kinds(), axes_dropped(case.rank())];
    groups.extend(settings().into_iter().map(|edit| vec![edit]));
    groups.extend(stage_edits::groups(case));
    for param in &COUNTS {
        groups.push(
            simpler_values((param.get)(case), 1)
                .into_iter()
                .map(|value| edit(move |case| (param.set)(case, value)))
                .collect(),
        );
    }
    let pads: &[&Param<Axis>] = &["pad_lower", "pad_upper"]
        .map(|key| params::per_axis_named(key).expect("a key of the case"));
    let singles = params::per_axis().map(|param| vec![param]);
    for together in [pads.to_vec()].into_iter().chain(singles) {
        // All axes at once, then each.
        for only in [None]
            .into_iter()
            .chain((0..case.rank()).map(Some).filter(|_| case.rank() > 1))
        {
            groups.push(per_axis(case, &together, only));
        }
    }
    groups.extend([
        kernel_with_padding(case),
        equal_values(case),
        exchanges(case),
    ]);
    groups
}

fn per_axis(case: &Case, together: &[&'static Param<Axis>], only: Option<usize>) -> Vec<Edit> {
    let is_chosen = move |index: usize| only.is_none_or(|only| only == index);
    let values = case
        .axes
        .iter()
        .enumerate()
        .filter(|(index, _)| is_chosen(*index))
        .flat_map(|(_, axis)| together.iter().map(|param| (param.get)(axis)));
    let largest = values.max_by_key(|value| value.abs()).unwrap_or(0);
    let mut values = simpler_values(largest, together[0].neutral);
    // Making several values equal can be simpler without making the largest smaller.
    values.extend((together.len() > 1).then_some(largest));
    let set = |value: i64| {
        let together = together.to_vec();
        edit(move |case| {
            for (_, axis) in case
                .axes
                .iter_mut()
                .enumerate()
                .filter(|(index, _)| is_chosen(*index))
            {
                together.iter().for_each(|param| (param.set)(axis, value));
            }
        })
    };
    if together[0].key == "field" {
        values.into_iter().map(set).collect()
    } else {
        values
            .into_iter()
            .flat_map(|value| refitted(set(value)))
            .collect()
    }
}

/// Shortens the kernel and its padding together, so that the output keeps its size.
fn kernel_with_padding(case: &Case) -> Vec<Edit> {
    let shorten = |kernel: i64| {
        edit(move |case| {
            for axis in case.axes.iter_mut().filter(|axis| axis.kernel > kernel) {
                let spare = (axis.kernel - kernel) * axis.dilation / 2;
                let trimmed = |pad: i64| pad - spare.min(pad.max(0));
                *axis = Axis {
                    kernel,
                    pad_lower: trimmed(axis.pad_lower),
                    pad_upper: trimmed(axis.pad_upper),
                    ..*axis
                };
            }
        })
    };
    simpler_values(
        case.axes.iter().map(|axis| axis.kernel).max().unwrap_or(1),
        1,
    )
    .into_iter()
    .map(shorten)
    .collect()
}

/// Clears the settings and the counts in every combination. That spares steps, which matters when
/// each failure costs a new process.
fn many_at_once() -> Vec<Edit> {
    let clear = |mask: u32| {
        edit(move |case| {
            if mask & 1 != 0 {
                for setting in settings() {
                    setting(case);
                }
            }
            for (bit, param) in (1..).zip(&COUNTS) {
                if mask >> bit & 1 != 0 {
                    (param.set)(case, 1);
                }
            }
        })
    };
    (1..2 << COUNTS.len()).map(clear).collect()
}

fn kinds() -> Vec<Edit> {
    let flipped = edit(|case| *case = adjoint(case).unwrap_or_else(|| case.clone()));
    let passes = Pass::ALL
        .iter()
        .map(|&pass| edit(move |case| *case = case.in_pass(pass)));
    let dtypes = Dtype::ALL
        .iter()
        .map(|&dtype| edit(move |case| case.dtype = dtype));
    passes
        .chain(dtypes)
        .chain([flipped, edit(|case| case.op = Op::Conv)])
        .chain(zeros_in_f32())
        .collect()
}

/// Long sums in a narrow type are thinned out, and a bug may need only the zeros that this leaves.
fn zeros_in_f32() -> impl Iterator<Item = Edit> {
    (0..3).map(|index| {
        edit(move |case| {
            if case.dtype.output().bytes() == 2 {
                case.dtype = Dtype::F32;
                case.data.each_mut()[index].zeros = Zeros::Scattered;
            }
        })
    })
}

/// A constant has one sign, which may be all that a bug needs.
fn keep_only_sign(values: &mut Values, sign: Sign) {
    if values.repeats == Repeats::Constant {
        values.repeats = Repeats::None;
        values.sign = sign;
    }
}

/// For each operand, the ways to make its values plainer.
fn plainer_values() -> Vec<Edit> {
    let changes: [fn(&mut Values); 9] = [
        |values| values.zeros = Zeros::None,
        |values| values.zeros = values.zeros.min(Zeros::Scattered),
        |values| values.sign = Sign::Mixed,
        |values| values.repeats = Repeats::None,
        |values| values.repeats = values.repeats.min(Repeats::Filters),
        |values| keep_only_sign(values, Sign::Positive),
        |values| keep_only_sign(values, Sign::Negative),
        |values| values.magnitude = Magnitude::Unit,
        |values| values.magnitude = values.magnitude.min(Magnitude::Small),
    ];
    let mut edits = Vec::new();
    for index in 0..Data::INPUTS.len() {
        for change in changes {
            edits.push(edit(move |case| change(case.data.each_mut()[index])));
        }
    }
    edits
}

fn axes_dropped(rank: usize) -> Vec<Edit> {
    let keep = |mask: u32| {
        edit(move |case| {
            let mut bits = (0..).map(|index| mask >> index & 1 != 0);
            case.axes.retain(|_| bits.next() == Some(true));
        })
    };
    (1..(1 << rank) - 1).map(keep).collect()
}

/// A layout that keeps the order of the axes, or the kind of oddity.
fn plainer_layout(layout: Layout) -> Layout {
    match layout {
        Layout::ChannelSlice | Layout::OddStridesLast => Layout::ChannelsLast,
        Layout::SwappedOuter | Layout::SwappedInner => Layout::Reversed,
        Layout::BroadcastField => Layout::Broadcast,
        _ => layout,
    }
}

fn settings() -> Vec<Edit> {
    let mut edits = vec![
        edit(|case| case.layout = Layouts::default()),
        edit(|case| case.pre_ops.clear()),
        edit(|case| case.post_ops.clear()),
        edit(|case| case.quantization = None),
        edit(|case| case.weights_as_inputs = false),
        edit(|case| case.dynamic_sizes = false),
        edit(|case| case.bias = false),
        edit(|case| case.own_weights = None),
        edit(|case| case.unbatched = false),
        edit(|case| case.batch = case.batch.max(1)),
        edit(|case| case.data = case.data.plain()),
        edit(|case| case.data.pattern = Pattern::Integers),
        edit(|case| case.data.pattern = case.data.pattern.min(Pattern::Special)),
        edit(|case| case.data.channel_scales = false),
        edit(|case| case.auto_pad = AutoPad::None),
        edit(|case| case.auto_pad = case.auto_pad.min(AutoPad::SameUpper)),
        edit(|case| case.partials = None),
        edit(|case| {
            case.plan
                .iter_mut()
                .for_each(|plan| plan.tiles = PlanOptions::default().tiles)
        }),
    ];
    edits.extend(
        (0..3).map(|index| edit(move |case| *case.layout.each_mut()[index] = Layout::Contiguous)),
    );
    for index in 0..3 {
        edits.push(edit(move |case| {
            let layout = &mut *case.layout.each_mut()[index];
            *layout = plainer_layout(*layout);
        }));
    }
    edits.extend(plainer_values());
    edits.extend((0..PlanOptions::SWITCHES).map(|index| {
        edit(move |case| {
            case.plan
                .iter_mut()
                .for_each(|plan| *plan.switches()[index] = false)
        })
    }));
    edits
}

/// Lowers all the numbers that are equal, since their equality may be the trigger.
fn equal_values(case: &Case) -> Vec<Edit> {
    let mut values: Vec<i64> = Dimension::all(case)
        .into_iter()
        .map(|dimension| dimension.get(case))
        .filter(|&value| value > 2)
        .collect();
    values.sort_unstable();
    values.dedup();
    let replace = |old: i64, new: i64| {
        edit(move |case| {
            if case.groups * case.in_channels_per_group == old {
                (case.groups, case.in_channels_per_group) = if case.in_channels_per_group == 1 {
                    (new, 1)
                } else {
                    (1, new)
                };
            }
            COUNTS.iter().for_each(|param| {
                (param.set)(
                    case,
                    Some((param.get)(case))
                        .filter(|&value| value != old)
                        .unwrap_or(new),
                )
            });
            for (axis, param) in
                (0..case.rank()).flat_map(|axis| params::per_axis().map(move |param| (axis, param)))
            {
                if (param.get)(&case.axes[axis]) == old {
                    (param.set)(&mut case.axes[axis], new);
                }
            }
        })
    };
    values
        .into_iter()
        .flat_map(|old| {
            simpler_values(old, 2)
                .into_iter()
                .map(move |new| replace(old, new))
        })
        .collect()
}

/// Moves one size into another, for a bug that needs only their product to be large.
fn exchanges(case: &Case) -> Vec<Edit> {
    let merge = |(from, into): (usize, usize)| {
        edit(move |case| {
            let dimensions = Dimension::all(case);
            if let Some((from, into)) = dimensions.get(from).zip(dimensions.get(into)) {
                into.set(case, into.get(case).saturating_mul(from.get(case)));
                from.set(case, 1);
            }
        })
    };
    let dimensions = Dimension::all(case);
    let pairs =
        (0..dimensions.len()).flat_map(|from| (0..dimensions.len()).map(move |into| (from, into)));
    let mut edits: Vec<Edit> = pairs
        .filter(|&(from, into)| from != into && dimensions[from].get(case) > 1)
        .map(merge)
        .collect();
    edits.push(edit(|case| {
        let (fields, taps) = (
            case.axes.iter().map(|axis| axis.field).product(),
            case.taps() as i64,
        );
        case.axes = vec![Axis::new(fields, taps)];
    }));
    edits
}

/// Redraws the small numbers of one axis, to leave a minimum that no single step can improve.
pub fn random_jump(seed: u64) -> Edit {
    edit(move |case| {
        let mut rng = chacha(seed, Stream::Triage);
        if case.rank() > 1 && rng.percent(25) {
            case.axes.remove(rng.index(case.rank()));
        }
        let (index, is_symmetric) = (rng.index(case.rank()), rng.percent(50));
        let axis = &mut case.axes[index];
        for param in params::per_axis() {
            let value = (param.get)(axis);
            if (value != param.neutral || matches!(param.key, "field" | "kernel"))
                && value.abs() <= 8
                && rng.percent(70)
            {
                (param.set)(
                    axis,
                    rng.between(param.neutral, (value.abs() + 2).min(param.max)) * value.signum(),
                );
            }
        }
        if is_symmetric {
            (axis.pad_lower, axis.pad_upper) = rng.pick(&[
                (axis.pad_lower, axis.pad_lower),
                (axis.pad_upper, axis.pad_upper),
            ]);
        }
    })
}
