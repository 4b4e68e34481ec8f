//! The full reference's answer, and how far from it a correct result may be.

use super::blocked::contract;
use super::data::{Operands, Special, smallest_normal};
use super::form::{Form, Knowns};
use super::quantized;
use super::recipe::{Check, INTEGER_TOLERANCE, has_terms_of_one_sign};
use super::scales::Units;
use super::stages::{self, Bounded, Carry, Growth};
use crate::case::stages::Action;
use crate::case::{Case, Dtype, Input, Inputs, Output, Repeats};
use std::ops::Range;

/// Winograd and FFT in `f32` spread the error of a tile's largest sums over the whole tile.
pub(super) const TRANSFORM_ROUNDINGS: f64 = 256.0;
/// A little over the smallest normal `f16`. Hardware may flush anything less.
const FLUSHED: f64 = 6.2e-5;
/// The most that a long `f32` sum of mixed signs is off by, as a share of a typical one. That is 64
/// standard deviations of the longest, and one of a sum of TF32 operands.
const MAX_RANDOM_ERROR: f64 = 1.0 / 4096.0;
/// A typical product among many, as a share of the largest.
const TYPICAL_PRODUCT: f64 = 0.7;

#[derive(Clone)]
pub enum Tolerance {
    Uniform(f32),
    Each(Vec<f32>),
}

#[derive(Clone)]
pub struct Expected {
    /// NaN stands for any NaN or infinity.
    pub want: Vec<f32>,
    pub tolerance: Tolerance,
    /// Where a special value may spread: a zero times NaN is NaN, so padding can carry it.
    pub may_be_special: Range<usize>,
    pub(super) units: Units,
    /// The value that stands for zero.
    pub(super) zero: f32,
    pub(super) is_mostly_saturated: bool,
}

/// One output of a case, to be computed from any operands.
struct Reference<'a> {
    case: &'a Case,
    output: Output,
    form: Form,
}

impl Expected {
    pub(super) fn new(want: Vec<f32>, tolerance: Tolerance, units: Units) -> Self {
        Self {
            want,
            tolerance,
            may_be_special: 0..0,
            units,
            zero: 0.0,
            is_mostly_saturated: false,
        }
    }

    pub(super) fn compute(case: &Case, output: Output, operands: &Operands) -> Self {
        if let Some(quantization) = case.quantization {
            let roundoff = operands.recipe.rounding.operand;
            return quantized::expected(case, quantization, &operands.inputs, roundoff);
        }
        let reference = Reference {
            case,
            output,
            form: Form::of(case, output),
        };
        let Some(special) = operands
            .special
            .filter(|special| output.factors().contains(&special.input))
        else {
            return reference.of_finite(&operands.inputs, operands);
        };
        let mut inputs = operands.inputs.clone();
        inputs.get_mut(special.input).data[special.index] = 0.0;
        let mut expected = reference.of_finite(&inputs, operands);
        reference.spread(special, inputs, &mut expected);
        expected
    }

    /// Several outputs one after another, as a training step returns them.
    pub(super) fn joined(mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let mut want = Vec::new();
        let mut tolerances = Vec::new();
        let mut may_be_special = 0..0;
        for part in parts {
            if !part.may_be_special.is_empty() {
                may_be_special =
                    want.len() + part.may_be_special.start..want.len() + part.may_be_special.end;
            }
            tolerances.extend((0..part.want.len()).map(|index| part.tolerance(index)));
            want.extend(part.want);
        }
        Self {
            may_be_special,
            ..Self::new(want, Tolerance::Each(tolerances), Units::one())
        }
    }

    pub fn tolerance(&self, index: usize) -> f32 {
        match &self.tolerance {
            Tolerance::Uniform(tolerance) => *tolerance,
            Tolerance::Each(tolerances) => tolerances[index],
        }
    }

    pub fn accepts(&self, index: usize, got: f32) -> bool {
        (got - self.want[index]).abs() <= self.tolerance(index)
            || (!got.is_finite() && self.may_be_special.contains(&index))
    }

    /// A value at this index as it would be on data that was not scaled.
    pub(super) fn unscaled(&self, index: usize, value: f32) -> f64 {
        f64::from(value) / f64::from(self.units.at(index))
    }
}

impl Reference<'_> {
    fn of_finite(&self, inputs: &Inputs, operands: &Operands) -> Expected {
        let units = match self.case.own_weights {
            Some(_) => Units::of_filters(self.case, &inputs.w.data),
            None => operands.scales.units(self.case, self.output),
        };
        let (want, tolerance) = match operands.recipe.check {
            Check::Exact(share) if !self.case.has_action(Action::is_inexact) => {
                self.exact(share, inputs, &units)
            }
            _ => self.with_bound(inputs, operands, &units),
        };
        if self.case.has_action(Action::reshapes) {
            return Expected::new(want, tolerance, units.largest());
        }
        Expected::new(want, tolerance, units)
    }

    /// The answer, with `share` of the smallest term as its tolerance. The sums are in `f32`, which
    /// holds every step and is twice as fast.
    fn exact(&self, share: f32, inputs: &Inputs, units: &Units) -> (Vec<f32>, Tolerance) {
        let case = self.case;
        let sums = if case.pre_ops.is_empty() {
            Knowns::with(case, self.output, inputs, |knowns| {
                contract(&self.form, knowns)
            })
        } else {
            narrowed(self.convolve(inputs, Carry::Values, f64::from))
        };
        let uniform = units.uniform().filter(|_| case.bits_added_after() == 0);
        let errors = match uniform {
            Some(unit) if self.output != Output::Y || case.addends() == 0 => {
                return (sums, Tolerance::Uniform(share * unit));
            }
            Some(_) => Vec::new(),
            None => (0..sums.len())
                .map(|index| f64::from(share * units.at(index)))
                .collect(),
        };
        let mut values: Vec<f64> = sums.into_iter().map(f64::from).collect();
        self.add_bias(inputs, Carry::Values, &mut values);
        let result = Bounded { values, errors }.after_post_ops(case, inputs, Growth::default());
        let tolerance = match uniform {
            Some(unit) => Tolerance::Uniform(share * unit),
            None => Tolerance::Each(narrowed(result.errors)),
        };
        (narrowed(result.values), tolerance)
    }

    /// Marks the elements that the special value must reach, and those that it may.
    fn spread(&self, special: Special, mut inputs: Inputs, expected: &mut Expected) {
        let operand = &mut inputs.get_mut(special.input).data;
        let batch = self.case.batch as usize;
        let sample = special.index * batch / operand.len();
        operand.fill(0.0);
        operand[special.index] = 1.0;
        let reach = self.convolve(&inputs, Carry::Magnitudes, |value| value.abs().into());
        for (want, reach) in expected.want.iter_mut().zip(reach) {
            if reach > 0.0 {
                *want = f32::NAN;
            }
        }
        let length = expected.want.len();
        let has_samples = matches!(self.output, Output::Y | Output::Dx);
        expected.may_be_special = if has_samples && special.input != Input::W {
            sample * (length / batch)..(sample + 1) * (length / batch)
        } else {
            0..length
        };
    }

    /// The answer, computed in `f64`, with a bound on the rounding of each element.
    fn with_bound(
        &self,
        inputs: &Inputs,
        operands: &Operands,
        units: &Units,
    ) -> (Vec<f32>, Tolerance) {
        let (case, recipe) = (self.case, &operands.recipe);
        let magnitude = |value: f32| f64::from(value.abs());
        let mut want = self.convolve(inputs, Carry::Values, f64::from);
        // The largest value that the result's type has to hold at any step.
        let mut stored: Vec<f64> = want.iter().map(|value| value.abs()).collect();
        let mut sums = self.convolve(inputs, Carry::Magnitudes, magnitude);
        let flushable = self.subnormal_terms(inputs, &sums);
        self.add_bias(inputs, Carry::Values, &mut want);
        self.add_bias(inputs, Carry::Magnitudes, &mut stored);
        self.add_bias(inputs, Carry::Magnitudes, &mut sums);

        let terms = self.form.terms().min(recipe.kept(self.output));
        let per_sum = recipe.rounding.of_sum(terms + case.addends());
        let per_stored = (3 + case.addends()) as f64 * recipe.rounding.result;
        let floor = self.floor(operands, &sums, units);
        let flushed = match case.dtype.output() {
            Dtype::F16 => FLUSHED,
            _ => f64::from(f32::MIN_POSITIVE),
        };
        let ceiling = self.ceiling(operands);
        // On exact data, only the stages after the sums can round.
        let most = match recipe.check {
            Check::Exact(share) => f64::from(share),
            Check::Derived => f64::INFINITY,
        };
        let error = |index: usize| {
            let unit = f64::from(units.at(index));
            let of_sum = (floor * unit + per_sum * sums[index]).min(ceiling * unit);
            let flushing = flushed + flushable.get(index).unwrap_or(&0.0);
            (of_sum + flushing + per_stored * stored[index]).min(most * unit)
        };
        let growth = Growth {
            of_addends: per_sum + per_stored,
            rounding: case
                .has_action(Action::is_inexact)
                .then_some(&recipe.rounding),
        };
        let errors = (0..sums.len()).map(error).collect();
        let values = want;
        let result = Bounded { values, errors }.after_post_ops(case, inputs, growth);
        let tolerance = Tolerance::Each(narrowed(result.errors));
        (narrowed(result.values), tolerance)
    }

    /// What hardware that takes subnormal operands for zero leaves out of each sum. Empty if nothing.
    fn subnormal_terms(&self, inputs: &Inputs, sums: &[f64]) -> Vec<f64> {
        let smallest = smallest_normal(self.case.dtype);
        let is_subnormal = |value: &f32| *value != 0.0 && value.abs() < smallest;
        let has_own = self.case.own_weights.is_some()
            && (inputs.w.data.iter().chain(&inputs.x.data)).any(is_subnormal);
        if !self.case.data.has_subnormals() && !has_own {
            return Vec::new();
        }
        let normal = self.convolve(inputs, Carry::Magnitudes, |value| match value.abs() {
            magnitude if magnitude < smallest => 0.0,
            magnitude => f64::from(magnitude),
        });
        let pairs = sums.iter().zip(normal);
        pairs.map(|(all, normal)| (all - normal).abs()).collect()
    }

    /// The error that any element may have whatever its own terms, before scaling.
    fn floor(&self, operands: &Operands, sums: &[f64], units: &Units) -> f64 {
        let (case, recipe) = (self.case, &operands.recipe);
        if case.dtype.is_integer() {
            return f64::from(INTEGER_TOLERANCE);
        }
        let terms = self.form.terms_with_padding().min(recipe.kept(self.output)) as f64;
        let product = recipe.products().end() * f64::from(1 << case.bits_added_before());
        // A transform mixes in the inputs that no window meets, even if those are all there is.
        let mut largest = product * terms.sqrt();
        for (index, sum) in sums.iter().enumerate() {
            largest = largest.max(sum / f64::from(units.at(index)));
        }
        let roundoff = match case.dtype.output().bytes() {
            2 => f64::from(f32::EPSILON),
            _ => recipe.rounding.sum,
        };
        // Equal terms make equal errors, which do not cancel.
        let is_constant = case.data.any(|values| values.repeats == Repeats::Constant);
        let errors = match self.output {
            Output::Db => 0.0,
            _ if is_constant => terms,
            _ => terms.sqrt(),
        };
        TRANSFORM_ROUNDINGS * roundoff * largest
            + recipe.rounding.transform * TYPICAL_PRODUCT * product * errors
    }

    /// The worst case grows so fast that it would hide narrow operands in a long sum. Before scaling.
    fn ceiling(&self, operands: &Operands) -> f64 {
        let (case, recipe) = (self.case, &operands.recipe);
        let is_all_f32 = case.dtype == Dtype::F32 && recipe.rounding.bits == Dtype::F32.precision();
        let is_random = case.own_weights.is_none() && !has_terms_of_one_sign(case, self.output);
        if !is_all_f32 || !is_random || recipe.rounding.transform > 0.0 {
            return f64::INFINITY;
        }
        let gain = f64::from(1 << case.bits_added_before());
        MAX_RANDOM_ERROR * gain * recipe.typical_tile_sum(&self.form)
    }

    /// The sums, with `map` applied to every operand first.
    fn convolve(&self, inputs: &Inputs, carry: Carry, map: impl Fn(f32) -> f64) -> Vec<f64> {
        let mapped = |values: &[f32]| values.iter().copied().map(&map).collect::<Vec<_>>();
        if self.output == Output::Y {
            let x = stages::before(self.case, inputs, carry, mapped(&inputs.x.data));
            let w = mapped(&inputs.w.data);
            return contract(&self.form, Knowns::forward(self.case, &x, &w));
        }
        Knowns::with(self.case, self.output, inputs, |knowns| {
            let knowns = Knowns {
                image: &mapped(knowns.image),
                weights: &mapped(knowns.weights),
                response: &mapped(knowns.response),
            };
            contract(&self.form, knowns)
        })
    }

    fn add_bias(&self, inputs: &Inputs, carry: Carry, result: &mut [f64]) {
        if self.output == Output::Y {
            stages::add_bias(self.case, inputs, carry, result);
        }
    }
}

fn narrowed(values: Vec<f64>) -> Vec<f32> {
    values.into_iter().map(|value| value as f32).collect()
}
