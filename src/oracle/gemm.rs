//! The reference's matrix multiply. It is our own so that it shares no code with a library under
//! test, and so that it also works modulo 2⁶⁴ for projection.

use super::simd::{self, Level};

/// The columns of `b` and `c` come in multiples of this, so no tile has a ragged edge.
pub const COLUMN_MULTIPLE: usize = 32;
const DEPTH_BLOCK: usize = 256;

pub trait Element: Copy + Default {
    fn plus(self, other: Self) -> Self;
    fn plus_product<const FUSED: bool>(self, left: Self, right: Self) -> Self;
}

macro_rules! float_element {
    ($type:ty) => {
        impl Element for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn plus_product<const FUSED: bool>(self, left: Self, right: Self) -> Self {
                if FUSED {
                    left.mul_add(right, self)
                } else {
                    self + left * right
                }
            }
        }
    };
}

float_element!(f32);
float_element!(f64);

impl Element for u64 {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn plus_product<const FUSED: bool>(self, left: Self, right: Self) -> Self {
        self.wrapping_add(left.wrapping_mul(right))
    }
}

/// `c += a · b`, where `a` has any strides, and `b` and `c` have rows `pitch` apart.
pub struct Product<'a, T> {
    pub a: &'a [T],
    pub a_strides: (usize, usize),
    pub b: &'a [T],
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub pitch: usize,
}

impl<T: Element> Product<'_, T> {
    pub fn add_to(&self, c: &mut [T]) {
        self.add_at(Level::Avx512, c);
    }

    fn add_at(&self, limit: Level, c: &mut [T]) {
        // Each tile fills about half of the level's registers.
        simd::at_most(
            limit,
            #[inline(always)]
            |level| match (level, size_of::<T>()) {
                (Level::Avx512, 4) => self.tiled::<8, 32, true>(c),
                (Level::Avx512, _) => self.tiled::<4, 32, true>(c),
                (Level::Avx2, 4) => self.tiled::<6, 16, true>(c),
                (Level::Avx2, _) => self.tiled::<6, 8, true>(c),
                (Level::Baseline, _) if cfg!(target_arch = "aarch64") => {
                    self.tiled::<6, 8, true>(c)
                }
                (Level::Baseline, _) => self.tiled::<4, 8, false>(c),
            },
        );
    }

    #[inline(always)]
    fn tiled<const ROWS: usize, const COLUMNS: usize, const FUSED: bool>(&self, c: &mut [T]) {
        let whole = self.rows / ROWS * ROWS;
        for start in (0..self.depth).step_by(DEPTH_BLOCK) {
            let depth = start..self.depth.min(start + DEPTH_BLOCK);
            self.bands::<ROWS, COLUMNS, FUSED>(0..whole, depth.clone(), c);
            self.bands::<1, COLUMN_MULTIPLE, FUSED>(whole..self.rows, depth, c);
        }
    }

    #[inline(always)]
    fn bands<const ROWS: usize, const COLUMNS: usize, const FUSED: bool>(
        &self,
        rows: std::ops::Range<usize>,
        depth: std::ops::Range<usize>,
        c: &mut [T],
    ) {
        if rows.is_empty() {
            return;
        }
        let mut packed = [[T::default(); ROWS]; DEPTH_BLOCK];
        let packed = &mut packed[..depth.len()];
        for top in rows.step_by(ROWS) {
            for row in 0..ROWS {
                let source =
                    &self.a[(top + row) * self.a_strides.0 + depth.start * self.a_strides.1..];
                for (step, slot) in packed.iter_mut().enumerate() {
                    slot[row] = source[step * self.a_strides.1];
                }
            }
            for left in (0..self.columns).step_by(COLUMNS) {
                let sums = tile::<T, ROWS, COLUMNS, FUSED>(
                    packed,
                    &self.b[depth.start * self.pitch + left..],
                    self.pitch,
                );
                for (row, sums) in sums.iter().enumerate() {
                    for (total, &sum) in c[(top + row) * self.pitch + left..][..COLUMNS]
                        .iter_mut()
                        .zip(sums)
                    {
                        *total = total.plus(sum);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn tile<T: Element, const ROWS: usize, const COLUMNS: usize, const FUSED: bool>(
    a: &[[T; ROWS]],
    b: &[T],
    pitch: usize,
) -> [[T; COLUMNS]; ROWS] {
    let mut sums = [[T::default(); COLUMNS]; ROWS];
    for (step, a) in a.iter().enumerate() {
        let b: [T; COLUMNS] = *b[step * pitch..]
            .first_chunk()
            .expect("rows are padded to whole tiles");
        // Written out row by row: as a loop, the compiler vectorises across rows and spills.
        macro_rules! rows {
            ($($row:literal)*) => {$(
                if let (Some(sums), Some(&a)) = (sums.get_mut($row), a.get($row)) {
                    for column in 0..COLUMNS {
                        sums[column] = sums[column].plus_product::<FUSED>(a, b[column]);
                    }
                }
            )*};
        }
        const { assert!(ROWS <= 8) };
        rows!(0 1 2 3 4 5 6 7);
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_every_level<T: Element + From<u8> + PartialEq + std::fmt::Debug>() {
        let (rows, depth, columns) = (19, 300, 64);
        let values = |count: usize, salt: u64| {
            (0..count)
                .map(|i| T::from((crate::base::hash::mix(i as u64 + salt) % 7) as u8))
                .collect::<Vec<T>>()
        };
        let (a, b) = (values(rows * depth, 0), values(depth * columns, 1 << 20));
        let dot = |index: usize| {
            (0..depth).fold(T::default(), |sum, k| {
                sum.plus_product::<false>(
                    a[index / columns * depth + k],
                    b[k * columns + index % columns],
                )
            })
        };
        let want: Vec<T> = (0..rows * columns).map(dot).collect();
        for level in [Level::Baseline, Level::Avx2, Level::Avx512] {
            let mut c = vec![T::default(); rows * columns];
            Product {
                a: &a,
                a_strides: (depth, 1),
                b: &b,
                rows,
                depth,
                columns,
                pitch: columns,
            }
            .add_at(level, &mut c);
            assert_eq!(c, want, "{level:?}");
        }
    }

    #[test]
    fn every_instruction_set_gives_the_same_product() {
        check_every_level::<f32>();
        check_every_level::<f64>();
        check_every_level::<u64>();
    }
}
