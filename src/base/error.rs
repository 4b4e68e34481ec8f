//! Faults of the harness. What a target does wrong is a verdict, never an `Error`.

use std::fmt;
use std::path::Path;

/// Why a command could not do its job. Each variant has its own exit status.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    /// Bad usage or input.
    Input(String),
    /// The target cannot start, or results cannot be written.
    Environment(String),
    Interrupted,
    /// The time limit of a campaign cut a call short.
    OutOfTime,
    /// Whoever read our standard output has gone, as in `gen | head`.
    ClosedPipe,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn reading(path: &Path, cause: impl fmt::Display) -> Self {
        Self::Input(format!("cannot read {}: {cause}", path.display()))
    }

    pub fn writing(path: &Path, cause: impl fmt::Display) -> Self {
        Self::Environment(format!("cannot write {}: {cause}", path.display()))
    }

    pub fn printing(cause: std::io::Error) -> Self {
        match cause.kind() {
            std::io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::writing(Path::new("standard output"), cause),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(message) | Self::Environment(message) => f.write_str(message),
            Self::Interrupted => f.write_str("interrupted"),
            Self::OutOfTime => f.write_str("the time was up"),
            Self::ClosedPipe => f.write_str("standard output was closed"),
        }
    }
}

impl std::error::Error for Error {}

/// Returns an `Error::Input` with a formatted message.
macro_rules! reject {
    ($($message:tt)*) => {
        return Err($crate::base::error::Error::Input(format!($($message)*)))
    };
}
pub(crate) use reject;

/// Refuses a stored file from a later release.
pub fn check_version(found: u32, newest: u32) -> std::result::Result<(), String> {
    if (1..=newest).contains(&found) {
        return Ok(());
    }
    Err(format!(
        "it has format version {found}, and this convfuzz reads versions 1 to {newest}"
    ))
}
