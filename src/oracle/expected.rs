//! The full reference's answer, and how far from it a correct result may be.

use super::blocked::contract;
use super::data::{Operands, Special, smallest_normal};
use super::form::{Form, Knowns};
use super::gemm::Element;
use super::recipe::{Check, INTEGER_TOLERANCE};
use super::scales::Units;
use crate::case::{Case, Dtype, Input, Inputs, Output, PostOp, Repeats};
use std::ops::Range;

/// Winograd and FFT in `f32` spread the error of a tile's largest sums over the whole tile.
const TRANSFORM_ROUNDINGS: f64 = 256.0;
/// A little over the smallest normal `f16`. Hardware may flush anything less.
const FLUSHED: f64 = 6.2e-5;
/// A typical product among many, as a share of the largest.
const TYPICAL_PRODUCT: f64 = 0.7;

pub enum Tolerance {
    Uniform(f32),
    Each(Vec<f32>),
}

pub struct Expected {
    /// NaN stands for any NaN or infinity.
    pub want: Vec<f32>,
    pub tolerance: Tolerance,
    /// Where a special value may spread: a zero times NaN is NaN, so padding can carry it.
    pub may_be_special: Range<usize>,
    pub(super) units: Units,
}

/// One output of a case, to be computed from any operands.
struct Reference<'a> {
    case: &'a Case,
    output: Output,
    form: Form,
}

impl Expected {
    pub(super) fn compute(case: &Case, output: Output, operands: &Operands) -> Self {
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
            want,
            tolerance: Tolerance::Each(tolerances),
            may_be_special,
            units: Units::one(),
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
        let units = operands.scales.units(self.case, self.output);
        let (want, tolerance) = match operands.recipe.check {
            Check::Exact(share) => {
                let mut want = Knowns::with(self.case, self.output, inputs, |knowns| {
                    contract(&self.form, knowns)
                });
                self.finish(inputs, &mut want, |value| value, true);
                let each = (0..want.len()).map(|index| share * units.at(index));
                let tolerance = match units.uniform() {
                    Some(unit) => Tolerance::Uniform(share * unit),
                    None => Tolerance::Each(each.collect()),
                };
                (want, tolerance)
            }
            Check::Derived => self.with_bound(inputs, operands, &units),
        };
        Expected {
            want,
            tolerance,
            may_be_special: 0..0,
            units,
        }
    }

    fn spread(&self, special: Special, mut inputs: Inputs, expected: &mut Expected) {
        let operand = &mut inputs.get_mut(special.input).data;
        let batch = self.case.batch as usize;
        let sample = special.index * batch / operand.len();
        operand.fill(0.0);
        operand[special.index] = 1.0;
        let reach = self.convolve(&inputs, f32::abs);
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

    fn with_bound(
        &self,
        inputs: &Inputs,
        operands: &Operands,
        units: &Units,
    ) -> (Vec<f32>, Tolerance) {
        let (case, recipe) = (self.case, &operands.recipe);
        let magnitude = |value: f32| f64::from(value.abs());
        let mut want = self.convolve(inputs, f64::from);
        // The largest value that the result's type has to hold at any step.
        let mut stored: Vec<f64> = want.iter().map(|value| value.abs()).collect();
        let mut sums = self.convolve(inputs, magnitude);
        let flushable = self.subnormal_terms(inputs, &sums);
        self.finish(inputs, &mut want, f64::from, true);
        self.finish(inputs, &mut stored, magnitude, false);
        self.finish(inputs, &mut sums, magnitude, false);

        let terms = self.form.terms().min(recipe.kept(self.output));
        let per_sum = recipe.rounding.of_sum(terms + case.addends());
        let per_stored = (3 + case.addends()) as f64 * recipe.rounding.result;
        let floor = self.floor(operands, &sums, units);
        let flushed = match case.dtype.output() {
            Dtype::F16 => FLUSHED,
            _ => f64::from(f32::MIN_POSITIVE),
        };
        let tolerance = |index: usize| {
            let rounding = per_sum * sums[index] + per_stored * stored[index];
            let flushing = flushed + flushable.get(index).unwrap_or(&0.0);
            (floor * f64::from(units.at(index)) + rounding + flushing) as f32
        };
        (
            want.into_iter().map(|value| value as f32).collect(),
            Tolerance::Each((0..sums.len()).map(tolerance).collect()),
        )
    }

    /// What hardware that takes subnormal operands for zero leaves out of each sum. Empty if nothing.
    fn subnormal_terms(&self, inputs: &Inputs, sums: &[f64]) -> Vec<f64> {
        if !self.case.data.has_subnormals() {
            return Vec::new();
        }
        let smallest = smallest_normal(self.case.dtype);
        let normal = self.convolve(inputs, |value| match value.abs() {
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
        let product = *recipe.products().end();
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

    fn convolve<T: Element>(&self, inputs: &Inputs, map: impl Fn(f32) -> T) -> Vec<T> {
        Knowns::with(self.case, self.output, inputs, |knowns| {
            let [image, weights, response] = [knowns.image, knowns.weights, knowns.response]
                .map(|values| values.iter().copied().map(&map).collect::<Vec<T>>());
            let mapped = Knowns {
                image: &image,
                weights: &weights,
                response: &response,
            };
            contract(&self.form, mapped)
        })
    }

    /// Applies the bias and the post-ops.
    fn finish<T: Element + PartialOrd>(
        &self,
        inputs: &Inputs,
        result: &mut [T],
        map: impl Fn(f32) -> T,
        with_relu: bool,
    ) {
        let case = self.case;
        if self.output != Output::Y {
            return;
        }
        if case.bias {
            let channels = result.chunks_mut(case.y_shape()[2..].iter().product());
            for (channel, &bias) in channels.zip(inputs.bias.data.iter().cycle()) {
                channel
                    .iter_mut()
                    .for_each(|value| *value = value.plus(map(bias)));
            }
        }
        for post_op in &case.post_ops {
            match post_op {
                PostOp::Add => result
                    .iter_mut()
                    .zip(&inputs.residual.data)
                    .for_each(|(value, &residual)| *value = value.plus(map(residual))),
                PostOp::Relu if with_relu => result
                    .iter_mut()
                    .filter(|value| **value < T::default())
                    .for_each(|value| *value = T::default()),
                PostOp::Relu => {}
            }
        }
    }
}
