//! Runs cases on an implementation in another process, and says what happened.

mod adapters;
mod binary;
mod channel;
pub mod heap;
mod log;
mod outcome;
mod process;
mod protocol;
mod sandbox;
mod serve;
mod shared;
mod spec;
mod worker;

pub use adapters::{DEFAULT_PYTHON, LIBRARIES, library};
pub use binary::{BinaryOptions, Constraints};
pub use log::LOG_LIMIT_FOR_RULES;
pub use outcome::{Failure, Kind, Outcome, Verdict, judge};
pub use process::{Ended, Launch, Process, Streams};
pub use protocol::{Identity, encode_request};
pub use sandbox::Sandbox;
pub use serve::{
    Kernel, Refusal, Reply, call_guarded, options_from_environment, refuse_to_start, serve,
};
pub use spec::{Program, TargetSpec};

use crate::base::error::Result;
use crate::case::Case;
use std::time::Duration;

/// An implementation under test. A trial is a list of cases to run in order in one process.
pub trait Target {
    fn identity(&self) -> &Identity;

    /// Runs a trial now. If announced ones have started, the process is reset first.
    fn run(&mut self, cases: &[Case]) -> Result<Outcome>;

    /// As `run`, but in a fork of the process where the target can, which spares a slow restart.
    fn run_expecting_crash(&mut self, case: &Case) -> Result<Outcome> {
        self.run(std::slice::from_ref(case))
    }

    /// How many trials are worth announcing.
    fn depth(&self) -> usize {
        1
    }

    /// Says that a trial is coming, so that it may start while earlier ones are checked.
    fn announce(&mut self, _cases: &[Case]) {}

    /// Finishes the oldest announced trial, which has these cases.
    fn collect(&mut self, cases: &[Case]) -> Result<Outcome> {
        self.run(cases)
    }

    /// Ends the process, so that the next case meets a fresh one. Announced trials start again.
    fn reset(&mut self) {}

    fn set_timeout(&mut self, timeout: Duration);

    /// Whether one trial can affect the next.
    fn has_memory(&self) -> bool;
}

pub fn open(spec: &TargetSpec, sandbox: &Sandbox) -> Result<Box<dyn Target + Send>> {
    Ok(match &spec.program {
        Program::Binary { path, options } => {
            Box::new(binary::Binary::open(spec, path, options, sandbox)?)
        }
        _ => Box::new(worker::Worker::open(spec, sandbox)?),
    })
}
