//! How many cases to put in one model, for a library whose compiles cost more than their cases.
//!
//! A batch can only pass its cases. Any that it does not pass are run alone, and that verdict counts.

use crate::case::Case;

/// A batch this small that crashes or is refused as a whole is run case by case.
const SMALLEST: usize = 3;
const GROWTH: usize = 2;
/// A larger case takes longer than its compile.
const MAX_BYTES: u64 = 4 << 20;

pub struct Batching {
    most: usize,
    size: usize,
    /// How many more calls must end before a failed batch has had all of its cases run again.
    doubted_calls: Option<usize>,
}

impl Batching {
    /// `most` is what the worker takes.
    pub fn new(most: usize) -> Self {
        Self {
            most,
            size: most / 2,
            doubted_calls: None,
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

    /// Some case among the next `calls` should fail alone.
    pub fn doubt(&mut self, calls: usize) {
        self.doubted_calls = self.doubted_calls.max(Some(calls));
    }

    /// Returns whether this ends a failed batch of which no case failed alone.
    pub fn call_ended(&mut self, has_failed: bool) -> bool {
        let Some(calls_left) = self.doubted_calls.take() else {
            return false;
        };
        if has_failed {
            return false;
        }
        if calls_left > 1 {
            self.doubted_calls = Some(calls_left - 1);
        }
        calls_left == 1
    }
}
