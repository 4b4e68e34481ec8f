//! From a failure that no finding covers to a finding that does.

use super::confirm::confirm;
use super::explain::explain;
use super::{Complexity, Effort, Finding, Limits, Prober, Reruns, shrink};
use crate::base::error::Result;
use crate::case::Case;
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

    /// A stray access may turn out to lie in a case of the history.
    fn become_cause(&mut self, confirmed: &Failure) {
        let mut history = self.history.iter();
        if let Some((seed, case)) = history.find(|(_, case)| case == confirmed.case()) {
            self.seed = *seed;
            self.failure.cases = vec![case.clone()];
        }
    }
}

pub struct Examination {
    /// The suspect's failure as it showed again, with only the cases that it needs.
    pub confirmed: Option<Failure>,
    /// Empty if an earlier finding covers that. Otherwise the suspect belongs to the last.
    pub findings: Vec<Finding>,
    /// The simplest failure of each other symptom that came on the way.
    pub met: Vec<Failure>,
}

/// `earlier` are the known findings that are in force, and the run's own.
pub fn examine(
    tester: &mut Tester,
    mut suspect: Suspect,
    earlier: &[Finding],
    limits: Limits,
) -> Result<Examination> {
    tester.study(&suspect.failure.variant);
    let mut reruns = confirm(tester, &suspect, limits)?;
    let mut met = std::mem::take(&mut reruns.others);
    let mut findings: Vec<Finding> = Vec::new();
    match reruns.found.first() {
        None => findings.push(Finding::new(&suspect, suspect.failure.clone(), reruns.rate)),
        Some(confirmed) if earlier.iter().any(|finding| finding.covers(confirmed)) => {}
        Some(confirmed) => {
            suspect.become_cause(confirmed);
            while findings.len() < MAX_FINDINGS_PER_SUSPECT {
                let mut others = [earlier, &findings].concat();
                others.retain(|it| it.accepted.is_some() || !it.fails_same_check(confirmed));
                let mut prober = Prober::new(tester, confirmed, &others, limits);
                let finding = investigate(&mut prober, &suspect, &reruns, Effort::QUICK)?;
                met.append(&mut prober.met);
                // If it leaves the suspect out, shrinking slid into another bug.
                let is_done = !finding.is_minimal || finding.covers(confirmed);
                findings.push(finding);
                if is_done {
                    break;
                }
            }
        }
    }
    met.retain(|failure| !earlier.iter().any(|finding| finding.covers(failure)));
    met.sort_by_cached_key(|failure| (failure.symptom.clone(), Complexity::of(&failure.cases)));
    met.dedup_by(|one, other| one.symptom == other.symptom);
    let target = tester.identity();
    Ok(Examination {
        confirmed: reruns.found.into_iter().next(),
        findings: findings.into_iter().map(|it| it.on(target)).collect(),
        met,
    })
}

/// Shrinks a failure that has been confirmed, and learns its trigger.
pub fn investigate(
    prober: &mut Prober,
    suspect: &Suspect,
    confirmed: &Reruns,
    effort: Effort,
) -> Result<Finding> {
    let failure = &confirmed.found[0];
    let mut finding = Finding::new(suspect, failure.clone(), confirmed.rate);
    prober.adapt_to(confirmed);
    // If the result does not fail in a new process, one process's leftovers misled the search.
    for is_isolated in [false, true] {
        prober.is_isolated = is_isolated;
        let experiments_before = prober.experiments.len();
        let smallest = shrink::shrink(prober, failure.clone())?;
        let is_minimal = !prober.is_spent();
        let reruns = prober.rerun(&smallest.cases)?;
        if let Some(failure) = reruns.found.into_iter().next() {
            finding = Finding::new(suspect, failure, reruns.rate);
            finding.is_minimal = is_minimal;
            break;
        }
        prober.experiments.truncate(experiments_before);
    }
    explain(prober, &mut finding, effort)?;
    Ok(finding)
}
