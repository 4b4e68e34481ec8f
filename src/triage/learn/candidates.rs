//! The clauses that a learned condition may be made of, each with a cost that favours plain ones.

use crate::case::Case;
use crate::case::condition::{
    Choice, Clause, Comparison, Operand, Operator, Quantity, Term, Where,
};
use crate::case::tags::{Role, Tag};
use std::collections::BTreeMap;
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
const MULTIPLES: [(&str, &str); 3] = [
    ("stride", "input_dilation"),
    ("field", "stride"),
    ("kernel", "stride"),
];
/// The numbers that code for one axis takes from another by mistake.
const ACROSS_AXES: [&str; 5] = ["field", "kernel", "stride", "dilation", "pad_lower"];
const PLACES: [Where; 4] = [Where::Any, Where::Each, Where::At(-1), Where::At(0)];
/// Beside the most extreme failing value, a bound may leave this many out, as another bug's.
const MAX_OUTLIERS: usize = 2;
const MAX_CHAINS: usize = 3;

pub struct Candidate {
    pub clause: Clause,
    /// A clause of cost 1 is taken if it leaves out two passing experiments and no failing one.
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
    let place = PLACES
        .iter()
        .position(|&axes| axes == comparison.left.axes)
        .unwrap_or(0);
    let for_place = if comparison.left.quantity.is_per_axis() {
        0.05 * place as f64
    } else {
        0.0
    };
    let for_derived = if comparison.is_settable() { 0.0 } else { 0.2 };
    Candidate {
        cost: base_cost + for_place + for_derived,
        clause: Clause::Comparison(comparison),
    }
}

/// Those that do not depend on the numbers that were seen.
static FIXED: LazyLock<Vec<Candidate>> = LazyLock::new(|| {
    let mut candidates = Vec::new();
    for &tag in Tag::ALL {
        // Choices and bounds say these better.
        let is_vague = tag.role() == Role::Size && !tag.phrase().ends_with("> 1");
        if is_vague || matches!(tag.role(), Role::Pass | Role::Dtype | Role::Rank) {
            continue;
        }
        let for_relation = if tag.role() == Role::Relation {
            0.1
        } else {
            0.0
        };
        candidates.push(Candidate {
            clause: Clause::Has(tag),
            cost: 1.0 + for_relation,
        });
        // Such data can hide a bug, but its absence causes none.
        if !tag.is_about_values() {
            candidates.push(Candidate {
                clause: Clause::Lacks(tag),
                cost: 1.5 + for_relation,
            });
        }
    }
    let same_axis = |key| {
        Operand::Term(Term {
            quantity: quantity(key),
            axes: Where::Each,
        })
    };
    for (left, right) in PAIRS {
        for term in terms(quantity(left)) {
            let relations =
                Operator::ALL.map(|operator| Comparison::new(term, operator, same_axis(right)));
            candidates.extend(relations.map(|relation| comparing(relation, 1.7)));
        }
    }
    for (left, right) in MULTIPLES {
        for term in terms(quantity(left)) {
            let tests = [Operator::Equal, Operator::NotEqual]
                .map(|operator| remainder(term, same_axis(right), operator, 0));
            candidates.extend(tests.map(|test| comparing(test, 1.9)));
        }
    }
    for key in ACROSS_AXES {
        let on = |index| Term {
            quantity: quantity(key),
            axes: Where::At(index),
        };
        for (one, other) in [(0, 1), (-2, -1)] {
            let tests = [Operator::Equal, Operator::NotEqual]
                .map(|operator| Comparison::new(on(one), operator, Operand::Term(on(other))));
            candidates.extend(tests.map(|test| comparing(test, 1.9)));
        }
    }
    candidates
});

fn remainder(term: Term, modulus: Operand, operator: Operator, value: i64) -> Comparison {
    Comparison {
        modulus: Some(modulus),
        ..Comparison::new(term, operator, Operand::Number(value))
    }
}

/// The candidates that hold for every anchor. `failing` supplies the values for bounds and choices.
pub fn for_anchors(anchors: &[&Case], failing: &[&Case]) -> Vec<Candidate> {
    let mut candidates = choices(anchors, failing);
    for term in Quantity::all().flat_map(terms) {
        candidates.extend(bounds(term, anchors, failing));
        if BLOCKED.contains(&term.quantity.key()) {
            candidates.extend(remainders(term, anchors[0]));
        }
    }
    let fixed = FIXED.iter().map(|fixed| Candidate {
        clause: fixed.clause.clone(),
        cost: fixed.cost,
    });
    candidates.extend(fixed);
    candidates.retain(|candidate| anchors.iter().all(|anchor| candidate.clause.holds(anchor)));
    candidates
}

fn remainders(term: Term, anchor: &Case) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for modulus in MODULI {
        let test = |operator, value| remainder(term, Operand::Number(modulus), operator, value);
        candidates.push(comparing(test(Operator::NotEqual, 0), 1.5));
        for axis in term.axes_of(anchor) {
            let value = term.quantity.get(anchor, axis).rem_euclid(modulus);
            // Few cases are large enough to tell a remainder by a wide modulus from a plain value.
            let cost = if modulus > 32 { 1.9 } else { 1.8 };
            candidates.push(comparing(test(Operator::Equal, value), cost));
        }
    }
    candidates
}

/// The furthest that a bound on the term can go and still hold for the case.
fn tightest(term: Term, operator: Operator, case: &Case) -> Option<i64> {
    let values = term.axes_of(case).map(|axis| term.quantity.get(case, axis));
    if (term.axes == Where::Any) == (operator == Operator::AtLeast) {
        values.max()
    } else {
        values.min()
    }
}

fn bounds(term: Term, anchors: &[&Case], failing: &[&Case]) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for axis in term.axes_of(anchors[0]) {
        let value = Operand::Number(term.quantity.get(anchors[0], axis));
        candidates.push(comparing(
            Comparison::new(term, Operator::Equal, value),
            1.85,
        ));
    }
    // Bugs mostly begin at some size, and seldom end at one.
    for (operator, cost) in [(Operator::AtLeast, 1.3), (Operator::AtMost, 2.0)] {
        // That taps meet the input is what lets a bug show, and says nothing of its cause.
        if operator == Operator::AtLeast && term.quantity.key() == "live_taps" {
            continue;
        }
        let values_of = |cases: &[&Case]| {
            cases
                .iter()
                .filter_map(|case| tightest(term, operator, case))
                .collect::<Vec<_>>()
        };
        let mut values = values_of(failing);
        values.sort_unstable();
        values.dedup();
        if operator == Operator::AtMost {
            values.reverse();
        }
        values.truncate(1 + MAX_OUTLIERS);
        values.extend(values_of(anchors));
        values.sort_unstable();
        values.dedup();
        let bound = |value| {
            comparing(
                Comparison::new(term, operator, Operand::Number(value)),
                cost,
            )
        };
        candidates.extend(values.into_iter().map(bound));
    }
    candidates
}

fn choices(anchors: &[&Case], failing: &[&Case]) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    let mut add = |choices: Vec<Choice>, cost| {
        candidates.extend(choices.into_iter().map(|choice| Candidate {
            clause: Clause::Choice(choice),
            cost,
        }));
    };
    add(
        growing_sets(anchors, failing, |case| case.pass, Choice::Pass),
        0.9,
    );
    add(
        growing_sets(anchors, failing, |case| case.dtype, Choice::Dtype),
        0.9,
    );
    add(
        growing_sets(anchors, failing, |case| case.layout.x, Choice::XLayout),
        1.4,
    );
    add(
        growing_sets(anchors, failing, |case| case.layout.w, Choice::WLayout),
        1.4,
    );
    add(
        growing_sets(anchors, failing, |case| case.layout.dy, Choice::DyLayout),
        1.4,
    );
    add(
        growing_sets(anchors, failing, |case| case.auto_pad, Choice::AutoPad),
        1.4,
    );
    // A long list of chains would only repeat the experiments, where a tag says what they share.
    let mut pre_ops = growing_sets(
        anchors,
        failing,
        |case| case.pre_ops.clone(),
        Choice::PreOps,
    );
    let mut post_ops = growing_sets(
        anchors,
        failing,
        |case| case.post_ops.clone(),
        Choice::PostOps,
    );
    pre_ops.truncate(MAX_CHAINS);
    post_ops.truncate(MAX_CHAINS);
    add(pre_ops, 1.6);
    add(post_ops, 1.6);
    candidates
}

/// The anchors' values, and then those with each further value, the most often failing first.
fn growing_sets<T: Ord + Clone>(
    anchors: &[&Case],
    failing: &[&Case],
    get: fn(&Case) -> T,
    choice: fn(Vec<T>) -> Choice,
) -> Vec<Choice> {
    let mut counts: BTreeMap<T, usize> = BTreeMap::new();
    for case in failing {
        *counts.entry(get(case)).or_default() += 1;
    }
    for case in anchors {
        counts.insert(get(case), usize::MAX);
    }
    let mut values: Vec<(T, usize)> = counts.into_iter().collect();
    values.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let set = |length: usize| {
        let mut set: Vec<T> = values[..length]
            .iter()
            .map(|(value, _)| value.clone())
            .collect();
        set.sort();
        choice(set)
    };
    (1..=values.len()).map(set).collect()
}
