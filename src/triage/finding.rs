//! A group of failures with one cause.

use super::Suspect;
use super::trigger::Trigger;
use crate::base::hash;
use crate::case::{Case, Supports};
use crate::oracle::Failure;

use serde::{Deserialize, Serialize};

/// How often reruns failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub failed: u32,
    pub tried: u32,
}

impl Rate {
    pub(super) fn and_one_failure(self) -> Self {
        Self {
            failed: self.failed + 1,
            tried: self.tried + 1,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    #[serde(deserialize_with = "hexadecimal")]
    pub id: String,
    /// The seed of `original`.
    pub seed: u64,
    pub original: Vec<Case>,
    /// The simplest failure found.
    pub failure: Failure,
    pub trigger: Trigger,
    pub irrelevant: Vec<String>,
    /// No tries means that the run ended before the failure could be examined.
    pub reruns: Rate,
    /// Whether shrinking ran to its end.
    pub is_minimal: bool,
}

/// An id becomes a directory's name, so a stored one must not be a path.
fn hexadecimal<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let id = Some(String::deserialize(deserializer)?)
        .filter(|id| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    id.ok_or_else(|| serde::de::Error::custom("a finding's id is hexadecimal"))
}

impl Finding {
    pub(super) fn new(
        suspect: &Suspect,
        failure: Failure,
        trigger: Trigger,
        irrelevant: Vec<String>,
        reruns: Rate,
        is_minimal: bool,
    ) -> Self {
        let case = failure.case();
        let cause = match reruns {
            Rate { tried: 0, .. } => "unexamined".into(),
            Rate { failed: 0, .. } => "unreproduced".into(),
            _ if failure.cases.len() > 1 => format!("sequence {} {}", case.pass, case.dtype),
            _ => {
                let mut names = trigger.essentials().names();
                names.extend(trigger.large_tensors().map(|(name, _)| name));
                names.sort_unstable();
                format!(
                    "{} {} {} {} {}",
                    case.op,
                    case.pass,
                    case.dtype,
                    case.rank(),
                    names.join(" ")
                )
            }
        };
        let id = format!(
            "{:06x}",
            hash::of_text(&format!(
                "{} {} {cause}",
                failure.kind.name(),
                failure.family().fingerprint
            )) >> 40
        );
        Self {
            id,
            seed: suspect.seed,
            original: suspect.failure.cases.clone(),
            failure,
            trigger,
            irrelevant,
            reruns,
            is_minimal,
        }
    }

    pub(super) fn unreproduced(suspect: &Suspect, reruns: Rate) -> Self {
        Self::new(
            suspect,
            suspect.failure.clone(),
            Trigger::of(suspect.failure.case()),
            Vec::new(),
            reruns,
            false,
        )
    }

    /// Holds the failures of one symptom that there was no time to examine.
    pub fn unexamined(seed: u64, failure: &Failure) -> Self {
        Self::unreproduced(
            &Suspect {
                seed,
                failure: failure.clone(),
                history: Vec::new(),
            },
            Rate {
                failed: 0,
                tried: 0,
            },
        )
    }

    pub fn is_examined(&self) -> bool {
        self.reruns.tried > 0
    }

    pub fn needs_history(&self) -> bool {
        self.reruns.failed > 0 && self.failure.cases.len() > 1
    }

    pub fn is_flaky(&self) -> bool {
        self.reruns.failed < self.reruns.tried
    }

    /// A timeout or SIGKILL that never came back. It is reported, and does not fail the run.
    pub fn is_the_machine(&self) -> bool {
        self.failure.machine_trouble.is_some() && self.is_examined() && self.reruns.failed == 0
    }

    /// Whether this finding accounts for a failure. `passed_retry`: it went away in a new process.
    pub fn explains(&self, failure: &Failure, passed_retry: bool) -> bool {
        let is_steady = !self.is_flaky() && !self.needs_history();
        self.failure.family() == failure.family()
            && match self.reruns {
                Rate { tried: 0, .. } => false,
                Rate { failed: 0, .. } => {
                    passed_retry
                        && self.failure.machine_trouble.is_some()
                            == failure.machine_trouble.is_some()
                }
                _ if passed_retry => {
                    !is_steady && (self.needs_history() || self.trigger.matches(failure.case()))
                }
                _ if self.needs_history() => {
                    failure.cases.len() > 1 && self.trigger.matches(failure.case())
                }
                _ => self.trigger.matches(failure.case()),
            }
    }

    /// Whether the trigger accounts for this finding's case and, once that is shrunk, for what it needs.
    pub(super) fn is_covered_by(&self, trigger: &Trigger) -> bool {
        trigger.matches(self.failure.case())
            && (!self.is_minimal || trigger.essentials() == self.trigger.essentials())
    }

    /// Whether `other` is this finding again, perhaps shrunk to a slightly different case.
    pub fn absorbs(&self, other: &Self) -> bool {
        let is_comparable = self.reruns.failed > 0
            && other.reruns.failed > 0
            && self.needs_history() == other.needs_history()
            && self.failure.family() == other.failure.family();
        let is_twin = self.is_minimal && other.is_minimal && self.trigger.overlaps(&other.trigger);
        self.id == other.id || (is_comparable && (other.is_covered_by(&self.trigger) || is_twin))
    }

    /// Keeps the better evidence of two findings with one cause.
    pub fn merge(&mut self, other: &Self) {
        let rank = |finding: &Self| {
            (
                !finding.is_minimal,
                finding.failure.cases.len(),
                super::complexity::Complexity::of(&finding.failure.cases),
                finding.seed,
            )
        };
        let mine = self.clone();
        if self.id == other.id && rank(other) < rank(self) {
            *self = other.clone();
        }
        for finding in [&mine, other]
            .into_iter()
            .filter(|_| mine.is_minimal && other.is_minimal)
        {
            self.trigger.take_kinds_of(&finding.trigger);
            self.trigger.widen(finding.failure.case());
            let original = finding
                .original
                .last()
                .filter(|case| finding.trigger.matches(case));
            original.inspect(|case| self.trigger.widen(case));
        }
    }

    /// Such as "needs groups > 1 and the weight gradient; batch and type don't matter".
    pub fn explanation(&self, supports: &Supports) -> String {
        let Rate { failed, tried } = self.reruns;
        if tried == 0 {
            return "not examined, because triage ran out of time; run `convfuzz shrink` on it"
                .into();
        }
        if failed == 0 {
            let guess = if self.is_the_machine() {
                ", so the machine may be to blame"
            } else {
                ""
            };
            return format!("flaky: it failed in 0 of {tried} reruns{guess}");
        }
        // A pass or type that the case cannot have was never tried, so it says nothing about the bug.
        let matters = |setting: &str| !self.irrelevant.iter().any(|name| name == setting);
        let mut needs = self.trigger.phrases(
            if matters("pass") {
                &supports.passes
            } else {
                &[]
            },
            if matters("type") {
                &supports.dtypes
            } else {
                &[]
            },
        );
        if self.needs_history() {
            needs.insert(
                0,
                format!(
                    "{} in the same process",
                    crate::base::text::count(self.failure.cases.len() - 1, "earlier case")
                ),
            );
        }
        let sentence = if self.is_minimal {
            Trigger::sentence(&needs, &self.irrelevant)
        } else {
            "not fully shrunk, so what it needs is not known".into()
        };
        if self.is_flaky() {
            format!("{sentence}; flaky: it failed in {failed} of {tried} reruns")
        } else {
            sentence
        }
    }
}
