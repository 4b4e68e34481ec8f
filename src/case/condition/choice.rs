//! A clause on a key whose values are names, such as `dtype=f16,bf16`.

use crate::case::{AutoPad, Case, Dtype, Input, Layout, Op, Pass, Pattern, PostOp, PreOp};
use std::fmt;
use std::str::FromStr;

/// Each holds the values that are allowed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Choice {
    Op(Vec<Op>),
    Pass(Vec<Pass>),
    Dtype(Vec<Dtype>),
    AutoPad(Vec<AutoPad>),
    Bias(Vec<bool>),
    PreOps(Vec<Vec<PreOp>>),
    PostOps(Vec<Vec<PostOp>>),
    /// For every operand that the pass reads.
    Layout(Vec<Layout>),
    XLayout(Vec<Layout>),
    WLayout(Vec<Layout>),
    DyLayout(Vec<Layout>),
    Partials(Vec<Dtype>),
    Pattern(Vec<Pattern>),
}

pub(super) fn each<T>(
    values: &str,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    values.split(',').map(|value| parse(value.trim())).collect()
}

fn names<T: FromStr<Err = String>>(values: &str) -> Result<Vec<T>, String> {
    each(values, str::parse)
}

pub(super) fn number(text: &str) -> Result<i64, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(1),
        "false" | "no" | "off" => Ok(0),
        _ => text
            .parse()
            .map_err(|_| format!("{text:?} is not a whole number, true or false")),
    }
}

fn chain<T: FromStr<Err = String>>(text: &str) -> Result<Vec<T>, String> {
    if matches!(text, "none" | "") {
        return Ok(Vec::new());
    }
    text.split('+').map(str::parse).collect()
}

fn layouts_in_use(case: &Case) -> Vec<Layout> {
    let inputs = [Input::X, Input::W, Input::Dy].into_iter();
    inputs
        .filter(|&input| case.reads(input))
        .map(|input| case.layout_of(input))
        .collect()
}

fn texts<T: ToString>(values: &[T]) -> Vec<String> {
    values.iter().map(T::to_string).collect()
}

fn chain_texts<T: ToString>(chains: &[Vec<T>]) -> Vec<String> {
    let text = |chain: &Vec<T>| {
        if chain.is_empty() {
            "none".into()
        } else {
            texts(chain).join("+")
        }
    };
    chains.iter().map(text).collect()
}

impl Choice {
    /// `None` if the key is no choice.
    pub(super) fn parse(key: &str, values: &str) -> Result<Option<Self>, String> {
        Ok(Some(match key {
            "op" => Self::Op(names(values)?),
            "pass" => Self::Pass(names(values)?),
            "dtype" => Self::Dtype(names(values)?),
            "auto_pad" => Self::AutoPad(names(values)?),
            "bias" => Self::Bias(each(values, |text| Ok(number(text)? != 0))?),
            "pre_ops" => Self::PreOps(each(values, chain)?),
            "post_ops" => Self::PostOps(each(values, chain)?),
            "layout" => Self::Layout(names(values)?),
            "layout.x" => Self::XLayout(names(values)?),
            "layout.w" => Self::WLayout(names(values)?),
            "layout.dy" => Self::DyLayout(names(values)?),
            "partials" => Self::Partials(names(values)?),
            "pattern" | "data.pattern" => Self::Pattern(names(values)?),
            _ => return Ok(None),
        }))
    }

    pub fn holds(&self, case: &Case) -> bool {
        match self {
            Self::Op(ops) => ops.contains(&case.op),
            Self::Pass(passes) => case.passes().iter().all(|pass| passes.contains(pass)),
            Self::Dtype(dtypes) => dtypes.contains(&case.dtype),
            Self::AutoPad(modes) => modes.contains(&case.auto_pad),
            Self::Bias(values) => values.contains(&case.bias),
            Self::PreOps(chains) => chains.contains(&case.pre_ops),
            Self::PostOps(chains) => chains.contains(&case.post_ops),
            Self::Layout(layouts) => layouts_in_use(case)
                .iter()
                .all(|layout| layouts.contains(layout)),
            Self::XLayout(layouts) => layouts.contains(&case.layout.x),
            Self::WLayout(layouts) => layouts.contains(&case.layout.w),
            Self::DyLayout(layouts) => layouts.contains(&case.layout.dy),
            Self::Partials(dtypes) => case
                .partials
                .is_some_and(|partials| dtypes.contains(&partials)),
            Self::Pattern(patterns) => patterns.contains(&case.data.pattern),
        }
    }

    pub(super) fn key_and_values(&self) -> (&'static str, Vec<String>) {
        match self {
            Self::Op(ops) => ("op", texts(ops)),
            Self::Pass(passes) => ("pass", texts(passes)),
            Self::Dtype(dtypes) => ("dtype", texts(dtypes)),
            Self::AutoPad(modes) => ("auto_pad", texts(modes)),
            Self::Bias(values) => ("bias", texts(values)),
            Self::PreOps(chains) => ("pre_ops", chain_texts(chains)),
            Self::PostOps(chains) => ("post_ops", chain_texts(chains)),
            Self::Layout(layouts) => ("layout", texts(layouts)),
            Self::XLayout(layouts) => ("layout.x", texts(layouts)),
            Self::WLayout(layouts) => ("layout.w", texts(layouts)),
            Self::DyLayout(layouts) => ("layout.dy", texts(layouts)),
            Self::Partials(dtypes) => ("partials", texts(dtypes)),
            Self::Pattern(patterns) => ("pattern", texts(patterns)),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = self.key_and_values();
        write!(f, "{key}={}", values.join(","))
    }
}
