//! The ways in which a case can be made simpler.

use super::stage_edits;
use crate::case::params::{self, COUNTS, Param};
use crate::case::{
    AutoPad, Axis, Case, Data, Dtype, Layout, Layouts, MAX_RANK, MODEL_FORMS, Magnitude, Op, Pass,
    Pattern, PlanOptions, Repeats, Sign, Values, Zeros,
};
use crate::sample::random::{ChaCha, Draw, Stream, chacha};
use crate::sample::sizes::Dimension;
use std::ops::Range;
use std::rc::Rc;

/// `x`, `w` and `dy`: all of `Layouts::each_mut`, and what `Data::each_mut` has before the bias.
const MAIN_OPERANDS: usize = 3;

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

/// Smaller values of the same sign, from `neutral` up: every small one, those around each power of
/// two, and `value` less each power of two.
pub(super) fn simpler_values(value: i64, neutral: i64) -> Vec<i64> {
    const LARGEST_SMALL_SIZE: i64 = 6;
    let size = value.abs();
    let mut sizes: Vec<i64> = (neutral..=LARGEST_SMALL_SIZE).collect();
    for exponent in 0..=size.max(1).ilog2() {
        let power = 1i64 << exponent;
        sizes.extend([power, power + 1, power * 2 - 1, size - power]);
    }
    sizes.retain(|smaller| (neutral..size).contains(smaller));
    sizes.sort_unstable();
    sizes.dedup();
    sizes
        .into_iter()
        .map(|size| size * value.signum())
        .collect()
}

/// The output size that a changed axis is given a new field for.
#[derive(Clone, Copy)]
enum OutputSize {
    One,
    AsBefore,
}

/// The field that gives `new` this output size, and as much of `old`'s remainder as its stride allows.
/// A transposed convolution has no remainder, and gets the smallest field.
fn fitting_field(op: Op, old: &Axis, new: &Axis, output_size: OutputSize) -> i64 {
    if op == Op::Transposed {
        return 1;
    }
    let steps = match output_size {
        OutputSize::One => 0,
        OutputSize::AsBefore => (old.dense_windows() - 1) / old.stride,
    };
    let remainder = old.remainder(Op::Conv).min(new.stride - 1);
    let wanted_windows = steps * new.stride + remainder + 1;
    let growth = (wanted_windows - new.dense_windows()) / new.input_dilation;
    (new.field + growth).max(1)
}

/// `change`, and then a new field for each axis that it changed.
fn refitted(change: Edit, output_size: OutputSize) -> Edit {
    edit(move |case| {
        let old_axes = case.axes.clone();
        change(case);
        for (axis, old) in case.axes.iter_mut().zip(old_axes) {
            if *axis != old {
                axis.field = fitting_field(case.op, &old, axis, output_size);
            }
        }
    })
}

/// Each cuts one size to about a quarter, and keeps its remainder for the usual blocks.
pub fn quarters(case: &Case) -> Vec<Edit> {
    let quarter = |size: Dimension| {
        edit(move |case| {
            if Dimension::all(case).contains(&size) {
                let value = size.get(case);
                size.set(case, value - value * 3 / 4 / 8 * 8);
            }
        })
    };
    Dimension::all(case).into_iter().map(quarter).collect()
}

/// Those of `groups` that take features away, and leave the sizes, the pass and the type.
pub fn removals(case: &Case) -> Vec<Vec<Edit>> {
    // All at once spares steps, which matters when each failure costs a new process.
    let all = edit(|case| settings().iter().for_each(|setting| setting(case)));
    let mut groups = vec![vec![all]];
    groups.extend(settings().into_iter().map(|setting| vec![setting]));
    groups.extend(stage_edits::groups(case));
    groups
}

/// Groups of alternatives. The shrinker takes the simplest one of a group that still fails.
pub fn groups(case: &Case) -> Vec<Vec<Edit>> {
    let mut groups = vec![counts_cleared(), kinds(), axes_dropped(case.rank())];
    groups.extend(removals(case));
    for param in &COUNTS {
        groups.push(lower_count(case, param));
    }
    let both_pads = ["pad_lower", "pad_upper"]
        .map(|key| params::per_axis_named(key).expect("a key of the case"));
    groups.extend(per_axis(case, &both_pads));
    for param in params::per_axis() {
        groups.extend(per_axis(case, &[param]));
    }
    groups.push(kernel_with_padding(case));
    groups.push(equal_values(case));
    groups.push(merged_sizes(case));
    groups
}

fn lower_count(case: &Case, param: &'static Param<Case>) -> Vec<Edit> {
    let set = |value| edit(move |case| (param.set)(case, value));
    let values = simpler_values((param.get)(case), 1);
    values.into_iter().map(set).collect()
}

/// A group that lowers the parameters on all axes at once, and then one for each axis.
fn per_axis(case: &Case, params: &[&'static Param<Axis>]) -> Vec<Vec<Edit>> {
    let mut groups = vec![lower_on_axes(case, params, 0..MAX_RANK)];
    if case.rank() > 1 {
        let on_one = |index| lower_on_axes(case, params, index..index + 1);
        groups.extend((0..case.rank()).map(on_one));
    }
    groups
}

/// Each edit gives all the parameters one value.
fn lower_on_axes(case: &Case, params: &[&'static Param<Axis>], axes: Range<usize>) -> Vec<Edit> {
    let chosen = case.axes.iter().take(axes.end).skip(axes.start);
    let present = chosen.flat_map(|axis| params.iter().map(|param| (param.get)(axis)));
    let largest = present.max_by_key(|value| value.abs()).unwrap_or(0);
    let mut values = simpler_values(largest, params[0].neutral);
    // Making several values equal can be simpler without making the largest smaller.
    if params.len() > 1 {
        values.push(largest);
    }
    let mut edits = Vec::new();
    for value in values {
        let change = set_on_axes(params.to_vec(), axes.clone(), value);
        // A remainder or an output size is often the trigger, and a new field can keep it.
        if params[0].key != "field" {
            edits.push(refitted(change.clone(), OutputSize::One));
            edits.push(refitted(change.clone(), OutputSize::AsBefore));
        }
        edits.push(change);
    }
    edits
}

fn set_on_axes(params: Vec<&'static Param<Axis>>, axes: Range<usize>, value: i64) -> Edit {
    edit(move |case| {
        for axis in case.axes.iter_mut().take(axes.end).skip(axes.start) {
            for param in &params {
                (param.set)(axis, value);
            }
        }
    })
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
    let longest = case.axes.iter().map(|axis| axis.kernel).max().unwrap_or(1);
    simpler_values(longest, 1)
        .into_iter()
        .map(shorten)
        .collect()
}

fn has_bit(mask: u32, bit: usize) -> bool {
    (mask >> bit) & 1 != 0
}

/// Sets counts to 1, in every combination.
fn counts_cleared() -> Vec<Edit> {
    let clear = |chosen: u32| {
        edit(move |case| {
            for (index, param) in COUNTS.iter().enumerate() {
                if has_bit(chosen, index) {
                    (param.set)(case, 1);
                }
            }
        })
    };
    (1..1 << COUNTS.len()).map(clear).collect()
}

/// Another pass, type or operation.
fn kinds() -> Vec<Edit> {
    let mut edits = Vec::new();
    for &pass in Pass::ALL {
        edits.push(edit(move |case| *case = case.in_pass(pass)));
    }
    for &dtype in Dtype::ALL {
        edits.push(edit(move |case| case.dtype = dtype));
    }
    edits.push(edit(|case| {
        if let Some(flipped) = adjoint(case) {
            *case = flipped;
        }
    }));
    edits.push(edit(|case| case.op = Op::Conv));
    edits.extend(zeros_in_f32());
    edits
}

/// Long sums in a narrow type are thinned out, and a bug may need only the zeros that this leaves.
fn zeros_in_f32() -> impl Iterator<Item = Edit> {
    (0..MAIN_OPERANDS).map(|index| {
        edit(move |case| {
            if case.dtype.output().bytes() == 2 {
                case.dtype = Dtype::F32;
                case.data.each_mut()[index].zeros = Zeros::Scattered;
            }
        })
    })
}

/// For each operand, the ways to make its values plainer.
fn plainer_values() -> Vec<Edit> {
    let changes: [fn(&mut Values); 7] = [
        |values| values.zeros = Zeros::None,
        |values| values.zeros = values.zeros.min(Zeros::Scattered),
        |values| values.repeats = Repeats::None,
        |values| values.repeats = values.repeats.min(Repeats::Filters),
        // Only now, since a constant may fail by its sign alone.
        |values| values.sign = Sign::Mixed,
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

/// Keeps some of the axes, in every combination but none and all.
fn axes_dropped(rank: usize) -> Vec<Edit> {
    let keep = |kept: u32| {
        edit(move |case| {
            let old_axes = std::mem::take(&mut case.axes);
            for (index, axis) in old_axes.into_iter().enumerate() {
                if has_bit(kept, index) {
                    case.axes.push(axis);
                }
            }
        })
    };
    let all_axes = (1 << rank) - 1;
    (1..all_axes).map(keep).collect()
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

/// Each edit puts one setting back to its default, or nearer to it.
fn settings() -> Vec<Edit> {
    let mut edits = vec![
        edit(|case| case.layout = Layouts::default()),
        edit(|case| case.pre_ops.clear()),
        edit(|case| case.post_ops.clear()),
        edit(|case| case.quantization = None),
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
            if let Some(plan) = &mut case.plan {
                plan.tiles = PlanOptions::default().tiles;
            }
        }),
    ];
    for form in &MODEL_FORMS {
        edits.push(edit(|case| *(form.switch)(case) = false));
    }
    for index in 0..MAIN_OPERANDS {
        edits.push(edit(move |case| {
            *case.layout.each_mut()[index] = Layout::Contiguous
        }));
        edits.push(edit(move |case| {
            let layout = &mut *case.layout.each_mut()[index];
            *layout = plainer_layout(*layout);
        }));
    }
    edits.extend(plainer_values());
    for index in 0..PlanOptions::SWITCHES {
        edits.push(edit(move |case| {
            if let Some(plan) = &mut case.plan {
                *plan.switches()[index] = false;
            }
        }));
    }
    edits
}

/// Lowers all the numbers that are equal, since their equality may be the trigger.
fn equal_values(case: &Case) -> Vec<Edit> {
    let mut sizes: Vec<i64> = Dimension::all(case)
        .into_iter()
        .map(|dimension| dimension.get(case))
        .filter(|&size| size > 2)
        .collect();
    sizes.sort_unstable();
    sizes.dedup();
    let mut edits = Vec::new();
    for old in sizes {
        for new in simpler_values(old, 2) {
            edits.push(edit(move |case| replace_everywhere(case, old, new)));
        }
    }
    edits
}

fn replace_everywhere(case: &mut Case, old: i64, new: i64) {
    // The input channels of all groups together count as one of the numbers.
    if case.groups * case.in_channels_per_group == old {
        if case.in_channels_per_group == 1 {
            case.groups = new;
        } else {
            case.groups = 1;
            case.in_channels_per_group = new;
        }
    }
    for param in &COUNTS {
        if (param.get)(case) == old {
            (param.set)(case, new);
        }
    }
    for axis in &mut case.axes {
        for param in params::per_axis() {
            if (param.get)(axis) == old {
                (param.set)(axis, new);
            }
        }
    }
}

/// Moves one size into another, for a bug that needs only their product to be large.
fn merged_sizes(case: &Case) -> Vec<Edit> {
    let dimensions = Dimension::all(case);
    let mut edits = Vec::new();
    for (from, dimension) in dimensions.iter().enumerate() {
        for into in 0..dimensions.len() {
            if from != into && dimension.get(case) > 1 {
                edits.push(edit(move |case| merge_size(case, from, into)));
            }
        }
    }
    edits.push(edit(merge_axes));
    edits
}

/// `from` and `into` are positions in `Dimension::all`. Another case of a sequence may lack them.
fn merge_size(case: &mut Case, from: usize, into: usize) {
    let dimensions = Dimension::all(case);
    if let (Some(from), Some(into)) = (dimensions.get(from), dimensions.get(into)) {
        let product = into.get(case).saturating_mul(from.get(case));
        into.set(case, product);
        from.set(case, 1);
    }
}

/// Leaves one plain axis, with as many positions and taps as all of them had.
fn merge_axes(case: &mut Case) {
    let field = case.axes.iter().map(|axis| axis.field).product();
    let kernel = case.taps() as i64;
    case.axes = vec![Axis::new(field, kernel)];
}

/// Redraws the small numbers of one axis, to leave a minimum that no single step can improve.
pub fn random_jump(seed: u64) -> Edit {
    const PERCENT_WITH_AN_AXIS_FEWER: u32 = 25;
    const PERCENT_WITH_EQUAL_PADS: u32 = 50;
    edit(move |case| {
        let mut rng = chacha(seed, Stream::Triage);
        if case.rank() > 1 && rng.percent(PERCENT_WITH_AN_AXIS_FEWER) {
            case.axes.remove(rng.index(case.rank()));
        }
        let index = rng.index(case.rank());
        let has_equal_pads = rng.percent(PERCENT_WITH_EQUAL_PADS);
        let axis = &mut case.axes[index];
        redraw_small_numbers(axis, &mut rng);
        if has_equal_pads {
            let pad = rng.pick(&[axis.pad_lower, axis.pad_upper]);
            axis.pad_lower = pad;
            axis.pad_upper = pad;
        }
    })
}

fn redraw_small_numbers(axis: &mut Axis, rng: &mut ChaCha) {
    /// A number that is still larger after shrinking is likely to be what the bug needs.
    const LARGEST_REDRAWN: i64 = 8;
    /// One number may have to grow before the others can shrink.
    const MAX_INCREASE: i64 = 2;
    const PERCENT_REDRAWN: u32 = 70;
    for param in params::per_axis() {
        let value = (param.get)(axis);
        let is_in_use = value != param.neutral || matches!(param.key, "field" | "kernel");
        if is_in_use && value.abs() <= LARGEST_REDRAWN && rng.percent(PERCENT_REDRAWN) {
            let most = (value.abs() + MAX_INCREASE).min(param.max);
            let size = rng.between(param.neutral, most);
            (param.set)(axis, size * value.signum());
        }
    }
}
