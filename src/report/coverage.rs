//! Which pairs of features a run could have tried, and which of those it did.

use crate::campaign::{Coverage, Record};
use crate::case::tags::{Role, TAGS, Tags};

/// No valid case has a tag from both sides.
const CONFLICTS: [(&[&str], &[&str]); 7] = [
    (&["bwd_data", "bwd_weights"], &["bias", "post_ops"]),
    (
        &["transposed", "output_padding", "auto_pad"],
        &[
            "input_dilation",
            "kernel_padding",
            "result_padding",
            "truncation",
            "flip",
        ],
    ),
    (&["transposed", "output_padding"], &["stride_remainder"]),
    (
        &["auto_pad"],
        &["padding", "asymmetric_padding", "negative_padding"],
    ),
    (&["partials"], &["f64", "bf16", "i8", "u8"]),
    (&["special"], &["fp8", "i8", "u8"]),
    (&["special"], &["reals"]),
];

pub struct Grid<'a> {
    record: &'a Record,
    /// Positions in `TAGS` of what the target supports.
    pub tags: Vec<usize>,
}

impl<'a> Grid<'a> {
    pub fn new(record: &'a Record) -> Self {
        let supports = &record.info.setting.identity.supports;
        let is_supported = |&index: &usize| {
            let name = TAGS[index].name;
            !supports.excludes.contains(&Tags::named(&[name]))
                && match TAGS[index].role {
                    Role::Pass => supports.passes.iter().any(|pass| pass.name() == name),
                    Role::Dtype => supports.dtypes.iter().any(|dtype| dtype.name() == name),
                    Role::Rank => supports
                        .ranks
                        .iter()
                        .any(|rank| format!("rank{rank}") == name),
                    Role::Feature => supports.features.has(name),
                    _ if name == "depthwise" => supports.features.has("groups"),
                    _ => name != "stride_remainder" || supports.features.has("stride"),
                }
        };
        Self {
            record,
            tags: Coverage::tags().indices().filter(is_supported).collect(),
        }
    }

    /// `None` for a pair that no case can have, or that the target excludes.
    pub fn count(&self, first: usize, second: usize) -> Option<u64> {
        let (one, other) = (&TAGS[first], &TAGS[second]);
        let count = self.record.ledger.progress.coverage.count(first, second);
        let are_alternatives = first != second
            && one.role == other.role
            && matches!(one.role, Role::Pass | Role::Dtype | Role::Rank);
        let conflict = |(left, right): &(&[&str], &[&str])| {
            [(one, other), (other, one)]
                .iter()
                .any(|(a, b)| left.contains(&a.name) && right.contains(&b.name))
        };
        let mut pair = Tags::named(&[one.name, other.name]);
        if pair.has("output_padding") {
            pair = pair | Tags::named(&["transposed"]);
        }
        let is_excluded = self
            .record
            .info
            .setting
            .identity
            .supports
            .excludes
            .iter()
            .any(|&excluded| pair.contains(excluded));
        (count > 0 || !(are_alternatives || is_excluded || CONFLICTS.iter().any(conflict)))
            .then_some(count)
    }

    fn pairs(&self) -> impl Iterator<Item = (usize, usize, u64)> {
        let pairs =
            self.tags.iter().enumerate().flat_map(|(row, &first)| {
                self.tags[..row].iter().map(move |&second| (second, first))
            });
        pairs.filter_map(|(first, second)| Some((first, second, self.count(first, second)?)))
    }

    pub fn never_tried(&self) -> Vec<String> {
        self.pairs()
            .filter(|(.., count)| *count == 0)
            .map(|(first, second, _)| format!("{} + {}", TAGS[first].name, TAGS[second].name))
            .collect()
    }

    pub fn sentence(&self) -> String {
        let possible = self.pairs().count();
        format!(
            "Coverage: {} of {possible} possible pairs of features were tried.",
            possible - self.never_tried().len()
        )
    }
}
