//! Gives a forward convolution what it has once it is deployed: zero points, neighbours, and a model.

use super::bounds::Bounds;
use super::random::{ChaCha, Draw, Stream, chacha};
use crate::case::quantization::{byte_range, middle};
use crate::case::stages::Action;
use crate::case::tags::Tag;
use crate::case::{
    AutoPad, Case, Dtype, Op, Pass, Pool, PostOp, PreOp, Quantization, QuantizedResult,
};

const QUANTIZING_ATTEMPTS: usize = 8;
const NEIGHBOUR_ATTEMPTS: usize = 2;
const PADS: [PreOp; 7] = [
    PreOp::PadZeros,
    PreOp::PadZeros,
    PreOp::PadZeros,
    PreOp::PadConstant,
    PreOp::PadReflect,
    PreOp::PadEdge,
    PreOp::PadCircular,
];
/// What optimisers most often have a rule for.
const USUAL_POST_OPS: [PostOp; 6] = [
    PostOp::BatchNorm,
    PostOp::BatchNorm,
    PostOp::Relu,
    PostOp::Add,
    PostOp::Clip,
    PostOp::MulChannel,
];

/// These draws come from the case's data seed, so they do not disturb those of the geometry.
pub fn deploy(case: &mut Case, bounds: &Bounds) {
    let rng = &mut chacha(!case.data.seed, Stream::Stages);
    let on = |feature: Tag, chance: u32, rng: &mut ChaCha| {
        rng.percent(chance) && bounds.declares(feature)
    };
    if case.op == Op::Transposed && on(Tag::OutputShape, 10, rng) {
        case.auto_pad = AutoPad::OutputShape;
    }
    if case.pass != Pass::Fwd {
        return;
    }
    if case.can_be_quantized() {
        if on(Tag::Quantized, 70, rng) {
            try_to(case, bounds, QUANTIZING_ATTEMPTS, |case| {
                quantize(case, bounds, rng)
            });
        }
    } else if case.takes_neighbours() && on(Tag::Neighbours, 35, rng) {
        try_to(case, bounds, NEIGHBOUR_ATTEMPTS, |case| {
            add_neighbours(case, rng)
        });
        if rng.percent(35) {
            try_to(case, bounds, NEIGHBOUR_ATTEMPTS, |case| {
                add_inexact(case, rng)
            });
        }
    }
    case.weights_as_inputs = on(Tag::WeightsAsInputs, 8, rng);
    case.dynamic_sizes = on(Tag::DynamicSizes, 8, rng);
    case.omits_defaults = on(Tag::OmitsDefaults, 8, rng);
    case.inner_residual = on(Tag::InnerResidual, 50, rng);
    case.shared_residual = rng.percent(35);
    if let Some(quantization) = &mut case.quantization {
        quantization.w_zero_points = on(Tag::WZeroPoints, 20, rng);
    }
}

/// Leaves the case as it is if the target takes none of the attempts, so that a target with few
/// stages still gets its share of forward cases.
fn try_to(case: &mut Case, bounds: &Bounds, attempts: usize, mut change: impl FnMut(&mut Case)) {
    for _ in 0..attempts {
        let mut changed = case.clone();
        change(&mut changed);
        if let Some(changed) = changed
            .repaired()
            .filter(|case| bounds.supports.allows(case))
        {
            *case = changed;
            return;
        }
    }
}

/// Mostly what calibration gives: an end after a ReLU, or the middle for symmetric data.
fn zero_point(dtype: Dtype, rng: &mut ChaCha) -> i64 {
    let (least, most) = byte_range(dtype).into_inner();
    match rng.below(16) {
        0..=3 => least,
        4..=7 => middle(dtype),
        8 => most,
        _ => rng.between(least, most),
    }
}

fn quantize(case: &mut Case, bounds: &Bounds, rng: &mut ChaCha) {
    let weights = rng.pick(&[Dtype::I8, Dtype::I8, Dtype::I8, Dtype::U8]);
    let (same, other) = match case.dtype {
        Dtype::I8 => (QuantizedResult::I8, QuantizedResult::U8),
        _ => (QuantizedResult::U8, QuantizedResult::I8),
    };
    let result = match rng.below(10) {
        0 => QuantizedResult::I32,
        1 => QuantizedResult::F32,
        2 => other,
        _ => same,
    };
    let is_asymmetric = rng.percent(if weights == Dtype::U8 { 70 } else { 20 });
    let w_offset = if is_asymmetric {
        rng.between(-40, 40)
    } else {
        0
    };
    case.quantization = Some(Quantization {
        weights,
        result,
        x_zero_point: zero_point(case.dtype, rng),
        w_zero_point: middle(weights) + w_offset,
        y_zero_point: result.byte_type().map_or(0, |dtype| zero_point(dtype, rng)),
        per_channel: rng.percent(50),
        w_zero_points: false,
        arbitrary_scales: rng.percent(25),
        qdq: rng.percent(50) && bounds.declares(Tag::Qdq),
        float_ends: rng.percent(40) && bounds.declares(Tag::FloatEnds),
        shared_x: rng.percent(25),
        shared_y: rng.percent(25),
        y_per_channel: rng.percent(15) && bounds.declares(Tag::YPerChannel),
        bias_scale: rng.percent(20) && bounds.declares(Tag::BiasScale),
    });
    case.bias = rng.percent(60) && bounds.declares(Tag::Bias);
    if rng.percent(15) && bounds.declares(Tag::Neighbours) {
        case.post_ops = vec![PostOp::Clip];
    }
}

fn add_neighbours(case: &mut Case, rng: &mut ChaCha) {
    if rng.percent(20) {
        case.pre_ops = vec![rng.pick(PreOp::PADDING_MODES)];
        case.post_ops.clear();
        replace_padding(case);
        return;
    }
    let (has_before, has_after) = rng.pick(&[(true, false), (false, true), (true, true)]);
    if has_before {
        draw_pre_ops(case, rng);
    }
    if has_after {
        draw_post_ops(case, rng);
    }
}

fn draw_pre_ops(case: &mut Case, rng: &mut ChaCha) {
    use PreOp::{Scale, Shift};
    let has_pad = rng.percent(65);
    if !has_pad || rng.percent(20) {
        let chains: [&[PreOp]; 4] = [&[Scale], &[Shift], &[Scale, Shift], &[Shift, Scale]];
        case.pre_ops = rng.pick(&chains).to_vec();
    }
    if has_pad {
        let position = rng.index(case.pre_ops.len() + 1);
        case.pre_ops.insert(position, rng.pick(&PADS));
        if rng.percent(30) {
            replace_padding(case);
        } else {
            draw_pre_pad(case, rng);
        }
    }
}

/// Has the pad stand in for the convolution's own padding.
fn replace_padding(case: &mut Case) {
    case.auto_pad = AutoPad::None;
    for axis in &mut case.axes {
        axis.pre_pad_lower = axis.pad_lower.max(1);
        axis.pre_pad_upper = axis.pre_pad_lower;
        axis.pad_lower = 0;
        axis.pad_upper = 0;
    }
}

fn draw_pre_pad(case: &mut Case, rng: &mut ChaCha) {
    let amounts: &[i64] = if rng.percent(30) {
        &[-2, -1, -1, 0, 1, 2]
    } else {
        &[0, 0, 1, 1, 1, 2, 3, 5]
    };
    for axis in &mut case.axes {
        axis.pre_pad_lower = rng.pick(amounts);
        axis.pre_pad_upper = rng.pick(amounts);
    }
}

fn draw_post_ops(case: &mut Case, rng: &mut ChaCha) {
    case.post_ops.clear();
    let count = rng.pick(&[1, 1, 2, 2, 3]);
    while case.post_ops.len() < count {
        let options = if rng.percent(35) {
            &USUAL_POST_OPS
        } else {
            PostOp::ALL
        };
        let post_op = rng.pick(options);
        if post_op.action() != Action::Branch && !post_op.action().is_inexact() {
            case.post_ops.push(post_op);
        }
    }
    if rng.percent(25) {
        let branch = rng.pick(&[PostOp::SecondReader, PostOp::SecondOutput]);
        case.post_ops.insert(rng.index(count), branch);
    }
}

/// Ends the chain as a network's blocks end: an activation, pooling, or a second convolution.
fn add_inexact(case: &mut Case, rng: &mut ChaCha) {
    let one_of = |holds: fn(Action) -> bool, rng: &mut ChaCha| {
        let all = PostOp::ALL.iter().copied();
        rng.pick(&Vec::from_iter(all.filter(|it| holds(it.action()))))
    };
    let is_activation = |action| action == Action::Activation;
    if rng.percent(50) {
        case.post_ops.clear();
    }
    // Runtimes fuse a second convolution mostly after a depthwise one.
    let has_pointwise = rng.percent(if Tag::Depthwise.holds(case) { 50 } else { 10 });
    let has_pooling = rng.percent(25);
    if !(has_pointwise || has_pooling) || rng.percent(30) {
        let position = case.post_ops.len() - rng.index(case.post_ops.len().min(1) + 1);
        case.post_ops.insert(position, one_of(is_activation, rng));
    }
    if has_pointwise {
        case.post_ops.push(PostOp::Pointwise);
        case.pointwise_channels = Some(rng.pick(&[1, 2, 3, 4, 8, 16, 17, 24, 32]));
        if rng.percent(30) {
            case.post_ops.push(rng.pick(&[PostOp::Relu, PostOp::Clip]));
        }
    }
    if has_pooling {
        case.post_ops.push(one_of(Action::is_pooling, rng));
        let (kernel, stride, pad) = rng.pick(&[(2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 2, 0)]);
        case.pool = Some(Pool {
            kernel,
            stride,
            pad,
        });
    }
}
