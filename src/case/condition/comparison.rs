//! A clause on numbers, such as `pad_upper[-1] >= 9`, `kernel == stride` or `groups % 8 != 0`.

use super::Quantity;
use crate::case::Case;
use std::fmt;
use std::ops::Range;

/// The axes that a term speaks of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Where {
    /// At the start of a clause, every axis. Later in it, the same axis as at the start.
    Each,
    /// At least one axis. Only at the start of a clause.
    Any,
    /// From 0, or from -1 for the last.
    At(i8),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Term {
    pub quantity: Quantity,
    pub axes: Where,
}

impl Term {
    /// The axes of this case that it names. Empty for an index past the case's rank.
    pub fn axes_of(self, case: &Case) -> Range<usize> {
        let rank = case.rank() as i8;
        match self.axes {
            _ if !self.quantity.is_per_axis() => 0..1,
            Where::Each | Where::Any => 0..case.rank(),
            Where::At(index) if (-rank..rank).contains(&index) => {
                let axis = index.rem_euclid(rank) as usize;
                axis..axis + 1
            }
            Where::At(_) => 0..0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operand {
    Number(i64),
    Term(Term),
}

impl Operand {
    /// Its value when the start of the clause speaks of `axis`.
    pub fn value(self, case: &Case, axis: usize) -> Option<i64> {
        match self {
            Self::Number(number) => Some(number),
            Self::Term(term) if matches!(term.axes, Where::At(_)) => {
                Some(term.quantity.get(case, term.axes_of(case).next()?))
            }
            Self::Term(term) => Some(term.quantity.get(case, axis)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operator {
    Equal,
    NotEqual,
    AtLeast,
    AtMost,
    Above,
    Below,
}

impl Operator {
    pub const ALL: [Self; 6] = [
        Self::Equal,
        Self::NotEqual,
        Self::AtLeast,
        Self::AtMost,
        Self::Above,
        Self::Below,
    ];

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::AtLeast => ">=",
            Self::AtMost => "<=",
            Self::Above => ">",
            Self::Below => "<",
        }
    }

    fn holds(self, left: i64, right: i64) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::AtLeast => left >= right,
            Self::AtMost => left <= right,
            Self::Above => left > right,
            Self::Below => left < right,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Comparison {
    pub left: Term,
    pub modulus: Option<Operand>,
    pub operator: Operator,
    /// It holds if it does for one of these. Only `Equal` has several.
    pub right: Vec<Operand>,
}

impl Comparison {
    pub fn new(left: Term, operator: Operator, right: Operand) -> Self {
        Self {
            left,
            modulus: None,
            operator,
            right: vec![right],
        }
    }

    /// Whether the left side is a key of the case, and not a number that follows from others.
    pub fn is_settable(&self) -> bool {
        !matches!(self.left.quantity, Quantity::Derived(_))
    }

    /// What holds just where this does not. `None` if that takes more than one comparison.
    pub fn opposite(&self) -> Option<Self> {
        let mut opposite = self.clone();
        opposite.operator = match self.operator {
            Operator::Equal => Operator::NotEqual,
            Operator::NotEqual => Operator::Equal,
            Operator::AtLeast => Operator::Below,
            Operator::AtMost => Operator::Above,
            Operator::Above => Operator::AtMost,
            Operator::Below => Operator::AtLeast,
        };
        opposite.left.axes = match self.left.axes {
            Where::Each if self.left.quantity.is_per_axis() => Where::Any,
            Where::Any => Where::Each,
            axes => axes,
        };
        (self.right.len() == 1).then_some(opposite)
    }

    pub fn holds(&self, case: &Case) -> bool {
        let mut axes = self.left.axes_of(case);
        match self.left.axes {
            Where::Each => axes.all(|axis| self.holds_on(case, axis)),
            Where::Any | Where::At(_) => axes.any(|axis| self.holds_on(case, axis)),
        }
    }

    fn holds_on(&self, case: &Case, axis: usize) -> bool {
        self.holds_with(self.left.quantity.get(case, axis), case, axis)
    }

    /// Whether it would hold on this axis if the left side had this value.
    pub fn holds_with(&self, mut left: i64, case: &Case, axis: usize) -> bool {
        if let Some(modulus) = self.modulus {
            match modulus.value(case, axis) {
                Some(modulus @ 1..) => left = left.rem_euclid(modulus),
                _ => return false,
            }
        }
        let mut values = self
            .right
            .iter()
            .filter_map(|right| right.value(case, axis));
        values.any(|right| self.operator.holds(left, right))
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.quantity.key();
        match self.axes {
            Where::Each => f.write_str(key),
            Where::Any => write!(f, "{key}[any]"),
            Where::At(index) => write!(f, "{key}[{index}]"),
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Term(term) => term.fmt(f),
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.left.fmt(f)?;
        if let Some(modulus) = self.modulus {
            write!(f, " % {modulus}")?;
        }
        let right: Vec<String> = self.right.iter().map(Operand::to_string).collect();
        write!(f, " {} {}", self.operator.symbol(), right.join(","))
    }
}
