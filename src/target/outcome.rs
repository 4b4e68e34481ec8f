//! What a target did with a trial. All of it is data, however bad.

use crate::base::text;
use crate::case::{Case, Tensor};
use crate::oracle::expect::Violation;
use crate::oracle::{Judgement, Mismatch, Test};
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

const MAX_MESSAGE: usize = 1000;
const MAX_SIGNATURE: usize = 160;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    WrongResult,
    WrongShape,
    /// A valid case was refused.
    Error,
    Crash,
    Timeout,
    Nondeterministic,
    /// The log contradicts the request.
    Expectation,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::WrongResult => "wrong_result",
            Self::WrongShape => "wrong_shape",
            Self::Error => "error",
            Self::Crash => "crash",
            Self::Timeout => "timeout",
            Self::Nondeterministic => "nondeterministic",
            Self::Expectation => "expectation",
        }
    }

    /// Whether the process is gone afterwards.
    pub fn is_fatal(self) -> bool {
        matches!(self, Self::Crash | Self::Timeout)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    /// What tells this symptom from others of its kind, whatever the case's sizes.
    pub signature: String,
    pub message: String,
    /// The trial up to the case that failed. Never empty.
    #[serde(deserialize_with = "at_least_one")]
    pub cases: Vec<Case>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<Mismatch>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub log: String,
    /// A timeout or SIGKILL, which an overloaded machine causes too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_the_machine: bool,
}

fn at_least_one<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Case>, D::Error> {
    Some(Vec::deserialize(deserializer)?)
        .filter(|cases| !cases.is_empty())
        .ok_or_else(|| serde::de::Error::custom("a failure needs a case"))
}

impl Failure {
    pub fn new(kind: Kind, message: &str, case: &Case) -> Self {
        Self {
            kind,
            signature: if kind == Kind::Error {
                signature_of(message)
            } else {
                String::new()
            },
            message: text::excerpt(message.trim(), MAX_MESSAGE),
            cases: vec![case.clone()],
            mismatch: None,
            log: String::new(),
            may_be_the_machine: kind == Kind::Timeout,
        }
    }

    pub fn signed(self, signature: &str) -> Self {
        Self {
            signature: text::excerpt(signature, MAX_SIGNATURE),
            ..self
        }
    }

    pub fn of_violation(violation: &Violation, case: &Case) -> Self {
        Self::new(Kind::Expectation, &violation.message, case).signed(&violation.rule)
    }

    pub fn of_damage(damaged: &[String], case: &Case) -> Self {
        Self::new(
            Kind::WrongResult,
            &format!("it wrote outside its result, to {}", text::list(damaged)),
            case,
        )
        .signed("wrote outside its result")
    }

    pub fn case(&self) -> &Case {
        self.cases.last().expect("a failure has a case")
    }

    pub fn has_symptom_of(&self, other: &Self) -> bool {
        (self.kind, &self.signature) == (other.kind, &other.signature)
    }
}

/// A message without its sizes, addresses and type names.
fn signature_of(message: &str) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        let value = r"(?:0x[0-9a-fA-F]+|\b(?i:b?f(?:loat)?(?:16|32|64)|float|half|double)\b|-?[0-9][0-9.]*)";
        Regex::new(&format!("{value}(?:[ ,x]*{value})*,?")).expect("valid pattern")
    });
    let words: Vec<&str> = message.split_whitespace().take(MAX_SIGNATURE).collect();
    text::excerpt(&VARIABLE.replace_all(&words.join(" "), "#"), MAX_SIGNATURE)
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
        if let Self::Failed(failure) = self {
            Some(*failure)
        } else {
            None
        }
    }
}

pub fn judge(test: &Test, result: &Tensor) -> Verdict {
    match test.judge(result) {
        Judgement::Right { weak } => Verdict::Pass { weak },
        Judgement::WrongShape => {
            let (shape, want) = (&result.shape, test.case.result_shape());
            let message = match *shape == want {
                true => format!(
                    "wanted {} values for shape {want:?}, got {}",
                    want.iter().product::<usize>(),
                    result.data.len()
                ),
                false => format!("wanted shape {want:?}, got {shape:?}"),
            };
            Failure::new(Kind::WrongShape, &message, &test.case).into()
        }
        Judgement::WrongValues(mismatch) => {
            let failure = Failure::new(Kind::WrongResult, &mismatch.to_string(), &test.case);
            Failure {
                mismatch: Some(*mismatch),
                ..failure
            }
            .into()
        }
    }
}

/// A trial's verdict, and where its time went.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub verdict: Verdict,
    /// Inside the implementation.
    pub target_seconds: f64,
    /// Making data, and the reference where it is computed up front.
    pub generate_seconds: f64,
    pub check_seconds: f64,
    /// Set if this was the first trial of a new worker.
    pub start_seconds: Option<f64>,
}

impl Default for Outcome {
    fn default() -> Self {
        let verdict = Verdict::Unsupported("there was nothing to run".into());
        Self {
            verdict,
            target_seconds: 0.0,
            generate_seconds: 0.0,
            check_seconds: 0.0,
            start_seconds: None,
        }
    }
}

impl Outcome {
    pub fn add(&mut self, verdict: Verdict) {
        self.verdict =
            std::mem::replace(&mut self.verdict, Verdict::Pass { weak: true }).and(verdict);
    }
}

#[cfg(test)]
mod tests {
    use super::signature_of;

    #[test]
    fn a_signature_ignores_sizes_but_not_words() {
        assert_eq!(
            signature_of("bad size [1, 20, -3] at 0xbeef for float"),
            signature_of("bad size [7] at 0x1f for bf16")
        );
        assert_ne!(signature_of("bad size [1]"), signature_of("bad stride [1]"));
    }
}
