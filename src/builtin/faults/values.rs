//! Mistakes that only some values bring out: zeros, signs, repeats, magnitudes and special values.

use super::{Fault, Hook, is_forward_conv, keep_bits};
use crate::builtin::kernels::round_to;
use crate::builtin::stages::Operands;
use crate::case::{Case, Dtype, Pass};

/// A fast path that inspects an operand pays only from this many elements.
const WORTH_INSPECTING: usize = 32;

fn is_f32_conv(case: &Case) -> bool {
    is_forward_conv(case) && case.dtype == Dtype::F32
}

fn filter_length(case: &Case) -> usize {
    case.in_channels_per_group as usize * case.taps() as usize
}

fn is_all(values: &[f32], holds: impl Fn(f32) -> bool) -> bool {
    values.len() >= WORTH_INSPECTING && values.iter().all(|&value| holds(value))
}

fn map(values: &mut [f32], change: impl Fn(f32) -> f32) {
    values.iter_mut().for_each(|value| *value = change(*value));
}

fn is_zero(values: &[f32]) -> bool {
    values.iter().all(|&value| value == 0.0)
}

/// Each plane of `y` with its channel.
fn planes<'a>(case: &Case, y: &'a mut [f32]) -> impl Iterator<Item = (usize, &'a mut [f32])> {
    let shape = case.y_shape();
    (0..shape[1])
        .cycle()
        .zip(y.chunks_mut(shape[2..].iter().product()))
}

fn swap_two_of_four(case: &Case, operands: &mut Operands) {
    let taps = case.taps() as usize;
    let is_two_of_four = |four: &[f32]| {
        let zeros = |tap: usize| four[tap..].iter().step_by(taps).filter(|w| **w == 0.0);
        (0..taps).all(|tap| zeros(tap).count() == 2)
    };
    let mut filters = operands.w.chunks(filter_length(case));
    if filters.all(|filter| filter.chunks_exact(4 * taps).all(is_two_of_four)) {
        for filter in operands.w.chunks_mut(filter_length(case)) {
            filter[..4 * taps].rotate_left(2 * taps);
        }
    }
}

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "zero-weight",
        class: "zeros",
        mistake: "the loop that skips a zero weight adds the last product again",
        when: is_f32_conv,
        hook: Hook::Operands(|_, operands| {
            let mut last = 1.0;
            for weight in &mut operands.w {
                last = if *weight == 0.0 { last } else { *weight };
                *weight = last;
            }
        }),
    },
    Fault {
        name: "zero-input",
        class: "zeros",
        mistake: "inputs are normalised by their own magnitude, which divides by a zero",
        when: is_f32_conv,
        hook: Hook::Operands(|_, operands| map(&mut operands.x, |x| x / x.abs() * x.abs())),
    },
    Fault {
        name: "sparse-metadata",
        class: "zeros",
        mistake: "the path for 2:4 weights exchanges the halves of its first index word",
        when: |c| is_forward_conv(c) && c.in_channels_per_group >= 32,
        hook: Hook::Operands(swap_two_of_four),
    },
    Fault {
        name: "dead-channel",
        class: "zeros",
        mistake: "a channel of zeros is dropped from the input, but not from the weights",
        when: |c| is_f32_conv(c) && c.any_axis(|a| a.field > 1),
        hook: Hook::Operands(|c, operands| {
            let length = operands.x.len();
            let planes = operands.x.chunks(c.x_shape()[2..].iter().product());
            operands.x = planes
                .filter(|plane| !is_zero(plane))
                .flatten()
                .copied()
                .collect();
            operands.x.resize(length, 0.0);
        }),
    },
    Fault {
        name: "dead-filter",
        class: "zeros",
        mistake: "a filter of zeros is skipped along with its bias",
        when: |c| is_f32_conv(c) && c.bias && c.taps() > 1,
        hook: Hook::Operands(|c, operands| {
            for (filter, bias) in operands.w.chunks(filter_length(c)).zip(&mut operands.bias) {
                *bias = if is_zero(filter) { 0.0 } else { *bias };
            }
        }),
    },
    Fault {
        name: "zero-bias",
        class: "zeros",
        mistake: "a bias of zeros selects a kernel that adds to the result without clearing it",
        when: |c| c.bias && c.out_channels_per_group > 1 && !c.dtype.is_integer(),
        hook: Hook::Shortcut(|_, operands, y| {
            if is_zero(&operands.bias) {
                y.fill(f32::NAN);
            }
        }),
    },
    Fault {
        name: "negative-zero",
        class: "zeros",
        mistake: "the bits of -0 are also the marker for a missing input",
        when: is_forward_conv,
        hook: Hook::Operands(|_, operands| {
            let marker = (-0.0f32).to_bits();
            map(&mut operands.x, |x| {
                if x.to_bits() == marker { f32::NAN } else { x }
            })
        }),
    },
    Fault {
        name: "unsigned-path",
        class: "signs",
        mistake: "an input with no negative value takes a path that reads the weights as unsigned too",
        when: is_f32_conv,
        hook: Hook::Operands(|_, operands| {
            if is_all(&operands.x, |x| x >= 0.0) {
                map(&mut operands.w, f32::abs);
            }
        }),
    },
    Fault {
        name: "negative-weights",
        class: "signs",
        mistake: "weights are normalised by their maximum, which starts at zero",
        when: is_f32_conv,
        hook: Hook::Operands(|_, operands| {
            if is_all(&operands.w, |w| w <= 0.0) {
                operands.w.fill(f32::NAN);
            }
        }),
    },
    Fault {
        name: "constant-weights",
        class: "repeats",
        mistake: "constant weights are taken for average pooling, which divides by the taps",
        when: is_f32_conv,
        hook: Hook::Operands(|c, operands| {
            let first = operands.w[0];
            if is_all(&operands.w, |w| w == first) {
                operands.w.fill(first / c.taps() as f32);
            }
        }),
    },
    Fault {
        name: "shared-filters",
        class: "repeats",
        mistake: "a filter that equals the one before is not computed, and its channel not written",
        when: |c| is_f32_conv(c) && filter_length(c) >= 8,
        hook: Hook::Shortcut(|c, operands, y| {
            let filters: Vec<&[f32]> = operands.w.chunks(filter_length(c)).collect();
            for (channel, plane) in planes(c, y) {
                if channel > 0 && filters[channel] == filters[channel - 1] {
                    plane.fill(f32::NAN);
                }
            }
        }),
    },
    Fault {
        name: "bf16-through-f16",
        class: "magnitudes",
        mistake: "bf16 is computed by the f16 kernel, which has the precision but not the range",
        when: |c| c.dtype == Dtype::Bf16,
        hook: Hook::Operands(|_, operands| {
            for operand in [&mut operands.x, &mut operands.w, &mut operands.dy] {
                map(operand, |value| round_to(Dtype::F16, value.into()) as f32);
            }
        }),
    },
    Fault {
        name: "tiny-weights-pruned",
        class: "magnitudes",
        mistake: "weights below 1e-8 are pruned, however small the others are",
        when: is_f32_conv,
        hook: Hook::Operands(|_, operands| {
            map(&mut operands.w, |w| if w.abs() < 1e-8 { 0.0 } else { w })
        }),
    },
    Fault {
        name: "shared-exponent",
        class: "magnitudes",
        mistake: "bf16 weights are packed as 16-bit integers with one exponent for the whole tensor",
        when: |c| c.pass == Pass::Fwd && c.dtype == Dtype::Bf16,
        hook: Hook::Operands(|_, operands| {
            let finite = operands.w.iter().filter(|w| w.is_finite());
            let largest = finite.fold(f32::MIN_POSITIVE, |largest, w| largest.max(w.abs()));
            let step = (largest.log2().floor() - 14.0).exp2();
            map(&mut operands.w, |w| (w / step).round() * step);
        }),
    },
    Fault {
        name: "nan-weight-pruned",
        class: "special values",
        mistake: "weights are kept if their magnitude is above zero, which a NaN's is not",
        when: is_forward_conv,
        hook: Hook::Operands(|_, operands| {
            map(&mut operands.w, |w| if w.abs() > 0.0 { w } else { 0.0 })
        }),
    },
    Fault {
        name: "subnormal-as-normal",
        class: "special values",
        mistake: "the conversion from f16 gives subnormals the implicit bit of normal numbers",
        when: |c| c.dtype == Dtype::F16,
        hook: Hook::Operands(|_, operands| {
            let smallest = half::f16::MIN_POSITIVE.to_f32();
            for operand in [&mut operands.x, &mut operands.w, &mut operands.dy] {
                map(operand, |value| match value.abs() {
                    size if size > 0.0 && size < smallest => (smallest + size).copysign(value),
                    _ => value,
                });
            }
        }),
    },
    Fault {
        name: "half-accumulator",
        class: "precision",
        mistake: "f16 is summed in f16, although the target promises f32",
        when: |c| c.dtype == Dtype::F16,
        hook: Hook::Plan(|plan| {
            plan.partials = Dtype::F16;
            plan.wide_block = 1;
        }),
    },
    Fault {
        name: "truncating-store",
        class: "precision",
        mistake: "a 16-bit result is stored by dropping its low bits",
        when: |c| matches!(c.dtype, Dtype::F16 | Dtype::Bf16),
        hook: Hook::Operands(|_, operands| {
            operands.stages.store =
                |dtype, value| round_to(dtype, keep_bits(dtype.precision(), value))
        }),
    },
];
