//! Says what the bug behind a shrunk case needs, what it does not, and how to avoid it.

use super::learn::{self, Effort};
use super::{Experiment, Finding, Prober};
use crate::base::error::Result;
use crate::case::Case;
use crate::case::condition::{Clause, Condition};
use crate::case::tags::{Role, Tag, Tags};
use std::time::{Duration, Instant};

/// Before a deadline, most of the time that is left is for the failures that wait.
const PARTS_OF_WHAT_IS_LEFT: u32 = 5;

/// A setting does not matter if cases failed both with and without each of its properties.
type Setting = (&'static str, &'static [fn(&Case) -> bool]);

const SETTINGS: [Setting; 6] = [
    ("batch", &[|case| case.batch > 1]),
    ("groups", &[|case| case.groups > 1]),
    (
        "channels",
        &[
            |case| case.in_channels_per_group > 1,
            |case| case.out_channels_per_group > 1,
        ],
    ),
    (
        "padding",
        &[|case| case.any_axis(|axis| axis.pad_lower != 0 || axis.pad_upper != 0)],
    ),
    ("bias", &[|case| case.bias]),
    (
        "layout",
        &[
            |case| Tag::Layouts.holds(case),
            |case| Tag::ChannelsLast.holds(case),
        ],
    ),
];

/// Ways to ask for a convolution that leave its result as it is.
const MANNERS: [Tag; 6] = [
    Tag::WeightsAsInputs,
    Tag::DynamicSizes,
    Tag::AutoPad,
    Tag::OutputShape,
    Tag::ChannelsLast,
    Tag::Layouts,
];

/// Gives a finding its trigger. One that was not fully shrunk may need anything that it has.
pub fn explain(prober: &mut Prober, finding: &mut Finding, effort: Effort) -> Result<()> {
    if !finding.is_minimal {
        finding.trigger = all_features(finding.failure.case()).into();
        add_forms(finding, prober);
        return Ok(());
    }
    let left = prober.limits.deadline.map_or(Duration::MAX, |deadline| {
        deadline.saturating_duration_since(Instant::now()) / PARTS_OF_WHAT_IS_LEFT
    });
    prober.allow(u32::MAX, effort.time.min(prober.limits.time).min(left));
    prober.takes_graver = false;
    let mut learned = learn::learn(prober, &finding.failure.cases, effort)?;

    let is_inside = |experiment: &&Experiment| learned.condition.holds(experiment.case());
    let failing: Vec<&Experiment> = prober.failing().filter(is_inside).collect();
    finding.irrelevant = irrelevant_settings(prober, &failing, &learned.condition);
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

fn all_features(case: &Case) -> Condition {
    let roles = [
        Role::Pass,
        Role::Dtype,
        Role::Feature,
        Role::Setting,
        Role::Size,
    ];
    let tags: Vec<Tag> = (Tags::of(case) & Tags::with_roles(&roles)).iter().collect();
    Condition::of_tags(&tags)
}

fn irrelevant_settings(
    prober: &Prober,
    failing: &[&Experiment],
    condition: &Condition,
) -> Vec<String> {
    let fails_with = |holds: &dyn Fn(&Case) -> bool| failing.iter().any(|it| holds(it.case()));
    let fails_either_way =
        |holds: &fn(&Case) -> bool| fails_with(holds) && fails_with(&|case| !holds(case));
    let trigger = condition.to_string();
    let mut names = Vec::new();
    for (name, properties) in SETTINGS {
        let stem = name.trim_end_matches("ding");
        if properties.iter().all(fails_either_way) && !trigger.contains(stem) {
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
        if values.len() > 1 && values.iter().all(|tag| fails_with(&|case| tag.holds(case))) {
            names.push(name.into());
        }
    }
    names
}
