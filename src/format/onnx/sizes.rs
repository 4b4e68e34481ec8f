//! The sizes that a model leaves open: as the user fixes them, or by default.

use super::proto::{MAX_NUMBER, TensorType};
use super::shapes::is_sane;
use crate::format::Parsed;
use std::collections::{HashMap, HashSet};

/// Survives the five halvings of a usual image network.
const DEFAULT_SIZE: i64 = 64;

#[derive(Default)]
pub struct Sizes {
    /// A size for each of the model's symbols, or a shape for each of its inputs.
    given: HashMap<String, Vec<i64>>,
    used: HashSet<String>,
    /// What the other symbols of this model's inputs stand for, and what that assumes.
    symbols: HashMap<String, (i64, Option<String>)>,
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
        self.symbols.clear();
    }

    pub fn take(&mut self, name: &str) -> Option<Vec<i64>> {
        let given = self.given.get(name)?.clone();
        self.used.insert(name.into());
        Some(given)
    }

    /// The shape of the tensor `name` as the user gives it or the model declares it, and what that
    /// assumes. Only an input of the model may have a size by default.
    pub fn resolve(
        &mut self,
        name: &str,
        declared: Option<&TensorType>,
        is_input: bool,
    ) -> Option<(Vec<i64>, Vec<String>)> {
        let dimensions = declared.and_then(|declared| Some(&declared.shape.as_ref()?.dimensions));
        if let Some(shape) = self.take(name) {
            // The other inputs follow, where they share a symbol with this one.
            for (dimension, &size) in dimensions.into_iter().flatten().zip(&shape) {
                if !dimension.symbol.is_empty() {
                    self.symbols.insert(dimension.symbol.clone(), (size, None));
                }
            }
            return Some((shape, Vec::new()));
        }
        let (mut shape, mut assumptions) = (Vec::new(), Vec::new());
        for (axis, dimension) in dimensions?.iter().enumerate() {
            let symbol = &dimension.symbol;
            let fixed = dimension.size.filter(|&size| size >= 0);
            if let Some(size) = fixed.or_else(|| self.take(symbol)?.first().copied()) {
                shape.push(size);
                continue;
            }
            let is_batch = axis == 0 && dimensions?.len() > 1;
            let size = if is_batch { 1 } else { DEFAULT_SIZE };
            let (size, assumption) = if !is_input {
                self.symbols.get(symbol)?.clone()
            } else if symbol.is_empty() {
                let words =
                    format!("took axis {axis} of {name} to be {size}; --size {name}=SHAPE sets it");
                (size, Some(words))
            } else {
                let words = format!("took {symbol} to be {size}; --size {symbol}=N sets it");
                self.symbols
                    .entry(symbol.clone())
                    .or_insert((size, Some(words)))
                    .clone()
            };
            shape.push(size);
            assumptions.extend(assumption);
        }
        if !is_input {
            assumptions.push("took a shape from the model's own record of it".into());
        }
        is_sane(&shape).then_some((shape, assumptions))
    }
}
