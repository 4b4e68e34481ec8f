//! Makes a model's layers the cases that one target runs, and notes each departure from the model.

use super::{LayerRecord, ModelRecord, Whole};
use crate::base::hash::mix;
use crate::base::text;
use crate::case::{Case, Dtype, PostOp, Supports};
use crate::format::Listed;
use crate::format::model::ModelLayer;
use crate::oracle::saturating_filters;
use crate::sample::{Trial, patterns};
use std::collections::{HashMap, HashSet};

/// Takes the outermost thing away from around the convolution, and names it.
fn strip(case: &mut Case) -> Option<String> {
    if case.has_own_slope() {
        let constants = &mut case.own_weights.as_mut()?.constants;
        constants.remove(PostOp::LeakyRelu.name());
        return Some("own slope".into());
    }
    if let Some(post_op) = case.post_ops.pop() {
        return Some(post_op.to_string());
    }
    if !case.pre_ops.is_empty() {
        return Some(case.pre_ops.remove(0).to_string());
    }
    None
}

/// Ways to build a quantised layer, from the model's own to the plainest.
fn quantized_forms(case: &Case) -> [Case; 3] {
    let mut forms = [case.clone(), case.clone(), case.clone()];
    for (form, index) in forms.iter_mut().zip(0..) {
        if let Some(quantization) = &mut form.quantization {
            quantization.float_ends &= index < 1;
            quantization.qdq &= index < 2;
        }
        form.drop_unused();
    }
    forms
}

/// As much of the layer as the target takes. It stays whole if that is nothing.
fn fit(layer: &mut ModelLayer, supports: &Supports) {
    let Some(mut case) = layer.case.clone() else {
        return;
    };
    let mut notes = Vec::new();
    if let Some(dtype) = supports.default_precision
        && case.dtype == Dtype::F32
    {
        case.dtype = dtype;
        notes.push(format!("runs in {dtype}, the runtime's default here"));
    }
    let mut stripped = Vec::new();
    let fitted = loop {
        let mut forms = quantized_forms(&case).into_iter();
        if let Some(form) = forms.find(|form| supports.allows(form)) {
            break form;
        }
        match strip(&mut case) {
            Some(part) => stripped.insert(0, part),
            None => return,
        }
    };
    if fitted.quantization != case.quantization {
        stripped.push("quantisers and dequantisers".into());
    }
    if !stripped.is_empty() {
        let parts = text::list(&stripped);
        notes.push(format!("left out its {parts}, for this target"));
        layer.ends = None;
    }
    layer.notes.extend(notes);
    layer.case = Some(fitted);
}

fn can_saturate(case: &Case) -> bool {
    let weights = case.quantization.and(case.own_weights.as_ref());
    let values = weights.and_then(|weights| weights.in_shape(&case.w_shape()).ok());
    values.is_some_and(|w| saturating_filters(case, &w).contains(&true))
}

fn describe(case: &Case) -> String {
    let sizes = |shape: Vec<usize>| Vec::from_iter(shape.iter().map(usize::to_string)).join("x");
    let mut words = vec![format!(
        "{} * {}",
        sizes(case.x_shape()),
        sizes(case.w_shape())
    )];
    words.extend(case.pre_ops.iter().map(ToString::to_string));
    words.extend(case.post_ops.iter().map(ToString::to_string));
    words.join(" ")
}

fn record(layer: &ModelLayer, trial: Option<String>) -> LayerRecord {
    let case = layer.case.as_ref();
    LayerRecord {
        name: layer.name.clone(),
        trial,
        shape: case.map(describe).unwrap_or_default(),
        dtype: case.map(|case| case.dtype.to_string()).unwrap_or_default(),
        notes: layer.notes.clone(),
        can_saturate: case.is_some_and(can_saturate),
        kernel_in_model: None,
        in_place: None,
    }
}

/// Drawn data gives a second layer of one shape nothing new, so that runs only on its own weights.
fn skip_repeated_patterns(trials: &mut [Trial], seed: u64) {
    let mut shapes = HashSet::new();
    for trial in trials.iter_mut().filter(|trial| trial.leaves_data_open) {
        let mut layer = trial.cases[0].clone();
        let own: Vec<_> = patterns::own_weights(&layer).collect();
        layer.own_weights = None;
        if shapes.insert(layer.clone()) || own.is_empty() {
            continue;
        }
        layer.data.seed = mix(seed ^ mix(trial.seed)) >> 32;
        let with = |weights| Case {
            own_weights: Some(weights),
            ..layer.clone()
        };
        trial.cases = own.into_iter().map(with).collect();
        trial.cases.dedup();
        trial.leaves_data_open = false;
    }
}

/// Fits each layer to the target, in the models and in the list alike.
pub fn prepare(listed: &mut Listed, supports: &Supports, seed: u64) -> Vec<ModelRecord> {
    let Listed { trials, models } = listed;
    let firsts = trials.iter().map(|trial| trial.cases[0].clone());
    let places: HashMap<Case, usize> = firsts.zip(0..).collect();
    let mut names = HashSet::new();
    for (trial, number) in trials.iter_mut().zip(1..) {
        // A layer's results are stored under its name.
        if let Some(name) = &mut trial.name
            && !names.insert(name.clone())
        {
            *name += &format!(" ({number})");
        }
    }
    let mut records = Vec::new();
    for model in models {
        let mut layers = Vec::new();
        for layer in &mut model.layers {
            let place = layer.case.as_ref().and_then(|case| places.get(case));
            fit(layer, supports);
            let trial = place.map(|&place| &mut trials[place]);
            let name = trial.and_then(|trial| {
                trial.cases = Vec::from_iter(layer.case.clone());
                trial.name.clone()
            });
            layers.push(record(layer, name));
        }
        records.push(ModelRecord {
            name: model.name.clone(),
            whole: Whole::Unsettled("the run ended first".into()),
            other_nodes: model.other_nodes.clone(),
            layers,
        });
    }
    skip_repeated_patterns(trials, seed);
    records
}
