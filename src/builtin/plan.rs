//! Picks a kernel and block sizes, and splits the work over tiles.

use crate::case::{Case, Dtype, Op, PlanOptions};
use serde::Serialize;
use serde_json::Value;
use std::ops::Range;

/// The tiles of a case that names none.
const DEFAULT_TILES: u64 = 4;
/// Bounds one tile's staged input, in elements.
const MAX_STAGE_ELEMENTS: u64 = 1 << 22;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Direct,
    Im2col,
}

/// What the planner is asked for in one pass.
#[derive(Clone)]
pub struct PassOptions {
    pub partials: Dtype,
    pub plan: PlanOptions,
    pub constraints: Value,
}

/// What the planner takes from PopLibs' plan constraints.
#[derive(Debug, Clone, Default)]
pub struct Constraints {
    method: Option<Method>,
    group_block: Option<usize>,
    wide_block: Option<usize>,
    narrow_block: Option<usize>,
    serial_splits: Option<usize>,
    swaps_operands: bool,
}

/// The size that a constraint gives as a number or as text. Of a list, only the first counts.
fn size_at(json: &Value, pointer: &str) -> Result<Option<usize>, String> {
    const MAX_SIZE: u64 = 1 << 20;
    let Some(value) = json.pointer(pointer) else {
        return Ok(None);
    };
    let value = value.get(0).unwrap_or(value);
    match value.as_u64().or_else(|| value.as_str()?.parse().ok()) {
        Some(size @ 1..=MAX_SIZE) => Ok(Some(size as usize)),
        _ => Err(format!(
            "the constraint {pointer} is {value}, and must be a positive whole number"
        )),
    }
}

impl Constraints {
    pub fn parse(json: &Value) -> Result<Self, String> {
        if !json.is_object() {
            return Err("plan constraints are a JSON object".into());
        }
        let size = |pointer: &str| size_at(json, pointer);
        let method = match json
            .pointer("/method/type")
            .or(json.get("method"))
            .and_then(Value::as_str)
        {
            None => None,
            Some("AMP") => Some(Method::Im2col),
            Some("SLIC" | "MAC" | "HMAC" | "VMAC" | "OUTER_PRODUCT") => Some(Method::Direct),
            Some(other) => {
                return Err(format!(
                    "unknown method {other:?}; use AMP, SLIC, HMAC, VMAC or OUTER_PRODUCT"
                ));
            }
        };
        Ok(Self {
            method,
            group_block: size("/convGroupsPerGroup")?
                .or(size("/0/transform/combineConvGroupsFactor")?),
            wide_block: size("/inChansPerGroup")?,
            narrow_block: size("/partialChansPerGroup")?,
            serial_splits: size("/0/partition/outChanSplit/serial")?,
            swaps_operands: json
                .pointer("/0/transform/swapOperands")
                .is_some_and(|value| value == true || value == "true"),
        })
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    pub method: Method,
    pub partials: Dtype,
    pub tile_count: u64,
    pub group_block: usize,
    /// Channels of the wide tensor that are summed before rounding to the partials type.
    pub wide_block: usize,
    pub narrow_block: usize,
    /// Parts of the narrow tensor's channels that run one after another.
    pub serial_splits: usize,
    pub swaps_operands: bool,
}

/// One tile's share of the work.
#[derive(Debug, Clone)]
pub struct Tile {
    pub samples: Range<usize>,
    pub groups: Range<usize>,
    pub wide_channels: Range<usize>,
    pub narrow_channels: Range<usize>,
}

/// The channels per group of the wide and the narrow tensor.
pub fn channels(case: &Case) -> (usize, usize) {
    let inputs = case.in_channels_per_group as usize;
    let outputs = case.out_channels_per_group as usize;
    if case.op == Op::Conv {
        (inputs, outputs)
    } else {
        (outputs, inputs)
    }
}

/// `0..size` in up to `parts` ranges whose boundaries are multiples of `block`.
fn split(size: usize, block: usize, parts: usize) -> Vec<Range<usize>> {
    let step = size.div_ceil(block).div_ceil(parts.max(1)) * block;
    (0..size)
        .step_by(step)
        .map(|start| start..size.min(start + step))
        .collect()
}

impl Plan {
    pub fn new(case: &Case, constraints: &Constraints) -> Self {
        let (wide, narrow) = channels(case);
        // Copying windows out pays only when several filters then read them.
        let pays_to_copy = narrow >= 4 && wide as u64 * case.taps() >= 8;
        let affordable_block =
            (MAX_STAGE_ELEMENTS / case.padded_positions().max(1)).clamp(1, 32) as usize;
        Self {
            method: constraints
                .method
                .unwrap_or(if pays_to_copy || constraints.swaps_operands {
                    Method::Im2col
                } else {
                    Method::Direct
                }),
            partials: match case.dtype {
                Dtype::F16 | Dtype::Fp8 => case.effective_partials().unwrap_or(Dtype::F32),
                Dtype::F32 | Dtype::Bf16 => Dtype::F32,
                _ => Dtype::F64,
            },
            tile_count: case.plan.map_or(DEFAULT_TILES, |plan| plan.tiles),
            group_block: constraints.group_block.unwrap_or(1),
            wide_block: constraints.wide_block.unwrap_or(affordable_block),
            narrow_block: constraints.narrow_block.unwrap_or(8),
            serial_splits: constraints.serial_splits.unwrap_or(1),
            swaps_operands: constraints.swaps_operands,
        }
    }

    /// Spends tiles on groups, then samples, then narrow channels, then wide channels.
    pub fn tiles(&self, case: &Case) -> Vec<Tile> {
        if case.batch == 0 {
            return Vec::new();
        }
        let (wide, narrow) = channels(case);
        let mut left = self.tile_count as usize;
        let mut spend = |size: usize, block: usize, serial: usize| {
            let ranges = split(size, block, left.saturating_mul(serial));
            left = (left / ranges.len().div_ceil(serial)).max(1);
            ranges
        };
        let groups = spend(case.groups as usize, self.group_block, 1);
        let samples = spend(case.batch as usize, 1, 1);
        let narrows = spend(narrow, self.narrow_block, self.serial_splits);
        let wides = spend(wide, self.wide_block, 1);
        let mut tiles = Vec::new();
        for groups in &groups {
            for samples in &samples {
                for narrow in &narrows {
                    for wide in &wides {
                        tiles.push(Tile {
                            samples: samples.clone(),
                            groups: groups.clone(),
                            wide_channels: wide.clone(),
                            narrow_channels: narrow.clone(),
                        });
                    }
                }
            }
        }
        tiles
    }
}
