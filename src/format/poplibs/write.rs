//! Prints arguments byte for byte as the script does, for every case that the script can draw.

use super::{AXIS_NAMES, SCRIPT_AXIS_NAMES, param, type_name};
use crate::case::{Case, Dtype, Pass};

/// The arguments for these convolutions, ending with the number of tiles.
pub fn arguments(cases: &[Case], as_json: bool) -> Vec<String> {
    let mut arguments: Vec<String> = if as_json {
        cases.iter().map(conv_json).collect()
    } else {
        cases.iter().flat_map(flags).collect()
    };
    arguments.extend(
        cases
            .first()
            .and_then(|case| case.plan)
            .map(|plan| format!("--tiles-per-ipu={}", plan.tiles)),
    );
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
        if param.max == 1 {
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
fn names_in_use(
    case: &Case,
) -> impl Iterator<Item = (usize, (&'static str, &'static str, &'static str))> {
    AXIS_NAMES
        .into_iter()
        .enumerate()
        .filter(|(index, (key, ..))| *index < SCRIPT_AXIS_NAMES || param(key).is_used(case))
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
    flags.extend(
        names_in_use(case)
            .skip(SCRIPT_AXIS_NAMES)
            .map(|(_, (key, flag, _))| shape(flag, key)),
    );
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
    let mut options: Vec<String> = case
        .partials
        .iter()
        .map(|&partials| format!("\"partialsType\": \"{}\"", type_name(partials)))
        .collect();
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

fn conv_json(case: &Case) -> String {
    let transform = |name: &str| {
        let field = |(_, (key, _, place)): (usize, (&str, &str, &str))| {
            Some(format!(
                "\"{}\": [{}]",
                place.strip_prefix(name)?.strip_prefix('/')?,
                json_list(case, key)
            ))
        };
        format!(
            "\"{name}\": {{{}}}",
            names_in_use(case)
                .filter_map(field)
                .collect::<Vec<_>>()
                .join(", ")
        )
    };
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
    fields.extend(["inputTransform", "kernelTransform", "outputTransform"].map(transform));
    format!("--conv={{{}}}", fields.join(", "))
}
