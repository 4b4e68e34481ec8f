//! What `run` does for a model besides its campaign.

use crate::base::error::Result;
use crate::format::model::Model;
use crate::model::{InPlace, ModelRecord, Runner, Whole};
use crate::store::Record;
use crate::target::Variant;
use crate::triage::Finding;

/// A fault that needs certain inputs may not show in one layer, and yet in the next.
const MAX_SILENT_LAYERS: usize = 3;

pub fn run_each(
    runner: &Runner,
    models: &[Model],
    rows: &[ModelRecord],
) -> Result<Vec<ModelRecord>> {
    let mut records = rows.to_vec();
    for (model, record) in models.iter().zip(&mut records) {
        runner.run_whole(model, record)?;
    }
    Ok(records)
}

/// Looks at each new finding's layers in the whole model, until that settles whether it shows there.
pub fn look_in_place(runner: &Runner, models: &[Model], record: &mut Record) -> Result<()> {
    let is_new = |finding: &&Finding| finding.accepted.is_none();
    let variants = Variant::all(&runner.spec.variations);
    for finding in record.ledger.catalog.findings().iter().filter(is_new) {
        let Some(tally) = record.tallies.get(&finding.id) else {
            continue;
        };
        let fails = |variant: &&Variant| finding.failure.fails_under.contains(&variant.label());
        let variant = variants.iter().find(fails).unwrap_or(&variants[0]);
        let spec = &variant.applied_to(runner.spec);
        for (model, rows) in models.iter().zip(&mut record.info.models) {
            let mut silent = 0;
            for (layer, row) in model.layers.iter().zip(&mut rows.layers) {
                let has_it = row.trial.iter().any(|name| tally.layers.contains(name));
                if !has_it || rows.whole != Whole::Ran {
                    continue;
                }
                if row.in_place.is_none() {
                    row.in_place = Some(runner.in_place(spec, model, layer, row)?);
                }
                silent += usize::from(!matches!(row.in_place, Some(InPlace::OnlyTheCut(_))));
                if silent == MAX_SILENT_LAYERS || matches!(row.in_place, Some(InPlace::Wrong(_))) {
                    break;
                }
            }
        }
    }
    Ok(())
}
