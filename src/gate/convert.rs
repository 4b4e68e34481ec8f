//! Reads an entry of any version into the current form.

use super::{KnownFinding, StoredCase};
use crate::base::text;
use crate::case::condition::Condition;
use crate::case::{Case, Output, Pass, params};
use crate::oracle::{FailureKind, Symptom, WrongValues};
use crate::triage::{Complexity, Forms, Trigger};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoredEntry {
    id: String,
    title: String,
    pub target: Option<String>,
    version: String,
    reason: String,
    /// Words, or in version 1 the condition.
    trigger: Value,
    condition: Option<Trigger>,
    symptoms: BTreeSet<Symptom>,
    outputs: BTreeSet<Output>,
    variants: BTreeSet<String>,
    places: BTreeSet<String>,
    at_most_one_in: Option<u64>,
    witnesses: Vec<StoredCase>,
    guards: Vec<StoredCase>,
    /// Version 2 kept with each entry what the target's build lacked.
    pub absent: Vec<Condition>,
    // Version 1 had one symptom and one case.
    kind: Option<FailureKind>,
    signature: String,
    case: Option<Case>,
}

impl StoredEntry {
    pub fn is_from_version_2(&self) -> bool {
        self.target.is_some() && self.title.is_empty()
    }
}

impl TryFrom<StoredEntry> for KnownFinding {
    type Error = String;

    fn try_from(stored: StoredEntry) -> Result<Self, String> {
        let mut entry = Self {
            id: stored.id,
            title: stored.title,
            target: stored.target,
            version: stored.version,
            reason: stored.reason,
            trigger: stored.trigger.as_str().unwrap_or_default().into(),
            condition: stored.condition.unwrap_or_default(),
            forms: Forms {
                symptoms: stored.symptoms,
                outputs: stored.outputs,
                variants: stored.variants,
                places: stored.places,
            },
            at_most_one_in: stored.at_most_one_in,
            witnesses: stored.witnesses,
            guards: stored.guards,
        };
        if let (Some(kind), Some(case), true) =
            (stored.kind, stored.case, stored.trigger.is_object())
        {
            entry.condition = Trigger::deserialize(stored.trigger).map_err(|it| it.to_string())?;
            let symptom = Symptom::named(kind, &stored.signature);
            // It did not tell classes of wrong values apart.
            if symptom == Symptom::FailedOwnCheck(String::new()) {
                let classes = [WrongValues::WholeTerms, WrongValues::NeverWritten];
                entry
                    .forms
                    .symptoms
                    .extend(classes.map(Symptom::WrongValues));
            }
            entry.forms.symptoms.insert(symptom);
            entry.witnesses.push(StoredCase::new(&[case]));
        }
        if entry.title.is_empty() {
            add_what_was_not_recorded(&mut entry);
        }
        let id = text::excerpt(&entry.id, 40);
        let validity = entry.validate();
        validity.map_err(|problem| format!("the finding {id} {problem}"))?;
        Ok(entry)
    }
}

/// For an entry from before version 3.
fn add_what_was_not_recorded(entry: &mut KnownFinding) {
    let Some(witness) = entry.witnesses.first() else {
        return;
    };
    // It speaks for the outputs of the passes that its condition names. A training step has several.
    let single_passes = Pass::ALL.iter().filter(|&&pass| pass != Pass::Training);
    for &pass in single_passes {
        let cases = entry.witnesses.iter().map(|it| it.case.in_pass(pass));
        for case in cases.filter(|case| entry.condition.covers(case)) {
            entry.forms.outputs.extend(case.outputs());
        }
    }
    if entry.guards.is_empty() {
        entry.guards = implied_guards(witness);
    }
    entry.trigger = entry.condition.words();
    entry.title = witness.case.to_string();
}

/// Shrinking ran to its end only if it left the data seed at 0 or 1, and then it had seen the case
/// pass with any of its larger numbers one less.
fn implied_guards(witness: &StoredCase) -> Vec<StoredCase> {
    const LEAST_THRESHOLD: i64 = 4;
    let case = &witness.case;
    if case.data.seed > 1 || !witness.preceded_by.is_empty() {
        return Vec::new();
    }
    let lowered = |value: i64| value - i64::from(value >= LEAST_THRESHOLD);
    let mut smaller = Vec::new();
    for param in &params::COUNTS {
        let mut changed = case.clone();
        (param.set)(&mut changed, lowered((param.get)(case)));
        smaller.push(changed);
    }
    for keys in [
        "field",
        "kernel",
        "stride",
        "dilation",
        "pad_lower pad_upper",
    ] {
        for (index, axis) in case.axes.iter().enumerate() {
            let mut changed = case.clone();
            for param in keys.split(' ').filter_map(params::per_axis_named) {
                (param.set)(&mut changed.axes[index], lowered((param.get)(axis)));
            }
            smaller.push(changed);
        }
    }
    let complexity = |case: &Case| Complexity::of(std::slice::from_ref(case));
    smaller.retain(|it| it.validate().is_ok() && complexity(it) < complexity(case));
    smaller.chunks(1).map(StoredCase::new).collect()
}
