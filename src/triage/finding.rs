//! A group of failures with one cause.

use super::{Forms, History, Joined, Rate, Suspect, Trigger};
use crate::base::{hash, text};
use crate::case::Case;
use crate::case::params::AXIS_PARAMS;
use crate::case::tags::{LARGE, Role, Tag, Tags};
use crate::oracle::{Failure, Symptom};
use crate::target::Identity;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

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
    #[serde(default)]
    pub forms: Forms,
    /// How often fresh cases that met the trigger failed.
    #[serde(default)]
    pub prediction: Rate,
    /// One change that cured every case that it was tried on, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// The names of the settings that make no difference.
    pub irrelevant: Vec<String>,
    /// No tries means that the run ended before the failure could be examined.
    pub reruns: Rate,
    /// Whether shrinking ran to its end.
    pub is_minimal: bool,
    /// The id of the known finding that this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
    /// The ids of findings that turned out to be this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absorbed: Vec<String>,
    /// The failures of those that differ from this one's, so that a wrong guess loses no case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub joined: Vec<Joined>,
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

/// The same symptom on two targets is two bugs, which may meet in one known file or one report.
/// The target's version is left out, so that an id outlives an upgrade.
pub fn id_on(target: &Identity, id: &str) -> String {
    id_of(&format!("{} {id}", target.short_name()))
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
pub(super) fn features(case: &Case) -> String {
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
        // The class of wrong values changes with the data.
        let fingerprint = match &failure.symptom {
            Symptom::WrongValues(_) => String::new(),
            symptom => symptom.fingerprint(),
        };
        let mut forms = Forms::default();
        forms.add(&failure);
        Self {
            id: id_of(&format!("{} {fingerprint} {cause}", failure.kind().name())),
            seed: suspect.seed,
            original: suspect.failure.cases.clone(),
            failure,
            trigger: Trigger::default(),
            forms,
            prediction: Rate::default(),
            remedy: None,
            irrelevant: Vec::new(),
            reruns,
            is_minimal: false,
            accepted: None,
            absorbed: Vec::new(),
            joined: Vec::new(),
        }
    }

    /// With the id that it has on this target.
    pub fn on(self, target: &Identity) -> Self {
        Self {
            id: id_on(target, &self.id),
            ..self
        }
    }

    /// Holds the failures of one symptom that there was no time to examine.
    pub fn unexamined(seed: u64, failure: &Failure) -> Self {
        let suspect = Suspect::new(seed, failure.clone());
        Self::new(&suspect, failure.clone(), Rate::default())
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

    /// Whether it is a timeout or a kill that came with a sign of trouble, and never came again.
    pub fn is_the_machine(&self) -> bool {
        self.failure.machine_trouble.is_some() && self.is_examined() && !self.is_reproduced()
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
        let own = &self.failure.symptom;
        let joined = self.joined.iter().map(|it| &it.failure.symptom);
        let mut others: BTreeSet<&Symptom> = self.forms.symptoms.iter().chain(joined).collect();
        others.retain(|it| !own.includes(it) && !it.includes(own));
        match Vec::from_iter(others).as_slice() {
            [] => {}
            [only] => parts.push(text::excerpt(&format!("it also shows as {only}"), 140)),
            several => parts.push(format!("it also shows in {} other ways", several.len())),
        }
        if let Rate { failed, tried: 1.. } = self.prediction {
            let tried = self.prediction.tried;
            parts.push(format!("{failed} of {tried} fresh cases with that failed"));
        }
        parts.extend(self.remedy.iter().map(|it| format!("avoid it with {it}")));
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
        let before = self.failure.cases.len() - 1;
        let earlier = if self.failure.is_in_a_batch() {
            text::count(before, "other case") + " in the same model"
        } else {
            text::count(before, "earlier case") + " in the same process"
        };
        match (self.needs_history(), self.trigger.words().as_str()) {
            (false, "") => "needs nothing special".into(),
            (false, words) => format!("needs {words}"),
            (true, "") => format!("needs {earlier}"),
            (true, words) => format!("needs {earlier}, then {words}"),
        }
    }
}
