//! The shapes that ONNX's common operators give. Small integer tensors are computed too, since
//! models work out their sizes with them.

use super::proto::{MAX_NUMBER, Node, Tensor, element};

/// The most elements of a tensor that is computed.
pub const MAX_COMPUTED: usize = 32;
const MAX_AXES: usize = 16;
/// In place of an input's position, for a list that is only ever an attribute.
const NO_INPUT: usize = usize::MAX;

/// Those whose first output has the shape of their first input.
const ELEMENTWISE: &str = "Abs Acos Asin Atan BatchNormalization BiasGelu Cast CastLike Ceil Celu Clip Cos Cosh \
    CumSum DequantizeLinear Dropout DynamicQuantizeLinear Elu Erf Exp FastGelu Floor Gelu GroupNormalization \
    HardSigmoid HardSwish Identity InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Log LogSoftmax \
    LpNormalization Mish Neg Not PRelu QLinearLeakyRelu QLinearSigmoid QuantizeLinear QuickGelu RMSNormalization Reciprocal Relu Round ScatterElements \
    ScatterND Selu Sigmoid Sign Sin Sinh SkipLayerNormalization Softmax Softplus Softsign Sqrt Swish Tan Tanh Trilu";
const BROADCASTING: &str = "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor";

/// What is known of a tensor.
#[derive(Clone, Default)]
pub struct Value<'a> {
    pub element_type: i32,
    pub shape: Option<Vec<i64>>,
    pub numbers: Option<Vec<f64>>,
    pub stored: Option<&'a Tensor>,
}

impl Value<'_> {
    pub fn integers(&self) -> Option<Vec<i64>> {
        let integer = |&number: &f64| (number as i64).clamp(-MAX_NUMBER, MAX_NUMBER);
        Some(self.numbers.as_ref()?.iter().map(integer).collect())
    }
}

pub fn is_sane(shape: &[i64]) -> bool {
    shape.len() <= MAX_AXES && shape.iter().all(|size| (0..=MAX_NUMBER).contains(size))
}

fn product(sizes: &[i64]) -> i64 {
    sizes.iter().copied().fold(1, i64::saturating_mul)
}

/// An axis or an index, which counts from the end if it is negative.
fn position(index: i64, length: usize) -> Option<usize> {
    let index = if index < 0 {
        index + length as i64
    } else {
        index
    };
    usize::try_from(index).ok().filter(|&index| index < length)
}

fn broadcast(one: &[i64], other: &[i64]) -> Vec<i64> {
    let size =
        |shape: &[i64], from_end: usize| shape.iter().rev().nth(from_end).copied().unwrap_or(1);
    let joint = |from_end| match (size(one, from_end), size(other, from_end)) {
        (1, size) | (size, 1) => size,
        (one, other) => one.max(other),
    };
    (0..one.len().max(other.len())).rev().map(joint).collect()
}

/// The indices that a slice takes along one axis.
#[derive(Clone, Copy)]
struct Slice {
    first: i64,
    count: i64,
    step: i64,
}

fn slice_along(size: i64, start: i64, end: i64, step: i64) -> Option<Slice> {
    let absolute = |index: i64| if index < 0 { index + size } else { index };
    let (least, most) = if step > 0 { (0, size) } else { (-1, size - 1) };
    let first = absolute(start).max(0).min(most);
    let end = absolute(end).clamp(least, most);
    let count = (end - first + step - step.signum()).checked_div(step)?;
    Some(Slice {
        first,
        count: count.max(0),
        step,
    })
}

/// A node with what is known of its inputs.
pub struct Call<'a> {
    pub node: &'a Node,
    pub inputs: Vec<Value<'a>>,
}

impl Call<'_> {
    fn shape(&self, input: usize) -> Option<Vec<i64>> {
        self.inputs.get(input)?.shape.clone()
    }

    fn numbers(&self, input: usize) -> Option<Vec<f64>> {
        self.inputs.get(input)?.numbers.clone()
    }

    /// A list that early versions of the operator take as an attribute, and later ones as an input.
    pub fn list(&self, attribute: &str, input: usize) -> Option<Vec<i64>> {
        self.node
            .integers(attribute)
            .or_else(|| self.inputs.get(input)?.integers())
    }

    /// The axes that are listed, or `all` if the list is absent.
    fn axes(&self, input: usize, rank: usize, all: Vec<usize>) -> Option<Vec<usize>> {
        if self.node.attribute("axes").is_none() && self.node.input(input).is_empty() {
            return Some(all);
        }
        self.list("axes", input)?
            .into_iter()
            .map(|axis| position(axis, rank))
            .collect()
    }

    fn axis(&self, default: i64, rank: usize) -> Option<usize> {
        position(self.node.integer("axis").unwrap_or(default), rank)
    }

    pub fn element_type(&self) -> i32 {
        let of_input = |input: usize| self.inputs.get(input).map_or(0, |value| value.element_type);
        match self.node.operator.as_str() {
            "Cast" => self.node.integer("to").unwrap_or(0) as i32,
            "Shape" | "Size" | "NonZero" | "ArgMax" => element::I64,
            "ConvInteger" | "MatMulInteger" => element::I32,
            "Equal" | "Greater" | "Less" => element::BOOL,
            "QuantizeLinear" if !self.node.input(2).is_empty() => of_input(2),
            "QuantizeLinear" => self
                .node
                .integer("output_dtype")
                .map_or(element::U8, |code| code as i32),
            "DynamicQuantizeLinear" => element::U8,
            "QLinearConv" => of_input(7),
            "DequantizeLinear" | "CastLike" | "Where" => of_input(1),
            _ => of_input(0),
        }
    }

    /// That of the output at this position.
    pub fn output_shape(&self, output: usize) -> Option<Vec<i64>> {
        let operator = self.node.operator.as_str();
        let is_among = |names: &str| names.split(' ').any(|name| name == operator);
        let shape = match operator {
            "Split" => self.split(output)?,
            "DynamicQuantizeLinear" if output > 0 => Vec::new(),
            _ if output > 0 => return None,
            _ if is_among(ELEMENTWISE) => self.shape(0)?,
            _ if is_among(BROADCASTING) => self.broadcast_of(0..self.inputs.len())?,
            "QLinearAdd" | "QLinearMul" => self.broadcast_of([0, 3].into_iter())?,
            "Expand" => broadcast(&self.shape(0)?, &self.list("shape", 1)?),
            "ConstantOfShape" => self.list("shape", 0)?,
            "Shape" => vec![self.output_numbers()?.len() as i64],
            "MaxPool" | "AveragePool" | "LpPool" => self.pool()?,
            "GlobalAveragePool" | "GlobalMaxPool" => self.reduced(|axis| axis >= 2, true)?,
            "Pad" => self.pad()?,
            "Resize" | "Upsample" => self.resize()?,
            "DepthToSpace" | "SpaceToDepth" => self.rearranged_blocks()?,
            "Concat" => self.concat()?,
            "Slice" => self.slice()?.into_iter().map(|slice| slice.count).collect(),
            "Gather" => self.gather()?,
            "Transpose" => self.transpose()?,
            "Reshape" => self.reshape()?,
            "Flatten" => self.flatten()?,
            "Squeeze" => self.squeeze()?,
            "Unsqueeze" => self.unsqueeze()?,
            "MatMul" | "MatMulInteger" => self.matrix_product()?,
            "Gemm" => self.gemm()?,
            "Range" => self.range()?,
            "STFT" => self.spectrogram()?,
            "LSTM" | "GRU" | "RNN" | "DynamicQuantizeLSTM" => self.recurrence()?,
            _ if operator.starts_with("Reduce") => self.reduce()?,
            _ => return None,
        };
        is_sane(&shape).then_some(shape)
    }

    /// Those of the first output, if it is a short list that follows from shapes and constants.
    pub fn output_numbers(&self) -> Option<Vec<f64>> {
        let is_integer = matches!(self.element_type(), element::I32 | element::I64);
        let whole = |number: f64| if is_integer { number.trunc() } else { number };
        let numbers: Vec<f64> = match self.node.operator.as_str() {
            "Shape" => {
                let shape = self.shape(0)?;
                let start = self.node.integer("start").unwrap_or(0);
                let end = self.node.integer("end").unwrap_or(MAX_NUMBER);
                let Slice { first, count, .. } = slice_along(shape.len() as i64, start, end, 1)?;
                let sizes = shape.into_iter().skip(first as usize).take(count as usize);
                sizes.map(|size| size as f64).collect()
            }
            "Identity" | "Cast" | "Squeeze" | "Unsqueeze" | "Reshape" => self.numbers(0)?,
            "Floor" => self.numbers(0)?.into_iter().map(f64::floor).collect(),
            "Ceil" => self.numbers(0)?.into_iter().map(f64::ceil).collect(),
            "Add" => self.elementwise(|one, other| one + other)?,
            "Sub" => self.elementwise(|one, other| one - other)?,
            "Mul" => self.elementwise(|one, other| one * other)?,
            "Div" => self.elementwise(|one, other| one / other)?,
            "ConstantOfShape" | "Transpose" => return None,
            _ if self.shape(0)?.len() != 1 => return None,
            "Concat" => (0..self.inputs.len())
                .map(|input| self.numbers(input))
                .collect::<Option<Vec<_>>>()?
                .concat(),
            "Gather" => self.picked(self.inputs.get(1)?.integers()?)?,
            "Slice" => {
                let Slice { first, count, step } = *self.slice()?.first()?;
                let indices =
                    (0..count.min(MAX_COMPUTED as i64 + 1)).map(|index| first + index * step);
                self.picked(indices.collect())?
            }
            _ => return None,
        };
        (numbers.len() <= MAX_COMPUTED).then(|| numbers.into_iter().map(whole).collect())
    }

    fn picked(&self, indices: Vec<i64>) -> Option<Vec<f64>> {
        let numbers = self.numbers(0)?;
        let pick = |index| Some(numbers[position(index, numbers.len())?]);
        indices.into_iter().map(pick).collect()
    }

    fn elementwise(&self, combine: fn(f64, f64) -> f64) -> Option<Vec<f64>> {
        let (one, other) = (self.numbers(0)?, self.numbers(1)?);
        let pairs = one.iter().cycle().zip(other.iter().cycle());
        let results = pairs.map(|(&one, &other)| combine(one, other));
        Some(results.take(one.len().max(other.len())).collect())
    }

    fn broadcast_of(&self, mut inputs: impl Iterator<Item = usize>) -> Option<Vec<i64>> {
        inputs.try_fold(Vec::new(), |shape, input| {
            Some(broadcast(&shape, &self.shape(input)?))
        })
    }

    fn pool(&self) -> Option<Vec<i64>> {
        let mut shape = self.shape(0)?;
        let kernel = self.node.integers("kernel_shape")?;
        let value = |name: &str, index: usize| self.node.integers(name)?.get(index).copied();
        let auto_pad = self.node.text("auto_pad").unwrap_or_default();
        for (axis, size) in shape.iter_mut().skip(2).enumerate() {
            let stride = value("strides", axis).unwrap_or(1).max(1);
            let span = (kernel.get(axis)? - 1) * value("dilations", axis).unwrap_or(1) + 1;
            let lower = value("pads", axis).unwrap_or(0);
            let upper = value("pads", axis + kernel.len()).unwrap_or(0);
            let room = *size + lower + upper - span;
            *size = if auto_pad.starts_with("SAME") {
                (*size + stride - 1) / stride
            } else if self.node.integer("ceil_mode") == Some(1) {
                // A window may not start in the padding at the end.
                ((room + stride - 1) / stride + 1).min((*size + lower + stride - 1) / stride)
            } else {
                room / stride + 1
            };
        }
        Some(shape)
    }

    /// What a Pad adds before and after each axis.
    pub fn pads(&self) -> Option<Vec<(i64, i64)>> {
        let rank = self.shape(0)?.len();
        let axes = self.axes(3, rank, (0..rank).collect())?;
        let amounts = self.list("pads", 1)?;
        let mut pads = vec![(0, 0); rank];
        for (index, &axis) in axes.iter().enumerate() {
            pads[axis] = (*amounts.get(index)?, *amounts.get(index + axes.len())?);
        }
        Some(pads)
    }

    fn pad(&self) -> Option<Vec<i64>> {
        let pairs = self.shape(0)?.into_iter().zip(self.pads()?);
        Some(
            pairs
                .map(|(size, (lower, upper))| size + lower + upper)
                .collect(),
        )
    }

    fn resize(&self) -> Option<Vec<i64>> {
        let mut shape = self.shape(0)?;
        let axes = self.axes(NO_INPUT, shape.len(), (0..shape.len()).collect())?;
        if !self.node.input(3).is_empty() {
            for (axis, size) in axes.into_iter().zip(self.list("sizes", 3)?) {
                shape[axis] = size;
            }
            return Some(shape);
        }
        let scales = self.numbers(if self.inputs.len() == 2 { 1 } else { 2 })?;
        for (axis, scale) in axes.into_iter().zip(scales) {
            shape[axis] = (shape[axis] as f32 * scale as f32) as i64;
        }
        Some(shape)
    }

    fn rearranged_blocks(&self) -> Option<Vec<i64>> {
        let [batch, channels, height, width] = self.shape(0)?[..] else {
            return None;
        };
        let block = self.node.integer("blocksize").filter(|&block| block > 0)?;
        Some(if self.node.operator == "DepthToSpace" {
            vec![
                batch,
                channels / (block * block),
                height * block,
                width * block,
            ]
        } else {
            vec![
                batch,
                channels.saturating_mul(block * block),
                height / block,
                width / block,
            ]
        })
    }

    fn concat(&self) -> Option<Vec<i64>> {
        let mut shape = self.shape(0)?;
        let axis = self.axis(0, shape.len())?;
        for input in 1..self.inputs.len() {
            shape[axis] += self.shape(input)?.get(axis)?;
        }
        Some(shape)
    }

    fn split(&self, output: usize) -> Option<Vec<i64>> {
        let mut shape = self.shape(0)?;
        let axis = self.axis(0, shape.len())?;
        shape[axis] = if self.node.attribute("split").is_some() || !self.node.input(1).is_empty() {
            *self.list("split", 1)?.get(output)?
        } else {
            let parts = self.node.outputs.len() as i64;
            let each = (shape[axis] + parts - 1) / parts;
            each.min(shape[axis] - each * output as i64)
        };
        Some(shape)
    }

    /// One for each axis.
    fn slice(&self) -> Option<Vec<Slice>> {
        let shape = self.shape(0)?;
        let (starts, ends) = (self.list("starts", 1)?, self.list("ends", 2)?);
        let axes = self.axes(3, shape.len(), (0..starts.len().min(shape.len())).collect())?;
        let steps = if self.node.input(4).is_empty() {
            vec![1; axes.len()]
        } else {
            self.list("steps", 4)?
        };
        let mut slices: Vec<_> = shape
            .iter()
            .map(|&count| Slice {
                first: 0,
                count,
                step: 1,
            })
            .collect();
        for (index, axis) in axes.into_iter().enumerate() {
            let step = *steps.get(index)?;
            slices[axis] = slice_along(shape[axis], *starts.get(index)?, *ends.get(index)?, step)?;
        }
        Some(slices)
    }

    fn gather(&self) -> Option<Vec<i64>> {
        let mut shape = self.shape(0)?;
        let axis = self.axis(0, shape.len())?;
        shape.splice(axis..=axis, self.shape(1)?);
        Some(shape)
    }

    fn transpose(&self) -> Option<Vec<i64>> {
        let shape = self.shape(0)?;
        let Some(order) = self.node.integers("perm") else {
            return Some(shape.into_iter().rev().collect());
        };
        order
            .into_iter()
            .map(|axis| Some(shape[position(axis, shape.len())?]))
            .collect()
    }

    fn reshape(&self) -> Option<Vec<i64>> {
        let old = self.shape(0)?;
        let mut shape = self.list("shape", 1)?;
        for (size, &old) in shape.iter_mut().zip(&old) {
            if *size == 0 && self.node.integer("allowzero") != Some(1) {
                *size = old;
            }
        }
        if let Some(open) = shape.iter().position(|&size| size == -1) {
            shape[open] = 1;
            shape[open] = product(&old).checked_div(product(&shape))?;
        }
        Some(shape)
    }

    fn flatten(&self) -> Option<Vec<i64>> {
        let shape = self.shape(0)?;
        let (outer, inner) = shape.split_at(self.axis(1, shape.len())?);
        Some(vec![product(outer), product(inner)])
    }

    fn reduced(&self, is_reduced: impl Fn(usize) -> bool, keeps_axes: bool) -> Option<Vec<i64>> {
        let sizes = self.shape(0)?.into_iter().enumerate();
        let kept = sizes.filter(|&(axis, _)| keeps_axes || !is_reduced(axis));
        Some(
            kept.map(|(axis, size)| if is_reduced(axis) { 1 } else { size })
                .collect(),
        )
    }

    fn reduce(&self) -> Option<Vec<i64>> {
        let rank = self.shape(0)?.len();
        let axes = self.axes(1, rank, (0..rank).collect())?;
        self.reduced(
            |axis| axes.contains(&axis),
            self.node.integer("keepdims") != Some(0),
        )
    }

    fn squeeze(&self) -> Option<Vec<i64>> {
        let shape = self.shape(0)?;
        let units = (0..shape.len()).filter(|&axis| shape[axis] == 1).collect();
        let axes = self.axes(1, shape.len(), units)?;
        self.reduced(|axis| axes.contains(&axis), false)
    }

    fn unsqueeze(&self) -> Option<Vec<i64>> {
        let old = self.shape(0)?;
        let added = self.list("axes", 1)?.len();
        if added > MAX_AXES {
            return None;
        }
        let rank = old.len() + added;
        let axes = self.axes(1, rank, Vec::new())?;
        let mut old = old.into_iter();
        (0..rank)
            .map(|axis| {
                if axes.contains(&axis) {
                    Some(1)
                } else {
                    old.next()
                }
            })
            .collect()
    }

    fn matrix_product(&self) -> Option<Vec<i64>> {
        let (left, right) = (self.shape(0)?, self.shape(1)?);
        let (left_batch, &[rows, _]) = left.split_last_chunk()?;
        let (right_batch, &[_, columns]) = right.split_last_chunk()?;
        Some([broadcast(left_batch, right_batch), vec![rows, columns]].concat())
    }

    fn scalar(&self, input: usize) -> Option<f64> {
        self.numbers(input)?.first().copied()
    }

    fn range(&self) -> Option<Vec<i64>> {
        let steps = (self.scalar(1)? - self.scalar(0)?) / self.scalar(2)?;
        Some(vec![steps.ceil().max(0.0) as i64])
    }

    fn spectrogram(&self) -> Option<Vec<i64>> {
        let signal = self.shape(0)?;
        let step = *self.list("frame_step", 1)?.first()?;
        let frame = *self
            .list("frame_length", 3)
            .or_else(|| self.shape(2))?
            .first()?;
        let frames = (signal.get(1)? - frame).checked_div(step)? + 1;
        let bins = if self.node.integer("onesided") == Some(0) {
            frame
        } else {
            frame / 2 + 1
        };
        Some(vec![signal[0], frames, bins, 2])
    }

    fn recurrence(&self) -> Option<Vec<i64>> {
        let [first, second, _] = self.shape(0)?[..] else {
            return None;
        };
        let directions = if self.node.text("direction") == Some("bidirectional") {
            2
        } else {
            1
        };
        let hidden = self.node.integer("hidden_size")?;
        Some(if self.node.integer("layout") == Some(1) {
            vec![first, second, directions, hidden]
        } else {
            vec![first, directions, second, hidden]
        })
    }

    fn gemm(&self) -> Option<Vec<i64>> {
        let is_transposed = |name: &str| self.node.integer(name) == Some(1);
        let rows = *self.shape(0)?.get(usize::from(is_transposed("transA")))?;
        let columns = *self.shape(1)?.get(usize::from(!is_transposed("transB")))?;
        Some(vec![rows, columns])
    }
}
