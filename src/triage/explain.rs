//! Says what the bug behind a shrunk case needs, what it does not, and how to avoid it.

use super::learn::{self, Effort};
use super::{Experiment, Finding, Prober};
use crate::base::error::Result;
use crate::case::Case;
use crate::case::condition::{Clause, Condition};
use crate::case::tags::{Role, Tag, Tags};
use crate::oracle::{Symptom, WrongValues};

/// A name, and how to give a case another case's value of it.
type Setting = (&'static str, fn(&Case, &mut Case));

const SETTINGS: [Setting; 6] = [
    ("batch", |from, to| to.batch = from.batch),
    ("groups", |from, to| to.groups = from.groups),
    ("channels", |from, to| {
        to.in_channels_per_group = from.in_channels_per_group;
        to.out_channels_per_group = from.out_channels_per_group;
    }),
    ("padding", |from, to| {
        for (from, to) in from.axes.iter().zip(&mut to.axes) {
            (to.pad_lower, to.pad_upper) = (from.pad_lower, from.pad_upper);
        }
    }),
    ("bias", |from, to| to.bias = from.bias),
    ("layout", |from, to| to.layout = from.layout),
];

/// Ways to ask for a convolution that leave its result as it is.
const MANNERS: [Tag; 7] = [
    Tag::WeightsAsInputs,
    Tag::DynamicSizes,
    Tag::OmitsDefaults,
    Tag::AutoPad,
    Tag::OutputShape,
    Tag::ChannelsLast,
    Tag::Layouts,
];

/// Gives a finding its trigger. One that was not fully shrunk may need anything that it has.
pub fn explain(prober: &mut Prober, finding: &mut Finding, effort: Effort) -> Result<()> {
    if let Some(tags) = tags_without_learning(finding, !prober.limits.learning_time.is_zero()) {
        finding.trigger = Condition::of_tags(&Vec::from_iter(tags.iter())).into();
        add_forms(finding, prober);
        return Ok(());
    }
    let limits = prober.limits;
    prober.allow(
        u32::MAX,
        effort.time.min(limits.time).min(limits.learning_time),
    );
    prober.takes_graver = false;
    let mut learned = learn::learn(prober, &finding.failure.cases, effort)?;

    finding.irrelevant = irrelevant_settings(prober, finding.failure.case(), &learned.condition);
    if !prober.supports().declares(Tag::Groups) {
        let clauses = learned.condition.clauses.iter_mut();
        clauses.chain(&mut learned.cures).for_each(leave_out_groups);
    }
    finding.remedy = remedy(&learned.cures);
    finding.prediction = learned.prediction;
    finding.trigger = learned.condition.into();
    add_forms(finding, prober);
    Ok(())
}

fn add_forms(finding: &mut Finding, prober: &Prober) {
    for failure in prober.failing().flat_map(|it| &it.failures) {
        if finding.trigger.covers(failure.case()) {
            finding.forms.add(failure);
        }
    }
}

/// Where there are no groups, "per group" would only puzzle.
fn leave_out_groups(clause: &mut Clause) {
    let text = match clause {
        Clause::Has(tag @ (Tag::InChannels | Tag::OutChannels)) => format!("{} > 1", tag.name()),
        Clause::Lacks(tag @ (Tag::InChannels | Tag::OutChannels)) => format!("{} == 1", tag.name()),
        _ => clause.to_string().replace("_per_group", ""),
    };
    if let Ok(mut condition) = text.parse::<Condition>() {
        *clause = condition.clauses.remove(0);
    }
}

/// Of the clauses whose breaking always cured the bug, the one that changes a model least.
fn remedy(cures: &[Clause]) -> Option<String> {
    let upheaval = |clause: &&Clause| match clause {
        Clause::Comparison(comparison) if comparison.modulus.is_some() => 0,
        Clause::Has(tag) | Clause::Lacks(tag) if MANNERS.contains(tag) => 1,
        Clause::Choice(_) => 2,
        Clause::Has(_) | Clause::Lacks(_) => 3,
        Clause::Comparison(_) => 4,
    };
    let choices = cures.iter().filter(|it| it.opposite_words().is_some());
    choices.min_by_key(upheaval)?.opposite_words()
}

fn tags_without_learning(finding: &Finding, learns: bool) -> Option<Tags> {
    let roles = [
        Role::Pass,
        Role::Dtype,
        Role::Feature,
        Role::Setting,
        Role::Size,
    ];
    let left = Tags::of(finding.failure.case()) & Tags::with_roles(&roles);
    if finding.failure.symptom == Symptom::WrongValues(WrongValues::Saturation) {
        // The oracle has named the cause.
        Some(Tags::new(&[Tag::OwnWeights]))
    } else if !finding.is_minimal {
        Some(left)
    } else {
        let plain = Tags::new(&[Tag::Fwd, Tag::F32, Tag::Conv]);
        let original = Tags::of(finding.original.last()?);
        (!learns).then(|| (left & original) - plain)
    }
}

/// Those that failing cases differ in, and whose every value leaves the witness in the condition.
fn irrelevant_settings(prober: &Prober, witness: &Case, condition: &Condition) -> Vec<String> {
    let failing = || {
        prober
            .failing()
            .map(Experiment::case)
            .filter(|it| condition.holds(it))
    };
    let mut names = Vec::new();
    for (name, copy) in SETTINGS {
        let with_that_of = |other: &Case| {
            let mut changed = witness.clone();
            copy(other, &mut changed);
            changed.repaired().filter(|changed| changed != witness)
        };
        let mut tried = prober
            .experiments
            .iter()
            .filter_map(|it| with_that_of(it.case()));
        if failing().any(|it| with_that_of(it).is_some()) && tried.all(|it| condition.holds(&it)) {
            names.push(name.into());
        }
    }
    for (name, role) in [
        ("rank", Role::Rank),
        ("pass", Role::Pass),
        ("type", Role::Dtype),
    ] {
        let values = Tags::with_roles(&[role]).iter();
        let values: Vec<Tag> = values
            .filter(|&it| prober.supports().declares(it))
            .collect();
        if values.len() > 1 && values.iter().all(|tag| failing().any(|it| tag.holds(it))) {
            names.push(name.into());
        }
    }
    names
}
