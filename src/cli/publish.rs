//! Writes a run's reports and findings, and prints its summary.

use super::{console, status};
use crate::base::error::Result;
use crate::base::machine::Machine;
use crate::campaign::{self, Entry, Record, RunDirectory, RunInfo, Summary};
use crate::report::{html, junit, markdown, terminal};
use crate::target::{Identity, TargetSpec};
use crate::triage::Finding;
use crate::triage::reproduce::{self, Setting};
use std::path::Path;

pub fn setting(target: TargetSpec, identity: Identity) -> Setting {
    Setting {
        target,
        identity,
        machine: Machine::this(),
        program: console::program_path(),
    }
}

/// Writes a finding's directory, and returns its script.
pub fn finding(out: &Path, finding: &Finding, info: &RunInfo) -> Result<html::Script> {
    let files = reproduce::files(
        finding,
        &info.setting,
        Entry::new(finding, info, 1, finding.seed)
            .command
            .as_deref(),
    );
    campaign::write_files(&RunDirectory::finding_path(out, &finding.id), &files)?;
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
pub fn all(directory: &RunDirectory, record: &Record) -> Result<u8> {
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
    directory.write("junit.xml", &junit::render(&summary))?;
    directory.write("report.md", &markdown::render(&summary, record))?;
    let scripts = summary
        .findings
        .iter()
        .map(|entry| finding(&directory.path, entry.finding, &record.info))
        .collect::<Result<Vec<_>>>()?;
    directory.write("report.html", &html::render(&summary, record, &scripts))?;
    Ok(status_of(&summary))
}
