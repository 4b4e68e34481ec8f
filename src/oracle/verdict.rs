//! What the oracle makes of an observation. All of it is data, however bad.

use super::{FailureKind, Mismatch, Side, Symptom, symptom};
use crate::base::text;
use crate::case::Case;
use serde::{Deserialize, Serialize};

const MAX_MESSAGE: usize = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// With `kind`, the symptom.
    #[serde(rename = "signature")]
    pub fingerprint: String,
    pub message: String,
    /// The trial up to the case that failed. Never empty.
    #[serde(deserialize_with = "at_least_one")]
    pub cases: Vec<Case>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<Mismatch>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub log: String,
    /// A sign that the machine, and not the target, caused a timeout or a kill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_trouble: Option<String>,
    /// For a stray access: the side of each block that had a guard page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guarded_side: Option<Side>,
    /// A crash's native stack, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<String>,
    /// The labels of variants.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fails_under: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passes_under: Vec<String>,
}

fn at_least_one<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Case>, D::Error> {
    let cases = Vec::deserialize(deserializer)?;
    if cases.is_empty() {
        return Err(serde::de::Error::custom("a failure needs a case"));
    }
    Ok(cases)
}

impl Failure {
    pub fn new(kind: FailureKind, message: &str, case: &Case) -> Self {
        let fingerprint = match kind {
            FailureKind::Error => symptom::of_error(message),
            _ => String::new(),
        };
        Self {
            kind,
            fingerprint,
            message: text::excerpt(message.trim(), MAX_MESSAGE),
            cases: vec![case.clone()],
            mismatch: None,
            log: String::new(),
            machine_trouble: None,
            guarded_side: None,
            stack: Vec::new(),
            kernels: Vec::new(),
            fails_under: Vec::new(),
            passes_under: Vec::new(),
        }
    }

    pub fn with_fingerprint(self, fingerprint: &str) -> Self {
        Self {
            fingerprint: symptom::shortened(fingerprint),
            ..self
        }
    }

    pub fn case(&self) -> &Case {
        self.cases.last().expect("a failure has a case")
    }

    pub fn symptom(&self) -> Symptom {
        Symptom {
            kind: self.kind,
            fingerprint: self.fingerprint.clone(),
        }
    }

    /// Whether guard pages caught it.
    pub fn is_stray_access(&self) -> bool {
        self.kind == FailureKind::Crash && self.fingerprint == symptom::STRAY_ACCESS
    }

    /// See `Symptom::family`.
    pub fn family(&self) -> Symptom {
        self.symptom().family()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Pass { weak: bool },
    Unsupported(String),
    Failed(Box<Failure>),
}

impl From<Failure> for Verdict {
    fn from(failure: Failure) -> Self {
        Self::Failed(Box::new(failure))
    }
}

impl Verdict {
    /// The verdict of a trial from those of two parts: the first failure, else the best pass.
    pub fn and(self, later: Self) -> Self {
        match (self, later) {
            (failed @ Self::Failed(_), _) | (_, failed @ Self::Failed(_)) => failed,
            (Self::Pass { weak }, Self::Pass { weak: also_weak }) => Self::Pass {
                weak: weak && also_weak,
            },
            (pass @ Self::Pass { .. }, _) => pass,
            (_, later) => later,
        }
    }

    pub fn failure(self) -> Option<Failure> {
        match self {
            Self::Failed(failure) => Some(*failure),
            Self::Pass { .. } | Self::Unsupported(_) => None,
        }
    }
}
