//! `summary.json`, and whether the run is good.

use super::{Averages, Record};
use crate::case::Case;
use crate::target::Kind;
use crate::triage::known::Accepted;
use crate::triage::{Finding, Rate};
use serde::Serialize;
use std::collections::BTreeMap;

const SUMMARY_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Summary<'a> {
    version: u32,
    pub target: String,
    pub seed: u64,
    pub cases: u64,
    pub passed: u64,
    pub unsupported: u64,
    pub failed: u64,
    pub weak: u64,
    pub over_limit: u64,
    pub seconds: f64,
    pub target_seconds: f64,
    pub triage_seconds: f64,
    pub complete: bool,
    /// Why the run proves less than was asked.
    pub problems: Vec<String>,
    pub missing_shards: &'a [u64],
    pub unused_rules: Vec<&'a str>,
    /// Accepted findings that did not occur.
    pub no_longer_failing: Vec<&'a Accepted>,
    pub unsupported_reasons: &'a BTreeMap<String, u64>,
    pub moving_averages: MovingAverages,
    pub findings: Vec<Entry<'a>>,
}

#[derive(Serialize)]
pub struct MovingAverages {
    pub window: usize,
    #[serde(flatten)]
    pub means: Averages,
}

#[derive(Serialize)]
pub struct Entry<'a> {
    pub id: &'a str,
    pub kind: Kind,
    pub count: u64,
    pub seed: u64,
    pub known: bool,
    /// Whether it fails the run.
    pub new: bool,
    pub flaky: bool,
    pub reruns: Rate,
    pub shrunk: bool,
    pub reason: Option<&'a str>,
    pub message: &'a str,
    pub trigger: String,
    pub command: Option<String>,
    pub macs: u64,
    pub case: &'a Case,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub preceded_by: &'a [Case],
    #[serde(skip)]
    pub finding: &'a Finding,
}

impl<'a> Entry<'a> {
    pub fn new(
        finding: &'a Finding,
        info: &'a super::RunInfo,
        count: u64,
        lowest_seed: u64,
    ) -> Self {
        let (failure, accepted) = (
            &finding.failure,
            info.known.iter().find(|accepted| accepted.covers(finding)),
        );
        // The lowest seed is the same in every split of the run, but may have needed what ran before it.
        let seed = if finding.needs_history() || finding.is_flaky() {
            finding.seed
        } else {
            lowest_seed
        };
        let shows_from_seed = !finding.needs_history() || finding.original.len() > 1;
        Self {
            id: &finding.id,
            kind: failure.kind,
            count,
            seed,
            known: accepted.is_some(),
            new: accepted.is_none() && !finding.is_the_machine(),
            flaky: finding.is_flaky(),
            reruns: finding.reruns,
            shrunk: finding.is_minimal,
            reason: accepted.map(|accepted| accepted.reason.as_str()),
            message: &failure.message,
            trigger: finding.explanation(&info.setting.identity.supports),
            command: info
                .rerun_command(seed, failure.kind)
                .filter(|_| shows_from_seed),
            macs: failure.case().macs(),
            case: failure.case(),
            preceded_by: &failure.cases[..failure.cases.len() - 1],
            finding,
        }
    }

    pub fn status(&self) -> &'static str {
        match (self.new, self.known) {
            (true, _) => "new",
            (_, true) => "known",
            _ => "flaky",
        }
    }
}

impl<'a> Summary<'a> {
    pub fn new(record: &'a Record) -> Self {
        let (info, progress, catalog) = (
            &record.info,
            &record.ledger.progress,
            record.ledger.catalog.findings(),
        );
        let entry = |finding: &'a Finding| {
            let tally = record.ledger.tallies.get(&finding.id);
            Entry::new(
                finding,
                info,
                tally.map_or(0, |tally| tally.count),
                tally.map_or(finding.seed, |tally| tally.seed),
            )
        };
        let mut findings: Vec<Entry> = catalog.iter().map(entry).collect();
        findings.sort_by_key(|entry| (!entry.new, std::cmp::Reverse(entry.count), entry.id));

        let mut problems = record.shortfalls.clone();
        let machine_failures: u64 = findings
            .iter()
            .filter(|entry| entry.finding.is_the_machine())
            .map(|entry| entry.count)
            .sum();
        if progress.passed + progress.failed.saturating_sub(machine_failures) == 0 {
            problems.push(format!(
                "nothing was tested: {} of {} cases were unsupported",
                progress.unsupported,
                progress.cases()
            ));
        }
        // One shard cannot know what the others met.
        let is_whole = problems.is_empty() && record.directories.len() as u64 == info.shard.count;
        let is_unused = |rule: &&crate::oracle::expect::Rule| {
            is_whole && !rule.may_go_unused && !progress.rules_applied.contains(&rule.name)
        };
        let identity = &info.setting.identity;
        Self {
            version: SUMMARY_VERSION,
            target: format!("{} {}", identity.name, identity.version)
                .trim()
                .into(),
            seed: info.selection.seed,
            cases: progress.cases(),
            passed: progress.passed,
            unsupported: progress.unsupported,
            failed: progress.failed,
            weak: progress.weak,
            over_limit: progress.over_limit,
            seconds: progress.seconds,
            target_seconds: progress.target_seconds,
            triage_seconds: progress.triage_seconds,
            complete: record.shortfalls.is_empty(),
            problems,
            missing_shards: &record.missing_shards,
            unused_rules: info
                .setting
                .target
                .rules
                .iter()
                .filter(is_unused)
                .map(|rule| rule.name.as_str())
                .collect(),
            no_longer_failing: info
                .known
                .iter()
                .filter(|accepted| {
                    is_whole && !catalog.iter().any(|finding| accepted.covers(finding))
                })
                .collect(),
            unsupported_reasons: &progress.reasons,
            moving_averages: MovingAverages {
                window: info.window,
                means: progress.mean_averages(),
            },
            findings,
        }
    }

    pub fn new_findings(&self) -> usize {
        self.findings.iter().filter(|entry| entry.new).count()
    }

    pub fn has_failed(&self) -> bool {
        self.new_findings() > 0 || !self.unused_rules.is_empty()
    }
}
