//! The file of known findings, in each of its versions.

use super::{Exhibit, KnownFinding};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::case::Case;
use crate::case::condition::Condition;
use crate::oracle::{FailureKind, Symptom};
use crate::triage::Trigger;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;

const KNOWN_VERSION: u32 = 2;

/// An entry of either version.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredEntry {
    id: String,
    reason: String,
    target: Option<String>,
    #[serde(default)]
    symptoms: Vec<Symptom>,
    #[serde(alias = "trigger")]
    condition: Option<Trigger>,
    at_most_one_in: Option<u64>,
    #[serde(default)]
    absent: Vec<Condition>,
    #[serde(default)]
    witnesses: Vec<Exhibit>,
    #[serde(default)]
    guards: Vec<Exhibit>,
    // Version 1 had one symptom and one case.
    kind: Option<FailureKind>,
    #[serde(default)]
    signature: String,
    case: Option<Case>,
}

impl TryFrom<StoredEntry> for KnownFinding {
    type Error = String;

    fn try_from(stored: StoredEntry) -> std::result::Result<Self, String> {
        let mut entry = Self {
            id: stored.id,
            reason: stored.reason,
            target: stored.target,
            symptoms: stored.symptoms,
            condition: stored.condition,
            at_most_one_in: stored.at_most_one_in,
            absent: stored.absent,
            witnesses: stored.witnesses,
            guards: stored.guards,
        };
        entry.symptoms.extend(stored.kind.map(|kind| Symptom {
            kind,
            fingerprint: stored.signature,
        }));
        entry
            .witnesses
            .extend(stored.case.map(|case| Exhibit::new(&[case])));
        // Version 1 required no more than the id.
        if entry.is_from_first_release()
            && (entry.witnesses.is_empty() || entry.symptoms.is_empty())
        {
            entry.condition = None;
        }
        match entry.validate() {
            Ok(()) => Ok(entry),
            Err(problem) => Err(format!(
                "the finding {} {problem}",
                text::excerpt(&entry.id, 40)
            )),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KnownFile {
    #[serde(rename = "version")]
    _version: u32,
    findings: Vec<KnownFinding>,
}

pub fn read(path: &Path) -> Result<Vec<KnownFinding>> {
    let document = text::read_document(path)?;
    if document.trim().is_empty() {
        return Ok(Vec::new());
    }
    let file: KnownFile = text::parse_versioned(&document, KNOWN_VERSION)
        .map_err(|cause| Error::reading(path, cause))?;
    let mut entries = file.findings;
    // Merging two branches' files can repeat an id, and the gate tells entries apart by it.
    for index in 0..entries.len() {
        if entries[index].condition.is_some() {
            let is_taken = |id: &str| entries[..index].iter().any(|earlier| earlier.id == id);
            entries[index].id = crate::triage::free_id(&entries[index].id, is_taken);
        }
    }
    Ok(entries)
}

/// One key, alternative, witness or guard to a line, so that the file diffs well.
pub fn render(entries: &[KnownFinding]) -> String {
    let field = |(key, value): (&String, &Value)| match value {
        Value::Array(items) => {
            let lines: Vec<String> = items.iter().map(|item| format!("      {item}")).collect();
            format!("    \"{key}\": [\n{}\n    ]", lines.join(",\n"))
        }
        _ => format!("    \"{key}\": {value}"),
    };
    let object = |entry: &KnownFinding| {
        let fields: Vec<String> = json!(entry)
            .as_object()
            .into_iter()
            .flatten()
            .map(field)
            .collect();
        format!("  {{\n{}\n  }}", fields.join(",\n"))
    };
    let objects: Vec<String> = entries.iter().map(object).collect();
    format!(
        "{{\"version\": {KNOWN_VERSION}, \"findings\": [\n{}\n]}}\n",
        objects.join(",\n")
    )
}
