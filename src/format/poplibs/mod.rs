//! The command lines of PopLibs' `single_conv_layer` and `multi_conv_layer`.

mod read;
mod write;

pub use super::flags::Flags;
pub use read::{is_command, is_open, read_command, read_conv_json};
pub use write::arguments;

use crate::case::condition::Condition;
use crate::case::tags::{Tag, Tags};
use crate::case::{Dtype, Pass, Supports};

/// What the command line can express.
pub fn supports() -> Supports {
    let everything = Supports::everything();
    Supports {
        passes: Pass::OF_LAYER.to_vec(),
        dtypes: vec![Dtype::F32, Dtype::F16, Dtype::Fp8],
        features: everything.features
            - Tags::new(&[
                Tag::Transposed,
                Tag::OutputPadding,
                Tag::NegativePadding,
                Tag::AutoPad,
                Tag::Layouts,
                Tag::PostOps,
                Tag::Offset,
                Tag::ChannelSlice,
                Tag::Permuted,
                Tag::OddStrides,
                Tag::Broadcast,
                Tag::EmptyBatch,
                Tag::Unbatched,
                Tag::Quantized,
                Tag::Qdq,
                Tag::Neighbours,
                Tag::WeightsAsInputs,
                Tag::DynamicSizes,
                Tag::OmitsDefaults,
                Tag::OutputShape,
            ]),
        excludes: vec![Condition::of_tags(&[Tag::Fp8, Tag::BwdWeights])],
        ..everything
    }
}

pub fn type_name(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::F16 => "half",
        Dtype::Fp8 => "quarter",
        _ => "float",
    }
}

/// The names of one per-axis value.
#[derive(Clone, Copy)]
struct AxisName {
    /// In a case.
    key: &'static str,
    flag: &'static str,
    /// In `--conv` JSON.
    json_path: &'static str,
}

const fn name(key: &'static str, flag: &'static str, json_path: &'static str) -> AxisName {
    AxisName {
        key,
        flag,
        json_path,
    }
}

#[rustfmt::skip]
const AXIS_NAMES: [AxisName; 19] = [
    name("field", "field", "inputFieldShape"),
    name("kernel", "kernel-size", "kernelShape"),
    name("pad_lower", "padding-lower", "inputTransform/paddingLower"),
    name("pad_upper", "padding-upper", "inputTransform/paddingUpper"),
    name("input_dilation", "in-dilation", "inputTransform/dilation"),
    name("kernel_pad_lower", "kernel-padding-lower", "kernelTransform/paddingLower"),
    name("kernel_pad_upper", "kernel-padding-upper", "kernelTransform/paddingUpper"),
    name("dilation", "kernel-dilation", "kernelTransform/dilation"),
    name("stride", "stride", "outputTransform/stride"),
    name("truncation_lower", "truncation-lower", "inputTransform/truncationLower"),
    name("truncation_upper", "truncation-upper", "inputTransform/truncationUpper"),
    name("flip_input", "flip-input", "inputTransform/flip"),
    name("kernel_truncation_lower", "kernel-truncation-lower", "kernelTransform/truncationLower"),
    name("kernel_truncation_upper", "kernel-truncation-upper", "kernelTransform/truncationUpper"),
    name("flip_kernel", "flip-kernel", "kernelTransform/flip"),
    name("result_truncation_lower", "output-truncation-lower", "outputTransform/truncationLower"),
    name("result_truncation_upper", "output-truncation-upper", "outputTransform/truncationUpper"),
    name("result_pad_lower", "output-padding-lower", "outputTransform/paddingLower"),
    name("result_pad_upper", "output-padding-upper", "outputTransform/paddingUpper"),
];

/// How many of `AXIS_NAMES` the script always prints.
const SCRIPT_AXIS_NAMES: usize = 9;

fn param(key: &str) -> &'static crate::case::params::Param<crate::case::Axis> {
    crate::case::params::per_axis_named(key).expect("AXIS_NAMES holds keys of a case")
}
