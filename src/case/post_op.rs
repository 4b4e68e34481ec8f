//! The operations that can follow a convolution: a row for each, with its name and its arithmetic.

use super::names::named_enum;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::f64::consts::{FRAC_1_SQRT_2, PI};
use std::fmt;
use std::str::FromStr;

/// How many values an operand has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Scalar,
    Channel,
    Tensor,
}

/// What a post-op computes, whichever operand comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Add(Extent),
    Multiply(Extent),
    BatchNorm,
    Relu,
    Clip,
    LeakyRelu,
    Prelu,
    /// Keeps the value, to be added to the result after the last post-op.
    Branch,
    /// Applies its `Curve`.
    Activation,
    MaxPool,
    AveragePool,
    GlobalAveragePool,
    Pointwise,
}

/// A function of one value, which libraries only approximate.
#[derive(Clone, Copy)]
pub struct Curve {
    /// From the value and the stage's constant.
    pub value: fn(f64, &[f32]) -> f64,
    /// Where it has its minimum, to three places. It falls before that point and rises after it.
    pub lowest: fn(&[f32]) -> f64,
    /// The usual values of its constant. Empty if it has none.
    pub attributes: &'static [&'static [f32]],
}

const fn rising(value: fn(f64, &[f32]) -> f64) -> Curve {
    Curve {
        value,
        lowest: |_| f64::NEG_INFINITY,
        attributes: &[],
    }
}

fn sigmoid(y: f64) -> f64 {
    1.0 / (1.0 + (-y).exp())
}

fn ramp(y: f64, line: &[f32]) -> f64 {
    (f64::from(line[0]) * y + f64::from(line[1])).clamp(0.0, 1.0)
}

/// The slope and the offset of a hard sigmoid: PyTorch's, and ONNX's default.
const RAMPS: &[&[f32]] = &[&[1.0 / 6.0, 0.5], &[0.2, 0.5]];

const GELU: Curve = Curve {
    lowest: |_| -0.752,
    ..rising(|y, _| y * (1.0 + libm::erf(y * FRAC_1_SQRT_2)) / 2.0)
};

/// Defines `PostOp` from rows of: variant = names, action, and an activation's curve.
macro_rules! post_ops {
    ($($(#[$doc:meta])* $variant:ident = $name:literal $(| $alias:literal)*, $action:expr $(, $curve:expr)?;)+) => {
        named_enum! {
            /// An operation fused after the forward pass and its bias.
            PostOp, "post-op" { $($(#[$doc])* $variant = $name $(| $alias)*,)+ }
        }

        impl PostOp {
            pub(crate) fn action(self) -> Action {
                use {Action::*, Extent::*};
                match self {
                    $(Self::$variant => $action,)+
                }
            }

            pub(crate) fn curve(self) -> Option<Curve> {
                match self {
                    $($(Self::$variant => Some($curve),)?)+
                    _ => None,
                }
            }
        }
    };
}

post_ops! {
    /// Adds the tensor `residual`.
    #[default]
    Add = "add" | "sum", Add(Tensor);
    /// Replaces negative values with zero.
    Relu = "relu", Relu;
    /// `scale · (y − mean) / √(variance + ¼) + shift`. Its constant has four rows: scale, shift,
    /// mean and variance.
    BatchNorm = "batch_norm", BatchNorm;
    /// Clamps between the two values of its constant.
    Clip = "clip", Clip;
    /// Multiplies negative values by its constant.
    LeakyRelu = "leaky_relu", LeakyRelu;
    /// The same, with a value for each channel.
    Prelu = "prelu", Prelu;
    /// `y + scalar`
    AddScalar = "add_scalar", Add(Scalar);
    /// `y + one value per channel`
    AddChannel = "add_channel", Add(Channel);
    /// `y · scalar`
    MulScalar = "mul_scalar", Multiply(Scalar);
    /// `y · one value per channel`
    MulChannel = "mul_channel", Multiply(Channel);
    /// `y · tensor`
    Mul = "mul", Multiply(Tensor);
    /// `scalar + y`
    ScalarAdd = "scalar_add", Add(Scalar);
    /// `one value per channel + y`
    ChannelAdd = "channel_add", Add(Channel);
    /// `residual + y`
    TensorAdd = "tensor_add", Add(Tensor);
    /// `scalar · y`
    ScalarMul = "scalar_mul", Multiply(Scalar);
    /// `one value per channel · y`
    ChannelMul = "channel_mul", Multiply(Channel);
    /// `tensor · y`
    TensorMul = "tensor_mul", Multiply(Tensor);
    /// The value here is also added to the result, after the last post-op.
    SecondReader = "second_reader", Branch;
    /// The same, but the model returns both values, and its caller adds them.
    SecondOutput = "second_output", Branch;
    /// `1 / (1 + exp(−y))`
    Sigmoid = "sigmoid", Activation, rising(|y, _| sigmoid(y));
    /// The hyperbolic tangent.
    Tanh = "tanh", Activation, rising(|y, _| y.tanh());
    /// `slope · y + offset`, clamped from 0 to 1. Its constant has the two.
    HardSigmoid = "hard_sigmoid", Activation, Curve { attributes: RAMPS, ..rising(ramp) };
    /// `constant · (exp(y) − 1)` for negative values.
    Elu = "elu", Activation, Curve {
        attributes: &[&[1.0], &[0.5]],
        ..rising(|y, alpha| if y < 0.0 { f64::from(alpha[0]) * y.exp_m1() } else { y })
    };
    /// `y · clamp(y / 6 + ½, 0, 1)`, as one operator.
    HardSwish = "hard_swish", Activation, Curve {
        lowest: |_| -1.5,
        ..rising(|y, _| y * (y / 6.0 + 0.5).clamp(0.0, 1.0))
    };
    /// `y · hard_sigmoid(y)`, as two operators.
    HardGate = "hard_gate", Activation, Curve {
        value: |y, line| y * ramp(y, line),
        lowest: |line| f64::from(-line[1] / line[0] / 2.0),
        attributes: RAMPS,
    };
    /// `y · sigmoid(y)`, as two operators.
    Silu = "silu", Activation, Curve { lowest: |_| -1.278, ..rising(|y, _| y * sigmoid(y)) };
    /// `y · tanh(ln(1 + exp(y)))`
    Mish = "mish", Activation, Curve {
        lowest: |_| -1.192,
        ..rising(|y, _| y * y.exp().ln_1p().tanh())
    };
    /// `y · (1 + erf(y / √2)) / 2`, as one operator.
    Gelu = "gelu", Activation, GELU;
    /// The same, written out with `erf`.
    GeluErf = "gelu_erf", Activation, GELU;
    /// GELU's approximation by `tanh`, as one operator.
    GeluTanh = "gelu_tanh", Activation, Curve {
        value: |y, _| y * sigmoid((8.0 / PI).sqrt() * (y + 0.044715 * y.powi(3))),
        ..GELU
    };
    /// The largest value in each window of the case's `pool`.
    MaxPool = "max_pool", MaxPool;
    /// The mean of each such window, with its padding left out.
    AveragePool = "average_pool", AveragePool;
    /// The mean of each channel.
    GlobalAveragePool = "global_average_pool", GlobalAveragePool;
    /// A second convolution, of one tap, to `pointwise_channels`. Its constant has a row for each
    /// of those: the weights, and last the bias.
    Pointwise = "pointwise", Pointwise;
}

impl PostOp {
    /// Those of the feature `post_ops`. The others need `neighbours`.
    pub(crate) const BASIC: &[Self] = &[Self::Add, Self::Relu];
    pub(crate) const OF_QUANTIZED: &[Self] = &[Self::Add, Self::Relu, Self::Clip];

    /// Whether an earlier post-op computes the same with its operands the other way round.
    pub(crate) fn has_operand_first(self) -> bool {
        let mut earlier = Self::ALL.iter().take_while(|&&other| other != self);
        matches!(self.action(), Action::Add(_) | Action::Multiply(_))
            && earlier.any(|other| other.action() == self.action())
    }
}

impl Action {
    /// The bits that its constants can add to a result's significand, where it is exact.
    pub(super) fn added_bits(self) -> u32 {
        match self {
            Self::Multiply(_) | Self::BatchNorm | Self::LeakyRelu | Self::Branch => 1,
            Self::Prelu => 2,
            _ => 0,
        }
    }

    /// How many values it adds, at most.
    pub(super) fn addends(self) -> usize {
        1 + usize::from(self == Self::BatchNorm)
    }

    /// Whether it can turn a whole number into a fraction.
    pub fn makes_fractions(self) -> bool {
        matches!(self, Self::LeakyRelu | Self::Prelu) || self.is_inexact()
    }

    /// Whether the result carries an error bound from here on, whatever the data.
    pub fn is_inexact(self) -> bool {
        self == Self::Activation || self.reshapes()
    }

    pub fn is_pooling(self) -> bool {
        self.has_window() || self == Self::GlobalAveragePool
    }

    pub fn has_window(self) -> bool {
        matches!(self, Self::MaxPool | Self::AveragePool)
    }

    pub fn reshapes(self) -> bool {
        self.is_pooling() || self == Self::Pointwise
    }

    /// Whether it meets a tensor of the convolution's own shape.
    pub fn needs_shape_of_y(self) -> bool {
        matches!(
            self,
            Self::Add(Extent::Tensor) | Self::Multiply(Extent::Tensor) | Self::Branch
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are PyTorch's, in `f64`.
    #[test]
    fn each_curve_has_its_known_values_and_its_minimum_where_it_says() {
        let known = [
            (PostOp::Sigmoid, [0.182426, 0.622459]),
            (PostOp::Tanh, [-0.905148, 0.462117]),
            (PostOp::HardSigmoid, [0.25, 0.583333]),
            (PostOp::Elu, [-0.776870, 0.5]),
            (PostOp::HardSwish, [-0.375, 0.291667]),
            (PostOp::HardGate, [-0.375, 0.291667]),
            (PostOp::Silu, [-0.273638, 0.311230]),
            (PostOp::Mish, [-0.298100, 0.375245]),
            (PostOp::Gelu, [-0.100211, 0.345731]),
            (PostOp::GeluErf, [-0.100211, 0.345731]),
            (PostOp::GeluTanh, [-0.100428, 0.345714]),
        ];
        let curves = PostOp::ALL.iter().filter_map(|post_op| post_op.curve());
        assert_eq!(curves.count(), known.len());
        for (post_op, values) in known {
            let curve = post_op.curve().unwrap();
            let constant = curve.attributes.first().copied().unwrap_or_default();
            let at = |y: f64| (curve.value)(y, constant);
            for (y, want) in [-1.5, 0.5].into_iter().zip(values) {
                assert!((at(y) - want).abs() < 1e-6, "{post_op} at {y}: {}", at(y));
            }
            let least = at((curve.lowest)(constant).max(-20.0));
            let mut points = (-2000..2000).map(|step| f64::from(step) / 100.0);
            assert!(points.all(|y| at(y) > least - 1e-6), "{post_op}");
        }
    }
}
