//! The layers that libraries give kernels of their own. Independent draws almost never hit them.

use super::random::{ChaCha, Draw};
use super::sizes::{boundary, tiny};
use crate::case::{Axis, Case, Op};

/// Sets the kernel, stride and padding of a family, and whatever else defines it.
pub fn draw(case: &mut Case, rng: &mut ChaCha) {
    let families: &[fn(&mut Case, &mut ChaCha)] = match (case.op, case.rank()) {
        (Op::Transposed, _) => &[
            upsampling,
            upsampling,
            upsampling,
            depthwise,
            three_by_three,
            pointwise,
        ],
        (Op::Conv, 1) => &[
            pointwise,
            depthwise,
            three_by_three,
            patch_embedding,
            causal,
            causal,
            long,
            grouped,
        ],
        (Op::Conv, _) => &[
            pointwise,
            depthwise,
            depthwise,
            three_by_three,
            three_by_three,
            stem,
            patch_embedding,
            factorised,
            grouped,
        ],
    };
    rng.pick(families)(case, rng);
}

fn square(case: &mut Case, kernel: i64, stride: i64, pad: i64) {
    for axis in &mut case.axes {
        *axis = Axis::layer(axis.field, kernel, stride, pad);
    }
}

fn pointwise(case: &mut Case, rng: &mut ChaCha) {
    square(case, 1, rng.pick(&[1, 1, 2]), 0);
}

fn three_by_three(case: &mut Case, rng: &mut ChaCha) {
    let stride = rng.pick(&[1, 1, 1, 2]);
    let pad = rng.pick(&[1, 1, 0]);
    square(case, 3, stride, pad);
}

fn depthwise(case: &mut Case, rng: &mut ChaCha) {
    let kernel = rng.pick(&[3, 3, 3, 5, 5, 7]);
    let stride = rng.pick(&[1, 1, 2]);
    let pad = rng.pick(&[kernel / 2, kernel / 2, 0]);
    square(case, kernel, stride, pad);
    case.groups = case.in_channels_per_group.max(2);
    case.in_channels_per_group = 1;
    case.out_channels_per_group = rng.pick(&[1, 1, 1, 1, 2, 3]);
}

/// ResNeXt's kind: many groups of a few channels.
fn grouped(case: &mut Case, rng: &mut ChaCha) {
    rng.pick(&[three_by_three, pointwise])(case, rng);
    case.groups = boundary(rng, 1, 5).max(2);
    case.in_channels_per_group = rng.pick(&[2, 3, 4, 4, 8, 16]);
    case.out_channels_per_group = rng.pick(&[
        case.in_channels_per_group,
        case.in_channels_per_group,
        1,
        2,
        4,
        8,
    ]);
}

fn stem(case: &mut Case, rng: &mut ChaCha) {
    let kernel = rng.pick(&[3, 5, 7, 7, 11]);
    square(case, kernel, rng.pick(&[2, 2, 2, 1, 4]), kernel / 2);
    case.in_channels_per_group = rng.pick(&[1, 3, 3, 4]);
}

fn patch_embedding(case: &mut Case, rng: &mut ChaCha) {
    let patch = rng.pick(&[2, 2, 3, 4, 4, 7, 8, 14, 16]);
    for axis in &mut case.axes {
        let patches = (axis.field / patch).max(tiny(rng));
        let left_over = rng.pick(&[0, 0, 0, 1, patch - 1]);
        *axis = Axis::layer(patches * patch + left_over, patch, patch, 0);
    }
    case.in_channels_per_group = rng.pick(&[1, 3, case.in_channels_per_group]);
}

/// Inception's 1×7 and 7×1.
fn factorised(case: &mut Case, rng: &mut ChaCha) {
    square(case, 1, 1, 0);
    let index = rng.index(case.rank());
    let kernel = rng.pick(&[3, 5, 7]);
    case.axes[index] = Axis::layer(case.axes[index].field, kernel, 1, kernel / 2);
}

/// Padded on the left only, or on both sides for the caller to trim.
fn causal(case: &mut Case, rng: &mut ChaCha) {
    if rng.percent(40) {
        depthwise(case, rng);
    }
    let axis = &mut case.axes[0];
    *axis = Axis {
        dilation: 1 << rng.pick(&[0, 0, 0, 1, 2, 3, 5]),
        ..Axis::new(axis.field, rng.between(2, 4))
    };
    axis.pad_lower = axis.span() - 1;
    axis.pad_upper = rng.pick(&[0, axis.pad_lower]);
}

/// Audio front ends.
fn long(case: &mut Case, rng: &mut ChaCha) {
    let kernel = boundary(rng, 2, 9);
    let field = kernel + case.axes[0].field * rng.pick(&[1, 4, 32]);
    let stride = rng.pick(&[1, 1, 2, 5, (kernel / 2).max(1)]);
    let pad = rng.pick(&[0, kernel / 2]);
    case.axes[0] = Axis::layer(field, kernel, stride, pad);
    case.in_channels_per_group = case.in_channels_per_group.min(tiny(rng));
}

fn upsampling(case: &mut Case, rng: &mut ChaCha) {
    let (kernel, stride, pad, output_padding) = rng.pick(&[
        (2, 2, 0, 0),
        (4, 2, 1, 0),
        (3, 2, 1, 1),
        (3, 2, 1, 0),
        (5, 2, 2, 1),
        (4, 4, 0, 0),
        (8, 4, 2, 0),
        (3, 3, 0, 0),
    ]);
    square(case, kernel, stride, pad);
    for axis in &mut case.axes {
        axis.output_padding = output_padding;
    }
}
