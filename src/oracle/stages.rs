//! The reference for the stages around a convolution, and constants for them that keep it exact.
//!
//! Every multiplier is a power of two, and `Case::exact_sum_limit` leaves room for them all.
//! Activations, pooling and a second convolution are not exact, so an error bound goes along.

use super::reshaping;
use super::rounding::Rounding;
use crate::case::stages::{Action, BATCH_NORM_EPSILON, Curve, Extent, post_constant, pre_constant};
use crate::case::{Axis, Case, Inputs, MAX_INTEGER, PostOp, PreOp, Tensor};
use crate::sample::random::{ChaCha, Draw};

const MULTIPLIERS: [f32; 4] = [2.0, -2.0, -1.0, 1.0];
/// Some are negative or above 1, where `max(x, slope · x)` is not the same.
const SLOPES: [f32; 4] = [0.5, -0.5, 2.0, -1.0];
/// What a library's polynomial for an activation may be off by, as a share of 1 + |result|.
const APPROXIMATION: f64 = 1.0 / 16_384.0;
/// The most by which GELU's two definitions differ.
const BETWEEN_GELUS: f64 = 0.000_48;
/// An activation may be written as this many operators, each of which rounds.
const ROUNDINGS_IN_A_STAGE: f64 = 4.0;

/// What to carry through the stages.
#[derive(Clone, Copy, PartialEq)]
pub enum Carry {
    Values,
    /// A bound on the sum of the magnitudes of all that makes up a value.
    Magnitudes,
    /// A bound on a value's error, which grows by this share of whatever is added to the value.
    Errors(f64),
}

impl Carry {
    pub fn factor(self, factor: f32) -> f64 {
        match self {
            Self::Values => factor.into(),
            Self::Magnitudes | Self::Errors(_) => factor.abs().into(),
        }
    }

    pub fn addend(self, addend: f32) -> f64 {
        match self {
            Self::Values => addend.into(),
            Self::Magnitudes => addend.abs().into(),
            Self::Errors(share) => share * f64::from(addend.abs()),
        }
    }

    fn rectify(self, value: f64, slope: f32) -> f64 {
        match self {
            Self::Values if value < 0.0 => value * f64::from(slope),
            Self::Values => value,
            Self::Magnitudes | Self::Errors(_) => value * f64::from(slope.abs().max(1.0)),
        }
    }
}

pub fn vector(data: Vec<f32>) -> Tensor {
    Tensor {
        shape: vec![data.len()],
        data,
    }
}

/// Neighbouring values differ, so that one taken from the wrong channel shows.
pub fn varied(count: usize, options: &[f32], rng: &mut ChaCha) -> Vec<f32> {
    let mut index = 0;
    let mut values = Vec::new();
    for _ in 0..count {
        values.push(options[index]);
        index = (index + 1 + rng.index(options.len() - 1)) % options.len();
    }
    values
}

fn addends(count: usize, rng: &mut ChaCha) -> Vec<f32> {
    let draw = |_| (rng.between(1, MAX_INTEGER as i64) * rng.pick(&[-1, 1])) as f32;
    (0..count).map(draw).collect()
}

/// `typical` is about the size of a result, so that a clip cuts some and not all.
pub fn clip_bounds(typical: f64, rng: &mut ChaCha) -> Tensor {
    let upper = (typical as u64).next_power_of_two() as f32;
    // Libraries have a kernel of its own for ReLU6.
    let bounds = rng.pick(&[[0.0, 6.0], [0.0, upper], [-upper, upper], [-1.0, upper]]);
    vector(bounds.to_vec())
}

/// The rows are the scale, the shift, the mean and the variance.
fn batch_norm(channels: usize, rng: &mut ChaCha) -> Tensor {
    let variances = [4.0 - BATCH_NORM_EPSILON, 1.0 - BATCH_NORM_EPSILON];
    let mut data: Vec<f32> = (0..channels).map(|_| rng.pick(&[2.0, -2.0])).collect();
    data.extend(addends(2 * channels, rng));
    data.extend(varied(channels, &variances, rng));
    Tensor {
        shape: vec![4, channels],
        data,
    }
}

pub fn draw_constants(case: &Case, typical: f64, rng: &mut ChaCha, inputs: &mut Inputs) {
    let in_channels = case.x_shape()[1];
    for (position, pre_op) in case.pre_ops.iter().enumerate() {
        let values = match pre_op {
            PreOp::Scale => varied(in_channels, &MULTIPLIERS, rng),
            PreOp::Shift => varied(in_channels, &[1.0, -1.0], rng),
            PreOp::PadConstant => vec![rng.pick(&[1.0, -1.0])],
            PreOp::PadZeros | PreOp::PadReflect | PreOp::PadEdge | PreOp::PadCircular => continue,
        };
        let name = pre_constant(position);
        inputs.constants.insert(name, vector(values));
    }
    for (position, post_op) in case.post_ops.iter().enumerate() {
        let y_shape = case.shape_before(position);
        let channels = y_shape[1];
        let constant = match post_op.action() {
            Action::Add(Extent::Scalar) => vector(addends(1, rng)),
            Action::Add(Extent::Channel) => vector(addends(channels, rng)),
            Action::Multiply(Extent::Scalar) => vector(vec![rng.pick(&MULTIPLIERS[..3])]),
            Action::Multiply(Extent::Channel) => vector(varied(channels, &MULTIPLIERS, rng)),
            Action::Multiply(Extent::Tensor) => Tensor {
                data: varied(y_shape.iter().product(), &MULTIPLIERS, rng),
                shape: y_shape,
            },
            Action::BatchNorm => batch_norm(channels, rng),
            Action::Clip => clip_bounds(typical, rng),
            Action::LeakyRelu => vector(vec![SLOPES[0]]),
            Action::Prelu => vector(varied(channels, &SLOPES, rng)),
            Action::Pointwise => reshaping::draw_pointwise(case, channels, rng),
            _ => match post_op.curve().map(|curve| curve.attributes) {
                None | Some([]) => continue,
                Some(attributes) => vector(rng.pick(attributes).to_vec()),
            },
        };
        inputs.constants.insert(post_constant(position), constant);
    }
}

/// The element of `x` that a padded position holds. `None` for a constant.
fn source(pad: PreOp, axis: &Axis, position: i64) -> Option<i64> {
    let index = position - axis.pre_pad_lower;
    let last = axis.x_size() - 1;
    match pad {
        _ if (0..=last).contains(&index) => Some(index),
        PreOp::PadReflect => Some(last - (last - index.abs()).abs()),
        PreOp::PadEdge => Some(index.clamp(0, last)),
        PreOp::PadCircular => Some(index.rem_euclid(last + 1)),
        PreOp::PadZeros | PreOp::PadConstant | PreOp::Scale | PreOp::Shift => None,
    }
}

fn padded(case: &Case, pad: PreOp, filler: f64, x: &[f64]) -> Vec<f64> {
    let mut sources = vec![Some(0)];
    for axis in &case.axes {
        let mut longer = Vec::new();
        for outer in sources {
            for position in 0..axis.field {
                let both = outer.zip(source(pad, axis, position));
                longer.push(both.map(|(outer, inner)| outer * axis.x_size() + inner));
            }
        }
        sources = longer;
    }
    let mut result = Vec::new();
    for plane in x.chunks(case.x_shape()[2..].iter().product()) {
        let read = |source: &Option<i64>| source.map_or(filler, |index| plane[index as usize]);
        result.extend(sources.iter().map(read));
    }
    result
}

/// Turns `x` into what the convolution reads.
pub fn before(case: &Case, inputs: &Inputs, carry: Carry, mut x: Vec<f64>) -> Vec<f64> {
    let channels = case.x_shape()[1];
    for (position, &pre_op) in case.pre_ops.iter().enumerate() {
        let constant = inputs.constant(&pre_constant(position));
        let positions = x.len() / (case.batch as usize * channels).max(1);
        let of_channel = |index: usize| constant[index / positions % channels];
        match pre_op {
            PreOp::Scale => update(&mut x, |index, x| x * carry.factor(of_channel(index))),
            PreOp::Shift => update(&mut x, |index, x| x + carry.addend(of_channel(index))),
            PreOp::PadConstant => x = padded(case, pre_op, carry.addend(constant[0]), &x),
            PreOp::PadZeros | PreOp::PadReflect | PreOp::PadEdge | PreOp::PadCircular => {
                x = padded(case, pre_op, 0.0, &x)
            }
        }
    }
    x
}

fn update(values: &mut [f64], change: impl Fn(usize, f64) -> f64) {
    for (index, value) in values.iter_mut().enumerate() {
        *value = change(index, *value);
    }
}

pub fn add_bias(case: &Case, inputs: &Inputs, carry: Carry, y: &mut [f64]) {
    let planes = y.chunks_mut(case.y_shape()[2..].iter().product());
    for (plane, &bias) in planes.zip(inputs.bias.data.iter().cycle()) {
        update(plane, |_, y| y + carry.addend(bias));
    }
}

/// One post-op of a case, with what it reads besides the value before it.
struct Stage<'a> {
    case: &'a Case,
    action: Action,
    /// Of the value before it.
    shape: Vec<usize>,
    constant: &'a [f32],
}

impl Stage<'_> {
    /// For every stage but an activation and a branch.
    fn apply(&self, carry: Carry, y: &mut Vec<f64>) {
        let (shape, constant) = (&self.shape, self.constant);
        let positions: usize = shape[2..].iter().product();
        let channel = |index: usize| index / positions % shape[1];
        let operand = |extent: Extent, index: usize| match extent {
            Extent::Scalar => constant[0],
            Extent::Channel => constant[channel(index)],
            Extent::Tensor => constant[index],
        };
        match self.action {
            Action::Add(extent) => update(y, |index, y| y + carry.addend(operand(extent, index))),
            Action::Multiply(extent) => {
                update(y, |index, y| y * carry.factor(operand(extent, index)))
            }
            Action::BatchNorm => update(y, |index, y| {
                let [scale, shift, mean, variance] =
                    [0, 1, 2, 3].map(|row| constant[row * shape[1] + channel(index)]);
                let factor = scale / (variance + BATCH_NORM_EPSILON).sqrt();
                (y + carry.addend(-mean)) * carry.factor(factor) + carry.addend(shift)
            }),
            // Adding zero turns -0 into 0.
            Action::Relu => update(y, |_, y| carry.rectify(y, 0.0) + 0.0),
            Action::LeakyRelu => update(y, |_, y| carry.rectify(y, constant[0])),
            Action::Prelu => update(y, |index, y| carry.rectify(y, constant[channel(index)])),
            Action::Clip if carry == Carry::Values => {
                update(y, |_, y| y.max(constant[0].into()).min(constant[1].into()))
            }
            Action::Pointwise => *y = reshaping::pointwise(shape, constant, carry, y),
            Action::MaxPool | Action::AveragePool | Action::GlobalAveragePool => {
                *y = reshaping::pool(self.case, self.action, shape, y)
            }
            Action::Clip | Action::Activation | Action::Branch => {}
        }
    }

    /// What it adds to an error, as a share of the magnitudes that make up its result.
    fn roundoff(&self, rounding: &Rounding) -> f64 {
        let of_sum = match reshaping::terms(self.case, self.action, &self.shape) {
            1 => 0.0,
            terms => rounding.of_sum(terms),
        };
        of_sum + ROUNDINGS_IN_A_STAGE * rounding.result
    }
}

/// Values, each with a bound on how far a correct implementation may be from it.
#[derive(Clone, Default)]
pub struct Bounded {
    pub values: Vec<f64>,
    /// Empty if nobody asks.
    pub errors: Vec<f64>,
}

/// What the post-ops add to an error. By default, nothing.
#[derive(Clone, Copy, Default)]
pub struct Growth<'a> {
    /// This share of whatever they add to a value.
    pub of_addends: f64,
    /// Set if each of them rounds its own result too.
    pub rounding: Option<&'a Rounding>,
}

impl Bounded {
    fn activate(&mut self, curve: Curve, constant: &[f32], roundoff: f64) {
        let at = |y: f64| (curve.value)(y, constant);
        let lowest = (curve.lowest)(constant);
        for (&y, error) in self.values.iter().zip(&mut self.errors) {
            let (least, most, value) = (y - *error, y + *error, at(y));
            let extremes = [least, most, lowest.max(least).min(most)];
            let moved = extremes.map(|other| (at(other) - value).abs());
            *error = moved.into_iter().fold(0.0, f64::max)
                + APPROXIMATION * (1.0 + value.abs())
                + roundoff * (1.0 + y.abs());
        }
        update(&mut self.values, |_, y| at(y));
    }

    fn pass_through(&mut self, stage: &Stage, growth: Growth) {
        if !self.errors.is_empty() {
            stage.apply(Carry::Errors(growth.of_addends), &mut self.errors);
        }
        if let Some(rounding) = growth.rounding {
            let mut magnitudes = self.values.iter().map(|y| y.abs()).collect();
            stage.apply(Carry::Magnitudes, &mut magnitudes);
            let roundoff = stage.roundoff(rounding);
            update(&mut self.errors, |at, error| {
                error + roundoff * magnitudes[at]
            });
        }
        stage.apply(Carry::Values, &mut self.values);
    }

    /// Applies the post-ops.
    pub fn after_post_ops(mut self, case: &Case, inputs: &Inputs, growth: Growth) -> Self {
        let mut branch = Self::default();
        for (position, post_op) in case.post_ops.iter().enumerate() {
            let stage = Stage {
                case,
                action: post_op.action(),
                shape: case.shape_before(position),
                constant: match post_op.action() {
                    Action::Add(Extent::Tensor) => &inputs.residual.data,
                    _ => inputs.constant(&post_constant(position)),
                },
            };
            if stage.action == Action::Branch {
                branch = self.clone();
            } else if let Some(curve) = post_op.curve() {
                let roundoff = growth.rounding.map_or(0.0, |it| stage.roundoff(it));
                self.activate(curve, stage.constant, roundoff);
                if matches!(post_op, PostOp::Gelu | PostOp::GeluErf)
                    && growth.rounding.is_some_and(|it| it.may_approximate_gelu)
                {
                    update(&mut self.errors, |_, error| error + BETWEEN_GELUS);
                }
            } else {
                self.pass_through(&stage, growth);
            }
        }
        let roundoff = growth.rounding.map_or(0.0, |rounding| rounding.result);
        for (index, kept) in branch.values.into_iter().enumerate() {
            self.values[index] += kept;
            if let Some(error) = self.errors.get_mut(index) {
                *error += branch.errors[index] + roundoff * self.values[index].abs();
            }
        }
        self
    }
}

/// The values after the post-ops.
pub fn after(case: &Case, inputs: &Inputs, values: Vec<f64>) -> Vec<f64> {
    let errors = Vec::new();
    let bounded = Bounded { values, errors };
    bounded
        .after_post_ops(case, inputs, Growth::default())
        .values
}

/// A low estimate of how much of a change in a sum is left after the post-ops that are not exact.
pub fn least_gain(case: &Case) -> f64 {
    /// Half of a sigmoid's steepest slope.
    const OF_ACTIVATION: f64 = 1.0 / 8.0;
    let gain = |(position, post_op): (usize, &PostOp)| match post_op.action() {
        Action::Activation => OF_ACTIVATION,
        action => 1.0 / reshaping::terms(case, action, &case.shape_before(position)) as f64,
    };
    case.post_ops.iter().enumerate().map(gain).product()
}
