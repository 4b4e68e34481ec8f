//! Our own notation: the lines that `gen` prints, and case files.

use super::{Imported, Parsed, poplibs};
use crate::case::{Axis, Case};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// In a case file, the cases that must run first in the same process.
const PRECEDED_BY: &str = "preceded_by";
const DATA: &str = "data";

#[derive(Serialize)]
pub struct Line<'a> {
    pub seed: u64,
    pub macs: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<&'a str>,
    pub case: &'a Case,
}

impl Line<'_> {
    /// For a layer that leaves its data open, so that it reads back as one.
    pub fn without_data(&self) -> Value {
        let mut line = serde_json::json!(self);
        if let Some(fields) = line["case"].as_object_mut() {
            fields.shift_remove(DATA);
        }
        line
    }
}

/// Other keys are ignored, so that a finding from `summary.json` reads as a line too.
#[derive(Deserialize)]
struct LineIn {
    seed: Option<u64>,
    name: Option<String>,
    case: Case,
    #[serde(default)]
    preceded_by: Vec<Case>,
}

/// The last case, with the format's version and any cases before it, one key to a line.
pub fn case_file(cases: &[Case]) -> String {
    let mut fields = vec![format!("\"version\": {}", Case::VERSION)];
    if let Some((last, earlier)) = cases.split_last() {
        let object = serde_json::to_value(last).expect("a case is JSON");
        for (key, value) in object.as_object().into_iter().flatten() {
            fields.push(format!("\"{key}\": {value}"));
        }
        if !earlier.is_empty() {
            fields.push(format!("\"{PRECEDED_BY}\": {}", serde_json::json!(earlier)));
        }
    }
    format!("{{\n  {}\n}}\n", fields.join(",\n  "))
}

/// Writes a case without the keys that have their default values.
pub fn serialize_briefly<S: serde::Serializer>(
    case: &Case,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let defaults = serde_json::json!(Case::new(vec![Axis::new(1, 1); case.rank()]));
    let mut brief = serde_json::json!(case);
    drop_defaults(&mut brief, &defaults);
    brief.serialize(serializer)
}

fn drop_defaults(value: &mut Value, defaults: &Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|key, value| {
            let is_kept = matches!(key.as_str(), "field" | "kernel") || defaults[key] != *value;
            drop_defaults(value, &defaults[key]);
            is_kept
        });
    }
}

/// Whether the text is meant as a case, however wrongly, and is not just JSON in a log.
pub fn looks_like_case(text: &str) -> bool {
    ["field", "kernel", "case", "inputFieldShape"]
        .iter()
        .any(|key| text.contains(&format!("\"{key}\"")))
}

/// Reads a case, a line of `gen`, PopLibs' `--conv` JSON, or a list of those.
pub fn read(text: &str) -> Parsed<Vec<Imported>> {
    let describe = |cause: serde_json::Error| crate::base::text::excerpt(&cause.to_string(), 400);
    let json: Value = serde_json::from_str(text).map_err(describe)?;
    let states_data = json.get("case").unwrap_or(&json).get(DATA).is_some();
    let entry = |cases: Vec<Case>| Imported {
        seed: None,
        name: None,
        // A sequence is about its order, which other cases in between would undo.
        leaves_data_open: !states_data && cases.len() == 1,
        cases,
    };
    match json {
        Value::Array(items) => {
            let mut entries = Vec::new();
            for (index, item) in items.iter().enumerate() {
                let of_item = read(&item.to_string())
                    .map_err(|cause| format!("entry {}: {cause}", index + 1))?;
                entries.extend(of_item);
            }
            Ok(entries)
        }
        Value::Object(fields) if fields.contains_key("case") => {
            let LineIn {
                seed,
                name,
                case,
                mut preceded_by,
            } = serde_json::from_str(text).map_err(describe)?;
            preceded_by.push(case);
            Ok(vec![Imported {
                seed,
                name,
                ..entry(preceded_by)
            }])
        }
        Value::Object(fields) if fields.contains_key("inputFieldShape") => {
            Ok(vec![entry(vec![poplibs::read_conv_json(text)?])])
        }
        Value::Object(mut fields) if fields.contains_key(PRECEDED_BY) => {
            let mut cases: Vec<Case> =
                serde_json::from_value(fields.remove(PRECEDED_BY).unwrap_or_default())
                    .map_err(describe)?;
            cases.push(serde_json::from_value(fields.into()).map_err(describe)?);
            Ok(vec![entry(cases)])
        }
        _ => Ok(vec![entry(vec![
            serde_json::from_str(text).map_err(describe)?,
        ])]),
    }
}

/// Follows the brackets of JSON that spans lines.
#[derive(Default)]
pub struct Nesting {
    depth: i64,
}

impl Nesting {
    /// Returns whether every bracket is closed after this line.
    pub fn feed(&mut self, line: &str) -> bool {
        let mut in_string = false;
        let mut is_escaped = false;
        for byte in line.bytes() {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = in_string,
                b'"' => in_string = !in_string,
                b'{' | b'[' if !in_string => self.depth += 1,
                b'}' | b']' if !in_string => self.depth -= 1,
                _ => {}
            }
        }
        self.depth <= 0
    }
}
