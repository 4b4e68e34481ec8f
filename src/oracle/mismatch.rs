//! How many elements of a result are wrong, and where they lie.

use super::{Expected, Tolerance, WrongValues};
use crate::base::hash::mix;
use crate::base::text;
use crate::case::{Case, Pass};
use serde::{Deserialize, Serialize};
use std::fmt;

const MAX_EXAMPLES: usize = 6;
const PICTURE_ROWS: usize = 24;
const PICTURE_COLUMNS: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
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
}

/// Values are text because JSON has no NaN.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Example {
    pub index: Vec<usize>,
    pub want: String,
    pub got: String,
}

impl Mismatch {
    pub(super) fn find(case: &Case, expected: &Expected, got: &[f32]) -> Option<Self> {
        let mut wrong_indices = (0..got.len())
            .filter(|&index| !expected.accepts(index, got[index]))
            .peekable();
        wrong_indices.peek()?;
        let shape = case.result_shape();
        let (rows, columns) = (shape[0] * shape[1], got.len() / (shape[0] * shape[1]));
        let mut picture = vec![vec!['.'; columns.min(PICTURE_COLUMNS)]; rows.min(PICTURE_ROWS)];
        let mut affected: Vec<Vec<bool>> = shape.iter().map(|&size| vec![false; size]).collect();
        let (mut wrong, mut examples, mut index) = (0, Vec::new(), shape.clone());
        for flat in wrong_indices {
            let mut rest = flat;
            for axis in (0..shape.len()).rev() {
                (index[axis], rest) = (rest % shape[axis], rest / shape[axis]);
                affected[axis][index[axis]] = true;
            }
            picture[flat / columns * rows.min(PICTURE_ROWS) / rows]
                [flat % columns * columns.min(PICTURE_COLUMNS) / columns] = '#';
            wrong += 1;
            if examples.len() < MAX_EXAMPLES {
                let want = if expected.want[flat].is_nan() {
                    "NaN or infinity".into()
                } else {
                    show(expected.want[flat])
                };
                examples.push(Example {
                    index: index.clone(),
                    want,
                    got: show(got[flat]),
                });
            }
        }
        let places = affected
            .iter()
            .enumerate()
            .filter_map(|(axis, affected)| place(case, axis, affected))
            .collect();
        Some(Self {
            wrong,
            shape,
            examples,
            places,
            picture: picture.into_iter().map(String::from_iter).collect(),
            output: describe_output(expected, got),
        })
    }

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

/// A few values, or else a digest. Both leave out the rounding that is allowed on exact data.
fn describe_output(expected: &Expected, got: &[f32]) -> Option<String> {
    const MAX_LISTED: usize = 8;
    let is_exact =
        matches!(expected.tolerance, Tolerance::Uniform(_)) && expected.may_be_special.is_empty();
    if !is_exact {
        return None;
    }
    // Adding zero turns -0 into 0.
    let rounded = got.iter().map(|value| value.round() + 0.0);
    if got.len() <= MAX_LISTED {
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

/// Whether the value is what a poisoned heap holds, in a block that is new or was freed.
fn is_poison(value: f32) -> bool {
    matches!(value.to_bits() >> 16, 0x7f7f | 0x8080)
}

pub(super) fn classify(expected: &Expected, got: &[f32]) -> WrongValues {
    // Half of the smallest product in each kind of data.
    let least_term = match expected.tolerance {
        Tolerance::Uniform(_) => 0.5,
        Tolerance::Each(_) => 1.0 / 32.0,
    };
    let wrong = || {
        let indices = (0..got.len()).filter(|&index| !expected.accepts(index, got[index]));
        indices
            .map(|index| (expected.want[index], got[index]))
            .filter(|(want, _)| want.is_finite())
    };
    if wrong().next().is_none() {
        WrongValues::SpecialValueLost
    } else if wrong().any(|(_, got)| is_poison(got)) {
        WrongValues::NeverWritten
    } else if wrong().any(|(_, got)| !got.is_finite()) {
        WrongValues::NotFinite
    } else if got.iter().all(|&value| value == 0.0) {
        WrongValues::AllZero
    } else if wrong().any(|(want, got)| (got - want).abs() >= least_term) {
        WrongValues::WholeTerms
    } else {
        WrongValues::Rounding
    }
}

fn show(value: f32) -> String {
    if value == 0.0 || (1e-4..1e9).contains(&value.abs()) {
        value.to_string()
    } else {
        format!("{value:e}")
    }
}

/// Describes which indices of one axis of the result are affected, unless all are.
fn place(case: &Case, axis: usize, affected: &[bool]) -> Option<String> {
    let is_weights = case.pass == Pass::BwdWeights;
    let per_group = affected.len() / case.groups as usize;
    if axis == usize::from(!is_weights) && case.groups > 1 {
        let groups: Vec<bool> = affected
            .chunks(per_group)
            .map(|group| group.contains(&true))
            .collect();
        let channels: Vec<bool> = (0..per_group)
            .map(|channel| {
                affected
                    .iter()
                    .skip(channel)
                    .step_by(per_group)
                    .any(|&hit| hit)
            })
            .collect();
        let parts = [
            describe(&channels, "channel"),
            describe(&groups, "group").or(Some("every group".into())),
        ];
        return affected
            .contains(&false)
            .then(|| parts.into_iter().flatten().collect::<Vec<_>>().join(" of "));
    }
    match (axis, is_weights) {
        (0, false) => describe(affected, "sample"),
        (0, true) => describe(affected, "filter"),
        (1, _) => describe(affected, "channel"),
        _ => describe(affected, if is_weights { "tap" } else { "position" })
            .map(|place| format!("{place} of axis {}", axis - 2)),
    }
}

fn describe(affected: &[bool], noun: &str) -> Option<String> {
    let (size, count) = (affected.len(), affected.iter().filter(|&&hit| hit).count());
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
        write!(
            f,
            "{} of {} wrong",
            self.wrong,
            text::count(self.shape.iter().product::<usize>(), "element")
        )?;
        self.examples.iter().take(3).try_for_each(|example| {
            write!(
                f,
                "; at {:?} wanted {}, got {}",
                example.index, example.want, example.got
            )
        })
    }
}
