//! `convfuzz shrink`

use super::args::values;
use super::{console, publish, status, subject};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::format::native::Line;
use crate::oracle::Verdict;
use crate::store::write_files;
use crate::target::Tester;
use crate::triage::reproduce::{self, File, NewScripts, Request};
use crate::triage::{self, Catalog, Finding, Limits, Ordinary, Suspect};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// Each finding gets a directory in here
    #[arg(long, short, value_name = "DIR", default_value = "convfuzz.shrunk")]
    out: PathBuf,
    /// The most runs of the target for one case
    #[arg(long, value_name = "N", default_value_t = Limits::STEPS, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// The most time for one case
    #[arg(long, default_value = "5m", value_parser = values::duration)]
    time: Duration,
    #[command(flatten)]
    subject: subject::Args,
}

pub fn run(args: &Args) -> Result<u8> {
    let mut subject = args.subject.open()?;
    let limits = Limits {
        steps: args.steps,
        time: args.time,
        ..Limits::with_timeout(subject.spec.timeout())
    };
    let setting = publish::setting(subject.spec.clone(), subject.target.identity().clone());
    let mut passed = 0;
    let mut catalog = Catalog::default();
    for trial in std::mem::take(&mut subject.trials) {
        match subject.try_trial(&trial)? {
            Verdict::Pass { .. } => passed += 1,
            Verdict::Unsupported(reason) => console::note(&format!("unsupported: {reason}")),
            Verdict::Failed(failures) => {
                for failure in failures {
                    let suspect = Suspect::new(trial.seed, failure);
                    examine(&mut subject.target, suspect, &mut catalog, limits)?;
                }
            }
        }
    }
    let request = |finding| Request {
        finding,
        rerun: None,
        earlier: Vec::new(),
    };
    let requests: Vec<Request> = catalog.findings().iter().map(request).collect();
    let files = reproduce::files(&requests, &setting, NewScripts::TriedUntil(None));
    for (finding, files) in catalog.findings().iter().zip(files) {
        show(finding, &files, &args.out)?;
    }
    if !catalog.findings().is_empty() {
        return Ok(status::FOUND);
    }
    if passed == 0 {
        return Err(Error::Environment(
            "nothing was tested: the target supports none of the cases".into(),
        ));
    }
    console::note("it passes, so there is nothing to shrink");
    Ok(status::GOOD)
}

/// Gives the failure a finding, and names any other bug that comes on the way.
fn examine(
    tester: &mut Tester,
    suspect: Suspect,
    catalog: &mut Catalog,
    limits: Limits,
) -> Result<()> {
    if catalog.covering(&suspect.failure).is_some() {
        return Ok(());
    }
    let examination = triage::examine(tester, suspect, catalog.findings(), limits)?;
    let ordinary = Ordinary::on(&tester.identity().supports);
    for finding in examination.findings {
        catalog.add(finding, &ordinary);
    }
    for failure in examination.met {
        let mut findings = catalog.findings().iter();
        if !findings.any(|finding| finding.forms.have_symptom(&failure.symptom)) {
            let symptom = &failure.symptom;
            console::warn(&text::printable(&format!(
                "this also fails, with {symptom}: {}",
                failure.case()
            )));
        }
    }
    Ok(())
}

/// The first of `ID`, `ID-2`, `ID-3`, … that is free in `out`.
fn unused_directory(out: &Path, id: &str) -> PathBuf {
    let mut directory = out.join(id);
    let mut number = 1u64;
    while directory.exists() {
        number += 1;
        directory = out.join(format!("{id}-{number}"));
    }
    directory
}

/// The cases go to standard output, as `gen` prints them, and the rest to standard error.
fn show(finding: &Finding, files: &[File], out: &Path) -> Result<()> {
    let directory = unused_directory(out, &finding.id);
    let failure = &finding.failure;
    for case in &failure.cases {
        let line = Line {
            seed: finding.seed,
            macs: case.macs(),
            name: None,
            case,
        };
        console::say(&serde_json::json!(line).to_string());
    }
    write_files(&directory, files)?;
    let trigger = finding.explanation();
    console::note(&text::printable(&format!(
        "{}: {}\n  {}\n  {trigger}\nwrote {}",
        failure.kind().name(),
        failure.case(),
        failure.message,
        directory.display()
    )));
    Ok(())
}
