//! How a process ended.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    Exited(i32),
    Signalled(i32),
    TimedOut,
}

impl Ended {
    /// From an exit status, or minus a signal.
    pub fn from_status(status: i32) -> Self {
        match status {
            0.. => Self::Exited(status),
            _ => Self::Signalled(status.saturating_neg()),
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Exited(code) => format!("exited with status {code}"),
            Self::Signalled(signal) => match signal_hook::low_level::signal_name(signal) {
                Some(name) => format!("was killed by {name}"),
                None => format!("was killed by signal {signal}"),
            },
            Self::TimedOut => "timed out".into(),
        }
    }

    /// A wrapper script reports a signal as 128 plus its number.
    pub fn unwrapped(self) -> Self {
        match self {
            Self::Exited(code @ 129..=159) => Self::Signalled(code - 128),
            _ => self,
        }
    }
}
