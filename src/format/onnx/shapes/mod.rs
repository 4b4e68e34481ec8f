//! The types and shapes that operators give: ONNX's, and those that ONNX Runtime's tools save.

mod arithmetic;
mod moves;
mod numbers;
mod windows;

use super::proto::{MAX_NUMBER, Node, Tensor, element};
use std::rc::Rc;

/// The most elements of a tensor that is computed.
pub const MAX_COMPUTED: usize = 32;
const MAX_AXES: usize = 16;
/// In place of an input's position, for a list that is only ever an attribute.
const NO_INPUT: usize = usize::MAX;

type Shape = Vec<i64>;
type Rule = fn(&Call) -> Option<Shape>;

const ELEMENTWISE: &str = "Abs Acos Acosh Asin Asinh Atan Atanh BatchNormalization Bernoulli BiasAdd BiasGelu BiasSoftmax \
    BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh CumSum DequantizeLinear Dropout DynamicQuantizeLinear Elu Erf Exp EyeLike \
    FastGelu Floor Gelu GroupNorm GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LRN \
    LayerNormalization LeakyRelu Log LogSoftmax LpNormalization MeanVarianceNormalization Mish Neg Not PRelu QLinearLeakyRelu \
    QLinearSigmoid QLinearSoftmax QuantizeLinear QuickGelu RMSNormalization RandomNormalLike RandomUniformLike Reciprocal Relu \
    ReverseSequence RotaryEmbedding Round Scatter ScatterElements ScatterND Selu Shrink Sigmoid Sign SimplifiedLayerNormalization \
    Sin Sinh SkipLayerNormalization SkipSimplifiedLayerNormalization Softmax Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Trilu \
    CumProd Expm1 Log1p";
const BROADCASTING: &str =
    "Add BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Pow Sub Sum Where";
const LOGICAL: &str = "And Equal Greater GreaterOrEqual Less LessOrEqual Or Xor";
const REDUCING: &str = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum \
    ReduceSumSquare";
const RECURRENT: &str = "DynamicQuantizeLSTM GRU LSTM RNN";

/// The operators that share each rule for their first output.
#[rustfmt::skip]
const RULES: &[(&str, Rule)] = &[
    (ELEMENTWISE, |call| call.shape(0)),
    (BROADCASTING, |call| call.broadcast(0..call.inputs.len())),
    (LOGICAL, |call| call.broadcast([0, 1])),
    ("QLinearAdd QLinearMul", |call| call.broadcast([0, 3])),
    ("QLinearWhere", |call| call.broadcast([0, 1, 4])),
    (REDUCING, |call| call.reduce()),
    ("ArgMax ArgMin", |call| call.reduce_axis()),
    ("TopK", |call| call.top()),
    ("MatMul MatMulInteger MatMulIntegerToFloat DynamicQuantizeMatMul FusedMatMul", |call| call.matrix_product(1)),
    ("QLinearMatMul", |call| call.matrix_product(3)),
    ("Gemm FusedGemm", |call| call.matrix_product(1)),
    ("QGemm", |call| call.matrix_product(3)),
    ("MatMulNBits", |call| call.with_last_axis(call.node.integer("N")?)),
    ("Einsum", |call| call.einsum()),
    (RECURRENT, |call| call.recurrence(0)),
    ("Range", |call| call.range()),
    ("Shape", |call| Some(vec![call.sizes()?.len() as i64])),
    ("Size", |_| Some(Vec::new())),
    ("ConstantOfShape", |call| call.list("shape", 0)),
    ("RandomNormal RandomUniform", |call| call.node.integers("shape")),

    ("Conv ConvInteger DeformConv FusedConv", |call| call.convolution(1)),
    ("QLinearConv", |call| call.convolution(3)),
    ("ConvTranspose", |call| call.transposed_convolution()),
    ("AveragePool LpPool MaxPool NhwcMaxPool QLinearAveragePool", |call| call.pool()),
    ("GlobalAveragePool GlobalLpPool GlobalMaxPool QLinearGlobalAveragePool", |call| call.global_pool()),
    ("Pad", |call| call.pad()),
    ("Resize Upsample", |call| call.resize()),
    ("GridSample", |call| call.grid_sample()),
    ("RoiAlign", |call| call.regions()),
    ("STFT", |call| call.spectrogram()),

    ("Concat", |call| call.concat(0..call.inputs.len())),
    ("QLinearConcat", |call| call.concat((2..call.inputs.len()).step_by(3))),
    ("Split", |call| call.split(0)),
    ("Slice", |call| Some(call.slices()?.iter().map(|slice| slice.count).collect())),
    ("Gather", |call| call.gather()),
    ("GatherElements", |call| call.shape(1)),
    ("GatherND", |call| call.gather_slices()),
    ("Expand", |call| arithmetic::broadcast(&call.shape(0)?, &call.list("shape", 1)?)),
    ("Tile", |call| call.tile()),
    ("Transpose", |call| call.transpose()),
    ("Reshape", |call| call.reshape()),
    ("Flatten", |call| call.flatten()),
    ("Squeeze", |call| call.squeeze()),
    ("Unsqueeze", |call| call.unsqueeze()),
    ("DepthToSpace SpaceToDepth", |call| call.move_blocks()),
];

/// What is known of a tensor.
#[derive(Clone, Default)]
pub struct Value<'a> {
    pub element_type: i32,
    pub shape: Option<Shape>,
    /// Of a small tensor that follows from shapes and constants.
    pub numbers: Option<Vec<f64>>,
    pub stored: Option<&'a Tensor>,
    pub producer: Option<&'a Node>,
    /// Why the shape is unknown, and what to do about it.
    pub obstacle: Option<Rc<str>>,
    /// A bit for each assumption that the shape or the numbers rest on.
    pub assumptions: u64,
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
pub fn position(index: i64, length: usize) -> Option<usize> {
    let index = index + if index < 0 { length as i64 } else { 0 };
    usize::try_from(index).ok().filter(|&index| index < length)
}

/// A node with what is known of its inputs.
pub struct Call<'a> {
    pub node: &'a Node,
    pub inputs: Vec<Value<'a>>,
}

impl<'a> Call<'a> {
    fn is_among(&self, operators: &str) -> bool {
        operators.split(' ').any(|name| name == self.node.operator)
    }

    fn rule(&self) -> Option<Rule> {
        // Another domain's operator may share a name and mean something else.
        let is_known = matches!(&*self.node.domain, "" | "ai.onnx" | "com.microsoft");
        let found = RULES.iter().find(|(names, _)| self.is_among(names));
        found.filter(|_| is_known).map(|&(_, rule)| rule)
    }

    pub fn has_rule(&self) -> bool {
        self.rule().is_some()
    }

    /// Those on which the shapes and the numbers of the outputs may depend.
    pub fn deciding_inputs(&self) -> &[Value<'a>] {
        let first = self.inputs.get(..1).filter(|_| self.is_among(ELEMENTWISE));
        first.unwrap_or(&self.inputs)
    }

    pub fn output(&self, output: usize) -> Value<'a> {
        let shape = self.output_shape(output).filter(|shape| is_sane(shape));
        let small = |shape: &&Shape| output == 0 && product(shape) <= MAX_COMPUTED as i64;
        let numbers = shape.as_ref().filter(small);
        let passed_on = self.inputs.first().filter(|_| self.is_among("Identity"));
        Value {
            element_type: self.element_type(output),
            numbers: numbers.and_then(|shape| self.output_numbers(shape)),
            shape,
            stored: passed_on.and_then(|input| input.stored),
            ..Value::default()
        }
    }

    fn output_shape(&self, output: usize) -> Option<Shape> {
        let first = self.rule()?;
        match self.node.operator.as_str() {
            _ if output == 0 => first(self),
            "Dropout" | "MaxPool" | "TopK" => first(self),
            "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" if output == 3 => {
                first(self)
            }
            "DynamicQuantizeLinear" => Some(Vec::new()),
            "Split" => self.split(output),
            _ if self.is_among(RECURRENT) => self.recurrence(output),
            _ => None,
        }
    }

    fn element_type(&self, output: usize) -> i32 {
        let typed = |code: &i32| *code != 0;
        let input = |input: usize| Some(self.inputs.get(input)?.element_type).filter(typed);
        let named = |name: &str| Some(self.node.integer(name)? as i32).filter(typed);
        let code = match (self.node.operator.as_str(), output) {
            ("Cast", _) => named("to"),
            ("Shape" | "Size" | "NonZero" | "ArgMax" | "ArgMin", _) => Some(element::I64),
            ("MaxPool" | "TopK", 1) => Some(element::I64),
            ("ConvInteger" | "MatMulInteger", _) => Some(element::I32),
            ("IsInf" | "IsNaN", _) | ("Dropout", 1) => Some(element::BOOL),
            _ if self.is_among(LOGICAL) => Some(element::BOOL),
            ("ConstantOfShape", _) => Some(self.filler().map_or(element::F32, |f| f.element_type)),
            ("RandomNormal" | "RandomUniform", _) => named("dtype").or(Some(element::F32)),
            ("QuantizeLinear", _) => input(2).or(named("output_dtype")).or(Some(element::U8)),
            ("DequantizeLinear", _) => named("output_dtype").or(input(1)),
            ("DynamicQuantizeLinear", 1) => Some(element::F32),
            ("DynamicQuantizeLinear", _) => Some(element::U8),
            ("QLinearConv" | "QLinearMatMul", _) => input(7),
            ("QGemm", _) => input(8).or(Some(element::F32)),
            ("MatMulIntegerToFloat", _) => input(2),
            ("CastLike" | "Where" | "QLinearWhere" | "QLinearConcat", _) => input(1),
            _ => named("dtype").or(input(0)),
        };
        code.unwrap_or(0)
    }

    /// What a ConstantOfShape repeats.
    fn filler(&self) -> Option<&Tensor> {
        self.node.attribute("value")?.tensor.as_deref()
    }

    fn shape(&self, input: usize) -> Option<Shape> {
        self.inputs.get(input)?.shape.clone()
    }

    fn numbers(&self, input: usize) -> Option<Vec<f64>> {
        self.inputs.get(input)?.numbers.clone()
    }

    fn is_set(&self, flag: &str) -> bool {
        self.node.integer(flag).is_some_and(|value| value != 0)
    }

    /// A list that early versions of the operator take as an attribute, and later ones as an input.
    pub fn list(&self, attribute: &str, input: usize) -> Option<Vec<i64>> {
        self.node
            .integers(attribute)
            .or_else(|| self.inputs.get(input)?.integers())
    }

    /// Empty if the list is left out, and `None` if it is unknown.
    fn optional_list(&self, attribute: &str, input: usize) -> Option<Vec<i64>> {
        let is_left_out = self.node.input(input).is_empty();
        self.list(attribute, input).or(is_left_out.then(Vec::new))
    }

    /// The axes that are listed, or `default` if none is.
    fn axes(
        &self,
        input: usize,
        rank: usize,
        default: impl IntoIterator<Item = usize>,
    ) -> Option<Vec<usize>> {
        let axes = self.optional_list("axes", input)?;
        if axes.is_empty() {
            return Some(default.into_iter().collect());
        }
        axes.into_iter().map(|axis| position(axis, rank)).collect()
    }

    fn axis(&self, default: i64, rank: usize) -> Option<usize> {
        position(self.node.integer("axis").unwrap_or(default), rank)
    }
}
