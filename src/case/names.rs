//! The case's enumerations, each with its fixed name and the other spellings that people use.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::fmt;
use std::str::FromStr;

/// Defines an enum whose first spelling is printed and whose other spellings are accepted too.
macro_rules! named_enum {
    ($(#[$doc:meta])* $type:ident, $noun:literal {
        $($(#[$variant_doc:meta])* $variant:ident = $name:literal $(| $alias:literal)*,)+
    }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$variant_doc])* $variant,)+
        }

        impl $type {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)+];

            /// The name in JSON.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_ascii_lowercase().replace('-', "_").as_str() {
                    $($name $(| $alias)* => Ok(Self::$variant),)+
                    _ => {
                        let names: Vec<&str> = Self::ALL.iter().map(|value| value.name()).collect();
                        Err(format!("unknown {} {text:?}; use one of {}", $noun, names.join(", ")))
                    }
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

pub(super) use named_enum;

named_enum! {
    /// The operation.
    Op, "op" {
        /// Cross-correlation, as in every deep learning library.
        #[default]
        Conv = "conv" | "convolution",
        /// Its adjoint.
        Transposed = "transposed" | "transpose" | "deconv" | "deconvolution" | "conv_transpose",
    }
}

named_enum! {
    /// Which tensors are computed.
    Pass, "pass" {
        /// `y` from `x` and `w`.
        #[default]
        Fwd = "fwd" | "forward",
        /// `dx` from `dy` and `w`.
        BwdData = "bwd_data" | "bwd" | "bwd_d" | "backward_data" | "dgrad",
        /// `dw` from `x` and `dy`.
        BwdWeights = "bwd_weights" | "wu" | "bwd_w" | "backward_weights" | "wgrad",
        /// `db` from `dy`.
        BwdBias = "bwd_bias" | "backward_bias" | "bgrad",
        /// Every gradient in one call, from `x`, `w`, `dy` and any `bias`.
        Training = "training" | "train" | "bwd_all",
    }
}

named_enum! {
    /// The type that the implementation computes in. Tensors always travel as `f32`.
    Dtype, "dtype" {
        /// IEEE single precision.
        #[default]
        F32 = "f32" | "float32" | "fp32" | "float" | "single",
        /// IEEE double precision.
        F64 = "f64" | "float64" | "fp64" | "double",
        /// IEEE half precision.
        F16 = "f16" | "float16" | "fp16" | "half",
        /// bfloat16.
        Bf16 = "bf16" | "bfloat16" | "bfp16",
        /// 8-bit float operands with an `f16` result.
        Fp8 = "fp8" | "f8" | "float8" | "quarter",
        /// `i8` operands with an `i32` result.
        I8 = "i8" | "int8" | "s8",
        /// `u8` activations and `i8` weights with an `i32` result.
        U8 = "u8" | "uint8",
    }
}

named_enum! {
    /// How the implementation should hold a tensor in memory.
    Layout, "layout" {
        /// In logical order.
        #[default]
        Contiguous = "contiguous" | "nchw" | "channels_first",
        /// With the second axis moved last.
        ChannelsLast = "channels_last" | "nhwc",
        /// A view with gaps and an offset.
        Strided = "strided",
        /// In logical order, one element into its buffer.
        Offset = "offset",
        /// Some of the channels of a channels-last tensor.
        ChannelSlice = "channel_slice",
        /// With the axes in reverse order.
        Reversed = "reversed",
        /// With the first two axes exchanged.
        SwappedOuter = "swapped_outer",
        /// With the last two axes exchanged.
        SwappedInner = "swapped_inner",
        /// In logical order, with an arbitrary stride on each axis of size 1.
        OddStrides = "odd_strides",
        /// Channels-last, with an arbitrary stride on each axis of size 1.
        OddStridesLast = "odd_strides_last",
        /// One value with every stride 0, as the gradient of a sum. For `dy` only.
        Broadcast = "broadcast",
        /// One value per sample and channel, as the gradient of global pooling. For `dy` only.
        BroadcastField = "broadcast_field",
    }
}

named_enum! {
    /// ONNX's automatic padding. The axes hold the padding that it gives.
    AutoPad, "auto_pad" {
        /// Explicit padding.
        #[default]
        None = "none" | "notset",
        /// Keeps the size, with the odd element at the end.
        SameUpper = "same_upper" | "same",
        /// Keeps the size, with the odd element at the start.
        SameLower = "same_lower",
        /// No padding.
        Valid = "valid",
        /// Transposed only: crops to a given output size, with the odd element at the start.
        OutputShape = "output_shape",
        /// Not ONNX's, and never transposed: pads the first axis only at the start, so that no
        /// output reads a later input. Any other axis is as with `same_upper`.
        Causal = "causal",
    }
}

named_enum! {
    /// An operation on `x` before the forward pass. A pad's amounts are in the axes.
    PreOp, "pre-op" {
        /// Pads with zeros.
        #[default]
        PadZeros = "pad_zeros",
        /// Pads with its constant.
        PadConstant = "pad_constant",
        /// Pads with a mirror image that does not repeat the edge.
        PadReflect = "pad_reflect",
        /// Pads with copies of the edge.
        PadEdge = "pad_edge" | "pad_replicate",
        /// Pads with the other end.
        PadCircular = "pad_circular" | "pad_wrap",
        /// Multiplies by one value per channel.
        Scale = "scale",
        /// Adds one value per channel.
        Shift = "shift",
    }
}

named_enum! {
    /// The type of a quantised convolution's result.
    QuantizedResult, "result type" {
        /// The integer sums.
        #[default]
        I32 = "i32" | "int32" | "s32",
        /// The sums times their scales.
        F32 = "f32" | "float32",
        /// Requantised, with saturation.
        U8 = "u8" | "uint8",
        /// The same.
        I8 = "i8" | "int8" | "s8",
    }
}

named_enum! {
    /// The kind of test data.
    Pattern, "pattern" {
        /// Small integers, whose sums are exact.
        #[default]
        Integers = "integers" | "integer" | "int",
        /// Values that use the whole mantissa.
        Reals = "reals" | "real",
        /// Integers with one NaN or infinity.
        Special = "special",
        /// The same, in the weights.
        SpecialWeights = "special_weights",
    }
}

named_enum! {
    /// Which elements of an operand are zero.
    Zeros, "kind of zeros" {
        #[default]
        None = "none",
        /// Some here and there, as after a ReLU or pruning.
        Scattered = "scattered",
        /// The same, with the sign bit set.
        Negative = "negative",
        /// Two weights of every four.
        TwoOfFour = "two_of_four",
        /// Whole channels. In the weights, input channels.
        Channels = "channels",
        /// All the weights of some output channels.
        Filters = "filters",
        All = "all",
    }
}

named_enum! {
    /// The signs of an operand.
    Sign, "sign" {
        #[default]
        Mixed = "mixed",
        Positive = "positive",
        Negative = "negative",
    }
}

named_enum! {
    /// Which elements of an operand are equal.
    Repeats, "kind of repeats" {
        #[default]
        None = "none",
        /// Some output channels have the weights of the one before.
        Filters = "filters",
        Constant = "constant",
    }
}

named_enum! {
    /// The power of two that an operand is multiplied by.
    Magnitude, "magnitude" {
        #[default]
        Unit = "unit",
        Large = "large",
        Small = "small",
        /// Small, with some elements below the type's smallest normal number.
        Subnormal = "subnormal",
    }
}

named_enum! {
    /// A key of `SUPPORTS` that makes the data or the check weaker.
    Promise, "promise" {
        #[default]
        SaturatesPairs = "saturates_pairs",
        F32RoundsTo = "f32_rounds_to",
        Transforms = "transforms",
        ReadsPastEnd = "reads_past_end",
        Truncates = "truncates",
        SymmetricWeights = "symmetric_weights",
        ApproximatesGelu = "approximates_gelu",
    }
}

impl Dtype {
    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U8)
    }

    /// The type of the result.
    pub(crate) fn output(self) -> Self {
        if self == Self::Fp8 { Self::F16 } else { self }
    }

    /// The bits of the significand, the implicit one included. Integer sums travel as `f32`.
    pub(crate) fn precision(self) -> i32 {
        match self {
            Self::F64 => 53,
            Self::F32 | Self::I8 | Self::U8 => 24,
            Self::F16 => 11,
            Self::Bf16 => 8,
            Self::Fp8 => 3,
        }
    }

    pub(crate) fn bytes(self) -> u64 {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::Fp8 | Self::I8 | Self::U8 => 1,
        }
    }
}

named_enum! {
    /// Something that a target computes besides a case's result, and hands over to be judged too.
    Extra, "extra" {
        /// The value at the post-op `second_output`.
        #[default]
        SecondOutput = "second_output",
        /// With `dynamic_sizes`: the result of the run at another size.
        FirstRun = "first_run",
        /// That run's second output.
        FirstRunSecondOutput = "first_run_second_output",
        /// The `y` that a gradient's pass computes first.
        Forward = "y",
        /// The result of calling again on the same operands.
        LaterCall = "later_call",
        /// The result of a call after `x` was negated in place.
        RefilledX = "refilled_x",
        /// The same for `w`.
        RefilledW = "refilled_w",
        /// The first result, read again after a later call.
        EarlierResult = "earlier_result",
    }
}
