//! Testing a model as it is deployed: its layers fitted to the target, one run of the whole, and
//! whether the whole shows what a layer showed alone.

mod fit;
mod in_place;
mod whole;

pub use fit::prepare;
pub use in_place::InPlace;
pub use whole::{Runner, Whole};

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a run's reports say of a model, apart from its layers' results.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelRecord {
    pub name: String,
    pub whole: Whole,
    /// How many nodes of each operator are in no layer's case.
    pub other_nodes: BTreeMap<String, u64>,
    pub layers: Vec<LayerRecord>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LayerRecord {
    pub name: String,
    /// The name of the listed case that stands for it. Absent if it was left out.
    pub trial: Option<String>,
    pub shape: String,
    pub dtype: String,
    pub notes: Vec<String>,
    /// Whether its weights can saturate on a CPU without VNNI.
    pub can_saturate: bool,
    /// The kernel that it had in the whole model, if the runtime says.
    pub kernel_in_model: Option<String>,
    /// Set if it failed alone, and was then looked at in the whole model.
    pub in_place: Option<InPlace>,
}

impl ModelRecord {
    /// Adds what another shard learned of the same model.
    pub fn absorb(&mut self, other: Self) {
        if matches!(other.whole, Whole::Failed(_) | Whole::Unsettled(_)) {
            self.whole = other.whole;
        }
        for (layer, other) in self.layers.iter_mut().zip(other.layers) {
            layer.in_place = layer.in_place.take().or(other.in_place);
        }
    }
}
