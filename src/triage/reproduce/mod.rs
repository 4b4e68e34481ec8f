//! A finding's directory: its cases, a bug report, and a script that needs only the library.

mod python;
mod python_job;
mod readme;
mod shell;
mod title;

pub use title::of as title;

use super::Finding;
use crate::base::error::{Error, Result};
use crate::base::machine::Machine;
use crate::base::{parallel, text};
use crate::format::native;
use crate::oracle::{FailureKind, Symptom, Test};
use crate::target::{Identity, Program, Scratch, TargetSpec, Variant};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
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
    #[serde(flatten)]
    trial: ScriptTrial,
}

/// What came of trying `repro.py`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ScriptTrial {
    /// What it said was wrong.
    #[serde(rename = "script_output", skip_serializing_if = "Option::is_none")]
    output: Option<String>,
    /// Why it was not kept.
    #[serde(rename = "script_problem", skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    #[serde(rename = "script_untried", skip_serializing_if = "std::ops::Not::not")]
    is_untried: bool,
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

#[derive(Default)]
struct Script {
    /// The script first, then any data that it reads.
    files: Vec<File>,
    trial: ScriptTrial,
}

/// A finding whose directory is to be written.
pub struct Request<'a> {
    pub finding: &'a Finding,
    /// The command that finds the failure from its seed.
    pub rerun: Option<String>,
    /// Directories in which it may have been written before.
    pub earlier: Vec<PathBuf>,
}

/// Whether to make a `repro.py` that no earlier directory has. That runs the target.
#[derive(Clone, Copy, PartialEq)]
pub enum NewScripts {
    None,
    /// Each is written, and tried unless this deadline has passed.
    TriedUntil(Option<Instant>),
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
    let mut script = Script::default();
    (script.files, script.trial.problem) = (shell::through_replay(finding, setting), problem);
    script
}

/// The outcome of an earlier try at the same script.
fn earlier_python(finding: &Finding, setting: &Setting, directory: &Path) -> Option<Script> {
    let stored = Stored::read(directory).ok()?;
    let is_same = stored.finding.failure.cases == finding.failure.cases
        && title::of(&stored.finding, &stored.setting) == title::of(finding, setting);
    if !is_same {
        return None;
    }
    if stored.trial.problem.is_some() {
        return Some(instead_of_python(finding, setting, stored.trial.problem));
    }
    let (files, trial) = (File::of_python_script(directory), stored.trial);
    (!files.is_empty()).then_some(Script { files, trial })
}

fn tests(finding: &Finding, setting: &Setting) -> Vec<Test> {
    let cases = finding.failure.cases.iter();
    cases
        .map(|case| Test::new(case, &setting.identity.supports))
        .collect()
}

fn bytes(finding: &Finding) -> u64 {
    let cases = finding.failure.cases.iter();
    cases.map(|case| case.bytes()).fold(0, u64::saturating_add)
}

fn runs(finding: &Finding) -> u32 {
    if finding.is_flaky() { RUNS_IF_FLAKY } else { 1 }
}

/// Whether a stray write crashes depends on the heap, so the call is repeated within one process.
fn calls(finding: &Finding) -> u32 {
    match finding.failure.kind() {
        FailureKind::Crash if !finding.failure.is_stray_access() => {
            (MAX_STANDALONE_BYTES / bytes(finding)).clamp(1, RUNS_IF_FLAKY.into()) as u32
        }
        _ => 1,
    }
}

/// `None` where the script is to be in Python.
fn shell_script(finding: &Finding, setting: &Setting) -> Option<Vec<File>> {
    let (bytes, runs) = (bytes(finding), runs(finding));
    let for_worker = |command: &str| {
        let tests = tests(finding, setting);
        shell::for_worker(finding, setting, command, &tests, runs, calls(finding))
    };
    Some(match &setting.target.program {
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
            return None;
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
    })
}

/// `None` if a `repro.py` is yet to be made.
fn ready_script(request: &Request, setting: &Setting, new: NewScripts) -> Option<Script> {
    let (finding, trial) = (request.finding, ScriptTrial::default());
    if let Some(files) = shell_script(finding, setting) {
        return Some(Script { files, trial });
    }
    let directories = request.earlier.iter();
    let mut earlier = directories.filter_map(|it| earlier_python(finding, setting, it));
    match new {
        NewScripts::None => earlier
            .next()
            .or_else(|| Some(instead_of_python(finding, setting, None))),
        NewScripts::TriedUntil(_) => earlier.find(|script| !script.trial.is_untried),
    }
}

/// `setting` is where all the findings fail.
fn python_scripts(findings: &[&Finding], setting: &Setting, until: Option<Instant>) -> Vec<Script> {
    let made = Scratch::new().and_then(|scratch| {
        let drafts = python::draft(findings, setting, &scratch)?;
        Ok(parallel::map(&drafts, |it| {
            it.finish(setting, until, &scratch)
        }))
    });
    let made = made.unwrap_or_else(|error| findings.iter().map(|_| Err(error.clone())).collect());
    let or_replay = |(script, finding): (Result<Script>, &&Finding)| match script {
        Ok(script) => script,
        // With no problem on record, a resumed run tries again.
        Err(Error::Interrupted) => instead_of_python(finding, setting, None),
        Err(problem) => instead_of_python(finding, setting, Some(problem.to_string())),
    };
    made.into_iter().zip(findings).map(or_replay).collect()
}

/// For each request, every file of its directory, the script first.
pub fn files(requests: &[Request], setting: &Setting, new: NewScripts) -> Vec<Vec<File>> {
    let mut scripts = BTreeMap::new();
    let mut lacking: Vec<(Setting, Vec<usize>)> = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        let failing = setting.where_it_fails(request.finding);
        if let Some(script) = ready_script(request, &failing, new) {
            scripts.insert(index, script);
        } else if let Some((_, indices)) = lacking.iter_mut().find(|it| it.0 == failing) {
            indices.push(index);
        } else {
            lacking.push((failing, vec![index]));
        }
    }
    if let NewScripts::TriedUntil(deadline) = new {
        let made = parallel::map(&lacking, |(failing, indices)| {
            let findings = Vec::from_iter(indices.iter().map(|&it| requests[it].finding));
            python_scripts(&findings, failing, deadline)
        });
        let indices = lacking.iter().flat_map(|(_, indices)| indices).copied();
        scripts.extend(indices.zip(made.into_iter().flatten()));
    }
    let pairs = requests.iter().zip(scripts.into_values());
    pairs
        .map(|(request, script)| with_records(request, setting, script))
        .collect()
}

fn with_records(request: &Request, setting: &Setting, script: Script) -> Vec<File> {
    let finding = request.finding;
    let page = readme::render(finding, setting, &script, request.rerun.as_deref());
    let stored = Stored {
        version: FINDING_VERSION,
        setting: setting.clone(),
        finding: finding.clone(),
        trial: script.trial,
    };
    let mut files = script.files;
    files.extend([
        File::new("README.md", page),
        File::new("case.json", native::case_file(&finding.failure.cases)),
        File::new("original.json", native::case_file(&finding.original)),
        File::new("log.txt", finding.failure.log.as_str()),
        File::new("finding.json", format!("{:#}\n", serde_json::json!(stored))),
    ]);
    for (index, joined) in finding.joined.iter().enumerate() {
        let cases = native::case_file(&joined.failure.cases);
        files.push(File::new(&joined_case_name(index), cases));
    }
    files
}

/// The file with the case of a finding that was joined to this one.
pub fn joined_case_name(index: usize) -> String {
    format!("case-{}.json", index + 2)
}
