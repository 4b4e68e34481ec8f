//! Sizes that favour the boundaries where kernels change path.

use super::random::{ChaCha, Draw};
use crate::case::Case;
use crate::case::params::COUNTS;

pub fn tiny(rng: &mut ChaCha) -> i64 {
    rng.pick(&[1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7])
}

/// A power of two from 2^low to 2^high, or a value related to one.
pub fn boundary(rng: &mut ChaCha, low: i64, high: i64) -> i64 {
    let power = 1 << rng.between(low, high);
    let size = match rng.below(12) {
        0..=3 => power,
        4 | 5 => power + 1,
        6 => power - 1,
        7 => power * 3 / 2,
        8 => power * 3 / 2 + rng.between(-1, 1),
        9 => power + rng.between(2, 4),
        _ => rng.between(power, 2 * power),
    };
    size.max(1)
}

/// A size of about half or less that is still likely to sit on a boundary.
fn smaller(rng: &mut ChaCha, size: i64) -> i64 {
    if size <= 4 {
        return rng.between(1, size - 1);
    }
    let exponent = i64::from(size.ilog2()) - 1;
    boundary(rng, exponent.max(2) - 1, exponent).min(size - 1)
}

/// One of the numbers that a case's cost is the product of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dimension {
    Count(usize),
    Field(usize),
    Kernel(usize),
}

impl Dimension {
    pub fn all(case: &Case) -> Vec<Self> {
        let spatial = (0..case.rank()).flat_map(|axis| [Self::Field(axis), Self::Kernel(axis)]);
        (0..COUNTS.len()).map(Self::Count).chain(spatial).collect()
    }

    pub fn get(self, case: &Case) -> i64 {
        match self {
            Self::Count(index) => (COUNTS[index].get)(case),
            Self::Field(axis) => case.axes[axis].field,
            Self::Kernel(axis) => case.axes[axis].kernel,
        }
    }

    pub fn set(self, case: &mut Case, size: i64) {
        match self {
            Self::Count(index) => (COUNTS[index].set)(case, size),
            Self::Field(axis) => case.axes[axis].field = size,
            Self::Kernel(axis) => case.axes[axis].kernel = size,
        }
    }
}

/// Reduces some of `dimensions` at random until the case is valid and `fits`.
pub fn reduce_until(
    mut case: Case,
    dimensions: &[Dimension],
    rng: &mut ChaCha,
    fits: impl Fn(&Case) -> bool,
) -> Option<Case> {
    const MAX_STEPS: usize = 48;
    for _ in 0..MAX_STEPS {
        let repaired = case.clone().repaired()?;
        let reducible: Vec<Dimension> = dimensions
            .iter()
            .copied()
            .filter(|dimension| dimension.get(&case) > 1)
            .collect();
        if fits(&repaired) || reducible.is_empty() {
            return Some(repaired);
        }
        let dimension = rng.pick(&reducible);
        let size = smaller(rng, dimension.get(&case));
        dimension.set(&mut case, size);
    }
    case.repaired()
}
