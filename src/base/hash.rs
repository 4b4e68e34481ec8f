//! Hashes that are stored or decide cases, and so must never change. `std`'s may.

use sha2::{Digest, Sha256};
use std::io::{self, BufRead, BufReader, Read};

/// The SplitMix64 finaliser: spreads consecutive numbers over all 64 bits.
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

pub fn of_text(text: &str) -> u64 {
    text.bytes()
        .fold(0, |hash, byte| mix(hash ^ u64::from(byte)))
}

/// In hexadecimal. For where no one must be able to make two inputs agree.
pub fn sha256(bytes: impl Read) -> io::Result<String> {
    let (mut hasher, mut bytes) = (Sha256::new(), BufReader::with_capacity(1 << 16, bytes));
    while let chunk @ [_, ..] = bytes.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        bytes.consume(length);
    }
    let digest = hasher.finalize();
    Ok(digest.iter().map(|byte| format!("{byte:02x}")).collect())
}
