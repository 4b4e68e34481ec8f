//! How a case failed, in a form that does not depend on the case's sizes.

use crate::base::ended::Ended;
use crate::base::text;
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::LazyLock;

const MAX_FINGERPRINT: usize = 160;
const MAX_FRAMES: usize = 3;
/// Where a crash's fingerprint goes on from the signal to the check or the frames.
const CRASH_DETAIL: &str = " at ";
/// One for reads and writes, since `y[i] += …` shows as either.
pub(super) const STRAY_ACCESS: &str = "access outside a block";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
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

/// The coarse class of wrong values, which is their fingerprint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WrongValues {
    NeverWritten,
    NotFinite,
    AllZero,
    WholeTerms,
    Rounding,
    /// Only that a NaN or an infinity did not reach an output that depends on it.
    SpecialValueLost,
}

impl WrongValues {
    const ALL: [Self; 6] = [
        Self::NeverWritten,
        Self::NotFinite,
        Self::AllZero,
        Self::WholeTerms,
        Self::Rounding,
        Self::SpecialValueLost,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NeverWritten => "never written",
            Self::NotFinite => "not finite",
            Self::AllZero => "all zero",
            Self::WholeTerms => "off by whole terms",
            Self::Rounding => "rounding",
            Self::SpecialValueLost => "NaN or infinity lost",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Symptom {
    pub kind: FailureKind,
    /// What tells this symptom from others of its kind.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fingerprint: String,
}

impl Symptom {
    /// What guard pages catch.
    pub fn stray_access() -> Self {
        Self {
            kind: FailureKind::Crash,
            fingerprint: STRAY_ACCESS.into(),
        }
    }

    pub fn is_wrong_values(&self) -> bool {
        self.kind == FailureKind::WrongResult
            && WrongValues::ALL
                .iter()
                .any(|class| class.name() == self.fingerprint)
    }

    /// Whether some elements are no numbers that a sum could have given.
    pub fn lacks_values(&self) -> bool {
        let classes = [WrongValues::NeverWritten, WrongValues::NotFinite];
        self.kind == FailureKind::WrongResult
            && classes.iter().any(|class| class.name() == self.fingerprint)
    }

    /// The symptom without its class of wrong values. One mistake shows several of those, as the
    /// sizes and the data change, so searches keep to the family and only the gate to the class.
    pub fn family(&self) -> Self {
        let fingerprint = if self.is_wrong_values() {
            String::new()
        } else {
            self.fingerprint.clone()
        };
        Self {
            kind: self.kind,
            fingerprint,
        }
    }

    /// Whether the fingerprint names a place in the target's code, so that two bugs would hardly share it.
    pub fn is_specific(&self) -> bool {
        match self.kind {
            FailureKind::Crash => self.fingerprint.contains(CRASH_DETAIL),
            FailureKind::Error => self.fingerprint.contains(": "),
            FailureKind::Expectation => true,
            FailureKind::WrongResult
            | FailureKind::WrongShape
            | FailureKind::Timeout
            | FailureKind::Nondeterministic => false,
        }
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fingerprint.as_str() {
            "" => f.write_str(self.kind.name()),
            fingerprint => write!(f, "{} ({fingerprint})", self.kind.name()),
        }
    }
}

pub(super) fn shortened(fingerprint: &str) -> String {
    text::excerpt(fingerprint, MAX_FINGERPRINT)
}

/// A message without its sizes, addresses and type names.
pub(super) fn without_numbers(message: &str) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        let value = r"(?:0x[0-9a-fA-F]+|\b(?i:b?f(?:loat)?(?:16|32|64)|float|half|double)\b|-?[0-9][0-9.]*)";
        Regex::new(&format!("{value}(?:[ ,x]*{value})*,?")).expect("valid pattern")
    });
    let words: Vec<&str> = message.split_whitespace().collect();
    VARIABLE.replace_all(&words.join(" "), "#").into_owned()
}

/// The fingerprint of an error's text. A long one keeps both ends, since libraries put a path and
/// a function's signature before the cause.
pub(super) fn of_error(message: &str) -> String {
    let fingerprint: Vec<char> = without_numbers(message).chars().collect();
    if fingerprint.len() <= 2 * MAX_FINGERPRINT {
        return text::printable(&String::from_iter(fingerprint));
    }
    let head = String::from_iter(&fingerprint[..MAX_FINGERPRINT]);
    let tail = String::from_iter(&fingerprint[fingerprint.len() - MAX_FINGERPRINT..]);
    text::printable(&format!("{head}…{tail}"))
}

/// The line of a log that names a failed check, from the words that begin the check.
pub(super) fn failed_check(log: &str) -> Option<(&str, &str)> {
    const BEGINNINGS: [&str; 6] = [
        "Check failed",
        "Assertion",
        "assertion",
        "Sanitizer:",
        "what():",
        "panicked at",
    ];
    log.lines().find_map(|line| {
        let start = BEGINNINGS
            .iter()
            .filter_map(|words| line.find(words))
            .min()?;
        Some((line, &line[start..]))
    })
}

/// The innermost functions of a stack trace as sanitizers, gdb and glog print it.
fn top_frames(log: &str) -> Vec<&str> {
    static FRAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^\s*(?:#\d+\s+0x[0-9a-f]+ in|@\s+0x[0-9a-f]+)\s+([A-Za-z_][\w:]*)")
            .expect("valid pattern")
    });
    let frames = FRAME.captures_iter(log).filter_map(|frame| frame.get(1));
    frames.map(|name| name.as_str()).take(MAX_FRAMES).collect()
}

/// The signal or the status, with the failed check or the top frames where the log has them.
pub(super) fn of_crash(how: Ended, log: &str) -> String {
    let ending = how.describe().replace("was killed by ", "");
    let mut details: Vec<String> = Vec::new();
    let check = failed_check(log).map(|(_, check)| check);
    details.extend(check.map(without_numbers));
    // A sanitizer's line names only the kind of access.
    if check.is_none_or(|check| check.starts_with("Sanitizer:")) {
        details.extend(top_frames(log).into_iter().map(String::from));
    }
    if details.is_empty() {
        return ending;
    }
    shortened(&format!("{ending}{CRASH_DETAIL}{}", details.join(" < ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errors_fingerprint_ignores_sizes_but_not_words() {
        assert_eq!(
            of_error("bad size [1, 20, -3] at 0xbeef for float"),
            of_error("bad size [7] at 0x1f for bf16")
        );
        assert_ne!(of_error("bad size [1]"), of_error("bad stride [1]"));
        let path = "in a/very/long/path ".repeat(30);
        assert_ne!(
            of_error(&format!("{path}: bad size")),
            of_error(&format!("{path}: bad stride"))
        );
    }

    #[test]
    fn a_crashs_fingerprint_has_the_signal_and_the_check_or_the_frames() {
        let abort = |log| of_crash(Ended::Signalled(6), log);
        assert_eq!(of_crash(Ended::Signalled(11), "case 7"), "SIGSEGV");
        assert_eq!(
            abort("F0102 12:00 a.cc:7] Check failed: n == 3\n@ 0x7f12 xla::Run()"),
            "SIGABRT at Check failed: n == #"
        );
        assert_eq!(
            abort("  #0 0x4f in pack a.c:3\n  #1 0x5a in conv a.c:9"),
            "SIGABRT at pack < conv"
        );
        assert_ne!(
            abort("Assertion `rows > 0' failed."),
            abort("Assertion `columns > 0' failed.")
        );
    }
}
