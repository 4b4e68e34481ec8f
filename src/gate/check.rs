//! Runs known findings' guards and witnesses, to learn whether each is still the bug that was accepted.

use super::{KnownFinding, StoredCase};
use crate::base::error::Result;
use crate::oracle::{Failure, Verdict};
use crate::target::Tester;
use crate::triage::{Catalog, Finding, Rate, Suspect, rerun};
use serde::{Deserialize, Serialize};

/// A few make the point, and each may cost a whole timeout.
const MAX_FAILING_GUARDS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryState {
    StillFails,
    Grew,
    Changed,
    Fixed,
    Unsupported,
    OtherTarget,
    /// It has no witnesses.
    NotReplayed,
}

impl EntryState {
    /// Completes the sentence "The known finding …".
    pub fn words(self) -> &'static str {
        match self {
            Self::StillFails => "still fails",
            Self::Grew => "has grown, or another bug has joined it",
            Self::Changed => "now fails in another way, so it covers nothing",
            Self::Fixed => "no longer fails, so it covers nothing and can be removed",
            Self::Unsupported => "has no witness that the target takes, so it covers nothing",
            Self::OtherTarget => "is for another target, so it covers nothing",
            Self::NotReplayed => {
                "has no witness, so it covers nothing; run `convfuzz accept` on a run that has its bug"
            }
        }
    }
}

/// A guard that fails, or a witness that fails in another way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BrokenCase {
    #[serde(rename = "exhibit")]
    pub stored: StoredCase,
    pub is_guard: bool,
    /// Set if the entry itself would cover its failure, so that it was made a finding at once.
    pub finding: Option<String>,
}

/// What one known finding's evidence showed, as the journal records it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub id: String,
    #[serde(rename = "standing")]
    pub state: EntryState,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub broken: Vec<BrokenCase>,
}

#[derive(Default)]
pub struct Checked {
    pub checks: Vec<Check>,
    /// An accepted finding for each entry that is in force, and those of the broken cases.
    pub catalog: Catalog,
    /// The broken cases' other failures. They go the way of any failure.
    pub failures: Vec<Failure>,
}

/// What came of running one entry's cases.
pub(super) struct Replay {
    state: EntryState,
    /// The witnesses' failures that are as they were.
    as_accepted: Vec<Failure>,
    pub contrary: Vec<(BrokenCase, Failure)>,
}

fn run(tester: &mut Tester, stored: &StoredCase) -> Result<Verdict> {
    if !stored.preceded_by.is_empty() {
        tester.reset();
    }
    Ok(tester.run(&stored.cases())?.verdict)
}

pub(super) fn replay(tester: &mut Tester, entry: &KnownFinding) -> Result<Replay> {
    let mut replay = Replay {
        state: EntryState::Unsupported,
        as_accepted: Vec::new(),
        contrary: Vec::new(),
    };
    tester.study(&entry.forms.variants);
    // Guards come first, since a witness may leave the process damaged.
    for guard in &entry.guards {
        if replay.contrary.len() < MAX_FAILING_GUARDS {
            replay.contradict(guard, true, run(tester, guard)?.into_failures());
        }
    }
    for (index, witness) in entry.witnesses.iter().enumerate() {
        let verdict = run(tester, witness)?;
        if matches!(verdict, Verdict::Unsupported(_)) {
            continue;
        }
        let mut failures = verdict.into_failures();
        // A witness has an output only if it failed alike every time.
        if failures.is_empty() && index == 0 && witness.output.is_none() {
            let reruns = rerun(tester, &witness.cases(), |it| entry.recognises(it))?;
            failures = [reruns.found, reruns.others].concat();
        }
        let has_output = |failure: &Failure| {
            let output = failure.mismatch.as_ref().and_then(|it| it.output.as_ref());
            witness.output.is_none() || witness.output.as_ref() == output
        };
        let is_unchanged = failures
            .iter()
            .any(|it| entry.recognises(it) && has_output(it));
        let (same, other): (Vec<_>, Vec<_>) = failures
            .into_iter()
            .partition(|failure| is_unchanged && entry.recognises(failure));
        // Another bug could make a later witness fail just so, unless its very output is known.
        let is_firm = index == 0 || witness.output.is_some();
        replay.state = match replay.state {
            EntryState::Unsupported if index == 0 && !is_unchanged && !other.is_empty() => {
                EntryState::Changed
            }
            EntryState::Unsupported | EntryState::Fixed if is_unchanged && is_firm => {
                EntryState::StillFails
            }
            EntryState::Unsupported => EntryState::Fixed,
            state => state,
        };
        match replay.state {
            EntryState::StillFails => replay.as_accepted.extend(same),
            _ => replay.contradict(witness, false, same),
        }
        replay.contradict(witness, false, other);
        if replay.state == EntryState::Changed {
            break;
        }
    }
    // A mistake in arithmetic does no damage, and a new process is most of what an entry costs.
    let is_arithmetic = entry.witnesses[0].output.is_some() && replay.contrary.is_empty();
    if !is_arithmetic {
        tester.reset();
    }
    Ok(replay)
}

impl Replay {
    fn contradict(&mut self, stored: &StoredCase, is_guard: bool, failures: Vec<Failure>) {
        let broken = BrokenCase {
            stored: stored.clone(),
            is_guard,
            finding: None,
        };
        self.contrary
            .extend(failures.into_iter().map(|it| (broken.clone(), it)));
    }

    /// The entry as a finding, with the forms that its witnesses take today.
    fn in_force(&self, entry: &KnownFinding, seed: u64) -> Option<Finding> {
        let failure = self.as_accepted.first()?;
        let suspect = Suspect::new(seed, failure.clone());
        let mut finding = Finding {
            id: entry.id.clone(),
            trigger: entry.condition.clone(),
            forms: entry.forms.clone(),
            is_minimal: true,
            accepted: Some(entry.id.clone()),
            ..Finding::new(&suspect, failure.clone(), Rate::ONCE)
        };
        for failure in &self.as_accepted {
            finding.forms.add(failure);
        }
        Some(finding)
    }
}

/// `seed` is the run's.
pub fn check(tester: &mut Tester, entries: &[KnownFinding], seed: u64) -> Result<Checked> {
    let mut checked = Checked::default();
    let mut contrary = Vec::new();
    for entry in entries {
        let state = if !entry.applies_to(tester.identity()) {
            EntryState::OtherTarget
        } else if entry.witnesses.is_empty() {
            EntryState::NotReplayed
        } else {
            let replay = replay(tester, entry)?;
            let in_force = replay.in_force(entry, seed);
            checked.catalog.findings_mut().extend(in_force);
            let index = checked.checks.len();
            contrary.extend(replay.contrary.into_iter().map(|it| (index, it)));
            replay.state
        };
        checked.checks.push(Check {
            id: entry.id.clone(),
            state,
            broken: Vec::new(),
        });
    }
    // Only now is it known which entries are in force, and so which failures are theirs.
    for (index, (broken, failure)) in contrary {
        checked.judge(tester, index, broken, Suspect::new(seed, failure))?;
    }
    tester.reset();
    Ok(checked)
}

impl Checked {
    fn judge(
        &mut self,
        tester: &mut Tester,
        index: usize,
        mut broken: BrokenCase,
        suspect: Suspect,
    ) -> Result<()> {
        let check = &mut self.checks[index];
        let failure = &suspect.failure;
        let known = self.catalog.findings().iter();
        let mut owners = known.filter(|it| it.accepted.is_some() && it.covers(failure));
        match owners.next() {
            Some(owner) if owner.id != check.id || owners.next().is_some() => return Ok(()),
            Some(own) => {
                tester.study(&failure.variant);
                // A bug that comes and goes may have spared a guard by luck, when it was accepted.
                let reruns = rerun(tester, &failure.cases, |it| own.covers(it))?;
                self.failures.extend(reruns.others);
                if broken.is_guard && !reruns.rate.is_steady() {
                    return Ok(());
                }
                let earlier = check.broken.iter().find_map(|it| it.finding.clone());
                let finding = Finding::new(&suspect, failure.clone(), Rate::ONCE);
                let finding = finding.on(tester.identity());
                broken.finding =
                    earlier.or_else(|| Some(self.catalog.add_apart(finding).id.clone()));
            }
            None => self.failures.push(suspect.failure),
        }
        check.broken.push(broken);
        check.state = match check.state {
            EntryState::StillFails => EntryState::Grew,
            EntryState::Fixed if !check.broken.iter().all(|it| it.is_guard) => EntryState::Changed,
            state => state,
        };
        Ok(())
    }
}
