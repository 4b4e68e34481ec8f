//! The reference for pooling and for a second convolution.

use super::stages::Carry;
use crate::case::stages::Action;
use crate::case::{Case, Pool, Tensor};
use crate::sample::random::{ChaCha, Draw};

/// How many values make up one of the stage's results.
pub fn terms(case: &Case, action: Action, shape: &[usize]) -> usize {
    let sizes = shape[2..].iter();
    match action {
        Action::Pointwise => shape[1] + 1,
        Action::AveragePool => {
            let kernel = case.pool.unwrap_or_default().kernel as usize;
            sizes.map(|&size| size.min(kernel)).product()
        }
        Action::GlobalAveragePool => sizes.product(),
        _ => 1,
    }
}

/// Weights that are exact in any type, and keep the result about as large as what they read.
pub fn draw_pointwise(case: &Case, channels: usize, rng: &mut ChaCha) -> Tensor {
    let shape = vec![case.pointwise_channels.unwrap_or(1) as usize, channels + 1];
    let unit = 0.5 / channels.isqrt().next_power_of_two() as f32;
    let weight = |_| unit * rng.pick(&[-3.0, -2.0, -1.0, 1.0, 2.0, 3.0]);
    Tensor {
        data: (0..shape[0] * shape[1]).map(weight).collect(),
        shape,
    }
}

pub fn pointwise(shape: &[usize], rows: &[f32], carry: Carry, y: &[f64]) -> Vec<f64> {
    let (channels, positions) = (shape[1], shape[2..].iter().product());
    let mut result = Vec::new();
    for sample in y.chunks(channels * positions) {
        for row in rows.chunks(channels + 1) {
            let mut sums = vec![carry.addend(row[channels]); positions];
            for (plane, &weight) in sample.chunks(positions).zip(row) {
                for (sum, value) in sums.iter_mut().zip(plane) {
                    *sum += value * carry.factor(weight);
                }
            }
            result.extend(sums);
        }
    }
    result
}

/// One axis after another, which gives the same. It serves for magnitudes and errors too.
pub fn pool(case: &Case, action: Action, shape: &[usize], y: &[f64]) -> Vec<f64> {
    let mut values = y.to_vec();
    for (axis, &size) in shape.iter().enumerate().skip(2) {
        let pool = match action {
            Action::GlobalAveragePool => Pool {
                kernel: size as i64,
                ..Pool::default()
            },
            _ => case.pool.unwrap_or_default(),
        };
        let inner: usize = shape[axis + 1..].iter().product();
        let mut pooled = Vec::new();
        for block in values.chunks(size * inner) {
            let starts = -pool.pad..=size as i64 + pool.pad - pool.kernel;
            for start in starts.step_by(pool.stride as usize) {
                let window = start.max(0) as usize..size.min((start + pool.kernel) as usize);
                for offset in 0..inner {
                    let read = window.clone().map(|index| block[index * inner + offset]);
                    pooled.push(match action {
                        Action::MaxPool => read.fold(f64::NEG_INFINITY, f64::max),
                        _ => read.sum::<f64>() / window.len() as f64,
                    });
                }
            }
        }
        values = pooled;
    }
    values
}
