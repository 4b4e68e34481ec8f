//! Decides which failures are known. It goes by evidence, and never by how findings were grouped.

mod accept;
mod entry;
mod exhibits;
pub mod file;
mod region;
mod replay;
pub mod stored;
#[cfg(test)]
mod tests;

pub use accept::{Acceptance, accept, accept_unseen, accept_up_to_rate};
pub use entry::{Exhibit, KnownFinding, gone};
pub use replay::{Standing, failing_guards};

use crate::base::error::Result;
use crate::case::condition::Condition;
use crate::oracle::{Failure, Symptom};
use crate::target::Tester;
use crate::triage::{self, Catalog, Claim, Finding, Limits, Suspect};
use replay::{Contradiction, Replayed};
use serde::{Deserialize, Serialize};

/// Each costs a whole shrink, and one is enough to fail the run.
const MAX_EXAMINED_CONTRADICTIONS: usize = 2;

/// A guard or a witness that no longer does what it did, and the new finding that it gave.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BrokenExhibit {
    pub exhibit: Exhibit,
    pub is_guard: bool,
    pub finding: String,
}

/// What replaying one known finding showed, as the journal records it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub id: String,
    pub standing: Standing,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub broken: Vec<BrokenExhibit>,
}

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

/// All that a run learns before its first case.
#[derive(Default)]
pub struct Opening {
    pub gate: Gate,
    pub replays: Vec<Replay>,
    /// An accepted one for each entry in force, and the new ones that the replay gave.
    pub findings: Vec<Finding>,
}

fn claim_in_force(entry: &KnownFinding, confirmation: &Failure) -> Option<Claim> {
    let mut claim = entry.claim()?;
    // 0.1.0 kept too little of a symptom to tell one crash from another, so take today's.
    if entry.is_from_first_release() {
        claim.symptoms.retain(|_| confirmation.is_stray_access());
        claim.symptoms.push(confirmation.family());
        claim.symptoms.push(Symptom::stray_access());
    }
    Some(claim)
}

impl Gate {
    /// Replays every entry's evidence on the target. `seed` is the run's.
    pub fn open(
        tester: &mut Tester,
        known: &[KnownFinding],
        seed: u64,
        limits: Limits,
    ) -> Result<Opening> {
        let applicable = known
            .iter()
            .filter(|entry| entry.applies_to(tester.identity()));
        let claims: Vec<Claim> = applicable.filter_map(KnownFinding::claim).collect();
        let mut opening = Opening::default();
        let mut contradictions = Vec::new();
        for entry in known {
            let others: Vec<Claim> = claims
                .iter()
                .filter(|claim| claim.id != entry.id)
                .cloned()
                .collect();
            let replayed = replay::replay(tester, entry, &others)?;
            opening.admit(entry, &replayed, seed);
            contradictions.push(replayed.contradictions);
        }
        let mut new_findings = Catalog::default();
        for (replay, contradictions) in opening.replays.iter_mut().zip(contradictions) {
            for Contradiction {
                exhibit,
                is_guard,
                failure,
            } in contradictions
            {
                let explaining = new_findings
                    .explaining(&failure, false)
                    .map(|finding| finding.id.clone());
                let has_had_enough = new_findings.findings().len() >= MAX_EXAMINED_CONTRADICTIONS;
                let finding = match explaining {
                    Some(id) => id,
                    None if has_had_enough && !replay.broken.is_empty() => {
                        replay.broken[0].finding.clone()
                    }
                    None => {
                        let in_force: Vec<Claim> = opening
                            .gate
                            .in_force
                            .iter()
                            .map(|entry| entry.claim.clone())
                            .collect();
                        let mut finding = triage::examine_as_new(
                            tester,
                            &Suspect::new(seed, failure),
                            &in_force,
                            limits,
                        )?;
                        finding.id = opening.gate.free_id(&finding.id);
                        new_findings.add(&finding).id.clone()
                    }
                };
                replay.broken.push(BrokenExhibit {
                    exhibit,
                    is_guard,
                    finding,
                });
            }
        }
        opening.findings.extend_from_slice(new_findings.findings());
        Ok(opening)
    }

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

impl Opening {
    fn admit(&mut self, entry: &KnownFinding, replayed: &Replayed, seed: u64) {
        self.replays.push(Replay {
            id: entry.id.clone(),
            standing: replayed.standing,
            broken: Vec::new(),
        });
        if entry.condition.is_some() {
            self.gate.reserved_ids.push(entry.id.clone());
        }
        let Some(confirmation) = &replayed.confirmation else {
            return;
        };
        let Some(claim) = claim_in_force(entry, confirmation) else {
            return;
        };
        self.findings.push(Finding {
            id: entry.id.clone(),
            trigger: claim.trigger.clone(),
            is_minimal: true,
            accepted: Some(entry.id.clone()),
            ..Finding::new(
                &Suspect::new(seed, confirmation.clone()),
                confirmation.clone(),
                replayed.rate,
            )
        });
        self.gate.in_force.push(InForce {
            claim,
            is_unchanged: replayed.standing == Standing::StillFails && !replayed.has_lost_a_witness,
            has_stored_guards: !entry.guards.is_empty(),
        });
    }
}
