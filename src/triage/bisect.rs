//! Finds the stretch of an ordered list in which a bug is present, with few tries.

use crate::base::error::Result;
use std::cmp::Reverse;

/// Whether the bug is at an index. `None` if that cannot be told there.
pub type Ask<'a> = dyn FnMut(usize) -> Result<Option<bool>> + 'a;

/// Indices between a good one and its bad neighbour could not be tested.
#[derive(Debug, PartialEq, Eq)]
pub struct Stretch {
    pub last_good: Option<usize>,
    pub first_bad: usize,
    pub last_bad: usize,
    pub first_fixed: Option<usize>,
}

struct Search<'a, 'b> {
    ask: &'a mut Ask<'b>,
    /// For each index, what `ask` said, once it has been asked.
    answers: Vec<Option<Option<bool>>>,
}

impl Search<'_, '_> {
    fn is_bad(&mut self, index: usize) -> Result<Option<bool>> {
        if self.answers[index].is_none() {
            self.answers[index] = Some((self.ask)(index)?);
        }
        Ok(self.answers[index].flatten())
    }

    /// Tries the likely index, both ends, and then ever finer steps between them.
    fn find_bad(&mut self, likely: Option<usize>) -> Result<Option<usize>> {
        let count = self.answers.len();
        let mut order: Vec<usize> = (0..count).collect();
        order.sort_by_key(|&index| {
            let is_end = index == 0 || index == count - 1;
            let is_likely = Some(index) == likely;
            // Multiples of a higher power of two lie further apart.
            Reverse((is_likely, is_end, index.trailing_zeros()))
        });
        for index in order {
            if self.is_bad(index)? == Some(true) {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// `open` leads away from the bad index. Returns the furthest bad one, and the good one beyond it.
    fn edge(&mut self, mut bad: usize, mut open: Vec<usize>) -> Result<(usize, Option<usize>)> {
        let mut good = None;
        while !open.is_empty() {
            let middle = open.len() / 2;
            match self.is_bad(open[middle])? {
                Some(true) => {
                    bad = open[middle];
                    open.drain(..=middle);
                }
                Some(false) => {
                    good = Some(open[middle]);
                    open.truncate(middle);
                }
                None => {
                    open.remove(middle);
                }
            }
        }
        Ok((bad, good))
    }
}

/// It takes the bug to have come once and gone once. `None` if no index has it.
pub fn search(count: usize, likely: Option<usize>, ask: &mut Ask) -> Result<Option<Stretch>> {
    let mut search = Search {
        ask,
        answers: vec![None; count],
    };
    let Some(bad) = search.find_bad(likely)? else {
        return Ok(None);
    };
    let (first_bad, last_good) = search.edge(bad, (0..bad).rev().collect())?;
    let (last_bad, first_fixed) = search.edge(bad, (bad + 1..count).collect())?;
    Ok(Some(Stretch {
        last_good,
        first_bad,
        last_bad,
        first_fixed,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `#` has the bug, `.` does not, and `?` cannot tell. Also returns the number of tries.
    fn search_in(releases: &str, likely: Option<usize>) -> (Option<Stretch>, usize) {
        let mut tries = 0;
        let found = search(releases.len(), likely, &mut |index| {
            tries += 1;
            let answer = releases.as_bytes()[index];
            Ok((answer != b'?').then_some(answer == b'#'))
        });
        (found.unwrap(), tries)
    }

    #[test]
    fn every_stretch_is_found_in_few_tries() {
        for (first, last) in (0..32).flat_map(|first| (first..32).map(move |last| (first, last))) {
            let releases =
                ".".repeat(first) + &"#".repeat(last + 1 - first) + &".".repeat(31 - last);
            let wanted = Some(Stretch {
                last_good: first.checked_sub(1),
                first_bad: first,
                last_bad: last,
                first_fixed: (last < 31).then_some(last + 1),
            });
            assert_eq!(search_in(&releases, None).0, wanted);
            let (found, tries) = search_in(&releases, Some(first));
            assert_eq!(found, wanted);
            assert!(tries <= 11, "{releases}: {tries}");
        }
    }

    #[test]
    fn untestable_releases_are_stepped_over() {
        let wanted = Stretch {
            last_good: Some(1),
            first_bad: 3,
            last_bad: 5,
            first_fixed: Some(8),
        };
        assert_eq!(search_in("?.?#?#??.?", None).0, Some(wanted));
        assert_eq!(search_in("..?.", None), (None, 4));
    }
}
