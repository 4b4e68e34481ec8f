//! Checks a large result without computing it. Two of the result's non-spatial axes are folded
//! with random weights, the operands are folded to match, and a small convolution must agree
//! exactly, modulo 2⁶⁴. `docs/oracle.md` bounds the chance of a miss.

use super::blocked::contract;
use super::data::Operands;
use super::fold::{fold, fold_twice};
use super::form::{Form, Knowns, Unknown};
use super::recipe::Check;
use crate::case::{Case, Inputs, Pass, PostOp};
use crate::sample::random::{ChaCha, Draw, Stream, chacha};

/// Folded values take 8 bytes each, so with little to fold they would outgrow the tensors.
const MAX_FOLDED_ELEMENTS: u64 = 1 << 26;

pub fn applies(case: &Case, operands: &Operands) -> bool {
    matches!(operands.recipe.check, Check::Exact(_))
        && operands.special.is_none()
        && operands.scales.are_all_one()
        && case.quantization.is_none()
        && case.pre_ops.is_empty()
        && case.post_ops.iter().all(|&post_op| post_op == PostOp::Add)
        && folds_small(case)
}

pub fn folds_small(case: &Case) -> bool {
    let [x, _, y] = case.elements();
    let folded = match case.pass {
        Pass::BwdWeights => {
            (x / case.in_channels_per_group as u64).max(y / case.out_channels_per_group as u64)
        }
        Pass::Fwd | Pass::BwdData => x.max(y) / case.batch.max(1) as u64,
        Pass::BwdBias | Pass::Training => return false,
    };
    folded <= MAX_FOLDED_ELEMENTS
}

fn random_weights(count: usize, rng: &mut ChaCha) -> Vec<u32> {
    (0..count).map(|_| rng.word()).collect()
}

pub fn agrees(case: &Case, inputs: &Inputs, result: &[f32]) -> bool {
    let mut rng = chacha(!case.data.seed, Stream::Data);
    project(case, inputs, result, &mut rng).is_some_and(|(got, want)| got == want)
}

/// The folded result, and what it should be.
fn project(
    case: &Case,
    inputs: &Inputs,
    result: &[f32],
    rng: &mut ChaCha,
) -> Option<(Vec<u64>, Vec<u64>)> {
    let (form, knowns) = (Form::of(case, case.outputs()[0]), Knowns::of(case, inputs));
    let [by_sample, by_image, by_response] =
        [form.batch, form.image_channels, form.response_channels]
            .map(|count| random_weights(count, rng));
    let (taps, filter) = (form.taps(), form.image_channels * form.taps());
    let fold_batch = |values: &[f32]| fold(values, &by_sample, values.len() / form.batch);

    let (small, [image, weights, response], by_channel) = match form.unknown {
        Unknown::Response => {
            let operands = [
                fold_batch(knowns.image),
                fold(knowns.weights, &by_response, filter),
                Vec::new(),
            ];
            (
                Form {
                    batch: 1,
                    response_channels: 1,
                    ..form.clone()
                },
                operands,
                &by_response,
            )
        }
        Unknown::Image => {
            let operands = [
                Vec::new(),
                fold(knowns.weights, &by_image, taps),
                fold_batch(knowns.response),
            ];
            (
                Form {
                    batch: 1,
                    image_channels: 1,
                    ..form.clone()
                },
                operands,
                &by_image,
            )
        }
        Unknown::Weights => {
            let image = fold(knowns.image, &by_image, form.image_positions());
            let response = fold(knowns.response, &by_response, form.response_positions());
            let small = Form {
                image_channels: 1,
                response_channels: 1,
                ..form.clone()
            };
            let groups = result
                .chunks(form.response_channels * filter)
                .map(|group| fold_twice(group, &by_response, &by_image, taps));
            let got = groups.collect::<Option<Vec<_>>>()?.concat();
            return Some((
                got,
                contract(
                    &small,
                    Knowns {
                        image: &image,
                        weights: &[],
                        response: &response,
                    },
                ),
            ));
        }
    };
    let mut want = contract(
        &small,
        Knowns {
            image: &image,
            weights: &weights,
            response: &response,
        },
    );
    let positions = want.len() / form.groups;
    if case.bias {
        let samples = by_sample
            .iter()
            .fold(0u64, |sum, &weight| sum.wrapping_add(weight.into()));
        for (group, bias) in want
            .chunks_mut(positions)
            .zip(fold(&inputs.bias.data, by_channel, 1))
        {
            group
                .iter_mut()
                .for_each(|sum| *sum = sum.wrapping_add(bias.wrapping_mul(samples)));
        }
    }
    for &post_op in &case.post_ops {
        if post_op != PostOp::Add {
            return None;
        }
        let residual = fold_twice(&inputs.residual.data, &by_sample, by_channel, positions)?;
        want.iter_mut()
            .zip(residual)
            .for_each(|(sum, residual)| *sum = sum.wrapping_add(residual));
    }
    Some((fold_twice(result, &by_sample, by_channel, positions)?, want))
}
