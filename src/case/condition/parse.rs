//! Reads a condition from text.

use super::choice::{each, number};
use super::{Choice, Clause, Comparison, Condition, Operand, Operator, Quantity, Term, Where};
use crate::case::MAX_RANK;
use std::str::FromStr;

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let clauses = text.split(" and ").map(clause).collect::<Result<_, _>>()?;
        Ok(Self { clauses })
    }
}

fn key(text: &str) -> String {
    text.trim().replace('-', "_")
}

fn clause(text: &str) -> Result<Clause, String> {
    let Some(start) = text.find(['=', '!', '<', '>']) else {
        return match text.trim().strip_prefix("not ") {
            Some(tag) => key(tag).parse().map(Clause::Lacks),
            None => key(text).parse().map(Clause::Has),
        };
    };
    let (left, rest) = text.split_at(start);
    let (operator, right) = operator(rest)?;
    if let Some(choice) = Choice::parse(&key(left), right)? {
        if operator != Operator::Equal {
            return Err(format!(
                "list the values that {} may have, as in dtype=f16,bf16",
                key(left)
            ));
        }
        return Ok(Clause::Choice(choice));
    }
    comparison(left, operator, right).map(Clause::Comparison)
}

/// The operator that the text starts with, and what follows it.
fn operator(text: &str) -> Result<(Operator, &str), String> {
    for operator in Operator::ALL {
        if let Some(rest) = text.strip_prefix(operator.symbol()) {
            return Ok((operator, rest));
        }
    }
    match text.strip_prefix('=') {
        Some(rest) => Ok((Operator::Equal, rest)),
        None => {
            Err("compare with ==, !=, <, <=, > or >=, and write `not TAG` for a missing tag".into())
        }
    }
}

fn comparison(left: &str, operator: Operator, right: &str) -> Result<Comparison, String> {
    let (left, modulus) = match left.split_once('%') {
        Some((left, modulus)) => (term(left)?, Some(operand(modulus.trim())?)),
        None => (term(left)?, None),
    };
    let right = each(right, operand)?;
    if right.len() > 1 && operator != Operator::Equal {
        return Err("only = takes a list of values".into());
    }
    if matches!(modulus, Some(Operand::Number(..=0))) {
        return Err("the number after % must be at least 1".into());
    }
    for &operand in right.iter().chain(&modulus) {
        match operand {
            Operand::Number(value) if operator == Operator::Equal && modulus.is_none() => {
                left.quantity.check(value)?
            }
            Operand::Number(_) => {}
            Operand::Term(term) => check_axes(left, term)?,
        }
    }
    Ok(Comparison {
        left,
        modulus,
        operator,
        right,
    })
}

fn check_axes(left: Term, other: Term) -> Result<(), String> {
    let follows_left = other.quantity.is_per_axis() && other.axes == Where::Each;
    if other.axes == Where::Any || (follows_left && !left.quantity.is_per_axis()) {
        return Err(format!("put {other} at the start of the clause"));
    }
    Ok(())
}

fn operand(text: &str) -> Result<Operand, String> {
    match number(text) {
        Ok(number) => Ok(Operand::Number(number)),
        Err(_) if text.starts_with(char::is_alphabetic) => term(text).map(Operand::Term),
        Err(cause) => Err(cause),
    }
}

fn term(text: &str) -> Result<Term, String> {
    let (name, index) = match text
        .trim()
        .strip_suffix(']')
        .and_then(|text| text.split_once('['))
    {
        Some((name, index)) => (key(name), Some(index.trim())),
        None => (key(text), None),
    };
    let Some(quantity) = Quantity::named(&name) else {
        return Err(format!(
            "unknown key {name:?}; use rank or a key of the case, such as pass, dtype, groups or stride"
        ));
    };
    let rank = MAX_RANK as i8;
    let axes = match index {
        None => Where::Each,
        Some(_) if !quantity.is_per_axis() => return Err(format!("{name} has no axes")),
        Some("any") => Where::Any,
        Some(index) => match index.parse() {
            Ok(index) if (-rank..rank).contains(&index) => Where::At(index),
            _ => {
                return Err(format!(
                    "an axis is `any`, or a number from -{rank} to {}",
                    rank - 1
                ));
            }
        },
    };
    Ok(Term { quantity, axes })
}
