//! How often each pair of features was tested together.

use crate::case::tags::{Role, TAGS, Tags};
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

static COVERED: LazyLock<Tags> = LazyLock::new(|| {
    Tags::with_roles(&[Role::Pass, Role::Dtype, Role::Rank, Role::Feature])
        | Tags::named(&[
            "depthwise",
            "pointwise",
            "stride_remainder",
            "reals",
            "special",
        ])
});

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Coverage {
    /// The lower triangle over `TAGS`, or empty while nothing is counted.
    counts: Vec<u64>,
}

/// By name, so that a later release may add tags.
#[derive(Serialize, Deserialize)]
struct Stored {
    tags: Vec<String>,
    counts: Vec<u64>,
}

fn cell(first: usize, second: usize) -> usize {
    let (row, column) = (first.max(second), first.min(second));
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
        self.counts.resize(cell(TAGS.len(), 0), 0);
        &mut self.counts
    }

    pub fn add(&mut self, tags: Tags) {
        let (indices, counts) = ((tags & *COVERED).indices(), self.counts_mut());
        for row in indices.clone() {
            indices
                .clone()
                .take_while(|&column| column <= row)
                .for_each(|column| counts[cell(row, column)] += 1);
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        if !other.counts.is_empty() {
            self.counts_mut()
                .iter_mut()
                .zip(&other.counts)
                .for_each(|(count, more)| *count = count.saturating_add(*more));
        }
    }

    /// By positions in `TAGS`.
    pub fn count(&self, first: usize, second: usize) -> u64 {
        self.counts.get(cell(first, second)).copied().unwrap_or(0)
    }
}

impl From<Coverage> for Stored {
    fn from(coverage: Coverage) -> Self {
        let seen: Vec<usize> = COVERED
            .indices()
            .filter(|&index| coverage.count(index, index) > 0)
            .collect();
        Self {
            tags: seen.iter().map(|&index| TAGS[index].name.into()).collect(),
            counts: pairs(&seen)
                .map(|(row, column)| coverage.count(row, column))
                .collect(),
        }
    }
}

impl From<Stored> for Coverage {
    fn from(stored: Stored) -> Self {
        let mut coverage = Self::default();
        let indices: Vec<Option<usize>> = stored
            .tags
            .iter()
            .map(|name| TAGS.iter().position(|tag| tag.name == name))
            .collect();
        for ((row, column), count) in pairs(&indices).zip(stored.counts) {
            if let Some((row, column)) = row.zip(column) {
                coverage.counts_mut()[cell(row, column)] = count;
            }
        }
        coverage
    }
}
