//! What came of one trial.

use super::Attempt;
use crate::oracle::{Precisions, Verdict};

/// A trial's verdict, and where its time went.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub verdict: Verdict,
    pub precisions: Precisions,
    /// Inside the implementation.
    pub target_seconds: f64,
    /// Making data, and the reference where it is computed up front.
    pub generate_seconds: f64,
    pub check_seconds: f64,
    /// Set if this was the first trial of a new worker.
    pub start_seconds: Option<f64>,
    pub was_guarded: bool,
    /// Without repeats.
    pub kernels: Vec<String>,
    /// Such as "f16 ran as f32".
    pub substitution: Option<String>,
    /// One for each call under each variant.
    pub attempts: Vec<Attempt>,
}

impl Default for Outcome {
    fn default() -> Self {
        Self {
            verdict: Verdict::Unsupported("there was nothing to run".into()),
            precisions: Precisions::default(),
            target_seconds: 0.0,
            generate_seconds: 0.0,
            check_seconds: 0.0,
            start_seconds: None,
            was_guarded: false,
            kernels: Vec::new(),
            substitution: None,
            attempts: Vec::new(),
        }
    }
}

impl Outcome {
    pub(super) fn add(&mut self, verdict: Verdict) {
        let so_far = std::mem::replace(&mut self.verdict, Verdict::Pass { weak: true });
        self.verdict = so_far.and(verdict);
    }

    pub(super) fn add_kernels(&mut self, kernels: &[String]) {
        for kernel in kernels {
            if !self.kernels.contains(kernel) {
                self.kernels.push(kernel.clone());
            }
        }
    }

    /// Of one trial under two variants.
    pub fn and(mut self, other: Self) -> Self {
        self.add(other.verdict);
        self.precisions.absorb(&other.precisions);
        self.target_seconds += other.target_seconds;
        self.generate_seconds += other.generate_seconds;
        self.check_seconds += other.check_seconds;
        self.start_seconds = self.start_seconds.or(other.start_seconds);
        self.was_guarded |= other.was_guarded;
        self.add_kernels(&other.kernels);
        self.substitution = self.substitution.or(other.substitution);
        self.attempts.extend(other.attempts);
        self
    }
}
