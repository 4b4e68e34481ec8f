//! The one place that turns an observation, from any kind of target, into a verdict.

use super::crash_log::CrashLog;
use super::expect::{Evidence, Expectations};
use super::{
    Call, Ending, Failure, FailureKind, Judgement, Observation, Reply, Returned, Test, Verdict,
    symptom,
};
use crate::base::ended::Ended;
use crate::base::text;
use crate::case::{Case, Dtype};
use std::path::PathBuf;

/// The status with which a binary says that a case does not fit.
const SKIPPED: i32 = 77;
/// The most characters kept of why a case was not tested.
const MAX_REASON: usize = 200;
/// The fingerprint of a result in another type than was asked for.
pub const WRONG_TYPE: &str = "wrong type";
/// Begins the reason why a case was not tested, if the fault is ours.
pub const ADAPTER_FAULT: &str = "convfuzz's own adapter failed";

#[derive(Default)]
pub struct Oracle {
    pub expectations: Expectations,
    /// Where the target writes the files that rules read.
    pub artifacts: PathBuf,
}

impl Oracle {
    /// `first_time` is what the same call gave before, if the target promises the same bits.
    pub fn judge(
        &self,
        call: &Call,
        seen: &Observation,
        first_time: Option<&Observation>,
    ) -> Verdict {
        let mut verdict = judge_ending(call, seen);
        if matches!(verdict, Verdict::Pass { .. }) {
            let changed = first_time.and_then(|first| change_between(first, seen, &call.cases[0]));
            if let Some(failure) = changed.or_else(|| self.broken_rule(call, seen)) {
                verdict = failure.into();
            }
        }
        if let Verdict::Failed(failure) = &mut verdict {
            failure.cases.clone_from(&call.cases);
            failure.machine_trouble.clone_from(&seen.machine_trouble);
            failure.kernels.clone_from(&seen.kernels);
            failure.guarded_side = if failure.is_stray_access() {
                seen.guarded_side
            } else {
                None
            };
        }
        verdict
    }

    fn broken_rule(&self, call: &Call, seen: &Observation) -> Option<Failure> {
        let evidence = Evidence {
            log: &seen.log,
            is_log_cut: seen.is_log_cut,
            artifacts: &self.artifacts,
        };
        let violation = call
            .cases
            .iter()
            .find_map(|case| self.expectations.violation(case, &evidence))?;
        let failure = Failure::new(FailureKind::Expectation, &violation.message, &call.cases[0]);
        Some(failure.with_fingerprint(&violation.rule))
    }
}

fn judge_ending(call: &Call, seen: &Observation) -> Verdict {
    let case = &call.cases[0];
    match &seen.ending {
        Ending::Returned(reply) => judge_result(call.test(), reply),
        Ending::Checked { status: 0 } => Verdict::Pass { weak: false },
        Ending::Checked { status: SKIPPED } => {
            Verdict::Unsupported(format!("the binary exited with status {SKIPPED}"))
        }
        Ending::Checked { status } => failed_self_check(*status, &seen.log, case).into(),
        Ending::Declined(reason) => Verdict::Unsupported(text::excerpt(reason, MAX_REASON)),
        Ending::Raised(message) => Failure::new(FailureKind::Error, message, case).into(),
        Ending::AdapterFailed(message) => Verdict::Unsupported(format!(
            "{ADAPTER_FAULT}: {}",
            text::excerpt(message, MAX_REASON)
        )),
        Ending::Outgrew(bytes) => {
            let message = format!("it was stopped at over {} MiB of memory", bytes >> 20);
            let failure = Failure::new(FailureKind::Crash, &message, case);
            failure.with_fingerprint("out of memory").into()
        }
        Ending::Died { process, how } => crash(process, *how, &seen.log, case).into(),
        Ending::TimedOut { process, limit } => {
            let message = format!("{process} did not answer in {limit:?}");
            Failure::new(FailureKind::Timeout, &message, case).into()
        }
        Ending::Garbled(problem) => {
            let failure = Failure::new(FailureKind::Crash, &format!("the worker {problem}"), case);
            failure.with_fingerprint("broke the protocol").into()
        }
    }
}

/// `dtype` as a case would name it, such as `f16` for `torch.float16`.
fn type_name(dtype: &str) -> &str {
    let name = dtype.rsplit('.').next().unwrap_or(dtype);
    match name {
        "int32" | "s32" => "i32",
        _ => name.parse().map_or(name, |dtype: Dtype| dtype.name()),
    }
}

/// The first output whose shape or type is wrong.
fn misdescribed(case: &Case, returned: &[Returned]) -> Option<Failure> {
    for &output in case.outputs() {
        let name = output.name();
        let Some(seen) = returned.iter().find(|seen| seen.name == name) else {
            continue;
        };
        let wanted = case.output_shape(output);
        if case.outputs().len() > 1 && seen.shape != wanted {
            let message = format!("wanted shape {wanted:?} for {name}, got {:?}", seen.shape);
            return Some(Failure::new(FailureKind::WrongShape, &message, case));
        }
        let wanted = case.result_type();
        if let Some(dtype) = seen.dtype.as_deref().map(type_name)
            && dtype != wanted
        {
            let message = format!("wanted type {wanted} for {name}, got {dtype}");
            let failure = Failure::new(FailureKind::WrongResult, &message, case);
            return Some(failure.with_fingerprint(WRONG_TYPE));
        }
    }
    None
}

pub fn judge_result(test: &Test, reply: &Reply) -> Verdict {
    let case = &test.case;
    let Reply {
        result,
        outputs,
        damaged,
        unfitting_bytes,
    } = reply;
    if !damaged.is_empty() {
        let message = format!("it wrote outside its result, to {}", text::list(damaged));
        let failure = Failure::new(FailureKind::WrongResult, &message, case);
        return failure.with_fingerprint("wrote outside its result").into();
    }
    if let Some(failure) = misdescribed(case, outputs) {
        return failure.into();
    }
    match test.judge(result) {
        Judgement::Right { weak } => Verdict::Pass { weak },
        Judgement::WrongShape => {
            let wanted = case.result_shape();
            let message = if result.shape == wanted {
                let count: usize = wanted.iter().product();
                let got = unfitting_bytes.map_or(result.data.len().to_string(), |bytes| {
                    text::count(bytes, "byte")
                });
                format!("wanted {count} values for shape {wanted:?}, got {got}")
            } else {
                format!("wanted shape {wanted:?}, got {:?}", result.shape)
            };
            Failure::new(FailureKind::WrongShape, &message, case).into()
        }
        Judgement::WrongValues(mismatch, class) => {
            let mut failure = Failure::new(FailureKind::WrongResult, &mismatch.to_string(), case);
            failure.mismatch = Some(*mismatch);
            failure.with_fingerprint(class.name()).into()
        }
    }
}

fn change_between(first: &Observation, second: &Observation, case: &Case) -> Option<Failure> {
    let first = &first.result()?.data;
    let second = &second.result()?.data;
    let changed = first
        .iter()
        .zip(second)
        .filter(|(one, other)| one.to_bits() != other.to_bits())
        .count();
    if changed == 0 {
        return None;
    }
    let message = format!(
        "two runs of the same call differ in {changed} of {}",
        text::count(second.len(), "element")
    );
    Some(Failure::new(FailureKind::Nondeterministic, &message, case))
}

fn crash(process: &str, how: Ended, log: &str, case: &Case) -> Failure {
    let CrashLog {
        output: log,
        access,
        stack,
    } = CrashLog::read(log);
    if let Some(access) = access {
        let message = format!("guard pages caught {access}");
        return Failure {
            fingerprint: symptom::STRAY_ACCESS.into(),
            stack,
            ..Failure::new(FailureKind::Crash, &message, case)
        };
    }
    // A stack trace may follow the check that failed.
    let cause = symptom::failed_check(log).map_or(log, |(line, _)| line);
    let message = format!(
        "{process} {}: {}",
        how.describe(),
        text::last_lines(cause, 1)
    );
    let failure = Failure::new(
        FailureKind::Crash,
        message.trim_end_matches([':', ' ']),
        case,
    );
    Failure {
        fingerprint: symptom::of_crash(how, log),
        stack,
        ..failure
    }
}

fn failed_self_check(status: i32, log: &str, case: &Case) -> Failure {
    let line_with = |words: &str| {
        let line = log
            .lines()
            .find(|line| line.to_ascii_lowercase().contains(words));
        line.map(text::printable)
    };
    if let Some(line) = line_with("validation failed") {
        return Failure::new(FailureKind::WrongResult, &line, case);
    }
    if let Some(line) = line_with("determinism check failed") {
        return Failure::new(FailureKind::Nondeterministic, &line, case);
    }
    let error = |said: &str| {
        let message = format!("the binary exited with status {status}: {said}");
        Failure::new(
            FailureKind::Error,
            message.trim_end_matches([':', ' ']),
            case,
        )
    };
    match line_with("error").or_else(|| line_with("what():")) {
        Some(cause) => error(&cause),
        // Other output may echo the case, which would give each failure a fingerprint of its own.
        None => error(&text::last_lines(log, 1)).with_fingerprint(&format!("status {status}")),
    }
}
