//! The shapes of operators that only move elements.

use super::{Call, MAX_AXES, Shape, position, product};
use crate::format::onnx::proto::MAX_NUMBER;

/// The indices that a slice takes along one axis.
#[derive(Clone, Copy)]
pub struct Slice {
    pub first: i64,
    pub count: i64,
    pub step: i64,
}

fn slice_along(size: i64, start: i64, end: i64, step: i64) -> Option<Slice> {
    let absolute = |index: i64| if index < 0 { index + size } else { index };
    let (least, most) = if step > 0 { (0, size) } else { (-1, size - 1) };
    let first = absolute(start).max(0).min(most);
    let end = absolute(end).clamp(least, most);
    let count = (end - first + step - step.signum()).checked_div(step)?;
    let count = count.max(0);
    Some(Slice { first, count, step })
}

impl Call<'_> {
    /// What a Shape gives.
    pub(super) fn sizes(&self) -> Option<Shape> {
        let shape = self.shape(0)?;
        let start = self.node.integer("start").unwrap_or(0);
        let end = self.node.integer("end").unwrap_or(MAX_NUMBER);
        let Slice { first, count, .. } = slice_along(shape.len() as i64, start, end, 1)?;
        Some(shape[first as usize..][..count as usize].to_vec())
    }

    pub(super) fn concat(&self, mut inputs: impl Iterator<Item = usize>) -> Option<Shape> {
        let mut shape = self.shape(inputs.next()?)?;
        let axis = self.axis(1, shape.len())?;
        for input in inputs {
            shape[axis] += self.shape(input)?.get(axis)?;
        }
        Some(shape)
    }

    pub(super) fn split(&self, output: usize) -> Option<Shape> {
        let mut shape = self.shape(0)?;
        let axis = self.axis(0, shape.len())?;
        let parts = self.node.outputs.len() as i64;
        let each = (shape[axis] + parts - 1) / parts;
        shape[axis] = match &self.optional_list("split", 1)?[..] {
            [] => each.min(shape[axis] - each * output as i64),
            sizes => *sizes.get(output)?,
        };
        Some(shape)
    }

    /// One for each axis.
    pub(super) fn slices(&self) -> Option<Vec<Slice>> {
        let shape = self.shape(0)?;
        let (starts, ends) = (self.list("starts", 1)?, self.list("ends", 2)?);
        let axes = self.axes(3, shape.len(), 0..starts.len().min(shape.len()))?;
        let steps = self.optional_list("steps", 4)?;
        let along = |(axis, &size)| match axes.iter().position(|&listed| listed == axis) {
            Some(at) => {
                let step = steps.get(at).copied().unwrap_or(1);
                slice_along(size, *starts.get(at)?, *ends.get(at)?, step)
            }
            None => slice_along(size, 0, size, 1),
        };
        shape.iter().enumerate().map(along).collect()
    }

    pub(super) fn gather(&self) -> Option<Shape> {
        let mut shape = self.shape(0)?;
        let axis = self.axis(0, shape.len())?;
        shape.splice(axis..=axis, self.shape(1)?);
        Some(shape)
    }

    pub(super) fn gather_slices(&self) -> Option<Shape> {
        let mut shape = self.shape(1)?;
        let indexed = shape.pop()? + self.node.integer("batch_dims").unwrap_or(0);
        shape.extend(self.shape(0)?.get(usize::try_from(indexed).ok()?..)?);
        Some(shape)
    }

    pub(super) fn tile(&self) -> Option<Shape> {
        let (shape, repeats) = (self.shape(0)?, self.list("repeats", 1)?);
        let tiled = shape.iter().zip(&repeats).map(|(size, times)| size * times);
        (shape.len() == repeats.len()).then(|| tiled.collect())
    }

    /// The input's axis for each of a Transpose's.
    pub(super) fn order(&self) -> Option<Vec<usize>> {
        let rank = self.shape(0)?.len();
        match self.node.integers("perm") {
            Some(order) => order.iter().map(|&axis| position(axis, rank)).collect(),
            None => Some((0..rank).rev().collect()),
        }
    }

    pub(super) fn transpose(&self) -> Option<Shape> {
        let shape = self.shape(0)?;
        Some(self.order()?.into_iter().map(|axis| shape[axis]).collect())
    }

    pub(super) fn reshape(&self) -> Option<Shape> {
        let old = self.shape(0);
        let mut shape = self.list("shape", 1)?;
        for (axis, size) in shape.iter_mut().enumerate() {
            if *size == 0 && !self.is_set("allowzero") {
                *size = *old.as_ref()?.get(axis)?;
            }
        }
        if let Some(open) = shape.iter().position(|&size| size == -1) {
            shape[open] = 1;
            shape[open] = product(old.as_ref()?).checked_div(product(&shape))?;
        }
        let fits = old.is_none_or(|old| product(&old) == product(&shape));
        fits.then_some(shape)
    }

    pub(super) fn flatten(&self) -> Option<Shape> {
        let shape = self.shape(0)?;
        let is_past_end = self.node.integer("axis").unwrap_or(1) == shape.len() as i64;
        let axis = self.axis(1, shape.len() + usize::from(is_past_end))?;
        Some(vec![product(&shape[..axis]), product(&shape[axis..])])
    }

    pub(super) fn squeeze(&self) -> Option<Shape> {
        let shape = self.shape(0)?;
        let units = (0..shape.len()).filter(|&axis| shape[axis] == 1);
        let axes = self.axes(1, shape.len(), units)?;
        let fits = axes.iter().all(|&axis| shape[axis] == 1);
        self.reduced(&axes, false).filter(|_| fits)
    }

    pub(super) fn unsqueeze(&self) -> Option<Shape> {
        let mut old = self.shape(0)?.into_iter();
        let rank = Some(old.len() + self.list("axes", 1)?.len()).filter(|&sum| sum <= MAX_AXES)?;
        let axes = self.axes(1, rank, [])?;
        let size = |axis| axes.contains(&axis).then_some(1).or_else(|| old.next());
        (0..rank).map(size).collect()
    }

    pub(super) fn move_blocks(&self) -> Option<Shape> {
        let [batch, depth, height, width] = self.shape(0)?[..] else {
            return None;
        };
        let side = self.node.integer("blocksize").filter(|&side| side > 0)?;
        Some(if self.node.operator == "DepthToSpace" {
            vec![batch, depth / (side * side), height * side, width * side]
        } else {
            let depth = depth.saturating_mul(side * side);
            vec![batch, depth, height / side, width / side]
        })
    }
}
