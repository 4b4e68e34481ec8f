//! Operands chosen so that the right answer needs no tolerance, or one that can be derived.

use super::form::{Form, Unknown};
use super::simd::vectorised;
use crate::base::hash::mix;
use crate::case::{Case, Dtype, Inputs, Op, Pass, Pattern, PostOp, Supports, Tensor, spare_buffer};
use crate::sample::random::{ChaCha, Draw, Stream, chacha};
use rand::Rng;

/// Exact in every type, down to an 8-bit float with two mantissa bits.
const MAX_MAGNITUDE: usize = 8;
/// The largest sum in 32-bit types. Projection rounds by adding 1.5 · 2²³, which needs this bound.
const MAX_EXACT_SUM: usize = 1 << 22;
/// Sums stay below this where they can, so that Winograd and FFT rounding is far under 0.25.
const COMFORTABLE_SUM: usize = 1 << 16;
/// More terms of up to 1 could overflow `f16`, and more of up to 255 · 128 could overflow `i32`.
const MAX_FULL_RANGE_TERMS: usize = 60_000;

pub struct Operands {
    pub inputs: Inputs,
    pub kind: Kind,
}

pub enum Kind {
    Integers,
    /// Integers, with this element of the first operand replaced by NaN or an infinity.
    Special(usize),
    FullRange(Rounding),
}

/// The relative error that each step of a correct implementation may add.
#[derive(Clone, Copy)]
pub struct Rounding {
    pub operand: f64,
    pub sum: f64,
    pub result: f64,
}

/// The bits of a type's significand, the implicit one included.
fn precision(dtype: Dtype) -> i32 {
    match dtype {
        Dtype::F64 => 53,
        Dtype::F32 | Dtype::I8 | Dtype::U8 => 24,
        Dtype::F16 => 11,
        Dtype::Bf16 => 8,
        Dtype::Fp8 => 3,
    }
}

impl Rounding {
    fn of(case: &Case, promises: &Supports) -> Self {
        let unit = |dtype| 1.0 / (1u64 << precision(dtype)) as f64;
        let promised =
            (promises.accumulates_in_f32 && case.dtype.bytes() <= 2).then_some(Dtype::F32);
        let accumulator = case
            .effective_partials()
            .or(promised)
            .unwrap_or(case.dtype.output());
        Self {
            // Hardware may truncate operands, which costs twice what rounding does.
            operand: promises
                .f32_rounds_to
                .filter(|_| case.dtype == Dtype::F32)
                .map_or(0.0, |dtype| 2.0 * unit(dtype)),
            sum: if case.dtype.is_integer() {
                0.0
            } else {
                unit(accumulator)
            },
            result: unit(case.dtype.output()).max(unit(Dtype::F32)),
        }
    }
}

/// The operand that carries a special value: `x`, or `dy` where the pass has no `x`.
pub fn first_operand<'a>(case: &Case, inputs: &'a mut Inputs) -> &'a mut Tensor {
    if case.pass == Pass::BwdData {
        &mut inputs.dy
    } else {
        &mut inputs.x
    }
}

fn allocate(case: &Case) -> Inputs {
    let tensor = |is_used: bool, shape: fn(&Case) -> Vec<usize>| {
        let shape = if is_used {
            shape(case)
        } else {
            return Tensor::default();
        };
        Tensor {
            data: spare_buffer(shape.iter().product()),
            shape,
        }
    };
    Inputs {
        x: tensor(case.pass != Pass::BwdData, Case::x_shape),
        w: tensor(case.pass != Pass::BwdWeights, Case::w_shape),
        dy: tensor(case.pass != Pass::Fwd, Case::y_shape),
        bias: tensor(case.bias, |case| vec![case.y_shape()[1]]),
        residual: tensor(case.post_ops.contains(&PostOp::Add), Case::y_shape),
    }
}

impl Operands {
    pub fn generate(case: &Case, promises: &Supports, attempt: u64) -> Self {
        let mut rng = chacha(mix(case.data.seed) ^ attempt, Stream::Data);
        let (form, mut inputs) = (Form::of(case), allocate(case));
        let kind = match case.data.pattern {
            Pattern::Reals if form.terms() <= MAX_FULL_RANGE_TERMS => {
                fill_full_range(case, promises, &mut inputs, &mut rng);
                Kind::FullRange(Rounding::of(case, promises))
            }
            Pattern::Special => {
                fill_exactly_summable(case, &form, &mut inputs, &mut rng);
                let operand = &mut first_operand(case, &mut inputs).data;
                let index = rng.index(operand.len());
                // From the seed alone, so that shrinking a case keeps its kind of value.
                operand[index] = [f32::NAN, f32::INFINITY, f32::NAN, f32::NEG_INFINITY]
                    [case.data.seed as usize % 4];
                Kind::Special(index)
            }
            Pattern::Integers | Pattern::Reals => {
                fill_exactly_summable(case, &form, &mut inputs, &mut rng);
                Kind::Integers
            }
        };
        Self { inputs, kind }
    }
}

fn is_unsigned(case: &Case, name: &str) -> bool {
    case.dtype == Dtype::U8 && matches!(name, "x" | "dy")
}

/// Non-zero integers up to `magnitude`, from one random byte each.
fn fill_integers(values: &mut [f32], magnitude: usize, is_unsigned: bool, rng: &mut ChaCha) {
    let (magnitude, sign_mask) = (magnitude as i32, u32::from(!is_unsigned));
    let mut bytes = [0u8; 1024];
    for chunk in values.chunks_mut(bytes.len()) {
        rng.fill_bytes(&mut bytes[..chunk.len()]);
        vectorised(
            #[inline(always)]
            |_| {
                for (value, &byte) in chunk.iter_mut().zip(&bytes) {
                    let size = (1 + ((i32::from(byte >> 1) * magnitude) >> 7)) as f32;
                    *value = f32::from_bits(size.to_bits() | (u32::from(byte) & sign_mask) << 31);
                }
            },
        );
    }
}

/// Keeps Σ|products| + |bias| + |residual| exact in the result's type, so order cannot matter.
fn fill_exactly_summable(case: &Case, form: &Form, inputs: &mut Inputs, rng: &mut ChaCha) {
    let addends = usize::from(case.bias) + case.post_ops.len();
    let limit = MAX_EXACT_SUM.min(1 << precision(case.dtype.output()).min(24))
        - addends * MAX_MAGNITUDE
        - 1;
    let largest_product = (limit.min(COMFORTABLE_SUM) / form.terms()).max(1);
    let second = largest_product.isqrt().min(MAX_MAGNITUDE);
    let first = (largest_product / second).min(MAX_MAGNITUDE);
    let mut magnitudes = [first, second].into_iter();
    for (name, tensor) in inputs
        .named_mut()
        .filter(|(_, tensor)| !tensor.data.is_empty())
    {
        fill_integers(
            &mut tensor.data,
            magnitudes.next().unwrap_or(MAX_MAGNITUDE),
            is_unsigned(case, name),
            rng,
        );
    }
    if form.terms() <= limit {
        return;
    }
    let (images, responses) = (form.image_channels, form.response_channels);
    let response = if case.op == Op::Conv {
        &mut inputs.dy
    } else {
        &mut inputs.x
    };
    match form.unknown {
        Unknown::Response => thin(&mut inputs.w.data, [1, 1, images * form.taps()], limit, rng),
        Unknown::Image => thin(
            &mut inputs.w.data,
            [responses, images, form.taps()],
            limit,
            rng,
        ),
        Unknown::Weights => thin(
            &mut response.data,
            [
                form.batch,
                form.groups * responses,
                form.response_positions(),
            ],
            limit,
            rng,
        ),
    }
}

/// Leaves `kept` non-zeros per channel, evenly spread, in each slab of shape `[outer, channels, inner]`.
fn thin(values: &mut [f32], [outer, channels, inner]: [usize; 3], kept: usize, rng: &mut ChaCha) {
    let length = outer * inner;
    let stratum_start = |stratum: usize| (stratum as u128 * length as u128 / kept as u128) as usize;
    for slab in values.chunks_mut(outer * channels * inner) {
        for channel in 0..channels {
            for stratum in 0..kept {
                let (start, end) = (stratum_start(stratum), stratum_start(stratum + 1));
                let survivor = start + rng.index(end - start);
                let (mut row, mut column) = (start / inner, start % inner);
                for position in start..end {
                    if position != survivor {
                        slab[(row * channels + channel) * inner + column] = 0.0;
                    }
                    (row, column) = if column + 1 == inner {
                        (row + 1, 0)
                    } else {
                        (row, column + 1)
                    };
                }
            }
        }
    }
}

fn fill_full_range(case: &Case, promises: &Supports, inputs: &mut Inputs, rng: &mut ChaCha) {
    let mantissa_mask = 0x7f_ffff & !((1u32 << (24 - precision(case.dtype).min(24))) - 1);
    for (name, tensor) in inputs.named_mut() {
        let value: &dyn Fn(u32) -> f32 = match (case.dtype.is_integer(), name) {
            // Magnitudes from 1/4 to 1: no product is subnormal, and none is lost among the others.
            (false, _) => &|word| {
                f32::from_bits(
                    word & 0x8000_0000 | (125 + (word >> 30 & 1)) << 23 | word & mantissa_mask,
                )
            },
            (true, _) if is_unsigned(case, name) => &|word| f32::from(word as u8),
            (true, "w") if promises.saturates_pairs => &|word| f32::from(word as i8 / 2),
            (true, _) => &|word| f32::from(word as i8),
        };
        tensor.data.fill_with(|| value(rng.word()));
    }
}
