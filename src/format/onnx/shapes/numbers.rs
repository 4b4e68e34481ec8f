//! The values of small tensors, with which models work out their sizes.

use super::{Call, position, product};
use crate::format::onnx::proto::element;
use crate::format::onnx::storage::inline_numbers;

/// The coordinates of the element at this place in row-major order.
fn coordinates(mut place: i64, shape: &[i64]) -> Vec<i64> {
    let mut index = vec![0; shape.len()];
    for (coordinate, size) in index.iter_mut().zip(shape).rev() {
        *coordinate = place % size;
        place /= size;
    }
    index
}

impl Call<'_> {
    /// Those of the first output, which has this shape.
    pub(super) fn output_numbers(&self, shape: &[i64]) -> Option<Vec<f64>> {
        let element_type = self.element_type(0);
        let rounded = |number: f64| match element_type {
            element::I32 | element::I64 => Some(number.trunc()),
            element::BOOL => Some(f64::from(number != 0.0)),
            element::F32 => Some((number as f32).into()),
            element::F64 => Some(number),
            // What rounds or wraps in a narrower type is not followed.
            _ => self
                .is_among("Identity Reshape Squeeze Unsqueeze")
                .then_some(number),
        };
        let number = |place| rounded(self.element(place, coordinates(place, shape))?);
        (0..product(shape)).map(number).collect()
    }

    /// An input's element. The index is aligned at the end and wraps, which broadcasts and tiles.
    fn at(&self, input: usize, index: &[i64]) -> Option<f64> {
        let value = self.inputs.get(input)?;
        let (shape, numbers) = (value.shape.as_ref()?, value.numbers.as_ref()?);
        let mut place = 0i64;
        for (&size, coordinate) in shape
            .iter()
            .zip(&index[index.len().checked_sub(shape.len())?..])
        {
            place = (place.checked_mul(size)?).checked_add(coordinate.checked_rem(size)?)?;
        }
        numbers.get(place as usize).copied()
    }

    fn element(&self, place: i64, mut index: Vec<i64>) -> Option<f64> {
        let operand = |input: usize| self.at(input, &index);
        let all = |fold: fn(f64, f64) -> f64| {
            (1..self.inputs.len()).try_fold(operand(0)?, |so_far, input| {
                Some(fold(so_far, operand(input)?))
            })
        };
        Some(match self.node.operator.as_str() {
            "Shape" => *self.sizes()?.get(place as usize)? as f64,
            "Size" => product(&self.shape(0)?) as f64,
            "ConstantOfShape" => match self.filler() {
                Some(filler) => inline_numbers(filler, 1)?.pop()?,
                None => 0.0,
            },
            "Range" => self.scalar(0)? + place as f64 * self.scalar(2)?,
            "Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => {
                *self.numbers(0)?.get(place as usize)?
            }
            "Cast" | "CastLike" | "Expand" | "Tile" => operand(0)?,
            "Floor" => operand(0)?.floor(),
            "Ceil" => operand(0)?.ceil(),
            "Round" => operand(0)?.round_ties_even(),
            "Sqrt" => operand(0)?.sqrt(),
            "Abs" => operand(0)?.abs(),
            "Neg" => -operand(0)?,
            "Reciprocal" => operand(0)?.recip(),
            "Not" => 1.0 - operand(0)?,
            "Add" | "Or" => all(|one, other| one + other)?,
            "Sub" => all(|one, other| one - other)?,
            "Mul" | "And" => all(|one, other| one * other)?,
            "Div" => all(|one, other| one / other)?,
            "Pow" => all(f64::powf)?,
            "Mod" if self.is_set("fmod") => all(|one, other| one % other)?,
            "Mod" => all(|one, other| one - other * (one / other).floor())?,
            "Min" => all(f64::min)?,
            "Max" => all(f64::max)?,
            "Equal" => (operand(0)? == operand(1)?).into(),
            "Less" => (operand(0)? < operand(1)?).into(),
            "Greater" => (operand(0)? > operand(1)?).into(),
            "LessOrEqual" => (operand(0)? <= operand(1)?).into(),
            "GreaterOrEqual" => (operand(0)? >= operand(1)?).into(),
            "Where" => operand(if operand(0)? != 0.0 { 1 } else { 2 })?,
            "ReduceProd" if product(&self.reduce()?) == 1 => self.numbers(0)?.iter().product(),
            "Slice" => {
                for (coordinate, slice) in index.iter_mut().zip(self.slices()?) {
                    *coordinate = slice.first + *coordinate * slice.step;
                }
                self.at(0, &index)?
            }
            "Transpose" => {
                let order = self.order()?;
                let coordinate = |axis| Some(index[order.iter().position(|&from| from == axis)?]);
                self.at(
                    0,
                    &(0..order.len())
                        .map(coordinate)
                        .collect::<Option<Vec<_>>>()?,
                )?
            }
            "Gather" => {
                let shape = self.shape(0)?;
                let axis = self.axis(0, shape.len())?;
                let among = axis..axis + self.shape(1)?.len();
                let picked = self.at(1, &index[among.clone()])? as i32;
                index.splice(
                    among,
                    [position(picked.into(), shape[axis] as usize)? as i64],
                );
                self.at(0, &index)?
            }
            "Concat" => {
                let axis = self.axis(1, index.len())?;
                let mut input = 0;
                while index[axis] >= self.shape(input)?[axis] {
                    index[axis] -= self.shape(input)?[axis];
                    input += 1;
                }
                self.at(input, &index)?
            }
            _ => return None,
        })
    }
}
