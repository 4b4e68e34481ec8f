//! What the benchmarks share.

use serde_json::Value;
use std::path::Path;

pub const CONVFUZZ: &str = env!("CARGO_BIN_EXE_convfuzz");

/// The arguments after `--`, without the flag that cargo adds.
pub fn arguments() -> Vec<String> {
    std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect()
}

/// `convfuzz run` with these flags, which are split at spaces.
pub fn campaign(flags: &str, out: &Path) -> duct::Expression {
    let arguments = ["run", "--out", out.to_str().expect("a UTF-8 path")]
        .into_iter()
        .chain(flags.split(' '));
    duct::cmd(CONVFUZZ, arguments)
        .stdout_null()
        .stderr_null()
        .unchecked()
}

pub fn summary(out: &Path) -> Value {
    serde_json::from_slice(
        &std::fs::read(out.join("summary.json")).expect("the run wrote a summary"),
    )
    .expect("JSON")
}

/// A number from `/proc/PID/status`, such as `VmHWM` in kB. Linux only.
#[allow(dead_code, reason = "not every benchmark watches memory")]
pub fn process_status(id: u32, key: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    status.lines().find_map(|line| {
        line.strip_prefix(key)?
            .split_whitespace()
            .nth(1)?
            .parse()
            .ok()
    })
}

/// The names of those that can be planted.
#[allow(dead_code, reason = "not every benchmark plants them")]
pub fn faults() -> Vec<String> {
    let listing = duct::cmd!(CONVFUZZ, "layer", "--fault", "list").read();
    let listing = listing.expect("convfuzz starts");
    let names = listing.lines().filter_map(|line| line.split(' ').next());
    names.map(String::from).collect()
}
