//! Writes a run's reports and findings, and prints its summary.

use super::{console, status};
use crate::base::error::Result;
use crate::base::machine::Machine;
use crate::report::{Summary, html, junit, markdown, terminal};
use crate::store::{self, Record, RunDirectory, RunInfo};
use crate::target::{Identity, TargetSpec};
use crate::triage::Finding;
use crate::triage::reproduce::{self, ScriptSources, Setting};
use std::path::{Path, PathBuf};
use std::time::Instant;

pub fn setting(target: TargetSpec, identity: Identity) -> Setting {
    Setting {
        target,
        identity,
        machine: Machine::this(),
        program: console::program_path(),
    }
}

/// Where a finding's script comes from, if its directory does not have it yet.
#[derive(Clone, Copy)]
pub enum Scripts<'a> {
    /// Until this deadline.
    FromTarget(Option<Instant>),
    /// From these runs' directories, with nothing run.
    FromRuns(&'a [PathBuf]),
}

/// Writes a finding's directory, and returns its script.
pub fn finding(
    out: &Path,
    finding: &Finding,
    info: &RunInfo,
    command: Option<&str>,
    scripts: Scripts,
) -> Result<html::Script> {
    let directory = RunDirectory::finding_path(out, &finding.id);
    let mut earlier = vec![directory.clone()];
    if let Scripts::FromRuns(runs) = scripts {
        for run in runs {
            earlier.push(RunDirectory::finding_path(run, &finding.id));
        }
    }
    let files = reproduce::files(
        finding,
        &info.setting,
        command,
        ScriptSources {
            earlier: &earlier,
            may_run_target: matches!(scripts, Scripts::FromTarget(_)),
            deadline: match scripts {
                Scripts::FromTarget(deadline) => deadline,
                Scripts::FromRuns(_) => None,
            },
        },
    );
    store::write_files(&directory, &files)?;
    Ok((
        files[0].name.clone(),
        String::from_utf8_lossy(&files[0].bytes).into_owned(),
    ))
}

pub fn status_of(summary: &Summary) -> u8 {
    match summary.has_failed() {
        true => status::FOUND,
        false if summary.problems.is_empty() => status::GOOD,
        false => status::UNTESTED,
    }
}

/// Returns the exit status.
pub fn all(directory: &RunDirectory, record: &Record, scripts: Scripts) -> Result<u8> {
    let summary = Summary::new(record);
    // First, so that a full disk still leaves the results in the CI log.
    console::say(&terminal::summary(
        &summary,
        &directory.path,
        &console::program_name(),
    ));
    directory.write(
        "summary.json",
        &format!("{:#}\n", serde_json::json!(summary)),
    )?;
    directory.write("junit.xml", &junit::render(&summary, record))?;
    directory.write("report.md", &markdown::render(&summary, record))?;
    let scripts = summary
        .findings
        .iter()
        .map(|entry| {
            finding(
                &directory.path,
                entry.finding,
                &record.info,
                entry.command.as_deref(),
                scripts,
            )
        })
        .collect::<Result<Vec<_>>>()?;
    let ids: Vec<&str> = summary.findings.iter().map(|finding| finding.id).collect();
    directory.keep_findings(&ids)?;
    directory.write("report.html", &html::render(&summary, record, &scripts))?;
    Ok(status_of(&summary))
}
