//! The work around the kernels: pads, zero points, fused operations and requantising.

use super::kernels::round_to;
use super::reshaping::{self, Windows};
use crate::case::quantization::{BIAS_SCALE, W_SCALE, W_ZERO_POINTS, X_SCALE, Y_SCALE, byte_range};
use crate::case::stages::{Action, BATCH_NORM_EPSILON, Extent, post_constant, pre_constant};
use crate::case::{Axis, Case, Dtype, Inputs, Op, PostOp, PreOp};

/// The operands as the kernels read them, in logical order.
pub struct Operands {
    pub x: Vec<f32>,
    pub w: Vec<f32>,
    pub dy: Vec<f32>,
    pub bias: Vec<f32>,
    pub residual: Vec<f32>,
    pub stages: Stages,
}

/// One pre-op or post-op, with its constant if it has one.
pub struct Stage<Op> {
    pub op: Op,
    pub constant: Vec<f32>,
}

/// All that a call has besides the convolution's own operands.
pub struct Stages {
    pub before: Vec<Stage<PreOp>>,
    pub after: Vec<Stage<PostOp>>,
    /// What the kernels read outside `x`, once its zero point is taken away.
    pub padding: f32,
    /// For each output channel, or one for all.
    pub w_zero_points: Vec<f32>,
    /// From a sum to a real number: for each output channel, or one for all.
    pub scales: Vec<f64>,
    /// The same for the bias.
    pub bias_scales: Vec<f64>,
    /// Likewise from a step of the result. Empty if that is not quantised.
    pub y_scales: Vec<f64>,
    pub windows: Windows,
    /// From a number of steps to a whole one.
    pub round_steps: fn(f64) -> f64,
    /// From a result to its type.
    pub store: fn(Dtype, f64) -> f64,
}

fn with_constants<Op: Copy>(
    ops: &[Op],
    name: fn(usize) -> String,
    inputs: &Inputs,
) -> Vec<Stage<Op>> {
    let stage = |(position, &op): (usize, &Op)| Stage {
        op,
        constant: inputs.constant(&name(position)).to_vec(),
    };
    ops.iter().enumerate().map(stage).collect()
}

impl Stages {
    pub fn new(case: &Case, inputs: &Inputs) -> Self {
        let mut scales = vec![1.0];
        if let &[x_scale] = inputs.constant(X_SCALE) {
            let product = |&w_scale: &f32| f64::from(x_scale) * f64::from(w_scale);
            scales = inputs.constant(W_SCALE).iter().map(product).collect();
        }
        let widened =
            |name: &str| Vec::from_iter(inputs.constant(name).iter().map(|&it| it.into()));
        Self {
            before: with_constants(&case.pre_ops, pre_constant, inputs),
            after: with_constants(&case.post_ops, post_constant, inputs),
            padding: 0.0,
            w_zero_points: match inputs.constant(W_ZERO_POINTS) {
                [] => vec![case.quantization.map_or(0, |q| q.w_zero_point) as f32],
                each => each.to_vec(),
            },
            scales,
            bias_scales: widened(BIAS_SCALE),
            y_scales: widened(Y_SCALE),
            windows: Windows::new(case.pool.unwrap_or_default()),
            round_steps: f64::round_ties_even,
            store: round_to,
        }
    }
}

/// Pads one row of blocks, each `inner` long.
fn pad_row(row: &[f32], inner: usize, axis: &Axis, stage: &Stage<PreOp>) -> Vec<f32> {
    let blocks: Vec<&[f32]> = row.chunks(inner).collect();
    let size = blocks.len();
    let lower = axis.pre_pad_lower.max(0) as usize;
    let upper = axis.pre_pad_upper.max(0) as usize;
    let filler = vec![stage.constant.first().copied().unwrap_or(0.0); inner];
    let (head, tail): (Vec<&[f32]>, Vec<&[f32]>) = match stage.op {
        PreOp::PadReflect => (
            (1..=lower).rev().map(|step| blocks[step]).collect(),
            (1..=upper).map(|step| blocks[size - 1 - step]).collect(),
        ),
        PreOp::PadEdge => (vec![blocks[0]; lower], vec![blocks[size - 1]; upper]),
        PreOp::PadCircular => (blocks[size - lower..].to_vec(), blocks[..upper].to_vec()),
        PreOp::PadZeros | PreOp::PadConstant | PreOp::Scale | PreOp::Shift => {
            (vec![&filler; lower], vec![&filler; upper])
        }
    };
    let start = (-axis.pre_pad_lower).max(0) as usize;
    let end = size - (-axis.pre_pad_upper).max(0) as usize;
    [&head, &blocks[start..end], &tail].concat().concat()
}

fn pad(case: &Case, stage: &Stage<PreOp>, mut x: Vec<f32>) -> Vec<f32> {
    let mut inner = 1;
    for axis in case.axes.iter().rev() {
        let rows = x.chunks(inner * axis.x_size() as usize);
        x = rows
            .flat_map(|row| pad_row(row, inner, axis, stage))
            .collect();
        inner *= axis.field as usize;
    }
    x
}

/// Calls `change` on each element with the value of its channel.
fn by_channel(case: &Case, x: &mut [f32], values: &[f32], change: fn(f32, f32) -> f32) {
    let planes = (case.batch as usize * values.len()).max(1);
    let length = (x.len() / planes).max(1);
    for (plane, &value) in x.chunks_mut(length).zip(values.iter().cycle()) {
        plane.iter_mut().for_each(|x| *x = change(*x, value));
    }
}

/// Leaves `x` and `w` as the kernels read them.
pub fn prepare(case: &Case, operands: &mut Operands) {
    let Operands { x, w, stages, .. } = operands;
    for stage in &stages.before {
        match stage.op {
            PreOp::Scale => by_channel(case, x, &stage.constant, |x, scale| x * scale),
            PreOp::Shift => by_channel(case, x, &stage.constant, |x, shift| x + shift),
            PreOp::PadZeros
            | PreOp::PadConstant
            | PreOp::PadReflect
            | PreOp::PadEdge
            | PreOp::PadCircular => *x = pad(case, stage, std::mem::take(x)),
        }
    }
    if let Some(quantization) = case.quantization {
        x.iter_mut()
            .for_each(|x| *x -= quantization.x_zero_point as f32);
        let ins = case.in_channels_per_group as usize;
        let outs = case.out_channels_per_group as usize;
        for (index, taps) in w.chunks_mut(case.taps() as usize).enumerate() {
            let channel = match case.op {
                Op::Conv => index / ins,
                Op::Transposed => index / outs / ins * outs + index % outs,
            };
            let zero_point = stages.w_zero_points[channel % stages.w_zero_points.len()];
            taps.iter_mut().for_each(|w| *w -= zero_point);
        }
    }
}

/// The values after one post-op that leaves their shape as it is.
fn run_in_place(operands: &Operands, stage: &Stage<PostOp>, channels: usize, y: &mut Planes) {
    let constant = &stage.constant;
    let at = |index: usize| f64::from(constant[index]);
    for (index, value) in y.values.iter_mut().enumerate() {
        let (old, channel) = (*value, index / y.positions % channels);
        *value = match stage.op.action() {
            Action::Add(Extent::Scalar) => old + at(0),
            Action::Add(Extent::Channel) => old + at(channel),
            Action::Add(Extent::Tensor) => old + f64::from(operands.residual[index]),
            Action::Multiply(Extent::Scalar) => old * at(0),
            Action::Multiply(Extent::Channel) => old * at(channel),
            Action::Multiply(Extent::Tensor) => old * at(index),
            Action::BatchNorm => {
                let [scale, shift, mean, variance] =
                    [0, 1, 2, 3].map(|row| at(row * constant.len() / 4 + channel));
                let deviation = (variance + f64::from(BATCH_NORM_EPSILON)).sqrt();
                (old - mean) / deviation * scale + shift
            }
            Action::Relu => old.max(0.0),
            Action::Clip => old.max(at(0)).min(at(1)),
            Action::LeakyRelu => old.max(0.0) + at(0) * old.min(0.0),
            Action::Prelu => old.max(0.0) + at(channel) * old.min(0.0),
            _ => (stage.op.curve()).map_or(old, |curve| (curve.value)(old, constant)),
        };
    }
}

/// A result, with the number of elements in each channel of a sample.
struct Planes {
    values: Vec<f64>,
    positions: usize,
}

fn run_post_ops(case: &Case, operands: &Operands, mut y: Planes) -> Vec<f64> {
    let mut kept = Vec::new();
    let mut shape = case.y_shape();
    for stage in &operands.stages.after {
        match stage.op.action() {
            Action::Branch => kept.clone_from(&y.values),
            action if action.reshapes() => {
                y.values.resize(shape.iter().product(), f64::NAN);
                y.values = match action {
                    Action::Pointwise => reshaping::mix(&y.values, &mut shape, &stage.constant),
                    _ => operands.stages.windows.pool(action, &y.values, &mut shape),
                };
                y.positions = shape[2..].iter().product();
            }
            _ => run_in_place(operands, stage, shape[1], &mut y),
        }
    }
    for (value, kept) in y.values.iter_mut().zip(kept) {
        *value += kept;
    }
    y.values
}

/// Turns the sums into the result, before that is rounded to a float type.
pub fn finish(case: &Case, operands: &Operands, mut sums: Vec<f64>) -> Vec<f64> {
    let stages = &operands.stages;
    if !case.bias && stages.after.is_empty() && case.quantization.is_none() {
        return sums;
    }
    let channels = (case.groups * case.out_channels_per_group) as usize;
    // Not from the case's shape, which a fault may have changed.
    let positions = sums.len() / (case.batch as usize * channels).max(1);
    let at = |scales: &[f64], index: usize| scales[index / positions % channels % scales.len()];
    let bias_scales = match &stages.bias_scales[..] {
        [] => &stages.scales,
        own => own,
    };
    for (index, sum) in sums.iter_mut().enumerate() {
        *sum *= at(&stages.scales, index);
        if case.bias {
            let bias = operands.bias[index / positions % channels];
            *sum += f64::from(bias) * at(bias_scales, index);
        }
    }
    let values = sums;
    let mut result = run_post_ops(case, operands, Planes { values, positions });
    if let Some(quantization) = case.quantization
        && let Some(dtype) = quantization.result.byte_type()
    {
        let (least, most) = byte_range(dtype).into_inner();
        for (index, value) in result.iter_mut().enumerate() {
            let steps = (stages.round_steps)(*value / at(&stages.y_scales, index));
            *value = (steps + quantization.y_zero_point as f64).clamp(least as f64, most as f64);
        }
    }
    result
}
