//! What the right answer is, and the verdict on what a target did: test data, the reference,
//! projection, comparison, log rules and symptoms.

mod allowance;
#[cfg(test)]
mod allowance_tests;
mod blocked;
mod compared;
mod crash_log;
mod data;
#[cfg(test)]
mod data_tests;
pub mod expect;
mod expected;
mod extras;
pub mod fingerprint;
mod fold;
mod form;
mod gemm;
mod judge;
mod mismatch;
mod observation;
mod own;
#[cfg(test)]
mod plain;
mod planes;
mod precision;
mod projection;
mod quantized;
mod recipe;
mod reshaping;
mod rounding;
mod saturation;
mod scales;
mod simd;
mod stages;
#[cfg(test)]
mod stages_tests;
mod symptom;
#[cfg(test)]
mod tests;
mod values;
mod verdict;

pub use compared::Compared;
pub use crash_log::Side;
pub use expected::{Expected, Tolerance};
pub use extras::first_run;
pub use judge::{ADAPTER_FAULT, MODIFIED_INPUT, Oracle, judge_as_computed, judge_result};
pub use mismatch::Mismatch;
pub use observation::{Call, Ending, Observation, Reply, Returned};
pub use precision::{Measured, Precisions};
pub use saturation::{SATURATION_REMEDY, saturating_filters};
pub use symptom::{FailureKind, Symptom, WrongValues};
pub use verdict::{BATCHED, Failure, Verdict};

use crate::case::stages::Action;
use crate::case::{Case, Dtype, Extra, Input, Inputs, Output, Pattern, Supports, Tensor, recycle};
use data::Operands;
use recipe::{Check, INTEGER_TOLERANCE};

/// Below this the full reference takes about as long as projection, and says more.
const MIN_MACS_TO_PROJECT: u64 = 1 << 23;
/// How many data seeds to try for an answer that is not nearly all zeros.
const DATA_ATTEMPTS: u64 = 4;
/// Each attempt computes the reference again, so only cheap cases get another.
const MAX_MACS_TO_RETRY: u64 = 1 << 12;
/// Fewer errors than this say little of a result's precision.
const MIN_ELEMENTS_TO_MEASURE: usize = 64;

/// A case with its operands, ready to judge a result.
pub struct Test {
    pub case: Case,
    operands: Operands,
    /// For each output. Absent when projection will be tried first.
    expected: Option<Vec<Expected>>,
    /// Those that the target gives.
    extras: Vec<Extra>,
}

#[derive(Debug)]
pub enum Judgement {
    /// `weak` if zeros would have passed nearly everywhere, so that the case proves little.
    Right {
        weak: bool,
    },
    WrongShape,
    /// For each output that is wrong.
    WrongValues(Vec<(Output, Mismatch, WrongValues)>),
}

fn references(case: &Case, operands: &Operands) -> Vec<Expected> {
    let outputs = case.outputs().iter();
    outputs
        .map(|&output| Expected::compute(case, output, operands))
        .collect()
}

impl Test {
    pub fn new(case: &Case, promises: &Supports) -> Self {
        let mut attempt = 0;
        loop {
            let operands = Operands::generate(case, promises, attempt);
            let projects =
                case.macs() >= MIN_MACS_TO_PROJECT && projection::applies(case, &operands);
            let expected = (!projects).then(|| references(case, &operands));
            attempt += 1;
            let may_retry =
                attempt < DATA_ATTEMPTS && (1..=MAX_MACS_TO_RETRY).contains(&case.macs());
            if !(may_retry && expected.as_deref().is_some_and(are_weak)) {
                return Self {
                    case: case.clone(),
                    operands,
                    expected,
                    extras: promises.extras.clone(),
                };
            }
        }
    }

    /// For a quantised case that the target computed in this float type.
    fn computed_in(&self, dtype: Dtype) -> Self {
        let mut operands = self.operands.clone();
        operands.recipe.rounding.operand = rounding::roundoff(dtype);
        Self {
            case: self.case.clone(),
            expected: Some(references(&self.case, &operands)),
            operands,
            extras: self.extras.clone(),
        }
    }

    pub fn inputs(&self) -> &Inputs {
        &self.operands.inputs
    }

    /// The full reference, for the whole result.
    pub fn expected(&self) -> Expected {
        Expected::joined(references(&self.case, &self.operands))
    }

    /// As `expected`, with the tolerances under which the mismatch was found.
    pub fn expected_in(&self, mismatch: Option<&Mismatch>) -> Expected {
        if let Some(dtype) = mismatch.and_then(|mismatch| mismatch.computed_in) {
            return self.computed_in(dtype).expected();
        }
        let mut outputs = references(&self.case, &self.operands);
        if let Some(Mismatch {
            allowance: Some(allowance),
            name,
            ..
        }) = mismatch
        {
            for (output, expected) in self.case.outputs().iter().zip(&mut outputs) {
                if name.as_ref().is_none_or(|name| name == output.name()) {
                    *expected = expected.with(*allowance);
                }
            }
        }
        Expected::joined(outputs)
    }

    pub fn judge(&self, result: &Tensor) -> Judgement {
        let shape = self.case.result_shape();
        if result.shape != shape || result.data.len() != shape.iter().product::<usize>() {
            return Judgement::WrongShape;
        }
        let got = &result.data;
        match &self.expected {
            Some(expected) => self.compare(expected, got),
            None if projection::agrees(&self.case, self.inputs(), got) => Judgement::Right {
                weak: is_rare(got.len(), |index| got[index].abs() > INTEGER_TOLERANCE),
            },
            // Projection may only pass a case.
            None => self.compare(&references(&self.case, &self.operands), got),
        }
    }

    fn compare(&self, expected: &[Expected], result: &[f32]) -> Judgement {
        let mut wrong = Vec::new();
        for ((output, got), expected) in self.case.split(result).zip(expected) {
            let comparison = mismatch::Comparison {
                case: &self.case,
                output,
                recipe: &self.operands.recipe,
                expected,
                got,
            };
            if let Some((mismatch, mut class)) = comparison.mismatch() {
                if self.operands.recipe.may_saturate && self.is_saturation(expected, got) {
                    class = WrongValues::Saturation;
                }
                wrong.push((output, mismatch, class));
            }
        }
        if !wrong.is_empty() {
            return Judgement::WrongValues(wrong);
        }
        Judgement::Right {
            weak: are_weak(expected),
        }
    }

    /// Whether every wrong element comes from a filter that can saturate.
    fn is_saturation(&self, expected: &Expected, got: &[f32]) -> bool {
        let saturates = saturating_filters(&self.case, &self.inputs().w.data);
        let positions: usize = self.case.y_shape()[2..].iter().product();
        got.iter().enumerate().all(|(index, &value)| {
            expected.accepts(index, value) || saturates[index / positions % saturates.len()]
        })
    }

    /// Adds the precision of a right result, if its data can show that.
    pub fn measure(&self, result: &Tensor, precisions: &mut Precisions) {
        let case = &self.case;
        let shows_precision = case.data.pattern == Pattern::Reals
            && matches!(self.operands.recipe.check, Check::Derived)
            && !case.dtype.is_integer()
            && !case.data.has_subnormals()
            && case.own_weights.is_none()
            && !case.has_action(Action::is_inexact)
            // The case itself asked for less.
            && case.effective_partials() != Some(Dtype::F16);
        if !shows_precision {
            return;
        }
        let Some(expected) = &self.expected else {
            return;
        };
        for ((_, got), expected) in case.split(&result.data).zip(expected) {
            let want = &expected.want;
            let non_zero = || (0..got.len()).filter(|&index| want[index] != 0.0);
            if non_zero().count() >= MIN_ELEMENTS_TO_MEASURE {
                let values = non_zero().map(|index| expected.unscaled(index, want[index]));
                let errors =
                    non_zero().map(|index| expected.unscaled(index, got[index] - want[index]));
                precisions.add(case.dtype, precision::bits(values, errors));
            }
        }
    }
}

impl Drop for Test {
    fn drop(&mut self) {
        for input in Input::ALL {
            recycle(std::mem::take(
                &mut self.operands.inputs.get_mut(input).data,
            ));
        }
    }
}

/// Whether in every output the answer is nearly all zeros, mostly saturated, or no larger than its bound.
fn are_weak(outputs: &[Expected]) -> bool {
    let is_weak = |expected: &Expected| {
        let tells = |index| !expected.accepts(index, expected.zero);
        expected.is_mostly_saturated || is_rare(expected.want.len(), tells)
    };
    outputs.iter().all(is_weak)
}

/// Whether something holds for under one index in twenty, judged on a sample of many indices.
fn is_rare(length: usize, holds: impl Fn(usize) -> bool) -> bool {
    const SAMPLES: usize = 1024;
    const ONE_IN: usize = 20;
    if length <= 16 * SAMPLES {
        let hits = (0..length).filter(|&index| holds(index)).count();
        return hits * ONE_IN < length.max(1);
    }
    let position = |sample: usize| (crate::base::hash::mix(sample as u64) % length as u64) as usize;
    let hits = (0..SAMPLES)
        .filter(|&sample| holds(position(sample)))
        .count();
    hits * ONE_IN < SAMPLES
}
