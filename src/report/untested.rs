//! What a run did not test, and what it tested less well than it could.

use crate::case::tags::{Tag, Tags};
use crate::store::Record;
use crate::target::Absence;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct NotTested<'a> {
    /// Passes, types, ranks and features.
    pub undeclared: Vec<&'static str>,
    pub excluded: Vec<String>,
    /// What this build or device lacks.
    pub absent: Vec<Lack<'a>>,
    /// The cases of each type that ran as another.
    pub substitutions: &'a BTreeMap<String, u64>,
    /// Those that weaken the data or the check.
    pub promises: Vec<String>,
    /// Whether guard pages were asked for, and no case had them.
    pub lacks_guard_pages: bool,
    /// Why a reference's own shape was not tested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given_shape: Option<String>,
}

#[derive(Serialize)]
pub struct Lack<'a> {
    pub condition: String,
    pub message: &'a str,
}

impl<'a> From<&'a Absence> for Lack<'a> {
    fn from(absence: &'a Absence) -> Self {
        Self {
            condition: absence.condition.to_string(),
            message: &absence.message,
        }
    }
}

impl<'a> NotTested<'a> {
    pub fn new(record: &'a Record) -> Self {
        let setting = &record.info.setting;
        let progress = &record.ledger.progress;
        let supports = &setting.identity.supports;
        let absent = &setting.identity.absent;
        let undeclared: Tags = Tag::ALL
            .iter()
            .copied()
            .filter(|&tag| !supports.declares(tag))
            .collect();
        let excluded = supports.excludes.iter();
        Self {
            undeclared: undeclared.names(),
            excluded: excluded
                .filter(|&excluded| absent.iter().all(|absence| absence.condition != *excluded))
                .map(|excluded| excluded.clause_texts().join(" with "))
                .collect(),
            absent: absent.iter().map(Lack::from).collect(),
            substitutions: &progress.substitutions,
            given_shape: record
                .info
                .given
                .as_ref()
                .and_then(|given| given.shortfall(progress.cases(), progress.reasons.keys())),
            promises: supports.weakening_promises(),
            lacks_guard_pages: record.lacks_guard_pages(),
        }
    }
}
