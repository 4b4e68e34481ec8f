//! The options of a batch file, which stay in force from one descriptor to the next.

use super::{descriptor, layout_of, post_ops_of, source_type};
use crate::case::{Case, Dtype, Layout, Op, Pass, PostOp};
use crate::format::{Parsed, whole_number};
use regex::Regex;

/// Lists multiply, and oneDNN's own files stay in the low hundreds.
const MAX_COMBINATIONS: usize = 4096;

pub enum Action {
    Nothing,
    Include(String),
    /// With the problem's name.
    Cases(Vec<Case>, Option<String>),
}

#[derive(Clone, Copy, PartialEq)]
enum Driver {
    Known(Op),
    /// Pooling, for one, has descriptors that look much the same.
    Other,
}

/// An empty list stands for the option's default.
#[derive(Default)]
pub struct Options {
    driver: Option<Driver>,
    directions: Vec<(Pass, bool)>,
    dtypes: Vec<Dtype>,
    has_bias: Vec<bool>,
    sources: Vec<Layout>,
    destinations: Vec<Layout>,
    batches: Vec<i64>,
    post_ops: Vec<Vec<PostOp>>,
    pattern: Option<Regex>,
}

fn list<T: PartialEq>(values: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    let mut distinct = Vec::new();
    for value in values.split(',').filter(|value| !value.is_empty()) {
        let value = parse(value)?;
        if distinct.len() >= MAX_COMBINATIONS {
            return Err(format!(
                "the list is over the limit of {MAX_COMBINATIONS} values"
            ));
        }
        if !distinct.contains(&value) {
            distinct.push(value);
        }
    }
    Ok(distinct)
}

fn direction(name: &str) -> Parsed<(Pass, bool)> {
    match name.to_ascii_uppercase().as_str() {
        "FWD_B" => Ok((Pass::Fwd, true)),
        "FWD_D" | "FWD_I" => Ok((Pass::Fwd, false)),
        "BWD_D" => Ok((Pass::BwdData, false)),
        "BWD_W" | "BWD_WB" => Ok((Pass::BwdWeights, false)),
        _ => Err(format!(
            "unknown direction {name:?}; use FWD_B, FWD_D, FWD_I, BWD_D, BWD_W or BWD_WB"
        )),
    }
}

/// The source's type from `u8s8f32`.
fn configuration(name: &str) -> Parsed<Dtype> {
    source_type(
        ["f64", "f32", "f16", "bf16", "u8", "s8"]
            .into_iter()
            .find(|first| name.starts_with(first))
            .unwrap_or(name),
    )
}

fn multiply<T>(cases: &mut Vec<Case>, values: &[T], set: impl Fn(&mut Case, &T)) -> Parsed<()> {
    if cases.len() * values.len() > MAX_COMBINATIONS {
        return Err(format!(
            "the options in force multiply to over the limit of {MAX_COMBINATIONS} cases"
        ));
    }
    let with = |case: &Case, value: &T| {
        let mut case = case.clone();
        set(&mut case, value);
        case
    };
    if !values.is_empty() {
        *cases = cases
            .iter()
            .flat_map(|case| values.iter().map(|value| with(case, value)))
            .collect();
    }
    Ok(())
}

impl Options {
    pub fn token(&mut self, token: &str) -> Parsed<Action> {
        let Some(option) = token.strip_prefix("--") else {
            return if descriptor::is_descriptor(token) {
                self.expand(token)
            } else {
                Ok(Action::Nothing)
            };
        };
        let (name, values) = option.split_once('=').unwrap_or((option, ""));
        match name {
            "conv" => self.driver = Some(Driver::Known(Op::Conv)),
            "deconv" => self.driver = Some(Driver::Known(Op::Transposed)),
            "pool" | "lrn" | "bnorm" | "gnorm" | "ip" | "resampling" | "rnn" | "matmul"
            | "reorder" | "eltwise" => self.driver = Some(Driver::Other),
            _ if self.driver == Some(Driver::Other) => {}
            "reset" => {
                *self = Self {
                    driver: self.driver,
                    ..Self::default()
                }
            }
            "batch" => return Ok(Action::Include(values.to_owned())),
            _ => self.set(name, values).map_err(|cause| {
                format!("--{name}: {}", crate::base::text::excerpt(&cause, 200))
            })?,
        }
        Ok(Action::Nothing)
    }

    fn set(&mut self, name: &str, values: &str) -> Parsed<()> {
        match name {
            "dir" => self.directions = list(values, direction)?,
            "dt" => {
                self.dtypes = list(values, |types| {
                    source_type(types.split(':').next().unwrap_or(types))
                })?
            }
            "cfg" => self.dtypes = list(values, configuration)?,
            "bia-dt" => self.has_bias = list(values, |dtype| Ok(dtype != "undef"))?,
            "stag" => self.sources = list(values, |tag| Ok(layout_of(tag)))?,
            "dtag" => self.destinations = list(values, |tag| Ok(layout_of(tag)))?,
            "mb" => self.batches = list(values, |batch| whole_number("the batch", batch))?,
            // An empty entry means no post-ops, as in `--attr-post-ops=,sum`.
            "attr-post-ops" => self.post_ops = values.split(',').map(post_ops_of).collect(),
            "match" => self.pattern = Some(Regex::new(values).map_err(|cause| cause.to_string())?),
            _ => {}
        }
        Ok(())
    }

    fn expand(&self, token: &str) -> Parsed<Action> {
        let Driver::Known(op) = self.driver.unwrap_or(Driver::Known(Op::Conv)) else {
            return Ok(Action::Nothing);
        };
        if self
            .pattern
            .as_ref()
            .is_some_and(|pattern| !pattern.is_match(token))
        {
            return Ok(Action::Nothing);
        }
        let descriptor = descriptor::read(token, op, false)?;
        let mut cases = vec![Case {
            bias: true,
            ..descriptor.case
        }];
        multiply(&mut cases, &self.directions, |case, &direction| {
            (case.pass, case.bias) = direction
        })?;
        multiply(&mut cases, &self.has_bias, |case, &has_bias| {
            case.bias |= has_bias
        })?;
        multiply(&mut cases, &self.dtypes, |case, &dtype| case.dtype = dtype)?;
        multiply(&mut cases, &self.sources, |case, &layout| {
            case.layout.x = layout
        })?;
        multiply(&mut cases, &self.destinations, |case, &layout| {
            case.layout.dy = layout
        })?;
        multiply(&mut cases, &self.batches, |case, &batch| {
            case.batch = if batch == 0 { case.batch } else { batch }
        })?;
        multiply(&mut cases, &self.post_ops, |case, post_ops| {
            case.post_ops.clone_from(post_ops)
        })?;
        for case in &mut cases {
            case.drop_unused();
            crate::format::validate(case)?;
        }
        Ok(Action::Cases(cases, descriptor.name))
    }
}
