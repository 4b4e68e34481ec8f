//! The clauses that a learned condition may be made of, each with a cost that favours plain ones.

use crate::case::Case;
use crate::case::condition::{
    Choice, Clause, Comparison, Operand, Operator, Quantity, Term, Where,
};
use crate::case::tags::{Role, Tag};
use crate::triage::complexity::PLAINEST;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

/// The widths of vectors and tiles.
const MODULI: [i64; 7] = [2, 4, 8, 16, 32, 64, 128];
/// The sizes that kernels cut into blocks.
const BLOCKED: [&str; 11] = [
    "batch",
    "groups",
    "in_channels",
    "out_channels",
    "in_channels_per_group",
    "out_channels_per_group",
    "field",
    "kernel",
    "output",
    "taps",
    "positions",
];
/// The pairs of numbers that code compares.
const PAIRS: [(&str, &str); 14] = [
    ("kernel", "stride"),
    ("span", "stride"),
    ("dilation", "stride"),
    ("input_dilation", "stride"),
    ("output_padding", "stride"),
    ("span", "field"),
    ("field", "stride"),
    ("pad_lower", "pad_upper"),
    ("pad_lower", "span"),
    ("pad_upper", "span"),
    ("output_padding", "pad_upper"),
    ("field", "in_channels"),
    ("in_channels", "out_channels"),
    ("kernel_pad_lower", "kernel_pad_upper"),
];
/// The pairs in which code asks whether the first is a multiple of the second.
const MULTIPLES: [(&str, &str); 3] = [
    ("stride", "input_dilation"),
    ("field", "stride"),
    ("kernel", "stride"),
];
/// The numbers that code for one axis takes from another by mistake.
const ACROSS_AXES: [&str; 5] = ["field", "kernel", "stride", "dilation", "pad_lower"];
/// The axes that a clause may speak of, the plainest first.
const PLACES: [Where; 4] = [Where::Any, Where::Each, Where::At(-1), Where::At(0)];
/// Beside the most extreme failing value, a bound may leave this many out, as another bug's.
const MAX_OUTLIERS: usize = 2;

/// What each form of clause costs. Of two that part the experiments equally well, the cheaper is taken.
mod cost {
    pub const PASS_OR_DTYPE: f64 = 0.9;
    /// Shrinking has already failed to take it away.
    pub const HAS_FEATURE: f64 = 0.35;
    /// Likewise, and it says more than the feature does.
    pub const BOUND_ON_A_KEY: f64 = 0.65;
    pub const HAS_TAG: f64 = 1.0;
    pub const BOUND_THAT_NEEDS: f64 = 1.3;
    pub const LAYOUT_OR_AUTO_PAD: f64 = 1.4;
    pub const LACKS_TAG: f64 = 1.5;
    pub const ANY_REMAINDER: f64 = 1.5;
    pub const PAIR: f64 = 1.7;
    pub const EXACT_VALUE: f64 = 1.8;
    /// It claims more than the value does, so a second value has to have failed.
    pub const EXACT_REMAINDER: f64 = 1.9;
    pub const MULTIPLE: f64 = 1.9;
    pub const ACROSS_AXES: f64 = 1.9;
    /// One that the plainest case meets. Bugs mostly begin at some size, and seldom end at one.
    pub const BOUND_THAT_LIMITS: f64 = 2.0;

    pub const EXTRA_FOR_EACH_LATER_PLACE: f64 = 0.05;
    /// Among many values, one that is missing has often just not been seen to fail.
    pub const EXTRA_FOR_EACH_LATER_LAYOUT: f64 = 0.5;
    pub const EXTRA_FOR_A_RELATION: f64 = 0.1;
    pub const EXTRA_FOR_A_DERIVED_NUMBER: f64 = 0.2;
}

#[derive(Clone)]
pub struct Candidate {
    pub clause: Clause,
    pub cost: f64,
}

fn quantity(key: &str) -> Quantity {
    Quantity::named(key).expect("a quantity named in the source exists")
}

fn terms(quantity: Quantity) -> impl Iterator<Item = Term> {
    let places: &[Where] = if quantity.is_per_axis() {
        &PLACES
    } else {
        &[Where::Each]
    };
    places.iter().map(move |&axes| Term { quantity, axes })
}

fn comparing(comparison: Comparison, base_cost: f64) -> Candidate {
    let mut total = base_cost;
    if comparison.left.quantity.is_per_axis() {
        let place = PLACES.iter().position(|&axes| axes == comparison.left.axes);
        total += cost::EXTRA_FOR_EACH_LATER_PLACE * place.unwrap_or(0) as f64;
    }
    if !comparison.is_settable() {
        total += cost::EXTRA_FOR_A_DERIVED_NUMBER;
    }
    Candidate {
        clause: Clause::Comparison(comparison),
        cost: total,
    }
}

/// Those that do not depend on the numbers that were seen.
static FIXED: LazyLock<Vec<Candidate>> =
    LazyLock::new(|| [tags(), within_an_axis(), across_axes()].concat());

fn tags() -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for &tag in Tag::ALL {
        // Choices and bounds say these better.
        let is_vague = tag.role() == Role::Size && !tag.phrase().ends_with("> 1");
        if is_vague || matches!(tag.role(), Role::Pass | Role::Dtype | Role::Rank) {
            continue;
        }
        let extra = if tag.role() == Role::Relation {
            cost::EXTRA_FOR_A_RELATION
        } else {
            0.0
        };
        let is_feature = tag.role() != Role::Relation && !tag.holds(&PLAINEST);
        candidates.push(Candidate {
            clause: Clause::Has(tag),
            cost: if is_feature {
                cost::HAS_FEATURE
            } else {
                cost::HAS_TAG + extra
            },
        });
        // Such data can hide a bug, but its absence causes none.
        if !tag.is_about_values() {
            candidates.push(Candidate {
                clause: Clause::Lacks(tag),
                cost: cost::LACKS_TAG + extra,
            });
        }
    }
    candidates
}

/// Such as `kernel < stride` and `field % stride != 0`.
fn within_an_axis() -> Vec<Candidate> {
    let same_axis = |key| {
        Operand::Term(Term {
            quantity: quantity(key),
            axes: Where::Each,
        })
    };
    let mut candidates = Vec::new();
    for (left, right) in PAIRS {
        for term in terms(quantity(left)) {
            for operator in Operator::ALL {
                let comparison = Comparison::new(term, operator, same_axis(right));
                candidates.push(comparing(comparison, cost::PAIR));
            }
        }
    }
    for (left, right) in MULTIPLES {
        for term in terms(quantity(left)) {
            for operator in [Operator::Equal, Operator::NotEqual] {
                let comparison = remainder(term, same_axis(right), operator, 0);
                candidates.push(comparing(comparison, cost::MULTIPLE));
            }
        }
    }
    candidates
}

/// Whether the first two axes, or the last two, have the same value.
fn across_axes() -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for key in ACROSS_AXES {
        let on = |index| Term {
            quantity: quantity(key),
            axes: Where::At(index),
        };
        for (one, other) in [(0, 1), (-2, -1)] {
            for operator in [Operator::Equal, Operator::NotEqual] {
                let comparison = Comparison::new(on(one), operator, Operand::Term(on(other)));
                candidates.push(comparing(comparison, cost::ACROSS_AXES));
            }
        }
    }
    candidates
}

fn remainder(term: Term, modulus: Operand, operator: Operator, value: i64) -> Comparison {
    Comparison {
        modulus: Some(modulus),
        ..Comparison::new(term, operator, Operand::Number(value))
    }
}

/// The candidates that hold for the witness. `failing` supplies the values for bounds and choices.
pub fn for_witness(witness: &Case, failing: &[&Case]) -> Vec<Candidate> {
    let mut candidates = choices(witness, failing);
    for term in Quantity::all().flat_map(terms) {
        candidates.extend(bounds(term, witness, failing));
        if BLOCKED.contains(&term.quantity.key()) {
            candidates.extend(remainders(term, witness, failing));
        }
    }
    candidates.extend_from_slice(&FIXED);
    candidates.retain(|it| it.clause.holds(witness) && !is_idle_relation(&it.clause, witness));
    candidates
}

/// Two numbers that are both as plain as can be are equal by default, and not as the bug's cause.
fn is_idle_relation(clause: &Clause, witness: &Case) -> bool {
    let Clause::Comparison(comparison) = clause else {
        return false;
    };
    let right = comparison.modulus.unwrap_or(comparison.right[0]);
    let Operand::Term(other) = right else {
        return false;
    };
    let left = comparison.left.quantity;
    let plainest = (
        left.get(&PLAINEST, 0),
        Some(other.quantity.get(&PLAINEST, 0)),
    );
    comparison.left.axes_of(witness).all(|axis| {
        let value = left.get(witness, axis);
        !comparison.holds_with(value, witness, axis)
            || (value, right.value(witness, axis)) == plainest
    })
}

/// Only for blocks that a failing case is longer than. Otherwise a bound says as much.
fn remainders(term: Term, witness: &Case, failing: &[&Case]) -> Vec<Candidate> {
    let values = failing
        .iter()
        .filter_map(|case| tightest(term, Operator::AtLeast, case));
    let longest = values.max().unwrap_or(0);
    let mut candidates = Vec::new();
    for modulus in MODULI.into_iter().filter(|&modulus| modulus < longest) {
        let test = |operator, value| remainder(term, Operand::Number(modulus), operator, value);
        candidates.push(comparing(test(Operator::NotEqual, 0), cost::ANY_REMAINDER));
        for axis in term.axes_of(witness) {
            let value = term.quantity.get(witness, axis).rem_euclid(modulus);
            candidates.push(comparing(
                test(Operator::Equal, value),
                cost::EXACT_REMAINDER,
            ));
        }
    }
    candidates
}

/// The furthest that a bound on the term can go and still hold for the case.
fn tightest(term: Term, operator: Operator, case: &Case) -> Option<i64> {
    let values = term.axes_of(case).map(|axis| term.quantity.get(case, axis));
    let one_axis_is_enough = term.axes == Where::Any;
    match operator {
        Operator::AtLeast if one_axis_is_enough => values.max(),
        Operator::AtLeast => values.min(),
        _ if one_axis_is_enough => values.min(),
        _ => values.max(),
    }
}

fn bounds(term: Term, witness: &Case, failing: &[&Case]) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for axis in term.axes_of(witness) {
        let value = Operand::Number(term.quantity.get(witness, axis));
        candidates.push(comparing(
            Comparison::new(term, Operator::Equal, value),
            cost::EXACT_VALUE,
        ));
    }
    for operator in [Operator::AtLeast, Operator::AtMost] {
        // That taps meet the input is what lets a bug show, and says nothing of its cause.
        if operator == Operator::AtLeast && term.quantity.key() == "live_taps" {
            continue;
        }
        for value in bound_values(term, operator, witness, failing) {
            let bound = Comparison::new(term, operator, Operand::Number(value));
            let cost = match bound.holds_with(term.quantity.get(&PLAINEST, 0), &PLAINEST, 0) {
                true => cost::BOUND_THAT_LIMITS,
                false if bound.is_settable() => cost::BOUND_ON_A_KEY,
                false => cost::BOUND_THAT_NEEDS,
            };
            candidates.push(comparing(bound, cost));
        }
    }
    candidates
}

/// Where a bound may lie: at the witness, and at the few most extreme failing cases.
fn bound_values(term: Term, operator: Operator, witness: &Case, failing: &[&Case]) -> Vec<i64> {
    let limit_of = |case: &&Case| tightest(term, operator, case);
    let mut values: Vec<i64> = failing.iter().filter_map(limit_of).collect();
    values.sort_unstable();
    values.dedup();
    if operator == Operator::AtMost {
        values.reverse();
    }
    values.truncate(1 + MAX_OUTLIERS);
    values.extend(limit_of(&witness));
    values.sort_unstable();
    values.dedup();
    values
}

fn choices(witness: &Case, failing: &[&Case]) -> Vec<Candidate> {
    let seen = Seen { witness, failing };
    let kinds = [
        seen.sets(|case| case.pass, Choice::Pass),
        seen.sets(|case| case.dtype, Choice::Dtype),
        seen.pairs(|case| case.pass, Choice::Pass),
        seen.pairs(|case| case.dtype, Choice::Dtype),
    ];
    let settings = [
        seen.sets(|case| case.layout.x, Choice::XLayout),
        seen.sets(|case| case.layout.w, Choice::WLayout),
        seen.sets(|case| case.layout.dy, Choice::DyLayout),
        seen.sets(|case| case.auto_pad, Choice::AutoPad),
    ];
    let of_kind = |choice| Candidate {
        clause: Clause::Choice(choice),
        cost: cost::PASS_OR_DTYPE,
    };
    let of_setting = |(later_values, choice): (usize, Choice)| Candidate {
        clause: Clause::Choice(choice),
        cost: cost::LAYOUT_OR_AUTO_PAD + cost::EXTRA_FOR_EACH_LATER_LAYOUT * later_values as f64,
    };
    let settings = settings
        .into_iter()
        .flat_map(|it| it.into_iter().enumerate());
    let kinds = kinds.into_iter().flatten().map(of_kind);
    kinds.chain(settings.map(of_setting)).collect()
}

struct Seen<'a> {
    witness: &'a Case,
    failing: &'a [&'a Case],
}

impl Seen<'_> {
    /// The witness's value, and then that with each further value, the most often failing first.
    fn sets<T: Ord + Clone>(
        &self,
        get: fn(&Case) -> T,
        choice: fn(Vec<T>) -> Choice,
    ) -> Vec<Choice> {
        let mut counts: BTreeMap<T, usize> = BTreeMap::new();
        for case in self.failing {
            *counts.entry(get(case)).or_default() += 1;
        }
        counts.insert(get(self.witness), usize::MAX);
        let mut values: Vec<(T, usize)> = counts.into_iter().collect();
        values.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let mut set = Vec::new();
        let mut choices = Vec::new();
        for (value, _) in values {
            set.push(value);
            set.sort();
            choices.push(choice(set.clone()));
        }
        choices
    }

    /// The witness's value with one other. Another bug's value may fail more often than this one's second.
    fn pairs<T: Ord>(&self, get: fn(&Case) -> T, choice: fn(Vec<T>) -> Choice) -> Vec<Choice> {
        let pair = |case: &&Case| BTreeSet::from([get(self.witness), get(case)]);
        let pairs: BTreeSet<BTreeSet<T>> = self.failing.iter().map(pair).collect();
        let pairs = pairs.into_iter().filter(|it| it.len() == 2);
        pairs.map(|it| choice(Vec::from_iter(it))).collect()
    }
}
