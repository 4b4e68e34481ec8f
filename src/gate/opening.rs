//! Before a run's first case: replays the known findings, and examines what contradicts them.

use super::replay::{self, Contradiction, Replayed};
use super::{Exhibit, Gate, InForce, KnownFinding, Standing};
use crate::base::error::Result;
use crate::oracle::{Failure, Symptom};
use crate::target::Tester;
use crate::triage::{self, Catalog, Claim, Finding, Limits, Suspect};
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
        let claims: Vec<Claim> = known
            .iter()
            .filter(|entry| entry.applies_to(tester.identity()))
            .filter_map(KnownFinding::claim)
            .collect();
        let mut opening = Opening::default();
        let mut contradictions_by_entry = Vec::new();
        for entry in known {
            let mut others = claims.clone();
            others.retain(|claim| claim.id != entry.id);
            let replayed = replay::replay(tester, entry, &others)?;
            opening.admit(entry, &replayed, seed);
            contradictions_by_entry.push(replayed.contradictions);
        }

        // Only now is it known which entries are in force, and so what a new finding must avoid.
        let mut examiner = Examiner {
            gate: &opening.gate,
            seed,
            limits,
            new_findings: Catalog::default(),
        };
        for (replay, contradictions) in opening.replays.iter_mut().zip(contradictions_by_entry) {
            replay.broken = examiner.examine_all(tester, contradictions)?;
        }
        let new_findings = examiner.new_findings;
        opening.findings.extend_from_slice(new_findings.findings());
        Ok(opening)
    }
}

/// Gives each contradiction a new finding.
struct Examiner<'g> {
    gate: &'g Gate,
    seed: u64,
    limits: Limits,
    new_findings: Catalog,
}

impl Examiner<'_> {
    /// For the contradictions of one entry.
    fn examine_all(
        &mut self,
        tester: &mut Tester,
        contradictions: Vec<Contradiction>,
    ) -> Result<Vec<BrokenExhibit>> {
        let mut broken: Vec<BrokenExhibit> = Vec::new();
        for contradiction in contradictions {
            let has_had_enough = self.new_findings.findings().len() >= MAX_EXAMINED_CONTRADICTIONS;
            let finding = match self.new_findings.explaining(&contradiction.failure, false) {
                Some(finding) => finding.id.clone(),
                None if has_had_enough && !broken.is_empty() => broken[0].finding.clone(),
                None => self.examine(tester, contradiction.failure)?,
            };
            broken.push(BrokenExhibit {
                exhibit: contradiction.exhibit,
                is_guard: contradiction.is_guard,
                finding,
            });
        }
        Ok(broken)
    }

    /// Returns the new finding's id.
    fn examine(&mut self, tester: &mut Tester, failure: Failure) -> Result<String> {
        let in_force = self.gate.in_force.iter();
        let claims: Vec<Claim> = in_force.map(|entry| entry.claim.clone()).collect();
        let suspect = Suspect::new(self.seed, failure);
        let mut finding = triage::examine_as_new(tester, &suspect, &claims, self.limits)?;
        finding.id = self.gate.free_id(&finding.id);
        Ok(self.new_findings.add(&finding).id.clone())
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
