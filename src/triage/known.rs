//! The file of accepted findings, which do not fail a build.

use super::Finding;
use super::trigger::Trigger;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::case::Case;
use crate::target::Kind;
use serde::{Deserialize, Serialize};
use std::path::Path;

const KNOWN_VERSION: u32 = 1;

/// Only `id` and `reason` are required. The rest lets a finding match when its id has drifted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accepted {
    pub id: String,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kind: Option<Kind>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    signature: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trigger: Option<Trigger>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    case: Option<Case>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KnownFile {
    version: u32,
    findings: Vec<Accepted>,
}

impl Accepted {
    pub fn new(finding: &Finding, reason: &str) -> Self {
        let has_trigger = finding.reruns.failed > 0 && !finding.needs_history();
        Self {
            id: finding.id.clone(),
            reason: reason.into(),
            kind: Some(finding.failure.kind),
            signature: finding.failure.family().fingerprint.clone(),
            trigger: has_trigger.then(|| finding.trigger.clone()),
            case: Some(finding.failure.case().clone()),
        }
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        let has_symptom = self.kind == Some(finding.failure.kind)
            && self.signature == finding.failure.family().fingerprint;
        let has_cause = |trigger: &Trigger| {
            finding.is_covered_by(trigger)
                || (finding.is_minimal && trigger.overlaps(&finding.trigger))
        };
        self.id == finding.id
            || (has_symptom
                && !finding.needs_history()
                && self.trigger.as_ref().is_some_and(has_cause))
    }
}

pub fn read(path: &Path) -> Result<Vec<Accepted>> {
    let document = text::read_document(path)?;
    if document.trim().is_empty() {
        return Ok(Vec::new());
    }
    let file: KnownFile = text::parse_versioned(&document, KNOWN_VERSION)
        .map_err(|cause| Error::reading(path, cause))?;
    match file
        .findings
        .iter()
        .find(|accepted| accepted.reason.trim().is_empty())
    {
        Some(accepted) => Err(Error::reading(
            path,
            format!(
                "the finding {} has no reason",
                text::excerpt(&accepted.id, 40)
            ),
        )),
        None => Ok(file.findings),
    }
}

/// One finding to a line, so that the file diffs well.
pub fn render(findings: &[Accepted]) -> String {
    let lines: Vec<String> = findings
        .iter()
        .map(|accepted| format!("  {}", serde_json::json!(accepted)))
        .collect();
    format!(
        "{{\"version\": {KNOWN_VERSION}, \"findings\": [\n{}\n]}}\n",
        lines.join(",\n")
    )
}
