//! How many elements of a result are wrong, and where they lie.

use super::allowance::Allowance;
use super::recipe::{Check, Recipe};
use super::{Expected, WrongValues, precision, stages};
use crate::base::hash::mix;
use crate::base::text;
use crate::case::stages::Action;
use crate::case::{Case, Dtype, Op, Output};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The smallest subnormal in an `f16` operand, over its smallest normal value.
const LEAST_SUBNORMAL: f64 = 1.0 / 16.0;
const MAX_EXAMPLES: usize = 6;
const MAX_EXAMPLES_IN_MESSAGE: usize = 3;
const PICTURE_ROWS: usize = 24;
const PICTURE_COLUMNS: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    /// Which output is wrong, where the pass has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub wrong: usize,
    pub shape: Vec<usize>,
    pub examples: Vec<Example>,
    /// Such as "the last 3 channels". Empty if no axis confines the wrong elements.
    pub places: Vec<String>,
    /// `#` for wrong and `.` for right: the first two axes down, the spatial ones across.
    pub picture: Vec<String>,
    /// The wrong output, for data on which a repeatable mistake gives the same one on any machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// Set if every error is smaller than any term.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits: Option<Bits>,
    /// Set if the errors as a whole changed the tolerance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowance: Option<Allowance>,
    /// Set if a quantised case was judged by the float type that it ran in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub computed_in: Option<Dtype>,
}

/// A result's precision.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Bits {
    pub seen: i32,
    pub expected: i32,
}

/// One output of a result, beside what it should be.
pub(super) struct Comparison<'a> {
    pub case: &'a Case,
    pub output: Output,
    pub recipe: &'a Recipe,
    pub expected: &'a Expected,
    pub got: &'a [f32],
}

/// Values are text because JSON has no NaN.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Example {
    pub index: Vec<usize>,
    pub want: String,
    pub got: String,
}

/// An output as a matrix, scaled down to at most `PICTURE_ROWS` by `PICTURE_COLUMNS` cells.
struct Picture {
    /// Of the output, before scaling.
    rows: usize,
    columns: usize,
    cells: Vec<Vec<char>>,
}

impl Picture {
    fn new(shape: &[usize]) -> Self {
        let rows: usize = shape.iter().take(2).product();
        let columns: usize = shape.iter().skip(2).product();
        let cells = vec![vec!['.'; columns.min(PICTURE_COLUMNS)]; rows.min(PICTURE_ROWS)];
        Self {
            rows,
            columns,
            cells,
        }
    }

    fn mark(&mut self, flat: usize) {
        let row = flat / self.columns * self.rows.min(PICTURE_ROWS) / self.rows;
        let column = flat % self.columns * self.columns.min(PICTURE_COLUMNS) / self.columns;
        self.cells[row][column] = '#';
    }

    fn into_lines(self) -> Vec<String> {
        self.cells.into_iter().map(String::from_iter).collect()
    }
}

impl Comparison<'_> {
    fn wrong_indices(&self) -> impl Iterator<Item = usize> {
        (0..self.got.len()).filter(|&index| !self.expected.accepts(index, self.got[index]))
    }

    /// Leaves out the elements that should be NaN or infinite.
    fn wrong_finite_indices(&self) -> impl Iterator<Item = usize> {
        self.wrong_indices()
            .filter(|&index| self.expected.want[index].is_finite())
    }

    pub fn error(&self, index: usize) -> f64 {
        self.expected
            .unscaled(index, self.got[index] - self.expected.want[index])
    }

    pub fn mismatch(&self) -> Option<(Mismatch, WrongValues)> {
        let is_wrong = self.wrong_indices().next().is_some();
        match self.allowance(is_wrong) {
            None if !is_wrong => None,
            None => self.describe(None),
            Some(allowance) => {
                let expected = &self.expected.with(allowance);
                Comparison { expected, ..*self }.describe(Some(allowance))
            }
        }
    }

    fn describe(&self, allowance: Option<Allowance>) -> Option<(Mismatch, WrongValues)> {
        self.wrong_indices().next()?;
        let shape = self.case.output_shape(self.output);
        let mut picture = Picture::new(&shape);
        let mut affected: Vec<Vec<bool>> = shape.iter().map(|&size| vec![false; size]).collect();
        let mut wrong = 0;
        let mut examples = Vec::new();
        let mut index = vec![0; shape.len()];
        for flat in self.wrong_indices() {
            let mut rest = flat;
            for axis in (0..shape.len()).rev() {
                index[axis] = rest % shape[axis];
                rest /= shape[axis];
                affected[axis][index[axis]] = true;
            }
            picture.mark(flat);
            wrong += 1;
            if examples.len() < MAX_EXAMPLES {
                examples.push(self.example(flat, &index));
            }
        }
        let mut places = Vec::new();
        for (axis, affected) in affected.iter().enumerate() {
            places.extend(place(self.case, self.output, axis, affected));
        }
        let is_truncated = matches!(allowance, Some(Allowance::OneRounding { .. }));
        // In a long sum, the last place can be worth more than a term.
        let class = if is_truncated {
            WrongValues::Rounding
        } else {
            self.classify()
        };
        let mismatch = Mismatch {
            name: (self.case.outputs().len() > 1).then(|| self.output.name().into()),
            wrong,
            shape,
            examples,
            places,
            picture: picture.into_lines(),
            output: self.describe_output(),
            bits: (class == WrongValues::Rounding && !is_truncated).then(|| self.bits()),
            allowance,
            computed_in: None,
        };
        Some((mismatch, class))
    }

    fn example(&self, flat: usize, index: &[usize]) -> Example {
        let want = self.expected.want[flat];
        let want = if want.is_nan() {
            "NaN or infinity".into()
        } else {
            show(want)
        };
        Example {
            index: index.to_vec(),
            want,
            got: show(self.got[flat]),
        }
    }

    /// A few values, or else a digest. Both leave out the rounding that is allowed on exact data.
    fn describe_output(&self) -> Option<String> {
        const MAX_LISTED: usize = 8;
        // An 8-bit result is a whole number of steps, whatever the scales.
        let is_exact = matches!(self.recipe.check, Check::Exact(_))
            || crate::case::tags::Tag::Requantized.holds(self.case);
        let has_fractions = self.case.has_action(Action::makes_fractions);
        if !is_exact || has_fractions || !self.expected.may_be_special.is_empty() {
            return None;
        }
        let rounded = self.got.iter().enumerate().map(|(index, &value)| {
            let whole = self.expected.unscaled(index, value).round();
            // Adding zero turns -0 into 0.
            (whole * f64::from(self.expected.units.at(index))) as f32 + 0.0
        });
        if self.got.len() <= MAX_LISTED {
            return Some(rounded.map(show).collect::<Vec<_>>().join(" "));
        }
        let bits = rounded.map(|value| {
            if value.is_nan() {
                u32::MAX
            } else {
                value.to_bits()
            }
        });
        let digest = bits.fold(0, |digest, bits| mix(digest ^ u64::from(bits)));
        Some(format!("digest {:08x}", digest >> 32))
    }

    fn classify(&self) -> WrongValues {
        let got = self.got;
        let mut half_a_term = self.recipe.products().start() / 2.0 * stages::least_gain(self.case);
        if self.case.data.has_subnormals() {
            half_a_term *= LEAST_SUBNORMAL;
        }
        let wrong = || self.wrong_finite_indices();
        if wrong().next().is_none() {
            WrongValues::SpecialValueLost
        } else if wrong().any(|index| is_poison(got[index])) {
            WrongValues::NeverWritten
        } else if wrong().any(|index| !got[index].is_finite()) {
            WrongValues::NotFinite
        } else if got.iter().all(|&value| value == 0.0) {
            WrongValues::AllZero
        } else if wrong().any(|index| self.error(index).abs() >= half_a_term) {
            WrongValues::WholeTerms
        } else {
            WrongValues::Rounding
        }
    }

    /// The wrong elements' errors against a typical element, or against their own values if
    /// only that shows a loss.
    fn bits(&self) -> Bits {
        let want = &self.expected.want;
        let value = |index: usize| self.expected.unscaled(index, want[index]);
        let wrong = || self.wrong_finite_indices();
        let errors = || wrong().map(|index| self.error(index));
        let all = (0..want.len()).map(value).filter(|value| value.is_finite());
        let expected = self.recipe.rounding.bits;
        let mut seen = precision::bits(all, errors()).round();
        if seen >= f64::from(expected) {
            seen = precision::bits(wrong().map(value), errors()).round();
        }
        Bits {
            seen: seen.max(0.0) as i32,
            expected,
        }
    }
}

impl Mismatch {
    pub fn location(&self) -> String {
        match &self.places[..] {
            [] if self.wrong == self.shape.iter().product::<usize>() => {
                "Every element is wrong.".into()
            }
            [] => "The wrong elements are spread over the whole result.".into(),
            places => format!("The wrong elements lie in {}.", text::list(places)),
        }
    }
}

/// Whether the value is what a poisoned heap holds, in a block that is new or was freed.
fn is_poison(value: f32) -> bool {
    // As f32 and as bf16. The largest f32 starts with the same bytes, and is a real result.
    matches!(
        value.to_bits(),
        0x7f7f_7f7f | 0x7f7f_0000 | 0x8080_8080 | 0x8080_0000
    )
}

fn show(value: f32) -> String {
    if value == 0.0 || (1e-4..1e9).contains(&value.abs()) {
        value.to_string()
    } else {
        format!("{value:e}")
    }
}

/// Describes which indices of one axis of the result are affected, unless all are.
fn place(case: &Case, output: Output, axis: usize, affected: &[bool]) -> Option<String> {
    let is_weights = output == Output::Dw;
    let has_samples = matches!(output, Output::Y | Output::Dx);
    let channel_axis = if has_samples { 1 } else { 0 };
    if axis == channel_axis && case.groups > 1 && case.pointwise_channels.is_none() {
        return place_in_groups(affected, case.groups as usize);
    }
    let filter_axis = match case.op {
        Op::Conv => 0,
        Op::Transposed => 1,
    };
    match axis {
        0 if has_samples => describe(affected, "sample"),
        _ if is_weights && axis == filter_axis => describe(affected, "filter"),
        0 | 1 => describe(affected, "channel"),
        _ => describe(affected, if is_weights { "tap" } else { "position" })
            .map(|place| format!("{place} of axis {}", axis - 2)),
    }
}

/// As `place`, for an axis of channels that are split into groups.
fn place_in_groups(affected: &[bool], group_count: usize) -> Option<String> {
    if !affected.contains(&false) {
        return None;
    }
    let per_group = affected.len() / group_count;
    let mut groups = vec![false; group_count];
    let mut channels = vec![false; per_group];
    for (index, &hit) in affected.iter().enumerate() {
        groups[index / per_group] |= hit;
        channels[index % per_group] |= hit;
    }
    let groups = describe(&groups, "group").unwrap_or("every group".into());
    match describe(&channels, "channel") {
        Some(channels) => Some(format!("{channels} of {groups}")),
        None => Some(groups),
    }
}

/// Such as "the last 3 channels". `None` if all are affected, or none.
fn describe(affected: &[bool], noun: &str) -> Option<String> {
    let size = affected.len();
    let count = affected.iter().filter(|&&hit| hit).count();
    let leading = affected.iter().take_while(|&&hit| hit).count();
    let trailing = affected.iter().rev().take_while(|&&hit| hit).count();
    let first = affected.iter().position(|&hit| hit)?;
    let some = if count == 1 {
        noun.to_owned()
    } else {
        text::count(count, noun)
    };
    Some(match count {
        _ if count == size => return None,
        _ if trailing == size - 1 && size > 2 => format!("all but the first {noun}"),
        _ if leading == count => format!("the first {some}"),
        _ if trailing == count => format!("the last {some}"),
        _ if leading + trailing == count => format!("the {noun}s at both edges"),
        1 => format!("{noun} {first}"),
        _ => format!("{count} of the {size} {noun}s"),
    })
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elements = text::count(self.shape.iter().product::<usize>(), "element");
        write!(f, "{} of {elements} wrong", self.wrong)?;
        if let Some(name) = &self.name {
            write!(f, " in {name}")?;
        }
        if let Some(Bits { seen, expected }) = self.bits {
            write!(
                f,
                " by rounding, with no wrong term: about {seen} bits of precision where {expected} are expected"
            )?;
        }
        if let Some(Allowance::OneRounding { dtype, .. }) = self.allowance {
            write!(
                f,
                " by rounding toward zero to {dtype} (declare \"truncates\" if that is meant)"
            )?;
        }
        for Example { index, want, got } in self.examples.iter().take(MAX_EXAMPLES_IN_MESSAGE) {
            write!(f, "; at {index:?} wanted {want}, got {got}")?;
        }
        Ok(())
    }
}
