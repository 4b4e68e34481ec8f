//! What the right answer is, and the verdict on what a target did: test data, the reference,
//! projection, comparison, log rules and symptoms.

mod blocked;
mod data;
pub mod expect;
mod expected;
mod fold;
mod form;
mod gemm;
mod judge;
mod mismatch;
mod observation;
#[cfg(test)]
mod plain;
mod projection;
mod simd;
mod symptom;
#[cfg(test)]
mod tests;
mod verdict;

pub use expected::{Expected, Tolerance};
pub use judge::{Oracle, judge_result};
pub use mismatch::Mismatch;
pub use observation::{Call, Ending, Observation};
pub use symptom::{FailureKind, Symptom, WrongValues};
pub use verdict::{Failure, Verdict};

use crate::case::{Case, Inputs, Supports, Tensor, recycle};
use data::Operands;

/// Below this the full reference takes about as long as projection, and says more.
const MIN_MACS_TO_PROJECT: u64 = 1 << 23;
/// How many data seeds to try for an answer that is not nearly all zeros.
const DATA_ATTEMPTS: u64 = 4;
const MAX_MACS_TO_RETRY: u64 = 1 << 12;

/// A case with its operands, ready to judge a result.
pub struct Test {
    pub case: Case,
    operands: Operands,
    /// Absent when projection will be tried first.
    expected: Option<Expected>,
}

#[derive(Debug)]
pub enum Judgement {
    /// `weak` if the right answer is nearly all zeros, and so proves little.
    Right {
        weak: bool,
    },
    WrongShape,
    WrongValues(Box<Mismatch>, WrongValues),
}

impl Test {
    pub fn new(case: &Case, promises: &Supports) -> Self {
        let mut attempt = 0;
        loop {
            let operands = Operands::generate(case, promises, attempt);
            let projects =
                case.macs() >= MIN_MACS_TO_PROJECT && projection::applies(case, &operands);
            let expected = (!projects).then(|| Expected::compute(case, &operands));
            attempt += 1;
            let may_retry = attempt < DATA_ATTEMPTS && case.macs() <= MAX_MACS_TO_RETRY;
            if !(may_retry
                && expected
                    .as_ref()
                    .is_some_and(|expected| is_weak(&expected.want)))
            {
                return Self {
                    case: case.clone(),
                    operands,
                    expected,
                };
            }
        }
    }

    pub fn inputs(&self) -> &Inputs {
        &self.operands.inputs
    }

    /// The full reference.
    pub fn expected(&self) -> Expected {
        Expected::compute(&self.case, &self.operands)
    }

    pub fn judge(&self, result: &Tensor) -> Judgement {
        let shape = self.case.result_shape();
        if result.shape != shape || result.data.len() != shape.iter().product::<usize>() {
            return Judgement::WrongShape;
        }
        let against = |expected: &Expected| match Mismatch::find(&self.case, expected, &result.data)
        {
            None => Judgement::Right {
                weak: is_weak(&expected.want),
            },
            Some(mismatch) => Judgement::WrongValues(
                Box::new(mismatch),
                mismatch::classify(expected, &result.data),
            ),
        };
        match &self.expected {
            Some(expected) => against(expected),
            None if projection::agrees(&self.case, self.inputs(), &result.data) => {
                Judgement::Right {
                    weak: is_weak(&result.data),
                }
            }
            // Projection may only pass a case.
            None => against(&self.expected()),
        }
    }
}

impl Drop for Test {
    fn drop(&mut self) {
        for (_, tensor) in self.operands.inputs.named_mut() {
            recycle(std::mem::take(&mut tensor.data));
        }
    }
}

/// Whether under one element in twenty is non-zero, judged on a sample of large results.
fn is_weak(values: &[f32]) -> bool {
    const SAMPLES: usize = 1024;
    let is_nonzero = |value: &f32| value.abs() >= 1e-3 || value.is_nan();
    if values.len() <= 16 * SAMPLES {
        return values.iter().filter(|value| is_nonzero(value)).count() * 20 < values.len();
    }
    let position =
        |sample: usize| (crate::base::hash::mix(sample as u64) % values.len() as u64) as usize;
    (0..SAMPLES)
        .filter(|&sample| is_nonzero(&values[position(sample)]))
        .count()
        * 20
        < SAMPLES
}
