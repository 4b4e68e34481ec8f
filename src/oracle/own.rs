//! Puts a model's own values in place of drawn ones.

use crate::case::stages::{post_constant, pre_constant};
use crate::case::{Case, Dtype, Inputs, Numbers, Tensor};

/// The nearest value that a float type of 16 bits holds, as a runtime would make it.
fn rounded(dtype: Dtype, value: f32) -> f32 {
    match dtype {
        Dtype::F16 => half::f16::from_f32(value)
            .clamp(half::f16::MIN, half::f16::MAX)
            .into(),
        Dtype::Bf16 => half::bf16::from_f32(value)
            .clamp(half::bf16::MIN, half::bf16::MAX)
            .into(),
        _ => value,
    }
}

/// A quantised case gets distances from the zero point, as its drawn weights are.
pub fn use_weights(case: &Case, w: &mut Tensor) {
    // A tester runs no case whose weights cannot be read.
    if let Some(Ok(values)) = case.own_weights.as_ref().map(|it| it.in_shape(&w.shape)) {
        let zero_point = case.quantization.map_or(0, |q| q.w_zero_point) as f32;
        let distance = |value| rounded(case.dtype, value) - zero_point;
        w.data = values.into_iter().map(distance).collect();
    }
}

fn fill(case: &Case, tensor: &mut Tensor, own: &Numbers) {
    // A batch norm has a row for each of a channel's values.
    let (rows, columns) = match tensor.shape[..] {
        [rows, columns] => (rows, columns),
        _ => (1, tensor.data.len()),
    };
    for (index, value) in tensor.data.iter_mut().enumerate() {
        *value = rounded(case.dtype, own.at(index % columns * rows + index / columns));
    }
}

/// The bias, the scales and the stages' constants.
pub fn use_constants(case: &Case, inputs: &mut Inputs) {
    let Some(own) = &case.own_weights else {
        return;
    };
    let before = case.pre_ops.iter().enumerate();
    let before = before.map(|(position, op)| (op.name(), pre_constant(position)));
    let after = case.post_ops.iter().enumerate();
    let after = after.map(|(position, op)| (op.name(), post_constant(position)));
    let stages: Vec<(&str, String)> = before.chain(after).collect();
    let bias = [("bias", &mut inputs.bias)];
    let constants = inputs.constants.iter_mut();
    for (name, tensor) in constants.map(|(name, it)| (name.as_str(), it)).chain(bias) {
        let stage = stages.iter().find(|(_, constant)| constant == name);
        if let Some(values) = own.constants.get(stage.map_or(name, |(op, _)| op)) {
            fill(case, tensor, values);
        }
    }
}

/// What the model computed for the layer in one run.
pub fn use_operands(case: &Case, inputs: &mut Inputs) {
    for (name, values) in case.own_weights.iter().flat_map(|own| &own.operands) {
        let drawn = inputs.named().find(|(other, _)| other == name);
        if let Some(mut tensor) = drawn.map(|(_, tensor)| tensor.clone()) {
            fill(case, &mut tensor, values);
            inputs.insert(name, tensor);
        }
    }
}
