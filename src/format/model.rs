//! A model as its reader hands it on, whatever its format.

use crate::case::Case;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Debug, Clone, Default)]
pub struct Model {
    /// Its path as the user gave it.
    pub name: String,
    /// As in a target's `models`, such as `onnx`.
    pub format: &'static str,
    /// Absent if it came from a pipe or an archive.
    pub file: Option<PathBuf>,
    /// The shape that each input was taken to have.
    pub inputs: BTreeMap<String, Vec<i64>>,
    pub layers: Vec<ModelLayer>,
    /// How many nodes of each operator are in no layer's case.
    pub other_nodes: BTreeMap<String, u64>,
}

/// One convolution, with what its case takes in around it.
#[derive(Debug, Clone, Default)]
pub struct ModelLayer {
    pub name: String,
    /// Absent if no case can say it, for the reason in its notes.
    pub case: Option<Case>,
    /// What was assumed or left out.
    pub notes: Vec<String>,
    /// The names that a runtime may give its kernel: of its node, then of its values in order.
    pub aliases: Vec<String>,
    /// Absent unless the case is exactly what the model computes between these values.
    pub ends: Option<Ends>,
}

impl ModelLayer {
    pub fn left_out(name: &str, operator: &str, cause: &str) -> Self {
        Self {
            name: name.into(),
            notes: vec![format!("left out a {operator}: {cause}")],
            ..Self::default()
        }
    }
}

/// A layer's name, and why it is not valid or has no size.
pub type Problem = (String, String);

/// Where a layer's operands and its result are in the model.
#[derive(Debug, Clone, Default)]
pub struct Ends {
    /// By their names in a request.
    pub operands: BTreeMap<String, End>,
    /// The case's result is their sum.
    pub results: Vec<End>,
}

#[derive(Debug, Clone)]
pub struct End {
    pub value: String,
    /// The scale and the zero point, if the model has real numbers here and the case integers.
    pub steps: Option<(f32, i64)>,
}

impl End {
    pub fn new(value: &str) -> Self {
        Self {
            value: value.into(),
            steps: None,
        }
    }
}
