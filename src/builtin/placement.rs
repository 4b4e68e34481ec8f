//! Which tensors live on the tiles, and whether they fit.

use crate::case::{Case, Dtype};
use serde::Serialize;
use std::collections::BTreeMap;

/// Large enough for every classic case on one tile.
pub const DEFAULT_TILE_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Location {
    #[default]
    OnChip,
    /// Streamed through the tiles, so it takes up none of their memory.
    OffChip,
}

impl Location {
    pub fn parse(flag: &str, text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "onchip" => Ok(Self::OnChip),
            "offchip" => Ok(Self::OffChip),
            _ => Err(format!("{flag} is {text:?}; use on-chip or off-chip")),
        }
    }
}

#[derive(Default)]
pub struct Placement {
    pub activations: Location,
    pub weights: Location,
    pub accumulators: Location,
    pub overrides: BTreeMap<String, Location>,
}

#[derive(Serialize)]
pub struct Placed {
    pub name: String,
    pub kind: &'static str,
    pub location: Location,
    pub bytes: u64,
}

impl Placement {
    /// `X`, `W`, `Y` and `Acc` of convolution `index`.
    pub fn place(&self, index: usize, case: &Case) -> [Placed; 4] {
        let [x, w, y] = case.elements();
        let partials = case.effective_partials().unwrap_or(Dtype::F32);
        [
            ("X", "activations", self.activations, x * case.dtype.bytes()),
            ("W", "weights", self.weights, w * case.dtype.bytes()),
            (
                "Y",
                "activations",
                self.activations,
                y * case.dtype.output().bytes(),
            ),
            (
                "Acc",
                "accumulators",
                self.accumulators,
                y * partials.bytes(),
            ),
        ]
        .map(|(stem, kind, location, bytes)| {
            let name = format!("{stem}{index}");
            Placed {
                location: self.overrides.get(&name).copied().unwrap_or(location),
                name,
                kind,
                bytes,
            }
        })
    }
}

pub fn bytes_per_tile<'a>(tensors: impl Iterator<Item = &'a Placed>, tiles: u64) -> u64 {
    tensors
        .filter(|tensor| tensor.location == Location::OnChip)
        .map(|tensor| tensor.bytes.div_ceil(tiles))
        .fold(0, u64::saturating_add)
}
