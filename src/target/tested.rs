//! What a run tested, as a value that a later run is held to.

use super::{Identity, TargetSpec, Variant};
use crate::base::text;
use crate::case::Case;
use crate::case::condition::Condition;
use crate::case::tags::{Role, Tag, Tags};
use crate::oracle::{ADAPTER_FAULT, Verdict};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// The name under which every call is counted.
const ALL: &str = "all calls";
/// A share of fewer calls says too little to hold a later run to it.
const LEAST_CALLS_FOR_A_SHARE: u64 = 20;
/// A later run may test this much of an earlier share, since other seeds draw other cases.
const SHARE_TO_KEEP: f64 = 0.8;
/// A shortfall counts once chance would give it less often than this.
const CHANCE_OF_A_FALSE_LOSS: f64 = 1e-4;

static DECLARABLE: LazyLock<Tags> =
    LazyLock::new(|| Tags::with_roles(&[Role::Pass, Role::Dtype, Role::Rank, Role::Feature]));
static COUNTED: LazyLock<Tags> =
    LazyLock::new(|| *DECLARABLE | Tags::new(&[Tag::Reals, Tag::Special]));

/// One call that was put to the target.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub tags: Tags,
    pub variant: Option<String>,
    /// Whether it repeats a call under a declared variant.
    pub is_a_visit: bool,
    /// False if it was unsupported, or its pass was weak.
    pub is_tested: bool,
    pub ran_as_another_type: bool,
    /// Whether it was unsupported through a fault of convfuzz's own.
    pub is_adapters_fault: bool,
}

impl Attempt {
    pub(super) fn new(case: &Case, verdict: &Verdict) -> Self {
        Self {
            tags: COUNTED.iter().filter(|tag| tag.holds(case)).collect(),
            variant: None,
            is_a_visit: false,
            is_tested: matches!(verdict, Verdict::Pass { weak: false } | Verdict::Failed(_)),
            ran_as_another_type: false,
            is_adapters_fault: matches!(verdict, Verdict::Unsupported(it) if it.starts_with(ADAPTER_FAULT)),
        }
    }
}

/// For each pass, type, rank, feature, data pattern and variant: the calls tested, and those made.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts(BTreeMap<String, (u64, u64)>);

impl Counts {
    fn add(&mut self, name: &str, (tested, made): (u64, u64)) {
        let count = match self.0.get_mut(name) {
            Some(count) => count,
            None => self.0.entry(name.into()).or_default(),
        };
        *count = (count.0.saturating_add(tested), count.1.saturating_add(made));
    }

    pub fn count(&mut self, attempt: &Attempt) {
        let once = |is_tested: bool| (u64::from(is_tested), 1);
        if let Some(label) = &attempt.variant {
            self.add(label, once(attempt.is_tested));
        }
        if attempt.is_a_visit {
            return;
        }
        self.add(ALL, once(attempt.is_tested));
        for tag in attempt.tags.iter() {
            let is_substituted = tag.role() == Role::Dtype && attempt.ran_as_another_type;
            self.add(tag.name(), once(attempt.is_tested && !is_substituted));
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        for (name, &count) in &other.0 {
            self.add(name, count);
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tested {
    /// The passes, types, ranks and features.
    pub declared: Vec<String>,
    pub variants: Vec<String>,
    /// The declared ones among them that had no turn, or could not start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unvisited: Vec<String>,
    /// Exclusions, and whatever weakens the checks. `None` if that was not recorded.
    pub limits: Option<Vec<String>>,
    /// What the build lacked. `None` if that was not recorded.
    pub absent: Option<Vec<Condition>>,
    /// Of the calls with each name in `Counts`, the percentage that was supported and not weak.
    pub percent: BTreeMap<String, u8>,
}

/// What a known file asks for when it has no record: that most calls are tested.
impl Default for Tested {
    fn default() -> Self {
        Self {
            declared: Vec::new(),
            variants: Vec::new(),
            unvisited: Vec::new(),
            limits: None,
            absent: None,
            percent: BTreeMap::from([(ALL.into(), (50.0 / SHARE_TO_KEEP) as u8)]),
        }
    }
}

/// Something that an earlier run tested, and this one did not.
#[derive(Debug, Serialize)]
pub struct Loss {
    pub condition: String,
    pub message: String,
}

impl std::fmt::Display for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.condition, self.message)
    }
}

/// Whether so few successes would hardly come by chance at this rate, by Chernoff's bound.
fn falls_short((tested, made): (u64, u64), rate: f64) -> bool {
    let share = tested as f64 / made as f64;
    let part = |seen: f64, expected: f64| {
        if seen > 0.0 {
            seen * (seen / expected).ln()
        } else {
            0.0
        }
    };
    let divergence = part(share, rate) + part(1.0 - share, 1.0 - rate);
    share < rate && (-divergence * made as f64).exp() < CHANCE_OF_A_FALSE_LOSS
}

impl Tested {
    pub fn new(
        spec: &TargetSpec,
        identity: &Identity,
        counts: &Counts,
        has_guard_pages: bool,
    ) -> Self {
        let supports = &identity.supports;
        let absent = identity.absent.iter();
        let absent: Vec<Condition> = absent.map(|absence| absence.condition.clone()).collect();
        let mut limits = supports.weakening_promises();
        let excluded = supports.excludes.iter().filter(|it| !absent.contains(it));
        limits.extend(excluded.map(|condition| format!("excluded: {condition}")));
        if !has_guard_pages {
            limits.push("no guard pages".into());
        }
        let declared = DECLARABLE.iter().filter(|&tag| supports.declares(tag));
        let varied = Variant::all(&spec.variations);
        let labels = varied.iter().chain(&identity.variants).map(Variant::label);
        let is_unvisited = |label: &String| counts.0.get(label).is_none_or(|count| count.0 == 0);
        let unvisited = identity.variants.iter().map(Variant::label);
        let mut percent = BTreeMap::new();
        for (name, &(tested, made)) in &counts.0 {
            if made >= LEAST_CALLS_FOR_A_SHARE {
                percent.insert(name.clone(), (100.0 * tested as f64 / made as f64) as u8);
            }
        }
        Self {
            declared: declared.map(|tag| tag.name().into()).collect(),
            variants: labels.filter(|label| !label.is_empty()).collect(),
            unvisited: unvisited.filter(is_unvisited).collect(),
            limits: Some(limits),
            absent: Some(absent),
            percent,
        }
    }

    /// What `now`, a run with this identity and these counts, lacks of this record.
    pub fn losses(&self, now: &Self, identity: &Identity, counts: &Counts) -> Vec<Loss> {
        let mut losses = Vec::new();
        let mut lose = |condition: &str, message: &str| {
            losses.push(Loss {
                condition: condition.into(),
                message: message.into(),
            })
        };
        for name in self.declared.iter().filter(|it| !now.declared.contains(it)) {
            lose(name, "the target no longer declares it");
        }
        for label in self.variants.iter().filter(|it| !now.variants.contains(it)) {
            lose(label, "this run does not have that variant");
        }
        if let (Some(before), Some(limits)) = (&self.limits, &now.limits) {
            for limit in limits.iter().filter(|it| !before.contains(it)) {
                lose(limit, "this limit is new");
            }
        }
        if let Some(before) = &self.absent {
            let was_absent = |case| before.iter().any(|condition| condition.holds(case));
            for absence in &identity.absent {
                if !absence.examples.iter().all(was_absent) {
                    lose(&absence.condition.to_string(), &absence.message);
                }
            }
        }
        for (name, &percent) in &self.percent {
            let least = SHARE_TO_KEEP * f64::from(percent.min(100)) / 100.0;
            if let Some(&(tested, made)) = counts.0.get(name)
                && falls_short((tested, made), least)
            {
                let calls = text::count(made, "call");
                let least = text::percent(least);
                let message = format!(
                    "{tested} of {calls} were supported and not weak, where at least {least} should be"
                );
                lose(name, &message);
            }
        }
        losses
    }

    /// This record in place of `earlier`, whose shares stay where this run says too little.
    pub fn replacing(mut self, earlier: &Self, losses: &[Loss]) -> Self {
        for (name, &percent) in &earlier.percent {
            if losses.iter().all(|loss| loss.condition != *name) {
                self.percent.entry(name.clone()).or_insert(percent);
            }
        }
        self
    }

    /// The passes, types and variants, and how much of all calls was tested.
    pub fn summary(&self) -> String {
        let has_role = |name: &&String, roles: &[Role]| {
            name.parse()
                .is_ok_and(|tag: Tag| roles.contains(&tag.role()))
        };
        let declared = self.declared.iter();
        let (features, main): (Vec<&String>, Vec<&String>) =
            declared.partition(|name| has_role(name, &[Role::Feature]));
        let mut parts: Vec<String> = main.into_iter().cloned().collect();
        parts.push(text::count(features.len(), "feature"));
        let mut summary = parts.join(", ");
        let mut visited = self.variants.clone();
        visited.retain(|label| !self.unvisited.contains(label));
        for (word, labels) in [("under", &visited), ("not under", &self.unvisited)] {
            if !labels.is_empty() {
                summary += &format!("; {word} {}", text::list(labels));
            }
        }
        if let Some(percent) = self.percent.get(ALL) {
            summary += &format!("; {percent}% of calls were supported and not weak");
        }
        summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortfall_counts_only_where_chance_does_not_explain_it() {
        assert!(falls_short((0, 6), 0.8));
        assert!(falls_short((700, 1000), 0.8));
        assert!(!falls_short((0, 3), 0.8));
        assert!(!falls_short((14, 20), 0.8));
        assert!(!falls_short((1000, 1000), 0.8));
        assert!(!falls_short((0, 1000), 0.0));
    }
}
