//! What the oracle makes of an observation. All of it is data, however bad.

use super::{FailureKind, Mismatch, Side, Symptom};
use crate::base::text;
use crate::case::{Case, Output};
use serde::{Deserialize, Serialize};

const MAX_MESSAGE: usize = 1000;
/// Ends the variant of a failure that came only in a batch.
pub const BATCHED: &str = "batched";

/// One thing that went wrong in one call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    #[serde(flatten)]
    pub symptom: Symptom,
    pub message: String,
    /// The trial up to the case that failed. Never empty.
    #[serde(deserialize_with = "at_least_one")]
    pub cases: Vec<Case>,
    /// The output that is wrong, if the fault lies in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Output>,
    /// The label of the variant, if the run has several or the case ran in a batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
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
    /// The variants under which the trial had this symptom, and those under which it passed.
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
    pub fn new(symptom: Symptom, message: &str, case: &Case) -> Self {
        Self {
            symptom,
            message: text::excerpt(message.trim(), MAX_MESSAGE),
            cases: vec![case.clone()],
            output: None,
            variant: None,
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

    pub fn case(&self) -> &Case {
        self.cases.last().expect("a failure has a case")
    }

    pub fn kind(&self) -> FailureKind {
        self.symptom.kind()
    }

    pub fn is_stray_access(&self) -> bool {
        self.symptom == Symptom::StrayAccess
    }

    pub fn is_in_a_batch(&self) -> bool {
        let labels = self.variant.as_deref().unwrap_or_default();
        labels.split(' ').next_back() == Some(BATCHED)
    }

    /// Where a crash was. Every bug that calls `memcpy` or `abort` would share the C library's frames.
    pub fn place(&self) -> Option<&String> {
        let is_runtime = |frame: &str| {
            ["libc.so", "libstdc++.so", "libgcc_s.so"]
                .iter()
                .any(|library| frame.contains(library))
        };
        self.stack.iter().find(|frame| !is_runtime(frame))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Pass {
        weak: bool,
    },
    Unsupported(String),
    /// Never empty.
    Failed(Vec<Failure>),
}

impl From<Failure> for Verdict {
    fn from(failure: Failure) -> Self {
        Self::Failed(vec![failure])
    }
}

impl Verdict {
    /// The verdict on two parts of a trial: all their failures, or else the better pass.
    pub fn and(self, later: Self) -> Self {
        match (self, later) {
            (Self::Failed(mut failures), later) => {
                failures.extend(later.into_failures());
                Self::Failed(failures)
            }
            (_, failed @ Self::Failed(_)) => failed,
            (Self::Pass { weak }, Self::Pass { weak: also_weak }) => Self::Pass {
                weak: weak && also_weak,
            },
            (pass @ Self::Pass { .. }, _) => pass,
            (_, later) => later,
        }
    }

    pub fn is_pass(&self) -> bool {
        matches!(self, Self::Pass { .. })
    }

    pub fn failures(&self) -> &[Failure] {
        match self {
            Self::Failed(failures) => failures,
            Self::Pass { .. } | Self::Unsupported(_) => &[],
        }
    }

    pub fn failures_mut(&mut self) -> &mut [Failure] {
        match self {
            Self::Failed(failures) => failures,
            Self::Pass { .. } | Self::Unsupported(_) => &mut [],
        }
    }

    pub fn into_failures(self) -> Vec<Failure> {
        match self {
            Self::Failed(failures) => failures,
            Self::Pass { .. } | Self::Unsupported(_) => Vec::new(),
        }
    }
}
