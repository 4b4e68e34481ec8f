//! What a bug needs from a case. It lets later failures be counted without another shrink.

use super::edits::adjoint;
use crate::base::text;
use crate::case::tags::{LARGE, Role, Tag, Tags};
use crate::case::{AutoPad, Case, Dtype, Op, Pass};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Each size tag, with the number that it is about and how to say that number.
type Measure = (&'static str, &'static str, fn(&Case) -> i64);

const MEASURES: [Measure; 6] = [
    ("large_batch", "batch", |case| case.batch),
    ("many_groups", "groups", |case| case.groups),
    ("many_in_channels", "input channels per group", |case| {
        case.in_channels_per_group
    }),
    ("many_out_channels", "output channels per group", |case| {
        case.out_channels_per_group
    }),
    ("large_kernel", "taps", |case| case.taps() as i64),
    ("large_field", "positions", |case| {
        case.axes.iter().map(|axis| axis.field).product()
    }),
];

/// When the first is needed, the second goes without saying.
const IMPLIED: [(&str, &str); 23] = [
    ("unequal_steps", "unequal_axes"),
    ("same_upper", "auto_pad"),
    ("same_lower", "auto_pad"),
    ("valid", "auto_pad"),
    ("add", "post_ops"),
    ("relu", "post_ops"),
    ("channels_last", "layouts"),
    ("strided", "layouts"),
    ("x_layout", "layouts"),
    ("w_layout", "layouts"),
    ("dy_layout", "layouts"),
    ("asymmetric_padding", "padding"),
    ("wide_padding", "padding"),
    ("wide_output_padding", "output_padding"),
    ("stride_remainder", "stride"),
    ("kernel_equals_stride", "stride"),
    ("kernel_below_stride", "stride"),
    ("dilation", "kernel"),
    ("large_batch", "batch"),
    ("many_groups", "groups"),
    ("many_in_channels", "in_channels"),
    ("many_out_channels", "out_channels"),
    ("large_kernel", "kernel"),
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub op: Op,
    /// Whether the adjoint, with the other `op`, fails too.
    pub adjoint_fails: bool,
    /// Whether the same numbers fail with the other `op` too.
    pub either_op: bool,
    pub passes: Vec<Pass>,
    pub dtypes: Vec<Dtype>,
    pub min_rank: usize,
    pub needs: Tags,
    /// The least size that failed, for each size tag in `needs`.
    pub at_least: BTreeMap<String, i64>,
    /// For a bug that needs a large `x`, `w` or `y` of whatever shape.
    #[serde(default)]
    pub least_elements: [u64; 3],
}

const SMALL_SIZES: &[&str] = &["batch", "in_channels", "out_channels", "kernel"];

/// When the first is needed, the others may say only how one small case came to show it.
const INCIDENTAL: [(&str, &[&str]); 4] = [
    // A layout shows only in an operand of several elements, and rounding in a sum of several.
    ("layouts", SMALL_SIZES),
    ("reals", SMALL_SIZES),
    ("auto_pad", &["same_upper", "same_lower"]),
    ("asymmetric_padding", &["padding", "negative_padding"]),
];

/// With automatic padding, a case also has whatever its explicit padding would.
fn all_tags(case: &Case) -> Tags {
    Tags::of(case)
        | Tags::of(&Case {
            auto_pad: AutoPad::None,
            ..case.clone()
        })
}

impl Trigger {
    /// All that a shrunk case still has, since removing any of it made the failure go.
    pub fn of(case: &Case) -> Self {
        let needs = (Tags::of(case)
            & Tags::with_roles(&[Role::Feature, Role::Setting, Role::Size]))
            - Tags::new(&[Tag::Conv, Tag::Transposed]);
        let at_least = MEASURES
            .iter()
            .filter(|(tag, ..)| needs.contains(super::tags_named(&[tag])))
            .map(|(tag, _, measure)| (tag.to_string(), measure(case)))
            .collect();
        Self {
            op: case.op,
            adjoint_fails: false,
            either_op: false,
            passes: case.passes().to_vec(),
            dtypes: vec![case.dtype],
            min_rank: case.rank(),
            needs,
            at_least,
            least_elements: [0; 3],
        }
    }

    /// The ways to read the case that have an operation, a pass and a type that fail.
    fn views(&self, case: &Case) -> Vec<Case> {
        let own = (case.op == self.op || self.either_op).then(|| case.clone());
        let mirrored = (case.op != self.op && self.adjoint_fails)
            .then(|| adjoint(case))
            .flatten();
        let is_failing_kind = |case: &Case| {
            self.dtypes.contains(&case.dtype)
                && case.passes().iter().any(|pass| self.passes.contains(pass))
        };
        own.into_iter()
            .chain(mirrored)
            .filter(is_failing_kind)
            .collect()
    }

    pub fn covers_kind_of(&self, case: &Case) -> bool {
        !self.views(case).is_empty()
    }

    pub fn matches(&self, case: &Case) -> bool {
        let sizes = self
            .at_least
            .keys()
            .filter_map(|name| name.parse::<Tag>().ok())
            .collect();
        let is_large_enough = |case: &Case| {
            let reaches = |(tag, _, measure): &Measure| {
                self.at_least
                    .get(*tag)
                    .is_none_or(|&least| measure(case) >= least.max(LARGE))
            };
            MEASURES.iter().all(reaches)
                && case
                    .elements()
                    .iter()
                    .zip(self.least_elements)
                    .all(|(&has, least)| has >= least)
        };
        self.views(case).iter().any(|case| {
            case.rank() >= self.min_rank
                && all_tags(case).contains(self.needs - sizes)
                && is_large_enough(case)
        })
    }

    /// The tensors that must be large, each with its least size.
    pub fn large_tensors(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ["x", "w", "y"]
            .into_iter()
            .zip(self.least_elements)
            .filter(|&(_, least)| least > 0)
    }

    /// The needs that tell one bug from another. Relations vary between shrinks.
    pub fn essentials(&self) -> Tags {
        let incidental = INCIDENTAL
            .iter()
            .filter(|(need, _)| self.needs.contains(super::tags_named(&[need])));
        incidental.fold(
            self.needs - Tags::with_roles(&[Role::Relation]),
            |needs, (_, tags)| needs - super::tags_named(tags),
        )
    }

    /// Whether nothing that is known tells the two apart.
    pub fn overlaps(&self, other: &Self) -> bool {
        let large = |trigger: &Self| trigger.least_elements.map(|least| least > 0);
        (self.op, self.min_rank, self.essentials(), large(self))
            == (other.op, other.min_rank, other.essentials(), large(other))
            && self.passes.iter().any(|pass| other.passes.contains(pass))
            && self.dtypes.iter().any(|dtype| other.dtypes.contains(dtype))
    }

    /// Whether `other` needs what this does, apart from relations and sizes that are merely above 1.
    pub fn is_variant(&self, other: &Self) -> bool {
        let needs_same_tensor = self
            .large_tensors()
            .any(|(name, _)| other.large_tensors().any(|(same, _)| name == same));
        needs_same_tensor
            || self.min_rank == other.min_rank
                && other.essentials().contains(self.essentials())
                && super::tags_named(SMALL_SIZES).contains(other.essentials() - self.essentials())
    }

    /// Takes in a case that was shown to have the same cause.
    pub fn widen(&mut self, case: &Case) {
        let views = self.views(case);
        let Some(view) = views
            .iter()
            .find(|view| all_tags(view).contains(self.essentials()))
        else {
            return;
        };
        self.needs = self.essentials() | (self.needs & all_tags(view));
        for (tag, _, measure) in MEASURES {
            self.at_least
                .entry(tag.into())
                .and_modify(|least| *least = measure(view).min(*least));
        }
        // A tensor that turns out not to be large was never needed.
        for (least, has) in self
            .least_elements
            .iter_mut()
            .zip(view.elements())
            .filter(|(least, has)| *has < **least)
        {
            *least = if has >= *least / 2 { has } else { 0 };
        }
    }

    /// Takes in the passes and types of a trigger that was shown to have the same cause.
    pub fn take_kinds_of(&mut self, other: &Self) {
        fn either<T: Copy + PartialEq>(all: &[T], first: &[T], second: &[T]) -> Vec<T> {
            all.iter()
                .copied()
                .filter(|value| first.contains(value) || second.contains(value))
                .collect()
        }
        self.passes = either(Pass::ALL, &self.passes, &other.passes);
        self.dtypes = either(Dtype::ALL, &self.dtypes, &other.dtypes);
    }

    /// What is needed, each as a phrase. `choices` holds the passes and types that the target has.
    pub fn phrases(&self, passes: &[Pass], dtypes: &[Dtype]) -> Vec<String> {
        let is_implied = |name: &str| {
            IMPLIED.iter().any(|&(stronger, weaker)| {
                weaker == name && self.needs.contains(super::tags_named(&[stronger]))
            })
        };
        let phrase = |index: Tag| match MEASURES
            .iter()
            .find(|(tag, ..)| *tag == index.name())
            .zip(self.at_least.get(index.name()))
        {
            Some(((_, noun, _), least)) => format!("{noun} ≥ {least}"),
            None => index.phrase().to_owned(),
        };
        let mut phrases: Vec<String> = self
            .needs
            .iter()
            .filter(|&index| !is_implied(index.name()))
            .map(phrase)
            .collect();
        phrases.extend(
            self.large_tensors()
                .map(|(name, least)| format!("{name} of {least} elements or more")),
        );
        let any_of = |names: Vec<&str>| {
            super::tags_named(&names)
                .iter()
                .map(phrase)
                .collect::<Vec<_>>()
                .join(" or ")
        };
        phrases.extend(
            (self.op == Op::Transposed && !self.either_op && !self.adjoint_fails)
                .then(|| any_of(vec!["transposed"])),
        );
        phrases.extend((self.min_rank > 1).then(|| format!("{} spatial axes", self.min_rank)));
        phrases.extend(
            dtypes
                .iter()
                .any(|dtype| !self.dtypes.contains(dtype))
                .then(|| any_of(self.dtypes.iter().map(|dtype| dtype.name()).collect())),
        );
        phrases.extend(
            passes
                .iter()
                .any(|pass| !self.passes.contains(pass))
                .then(|| any_of(self.passes.iter().map(|pass| pass.name()).collect())),
        );
        phrases
    }

    pub fn sentence(needs: &[String], irrelevant: &[String]) -> String {
        let needs = if needs.is_empty() {
            "needs nothing special".into()
        } else {
            format!("needs {}", text::list(needs))
        };
        match irrelevant.len() {
            0 => needs,
            1 => format!("{needs}; {} doesn't matter", irrelevant[0]),
            _ => format!("{needs}; {} don't matter", text::list(irrelevant)),
        }
    }
}
