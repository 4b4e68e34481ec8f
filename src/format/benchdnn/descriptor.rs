//! Problem descriptors such as `g2mb1ic8oc4_ih9kh3sh2ph1`, which verbose logs use too.

use crate::base::text::excerpt;
use crate::case::params::{MAX_SIZE, MAX_STEP};
use crate::case::{Axis, Case, Op};
use crate::format::{Parsed, per_group, whole_number};
use regex::Regex;
use std::collections::HashSet;
use std::sync::LazyLock;

const DEFAULT_BATCH: i64 = 2;
const AXIS_LETTERS: &str = "dhw";

/// The values that a descriptor gives for one axis.
#[derive(Clone, Copy, Default)]
struct AxisValues {
    input: Option<i64>,
    output: Option<i64>,
    kernel: Option<i64>,
    stride: Option<i64>,
    pad_lower: Option<i64>,
    /// Between taps, so one less than the dilation.
    gaps: Option<i64>,
}

impl AxisValues {
    /// benchdnn ignores an axis whose keys all have their neutral values.
    fn is_used(self) -> bool {
        let neutral_at_zero = [
            self.input,
            self.output,
            self.kernel,
            self.pad_lower,
            self.gaps,
        ];
        neutral_at_zero.iter().flatten().any(|&value| value != 0)
            || self.stride.is_some_and(|stride| stride != 1)
    }
}

/// Whether a word is meant as a descriptor, however wrongly.
pub fn is_descriptor(word: &str) -> bool {
    static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
        let (first, key) = ("(g|mb|ic|oc|[iokspd][dhw])", "[a-z]{1,2}");
        let pairs = format!(
            "(?i-u)^_*(?:{first}-?[0-9]+_*)(?:{key}-?[0-9]+_*)*?(?:ic|oc|[ik][dhw])-?[0-9]|^_*{key}[0-9]+_*ic[0-9]+_*[io][cdhw][0-9]"
        );
        Regex::new(&pairs).expect("valid pattern")
    });
    SHAPE.is_match(word)
}

/// Whether the word could be a part of a descriptor, cut anywhere.
pub fn is_piece(word: &str) -> bool {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        let pairs = "(?:(?:g|mb|ic|oc|[iokspd][dhw])[0-9]+_?)+";
        let pattern = format!(r#"^(?:[bcdhw]?[0-9]*_?{pairs}(?:[a-z]{{0,2}}|n.*)|n".*)$"#);
        Regex::new(&pattern).expect("valid pattern")
    });
    PIECE.is_match(word)
}

/// Whether the words are the two parts of one descriptor. Two whole ones repeat a key.
pub fn is_split(start: &str, rest: &str) -> bool {
    if let Some((_, name)) = start.split_once('n') {
        let is_open = name.matches('"').count() == 1 || name.is_empty() && rest.starts_with('"');
        return is_descriptor(start) && is_open && !is_descriptor(rest);
    }
    let whole = [start, rest].concat();
    let (pairs, name) = whole.split_once('n').unwrap_or((&whole, ""));
    let mut keys = pairs
        .split(|c: char| !c.is_ascii_lowercase())
        .filter(|key| !key.is_empty());
    let mut seen = HashSet::new();
    let is_prose = !name.is_empty() && !name.starts_with('"') && !is_piece(rest);
    let ends_in_word = !is_piece(rest) && rest.chars().all(|c| c.is_ascii_lowercase());
    is_piece(&whole) && !is_prose && !ends_in_word && keys.all(|key| seen.insert(key))
}

pub struct Descriptor {
    pub case: Case,
    pub name: Option<String>,
}

/// A key and its value, from the start of the text, and the text that follows them.
fn read_pair(text: &str, allows_negative: bool) -> Parsed<(String, i64, &str)> {
    let (key, rest) = split_run(text, |c| c.is_ascii_alphabetic());
    if key.is_empty() {
        return Err(format!("expected a key at {:?}", excerpt(text, 20)));
    }
    let (digits, rest) = split_run(rest, |c| c.is_ascii_digit() || c == '-');
    let key = excerpt(key, 20).to_ascii_lowercase();
    let value = whole_number(&key, digits)?;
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
    Ok((key, value, rest.strip_prefix('_').unwrap_or(rest)))
}

/// The leading characters that belong, and the rest.
fn split_run(text: &str, belongs: fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

/// Where the value of a key such as `kh` goes.
fn slot_of<'a>(axes: &'a mut [AxisValues; 3], key: &str) -> Option<&'a mut Option<i64>> {
    let &[value_letter, axis_letter] = key.as_bytes() else {
        return None;
    };
    let axis = &mut axes[AXIS_LETTERS.find(char::from(axis_letter))?];
    match value_letter {
        b'i' => Some(&mut axis.input),
        b'o' => Some(&mut axis.output),
        b'k' => Some(&mut axis.kernel),
        b's' => Some(&mut axis.stride),
        b'p' => Some(&mut axis.pad_lower),
        b'd' => Some(&mut axis.gaps),
        _ => None,
    }
}

/// `allows_negative` is for logs, which print the negative padding that benchdnn refuses to read.
pub fn read(text: &str, op: Op, allows_negative: bool) -> Parsed<Descriptor> {
    let mut groups = 1;
    let mut batch = DEFAULT_BATCH;
    let mut inputs = None;
    let mut outputs = None;
    let mut axes = [AxisValues::default(); 3];
    let mut name = None;
    let mut rest = text;
    while !rest.is_empty() {
        if let Some(label) = rest.strip_prefix(['n', 'N']) {
            name = Some(label.trim_matches('"').to_owned());
            break;
        }
        let (key, value, tail) = read_pair(rest, allows_negative)?;
        match key.as_str() {
            "g" => groups = value,
            "mb" => batch = value,
            "ic" => inputs = Some(value),
            "oc" => outputs = Some(value),
            _ => match slot_of(&mut axes, &key) {
                Some(slot) => *slot = Some(value),
                None => return Err(format!("unknown key {key:?}")),
            },
        }
        rest = tail;
    }
    // Height alone stands for a square, and depth alone for a cube.
    let used: &[usize] = match axes.map(AxisValues::is_used) {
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

fn read_axis(values: AxisValues, letter: &str, op: Op) -> Parsed<Axis> {
    let AxisValues {
        input,
        output,
        kernel,
        stride,
        pad_lower,
        gaps,
    } = values;
    let positive = |key: &str, value: Option<i64>| {
        value
            .filter(|&value| value > 0)
            .ok_or(format!("{key}{letter} is missing or zero"))
    };
    let mut axis = Axis::layer(
        positive("i", input)?,
        positive("k", kernel)?,
        positive("s", stride.or(Some(1)))?,
        pad_lower.unwrap_or(0),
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
    axis.pad_lower = pad_lower.unwrap_or(if given.is_some() { total / 2 } else { 0 });
    let least = total - axis.pad_lower;
    // Several trailing pads give the same result. The usual one runs on the most targets.
    let choices = match op {
        Op::Conv => axis.stride,
        Op::Transposed => axis.stride.max(axis.dilation),
    };
    let most = least + choices - 1;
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
    let inputs = case.groups * case.in_channels_per_group;
    let outputs = case.groups * case.out_channels_per_group;
    let mut text = format!("{groups}mb{}ic{inputs}oc{outputs}", case.batch);
    let first_letter = AXIS_LETTERS.len().checked_sub(case.rank())?;
    for (axis, letter) in case.axes.iter().zip(AXIS_LETTERS[first_letter..].chars()) {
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
