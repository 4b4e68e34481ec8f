//! Operands, scales and the reference for a quantised convolution.
//!
//! Operands are drawn as distances from their zero points, so the sums are those of any integer case.

use super::blocked::contract;
use super::expected::{Expected, TRANSFORM_ROUNDINGS, Tolerance};
use super::form::{Form, Knowns};
use super::gemm::Element;
use super::own;
use super::planes::Planes;
use super::recipe::INTEGER_TOLERANCE;
use super::scales::Units;
use super::stages::{self, Carry};
use crate::case::quantization::{BIAS_SCALE, W_SCALE, W_ZERO_POINTS, X_SCALE, Y_SCALE, byte_range};
use crate::case::stages::{Action, post_constant};
use crate::case::{
    Case, Dtype, Input, Inputs, Output, Quantization, QuantizedResult, Supports, Tensor,
};
use crate::sample::random::{ChaCha, Draw};
use std::ops::RangeInclusive;

/// At this many steps for each unit of a sum, a wrong term shows however the result is rounded.
const MAX_MULTIPLIER: f64 = 4.0;
/// A zero point this close to an end of its range stands for a ReLU, which is meant to saturate.
const LEAST_ROOM: f64 = 16.0;
/// The steps by which a multiplier of 15 bits, the narrowest in use, can move an 8-bit result.
const MULTIPLIER_ERROR: f64 = 1.0 / 64.0;
/// In a narrow float type: of each operand, of a scale that is folded into one, and of the sum.
const NARROW_ROUNDINGS: f64 = 4.0;
const MAX_EXACT: f64 = (1 << f32::MANTISSA_DIGITS) as f64;
/// Each channel's scale is the largest times one of these.
const CHANNEL_FACTORS: [f32; 3] = [1.0, 0.5, 0.25];

/// The distances from its zero point that an operand's values may have.
pub fn distances(
    case: &Case,
    quantization: Quantization,
    promises: &Supports,
    input: Input,
) -> RangeInclusive<i64> {
    /// Leaves the longest sum with its bias exact in `f32`.
    const MAX_BIAS: i64 = 1 << 13;
    let (range, zero_point) = match input {
        Input::X => (byte_range(case.dtype), quantization.x_zero_point),
        Input::W if case.own_weights.is_none() => {
            (promises.weight_range(case), quantization.w_zero_point)
        }
        Input::W => (byte_range(quantization.weights), quantization.w_zero_point),
        Input::Bias => (-MAX_BIAS..=MAX_BIAS, 0),
        Input::Dy | Input::Residual => (-16..=16, 0),
    };
    range.start() - zero_point..=range.end() - zero_point
}

/// Turns the distances in `x` and `w` into values, and adds scales that suit the sums.
pub fn quantize(
    case: &Case,
    quantization: Quantization,
    promises: &Supports,
    rng: &mut ChaCha,
    inputs: &mut Inputs,
) {
    for (input, zero_point) in [
        (Input::X, quantization.x_zero_point),
        (Input::W, quantization.w_zero_point),
    ] {
        let allowed = distances(case, quantization, promises, input);
        for value in &mut inputs.get_mut(input).data {
            let mut distance = *value as i64;
            if !allowed.contains(&distance) {
                distance = (-distance).clamp(*allowed.start(), *allowed.end());
            }
            *value = (zero_point + distance) as f32;
        }
    }
    if quantization.w_zero_points {
        spread_zero_points(case, quantization, promises, rng, inputs);
    }
    // These sums only guide the scales. `expected` computes its own, from the final inputs.
    let sums = products(case, inputs, f32::from);
    let sums = with_bias(case, inputs, Carry::Values, sums);
    let step = draw_scales(case, quantization, &sums, rng, inputs);

    // What the post-ops add and compare with is a whole number of the result's steps.
    for value in &mut inputs.residual.data {
        *value *= step.size;
    }
    let typical = nearly_largest(sums.iter().map(|sum| sum.abs()).collect()) * step.per_unit;
    for (position, post_op) in case.post_ops.iter().enumerate() {
        if post_op.action() == Action::Clip {
            let mut bounds = stages::clip_bounds(typical / 2.0, rng);
            bounds.data.iter_mut().for_each(|bound| *bound *= step.size);
            inputs.constants.insert(post_constant(position), bounds);
        }
    }
    own::use_constants(case, inputs);
    if case.own_constant(Y_SCALE).is_some() {
        fit_input(case, quantization, inputs);
    }
}

/// Gives each filter a zero point of its own, and moves its weights with it.
fn spread_zero_points(
    case: &Case,
    quantization: Quantization,
    promises: &Supports,
    rng: &mut ChaCha,
    inputs: &mut Inputs,
) {
    let shared = quantization.w_zero_point as f32;
    let allowed = distances(case, quantization, promises, Input::W);
    let [least, most] = [allowed.start(), allowed.end()].map(|&it| shared + it as f32);
    // Towards the middle, where there is always room.
    let sign = (least + most - 2.0 * shared).signum();
    let moves = stages::varied(case.y_shape()[1], &[0.0, sign, 3.0 * sign], rng);
    for (channels, filter) in Planes::of(case, Input::W).each(&mut inputs.w.data) {
        for w in filter {
            *w = (*w + moves[channels.output]).clamp(least, most);
        }
    }
    let zero_points = stages::vector(moves.iter().map(|step| shared + step).collect());
    inputs.constants.insert(W_ZERO_POINTS.into(), zero_points);
}

/// A model's scales suit its real inputs, and full-range ones would saturate nearly every result.
fn fit_input(case: &Case, quantization: Quantization, inputs: &mut Inputs) {
    /// Leaves `x` a few values on each side of its zero point.
    const MAX_DIVISOR: f64 = 32.0;
    let Some(dtype) = quantization.result.byte_type() else {
        return;
    };
    let (units, y_scales) = (units_of_sums(case, inputs), y_scales(case, inputs));
    let mut steps = products(case, inputs, f32::from);
    for (index, step) in steps.iter_mut().enumerate() {
        *step *= f64::from(units.at(index) / y_scales.at(index));
    }
    let fitting = fitting_multiplier(&steps, byte_range(dtype), quantization.y_zero_point);
    let share = fitting.clamp(1.0 / MAX_DIVISOR, 1.0) as f32;
    let zero_point = quantization.x_zero_point as f32;
    for x in &mut inputs.x.data {
        *x = zero_point + ((*x - zero_point) * share).round();
    }
}

/// The sums of `map` of each operand's distance from its zero point.
fn products<T: Element + Into<f64>>(case: &Case, inputs: &Inputs, map: fn(f32) -> T) -> Vec<f64> {
    let quantization = case.quantization.unwrap_or_default();
    let centred = |tensor: &Tensor, zero_point: i64| -> Vec<T> {
        let values = tensor.data.iter();
        values.map(|value| map(value - zero_point as f32)).collect()
    };
    let x = centred(&inputs.x, quantization.x_zero_point);
    let mut w = centred(&inputs.w, quantization.w_zero_point);
    if let zero_points @ [_, ..] = inputs.constant(W_ZERO_POINTS) {
        let planes = Planes::of(case, Input::W);
        for (index, value) in inputs.w.data.iter().enumerate() {
            w[index] = map(value - zero_points[planes.channels(index / planes.length).output]);
        }
    }
    let sums = contract(&Form::of(case, Output::Y), Knowns::forward(case, &x, &w));
    sums.into_iter().map(T::into).collect()
}

/// Adds the bias, in the units of the sums.
fn with_bias(case: &Case, inputs: &Inputs, carry: Carry, mut sums: Vec<f64>) -> Vec<f64> {
    let (units, own_scales) = (units_of_sums(case, inputs), inputs.constant(BIAS_SCALE));
    let positions = case.y_shape()[2..].iter().product();
    let biases = inputs.bias.data.iter().enumerate().cycle();
    for (plane, (channel, &bias)) in sums.chunks_mut(positions).zip(biases) {
        let unit = units.at(channel * positions);
        let scale = own_scales.iter().cycle().nth(channel).unwrap_or(&unit);
        let bias = carry.addend(bias) * f64::from(*scale) / f64::from(unit);
        plane.iter_mut().for_each(|sum| *sum += bias);
    }
    sums
}

/// The value that nine in ten do not exceed, or 0.
fn nearly_largest(mut values: Vec<f64>) -> f64 {
    if values.is_empty() {
        return 0.0;
    }
    let index = values.len() * 9 / 10;
    *values.select_nth_unstable_by(index, f64::total_cmp).1
}

/// The most steps for each unit of a sum at which few results saturate.
fn fitting_multiplier(sums: &[f64], range: RangeInclusive<i64>, zero_point: i64) -> f64 {
    let mut shares = Vec::new();
    for &sum in sums {
        let end = if sum < 0.0 {
            range.start()
        } else {
            range.end()
        };
        let room = end.abs_diff(zero_point) as f64;
        if room >= LEAST_ROOM {
            shares.push(sum.abs() / room);
        }
    }
    1.0 / nearly_largest(shares)
}

fn power_of_two_below(value: f64) -> f64 {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    f64::from_bits(value.to_bits() >> FRACTION_BITS << FRACTION_BITS)
}

/// The distance between two neighbouring results.
struct Step {
    /// As a real number.
    size: f32,
    /// How many of them one unit of a sum makes, in the channels with the largest scale.
    per_unit: f64,
}

/// Between 3/4 and 1 for arbitrary scales, and otherwise 1. It takes one draw either way.
fn draw_mantissa(quantization: Quantization, rng: &mut ChaCha) -> f32 {
    let fraction = rng.between(0, (1 << 23) - 1) as f32 / (1 << 25) as f32;
    if quantization.arbitrary_scales {
        1.0 - fraction
    } else {
        1.0
    }
}

fn draw_scales(
    case: &Case,
    quantization: Quantization,
    sums: &[f64],
    rng: &mut ChaCha,
    inputs: &mut Inputs,
) -> Step {
    if quantization.result == QuantizedResult::I32 {
        return Step {
            size: 1.0,
            per_unit: 1.0,
        };
    }
    let mantissa = |rng: &mut ChaCha| draw_mantissa(quantization, rng);
    let x_scale = mantissa(rng) / (1 << rng.between(1, 7)) as f32;
    let w_scale = mantissa(rng) / (1 << rng.between(2, 9)) as f32;
    // Without this, a tiny case would never saturate.
    let excess = rng.pick(&[1.0, 1.0, 2.0]);
    let per_unit = match quantization.result.byte_type() {
        None => 1.0,
        Some(dtype) => {
            let fitting = fitting_multiplier(sums, byte_range(dtype), quantization.y_zero_point);
            power_of_two_below((fitting * excess).min(MAX_MULTIPLIER)) * f64::from(mantissa(rng))
        }
    };
    let size = (f64::from(x_scale) * f64::from(w_scale) / per_unit) as f32;

    let mut w_scales = vec![w_scale];
    if quantization.per_channel {
        let factors = stages::varied(case.y_shape()[1], &CHANNEL_FACTORS, rng);
        let scale = |factor: f32| w_scale * factor * mantissa(rng);
        w_scales = factors.into_iter().map(scale).collect();
    }
    let constants = &mut inputs.constants;
    constants.insert(X_SCALE.into(), stages::vector(vec![x_scale]));
    if quantization.bias_scale {
        // A whole multiple, since a runtime may round the bias to the units of the sums.
        let scales = w_scales.iter().map(|w_scale| 2.0 * (x_scale * w_scale));
        constants.insert(BIAS_SCALE.into(), stages::vector(scales.collect()));
    }
    constants.insert(W_SCALE.into(), stages::vector(w_scales));
    if quantization.result.byte_type().is_some() {
        let mut y_scales = vec![size];
        if quantization.y_per_channel {
            let factors = stages::varied(case.y_shape()[1], &CHANNEL_FACTORS, rng);
            y_scales = factors.into_iter().map(|factor| size / factor).collect();
        }
        constants.insert(Y_SCALE.into(), stages::vector(y_scales));
    }
    Step { size, per_unit }
}

/// The real number that one unit of each channel's sums stands for.
fn units_of_sums(case: &Case, inputs: &Inputs) -> Units {
    let &[x_scale] = inputs.constant(X_SCALE) else {
        return Units::one();
    };
    let w_scales = inputs.constant(W_SCALE).iter();
    Units::of_channels(case, w_scales.map(|w_scale| x_scale * w_scale).collect())
}

fn y_scales(case: &Case, inputs: &Inputs) -> Units {
    Units::of_channels(case, inputs.constant(Y_SCALE).to_vec())
}

/// `roundoff` is that of the narrower type in which the target dequantised and convolved, or 0.
pub fn expected(
    case: &Case,
    quantization: Quantization,
    inputs: &Inputs,
    roundoff: f64,
) -> Expected {
    let units = units_of_sums(case, inputs);
    let magnitudes = products(case, inputs, f32::abs);
    // Where `f32` is exact, it is twice as fast.
    let sums = if magnitudes.iter().all(|&sum| sum < MAX_EXACT) {
        products(case, inputs, f32::from)
    } else {
        products(case, inputs, f64::from)
    };
    let mut reals = with_bias(case, inputs, Carry::Values, sums);
    for (index, real) in reals.iter_mut().enumerate() {
        *real *= f64::from(units.at(index));
    }
    let reals = stages::after(case, inputs, reals);
    if quantization.result == QuantizedResult::I32 {
        let want = reals.into_iter().map(|sum| sum as f32).collect();
        return Expected::new(want, Tolerance::Uniform(INTEGER_TOLERANCE), units);
    }

    // A library may dequantise and convolve in f32, by any algorithm.
    let magnitudes = with_bias(case, inputs, Carry::Magnitudes, magnitudes);
    let largest = magnitudes.iter().copied().fold(1.0, f64::max);
    let slack = |index: usize| {
        let stored = reals[index].abs() / f64::from(units.at(index));
        TRANSFORM_ROUNDINGS * f64::from(f32::EPSILON) * largest
            + roundoff * (NARROW_ROUNDINGS * magnitudes[index] + stored)
    };
    let slack: &[f64] = &Vec::from_iter((0..reals.len()).map(slack));
    match quantization.result.byte_type() {
        None => expected_floats(&reals, slack, units),
        Some(dtype) => {
            let y_scales = y_scales(case, inputs);
            expected_bytes(quantization, dtype, &y_scales, &reals, slack, &units)
        }
    }
}

/// For a result that stays a real number. `slack` is the error allowed in a sum, in its own units.
fn expected_floats(reals: &[f64], slack: &[f64], units: Units) -> Expected {
    let tolerance = |index: usize| {
        let error = slack[index] * f64::from(units.at(index));
        let rounding = 4.0 * f64::from(f32::EPSILON) * reals[index].abs();
        (error + rounding) as f32 + INTEGER_TOLERANCE * units.at(index)
    };
    let tolerances = (0..reals.len()).map(tolerance).collect();
    let want = reals.iter().map(|&real| real as f32).collect();
    Expected::new(want, Tolerance::Each(tolerances), units)
}

/// What rounding twice adds, in steps. gemmlowp, and all that follow it, first round the product
/// with the multiplier's mantissa to a whole number, and then round again as they shift that right.
fn first_rounding(multiplier: f64) -> f64 {
    if multiplier < 0.5 {
        power_of_two_below(multiplier)
    } else {
        0.0
    }
}

/// For a result that is quantised again, to `dtype`. `slack` is as in `expected_floats`.
fn expected_bytes(
    quantization: Quantization,
    dtype: Dtype,
    y_scales: &Units,
    reals: &[f64],
    slack: &[f64],
    units: &Units,
) -> Expected {
    let (least, most) = byte_range(dtype).into_inner();
    let zero_point = quantization.y_zero_point;
    let saturated = |steps: f64| (steps as i64 + zero_point).clamp(least, most);
    let mut want = Vec::new();
    let mut tolerances = Vec::new();
    let mut saturated_count = 0;
    for (index, real) in reals.iter().enumerate() {
        let y_scale = f64::from(y_scales.at(index));
        let steps = real / y_scale;
        let nearest = saturated(steps.round());
        if [least, most].contains(&nearest) && nearest != zero_point {
            saturated_count += 1;
        }
        let multiplier = f64::from(units.at(index)) / y_scale;
        let mut error = slack[index] * multiplier + first_rounding(multiplier);
        if quantization.arbitrary_scales {
            error += MULTIPLIER_ERROR;
        }
        // Near a tie the wanted value lies midway, so that both neighbours pass.
        let lowest = saturated((steps - error).round());
        let highest = saturated((steps + error).round());
        want.push((lowest + highest) as f32 / 2.0);
        tolerances.push((highest - lowest) as f32 / 2.0);
    }
    Expected {
        zero: zero_point as f32,
        is_mostly_saturated: 2 * saturated_count > want.len(),
        ..Expected::new(want, Tolerance::Each(tolerances), Units::one())
    }
}
