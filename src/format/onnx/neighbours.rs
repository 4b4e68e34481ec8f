//! The nodes around a convolution that a case has a stage for.

use super::proto::Node;
use super::{Reader, Uses};
use crate::case::stages::{Action, Extent};
use crate::case::{Case, PostOp, PreOp};

/// As many as an optimiser fuses, on either side.
const MAX_STAGES: usize = 3;

impl<'a> Reader<'a, '_> {
    fn is_constant(&self, name: &str) -> bool {
        let value = self.value(name);
        value.stored.is_some() || value.numbers.is_some()
    }

    /// How an operand broadcasts against a tensor of this shape.
    fn extent(&self, operand: &str, against: &[usize]) -> Option<Extent> {
        let mut shape = vec![1; against.len()];
        let given = self.value(operand).shape?;
        for (size, &given) in shape.iter_mut().rev().zip(given.iter().rev()) {
            *size = given as usize;
        }
        if !self.is_constant(operand) {
            return (shape == against).then_some(Extent::Tensor);
        }
        if shape.iter().all(|&size| size == 1) {
            return Some(Extent::Scalar);
        }
        let mut per_channel = vec![1; against.len()];
        per_channel[1] = against[1];
        (shape == per_channel).then_some(Extent::Channel)
    }

    fn post_op(&self, node: &Node, value: &str, shape: &[usize]) -> Option<PostOp> {
        let is_first = node.input(0) == value;
        let operand = node.input(if is_first { 1 } else { 0 });
        let extent = || self.extent(operand, shape);
        let action = match node.operator.as_str() {
            "Add" => Action::Add(extent()?),
            "Mul" => Action::Multiply(extent()?),
            _ if !is_first => return None,
            "BatchNormalization" => Action::BatchNorm,
            "Relu" => Action::Relu,
            "Clip" => Action::Clip,
            "LeakyRelu" => Action::LeakyRelu,
            "PRelu" => Action::Prelu,
            _ => return None,
        };
        let fits = |post_op: &PostOp| {
            post_op.action() == action && post_op.has_operand_first() != is_first
        };
        PostOp::ALL.iter().copied().find(fits)
    }

    /// Follows the chain from `value`, and returns its last value.
    pub(super) fn add_post_ops(
        &self,
        mut value: &'a str,
        case: &mut Case,
        uses: &Uses<'a>,
    ) -> &'a str {
        let shape = case.y_shape();
        for _ in 0..MAX_STAGES {
            let readers = uses.readers(value);
            let fused = |node: &&'a Node| Some((self.post_op(node, value, &shape)?, node.output()));
            let Some((post_op, next)) = readers.iter().find_map(fused) else {
                break;
            };
            let mut longer = case.clone();
            if uses.outputs.contains(value) {
                longer.post_ops.push(PostOp::SecondOutput);
            } else if readers.len() > 1 {
                longer.post_ops.push(PostOp::SecondReader);
            }
            longer.post_ops.push(post_op);
            // A case has one second reader at most, and a quantised one takes few post-ops.
            if longer.validate().is_err() {
                break;
            }
            *case = longer;
            value = next;
        }
        value
    }

    /// `None` unless the node pads only spatial axes, and by known amounts.
    fn pad(&self, node: &'a Node, case: &mut Case) -> Option<PreOp> {
        let call = self.call(node);
        let pads = call.pads()?;
        let [(0, 0), (0, 0), spatial @ ..] = &pads[..] else {
            return None;
        };
        for (axis, &(lower, upper)) in case.axes.iter_mut().zip(spatial) {
            axis.pre_pad_lower = lower;
            axis.pre_pad_upper = upper;
        }
        let filler = match node.input(2) {
            "" => node.float("value").unwrap_or(0.0).into(),
            input => *self.value(input).numbers?.first()?,
        };
        match node.text("mode").unwrap_or("constant") {
            "constant" if filler == 0.0 => Some(PreOp::PadZeros),
            mode => format!("pad_{mode}").parse().ok(),
        }
    }

    /// The stage that a node is, and the value that it reads.
    fn pre_op(&self, node: &'a Node, case: &mut Case) -> Option<(PreOp, &'a str)> {
        let pre_op = match node.operator.as_str() {
            "Pad" => return Some((self.pad(node, case)?, node.input(0))),
            "Mul" => PreOp::Scale,
            "Add" => PreOp::Shift,
            _ => return None,
        };
        let constant = (0..2).find(|&input| self.is_constant(node.input(input)))?;
        self.extent(node.input(constant), &case.x_shape())?;
        Some((pre_op, node.input(1 - constant)))
    }

    pub(super) fn add_pre_ops(&self, mut value: &'a str, case: &mut Case) {
        for _ in 0..MAX_STAGES {
            let mut longer = case.clone();
            let stage = self
                .known
                .producer(value)
                .and_then(|node| self.pre_op(node, &mut longer));
            let Some((pre_op, earlier)) = stage else {
                return;
            };
            longer.pre_ops.insert(0, pre_op);
            if longer.validate().is_err() {
                return;
            }
            *case = longer;
            value = earlier;
        }
    }
}
