//! Maps out where a bug is, well enough that later nights seldom meet it anywhere else.

use crate::base::error::Result;
use crate::case::Case;
use crate::case::condition::{Condition, Quantity};
use crate::case::tags::{Tag, Tags};
use crate::oracle::{Failure, Symptom};
use crate::sample::{Sampler, Selection, Space};
use crate::triage::learn::{self, Effort, Learner, Stretched};
use crate::triage::{Claim, Complexity, Experiment, History, Prober, Trigger, border, shrink};
use std::collections::HashMap;
use std::time::Instant;

/// The campaign-like cases that are looked at. Only those near the condition are run.
const DRAWS: u64 = 40_000;
const DRAWS_INSIDE: usize = 400;
const DRAWS_PER_CLAUSE: usize = 200;
const DRAWS_PER_TAG: usize = 100;
const SMALL_MACS: u64 = 1 << 14;
/// Far from the seeds that people type, so that these cases add to what their runs have shown.
const FIRST_SEED: u64 = 1 << 62;
const MAX_STRAYS: usize = 24;

pub struct Alternative {
    /// Failing cases that it must cover.
    pub anchors: Vec<Vec<Case>>,
    pub condition: Condition,
}

#[derive(Default)]
pub struct Region {
    pub alternatives: Vec<Alternative>,
    /// Shrunk failures with the same kind of symptom that could not be shown to be this bug.
    pub strangers: Vec<Failure>,
}

impl Region {
    pub fn trigger(&self) -> Trigger {
        let mut trigger = Trigger::default();
        for alternative in &self.alternatives {
            trigger.add(alternative.condition.clone());
        }
        trigger
    }
}

/// Chooses which draws to run. It admits the first ones whatever they are. A rare form of a bug
/// tends to need a rare feature or an extreme size, so after those it admits only a small case with
/// a tag that few have had, or a case with the largest value yet of some quantity.
#[derive(Clone)]
struct Quota {
    left: usize,
    per_tag: usize,
    admitted: HashMap<Tag, usize>,
    records: Vec<i64>,
}

impl Quota {
    fn new(cases: usize, per_tag: usize) -> Self {
        Self {
            left: cases,
            per_tag,
            admitted: HashMap::new(),
            records: vec![0; Quantity::all().count()],
        }
    }

    fn admits(&mut self, case: &Case) -> bool {
        let tags = Tags::of(case);
        let is_rare = |tag: Tag| self.admitted.get(&tag).copied().unwrap_or(0) < self.per_tag;
        let mut is_admitted =
            self.left > 0 || (case.macs() <= SMALL_MACS && tags.iter().any(is_rare));
        self.left = self.left.saturating_sub(1);
        for (record, quantity) in self.records.iter_mut().zip(Quantity::all()) {
            let value = quantity.get(case, case.rank() - 1);
            is_admitted |= value > *record;
            *record = value.max(*record);
        }
        if is_admitted {
            for tag in tags.iter() {
                *self.admitted.entry(tag).or_default() += 1;
            }
        }
        is_admitted
    }
}

struct Mapper<'p, 'a, 't> {
    prober: &'p mut Prober<'a, 't>,
    learner: Learner,
    witness: &'p Failure,
    /// Other bugs' claims, with those of the strangers.
    others: Vec<Claim>,
    deadline: Instant,
    region: Region,
}

/// `seen` are failures that the run showed under the same finding. They are no proof of anything.
pub fn map_out(
    prober: &mut Prober,
    witness: &Failure,
    seen: &[Failure],
    others: &[Claim],
    deadline: Instant,
) -> Result<Region> {
    prober.stay_outside(others, witness);
    prober.allow(u32::MAX, prober.limits.time / 8);
    let learner = Learner::new(prober, &witness.cases)?;
    let mut mapper = Mapper {
        prober,
        learner,
        witness,
        others: others.to_vec(),
        deadline,
        region: Region::default(),
    };
    mapper.allow_one_part_in(4);
    // Shrinking it again leaves the cases just below it among the experiments.
    let limits = mapper.prober.limits;
    mapper.prober.limits.time = limits.time / 4;
    shrink::shrink(mapper.prober, witness.clone())?;

    let anchors = vec![witness.cases.clone()];
    mapper.allow_one_part_in(3);
    let condition = mapper
        .learner
        .learn(mapper.prober, &anchors, Effort::THOROUGH)?;
    mapper
        .region
        .alternatives
        .push(Alternative { anchors, condition });
    let seen = seen.iter().map(|failure| Experiment {
        cases: failure.cases.clone(),
        symptom: Some(failure.symptom()),
    });
    mapper.prober.experiments.extend(seen);
    mapper.allow_one_part_in(2);
    mapper.draw_nearby()?;
    mapper.allow_one_part_in(2);
    let first = &mut mapper.region.alternatives[0];
    first.condition = mapper
        .learner
        .learn(mapper.prober, &first.anchors, Effort::QUICK)?;
    mapper.place_strays()?;
    mapper.allow_one_part_in(1);
    mapper.prober.limits = limits;
    Ok(mapper.region)
}

impl Mapper<'_, '_, '_> {
    /// Gives the next step a share of the time that is left, and keeps it clear of the other bugs.
    fn allow_one_part_in(&mut self, parts: u32) {
        self.prober.stay_outside(&self.others, self.witness);
        self.prober.allow(
            u32::MAX,
            self.deadline.saturating_duration_since(Instant::now()) / parts,
        );
    }

    /// Runs cases as a night would draw them, that meet the condition or break one clause of it.
    fn draw_nearby(&mut self) -> Result<()> {
        let mut sampler = Sampler::new(
            Selection::new(Space::Wide, FIRST_SEED),
            self.prober.supports().clone(),
            Vec::new(),
        )?;
        if self.witness.case().plan.is_some() {
            sampler = sampler.with_plan_options();
        }
        let condition = &self.region.alternatives[0].condition;
        let mut inside = Quota::new(DRAWS_INSIDE, 0);
        let mut outside =
            vec![Quota::new(DRAWS_PER_CLAUSE, DRAWS_PER_TAG); condition.clauses.len()];
        for trial in (0..DRAWS).map_while(|index| sampler.trial(index).ok()) {
            if self.prober.is_spent() {
                break;
            }
            let Some(first) = trial.cases.len().checked_sub(self.witness.cases.len()) else {
                continue;
            };
            let case = &trial.cases[trial.cases.len() - 1];
            let quota = match (0..outside.len())
                .find(|&index| learn::breaks_only(condition, index, case))
            {
                Some(index) => &mut outside[index],
                None if condition.holds(case) => &mut inside,
                None => continue,
            };
            if self.prober.can_try(case) && quota.admits(case) {
                self.prober.probe(&trial.cases[first..])?;
            }
        }
        Ok(())
    }

    /// Gives each failure outside the region a place in it, or leaves it to another bug.
    fn place_strays(&mut self) -> Result<()> {
        let mut dismissed: Vec<Vec<Case>> = Vec::new();
        for _ in 0..MAX_STRAYS {
            self.allow_one_part_in(3);
            let trigger = self.region.trigger();
            let is_stray = |experiment: &&Experiment| {
                !trigger.covers(experiment.case())
                    && !self.prober.is_avoided(experiment.case())
                    && !dismissed.contains(&experiment.cases)
            };
            let strays = learn::failures(&self.prober.experiments).filter(is_stray);
            let Some(stray) = strays.min_by_key(|stray| Complexity::of(&stray.cases)) else {
                break;
            };
            let cases = stray.cases.clone();
            if Instant::now() >= self.deadline {
                break;
            }
            if let Some(failure) = self.prober.afresh(&cases)?
                && !self.widen_to(&failure, Stretched::is_borne_out)?
            {
                self.place_apart(failure)?;
            }
            dismissed.push(cases);
        }
        Ok(())
    }

    /// Stretches the nearest alternative over the failure, if the result `is_good`.
    fn widen_to(&mut self, stray: &Failure, is_good: fn(&Stretched) -> bool) -> Result<bool> {
        self.allow_one_part_in(3);
        let broken_clauses =
            |alternative: &&mut Alternative| alternative.condition.broken_by(stray.case()).count();
        let Some(nearest) = self
            .region
            .alternatives
            .iter_mut()
            .min_by_key(broken_clauses)
        else {
            return Ok(false);
        };
        let stretched = self.learner.stretch(
            self.prober,
            &nearest.condition,
            &nearest.anchors,
            &stray.cases,
            Effort::BRIEF,
        )?;
        if !is_good(&stretched) {
            return Ok(false);
        }
        nearest.anchors.push(stray.cases.clone());
        nearest.condition = stretched.condition;
        Ok(true)
    }

    /// Shrinks the failure outside the region. If it is then too far away to stretch to, it gets a
    /// condition of its own. That becomes another alternative if the failure shrinks into the region
    /// or shares its niche, and otherwise the failure is a stranger.
    fn place_apart(&mut self, stray: Failure) -> Result<()> {
        let own = self.claim(self.witness.family(), self.region.trigger());
        let claims = [&self.others[..], std::slice::from_ref(&own)].concat();
        self.prober.stay_outside(&claims, &stray);
        let outside = shrink::shrink(self.prober, stray.clone())?;
        let is_minimal = !self.prober.is_spent();
        if is_minimal && self.widen_to(&outside, Stretched::is_slight)? {
            return Ok(());
        }
        let is_same_bug =
            is_minimal && border::shrinks_into(self.prober, &stray, &outside, &[own])?.is_some();

        self.allow_one_part_in(3);
        self.prober.stay_outside(&claims, &outside);
        let anchors = vec![outside.cases.clone()];
        let condition = self.learner.learn(self.prober, &anchors, Effort::QUICK)?;
        if is_same_bug || (is_minimal && self.lies_in_same_niche(&condition)) {
            self.region
                .alternatives
                .push(Alternative { anchors, condition });
        } else {
            self.others
                .push(self.claim(outside.family(), condition.into()));
            self.region.strangers.push(outside);
        }
        Ok(())
    }

    /// Whether the failures under another condition all share clauses with the region that few cases
    /// meet. Two unrelated bugs with one symptom would seldom both lie there.
    fn lies_in_same_niche(&self, other: &Condition) -> bool {
        const LEAST_FAILURES: usize = 20;
        const MAX_SHARE_OF_CASES: f64 = 0.12;
        let failures = learn::failures(&self.prober.experiments).map(Experiment::case);
        let failing: Vec<&Case> = failures
            .filter(|case| other.holds(case) && !self.prober.is_avoided(case))
            .collect();
        let mut shared = self.region.alternatives[0].condition.clone();
        shared
            .clauses
            .retain(|clause| failing.iter().all(|case| clause.holds(case)));
        failing.len() >= LEAST_FAILURES
            && self.learner.share_of_cases(&shared) <= MAX_SHARE_OF_CASES
    }

    fn claim(&self, symptom: Symptom, trigger: Trigger) -> Claim {
        Claim {
            id: String::new(),
            symptoms: vec![symptom],
            trigger,
            history: History::of(&self.witness.cases),
        }
    }
}
