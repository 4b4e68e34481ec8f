//! How a case failed, in a form that does not depend on the case's sizes.

use serde::{Deserialize, Serialize};
use std::fmt;

/// Where a crash's fingerprint goes on from the signal to the check or the frames.
const CRASH_DETAIL: &str = " at ";

/// A symptom's heading in reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    WrongResult,
    WrongShape,
    Error,
    Crash,
    Timeout,
    Nondeterministic,
    Expectation,
}

impl FailureKind {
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

/// The coarse class of wrong values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WrongValues {
    NeverWritten,
    NotFinite,
    AllZero,
    WholeTerms,
    Rounding,
    /// Only that a NaN or an infinity did not reach an output that depends on it.
    SpecialValueLost,
    /// Only in filters of a model's own whose weights can saturate, on a target that says they may.
    Saturation,
}

impl WrongValues {
    fn name(self) -> &'static str {
        match self {
            Self::NeverWritten => "never written",
            Self::NotFinite => "not finite",
            Self::AllZero => "all zero",
            Self::WholeTerms => "off by whole terms",
            Self::Rounding => "rounding",
            Self::SpecialValueLost => "NaN or infinity lost",
            Self::Saturation => "saturated pairs",
        }
    }

    /// A wrong term can, by chance, be tiny, leave a zero, overflow, or be the one with the NaN.
    /// The reverse is not so: neither rounding nor a missing value explains a wrong term.
    fn includes(self, other: Self) -> bool {
        match self {
            Self::Rounding | Self::SpecialValueLost | Self::Saturation => self == other,
            _ if other == Self::Saturation => false,
            Self::NeverWritten | Self::NotFinite => {
                !matches!(other, Self::AllZero | Self::WholeTerms)
            }
            Self::AllZero | Self::WholeTerms => other != Self::NeverWritten,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "StoredSymptom", into = "StoredSymptom")]
pub enum Symptom {
    WrongValues(WrongValues),
    /// By a check of the target's own, with that check's name if it has one.
    FailedOwnCheck(String),
    WrongType,
    WroteOutsideResult,
    WrongShape,
    /// A valid case was refused, with this fingerprint of the message.
    Error(String),
    Crash {
        /// The signal or the status.
        ending: String,
        /// The failed check or the top frames, if the target printed them.
        cause: Option<String>,
    },
    /// Guard pages caught a read or a write. One symptom for both, since `y[i] += …` shows as either.
    StrayAccess,
    OutOfMemory,
    BrokeProtocol,
    Timeout,
    Nondeterministic,
    /// The log contradicts the rule with this name.
    BrokenRule(String),
}

impl Symptom {
    /// Those that carry no text of the target's.
    const FIXED: [Self; 15] = [
        Self::WrongValues(WrongValues::NeverWritten),
        Self::WrongValues(WrongValues::NotFinite),
        Self::WrongValues(WrongValues::AllZero),
        Self::WrongValues(WrongValues::WholeTerms),
        Self::WrongValues(WrongValues::Rounding),
        Self::WrongValues(WrongValues::SpecialValueLost),
        Self::WrongValues(WrongValues::Saturation),
        Self::WrongType,
        Self::WroteOutsideResult,
        Self::WrongShape,
        Self::StrayAccess,
        Self::OutOfMemory,
        Self::BrokeProtocol,
        Self::Timeout,
        Self::Nondeterministic,
    ];

    pub fn kind(&self) -> FailureKind {
        match self {
            Self::WrongValues(_)
            | Self::FailedOwnCheck(_)
            | Self::WrongType
            | Self::WroteOutsideResult => FailureKind::WrongResult,
            Self::WrongShape => FailureKind::WrongShape,
            Self::Error(_) => FailureKind::Error,
            Self::Crash { .. } | Self::StrayAccess | Self::OutOfMemory | Self::BrokeProtocol => {
                FailureKind::Crash
            }
            Self::Timeout => FailureKind::Timeout,
            Self::Nondeterministic => FailureKind::Nondeterministic,
            Self::BrokenRule(_) => FailureKind::Expectation,
        }
    }

    /// What tells it from others of its kind, in words.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::WrongValues(class) => class.name().into(),
            Self::FailedOwnCheck(text) | Self::Error(text) | Self::BrokenRule(text) => text.clone(),
            Self::WrongType => "wrong type".into(),
            Self::WroteOutsideResult => "wrote outside its result".into(),
            Self::Crash { ending, cause } => match cause {
                Some(cause) => format!("{ending}{CRASH_DETAIL}{cause}"),
                None => ending.clone(),
            },
            Self::StrayAccess => "access outside a block".into(),
            Self::OutOfMemory => "out of memory".into(),
            Self::BrokeProtocol => "broke the protocol".into(),
            Self::WrongShape | Self::Timeout | Self::Nondeterministic => String::new(),
        }
    }

    /// Whether a bug with this symptom can also show as `other`, on other sizes or data.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::WrongValues(class), Self::WrongValues(other)) => class.includes(*other),
            _ => self == other,
        }
    }

    /// Whether it names a place in the target's code, so that two bugs would hardly share it.
    pub fn is_specific(&self) -> bool {
        match self {
            Self::Crash { cause, .. } => cause.is_some(),
            Self::Error(fingerprint) => fingerprint.contains(": "),
            Self::BrokenRule(_) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fingerprint().as_str() {
            "" => f.write_str(self.kind().name()),
            fingerprint => write!(f, "{} ({fingerprint})", self.kind().name()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredSymptom {
    kind: FailureKind,
    #[serde(default, alias = "signature", skip_serializing_if = "String::is_empty")]
    fingerprint: String,
}

impl From<Symptom> for StoredSymptom {
    fn from(symptom: Symptom) -> Self {
        Self {
            kind: symptom.kind(),
            fingerprint: symptom.fingerprint(),
        }
    }
}

impl From<StoredSymptom> for Symptom {
    fn from(stored: StoredSymptom) -> Self {
        Self::named(stored.kind, &stored.fingerprint)
    }
}

impl Symptom {
    /// The symptom that is stored and shown with this kind and fingerprint.
    pub fn named(kind: FailureKind, fingerprint: &str) -> Self {
        let is_it = |fixed: &Self| fixed.kind() == kind && fixed.fingerprint() == fingerprint;
        if let Some(fixed) = Self::FIXED.into_iter().find(is_it) {
            return fixed;
        }
        match kind {
            FailureKind::WrongResult => Self::FailedOwnCheck(fingerprint.into()),
            FailureKind::WrongShape => Self::WrongShape,
            FailureKind::Error => Self::Error(fingerprint.into()),
            FailureKind::Crash => match fingerprint.split_once(CRASH_DETAIL) {
                Some((ending, cause)) => Self::Crash {
                    ending: ending.into(),
                    cause: Some(cause.into()),
                },
                None => Self::Crash {
                    ending: fingerprint.into(),
                    cause: None,
                },
            },
            FailureKind::Timeout => Self::Timeout,
            FailureKind::Nondeterministic => Self::Nondeterministic,
            FailureKind::Expectation => Self::BrokenRule(fingerprint.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_symptom_reads_back_as_it_was_stored() {
        let with_text = [
            Symptom::FailedOwnCheck(String::new()),
            Symptom::Error("out of memory".into()),
            Symptom::BrokenRule("partials".into()),
            Symptom::Crash {
                ending: "SIGABRT".into(),
                cause: Some("panicked at pack.rs".into()),
            },
        ];
        for symptom in Symptom::FIXED.into_iter().chain(with_text) {
            let stored = serde_json::to_string(&symptom).unwrap();
            assert_eq!(serde_json::from_str::<Symptom>(&stored).unwrap(), symptom);
        }
    }
}
