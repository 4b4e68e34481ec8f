//! A model in the reports: how the whole fared, and a row for each layer.

use crate::base::text;
use crate::model::{InPlace, LayerRecord, ModelRecord, Whole};
use crate::oracle::{SATURATION_REMEDY, Symptom, WrongValues};
use crate::store::{LayerResult, Record};
use crate::triage::Finding;
use serde::Serialize;
use std::collections::BTreeMap;

const NOT_RUN: &str = "not run";
const LEFT_OUT: &str = "left out";
const UNSUPPORTED: &str = "unsupported";

#[derive(Serialize)]
pub struct ModelSummary<'a> {
    pub name: &'a str,
    pub whole: &'a Whole,
    /// How many nodes of each operator had their values checked by no case.
    pub unchecked_nodes: &'a BTreeMap<String, u64>,
    pub layers: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    pub name: &'a str,
    pub shape: &'a str,
    pub dtype: &'a str,
    pub kernels: &'a [String],
    pub kernel_in_model: Option<&'a str>,
    pub result: &'static str,
    pub findings: Vec<&'a str>,
    pub can_saturate: bool,
    pub notes: Vec<String>,
}

impl<'a> Row<'a> {
    fn new(layer: &'a LayerRecord, record: &'a Record) -> Self {
        let trial = layer.trial.as_ref();
        let outcome = trial.and_then(|name| record.ledger.progress.layers.get(name));
        let mut tallies = Vec::from_iter(&record.tallies);
        tallies.retain(|(_, tally)| trial.is_some_and(|name| tally.layers.contains(name)));
        let mut row = Self {
            name: &layer.name,
            shape: &layer.shape,
            dtype: &layer.dtype,
            kernels: outcome.map_or(&[], |outcome| &outcome.kernels),
            kernel_in_model: layer.kernel_in_model.as_deref(),
            result: match outcome.map(|outcome| outcome.result) {
                Some(LayerResult::Passed) => "passed",
                Some(LayerResult::Weak) => "weak",
                Some(LayerResult::Failed) => "failed",
                Some(LayerResult::Unsupported) => UNSUPPORTED,
                None if trial.is_none() => LEFT_OUT,
                None => NOT_RUN,
            },
            findings: tallies.into_iter().map(|(id, _)| id.as_str()).collect(),
            can_saturate: layer.can_saturate,
            notes: layer.notes.clone(),
        };
        row.notes.extend(outcome.and_then(|it| it.note.clone()));
        if let (Some(false), Some(kernel)) = (row.has_models_kernel(), row.kernel_in_model) {
            row.notes
                .push(format!("the whole model runs it on {kernel}"));
        }
        if row.can_saturate {
            row.notes.push("can saturate without VNNI".into());
        }
        row
    }

    /// `None` unless the runtime named both.
    fn has_models_kernel(&self) -> Option<bool> {
        let in_model = self.kernel_in_model?;
        (!self.kernels.is_empty()).then(|| self.kernels.iter().any(|it| it == in_model))
    }

    pub fn is_tested(&self) -> bool {
        ![NOT_RUN, LEFT_OUT, UNSUPPORTED].contains(&self.result)
    }

    pub fn cells(&self) -> [String; 6] {
        [
            self.name.into(),
            self.shape.into(),
            self.dtype.into(),
            self.kernels.join(", "),
            [&[self.result], &self.findings[..]].concat().join(" "),
            self.notes.join("; "),
        ]
    }
}

impl<'a> ModelSummary<'a> {
    pub const COLUMNS: [&'static str; 6] = ["Layer", "Shape", "Type", "Kernel", "Result", "Notes"];

    pub fn new(model: &'a ModelRecord, record: &'a Record) -> Self {
        let rows = model.layers.iter().map(|layer| Row::new(layer, record));
        Self {
            name: &model.name,
            whole: &model.whole,
            unchecked_nodes: &model.other_nodes,
            layers: rows.collect(),
        }
    }

    /// Why the whole model fails the run.
    pub fn failure(&self) -> Option<String> {
        match self.whole {
            Whole::Failed(why) => Some(format!("the whole of {} fails: {why}", self.name)),
            _ => None,
        }
    }

    /// Why the run proves less than was asked. `wants_all` unless some layers were not asked for.
    pub fn problems(&self, wants_all: bool) -> Vec<String> {
        let mut problems = Vec::new();
        if let Whole::Unsettled(why) = self.whole {
            problems.push(format!("{} was not run whole: {why}", self.name));
        }
        let is_missed = |row: &&Row| !row.is_tested() && (wants_all || row.result != NOT_RUN);
        let missed = Vec::from_iter(self.layers.iter().filter(is_missed).map(|row| row.name));
        if !missed.is_empty() {
            problems.push(format!(
                "{} of {} could not be tested: {}",
                text::count(missed.len(), "layer"),
                self.name,
                text::excerpt(&missed.join(", "), 300)
            ));
        }
        problems
    }

    /// What stands under its table.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        match self.whole {
            Whole::Ran => notes.push("the whole model loads and runs".into()),
            Whole::NotTried => notes.push("this target does not load the whole model".into()),
            Whole::Failed(_) | Whole::Unsettled(_) => {}
        }
        let compared = Vec::from_iter(self.layers.iter().filter_map(Row::has_models_kernel));
        if !compared.is_empty() {
            let same = compared.iter().filter(|&&is_same| is_same).count();
            let layers = text::count(compared.len(), "layer");
            notes.push(format!(
                "{same} of {layers} ran on the whole model's kernel"
            ));
        }
        let saturating = self.layers.iter().filter(|row| row.can_saturate).count();
        if saturating > 0 {
            notes.push(format!(
                "the weights of {} can saturate on x86 without VNNI; try --cpu avx2, or {SATURATION_REMEDY}",
                text::count(saturating, "layer")
            ));
        }
        let nodes = self.unchecked_nodes.iter();
        let nodes = Vec::from_iter(nodes.map(|(operator, count)| format!("{count} {operator}")));
        if !nodes.is_empty() {
            notes.push(format!("nodes not checked: {}", nodes.join(", ")));
        }
        notes
    }
}

/// What the whole model says of a finding.
#[derive(Clone, Serialize)]
pub struct InModel {
    /// Absent if that is not known. A finding that the model does not have does not fail the run.
    pub shows: Option<bool>,
    pub why: String,
}

impl InModel {
    /// `None` unless the run was of a model.
    pub fn of(finding: &Finding, record: &Record) -> Option<Self> {
        let said = |shows, why: String| Some(Self { shows, why });
        let models = &record.info.models;
        models.first()?;
        let Some(tally) = record.tallies.get(&finding.id) else {
            let is_by_triage = record.info.entries().is_empty();
            let why = "no layer has it: it was met while shrinking another".into();
            return said(Some(false), why).filter(|_| is_by_triage);
        };
        let has_it = |it: &&LayerRecord| it.trial.iter().any(|it| tally.layers.contains(it));
        let layers = Vec::from_iter(models.iter().flat_map(|it| &it.layers).filter(has_it));
        let is_only_the_cut = |layer: &&LayerRecord| match &layer.in_place {
            Some(InPlace::OnlyTheCut(symptoms)) => symptoms
                .iter()
                .any(|it| may_be_the_cut(it) && finding.forms.have_symptom(it)),
            _ => false,
        };
        if layers.len() as u64 >= tally.count && layers.iter().all(is_only_the_cut) {
            let why =
                "no: in the whole model the layer is right, on operands that it fails on alone";
            return said(Some(false), why.into());
        }
        let mut why = "not known: the whole model was not run for it".to_owned();
        for layer in layers {
            match &layer.in_place {
                Some(InPlace::Wrong(how)) => {
                    return said(Some(true), format!("yes, at {}: {how}", layer.name));
                }
                Some(InPlace::NotOnThisInput) => {
                    why = "not on one random input, but another input may show it".into()
                }
                Some(InPlace::Unknown(cause)) => why = format!("not known: {cause}"),
                Some(InPlace::OnlyTheCut(_)) | None => {}
            }
        }
        said(None, why)
    }
}

/// The whole model has no guard pages, and rounds its operands in its own way.
fn may_be_the_cut(symptom: &Symptom) -> bool {
    !symptom.kind().is_fatal() && *symptom != Symptom::WrongValues(WrongValues::Saturation)
}
