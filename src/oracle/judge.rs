//! The one place that turns an observation, from any kind of target, into a verdict.

use super::crash_log::CrashLog;
use super::expect::{Evidence, Expectations};
use super::{
    Call, Ending, Failure, Judgement, Observation, Reply, Returned, SATURATION_REMEDY, Symptom,
    Test, Verdict, WrongValues, fingerprint,
};
use crate::base::ended::Ended;
use crate::base::text;
use crate::case::tags::Tag;
use crate::case::{Case, Dtype, Extra, Supports};
use std::path::PathBuf;

/// The status with which a binary says that a case does not fit.
const SKIPPED: i32 = 77;
/// The most characters kept of why a case was not tested.
const MAX_REASON: usize = 200;
/// Begins the reason why a case was not tested, if the fault is ours.
pub const ADAPTER_FAULT: &str = "convfuzz's own adapter failed";
/// Begins the message of a failure in which only inputs were written to.
pub const MODIFIED_INPUT: &str = "it modified its input";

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
        let changed = first_time.and_then(|first| change_between(first, seen, &call.cases[0]));
        // A second result that is wrong has changed too, and that is no further fault.
        if let Some(failure) = changed.filter(|_| verdict.is_pass()) {
            verdict = failure.into();
        }
        // A wrong result that was accepted must not excuse its log.
        if verdict.is_pass() || seen.result().is_some() {
            for failure in self.broken_rules(call, seen) {
                verdict = verdict.and(failure.into());
            }
        }
        for failure in verdict.failures_mut() {
            failure.cases.clone_from(&call.cases);
            failure.machine_trouble.clone_from(&seen.machine_trouble);
            failure.kernels.clone_from(&seen.kernels);
            failure.guarded_side = seen.guarded_side.filter(|_| failure.is_stray_access());
        }
        verdict
    }

    fn broken_rules(&self, call: &Call, seen: &Observation) -> Vec<Failure> {
        let evidence = Evidence {
            log: &seen.log,
            is_log_cut: seen.is_log_cut,
            artifacts: &self.artifacts,
        };
        let mut failures = Vec::new();
        for case in &call.cases {
            for violation in self.expectations.violations(case, &evidence) {
                let symptom = Symptom::BrokenRule(violation.rule);
                failures.push(Failure::new(symptom, &violation.message, case));
            }
        }
        failures
    }
}

fn judge_ending(call: &Call, seen: &Observation) -> Verdict {
    let case = &call.cases[0];
    match &seen.ending {
        Ending::Returned(reply) => {
            let computed_in = seen.computed_in.as_deref();
            judge_as_computed(call.test(), &call.promises, computed_in, reply)
        }
        Ending::Compared(compared, result) => compared.verdict(call.test(), result),
        Ending::Checked { status: 0 } => Verdict::Pass { weak: false },
        Ending::Checked { status: SKIPPED } => {
            Verdict::Unsupported(format!("the binary exited with status {SKIPPED}"))
        }
        Ending::Checked { status } => failed_self_check(*status, &seen.log, case).into(),
        Ending::Declined(reason) => Verdict::Unsupported(text::excerpt(reason, MAX_REASON)),
        Ending::Raised(message) => {
            Failure::new(fingerprint::of_error(message), message, case).into()
        }
        Ending::AdapterFailed(message) => Verdict::Unsupported(format!(
            "{ADAPTER_FAULT}: {}",
            text::excerpt(message, MAX_REASON)
        )),
        Ending::Outgrew(bytes) => {
            let message = format!("it was stopped at over {} MiB of memory", bytes >> 20);
            Failure::new(Symptom::OutOfMemory, &message, case).into()
        }
        Ending::Died { process, how } => crash(process, *how, &seen.log, case).into(),
        Ending::TimedOut { process, limit } => {
            let message = format!("{process} did not answer in {limit:?}");
            Failure::new(Symptom::Timeout, &message, case).into()
        }
        Ending::Garbled(problem) => {
            let message = format!("the worker {problem}");
            Failure::new(Symptom::BrokeProtocol, &message, case).into()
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

/// A failure for each output whose shape or type is wrong.
fn misdescribed(case: &Case, returned: &[Returned]) -> Vec<Failure> {
    let mut failures = Vec::new();
    for &output in case.outputs() {
        let name = output.name();
        let Some(seen) = returned.iter().find(|seen| seen.name == name) else {
            continue;
        };
        let mut fail = |symptom, message: String| {
            failures.push(Failure {
                output: Some(output),
                ..Failure::new(symptom, &message, case)
            });
        };
        let wanted = case.output_shape(output);
        if case.outputs().len() > 1 && seen.shape != wanted {
            let message = format!("wanted shape {wanted:?} for {name}, got {:?}", seen.shape);
            fail(Symptom::WrongShape, message);
        }
        let wanted = case.result_type();
        if let Some(dtype) = seen.dtype.as_deref().map(type_name)
            && dtype != wanted
        {
            let message = format!("wanted type {wanted} for {name}, got {dtype}");
            fail(Symptom::WrongType, message);
        }
    }
    failures
}

fn wrong_shape(case: &Case, reply: &Reply) -> Failure {
    let result = &reply.result;
    let wanted = case.result_shape();
    let message = if result.shape == wanted {
        let count: usize = wanted.iter().product();
        let got = match reply.unfitting_bytes {
            Some(bytes) => text::count(bytes, "byte"),
            None => result.data.len().to_string(),
        };
        format!("wanted {count} values for shape {wanted:?}, got {got}")
    } else {
        format!("wanted shape {wanted:?}, got {:?}", result.shape)
    };
    Failure::new(Symptom::WrongShape, &message, case)
}

/// A deployed quantised layer that has no integer kernel runs in the target's default precision.
pub fn judge_as_computed(
    test: &Test,
    promises: &Supports,
    computed_in: Option<&str>,
    reply: &Reply,
) -> Verdict {
    let is_used = |dtype: &Dtype| computed_in == Some(dtype.name());
    let narrow = promises.default_precision.filter(is_used);
    let Some(dtype) = narrow.filter(|_| Tag::FloatEnds.holds(&test.case)) else {
        return judge_result(test, reply);
    };
    let mut verdict = judge_result(&test.computed_in(dtype), reply);
    let failures = verdict.failures_mut().iter_mut();
    for mismatch in failures.flat_map(|failure| &mut failure.mismatch) {
        mismatch.computed_in = narrow;
    }
    verdict
}

pub fn judge_result(test: &Test, reply: &Reply) -> Verdict {
    let mut verdict = judge_outputs(test, reply);
    // Other calls on operands that this one has changed have no right answer.
    if !reply.damaged.is_empty() {
        return verdict;
    }
    for (extra, reply) in &reply.extras {
        let failed = failed_extra(test, *extra, reply).map_or(Vec::new(), Verdict::into_failures);
        for failure in failed {
            // A bug in the convolution spoils each of its runs alike, which is one failure.
            let is_alike = |it: &Failure| {
                it.output == failure.output
                    && (it.symptom.includes(&failure.symptom)
                        || failure.symptom.includes(&it.symptom))
            };
            if !verdict.failures().iter().any(is_alike) {
                verdict = verdict.and(failure.into());
            }
        }
    }
    verdict
}

fn failed_extra(test: &Test, extra: Extra, reply: &Reply) -> Option<Verdict> {
    let mut verdict = judge_outputs(&test.of_extra(extra)?, reply);
    for failure in verdict.failures_mut() {
        failure.message = format!("{}: {}", extra.phrase(), failure.message);
        if let Some(mismatch) = &mut failure.mismatch {
            mismatch.name = Some(extra.name().into());
        }
    }
    (!verdict.is_pass()).then_some(verdict)
}

fn judge_outputs(test: &Test, reply: &Reply) -> Verdict {
    let case = &test.case;
    let mut failures = misdescribed(case, &reply.outputs);
    if !reply.damaged.is_empty() {
        let damaged = text::list(&reply.damaged);
        let is_input = |name: &String| test.inputs().named().any(|(input, _)| input == name);
        let message = if reply.damaged.iter().all(is_input) {
            format!("{MODIFIED_INPUT} {damaged}")
        } else {
            format!("it wrote outside its result, to {damaged}")
        };
        failures.push(Failure::new(Symptom::WroteOutsideResult, &message, case));
    }
    // One output of the wrong shape moves the values of those after it.
    if failures.iter().any(|it| it.symptom == Symptom::WrongShape) {
        return Verdict::Failed(failures);
    }
    match test.judge(&reply.result) {
        Judgement::Right { weak } if failures.is_empty() => return Verdict::Pass { weak },
        Judgement::Right { .. } => {}
        Judgement::WrongShape => failures.push(wrong_shape(case, reply)),
        Judgement::WrongValues(outputs) => {
            for (output, mismatch, class) in outputs {
                let message = match class {
                    WrongValues::Saturation => format!(
                        "the layer's weights saturate on x86 without VNNI; {SATURATION_REMEDY}. {mismatch}"
                    ),
                    _ => mismatch.to_string(),
                };
                failures.push(Failure {
                    output: Some(output),
                    mismatch: Some(mismatch),
                    ..Failure::new(Symptom::WrongValues(class), &message, case)
                });
            }
        }
    }
    Verdict::Failed(failures)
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
    Some(Failure::new(Symptom::Nondeterministic, &message, case))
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
            stack,
            ..Failure::new(Symptom::StrayAccess, &message, case)
        };
    }
    // A stack trace may follow the check that failed.
    let cause = fingerprint::failed_check(log).map_or(log, |(line, _)| line);
    let message = format!(
        "{process} {}: {}",
        how.describe(),
        text::last_lines(cause, 1)
    );
    let message = message.trim_end_matches([':', ' ']);
    Failure {
        stack,
        ..Failure::new(fingerprint::of_crash(how, log), message, case)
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
        return Failure::new(Symptom::FailedOwnCheck(String::new()), &line, case);
    }
    if let Some(line) = line_with("determinism check failed") {
        return Failure::new(Symptom::Nondeterministic, &line, case);
    }
    let cause = line_with("error").or_else(|| line_with("what():"));
    let said = cause.clone().unwrap_or_else(|| text::last_lines(log, 1));
    let message = format!("the binary exited with status {status}: {said}");
    let message = message.trim_end_matches([':', ' ']);
    let symptom = match cause {
        Some(_) => fingerprint::of_error(message),
        // Other output may echo the case, which would give each failure a fingerprint of its own.
        None => Symptom::Error(format!("status {status}")),
    };
    Failure::new(symptom, message, case)
}
