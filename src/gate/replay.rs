//! Runs a known finding's guards and witnesses, to learn whether it is still the bug that was accepted.

use super::{Exhibit, KnownFinding};
use crate::base::error::Result;
use crate::case::{Case, params};
use crate::oracle::{Failure, Verdict};
use crate::target::Tester;
use crate::triage::{Claim, Complexity, Rate};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// Before a bug that may come and go is called fixed, its witnesses must pass this often, or this long.
const ROUNDS_TO_BE_FIXED: u32 = 50;
const TIME_TO_BE_FIXED: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    StillFails,
    /// A guard fails, or a witness other than the shrunk one fails in another way.
    Grew,
    /// The shrunk witness fails in another way, or it and those with an output pass while another
    /// still fails. The entry covers nothing.
    Changed,
    /// Every witness passes, so it covers nothing.
    Fixed,
    /// The target no longer takes any witness, so it covers nothing.
    Unsupported,
    OtherTarget,
    /// It has no witnesses to replay, or the run was not given it.
    NotReplayed,
}

impl Standing {
    /// Completes the sentence "The known finding …".
    pub fn words(self) -> &'static str {
        match self {
            Self::StillFails => "still fails",
            Self::Grew => "has grown, or another bug has joined it",
            Self::Changed => "now fails in another way, so it covers nothing",
            Self::Fixed => "no longer fails, so it covers nothing and can be removed",
            Self::Unsupported => "has no witness that the target takes, so it covers nothing",
            Self::OtherTarget => "is for another target, so it covers nothing",
            Self::NotReplayed => "was not replayed, so its guards were not checked",
        }
    }
}

/// A guard that fails, or a witness that fails in another way.
pub struct Contradiction {
    pub exhibit: Exhibit,
    pub is_guard: bool,
    pub failure: Failure,
}

pub struct Replayed {
    pub standing: Standing,
    /// A witness that failed as it did when it was accepted.
    pub confirmation: Option<Failure>,
    /// How often the witnesses had to be run for that.
    pub rate: Rate,
    pub contradictions: Vec<Contradiction>,
    /// Whether a witness that always failed passes now. What still fails may then be another bug.
    pub has_lost_a_witness: bool,
}

impl Replayed {
    fn with_standing(standing: Standing) -> Self {
        Self {
            standing,
            confirmation: None,
            rate: Rate::default(),
            contradictions: Vec::new(),
            has_lost_a_witness: false,
        }
    }
}

/// `others` are the claims of the file's other entries.
pub fn replay(tester: &mut Tester, entry: &KnownFinding, others: &[Claim]) -> Result<Replayed> {
    if !entry.applies_to(tester.identity()) {
        return Ok(Replayed::with_standing(Standing::OtherTarget));
    }
    if entry.condition.is_none() {
        return Ok(Replayed::with_standing(Standing::NotReplayed));
    }
    // Guards come first, since a witness may leave the process damaged.
    tester.reset();
    let broken_guards = replay_guards(tester, entry, others)?;
    let mut replayed = Replayed::with_standing(Standing::Unsupported);
    let began = Instant::now();
    loop {
        replay_witnesses(tester, entry, others, &mut replayed)?;
        replayed.rate.count(replayed.confirmation.is_some());
        // A witness has an output only if it failed alike every time.
        let is_sure = entry.witnesses[0].output.is_some()
            || replayed.rate.tried >= ROUNDS_TO_BE_FIXED
            || began.elapsed() >= TIME_TO_BE_FIXED;
        if replayed.standing != Standing::Fixed || is_sure {
            break;
        }
    }
    tester.reset();
    replayed.contradictions.splice(..0, broken_guards);
    if replayed.standing == Standing::StillFails && !replayed.contradictions.is_empty() {
        replayed.standing = Standing::Grew;
    }
    Ok(replayed)
}

pub fn run(tester: &mut Tester, exhibit: &Exhibit) -> Result<Verdict> {
    if !exhibit.preceded_by.is_empty() {
        tester.reset();
    }
    Ok(tester.run(&exhibit.cases())?.verdict)
}

/// Runs an exhibit whose failure `is_contrary` a second time, in a new process, so that it is not
/// blamed for what an earlier one did.
fn run_fairly(
    tester: &mut Tester,
    exhibit: &Exhibit,
    is_contrary: impl Fn(&Failure) -> bool,
) -> Result<Verdict> {
    match run(tester, exhibit)? {
        Verdict::Failed(failure) if is_contrary(&failure) => {
            tester.reset();
            run(tester, exhibit)
        }
        verdict => Ok(verdict),
    }
}

fn replay_guards(
    tester: &mut Tester,
    entry: &KnownFinding,
    others: &[Claim],
) -> Result<Vec<Contradiction>> {
    // A few make the point, and each may cost a whole timeout.
    const ENOUGH: usize = 3;
    let is_implied = entry.guards.is_empty();
    let guards = if is_implied {
        implied_guards(&entry.witnesses[0])
    } else {
        entry.guards.clone()
    };
    let mut contradictions = Vec::new();
    for exhibit in guards {
        if contradictions.len() == ENOUGH {
            break;
        }
        let is_claimed = |claim: &Claim| claim.trigger.covers(&exhibit.case);
        if is_implied && others.iter().any(is_claimed) {
            continue;
        }
        let is_contrary = |failure: &Failure| {
            !is_implied || (entry.has_symptom_of(failure) && !failure.is_stray_access())
        };
        if let Some(failure) = run_fairly(tester, &exhibit, is_contrary)?
            .failure()
            .filter(is_contrary)
        {
            contradictions.push(Contradiction {
                exhibit,
                is_guard: true,
                failure,
            });
        }
    }
    Ok(contradictions)
}

/// Guards for an entry that has none. Shrinking ran to its end only if it left the data seed at 0
/// or 1, and then it had seen the case pass with any of its larger numbers one less.
fn implied_guards(witness: &Exhibit) -> Vec<Exhibit> {
    const LEAST_THRESHOLD: i64 = 4;
    let case = &witness.case;
    if case.data.seed > 1 || !witness.preceded_by.is_empty() {
        return Vec::new();
    }
    let lowered = |value: i64| value - i64::from(value >= LEAST_THRESHOLD);
    let mut variants = Vec::new();
    for param in &params::COUNTS {
        let mut variant = case.clone();
        (param.set)(&mut variant, lowered((param.get)(case)));
        variants.push(variant);
    }
    for keys in [
        &["field"][..],
        &["kernel"],
        &["stride"],
        &["dilation"],
        &["pad_lower", "pad_upper"],
    ] {
        for axis in 0..case.rank() {
            let mut variant = case.clone();
            for param in keys.iter().filter_map(|key| params::per_axis_named(key)) {
                (param.set)(
                    &mut variant.axes[axis],
                    lowered((param.get)(&case.axes[axis])),
                );
            }
            variants.push(variant);
        }
    }
    let complexity = |case: &Case| Complexity::of(std::slice::from_ref(case));
    variants.retain(|variant| variant.validate().is_ok() && complexity(variant) < complexity(case));
    variants.chunks(1).map(Exhibit::new).collect()
}

fn replay_witnesses(
    tester: &mut Tester,
    entry: &KnownFinding,
    others: &[Claim],
    replayed: &mut Replayed,
) -> Result<()> {
    // The first witness that fails as it did, but that another bug could make fail just so.
    let mut weak_witness = None;
    let mut is_surely_confirmed = false;
    for (index, exhibit) in entry.witnesses.iter().enumerate() {
        let is_as_accepted = |failure: &Failure| {
            let output = failure
                .mismatch
                .as_ref()
                .and_then(|mismatch| mismatch.output.as_ref());
            entry.has_symptom_of(failure)
                && (exhibit.output.is_none() || exhibit.output.as_ref() == output)
        };
        // Damage to memory shows now as one accepted symptom, and now as another.
        let is_another_entrys = |failure: &Failure| {
            exhibit.output.is_none() && others.iter().any(|claim| claim.covers(failure))
        };
        let is_contrary =
            |failure: &Failure| !is_as_accepted(failure) && !is_another_entrys(failure);
        match run_fairly(tester, exhibit, is_contrary)? {
            Verdict::Unsupported(_) => {}
            Verdict::Pass { .. } => {
                replayed.has_lost_a_witness |= exhibit.output.is_some();
                if replayed.standing == Standing::Unsupported {
                    replayed.standing = Standing::Fixed;
                }
            }
            Verdict::Failed(failure) if is_contrary(&failure) => {
                replayed.contradictions.push(Contradiction {
                    exhibit: exhibit.clone(),
                    is_guard: false,
                    failure: *failure,
                });
                if replayed.confirmation.is_none() {
                    replayed.standing = Standing::Changed;
                }
                if index == 0 {
                    break;
                }
            }
            Verdict::Failed(failure) => {
                if index == 0 || exhibit.output.is_some() {
                    is_surely_confirmed = true;
                } else {
                    weak_witness.get_or_insert(exhibit);
                }
                replayed.standing = Standing::StillFails;
                replayed.confirmation.get_or_insert(*failure);
            }
        }
    }
    // All the firm evidence passes, so what still fails is not the bug that was accepted.
    if replayed.has_lost_a_witness
        && !is_surely_confirmed
        && let Some(exhibit) = weak_witness
        && let Some(failure) = replayed.confirmation.take()
    {
        replayed.standing = Standing::Changed;
        replayed.contradictions.push(Contradiction {
            exhibit: exhibit.clone(),
            is_guard: false,
            failure,
        });
    }
    Ok(())
}
