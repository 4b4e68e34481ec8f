//! The full reference's answer, and how far from it a correct result may be.

use super::blocked::contract;
use super::data::{Kind, Operands, Rounding, first_operand};
use super::form::{Form, Knowns};
use super::gemm::Element;
use crate::case::{Case, Inputs, Pass, PostOp};
use std::ops::Range;

/// A wrong term costs at least 1, and rounding in a fast algorithm far less than this.
pub const INTEGER_TOLERANCE: f32 = 0.25;
/// Winograd and FFT spread the error of a tile's largest sums over the whole tile.
const TRANSFORM_ROUNDINGS: f64 = 256.0;
/// The smallest normal `f16`. Hardware may flush anything less.
const FLUSHED: f64 = 6.2e-5;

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
}

impl Expected {
    pub(super) fn compute(case: &Case, operands: &Operands) -> Self {
        let exact = |inputs: &Inputs| {
            let mut want = contract(&Form::of(case), Knowns::of(case, inputs));
            finish(case, inputs, &mut want, |value| value, true);
            Self {
                want,
                tolerance: Tolerance::Uniform(INTEGER_TOLERANCE),
                may_be_special: 0..0,
            }
        };
        match operands.kind {
            Kind::Integers => exact(&operands.inputs),
            Kind::FullRange(rounding) => Self::rounded(case, &operands.inputs, rounding),
            Kind::Special(index) => {
                let mut inputs = operands.inputs.clone();
                first_operand(case, &mut inputs).data[index] = 0.0;
                exact(&inputs).with_special(case, inputs, index)
            }
        }
    }

    fn with_special(mut self, case: &Case, mut inputs: Inputs, index: usize) -> Self {
        let operand = &mut first_operand(case, &mut inputs).data;
        let (sample, sample_size) = (
            index / (operand.len() / case.batch as usize),
            self.want.len() / case.batch as usize,
        );
        operand.fill(0.0);
        operand[index] = 1.0;
        for (want, reach) in self
            .want
            .iter_mut()
            .zip(convolve_mapped(case, &inputs, f32::abs))
        {
            if reach > 0.0 {
                *want = f32::NAN;
            }
        }
        self.may_be_special = if case.pass == Pass::BwdWeights {
            0..self.want.len()
        } else {
            sample * sample_size..(sample + 1) * sample_size
        };
        self
    }

    fn rounded(case: &Case, inputs: &Inputs, rounding: Rounding) -> Self {
        let magnitude = |value: f32| f64::from(value.abs());
        let mut want = convolve_mapped(case, inputs, f64::from);
        // The largest value that the result's type has to hold at any step.
        let mut stored: Vec<f64> = want.iter().map(|value| value.abs()).collect();
        let mut sums = convolve_mapped(case, inputs, magnitude);
        finish(case, inputs, &mut want, f64::from, true);
        finish(case, inputs, &mut stored, magnitude, false);
        finish(case, inputs, &mut sums, magnitude, false);

        let addends = (usize::from(case.bias) + case.post_ops.len()) as f64;
        // One rounding per product and per addition, and the second-order terms.
        let steps = (Form::of(case).terms() as f64 + addends + 8.0) * rounding.sum;
        let per_sum = 2.0 * rounding.operand + steps * (1.0 + steps);
        let largest = sums.iter().fold(0.0, |largest: f64, &sum| largest.max(sum));
        let floor = match case.dtype.output().bytes() {
            1 => f64::from(INTEGER_TOLERANCE),
            2 => FLUSHED + TRANSFORM_ROUNDINGS * f64::from(f32::EPSILON) * largest,
            _ => TRANSFORM_ROUNDINGS * rounding.sum * largest,
        };
        let tolerance = |(sum, stored): (&f64, &f64)| {
            (floor + per_sum * sum + (3.0 + addends) * rounding.result * stored) as f32
        };
        Self {
            tolerance: Tolerance::Each(sums.iter().zip(&stored).map(tolerance).collect()),
            want: want.into_iter().map(|value| value as f32).collect(),
            may_be_special: 0..0,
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
}

fn convolve_mapped<T: Element>(case: &Case, inputs: &Inputs, map: impl Fn(f32) -> T) -> Vec<T> {
    let knowns = Knowns::of(case, inputs);
    let [image, weights, response] = [knowns.image, knowns.weights, knowns.response]
        .map(|values| values.iter().copied().map(&map).collect::<Vec<T>>());
    contract(
        &Form::of(case),
        Knowns {
            image: &image,
            weights: &weights,
            response: &response,
        },
    )
}

/// Applies the bias and the post-ops.
fn finish<T: Element + PartialOrd>(
    case: &Case,
    inputs: &Inputs,
    result: &mut [T],
    map: impl Fn(f32) -> T,
    with_relu: bool,
) {
    if case.bias {
        let positions = result.len() / (case.batch as usize * inputs.bias.data.len());
        for (channel, &bias) in result
            .chunks_mut(positions)
            .zip(inputs.bias.data.iter().cycle())
        {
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
