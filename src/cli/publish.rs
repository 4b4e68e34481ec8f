//! Writes a run's reports and findings, and prints its summary.

use super::{console, status};
use crate::base::error::Result;
use crate::base::machine::Machine;
use crate::report::{Summary, html, junit, markdown, terminal};
use crate::store::{self, Record, RunDirectory};
use crate::target::{Identity, TargetSpec};
use crate::triage::Finding;
use crate::triage::reproduce::{self, NewScripts, Request, Setting};
use std::path::{Path, PathBuf};

pub fn setting(target: TargetSpec, identity: Identity) -> Setting {
    Setting {
        target,
        identity,
        machine: Machine::this(),
        program: console::program_path(),
    }
}

/// Other runs whose scripts may be copied, and whether to make those that none has.
type Scripts<'a> = (&'a [PathBuf], NewScripts);

/// Writes each finding's directory, with the command that finds it from its seed. Returns the scripts.
pub fn findings<'a>(
    out: &Path,
    findings: impl Iterator<Item = (&'a Finding, Option<String>)>,
    setting: &Setting,
    (runs, new): Scripts,
) -> Result<Vec<html::Script>> {
    let request = |(finding, rerun): (&'a Finding, _)| {
        let runs = [out].into_iter().chain(runs.iter().map(PathBuf::as_path));
        let earlier = runs.map(|run| RunDirectory::finding_path(run, &finding.id));
        Request {
            finding,
            rerun,
            earlier: earlier.collect(),
        }
    };
    let requests: Vec<Request> = findings.map(request).collect();
    let mut scripts = Vec::new();
    for (request, files) in requests
        .iter()
        .zip(reproduce::files(&requests, setting, new))
    {
        store::write_files(&request.earlier[0], &files)?;
        let source = String::from_utf8_lossy(&files[0].bytes).into_owned();
        scripts.push((files[0].name.clone(), source));
    }
    Ok(scripts)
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
    let entries = summary.findings.iter();
    let scripts = findings(
        &directory.path,
        entries.map(|entry| (entry.finding, entry.command.clone())),
        &record.info.setting,
        scripts,
    )?;
    let ids: Vec<&str> = summary.findings.iter().map(|finding| finding.id).collect();
    directory.keep_findings(&ids)?;
    directory.write("report.html", &html::render(&summary, record, &scripts))?;
    Ok(status_of(&summary))
}
