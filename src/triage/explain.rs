//! Says what the bug behind a shrunk case needs, and what it does not.

use super::learn::{self, Effort, Learner};
use super::probe::Prober;
use super::{Claim, Finding, Limits};
use crate::base::error::Result;
use crate::case::Case;
use crate::case::condition::{Choice, Clause, Condition};
use crate::case::tags::{Role, Tag, Tags};
use std::time::{Duration, Instant};

/// A trigger only decides how failures are shown, so it is not worth a long wait.
const MAX_TIME: Duration = Duration::from_secs(10);

/// Before a deadline, most of the time that is left is for the failures that wait.
fn time_to_learn(limits: Limits) -> Duration {
    const SHARE_OF_WHAT_IS_LEFT: u32 = 5;
    let left = limits.deadline.map_or(Duration::MAX, |deadline| {
        deadline.saturating_duration_since(Instant::now()) / SHARE_OF_WHAT_IS_LEFT
    });
    MAX_TIME.min(limits.time).min(left)
}

/// A setting does not matter if cases fail both with and without each of its properties.
struct Setting {
    name: &'static str,
    properties: &'static [fn(&Case) -> bool],
}

const SETTINGS: [Setting; 7] = [
    Setting {
        name: "batch",
        properties: &[|case| case.batch > 1],
    },
    Setting {
        name: "groups",
        properties: &[|case| case.groups > 1],
    },
    Setting {
        name: "channels",
        properties: &[
            |case| case.in_channels_per_group > 1,
            |case| case.out_channels_per_group > 1,
        ],
    },
    Setting {
        name: "padding",
        properties: &[|case| case.any_axis(|axis| axis.pad_lower != 0 || axis.pad_upper != 0)],
    },
    Setting {
        name: "rank",
        properties: &[|case| case.rank() > 1],
    },
    Setting {
        name: "bias",
        properties: &[|case| case.bias],
    },
    Setting {
        name: "layout",
        properties: &[
            |case| Tag::Layouts.holds(case),
            |case| Tag::ChannelsLast.holds(case),
        ],
    },
];

/// Gives a finding its trigger. One that was not fully shrunk may need anything that it has.
pub fn explain(prober: &mut Prober, finding: &mut Finding) -> Result<()> {
    if !finding.is_minimal {
        finding.trigger = all_features(finding.failure.case()).into();
        return Ok(());
    }
    prober.allow(prober.limits.steps, time_to_learn(prober.limits));
    let anchors = [finding.failure.cases.clone()];
    // Each of these failures costs a new process.
    let effort = if finding.failure.kind.is_fatal() || finding.needs_history() {
        Effort::BRIEF
    } else {
        Effort::QUICK
    };
    let mut learner = Learner::new(prober, &anchors[0])?;
    let mut condition = learner.learn(prober, &anchors, effort)?;
    let failing: Vec<&Case> = learn::failures(&prober.experiments)
        .map(|experiment| experiment.case())
        .filter(|case| condition.holds(case))
        .collect();
    finding.irrelevant = irrelevant_settings(&condition, &failing);
    if !prober.supports().declares(Tag::Groups) {
        condition.clauses.iter_mut().for_each(leave_out_groups);
    }
    finding.trigger = condition.into();
    Ok(())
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

/// An earlier finding whose trigger all but covers this one's shrunk case, and a condition for both.
/// It is a guess, so it is never made for a known finding.
pub fn stretch_over<'f>(
    prober: &mut Prober,
    finding: &Finding,
    earlier: &'f [Finding],
    claims: &[Claim],
) -> Result<Option<(&'f Finding, Condition)>> {
    let stray = &finding.failure;
    prober.allow(prober.limits.steps, time_to_learn(prober.limits));
    if !finding.is_minimal {
        return Ok(None);
    }
    for neighbour in earlier {
        if neighbour.failure.cases.len() != stray.cases.len() {
            continue;
        }
        let Some(condition) = neighbour.trigger.nearest(stray.case()) else {
            continue;
        };
        if condition.broken_by(stray.case()).count() != 1
            || !condition.holds(neighbour.failure.case())
        {
            continue;
        }
        let others: Vec<Claim> = claims
            .iter()
            .filter(|claim| claim.id != neighbour.id)
            .cloned()
            .collect();
        prober.stay_outside(&others, stray);
        let anchors = [neighbour.failure.cases.clone()];
        let mut learner = Learner::new(prober, &anchors[0])?;
        let stretched =
            learner.stretch(prober, condition, &anchors, &stray.cases, Effort::QUICK)?;
        if stretched.is_slight() {
            return Ok(Some((neighbour, stretched.condition)));
        }
    }
    Ok(None)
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

fn irrelevant_settings(condition: &Condition, failing: &[&Case]) -> Vec<String> {
    let varies = |property: &dyn Fn(&Case) -> bool| {
        failing
            .iter()
            .any(|case| property(case) != property(failing[0]))
    };
    let mut names: Vec<&str> = Vec::new();
    for setting in &SETTINGS {
        if setting.properties.iter().all(|property| varies(property)) {
            names.push(setting.name);
        }
    }
    let chooses = |is_key: fn(&Choice) -> bool| {
        condition
            .clauses
            .iter()
            .any(|clause| matches!(clause, Clause::Choice(choice) if is_key(choice)))
    };
    if varies(&|case| case.pass == failing[0].pass)
        && !chooses(|choice| matches!(choice, Choice::Pass(_)))
    {
        names.push("pass");
    }
    if varies(&|case| case.dtype == failing[0].dtype)
        && !chooses(|choice| matches!(choice, Choice::Dtype(_)))
    {
        names.push("type");
    }
    names.into_iter().map(String::from).collect()
}
