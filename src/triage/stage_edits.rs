//! The ways in which a case's stages and quantisation can be made simpler.

use super::edits::{Edit, edit, simpler_values};
use crate::case::quantization::middle;
use crate::case::{Case, Dtype, PostOp, PreOp, Quantization, QuantizedResult};

/// Groups of alternatives, as in `edits::groups`.
pub fn groups(case: &Case) -> Vec<Vec<Edit>> {
    let mut groups = Vec::new();
    for position in (0..case.pre_ops.len()).rev() {
        groups.push(replacements(position, PreOp::ALL, |case| &mut case.pre_ops));
    }
    for position in (0..case.post_ops.len()).rev() {
        // Arithmetic in place of an activation would lead to some other bug.
        let is_inexact = |post_op: &PostOp| post_op.action().is_inexact();
        let mut akin = PostOp::ALL.to_vec();
        akin.retain(|other| is_inexact(other) == is_inexact(&case.post_ops[position]));
        groups.push(replacements(position, &akin, |case| &mut case.post_ops));
    }
    groups.extend(plainer_attributes(case));
    if let Some(quantization) = case.quantization {
        groups.extend(plainer_quantization(case.dtype, quantization));
    }
    groups
}

/// Removes one stage, or puts another in its place.
fn replacements<Op: Copy + 'static>(
    position: usize,
    all: &[Op],
    list: fn(&mut Case) -> &mut Vec<Op>,
) -> Vec<Edit> {
    let replace = |replacement: Option<Op>| {
        edit(move |case| {
            let stages = list(case);
            if position < stages.len() {
                stages.splice(position..=position, replacement);
            }
        })
    };
    let mut edits = Vec::new();
    for &other in all {
        edits.push(replace(Some(other)));
    }
    edits.push(replace(None));
    edits
}

fn plainer_attributes(case: &Case) -> Vec<Vec<Edit>> {
    let mut groups = Vec::new();
    if let Some(mut pool) = case.pool {
        for (index, (&mut value, plainest)) in pool.sizes_mut().into_iter().enumerate() {
            let set = |value| {
                edit(move |case| {
                    if let Some(pool) = &mut case.pool {
                        *pool.sizes_mut()[index].0 = value;
                    }
                })
            };
            groups.push(
                simpler_values(value, plainest)
                    .into_iter()
                    .map(set)
                    .collect(),
            );
        }
    }
    if let Some(channels) = case.pointwise_channels {
        let set = |value| edit(move |case| case.pointwise_channels = Some(value));
        groups.push(simpler_values(channels, 1).into_iter().map(set).collect());
    }
    groups
}

fn quantized(change: impl Fn(&mut Quantization) + 'static) -> Edit {
    edit(move |case| {
        if let Some(quantization) = &mut case.quantization {
            change(quantization);
        }
    })
}

fn plainer_quantization(input: Dtype, mut quantization: Quantization) -> Vec<Vec<Edit>> {
    let with_result = |&result: &QuantizedResult| quantized(move |q| q.result = result);
    let switches = (0..quantization.switches().len()).rev();
    let turn_off = |index: usize| vec![quantized(move |q| *q.switches()[index].1 = false)];
    let mut groups: Vec<Vec<Edit>> = switches.map(turn_off).collect();
    groups.extend([
        vec![quantized(|q| {
            q.w_zero_point -= middle(q.weights);
            q.weights = Dtype::I8;
        })],
        QuantizedResult::ALL.iter().map(with_result).collect(),
        // Some operators want their input and result to have one type.
        vec![edit(move |case| {
            if let Some(q) = &mut case.quantization
                && q.result.byte_type() == Some(input)
            {
                case.dtype = Dtype::I8;
                q.result = QuantizedResult::I8;
            }
        })],
    ]);
    for (index, &mut zero_point) in quantization.zero_points_mut().into_iter().enumerate() {
        let set = |value| quantized(move |q| *q.zero_points_mut()[index] = value);
        groups.push(simpler_values(zero_point, 0).into_iter().map(set).collect());
    }
    groups
}
