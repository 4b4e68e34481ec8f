//! A finding's directory: its cases, a bug report, and a script that needs only the library.

mod python;
mod readme;
mod shell;

use super::Finding;
use crate::base::error::{Error, Result};
use crate::base::machine::Machine;
use crate::base::text;
use crate::format::native;
use crate::oracle::Test;
use crate::target::{Identity, Kind, Program, TargetSpec};
use serde::{Deserialize, Serialize};
use std::path::Path;

const FINDING_VERSION: u32 = 1;
/// A case that could not be shrunk below this is left to `convfuzz replay`.
const MAX_STANDALONE_BYTES: u64 = 16 << 20;
/// Enough to see a failure that comes one time in ten.
pub const RUNS_IF_FLAKY: u32 = 50;

/// Where a finding was made.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub target: TargetSpec,
    pub identity: Identity,
    pub machine: Machine,
    /// The path of convfuzz itself, which is the program behind the built-in targets.
    pub program: String,
}

/// `finding.json`
#[derive(Serialize, Deserialize)]
pub struct Stored {
    version: u32,
    pub setting: Setting,
    pub finding: Finding,
}

impl Stored {
    pub fn read(directory: &Path) -> Result<Self> {
        let path = directory.join("finding.json");
        let stored: Self = text::parse_versioned(&text::read_document(&path)?, FINDING_VERSION)
            .map_err(|cause| Error::reading(&path, cause))?;
        Ok(stored)
    }
}

pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl File {
    fn new(name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            name: name.into(),
            bytes: bytes.into(),
        }
    }
}

/// The script first, then any data that it reads.
pub fn reproducer(finding: &Finding, setting: &Setting) -> Vec<File> {
    let cases = &finding.failure.cases;
    let bytes = cases
        .iter()
        .map(|case| case.bytes())
        .fold(0, u64::saturating_add);
    let tests = || {
        cases
            .iter()
            .map(|case| Test::new(case, &setting.identity.supports))
            .collect::<Vec<_>>()
    };
    let runs = if finding.is_flaky() { RUNS_IF_FLAKY } else { 1 };
    // Whether a stray write crashes depends on the heap, so the call is repeated within one process.
    let calls = match finding.failure.kind {
        Kind::Crash => (MAX_STANDALONE_BYTES / bytes).clamp(1, RUNS_IF_FLAKY.into()) as u32,
        _ => 1,
    };
    let for_worker =
        |command: &str| shell::for_worker(finding, setting, command, &tests(), runs, calls);
    match &setting.target.program {
        // Only convfuzz can evaluate its rules.
        _ if finding.failure.kind == Kind::Expectation => shell::through_replay(finding, setting),
        Program::Binary { path, options } => {
            shell::for_binary(finding, setting, path, options, runs)
        }
        _ if bytes > MAX_STANDALONE_BYTES => shell::through_replay(finding, setting),
        Program::Library { .. } | Program::Adapter { .. } => {
            python::script(finding, setting, &tests(), runs.max(calls))
        }
        Program::Builtin => for_worker(&crate::base::shell::join(&[&setting.program, "worker"])),
        Program::Worker { command } => for_worker(command),
    }
}

/// Every file of the directory. `rerun` is the command that finds the failure from its seed.
pub fn files(finding: &Finding, setting: &Setting, rerun: Option<&str>) -> Vec<File> {
    let stored = Stored {
        version: FINDING_VERSION,
        setting: setting.clone(),
        finding: finding.clone(),
    };
    let mut files = reproducer(finding, setting);
    files.extend([
        File::new(
            "README.md",
            readme::render(finding, setting, &files[0].name, rerun),
        ),
        File::new("case.json", native::case_file(&finding.failure.cases)),
        File::new("original.json", native::case_file(&finding.original)),
        File::new("log.txt", finding.failure.log.as_str()),
        File::new("finding.json", format!("{:#}\n", serde_json::json!(stored))),
    ]);
    files
}

/// What went wrong, as comment lines. A target's text cannot leave the comment.
fn header(finding: &Finding, setting: &Setting) -> String {
    let Identity { name, version, .. } = &setting.identity;
    let text = format!(
        "{} in {name} {version}: {}\n{}",
        finding.failure.kind.name(),
        finding.failure.case(),
        text::excerpt(&finding.failure.message, 300)
    );
    // The first line is ours, because Python reads an encoding from a comment on the second.
    let lines = "Exits non-zero while the bug is there. Written by convfuzz."
        .lines()
        .map(str::to_owned);
    lines
        .chain(
            text::printable(&text)
                .lines()
                .map(|line| format!("| {line}")),
        )
        .map(|line| format!("# {line}\n"))
        .collect()
}
