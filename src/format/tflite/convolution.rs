//! One convolution operator as a case.

use super::schema::{Graph, INT32, Operator, Tensor};
use crate::base::shell;
use crate::case::quantization::{W_SCALE, X_SCALE, Y_SCALE};
use crate::case::{
    AutoPad, Case, Dtype, Op, OwnWeights, Pattern, PostOp, Quantization, QuantizedResult,
};
use crate::format::cut::Cut;
use crate::format::layer::Layer;
use crate::format::onnx::Sizes;
use crate::format::{Parsed, is_power_of_two};
use std::collections::HashMap;
use std::path::Path;

/// How an operator keeps its weights, and the fields of its options, from depth to width.
pub struct Kind {
    pub name: &'static str,
    op: Op,
    /// The stored axis for each of a case's weights.
    axes: &'static [usize],
    strides: &'static [u16],
    dilations: &'static [u16],
    activation: u16,
}

#[rustfmt::skip]
pub const KINDS: [Kind; 5] = [
    Kind { name: "CONV_2D", op: Op::Conv, axes: &[0, 3, 1, 2], strides: &[2, 1], dilations: &[5, 4], activation: 3 },
    Kind { name: "DEPTHWISE_CONV_2D", op: Op::Conv, axes: &[3, 0, 1, 2], strides: &[2, 1], dilations: &[6, 5], activation: 4 },
    Kind { name: "TRANSPOSE_CONV", op: Op::Transposed, axes: &[3, 0, 1, 2], strides: &[2, 1], dilations: &[], activation: 3 },
    Kind { name: "CONV_3D", op: Op::Conv, axes: &[4, 3, 0, 1, 2], strides: &[1, 3, 2], dilations: &[5, 7, 6], activation: 4 },
    Kind { name: "CONV_3D_TRANSPOSE", op: Op::Transposed, axes: &[4, 3, 0, 1, 2], strides: &[1, 3, 2], dilations: &[5, 7, 6], activation: 4 },
];

pub struct Reader<'a> {
    pub graph: &'a Graph<'a>,
    /// The input of the DEQUANTIZE that gives each tensor.
    pub narrow_forms: HashMap<i64, i64>,
    pub contents: &'a [u8],
    pub file: Option<&'a Path>,
    pub wants_own_weights: bool,
}

struct Operands<'a> {
    x: Tensor<'a>,
    w: Tensor<'a>,
    /// The weights as the file has them, which may be in a narrower type.
    stored_w: Tensor<'a>,
    bias: Option<Tensor<'a>>,
    y: Tensor<'a>,
}

/// With the channels second. What the file records for an open size is only a placeholder.
fn shape_of(tensor: &Tensor, sizes: &mut Sizes) -> Parsed<Vec<i64>> {
    let mut shape = tensor.shape.clone();
    if tensor.signature.iter().skip(1).any(|&size| size < 0) {
        let setting = shell::quote(&format!("{}=SHAPE", tensor.name));
        shape = sizes.take(&tensor.name).ok_or(format!(
            "the model leaves the shape {:?} open; convert it with a fixed input size, or give --size {setting}",
            tensor.signature
        ))?;
    }
    if shape.len() > 2 {
        shape[1..].rotate_right(1);
    }
    Ok(shape)
}

/// LiteRT pads as the forward convolution of this output would.
fn pad_transposed(case: &mut Case, output: &[i64], is_same: bool) -> Parsed<()> {
    if output.len() != case.rank() + 2 {
        return Err(format!("its output has the shape {output:?}"));
    }
    for (axis, &size) in case.axes.iter_mut().zip(&output[2..]) {
        let covered = (size - 1) / axis.stride * axis.stride + axis.span();
        axis.pad_lower = if is_same {
            (covered - size).max(0) / 2
        } else {
            0
        };
        let excess = axis.output(Op::Transposed) - size;
        (axis.pad_upper, axis.output_padding) = (excess.max(0), (-excess).max(0));
    }
    let is_automatic = |axis: &crate::case::Axis| {
        axis.automatic_padding(Op::Transposed, AutoPad::SameUpper)
            == Some((axis.pad_lower, axis.pad_upper))
    };
    if is_same && case.axes.iter().all(is_automatic) {
        case.auto_pad = AutoPad::SameUpper;
    }
    Ok(())
}

fn add_activation(code: i8, cut: &mut Cut) -> Parsed<()> {
    let (post_op, bounds) = match code {
        0 => return Ok(()),
        1 => (PostOp::Relu, None),
        2 => (PostOp::Clip, Some(vec![-1.0, 1.0])),
        3 => (PostOp::Clip, Some(vec![0.0, 6.0])),
        // LiteRT's own kernels ignore the others, and its delegates differ.
        _ => {
            return Err(format!(
                "it has the fused activation {code}, whose effect is undefined"
            ));
        }
    };
    cut.case.post_ops.push(post_op);
    if bounds.is_some() {
        cut.keep(post_op.name(), bounds);
    }
    Ok(())
}

fn quantize(kind: &Kind, Operands { x, w, y, .. }: &Operands, cut: &mut Cut) -> Parsed<()> {
    let filters = kind.axes[usize::from(kind.op == Op::Transposed)];
    let per_channel = w.scales.len() > 1;
    if x.scales.len() != 1
        || y.scales.len() != 1
        || w.scales.is_empty()
        || per_channel && w.scaled_axis != filters as i32
    {
        return Err("it needs one scale for each tensor, or for each filter".into());
    }
    if w.zero_points.iter().any(|&other| other != w.zero_points[0]) {
        return Err("its filters have different zero points".into());
    }
    let zero_point = |tensor: &Tensor| tensor.zero_points.first().copied().unwrap_or(0);
    let mut scales = x.scales.iter().chain(&w.scales).chain(&y.scales);
    cut.case.quantization = Some(Quantization {
        weights: w.dtype().unwrap_or(Dtype::I8),
        result: if y.dtype() == Some(Dtype::U8) {
            QuantizedResult::U8
        } else {
            QuantizedResult::I8
        },
        x_zero_point: zero_point(x),
        w_zero_point: zero_point(w),
        y_zero_point: zero_point(y),
        per_channel,
        arbitrary_scales: !scales.all(|&scale| is_power_of_two(scale.into())),
        ..Quantization::default()
    });
    for (name, tensor) in [(X_SCALE, x), (W_SCALE, w), (Y_SCALE, y)] {
        let is_usable = tensor
            .scales
            .iter()
            .all(|scale| scale.is_normal() && *scale > 0.0);
        cut.keep(name, is_usable.then(|| tensor.scales.clone()));
    }
    Ok(())
}

fn bias_values(bias: &Tensor, channels: usize) -> Option<Vec<f32>> {
    match bias.dtype() {
        None if bias.element_type == INT32 => {
            let words = bias.bytes.as_chunks().0.get(..channels)?.iter();
            Some(words.map(|&word| i32::from_le_bytes(word) as f32).collect())
        }
        Some(dtype @ (Dtype::F32 | Dtype::F16)) => {
            Some(dtype.decode(bias.bytes.get(..channels * dtype.bytes() as usize)?))
        }
        _ => None,
    }
}

impl<'a> Reader<'a> {
    /// The outer error is a fault of the file. The inner one says why no case can stand for the layer.
    pub fn layer(
        &self,
        kind: &Kind,
        operator: &Operator,
        sizes: &mut Sizes,
    ) -> Parsed<Parsed<Cut<'a>>> {
        // A transposed operator has its output's shape first, and its input third.
        let [x, w, bias] = if kind.op == Op::Conv {
            [0, 1, 2]
        } else {
            [2, 1, 3]
        }
        .map(|position| operator.inputs.get(position).copied().unwrap_or(-1));
        let stored = |index| {
            self.graph
                .tensor(*self.narrow_forms.get(&index).unwrap_or(&index))
        };
        let operands = Operands {
            x: self.graph.tensor(x)?,
            w: self.graph.tensor(w)?,
            stored_w: stored(w)?,
            bias: (bias >= 0).then(|| stored(bias)).transpose()?,
            y: self.graph.tensor(operator.output)?,
        };
        let options = operator.options.ok_or("it has no options")?;
        let values = |fields: &[u16], default: i32| -> Parsed<Vec<i64>> {
            fields
                .iter()
                .map(|&field| Ok(options.number(field, default)?.into()))
                .collect()
        };
        let x = shape_of(&operands.x, sizes)?;
        if [x.len(), operands.w.shape.len()] != [kind.axes.len(); 2] {
            return Err(format!(
                "its input and its weights need {} axes",
                kind.axes.len()
            ));
        }
        let w: Vec<i64> = kind
            .axes
            .iter()
            .map(|&axis| operands.w.shape[axis])
            .collect();
        let layer = Layer {
            op: kind.op,
            groups: if kind.op == Op::Conv {
                x[1] / w[1].max(1)
            } else {
                1
            },
            stride: values(kind.strides, 0)?,
            dilation: values(kind.dilations, 1)?,
            x,
            w,
            ..Layer::default()
        };
        let mut case = layer.case()?;
        let is_same = options.number(0, 0i8)? == 0;
        if kind.op == Op::Transposed {
            pad_transposed(&mut case, &shape_of(&operands.y, sizes)?, is_same)?;
        } else if is_same {
            case.auto_pad = AutoPad::SameUpper;
            case.apply_auto_pad();
        }
        case.validate()?;
        let activation = options.number(kind.activation, 0)?;
        Ok(self.complete(kind, &operands, activation, case))
    }

    /// Adds the types, the bias, the activation and the weights to an operator's geometry.
    fn complete(
        &self,
        kind: &Kind,
        operands: &Operands,
        activation: i8,
        case: Case,
    ) -> Parsed<Cut<'a>> {
        let Operands {
            x,
            w,
            stored_w,
            bias,
            y,
        } = operands;
        // No target hands back a LiteRT model's inner values, to compare with the case's.
        let mut cut = Cut {
            is_exact: false,
            ..Cut::new(case)
        };
        if x.signature.first() == Some(&-1) {
            cut.notes
                .push(format!("took the open batch to be {}", cut.case.batch));
        }
        match [x, w, y].map(Tensor::dtype) {
            [Some(Dtype::F32), Some(Dtype::I8 | Dtype::U8), _] => {
                return Err("it has 8-bit weights and quantises its float input as it runs".into());
            }
            [Some(x), Some(w), Some(y)]
                if x == y && (x == w || x.is_integer() && w.is_integer()) =>
            {
                cut.case.dtype = x
            }
            _ => {
                let types = [x, w, y].map(|tensor| tensor.element_type);
                return Err(format!(
                    "its input, weights and output have the LiteRT types {types:?}"
                ));
            }
        }
        if cut.case.dtype.is_integer() {
            quantize(kind, operands, &mut cut)?;
        }
        if let Some(bias) = bias {
            cut.case.bias = true;
            cut.keep("bias", bias_values(bias, cut.case.y_shape()[1]));
        }
        add_activation(activation, &mut cut)?;
        cut.case.validate()?;
        if self.wants_own_weights {
            match self.own_weights(kind, stored_w, w) {
                Ok(weights) => {
                    cut.case.own_weights = Some(weights);
                    cut.case.data.pattern = Pattern::Reals;
                }
                Err(cause) => cut.departs(format!("drew its weights, since {cause}")),
            }
        }
        Ok(cut)
    }

    fn own_weights(&self, kind: &Kind, stored: &Tensor, used: &Tensor) -> Parsed<OwnWeights> {
        let file = self.file.ok_or("the model is no file of its own")?;
        let shape: Vec<usize> = used.shape.iter().map(|&size| size as usize).collect();
        let fits = |dtype: &Dtype| {
            let is_whole =
                stored.bytes.len() == shape.iter().product::<usize>() * dtype.bytes() as usize;
            is_whole && (*dtype == Dtype::F16 || stored.element_type == used.element_type)
        };
        let dtype = stored
            .dtype()
            .filter(fits)
            .ok_or("the model does not store them as it uses them")?;
        let offset = stored.bytes.as_ptr().addr() - self.contents.as_ptr().addr();
        let mut weights = OwnWeights::new(file.into(), offset as u64, dtype, shape)?;
        weights.axes = kind.axes.to_vec();
        Ok(weights)
    }
}
