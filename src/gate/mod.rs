//! Decides which failures are known. It goes by evidence, and never by how findings were grouped.

mod accept;
mod entry;
mod exhibits;
pub mod file;
mod opening;
mod region;
mod replay;
mod room;
pub mod stored;
#[cfg(test)]
mod tests;

pub use accept::{Acceptance, accept, accept_unseen, accept_up_to_rate};
pub use entry::{Exhibit, KnownFinding, gone};
pub use opening::{BrokenExhibit, Opening, Replay};
pub use replay::Standing;
pub use room::{guards_broken_by, make_room_for};

use crate::case::condition::Condition;
use crate::oracle::Failure;
use crate::triage::{self, Claim};

/// A known finding whose witnesses still fail.
struct InForce {
    claim: Claim,
    /// Whether every guard and witness does what it did.
    is_unchanged: bool,
    has_stored_guards: bool,
}

#[derive(Default)]
pub struct Gate {
    in_force: Vec<InForce>,
    /// Those of every entry with a condition, which a new finding must not take.
    reserved_ids: Vec<String>,
}

impl Gate {
    /// The claim that covers a failure as it stands.
    pub fn covering(&self, failure: &Failure) -> Option<&Claim> {
        let mut claims = self.in_force.iter().map(|entry| &entry.claim);
        claims.find(|claim| claim.covers_unexamined(failure))
    }

    /// The claims that a failure may shrink into.
    pub fn claims(&self) -> Vec<Claim> {
        let trusted = self.in_force.iter().filter(|entry| entry.is_unchanged);
        trusted.map(|entry| entry.claim.clone()).collect()
    }

    /// An entry without guards was never learned, and so often leaves much out. Once a failure has
    /// shrunk into it, it is widened for this run, or each such failure would need a shrink.
    pub fn widen(&mut self, id: &str, wider: &Condition) {
        for entry in &mut self.in_force {
            if entry.claim.id == id && !entry.has_stored_guards {
                entry.claim.trigger.add(wider.clone());
            }
        }
    }

    /// The id for a new finding.
    pub fn free_id(&self, id: &str) -> String {
        triage::free_id(id, |id| {
            self.reserved_ids.iter().any(|reserved| reserved == id)
        })
    }
}
