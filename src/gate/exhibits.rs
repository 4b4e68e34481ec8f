//! Picks a known finding's witnesses and guards from the experiments, and checks that they are stable.

use super::Exhibit;
use crate::base::error::Result;
use crate::case::Case;
use crate::case::condition::{Clause, Condition, Quantity};
use crate::case::tags::{LARGE, Tags};
use crate::oracle::{Failure, Verdict, WrongValues};
use crate::target::Tester;
use crate::triage::learn::{breaks_only, threshold};
use crate::triage::{Complexity, Experiment, Trigger};
use std::collections::HashSet;

/// For each clause: the simplest cases that break it, and varied ones.
const NEAREST_PER_CLAUSE: usize = 2;
const VARIED_PER_CLAUSE: usize = 2;
const GUARDS_INSIDE: usize = 20;
/// Every night pays for each exhibit.
const MAX_MACS: u64 = 1 << 18;

/// A property by which another bug might pick out a case.
#[derive(PartialEq, Eq, Hash)]
enum Mark {
    Tag(&'static str),
    LargeOnLastAxis(&'static str),
}

fn marks(case: &Case) -> Vec<Mark> {
    let mut marks: Vec<Mark> = Tags::of(case).names().into_iter().map(Mark::Tag).collect();
    let large = Quantity::all().filter(|quantity| quantity.get(case, case.rank() - 1) > LARGE);
    marks.extend(large.map(|quantity| Mark::LargeOnLastAxis(quantity.key())));
    marks
}

/// Up to `count` experiments, each with the most marks that the earlier ones lack.
pub fn varied<'e>(experiments: &[&'e Experiment], count: usize) -> Vec<&'e Experiment> {
    let affordable = experiments
        .iter()
        .filter(|experiment| experiment.case().macs() <= MAX_MACS);
    let mut pool: Vec<(&Experiment, Vec<Mark>)> = affordable
        .map(|&experiment| (experiment, marks(experiment.case())))
        .collect();
    // Of equals the last is taken, which this makes the cheapest.
    pool.sort_by_key(|(experiment, _)| std::cmp::Reverse(experiment.case().macs()));
    let mut seen: HashSet<Mark> = HashSet::new();
    let mut chosen = Vec::new();
    while chosen.len() < count {
        let novelty = |index: &usize| {
            pool[*index]
                .1
                .iter()
                .filter(|mark| !seen.contains(mark))
                .count()
        };
        let Some(best) = (0..pool.len())
            .max_by_key(novelty)
            .filter(|best| novelty(best) > 0)
        else {
            break;
        };
        let (experiment, marks) = pool.remove(best);
        seen.extend(marks);
        chosen.push(experiment);
    }
    chosen
}

/// For a bound, how far beyond it the case lies.
fn distance(clause: &Clause, case: &Case) -> i64 {
    let Clause::Comparison(comparison) = clause else {
        return 0;
    };
    let Some((bound, _)) = threshold(comparison) else {
        return 0;
    };
    let distances = comparison.left.axes_of(case).map(|axis| {
        comparison
            .left
            .quantity
            .get(case, axis)
            .saturating_sub(bound)
            .saturating_abs()
    });
    distances
        .filter(|&distance| distance > 0)
        .min()
        .unwrap_or(i64::MAX)
}

fn at_the_edge<'e>(condition: &Condition, outside: &[&'e Experiment]) -> Vec<&'e Experiment> {
    let mut chosen = Vec::new();
    for (index, clause) in condition.clauses.iter().enumerate() {
        let mut near: Vec<&Experiment> = outside
            .iter()
            .copied()
            .filter(|experiment| breaks_only(condition, index, experiment.case()))
            .collect();
        near.sort_by_cached_key(|experiment| {
            (
                distance(clause, experiment.case()),
                Complexity::of(&experiment.cases),
            )
        });
        near.dedup_by(|one, other| one.case().to_string() == other.case().to_string());
        chosen.extend(near.iter().take(NEAREST_PER_CLAUSE));
        chosen.extend(varied(&near, VARIED_PER_CLAUSE));
    }
    chosen
}

/// `passed` are the experiments that passed, and that no other bug claims.
pub fn guard_candidates(
    trigger: &Trigger,
    passed: &[&Experiment],
    may_lie_inside: bool,
) -> Vec<Exhibit> {
    let (inside, outside): (Vec<&Experiment>, Vec<&Experiment>) = passed
        .iter()
        .partition(|experiment| trigger.covers(experiment.case()));
    let mut chosen: Vec<&Experiment> = trigger
        .alternatives
        .iter()
        .flat_map(|condition| at_the_edge(condition, &outside))
        .collect();
    if may_lie_inside {
        chosen.extend(varied(&inside, GUARDS_INSIDE));
    }
    distinct(chosen.into_iter().map(|experiment| &experiment.cases))
}

pub fn distinct<'c>(trials: impl Iterator<Item = &'c Vec<Case>>) -> Vec<Exhibit> {
    let mut seen = HashSet::new();
    trials
        .filter(|cases| seen.insert(*cases))
        .map(|cases| Exhibit::new(cases))
        .collect()
}

/// The verdicts on each exhibit in several new processes, every other time in reverse order, so
/// that what depends on the state of a process shows.
fn verdicts(tester: &mut Tester, exhibits: &[Exhibit], rounds: usize) -> Result<Vec<Vec<Verdict>>> {
    let mut verdicts = vec![Vec::new(); exhibits.len()];
    let mut order: Vec<usize> = (0..exhibits.len()).collect();
    for _ in 0..rounds {
        tester.reset();
        for &index in &order {
            if !exhibits[index].preceded_by.is_empty() {
                tester.reset();
            }
            verdicts[index].push(tester.run(&exhibits[index].cases())?.verdict);
        }
        order.reverse();
    }
    Ok(verdicts)
}

/// Those that pass every time.
pub fn stable_guards(
    tester: &mut Tester,
    guards: Vec<Exhibit>,
    rounds: usize,
) -> Result<Vec<Exhibit>> {
    let verdicts = verdicts(tester, &guards, rounds)?;
    let always_pass = |verdicts: &[Verdict]| {
        verdicts
            .iter()
            .all(|verdict| matches!(verdict, Verdict::Pass { .. }))
    };
    let stable = guards
        .into_iter()
        .zip(verdicts)
        .filter(|(_, verdicts)| always_pass(verdicts));
    Ok(stable.map(|(guard, _)| guard).collect())
}

/// Each witness with its failure, if it failed in one way every time. It has its wrong output if
/// that was the same too.
pub fn stable_witnesses(
    tester: &mut Tester,
    witnesses: Vec<Exhibit>,
    rounds: usize,
) -> Result<Vec<(Exhibit, Failure)>> {
    let verdicts = verdicts(tester, &witnesses, rounds)?;
    let mut stable = Vec::new();
    for (mut witness, verdicts) in witnesses.into_iter().zip(verdicts) {
        let Some(failures) = verdicts
            .into_iter()
            .map(Verdict::failure)
            .collect::<Option<Vec<Failure>>>()
        else {
            continue;
        };
        let first = &failures[0];
        if first.cases.len() <= witness.preceded_by.len()
            || failures
                .iter()
                .any(|failure| failure.symptom() != first.symptom())
        {
            continue;
        }
        // Other classes come from memory that was never set, which no machine is bound to repeat.
        let is_arithmetic = [WrongValues::WholeTerms, WrongValues::AllZero]
            .iter()
            .any(|class| class.name() == first.fingerprint);
        let output = |failure: &Failure| failure.mismatch.as_ref()?.output.clone();
        if is_arithmetic
            && failures
                .iter()
                .all(|failure| output(failure) == output(first))
        {
            witness.output = output(first);
        }
        stable.push((witness, first.clone()));
    }
    Ok(stable)
}
