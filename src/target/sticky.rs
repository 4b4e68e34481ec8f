//! Learns which errors leave a process unable to do anything more, as CUDA's do.

use std::collections::HashMap;

/// Where every case fails, restarts tell nothing. After this many they become ever rarer.
const EAGER_RESTARTS: u32 = 4;

enum Knowledge {
    /// With the number of times that another error came straight after it.
    Open(u32),
    /// A call has worked after it.
    Harmless,
    Sticky,
}

/// Errors are known by their fingerprints.
#[derive(Default)]
pub struct StickyErrors {
    errors: HashMap<String, Knowledge>,
    /// The first of the errors that the current process has raised in a row.
    unresolved: Option<String>,
}

impl StickyErrors {
    pub fn process_replaced(&mut self) {
        self.unresolved = None;
    }

    pub fn call_worked(&mut self) {
        if let Some(error) = self.unresolved.take() {
            self.errors.insert(error, Knowledge::Harmless);
        }
    }

    /// Notes an error. Returns whether it is known to need a new process.
    pub fn raised(&mut self, error: &str) -> bool {
        match self.errors.get(error) {
            Some(Knowledge::Sticky) => return true,
            Some(Knowledge::Harmless) => {}
            Some(Knowledge::Open(_)) | None => {
                _ = self.unresolved.get_or_insert_with(|| error.into())
            }
        }
        false
    }

    /// For an error that has just come: an earlier one that may be its cause, if a restart is worth
    /// the cost of finding out.
    pub fn suspect(&mut self) -> Option<String> {
        let error = self.unresolved.clone()?;
        let Knowledge::Open(count) = self
            .errors
            .entry(error.clone())
            .or_insert(Knowledge::Open(0))
        else {
            return None;
        };
        *count += 1;
        (*count <= EAGER_RESTARTS || count.is_power_of_two()).then_some(error)
    }

    pub fn mark_sticky(&mut self, error: String) {
        self.errors.insert(error, Knowledge::Sticky);
    }
}
