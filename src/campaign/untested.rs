//! What a target's own declarations keep a run from testing.

use crate::case::Supports;
use crate::case::tags::{Tag, Tags};
use serde::Serialize;

#[derive(Serialize)]
pub struct NotTested {
    /// Passes, types, ranks and features.
    pub undeclared: Vec<&'static str>,
    pub excluded: Vec<String>,
    /// Those that weaken the data or the check.
    pub promises: Vec<String>,
}

impl NotTested {
    pub fn new(supports: &Supports) -> Self {
        let undeclared: Tags = Tag::ALL
            .iter()
            .copied()
            .filter(|&tag| !supports.declares(tag))
            .collect();
        Self {
            undeclared: undeclared.names(),
            excluded: supports
                .excludes
                .iter()
                .map(|excluded| excluded.clause_texts().join(" with "))
                .collect(),
            promises: supports.weakening_promises(),
        }
    }
}
