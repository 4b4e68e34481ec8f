//! What the guard-page allocator adds to the log of a process that crashes.

use crate::base::text;
use cpp_demangle::{DemangleOptions, Symbol};
use serde::{Deserialize, Serialize};

const ACCESS_MARK: &str = "convfuzz guard: ";
const STACK_MARK: &str = "\nconvfuzz stack:\n";
const MAX_FRAMES: usize = 16;

/// The end of a heap block that has the guard page.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    After,
    Before,
}

pub(super) struct CrashLog<'a> {
    /// What the target itself printed.
    pub output: &'a str,
    /// The stray access that a guard caught, in words.
    pub access: Option<&'a str>,
    /// Innermost first.
    pub stack: Vec<String>,
}

impl<'a> CrashLog<'a> {
    pub fn read(log: &'a str) -> Self {
        let (output, frames) = log.rsplit_once(STACK_MARK).unwrap_or((log, ""));
        let frames: Vec<&str> = frames.lines().collect();
        // The allocator's own frames, and those of `abort`, say nothing of the cause.
        let is_noise = |line: &&str| line.starts_with("/proc/") || line.contains("(abort+");
        let start = frames.iter().rposition(is_noise).map_or(0, |last| last + 1);
        let mut lines = output.lines().rev();
        Self {
            output,
            access: lines.find_map(|line| line.strip_prefix(ACCESS_MARK)),
            stack: frames[start..]
                .iter()
                .filter_map(|line| frame(line))
                .take(MAX_FRAMES)
                .collect(),
        }
    }
}

/// From glibc's `PATH(SYMBOL+OFFSET)[ADDRESS]`. `None` for any other line.
fn frame(line: &str) -> Option<String> {
    let (place, _) = line.strip_suffix(']')?.rsplit_once("[0x")?;
    let Some((path, symbol)) = place.trim_end().rsplit_once('(') else {
        return Some("generated code".into());
    };
    let file = path.rsplit('/').next().unwrap_or(path);
    let (name, offset) = symbol.trim_end_matches(')').split_once('+')?;
    let frame = if name.is_empty() {
        format!("{file}+{offset}")
    } else {
        format!("{} in {file}", text::excerpt(&demangled(name), 200))
    };
    Some(text::printable(&frame))
}

fn demangled(name: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    if name.starts_with("_Z")
        && let Ok(symbol) = Symbol::new(name)
        && let Ok(demangled) = symbol.demangle_with_options(&options)
    {
        return demangled;
    }
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_splits_into_output_access_and_frames() {
        let log = CrashLog::read(
            "hello\nconvfuzz guard: a write at offset 8, past a block of 8 bytes\n\nconvfuzz stack:\n\
             /proc/7/fd/3(free+0x1)[0x7f02]\n[0x7f01]\n/lib/a.so(_ZN4dnnl4packEi+0x1c)[0x7f03]\n\
             /lib/a.so(+0x99) [0x7f04]\nSegmentation fault\n",
        );
        assert!(log.output.starts_with("hello") && !log.output.contains("a.so"));
        assert_eq!(
            log.access,
            Some("a write at offset 8, past a block of 8 bytes")
        );
        assert_eq!(
            log.stack,
            ["generated code", "dnnl::pack in a.so", "a.so+0x99"]
        );
    }
}
