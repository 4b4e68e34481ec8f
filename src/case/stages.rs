//! What stands before and after the convolution, and what optimisers therefore fold into it.

pub use super::post_op::{Action, Curve, Extent};
use super::{AutoPad, Axis, Case, Dtype, Op, Pass, PostOp, PreOp};

const MAX_PRE_OPS: usize = 3;
const MAX_POST_OPS: usize = 8;
/// What a batch norm adds to its variance. With this, the root is exact.
pub const BATCH_NORM_EPSILON: f32 = 0.25;

impl PreOp {
    pub(crate) const PADDING_MODES: &[Self] = &[Self::PadReflect, Self::PadEdge, Self::PadCircular];

    pub(crate) fn is_pad(self) -> bool {
        match self {
            Self::PadZeros
            | Self::PadConstant
            | Self::PadReflect
            | Self::PadEdge
            | Self::PadCircular => true,
            Self::Scale | Self::Shift => false,
        }
    }

    /// The inputs that must outlast any crop, for the padding to have one meaning.
    fn least_kept_inputs(self, axis: &Axis) -> i64 {
        let widest = axis.pre_pad_lower.max(axis.pre_pad_upper);
        match self {
            Self::PadReflect => (widest + 1).max(1),
            Self::PadCircular => widest.max(1),
            Self::PadZeros | Self::PadConstant | Self::PadEdge | Self::Scale | Self::Shift => 1,
        }
    }
}

impl Axis {
    /// The size of `x`, before any pre-op pads it.
    pub(crate) fn x_size(&self) -> i64 {
        self.field - self.pre_pad_lower - self.pre_pad_upper
    }

    pub(crate) fn has_pre_pad(&self) -> bool {
        self.pre_pad_lower != 0 || self.pre_pad_upper != 0
    }

    fn inputs_kept_by_pre_pad(&self) -> i64 {
        self.field - self.pre_pad_lower.max(0) - self.pre_pad_upper.max(0)
    }

    fn pads_and_crops(&self) -> bool {
        self.pre_pad_lower.signum() * self.pre_pad_upper.signum() < 0
    }
}

/// The name of the constant of the pre-op at this position.
pub fn pre_constant(position: usize) -> String {
    format!("pre{position}")
}

pub fn post_constant(position: usize) -> String {
    format!("post{position}")
}

impl Case {
    pub(crate) fn pre_pad(&self) -> Option<PreOp> {
        self.pre_ops.iter().copied().find(|pre_op| pre_op.is_pad())
    }

    /// Whether its only stage is a pad that PyTorch's modules would make with `padding_mode`.
    pub(crate) fn has_padding_mode(&self) -> bool {
        let stands_in = |axis: &Axis| {
            axis.pre_pad_lower == axis.pre_pad_upper
                && axis.pre_pad_lower >= 0
                && (axis.pad_lower, axis.pad_upper) == (0, 0)
        };
        matches!(self.pre_ops[..], [pad] if PreOp::PADDING_MODES.contains(&pad))
            && self.post_ops.is_empty()
            && self.op == Op::Conv
            && self.auto_pad == AutoPad::None
            && self.axes.iter().all(stands_in)
    }

    pub(crate) fn has_action(&self, holds: impl Fn(Action) -> bool) -> bool {
        self.post_ops.iter().any(|post_op| holds(post_op.action()))
    }

    pub(crate) fn has_neighbours(&self) -> bool {
        let is_basic = |post_op| PostOp::BASIC.contains(post_op);
        !self.pre_ops.is_empty() || !self.post_ops.iter().all(is_basic)
    }

    /// How many operands are added to each sum, at most.
    pub(crate) fn addends(&self) -> usize {
        let actions = self.post_ops.iter().map(|post_op| post_op.action());
        usize::from(self.bias) + actions.map(Action::addends).sum::<usize>()
    }

    /// The bits that the pre-ops can add to an element of `x`.
    pub(crate) fn bits_added_before(&self) -> u32 {
        let arithmetic = self.pre_ops.iter().filter(|pre_op| !pre_op.is_pad());
        arithmetic.count() as u32
    }

    pub(crate) fn bits_added_after(&self) -> u32 {
        let actions = self.post_ops.iter().map(|post_op| post_op.action());
        actions.map(Action::added_bits).sum()
    }

    pub(crate) fn takes_neighbours(&self) -> bool {
        self.pass == Pass::Fwd && !self.dtype.is_integer() && self.dtype != Dtype::Fp8
    }

    fn usable_post_ops(&self) -> &'static [PostOp] {
        if self.pass != Pass::Fwd {
            &[]
        } else if self.quantization.is_some() {
            PostOp::OF_QUANTIZED
        } else if self.takes_neighbours() {
            PostOp::ALL
        } else {
            PostOp::BASIC
        }
    }

    pub(super) fn drop_unused_stages(&mut self) {
        let usable = self.usable_post_ops();
        self.post_ops.retain(|post_op| usable.contains(post_op));
        if !self.takes_neighbours() {
            self.pre_ops.clear();
        }
        self.match_attributes();
        if !self.any_axis(Axis::has_pre_pad) {
            self.pre_ops.retain(|pre_op| !pre_op.is_pad());
        }
        if self.pre_pad().is_none() {
            for axis in &mut self.axes {
                axis.pre_pad_lower = 0;
                axis.pre_pad_upper = 0;
            }
        }
    }

    /// Grows each field until the pad before the convolution has enough to work on.
    pub(super) fn repair_pre_pad(&mut self) {
        let Some(pad) = self.pre_pad() else {
            return;
        };
        for axis in &mut self.axes {
            if pad == PreOp::PadCircular && axis.pads_and_crops() {
                axis.pre_pad_lower = axis.pre_pad_lower.max(0);
                axis.pre_pad_upper = axis.pre_pad_upper.max(0);
            }
            axis.field += (pad.least_kept_inputs(axis) - axis.inputs_kept_by_pre_pad()).max(0);
        }
    }

    pub(super) fn check_stages(&self) -> Result<(), String> {
        if self.pass != Pass::Fwd && !(self.pre_ops.is_empty() && self.post_ops.is_empty()) {
            return Err("pre_ops and post_ops apply to fwd only".into());
        }
        if self.pre_ops.len() > MAX_PRE_OPS {
            return Err(format!("pre_ops is over the limit of {MAX_PRE_OPS}"));
        }
        if self.post_ops.len() > MAX_POST_OPS {
            return Err(format!("post_ops is over the limit of {MAX_POST_OPS}"));
        }
        if !self.pre_ops.is_empty() && !self.takes_neighbours() {
            return Err(format!("{} takes no pre_ops", self.dtype));
        }
        let usable = self.usable_post_ops();
        if let Some(post_op) = self.post_ops.iter().find(|op| !usable.contains(op)) {
            let names: Vec<&str> = usable.iter().map(|post_op| post_op.name()).collect();
            return Err(format!(
                "this {} case takes no post-op {post_op}, only {}",
                self.dtype,
                names.join(", ")
            ));
        }
        let is_branch = |post_op: &&PostOp| post_op.action() == Action::Branch;
        if self.post_ops.iter().filter(is_branch).count() > 1 {
            return Err("post_ops has more than one second_reader or second_output".into());
        }
        self.check_reshaping()?;
        self.check_pre_pad()
    }

    fn check_pre_pad(&self) -> Result<(), String> {
        let Some(pad) = self.pre_pad() else {
            if self.any_axis(Axis::has_pre_pad) {
                return Err("pre_pad_lower and pre_pad_upper need a pad in pre_ops".into());
            }
            return Ok(());
        };
        if self.pre_ops.iter().filter(|op| op.is_pad()).count() > 1 {
            return Err("pre_ops has more than one pad".into());
        }
        if !self.any_axis(Axis::has_pre_pad) {
            return Err(format!("{pad} needs pre_pad_lower or pre_pad_upper"));
        }
        for (index, axis) in self.axes.iter().enumerate() {
            if axis.inputs_kept_by_pre_pad() < pad.least_kept_inputs(axis) {
                return Err(format!(
                    "axis {index}: x is too short for {pad}; field counts the padding too"
                ));
            }
            if pad == PreOp::PadCircular && axis.pads_and_crops() {
                return Err(format!(
                    "axis {index}: {pad} is ambiguous if it pads one end and crops the other"
                ));
            }
        }
        Ok(())
    }
}
