//! The library's two entry points: fuzz a function in this process, or serve it as a worker.

use crate::case::{Case, Inputs, Supports, Tensor};
use crate::oracle::Verdict;
use crate::sample::{Sampler, Selection, Space};
use crate::target::{self, InProcess, Refusal, Reply, TargetSpec, Tester};
use crate::triage::{self, Limits, Suspect};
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
    move |case, inputs| {
        kernel(case, inputs).map(|result| Reply {
            result,
            damaged: Vec::new(),
        })
    }
}

/// Runs `kernel` on the `wide` cases of these seeds, in this process, and returns how many passed.
///
/// # Errors
///
/// The first failure, shrunk and explained, or that no case was tested. A panic counts as a
/// failure. A crash or a hang takes the caller with it; [`serve`] survives those.
pub fn fuzz(
    supports: &Supports,
    seeds: Range<u64>,
    kernel: impl FnMut(&Case, &Inputs) -> Result<Tensor, Refusal>,
) -> Result<u64, Report> {
    let sampler = Sampler::new(Selection::new(Space::Wide, 0), supports.clone(), Vec::new())
        .map_err(Report::untested)?;
    let mut target = InProcess::tester(supports.clone(), replying(kernel));
    let mut passed = 0;
    for seed in seeds {
        let cases = sampler.trial(seed).map_err(Report::untested)?.cases;
        match target.run(&cases).map_err(Report::untested)?.verdict {
            Verdict::Pass { .. } => passed += 1,
            Verdict::Unsupported(_) => {}
            Verdict::Failed(failure) => {
                return Err(report(
                    &mut target,
                    &Suspect {
                        seed,
                        failure: *failure,
                        history: Vec::new(),
                    },
                ));
            }
        }
    }
    if passed == 0 {
        Err(Report::untested(
            "there were no seeds, or the kernel supported none",
        ))
    } else {
        Ok(passed)
    }
}

fn report(target: &mut Tester, suspect: &Suspect) -> Report {
    let finding = triage::investigate(
        target,
        suspect,
        Limits::with_timeout(TargetSpec::DEFAULT_TIMEOUT),
    )
    .ok()
    .and_then(|mut findings| findings.pop());
    let trigger = finding.as_ref().map_or(String::new(), |finding| {
        finding.explanation(&target.identity().supports)
    });
    let failure = finding
        .as_ref()
        .map_or(&suspect.failure, |finding| &finding.failure);
    let text = format!(
        "{} at seed {}: {}\n  {}\n  {trigger}",
        failure.kind.name(),
        suspect.seed,
        failure.case(),
        failure.message
    );
    Report {
        seed: Some(suspect.seed),
        case: Some(Box::new(failure.case().clone())),
        text,
    }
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
