//! Known findings: accepting one, storing it, and checking that its evidence still holds.

mod accept;
mod check;
mod convert;
mod entry;
mod evidence;
mod file;
#[cfg(test)]
mod tests;

pub use accept::{Accepted, accept, accept_up_to_rate};
pub use check::{BrokenCase, Check, EntryState, check};
pub use entry::{KnownFinding, StoredCase};
pub use file::Known;
