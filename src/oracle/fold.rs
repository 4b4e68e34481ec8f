//! Weighted sums of rows of near-integers, modulo 2⁶⁴. Projection spends its time here.

use super::recipe::INTEGER_TOLERANCE;
use super::simd::vectorised;

/// Adding this to an `f32` of under 2²² leaves the nearest integer in its low bits.
const ROUNDER: f32 = 12_582_912.0;
const MANTISSA_BITS: u32 = 23;
/// This many rows are summed in registers, and are few enough streams for the prefetcher.
const ROW_BLOCK: usize = 8;
const LANES: usize = 16;
/// The sums of this many columns stay in the first-level cache.
const COLUMN_BLOCK: usize = 2048;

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
            self.farthest[lane] =
                self.farthest[lane].max((shifted - ROUNDER - value).abs().to_bits());
            self.changed_bits[lane] |= shifted.to_bits() ^ ROUNDER.to_bits();
        }
        shifted.to_bits()
    }

    fn are_small(&self) -> bool {
        self.farthest
            .iter()
            .all(|&bits| bits <= INTEGER_TOLERANCE.to_bits())
            && self
                .changed_bits
                .iter()
                .all(|bits| bits >> MANTISSA_BITS == 0)
    }
}

/// Adds the start of each row, times its weight. Rows are `width` apart.
#[inline(always)]
fn add_rows<const CHECKS: bool>(
    sums: &mut [u64],
    rows: &[f32],
    width: usize,
    weights: &[u32],
    errors: &mut Errors,
) {
    for (block, weights) in weights.chunks(ROW_BLOCK).enumerate() {
        add_block::<CHECKS>(
            sums,
            &rows[block * ROW_BLOCK * width..],
            width,
            weights,
            errors,
        );
    }
}

#[inline(always)]
fn add_block<const CHECKS: bool>(
    sums: &mut [u64],
    rows: &[f32],
    width: usize,
    weights: &[u32],
    errors: &mut Errors,
) {
    let total_weight: u64 = weights.iter().map(|&weight| u64::from(weight)).sum();
    let start = total_weight
        .wrapping_mul(ROUNDER.to_bits().into())
        .wrapping_neg();
    let (blocks, tail) = sums.as_chunks_mut::<LANES>();
    for (block, sums) in blocks.iter_mut().enumerate() {
        // Vector units multiply the low halves of 64-bit lanes, so even and odd columns go apart.
        let (mut even, mut odd) = ([start; LANES / 2], [start; LANES / 2]);
        for (row, &weight) in weights.iter().enumerate() {
            let values: &[f32; LANES] = rows[row * width + block * LANES..]
                .first_chunk()
                .expect("a whole block");
            let mut rounded = [0; LANES];
            for lane in 0..LANES {
                rounded[lane] = errors.round::<CHECKS>(lane, values[lane]);
            }
            let pairs: [u64; LANES / 2] = bytemuck::cast(rounded);
            for pair in 0..LANES / 2 {
                even[pair] =
                    even[pair].wrapping_add((pairs[pair] & 0xffff_ffff) * u64::from(weight));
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

/// Folds the middle axis of `[outer, weights.len(), inner]`, which holds small integers.
pub fn fold(values: &[f32], weights: &[u32], inner: usize) -> Vec<u64> {
    let mut folded = vec![0; values.len() / weights.len()];
    vectorised(
        #[inline(always)]
        |_| {
            for (slab, sums) in values
                .chunks(weights.len() * inner)
                .zip(folded.chunks_mut(inner))
            {
                add_rows::<false>(sums, slab, inner, weights, &mut Errors::default());
            }
        },
    );
    folded
}

/// Folds the first and third axes of `[first.len(), outer, second.len(), inner]`. `None` if a value
/// is far from a small integer.
pub fn fold_twice(values: &[f32], first: &[u32], second: &[u32], inner: usize) -> Option<Vec<u64>> {
    let width = values.len() / first.len();
    let mut errors = Errors::default();
    let mut folded = vec![0u64; width / second.len()];
    // One block of columns, with only the first axis folded.
    let mut once = [0; COLUMN_BLOCK];
    vectorised(
        #[inline(always)]
        |_| {
            let (mut slab, mut row, mut column) = (0, 0, 0);
            for start in (0..width).step_by(COLUMN_BLOCK) {
                let once = &mut once[..COLUMN_BLOCK.min(width - start)];
                once.fill(0);
                add_rows::<true>(once, &values[start..], width, first, &mut errors);
                let mut rest = &once[..];
                while let Some(stretch) = rest
                    .split_off(..rest.len().min(inner - column))
                    .filter(|part| !part.is_empty())
                {
                    let weight = u64::from(second[row]);
                    for (sum, value) in folded[slab * inner + column..].iter_mut().zip(stretch) {
                        *sum = sum.wrapping_add(value.wrapping_mul(weight));
                    }
                    column += stretch.len();
                    if column == inner {
                        column = 0;
                        row += 1;
                    }
                    if row == second.len() {
                        row = 0;
                        slab += 1;
                    }
                }
            }
        },
    );
    errors.are_small().then_some(folded)
}
