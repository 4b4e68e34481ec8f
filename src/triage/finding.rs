//! A group of failures with one cause.

use super::complexity::Complexity;
use super::{Claim, History, Suspect, Trigger};
use crate::base::{hash, text};
use crate::case::Case;
use crate::case::params::AXIS_PARAMS;
use crate::case::tags::{LARGE, Role, Tag, Tags};
use crate::oracle::Failure;
use serde::{Deserialize, Serialize};

/// How often reruns failed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub failed: u32,
    pub tried: u32,
}

impl Rate {
    pub const ONCE: Self = Self {
        failed: 1,
        tried: 1,
    };

    pub fn count(&mut self, has_failed: bool) {
        self.failed += u32::from(has_failed);
        self.tried += 1;
    }

    pub fn is_steady(self) -> bool {
        self.failed == self.tried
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
    /// The names of the settings that make no difference.
    pub irrelevant: Vec<String>,
    /// No tries means that the run ended before the failure could be examined.
    pub reruns: Rate,
    /// Whether shrinking ran to its end.
    pub is_minimal: bool,
    /// The id of the known finding that covers every one of its failures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
}

/// An id becomes a directory's name, so it must not be a path.
pub fn is_valid_id(id: &str) -> bool {
    (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn hexadecimal<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let id = String::deserialize(deserializer)?;
    if !is_valid_id(&id) {
        return Err(serde::de::Error::custom("a finding's id is hexadecimal"));
    }
    Ok(id)
}

/// Six hexadecimal digits: the top 24 bits of the hash.
fn id_of(text: &str) -> String {
    format!("{:06x}", hash::of_text(text) >> 40)
}

/// `id`, or if that is taken, the first free one that follows from it.
pub fn free_id(id: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut id = id.to_owned();
    while is_taken(&id) {
        id = id_of(&id);
    }
    id
}

/// The features of a shrunk case, which unlike its numbers are the same from most starts.
fn features(case: &Case) -> String {
    let tags = Tags::of(case) & Tags::with_roles(&[Role::Feature, Role::Setting, Role::Size]);
    let mut names = (tags - Tags::new(&[Tag::Conv, Tag::Transposed])).names();
    // The field and the kernel have tags for being large.
    for param in &AXIS_PARAMS {
        let has_own_tag = matches!(param.key, "field" | "kernel");
        if !has_own_tag && case.any_axis(|axis| (param.get)(axis).abs() >= LARGE) {
            names.push(param.key);
        }
    }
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

impl Finding {
    /// A finding that has not been shrunk, and whose trigger covers nothing.
    pub fn new(suspect: &Suspect, failure: Failure, reruns: Rate) -> Self {
        let case = failure.case();
        let cause = match reruns {
            Rate { tried: 0, .. } => "unexamined".into(),
            Rate { failed: 0, .. } if failure.machine_trouble.is_some() => "excused".into(),
            Rate { failed: 0, .. } => "unreproduced".into(),
            _ if failure.cases.len() > 1 => format!("sequence {} {}", case.pass, case.dtype),
            _ => features(case),
        };
        let family = failure.family();
        Self {
            id: id_of(&format!(
                "{} {} {cause}",
                family.kind.name(),
                family.fingerprint
            )),
            seed: suspect.seed,
            original: suspect.failure.cases.clone(),
            failure,
            trigger: Trigger::default(),
            irrelevant: Vec::new(),
            reruns,
            is_minimal: false,
            accepted: None,
        }
    }

    /// Holds the failures of one symptom that there was no time to examine.
    pub fn unexamined(seed: u64, failure: &Failure) -> Self {
        let suspect = Suspect::new(seed, failure.clone());
        Self::new(&suspect, failure.clone(), Rate::default())
    }

    /// Holds the timeouts or kills that came with a sign of trouble, and went away on a retry.
    pub fn excused(seed: u64, failure: &Failure) -> Self {
        let suspect = Suspect::new(seed, failure.clone());
        let one_pass = Rate {
            failed: 0,
            tried: 1,
        };
        Self::new(&suspect, failure.clone(), one_pass)
    }

    pub fn is_examined(&self) -> bool {
        self.reruns.tried > 0
    }

    pub fn is_reproduced(&self) -> bool {
        self.reruns.failed > 0
    }

    pub fn history(&self) -> History {
        if self.is_reproduced() {
            History::of(&self.failure.cases)
        } else {
            History::None
        }
    }

    pub fn needs_history(&self) -> bool {
        self.history() != History::None
    }

    pub fn is_flaky(&self) -> bool {
        !self.reruns.is_steady()
    }

    pub fn is_the_machine(&self) -> bool {
        self.failure.machine_trouble.is_some() && self.is_examined() && !self.is_reproduced()
    }

    pub fn claim(&self) -> Claim {
        Claim {
            id: self.id.clone(),
            symptoms: vec![self.failure.family()],
            trigger: self.trigger.clone(),
            history: self.history(),
        }
    }

    /// Whether to show a failure under this finding without examining it. `passed_retry`: it went
    /// away in a new process.
    pub fn explains(&self, failure: &Failure, passed_retry: bool) -> bool {
        if !self.is_examined() || self.is_the_machine() || self.failure.family() != failure.family()
        {
            return false;
        }
        if !self.is_reproduced() {
            return passed_retry;
        }
        let is_inside = self.trigger.covers(failure.case());
        if self.needs_history() {
            passed_retry || (is_inside && self.history().is_met_by(&failure.cases))
        } else {
            is_inside && (self.is_flaky() || !passed_retry)
        }
    }

    /// Keeps the better evidence of two findings with one cause, and the triggers of both.
    pub fn merge(&mut self, other: &Self) {
        // Lower is better: fully shrunk, then simpler, then found earlier.
        let rank = |finding: &Self| {
            (
                !finding.is_minimal,
                Complexity::of(&finding.failure.cases),
                finding.seed,
            )
        };
        let mut worse = other.clone();
        if self.id == other.id && rank(other) < rank(self) {
            std::mem::swap(self, &mut worse);
        }
        if !self.trigger.covers(worse.failure.case()) {
            for condition in worse.trigger.alternatives {
                self.trigger.add(condition);
            }
        }
        if worse.accepted.is_none() {
            self.accepted = None;
        }
    }

    /// Such as "needs groups > 1 and the weight gradient; batch and type don't matter".
    pub fn explanation(&self) -> String {
        let Rate { failed, tried } = self.reruns;
        if !self.is_examined() {
            return "not examined, because triage ran out of time; resume the run, or run `convfuzz shrink` on it".into();
        }
        let rate = format!(
            "flaky: it failed in {failed} of {}",
            text::count(tried, "rerun")
        );
        if !self.is_reproduced() {
            return match &self.failure.machine_trouble {
                Some(trouble) => format!("{rate}, and {trouble}"),
                None => rate,
            };
        }
        let mut parts = vec![self.needs()];
        match self.irrelevant.as_slice() {
            [] => {}
            [only] => parts.push(format!("{only} doesn't matter")),
            several => parts.push(format!("{} don't matter", text::list(several))),
        }
        if self.is_flaky() {
            parts.push(rate);
        }
        parts.extend(self.variants());
        parts.join("; ")
    }

    /// Where the shrunk case fails, in a run with several variants.
    fn variants(&self) -> Option<String> {
        let failing = &self.failure.fails_under;
        let passing = &self.failure.passes_under;
        match (failing.as_slice(), passing.as_slice()) {
            ([], _) => None,
            (_, []) => Some(format!("fails under {}", text::list(failing))),
            _ => Some(format!(
                "fails under {}, and passes under {}",
                text::list(failing),
                text::list(passing)
            )),
        }
    }

    fn needs(&self) -> String {
        if !self.is_minimal {
            return "not fully shrunk, so what it needs is not known; `convfuzz shrink` goes on with it".into();
        }
        let earlier = text::count(self.failure.cases.len() - 1, "earlier case");
        match (self.needs_history(), self.trigger.words().as_str()) {
            (false, "") => "needs nothing special".into(),
            (false, words) => format!("needs {words}"),
            (true, "") => format!("needs {earlier} in the same process"),
            (true, words) => format!("needs {earlier} in the same process, then {words}"),
        }
    }
}
