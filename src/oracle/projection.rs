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

/// The random weights of a fold, for each axis that may be folded.
struct FoldWeights {
    by_sample: Vec<u32>,
    by_image: Vec<u32>,
    by_response: Vec<u32>,
}

/// The folded result, and what it should be.
struct Projection {
    got: Vec<u64>,
    want: Vec<u64>,
}

pub fn agrees(case: &Case, inputs: &Inputs, result: &[f32]) -> bool {
    let mut rng = chacha(!case.data.seed, Stream::Data);
    let form = Form::of(case, case.outputs()[0]);
    let knowns = Knowns::of(case, inputs);
    let folds = FoldWeights {
        by_sample: random_weights(form.batch, &mut rng),
        by_image: random_weights(form.image_channels, &mut rng),
        by_response: random_weights(form.response_channels, &mut rng),
    };
    let projection = match form.unknown {
        Unknown::Response => {
            let sums = folded_response(&form, knowns, &folds);
            project_samples(
                case,
                inputs,
                result,
                sums,
                &folds.by_sample,
                &folds.by_response,
            )
        }
        Unknown::Image => {
            let sums = folded_image(&form, knowns, &folds);
            project_samples(
                case,
                inputs,
                result,
                sums,
                &folds.by_sample,
                &folds.by_image,
            )
        }
        Unknown::Weights => project_weights(&form, knowns, &folds, result),
    };
    projection.is_some_and(|projection| projection.got == projection.want)
}

fn fold_batch(values: &[f32], by_sample: &[u32]) -> Vec<u64> {
    fold(values, by_sample, values.len() / by_sample.len())
}

/// The response, folded over its samples and channels.
fn folded_response(form: &Form, knowns: Knowns<f32>, folds: &FoldWeights) -> Vec<u64> {
    let small = Form {
        batch: 1,
        response_channels: 1,
        ..form.clone()
    };
    let filter = form.image_channels * form.taps();
    let folded = Knowns {
        image: &fold_batch(knowns.image, &folds.by_sample),
        weights: &fold(knowns.weights, &folds.by_response, filter),
        response: &[],
    };
    contract(&small, folded)
}

/// The image, folded over its samples and channels.
fn folded_image(form: &Form, knowns: Knowns<f32>, folds: &FoldWeights) -> Vec<u64> {
    let small = Form {
        batch: 1,
        image_channels: 1,
        ..form.clone()
    };
    let folded = Knowns {
        image: &[],
        weights: &fold(knowns.weights, &folds.by_image, form.taps()),
        response: &fold_batch(knowns.response, &folds.by_sample),
    };
    contract(&small, folded)
}

/// Folds `y` or `dx` over its samples and channels. `want` starts as the folded convolution, and
/// gains the bias and the residual here. `None` if the result cannot be folded.
fn project_samples(
    case: &Case,
    inputs: &Inputs,
    result: &[f32],
    mut want: Vec<u64>,
    by_sample: &[u32],
    by_channel: &[u32],
) -> Option<Projection> {
    let positions = want.len() / case.groups as usize;
    if case.bias {
        let total_weight: u64 = by_sample.iter().map(|&weight| u64::from(weight)).sum();
        let biases = fold(&inputs.bias.data, by_channel, 1);
        for (group, bias) in want.chunks_mut(positions).zip(biases) {
            for sum in group {
                *sum = sum.wrapping_add(bias.wrapping_mul(total_weight));
            }
        }
    }
    for &post_op in &case.post_ops {
        if post_op != PostOp::Add {
            return None;
        }
        let residual = fold_twice(&inputs.residual.data, by_sample, by_channel, positions)?;
        for (sum, residual) in want.iter_mut().zip(residual) {
            *sum = sum.wrapping_add(residual);
        }
    }
    let got = fold_twice(result, by_sample, by_channel, positions)?;
    Some(Projection { got, want })
}

/// Folds `dw` over both its axes of channels. `None` if the result cannot be folded.
fn project_weights(
    form: &Form,
    knowns: Knowns<f32>,
    folds: &FoldWeights,
    result: &[f32],
) -> Option<Projection> {
    let taps = form.taps();
    let mut got = Vec::new();
    for group in result.chunks(form.response_channels * form.image_channels * taps) {
        got.extend(fold_twice(
            group,
            &folds.by_response,
            &folds.by_image,
            taps,
        )?);
    }
    let small = Form {
        image_channels: 1,
        response_channels: 1,
        ..form.clone()
    };
    let folded = Knowns {
        image: &fold(knowns.image, &folds.by_image, form.image_positions()),
        weights: &[],
        response: &fold(
            knowns.response,
            &folds.by_response,
            form.response_positions(),
        ),
    };
    let want = contract(&small, folded);
    Some(Projection { got, want })
}
