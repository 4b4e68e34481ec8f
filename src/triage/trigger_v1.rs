//! Converts a trigger as version 1 of the formats stored it.

use crate::case::condition::{Choice, Clause, Condition};
use crate::case::tags::{Tag, Tags};
use crate::case::{Dtype, Op, Pass};
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Deserialize)]
pub struct TriggerV1 {
    op: Op,
    /// Whether the same sums fail with the roles of `x` and `y` exchanged.
    adjoint_fails: bool,
    either_op: bool,
    passes: Vec<Pass>,
    dtypes: Vec<Dtype>,
    min_rank: usize,
    needs: Tags,
    /// The least size that failed, by the name of its size tag.
    at_least: BTreeMap<String, i64>,
    /// For `x`, `w` and `y`.
    #[serde(default)]
    least_elements: [u64; 3],
}

fn clause(text: &str) -> Clause {
    let condition: Condition = text.parse().expect("a valid clause");
    condition.clauses[0].clone()
}

/// The tag that says the same of the adjoint.
fn mirrored(tag: Tag) -> Tag {
    const PAIRS: [(Tag, Tag); 4] = [
        (Tag::InChannels, Tag::OutChannels),
        (Tag::ManyInChannels, Tag::ManyOutChannels),
        (Tag::XLayout, Tag::DyLayout),
        (Tag::StrideRemainder, Tag::OutputPadding),
    ];
    for (one, other) in PAIRS {
        if tag == one {
            return other;
        }
        if tag == other {
            return one;
        }
    }
    tag
}

impl TriggerV1 {
    pub fn alternatives(&self) -> Vec<Condition> {
        let mut alternatives = self.conditions();
        if self.adjoint_fails {
            alternatives.extend(self.adjoint().conditions());
        }
        alternatives
    }

    fn adjoint(&self) -> Self {
        let mirrored_pass = |pass: &Pass| match pass {
            Pass::Fwd => Pass::BwdData,
            Pass::BwdData => Pass::Fwd,
            other => *other,
        };
        let mirrored_size = |(name, least): (&String, &i64)| {
            Some((mirrored(name.parse().ok()?).name().to_owned(), *least))
        };
        let [x, w, y] = self.least_elements;
        Self {
            op: if self.op == Op::Conv {
                Op::Transposed
            } else {
                Op::Conv
            },
            either_op: false,
            passes: self.passes.iter().map(mirrored_pass).collect(),
            needs: self.needs.iter().map(mirrored).collect(),
            at_least: self.at_least.iter().filter_map(mirrored_size).collect(),
            least_elements: [y, w, x],
            ..self.clone()
        }
    }

    fn conditions(&self) -> Vec<Condition> {
        // Version 1 had three passes and seven types. To list them all was to say nothing of them.
        let mut clauses = Vec::new();
        if self.passes.len() < 3 {
            let mut passes = self.passes.clone();
            if passes != [Pass::Fwd] {
                passes.push(Pass::Training);
            }
            clauses.push(Clause::Choice(Choice::Pass(passes)));
        }
        if self.dtypes.len() < 7 {
            clauses.push(Clause::Choice(Choice::Dtype(self.dtypes.clone())));
        }
        if !self.either_op {
            clauses.push(Clause::Choice(Choice::Op(vec![self.op])));
        }
        if self.min_rank > 1 {
            clauses.push(clause(&format!(
                "rank >= {}",
                self.min_rank.min(crate::case::MAX_RANK)
            )));
        }
        for (name, least) in ["x", "w", "y"].into_iter().zip(self.least_elements) {
            if least > 0 {
                clauses.push(clause(&format!(
                    "{name}_elements >= {}",
                    least.min(i64::MAX as u64)
                )));
            }
        }
        let needs = self.needs.iter().filter(|&tag| tag != Tag::Padding);
        clauses.extend(needs.map(|tag| self.clause_for(tag)));
        if !self.needs.has(Tag::Padding) {
            return vec![Condition { clauses }];
        }
        // Automatic padding counted as padding too.
        let with = |text: &str| Condition {
            clauses: [&clauses[..], &[clause(text)]].concat(),
        };
        vec![with("pad_lower[any] > 0"), with("pad_upper[any] > 0")]
    }

    fn clause_for(&self, tag: Tag) -> Clause {
        let quantity = match tag {
            Tag::AsymmetricPadding => return clause("pad_lower[any] != pad_upper"),
            Tag::LargeBatch => "batch",
            Tag::ManyGroups => "groups",
            Tag::ManyInChannels => "in_channels_per_group",
            Tag::ManyOutChannels => "out_channels_per_group",
            Tag::LargeKernel => "taps",
            Tag::LargeField => "positions",
            _ => return Clause::Has(tag),
        };
        match self.at_least.get(tag.name()) {
            Some(least) => clause(&format!("{quantity} >= {least}")),
            None => Clause::Has(tag),
        }
    }
}
