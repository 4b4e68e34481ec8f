//! Splits a campaign between machines without any contact between them.

use super::Sampler;
use crate::base::error::Result;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::str::FromStr;

const MAX_SHARDS: u64 = 100_000;
/// What a case costs besides its arithmetic, as a number of MACs.
const OVERHEAD_MACS: u64 = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    /// From 1.
    pub index: u64,
    pub count: u64,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 1, count: 1 };
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let parsed = text.split_once('/').and_then(|(index, count)| {
            Some(Self {
                index: index.trim().parse().ok()?,
                count: count.trim().parse().ok()?,
            })
        });
        let is_valid =
            |shard: &Self| (1..=shard.count).contains(&shard.index) && shard.count <= MAX_SHARDS;
        parsed.filter(is_valid).ok_or(format!(
            "write a shard as K/N, with K from 1 to N and N at most {MAX_SHARDS}"
        ))
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// The campaign's indices that fall to one shard, by position.
pub enum Share {
    /// Seeds are dealt in turn. `total` is absent if only time ends the campaign.
    Dealt {
        shard: Shard,
        total: Option<u64>,
    },
    Listed(Vec<u64>),
}

/// Each cost's bin, when the largest are placed first.
pub fn split_by_cost(costs: &[u64], bins: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..costs.len()).collect();
    order.sort_by_key(|&index| Reverse(costs[index]));
    give_to_least_loaded(costs, order, bins)
}

pub fn give_to_least_loaded(
    costs: &[u64],
    order: impl IntoIterator<Item = usize>,
    bins: usize,
) -> Vec<usize> {
    let mut loads: BinaryHeap<Reverse<(u64, usize)>> = (0..bins.min(costs.len()))
        .map(|bin| Reverse((0, bin)))
        .collect();
    let mut assignment = vec![0; costs.len()];
    for index in order {
        if let Some(mut lightest) = loads.peek_mut() {
            let Reverse((load, bin)) = &mut *lightest;
            assignment[index] = *bin;
            *load = load.saturating_add(costs[index]);
        }
    }
    assignment
}

/// In MACs. Cases over the limits do not run, so they add nothing.
fn cost_of_trial(sampler: &Sampler, index: u64) -> Result<u64> {
    let mut cost = OVERHEAD_MACS;
    for case in &sampler.trial(index)?.cases {
        if sampler.bounds.is_affordable(case) {
            let macs = case.macs().saturating_mul(case.passes().len() as u64);
            cost = cost.saturating_add(macs);
        }
    }
    Ok(cost)
}

impl Share {
    pub fn new(sampler: &Sampler, shard: Shard) -> Result<Self> {
        let total = sampler.count();
        let splits_by_cost = sampler.selection.is_fixed_list() && shard.count > 1;
        let total = match total {
            Some(total) if splits_by_cost => total,
            _ => return Ok(Self::Dealt { shard, total }),
        };
        let mut costs = Vec::new();
        for index in 0..total {
            costs.push(cost_of_trial(sampler, index)?);
        }
        let bins = split_by_cost(&costs, shard.count as usize);
        let is_ours = |&index: &u64| bins[index as usize] as u64 + 1 == shard.index;
        Ok(Self::Listed((0..total).filter(is_ours).collect()))
    }

    pub fn count(&self) -> Option<u64> {
        match self {
            Self::Dealt { shard, total } => {
                total.map(|total| total.saturating_sub(shard.index - 1).div_ceil(shard.count))
            }
            Self::Listed(indices) => Some(indices.len() as u64),
        }
    }

    pub fn index(&self, position: u64) -> Option<u64> {
        match self {
            Self::Dealt { shard, total } => position
                .checked_mul(shard.count)?
                .checked_add(shard.index - 1)
                .filter(|&index| total.is_none_or(|total| index < total)),
            Self::Listed(indices) => indices.get(position as usize).copied(),
        }
    }
}
