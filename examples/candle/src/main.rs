//! Serves candle's CPU convolutions to `convfuzz run --worker`.

use candle_core::{DType, Device, Result, Tensor, Var};
use convfuzz::{Case, Dtype, Inputs, Layout, Op, Pass, Refusal};

// Left out because candle's API has no such call: bias, three spatial axes, steps that differ by axis,
// groups in a 2-D transposed convolution and the gradients of a 1-D one. Its CPU matrix product has no bf16.
const SUPPORTS: &str = r#"{
    "ranks": [1, 2],
    "passes": ["fwd", "bwd_data", "bwd_weights"],
    "dtypes": ["f64", "f32", "f16"],
    "features": ["groups", "stride", "dilation", "padding", "transposed", "output_padding", "layouts"],
    "excludes": [
        ["unequal_steps"],
        ["transposed", "rank2", "groups"],
        ["transposed", "rank1", "bwd_data"],
        ["transposed", "rank1", "bwd_weights"]
    ]
}"#;

fn place(given: &convfuzz::Tensor, dtype: DType, layout: Layout) -> Result<Tensor> {
    let tensor =
        Tensor::from_slice(&given.data, &given.shape[..], &Device::Cpu)?.to_dtype(dtype)?;
    let rank = tensor.rank();
    match layout {
        Layout::ChannelsLast => {
            let there: Vec<usize> = [0].into_iter().chain(2..rank).chain([1]).collect();
            let back: Vec<usize> = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
            tensor.permute(there)?.contiguous()?.permute(back)
        }
        Layout::Strided => {
            let gaps = Tensor::full(f32::NAN, tensor.shape(), &Device::Cpu)?.to_dtype(dtype)?;
            Tensor::stack(&[gaps, tensor], rank)?
                .contiguous()?
                .narrow(rank, 1, 1)?
                .squeeze(rank)
        }
        _ => Ok(tensor),
    }
}

fn forward(case: &Case, x: &Tensor, w: &Tensor) -> Result<Tensor> {
    let axis = &case.axes[0];
    let padding = axis.pad_lower as usize;
    let output_padding = axis.output_padding as usize;
    let stride = axis.stride as usize;
    let dilation = axis.dilation as usize;
    let groups = case.groups as usize;
    match (case.op, case.axes.len()) {
        (Op::Transposed, 1) => {
            x.conv_transpose1d(w, padding, output_padding, stride, dilation, groups)
        }
        (Op::Transposed, _) => x.conv_transpose2d(w, padding, output_padding, stride, dilation),
        (_, 1) => x.conv1d(w, padding, stride, dilation, groups),
        _ => x.conv2d(w, padding, stride, dilation, groups),
    }
}

fn compute(case: &Case, inputs: &Inputs) -> Result<Tensor> {
    let dtype = match case.dtype {
        Dtype::F64 => DType::F64,
        Dtype::F16 => DType::F16,
        _ => DType::F32,
    };
    let x = || place(&inputs.x, dtype, case.layout.x);
    let w = || place(&inputs.w, dtype, case.layout.w);
    if case.pass == Pass::Fwd {
        return forward(case, &x()?, &w()?);
    }
    let unknown = Var::zeros(case.result_shape(), dtype, &Device::Cpu)?;
    let y = if case.pass == Pass::BwdData {
        forward(case, &unknown, &w()?)
    } else {
        forward(case, &x()?, &unknown)
    }?;
    // The gradient of this sum with respect to y is dy.
    let mut gradients = y
        .mul(&place(&inputs.dy, dtype, case.layout.dy)?)?
        .sum_all()?
        .backward()?;
    gradients
        .remove(&unknown)
        .ok_or_else(|| candle_core::Error::msg("there is no gradient"))
}

fn run(case: &Case, inputs: &Inputs) -> std::result::Result<convfuzz::Tensor, Refusal> {
    let result = compute(case, inputs)?;
    Ok(convfuzz::Tensor {
        shape: result.dims().to_vec(),
        data: result.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?,
    })
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    Ok(convfuzz::serve(
        "candle",
        "0.11.1",
        &SUPPORTS.parse()?,
        run,
    )?)
}
