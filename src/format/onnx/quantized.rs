//! The three ways in which ONNX says that a convolution is quantised.

use super::Reader;
use super::proto::{Node, element};
use crate::case::quantization::{BIAS_SCALE, W_SCALE, X_SCALE, Y_SCALE, middle};
use crate::case::stages::Extent;
use crate::case::{Dtype, Op, Quantization, QuantizedResult};
use crate::format::cut::Cut;
use crate::format::model::End;
use crate::format::{Parsed, is_power_of_two};

/// Quantisers compute a bias's scale from the other two, each with its own rounding.
const SAME_SCALE: f32 = 1e-4;

/// The names of an integer tensor, its scale and its zero point. Those that it lacks are empty.
#[derive(Clone, Copy)]
struct Quantized<'a> {
    values: &'a str,
    scale: &'a str,
    zero_point: &'a str,
    /// Along which its scales run, if it has several. `None` if they come in blocks.
    axis: Option<i64>,
}

impl<'a> Quantized<'a> {
    /// From three inputs in a row of a QLinearConv, whose weights have a scale for each filter.
    fn at(node: &'a Node, first: usize) -> Self {
        Self {
            values: node.input(first),
            scale: node.input(first + 1),
            zero_point: node.input(first + 2),
            axis: Some(0),
        }
    }

    /// From a QuantizeLinear or a DequantizeLinear, in a layer with this many spatial axes.
    fn of(node: &'a Node, values: &'a str, rank: usize) -> Self {
        let axis = node.integer("axis").unwrap_or(1);
        let is_blocked = node.integer("block_size").unwrap_or(0) > 0;
        Self {
            values,
            axis: (!is_blocked).then_some(axis.rem_euclid(rank as i64 + 2)),
            ..Self::at(node, 0)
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

fn settings<'c>(cut: &'c mut Cut) -> &'c mut Quantization {
    cut.case.quantization.get_or_insert_default()
}

impl<'a> Reader<'a, '_> {
    /// Returns the name of the weights, or `None` if the layer is a float one.
    pub(super) fn quantized_form(
        &self,
        node: &'a Node,
        cut: &mut Cut<'a>,
    ) -> Parsed<Option<&'a str>> {
        let rank = cut.case.rank();
        let dequantized = |input: usize| {
            let node = self.producer(node.input(input), "DequantizeLinear")?;
            result_of(self.value(node.input(0)).element_type)?;
            Some(Quantized::of(node, node.input(0), rank))
        };
        let w = match (node.operator.as_str(), dequantized(0).zip(dequantized(1))) {
            ("QLinearConv", _) => self.operator_form(node, cut)?,
            ("ConvInteger", _) => self.integer_form(node, cut)?,
            (_, Some((x, w))) => self.dequantized_form(node, x, w, cut)?,
            (_, None) => return Ok(None),
        };
        Ok(Some(w.values))
    }

    fn operator_form(&self, node: &'a Node, cut: &mut Cut<'a>) -> Parsed<Quantized<'a>> {
        let w = Quantized::at(node, 3);
        self.quantize(cut, Quantized::at(node, 0), w)?;
        let y = Quantized {
            values: node.output(),
            ..Quantized::at(node, 5)
        };
        self.requantize(cut, y);
        cut.case.bias = !node.input(8).is_empty();
        if cut.case.bias {
            cut.keep("bias", self.numbers(node.input(8)));
        }
        Ok(w)
    }

    fn dequantized_form(
        &self,
        node: &'a Node,
        x: Quantized<'a>,
        w: Quantized<'a>,
        cut: &mut Cut<'a>,
    ) -> Parsed<Quantized<'a>> {
        self.quantize(cut, x, w)?;
        cut.values.extend([0, 1, 2].map(|input| node.input(input)));
        let is_shared = self.has_second_reader(x.values);
        let quantization = settings(cut);
        quantization.qdq = true;
        quantization.shared_x = quantization.float_ends && is_shared;
        quantization.result = QuantizedResult::F32;

        let (mut bias, mut last) = (node.input(2), node.output());
        // Some quantisers leave the bias in an Add of its own.
        if let Some(add) = self.uses.only_reader(last, "Add")
            && bias.is_empty()
            && self.extent(add.input(1), &cut.case.y_shape()) == Some(Extent::Channel)
        {
            (bias, last) = (add.input(1), add.output());
            cut.values.push(last);
        }
        if !bias.is_empty() {
            self.add_bias(bias, cut);
        }
        let last = self.add_post_ops(last, cut);
        match self.uses.only_reader(last, "QuantizeLinear") {
            Some(node) if result_of(self.value(node.output()).element_type).is_some() => {
                cut.values.push(node.output());
                self.requantize(cut, Quantized::of(node, node.output(), cut.case.rank()));
            }
            _ => cut.ends.results.push(End::new(last)),
        }
        Ok(w)
    }

    /// Dynamic quantisation follows the node with an optional bias, a cast and the scales.
    fn integer_form(&self, node: &'a Node, cut: &mut Cut<'a>) -> Parsed<Quantized<'a>> {
        let [x, w] = [0, 1].map(|input| Quantized {
            scale: "",
            zero_point: node.input(input + 2),
            ..Quantized::at(node, input)
        });
        self.quantize(cut, x, w)?;
        cut.is_exact = false;
        let mut last = node.output();
        if let Some(add) = self.uses.only_reader(last, "Add") {
            cut.case.bias = true;
            last = add.output();
        }
        let cast = self.uses.only_reader(last, "Cast");
        match cast.and_then(|cast| self.uses.only_reader(cast.output(), "Mul")) {
            Some(scaling) => {
                settings(cut).result = QuantizedResult::F32;
                settings(cut).arbitrary_scales = true;
                cut.departs("drew its scales, which the model computes".into());
                cut.values
                    .extend([last, scaling.input(0), scaling.output()]);
                self.add_post_ops(scaling.output(), cut);
            }
            None => settings(cut).float_ends = false,
        }
        Ok(w)
    }

    /// Whether more than one node reads what these integers stand for.
    fn has_second_reader(&self, integers: &str) -> bool {
        match self.uses.readers(integers) {
            [only] => self.uses.readers(only.output()).len() > 1,
            several => several.len() > 1,
        }
    }

    /// A case's bias is an integer, so a float one is rounded to the units of the sums.
    fn add_bias(&self, name: &'a str, cut: &mut Cut<'a>) {
        cut.case.bias = true;
        let scales = [X_SCALE, W_SCALE].map(|scale| cut.constants.get(scale).cloned());
        let [Some(x_scale), Some(w_scale)] = scales else {
            return cut.keep("bias", None);
        };
        let unit = |channel: usize| x_scale.at(0) * w_scale.at(channel);
        let Some(node) = self.producer(name, "DequantizeLinear") else {
            let in_units = |(channel, real): (usize, f32)| (real / unit(channel)).round();
            let reals = self.numbers(name);
            let rounded = reals.map(|it| it.into_iter().enumerate().map(in_units).collect());
            cut.keep("bias", rounded);
            return cut.departs("rounded its float bias to an integer one".into());
        };
        cut.keep("bias", self.numbers(node.input(0)));
        let scales = self.numbers(node.input(1));
        let differs =
            |(channel, scale): (usize, &f32)| (scale / unit(channel) - 1.0).abs() > SAME_SCALE;
        if scales.iter().flatten().enumerate().any(differs) {
            settings(cut).bias_scale = true;
            cut.keep(BIAS_SCALE, scales);
        }
    }

    fn zero_point(&self, cut: &mut Cut, name: &str, dtype: Dtype) -> i64 {
        if name.is_empty() {
            return 0;
        }
        let Some(numbers) = self.numbers(name) else {
            cut.departs("took a zero point that the model computes to be its type's middle".into());
            return middle(dtype);
        };
        if numbers.iter().any(|&other| other != numbers[0]) {
            cut.departs("gave every channel the first channel's zero point".into());
        }
        numbers[0] as i64
    }

    /// Returns whether it has one for each channel, which a case can only have along `axis`.
    fn add_scale(&self, cut: &mut Cut, name: &str, of: Quantized, axis: Option<i64>) -> bool {
        if of.scale.is_empty() {
            return false;
        }
        let mut scales = self.numbers(of.scale);
        let is_arbitrary = |it: &Vec<f32>| !it.iter().all(|&it| is_power_of_two(it.into()));
        settings(cut).arbitrary_scales |= scales.as_ref().is_none_or(is_arbitrary);
        let shape = self.value(of.scale).shape.unwrap_or_default();
        let mut has_several = shape.iter().any(|&size| size > 1);
        if has_several && (axis.is_none() || of.axis != axis) {
            cut.departs(format!(
                "has one {name}, where the model's runs along another axis"
            ));
            has_several = false;
            scales = scales.map(|scales| scales[..1].to_vec());
        }
        let is_usable = |it: &Vec<f32>| it.iter().all(|&it| it.is_normal() && it > 0.0);
        cut.keep(name, scales.filter(is_usable));
        has_several
    }

    /// Where the real numbers are that `integers` stand for, or else the integers themselves.
    fn end(cut: &Cut, integers: &str, reals: Option<&str>, scale: &str, zero_point: i64) -> End {
        match reals.zip(cut.constants.get(scale)) {
            Some((reals, scale)) => End {
                value: reals.into(),
                steps: Some((scale.at(0), zero_point)),
            },
            None => End::new(integers),
        }
    }

    fn quantize(&self, cut: &mut Cut<'a>, x: Quantized<'a>, w: Quantized) -> Parsed<()> {
        let dtype = self.dtype(x.zero_point).or_else(|_| self.dtype(x.values))?;
        cut.case.dtype = dtype;
        let weights = self.dtype(w.values)?;
        let x_zero_point = self.zero_point(cut, x.zero_point, dtype);
        cut.case.quantization = Some(Quantization {
            weights,
            x_zero_point,
            w_zero_point: self.zero_point(cut, w.zero_point, weights),
            // Otherwise the integers are the model's own input.
            float_ends: self.known.producer(x.values).is_some(),
            ..Quantization::default()
        });
        self.add_scale(cut, X_SCALE, x, None);
        let filters = i64::from(cut.case.op == Op::Transposed);
        settings(cut).per_channel = self.add_scale(cut, W_SCALE, w, Some(filters));
        let reals = self.producer(x.values, "QuantizeLinear");
        cut.values.extend(reals.map(Node::output));
        let reals = reals.map(|node| node.input(0));
        let end = Self::end(cut, x.values, reals, X_SCALE, x_zero_point);
        cut.ends.operands.insert("x".into(), end);
        Ok(())
    }

    fn requantize(&self, cut: &mut Cut<'a>, y: Quantized<'a>) {
        let result = result_of(self.value(y.values).element_type).unwrap_or(QuantizedResult::U8);
        let dtype = result.byte_type().unwrap_or(Dtype::U8);
        let y_zero_point = self.zero_point(cut, y.zero_point, dtype);
        let Quantization {
            qdq, float_ends, ..
        } = *settings(cut);
        let y_per_channel = self.add_scale(cut, Y_SCALE, y, qdq.then_some(1));
        cut.is_exact &= !y_per_channel;
        *settings(cut) = Quantization {
            result,
            y_zero_point,
            y_per_channel,
            shared_y: qdq && float_ends && self.has_second_reader(y.values),
            ..*settings(cut)
        };
        let mut readers = self.uses.readers(y.values).iter();
        let reals = readers.find(|node| node.operator == "DequantizeLinear");
        let reals = reals.map(|node| node.output());
        cut.values.extend(reals);
        let end = Self::end(cut, y.values, reals, Y_SCALE, y_zero_point);
        cut.ends.results.push(end);
    }
}
