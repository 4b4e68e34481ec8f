//! Operands chosen so that the right answer needs no tolerance, or one that can be derived.

use super::form::{Form, Unknown};
use super::recipe::{Base, Recipe};
use super::scales::Scales;
use super::simd::vectorised;
use super::{extras, own, quantized, stages, values};
use crate::base::hash::mix;
use crate::case::{
    Case, Dtype, Input, Inputs, MAX_INTEGER, Magnitude, Op, Output, Pass, Sign, Supports, Tensor,
    spare_buffer,
};
use crate::sample::random::{ChaCha, Draw, Stream, chacha};
use rand::Rng;

#[derive(Clone)]
pub struct Operands {
    pub inputs: Inputs,
    pub recipe: Recipe,
    pub scales: Scales,
    pub special: Option<Special>,
    /// The case at the size that runs first, if the target hands that run over.
    pub first_run: Option<Case>,
}

/// The element that was replaced by NaN or an infinity.
#[derive(Clone, Copy)]
pub struct Special {
    pub input: Input,
    pub index: usize,
}

impl Operands {
    pub fn generate(case: &Case, promises: &Supports, attempt: u64) -> Self {
        let seed = mix(case.data.seed) ^ attempt;
        // Known findings store wrong outputs, so plain integers must always use this stream alike.
        let mut rng = chacha(seed, Stream::Data);
        let mut values_rng = chacha(seed, Stream::Values);
        let outputs = case.outputs();
        let first_run = extras::first_run(case, promises);
        // Both runs share their weights, so the data must suit the longer sums.
        let form = |&output| {
            let form = Form::of(case, output);
            let first = first_run.as_ref().map(|first| Form::of(first, output));
            first
                .filter(|first| first.terms() > form.terms())
                .unwrap_or(form)
        };
        let forms: Vec<Form> = outputs.iter().map(form).collect();
        let recipe = Recipe::new(case, promises, &forms);

        let mut inputs = draw_inputs(case, promises, &recipe, &mut rng, &mut values_rng);
        for (form, &output) in forms.iter().zip(outputs) {
            if recipe.must_thin(form, output) {
                let (input, slab) = place_to_thin(case, form, output);
                let values = &mut inputs.get_mut(input).data;
                thin(values, slab, recipe.kept(output), &mut rng);
            }
        }
        let scales = Scales::draw(case, promises, &recipe, &forms, &mut values_rng);
        scales.apply(case, &mut inputs);
        for input in Input::ALL {
            if case.data.of(input).magnitude == Magnitude::Subnormal {
                add_subnormals(case.dtype, &mut inputs.get_mut(input).data, &mut values_rng);
            }
        }
        own::use_weights(case, &mut inputs.w);
        let stages_rng = || chacha(seed, Stream::Stages);
        if let Some(quantization) = case.quantization {
            quantized::quantize(case, quantization, promises, &mut stages_rng(), &mut inputs);
        } else {
            if case.has_neighbours() {
                let unit = f64::from(scales.units(case, Output::Y).at(0));
                let typical = recipe.typical_sum(&forms[0]) * unit;
                stages::draw_constants(case, typical, &mut stages_rng(), &mut inputs);
            }
            own::use_constants(case, &mut inputs);
        }
        own::use_operands(case, &mut inputs);
        if let Some(first) = &first_run {
            extras::add_first_operands(first, &mut inputs);
        }
        let special = plant_special(case, &mut inputs, &mut rng);
        Self {
            inputs,
            recipe,
            scales,
            special,
            first_run,
        }
    }
}

/// Every operand that the case reads, with the signs, repeats and zeros that it asks for.
fn draw_inputs(
    case: &Case,
    promises: &Supports,
    recipe: &Recipe,
    rng: &mut ChaCha,
    values_rng: &mut ChaCha,
) -> Inputs {
    let mut inputs = Inputs::default();
    for input in Input::ALL.into_iter().filter(|&input| case.reads(input)) {
        let tensor = inputs.get_mut(input);
        *tensor = draw(case, promises, recipe.base, input, rng);
        if tensor.data.is_empty() {
            continue;
        }
        let sign = match case.data.of(input).sign {
            Sign::Mixed if recipe.is_positive => Sign::Positive,
            sign => sign,
        };
        values::set_sign(case, sign, &mut tensor.data);
        values::repeat(case, input, &mut tensor.data, values_rng);
        values::add_zeros(case, input, tensor, values_rng);
    }
    inputs
}

/// Replaces one element with NaN or an infinity, if the case asks for that.
fn plant_special(case: &Case, inputs: &mut Inputs, rng: &mut ChaCha) -> Option<Special> {
    const VALUES: [f32; 4] = [f32::NAN, f32::INFINITY, f32::NAN, f32::NEG_INFINITY];
    let input = case.special_input()?;
    let operand = &mut inputs.get_mut(input).data;
    let index = rng.index(operand.len());
    // From the seed alone, so that shrinking a case keeps its kind of value.
    operand[index] = VALUES[case.data.seed as usize % VALUES.len()];
    Some(Special { input, index })
}

fn draw(case: &Case, promises: &Supports, base: Base, input: Input, rng: &mut ChaCha) -> Tensor {
    let shape = case.input_shape(input);
    let mut data = spare_buffer(shape.iter().product());
    match base {
        Base::FullRange => fill_full_range(case, promises, input, &mut data, rng),
        Base::Integers { first, second } => {
            let magnitude = match input {
                Input::Bias | Input::Residual => MAX_INTEGER,
                Input::W if case.pass == Pass::Fwd => second,
                Input::Dy => second,
                Input::X | Input::W => first,
            };
            fill_integers(&mut data, magnitude, case.is_unsigned(input), rng);
        }
    }
    Tensor { shape, data }
}

/// Non-zero integers up to `magnitude`, from one random byte each.
fn fill_integers(values: &mut [f32], magnitude: usize, is_unsigned: bool, rng: &mut ChaCha) {
    let magnitude = magnitude as i32;
    let sign_mask = u32::from(!is_unsigned);
    let mut bytes = [0u8; 1024];
    for chunk in values.chunks_mut(bytes.len()) {
        rng.fill_bytes(&mut bytes[..chunk.len()]);
        vectorised(
            #[inline(always)]
            |_| {
                for (value, &byte) in chunk.iter_mut().zip(&bytes) {
                    // The top seven bits give the size, and the lowest gives the sign.
                    let size = (1 + ((i32::from(byte >> 1) * magnitude) >> 7)) as f32;
                    *value = f32::from_bits(size.to_bits() | (u32::from(byte) & sign_mask) << 31);
                }
            },
        );
    }
}

/// The operand to thin out for shorter sums, as slabs of `[outer, channels, inner]`.
fn place_to_thin(case: &Case, form: &Form, output: Output) -> (Input, [usize; 3]) {
    let (images, responses) = (form.image_channels, form.response_channels);
    match form.unknown {
        Unknown::Response => (Input::W, [1, 1, images * form.taps()]),
        Unknown::Image => (Input::W, [responses, images, form.taps()]),
        Unknown::Weights => {
            let keeps_dy = case.pass == Pass::Training || case.layout.dy.is_broadcast();
            let is_dy = output == Output::Db || (case.op == Op::Conv && !keeps_dy);
            let input = if is_dy { Input::Dy } else { Input::X };
            let shape = case.input_shape(input);
            (input, [shape[0], shape[1], shape[2..].iter().product()])
        }
    }
}

/// Leaves `kept` non-zeros per channel, evenly spread, in each slab of shape `[outer, channels, inner]`.
fn thin(values: &mut [f32], [outer, channels, inner]: [usize; 3], kept: usize, rng: &mut ChaCha) {
    let length = outer * inner;
    if length <= kept {
        return;
    }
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
                    column += 1;
                    if column == inner {
                        column = 0;
                        row += 1;
                    }
                }
            }
        }
    }
}

fn fill_full_range(
    case: &Case,
    promises: &Supports,
    input: Input,
    values: &mut [f32],
    rng: &mut ChaCha,
) {
    if let Some(quantization) = case.quantization {
        let (least, most) = quantized::distances(case, quantization, promises, input).into_inner();
        values.fill_with(|| rng.between(least, most) as f32);
        return;
    }
    if !case.dtype.is_integer() {
        let precision = case.dtype.precision();
        values.fill_with(|| float_from_word(rng.word(), precision));
    } else if case.is_unsigned(input) {
        values.fill_with(|| f32::from(rng.word() as u8));
    } else if input == Input::W && promises.saturates_pairs.holds(case) {
        values.fill_with(|| f32::from(rng.word() as i8 / 2));
    } else if input == Input::W && promises.symmetric_weights {
        values.fill_with(|| f32::from((rng.word() as i8).max(-i8::MAX)));
    } else {
        values.fill_with(|| f32::from(rng.word() as i8));
    }
}

/// A float of `precision` bits and of either sign. Its magnitude is from 1/4 to 1, so that no
/// product is subnormal and none is lost among the others.
fn float_from_word(word: u32, precision: i32) -> f32 {
    const EXPONENT_OF_A_QUARTER: u32 = 125;
    let unused_bits = 24 - precision.min(24);
    let sign = word & 0x8000_0000;
    let exponent = EXPONENT_OF_A_QUARTER + (word >> 30 & 1);
    let mantissa = (word & 0x7f_ffff) >> unused_bits << unused_bits;
    f32::from_bits(sign | exponent << 23 | mantissa)
}

pub fn smallest_normal(dtype: Dtype) -> f32 {
    match dtype {
        Dtype::F16 => half::f16::MIN_POSITIVE.to_f32(),
        _ => f32::MIN_POSITIVE,
    }
}

/// Replaces about a quarter of the non-zero values with eighths of the smallest normal number.
fn add_subnormals(dtype: Dtype, values: &mut [f32], rng: &mut ChaCha) {
    let eighth = smallest_normal(dtype) / 8.0;
    for (index, value) in values.iter_mut().filter(|value| **value != 0.0).enumerate() {
        let word = rng.word();
        if index == 0 || word.is_multiple_of(4) {
            *value = (eighth * (1 + word / 4 % 7) as f32).copysign(*value);
        }
    }
}
