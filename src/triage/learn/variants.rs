//! Makes new cases from a failing one, by giving it parts of ordinary cases.

use crate::base::error::Result;
use crate::case::condition::{Comparison, Where};
use crate::case::params::{self, COUNTS};
use crate::case::tags::Tag;
use crate::case::{Axis, Case, Output, Pass, Quantization, Supports};
use crate::sample::random::{ChaCha, Draw, Stream, chacha};
use crate::sample::sizes::Dimension;
use crate::sample::{Sampler, Selection, Space};

/// Ordinary cases are kept small, since a search runs hundreds.
const DONOR_MACS: u64 = 1 << 17;
const DONORS: u64 = 256;
/// How much dearer than a large witness a variant may be.
const MAX_GROWTH: u64 = 4;
const DONORS_PER_SEARCH: usize = 12;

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
enum Part {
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
    EqualSizes(usize),
    /// Exchanges two sizes, since a bug may need only their product.
    Exchange(usize, usize),
}

impl Part {
    fn copy(self, donor: &Case, case: &mut Case) {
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
                if let Some((given, own)) = donor.quantization.zip(case.quantization.as_mut()) {
                    copy(given, own);
                }
            }
            Self::PostOps => case.post_ops.clone_from(&donor.post_ops),
            Self::Layout(index) => {
                *case.layout.each_mut()[index] = *{ donor.layout }.each_mut()[index]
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
                if let Some((axis, param)) = case
                    .axes
                    .iter_mut()
                    .nth_back(from_end)
                    .zip(params::per_axis().nth(param))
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
                case.axes.insert(
                    if at_start { 0 } else { case.rank() },
                    Axis::new(donor.axes[0].field, 1),
                );
            }
            Self::Rank { at_start } if donor.rank() < case.rank() => {
                case.axes.remove(if at_start { 0 } else { case.rank() - 1 });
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
                let (one, other) = (sizes[one % sizes.len()], sizes[other % sizes.len()]);
                let value = one.get(case);
                one.set(case, other.get(case));
                other.set(case, value);
            }
        }
    }

    /// Whether the cases of a sequence differ in this part, which may be just what the bug needs.
    fn tells_apart(self, cases: &[Case]) -> bool {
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

/// Zeros, an empty batch and the bias gradient hide most bugs, and a pass for that reason says
/// nothing of the cause. So donors have them only if the witness may need them.
fn unmask(donor: &mut Case, witness: &Case) -> bool {
    if witness.data == witness.data.plain() {
        donor.data = donor.data.plain();
    }
    let has_db = witness.outputs().contains(&Output::Db);
    (donor.batch > 0 || witness.batch == 0) && (donor.pass != Pass::BwdBias || has_db)
}

pub struct Variants {
    donors: Vec<Case>,
    pub rng: ChaCha,
    max_macs: u64,
    max_bytes: u64,
}

impl Variants {
    pub fn new(supports: &Supports, witness: &Case) -> Result<Self> {
        let selection = Selection {
            max_macs: Some(DONOR_MACS),
            ..Selection::new(Space::Wide, 0)
        };
        let sampler = Sampler::new(selection.clone(), supports.clone(), Vec::new())?;
        let mut samplers = vec![sampler];
        // Ordinary cases seldom have these, so they would hardly vary what lies within them.
        for tag in [Tag::Quantized, Tag::Neighbours] {
            if tag.holds(witness) {
                let only = vec![tag.name().into()];
                samplers.push(Sampler::new(
                    Selection {
                        only,
                        ..selection.clone()
                    },
                    supports.clone(),
                    Vec::new(),
                )?);
            }
        }
        let mut donors = Vec::new();
        for mut sampler in samplers {
            if witness.plan.is_some() {
                sampler = sampler.with_plan_options();
            }
            // A target may support too little for the space, and then the witness is all that there is.
            let trials = (0..DONORS).map_while(|seed| sampler.trial(seed).ok());
            donors.extend(trials.flat_map(|trial| trial.cases));
        }
        donors.retain_mut(|donor| unmask(donor, witness));
        donors.push(witness.clone());
        Ok(Self {
            donors,
            rng: chacha(0, Stream::Triage),
            max_macs: DONOR_MACS.max(witness.macs().saturating_mul(MAX_GROWTH)),
            max_bytes: (2 * DONOR_MACS).max(witness.bytes().saturating_mul(MAX_GROWTH)),
        })
    }

    pub fn donors(&self) -> &[Case] {
        &self.donors
    }

    pub fn is_affordable(&self, case: &Case) -> bool {
        case.macs() <= self.max_macs
            && case.bytes() <= self.max_bytes
            && case.padded_positions() <= self.max_bytes
    }

    fn shuffled_parts(&mut self) -> Vec<Part> {
        const USUAL_RANK: usize = 3;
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
        parts.extend((0..3).map(Part::Layout));
        parts.extend((0..COUNTS.len()).map(Part::Count));
        for from_end in 0..USUAL_RANK {
            parts.extend(
                (0..params::per_axis().count()).map(|param| Part::AxisValue { param, from_end }),
            );
            parts.push(Part::Window { from_end });
            parts.push(Part::EqualSizes(self.rng.word() as usize));
            parts.push(Part::Exchange(
                self.rng.word() as usize,
                self.rng.word() as usize,
            ));
        }
        for index in (1..parts.len()).rev() {
            parts.swap(index, self.rng.index(index + 1));
        }
        // These decide what the other parts can be.
        let mut first = vec![Part::Op, Part::Pass];
        first.extend((1..USUAL_RANK).map(|_| Part::Rank {
            at_start: self.rng.percent(60),
        }));
        if self.rng.percent(70) {
            [first, parts].concat()
        } else {
            [parts, first].concat()
        }
    }

    fn changed(
        &self,
        cases: &[Case],
        part: Part,
        donor: &Case,
        is_allowed: &dyn Fn(&Case) -> bool,
    ) -> Option<Vec<Case>> {
        if part.tells_apart(cases) {
            return None;
        }
        let change = |case: &Case| {
            let mut changed = case.clone();
            part.copy(donor, &mut changed);
            if changed == *case {
                None
            } else {
                changed.repaired().filter(|case| self.is_affordable(case))
            }
        };
        let changed: Vec<Case> = cases.iter().map(change).collect::<Option<_>>()?;
        is_allowed(changed.last()?).then_some(changed)
    }

    /// The cases with one part changed so that the last is allowed, if such a change is found.
    pub fn one_change(
        &mut self,
        cases: &[Case],
        is_allowed: &dyn Fn(&Case) -> bool,
    ) -> Option<Vec<Case>> {
        for _ in 0..DONORS_PER_SEARCH {
            let donor = self.rng.index(self.donors.len());
            for part in self.shuffled_parts() {
                if let Some(changed) = self.changed(cases, part, &self.donors[donor], is_allowed) {
                    return Some(changed);
                }
            }
        }
        None
    }

    /// The cases with every part of an ordinary case that leaves the last one allowed.
    pub fn blend(&mut self, cases: &[Case], is_allowed: &dyn Fn(&Case) -> bool) -> Vec<Case> {
        let donor = self.rng.index(self.donors.len());
        let mut blended = cases.to_vec();
        for part in self.shuffled_parts() {
            if let Some(changed) = self.changed(&blended, part, &self.donors[donor], is_allowed) {
                blended = changed;
            }
        }
        blended
    }
}

pub fn with_size(cases: &[Case], size: Dimension, value: i64) -> Option<Vec<Case>> {
    let change = |case: &Case| {
        let mut changed = case.clone();
        Dimension::all(case)
            .contains(&size)
            .then(|| size.set(&mut changed, value))?;
        changed.repaired()
    };
    cases.iter().map(change).collect()
}

/// The cases with this value for the left side of a bound, on the axes that decide whether it holds.
pub fn with_term(cases: &[Case], bound: &Comparison, value: i64) -> Option<Vec<Case>> {
    let change = |case: &Case| {
        let mut changed = case.clone();
        for axis in bound.left.axes_of(case) {
            let present = bound.left.quantity.get(case, axis);
            if bound.left.axes != Where::Any || bound.holds_with(present, case, axis) {
                bound.left.quantity.set(&mut changed, axis, value);
            }
        }
        changed.repaired()
    };
    cases.iter().map(change).collect()
}
