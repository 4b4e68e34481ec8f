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
        let placed = |stem: &str, kind: &'static str, default: Location, bytes: u64| {
            let name = format!("{stem}{index}");
            let location = self.overrides.get(&name).copied().unwrap_or(default);
            Placed {
                name,
                kind,
                location,
                bytes,
            }
        };
        let operand_bytes = case.dtype.bytes();
        let result_bytes = case.dtype.output().bytes();
        [
            placed("X", "activations", self.activations, x * operand_bytes),
            placed("W", "weights", self.weights, w * operand_bytes),
            placed("Y", "activations", self.activations, y * result_bytes),
            placed(
                "Acc",
                "accumulators",
                self.accumulators,
                y * partials.bytes(),
            ),
        ]
    }
}

pub fn bytes_per_tile<'a>(tensors: impl Iterator<Item = &'a Placed>, tiles: u64) -> u64 {
    tensors
        .filter(|tensor| tensor.location == Location::OnChip)
        .map(|tensor| tensor.bytes.div_ceil(tiles))
        .fold(0, u64::saturating_add)
}
