//! How many bits of a result are right, measured against the reference.

use crate::case::Dtype;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// The root mean square of a correct rounding's relative error, in units of roundoff.
const TYPICAL_ROUNDING: f64 = 0.41;

/// The precision of a type whose correct rounding would make errors of this size.
pub fn bits(values: impl Iterator<Item = f64>, errors: impl Iterator<Item = f64>) -> f64 {
    (TYPICAL_ROUNDING * root_mean_square(values) / root_mean_square(errors)).log2()
}

fn root_mean_square(values: impl Iterator<Item = f64>) -> f64 {
    let mut count = 0u64;
    let mut sum = 0.0;
    for value in values {
        count += 1;
        sum += value * value;
    }
    (sum / count as f64).sqrt()
}

/// In tenths of a bit, so that totals do not depend on the order of the cases.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Tally {
    results: u64,
    total_tenths: u64,
    least_tenths: u64,
}

/// The precision that passing results on real data had, for each type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Precisions(BTreeMap<Dtype, Tally>);

/// One type's precision, in bits.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    pub dtype: Dtype,
    pub results: u64,
    pub mean_bits: f64,
    pub least_bits: f64,
    /// What a correctly rounded result has. Results travel as `f32`, so never over 24.
    pub full_bits: i32,
}

fn full_bits(dtype: Dtype) -> i32 {
    dtype.output().precision().min(Dtype::F32.precision())
}

impl Precisions {
    pub fn add(&mut self, dtype: Dtype, bits: f64) {
        let tenths = (10.0 * bits.min(full_bits(dtype).into())).round() as u64;
        self.merge(
            dtype,
            Tally {
                results: 1,
                total_tenths: tenths,
                least_tenths: tenths,
            },
        );
    }

    pub fn absorb(&mut self, other: &Self) {
        for (&dtype, &tally) in &other.0 {
            self.merge(dtype, tally);
        }
    }

    fn merge(&mut self, dtype: Dtype, more: Tally) {
        let merged = self.0.get(&dtype).map_or(more, |tally| Tally {
            results: tally.results.saturating_add(more.results),
            total_tenths: tally.total_tenths.saturating_add(more.total_tenths),
            least_tenths: tally.least_tenths.min(more.least_tenths),
        });
        self.0.insert(dtype, merged);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn measured(&self) -> Vec<Measured> {
        let of_type = |(&dtype, tally): (&Dtype, &Tally)| Measured {
            dtype,
            results: tally.results,
            mean_bits: (tally.total_tenths as f64 / tally.results.max(1) as f64).round() / 10.0,
            least_bits: tally.least_tenths as f64 / 10.0,
            full_bits: full_bits(dtype),
        };
        self.0.iter().map(of_type).collect()
    }
}

impl fmt::Display for Measured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {:.1} of {} bits (at worst {:.1})",
            self.dtype, self.mean_bits, self.full_bits, self.least_bits
        )
    }
}
