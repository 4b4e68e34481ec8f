//! A layer as it is being cut out of a model.

use crate::case::{Case, Numbers};
use crate::format::model::{Ends, ModelLayer};
use std::collections::BTreeMap;

#[derive(Clone)]
pub struct Cut<'a> {
    pub case: Case,
    pub notes: Vec<String>,
    /// As `OwnWeights` has them.
    pub constants: BTreeMap<String, Numbers>,
    /// The outputs of the nodes that it takes in, the convolution's first.
    pub values: Vec<&'a str>,
    pub ends: Ends,
    /// Whether the case, with its own weights, computes just what the model does.
    pub is_exact: bool,
}

impl Cut<'_> {
    pub fn new(case: Case) -> Self {
        Self {
            case,
            notes: Vec::new(),
            constants: BTreeMap::new(),
            values: Vec::new(),
            ends: Ends::default(),
            is_exact: true,
        }
    }

    /// Notes a way in which the case computes something else than the model.
    pub fn departs(&mut self, note: String) {
        self.notes.push(note);
        self.is_exact = false;
    }

    /// `None` stands for values that the model computes.
    pub fn keep(&mut self, name: &str, values: Option<Vec<f32>>) {
        let Some(values) = values.and_then(|values| Numbers::try_from(values).ok()) else {
            return self.departs(format!("drew the values of its {name}"));
        };
        if *self.constants.entry(name.into()).or_insert(values.clone()) != values {
            self.departs(format!("gave its second {name} the values of the first"));
        }
    }

    pub fn into_layer(mut self, name: &str) -> ModelLayer {
        let has_own_weights = self.case.own_weights.is_some();
        if let Some(weights) = &mut self.case.own_weights {
            weights.constants = self.constants;
        }
        self.case.drop_unused();
        let aliases = [name].into_iter().chain(self.values).map(str::to_owned);
        ModelLayer {
            name: name.into(),
            case: Some(self.case),
            notes: self.notes,
            aliases: aliases.collect(),
            ends: (self.is_exact && has_own_weights).then_some(self.ends),
        }
    }
}
