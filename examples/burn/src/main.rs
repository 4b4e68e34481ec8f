//! Serves the convolutions of burn's `flex` CPU backend to `convfuzz run --worker`.

use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use burn::tensor::{DType, Device, Slice, Tensor, TensorData, module};
use convfuzz::{Axis, Case, Dtype, Inputs, Layout, Op, Pass, Refusal};

// burn documents that conv3d has no unequal padding, and its transposed options hold one value per axis.
const SUPPORTS: &str = r#"{
    "ranks": [1, 2, 3],
    "passes": ["fwd", "bwd_data", "bwd_weights"],
    "dtypes": ["f64", "f32", "f16", "bf16"],
    "features": [
        "groups", "stride", "dilation", "padding", "asymmetric_padding", "bias",
        "transposed", "output_padding", "layouts"
    ],
    "excludes": [["asymmetric_padding", "rank3"], ["asymmetric_padding", "transposed"]]
}"#;

/// One of burn's convolutions, on tensors of `D` axes.
type Convolution<const D: usize, Options> =
    fn(Tensor<D>, Tensor<D>, Option<Tensor<1>>, Options) -> Tensor<D>;

fn place<const D: usize>(
    given: &convfuzz::Tensor,
    layout: Layout,
    device: &Device,
    dtype: DType,
) -> Tensor<D> {
    let mut shape = given.shape.clone();
    let load = |data, shape: Vec<usize>| {
        Tensor::<D>::from_data(TensorData::new::<f32, _>(data, shape), (device, dtype))
    };
    match layout {
        Layout::ChannelsLast => {
            // Reading a view out gives its elements in order.
            let moved = load(given.data.clone(), shape)
                .movedim(1, D - 1)
                .into_data();
            Tensor::<D>::from_data(moved, (device, dtype)).movedim(D - 1, 1)
        }
        Layout::Strided => {
            // A slice with a step would be copied, so the gaps are before each row.
            let row = shape[D - 1];
            shape[D - 1] += 1;
            let data = given
                .data
                .chunks(row)
                .flat_map(|values| [f32::NAN].iter().chain(values))
                .copied()
                .collect();
            let mut slices = [Slice::full(); D];
            slices[D - 1] = Slice::from(1..);
            load(data, shape).slice(slices)
        }
        _ => load(given.data.clone(), shape),
    }
}

fn compute<const N: usize, const D: usize>(
    case: &Case,
    inputs: &Inputs,
    conv: Convolution<D, ConvOptions<N>>,
    transposed: Convolution<D, ConvTransposeOptions<N>>,
) -> Option<TensorData> {
    let each = |value: fn(&Axis) -> i64| {
        std::array::from_fn::<_, N, _>(|axis| value(&case.axes[axis]) as usize)
    };
    let stride = each(|axis| axis.stride);
    let dilation = each(|axis| axis.dilation);
    let lower = each(|axis| axis.pad_lower);
    let upper = each(|axis| axis.pad_upper);
    let groups = case.groups as usize;
    let forward = |x, w, bias| {
        if case.op == Op::Transposed {
            let extra = each(|axis| axis.output_padding);
            return transposed(
                x,
                w,
                bias,
                ConvTransposeOptions::new(stride, lower, extra, dilation, groups),
            );
        }
        let padding = std::array::from_fn(|axis| (lower[axis], upper[axis]));
        conv(
            x,
            w,
            bias,
            ConvOptions::new_with_padding(stride, padding, dilation, groups),
        )
    };
    let dtype = match case.dtype {
        Dtype::F64 => DType::F64,
        Dtype::F16 => DType::F16,
        Dtype::Bf16 => DType::BF16,
        _ => DType::F32,
    };
    let device = &if case.pass == Pass::Fwd {
        Device::flex()
    } else {
        Device::flex().autodiff()
    };
    let x = || place(&inputs.x, case.layout.x, device, dtype);
    let w = || place(&inputs.w, case.layout.w, device, dtype);
    if case.pass == Pass::Fwd {
        let bias = case
            .bias
            .then(|| place(&inputs.bias, Layout::Contiguous, device, dtype));
        return Some(forward(x(), w(), bias).into_data());
    }
    let unknown = Tensor::<D>::zeros(case.result_shape(), (device, dtype)).require_grad();
    let (x, w) = if case.pass == Pass::BwdData {
        (unknown.clone(), w())
    } else {
        (x(), unknown.clone())
    };
    // The gradient of this sum with respect to y is dy.
    let gradients = (forward(x, w, None) * place(&inputs.dy, case.layout.dy, device, dtype))
        .sum()
        .backward();
    unknown.grad(&gradients).map(Tensor::into_data)
}

fn run(case: &Case, inputs: &Inputs) -> Result<convfuzz::Tensor, Refusal> {
    let result = match case.axes.len() {
        1 => compute(case, inputs, module::conv1d, module::conv_transpose1d),
        2 => compute(case, inputs, module::conv2d, module::conv_transpose2d),
        _ => compute(case, inputs, module::conv3d, module::conv_transpose3d),
    };
    let result = result.ok_or_else(|| Refusal::Error("there is no gradient".into()))?;
    Ok(convfuzz::Tensor {
        shape: result.shape().to_vec(),
        data: result.iter::<f32>().collect(),
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    Ok(convfuzz::serve("burn", "0.22.1", &SUPPORTS.parse()?, run)?)
}
