//! The nodes around a convolution that a case has a stage for.

use super::Reader;
use super::proto::Node;
use crate::case::stages::{Action, BATCH_NORM_EPSILON, Extent, post_constant};
use crate::case::{Case, Pool, PostOp, PreOp};
use crate::format::cut::Cut;
use crate::format::model::End;

/// As many as an optimiser fuses.
const MAX_STAGES: usize = 4;
/// Operators that a runtime may fuse, so that a layer without one has to say so.
const FUSED: &str = "Abs Add AveragePool BatchNormalization Celu Clip Div Elu Erf Exp Gelu HardSigmoid HardSwish \
    LeakyRelu MaxPool Mish Mul PRelu Relu Selu Sigmoid Softplus Softsign Sqrt Sub Swish Tanh ThresholdedRelu";

type Defaults = &'static [(&'static str, f32)];

/// The operators that are one stage each, with the attributes of its constant and their defaults.
const ACTIVATIONS: &[(&str, PostOp, Defaults)] = &[
    ("Relu", PostOp::Relu, &[]),
    ("LeakyRelu", PostOp::LeakyRelu, &[("alpha", 0.01)]),
    ("Sigmoid", PostOp::Sigmoid, &[]),
    ("Tanh", PostOp::Tanh, &[]),
    (
        "HardSigmoid",
        PostOp::HardSigmoid,
        &[("alpha", 0.2), ("beta", 0.5)],
    ),
    ("Elu", PostOp::Elu, &[("alpha", 1.0)]),
    ("HardSwish", PostOp::HardSwish, &[]),
    ("Mish", PostOp::Mish, &[]),
    ("Gelu", PostOp::Gelu, &[]),
    ("GlobalAveragePool", PostOp::GlobalAveragePool, &[]),
];

/// Empty for an operator that has none.
fn attributes_of(node: &Node) -> Vec<f32> {
    let rows = ACTIVATIONS.iter().filter(|row| row.0 == node.operator);
    let value = |&(name, default): &(&str, f32)| node.float(name).unwrap_or(default);
    rows.flat_map(|row| row.2).map(value).collect()
}

/// `None` unless its windows are alike along every axis, and treat the ends as a case's do.
fn pool_of(node: &Node) -> Option<Pool> {
    let uniform = |name: &str, default: i64| {
        let values = node.integers(name).unwrap_or_default();
        let first = values.first().copied().unwrap_or(default);
        values.iter().all(|&it| it == first).then_some(first)
    };
    let pool = Pool {
        kernel: uniform("kernel_shape", 0)?,
        stride: uniform("strides", 1)?,
        pad: uniform("pads", 0)?,
    };
    let is_on = |name: &str| node.integer(name).unwrap_or(0) != 0;
    let is_plain = uniform("dilations", 1) == Some(1)
        && matches!(node.text("auto_pad"), None | Some("NOTSET" | "VALID"))
        && !is_on("ceil_mode")
        && !(is_on("count_include_pad") && pool.pad > 0)
        && node.outputs.len() == 1;
    is_plain.then_some(pool)
}

impl<'a> Reader<'a, '_> {
    fn is_constant(&self, name: &str) -> bool {
        let value = self.value(name);
        value.stored.is_some() || value.numbers.is_some()
    }

    /// How an operand broadcasts against a tensor of this shape.
    pub(super) fn extent(&self, operand: &str, against: &[usize]) -> Option<Extent> {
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

    pub(super) fn clip_bounds(&self, node: &Node) -> Option<Vec<f32>> {
        let bound = |input: usize, name: &str, open: f32| match node.input(input) {
            "" => Some(node.float(name).unwrap_or(open)),
            given => Some(self.numbers(given)?[0].clamp(f32::MIN, f32::MAX)),
        };
        Some(vec![bound(1, "min", f32::MIN)?, bound(2, "max", f32::MAX)?])
    }

    /// A case has a fixed epsilon, so the model's goes into the scale.
    fn statistics(&self, node: &Node) -> Option<Vec<f32>> {
        let [scales, shifts, means, variances] =
            [1, 2, 3, 4].map(|it| self.numbers(node.input(it)));
        let (shifts, means, variances) = (shifts?, means?, variances?);
        let epsilon = node.float("epsilon").unwrap_or(1e-5);
        let mut values = Vec::new();
        for (channel, scale) in scales?.into_iter().enumerate() {
            let scale = scale / (variances.get(channel)? + epsilon).sqrt();
            let variance = 1.0 - BATCH_NORM_EPSILON;
            values.extend([scale, *shifts.get(channel)?, *means.get(channel)?, variance]);
        }
        Some(values)
    }

    fn add_arithmetic(&self, node: &'a Node, value: &str, cut: &mut Cut<'a>) -> Option<PostOp> {
        let is_first = node.input(0) == value;
        let operand = node.input(usize::from(is_first));
        let position = cut.case.post_ops.len();
        let extent = self.extent(operand, &cut.case.shape_before(position))?;
        let (action, name) = match node.operator.as_str() {
            _ if operand == value => return None,
            "Add" => (Action::Add(extent), "residual".into()),
            _ => (Action::Multiply(extent), post_constant(position)),
        };
        let fits = |it: &PostOp| it.action() == action && it.has_operand_first() != is_first;
        let post_op = PostOp::ALL.iter().copied().find(fits)?;
        if extent != Extent::Tensor {
            cut.keep(post_op.name(), self.numbers(operand));
        } else if cut.ends.operands.insert(name, End::new(operand)).is_some() {
            // A case has one residual.
            return None;
        }
        Some(post_op)
    }

    /// The stage that one node is. It leaves the stage's constant or attributes in the cut.
    fn single_stage(&self, node: &'a Node, value: &str, cut: &mut Cut<'a>) -> Option<PostOp> {
        let (post_op, constant) = match node.operator.as_str() {
            "Add" | "Mul" => return self.add_arithmetic(node, value, cut),
            _ if node.input(0) != value => return None,
            "Gelu" if node.text("approximate") == Some("tanh") => return Some(PostOp::GeluTanh),
            "QuickGelu" if node.float("alpha") == Some(1.0) => return Some(PostOp::Silu),
            "MaxPool" | "AveragePool" => {
                cut.case.pool = Some(pool_of(node)?);
                let is_max = node.operator == "MaxPool";
                return Some([PostOp::AveragePool, PostOp::MaxPool][usize::from(is_max)]);
            }
            "BatchNormalization" => (PostOp::BatchNorm, self.statistics(node)),
            "Clip" => (PostOp::Clip, self.clip_bounds(node)),
            "PRelu" => {
                let shape = cut.case.shape_before(cut.case.post_ops.len());
                self.extent(node.input(1), &shape)?;
                (PostOp::Prelu, self.numbers(node.input(1)))
            }
            operator => {
                let post_op = ACTIVATIONS.iter().find(|row| row.0 == operator)?.1;
                (post_op, Some(attributes_of(node)))
            }
        };
        if constant.as_ref().is_none_or(|values| !values.is_empty()) {
            cut.keep(post_op.name(), constant);
        }
        Some(post_op)
    }

    /// The cut with the stage that starts at `node`, or at any node if it is a chain, and its last value.
    fn with_stage(
        &self,
        value: &'a str,
        node: &'a Node,
        cut: &Cut<'a>,
    ) -> Option<(Cut<'a>, &'a str)> {
        let mut longer = cut.clone();
        let chain = self.chain(value);
        let own_readers = if chain.is_some() { 2 } else { 1 };
        let is_output = self.uses.outputs.contains(value);
        if is_output || self.uses.readers(value).len() > own_readers {
            // Further on, such a value starts the next block.
            if !cut.case.post_ops.is_empty() {
                return None;
            }
            let branch = [PostOp::SecondReader, PostOp::SecondOutput][usize::from(is_output)];
            longer.case.post_ops.push(branch);
            longer.ends.results.push(End::new(value));
        }
        let (post_op, nodes) = match chain {
            Some(chain) => chain,
            None => (self.single_stage(node, value, &mut longer)?, vec![node]),
        };
        if post_op == PostOp::HardGate {
            longer.keep(post_op.name(), Some(attributes_of(nodes[0])));
        }
        longer.case.post_ops.push(post_op);
        longer.values.extend(nodes.iter().map(|node| node.output()));
        // A quantised case takes few post-ops, and pooling takes no second reader.
        longer.case.validate().ok()?;
        Some((longer, nodes.last()?.output()))
    }

    /// Follows the stages from `value`, and returns the last value.
    pub(super) fn add_post_ops(&self, mut value: &'a str, cut: &mut Cut<'a>) -> &'a str {
        for _ in 0..MAX_STAGES {
            let mut readers = self.uses.readers(value).iter();
            let Some((longer, next)) = readers.find_map(|node| self.with_stage(value, node, cut))
            else {
                break;
            };
            (*cut, value) = (longer, next);
        }
        let is_fused = |node: &Node| FUSED.split_whitespace().any(|it| it == node.operator);
        let next = match (self.chain(value), self.uses.readers(value)) {
            (Some((post_op, _)), _) => post_op.name(),
            (None, [node]) if is_fused(node) => &node.operator,
            _ => return value,
        };
        cut.notes.push(format!("left out the {next} after it"));
        value
    }

    /// What ONNX Runtime's optimiser has put into a `FusedConv`: a sum, and then an activation.
    pub(super) fn add_fused_ops(&self, node: &'a Node, cut: &mut Cut<'a>) {
        if !node.input(3).is_empty() {
            cut.case.post_ops.push(PostOp::Add);
            let residual = End::new(node.input(3));
            cut.ends.operands.insert("residual".into(), residual);
        }
        let post_op = match node.text("activation") {
            None | Some("") => return,
            Some("Clip") => PostOp::Clip,
            Some(name) => match ACTIVATIONS.iter().find(|row| row.0 == name) {
                Some(row) if !row.1.action().reshapes() => row.1,
                _ => return cut.departs(format!("left out its fused {name}")),
            },
        };
        cut.case.post_ops.push(post_op);
        if let Some(values @ [_, ..]) = node.floats("activation_params") {
            cut.keep(post_op.name(), Some(values.to_vec()));
        }
    }

    /// `None` unless the node pads only spatial axes, and by known amounts.
    fn pad(&self, node: &'a Node, case: &mut Case) -> Option<(PreOp, f32)> {
        let pads = self.known.call(node).pads()?;
        let [(0, 0), (0, 0), spatial @ ..] = &pads[..] else {
            return None;
        };
        for (axis, &(lower, upper)) in case.axes.iter_mut().zip(spatial) {
            axis.pre_pad_lower = lower;
            axis.pre_pad_upper = upper;
        }
        let filler = match node.input(2) {
            "" => node.float("value").unwrap_or(0.0),
            input => self.numbers(input)?[0],
        };
        match node.text("mode").unwrap_or("constant") {
            "constant" if filler == 0.0 => Some((PreOp::PadZeros, filler)),
            mode => Some((format!("pad_{mode}").parse().ok()?, filler)),
        }
    }

    /// The stage that a node is, and the value that it reads.
    fn pre_op(&self, node: &'a Node, cut: &mut Cut<'a>) -> Option<(PreOp, &'a str)> {
        let pre_op = match node.operator.as_str() {
            "Pad" => {
                let (pad, filler) = self.pad(node, &mut cut.case)?;
                if pad == PreOp::PadConstant {
                    cut.keep(pad.name(), Some(vec![filler]));
                }
                return Some((pad, node.input(0)));
            }
            "Mul" => PreOp::Scale,
            "Add" => PreOp::Shift,
            _ => return None,
        };
        let constant = (0..2).find(|&input| self.is_constant(node.input(input)))?;
        let earlier = node.input(1 - constant);
        let shape = cut.case.x_shape();
        self.extent(node.input(constant), &shape)?;
        // The last multiply of a GELU belongs to the layer before.
        let is_gated = self.producer(earlier, "Mul").is_some() && pre_op == PreOp::Scale;
        if is_gated || self.extent(earlier, &shape) != Some(Extent::Tensor) {
            return None;
        }
        cut.keep(pre_op.name(), self.numbers(node.input(constant)));
        Some((pre_op, earlier))
    }

    /// Follows the stages back from `value`, and returns the first value.
    pub(super) fn add_pre_ops(&self, mut value: &'a str, cut: &mut Cut<'a>) -> &'a str {
        loop {
            let mut longer = cut.clone();
            let producer = self.known.producer(value);
            let Some((pre_op, earlier)) = producer.and_then(|it| self.pre_op(it, &mut longer))
            else {
                return value;
            };
            longer.case.pre_ops.insert(0, pre_op);
            // A case takes only a few.
            if longer.case.validate().is_err() {
                return value;
            }
            longer.values.push(value);
            (*cut, value) = (longer, earlier);
        }
    }
}
