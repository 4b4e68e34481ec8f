//! The verdict on a module that a worker has held against its reference.

use super::{Failure, Symptom, Test, Verdict, WrongValues, fingerprint, judge_result};
use crate::base::{secrets, text};
use crate::case::{Case, Tensor};
use serde::{Deserialize, Serialize};

const MAX_CALL: usize = 600;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    WrongValues,
    Rounding,
    NotFinite,
    WrongShape,
    WrongType,
    Error,
    ChangedInput,
    EarlierResult,
    LaterCall,
    OtherArgument,
    EvalMode,
}

/// Only the worker can run the reference, so it says what it found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compared {
    /// The constructor's arguments and the inputs' shapes, which the case does not show, and advice.
    call: String,
    fault: Option<Fault>,
    message: String,
    weak: bool,
}

impl Compared {
    pub(super) fn verdict(&self, test: &Test, result: &Tensor) -> Verdict {
        let mut verdict = match self.fault {
            Some(fault) => self.failure(fault, &test.case).into(),
            None if result.shape.is_empty() => Verdict::Pass { weak: self.weak },
            None => judge_result(test, &result.clone().into()),
        };
        for failure in verdict.failures_mut() {
            failure.message += &format!("\nin {}", text::excerpt(&self.call, MAX_CALL));
        }
        verdict
    }

    fn failure(&self, fault: Fault, case: &Case) -> Failure {
        let message = secrets::mask(&self.message);
        let own_check = |name: &str| Symptom::FailedOwnCheck(name.into());
        let symptom = match fault {
            Fault::Error => fingerprint::of_error(&message),
            Fault::WrongShape => Symptom::WrongShape,
            Fault::WrongValues => Symptom::WrongValues(WrongValues::WholeTerms),
            Fault::Rounding => Symptom::WrongValues(WrongValues::Rounding),
            Fault::NotFinite => Symptom::WrongValues(WrongValues::NotFinite),
            Fault::WrongType => Symptom::WrongType,
            Fault::ChangedInput => own_check("modified its input"),
            Fault::EarlierResult => own_check("changed an earlier result"),
            Fault::LaterCall => own_check("is wrong on a later call"),
            Fault::OtherArgument => own_check("is wrong with another argument"),
            Fault::EvalMode => own_check("is wrong in eval mode"),
        };
        Failure::new(symptom, &message, case)
    }
}
