//! Printing that never panics: a closed terminal must not cost a night's results.

use crate::base::error::{Error, Result};
use std::io::Write;

/// For a command whose output is its whole point.
pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(text.as_bytes())
        .and_then(|()| out.flush())
        .map_err(Error::printing)
}

/// A line on standard output, for a command whose results are in files or its status.
pub fn say(line: &str) {
    _ = print(&format!("{line}\n"));
}

/// A line on standard error.
pub fn note(line: &str) {
    _ = writeln!(std::io::stderr(), "{line}");
}

pub fn warn(message: &str) {
    note(&format!("warning: {message}"));
}

/// How the user called us, so that a printed command can be pasted.
pub fn program_name() -> String {
    let typed = std::env::args_os()
        .next()
        .map_or("convfuzz".into(), |name| {
            name.to_string_lossy().into_owned()
        });
    if typed.contains('/') {
        program_path()
    } else {
        typed
    }
}

pub fn program_path() -> String {
    std::env::current_exe().map_or("convfuzz".into(), |path| {
        path.to_string_lossy().into_owned()
    })
}
