//! The options of a batch file, which stay in force from one descriptor to the next.

use super::{attributes, descriptor, layout_of, post_ops_of, source_type};
use crate::case::{Case, Dtype, Layout, Op, Pass, PostOp, QuantizedResult};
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

#[derive(Clone, Copy, Default, PartialEq)]
struct Types {
    source: Dtype,
    /// For a problem with scales or zero points. Any float counts as `f32`.
    result: QuantizedResult,
}

#[derive(Clone, Default)]
struct Arithmetic<'a> {
    types: Types,
    scales: &'a str,
    zero_points: &'a str,
}

/// An empty list stands for the option's default.
#[derive(Default)]
pub struct Options {
    driver: Option<Driver>,
    directions: Vec<(Pass, bool)>,
    types: Vec<Types>,
    scales: Vec<String>,
    zero_points: Vec<String>,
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

/// From `u8:s8:f32`, or from one name for all three.
fn types(names: &str) -> Parsed<Types> {
    let last = names.rsplit(':').next().unwrap_or(names);
    Ok(Types {
        source: source_type(names.split(':').next().unwrap_or(names))?,
        result: last.parse().unwrap_or(QuantizedResult::F32),
    })
}

/// From `u8s8f32`.
fn configuration(name: &str) -> Parsed<Types> {
    const NAMES: [&str; 7] = ["f64", "f32", "bf16", "f16", "u8", "s8", "s32"];
    let first = NAMES.into_iter().find(|first| name.starts_with(first));
    let last = NAMES.into_iter().find(|last| name.ends_with(last));
    types(&format!(
        "{}:{}",
        first.unwrap_or(name),
        last.unwrap_or(name)
    ))
}

fn multiply<'a, C: Clone, T>(
    cases: &mut Vec<C>,
    values: &'a [T],
    set: impl Fn(&mut C, &'a T),
) -> Parsed<()> {
    if cases.len() * values.len() > MAX_COMBINATIONS {
        return Err(format!(
            "the options in force multiply to over the limit of {MAX_COMBINATIONS} cases"
        ));
    }
    let with = |case: &C, value: &'a T| {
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
            "dt" => self.types = list(values, types)?,
            "cfg" => self.types = list(values, configuration)?,
            "bia-dt" => self.has_bias = list(values, |dtype| Ok(dtype != "undef"))?,
            "stag" => self.sources = list(values, |tag| Ok(layout_of(tag)))?,
            "dtag" => self.destinations = list(values, |tag| Ok(layout_of(tag)))?,
            "mb" => self.batches = list(values, |batch| whole_number("the batch", batch))?,
            // An empty entry means no post-ops, as in `--attr-post-ops=,sum`.
            "attr-post-ops" => self.post_ops = values.split(',').map(post_ops_of).collect(),
            "attr-scales" => self.scales = values.split(',').map(String::from).collect(),
            "attr-zero-points" => self.zero_points = values.split(',').map(String::from).collect(),
            "match" => self.pattern = Some(Regex::new(values).map_err(|cause| cause.to_string())?),
            _ => {}
        }
        Ok(())
    }

    /// Every combination of the types, the scales and the zero points.
    fn arithmetics(&self) -> Parsed<Vec<Arithmetic<'_>>> {
        let mut all = vec![Arithmetic::default()];
        multiply(&mut all, &self.types, |one, &types| one.types = types)?;
        multiply(&mut all, &self.scales, |one, list| one.scales = list)?;
        multiply(&mut all, &self.zero_points, |one, list| {
            one.zero_points = list
        })?;
        Ok(all)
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
        multiply(&mut cases, &self.arithmetics()?, |case, arithmetic| {
            case.dtype = arithmetic.types.source;
            attributes::add_scales(case, arithmetic.types.result, arithmetic.scales);
            attributes::add_zero_points(case, arithmetic.types.result, arithmetic.zero_points);
        })?;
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
