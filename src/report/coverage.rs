//! Which pairs of features a run could have tried, and which of those it did.

use crate::case::Supports;
use crate::case::condition::Condition;
use crate::case::tags::{Role, Tag, Tags};
use crate::store::{Coverage, Record};

/// No valid case has a tag from both sides.
const CONFLICTS: [(&[Tag], &[Tag]); 13] = [
    (
        &[
            Tag::Quantized,
            Tag::Qdq,
            Tag::Neighbours,
            Tag::WeightsAsInputs,
            Tag::DynamicSizes,
            Tag::OmitsDefaults,
            Tag::InnerResidual,
        ],
        &[
            Tag::BwdData,
            Tag::BwdWeights,
            Tag::BwdBias,
            Tag::Training,
            Tag::Broadcast,
        ],
    ),
    (
        &[Tag::Quantized, Tag::Qdq],
        &[
            Tag::F64,
            Tag::F32,
            Tag::F16,
            Tag::Bf16,
            Tag::Fp8,
            Tag::Partials,
            Tag::Special,
        ],
    ),
    (&[Tag::Neighbours], &[Tag::Fp8, Tag::Special]),
    (
        &[Tag::BwdData, Tag::BwdWeights, Tag::BwdBias],
        &[Tag::Bias, Tag::PostOps],
    ),
    (&[Tag::PostOps], &[Tag::Training, Tag::Broadcast]),
    (&[Tag::Broadcast], &[Tag::Fwd]),
    (
        &[Tag::EmptyBatch],
        &[Tag::Unbatched, Tag::Broadcast, Tag::Reals, Tag::Special],
    ),
    (
        &[
            Tag::Transposed,
            Tag::OutputPadding,
            Tag::AutoPad,
            Tag::OutputShape,
        ],
        &[
            Tag::InputDilation,
            Tag::KernelPadding,
            Tag::ResultPadding,
            Tag::Truncation,
            Tag::Flip,
        ],
    ),
    (
        &[Tag::Transposed, Tag::OutputPadding, Tag::OutputShape],
        &[Tag::StrideRemainder],
    ),
    (
        &[Tag::AutoPad, Tag::OutputShape],
        &[Tag::Padding, Tag::AsymmetricPadding, Tag::NegativePadding],
    ),
    (&[Tag::Partials], &[Tag::F64, Tag::Bf16, Tag::I8, Tag::U8]),
    (&[Tag::Special], &[Tag::Fp8, Tag::I8, Tag::U8]),
    (&[Tag::Special], &[Tag::Reals]),
];

pub struct Grid<'a> {
    record: &'a Record,
    /// What the target supports.
    pub tags: Vec<Tag>,
}

/// Two tags, and how many cases had both.
struct Pair {
    first: Tag,
    second: Tag,
    count: u64,
}

fn is_excluded(supports: &Supports, tags: Tags) -> bool {
    let mut combinations = supports.excludes.iter().filter_map(Condition::as_tags);
    combinations.any(|excluded| tags.contains(excluded))
}

fn can_go_together(first: Tag, second: Tag) -> bool {
    let is_choice = matches!(first.role(), Role::Pass | Role::Dtype | Role::Rank);
    if is_choice && first.role() == second.role() {
        return first == second;
    }
    !CONFLICTS.iter().any(|(left, right)| {
        (left.contains(&first) && right.contains(&second))
            || (left.contains(&second) && right.contains(&first))
    })
}

impl<'a> Grid<'a> {
    pub fn new(record: &'a Record) -> Self {
        let supports = &record.info.setting.identity.supports;
        let is_supported = |&tag: &Tag| {
            let needed = match tag {
                Tag::Depthwise => Tag::Groups,
                Tag::StrideRemainder => Tag::Stride,
                _ => tag,
            };
            supports.declares(needed) && !is_excluded(supports, Tags::new(&[tag]))
        };
        Self {
            record,
            tags: Coverage::tags().iter().filter(is_supported).collect(),
        }
    }

    /// `None` for a pair that no case can have, or that the target excludes.
    pub fn count(&self, first: Tag, second: Tag) -> Option<u64> {
        let count = self.record.ledger.progress.coverage.count(first, second);
        let mut pair = Tags::new(&[first, second]);
        if pair.has(Tag::OutputPadding) {
            pair = pair | Tags::new(&[Tag::Transposed]);
        }
        let supports = &self.record.info.setting.identity.supports;
        let is_possible = can_go_together(first, second) && !is_excluded(supports, pair);
        (count > 0 || is_possible).then_some(count)
    }

    /// The possible pairs of different tags.
    fn pairs(&self) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for (index, &second) in self.tags.iter().enumerate() {
            for &first in &self.tags[..index] {
                if let Some(count) = self.count(first, second) {
                    pairs.push(Pair {
                        first,
                        second,
                        count,
                    });
                }
            }
        }
        pairs
    }

    pub fn never_tried(&self) -> Vec<String> {
        self.pairs()
            .iter()
            .filter(|pair| pair.count == 0)
            .map(|pair| format!("{} + {}", pair.first.name(), pair.second.name()))
            .collect()
    }

    pub fn sentence(&self) -> String {
        let possible = self.pairs().len();
        format!(
            "Coverage: {} of {possible} possible pairs of features were tried.",
            possible - self.never_tried().len()
        )
    }
}
