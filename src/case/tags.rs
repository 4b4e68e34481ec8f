//! Named properties of a case: one vocabulary for what a target supports, what a run covered and
//! what a bug needs. Names are stored in findings, so they never change; positions are not stored.

use super::stages::{Action, Extent};
use super::{
    AutoPad, Axis, Case, Dtype, Input, Layout, Magnitude, Op, Pass, Pattern, PlanOptions, PostOp,
    PreOp, Quantization, QuantizedResult, Repeats, Sign, Zeros,
};
use enumset::{EnumSet, EnumSetType};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::str::FromStr;

/// Sizes from here up are beyond what a shrunk case needs merely to have a shape.
pub const LARGE: i64 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Pass,
    Dtype,
    Rank,
    /// Declared by targets in `features`.
    Feature,
    /// A setting that is on or off, mostly one form of a feature.
    Setting,
    Size,
    /// A relation between values, which a small case may have by accident.
    Relation,
}

/// Defines `Tag` from rows of: variant = name, role, phrase, test.
macro_rules! tags {
    ($($variant:ident = $name:literal, $role:ident, $phrase:literal, $holds:expr;)+) => {
        #[derive(Debug, PartialOrd, Ord, Hash, EnumSetType)]
        #[enumset(no_ops)]
        #[allow(clippy::derived_hash_with_manual_eq, reason = "EnumSetType compares discriminants")]
        pub enum Tag {
            $($variant,)+
        }

        impl Tag {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            pub fn role(self) -> Role {
                match self {
                    $(Self::$variant => Role::$role,)+
                }
            }

            /// Completes the sentence "The bug needs …".
            pub fn phrase(self) -> &'static str {
                match self {
                    $(Self::$variant => $phrase,)+
                }
            }

            pub fn holds(self, case: &Case) -> bool {
                let holds: fn(&Case) -> bool = match self {
                    $(Self::$variant => $holds,)+
                };
                holds(case)
            }
        }
    };
}

fn explicit_padding(case: &Case, holds: fn(&Axis) -> bool) -> bool {
    case.auto_pad == AutoPad::None && case.any_axis(holds)
}

fn has_layout(case: &Case, layout: Layout) -> bool {
    [case.layout.x, case.layout.w, case.layout.dy].contains(&layout)
}

fn any_layout(case: &Case, holds: fn(Layout) -> bool) -> bool {
    [case.layout.x, case.layout.w, case.layout.dy]
        .into_iter()
        .any(holds)
}

fn steps(axis: &Axis) -> [i64; 5] {
    [
        axis.stride,
        axis.dilation,
        axis.pad_lower,
        axis.pad_upper,
        axis.output_padding,
    ]
}

fn has_post_op(case: &Case, post_op: PostOp) -> bool {
    case.post_ops.contains(&post_op)
}

fn quantized(case: &Case, holds: fn(Quantization) -> bool) -> bool {
    case.quantization.is_some_and(holds)
}

fn plan_has(case: &Case, holds: fn(PlanOptions) -> bool) -> bool {
    case.plan.is_some_and(holds)
}

tags! {
    Fwd = "fwd", Pass, "the forward pass", |c| c.pass == Pass::Fwd;
    BwdData = "bwd_data", Pass, "the input gradient", |c| c.passes().contains(&Pass::BwdData);
    BwdWeights = "bwd_weights", Pass, "the weight gradient", |c| c.passes().contains(&Pass::BwdWeights);
    BwdBias = "bwd_bias", Pass, "the bias gradient", |c| c.pass == Pass::BwdBias;
    Training = "training", Pass, "a training step", |c| c.pass == Pass::Training;
    F32 = "f32", Dtype, "f32", |c| c.dtype == Dtype::F32;
    F64 = "f64", Dtype, "f64", |c| c.dtype == Dtype::F64;
    F16 = "f16", Dtype, "f16", |c| c.dtype == Dtype::F16;
    Bf16 = "bf16", Dtype, "bf16", |c| c.dtype == Dtype::Bf16;
    Fp8 = "fp8", Dtype, "fp8", |c| c.dtype == Dtype::Fp8;
    I8 = "i8", Dtype, "i8", |c| c.dtype == Dtype::I8;
    U8 = "u8", Dtype, "u8", |c| c.dtype == Dtype::U8;
    Rank1 = "rank1", Rank, "one spatial axis", |c| c.rank() == 1;
    Rank2 = "rank2", Rank, "two spatial axes", |c| c.rank() == 2;
    Rank3 = "rank3", Rank, "three spatial axes", |c| c.rank() == 3;
    Transposed = "transposed", Feature, "a transposed convolution", |c| c.op == Op::Transposed;
    Groups = "groups", Feature, "groups > 1", |c| c.groups > 1;
    Stride = "stride", Feature, "stride > 1", |c| c.any_axis(|a| a.stride > 1);
    Dilation = "dilation", Feature, "dilation > 1", |c| c.any_axis(|a| a.dilation > 1);
    Padding = "padding", Feature, "padding", |c| explicit_padding(c, |a| a.pad_lower > 0 || a.pad_upper > 0);
    AsymmetricPadding = "asymmetric_padding", Feature, "unequal padding", |c| explicit_padding(c, |a| a.pad_lower != a.pad_upper);
    NegativePadding = "negative_padding", Feature, "negative padding", |c| c.any_axis(|a| a.cropped() > 0);
    AutoPad = "auto_pad", Feature, "automatic padding", |c| c.auto_pad != AutoPad::None;
    OutputPadding = "output_padding", Feature, "output padding", |c| c.any_axis(|a| a.output_padding > 0);
    InputDilation = "input_dilation", Feature, "input dilation", |c| c.any_axis(|a| a.input_dilation > 1);
    KernelPadding = "kernel_padding", Feature, "kernel padding", |c| c.any_axis(Axis::has_kernel_padding);
    ResultPadding = "result_padding", Feature, "a zero-padded result", |c| c.any_axis(Axis::has_result_padding);
    Truncation = "truncation", Feature, "truncation", |c| c.any_axis(Axis::has_truncation);
    Flip = "flip", Feature, "a flip", |c| c.any_axis(|a| a.flip_input || a.flip_kernel);
    Bias = "bias", Feature, "a bias", |c| c.bias;
    PostOps = "post_ops", Feature, "a post-op", |c| c.post_ops.iter().any(|op| PostOp::BASIC.contains(op));
    Layouts = "layouts", Feature, "a non-contiguous operand", |c| has_layout(c, Layout::ChannelsLast) || has_layout(c, Layout::Strided);
    Offset = "offset", Feature, "a dense operand at an offset", |c| has_layout(c, Layout::Offset);
    ChannelSlice = "channel_slice", Feature, "a channel slice of a channels-last tensor", |c| has_layout(c, Layout::ChannelSlice);
    Permuted = "permuted", Feature, "an operand with permuted axes", |c| any_layout(c, Layout::is_permuted);
    OddStrides = "odd_strides", Feature, "an odd stride on an axis of size 1", |c| any_layout(c, Layout::has_odd_strides);
    Broadcast = "broadcast", Feature, "a broadcast dy", |c| c.layout.dy.is_broadcast();
    EmptyBatch = "empty_batch", Feature, "an empty batch", |c| c.batch == 0;
    Unbatched = "unbatched", Feature, "an unbatched input", |c| c.unbatched;
    Partials = "partials", Feature, "a partials type", |c| c.partials.is_some();
    Quantized = "quantized", Feature, "quantisation", |c| c.quantization.is_some();
    Qdq = "qdq", Feature, "a Q/DQ pattern", |c| quantized(c, |q| q.qdq);
    Neighbours = "neighbours", Feature, "a neighbouring operation", Case::has_neighbours;
    WeightsAsInputs = "weights_as_inputs", Feature, "weights as inputs", |c| c.weights_as_inputs;
    DynamicSizes = "dynamic_sizes", Feature, "dynamic sizes", |c| c.dynamic_sizes;
    OmitsDefaults = "omits_defaults", Feature, "omitted attributes", |c| c.omits_defaults;
    InnerResidual = "inner_residual", Feature, "a residual from an earlier layer", |c| c.inner_residual;
    OutputShape = "output_shape", Feature, "a given output shape", |c| c.auto_pad == AutoPad::OutputShape;
    Causal = "causal", Feature, "causal padding", |c| c.auto_pad == AutoPad::Causal;
    Activations = "activations", Feature, "an activation that is not exact", |c| c.has_action(|a| a == Action::Activation) || c.has_own_slope();
    Pooling = "pooling", Feature, "pooling", |c| c.has_action(Action::is_pooling);
    SecondConv = "second_conv", Feature, "a second convolution", |c| has_post_op(c, PostOp::Pointwise);
    FloatEnds = "float_ends", Feature, "float ends around the quantised layer", |c| quantized(c, |q| q.float_ends);
    YPerChannel = "y_per_channel", Feature, "a result scale per channel", |c| quantized(c, |q| q.y_per_channel);
    WZeroPoints = "w_zero_points", Feature, "a zero point for each filter", |c| quantized(c, |q| q.w_zero_points);
    BiasScale = "bias_scale", Feature, "a bias with its own scale", |c| quantized(c, |q| q.bias_scale);
    Conv = "conv", Setting, "an ordinary convolution", |c| c.op == Op::Conv;
    SameUpper = "same_upper", Setting, "auto_pad same_upper", |c| c.auto_pad == AutoPad::SameUpper;
    SameLower = "same_lower", Setting, "auto_pad same_lower", |c| c.auto_pad == AutoPad::SameLower;
    Valid = "valid", Setting, "auto_pad valid", |c| c.auto_pad == AutoPad::Valid;
    Add = "add", Setting, "a fused add", |c| c.reads(Input::Residual);
    Relu = "relu", Setting, "a fused ReLU", |c| has_post_op(c, PostOp::Relu);
    BatchNorm = "batch_norm", Setting, "a batch norm", |c| has_post_op(c, PostOp::BatchNorm);
    Clip = "clip", Setting, "a clip", |c| has_post_op(c, PostOp::Clip);
    LeakyRelu = "leaky_relu", Setting, "a leaky ReLU", |c| has_post_op(c, PostOp::LeakyRelu);
    Prelu = "prelu", Setting, "a PReLU", |c| has_post_op(c, PostOp::Prelu);
    Sigmoid = "sigmoid", Setting, "a sigmoid", |c| has_post_op(c, PostOp::Sigmoid);
    Tanh = "tanh", Setting, "a tanh", |c| has_post_op(c, PostOp::Tanh);
    HardSigmoid = "hard_sigmoid", Setting, "a hard sigmoid", |c| has_post_op(c, PostOp::HardSigmoid);
    Elu = "elu", Setting, "an ELU", |c| has_post_op(c, PostOp::Elu);
    HardSwish = "hard_swish", Setting, "a hard swish", |c| has_post_op(c, PostOp::HardSwish);
    HardGate = "hard_gate", Setting, "a hard sigmoid as a gate", |c| has_post_op(c, PostOp::HardGate);
    Silu = "silu", Setting, "a SiLU", |c| has_post_op(c, PostOp::Silu);
    Mish = "mish", Setting, "a Mish", |c| has_post_op(c, PostOp::Mish);
    Gelu = "gelu", Setting, "a GELU", |c| has_post_op(c, PostOp::Gelu);
    GeluErf = "gelu_erf", Setting, "a GELU written with erf", |c| has_post_op(c, PostOp::GeluErf);
    GeluTanh = "gelu_tanh", Setting, "a GELU by tanh", |c| has_post_op(c, PostOp::GeluTanh);
    MaxPool = "max_pool", Setting, "max pooling", |c| has_post_op(c, PostOp::MaxPool);
    AveragePool = "average_pool", Setting, "average pooling", |c| has_post_op(c, PostOp::AveragePool);
    GlobalAveragePool = "global_average_pool", Setting, "global pooling", |c| has_post_op(c, PostOp::GlobalAveragePool);
    AddConstant = "add_constant", Setting, "an added constant", |c| c.has_action(|a| matches!(a, Action::Add(Extent::Scalar | Extent::Channel)));
    Multiply = "multiply", Setting, "a multiply", |c| c.has_action(|a| matches!(a, Action::Multiply(_)));
    OperandFirst = "operand_first", Setting, "the convolution as second operand", |c| c.post_ops.iter().any(|op| op.has_operand_first());
    SecondReader = "second_reader", Setting, "a second reader", |c| c.has_action(|a| a == Action::Branch);
    SecondOutput = "second_output", Setting, "an intermediate result as an output", |c| has_post_op(c, PostOp::SecondOutput);
    SharedResidual = "shared_residual", Setting, "a second reader of the residual", |c| c.shared_residual;
    PrePad = "pre_pad", Setting, "a pad before", |c| c.pre_pad().is_some();
    PreCrop = "pre_crop", Setting, "a negative pad before", |c| c.any_axis(|a| a.pre_pad_lower.min(a.pre_pad_upper) < 0);
    PadConstant = "pad_constant", Setting, "a non-zero constant pad", |c| c.pre_pad() == Some(PreOp::PadConstant);
    PadReflect = "pad_reflect", Setting, "a reflect pad", |c| c.pre_pad() == Some(PreOp::PadReflect);
    PadEdge = "pad_edge", Setting, "an edge pad", |c| c.pre_pad() == Some(PreOp::PadEdge);
    PadCircular = "pad_circular", Setting, "a circular pad", |c| c.pre_pad() == Some(PreOp::PadCircular);
    PreScale = "pre_scale", Setting, "a scale before", |c| c.pre_ops.contains(&PreOp::Scale);
    PreShift = "pre_shift", Setting, "a shift before", |c| c.pre_ops.contains(&PreOp::Shift);
    U8Weights = "u8_weights", Setting, "u8 weights", |c| quantized(c, |q| q.weights == Dtype::U8);
    F32Result = "f32_result", Setting, "a dequantised result", |c| quantized(c, |q| q.result == QuantizedResult::F32);
    Requantized = "requantized", Setting, "an 8-bit result", |c| quantized(c, |q| q.result.byte_type().is_some());
    OtherResult = "other_result", Setting, "a result of the other 8-bit type", |c| c.quantization.and_then(|q| q.result.byte_type()).is_some_and(|dtype| dtype != c.dtype);
    XZeroPoint = "x_zero_point", Setting, "a zero point for x", |c| quantized(c, |q| q.x_zero_point != 0);
    WZeroPoint = "w_zero_point", Setting, "a zero point for w", |c| quantized(c, |q| q.w_zero_point != 0);
    YZeroPoint = "y_zero_point", Setting, "a zero point for y", |c| quantized(c, |q| q.y_zero_point != 0);
    SharedX = "shared_x", Setting, "a second reader of the dequantised x", |c| quantized(c, |q| q.shared_x);
    SharedY = "shared_y", Setting, "a second reader of the dequantised result", |c| quantized(c, |q| q.shared_y);
    PerChannel = "per_channel", Setting, "per-channel scales", |c| quantized(c, |q| q.per_channel);
    ArbitraryScales = "arbitrary_scales", Setting, "arbitrary scales", |c| quantized(c, |q| q.arbitrary_scales);
    ChannelsLast = "channels_last", Setting, "a channels-last operand", |c| has_layout(c, Layout::ChannelsLast);
    Strided = "strided", Setting, "a strided view", |c| has_layout(c, Layout::Strided);
    XLayout = "x_layout", Setting, "x not contiguous", |c| c.layout.x != Layout::Contiguous;
    WLayout = "w_layout", Setting, "w not contiguous", |c| c.layout.w != Layout::Contiguous;
    DyLayout = "dy_layout", Setting, "dy not contiguous", |c| c.layout.dy != Layout::Contiguous;
    Reals = "reals", Setting, "full-range data", |c| c.data.pattern == Pattern::Reals;
    OwnWeights = "own_weights", Setting, "the model's own weights", |c| c.own_weights.is_some();
    Special = "special", Setting, "a NaN or infinity in the input", |c| c.special_input().is_some();
    SpecialWeights = "special_weights", Setting, "a NaN or infinity in w", |c| c.data.pattern == Pattern::SpecialWeights;
    ZeroInX = "zero_in_x", Setting, "a zero in x", |c| c.data.x.zeros != Zeros::None;
    ZeroInW = "zero_in_w", Setting, "a zero in w", |c| c.data.w.zeros != Zeros::None;
    ZeroInDy = "zero_in_dy", Setting, "a zero in dy", |c| c.data.dy.zeros != Zeros::None;
    ZeroInBias = "zero_in_bias", Setting, "a zero in the bias", |c| c.data.bias.zeros != Zeros::None;
    ZeroBias = "zero_bias", Setting, "a bias of all zeros", |c| c.data.bias.zeros == Zeros::All;
    NegativeZero = "negative_zero", Setting, "a negative zero", |c| c.data.any(|v| v.zeros == Zeros::Negative);
    TwoOfFour = "two_of_four", Setting, "2:4 sparse weights", |c| c.data.w.zeros == Zeros::TwoOfFour;
    ZeroChannel = "zero_channel", Setting, "a whole channel of zeros", |c| c.data.any(|v| v.zeros == Zeros::Channels);
    ZeroFilter = "zero_filter", Setting, "a whole filter of zeros", |c| c.data.w.zeros == Zeros::Filters;
    Positive = "positive", Setting, "an operand with no negative value", |c| c.data.any(|v| v.sign == Sign::Positive);
    Negative = "negative", Setting, "an operand with no positive value", |c| c.data.any(|v| v.sign == Sign::Negative);
    Constant = "constant", Setting, "a constant operand", |c| c.data.any(|v| v.repeats == Repeats::Constant);
    RepeatedFilters = "repeated_filters", Setting, "repeated filters", |c| c.data.w.repeats == Repeats::Filters;
    LargeValues = "large_values", Setting, "large values", |c| c.data.any(|v| v.magnitude == Magnitude::Large);
    SmallValues = "small_values", Setting, "small values", |c| c.data.any(|v| matches!(v.magnitude, Magnitude::Small | Magnitude::Subnormal));
    Subnormal = "subnormal", Setting, "a subnormal value", |c| c.data.has_subnormals();
    ChannelScales = "channel_scales", Setting, "channels of unequal magnitude", |c| c.data.channel_scales;
    CreateInput = "create_input", Setting, "--use-create-input", |c| plan_has(c, |p| p.create_input);
    CreateOutput = "create_output", Setting, "--use-create-output", |c| plan_has(c, |p| p.create_output);
    Preplan = "preplan", Setting, "--preplan", |c| plan_has(c, |p| p.preplan);
    RemapOutput = "remap_output", Setting, "remapOutputTensor", |c| plan_has(c, |p| p.remap_output);
    Load128Bit = "load_128_bit", Setting, "use128BitConvUnitLoad", |c| plan_has(c, |p| p.load_128_bit);
    Batch = "batch", Size, "batch > 1", |c| c.batch > 1;
    InChannels = "in_channels", Size, "input channels per group > 1", |c| c.in_channels_per_group > 1;
    OutChannels = "out_channels", Size, "output channels per group > 1", |c| c.out_channels_per_group > 1;
    Kernel = "kernel", Size, "kernel > 1", |c| c.any_axis(|a| a.kernel > 1);
    LargeBatch = "large_batch", Size, "a large batch", |c| c.batch >= LARGE;
    ManyGroups = "many_groups", Size, "many groups", |c| c.groups >= LARGE;
    ManyInChannels = "many_in_channels", Size, "many input channels", |c| c.in_channels_per_group >= LARGE;
    ManyOutChannels = "many_out_channels", Size, "many output channels", |c| c.out_channels_per_group >= LARGE;
    LargeKernel = "large_kernel", Size, "a long kernel", |c| c.any_axis(|a| a.kernel >= LARGE);
    LargeField = "large_field", Size, "a long field", |c| c.any_axis(|a| a.field >= LARGE && a.output(c.op) >= LARGE);
    Depthwise = "depthwise", Relation, "one input channel per group", |c| c.groups > 1 && c.in_channels_per_group == 1;
    Pointwise = "pointwise", Relation, "a kernel of one tap", |c| c.taps() == 1;
    StrideRemainder = "stride_remainder", Relation, "a stride remainder", |c| c.any_axis(|a| a.remainder(c.op) > 0);
    KernelEqualsStride = "kernel_equals_stride", Relation, "kernel = stride", |c| c.any_axis(|a| a.stride > 1 && a.kernel == a.stride);
    KernelBelowStride = "kernel_below_stride", Relation, "kernel < stride", |c| c.any_axis(|a| a.span() < a.stride);
    WidePadding = "wide_padding", Relation, "padding as wide as the kernel", |c| c.any_axis(|a| a.pad_lower.max(a.pad_upper) >= a.span());
    WideOutputPadding = "wide_output_padding", Relation, "output padding ≥ stride", |c| c.any_axis(|a| a.output_padding >= a.stride);
    SingleOutput = "single_output", Relation, "an output axis of size 1", |c| c.any_axis(|a| a.output(c.op) == 1);
    PaddingMode = "padding_mode", Relation, "a pad as PyTorch's padding_mode makes it", Case::has_padding_mode;
    UnequalSteps = "unequal_steps", Relation, "axes that differ in stride, dilation or padding", |c| c.any_axis(|a| steps(a) != steps(&c.axes[0]));
    UnequalAxes = "unequal_axes", Relation, "axes that differ", |c| c.any_axis(|a| *a != c.axes[0]);
}

impl Tag {
    /// A case has one of these exactly if its data is more than plain integers.
    pub const OF_DATA: &[Self] = &[
        Self::Reals,
        Self::Special,
        Self::ZeroInX,
        Self::ZeroInW,
        Self::ZeroInDy,
        Self::ZeroInBias,
        Self::Positive,
        Self::Negative,
        Self::Constant,
        Self::RepeatedFilters,
        Self::LargeValues,
        Self::SmallValues,
        Self::ChannelScales,
    ];

    /// Whether it names particular values in an operand. Those tags are listed together.
    pub fn is_about_values(self) -> bool {
        (Self::Special..=Self::ChannelScales).contains(&self)
    }
}

impl FromStr for Tag {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let spelling = name.trim().to_ascii_lowercase().replace('-', "_");
        let spelling = match spelling.as_str() {
            "quantised" => "quantized",
            "neighbors" => "neighbours",
            spelling => spelling,
        };
        let tag = Self::ALL.iter().find(|tag| tag.name() == spelling);
        tag.copied()
            .ok_or_else(|| format!("unknown tag {name:?}; docs/cases.md lists them"))
    }
}

/// A set of tags.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Tags(EnumSet<Tag>);

impl Tags {
    pub fn new(tags: &[Tag]) -> Self {
        tags.iter().copied().collect()
    }

    fn such_that(holds: impl Fn(Tag) -> bool) -> Self {
        Tag::ALL.iter().copied().filter(|&tag| holds(tag)).collect()
    }

    pub fn of(case: &Case) -> Self {
        Self::such_that(|tag| tag.holds(case))
    }

    pub fn with_roles(roles: &[Role]) -> Self {
        Self::such_that(|tag| roles.contains(&tag.role()))
    }

    pub fn has(self, tag: Tag) -> bool {
        self.0.contains(tag)
    }

    pub fn contains(self, other: Self) -> bool {
        self.0.is_superset(other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// In the order of `Tag::ALL`.
    pub fn iter(self) -> impl Iterator<Item = Tag> + Clone {
        self.0.iter()
    }

    pub fn names(self) -> Vec<&'static str> {
        self.iter().map(Tag::name).collect()
    }
}

impl FromIterator<Tag> for Tags {
    fn from_iter<I: IntoIterator<Item = Tag>>(tags: I) -> Self {
        Self(tags.into_iter().collect())
    }
}

macro_rules! set_operator {
    ($trait:ident, $method:ident) => {
        impl std::ops::$trait for Tags {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
    };
}

set_operator!(BitOr, bitor);
set_operator!(BitAnd, bitand);
set_operator!(Sub, sub);

impl Serialize for Tags {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.names().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = Vec::<String>::deserialize(deserializer)?;
        names
            .iter()
            .map(|name| name.parse().map_err(de::Error::custom))
            .collect()
    }
}
