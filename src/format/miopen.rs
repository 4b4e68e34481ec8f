//! MIOpenDriver command lines, which MIOpen's logs contain too.

use super::{Parsed, per_group, whole_number};
use crate::base::text::excerpt;
use crate::case::params::per_axis_named;
use crate::case::{Axis, Case, Dtype, Layout, Op, Pass};

const DRIVERS: [(&str, Dtype); 4] = [
    ("conv", Dtype::F32),
    ("convfp16", Dtype::F16),
    ("convbfp16", Dtype::Bf16),
    ("convint8", Dtype::I8),
];
const DIRECTIONS: [(i64, Pass); 3] = [(1, Pass::Fwd), (2, Pass::BwdData), (4, Pass::BwdWeights)];

/// The flags of one per-axis value.
struct AxisFlags {
    /// The case's key.
    key: &'static str,
    /// A long flag is this and an axis's letter, as in `--in_h`.
    stem: &'static str,
    /// For depth, height and width.
    short: [&'static str; 3],
    default: i64,
}

const AXIS_FLAGS: [AxisFlags; 6] = [
    AxisFlags {
        key: "field",
        stem: "in",
        short: ["-!", "-H", "-W"],
        default: 32,
    },
    AxisFlags {
        key: "kernel",
        stem: "fil",
        short: ["-@", "-y", "-x"],
        default: 3,
    },
    AxisFlags {
        key: "pad_lower",
        stem: "pad",
        short: ["-$", "-p", "-q"],
        default: 0,
    },
    AxisFlags {
        key: "stride",
        stem: "conv_stride",
        short: ["-#", "-u", "-v"],
        default: 1,
    },
    AxisFlags {
        key: "dilation",
        stem: "dilation",
        short: ["-^", "-l", "-j"],
        default: 1,
    },
    AxisFlags {
        key: "output_padding",
        stem: "trans_output_pad",
        short: ["-%", "-Y", "-X"],
        default: 0,
    },
];
const AXIS_LETTERS: [char; 3] = ['d', 'h', 'w'];

fn axis_flags_of(op: Op) -> impl Iterator<Item = AxisFlags> {
    AXIS_FLAGS
        .into_iter()
        .filter(move |flags| flags.key != "output_padding" || op == Op::Transposed)
}

/// Whether the driver can run the case, with every operand in this layout.
fn has_counterpart(case: &Case, layout: Layout) -> bool {
    let mut uniform = Case {
        layout: crate::case::Layouts::all(layout),
        ..case.clone()
    };
    uniform.drop_unused();
    let is_plain = |axis: &Axis| {
        !axis.has_extra_transforms() && axis.pad_lower == axis.pad_upper && axis.pad_lower >= 0
    };
    let has_kernel = match case.dtype {
        Dtype::I8 => (case.pass, case.op, case.bias) == (Pass::Fwd, Op::Conv, false),
        Dtype::Bf16 => !case.bias,
        _ => true,
    };
    let has_extras = case.all_passes
        || case.unbatched
        || case.batch == 0
        || case.partials.is_some()
        || case.weights_as_inputs
        || case.dynamic_sizes
        || case.quantization.is_some()
        || !case.pre_ops.is_empty()
        || !case.post_ops.is_empty();
    matches!(case.rank(), 2 | 3)
        && case.axes.iter().all(is_plain)
        && has_kernel
        && !has_extras
        && matches!(layout, Layout::Contiguous | Layout::ChannelsLast)
        && uniform == *case
}

/// The driver's arguments for an equivalent problem.
pub fn arguments(case: &Case) -> Option<Vec<String>> {
    let (driver, _) = DRIVERS.iter().find(|(_, dtype)| *dtype == case.dtype)?;
    let (direction, _) = DIRECTIONS.iter().find(|(_, pass)| *pass == case.pass)?;
    let layout = if case.pass == Pass::BwdWeights {
        case.layout.x
    } else {
        case.layout.w
    };
    if !has_counterpart(case, layout) {
        return None;
    }
    let inputs = case.groups * case.in_channels_per_group;
    let outputs = case.groups * case.out_channels_per_group;
    let mut text = format!("{driver} -n {} -c {inputs} -k {outputs}", case.batch);
    for AxisFlags {
        key, stem, short, ..
    } in axis_flags_of(case.op)
    {
        for (axis, index) in case.axes.iter().zip(3 - case.rank()..) {
            // The short flags for depth are shell syntax.
            let flag = if index == 0 {
                format!("--{stem}_d")
            } else {
                short[index].into()
            };
            text += &format!(" {flag} {}", (per_axis_named(key)?.get)(axis));
        }
    }
    if case.rank() == 3 {
        text += " --spatial_dim 3";
    }
    if layout == Layout::ChannelsLast {
        let name = if case.rank() == 3 { "NDHWC" } else { "NHWC" };
        text += &format!(" --in_layout {name} --fil_layout {name} --out_layout {name}");
    }
    let mode = if case.op == Op::Conv { "conv" } else { "trans" };
    text += &format!(" -m {mode} -g {} -F {direction}", case.groups);
    if case.bias {
        text += " -b 1";
    }
    Some(text.split(' ').map(str::to_owned).collect())
}

pub fn command(case: &Case) -> Option<String> {
    arguments(case).map(|arguments| format!("MIOpenDriver {}", arguments.join(" ")))
}

/// Whether `command` says exactly this case, and not just an equivalent one.
pub fn expresses(case: &Case) -> bool {
    command(case)
        .and_then(|line| read(&line))
        .is_some_and(|read| super::is_same_problem(read, case))
}

struct Flags<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Flags<'a> {
    fn parse(mut words: impl Iterator<Item = &'a str>) -> Parsed<Self> {
        let mut flags = Vec::new();
        while let Some(word) = words
            .next()
            .filter(|word| !word.starts_with(['>', '|', ';', '&', '#']) && !word.starts_with("2>"))
        {
            if !word.starts_with('-') {
                return Err(format!("expected a flag, found {:?}", excerpt(word, 40)));
            }
            let pair = word
                .split_once('=')
                .or_else(|| words.next().map(|value| (word, value)));
            flags.push(pair.ok_or_else(|| format!("{} has no value", excerpt(word, 40)))?);
        }
        Ok(Self(flags))
    }

    fn text(&self, short: &str, long: &str) -> Option<&'a str> {
        self.0
            .iter()
            .rev()
            .find(|(flag, _)| *flag == short || flag.strip_prefix("--") == Some(long))
            .map(|(_, value)| *value)
    }

    fn number(&self, short: &str, long: &str, default: i64) -> Parsed<i64> {
        self.text(short, long).map_or(Ok(default), |text| {
            whole_number(&format!("{short} (--{long})"), text)
        })
    }

    fn layout(&self, short: &str, long: &str) -> Layout {
        layout_named(self.text(short, long))
    }
}

pub(super) fn layout_named(name: Option<&str>) -> Layout {
    match name.unwrap_or_default().to_ascii_uppercase().as_str() {
        "NHWC" | "NDHWC" => Layout::ChannelsLast,
        _ => Layout::Contiguous,
    }
}

/// Makes the padding symmetric, as MIOpen's pad mode gives it.
pub(super) fn pad(case: &mut Case, mode: &str) -> Parsed<()> {
    if !["default", "same", "valid"].contains(&mode) {
        return Err(format!(
            "the pad mode is {:?}; use default, same or valid",
            excerpt(mode, 40)
        ));
    }
    let is_dilated =
        case.any_axis(|axis| axis.dilation > 1) && case.any_axis(|axis| axis.kernel > 1);
    let mode = if case.op == Op::Transposed || is_dilated {
        "default"
    } else {
        mode
    };
    for axis in &mut case.axes {
        axis.pad_lower = match mode {
            "valid" => 0,
            // MIOpen rounds down to stay symmetric.
            "same" => (axis.kernel - ((axis.field - 1) % axis.stride + 1)).max(0) / 2,
            _ => axis.pad_lower,
        };
        axis.pad_upper = axis.pad_lower;
    }
    Ok(())
}

/// One case per direction. `None` for a line that runs no convolution.
pub fn read(line: &str) -> Option<Parsed<Vec<Case>>> {
    let mut words = line[line.rfind("MIOpenDriver")?..]
        .split_whitespace()
        .skip(1)
        .map(|word| word.trim_matches(['\'', '"']));
    // Prose may go on with a word such as "converts" or "convolution", which is no driver.
    let driver = words.next().filter(|driver| {
        driver.starts_with("conv") && !driver.starts_with("conve") && !driver.starts_with("convo")
    })?;
    let dtype = match DRIVERS.iter().find(|(name, _)| *name == driver) {
        Some(&(_, dtype)) => dtype,
        None if driver.ends_with("fp8") => Dtype::Fp8,
        None => return Some(Err(format!("unknown driver {:?}", excerpt(driver, 40)))),
    };
    let is_logged = line.contains("Command [");
    Some(Flags::parse(words).and_then(|flags| read_flags(dtype, &flags, is_logged)))
}

fn read_flags(dtype: Dtype, flags: &Flags, is_logged: bool) -> Parsed<Vec<Case>> {
    let rank = flags.number("-_", "spatial_dim", 2)?;
    if !matches!(rank, 2 | 3) {
        return Err(format!("--spatial_dim is {rank}; use 2 or 3"));
    }
    let groups = flags.number("-g", "group_count", 1)?.max(1);
    let mut outputs = flags.number("-k", "out_channels", 32)?;
    // The library logs the second axis of the weights there, which counts one group.
    if is_logged && flags.text("-m", "mode") == Some("trans") {
        outputs = outputs.saturating_mul(groups);
    }
    let op = match flags.text("-m", "mode").unwrap_or("conv") {
        "conv" => Op::Conv,
        "trans" => Op::Transposed,
        other => {
            return Err(format!(
                "-m (--mode) is {:?}; use conv or trans",
                excerpt(other, 40)
            ));
        }
    };
    let mut case = Case {
        op,
        dtype,
        batch: flags.number("-n", "batchsize", 100)?,
        groups,
        in_channels_per_group: per_group("-c", flags.number("-c", "in_channels", 3)?, groups)?,
        out_channels_per_group: per_group("-k", outputs, groups)?,
        bias: flags.number("-b", "bias", 0)? != 0,
        ..Case::new(vec![Axis::new(1, 1); rank as usize])
    };
    case.layout.x = flags.layout("-I", "in_layout");
    case.layout.w = flags.layout("-f", "fil_layout");
    case.layout.dy = flags.layout("-O", "out_layout");
    for AxisFlags {
        key,
        stem,
        short,
        default,
    } in axis_flags_of(op)
    {
        let mut values = Vec::new();
        for index in 3 - case.rank()..3 {
            let long = format!("{stem}_{}", AXIS_LETTERS[index]);
            values.push(flags.number(short[index], &long, default)?);
        }
        per_axis_named(key)
            .ok_or(key)?
            .spread(&mut case.axes, &values)?;
    }
    pad(&mut case, flags.text("-z", "pad_mode").unwrap_or("default"))?;
    crate::format::validate(&case)?;
    let mask = flags.number("-F", "forw", 0)?;
    if !(0..=7).contains(&mask) {
        return Err(format!("-F (--forw) is {mask}; use 0 to 7"));
    }
    Ok(DIRECTIONS
        .iter()
        .filter(|(bit, _)| mask == 0 || mask & bit != 0)
        .map(|&(_, pass)| case.in_pass(pass))
        .collect())
}
