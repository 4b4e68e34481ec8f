//! A set of positions stored as ranges, so that a long run of passes costs two numbers.

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

/// It is stored as pairs of a start and an end.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>")]
pub struct Ranges(RangeSet<u64>);

impl Ranges {
    pub fn insert(&mut self, start: u64, end: u64) {
        self.0.insert(start..end);
    }

    pub fn absorb(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// One past the last position.
    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, |range| range.end)
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().cloned().flatten()
    }

    /// The first position from `position` on that is not in the set.
    pub fn next_gap(&self, position: u64) -> u64 {
        self.0.get(&position).map_or(position, |range| range.end)
    }
}

/// `RangeSet` would panic on an empty range in a damaged file.
impl From<Vec<(u64, u64)>> for Ranges {
    fn from(pairs: Vec<(u64, u64)>) -> Self {
        let ranges = pairs.into_iter().map(|(start, end)| start..end);
        Self(ranges.filter(|range| !range.is_empty()).collect())
    }
}

impl FromIterator<u64> for Ranges {
    fn from_iter<I: IntoIterator<Item = u64>>(positions: I) -> Self {
        Self(positions.into_iter().map(|at| at..at + 1).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::Ranges;

    #[test]
    fn it_is_stored_as_joined_pairs() {
        let mut ranges: Ranges = serde_json::from_str("[[5,7],[9,9],[4,2],[0,2]]").unwrap();
        ranges.absorb(&[2, 8].into_iter().collect());
        assert_eq!(serde_json::json!(ranges).to_string(), "[[0,3],[5,7],[8,9]]");
        assert!(ranges.iter().eq([0, 1, 2, 5, 6, 8]));
        assert_eq!([0, 3, 6].map(|from| ranges.next_gap(from)), [3, 3, 7]);
        assert_eq!(ranges.end(), 9);
    }
}
