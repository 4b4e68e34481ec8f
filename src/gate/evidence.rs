//! Picks a known finding's witnesses and guards from the experiments, and checks that they are stable.

use super::check::replay;
use super::{KnownFinding, StoredCase};
use crate::base::error::Result;
use crate::case::Case;
use crate::case::condition::{Clause, Quantity};
use crate::case::tags::{LARGE, Tags};
use crate::oracle::{Failure, FailureKind, Symptom, WrongValues};
use crate::target::Tester;
use crate::triage::{Complexity, Experiment, Finding, Forms, breaks_only};
use std::cmp::Reverse;
use std::collections::HashSet;

/// An entry has to be read in a diff. Its reason and the file's layout come on top of this.
const MAX_ENTRY_BYTES: usize = 3500;
/// Every night pays for each case.
const MAX_MACS: u64 = 1 << 18;
const ROUNDS_IF_STEADY: usize = 2;
const ROUNDS_IF_FLAKY: usize = 8;

/// The wrong values, if they come from arithmetic. No machine is bound to repeat unset memory.
fn stable_output(failure: &Failure) -> Option<String> {
    use WrongValues::{AllZero, WholeTerms};
    let is_arithmetic = matches!(failure.symptom, Symptom::WrongValues(WholeTerms | AllZero));
    failure
        .mismatch
        .as_ref()?
        .output
        .clone()
        .filter(|_| is_arithmetic)
}

fn stored(experiment: &Experiment) -> StoredCase {
    StoredCase {
        output: experiment.failures.first().and_then(stable_output),
        ..StoredCase::new(&experiment.cases)
    }
}

fn bytes(value: &impl serde::Serialize) -> usize {
    serde_json::json!(value).to_string().len()
}

/// Whether a case can pass or fail by the state of the process.
fn depends_on_luck(finding: &Finding) -> bool {
    let is_luck = |symptom: &Symptom| {
        use WrongValues::{NeverWritten, NotFinite};
        symptom.kind().is_fatal()
            || *symptom == Symptom::Nondeterministic
            || matches!(symptom, Symptom::WrongValues(NeverWritten | NotFinite))
    };
    finding.is_flaky() || finding.forms.symptoms.iter().any(is_luck)
}

/// The properties by which another bug might pick out the case, among those that passed or failed as it did.
fn properties(experiment: &Experiment) -> Vec<(bool, &'static str, bool)> {
    let case = experiment.case();
    let tags = Tags::of(case).names().into_iter().map(|name| (name, false));
    let large = Quantity::all().filter(|quantity| quantity.get(case, case.rank() - 1) > LARGE);
    let names = tags.chain(large.map(|quantity| (quantity.key(), true)));
    names
        .map(|(name, is_size)| (experiment.has_failed(), name, is_size))
        .collect()
}

/// Adds cases while there is room, each with the most new properties for its length. A second bug
/// that lies wholly inside the first shows only by failing such a guard or changing such a witness.
fn add_varied(entry: &mut KnownFinding, pool: Vec<&Experiment>) {
    let mut pool: Vec<_> = pool
        .into_iter()
        .map(|experiment| {
            (
                experiment,
                properties(experiment),
                bytes(&stored(experiment)),
            )
        })
        .collect();
    let mut room = MAX_ENTRY_BYTES.saturating_sub(bytes(entry));
    let mut seen = HashSet::new();
    loop {
        for (_, properties, _) in &mut pool {
            properties.retain(|property| !seen.contains(property));
        }
        pool.retain(|(_, properties, length)| !properties.is_empty() && *length <= room);
        let per_kilobyte = |it: &&(_, Vec<_>, usize)| 1000 * it.1.len() / it.2;
        let Some((experiment, properties, length)) = pool.iter().max_by_key(per_kilobyte) else {
            return;
        };
        seen.extend(properties.iter().copied());
        room -= length;
        let list = if experiment.has_failed() {
            &mut entry.witnesses
        } else {
            &mut entry.guards
        };
        list.push(stored(experiment));
    }
}

/// `experiments` are those that no other bug has a part in.
pub(super) fn choose(
    entry: &mut KnownFinding,
    finding: &Finding,
    mut experiments: Vec<Experiment>,
) {
    experiments.retain(|it| it.case().macs() <= MAX_MACS);
    experiments.sort_by_cached_key(|it| Complexity::of(&it.cases));
    let (inside, outside): (Vec<&Experiment>, Vec<&Experiment>) = experiments
        .iter()
        .partition(|it| finding.trigger.covers(it.case()));

    entry.witnesses = vec![stored(&finding.failure.clone().into())];
    // The places of a later build's crashes are known only from its witnesses.
    let mut shown = Forms::default();
    shown.add(&finding.failure);
    for experiment in &inside {
        let is_new = |it: &&Failure| {
            finding.covers(it) && !shown.include(it) && it.kind() != FailureKind::Timeout
        };
        if let Some(failure) = experiment.failures.iter().find(is_new)
            && bytes(entry) < MAX_ENTRY_BYTES / 2
        {
            shown.add(failure);
            entry.witnesses.push(stored(experiment));
        }
    }
    let condition = &finding.trigger.alternatives[0];
    for index in 0..condition.clauses.len() {
        let cured = outside.iter().filter(|it| !it.has_failed());
        let cured = cured.filter(|it| breaks_only(condition, index, it.case()));
        let nearest = cured.min_by_key(|it| distance(it, &finding.failure));
        entry.guards.extend(nearest.map(|it| stored(it)));
    }
    for clause in &condition.clauses {
        if let Clause::Comparison(comparison) = clause {
            add_extremes(entry, comparison.left.quantity, &inside);
        }
    }
    let can_tell = |it: &&Experiment| match it.failures.first() {
        Some(failure) => stable_output(failure).is_some(),
        None => !depends_on_luck(finding),
    };
    add_varied(entry, inside.into_iter().filter(can_tell).collect());
}

/// A second bug often begins at a larger value of a number that the first one needs. Its wrong values
/// could be clipped away by a stage, so these witnesses have none.
fn add_extremes(entry: &mut KnownFinding, quantity: Quantity, inside: &[&Experiment]) {
    const EXTREMES: usize = 3;
    let mut witnesses: Vec<StoredCase> = inside.iter().map(|it| stored(it)).collect();
    witnesses.retain(|it| it.output.is_some() && it.case.post_ops.is_empty());
    witnesses.sort_by_key(|it| Reverse(quantity.get(&it.case, it.case.rank() - 1)));
    for witness in witnesses.into_iter().take(EXTREMES) {
        let has_room = bytes(entry) + bytes(&witness) <= MAX_ENTRY_BYTES * 3 / 4;
        if has_room && !entry.witnesses.contains(&witness) {
            entry.witnesses.push(witness);
        }
    }
}

/// How far the numbers of the two cases lie apart, on their first and last axes.
fn distance(experiment: &Experiment, failure: &Failure) -> u64 {
    let (one, other) = (experiment.case(), failure.case());
    let apart = |it: Quantity| {
        let on_last = |case: &Case| it.get(case, case.rank() - 1);
        it.get(one, 0).abs_diff(it.get(other, 0)) + on_last(one).abs_diff(on_last(other))
    };
    Quantity::all().map(apart).fold(0, u64::saturating_add)
}

/// Replays the entry as a night would, and leaves out what does not do the same each time.
/// Returns the failures that this met.
pub(super) fn keep_stable(
    tester: &mut Tester,
    entry: &mut KnownFinding,
    finding: &Finding,
) -> Result<Vec<Failure>> {
    let mut steady_rounds = 0;
    let mut met = Vec::new();
    let rounds = if depends_on_luck(finding) {
        ROUNDS_IF_FLAKY
    } else {
        ROUNDS_IF_STEADY
    };
    while steady_rounds < rounds && finding.failure.kind() != FailureKind::Timeout {
        let before = entry.clone();
        tester.reset();
        for (broken, failure) in replay(tester, entry)?.contrary {
            entry.guards.retain(|guard| *guard != broken.stored);
            if entry.witnesses[0] == broken.stored {
                entry.witnesses[0].output = None;
            } else {
                entry.witnesses.retain(|witness| *witness != broken.stored);
            }
            met.push(failure);
        }
        steady_rounds += usize::from(*entry == before);
    }
    tester.reset();
    Ok(met)
}
