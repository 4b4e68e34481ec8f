//! What a target is asked to do, and what it was seen to do. Neither holds an opinion.

use super::{Compared, Side, Test};
use crate::base::ended::Ended;
use crate::case::{Case, Extra, Supports, Tensor};
use serde::{Deserialize, Serialize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// One request to a target: one case, or the convolutions that a binary runs together.
pub struct Call {
    pub cases: Vec<Case>,
    pub(super) promises: Arc<Supports>,
    test: OnceLock<Test>,
}

impl Call {
    pub fn new(cases: Vec<Case>, promises: Arc<Supports>) -> Self {
        Self {
            cases,
            promises,
            test: OnceLock::new(),
        }
    }

    /// The case with its data. It is made on first use, since a binary makes its own.
    pub fn test(&self) -> &Test {
        self.test
            .get_or_init(|| Test::new(&self.cases[0], &self.promises))
    }
}

/// What the implementation made of one output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Returned {
    pub name: String,
    pub shape: Vec<usize>,
    /// In the implementation's own words, if it says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    /// The values of all the outputs.
    pub result: Tensor,
    /// Empty unless the target describes them.
    pub outputs: Vec<Returned>,
    /// The inputs and margins that were written to.
    pub damaged: Vec<String>,
    /// The size of a payload that was left unread because it does not fit the shape.
    pub unfitting_bytes: Option<usize>,
    pub extras: Vec<(Extra, Reply)>,
}

impl From<Tensor> for Reply {
    fn from(result: Tensor) -> Self {
        Self {
            result,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Returned(Reply),
    /// The worker held it against a reference module. The result is empty unless that is one convolution.
    Compared(Box<Compared>, Tensor),
    /// A self-checking binary ended with this status. Its verdict is in the status and the log.
    Checked {
        status: i32,
    },
    /// It says that this is one of its documented limits.
    Declined(String),
    /// It reported an error, or panicked.
    Raised(String),
    /// A shipped adapter's own code raised this, so it says nothing of the library.
    AdapterFailed(String),
    /// It was stopped as its memory passed this many bytes.
    Outgrew(u64),
    /// `process` is "the worker" or "the binary".
    Died {
        process: &'static str,
        how: Ended,
    },
    TimedOut {
        process: &'static str,
        limit: Duration,
    },
    /// It broke the protocol, in the way described.
    Garbled(String),
}

#[derive(Debug, Clone)]
pub struct Observation {
    pub ending: Ending,
    pub log: String,
    /// Whether the middle of the log was left out.
    pub is_log_cut: bool,
    /// Inside the implementation, if it says.
    pub seconds: Option<f64>,
    /// A sign that the machine, and not the target, caused a timeout or a kill.
    pub machine_trouble: Option<String>,
    /// The side of each block that had a guard page.
    pub guarded_side: Option<Side>,
    /// The library's names for what ran, if it says.
    pub kernels: Vec<String>,
    /// The type that it computed in, if that was not the case's.
    pub computed_in: Option<String>,
    /// Whether what it raised is its way to say that this build has no such kernel.
    pub tells_of_absence: bool,
}

impl Observation {
    pub fn new(ending: Ending) -> Self {
        Self {
            ending,
            log: String::new(),
            is_log_cut: false,
            seconds: None,
            machine_trouble: None,
            guarded_side: None,
            kernels: Vec::new(),
            computed_in: None,
            tells_of_absence: false,
        }
    }

    pub fn result(&self) -> Option<&Tensor> {
        match &self.ending {
            Ending::Returned(reply) => Some(&reply.result),
            _ => None,
        }
    }
}
