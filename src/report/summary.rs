//! `summary.json`, and whether the run is good.

use super::layers::{InModel, ModelSummary};
use super::untested::NotTested;
use crate::base::text;
use crate::case::Case;
use crate::gate::{BrokenCase, EntryState, KnownFinding};
use crate::oracle::{ADAPTER_FAULT, FailureKind, Measured};
use crate::store::{Averages, Record, RunInfo};
use crate::target::{Loss, Tested};
use crate::triage::{Finding, Rate};
use serde::Serialize;
use std::collections::BTreeMap;

const SUMMARY_VERSION: u32 = 1;
/// Fewer cases than this can all be known failures by design, as when one seed is tried again.
const CASES_THAT_NEED_A_PASS: u64 = 100;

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
    /// Seeds that were passed over, and are not among the cases.
    pub skipped: u64,
    /// Cases that had guard pages.
    pub guarded: u64,
    /// Cases that failed in a batch, and passed alone.
    pub failed_only_together: u64,
    /// Failures that are counted, and that the journal has no record of.
    pub unaccounted: u64,
    pub seconds: f64,
    pub target_seconds: f64,
    pub triage_seconds: f64,
    pub complete: bool,
    /// Why the run proves less than was asked.
    pub problems: Vec<String>,
    pub missing_shards: &'a [u64],
    pub unused_rules: Vec<&'a str>,
    /// Known findings whose witnesses all pass.
    pub no_longer_failing: Vec<&'a KnownFinding>,
    pub known: Vec<KnownSummary<'a>>,
    pub unsupported_reasons: &'a BTreeMap<String, u64>,
    pub not_tested: NotTested<'a>,
    pub tested: Tested,
    /// What the known findings' record has as tested, and this run does not.
    pub gone: Vec<Loss>,
    /// The cases that reached each.
    pub kernels: &'a BTreeMap<String, u64>,
    pub precision: Vec<Measured>,
    pub moving_averages: MovingAverages,
    pub findings: Vec<FindingSummary<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<ModelSummary<'a>>,
}

#[derive(Serialize)]
pub struct MovingAverages {
    pub window: usize,
    #[serde(flatten)]
    pub means: Averages,
}

#[derive(Serialize)]
pub struct KnownSummary<'a> {
    pub id: &'a str,
    pub reason: &'a str,
    #[serde(rename = "standing")]
    pub state: EntryState,
    /// The failures that it covers in this run.
    pub count: u64,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub broken: &'a [BrokenCase],
    #[serde(skip)]
    pub entry: &'a KnownFinding,
}

#[derive(Serialize)]
pub struct FindingSummary<'a> {
    pub id: &'a str,
    pub kind: FailureKind,
    pub fingerprint: String,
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
    /// The trigger's alternatives, each as `--only` takes it.
    pub condition: Vec<String>,
    /// The names of the listed cases that failed in this way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_model: Option<InModel>,
    pub command: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub kernels: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub fails_under: &'a [String],
    pub macs: u64,
    pub case: &'a Case,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub preceded_by: &'a [Case],
    #[serde(skip)]
    pub finding: &'a Finding,
    #[serde(skip)]
    pub accepted: Option<&'a KnownFinding>,
}

impl<'a> FindingSummary<'a> {
    fn new(finding: &'a Finding, record: &'a Record) -> Self {
        let info = &record.info;
        let failure = &finding.failure;
        let tally = record.tallies.get(&finding.id);
        let count = tally.map_or(0, |tally| tally.count);
        let accepted = info.entry_covering(finding, count, record.ledger.progress.cases());
        let is_excused =
            finding.is_the_machine() && record.excused() <= info.tolerances.max_excused;
        // The lowest seed is the same in every split of the run, but may have needed what ran before it.
        let needs_own_seed = finding.accepted.is_none()
            && (finding.needs_history() || finding.is_flaky() || failure.is_stray_access());
        let seed = match tally {
            Some(tally) if !needs_own_seed => tally.seed,
            _ => finding.seed,
        };
        // No seed is sure to give a finding that only a guard or a shrink has met.
        let command = if count > 0 {
            info.command_for(finding, seed)
        } else {
            None
        };
        let in_model = InModel::of(finding, record);
        let is_not_the_models = in_model.as_ref().is_some_and(|it| it.shows == Some(false));
        Self {
            id: &finding.id,
            kind: failure.kind(),
            fingerprint: failure.symptom.fingerprint(),
            count,
            seed,
            known: accepted.is_some(),
            new: accepted.is_none() && !is_excused && !is_not_the_models,
            in_model,
            flaky: finding.is_flaky(),
            reruns: finding.reruns,
            shrunk: finding.is_minimal,
            reason: accepted.map(|entry| entry.reason.as_str()),
            message: &failure.message,
            trigger: finding.explanation(),
            condition: finding
                .trigger
                .alternatives
                .iter()
                .map(|condition| condition.clause_texts().join(" and "))
                .collect(),
            layers: tally
                .iter()
                .flat_map(|tally| &tally.layers)
                .map(String::as_str)
                .collect(),
            command,
            kernels: &failure.kernels,
            fails_under: &failure.fails_under,
            macs: failure.case().macs(),
            case: failure.case(),
            preceded_by: &failure.cases[..failure.cases.len() - 1],
            finding,
            accepted,
        }
    }

    pub fn status(&self) -> &'static str {
        match (self.new, self.known) {
            (true, _) => "new",
            (_, true) => "known",
            _ if self.finding.is_the_machine() => "flaky",
            _ => "not the model's",
        }
    }
}

impl<'a> KnownSummary<'a> {
    fn new(entry: &'a KnownFinding, record: &'a Record, findings: &[FindingSummary]) -> Self {
        let check = record.ledger.checks.iter().find(|it| it.id == entry.id);
        let applies = entry.applies_to(&record.info.setting.identity);
        let unreplayed = if applies {
            EntryState::NotReplayed
        } else {
            EntryState::OtherTarget
        };
        let covered = findings
            .iter()
            .filter(|finding| finding.accepted == Some(entry));
        Self {
            id: &entry.id,
            reason: &entry.reason,
            state: check.map_or(unreplayed, |check| check.state),
            count: covered.map(|finding| finding.count).sum(),
            broken: check.map_or(&[], |check| &check.broken),
            entry,
        }
    }
}

/// Why the cases that ran prove too little.
fn lack_of_testing(record: &Record) -> Option<String> {
    let progress = &record.ledger.progress;
    let info = &record.info;
    let unsupported = format!(
        "{} of {} cases were unsupported",
        progress.unsupported,
        progress.cases()
    );
    if progress.passed + progress.failed.saturating_sub(record.excused()) == 0 {
        return Some(format!("nothing was tested: {unsupported}"));
    }
    if progress.adapter_faults > 0 {
        let cases = text::count(progress.adapter_faults, "call");
        return Some(format!(
            "{ADAPTER_FAULT} on {cases}, which is no bug in the library"
        ));
    }
    let most = info.tolerances.max_unsupported;
    if progress.unsupported as f64 > most * progress.cases() as f64 {
        return Some(format!(
            "too little was tested: {unsupported}, which is over {} (--max-unsupported)",
            text::percent(most)
        ));
    }
    let needs_a_pass = progress.failed + progress.weak >= CASES_THAT_NEED_A_PASS
        && !info.selection.is_fixed_list()
        && info.selection.only.is_empty();
    let passes = if progress.passed == 0 {
        "no case passed"
    } else {
        "every pass was weak"
    };
    (needs_a_pass && progress.passed == progress.weak)
        .then(|| format!("{passes}, so a new bug would have had nowhere to show"))
}

fn unused_rules<'a>(info: &'a RunInfo, record: &Record) -> Vec<&'a str> {
    let applied = &record.ledger.progress.rules_applied;
    let unused = info
        .setting
        .target
        .rules
        .iter()
        .filter(|rule| !rule.may_go_unused && !applied.contains(&rule.name));
    unused.map(|rule| rule.name.as_str()).collect()
}

impl<'a> Summary<'a> {
    pub fn new(record: &'a Record) -> Self {
        let info = &record.info;
        let progress = &record.ledger.progress;
        let mut findings: Vec<FindingSummary> = record
            .ledger
            .catalog
            .findings()
            .iter()
            .map(|finding| FindingSummary::new(finding, record))
            .collect();
        findings
            .sort_by_key(|finding| (!finding.new, std::cmp::Reverse(finding.count), finding.id));
        let known: Vec<KnownSummary> = info
            .entries()
            .iter()
            .map(|entry| KnownSummary::new(entry, record, &findings))
            .collect();
        let fixed = known
            .iter()
            .filter(|known| known.state == EntryState::Fixed);

        let mut problems = record.shortfalls.clone();
        problems.extend(lack_of_testing(record));
        // One shard cannot know what the others met.
        let is_whole = problems.is_empty() && record.directories.len() as u64 == info.shard.count;
        let models = info.models.iter().map(|it| ModelSummary::new(it, record));
        let models: Vec<ModelSummary> = models.collect();
        let selection = &info.selection;
        let wants_all = is_whole && selection.only.is_empty() && selection.cases.is_none();
        problems.extend(models.iter().flat_map(|model| model.problems(wants_all)));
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
            skipped: progress.skipped,
            guarded: progress.guarded,
            failed_only_together: progress.failed_only_together,
            unaccounted: progress.failed.saturating_sub(record.failed_cases),
            seconds: progress.seconds,
            target_seconds: progress.target_seconds,
            triage_seconds: progress.triage_seconds,
            complete: record.shortfalls.is_empty(),
            problems,
            missing_shards: &record.missing_shards,
            unused_rules: if is_whole {
                unused_rules(info, record)
            } else {
                Vec::new()
            },
            no_longer_failing: fixed.map(|known| known.entry).collect(),
            known,
            unsupported_reasons: &progress.reasons,
            not_tested: NotTested::new(record),
            tested: record.tested(),
            gone: match &info.known {
                Some(known) => record.losses_since(&known.tested_on(identity)),
                None => Vec::new(),
            },
            kernels: &progress.kernels,
            precision: progress.precisions.measured(),
            moving_averages: MovingAverages {
                window: info.window,
                means: progress.mean_averages(),
            },
            findings,
            models,
        }
    }

    pub fn new_findings(&self) -> usize {
        self.findings.iter().filter(|finding| finding.new).count()
    }

    pub fn has_failed(&self) -> bool {
        self.new_findings() > 0
            || !self.unused_rules.is_empty()
            || self.unaccounted > 0
            || !self.gone.is_empty()
            || self.models.iter().any(|model| model.failure().is_some())
    }
}
