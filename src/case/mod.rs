//! The convolution: its geometry, validity and cost.

mod axis;
pub mod condition;
mod data;
mod describe;
mod json;
mod model_forms;
mod names;
mod own_weights;
pub mod params;
mod post_op;
pub mod quantization;
mod reshaping;
mod signature;
pub mod stages;
mod supports;
pub mod tags;
mod tensor;
mod triples;
mod validity;
mod view;

pub use axis::Axis;
pub use data::{Data, Values};
pub use json::EveryKey;
pub use model_forms::MODEL_FORMS;
pub use names::{
    AutoPad, Dtype, Extra, Layout, Magnitude, Op, Pass, Pattern, PreOp, Promise, QuantizedResult,
    Repeats, Sign, Zeros,
};
pub use own_weights::{Numbers, OwnWeights};
pub use post_op::PostOp;
pub use quantization::Quantization;
pub use reshaping::Pool;
pub use signature::{Input, Output};
pub use supports::Supports;
pub use tensor::{Inputs, Tensor, recycle, spare_buffer};
pub use triples::Triples;
pub use validity::MAX_RANK;
pub use view::View;

use serde::{Deserialize, Serialize};

/// The largest integer in an operand: exact in every type, down to an 8-bit float with two mantissa bits.
pub const MAX_INTEGER: usize = 8;
/// The largest sum in 32-bit types. Projection rounds by adding 1.5 · 2²³, which needs this bound.
const MAX_EXACT_SUM: usize = 1 << 22;

/// One convolution, with the data to run it on. It prints as one line and serialises as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Case {
    /// Ordinary or transposed.
    pub op: Op,
    /// The tensor to compute.
    pub pass: Pass,
    /// The type to compute in.
    pub dtype: Dtype,
    /// The number of samples.
    pub batch: i64,
    /// The number of independent groups of channels.
    pub groups: i64,
    /// The channels of `x` in each group.
    pub in_channels_per_group: i64,
    /// The channels of `y` in each group.
    pub out_channels_per_group: i64,
    /// The spatial axes, outermost first.
    #[serde(flatten, serialize_with = "json::write_axes")]
    pub axes: Vec<Axis>,
    /// The rule that the padding came from, if any.
    pub auto_pad: AutoPad,
    /// Whether `bias` is added to each output channel. Forward pass and training step only.
    pub bias: bool,
    /// What happens to `x` first, in order. Forward pass only.
    #[serde(skip_serializing_if = "is_default")]
    pub pre_ops: Vec<PreOp>,
    /// What follows the bias, in order. Forward pass only.
    pub post_ops: Vec<PostOp>,
    /// The windows of the post-op `max_pool` or `average_pool`.
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<Pool>,
    /// The channels that the post-op `pointwise` gives.
    #[serde(skip_serializing_if = "is_default")]
    pub pointwise_channels: Option<i64>,
    /// The zero points and types, if the integers stand for real numbers. Forward pass only.
    #[serde(skip_serializing_if = "is_default")]
    pub quantization: Option<Quantization>,
    /// How to hold the operands in memory.
    pub layout: Layouts,
    /// Whether to pass the one sample without a batch axis. Tensors still travel with theirs.
    #[serde(skip_serializing_if = "is_default")]
    pub unbatched: bool,
    /// Whether a model takes `w` and `bias` as inputs, and not as constants.
    #[serde(skip_serializing_if = "is_default")]
    pub weights_as_inputs: bool,
    /// Whether a model leaves its batch and field open, and is run at another size first.
    #[serde(skip_serializing_if = "is_default")]
    pub dynamic_sizes: bool,
    /// Whether a model leaves out each attribute that has a default, or that the weights imply.
    #[serde(skip_serializing_if = "is_default")]
    pub omits_defaults: bool,
    /// Whether an earlier layer of the model makes the residual, as in a residual block.
    #[serde(skip_serializing_if = "is_default")]
    pub inner_residual: bool,
    /// With `inner_residual`: whether a later node reads it too, so that it may not be overwritten.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_residual: bool,
    /// The type to accumulate in, if the case asks for one.
    #[serde(skip_serializing_if = "is_default")]
    pub partials: Option<Dtype>,
    /// Whether the case stands for a whole layer, to be run in each pass.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) all_passes: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) plan: Option<PlanOptions>,
    pub(crate) data: Data,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) own_weights: Option<OwnWeights>,
}

/// The memory layout of each operand.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Layouts {
    /// The input's.
    pub x: Layout,
    /// The weights'.
    pub w: Layout,
    /// The output gradient's.
    pub dy: Layout,
}

/// What a PopLibs binary is told besides the geometry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PlanOptions {
    pub tiles: u64,
    pub create_input: bool,
    pub create_output: bool,
    pub preplan: bool,
    pub remap_output: bool,
    pub load_128_bit: bool,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self {
            tiles: 16,
            create_input: false,
            create_output: false,
            preplan: false,
            remap_output: false,
            load_128_bit: false,
        }
    }
}

impl PlanOptions {
    pub const SWITCHES: usize = 5;

    pub fn switches(&mut self) -> [&mut bool; Self::SWITCHES] {
        [
            &mut self.create_input,
            &mut self.create_output,
            &mut self.preplan,
            &mut self.remap_output,
            &mut self.load_128_bit,
        ]
    }
}

impl Layouts {
    pub(crate) fn all(layout: Layout) -> Self {
        Self {
            x: layout,
            w: layout,
            dy: layout,
        }
    }

    pub(crate) fn each_mut(&mut self) -> [&mut Layout; 3] {
        [&mut self.x, &mut self.w, &mut self.dy]
    }
}

impl Case {
    /// A plain forward `f32` convolution of one channel.
    pub(crate) fn new(axes: Vec<Axis>) -> Self {
        Self {
            op: Op::Conv,
            pass: Pass::Fwd,
            dtype: Dtype::F32,
            batch: 1,
            groups: 1,
            in_channels_per_group: 1,
            out_channels_per_group: 1,
            axes,
            auto_pad: AutoPad::None,
            bias: false,
            pre_ops: Vec::new(),
            post_ops: Vec::new(),
            pool: None,
            pointwise_channels: None,
            quantization: None,
            weights_as_inputs: false,
            dynamic_sizes: false,
            omits_defaults: false,
            inner_residual: false,
            shared_residual: false,
            layout: Layouts::default(),
            unbatched: false,
            partials: None,
            all_passes: false,
            plan: None,
            data: Data::default(),
            own_weights: None,
        }
    }

    /// `[batch, groups·in, field…]`, less what a pre-op pads.
    pub fn x_shape(&self) -> Vec<usize> {
        self.shape(
            self.batch,
            self.groups * self.in_channels_per_group,
            Axis::x_size,
        )
    }

    /// `[groups·out, in, kernel…]`, or `[groups·in, out, kernel…]` when transposed.
    pub fn w_shape(&self) -> Vec<usize> {
        let (outer, inner) = self.filter_axes();
        self.shape(self.groups * outer, inner, |axis| axis.kernel)
    }

    /// `[batch, groups·out, output…]`
    pub fn y_shape(&self) -> Vec<usize> {
        self.shape(
            self.batch,
            self.groups * self.out_channels_per_group,
            |axis| axis.output(self.op),
        )
    }

    /// The channels per group along the first and the second axis of `w`.
    fn filter_axes(&self) -> (i64, i64) {
        match self.op {
            Op::Conv => (self.out_channels_per_group, self.in_channels_per_group),
            Op::Transposed => (self.in_channels_per_group, self.out_channels_per_group),
        }
    }

    fn shape(&self, first: i64, second: i64, extent: impl Fn(&Axis) -> i64) -> Vec<usize> {
        [first, second]
            .into_iter()
            .chain(self.axes.iter().map(extent))
            .map(|size| size as usize)
            .collect()
    }

    /// Multiply-accumulates of one pass, counting taps that fall on padding.
    pub fn macs(&self) -> u64 {
        let windows = |axis: &Axis| {
            if self.op == Op::Conv {
                axis.output(Op::Conv)
            } else {
                axis.field
            }
        };
        let counts = [
            self.batch,
            self.groups,
            self.in_channels_per_group,
            self.out_channels_per_group,
        ];
        product(
            self.axes
                .iter()
                .flat_map(|axis| [windows(axis), axis.kernel])
                .chain(counts),
        )
    }

    pub(crate) fn rank(&self) -> usize {
        self.axes.len()
    }

    pub(crate) fn taps(&self) -> u64 {
        product(self.axes.iter().map(|axis| axis.kernel))
    }

    /// The elements of `x`, `w` and `y`. Each axis of `x` counts at its longest, padded or not.
    pub(crate) fn elements(&self) -> [u64; 3] {
        let inputs = self.in_channels_per_group;
        let outputs = self.out_channels_per_group;
        let fields = self.axes.iter().map(|axis| axis.field.max(axis.x_size()));
        let kernels = self.axes.iter().map(|axis| axis.kernel);
        let results = self.axes.iter().map(|axis| axis.output(self.op));
        let channels = (self.groups * outputs).max(self.pointwise_channels.unwrap_or(0));
        [
            product(fields.chain([self.batch, self.groups, inputs])),
            product(kernels.chain([self.groups, inputs, outputs])),
            product(results.chain([self.batch, channels])),
        ]
    }

    /// The size of `x`, `w` and `y` together, as `f32`.
    pub(crate) fn bytes(&self) -> u64 {
        self.elements()
            .into_iter()
            .fold(0, u64::saturating_add)
            .saturating_mul(4)
    }

    /// The positions in one channel once padding and dilation are written out as zeros.
    pub(crate) fn padded_positions(&self) -> u64 {
        product(self.axes.iter().map(|axis| match self.op {
            Op::Conv => axis.padded_input(),
            Op::Transposed => axis.output(self.op) + axis.pad_lower + axis.pad_upper,
        }))
    }

    pub(crate) fn any_axis(&self, holds: impl Fn(&Axis) -> bool) -> bool {
        self.axes.iter().any(holds)
    }

    /// The same layer in one pass, less what that pass does not use.
    pub(crate) fn in_pass(&self, pass: Pass) -> Self {
        let mut case = Self {
            pass,
            all_passes: false,
            ..self.clone()
        };
        case.drop_unused();
        case
    }

    /// The passes that the case stands for. PopLibs has no weight update for 8-bit input.
    pub(crate) fn passes(&self) -> &[Pass] {
        match (self.all_passes, self.dtype) {
            (false, _) => std::slice::from_ref(&self.pass),
            (true, Dtype::Fp8) => &[Pass::Fwd, Pass::BwdData],
            (true, _) => Pass::OF_LAYER,
        }
    }

    /// Resets what has no meaning in this pass and type, so that equal cases compare equal.
    pub(crate) fn drop_unused(&mut self) {
        self.bias &= self.pass.takes_bias();
        self.drop_unused_quantization();
        self.drop_unused_stages();
        self.drop_unused_model_forms();
        if !matches!(self.dtype, Dtype::F32 | Dtype::F16 | Dtype::Fp8) {
            self.partials = None;
        }
        self.drop_unused_layouts();
        self.drop_unused_data();
    }

    /// The largest total of whole products' magnitudes that is exact in any order of summing. It
    /// leaves room for what the bias and the stages add.
    pub(crate) fn exact_sum_limit(&self) -> usize {
        let precision = self.dtype.output().precision().min(24);
        let exact = MAX_EXACT_SUM.min(1 << precision);
        let before_post_ops = exact >> self.bits_added_after();
        let before_addends = before_post_ops.saturating_sub(self.addends() * MAX_INTEGER + 1);
        before_addends >> self.bits_added_before()
    }

    /// The accumulator that PopLibs uses: half for 8-bit input, else no narrower than the result.
    pub(crate) fn effective_partials(&self) -> Option<Dtype> {
        self.partials.map(|asked| match self.dtype {
            Dtype::F16 => asked,
            dtype => dtype.output(),
        })
    }
}

/// Saturates, so that an absurd case is merely over every limit.
fn product(factors: impl Iterator<Item = i64>) -> u64 {
    factors.fold(1, |product, factor| {
        product.saturating_mul(factor.max(0) as u64)
    })
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
