//! A finding's directory: its cases, a bug report, and a script that needs only the library.

mod python;
mod readme;
mod shell;
mod title;

pub use title::of as title;

use super::Finding;
use crate::base::error::{Error, Result};
use crate::base::machine::Machine;
use crate::base::text;
use crate::format::native;
use crate::oracle::{FailureKind, Symptom, Test};
use crate::target::{Identity, Program, TargetSpec, Variant};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::Instant;

const FINDING_VERSION: u32 = 3;
/// A case that could not be shrunk below this is left to `convfuzz replay`.
const MAX_STANDALONE_BYTES: u64 = 16 << 20;
/// `repro.py` reads large tensors from files.
const MAX_BYTES_BESIDE_PYTHON: u64 = 256 << 20;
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

impl Setting {
    /// With the first variant under which the finding fails.
    fn where_it_fails(&self, finding: &Finding) -> Self {
        let varied = Variant::all(&self.target.variations);
        let mut variants = varied.iter().chain(&self.identity.variants);
        let failing = variants.find(|it| finding.failure.fails_under.contains(&it.label()));
        Self {
            target: failing.map_or_else(|| self.target.clone(), |it| it.applied_to(&self.target)),
            ..self.clone()
        }
    }

    fn target_name(&self) -> String {
        let Identity { name, version, .. } = &self.identity;
        format!("{name} {version}").trim().into()
    }
}

/// `finding.json`
#[derive(Serialize, Deserialize)]
pub struct Stored {
    version: u32,
    pub setting: Setting,
    pub finding: Finding,
    /// What `repro.py` said was wrong when it was tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    script_output: Option<String>,
    /// Why `repro.py` was not kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    script_problem: Option<String>,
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

    /// `repro.py` in a directory, then the files that it reads. Empty if there is none.
    fn of_python_script(directory: &Path) -> Vec<Self> {
        let mut files = Vec::new();
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
            // Release 0.1.0 kept large tensors as `.f32`.
            let is_wanted =
                name == "repro.py" || name.starts_with("repro_") || name.ends_with(".f32");
            if is_file
                && is_wanted
                && let Ok(bytes) = std::fs::read(entry.path())
            {
                files.push(Self { name, bytes });
            }
        }
        files.sort_by_key(|file| (file.name != "repro.py", file.name.clone()));
        if files.first().is_some_and(|file| file.name != "repro.py") {
            files.clear();
        }
        files
    }
}

struct Script {
    /// The script first, then any data that it reads.
    files: Vec<File>,
    output: Option<String>,
    problem: Option<String>,
}

impl From<Vec<File>> for Script {
    fn from(files: Vec<File>) -> Self {
        Self {
            files,
            output: None,
            problem: None,
        }
    }
}

/// Where a `repro.py` may come from. Making one runs the target.
#[derive(Clone, Copy)]
pub struct ScriptSources<'a> {
    /// Directories in which this finding may have been written before.
    pub earlier: &'a [PathBuf],
    pub may_run_target: bool,
    /// When to give up on that.
    pub deadline: Option<Instant>,
}

fn changes_an_input(finding: &Finding) -> bool {
    finding.failure.symptom == Symptom::WroteOutsideResult
}

fn has_wrong_type(finding: &Finding) -> bool {
    finding.failure.symptom == Symptom::WrongType
}

fn has_wrong_part(finding: &Finding) -> bool {
    let failure = &finding.failure;
    failure.kind() == FailureKind::WrongShape && failure.case().outputs().len() > 1
}

fn instead_of_python(finding: &Finding, setting: &Setting, problem: Option<String>) -> Script {
    Script {
        problem,
        ..shell::through_replay(finding, setting).into()
    }
}

/// The outcome of an earlier try at the same script.
fn earlier_python(finding: &Finding, setting: &Setting, directory: &Path) -> Option<Script> {
    let stored = Stored::read(directory).ok()?;
    let is_same = stored.finding.failure.cases == finding.failure.cases
        && title::of(&stored.finding, &stored.setting) == title::of(finding, setting);
    if !is_same {
        return None;
    }
    if stored.script_problem.is_some() {
        return Some(instead_of_python(finding, setting, stored.script_problem));
    }
    let files = File::of_python_script(directory);
    (!files.is_empty()).then_some(Script {
        files,
        output: stored.script_output,
        problem: None,
    })
}

fn tests(finding: &Finding, setting: &Setting) -> Vec<Test> {
    let cases = finding.failure.cases.iter();
    cases
        .map(|case| Test::new(case, &setting.identity.supports))
        .collect()
}

fn in_python(finding: &Finding, setting: &Setting, sources: ScriptSources, runs: u32) -> Script {
    for directory in sources.earlier {
        if let Some(script) = earlier_python(finding, setting, directory) {
            return script;
        }
    }
    if !sources.may_run_target {
        return instead_of_python(finding, setting, None);
    }
    let tests = tests(finding, setting);
    match python::script(finding, setting, &tests, runs, sources.deadline) {
        Ok(script) => script,
        // With no problem on record, a resumed run tries again.
        Err(Error::Interrupted | Error::OutOfTime) => instead_of_python(finding, setting, None),
        Err(problem) => instead_of_python(finding, setting, Some(problem.to_string())),
    }
}

fn reproducer(finding: &Finding, setting: &Setting, sources: ScriptSources) -> Script {
    let cases = &finding.failure.cases;
    let bytes = cases
        .iter()
        .map(|case| case.bytes())
        .fold(0, u64::saturating_add);
    let runs = if finding.is_flaky() { RUNS_IF_FLAKY } else { 1 };
    // Whether a stray write crashes depends on the heap, so the call is repeated within one process.
    let calls = match finding.failure.kind() {
        FailureKind::Crash if !finding.failure.is_stray_access() => {
            (MAX_STANDALONE_BYTES / bytes).clamp(1, RUNS_IF_FLAKY.into()) as u32
        }
        _ => 1,
    };
    let for_worker = |command: &str| {
        let tests = tests(finding, setting);
        shell::for_worker(finding, setting, command, &tests, runs, calls)
    };
    let files = match &setting.target.program {
        // Only convfuzz can evaluate its rules, or put a user's cases in one model.
        program
            if finding.failure.kind() == FailureKind::Expectation
                || (finding.failure.is_in_a_batch()
                    && !matches!(program, Program::Library { .. })) =>
        {
            shell::through_replay(finding, setting)
        }
        // Only `repro.py` takes along the library that hides instruction sets.
        Program::Builtin | Program::Worker { .. } | Program::Binary { .. }
            if setting.target.cpu().is_some() =>
        {
            shell::through_replay(finding, setting)
        }
        Program::Binary { path, options } if !finding.failure.is_stray_access() => {
            shell::for_binary(finding, setting, path, options, runs)
        }
        Program::Library { .. } | Program::Adapter { .. } | Program::Kernel { .. }
            if bytes <= MAX_BYTES_BESIDE_PYTHON =>
        {
            return in_python(finding, setting, sources, runs.max(calls));
        }
        _ if bytes > MAX_STANDALONE_BYTES => shell::through_replay(finding, setting),
        _ if finding.failure.is_stray_access() => shell::through_replay(finding, setting),
        // The shell script sees only the values and the shape of the whole result.
        _ if has_wrong_type(finding) || has_wrong_part(finding) => {
            shell::through_replay(finding, setting)
        }
        Program::Builtin => for_worker(&crate::base::shell::join(&[&setting.program, "worker"])),
        Program::Worker { command } => for_worker(command),
        _ => shell::through_replay(finding, setting),
    };
    files.into()
}

/// Every file of the directory, the script first. `rerun` is the command that finds the failure from its seed.
pub fn files(
    finding: &Finding,
    setting: &Setting,
    rerun: Option<&str>,
    sources: ScriptSources,
) -> Vec<File> {
    let script = reproducer(finding, &setting.where_it_fails(finding), sources);
    let page = readme::render(finding, setting, &script, rerun);
    let stored = Stored {
        version: FINDING_VERSION,
        setting: setting.clone(),
        finding: finding.clone(),
        script_output: script.output,
        script_problem: script.problem,
    };
    let mut files = script.files;
    files.extend([
        File::new("README.md", page),
        File::new("case.json", native::case_file(&finding.failure.cases)),
        File::new("original.json", native::case_file(&finding.original)),
        File::new("log.txt", finding.failure.log.as_str()),
        File::new("finding.json", format!("{:#}\n", serde_json::json!(stored))),
    ]);
    files
}
