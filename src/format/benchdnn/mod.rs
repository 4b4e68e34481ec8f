//! The problems of oneDNN's benchdnn.

mod attributes;
mod batch;
pub mod descriptor;
mod words;

pub(super) use attributes::post_ops_of;
pub use batch::{Action, Options, is_whole_option};
pub use words::{arguments_in, is_argument, is_program};

use super::{Notes, Parsed};
use crate::case::{Case, Dtype, Layout, Op, Pass, QuantizedResult};

/// Whether the case has something that neither a primitive nor its attributes can have.
fn has_no_counterpart(case: &Case) -> bool {
    case.all_passes
        || case.partials.is_some()
        || case.unbatched
        || case.batch == 0
        || case.has_model_form()
        || !case.pre_ops.is_empty()
}

/// The arguments for an equivalent problem, starting with the driver.
pub fn arguments(case: &Case) -> Option<Vec<String>> {
    let direction = match (case.pass, case.bias) {
        _ if has_no_counterpart(case) => return None,
        (Pass::Fwd, true) => "FWD_B",
        (Pass::Fwd, false) => "FWD_D",
        _ if case.dtype.is_integer() => return None,
        (Pass::BwdData, _) => "BWD_D",
        (Pass::BwdWeights, _) => "BWD_W",
        (Pass::BwdBias | Pass::Training, _) => return None,
    };
    let result = match case.quantization.unwrap_or_default().result {
        QuantizedResult::I32 => "s32",
        QuantizedResult::F32 => "f32",
        QuantizedResult::U8 => "u8",
        QuantizedResult::I8 => "s8",
    };
    let types = match case.dtype {
        Dtype::I8 => format!("s8:s8:{result}"),
        Dtype::U8 => format!("u8:s8:{result}"),
        // The order is that of x, w and y in every direction.
        Dtype::Fp8 if case.pass == Pass::BwdData => "f16:f8_e4m3:f8_e4m3".into(),
        Dtype::Fp8 if case.pass == Pass::BwdWeights => "f8_e4m3:f16:f8_e4m3".into(),
        Dtype::Fp8 => "f8_e4m3:f8_e4m3:f16".into(),
        dtype => dtype.to_string(),
    };
    let driver = if case.op == Op::Conv {
        "--conv"
    } else {
        "--deconv"
    };
    let mut arguments = vec![
        driver.to_owned(),
        format!("--dir={direction}"),
        format!("--dt={types}"),
    ];
    // Without a tag the library would choose. A result takes the layout of the tensor that it is made from.
    let (source, destination) = match case.pass {
        Pass::Fwd => (case.layout.x, case.layout.x),
        Pass::BwdData => (case.layout.dy, case.layout.dy),
        _ => (case.layout.x, case.layout.dy),
    };
    for (flag, layout) in [
        ("stag", source),
        ("wtag", case.layout.w),
        ("dtag", destination),
    ] {
        match layout {
            Layout::Contiguous => arguments.push(format!("--{flag}=abx")),
            Layout::ChannelsLast if flag != "wtag" => arguments.push(format!("--{flag}=axb")),
            _ => return None,
        }
    }
    arguments.extend(attributes::write(case)?);
    arguments.push(descriptor::write(case)?);
    Some(arguments)
}

/// A line of a batch file for the `--conv` driver.
pub fn batch_line(case: &Case, name: Option<&str>) -> Option<String> {
    if case.op != Op::Conv {
        return None;
    }
    let without_driver = arguments(case)?[1..].join(" ");
    let mut line = format!("--reset {without_driver}");
    if let Some(name) = name {
        // A space would end the word, and what followed could be read as options.
        let name = name.replace(|c: char| c.is_whitespace() || c == '"' || c == '\\', "_");
        line += &format!("n\"{name}\"");
    }
    Some(line)
}

/// Whether `batch_line` says exactly this case, and not just an equivalent one.
pub fn expresses(case: &Case) -> bool {
    batch_line(case, None).is_some_and(|line| super::reads_back(&line, case))
}

/// Drops what the pass and the type cannot have, and checks the rest.
pub(super) fn finish(mut case: Case, notes: &mut Notes) -> Parsed<Case> {
    let post_ops = case.post_ops.len();
    let was_quantized = case.quantization.is_some();
    case.drop_unused();
    if case.post_ops.len() < post_ops {
        notes.add("left out a post-op that this pass or type cannot have");
    }
    if was_quantized && case.quantization.is_none() {
        notes.add("left out the scales of a problem that is no 8-bit forward pass");
    }
    case.validate()?;
    Ok(case)
}

/// The type of a case from oneDNN's name for its source's type.
pub(super) fn source_type(name: &str) -> Parsed<Dtype> {
    if name.starts_with("f8_") {
        Ok(Dtype::Fp8)
    } else {
        name.parse()
    }
}

pub(super) fn layout_of(tag: &str) -> Layout {
    let is_channels_last = matches!(
        tag,
        "axb" | "acb" | "acdb" | "acdeb" | "nwc" | "nhwc" | "ndhwc" | "nxc"
    );
    if is_channels_last {
        Layout::ChannelsLast
    } else {
        Layout::Contiguous
    }
}
