//! The commands of MIOpen's own tests, such as `test_conv2d` and `test_immed_conv3d`.

use super::flags::{Flags, plain_words};
use super::layer::{Layer, numbers};
use super::{Notes, Parsed, miopen};
use crate::base::text::excerpt;
use crate::case::{Case, Dtype, Op, Pass};
use regex::Regex;
use std::sync::LazyLock;

static PROGRAM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\btest_(?:\w+_)?conv[23]d\w*['\x22]?\s+-").expect("valid pattern")
});

const TYPES: [(&str, Dtype); 5] = [
    ("float", Dtype::F32),
    ("half", Dtype::F16),
    ("bfloat16", Dtype::Bf16),
    ("double", Dtype::F64),
    ("int8", Dtype::I8),
];
const DIRECTIONS: [(&str, Pass); 3] = [
    ("disable-forward", Pass::Fwd),
    ("disable-backward-data", Pass::BwdData),
    ("disable-backward-weights", Pass::BwdWeights),
];

const WITHOUT_EFFECT: &str = "verbose -v time -t search generate-float enable-fdb preallocate disable-validation \
    disable-verification-cache verification-cache rethrow cache limit dry-run config-iter-start batch-size-factor \
    output_type int8_vectorize tensor_vect vector_length deterministic trans_output_pads";

pub fn is_command(line: &str) -> bool {
    PROGRAM.is_match(line)
}

fn list(flags: &mut Flags, name: &str) -> Parsed<Vec<i64>> {
    Ok(flags.take_with(name, numbers)?.unwrap_or_default())
}

/// A tensor's shape: given whole, or by the flags of its parts.
fn shape(flags: &mut Flags, whole: &str, parts: [&str; 3]) -> Parsed<Vec<i64>> {
    if let Some(shape) = flags.take_with(whole, numbers)? {
        return Ok(shape);
    }
    let mut shape = Vec::new();
    for part in parts {
        let sizes = flags
            .peek(part)
            .ok_or(format!("it has neither --{whole} nor --{part}"))?;
        shape.extend(numbers(part, sizes)?);
    }
    Ok(shape)
}

/// One case per direction.
pub fn read(line: &str, notes: &mut Notes) -> Parsed<Vec<Case>> {
    let start = PROGRAM
        .find(line)
        .map_or(line.len(), |program| program.end() - 1);
    let mut flags = Flags::parse(&plain_words(&line[start..]))?;
    if flags.peek("all").is_some() {
        notes.add("left out a MIOpen test with --all, which makes up its own shapes");
        return Ok(Vec::new());
    }
    let mode = flags.take("cmode")?.unwrap_or("conv".into());
    let op = match mode.to_ascii_lowercase().as_str() {
        "conv" | "convolution" => Op::Conv,
        "trans" | "transpose" => Op::Transposed,
        other => {
            return Err(format!(
                "--cmode is {:?}; use conv or trans",
                excerpt(other, 40)
            ));
        }
    };
    let groups = flags.take_number("group-count")?.unwrap_or(1).max(1);
    let has_weights = flags.peek("weights").is_some();
    let x = shape(
        &mut flags,
        "input",
        ["batch_size", "input_channels", "spatial_dim_elements"],
    )?;
    let mut w = shape(
        &mut flags,
        "weights",
        ["output_channels", "input_channels", "filter_dims"],
    )?;
    flags.take_all("batch_size input_channels spatial_dim_elements output_channels filter_dims");
    let is_rotated =
        flags.peek("fil_layout") == Some("CHWN") && flags.take("fil_layout")?.is_some();
    if !has_weights && w.len() > 1 {
        w[1] /= groups;
    } else if is_rotated && !w.is_empty() {
        w.rotate_right(1);
        notes.add("read weights in the layout CHWN as contiguous");
    }
    let rank = x.len().saturating_sub(2);
    let steps = list(&mut flags, "pads_strides_dilations")?;
    if rank == 0 || steps.len() != 3 * rank {
        return Err(format!(
            "--pads_strides_dilations needs 3 values for each of {rank} axes"
        ));
    }
    let mut layer = Layer {
        op,
        x,
        w,
        groups,
        pad_lower: steps[..rank].to_vec(),
        stride: steps[rank..2 * rank].to_vec(),
        dilation: steps[2 * rank..].to_vec(),
        ..Layer::default()
    };
    if op == Op::Transposed {
        layer.output_padding = list(&mut flags, "trans_output_pads")?;
    }
    let mut case = layer.case()?;
    let typed = TYPES
        .iter()
        .find(|(name, _)| !flags.take_all(name).is_empty());
    case.dtype = typed.map_or(Dtype::F32, |&(_, dtype)| dtype);
    case.layout.x = miopen::take_layout(&mut flags, "in_layout")?;
    case.layout.w = miopen::take_layout(&mut flags, "fil_layout")?;
    case.layout.dy = miopen::take_layout(&mut flags, "out_layout")?;
    let pad_mode = flags.take("pmode")?.unwrap_or("default".into());
    miopen::pad(&mut case, &pad_mode.to_ascii_lowercase())?;
    super::validate(&case)?;

    let mut cases = Vec::new();
    for (flag, pass) in DIRECTIONS {
        if flags.take_all(flag).is_empty() && (pass == Pass::Fwd || case.dtype != Dtype::I8) {
            cases.push(case.in_pass(pass));
        }
    }
    flags.finish(WITHOUT_EFFECT).map(|()| cases)
}
