//! A set of positions stored as ranges, so that a long run of passes costs two numbers.

use serde::{Deserialize, Serialize};

/// Sorted half-open ranges that neither touch nor overlap.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    pub fn insert(&mut self, start: u64, end: u64) {
        let first = self.0.partition_point(|&(_, other_end)| other_end < start);
        let last = self
            .0
            .partition_point(|&(other_start, _)| other_start <= end)
            .max(first);
        let joined = self.0[first..last]
            .iter()
            .fold((start, end), |(start, end), other| {
                (start.min(other.0), end.max(other.1))
            });
        self.0.splice(first..last, [joined]);
    }

    pub fn absorb(&mut self, other: &Self) {
        let mut all = [&self.0[..], &other.0].concat();
        all.sort_unstable();
        self.0.clear();
        for (start, end) in all {
            if start < end {
                self.insert(start, end);
            }
        }
    }

    /// One past the last position.
    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, |&(_, end)| end)
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|&(start, end)| start..end)
    }

    /// The first position from `position` on that is not in the set.
    pub fn next_gap(&self, position: u64) -> u64 {
        let index = self.0.partition_point(|&(_, end)| end <= position);
        match self.0.get(index) {
            Some(&(start, end)) if start <= position => end,
            _ => position,
        }
    }
}

impl FromIterator<u64> for Ranges {
    fn from_iter<I: IntoIterator<Item = u64>>(positions: I) -> Self {
        let mut ranges = Self::default();
        for position in positions {
            ranges.insert(position, position + 1);
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::Ranges;
    use crate::base::hash::mix;
    use std::collections::BTreeSet;

    #[test]
    fn it_behaves_as_a_set() {
        let positions = |salt: u64| (0..150).map(move |index| mix(index + salt) % 200);
        let mut ranges: Ranges = positions(0).collect();
        ranges.absorb(&positions(1000).collect());
        let set: BTreeSet<u64> = positions(0).chain(positions(1000)).collect();
        assert!(ranges.iter().eq(set.iter().copied()));
        assert!(
            (0..200).all(|from| Some(ranges.next_gap(from))
                == (from..).find(|position| !set.contains(position)))
        );
        assert_eq!((0..1000).rev().collect::<Ranges>().0, [(0, 1000)]);
    }
}
