//! Turns a finding into a known finding. The effort is spent here, once, so that nights are quiet.

use super::{KnownFinding, evidence};
use crate::base::error::Result;
use crate::case::condition::{Clause, Condition};
use crate::case::tags::Role;
use crate::oracle::Failure;
use crate::target::Tester;
use crate::triage::reproduce::{Setting, title};
use crate::triage::{
    Complexity, Effort, Experiment, Finding, Kinship, Limits, Ordinary, Prober, Reruns, Suspect,
    confirm, investigate, is_about_the_kind, rerun,
};
use std::time::Instant;

/// A rate is counted from a few failures, so the next night may well have several times as many.
const RATE_MARGIN: u64 = 4;
/// Of the failures that the trigger leaves out, this many are looked into.
const MAX_LEFT_OUT: usize = 12;

pub struct Accepted {
    /// With no reason yet.
    pub entry: KnownFinding,
    /// What the entry covers.
    pub finding: Finding,
    /// Failures that were met on the way, and could not be shown to be this bug.
    pub left_out: Vec<Finding>,
}

fn heading(finding: &Finding, setting: &Setting) -> KnownFinding {
    let mut forms = finding.forms.clone();
    forms.add(&finding.failure);
    KnownFinding {
        id: finding.id.clone(),
        title: title(finding, setting),
        target: Some(setting.identity.short_name().into()),
        version: setting.identity.version.clone(),
        forms,
        ..KnownFinding::default()
    }
}

/// An entry for a failure that never reproduced, and came `count` times in `cases` cases. `None` if
/// its symptom is one that any bug could have.
pub fn accept_up_to_rate(
    finding: &Finding,
    setting: &Setting,
    count: u64,
    cases: u64,
) -> Option<KnownFinding> {
    let mut entry = heading(finding, setting);
    entry.at_most_one_in = Some((cases / count.max(1) / RATE_MARGIN).max(1));
    finding.failure.symptom.is_specific().then_some(entry)
}

/// Learns an entry by running the target for about `limits.time`. `None` if the finding no longer fails.
///
/// `seen` are the run's failures under the finding, and `others` the bugs to keep clear of.
pub fn accept(
    tester: &mut Tester,
    setting: &Setting,
    found: &Finding,
    seen: &[Failure],
    mut others: Vec<Finding>,
    (effort, limits): (Effort, Limits),
) -> Result<Option<Accepted>> {
    tester.study(&found.failure.variant);
    tester.study_akin(&found.failure.cases)?;
    let deadline = Instant::now() + limits.time;
    let as_found = heading(found, setting);
    let reruns = rerun(tester, &found.failure.cases, |failure| {
        as_found.recognises(failure) || failure.is_stray_access()
    })?;
    let Some(witness) = reruns.found.first() else {
        return Ok(None);
    };
    others.retain(|other| !other.covers(witness));
    let alike = seen
        .iter()
        .filter(|it| it.symptom.includes(&witness.symptom));
    let alike = alike.map(|failure| failure.clone().into()).collect();
    let mut search = Search {
        experiments: Vec::new(),
        failures: [&reruns.others, seen].concat(),
        limits: Limits {
            time: limits.time / 2,
            ..limits
        },
    };
    let mut finding = search.investigate(tester, &reruns, &others, alike, effort)?;
    finding.id.clone_from(&found.id);
    finding.forms.absorb(found.forms.clone());

    let is_exact = found.prediction.is_steady() && finding.prediction.is_steady();
    if finding.failure.symptom.is_specific() && !is_exact {
        keep_only_features(&mut finding.trigger.alternatives[0]);
    }

    let ordinary = Ordinary::on(&setting.identity.supports);
    let mut left_out: Vec<Finding> = Vec::new();
    let mut investigations = 0;
    while investigations < MAX_LEFT_OUT && Instant::now() < deadline {
        let so_far = [&others[..], &left_out, std::slice::from_ref(&finding)].concat();
        let Some(failure) = search.take_uncovered(&so_far) else {
            break;
        };
        let suspect = Suspect::new(found.seed, failure);
        let reruns = confirm(tester, &suspect, search.limits)?;
        let other = match reruns.found.first() {
            Some(confirmed) if so_far.iter().any(|it| it.covers(confirmed)) => continue,
            Some(_) => search.investigate(tester, &reruns, &so_far, Vec::new(), Effort::QUICK)?,
            None => Finding::new(&suspect, suspect.failure.clone(), reruns.rate),
        };
        investigations += 1;
        let joined = finding.joined_with(&other, &ordinary, Kinship::Likely);
        match joined.filter(|_| other.is_minimal) {
            Some(joined) => (finding.trigger, finding.forms) = (joined.trigger, joined.forms),
            None => left_out.push(other),
        }
    }

    let mut entry = heading(&finding, setting);
    entry.trigger = finding.trigger.words();
    entry.condition = finding.trigger.clone();
    // A case that another bug has a part in would change when that bug does.
    let is_shared = |it: &Experiment| {
        let mut bugs = others.iter().chain(&left_out);
        bugs.any(|bug| !bug.trigger.covers(witness.case()) && bug.trigger.covers(it.case()))
    };
    search.experiments.retain(|it| !is_shared(it));
    evidence::choose(
        &mut entry,
        &finding,
        std::mem::take(&mut search.experiments),
    );
    search
        .failures
        .extend(evidence::keep_stable(tester, &mut entry, &finding)?);
    let so_far = [&others[..], &left_out, std::slice::from_ref(&finding)].concat();
    if let Some(failure) = search.take_uncovered(&so_far) {
        left_out.push(Finding::unexamined(found.seed, &failure));
    }
    Ok(Some(Accepted {
        entry,
        finding,
        left_out,
    }))
}

/// A check fails whenever its cause is there. If it spares some cases of its trigger, the finer
/// clauses are only signs of that cause, and the symptom tells the bug better than they do.
fn keep_only_features(condition: &mut Condition) {
    let is_feature = |it: &Clause| matches!(it, Clause::Has(tag) if tag.role() == Role::Feature);
    if condition.clauses.iter().any(is_feature) {
        condition
            .clauses
            .retain(|it| is_feature(it) || is_about_the_kind(it));
    }
}

/// All that the search for one bug's extent has seen.
struct Search {
    experiments: Vec<Experiment>,
    /// Of any symptom.
    failures: Vec<Failure>,
    limits: Limits,
}

impl Search {
    fn investigate(
        &mut self,
        tester: &mut Tester,
        confirmed: &Reruns,
        others: &[Finding],
        seen: Vec<Experiment>,
        effort: Effort,
    ) -> Result<Finding> {
        let failure = &confirmed.found[0];
        let mut prober = Prober::new(tester, failure, others, self.limits);
        prober.experiments = seen;
        let suspect = Suspect::new(0, failure.clone());
        let finding = investigate(&mut prober, &suspect, confirmed, effort)?;
        let shown = prober.failing().flat_map(|it| it.failures.clone());
        self.failures.extend(shown);
        self.failures.append(&mut prober.met);
        self.experiments.append(&mut prober.experiments);
        Ok(finding)
    }

    /// The simplest failure that none of the findings covers.
    fn take_uncovered(&mut self, findings: &[Finding]) -> Option<Failure> {
        self.failures
            .retain(|failure| !findings.iter().any(|it| it.covers(failure)));
        self.failures
            .sort_by_cached_key(|it| std::cmp::Reverse(Complexity::of(&it.cases)));
        self.failures.pop()
    }
}
