//! Prints arguments byte for byte as the script does, for every case that the script can draw.

use super::{AXIS_NAMES, AxisName, SCRIPT_AXIS_NAMES, param, type_name};
use crate::case::{Case, Dtype, Pass};

/// The arguments for these convolutions, ending with the number of tiles.
pub fn arguments(cases: &[Case], as_json: bool) -> Vec<String> {
    let mut arguments: Vec<String> = if as_json {
        cases.iter().map(conv_json).collect()
    } else {
        cases.iter().flat_map(flags).collect()
    };
    if let Some(plan) = cases.first().and_then(|case| case.plan) {
        arguments.push(format!("--tiles-per-ipu={}", plan.tiles));
    }
    arguments
}

/// A shape on the command line has only digits, flips included.
fn shape_text(case: &Case, key: &str) -> String {
    let values = case
        .axes
        .iter()
        .map(|axis| (param(key).get)(axis).to_string());
    format!("{{{}}}", values.collect::<Vec<_>>().join(","))
}

fn json_list(case: &Case, key: &str) -> String {
    let param = param(key);
    let show = |value: i64| {
        if param.is_flag() {
            (value != 0).to_string()
        } else {
            value.to_string()
        }
    };
    case.axes
        .iter()
        .map(param.get)
        .map(show)
        .collect::<Vec<_>>()
        .join(", ")
}

/// The names that the script prints, then the others that the case uses.
fn names_in_use(case: &Case) -> Vec<AxisName> {
    let (always, others) = AXIS_NAMES.split_at(SCRIPT_AXIS_NAMES);
    let used = others.iter().filter(|name| param(name.key).is_used(case));
    always.iter().chain(used).copied().collect()
}

fn flags(case: &Case) -> Vec<String> {
    let shape = |flag: &str, key: &str| format!("--{flag}={}", shape_text(case, key));
    let python_bool = |flag: bool| if flag { "True" } else { "False" };
    let mut flags = match case.dtype {
        Dtype::Fp8 => vec!["--input-type=quarter".into(), "--output-type=half".into()],
        dtype => vec![format!("--data-type={}", type_name(dtype))],
    };
    flags.extend([
        format!("--conv-groups={}", case.groups),
        format!("--batch-size={}", case.batch),
        shape("field", "field"),
        format!("--input-channels={}", case.in_channels_per_group),
        shape("in-dilation", "input_dilation"),
        shape("padding-upper", "pad_upper"),
        shape("padding-lower", "pad_lower"),
        format!("--output-channels={}", case.out_channels_per_group),
        shape("kernel-size", "kernel"),
        shape("kernel-dilation", "dilation"),
        shape("kernel-padding-upper", "kernel_pad_upper"),
        shape("kernel-padding-lower", "kernel_pad_lower"),
        shape("stride", "stride"),
    ]);
    for name in &names_in_use(case)[SCRIPT_AXIS_NAMES..] {
        flags.push(shape(name.flag, name.key));
    }
    if !case.all_passes {
        let phase = match case.pass {
            Pass::Fwd => "fwd",
            Pass::BwdData => "bwd",
            Pass::BwdWeights | Pass::BwdBias => "wu",
            Pass::Training => "all",
        };
        flags.push(format!("--single-phase={phase}"));
    }
    if !case.bias {
        flags.push("--bias=False".into());
    }
    let mut options = Vec::new();
    if let Some(partials) = case.partials {
        options.push(format!("\"partialsType\": \"{}\"", type_name(partials)));
    }
    if let Some(plan) = case.plan {
        flags.push(format!(
            "--use-create-input={}",
            python_bool(plan.create_input)
        ));
        flags.push(format!(
            "--use-create-output={}",
            python_bool(plan.create_output)
        ));
        flags.push(format!("--preplan={}", python_bool(plan.preplan)));
        options.push(format!("\"remapOutputTensor\": {}", plan.remap_output));
        options.push(format!("\"use128BitConvUnitLoad\": {}", plan.load_128_bit));
    }
    if !options.is_empty() {
        flags.push(format!("--convolution-options={{{}}}", options.join(", ")));
    }
    flags
}

/// One nested object of `--conv` JSON, such as `inputTransform`, with its key.
fn transform_json(case: &Case, transform: &str) -> String {
    let prefix = format!("{transform}/");
    let mut fields = Vec::new();
    for name in names_in_use(case) {
        if let Some(field) = name.json_path.strip_prefix(&prefix) {
            fields.push(format!("\"{field}\": [{}]", json_list(case, name.key)));
        }
    }
    format!("\"{transform}\": {{{}}}", fields.join(", "))
}

fn conv_json(case: &Case) -> String {
    let mut fields = vec![format!("\"dataType\": \"{}\"", type_name(case.dtype))];
    if case.dtype == Dtype::Fp8 {
        fields.push("\"outputType\": \"half\"".into());
    }
    fields.extend([
        format!("\"numConvGroups\": {}", case.groups),
        format!("\"batchSize\": {}", case.batch),
        format!("\"inputFieldShape\": [{}]", json_list(case, "field")),
        format!(
            "\"inputChannelsPerConvGroup\": {}",
            case.in_channels_per_group
        ),
        format!(
            "\"outputChannelsPerConvGroup\": {}",
            case.out_channels_per_group
        ),
        format!("\"kernelShape\": [{}]", json_list(case, "kernel")),
    ]);
    for transform in ["inputTransform", "kernelTransform", "outputTransform"] {
        fields.push(transform_json(case, transform));
    }
    format!("--conv={{{}}}", fields.join(", "))
}
