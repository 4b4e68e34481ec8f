//! `--only KEY=A,B`: values that a drawn case must have.

use super::random::{ChaCha, Draw};
use crate::base::error::{Error, Result};
use crate::case::params::{self, COUNTS, Param};
use crate::case::{
    AutoPad, Axis, Case, Dtype, Layout, Layouts, MAX_RANK, Op, Pass, Pattern, PostOp,
};
use std::str::FromStr;

enum Condition {
    Rank(Vec<usize>),
    Op(Vec<Op>),
    Pass(Vec<Pass>),
    Dtype(Vec<Dtype>),
    Count(&'static Param<Case>, Vec<i64>),
    /// Holds on every axis.
    PerAxis(&'static Param<Axis>, Vec<i64>),
    AutoPad(Vec<AutoPad>),
    Bias(Vec<i64>),
    PostOps(Vec<Vec<PostOp>>),
    /// For one operand, by its place in `Layouts::each_mut`, or for all.
    Layout(Option<usize>, Vec<Layout>),
    Partials(Vec<Dtype>),
    Pattern(Vec<Pattern>),
    Model(Vec<String>),
}

#[derive(Default)]
pub struct Only(Vec<Condition>);

type Parsed<T> = std::result::Result<T, String>;

fn each<T>(values: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    values.split(',').map(|value| parse(value.trim())).collect()
}

fn names<T: FromStr<Err = String>>(values: &str) -> Parsed<Vec<T>> {
    each(values, str::parse)
}

fn number(text: &str) -> Parsed<i64> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(1),
        "false" | "no" | "off" => Ok(0),
        _ => text
            .parse()
            .map_err(|_| format!("{text:?} is not a whole number, true or false")),
    }
}

fn in_range<Owner>(param: &Param<Owner>, values: &str) -> Parsed<Vec<i64>> {
    each(values, |text| {
        number(text).and_then(|value| param.check(value).map(|()| value))
    })
}

fn parse(text: &str) -> Parsed<Condition> {
    let (key, values) = text.split_once('=').ok_or("write it as KEY=A,B")?;
    let key = key.trim().replace('-', "_");
    if let Some(param) = COUNTS.iter().find(|param| param.key == key) {
        return Ok(Condition::Count(param, in_range(param, values)?));
    }
    if let Some(param) = params::per_axis_named(&key) {
        return Ok(Condition::PerAxis(param, in_range(param, values)?));
    }
    let rank = |text: &str| {
        text.parse()
            .ok()
            .filter(|rank| (1..=MAX_RANK).contains(rank))
            .ok_or(format!("a rank is from 1 to {MAX_RANK}"))
    };
    let chain = |text: &str| {
        if matches!(text, "none" | "") {
            Ok(Vec::new())
        } else {
            text.split('+').map(str::parse).collect()
        }
    };
    Ok(match key.as_str() {
        "rank" => Condition::Rank(each(values, rank)?),
        "op" => Condition::Op(names(values)?),
        "pass" => Condition::Pass(names(values)?),
        "dtype" => Condition::Dtype(names(values)?),
        "auto_pad" => Condition::AutoPad(names(values)?),
        "bias" => Condition::Bias(each(values, number)?),
        "post_ops" => Condition::PostOps(each(values, chain)?),
        "layout" => Condition::Layout(None, names(values)?),
        "layout.x" => Condition::Layout(Some(0), names(values)?),
        "layout.w" => Condition::Layout(Some(1), names(values)?),
        "layout.dy" => Condition::Layout(Some(2), names(values)?),
        "partials" => Condition::Partials(names(values)?),
        "pattern" | "data.pattern" => Condition::Pattern(names(values)?),
        "model" => Condition::Model(each(values, super::models::check_name)?),
        _ => {
            return Err(format!(
                "unknown key {key:?}; use rank or a key of the case, such as pass, dtype, groups or stride"
            ));
        }
    })
}

/// The layouts of the operands that the pass reads, with their places.
fn layouts_in_use(case: &Case) -> [(usize, Layout); 2] {
    let Layouts { x, w, dy } = case.layout;
    match case.pass {
        Pass::Fwd => [(0, x), (1, w)],
        Pass::BwdData => [(1, w), (2, dy)],
        Pass::BwdWeights => [(0, x), (2, dy)],
    }
}

impl Condition {
    fn holds(&self, case: &Case) -> bool {
        match self {
            Self::Rank(ranks) => ranks.contains(&case.rank()),
            Self::Op(ops) => ops.contains(&case.op),
            Self::Pass(passes) => case.passes().iter().all(|pass| passes.contains(pass)),
            Self::Dtype(dtypes) => dtypes.contains(&case.dtype),
            Self::Count(param, values) => values.contains(&(param.get)(case)),
            Self::PerAxis(param, values) => case
                .axes
                .iter()
                .all(|axis| values.contains(&(param.get)(axis))),
            Self::AutoPad(modes) => modes.contains(&case.auto_pad),
            Self::Bias(values) => values.contains(&i64::from(case.bias)),
            Self::PostOps(chains) => chains.contains(&case.post_ops),
            Self::Layout(None, layouts) => layouts_in_use(case)
                .iter()
                .all(|(_, layout)| layouts.contains(layout)),
            Self::Layout(Some(place), layouts) => {
                layouts.contains(&[case.layout.x, case.layout.w, case.layout.dy][*place])
            }
            Self::Partials(dtypes) => case
                .partials
                .is_some_and(|partials| dtypes.contains(&partials)),
            Self::Pattern(patterns) => patterns.contains(&case.data.pattern),
            Self::Model(_) => true,
        }
    }

    fn impose(&self, case: &mut Case, rng: &mut ChaCha) {
        match self {
            Self::Rank(_) | Self::Model(_) => {}
            Self::Op(ops) => case.op = rng.pick(ops),
            Self::Pass(passes) => *case = case.in_pass(rng.pick(passes)),
            Self::Dtype(dtypes) => case.dtype = rng.pick(dtypes),
            Self::Count(param, values) => (param.set)(case, rng.pick(values)),
            Self::PerAxis(param, values) => case
                .axes
                .iter_mut()
                .for_each(|axis| (param.set)(axis, rng.pick(values))),
            Self::AutoPad(modes) => case.auto_pad = rng.pick(modes),
            Self::Bias(values) => case.bias = rng.pick(values) != 0,
            Self::PostOps(chains) => case.post_ops = chains[rng.index(chains.len())].clone(),
            Self::Layout(None, layouts) => case
                .layout
                .each_mut()
                .into_iter()
                .for_each(|layout| *layout = rng.pick(layouts)),
            Self::Layout(Some(place), layouts) => {
                *case.layout.each_mut()[*place] = rng.pick(layouts)
            }
            Self::Partials(dtypes) => case.partials = Some(rng.pick(dtypes)),
            Self::Pattern(patterns) => case.data.pattern = rng.pick(patterns),
        }
    }
}

impl Only {
    pub fn parse(conditions: &[String]) -> Result<Self> {
        let parse = |text: &String| {
            parse(text).map_err(|cause| Error::Input(format!("--only {text}: {cause}")))
        };
        conditions
            .iter()
            .map(parse)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn holds(&self, case: &Case) -> bool {
        self.0.iter().all(|condition| condition.holds(case))
    }

    /// Overwrites what does not match, since waiting to draw `groups=37` by chance would take too long.
    pub fn impose(&self, case: &mut Case, rng: &mut ChaCha) {
        for condition in &self.0 {
            if !condition.holds(case) {
                condition.impose(case, rng);
            }
        }
    }

    /// The ranks that were asked for, if any were.
    pub fn ranks(&self) -> Option<&[usize]> {
        self.0.iter().find_map(|condition| {
            if let Condition::Rank(ranks) = condition {
                Some(&ranks[..])
            } else {
                None
            }
        })
    }

    pub fn models(&self) -> Option<&[String]> {
        self.0.iter().find_map(|condition| {
            if let Condition::Model(names) = condition {
                Some(&names[..])
            } else {
                None
            }
        })
    }

    /// A listed case, or the passes of a whole layer, that match.
    pub fn narrow(&self, case: &Case) -> Vec<Case> {
        if self.holds(case) {
            return vec![case.clone()];
        }
        case.passes()
            .iter()
            .map(|&pass| case.in_pass(pass))
            .filter(|case| self.holds(case))
            .collect()
    }
}
