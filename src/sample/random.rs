//! Raw words from a named generator, and our own samplers on top. Only the words are stable across
//! versions of `rand`, so nothing here uses its ranges or shuffles.

use num_bigint::BigUint;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_mt::Mt;

/// Keeps the uses of one seed apart. The numbers are part of every seed's meaning.
#[derive(Clone, Copy)]
pub enum Stream {
    Classic = 0,
    Wide = 1,
    Large = 2,
    Neighbour = 3,
    Data = 4,
    Triage = 5,
    Values = 6,
    Dressing = 7,
    Stages = 8,
    Patterns = 9,
    Traits = 10,
}

pub type ChaCha = ChaCha8Rng;

pub fn chacha(seed: u64, stream: Stream) -> ChaCha {
    chacha_from_bytes(&seed.to_le_bytes(), stream)
}

pub fn chacha_from_bytes(little_endian_seed: &[u8], stream: Stream) -> ChaCha {
    let mut key = [0; 32];
    for (index, byte) in little_endian_seed.iter().enumerate() {
        key[index % 31] ^= byte;
    }
    key[31] = stream as u8;
    ChaCha::from_seed(key)
}

/// CPython's `random.seed(seed)`.
pub fn python(seed: &BigUint) -> Mt {
    let words = seed.to_u32_digits();
    Mt::new_with_key(if words.is_empty() { vec![0] } else { words })
}

/// The samplers. `below` and `weighted` consume words as CPython and the script do.
pub trait Draw {
    fn word(&mut self) -> u32;

    fn below(&mut self, bound: u32) -> u32 {
        loop {
            let value = self.word() >> bound.leading_zeros();
            if value < bound {
                return value;
            }
        }
    }

    fn weighted(&mut self, weights: &Weights) -> usize {
        // CPython's `random()`: 27 bits of one word and 26 of the next, as a fraction of 2^53.
        let high = self.word();
        let low = self.word();
        let bits = (u64::from(high >> 5) << 26) | u64::from(low >> 6);
        let unit = bits as i64 as f64 / (1u64 << 53) as f64;
        let threshold = unit * weights.total;
        let mut index = usize::from(weights.earliest[(high >> 24) as usize]);
        while weights.cumulative[index] < threshold {
            index += 1;
        }
        index
    }

    fn long_word(&mut self) -> u64 {
        (u64::from(self.word()) << 32) | u64::from(self.word())
    }

    /// Both ends included.
    fn between(&mut self, low: i64, high: i64) -> i64 {
        let width = (high - low + 1).max(1) as u128;
        low + ((u128::from(self.long_word()) * width) >> 64) as i64
    }

    fn percent(&mut self, chance: u32) -> bool {
        self.between(0, 99) < i64::from(chance)
    }

    fn index(&mut self, length: usize) -> usize {
        self.between(0, length as i64 - 1) as usize
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.index(options.len())]
    }
}

impl Draw for ChaCha {
    fn word(&mut self) -> u32 {
        self.next_u32()
    }
}

impl Draw for Mt {
    fn word(&mut self) -> u32 {
        self.next_u32()
    }
}

pub struct Weights {
    cumulative: Vec<f64>,
    total: f64,
    /// The first index that can win, by the top byte of the draw. It spares the search.
    earliest: [u16; 256],
}

impl Weights {
    pub fn new(weights: impl IntoIterator<Item = f64>) -> Self {
        let mut total = 0.0;
        let mut cumulative = Vec::new();
        for weight in weights {
            total += weight;
            cumulative.push(total);
        }
        let earliest = std::array::from_fn(|byte| {
            cumulative.partition_point(|&sum| sum < byte as f64 / 256.0 * total) as u16
        });
        Self {
            cumulative,
            total,
            earliest,
        }
    }

    /// 1, ratio, ratio², …
    pub fn geometric(count: usize, ratio: f64) -> Self {
        Self::new(std::iter::successors(Some(1.0), |weight| Some(weight * ratio)).take(count))
    }
}
