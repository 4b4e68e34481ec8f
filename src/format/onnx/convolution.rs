//! One convolution node as a case: its geometry, its types and its quantisation.

use super::proto::{Node, Tensor, element};
use super::storage::dtype_of;
use super::{Reader, Uses};
use crate::case::quantization::middle;
use crate::case::{AutoPad, Case, Dtype, Op, Pattern, Quantization, QuantizedResult};
use crate::format::Parsed;
use crate::format::is_power_of_two;
use crate::format::layer::Layer;

/// More scales than any layer has channels.
const MAX_SCALES: usize = 1 << 16;

/// The names of an integer tensor, its scale and its zero point. Those that it lacks are empty.
#[derive(Clone, Copy)]
struct Quantized<'a> {
    values: &'a str,
    scale: &'a str,
    zero_point: &'a str,
}

impl<'a> Quantized<'a> {
    /// From three inputs in a row.
    fn at(node: &'a Node, first: usize) -> Self {
        Self {
            values: node.input(first),
            scale: node.input(first + 1),
            zero_point: node.input(first + 2),
        }
    }
}

fn result_of(element_type: i32) -> Option<QuantizedResult> {
    match element_type {
        element::U8 => Some(QuantizedResult::U8),
        element::I8 => Some(QuantizedResult::I8),
        _ => None,
    }
}

impl<'a> Reader<'a, '_> {
    pub(super) fn geometry(&mut self, node: &Node) -> Parsed<Case> {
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
        if op == Op::Transposed {
            self.pad_transposed(&mut case, node.integers("output_shape"));
        }
        case.validate()?;
        Ok(case)
    }

    /// Writes out the pads where an output size is given, or where a case has no automatic padding.
    fn pad_transposed(&mut self, case: &mut Case, output_shape: Option<Vec<i64>>) {
        let mode = case.auto_pad;
        let is_ambiguous = case.any_axis(|axis| axis.automatic_padding(case.op, mode).is_none());
        let mut sizes = output_shape.clone().unwrap_or_default();
        if output_shape.is_none() && !is_ambiguous {
            return;
        }
        for axis in case.axes.iter_mut().rev() {
            axis.pad_lower = 0;
            axis.pad_upper = 0;
            let total =
                axis.output(Op::Transposed) - sizes.pop().unwrap_or(axis.field * axis.stride);
            axis.pad_lower = if mode == AutoPad::SameUpper {
                total / 2
            } else {
                total - total / 2
            };
            axis.pad_upper = total - axis.pad_lower;
        }
        let has_no_negative_padding = !case.any_axis(|axis| axis.cropped() > 0);
        if output_shape.is_some() && mode != AutoPad::SameUpper && has_no_negative_padding {
            case.auto_pad = AutoPad::OutputShape;
        } else {
            case.auto_pad = AutoPad::None;
            self.notes
                .add("wrote out the automatic padding of a transposed convolution");
        }
    }

    /// Adds the types, the bias and the neighbours to a node's geometry.
    pub(super) fn complete(
        &mut self,
        node: &'a Node,
        mut case: Case,
        uses: &Uses<'a>,
    ) -> Parsed<Case> {
        let dequantized = |input: usize| {
            let quantized = Quantized::at(self.producer(node.input(input), "DequantizeLinear")?, 0);
            result_of(self.value(quantized.values).element_type).map(|_| quantized)
        };
        let weights = match (node.operator.as_str(), dequantized(0).zip(dequantized(1))) {
            ("QLinearConv", _) => self.operator_form(node, &mut case)?,
            ("ConvInteger", _) => self.integer_form(node, &mut case, uses)?,
            (_, Some((x, w))) => self.dequantized_form(node, x, w, &mut case, uses)?,
            (_, None) => self.float_form(node, &mut case, uses)?,
        };
        let stored = self.value(weights).stored;
        case.weights_as_inputs = stored.is_none() && self.known.producer(weights).is_none();
        case.validate()?;
        if self.wants_own_weights {
            self.use_weights(stored, &mut case);
        }
        case.drop_unused();
        Ok(case)
    }

    fn use_weights(&mut self, stored: Option<&Tensor>, case: &mut Case) {
        let weights = stored.ok_or_else(|| "the model computes them".to_owned());
        match weights.and_then(|tensor| self.storage.weights(tensor)) {
            Ok(weights) => {
                case.own_weights = Some(weights);
                case.data.pattern = Pattern::Reals;
            }
            Err(cause) => self
                .notes
                .add(&format!("drew weights for a layer, since {cause}")),
        }
    }

    fn dtype(&self, name: &str) -> Parsed<Dtype> {
        let code = self.value(name).element_type;
        dtype_of(code).ok_or(format!(
            "{name} has the ONNX type {code}, which a case cannot have"
        ))
    }

    /// Each form returns the name of the weights.
    fn float_form(&mut self, node: &'a Node, case: &mut Case, uses: &Uses<'a>) -> Parsed<&'a str> {
        case.dtype = self.dtype(node.input(1))?;
        case.bias = !node.input(2).is_empty();
        if self.producer(node.input(1), "DequantizeLinear").is_some() {
            self.notes
                .add("read a layer in which only the weights are 8-bit as a float one");
        }
        self.add_pre_ops(node.input(0), case);
        self.add_post_ops(node.output(), case, uses);
        Ok(node.input(1))
    }

    fn operator_form(&mut self, node: &'a Node, case: &mut Case) -> Parsed<&'a str> {
        self.quantize(case, Quantized::at(node, 0), Quantized::at(node, 3))?;
        self.requantize(case, node.output(), node.input(6), node.input(7));
        case.bias = !node.input(8).is_empty();
        Ok(node.input(3))
    }

    fn dequantized_form(
        &mut self,
        node: &'a Node,
        x: Quantized<'a>,
        w: Quantized<'a>,
        case: &mut Case,
        uses: &Uses<'a>,
    ) -> Parsed<&'a str> {
        let quantization = self.quantize(case, x, w)?;
        quantization.qdq = true;
        quantization.result = QuantizedResult::F32;
        case.bias = !node.input(2).is_empty();
        let last = self.add_post_ops(node.output(), case, uses);
        if let Some(node) = uses.only_reader(last, "QuantizeLinear") {
            self.requantize(case, node.output(), node.input(1), node.input(2));
        }
        Ok(w.values)
    }

    /// Dynamic quantisation follows the node with an optional bias, a cast and the scales.
    fn integer_form(
        &mut self,
        node: &'a Node,
        case: &mut Case,
        uses: &Uses<'a>,
    ) -> Parsed<&'a str> {
        let [x, w] = [0, 1].map(|input| Quantized {
            values: node.input(input),
            scale: "",
            zero_point: node.input(input + 2),
        });
        self.quantize(case, x, w)?;
        let mut last = node.output();
        if let Some(add) = uses.only_reader(last, "Add") {
            case.bias = true;
            last = add.output();
        }
        let scaling = uses
            .only_reader(last, "Cast")
            .and_then(|cast| uses.only_reader(cast.output(), "Mul"));
        if let Some((scaling, quantization)) = scaling.zip(case.quantization.as_mut()) {
            quantization.result = QuantizedResult::F32;
            quantization.arbitrary_scales = true;
            self.add_post_ops(scaling.output(), case, uses);
        }
        Ok(w.values)
    }

    fn all_numbers(&self, name: &str) -> Option<Vec<f64>> {
        let value = self.value(name);
        value
            .numbers
            .or_else(|| self.storage.numbers(value.stored?, MAX_SCALES))
    }

    fn zero_point(&mut self, name: &str, dtype: Dtype) -> i64 {
        if name.is_empty() {
            return 0;
        }
        let numbers = self.all_numbers(name).unwrap_or_default();
        let Some(&first) = numbers.first() else {
            self.notes
                .add("took a zero point that is computed at run time to be the middle of its type");
            return middle(dtype);
        };
        if numbers.iter().any(|&other| other != first) {
            self.notes
                .add("gave every channel the first channel's zero point");
        }
        first as i64
    }

    fn is_arbitrary(&self, scale: &str) -> bool {
        // The shift drops the sign and the 11 bits of the exponent, and leaves the mantissa.
        !scale.is_empty()
            && !self
                .all_numbers(scale)
                .is_some_and(|scales| scales.iter().copied().all(is_power_of_two))
    }

    fn quantize<'c>(
        &mut self,
        case: &'c mut Case,
        x: Quantized,
        w: Quantized,
    ) -> Parsed<&'c mut Quantization> {
        case.dtype = self.dtype(x.zero_point).or_else(|_| self.dtype(x.values))?;
        let weights = self.dtype(w.values)?;
        let scales = self.value(w.scale).shape.unwrap_or_default();
        Ok(case.quantization.insert(Quantization {
            weights,
            x_zero_point: self.zero_point(x.zero_point, case.dtype),
            w_zero_point: self.zero_point(w.zero_point, weights),
            per_channel: scales.iter().any(|&size| size > 1),
            arbitrary_scales: self.is_arbitrary(x.scale) || self.is_arbitrary(w.scale),
            ..Quantization::default()
        }))
    }

    fn requantize(&mut self, case: &mut Case, y: &str, scale: &str, zero_point: &str) {
        let result = result_of(self.value(y).element_type).unwrap_or(QuantizedResult::F32);
        if let Some(quantization) = &mut case.quantization {
            quantization.result = result;
            quantization.arbitrary_scales |= self.is_arbitrary(scale);
            if let Some(dtype) = result.byte_type() {
                quantization.y_zero_point = self.zero_point(zero_point, dtype);
            }
        }
    }
}
