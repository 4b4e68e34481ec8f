//! Whether a failure happens again in a new process: alone, after other cases, or only sometimes.

use super::probe::Prober;
use super::{Rate, Suspect};
use crate::base::error::Result;
use crate::case::Case;
use crate::oracle::{Failure, FailureKind};
use std::time::{Duration, Instant};

/// Failing this many times in a row counts as always.
const RUNS_IF_STEADY: u32 = 8;
const RUNS_IF_FLAKY: u32 = 30;
/// With a slow start, a few runs have to do.
const TIME_IF_STEADY: Duration = Duration::from_secs(1);
const TIME_IF_FLAKY: Duration = Duration::from_secs(10);
/// A failure that comes and goes can look as if it needed history, so it gets this many more chances.
const RUNS_BEFORE_BLAMING_HISTORY: u32 = 3;

#[derive(Default)]
pub struct Reruns {
    /// One of the failures, if there was any.
    pub failure: Option<Failure>,
    pub rate: Rate,
}

/// Reruns the cases, each time in a new process.
pub fn measure(prober: &mut Prober, cases: &[Case]) -> Result<Reruns> {
    let mut reruns = Reruns::default();
    let started = Instant::now();
    loop {
        let failure = prober.afresh(cases)?;
        reruns.rate.count(failure.is_some());
        reruns.failure = reruns.failure.or(failure);
        let (runs, time) = if reruns.rate.is_steady() {
            (RUNS_IF_STEADY, TIME_IF_STEADY)
        } else {
            (RUNS_IF_FLAKY, TIME_IF_FLAKY)
        };
        let is_late = started.elapsed() >= time || prober.limits.is_past_deadline();
        if reruns.rate.tried >= runs || is_late {
            return Ok(reruns);
        }
    }
}

/// The failure with the fewest cases that show it, if it shows at all.
pub fn confirm(prober: &mut Prober, suspect: &Suspect) -> Result<Reruns> {
    let trial = &suspect.failure.cases;
    let last = &trial[trial.len() - 1..];
    // A binary runs its convolutions together, so any one of them may be at fault.
    let candidates = if prober.has_memory() { last } else { trial };
    for case in candidates.chunks(1).rev() {
        if let Some(failure) = prober.afresh(case)? {
            let rate = rate_in_one_process(prober, &failure)?;
            return Ok(Reruns {
                failure: Some(failure),
                rate,
            });
        }
    }
    let with_history = [&suspect.earlier_cases()[..], trial].concat();
    for sequence in [trial, &with_history] {
        if sequence.len() > 1
            && let Some(failure) = prober.afresh(sequence)?
        {
            match confirm_sequence(prober, failure, last)? {
                Some(reruns) => return Ok(reruns),
                None => break,
            }
        }
    }
    measure(prober, candidates)
}

/// `None` if the sequence is not what makes its last case fail.
fn confirm_sequence(
    prober: &mut Prober,
    failure: Failure,
    last: &[Case],
) -> Result<Option<Reruns>> {
    for _ in 0..RUNS_BEFORE_BLAMING_HISTORY {
        if prober.afresh(last)?.is_some() {
            return Ok(None);
        }
    }
    let shortest = shorten(prober, failure)?;
    let reruns = measure(prober, &shortest.cases)?;
    let needs_history = reruns.failure.is_some()
        && (reruns.rate.is_steady() || measure(prober, last)?.failure.is_none());
    Ok(needs_history.then_some(reruns))
}

/// The rate of a failure that has just come once. One process spares the starts.
fn rate_in_one_process(prober: &mut Prober, failure: &Failure) -> Result<Rate> {
    let mut rate = Rate::ONCE;
    // Another full timeout would only say the same.
    if failure.kind == FailureKind::Timeout {
        return Ok(rate);
    }
    let started = Instant::now();
    while rate.tried < RUNS_IF_STEADY && started.elapsed() < TIME_IF_STEADY {
        rate.count(prober.probe(&failure.cases)?.is_some());
    }
    // Repeats of one case would outweigh the other experiments.
    prober.experiments.clear();
    Ok(rate)
}

/// Delta debugging: removes ever smaller stretches of the earlier cases.
fn shorten(prober: &mut Prober, mut failure: Failure) -> Result<Failure> {
    prober.allow_one_shrink();
    let mut stretch = failure.cases.len() / 2;
    while stretch > 0 {
        let mut start = 0;
        while start + 1 < failure.cases.len() && !prober.is_spent() {
            let mut cases = failure.cases.clone();
            cases.drain(start..(start + stretch).min(cases.len() - 1));
            match prober.afresh(&cases)? {
                Some(shorter) => failure = shorter,
                None => start += stretch,
            }
        }
        stretch /= 2;
    }
    Ok(failure)
}
