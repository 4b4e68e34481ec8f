//! Runs cases on an implementation, mostly in another process, and says what happened.

mod adapters;
mod batch;
mod binary;
mod channel;
mod conceal;
pub mod cpu;
pub mod guard;
mod in_process;
mod lane;
mod log;
mod memory;
mod outcome;
mod process;
mod protocol;
pub mod releases;
mod scratch;
mod serve;
mod shared;
mod sources;
mod spec;
mod stall;
mod sticky;
mod survey;
mod template;
mod tested;
mod tester;
#[cfg(test)]
mod tests;
mod time_limit;
pub mod trust;
mod variant;
mod worker;

pub use crate::oracle::Reply;
pub use adapters::{DEFAULT_PYTHON, Entry, LIBRARIES, Library, Terms, library};
pub use binary::{BinaryOptions, Constraints};
pub use guard::{Guard, GuardPages};
pub use in_process::InProcess;
pub use log::LOG_LIMIT_FOR_RULES;
pub use outcome::Outcome;
pub use process::{Launch, Process, Streams};
pub use protocol::{Identity, encode_request};
pub use scratch::Scratch;
pub use serve::{Refusal, options_from_environment, refuse_to_start, serve};
pub use sources::Sources;
pub use spec::{Program, TargetSpec};
pub use survey::Absence;
pub use tested::{Attempt, Counts, Loss, Tested};
pub use tester::Tester;
pub use time_limit::TimeLimit;
pub use variant::{Variant, Variation};

use crate::base::error::Result;
use crate::case::Case;
use crate::case::tags::Tag;
use crate::oracle::{Call, Observation, Oracle};
use lane::Lane;
use std::time::{Duration, Instant};

/// How to make a call.
#[derive(Clone, Copy)]
pub struct Manner {
    pub timeout: Duration,
    /// When the campaign stops waiting, whatever the timeout.
    pub deadline: Option<Instant>,
    /// It applies where the target has guard pages.
    pub guard: Option<Guard>,
}

/// An implementation under test. It only observes: a `Tester` has the oracle judge what it saw.
pub trait Target {
    fn identity(&self) -> &Identity;

    /// The cases of each call that a trial takes. By default, one pass of one case.
    fn calls(&self, trial: &[Case]) -> Vec<Vec<Case>> {
        let mut calls = Vec::new();
        for whole in trial {
            for &pass in whole.passes() {
                let mut case = whole.in_pass(pass);
                // These are requests to a PopLibs binary, and no part of the convolution.
                if whole.all_passes {
                    case.plan = None;
                    if !self.identity().supports.declares(Tag::Partials) {
                        case.partials = None;
                    }
                }
                calls.push(vec![case]);
            }
        }
        calls
    }

    /// Why the case cannot be put to this target, if it cannot.
    fn obstacle(&self, case: &Case) -> Option<String> {
        let lack = self.identity().supports.lacks(case)?;
        Some(format!("the target does not declare {lack}"))
    }

    /// Makes the call, or finishes it if it is the oldest one that was sent ahead.
    fn observe(&mut self, call: &Call, manner: Manner) -> Result<Observation>;

    /// The process behind a target that keeps one alive across calls.
    fn session(&mut self) -> Option<&mut dyn Session> {
        None
    }

    /// Whether one call can affect the next.
    fn has_memory(&self) -> bool;
}

/// A process that stays alive across calls, and may start on one while earlier ones are judged.
pub trait Session {
    /// How many calls are worth sending ahead.
    fn depth(&self) -> usize;

    /// The calls that were sent and not yet observed. It falls to zero when the process is lost.
    fn unanswered(&self) -> usize;

    fn has_room(&self) -> bool;

    fn send_ahead(&mut self, call: &Call, manner: Manner) -> Result<()>;

    /// The most calls that it can run as one.
    fn most_together(&self) -> usize;

    fn send_together(&mut self, calls: &[&Call], manner: Manner) -> Result<()>;

    /// Ends the process, so that the next call meets a new one.
    fn reset(&mut self);

    /// Whether it has grown so much that it should be replaced.
    fn is_bloated(&mut self) -> bool;

    /// How long the process took to start, the first time that this is asked of each process.
    fn take_start_seconds(&mut self) -> Option<f64>;
}

pub fn open(spec: &TargetSpec, scratch: &Scratch) -> Result<Tester<'static>> {
    let (own_spec, scratch) = (spec.clone(), scratch.clone());
    Tester::with_variants(spec, move |variant| {
        open_lane(&variant.applied_to(&own_spec).with_secrets()?, &scratch)
    })
}

fn open_lane(spec: &TargetSpec, scratch: &Scratch) -> Result<Lane<'static>> {
    spec.check_cpu()?;
    let oracle = Oracle {
        expectations: spec.expectations()?,
        artifacts: scratch.directory()?,
    };
    let target: Box<dyn Target> = match &spec.program {
        Program::Binary { path, options } => Box::new(binary::Binary::open(
            spec,
            path,
            options,
            scratch,
            &oracle.artifacts,
        )?),
        _ => Box::new(worker::Worker::open(spec, scratch, &oracle.artifacts)?),
    };
    let mut lane = Lane::new(target, oracle);
    lane.unproven_cpu = spec.cpu().map(Into::into);
    Ok(lane)
}
