//! A Rust function as a target. A crash or a hang takes the harness with it.

use super::serve::call_catching_panics;
use super::{Identity, Manner, Refusal, Reply, Target, TargetSpec, Tester};
use crate::base::error::Result;
use crate::case::{Case, Inputs, Supports};
use crate::oracle::{Call, Ending, Observation, Oracle};

pub struct InProcess<K> {
    identity: Identity,
    kernel: K,
}

impl<'a, K: FnMut(&Case, &Inputs) -> std::result::Result<Reply, Refusal> + 'a> InProcess<K> {
    pub fn tester(supports: Supports, kernel: K) -> Tester<'a> {
        let identity = Identity::new("kernel", "", supports);
        Tester::new(
            Box::new(Self { identity, kernel }),
            Oracle::default(),
            TargetSpec::DEFAULT_TIMEOUT,
        )
    }
}

impl<K: FnMut(&Case, &Inputs) -> std::result::Result<Reply, Refusal>> Target for InProcess<K> {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn observe(&mut self, call: &Call, _: Manner) -> Result<Observation> {
        let test = call.test();
        Ok(Observation::new(
            match call_catching_panics(&mut self.kernel, &test.case, test.inputs()) {
                Ok(reply) => Ending::Returned(reply),
                Err(Refusal::Unsupported(reason)) => Ending::Declined(reason),
                Err(Refusal::Error(message)) => Ending::Raised(message),
            },
        ))
    }

    fn has_memory(&self) -> bool {
        true
    }
}
