//! Problem descriptors such as `g2mb1ic8oc4_ih9kh3sh2ph1`, which verbose logs use too.

use crate::base::text::excerpt;
use crate::case::params::{MAX_SIZE, MAX_STEP};
use crate::case::{Axis, Case, Op};
use crate::format::{Parsed, per_group, whole_number};
use regex::Regex;
use std::sync::LazyLock;

const DEFAULT_BATCH: i64 = 2;
const AXIS_LETTERS: &str = "dhw";
/// Input, output, kernel, stride, leading padding, and gaps between taps.
const VALUE_LETTERS: &str = "iokspd";

type Values = [Option<i64>; 6];

/// Whether a word is meant as a descriptor, however wrongly.
pub fn is_descriptor(word: &str) -> bool {
    static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
        let (first, key) = ("(g|mb|ic|oc|[iokspd][dhw])", "[a-z]{1,2}");
        let pairs = format!(
            "^_*(?:{first}-?[0-9]+_*)(?:{key}-?[0-9]+_*)*?(?:ic|oc|[ik][dhw])-?[0-9]|^_*{key}[0-9]+_*ic[0-9]+_*[io][cdhw][0-9]"
        );
        Regex::new(&pairs).expect("valid pattern")
    });
    SHAPE.is_match(word)
}

pub struct Descriptor {
    pub case: Case,
    pub name: Option<String>,
}

/// `allows_negative` is for logs, which print the negative padding that benchdnn refuses to read.
pub fn read(text: &str, op: Op, allows_negative: bool) -> Parsed<Descriptor> {
    let (mut groups, mut batch, mut inputs, mut outputs) = (1, DEFAULT_BATCH, None, None);
    let (mut axes, mut name, mut rest): ([Values; 3], _, _) = (Default::default(), None, text);
    while !rest.is_empty() {
        if let Some(label) = rest.strip_prefix('n') {
            name = Some(label.trim_matches('"').to_owned());
            break;
        }
        let (key, tail) = rest.split_at(
            rest.find(|c: char| !c.is_ascii_lowercase())
                .unwrap_or(rest.len()),
        );
        if key.is_empty() {
            return Err(format!("expected a key at {:?}", excerpt(rest, 20)));
        }
        let (digits, tail) = tail.split_at(
            tail.find(|c: char| !c.is_ascii_digit() && c != '-')
                .unwrap_or(tail.len()),
        );
        let (key, value) = (excerpt(key, 20), whole_number(&excerpt(key, 20), digits)?);
        let lowest = if allows_negative && key.starts_with('p') {
            -MAX_SIZE
        } else {
            0
        };
        let highest = if key.starts_with(['s', 'd']) {
            MAX_STEP
        } else {
            MAX_SIZE
        };
        if !(lowest..=highest).contains(&value) {
            return Err(format!(
                "{key} is {value}, and must be from {lowest} to {highest}"
            ));
        }
        let place = || {
            VALUE_LETTERS
                .find(key.get(..1)?)
                .zip(AXIS_LETTERS.find(key.get(1..).filter(|letter| letter.len() == 1)?))
        };
        match key.as_str() {
            "g" => groups = value,
            "mb" => batch = value,
            "ic" => inputs = Some(value),
            "oc" => outputs = Some(value),
            _ => place()
                .map(|(index, axis)| axes[axis][index] = Some(value))
                .ok_or(format!("unknown key {key:?}"))?,
        }
        rest = tail.strip_prefix('_').unwrap_or(tail);
    }
    let used: &[usize] = match axes.map(is_used) {
        [false, false, true] => &[2],
        [false, true, false] => &[1, 1],
        [false, true, true] => &[1, 2],
        [true, false, false] => &[0, 0, 0],
        [true, true, true] => &[0, 1, 2],
        [false, false, false] => return Err("there is no input size, such as ih".into()),
        _ => return Err("d keys go with both h and w keys, or with neither".into()),
    };
    let case = Case {
        op,
        batch,
        groups,
        in_channels_per_group: per_group("ic", inputs.ok_or("ic is missing")?, groups)?,
        out_channels_per_group: per_group("oc", outputs.ok_or("oc is missing")?, groups)?,
        ..Case::new(
            used.iter()
                .map(|&index| read_axis(axes[index], &AXIS_LETTERS[index..=index], op))
                .collect::<Parsed<_>>()?,
        )
    };
    Ok(Descriptor { case, name })
}

/// benchdnn ignores an axis whose keys all have their neutral values.
fn is_used(values: Values) -> bool {
    const NEUTRAL: [i64; 6] = [0, 0, 0, 1, 0, 0];
    let mut pairs = values.into_iter().zip(NEUTRAL);
    pairs.any(|(value, neutral)| value.is_some_and(|value| value != neutral))
}

/// The descriptor as benchdnn prints it, which is what `--match` is applied to.
pub fn as_printed(case: &Case, name: Option<&str>) -> String {
    let is_uniform = case.axes.iter().all(|axis| *axis == case.axes[0]);
    let letters = AXIS_LETTERS[3 - case.rank()..].chars();
    let printed: Vec<_> = letters
        .zip(&case.axes)
        .take(if is_uniform { 1 } else { 3 })
        .collect();
    let along = |key: char, value: &dyn Fn(&Axis) -> i64| -> String {
        printed
            .iter()
            .map(|(letter, axis)| format!("{key}{letter}{}", value(axis)))
            .collect()
    };
    let mut text = String::new();
    if case.groups > 1 {
        text += &format!("g{}", case.groups);
    }
    if case.batch != DEFAULT_BATCH {
        text += &format!("mb{}", case.batch);
    }
    text += &format!("ic{}", case.groups * case.in_channels_per_group);
    text += &along('i', &|axis| axis.field);
    text += &format!("oc{}", case.groups * case.out_channels_per_group);
    text += &along('o', &|axis| axis.output(case.op));
    text += &along('k', &|axis| axis.kernel);
    if case.any_axis(|axis| axis.stride > 1) {
        text += &along('s', &|axis| axis.stride);
    }
    text += &along('p', &|axis| axis.pad_lower);
    if case.any_axis(|axis| axis.dilation > 1) {
        text += &along('d', &|axis| axis.dilation - 1);
    }
    text + &name.map_or(String::new(), |name| format!("n\"{name}\""))
}

/// The padding at both ends together that gives exactly this output.
fn total_padding(axis: &Axis, output: i64, op: Op) -> i64 {
    let (windows, image) = if op == Op::Conv {
        (output, axis.field)
    } else {
        (axis.field, output)
    };
    (windows - 1) * axis.stride + axis.span() - image
}

fn read_axis(
    [input, output, kernel, stride, pad, gaps]: Values,
    letter: &str,
    op: Op,
) -> Parsed<Axis> {
    let positive = |key: &str, value: Option<i64>| {
        value
            .filter(|&value| value > 0)
            .ok_or(format!("{key}{letter} is missing or zero"))
    };
    let mut axis = Axis::layer(
        positive("i", input)?,
        positive("k", kernel)?,
        positive("s", stride.or(Some(1)))?,
        pad.unwrap_or(0),
    );
    axis.dilation = gaps.unwrap_or(0) + 1;
    let derived = if op == Op::Conv {
        (axis.padded_input() - axis.span()) / axis.stride + 1
    } else {
        axis.output(op)
    };
    let given = output.filter(|&output| output > 0);
    let output = given.unwrap_or(derived);
    if !(1..=MAX_SIZE).contains(&output) {
        return Err(format!("the output size o{letter} comes to {output}"));
    }
    let total = total_padding(&axis, output, op);
    axis.pad_lower = pad.unwrap_or(if given.is_some() { total / 2 } else { 0 });
    let least = total - axis.pad_lower;
    // Several trailing pads give the same result. The usual one runs on the most targets.
    let most = least
        + if op == Op::Conv {
            axis.stride
        } else {
            axis.stride.max(axis.dilation)
        }
        - 1;
    axis.pad_upper = if (least..=most).contains(&axis.pad_lower) {
        axis.pad_lower
    } else {
        0.clamp(least, most)
    };
    if op == Op::Transposed {
        axis.output_padding = axis.pad_upper - least;
    }
    Ok(axis)
}

pub fn write(case: &Case) -> Option<String> {
    if case.any_axis(Axis::has_extra_transforms) {
        return None;
    }
    let groups = if case.groups > 1 {
        format!("g{}", case.groups)
    } else {
        String::new()
    };
    let (inputs, outputs) = (
        case.groups * case.in_channels_per_group,
        case.groups * case.out_channels_per_group,
    );
    let mut text = format!("{groups}mb{}ic{inputs}oc{outputs}", case.batch);
    for (axis, letter) in case.axes.iter().zip(
        AXIS_LETTERS
            .get(3usize.checked_sub(case.rank())?..)?
            .chars(),
    ) {
        let output = axis.output(case.op);
        text += &format!(
            "_i{letter}{}o{letter}{output}k{letter}{}s{letter}{}d{letter}{}",
            axis.field,
            axis.kernel,
            axis.stride,
            axis.dilation - 1
        );
        // oneDNN takes no negative padding at the start, and less than a stride of it at the end.
        let pad_upper = total_padding(axis, output, case.op) - axis.pad_lower;
        if axis.pad_lower < 0 || pad_upper + axis.stride <= 0 {
            return None;
        }
        text += &format!("p{letter}{}", axis.pad_lower);
    }
    Some(text)
}
