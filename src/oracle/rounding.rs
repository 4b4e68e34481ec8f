//! The error that a correct implementation may make, from its types and its promises.

use crate::case::{Axis, Case, Dtype, PreOp, Supports};

/// Roundings beyond one per term: of the operands' products, and of sums split into parts.
const SPARE_ROUNDINGS: f64 = 8.0;
/// By how much Winograd's F(4, 3) and F(6, 3) magnify a rounding, along one axis.
const LARGE_TILE_GAIN: f64 = 12.0;
/// The same for F(2, 3), which strided and long kernels are split into, and for FFT.
const SMALL_TILE_GAIN: f64 = 3.0;
/// The largest error of a transform over its gain and the root of its terms, in units of roundoff.
const TRANSFORM_MARGIN: f64 = 3.5;

/// The relative error that each step may add.
#[derive(Clone, Copy)]
pub struct Rounding {
    pub operand: f64,
    pub sum: f64,
    pub result: f64,
    /// What one product may add to every result of its tile. Zero without `transforms`.
    pub transform: f64,
    /// The bits of precision that a result should have.
    pub bits: i32,
    /// Whether a 16-bit result may be stored by dropping bits.
    pub may_truncate: bool,
    pub may_approximate_gelu: bool,
}

pub fn roundoff(dtype: Dtype) -> f64 {
    1.0 / (1u64 << dtype.precision()) as f64
}

/// The narrowest type that an operand or a result passes through.
pub fn narrowest(case: &Case, promises: &Supports) -> Dtype {
    match case.dtype {
        Dtype::F32 => promises.f32_rounds_to.unwrap_or(Dtype::F32),
        dtype => dtype.output(),
    }
}

pub fn suits_large_tiles(axis: &Axis) -> bool {
    (2..=7).contains(&axis.kernel) && axis.stride == 1
}

fn transform_gain(case: &Case) -> f64 {
    let along = |axis: &Axis| match axis.kernel {
        1 => 1.0,
        _ if suits_large_tiles(axis) => LARGE_TILE_GAIN,
        _ => SMALL_TILE_GAIN,
    };
    let gain: f64 = case.axes.iter().map(along).product();
    // Large tiles along three axes would leave no bit of a 16-bit type.
    gain.clamp(SMALL_TILE_GAIN, LARGE_TILE_GAIN * LARGE_TILE_GAIN)
}

impl Rounding {
    pub fn of(case: &Case, promises: &Supports) -> Self {
        let narrowest = narrowest(case, promises);
        let mut rounding = Self {
            operand: 0.0,
            sum: 0.0,
            result: roundoff(case.dtype.output()).max(roundoff(Dtype::F32)),
            transform: 0.0,
            bits: narrowest.precision().min(Dtype::F32.precision()),
            may_truncate: promises.truncates,
            may_approximate_gelu: promises.approximates_gelu,
        };
        if case.dtype.is_integer() {
            return rounding;
        }
        if promises.truncates && case.dtype.output().bytes() == 2 {
            rounding.result *= 2.0;
        }
        let is_widened = promises.accumulates_in_f32 && case.dtype.bytes() <= 2;
        let usual = if is_widened {
            Dtype::F32
        } else {
            case.dtype.output()
        };
        rounding.sum = roundoff(case.effective_partials().unwrap_or(usual));
        if case.dtype == Dtype::F32 && promises.f32_rounds_to.is_some() {
            // Hardware may truncate operands, which costs twice what rounding does.
            rounding.operand = 2.0 * roundoff(narrowest);
        }
        if case.pre_ops.contains(&PreOp::Shift) {
            rounding.operand += case.bits_added_before() as f64 * rounding.result;
        }
        // A model's multipliers are no powers of two, and may be folded into the weights.
        if case.own_weights.is_some() {
            let multipliers = case.bits_added_before() + case.bits_added_after();
            rounding.operand += f64::from(multipliers) * rounding.result;
        }
        if promises.transforms {
            rounding.transform = TRANSFORM_MARGIN * transform_gain(case) * roundoff(narrowest);
        }
        rounding
    }

    /// The bound on a sum of this many non-zero terms, as a share of the sum of their magnitudes.
    pub fn of_sum(&self, terms: usize) -> f64 {
        let steps = (terms as f64 + SPARE_ROUNDINGS) * self.sum;
        2.0 * self.operand + steps * (1.0 + steps)
    }
}
