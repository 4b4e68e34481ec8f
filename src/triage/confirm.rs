//! Whether a failure happens again in a new process: alone, after other cases, or only sometimes.

use super::probe::Prober;
use super::{Rate, Suspect};
use crate::base::error::Result;
use crate::case::Case;
use crate::oracle::Failure;
use crate::target::Kind;
use std::time::{Duration, Instant};

/// Failing this many times in a row counts as always.
const RUNS_IF_STEADY: u32 = 8;
const RUNS_IF_FLAKY: u32 = 30;
/// With a slow start, a few runs have to do.
const TIME_IF_STEADY: Duration = Duration::from_secs(1);
const TIME_IF_FLAKY: Duration = Duration::from_secs(10);

/// Reruns the cases, each time in a new process, and returns one failure and how often they fail.
pub fn measure(prober: &mut Prober, cases: &[Case]) -> Result<(Option<Failure>, Rate)> {
    let (mut example, mut rate, started) = (
        None,
        Rate {
            failed: 0,
            tried: 0,
        },
        Instant::now(),
    );
    loop {
        let failure = prober.afresh(cases)?;
        rate = Rate {
            failed: rate.failed + u32::from(failure.is_some()),
            tried: rate.tried + 1,
        };
        example = example.or(failure);
        let (runs, time) = if rate.failed == rate.tried {
            (RUNS_IF_STEADY, TIME_IF_STEADY)
        } else {
            (RUNS_IF_FLAKY, TIME_IF_FLAKY)
        };
        if rate.tried >= runs || started.elapsed() >= time {
            return Ok((example, rate));
        }
    }
}

/// The failure with the fewest cases that show it, if it shows at all.
pub fn confirm(prober: &mut Prober, suspect: &Suspect) -> Result<(Option<Failure>, Rate)> {
    let trial = &suspect.failure.cases;
    let last = &trial[trial.len() - 1..];
    // A binary runs its convolutions together, so any one of them may be at fault.
    let alone = if prober.has_memory() { last } else { trial };
    let mut passes_alone = true;
    for case in alone.chunks(1).rev() {
        if let Some(failure) = prober.afresh(case)? {
            // Another full timeout would only say the same.
            let rate = if failure.kind == Kind::Timeout {
                Rate {
                    failed: 1,
                    tried: 1,
                }
            } else {
                measure_if_cheap(prober, case)?
            };
            return Ok((Some(failure), rate));
        }
    }
    let with_history = [&suspect.history[..], trial].concat();
    for sequence in [trial, &with_history]
        .into_iter()
        .filter(|sequence| sequence.len() > 1)
    {
        let Some(failure) = prober.afresh(sequence)? else {
            continue;
        };
        // A failure that comes and goes can look as if it needed history.
        for _ in 0..3 {
            passes_alone &= prober.afresh(last)?.is_none();
        }
        let shortest = if passes_alone {
            shorten(prober, failure)?
        } else {
            break;
        };
        match measure(prober, &shortest.cases)? {
            (Some(failure), rate)
                if rate.failed == rate.tried || measure(prober, last)?.0.is_none() =>
            {
                return Ok((Some(failure), rate));
            }
            _ => break,
        }
    }
    measure(prober, alone)
}

/// The rate of a case that has just failed once. In the same process, to spare the starts.
fn measure_if_cheap(prober: &mut Prober, case: &[Case]) -> Result<Rate> {
    let (mut rate, started) = (
        Rate {
            failed: 1,
            tried: 1,
        },
        Instant::now(),
    );
    while rate.tried < RUNS_IF_STEADY && started.elapsed() < TIME_IF_STEADY {
        rate = Rate {
            failed: rate.failed + u32::from(prober.probe(case)?.is_some()),
            tried: rate.tried + 1,
        };
    }
    Ok(rate)
}

/// Delta debugging: removes ever smaller stretches of the earlier cases.
fn shorten(prober: &mut Prober, mut failure: Failure) -> Result<Failure> {
    prober.begin(100);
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
