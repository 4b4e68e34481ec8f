//! The options of a batch file, which stay in force from one descriptor to the next.

use super::words::is_option;
use super::{attributes, descriptor, finish, layout_of, post_ops_of, source_type};
use crate::base::text::excerpt;
use crate::case::{Case, Dtype, Layout, Op, Pass, QuantizedResult};
use crate::format::{Notes, Parsed, whole_number};
use regex::Regex;
use std::collections::BTreeMap;

/// Lists multiply, and oneDNN's own files stay in the low hundreds.
const MAX_COMBINATIONS: usize = 4096;
const MAX_OPTIONS: usize = 200;

const OTHER_DRIVERS: &str = "binary bnorm brgemm concat eltwise gnorm graph ip lnorm lrn matmul pool prelu reduction \
    reorder resampling rnn sdpa self shuffle softmax sum zeropad";
/// About how benchdnn runs and reports a problem.
const WITHOUT_EFFECT: &str = "allow-enum-tags-only allow-unimpl buffer-prefix canonical check-ref-impl cold-cache \
    cpu-isa-hints ctx-exe ctx-init engine execution-mode fast-ref fast-ref-gpu fix-times-per-prb global-impl global-skip-impl \
    impl max-ms-per-prb mem-check memory-kind mode mode-modifier num-streams perf-template repeats-per-prb scratchpad skip-impl \
    start stream-kind summary sycl-memory-kind verbose attr-same-pd-check";
/// They change the problem in ways that a case cannot hold.
const LEFT_OUT: &str = "alg strides attr attr-acc-mode attr-deterministic attr-dropout attr-fpmath attr-oscale \
    attr-precomputed-reductions attr-rounding-mode attr-scratchpad";

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

/// Whether the option needs no more letters.
pub fn is_whole_option(word: &str) -> bool {
    let mut options = Options::default();
    _ = options.token(word, 0, &mut Notes::default());
    is_option(word) && options.refused.is_empty() && !word.ends_with([',', '+', ':', '='])
}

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
    destination: Dtype,
    /// For a problem with scales or zero points. Any float counts as `f32`.
    result: QuantizedResult,
}

#[derive(Clone, Default)]
struct Arithmetic<'a> {
    types: Types,
    scales: &'a str,
    zero_points: &'a str,
}

impl Arithmetic<'_> {
    fn apply_to(&self, case: &mut Case, notes: &mut Notes) {
        case.dtype = if case.pass == Pass::BwdData {
            self.types.destination
        } else {
            self.types.source
        };
        attributes::add_scales(case, self.types.result, self.scales);
        attributes::add_zero_points(case, self.types.result, self.zero_points, notes);
    }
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
    post_ops: Vec<String>,
    pattern: Option<Regex>,
    /// Every option in force, with its values as they were given.
    given: BTreeMap<String, String>,
    /// Why an option in force could not be read. Its problems are then unreadable too.
    refused: BTreeMap<String, String>,
    default_op: Op,
    is_op_guessed: bool,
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
        "BWD_W" => Ok((Pass::BwdWeights, false)),
        "BWD_WB" => Ok((Pass::BwdWeights, true)),
        _ => Err(format!(
            "unknown direction {name:?}; use FWD_B, FWD_D, FWD_I, BWD_D, BWD_W or BWD_WB"
        )),
    }
}

fn layout(tag: &str) -> Parsed<Layout> {
    let letters = tag.to_ascii_lowercase();
    let has = |axes: &str| axes.chars().all(|axis| letters.contains(axis));
    let is_whole = ["any", "undef", "abc", "abx", "ncw", "ncx", "oiw"]
        .into_iter()
        .any(has);
    let cause = || format!("{tag:?} is no layout");
    is_whole.then(|| layout_of(tag)).ok_or_else(cause)
}

/// From `u8:s8:f32`, or from one name for all three.
fn types(names: &str) -> Parsed<Types> {
    let last = names.rsplit(':').next().unwrap_or(names);
    let is_type = |name: &str| name == "s32" || source_type(name).is_ok();
    if !matches!(names.split(':').count(), 1 | 3) || !is_type(last) {
        return Err(format!("{names:?} is not one type or three"));
    }
    let source = source_type(names.split(':').next().unwrap_or(names))?;
    Ok(Types {
        source,
        destination: source_type(last).unwrap_or(source),
        result: last.parse().unwrap_or(QuantizedResult::F32),
    })
}

/// From `u8s8f32`.
fn configuration(name: &str) -> Parsed<Types> {
    const NAMES: [&str; 7] = ["f64", "f32", "bf16", "f16", "u8", "s8", "s32"];
    let first = NAMES.into_iter().find(|first| name.starts_with(first));
    let last = NAMES.into_iter().find(|last| name.ends_with(last));
    types(&format!(
        "{0}:{0}:{1}",
        first.unwrap_or(name),
        last.unwrap_or(name)
    ))
}

/// Replaces each case by one copy for each value. With no values, the cases stay as they are.
fn multiply<'a, C: Clone, T>(
    cases: &mut Vec<C>,
    values: &'a [T],
    mut set: impl FnMut(&mut C, &'a T),
) -> Parsed<()> {
    if cases.len() * values.len() > MAX_COMBINATIONS {
        return Err(format!(
            "the options in force multiply to over the limit of {MAX_COMBINATIONS} cases"
        ));
    }
    if values.is_empty() {
        return Ok(());
    }
    for case in std::mem::take(cases) {
        for value in values {
            let mut case = case.clone();
            set(&mut case, value);
            cases.push(case);
        }
    }
    Ok(())
}

impl Options {
    pub fn for_driver(default_op: Op) -> Self {
        Self {
            default_op,
            ..Self::default()
        }
    }

    pub fn guess_transposed(&mut self) {
        self.is_op_guessed |= self.default_op == Op::Conv;
        self.default_op = Op::Transposed;
    }

    /// As at the start of a command line.
    pub fn anew(&self) -> Self {
        Self {
            is_op_guessed: self.is_op_guessed,
            ..Self::for_driver(self.default_op)
        }
    }

    /// What cannot be read spoils the problems that it would apply to, and is reported with them.
    pub fn token(&mut self, token: &str, line: u64, notes: &mut Notes) -> Parsed<Action> {
        if descriptor::is_descriptor(token) {
            return self.expand(token, notes);
        }
        if !is_option(token) {
            let is_verbosity = token
                .strip_prefix("-v")
                .is_some_and(|level| level.parse::<u8>().is_ok());
            if descriptor::is_piece(token) && self.driver != Some(Driver::Other) {
                return Err(format!(
                    "{:?} is only a part of a problem",
                    excerpt(token, 60)
                ));
            } else if !is_verbosity {
                self.refuse(line, "", format!("the stray word {token:?}"));
            }
            return Ok(Action::Nothing);
        }
        let (name, values) = token[2..].split_once('=').unwrap_or((&token[2..], ""));
        let name = &*name.to_ascii_lowercase();
        match name {
            "conv" => self.driver = Some(Driver::Known(Op::Conv)),
            "deconv" => self.driver = Some(Driver::Known(Op::Transposed)),
            "reset" => {
                *self = Self {
                    driver: self.driver,
                    ..self.anew()
                }
            }
            _ if is_among(name, OTHER_DRIVERS) => self.driver = Some(Driver::Other),
            _ if self.driver == Some(Driver::Other) || is_among(name, WITHOUT_EFFECT) => {}
            "batch" => return Ok(Action::Include(values.to_owned())),
            _ => {
                self.refused.remove(name);
                match self.set(name, values) {
                    Ok(()) if token.contains('=') => {
                        drop(self.given.insert(name.into(), values.into()))
                    }
                    Ok(()) => self.refuse(line, name, format!("--{name} without =")),
                    Err(cause) => self.refuse(line, name, format!("--{name} ({cause})")),
                }
            }
        }
        Ok(Action::Nothing)
    }

    fn refuse(&mut self, line: u64, name: &str, cause: String) {
        if self.refused.len() < MAX_OPTIONS {
            let cause = format!("{} on line {line}", excerpt(&cause, 200));
            self.refused.insert(name.into(), cause);
        }
    }

    fn set(&mut self, name: &str, values: &str) -> Parsed<()> {
        match name {
            "dir" => self.directions = list(values, direction)?,
            "dt" => self.types = list(values, types)?,
            "cfg" => self.types = list(values, configuration)?,
            "bia-dt" => self.has_bias = list(values, |dtype| Ok(dtype != "undef"))?,
            "stag" => self.sources = list(values, layout)?,
            "dtag" => self.destinations = list(values, layout)?,
            "mb" => self.batches = list(values, |batch| whole_number("the batch", batch))?,
            // An empty entry means no post-ops, as in `--attr-post-ops=,sum`.
            "attr-post-ops" => self.post_ops = values.split(',').map(String::from).collect(),
            "attr-scales" => self.scales = values.split(',').map(String::from).collect(),
            "attr-zero-points" => self.zero_points = values.split(',').map(String::from).collect(),
            "match" => self.pattern = Some(Regex::new(values).map_err(|cause| cause.to_string())?),
            "wtag" => drop(list(values, layout)?),
            _ if is_among(name, LEFT_OUT) => {}
            _ => return Err("no such option".into()),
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

    /// Counts the options in force that change the problem and that a case cannot hold.
    fn note_dropped(&self, notes: &mut Notes) {
        for (name, values) in &self.given {
            let is_plain = |value: &str| matches!(value, "" | "any" | "abx" | "direct" | "DIRECT");
            let is_kept = match name.as_str() {
                "attr-post-ops" | "attr-scales" | "attr-zero-points" => true,
                "stag" | "dtag" => values
                    .split(',')
                    .all(|tag| is_plain(tag) || layout_of(tag) == Layout::ChannelsLast),
                "wtag" | "strides" | "alg" | "attr" => values.split(',').all(is_plain),
                _ => values.is_empty() || !name.starts_with("attr-"),
            };
            if !is_kept {
                notes.add(&format!("left out --{name}={values}"));
            }
        }
        if self
            .types
            .iter()
            .any(|types| types.source != types.destination)
        {
            notes.add("gave a problem with mixed types the type of its operands");
        }
        if self.directions.contains(&(Pass::BwdWeights, true)) {
            notes.add("left out the bias gradient of BWD_WB");
        }
        if self.driver.is_none() && self.is_op_guessed {
            notes.add("read a problem as transposed, since its path has deconv in it");
        }
    }

    /// Whether `--match` takes the problem. benchdnn looks at the options too, which we have as lists.
    fn matches(&self, descriptor: &descriptor::Descriptor) -> bool {
        let Some(pattern) = &self.pattern else {
            return true;
        };
        let options = self.given.iter().filter(|(name, _)| *name != "match");
        let line: String = options
            .map(|(name, values)| format!("--{name}={values} "))
            .collect();
        // An invalid problem cannot be printed. It is taken, so that its error is reported.
        if descriptor.case.validate().is_err() {
            return true;
        }
        let printed = descriptor::as_printed(&descriptor.case, descriptor.name.as_deref());
        pattern.is_match(&(line + &printed))
    }

    fn expand(&self, token: &str, notes: &mut Notes) -> Parsed<Action> {
        let op = match self.driver {
            None => self.default_op,
            Some(Driver::Known(op)) => op,
            Some(Driver::Other) => return Ok(Action::Nothing),
        };
        let descriptor = descriptor::read(token, op, false)?;
        if let Some(cause) = self.refused.values().next() {
            return Err(format!("the problem is left out because of {cause}"));
        }
        if !self.matches(&descriptor) {
            return Ok(Action::Nothing);
        }
        self.note_dropped(notes);
        let mut cases = vec![Case {
            bias: true,
            ..descriptor.case
        }];
        multiply(&mut cases, &self.directions, |case, &(pass, bias)| {
            case.pass = pass;
            case.bias = bias;
        })?;
        multiply(&mut cases, &self.has_bias, |case, &has_bias| {
            case.bias |= has_bias
        })?;
        multiply(&mut cases, &self.arithmetics()?, |case, arithmetic| {
            arithmetic.apply_to(case, notes)
        })?;
        multiply(&mut cases, &self.sources, |case, &layout| {
            case.layout.x = layout
        })?;
        multiply(&mut cases, &self.destinations, |case, &layout| {
            case.layout.dy = layout
        })?;
        multiply(&mut cases, &self.batches, |case, &batch| {
            // 0 keeps the descriptor's own batch.
            if batch != 0 {
                case.batch = batch;
            }
        })?;
        multiply(&mut cases, &self.post_ops, |case, post_ops| {
            case.post_ops = post_ops_of(post_ops, notes)
        })?;
        let cases = cases.into_iter().map(|case| finish(case, notes));
        Ok(Action::Cases(
            cases.collect::<Parsed<_>>()?,
            descriptor.name,
        ))
    }
}
