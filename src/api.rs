//! The library's two entry points: fuzz a function in this process, or serve it as a worker.

use crate::base::error::{Error, Result as HarnessResult};
use crate::base::machine::Machine;
use crate::campaign::{Campaign, Options};
use crate::case::{Case, Inputs, Supports, Tensor};
use crate::report::Summary;
use crate::sample::{Selection, Space};
use crate::store::{self, Record, RunDirectory, Wanted};
use crate::target::{self, InProcess, Program, Refusal, Reply, TargetSpec, Tester};
use crate::triage::Finding;
use crate::triage::reproduce::Setting;
use std::fmt;
use std::ops::Range;

/// Why [`fuzz`] did not pass. It prints as a bug report.
#[non_exhaustive]
pub struct Report {
    /// The first seed that failed. `None` if nothing could be tested.
    pub seed: Option<u64>,
    /// The shrunk case.
    pub case: Option<Box<Case>>,
    text: String,
}

impl Report {
    fn of(finding: &Finding) -> Self {
        let failure = &finding.failure;
        let text = format!(
            "{} at seed {}: {}\n  {}\n  {}",
            failure.kind().name(),
            finding.seed,
            failure.case(),
            failure.message,
            finding.explanation()
        );
        Self {
            seed: Some(finding.seed),
            case: Some(Box::new(failure.case().clone())),
            text,
        }
    }

    fn untested(cause: impl fmt::Display) -> Self {
        Self {
            seed: None,
            case: None,
            text: format!("nothing was tested: {cause}"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The same as `Display`, since that is what `unwrap` and a failing test show.
impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Report {}

fn replying(
    mut kernel: impl FnMut(&Case, &Inputs) -> Result<Tensor, Refusal>,
) -> impl FnMut(&Case, &Inputs) -> Result<Reply, Refusal> {
    move |case, inputs| kernel(case, inputs).map(Reply::from)
}

/// Runs `kernel` on the `wide` cases of these seeds, in this process, and returns how many passed.
///
/// # Errors
///
/// The first failure, shrunk and explained, or that over 90% of the cases were unsupported. A panic
/// counts as a failure. A crash or a hang takes the caller with it; [`serve`] survives those.
pub fn fuzz(
    supports: &Supports,
    seeds: Range<u64>,
    kernel: impl FnMut(&Case, &Inputs) -> Result<Tensor, Refusal>,
) -> Result<u64, Report> {
    if seeds.is_empty() {
        return Err(Report::untested("there were no seeds"));
    }
    let tester = InProcess::tester(supports.clone(), replying(kernel));
    let record = run_in_process(tester, seeds).map_err(Report::untested)?;
    let summary = Summary::new(&record);
    let findings = summary.findings.iter();
    if let Some(first) = findings.min_by_key(|it| (!it.finding.is_examined(), it.seed)) {
        return Err(Report::of(first.finding));
    }
    match summary.problems.first() {
        Some(problem) => Err(Report {
            seed: None,
            case: None,
            text: problem.clone(),
        }),
        None => Ok(summary.passed),
    }
}

/// A campaign of one job that stops at its first finding, and leaves no files.
fn run_in_process(tester: Tester, seeds: Range<u64>) -> HarnessResult<Record> {
    let selection = Selection {
        cases: Some(seeds.end - seeds.start),
        ..Selection::new(Space::Wide, seeds.start)
    };
    let options = Options {
        jobs: Some(1),
        max_findings: Some(1),
        ..Options::new(selection)
    };
    let setting = Setting {
        // No command starts this target, and nothing that names one outlives the call.
        target: TargetSpec::new(Program::Worker {
            command: String::new(),
        }),
        identity: tester.identity().clone(),
        machine: Machine::this(),
        program: String::new(),
    };
    let temporary =
        tempfile::tempdir().map_err(|cause| Error::writing(&std::env::temp_dir(), cause))?;
    let directory = RunDirectory::lock(temporary.path())?;
    let open_another = || {
        Err(Error::Environment(
            "a function in this process has one job".into(),
        ))
    };
    Campaign::new(options, setting)?.run(&directory, tester, &open_another, &mut |_| Ok(()))?;
    store::load(std::slice::from_ref(&directory.path), Wanted::default())
}

/// Makes this program a worker for `convfuzz run --worker`, until the harness has finished.
///
/// A panic in `kernel` is reported as a finding, and the worker goes on.
///
/// # Errors
///
/// If the program was not started by convfuzz, or lost contact with it.
pub fn serve(
    name: &str,
    version: &str,
    supports: &Supports,
    kernel: impl FnMut(&Case, &Inputs) -> Result<Tensor, Refusal>,
) -> std::io::Result<()> {
    target::serve(name, version, supports, &mut replying(kernel))
}
