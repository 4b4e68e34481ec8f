//! Turns a finding into a known finding. The effort is spent here, once, so that nights are quiet.

use super::{KnownFinding, evidence, target_name};
use crate::base::error::Result;
use crate::case::condition::{Clause, Condition};
use crate::oracle::{Failure, fingerprint};
use crate::target::Tester;
use crate::triage::reproduce::{Setting, title};
use crate::triage::{
    Complexity, Effort, Experiment, Finding, Limits, Prober, Suspect, investigate, rerun,
    share_of_ordinary_cases,
};
use std::time::Instant;

/// A rate is counted from a few failures, so the next night may well have several times as many.
const RATE_MARGIN: u64 = 4;
/// Of the failures that the trigger leaves out, this many are looked into.
const MAX_LEFT_OUT: usize = 12;
/// Two unrelated bugs would seldom both lie in so small a share of all cases.
const MAX_SHARE_OF_A_NICHE: f64 = 0.12;
/// Nor would one lie in the narrow margin around the other.
const MAX_GROWTH: f64 = 1.5;

pub struct Accepted {
    /// With no reason yet.
    pub entry: KnownFinding,
    /// What the entry covers.
    pub finding: Finding,
    /// Failures that were met on the way, and could not be shown to be this bug.
    pub left_out: Vec<Finding>,
}

fn heading(finding: &Finding, setting: &Setting) -> KnownFinding {
    KnownFinding {
        id: finding.id.clone(),
        title: title(finding, setting),
        target: Some(target_name(&setting.identity).into()),
        version: setting.identity.version.clone(),
        forms: finding.forms.clone(),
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
    entry.forms.add(&finding.failure);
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
    limits: Limits,
) -> Result<Option<Accepted>> {
    tester.study(&found.failure.variant);
    tester.study_akin(&found.failure.cases)?;
    let deadline = Instant::now() + limits.time;
    let reruns = rerun(tester, &found.failure.cases, |failure| {
        let is_alike = fingerprint::resembles(&found.failure.symptom, &failure.symptom)
            && found
                .failure
                .variant
                .iter()
                .all(|it| failure.variant.as_ref() == Some(it))
            && found
                .failure
                .output
                .is_none_or(|it| failure.output == Some(it));
        is_alike || failure.is_stray_access()
    })?;
    let Some(witness) = reruns.failure else {
        return Ok(None);
    };
    others.retain(|other| !other.covers(&witness));
    let limits = Limits {
        time: limits.time / 2,
        ..limits
    };
    let mut search = Search {
        experiments: Vec::new(),
        failures: reruns.others,
        limits,
    };
    search.failures.extend_from_slice(seen);
    let seen = seen
        .iter()
        .filter(|it| it.symptom.includes(&witness.symptom));
    let seen = seen.map(|failure| failure.clone().into()).collect();
    let mut finding = search.investigate(tester, &witness, &others, seen, Effort::THOROUGH)?;
    finding.id.clone_from(&found.id);
    finding.forms.absorb(found.forms.clone());

    let core = finding.trigger.alternatives[0].clone();
    let mut left_out: Vec<Finding> = Vec::new();
    for _ in 0..MAX_LEFT_OUT {
        let so_far = [&others[..], &left_out, std::slice::from_ref(&finding)].concat();
        let Some(failure) = search
            .take_uncovered(&so_far)
            .filter(|_| Instant::now() < deadline)
        else {
            break;
        };
        let other = search.investigate(tester, &failure, &so_far, Vec::new(), Effort::QUICK)?;
        match search.as_another_form(&other, &finding, &core, setting)? {
            Some(condition) => {
                // The first condition is needless if it adds no failure.
                let mut inside = search
                    .experiments
                    .iter()
                    .filter(|it| it.has_failed() && core.covers(it.case()));
                if inside.all(|it| condition.covers(it.case())) {
                    finding.trigger.alternatives.retain(|it| *it != core);
                }
                finding.forms.absorb(other.forms);
                finding.trigger.add(condition);
            }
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

/// Such as one for negative weights and one for constant weights, both in f32 and from 32 of them.
/// Short triggers are that alike by chance.
fn differ_in_one_clause(one: &Condition, other: &Condition) -> bool {
    const LEAST_SHARED: usize = 4;
    let shared = one.clauses.iter().filter(|it| other.clauses.contains(it));
    let shared = shared.count();
    shared >= LEAST_SHARED && one.clauses.len().max(other.clauses.len()) == shared + 1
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
        failure: &Failure,
        others: &[Finding],
        seen: Vec<Experiment>,
        effort: Effort,
    ) -> Result<Finding> {
        let mut prober = Prober::new(tester, failure, others, self.limits);
        prober.experiments = seen;
        let suspect = Suspect::new(0, failure.clone());
        let finding = investigate(&mut prober, &suspect, failure, effort)?;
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

    /// A condition for `other`, if it is a rarer form of the finding's bug, whose first condition was
    /// `own`. `docs/triage.md` has the table of what counts as one.
    fn as_another_form(
        &self,
        other: &Finding,
        finding: &Finding,
        own: &Condition,
        setting: &Setting,
    ) -> Result<Option<Condition>> {
        if !other.is_minimal || other.needs_history() != finding.needs_history() {
            return Ok(None);
        }
        let others = &other.trigger.alternatives[0];
        let experiments = self.experiments.iter().flat_map(|it| &it.failures);
        let failures: Vec<_> = experiments
            .filter(|it| other.covers(it) || finding.covers(it))
            .collect();
        let holds_for_all = |clause: &Clause| failures.iter().all(|it| clause.holds(it.case()));
        let mut common = own.clone();
        common.clauses.retain(holds_for_all);
        let meets_trigger = common == *own;
        let mut condition = others.clone();
        condition
            .clauses
            .retain(|clause| !common.clauses.contains(clause));
        condition.clauses.extend_from_slice(&common.clauses);
        common.clauses.clone_from(&condition.clauses);
        common.clauses.retain(holds_for_all);

        let witness = finding.failure.case();
        let share = |it| share_of_ordinary_cases(it, &setting.identity.supports, witness);
        let is_rare = share(&common)? <= MAX_SHARE_OF_A_NICHE;
        let is_alike = finding.forms.have_symptom(&other.failure.symptom)
            || other.forms.have_symptom(&finding.failure.symptom);
        if is_alike && share(&common)? <= MAX_GROWTH * share(own)? {
            return Ok(Some(common));
        }
        let is_same_bug = if is_alike {
            is_rare || others.covers(witness) || differ_in_one_clause(own, others)
        } else {
            is_rare && meets_trigger
        };
        Ok(is_same_bug.then_some(condition))
    }
}
