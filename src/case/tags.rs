//! Named properties of a case: one vocabulary for what a target supports, what a run covered and
//! what a bug needs. Names are stored in findings, so they never change; positions are not stored.

use super::{AutoPad, Axis, Case, Dtype, Layout, Op, Pass, Pattern, PlanOptions, PostOp};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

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

pub struct Tag {
    pub name: &'static str,
    pub role: Role,
    /// Completes the sentence "The bug needs …".
    pub phrase: &'static str,
    holds: fn(&Case) -> bool,
}

const fn tag(
    name: &'static str,
    role: Role,
    phrase: &'static str,
    holds: fn(&Case) -> bool,
) -> Tag {
    Tag {
        name,
        role,
        phrase,
        holds,
    }
}

fn explicit_padding(case: &Case, holds: fn(&Axis) -> bool) -> bool {
    case.auto_pad == AutoPad::None && case.any_axis(holds)
}

fn has_layout(case: &Case, layout: Layout) -> bool {
    [case.layout.x, case.layout.w, case.layout.dy].contains(&layout)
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

fn plan_has(case: &Case, holds: fn(PlanOptions) -> bool) -> bool {
    case.plan.is_some_and(holds)
}

use Role::{Feature, Rank, Relation, Setting, Size};

#[rustfmt::skip]
pub const TAGS: &[Tag] = &[
    tag("fwd", Role::Pass, "the forward pass", |c| c.pass == Pass::Fwd),
    tag("bwd_data", Role::Pass, "the input gradient", |c| c.passes().contains(&Pass::BwdData)),
    tag("bwd_weights", Role::Pass, "the weight gradient", |c| c.passes().contains(&Pass::BwdWeights)),
    tag("f32", Role::Dtype, "f32", |c| c.dtype == Dtype::F32),
    tag("f64", Role::Dtype, "f64", |c| c.dtype == Dtype::F64),
    tag("f16", Role::Dtype, "f16", |c| c.dtype == Dtype::F16),
    tag("bf16", Role::Dtype, "bf16", |c| c.dtype == Dtype::Bf16),
    tag("fp8", Role::Dtype, "fp8", |c| c.dtype == Dtype::Fp8),
    tag("i8", Role::Dtype, "i8", |c| c.dtype == Dtype::I8),
    tag("u8", Role::Dtype, "u8", |c| c.dtype == Dtype::U8),
    tag("rank1", Rank, "one spatial axis", |c| c.rank() == 1),
    tag("rank2", Rank, "two spatial axes", |c| c.rank() == 2),
    tag("rank3", Rank, "three spatial axes", |c| c.rank() == 3),
    tag("transposed", Feature, "a transposed convolution", |c| c.op == Op::Transposed),
    tag("groups", Feature, "groups > 1", |c| c.groups > 1),
    tag("stride", Feature, "stride > 1", |c| c.any_axis(|a| a.stride > 1)),
    tag("dilation", Feature, "dilation > 1", |c| c.any_axis(|a| a.dilation > 1)),
    tag("padding", Feature, "padding", |c| explicit_padding(c, |a| a.pad_lower > 0 || a.pad_upper > 0)),
    tag("asymmetric_padding", Feature, "unequal padding", |c| explicit_padding(c, |a| a.pad_lower != a.pad_upper)),
    tag("negative_padding", Feature, "negative padding", |c| c.any_axis(|a| a.cropped() > 0)),
    tag("auto_pad", Feature, "automatic padding", |c| c.auto_pad != AutoPad::None),
    tag("output_padding", Feature, "output padding", |c| c.any_axis(|a| a.output_padding > 0)),
    tag("input_dilation", Feature, "input dilation", |c| c.any_axis(|a| a.input_dilation > 1)),
    tag("kernel_padding", Feature, "kernel padding", |c| c.any_axis(Axis::has_kernel_padding)),
    tag("result_padding", Feature, "a zero-padded result", |c| c.any_axis(Axis::has_result_padding)),
    tag("truncation", Feature, "truncation", |c| c.any_axis(Axis::has_truncation)),
    tag("flip", Feature, "a flip", |c| c.any_axis(|a| a.flip_input || a.flip_kernel)),
    tag("bias", Feature, "a bias", |c| c.bias),
    tag("post_ops", Feature, "a post-op", |c| !c.post_ops.is_empty()),
    tag("layouts", Feature, "a non-contiguous operand", |c| has_layout(c, Layout::ChannelsLast) || has_layout(c, Layout::Strided)),
    tag("partials", Feature, "a partials type", |c| c.partials.is_some()),
    tag("conv", Setting, "an ordinary convolution", |c| c.op == Op::Conv),
    tag("same_upper", Setting, "auto_pad same_upper", |c| c.auto_pad == AutoPad::SameUpper),
    tag("same_lower", Setting, "auto_pad same_lower", |c| c.auto_pad == AutoPad::SameLower),
    tag("valid", Setting, "auto_pad valid", |c| c.auto_pad == AutoPad::Valid),
    tag("add", Setting, "a fused add", |c| c.post_ops.contains(&PostOp::Add)),
    tag("relu", Setting, "a fused ReLU", |c| c.post_ops.contains(&PostOp::Relu)),
    tag("channels_last", Setting, "a channels-last operand", |c| has_layout(c, Layout::ChannelsLast)),
    tag("strided", Setting, "a strided view", |c| has_layout(c, Layout::Strided)),
    tag("x_layout", Setting, "x not contiguous", |c| c.layout.x != Layout::Contiguous),
    tag("w_layout", Setting, "w not contiguous", |c| c.layout.w != Layout::Contiguous),
    tag("dy_layout", Setting, "dy not contiguous", |c| c.layout.dy != Layout::Contiguous),
    tag("reals", Setting, "full-range data", |c| c.data.pattern == Pattern::Reals),
    tag("special", Setting, "a NaN or infinity in the input", |c| c.data.pattern == Pattern::Special),
    tag("create_input", Setting, "--use-create-input", |c| plan_has(c, |p| p.create_input)),
    tag("create_output", Setting, "--use-create-output", |c| plan_has(c, |p| p.create_output)),
    tag("preplan", Setting, "--preplan", |c| plan_has(c, |p| p.preplan)),
    tag("remap_output", Setting, "remapOutputTensor", |c| plan_has(c, |p| p.remap_output)),
    tag("load_128_bit", Setting, "use128BitConvUnitLoad", |c| plan_has(c, |p| p.load_128_bit)),
    tag("batch", Size, "batch > 1", |c| c.batch > 1),
    tag("in_channels", Size, "input channels per group > 1", |c| c.in_channels_per_group > 1),
    tag("out_channels", Size, "output channels per group > 1", |c| c.out_channels_per_group > 1),
    tag("kernel", Size, "kernel > 1", |c| c.any_axis(|a| a.kernel > 1)),
    tag("large_batch", Size, "a large batch", |c| c.batch >= LARGE),
    tag("many_groups", Size, "many groups", |c| c.groups >= LARGE),
    tag("many_in_channels", Size, "many input channels", |c| c.in_channels_per_group >= LARGE),
    tag("many_out_channels", Size, "many output channels", |c| c.out_channels_per_group >= LARGE),
    tag("large_kernel", Size, "a long kernel", |c| c.any_axis(|a| a.kernel >= LARGE)),
    tag("large_field", Size, "a long field", |c| c.any_axis(|a| a.field >= LARGE && a.output(c.op) >= LARGE)),
    tag("depthwise", Relation, "one input channel per group", |c| c.groups > 1 && c.in_channels_per_group == 1),
    tag("pointwise", Relation, "a kernel of one tap", |c| c.taps() == 1),
    tag("stride_remainder", Relation, "a stride remainder", |c| c.any_axis(|a| a.remainder(c.op) > 0)),
    tag("kernel_equals_stride", Relation, "kernel = stride", |c| c.any_axis(|a| a.stride > 1 && a.kernel == a.stride)),
    tag("kernel_below_stride", Relation, "kernel < stride", |c| c.any_axis(|a| a.span() < a.stride)),
    tag("wide_padding", Relation, "padding as wide as the kernel", |c| c.any_axis(|a| a.pad_lower.max(a.pad_upper) >= a.span())),
    tag("wide_output_padding", Relation, "output padding ≥ stride", |c| c.any_axis(|a| a.output_padding >= a.stride)),
    tag("single_output", Relation, "an output axis of size 1", |c| c.any_axis(|a| a.output(c.op) == 1)),
    tag("unequal_steps", Relation, "axes that differ in stride, dilation or padding", |c| c.any_axis(|a| steps(a) != steps(&c.axes[0]))),
    tag("unequal_axes", Relation, "axes that differ", |c| c.any_axis(|a| *a != c.axes[0])),
];

/// A set of tags.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Tags(u128);

impl Tags {
    fn matching(holds: impl Fn(&Tag) -> bool) -> Self {
        Self(TAGS.iter().enumerate().fold(0, |bits, (index, tag)| {
            bits | u128::from(holds(tag)) << index
        }))
    }

    pub fn of(case: &Case) -> Self {
        Self::matching(|tag| (tag.holds)(case))
    }

    pub fn with_roles(roles: &[Role]) -> Self {
        Self::matching(|tag| roles.contains(&tag.role))
    }

    pub fn parse<S: AsRef<str>>(names: &[S]) -> Result<Self, String> {
        names
            .iter()
            .map(AsRef::as_ref)
            .try_fold(Self(0), |tags, name| {
                let index = TAGS.iter().position(|tag| tag.name == name);
                index
                    .map(|index| tags | Self(1 << index))
                    .ok_or_else(|| format!("unknown tag {name:?}; docs/cases.md lists them"))
            })
    }

    /// For names written in our own source.
    pub fn named(names: &[&str]) -> Self {
        Self::parse(names).expect("a tag named in the source exists")
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Positions in `TAGS`, in order.
    pub fn indices(self) -> impl Iterator<Item = usize> + Clone {
        let without_lowest = |bits: &u128| Some(bits & bits.wrapping_sub(1));
        std::iter::successors(Some(self.0), without_lowest)
            .take_while(|&bits| bits != 0)
            .map(|bits| bits.trailing_zeros() as usize)
    }

    /// Each member as a set of its own.
    pub fn singles(self) -> impl Iterator<Item = Self> {
        self.indices().map(|index| Self(1 << index))
    }

    pub fn names(self) -> Vec<&'static str> {
        self.indices().map(|index| TAGS[index].name).collect()
    }

    pub fn has(self, name: &str) -> bool {
        self.indices().any(|index| TAGS[index].name == name)
    }
}

macro_rules! set_operator {
    ($trait:ident, $method:ident, $bits:expr) => {
        impl std::ops::$trait for Tags {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                let bits: fn(u128, u128) -> u128 = $bits;
                Self(bits(self.0, other.0))
            }
        }
    };
}

set_operator!(BitOr, bitor, |left, right| left | right);
set_operator!(BitAnd, bitand, |left, right| left & right);
set_operator!(Sub, sub, |left, right| left & !right);

impl Serialize for Tags {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.names().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Vec::<String>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
