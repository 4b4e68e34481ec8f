//! Weighted sums of rows of near-integers, modulo 2⁶⁴. Projection spends its time here.

use super::expected::INTEGER_TOLERANCE;
use super::simd::vectorised;

/// Adding this to an `f32` of under 2²² leaves the nearest integer in its low bits.
const ROUNDER: f32 = 12_582_912.0;
const MANTISSA_BITS: u32 = 23;
/// This many rows are summed in registers, and are few enough streams for the prefetcher.
const ROW_BLOCK: usize = 8;
const LANES: usize = 16;

/// Maxima and unions, lane by lane, so that the loop has no branch.
#[derive(Default)]
struct Errors {
    /// As bits, which sort as the magnitudes do and put NaN last.
    farthest: [u32; LANES],
    changed_bits: [u32; LANES],
}

impl Errors {
    /// The nearest integer plus the bits of `ROUNDER`.
    #[inline(always)]
    fn round<const CHECKS: bool>(&mut self, lane: usize, value: f32) -> u32 {
        let shifted = value + ROUNDER;
        if CHECKS {
            self.farthest[lane] = self.farthest[lane].max((shifted - ROUNDER - value).abs().to_bits());
            self.changed_bits[lane] |= shifted.to_bits() ^ ROUNDER.to_bits();
        }
        shifted.to_bits()
    }

    fn are_small(&self) -> bool {
        self.farthest.iter().all(|&bits| bits <= INTEGER_TOLERANCE.to_bits())
            && self.changed_bits.iter().all(|bits| bits >> MANTISSA_BITS == 0)
    }
}

#[inline(always)]
fn add_rows<const CHECKS: bool>(sums: &mut [u64], rows: &[f32], weights: &[u32], errors: &mut Errors) {
    let total_weight: u64 = weights.iter().map(|&weight| u64::from(weight)).sum();
    let (width, start) = (sums.len(), total_weight.wrapping_mul(ROUNDER.to_bits().into()).wrapping_neg());
    let (blocks, tail) = sums.as_chunks_mut::<LANES>();
    for (block, sums) in blocks.iter_mut().enumerate() {
        // Vector units multiply the low halves of 64-bit lanes, so even and odd columns go apart.
        let (mut even, mut odd) = ([start; LANES / 2], [start; LANES / 2]);
        for (row, &weight) in weights.iter().enumerate() {
            let values: &[f32; LANES] = rows[row * width + block * LANES..].first_chunk().expect("a whole block");
            let mut rounded = [0; LANES];
            for lane in 0..LANES {
                rounded[lane] = errors.round::<CHECKS>(lane, values[lane]);
            }
            let pairs: [u64; LANES / 2] = bytemuck::cast(rounded);
            for pair in 0..LANES / 2 {
                even[pair] = even[pair].wrapping_add((pairs[pair] & 0xffff_ffff) * u64::from(weight));
                odd[pair] = odd[pair].wrapping_add((pairs[pair] >> 32) * u64::from(weight));
            }
        }
        for pair in 0..LANES / 2 {
            sums[2 * pair] = sums[2 * pair].wrapping_add(even[pair]);
            sums[2 * pair + 1] = sums[2 * pair + 1].wrapping_add(odd[pair]);
        }
    }
    let mut tail_errors = Errors::default();
    for (sum, column) in tail.iter_mut().zip(blocks.len() * LANES..) {
        *sum = sum.wrapping_add(start);
        for (row, &weight) in weights.iter().enumerate() {
            let rounded = tail_errors.round::<CHECKS>(0, rows[row * width + column]);
            *sum = sum.wrapping_add(u64::from(rounded) * u64::from(weight));
        }
    }
    errors.farthest[0] = errors.farthest[0].max(tail_errors.farthest[0]);
    errors.changed_bits[0] |= tail_errors.changed_bits[0];
}

fn fold_middle<const CHECKS: bool>(values: &[f32], weights: &[u32], inner: usize) -> (Vec<u64>, bool) {
    let mut folded = vec![0; values.len() / weights.len()];
    let is_near = vectorised(
        #[inline(always)]
        |_| {
            let mut errors = Errors::default();
            for (slab, sums) in values.chunks(weights.len() * inner).zip(folded.chunks_mut(inner)) {
                for (rows, weights) in slab.chunks(ROW_BLOCK * inner).zip(weights.chunks(ROW_BLOCK)) {
                    add_rows::<CHECKS>(sums, rows, weights, &mut errors);
                }
            }
            errors.are_small()
        },
    );
    (folded, is_near)
}

/// Folds the middle axis of `[outer, weights.len(), inner]`, which holds small integers.
pub fn fold(values: &[f32], weights: &[u32], inner: usize) -> Vec<u64> {
    fold_middle::<false>(values, weights, inner).0
}

/// Folds the first and third axes of `[first.len(), outer, second.len(), inner]`. `None` if a value
/// is far from a small integer.
pub fn fold_twice(values: &[f32], first: &[u32], second: &[u32], inner: usize) -> Option<Vec<u64>> {
    let (once, is_near) = fold_middle::<true>(values, first, values.len() / first.len());
    let mut folded = vec![0u64; once.len() / second.len()];
    vectorised(
        #[inline(always)]
        |_| {
            for (slab, sums) in once.chunks(second.len() * inner).zip(folded.chunks_mut(inner)) {
                for (row, &weight) in slab.chunks(inner).zip(second) {
                    for (sum, value) in sums.iter_mut().zip(row) {
                        *sum = sum.wrapping_add(value.wrapping_mul(weight.into()));
                    }
                }
            }
        },
    );
    is_near.then_some(folded)
}
