//! The shapes of broadcasts, reductions, products and recurrences.

use super::{Call, Shape};
use std::collections::HashMap;

pub fn broadcast(one: &[i64], other: &[i64]) -> Option<Shape> {
    let size =
        |shape: &[i64], from_end: usize| shape.iter().rev().nth(from_end).copied().unwrap_or(1);
    let joint = |from_end| match (size(one, from_end), size(other, from_end)) {
        (1, size) | (size, 1) => Some(size),
        (one, other) => (one == other).then_some(one),
    };
    (0..one.len().max(other.len())).rev().map(joint).collect()
}

impl Call<'_> {
    pub(super) fn broadcast(&self, inputs: impl IntoIterator<Item = usize>) -> Option<Shape> {
        let widen = |shape: Shape, input| broadcast(&shape, &self.shape(input)?);
        inputs.into_iter().try_fold(Vec::new(), widen)
    }

    pub(super) fn reduced(&self, axes: &[usize], keeps_axes: bool) -> Option<Shape> {
        let reduce = |(axis, size)| match axes.contains(&axis) {
            true => keeps_axes.then_some(1),
            false => Some(size),
        };
        let sizes = self.shape(0)?.into_iter().enumerate();
        Some(sizes.filter_map(reduce).collect())
    }

    pub(super) fn reduce(&self) -> Option<Shape> {
        let rank = self.shape(0)?.len();
        let unlisted = (0..rank).filter(|_| !self.is_set("noop_with_empty_axes"));
        let axes = self.axes(1, rank, unlisted)?;
        self.reduced(&axes, self.node.integer("keepdims") != Some(0))
    }

    pub(super) fn reduce_axis(&self) -> Option<Shape> {
        let axis = self.axis(0, self.shape(0)?.len())?;
        self.reduced(&[axis], self.node.integer("keepdims") != Some(0))
    }

    pub(super) fn top(&self) -> Option<Shape> {
        let mut shape = self.shape(0)?;
        let axis = self.axis(-1, shape.len())?;
        shape[axis] = (self.node.integer("k")).or_else(|| self.list("k", 1)?.pop())?;
        Some(shape)
    }

    pub(super) fn with_last_axis(&self, size: i64) -> Option<Shape> {
        let mut shape = self.shape(0)?;
        *shape.last_mut()? = size;
        Some(shape)
    }

    pub(super) fn matrix_product(&self, right: usize) -> Option<Shape> {
        if self.is_set("transBatchA") || self.is_set("transBatchB") {
            return None;
        }
        // The axes of the batch, and the rows or columns that remain. A vector has neither.
        let parts = |input: usize, keeps_last: bool| {
            let shape = self.shape(input)?;
            Some(match shape.split_last_chunk::<2>() {
                Some((batch, matrix)) => (batch.to_vec(), Some(matrix[usize::from(keeps_last)])),
                None => (Vec::new(), None),
            })
        };
        let (left_batch, rows) = parts(0, self.is_set("transA"))?;
        let (right_batch, columns) = parts(right, !self.is_set("transB"))?;
        let batch = broadcast(&left_batch, &right_batch)?;
        Some(batch.into_iter().chain(rows).chain(columns).collect())
    }

    /// Only an equation that names every axis of its result.
    pub(super) fn einsum(&self) -> Option<Shape> {
        let equation = self.node.text("equation")?.replace(' ', "");
        let (operands, result) = equation.split_once("->")?;
        if equation.contains('.') {
            return None;
        }
        let mut sizes = HashMap::new();
        for (input, letters) in operands.split(',').enumerate() {
            for (letter, size) in letters.chars().zip(self.shape(input)?) {
                let known = sizes.entry(letter).or_insert(size);
                *known = size.max(*known);
            }
        }
        let size_of = |letter| sizes.get(&letter).copied();
        result.chars().map(size_of).collect()
    }

    /// The first output has every step, and the others the last state.
    pub(super) fn recurrence(&self, output: usize) -> Option<Shape> {
        let [first, second, _] = self.shape(0)?[..] else {
            return None;
        };
        let directions = 1 + i64::from(self.node.text("direction") == Some("bidirectional"));
        let hidden = self.node.integer("hidden_size")?;
        Some(match (output, self.is_set("layout")) {
            (0, false) => vec![first, directions, second, hidden],
            (0, true) => vec![first, second, directions, hidden],
            (_, false) => vec![directions, second, hidden],
            (_, true) => vec![first, directions, hidden],
        })
    }

    pub(super) fn scalar(&self, input: usize) -> Option<f64> {
        self.numbers(input)?.first().copied()
    }

    pub(super) fn range(&self) -> Option<Shape> {
        let steps = (self.scalar(1)? - self.scalar(0)?) / self.scalar(2)?;
        Some(vec![steps.ceil().max(0.0) as i64])
    }
}
