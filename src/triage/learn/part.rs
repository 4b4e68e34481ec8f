//! The parts that one case can take from another.

use crate::case::params::{self, COUNTS};
use crate::case::{Axis, Case, Quantization};
use crate::sample::random::{ChaCha, Draw};
use crate::sample::sizes::Dimension;
use crate::triage::edits::MAIN_OPERANDS;

const QUANTIZATION_MEMBERS: [fn(Quantization, &mut Quantization); 7] = [
    |donor, own| {
        own.weights = donor.weights;
        own.w_zero_point = donor.w_zero_point;
    },
    |donor, own| own.result = donor.result,
    |donor, own| own.x_zero_point = donor.x_zero_point,
    |donor, own| own.y_zero_point = donor.y_zero_point,
    |donor, own| own.per_channel = donor.per_channel,
    |donor, own| own.arbitrary_scales = donor.arbitrary_scales,
    |donor, own| own.qdq = donor.qdq,
];

/// One respect in which a case can be changed.
#[derive(Clone, Copy)]
pub enum Part {
    Op,
    Pass,
    Dtype,
    AutoPad,
    Bias,
    Unbatched,
    WeightsAsInputs,
    DynamicSizes,
    /// With the amounts of any pad.
    PreOps,
    PostOps,
    /// With the input's type.
    Quantization,
    /// One member of the quantisation, where both cases have one.
    QuantizationMember(fn(Quantization, &mut Quantization)),
    /// By its position in `Layouts::each_mut`.
    Layout(usize),
    Partials,
    Plan,
    Data,
    DataSeed,
    /// By its position in `COUNTS`.
    Count(usize),
    /// Positions in `params::per_axis` and among the axes, from the last.
    AxisValue {
        param: usize,
        from_end: usize,
    },
    /// Kernel, stride, dilation and padding of one axis together, which keeps their relations.
    Window {
        from_end: usize,
    },
    /// One axis more or fewer, at the start or at the end.
    Rank {
        at_start: bool,
    },
    /// Gives the donor's value to every size that equals this one, since a bug may need them equal.
    /// Here and below, a size is any number, taken modulo the length of `Dimension::all`.
    EqualSizes(usize),
    /// Exchanges two sizes, since a bug may need only their product.
    Exchange(usize, usize),
}

impl Part {
    /// Gives `case` the donor's value of this part. The case may then need repair.
    pub fn copy(self, donor: &Case, case: &mut Case) {
        let donor_axis = |from_end: usize| donor.axes[donor.rank() - 1 - from_end % donor.rank()];
        let sizes = Dimension::all(case);
        match self {
            Self::Op => case.op = donor.op,
            Self::Pass => *case = case.in_pass(donor.pass),
            Self::Dtype => case.dtype = donor.dtype,
            Self::AutoPad => case.auto_pad = donor.auto_pad,
            Self::Bias => case.bias = donor.bias,
            Self::Unbatched => case.unbatched = donor.unbatched,
            Self::WeightsAsInputs => case.weights_as_inputs = donor.weights_as_inputs,
            Self::DynamicSizes => case.dynamic_sizes = donor.dynamic_sizes,
            Self::PreOps => {
                case.pre_ops.clone_from(&donor.pre_ops);
                for (from_end, axis) in case.axes.iter_mut().rev().enumerate() {
                    axis.pre_pad_lower = donor_axis(from_end).pre_pad_lower;
                    axis.pre_pad_upper = donor_axis(from_end).pre_pad_upper;
                }
            }
            Self::Quantization => {
                case.quantization = donor.quantization;
                if donor.quantization.is_some() {
                    case.dtype = donor.dtype;
                }
            }
            Self::QuantizationMember(copy) => {
                if let Some(given) = donor.quantization
                    && let Some(own) = &mut case.quantization
                {
                    copy(given, own);
                }
            }
            Self::PostOps => case.post_ops.clone_from(&donor.post_ops),
            Self::Layout(index) => {
                let mut given = donor.layout;
                *case.layout.each_mut()[index] = *given.each_mut()[index];
            }
            Self::Partials => case.partials = donor.partials,
            Self::Plan => case.plan = donor.plan,
            Self::Data => {
                case.data = donor.data;
                case.own_weights.clone_from(&donor.own_weights);
            }
            Self::DataSeed => case.data.seed = donor.data.seed,
            Self::Count(index) => (COUNTS[index].set)(case, (COUNTS[index].get)(donor)),
            Self::AxisValue { param, from_end } => {
                if let Some(axis) = case.axes.iter_mut().nth_back(from_end)
                    && let Some(param) = params::per_axis().nth(param)
                {
                    (param.set)(axis, (param.get)(&donor_axis(from_end)));
                }
            }
            Self::Window { from_end } => {
                if let Some(axis) = case.axes.iter_mut().nth_back(from_end) {
                    *axis = Axis {
                        field: axis.field,
                        ..donor_axis(from_end)
                    };
                }
            }
            Self::Rank { at_start } if donor.rank() > case.rank() => {
                let position = if at_start { 0 } else { case.rank() };
                case.axes
                    .insert(position, Axis::new(donor.axes[0].field, 1));
            }
            Self::Rank { at_start } if donor.rank() < case.rank() => {
                let position = if at_start { 0 } else { case.rank() - 1 };
                case.axes.remove(position);
            }
            Self::Rank { .. } => {}
            Self::EqualSizes(index) => {
                let old = sizes[index % sizes.len()].get(case);
                for size in sizes {
                    if old > 1 && size.get(case) == old {
                        size.set(case, donor.axes[0].field);
                    }
                }
            }
            Self::Exchange(one, other) => {
                let one = sizes[one % sizes.len()];
                let other = sizes[other % sizes.len()];
                let value = one.get(case);
                one.set(case, other.get(case));
                other.set(case, value);
            }
        }
    }

    /// Whether the cases of a sequence differ in this part, which may be just what the bug needs.
    pub fn tells_apart(self, cases: &[Case]) -> bool {
        let is_copied = !matches!(
            self,
            Self::Rank { .. } | Self::EqualSizes(_) | Self::Exchange(..)
        );
        is_copied
            && cases[1..].iter().any(|case| {
                let mut changed = case.clone();
                self.copy(&cases[0], &mut changed);
                changed != *case
            })
    }
}

/// Every part, in the order in which to try them.
pub fn shuffled_parts(rng: &mut ChaCha) -> Vec<Part> {
    const USUAL_RANK: usize = 3;
    const PERCENT_AT_START: u32 = 60;
    const PERCENT_DECIDING_FIRST: u32 = 70;
    let mut parts = vec![
        Part::Op,
        Part::Pass,
        Part::Dtype,
        Part::AutoPad,
        Part::Bias,
        Part::Unbatched,
        Part::WeightsAsInputs,
        Part::DynamicSizes,
        Part::PreOps,
        Part::PostOps,
        Part::Quantization,
        Part::Partials,
        Part::Plan,
        Part::Data,
        Part::DataSeed,
    ];
    parts.extend(QUANTIZATION_MEMBERS.map(Part::QuantizationMember));
    parts.extend((0..MAIN_OPERANDS).map(Part::Layout));
    parts.extend((0..COUNTS.len()).map(Part::Count));
    for from_end in 0..USUAL_RANK {
        for param in 0..params::per_axis().count() {
            parts.push(Part::AxisValue { param, from_end });
        }
        parts.push(Part::Window { from_end });
        parts.push(Part::EqualSizes(rng.word() as usize));
        parts.push(Part::Exchange(rng.word() as usize, rng.word() as usize));
    }
    for index in (1..parts.len()).rev() {
        parts.swap(index, rng.index(index + 1));
    }
    // These decide what the other parts can be.
    let mut deciding = vec![Part::Op, Part::Pass];
    for _ in 1..USUAL_RANK {
        let at_start = rng.percent(PERCENT_AT_START);
        deciding.push(Part::Rank { at_start });
    }
    if rng.percent(PERCENT_DECIDING_FIRST) {
        [deciding, parts].concat()
    } else {
        [parts, deciding].concat()
    }
}
