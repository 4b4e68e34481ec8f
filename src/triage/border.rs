//! Whether a failure that a claim does not cover is that claim's bug all the same.
//!
//! Both tests are experiments on the target. When in doubt they say no, since a wrong split costs
//! a minute and a wrong merge costs a bug.

use super::probe::Prober;
use super::shrink::{self, OTHER_DATA_SEEDS, reseeded};
use super::{Claim, edits};
use crate::base::error::Result;
use crate::case::condition::{Clause, Where};
use crate::case::tags::{Role, Tag, Tags};
use crate::case::{Case, Data, Pass};
use crate::oracle::Failure;

const DATA_ATTEMPTS: u64 = 4;

/// For a case inside a claim's trigger with another class of wrong values: the claim that covers
/// the same case on other data. A sum can be zero, or a term as small as a rounding, by chance.
pub fn covered_on_other_data<'c>(
    prober: &mut Prober,
    failure: &Failure,
    claims: &'c [Claim],
) -> Result<Option<&'c Claim>> {
    let is_inside = |claim: &Claim| claim.trigger.covers(failure.case());
    if !prober.depends_on_data() || !claims.iter().any(is_inside) {
        return Ok(None);
    }
    let with_plain_data = |case: &Case| Case {
        data: Data::default(),
        ..case.clone()
    };
    let plain: Vec<Case> = failure.cases.iter().map(with_plain_data).collect();
    for cases in [&plain, &failure.cases] {
        for seed in 0..DATA_ATTEMPTS {
            let Some(other) = prober.probe(&reseeded(cases, seed))? else {
                continue;
            };
            let covers = |claim: &&Claim| claim.covers(&other) && is_inside(claim);
            if let Some(claim) = claims.iter().find(covers) {
                return Ok(Some(claim));
            }
        }
    }
    Ok(None)
}

/// The claim that a failure shrinks into. `outside` is as simple as `original` gets outside the claims.
///
/// Any case may shrink into a commoner bug. So each feature that it loses on the way must be one
/// that it did not need: it must also fail with that feature alone taken away.
pub fn shrinks_into<'c>(
    prober: &mut Prober,
    original: &Failure,
    outside: &Failure,
    claims: &'c [Claim],
) -> Result<Option<&'c Claim>> {
    if !claims.iter().any(|claim| claim.has_symptom_of(outside)) {
        return Ok(None);
    }
    prober.stay_outside(&[], outside);
    let inside = shrink::shrink(prober, outside.clone())?;
    let fits = |claim: &&Claim| {
        claim.has_symptom_of(outside)
            && claim.trigger.covers(inside.case())
            && claim.needs_history() == (inside.cases.len() > 1)
            && claim.history.is_met_by(&inside.cases)
    };
    let Some(claim) = claims.iter().find(fits) else {
        return Ok(None);
    };

    // With an axis gone, another one takes its position, and may meet this claim's bug there.
    let has_lost_an_axis = inside.case().rank() < outside.case().rank();
    if has_lost_an_axis
        && let Some(nearest) = claim.trigger.nearest(outside.case())
        && nearest.broken_by(outside.case()).any(is_about_one_position)
    {
        return Ok(None);
    }

    let roles = [
        Role::Pass,
        Role::Dtype,
        Role::Rank,
        Role::Feature,
        Role::Setting,
        Role::Size,
    ];
    let lost = (Tags::of(outside.case()) - Tags::of(inside.case())) & Tags::with_roles(&roles);
    for tag in lost.iter() {
        // A case that small can stop failing from any change at all, so the original gets a try too.
        if !fails_without(prober, tag, outside)? && !fails_without(prober, tag, original)? {
            return Ok(None);
        }
    }
    Ok(Some(claim))
}

fn is_about_one_position(clause: &Clause) -> bool {
    matches!(clause, Clause::Comparison(comparison) if matches!(comparison.left.axes, Where::At(_)))
}

/// Whether it still fails with the tag taken away, and as little else changed as can be.
fn fails_without(prober: &mut Prober, tag: Tag, failure: &Failure) -> Result<bool> {
    let case = failure.case();
    if !tag.holds(case) {
        return Ok(false);
    }
    let mut variants =
        shrink::simpler_variants(&failure.cases, &edits::groups(case).concat(), prober);
    // Moving a size elsewhere, as from groups to batch, may give another bug what it needs.
    let needs = |case: &Case| Tags::of(case) & Tags::with_roles(&[Role::Feature, Role::Size]);
    // Another pass may lack the operand that has the tag, and have a bug of its own.
    let keeps_pass = |variant: &Case| tag.role() == Role::Pass || variant.pass == case.pass;
    let only_loses = |variant: &Case| {
        !tag.holds(variant) && keeps_pass(variant) && (needs(variant) - needs(case)).is_empty()
    };
    variants.retain(|cases| cases.last().is_some_and(only_loses));
    let tries = match tag.role() {
        // Any one of the axes may be the one that is not needed.
        Role::Rank => case.rank() + 1,
        // Any one gradient of a training step may be the wrong one.
        Role::Pass if tag == Tag::Training => Pass::ALL.len(),
        _ => 1,
    };
    // The simplest variants come first, so the last are the least changed.
    for nearest in variants.iter().rev().take(tries) {
        if fails_on_some_data(prober, nearest)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn fails_on_some_data(prober: &mut Prober, cases: &[Case]) -> Result<bool> {
    if prober.probe(cases)?.is_some() {
        return Ok(true);
    }
    if !prober.depends_on_data() {
        return Ok(false);
    }
    for seed in OTHER_DATA_SEEDS {
        // Shrinking has tried those seeds, so these are the next ones.
        let seed = seed + OTHER_DATA_SEEDS.len() as u64;
        if prober.probe(&reseeded(cases, seed))?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
