//! How often each pair of features was tested together.

use crate::case::tags::{Role, Tag, Tags};
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

static COVERED: LazyLock<Tags> = LazyLock::new(|| {
    Tags::with_roles(&[Role::Pass, Role::Dtype, Role::Rank, Role::Feature])
        | Tags::new(&[
            Tag::Depthwise,
            Tag::Pointwise,
            Tag::StrideRemainder,
            Tag::Reals,
            Tag::Special,
        ])
});

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Coverage {
    /// The lower triangle over `Tag::ALL`, or empty while nothing is counted.
    counts: Vec<u64>,
}

/// By name, so that a later release may add tags.
#[derive(Serialize, Deserialize)]
struct Stored {
    tags: Vec<String>,
    counts: Vec<u64>,
}

fn cell(first: Tag, second: Tag) -> usize {
    let row = first.max(second) as usize;
    let column = first.min(second) as usize;
    row * (row + 1) / 2 + column
}

fn pairs<T: Copy>(items: &[T]) -> impl Iterator<Item = (T, T)> {
    items
        .iter()
        .enumerate()
        .flat_map(move |(index, &row)| items[..=index].iter().map(move |&column| (row, column)))
}

impl Coverage {
    pub fn tags() -> Tags {
        *COVERED
    }

    fn counts_mut(&mut self) -> &mut [u64] {
        let tags = Tag::ALL.len();
        self.counts.resize(tags * (tags + 1) / 2, 0);
        &mut self.counts
    }

    pub fn add(&mut self, tags: Tags) {
        let covered = (tags & *COVERED).iter();
        let counts = self.counts_mut();
        for row in covered.clone() {
            for column in covered.clone().take_while(|&column| column <= row) {
                counts[cell(row, column)] += 1;
            }
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        if !other.counts.is_empty() {
            for (count, &more) in self.counts_mut().iter_mut().zip(&other.counts) {
                *count = count.saturating_add(more);
            }
        }
    }

    pub fn count(&self, first: Tag, second: Tag) -> u64 {
        self.counts.get(cell(first, second)).copied().unwrap_or(0)
    }
}

impl From<Coverage> for Stored {
    fn from(coverage: Coverage) -> Self {
        let seen: Vec<Tag> = COVERED
            .iter()
            .filter(|&tag| coverage.count(tag, tag) > 0)
            .collect();
        Self {
            tags: seen.iter().map(|tag| tag.name().into()).collect(),
            counts: pairs(&seen)
                .map(|(row, column)| coverage.count(row, column))
                .collect(),
        }
    }
}

impl From<Stored> for Coverage {
    fn from(stored: Stored) -> Self {
        let mut coverage = Self::default();
        let tags: Vec<Option<Tag>> = stored.tags.iter().map(|name| name.parse().ok()).collect();
        for ((row, column), count) in pairs(&tags).zip(stored.counts) {
            if let Some((row, column)) = row.zip(column) {
                coverage.counts_mut()[cell(row, column)] = count;
            }
        }
        coverage
    }
}
