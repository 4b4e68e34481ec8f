//! The sizes that a model leaves open: as the user fixes them, or by default.

use super::proto::{MAX_NUMBER, TensorType};
use super::shapes::is_sane;
use crate::format::{Notes, Parsed};
use std::collections::{HashMap, HashSet};

/// Survives the five halvings of a usual image network.
pub const DEFAULT_SIZE: i64 = 64;

#[derive(Default)]
pub struct Sizes {
    /// A size for each of the model's symbols, or a shape for each of its inputs.
    given: HashMap<String, Vec<i64>>,
    used: HashSet<String>,
    /// What the other symbols have turned out to be, or were assumed to be.
    learned: HashMap<String, i64>,
}

fn parse_setting(setting: &str) -> Option<(String, Vec<i64>)> {
    let (name, sizes) = setting.rsplit_once('=')?;
    let mut shape = Vec::new();
    for size in sizes.split(['x', ',']) {
        let size = size.trim().parse().ok()?;
        if !(1..=MAX_NUMBER).contains(&size) {
            return None;
        }
        shape.push(size);
    }
    is_sane(&shape).then(|| (name.trim().to_owned(), shape))
}

impl Sizes {
    /// From settings such as `height=224` and `pixel_values=1x3x224x224`.
    pub fn parse(settings: &[String]) -> Parsed<Self> {
        let mut sizes = Self::default();
        for setting in settings {
            let (name, shape) = parse_setting(setting).ok_or(format!(
                "--size {setting}: write it as height=224, or as input=1x3x224x224"
            ))?;
            sizes.given.insert(name, shape);
        }
        Ok(sizes)
    }

    /// The first name that was given and that no model has had.
    pub fn unused(&self) -> Option<&String> {
        self.given
            .keys()
            .filter(|name| !self.used.contains(*name))
            .min()
    }

    pub fn begin_model(&mut self) {
        self.learned.clear();
    }

    fn take(&mut self, name: &str) -> Option<Vec<i64>> {
        let given = self.given.get(name)?.clone();
        self.used.insert(name.into());
        Some(given)
    }

    /// Notes what a tensor's symbols stand for, now that its shape is known.
    pub fn learn(&mut self, declared: &TensorType, shape: &[i64]) {
        let dimensions = declared.shape.iter().flat_map(|shape| &shape.dimensions);
        for (dimension, &size) in dimensions.zip(shape) {
            if !dimension.symbol.is_empty() {
                self.learned.entry(dimension.symbol.clone()).or_insert(size);
            }
        }
    }

    /// The shape of the tensor `name`, as it is declared. `None` if even its rank is open.
    pub fn resolve(
        &mut self,
        name: &str,
        declared: &TensorType,
        notes: &mut Notes,
    ) -> Option<Vec<i64>> {
        if let Some(shape) = self.take(name) {
            self.learn(declared, &shape);
            return Some(shape);
        }
        let mut shape = Vec::new();
        let dimensions = &declared.shape.as_ref()?.dimensions;
        for (axis, dimension) in dimensions.iter().enumerate() {
            let symbol = &dimension.symbol;
            let known = dimension
                .size
                .filter(|&size| size >= 0)
                .or_else(|| self.take(symbol)?.first().copied())
                .or_else(|| self.learned.get(symbol).copied());
            let is_batch = axis == 0 && dimensions.len() > 1;
            let size = known.unwrap_or(if is_batch { 1 } else { DEFAULT_SIZE });
            if known.is_none() && symbol.is_empty() {
                notes.add(&format!(
                    "took axis {axis} of {name} to be {size}; --size {name}=SHAPE sets it"
                ));
            } else if known.is_none() {
                notes.add(&format!(
                    "took {symbol} to be {size}; --size {symbol}=N sets it"
                ));
                self.learned.insert(symbol.clone(), size);
            }
            shape.push(size);
        }
        is_sane(&shape).then_some(shape)
    }
}
