//! Every call's failure reaches the outcome, however the target is made to run it.

use super::*;
use crate::case::{Axis, Tensor};
use crate::oracle::{Ending, Failure, Side};

/// How a call is run: the size of its batch, and how many calls the process has had before.
#[derive(Clone, Copy)]
struct Setting {
    together: usize,
    calls_before: usize,
}

/// A target that takes batches, and whose bug says which calls go wrong and how.
struct Batcher {
    identity: Identity,
    bug: fn(&Case, Setting) -> Option<Ending>,
    setting: Setting,
    unanswered: usize,
}

impl Target for Batcher {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn observe(&mut self, call: &Call, _: Manner) -> Result<Observation> {
        let right = Tensor {
            shape: call.cases[0].result_shape(),
            data: call.test().expected().want,
        };
        if self.unanswered == 0 {
            self.setting.together = 1;
        }
        let ending = (self.bug)(&call.cases[0], self.setting);
        self.unanswered = self.unanswered.saturating_sub(1);
        self.setting.calls_before += 1;
        Ok(Observation {
            guarded_side: Some(Side::After),
            ..Observation::new(ending.unwrap_or(Ending::Returned(right.into())))
        })
    }

    fn session(&mut self) -> Option<&mut dyn Session> {
        Some(self)
    }

    fn has_memory(&self) -> bool {
        true
    }
}

impl Session for Batcher {
    fn depth(&self) -> usize {
        1
    }

    fn unanswered(&self) -> usize {
        self.unanswered
    }

    fn has_room(&self) -> bool {
        self.unanswered == 0
    }

    fn send_ahead(&mut self, _: &Call, _: Manner) -> Result<()> {
        (self.unanswered, self.setting.together) = (1, 1);
        Ok(())
    }

    fn most_together(&self) -> usize {
        8
    }

    fn send_together(&mut self, calls: &[&Call], _: Manner) -> Result<()> {
        (self.unanswered, self.setting.together) = (calls.len(), calls.len());
        Ok(())
    }

    fn reset(&mut self) {
        (self.unanswered, self.setting.calls_before) = (0, 0);
    }

    fn is_bloated(&mut self) -> bool {
        false
    }

    fn take_start_seconds(&mut self) -> Option<f64> {
        None
    }
}

fn tester(bug: fn(&Case, Setting) -> Option<Ending>) -> Tester<'static> {
    let batcher = Batcher {
        identity: Identity::new("batcher", "", crate::case::Supports::everything()),
        bug,
        setting: Setting {
            together: 1,
            calls_before: 0,
        },
        unanswered: 0,
    };
    Tester::new(
        Box::new(batcher),
        Oracle::default(),
        TargetSpec::DEFAULT_TIMEOUT,
    )
}

fn case(field: i64) -> Case {
    Case::new(vec![Axis::new(field, 1)])
}

fn refusal(is_refused: bool) -> Option<Ending> {
    is_refused.then(|| Ending::Raised("refused".into()))
}

/// The failures of the cases with fields from 1 to 4, as a campaign runs them.
fn campaign(tester: &mut Tester, may_batch: bool) -> Vec<Failure> {
    (1..=4).for_each(|field| tester.announce(&[case(field)], may_batch));
    let outcomes = (1..=4).map(|_| tester.collect(Guard::thorough(Side::After)).unwrap());
    outcomes.flat_map(|it| it.verdict.into_failures()).collect()
}

#[test]
fn a_case_that_fails_only_in_a_batch_fails_and_shows_again() {
    let mut tester = tester(|case, it| refusal(it.together > 1 && case.axes[0].field == 2));
    let failures = campaign(&mut tester, true);
    assert_eq!(failures.len(), 1);
    assert!(failures[0].is_in_a_batch() && *failures[0].case() == case(2));
    let again = tester.run(&failures[0].cases).unwrap().verdict;
    assert_eq!(again.failures(), failures);
}

#[test]
fn a_batch_that_fails_whole_stands_unless_one_of_its_cases_explains_it() {
    let failures = campaign(&mut tester(|_, it| refusal(it.together > 1)), true);
    assert!(!failures.is_empty() && failures.iter().all(Failure::is_in_a_batch));

    let mut tester = tester(|case, it| refusal(it.together > 3 || case.axes[0].field == 2));
    let failures = campaign(&mut tester, true);
    assert_eq!(failures.len(), 1);
    assert_eq!(failures[0].cases, [case(2)]);
}

#[test]
fn a_case_that_fails_only_alone_fails_when_it_may_not_be_batched() {
    let mut tester = tester(|case, it| refusal(it.together == 1 && case.axes[0].field == 2));
    assert_eq!(campaign(&mut tester, false)[0].cases, [case(2)]);
}

#[test]
fn a_failure_on_the_second_call_comes_with_both_calls() {
    let mut tester = tester(|_, it| refusal(it.calls_before == 1));
    let verdict = tester.run(&[case(3)]).unwrap().verdict;
    assert_eq!(verdict.failures()[0].cases, [case(3), case(3)]);
}
