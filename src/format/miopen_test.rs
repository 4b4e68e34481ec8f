//! The commands of MIOpen's own tests, such as `test_conv2d` and `test_immed_conv3d`.

use super::layer::{Layer, numbers};
use super::{Notes, Parsed, miopen};
use crate::base::text::excerpt;
use crate::case::{Case, Dtype, Op, Pass};
use regex::Regex;
use std::collections::HashMap;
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

pub fn is_command(line: &str) -> bool {
    PROGRAM.is_match(line)
}

/// Each flag has any number of values.
struct Flags<'a>(HashMap<&'a str, String>);

impl<'a> Flags<'a> {
    fn parse(arguments: &'a str) -> Self {
        let mut flags = HashMap::new();
        let command = arguments.split(['>', '|', ';', '&', '#']).next();
        for flag in command.unwrap_or(arguments).split("--").skip(1) {
            let (name, values) = flag.split_once(' ').unwrap_or((flag, ""));
            flags.insert(name, values.trim().to_owned());
        }
        Self(flags)
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn list(&self, name: &str) -> Parsed<Vec<i64>> {
        numbers(&format!("--{name}"), self.text(name).unwrap_or_default())
    }

    /// A tensor's shape: given whole, or by the flags of its parts.
    fn shape(&self, whole: &str, parts: [&str; 3]) -> Parsed<Vec<i64>> {
        if self.text(whole).is_some() {
            return self.list(whole);
        }
        let mut shape = Vec::new();
        for part in parts {
            if self.text(part).is_none() {
                return Err(format!("it has neither --{whole} nor --{part}"));
            }
            shape.extend(self.list(part)?);
        }
        Ok(shape)
    }
}

/// One case per direction.
pub fn read(line: &str, notes: &mut Notes) -> Parsed<Vec<Case>> {
    let start = PROGRAM.find(line).map_or(0, |program| program.start());
    let flags = Flags::parse(&line[start..]);
    if flags.text("all").is_some() {
        notes.add("left out a MIOpen test with --all, which makes up its own shapes");
        return Ok(Vec::new());
    }
    let mode = flags.text("cmode").unwrap_or("conv");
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
    let groups = flags
        .list("group-count")?
        .first()
        .map_or(1, |&groups| groups.max(1));
    let x = flags.shape(
        "input",
        ["batch_size", "input_channels", "spatial_dim_elements"],
    )?;
    let mut w = flags.shape(
        "weights",
        ["output_channels", "input_channels", "filter_dims"],
    )?;
    if flags.text("weights").is_none() && w.len() > 1 {
        w[1] /= groups;
    } else if flags.text("fil_layout") == Some("CHWN") && !w.is_empty() {
        w.rotate_right(1);
        notes.add("read weights in the layout CHWN as contiguous");
    }
    let rank = x.len().saturating_sub(2);
    let steps = flags.list("pads_strides_dilations")?;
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
        layer.output_padding = flags.list("trans_output_pads")?;
    }
    let mut case = layer.case()?;
    let typed = TYPES.iter().find(|(name, _)| flags.text(name).is_some());
    case.dtype = typed.map_or(Dtype::F32, |&(_, dtype)| dtype);
    case.layout.x = miopen::layout_named(flags.text("in_layout"));
    case.layout.w = miopen::layout_named(flags.text("fil_layout"));
    case.layout.dy = miopen::layout_named(flags.text("out_layout"));
    let pad_mode = flags.text("pmode").unwrap_or("default");
    miopen::pad(&mut case, &pad_mode.to_ascii_lowercase())?;
    super::validate(&case)?;

    let mut cases = Vec::new();
    for (flag, pass) in DIRECTIONS {
        if flags.text(flag).is_none() && (pass == Pass::Fwd || case.dtype != Dtype::I8) {
            cases.push(case.in_pass(pass));
        }
    }
    Ok(cases)
}
