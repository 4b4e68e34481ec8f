//! One convolution node as a case: its geometry, its type and its weights.

use super::Reader;
use super::proto::Node;
use super::storage::dtype_of;
use crate::case::{AutoPad, Case, Dtype, Op, Pattern};
use crate::format::Parsed;
use crate::format::cut::Cut;
use crate::format::layer::Layer;
use crate::format::model::End;

/// Writes out the pads where an output size is given, or where a case has no automatic padding.
/// Returns whether they now stand in for what the model says.
fn pad_transposed(case: &mut Case, output_shape: Option<Vec<i64>>) -> bool {
    let mode = case.auto_pad;
    let is_ambiguous = case.any_axis(|axis| axis.automatic_padding(case.op, mode).is_none());
    let mut sizes = output_shape.clone().unwrap_or_default();
    if output_shape.is_none() && !is_ambiguous {
        return false;
    }
    let mut is_grown = false;
    for axis in case.axes.iter_mut().rev() {
        axis.pad_lower = 0;
        axis.pad_upper = 0;
        let total = axis.output(Op::Transposed) - sizes.pop().unwrap_or(axis.field * axis.stride);
        is_grown |= total < 0;
        if total >= 0 {
            axis.pad_lower = total / 2 + total % 2 * i64::from(mode != AutoPad::SameUpper);
            axis.pad_upper = total - axis.pad_lower;
        } else if axis.output_padding - total < axis.stride {
            // A longer output has its zeros at the end.
            axis.output_padding -= total;
        } else {
            axis.pad_upper = total;
        }
    }
    let is_as_given = output_shape.is_some() && mode != AutoPad::SameUpper && !is_grown;
    case.auto_pad = if is_as_given {
        AutoPad::OutputShape
    } else {
        AutoPad::None
    };
    !is_as_given
}

impl<'a> Reader<'a, '_> {
    pub(super) fn geometry(&self, node: &'a Node) -> Parsed<Cut<'a>> {
        let mut x = self.known.shape(node.input(0))?;
        let w = (self.known).shape(node.input(node.weights_position().unwrap_or(1)))?;
        let op = if node.operator == "ConvTranspose" {
            Op::Transposed
        } else {
            Op::Conv
        };
        let groups = node.integer("group").unwrap_or(1);
        // The weights say this for certain, where the input's shape may rest on an assumption.
        if let ([_, channels, ..], [outer, inner, ..]) = (&mut x[..], &w[..]) {
            *channels = if op == Op::Conv {
                inner * groups
            } else {
                *outer
            };
        }
        let list = |name: &str| node.integers(name).unwrap_or_default();
        let mut pad_lower = list("pads");
        let pad_upper = pad_lower.split_off(pad_lower.len() / 2);
        let layer = Layer {
            op,
            x,
            w,
            groups,
            pad_lower,
            pad_upper,
            stride: list("strides"),
            dilation: list("dilations"),
            output_padding: list("output_padding"),
        };
        let mut case = layer.case()?;
        case.auto_pad = node.text("auto_pad").unwrap_or("none").parse()?;
        case.apply_auto_pad();
        let mut notes = self.known.assumptions(node.input(0));
        if op == Op::Transposed && pad_transposed(&mut case, node.integers("output_shape")) {
            notes.push("wrote out the automatic padding of a transposed convolution".into());
        }
        case.validate()?;
        Ok(Cut {
            notes,
            values: vec![node.output()],
            ..Cut::new(case)
        })
    }

    /// Adds the types, the bias, the neighbours and the weights to a node's geometry.
    pub(super) fn complete(&self, node: &'a Node, mut cut: Cut<'a>) -> Parsed<Cut<'a>> {
        let weights = match self.quantized_form(node, &mut cut)? {
            Some(weights) => weights,
            None => self.float_form(node, &mut cut)?,
        };
        let stored = self.value(weights).stored;
        cut.case.weights_as_inputs = stored.is_none() && self.known.producer(weights).is_none();
        cut.case.validate()?;
        if self.wants_own_weights {
            let stored = stored.ok_or_else(|| "the model does not store them".to_owned());
            match stored.and_then(|tensor| self.storage.weights(tensor)) {
                Ok(weights) => {
                    cut.case.own_weights = Some(weights);
                    cut.case.data.pattern = Pattern::Reals;
                }
                Err(cause) => cut.departs(format!("drew its weights, since {cause}")),
            }
        }
        Ok(cut)
    }

    pub(super) fn dtype(&self, name: &str) -> Parsed<Dtype> {
        let code = self.value(name).element_type;
        dtype_of(code).ok_or(format!(
            "{name} has the ONNX type {code}, which a case cannot have"
        ))
    }

    /// Returns the name of the weights.
    fn float_form(&self, node: &'a Node, cut: &mut Cut<'a>) -> Parsed<&'a str> {
        cut.case.dtype = self.dtype(node.input(1))?;
        cut.case.bias = !node.input(2).is_empty();
        if cut.case.bias {
            cut.keep("bias", self.numbers(node.input(2)));
        }
        if self.producer(node.input(1), "DequantizeLinear").is_some() {
            cut.departs("read a layer in which only the weights are 8-bit as a float one".into());
        }
        let x = self.add_pre_ops(node.input(0), cut);
        cut.ends.operands.insert("x".into(), End::new(x));
        if node.operator == "FusedConv" {
            self.add_fused_ops(node, cut);
        }
        let y = self.add_post_ops(node.output(), cut);
        cut.ends.results.push(End::new(y));
        Ok(node.input(1))
    }
}
