//! What the errors of a result show when they are taken together, which no single one can.
//!
//! Winograd and narrow operands make errors of one size, and a truncating store errs no more than
//! a narrow accumulator. So the pattern of the errors moves each element's tolerance.

use super::data::smallest_normal;
use super::expected::{Expected, Tolerance};
use super::form::Form;
use super::mismatch::Comparison;
use super::recipe::{Base, has_independent_terms};
use super::rounding::suits_large_tiles;
use crate::case::stages::Action;
use crate::case::{Dtype, Output};
use serde::{Deserialize, Serialize};

/// Each axis multiplies a tile's errors by its own gain, so the largest grows as the square of the
/// ninth decile, in units of roundoff. This is five times the largest factor seen with F(6, 3).
const TRANSFORM_MARGIN: f64 = 32.0;
/// A ninth decile this far above the median means that some elements took a narrower path.
const MAX_DECILE_OVER_MEDIAN: f64 = 512.0;
/// As shares of a typical sum. Rounding one operand to TF32 gives a median error of 2⁻¹³.
const MAX_MEDIAN_ERROR: f64 = 1.0 / 23_000.0;
const MAX_MEDIAN_ERROR_OF_LONG_KERNELS: f64 = 1.0 / 8192.0;
const MAX_TRANSFORM_ERROR: f64 = 1.0 / 32.0;
/// From this many taps, every position of a tile has a large gain.
const LONG_KERNEL: i64 = 6;
/// An element of a correct result looks truncated with a chance of well under a half.
const TRUNCATED_ELEMENTS: usize = 32;
/// How many more it takes to outweigh one element that is not truncated.
const WEIGHT_OF_AN_EXCEPTION: usize = 16;
/// What an `f32` sum may be off by, as a share of a typical one.
const SUM_NOISE: f64 = 1.0 / 262_144.0;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Allowance {
    /// Most elements are far better than a narrower type would leave them, as with Winograd. Any
    /// may then be off by this much, before scaling.
    Transform(f32),
    /// The result is the exact answer, truncated to this type. So only the store rounds, and must do
    /// so to nearest. The sum before it may be off by `noise`, before scaling.
    OneRounding { dtype: Dtype, noise: f32 },
}

/// The distance from a normal value to the next one of this type, away from zero.
fn last_place(dtype: Dtype, value: f32) -> f32 {
    const EXPONENT: u32 = 0x7f80_0000;
    f32::from_bits(value.to_bits() & EXPONENT) / (1 << (dtype.precision() - 1)) as f32
}

impl Comparison<'_> {
    /// `is_wrong` says whether an element is beyond its usual tolerance.
    pub(super) fn allowance(&self, is_wrong: bool) -> Option<Allowance> {
        if is_wrong {
            return self.transform_error().map(Allowance::Transform);
        }
        self.is_truncated().then(|| Allowance::OneRounding {
            dtype: self.case.dtype.output(),
            noise: (SUM_NOISE * self.typical_sum()) as f32,
        })
    }

    fn typical_sum(&self) -> f64 {
        self.recipe
            .typical_tile_sum(&Form::of(self.case, self.output))
    }

    fn transform_error(&self) -> Option<f32> {
        let case = self.case;
        if case.dtype != Dtype::F32
            || self.output == Output::Db
            || !case.any_axis(suits_large_tiles)
        {
            return None;
        }
        let errors = (0..self.got.len()).map(|index| self.error(index).abs());
        // Padding, zeros and a ReLU leave elements exact whatever the algorithm.
        let mut errors: Vec<f64> = errors.filter(|error| error.is_normal()).collect();
        if errors.is_empty() {
            return None;
        }
        let [median, decile] = [5, 9].map(|tenths| {
            let rank = errors.len() * tenths / 10;
            *errors.select_nth_unstable_by(rank, f64::total_cmp).1
        });
        let typical = self.typical_sum();
        let roundoff = typical * f64::from(f32::EPSILON) / 2.0;
        let largest = TRANSFORM_MARGIN * decile * decile / roundoff;

        let typical =
            typical * f64::from(1 << (case.bits_added_before() + case.bits_added_after()));
        let most = if case.any_axis(|axis| axis.kernel >= LONG_KERNEL) {
            MAX_MEDIAN_ERROR_OF_LONG_KERNELS
        } else {
            MAX_MEDIAN_ERROR
        };
        let is_transform = median <= most * typical && decile <= MAX_DECILE_OVER_MEDIAN * median;
        is_transform.then_some(largest.min(MAX_TRANSFORM_ERROR * typical) as f32)
    }

    fn is_truncated(&self) -> bool {
        let (case, recipe) = (self.case, self.recipe);
        let dtype = case.dtype.output();
        // Rounding a constant, or terms that are alike, can move every result the same way.
        let is_unbiased = has_independent_terms(case, self.output)
            && !recipe.is_positive
            && case.pre_ops.is_empty()
            && case.post_ops.iter().all(|post_op| {
                matches!(
                    post_op.action(),
                    Action::Relu | Action::Clip | Action::LeakyRelu | Action::Prelu
                )
            });
        let is_rounded = dtype.bytes() == 2
            && matches!(recipe.base, Base::FullRange)
            && !case.data.has_subnormals();
        if !is_unbiased
            || !is_rounded
            || recipe.rounding.may_truncate
            || recipe.rounding.transform > 0.0
        {
            return false;
        }
        let mut truncated = 0;
        let mut exceptions = 0;
        for (&want, &got) in self.expected.want.iter().zip(self.got) {
            if want.is_finite() && want.abs() >= smallest_normal(dtype) {
                let places_lost = (want - got) * want.signum() / last_place(dtype, want);
                if !(0.0..1.0).contains(&places_lost) {
                    exceptions += 1;
                } else if places_lost > 0.5 {
                    truncated += 1;
                }
            }
        }
        // A lone product leaves nothing else to round, so one element is proof, and cases shrink to that.
        let is_lone = !case.bias && Form::of(case, self.output).terms_with_padding() == 1;
        let enough = if is_lone { 1 } else { TRUNCATED_ELEMENTS };
        truncated >= enough + WEIGHT_OF_AN_EXCEPTION * exceptions
    }
}

impl Expected {
    pub(super) fn with(&self, allowance: Allowance) -> Self {
        let tolerance = |index: usize| {
            let (usual, unit, want) = (
                self.tolerance(index),
                self.units.at(index),
                self.want[index],
            );
            match allowance {
                Allowance::Transform(error) => usual.max(error * unit),
                Allowance::OneRounding { dtype, noise } if want.abs() >= smallest_normal(dtype) => {
                    usual.min(last_place(dtype, want) / 2.0 + noise * unit)
                }
                Allowance::OneRounding { .. } => usual,
            }
        };
        Self {
            tolerance: Tolerance::Each((0..self.want.len()).map(tolerance).collect()),
            ..self.clone()
        }
    }
}
