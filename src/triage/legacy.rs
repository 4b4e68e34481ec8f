//! The triggers, symptoms and ids of release 0.1.0, which stored files still hold.

use super::Finding;
use crate::base::{hash, text};
use crate::case::condition::{Choice, Clause, Condition};
use crate::case::tags::{Role, Tag, Tags};
use crate::case::{Dtype, Op, Pass};
use crate::oracle::{FailureKind, Symptom};
use serde::Deserialize;
use std::collections::BTreeMap;

const MAX_SIGNATURE: usize = 160;

#[derive(Clone, Deserialize)]
pub struct LegacyTrigger {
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

impl LegacyTrigger {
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
        let mut clauses = vec![
            Clause::Choice(Choice::Pass(self.passes.clone())),
            Clause::Choice(Choice::Dtype(self.dtypes.clone())),
        ];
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

/// The symptom as 0.1.0 had it, with no class of wrong values and nothing of a crash.
pub fn symptom(symptom: &Symptom) -> Symptom {
    let mut symptom = symptom.family();
    if symptom.kind == FailureKind::Crash && symptom.fingerprint != "broke the protocol" {
        symptom.fingerprint.clear();
    }
    symptom.fingerprint = text::excerpt(&symptom.fingerprint, MAX_SIGNATURE);
    symptom
}

/// The ids that 0.1.0 may have given the finding. Which it chose depended on its own experiments.
pub fn ids(finding: &Finding) -> Vec<String> {
    let Symptom { kind, fingerprint } = symptom(&finding.failure.symptom());
    let mut ids = Vec::new();
    for cause in possible_causes(finding, &fingerprint) {
        let hash = hash::of_text(&format!("{} {fingerprint} {cause}", kind.name()));
        ids.push(format!("{:06x}", hash >> 40));
    }
    ids
}

fn possible_causes(finding: &Finding, fingerprint: &str) -> Vec<String> {
    if !finding.is_examined() {
        return Vec::new();
    }
    if !finding.is_reproduced() {
        // Without a text, this id stood for every failure of its kind.
        if fingerprint.is_empty() {
            return Vec::new();
        }
        return vec!["unreproduced".to_owned()];
    }
    let case = finding.failure.case();
    if finding.needs_history() {
        return vec![format!("sequence {} {}", case.pass, case.dtype)];
    }
    let kind = format!("{} {} {} {}", case.op, case.pass, case.dtype, case.rank());
    possible_needs(finding)
        .into_iter()
        .map(|needs| format!("{kind} {needs}"))
        .collect()
}

fn possible_needs(finding: &Finding) -> Vec<String> {
    const LEAST_LARGE_TENSOR: u64 = 256;
    let case = finding.failure.case();
    let mut needs = Tags::of(case) & Tags::with_roles(&[Role::Feature, Role::Setting, Role::Size]);
    needs = needs - Tags::new(&[Tag::Conv, Tag::Transposed, Tag::SameUpper, Tag::SameLower]);
    if needs.has(Tag::Layouts) || needs.has(Tag::Reals) {
        needs = needs - Tags::new(&[Tag::Batch, Tag::InChannels, Tag::OutChannels, Tag::Kernel]);
    }
    if needs.has(Tag::AsymmetricPadding) {
        needs = needs - Tags::new(&[Tag::Padding, Tag::NegativePadding]);
    }
    let large_tensors: Vec<&str> = ["x", "w", "y"]
        .into_iter()
        .zip(case.elements())
        .filter(|(_, elements)| *elements >= LEAST_LARGE_TENSOR)
        .map(|(name, _)| name)
        .collect();
    let mut possibilities = Vec::new();
    for needs in [
        needs,
        needs - Tags::new(&[Tag::ChannelsLast]),
        needs - Tags::new(&[Tag::Strided]),
    ] {
        possibilities.push(needs.names());
        // Any set of the large tensors may have stood in place of the size tags.
        for chosen in 1..1 << large_tensors.len() {
            let mut names = (needs - Tags::with_roles(&[Role::Size])).names();
            for (bit, &name) in large_tensors.iter().enumerate() {
                if (chosen >> bit) & 1 != 0 {
                    names.push(name);
                }
            }
            possibilities.push(names);
        }
    }
    let sorted = |mut names: Vec<&str>| {
        names.sort_unstable();
        names.join(" ")
    };
    possibilities.into_iter().map(sorted).collect()
}
