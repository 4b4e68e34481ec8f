//! Mistakes in quantising, and in folding a convolution's neighbours into it.

use super::{Fault, Hook, keep_bits};
use crate::builtin::stages::{Operands, Stage};
use crate::case::stages::Action;
use crate::case::tags::Tag;
use crate::case::{Op, PostOp, PreOp};

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "scale-axis",
        class: "quantisation",
        mistake: "per-channel scales are read along the weights' first axis, even when transposed",
        when: |c| Tag::PerChannel.holds(c) && c.op == Op::Transposed,
        hook: Hook::Operands(|c, operands| {
            let scales = operands.stages.scales.clone();
            let outputs = c.out_channels_per_group as usize;
            for (channel, scale) in operands.stages.scales.iter_mut().enumerate() {
                let first_input = channel / outputs * c.in_channels_per_group as usize;
                *scale = scales[first_input % scales.len()];
            }
        }),
    },
    Fault {
        name: "zero-for-zero-point",
        class: "quantisation",
        mistake: "the padding holds 0, and not the input's zero point",
        when: |c| Tag::XZeroPoint.holds(c) && c.op == Op::Conv,
        hook: Hook::Operands(|c, operands| {
            let zero_point = c.quantization.map_or(0, |q| q.x_zero_point);
            operands.stages.padding = -zero_point as f32;
        }),
    },
    Fault {
        name: "bias-scale",
        class: "quantisation",
        mistake: "every channel's bias is taken to have the first channel's scale",
        when: |c| Tag::PerChannel.holds(c) && c.bias,
        hook: Hook::Operands(|_, operands| {
            let scales = &operands.stages.scales;
            for (bias, scale) in operands.bias.iter_mut().zip(scales) {
                *bias *= (scales[0] / scale) as f32;
            }
        }),
    },
    Fault {
        name: "requantize-plus-one",
        class: "quantisation",
        mistake: "the fixed-point path adds a whole step before it rounds, where it needs none",
        when: |c| Tag::Requantized.holds(c) && Tag::ArbitraryScales.holds(c),
        hook: Hook::Operands(|_, operands| {
            operands.stages.round_steps = |steps| steps.round() + 1.0
        }),
    },
    Fault {
        name: "requantize-floor",
        class: "quantisation",
        mistake: "the fixed-point path shifts right without adding a half first",
        when: |c| Tag::Requantized.holds(c) && Tag::ArbitraryScales.holds(c),
        hook: Hook::Operands(|_, operands| operands.stages.round_steps = f64::floor),
    },
    Fault {
        name: "narrow-multiplier",
        class: "quantisation",
        mistake: "the multiplier from sums to steps is kept in 8 bits",
        when: |c| Tag::Requantized.holds(c),
        hook: Hook::Operands(|_, operands| {
            let y_scale = operands.stages.y_scales[0];
            for scale in &mut operands.stages.scales {
                *scale = keep_bits(8, *scale / y_scale) * y_scale;
            }
        }),
    },
    Fault {
        name: "folded-pad",
        class: "fusion",
        mistake: "a constant pad is folded into the convolution's padding whatever its value",
        when: |c| c.pre_ops.last() == Some(&PreOp::PadConstant),
        hook: Hook::Operands(|_, operands| {
            if let Some(pad) = operands.stages.before.last_mut() {
                pad.constant.clear();
            }
        }),
    },
    Fault {
        name: "second-reader",
        class: "fusion",
        mistake: "a ReLU or a batch norm is fused although something else reads the convolution",
        when: |c| {
            matches!(c.post_ops[..], [first, PostOp::Relu | PostOp::BatchNorm, ..]
                if first.action() == Action::Branch)
        },
        hook: Hook::Operands(|_, operands| operands.stages.after.swap(0, 1)),
    },
    Fault {
        name: "one-result-scale",
        class: "quantisation",
        mistake: "every channel of the result is given the first channel's scale",
        when: |c| Tag::YPerChannel.holds(c),
        hook: Hook::Operands(|_, operands| operands.stages.y_scales.truncate(1)),
    },
    Fault {
        name: "one-zero-point",
        class: "quantisation",
        mistake: "every filter is given the first filter's zero point",
        when: |c| Tag::WZeroPoints.holds(c),
        hook: Hook::Operands(|_, operands| operands.stages.w_zero_points.truncate(1)),
    },
    Fault {
        name: "ignored-bias-scale",
        class: "quantisation",
        mistake: "a bias is taken to be in the units of the sums, whatever its own scale",
        when: |c| Tag::BiasScale.holds(c),
        hook: Hook::Operands(|_, operands| operands.stages.bias_scales.clear()),
    },
    Fault {
        name: "default-ramp",
        class: "fusion",
        mistake: "a fused hard sigmoid has ONNX's default slope, whatever its attribute says",
        when: |c| Tag::HardSigmoid.holds(c),
        hook: Hook::Operands(|_, operands| {
            for stage in stages_of(operands, PostOp::HardSigmoid) {
                stage.constant[0] = 0.2;
            }
        }),
    },
    Fault {
        name: "approximate-gelu",
        class: "fusion",
        mistake: "a GELU written with erf is fused as the approximation by tanh",
        when: |c| Tag::GeluErf.holds(c),
        hook: Hook::Operands(|_, operands| {
            for stage in stages_of(operands, PostOp::GeluErf) {
                stage.op = PostOp::GeluTanh;
            }
        }),
    },
    Fault {
        name: "lost-gate",
        class: "fusion",
        mistake: "the sigmoid of a SiLU is fused, and its multiply is lost",
        when: |c| Tag::Silu.holds(c),
        hook: Hook::Operands(|_, operands| {
            for stage in stages_of(operands, PostOp::Silu) {
                stage.op = PostOp::Sigmoid;
            }
        }),
    },
    Fault {
        name: "pooled-padding",
        class: "fusion",
        mistake: "a fused max pool takes its padding for zeros",
        when: |c| Tag::MaxPool.holds(c),
        hook: Hook::Operands(|_, operands| operands.stages.windows.padding = Some(0.0)),
    },
    Fault {
        name: "global-pool-tail",
        class: "fusion",
        mistake: "a fused global pool leaves out each channel's last value",
        when: |c| Tag::GlobalAveragePool.holds(c),
        hook: Hook::Operands(|_, operands| operands.stages.windows.skipped = 1),
    },
    Fault {
        name: "second-bias",
        class: "fusion",
        mistake: "when a pointwise convolution is fused into the one before, it loses its bias",
        when: |c| Tag::SecondConv.holds(c),
        hook: Hook::Operands(|c, operands| {
            let inputs = c.y_shape()[1];
            for stage in stages_of(operands, PostOp::Pointwise) {
                for row in stage.constant.chunks_mut(inputs + 1) {
                    row[inputs] = 0.0;
                }
            }
        }),
    },
];

fn stages_of(operands: &mut Operands, op: PostOp) -> impl Iterator<Item = &mut Stage<PostOp>> {
    let stages = operands.stages.after.iter_mut();
    stages.filter(move |stage| stage.op == op)
}
