//! The problems of oneDNN's benchdnn.

mod attributes;
mod batch;
pub mod descriptor;

pub(super) use attributes::post_ops_of;
pub use batch::{Action, Options};

use crate::case::{Case, Dtype, Layout, Op, Pass, QuantizedResult};

/// Whether the case has something that neither a primitive nor its attributes can have.
fn has_no_counterpart(case: &Case) -> bool {
    case.all_passes
        || case.partials.is_some()
        || case.unbatched
        || case.batch == 0
        || case.weights_as_inputs
        || case.dynamic_sizes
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
    for (flag, layout) in [
        ("stag", case.layout.x),
        ("wtag", case.layout.w),
        ("dtag", case.layout.dy),
    ] {
        match layout {
            Layout::Contiguous => {}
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
    // A space would end the word, and what followed could be read as options.
    let name = name.map_or(String::new(), |name| {
        format!(
            "n\"{}\"",
            name.replace(|c: char| c.is_whitespace() || c == '"' || c == '\\', "_")
        )
    });
    arguments(case)
        .filter(|_| case.op == Op::Conv)
        .map(|arguments| format!("--reset {}{name}", arguments[1..].join(" ")))
}

/// Whether `batch_line` says exactly this case, and not just an equivalent one.
pub fn expresses(case: &Case) -> bool {
    let read = |line: String| {
        let mut options = Options::default();
        let actions = line
            .split(' ')
            .map(|token| options.token(token))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(actions
            .into_iter()
            .flat_map(|action| {
                if let Action::Cases(cases, _) = action {
                    cases
                } else {
                    Vec::new()
                }
            })
            .collect())
    };
    batch_line(case, None).is_some_and(|line| super::is_same_problem(read(line), case))
}

/// The type of a case from oneDNN's name for its source's type.
pub(super) fn source_type(name: &str) -> super::Parsed<Dtype> {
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
