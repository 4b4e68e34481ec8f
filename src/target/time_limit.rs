//! A timeout that is cut short when a deadline comes first.

use crate::base::error::{Error, Result};
use std::time::{Duration, Instant};

/// How long to wait for something that starts now.
pub struct TimeLimit {
    pub duration: Duration,
    /// Whether the deadline set it. Running over is then no fault of the target.
    pub is_cut: bool,
}

impl TimeLimit {
    /// Gives `Error::OutOfTime` if the deadline leaves no time at all.
    pub fn new(timeout: Duration, deadline: Option<Instant>) -> Result<Self> {
        if let Some(deadline) = deadline {
            let time_left = deadline.saturating_duration_since(Instant::now());
            if time_left < timeout {
                if time_left.is_zero() {
                    return Err(Error::OutOfTime);
                }
                return Ok(Self {
                    duration: time_left,
                    is_cut: true,
                });
            }
        }
        Ok(Self {
            duration: timeout,
            is_cut: false,
        })
    }
}
