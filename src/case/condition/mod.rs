//! A set of cases, described by clauses that must all hold.
//!
//! `--only`, rules, `excludes`, triggers and known findings share this one language, which
//! `docs/cases.md` specifies.

mod choice;
mod comparison;
mod parse;
mod quantity;
#[cfg(test)]
mod tests;
mod words;

pub use choice::Choice;
pub use comparison::{Comparison, Operand, Operator, Term, Where};
pub use quantity::Quantity;

use super::Case;
use super::tags::{Tag, Tags};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Clause {
    Has(Tag),
    Lacks(Tag),
    Choice(Choice),
    Comparison(Comparison),
}

impl Clause {
    pub fn holds(&self, case: &Case) -> bool {
        match self {
            Self::Has(tag) => tag.holds(case),
            Self::Lacks(tag) => !tag.holds(case),
            Self::Choice(choice) => choice.holds(case),
            Self::Comparison(comparison) => comparison.holds(case),
        }
    }
}

impl fmt::Display for Clause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Has(tag) => f.write_str(tag.name()),
            Self::Lacks(tag) => write!(f, "not {}", tag.name()),
            Self::Choice(choice) => choice.fmt(f),
            Self::Comparison(comparison) => comparison.fmt(f),
        }
    }
}

/// With no clauses, it holds for every case. It is stored as the list of its clauses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Condition {
    pub clauses: Vec<Clause>,
}

impl Condition {
    pub fn of_tags(tags: &[Tag]) -> Self {
        Self {
            clauses: tags.iter().copied().map(Clause::Has).collect(),
        }
    }

    /// The tags that it asks for, if it asks for nothing else.
    pub fn as_tags(&self) -> Option<Tags> {
        let tag = |clause: &Clause| match clause {
            Clause::Has(tag) => Some(*tag),
            _ => None,
        };
        self.clauses.iter().map(tag).collect()
    }

    pub fn holds(&self, case: &Case) -> bool {
        self.clauses.iter().all(|clause| clause.holds(case))
    }

    pub fn and(&self, other: &Self) -> Self {
        let further = other.clauses.iter().filter(|it| !self.clauses.contains(it));
        let clauses = self.clauses.iter().chain(further).cloned().collect();
        Self { clauses }
    }

    pub fn only(&self, is_kept: impl Fn(&Clause) -> bool) -> Self {
        let clauses = self
            .clauses
            .iter()
            .filter(|it| is_kept(it))
            .cloned()
            .collect();
        Self { clauses }
    }

    pub fn broken_by(&self, case: &Case) -> impl Iterator<Item = &Clause> {
        self.clauses.iter().filter(|clause| !clause.holds(case))
    }

    /// The case if it meets the condition, or else those passes of a whole layer that do.
    pub fn narrow(&self, case: &Case) -> Vec<Case> {
        if self.holds(case) {
            return vec![case.clone()];
        }
        let passes = case.passes().iter().map(|&pass| case.in_pass(pass));
        passes.filter(|case| self.holds(case)).collect()
    }

    /// Whether the case, or one pass of a whole layer, meets the condition.
    pub fn covers(&self, case: &Case) -> bool {
        if case.all_passes {
            !self.narrow(case).is_empty()
        } else {
            self.holds(case)
        }
    }

    pub fn clause_texts(&self) -> Vec<String> {
        self.clauses.iter().map(Clause::to_string).collect()
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.clauses.is_empty() {
            return f.write_str("any case");
        }
        f.write_str(&self.clause_texts().join(" and "))
    }
}

impl Serialize for Condition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.clause_texts().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Condition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut clauses = Vec::new();
        for text in Vec::<String>::deserialize(deserializer)? {
            let condition: Self = text
                .parse()
                .map_err(|cause| de::Error::custom(format!("{text}: {cause}")))?;
            clauses.extend(condition.clauses);
        }
        Ok(Self { clauses })
    }
}
