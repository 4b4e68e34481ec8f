//! Finds values in logs and JSON documents, and compares them however they are spelled.

use crate::base::text::strip_colour;
use crate::case::{Axis, Case, Dtype, EveryKey, PlanOptions};
use regex::Regex;
use serde_json::{Map, Value};

fn split(log: &str) -> Vec<String> {
    strip_colour(log)
        .replace("\r\n", "\n")
        .split(['\n', '\r'])
        .map(str::to_owned)
        .collect()
}

/// The lines that match, or their first capture group.
pub fn lines(log: &str, pattern: Option<&Regex>) -> Vec<Value> {
    let mut values = Vec::new();
    for line in split(log) {
        if line.trim().is_empty() {
            continue;
        }
        let Some(pattern) = pattern else {
            values.push(line.into());
            continue;
        };
        if let Some(found) = pattern.captures(&line) {
            let text = found.get(1).map_or(line.as_str(), |group| group.as_str());
            values.push(text.into());
        }
    }
    values
}

/// Each run of indented `name value` lines under `header`, as an object.
pub fn blocks(log: &str, header: &str) -> Vec<Value> {
    let lines = split(log);
    let field = |line: &String| {
        let (name, value) = line
            .trim()
            .split_once(char::is_whitespace)
            .unwrap_or((line.trim(), ""));
        (name.to_owned(), Value::from(value.trim()))
    };
    let is_header = |line: &str| {
        line.trim_end()
            .strip_suffix(header)
            .is_some_and(|prefix| prefix.is_empty() || prefix.ends_with([' ', '\t']))
    };
    let block = |start: usize| {
        lines[start + 1..]
            .iter()
            .take_while(|line| line.starts_with([' ', '\t']) && !is_header(line))
            .map(field)
            .collect::<Map<_, _>>()
            .into()
    };
    (0..lines.len())
        .filter(|&index| is_header(&lines[index]))
        .map(block)
        .collect()
}

/// Follows dotted paths, where `*` stands for every element. With no path, it selects the records
/// that are not empty.
pub fn select<'a>(records: &'a [Value], paths: &[String]) -> Vec<&'a Value> {
    fn children<'a>(value: &'a Value, step: &str) -> Vec<&'a Value> {
        match (value, step) {
            (Value::Array(items), "*") => items.iter().collect(),
            (Value::Object(fields), "*") => fields.values().collect(),
            (Value::Array(items), _) => step
                .parse()
                .ok()
                .and_then(|index: usize| items.get(index))
                .into_iter()
                .collect(),
            _ => value.get(step).into_iter().collect(),
        }
    }
    if paths.is_empty() {
        return records
            .iter()
            .filter(|record| normalised(record) != "")
            .collect();
    }
    let mut selected = Vec::new();
    for path in paths {
        let mut values: Vec<&Value> = records.iter().collect();
        for step in path.split('.') {
            values = values
                .into_iter()
                .flat_map(|value| children(value, step))
                .collect();
        }
        selected.extend(values);
    }
    selected
}

pub fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

fn placeholder(template: &Value) -> Option<&str> {
    template.as_str()?.strip_prefix("{case.")?.strip_suffix('}')
}

fn look_up(case: &Case, path: &str) -> Option<Value> {
    if path == "effective_partials" {
        let poplibs_name = |dtype| if dtype == Dtype::F16 { "half" } else { "float" };
        return Some(case.effective_partials().map(poplibs_name).into());
    }
    let document = [serde_json::to_value(EveryKey(case)).ok()?];
    select(&document, &[path.to_owned()])
        .first()
        .copied()
        .cloned()
}

pub fn check_placeholder(template: &Value) -> Result<(), String> {
    let full = Case {
        plan: Some(PlanOptions::default()),
        ..Case::new(vec![Axis::new(1, 1); crate::case::MAX_RANK])
    };
    match placeholder(template) {
        Some(path) if look_up(&full, path).is_none() => Err(format!("a case has no key {path:?}")),
        _ => Ok(()),
    }
}

/// The value itself, or for `{case.KEY}` what the case asks for. `None` if it asks for nothing.
pub fn requested(template: &Value, case: &Case) -> Option<Value> {
    match placeholder(template) {
        Some(path) => look_up(case, path).filter(|value| !value.is_null()),
        None => Some(template.clone()),
    }
}

/// Logs print every scalar as text, booleans as 0 and 1, and empty containers as nothing.
fn normalised(value: &Value) -> Value {
    match value {
        Value::Object(fields) if !fields.is_empty() => fields
            .iter()
            .map(|(key, value)| (key.clone(), normalised(value)))
            .collect(),
        Value::Array(items) if !items.is_empty() => items.iter().map(normalised).collect(),
        Value::Object(_) | Value::Array(_) | Value::Null => "".into(),
        Value::Bool(flag) => u8::from(*flag).to_string().into(),
        Value::Number(number) => number.as_f64().unwrap_or(f64::NAN).to_string().into(),
        Value::String(text) => match (serde_json::from_str::<Value>(text), text.parse::<Dtype>()) {
            (Ok(parsed), _) if !parsed.is_string() => normalised(&parsed),
            (_, Ok(dtype)) => dtype.name().into(),
            _ => text.trim().into(),
        },
    }
}

pub fn are_equal(left: &Value, right: &Value) -> bool {
    normalised(left) == normalised(right)
}
