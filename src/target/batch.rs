//! How many cases to put in one model, for a library whose compiles cost more than their cases.
//!
//! The cases that a batch does not pass are run alone. If they pass there, the batch's failure stands.

use crate::case::Case;
use crate::oracle::{BATCHED, Call, Failure, Verdict};
use std::rc::Rc;

/// A batch this small that crashes or is refused as a whole is run case by case.
const SMALLEST: usize = 3;
const GROWTH: usize = 2;
/// A larger case takes longer than its compile.
const MAX_BYTES: u64 = 4 << 20;

pub struct Batching {
    most: usize,
    size: usize,
    doubts: Vec<Doubt>,
}

/// A failure in a batch, which is the batch's own unless one of these calls fails alone.
struct Doubt {
    failure: Failure,
    suspects: Vec<Rc<Call>>,
}

/// The failure with all the batch's cases, the one at `index` last.
pub fn in_batch(failure: &Failure, calls: &[Rc<Call>], index: usize) -> Failure {
    let mut cases: Vec<Case> = calls.iter().map(|call| call.cases[0].clone()).collect();
    cases.rotate_left(index + 1);
    Failure {
        cases,
        variant: Some(BATCHED.into()),
        ..failure.clone()
    }
}

impl Batching {
    /// `most` is what the worker takes.
    pub fn new(most: usize) -> Self {
        Self {
            most,
            size: most / 2,
            doubts: Vec::new(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.most > 1
    }

    pub fn most(&self) -> usize {
        self.most
    }

    pub fn size(&self) -> usize {
        self.size.max(SMALLEST).min(self.most)
    }

    pub fn takes(case: &Case) -> bool {
        case.bytes() <= MAX_BYTES
    }

    /// Each case had an answer of its own.
    pub fn answered(&mut self) {
        self.size = (self.size + GROWTH).min(self.most);
    }

    /// A batch of `count` cases gave no answers. Returns whether to try them in smaller ones.
    pub fn lost(&mut self, count: usize) -> bool {
        self.size = count / 2;
        count > SMALLEST
    }

    pub fn doubt(&mut self, failure: Failure, suspects: &[Rc<Call>]) {
        self.doubts.push(Doubt {
            failure,
            suspects: suspects.to_vec(),
        });
    }

    /// Takes a call's last verdict. Returns the failures of batches that nothing is left to explain.
    pub fn call_ended(&mut self, call: &Rc<Call>, verdict: &Verdict) -> Vec<Failure> {
        let is_it = |suspect: &Rc<Call>| Rc::ptr_eq(suspect, call);
        if !verdict.is_pass() {
            self.doubts
                .retain(|doubt| !doubt.suspects.iter().any(is_it));
        }
        for doubt in &mut self.doubts {
            doubt.suspects.retain(|suspect| !is_it(suspect));
        }
        let unexplained = self
            .doubts
            .extract_if(.., |doubt| doubt.suspects.is_empty());
        unexplained.map(|doubt| doubt.failure).collect()
    }
}
