//! Finds out whose a failure is: a claim's that does not cover it as it stands, or a new finding's.

use super::confirm::{self, Reruns};
use super::explain::{explain, stretch_over};
use super::{Claim, Finding, Limits, Prober, border, shrink, stray};
use crate::base::error::Result;
use crate::case::Case;
use crate::case::condition::Condition;
use crate::oracle::Failure;
use crate::target::Tester;

/// One case can hold several bugs, and each costs a whole shrink.
const MAX_FINDINGS_PER_SUSPECT: usize = 3;

/// A failure that is waiting to be understood.
#[derive(Clone)]
pub struct Suspect {
    pub seed: u64,
    pub failure: Failure,
    /// What the worker had passed before, oldest first, with the seed of each.
    pub history: Vec<(u64, Case)>,
}

impl Suspect {
    pub fn new(seed: u64, failure: Failure) -> Self {
        Self {
            seed,
            failure,
            history: Vec::new(),
        }
    }

    pub(super) fn earlier_cases(&self) -> Vec<Case> {
        self.history.iter().map(|(_, case)| case.clone()).collect()
    }
}

#[derive(Default)]
pub struct Examination {
    /// Those that were met on the way.
    pub findings: Vec<Finding>,
    /// The id of the claim or the finding that the suspect belongs to.
    pub owner: String,
    /// Whether the owner is among `findings`, one of which may share its id with a known finding.
    pub is_owner_new: bool,
    /// For the debug log.
    pub reason: String,
    /// An alternative for the owner's trigger, which left out a case with its bug.
    pub wider: Option<Condition>,
}

impl Examination {
    fn assign(&mut self, owner: &str, reason: String) {
        self.owner = owner.into();
        self.is_owner_new = false;
        self.reason = reason;
    }

    fn add(&mut self, finding: Finding, reason: String) {
        self.assign(&finding.id, reason);
        self.is_owner_new = true;
        self.findings.push(finding);
    }
}

fn claims_on_family(claims: &[Claim], failure: &Failure) -> Vec<Claim> {
    claims
        .iter()
        .filter(|claim| claim.has_family_of(failure))
        .cloned()
        .collect()
}

/// `known` are the claims of known findings, and `earlier` the run's own findings.
pub fn examine(
    tester: &mut Tester,
    suspect: &Suspect,
    known: &[Claim],
    earlier: &[Finding],
    limits: Limits,
) -> Result<Examination> {
    let access = stray::access_behind(tester, suspect)?;
    let suspect = access.as_ref().unwrap_or(suspect);
    let mut prober = Prober::new(tester, &suspect.failure, limits);
    let mut examination = Examination::default();
    let Reruns { failure, rate } = confirm::confirm(&mut prober, suspect)?;
    let Some(confirmed) = failure else {
        let finding = Finding::new(suspect, suspect.failure.clone(), rate);
        examination.add(
            finding,
            "it never failed again, alone or after the cases before it".into(),
        );
        return Ok(examination);
    };
    prober.expect_rate(rate);

    let mut earlier = earlier.to_vec();
    earlier.retain(|finding| finding.failure.family() == confirmed.family());
    // The known findings' come first, so that they win where several fit.
    let mut claims = claims_on_family(known, &confirmed);
    claims.extend(earlier.iter().map(Finding::claim));
    if let Some(claim) = claims.iter().find(|claim| claim.covers(&confirmed)) {
        examination.assign(
            &claim.id,
            format!(
                "cut down to the cases that it needs, it meets {}",
                claim.trigger
            ),
        );
        return Ok(examination);
    }
    if let Some(claim) = border::covered_on_other_data(&mut prober, &confirmed, &claims)? {
        examination.assign(
            &claim.id,
            "the same case shows that symptom on other data".into(),
        );
        return Ok(examination);
    }
    while examination.findings.len() < MAX_FINDINGS_PER_SUSPECT {
        prober.stay_outside(&claims, &confirmed);
        let mut finding = reduce(&mut prober, suspect, &confirmed)?;
        let smallest = finding.failure.case().clone();
        if finding.is_minimal
            && let Some(claim) =
                border::shrinks_into(&mut prober, &confirmed, &finding.failure, &claims)?
        {
            examination.assign(
                &claim.id,
                format!(
                    "it shrinks to {smallest}, and from there into {}",
                    claim.trigger
                ),
            );
            examination.is_owner_new = examination
                .findings
                .iter()
                .any(|finding| finding.claim() == *claim);
            examination.wider = claim.trigger.without_clauses_broken_by(&smallest);
            break;
        }
        if let Some((neighbour, wider)) = stretch_over(&mut prober, &finding, &earlier, &claims)? {
            examination.assign(
                &neighbour.id,
                format!(
                    "it shrinks to {smallest}, and the trigger hardly grows by becoming {wider}"
                ),
            );
            examination.is_owner_new = examination.findings.contains(neighbour);
            examination.wider = Some(wider);
            break;
        }
        prober.stay_outside(&claims, &finding.failure);
        explain(&mut prober, &mut finding)?;
        let mut claim = finding.claim();
        // A mistake that leaves a small case without values would hardly give a large one all of them.
        if finding.failure.symptom().lacks_values() && !confirmed.symptom().lacks_values() {
            claim.symptoms = vec![finding.failure.symptom()];
            claim.trigger = Condition::default().into();
        }
        let is_sure = finding.is_minimal && !finding.is_flaky() && !finding.needs_history();
        earlier.push(finding.clone());
        examination.add(
            finding,
            format!("it shrinks to {smallest}, which nothing earlier accounts for"),
        );
        // A trigger that leaves the suspect out is too narrow, or shrinking slid into another bug.
        if !is_sure || claim.covers(&confirmed) {
            break;
        }
        claims.push(claim);
    }
    Ok(examination)
}

/// For a failure that is new whatever the claims say. It is shrunk away from them where it can be.
pub fn examine_as_new(
    tester: &mut Tester,
    suspect: &Suspect,
    claims: &[Claim],
    limits: Limits,
) -> Result<Finding> {
    let mut prober = Prober::new(tester, &suspect.failure, limits);
    let Reruns { failure, rate } = confirm::confirm(&mut prober, suspect)?;
    let Some(confirmed) = failure else {
        return Ok(Finding::new(suspect, suspect.failure.clone(), rate));
    };
    prober.expect_rate(rate);

    let claims = claims_on_family(claims, &confirmed);
    prober.stay_outside(&claims, &confirmed);
    let smaller = shrink::shrink(&mut prober, confirmed.clone())?;
    if claims.iter().any(|claim| claim.covers(&smaller)) {
        return Ok(Finding::new(suspect, confirmed, rate));
    }
    prober.stay_outside(&claims, &smaller);
    let mut finding = reduce(&mut prober, suspect, &smaller)?;
    explain(&mut prober, &mut finding)?;
    Ok(finding)
}

/// Shrinks the failure to one that also shows in a new process.
fn reduce(prober: &mut Prober, suspect: &Suspect, confirmed: &Failure) -> Result<Finding> {
    if let Some(finding) = shrink_and_rerun(prober, suspect, confirmed)? {
        return Ok(finding);
    }
    // One process's leftovers misled the search.
    prober.isolate();
    if let Some(finding) = shrink_and_rerun(prober, suspect, confirmed)? {
        return Ok(finding);
    }
    let mut rate = confirm::measure(prober, &confirmed.cases)?.rate;
    rate.count(true);
    Ok(Finding::new(suspect, confirmed.clone(), rate))
}

fn shrink_and_rerun(
    prober: &mut Prober,
    suspect: &Suspect,
    confirmed: &Failure,
) -> Result<Option<Finding>> {
    let smallest = shrink::shrink(prober, confirmed.clone())?;
    let is_minimal = !prober.is_spent();
    let Reruns { failure, rate } = confirm::measure(prober, &smallest.cases)?;
    Ok(failure.map(|failure| Finding {
        is_minimal,
        ..Finding::new(suspect, failure, rate)
    }))
}
