//! MIOpenDriver command lines, which MIOpen's logs contain too.

use super::flags::{Flags, plain_words, spelled};
use super::{Notes, Parsed, per_group, whole_number};
use crate::base::text::excerpt;
use crate::case::params::per_axis_named;
use crate::case::{Axis, Case, Dtype, Layout, Op, Pass};
use regex::Regex;
use std::sync::LazyLock;

const DRIVERS: [(&str, Dtype); 4] = [
    ("conv", Dtype::F32),
    ("convfp16", Dtype::F16),
    ("convbfp16", Dtype::Bf16),
    ("convint8", Dtype::I8),
];
const DIRECTIONS: [(i64, Pass); 3] = [(1, Pass::Fwd), (2, Pass::BwdData), (4, Pass::BwdWeights)];

/// Of one per-axis value: the case's key, the start of a long flag such as `--in_h`, the short
/// flags for depth, height and width, and the default.
type AxisFlags = (&'static str, &'static str, [&'static str; 3], i64);

#[rustfmt::skip]
const AXIS_FLAGS: [AxisFlags; 6] = [
    ("field", "in", ["-!", "-H", "-W"], 32),
    ("kernel", "fil", ["-@", "-y", "-x"], 3),
    ("pad_lower", "pad", ["-$", "-p", "-q"], 0),
    ("stride", "conv_stride", ["-#", "-u", "-v"], 1),
    ("dilation", "dilation", ["-^", "-l", "-j"], 1),
    ("output_padding", "trans_output_pad", ["-%", "-Y", "-X"], 0),
];
const WITHOUT_EFFECT: &str = "-t time -i iter -V verify -C verification_cache -w wall -s search -S solution -G gpualloc \
    -P printconv -o dump_output -d in_data -e weights -a in_bias -D dout_data -N init_output_nan tuning_policy";
/// They change the problem in ways that a case cannot hold.
const LEFT_OUT: [&str; 7] = [
    "-r pad_val",
    "-Z tensor_vect",
    "-L vector_length",
    "-M math_type",
    "-U in_cast_type",
    "-R wei_cast_type",
    "-T out_cast_type",
];
/// The order in which MIOpen logs those flags that it always does.
const LOGGED: &str = "-n -c -H -W -k -y -x -p -q -u -v -l -j -m -g";
const AXIS_LETTERS: [char; 3] = ['d', 'h', 'w'];

fn axis_flags_of(op: Op) -> impl Iterator<Item = AxisFlags> {
    AXIS_FLAGS
        .into_iter()
        .filter(move |&(key, ..)| key != "output_padding" || op == Op::Transposed)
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
        || case.has_model_form()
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
    for (key, stem, short, _) in axis_flags_of(case.op) {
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
    command(case).is_some_and(|line| super::reads_back(&line, case))
}

/// rocMLIR adds an axis of groups, and has other letters for the rest.
pub(super) fn take_layout(flags: &mut Flags, names: &str) -> Parsed<Layout> {
    let name = flags.take_all(names).pop().unwrap_or("NCHW".into());
    let role = |letter: char| match letter.to_ascii_uppercase() {
        'G' => None,
        'K' => Some(if name.contains(['C', 'c']) { 'N' } else { 'C' }),
        'D' | 'H' | 'W' | 'X' | 'Y' | '0'..='2' => Some('.'),
        other => Some(other),
    };
    match &*name.chars().filter_map(role).collect::<String>() {
        "NC.." | "NC..." => Ok(Layout::Contiguous),
        "N..C" | "N...C" => Ok(Layout::ChannelsLast),
        _ => Err(format!(
            "the layout is {:?}; use NCHW, NHWC, NCDHW or NDHWC",
            excerpt(&name, 40)
        )),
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

/// The first argument. IREE and rocMLIR keep commands without the program's name.
static DRIVER: LazyLock<Regex> = LazyLock::new(|| {
    let named = r"MIOpenDriver\S*\s+['\x22]?(conv(?:[a-df-np-z0-9]\w*)?)\b";
    let bare =
        r"(?:^|[\s'\x22])(conv(?:b?fp\d+|int8)?)\s+(?:-[ncHWFfIO]|--batchsize|--in_channels)\s";
    Regex::new(&format!("{named}|{bare}")).expect("valid pattern")
});

pub fn is_command(line: &str) -> bool {
    line.contains("MIOpenDriver")
        || line.contains("Command [Log")
        || line.contains("conv") && DRIVER.is_match(line)
}

/// One case per direction. `None` for a line that runs no convolution.
pub fn read(line: &str, notes: &mut Notes) -> Option<Parsed<Vec<Case>>> {
    let Some(found) = DRIVER.captures(line) else {
        let is_cut = line.contains("Command [LogCmdConvolution");
        return is_cut.then(|| Err("the command is cut short".into()));
    };
    let driver = found.get(1).or(found.get(2))?;
    let dtype = match DRIVERS.iter().find(|(name, _)| *name == driver.as_str()) {
        Some(&(_, dtype)) => dtype,
        None if driver.as_str().ends_with("fp8") => Dtype::Fp8,
        None => {
            return Some(Err(format!(
                "unknown driver {:?}",
                excerpt(driver.as_str(), 40)
            )));
        }
    };
    let is_logged = line.contains("Command [");
    let flags = Flags::parse(&plain_words(&line[driver.end()..]));
    Some(flags.and_then(|flags| {
        check_whole(&flags, is_logged)?;
        read_flags(dtype, flags, is_logged, notes)
    }))
}

/// A logged command ends with its direction. Any other may leave some out, but not stop amid the sizes
/// or between a height and its width.
fn check_whole(flags: &Flags, is_logged: bool) -> Parsed<()> {
    let is_given = |flag: &str| flags.peek(flag).is_some();
    let missing = LOGGED.split(' ').find(|flag| !is_given(flag));
    let follows_log = flags
        .0
        .iter()
        .map(|(flag, _)| flag.as_str())
        .eq(LOGGED.split(' ').take(flags.0.len()));
    let has_end = is_given("-F") || is_given("-t");
    let next = missing.unwrap_or("-F");
    if is_logged && !has_end || follows_log && !"-p -u -l -m -g -F".contains(next) {
        return Err(format!("the command is cut short: it has no {next}"));
    }
    Ok(())
}

fn read_flags(
    dtype: Dtype,
    mut flags: Flags,
    is_logged: bool,
    notes: &mut Notes,
) -> Parsed<Vec<Case>> {
    let op = match flags.take_all("-m mode").pop().as_deref() {
        None | Some("conv") => Op::Conv,
        Some("trans") => Op::Transposed,
        Some(other) => return Err(format!("-m is {:?}; use conv or trans", excerpt(other, 40))),
    };
    let mut defaulted = Vec::new();
    let mut number = |short: &'static str, long: &str, default: i64| {
        let Some(text) = flags.take_all(&format!("{short} {long}")).pop() else {
            defaulted.extend(LOGGED.split(' ').chain(["-F"]).find(|flag| *flag == short));
            return Ok(default);
        };
        whole_number(&format!("{short} (--{long})"), &text)
    };
    let rank = number("-_", "spatial_dim", 2)?;
    if !matches!(rank, 2 | 3) {
        return Err(format!("--spatial_dim is {rank}; use 2 or 3"));
    }
    let groups = number("-g", "group_count", 1)?.max(1);
    let mut outputs = number("-k", "out_channels", 32)?;
    // The library logs the second axis of the weights there, which counts one group.
    if is_logged && op == Op::Transposed {
        outputs = outputs.saturating_mul(groups);
    }
    let mut case = Case {
        op,
        dtype,
        batch: number("-n", "batchsize", 100)?,
        groups,
        in_channels_per_group: per_group("-c", number("-c", "in_channels", 3)?, groups)?,
        out_channels_per_group: per_group("-k", outputs, groups)?,
        bias: number("-b", "bias", 0)? != 0,
        ..Case::new(vec![Axis::new(1, 1); rank as usize])
    };
    for (key, stem, short, default) in AXIS_FLAGS {
        let mut values = Vec::new();
        for (short, letter) in short.into_iter().zip(AXIS_LETTERS) {
            values.push(number(short, &format!("{stem}_{letter}"), default)?);
        }
        if key != "output_padding" || op == Op::Transposed {
            let param = per_axis_named(key).ok_or(key)?;
            param.spread(&mut case.axes, &values[3 - rank as usize..])?;
        }
    }
    let mask = number("-F", "forw", 0)?;
    case.layout.x = take_layout(&mut flags, "-I in_layout")?;
    case.layout.w = take_layout(&mut flags, "-f fil_layout")?;
    case.layout.dy = take_layout(&mut flags, "-O out_layout")?;
    pad(
        &mut case,
        &flags
            .take_all("-z pad_mode")
            .pop()
            .unwrap_or("default".into()),
    )?;
    for names in LEFT_OUT {
        if let Some(value) = flags.take_all(names).pop() {
            notes.add(&format!("left out {} {value}", spelled(&names[3..])));
        }
    }
    flags.finish(WITHOUT_EFFECT)?;
    if !defaulted.is_empty() {
        notes.add(&format!(
            "took MIOpenDriver's defaults for {}",
            defaulted.join(" ")
        ));
    }
    crate::format::validate(&case)?;
    if !(0..=7).contains(&mask) {
        return Err(format!("-F (--forw) is {mask}; use 0 to 7"));
    }
    Ok(DIRECTIONS
        .iter()
        .filter(|(bit, _)| mask == 0 || mask & bit != 0)
        .map(|&(_, pass)| case.in_pass(pass))
        .collect())
}
