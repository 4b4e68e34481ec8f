//! Mistakes in working out which input meets which tap.

use super::{Fault, Hook};
use crate::builtin::geometry::Dim;
use crate::case::{AutoPad, Axis, Case, Op, Pass};

fn each_axis(case: &mut Case, edit: fn(&mut Axis)) {
    case.axes.iter_mut().for_each(edit);
}

fn last_axis(case: &Case) -> &Axis {
    &case.axes[case.rank() - 1]
}

/// Makes the padding that starts `skipped` positions after the last row's data read `index`.
fn leak_into_padding(dims: &mut [Dim], skipped: usize, index: fn(usize) -> usize) {
    let stage = &mut dims[dims.len() - 1].stage;
    if let Some((position, Some(last))) = stage
        .iter()
        .copied()
        .enumerate()
        .rfind(|(_, cell)| cell.is_some())
    {
        stage
            .iter_mut()
            .skip(position + 1 + skipped)
            .take(1)
            .for_each(|cell| *cell = Some(index(last)));
    }
}

fn is_same(case: &Case) -> bool {
    matches!(case.auto_pad, AutoPad::SameUpper | AutoPad::SameLower)
}

fn swap_padding(axis: &mut Axis) {
    (axis.pad_lower, axis.pad_upper) = (axis.pad_upper, axis.pad_lower);
}

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "wrong-edge",
        class: "padding",
        mistake: "the bounds check is off by one, so the padding after a row repeats its last input",
        when: |c| c.op == Op::Conv && last_axis(c).pad_upper > 0,
        hook: Hook::Geometry(|_, dims| leak_into_padding(dims, 0, |last| last)),
    },
    Fault {
        name: "swapped-padding",
        class: "padding",
        mistake: "the input gradient takes the upper padding for the lower",
        when: |c| c.pass == Pass::BwdData && c.op == Op::Conv,
        hook: Hook::Request(|c| each_axis(c, swap_padding)),
    },
    Fault {
        name: "negative-padding-clamped",
        class: "padding",
        mistake: "lower padding is stored unsigned, so a crop becomes zero",
        when: |c| c.any_axis(|a| a.pad_lower < 0),
        hook: Hook::Request(|c| each_axis(c, |a| a.pad_lower = a.pad_lower.max(0))),
    },
    Fault {
        name: "wide-padding-clamped",
        class: "padding",
        mistake: "the forward pass assumes that at most one window lies wholly in the padding",
        when: |c| c.pass == Pass::Fwd && c.op == Op::Conv,
        hook: Hook::Request(|c| each_axis(c, |a| a.pad_lower = a.pad_lower.min(a.span()))),
    },
    Fault {
        name: "padding-beyond-register",
        class: "padding",
        mistake: "only one register block of 8 is masked, so wider padding reads the start of the row",
        when: |c| c.op == Op::Conv && last_axis(c).pad_upper > 8,
        hook: Hook::Geometry(|_, dims| leak_into_padding(dims, 8, |_| 0)),
    },
    Fault {
        name: "stride-remainder",
        class: "stride",
        mistake: "the grouped weight gradient drops left-over inputs from the wrong end",
        when: |c| c.pass == Pass::BwdWeights && c.groups > 1,
        hook: Hook::Request(|c| {
            let op = c.op;
            c.axes
                .iter_mut()
                .for_each(|a| a.pad_lower -= a.remainder(op));
        }),
    },
    Fault {
        name: "stride-gaps-unwritten",
        class: "stride",
        mistake: "the input gradient never writes the inputs between windows",
        when: |c| {
            c.pass == Pass::BwdData && c.op == Op::Conv && last_axis(c).span() < last_axis(c).stride
        },
        hook: Hook::Output(|c, output| {
            let axis = last_axis(c);
            let is_in_gap = |index: usize| {
                (index as i64 % axis.field + axis.pad_lower).rem_euclid(axis.stride) >= axis.span()
            };
            output
                .values()
                .iter_mut()
                .enumerate()
                .filter(|(index, _)| is_in_gap(*index))
                .for_each(|(_, value)| *value = f32::NAN);
        }),
    },
    Fault {
        name: "common-factor",
        class: "stride",
        mistake: "a factor shared by the stride and the input dilation is cancelled, but not in the kernel",
        when: |c| c.any_axis(|a| a.input_dilation > 1 && a.stride % a.input_dilation == 0),
        hook: Hook::Request(|c| {
            for axis in c
                .axes
                .iter_mut()
                .filter(|a| a.stride % a.input_dilation == 0)
            {
                (axis.stride, axis.input_dilation) = (axis.stride / axis.input_dilation, 1);
            }
        }),
    },
    Fault {
        name: "patch-path-dilation",
        class: "stride",
        mistake: "the fast path for kernel = stride forgets to check the dilation",
        when: |c| c.axes.iter().all(|a| a.kernel == a.stride),
        hook: Hook::Request(|c| each_axis(c, |a| a.dilation = 1)),
    },
    Fault {
        name: "squeezed-axis",
        class: "degenerate",
        mistake: "an outer axis of size 1 is squeezed out along with its padding",
        when: |c| {
            c.rank() > 1 && c.op == Op::Conv && c.axes[0].field == 1 && c.axes[0].pad_lower > 0
        },
        hook: Hook::Request(|c| c.axes[0].pad_lower = 0),
    },
    Fault {
        name: "empty-work-skips-bias",
        class: "degenerate",
        mistake: "when no tap meets real input, an early return skips the bias",
        when: |c| c.bias && c.any_axis(|a| a.triples(c.op).count() == 0),
        hook: Hook::Request(|c| c.bias = false),
    },
    Fault {
        name: "depth-uses-height",
        class: "degenerate",
        mistake: "3-D code copied from 2-D uses the height's dilation for the depth",
        when: |c| c.rank() == 3,
        hook: Hook::Request(|c| c.axes[0].dilation = c.axes[1].dilation),
    },
    Fault {
        name: "same-lower-as-upper",
        class: "auto padding",
        mistake: "SAME_LOWER puts the odd element at the end",
        when: |c| c.auto_pad == AutoPad::SameLower && c.op == Op::Conv,
        hook: Hook::Request(|c| each_axis(c, swap_padding)),
    },
    Fault {
        name: "same-ignores-dilation",
        class: "auto padding",
        mistake: "SAME padding is worked out from the undilated kernel",
        when: |c| is_same(c) && c.op == Op::Conv,
        hook: Hook::Request(|c| {
            let mode = c.auto_pad;
            c.axes.iter_mut().for_each(|a| {
                a.pad_lower = Axis { dilation: 1, ..*a }
                    .automatic_padding(Op::Conv, mode)
                    .map_or(0, |pads| pads.0)
            });
        }),
    },
    Fault {
        name: "same-transposed",
        class: "auto padding",
        mistake: "a strided transposed convolution takes SAME padding from the ordinary formula",
        when: |c| is_same(c) && c.op == Op::Transposed,
        hook: Hook::Request(|c| {
            let mode = c.auto_pad;
            c.axes.iter_mut().for_each(|a| {
                a.pad_lower = a.automatic_padding(Op::Conv, mode).map_or(0, |pads| pads.0)
            });
        }),
    },
    Fault {
        name: "output-padding-zeroed",
        class: "output padding",
        mistake: "output padding is filled with zeros, although windows can reach it",
        when: |c| c.any_axis(|a| a.output_padding > 0),
        hook: Hook::Geometry(|c, dims| {
            for (axis, dim) in c.axes.iter().zip(dims) {
                let end = dim.wide_size as i64 - axis.output_padding;
                dim.stage
                    .iter_mut()
                    .for_each(|cell| *cell = cell.filter(|&index| (index as i64) < end));
            }
        }),
    },
    Fault {
        name: "output-padding-modulo",
        class: "output padding",
        mistake: "shape inference reduces output padding modulo the stride",
        when: |c| c.pass == Pass::Fwd && c.any_axis(|a| a.output_padding >= a.stride),
        hook: Hook::Output(|c, output| {
            for (size, axis) in output.shape[2..].iter_mut().zip(&c.axes) {
                *size = size.saturating_sub(
                    (axis.output_padding - axis.output_padding % axis.stride) as usize,
                );
            }
        }),
    },
    Fault {
        name: "gradient-dilation",
        class: "other",
        mistake: "the strided input gradient ignores dilation",
        when: |c| c.pass == Pass::BwdData && c.any_axis(|a| a.stride > 1),
        hook: Hook::Request(|c| {
            each_axis(c, |a| {
                a.dilation = if a.stride > 1 { 1 } else { a.dilation }
            })
        }),
    },
    Fault {
        name: "flip-keeps-padding",
        class: "other",
        mistake: "the kernel is flipped before it is padded, not after",
        when: |c| c.any_axis(|a| a.flip_kernel),
        hook: Hook::Request(|c| {
            for axis in c.axes.iter_mut().filter(|a| a.flip_kernel) {
                (axis.kernel_pad_lower, axis.kernel_pad_upper) =
                    (axis.kernel_pad_upper, axis.kernel_pad_lower);
            }
        }),
    },
];
