//! Mistakes in what surrounds the geometry: groups, plans, layouts, caches, fusion and types.

use super::{Fault, Hook, is_forward_conv};
use crate::builtin::kernels::round_to;
use crate::case::{Case, Data, Dtype, Layout, Op, Pass, PostOp};
use std::sync::atomic::{AtomicU32, Ordering};

fn is_depthwise(case: &Case) -> bool {
    case.op == Op::Conv && case.groups > 1 && case.in_channels_per_group == 1
}

/// Replaces each of `rows` equal rows with the row that `source` names.
fn misindex(values: &mut Vec<f32>, rows: i64, source: impl Fn(i64) -> i64) {
    let length = values.len() / rows as usize;
    *values = (0..rows)
        .flat_map(|row| &values[source(row) as usize * length..][..length])
        .copied()
        .collect();
}

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "group-tail",
        class: "groups",
        mistake: "the depthwise kernel takes groups 8 at a time, and drops a tail of one",
        when: |c| is_depthwise(c) && c.groups % 8 == 1,
        hook: Hook::Tiles(|c, tiles| {
            tiles
                .iter_mut()
                .for_each(|tile| tile.groups.end = tile.groups.end.min(c.groups as usize - 1))
        }),
    },
    Fault {
        name: "channel-multiplier",
        class: "groups",
        mistake: "depthwise filters are read as [multiplier, group]",
        when: |c| is_depthwise(c) && c.pass == Pass::Fwd,
        hook: Hook::Operands(|c, operands| {
            let multiplier = c.out_channels_per_group;
            misindex(&mut operands.w, c.groups * multiplier, |filter| {
                filter % multiplier * c.groups + filter / multiplier
            });
        }),
    },
    Fault {
        name: "narrow-groups",
        class: "groups",
        mistake: "groups of 2 or 3 channels are addressed as if padded to 4",
        when: |c| is_forward_conv(c) && c.groups > 1 && matches!(c.in_channels_per_group, 2 | 3),
        hook: Hook::Operands(|c, operands| {
            let (width, rows) = (
                c.in_channels_per_group,
                c.batch * c.groups * c.in_channels_per_group,
            );
            misindex(&mut operands.x, rows, |channel| {
                (channel / width * 4 + channel % width) % rows
            });
        }),
    },
    Fault {
        name: "channel-tail",
        class: "plan",
        mistake: "input channels after the last whole block of 16 are dropped",
        when: |c| is_forward_conv(c) && c.in_channels_per_group > 16,
        hook: Hook::Tiles(|c, tiles| {
            tiles.iter_mut().for_each(|tile| {
                tile.wide_channels.end = tile
                    .wide_channels
                    .end
                    .min(c.in_channels_per_group as usize / 16 * 16)
            });
        }),
    },
    Fault {
        name: "winograd-odd-row",
        class: "plan",
        mistake: "the 3x3 path, used from batch 16, makes rows in pairs and drops an odd one",
        when: |c| {
            is_forward_conv(c)
                && c.batch >= 16
                && c.rank() == 2
                && c.axes
                    .iter()
                    .all(|a| (a.kernel, a.stride, a.dilation) == (3, 1, 1))
        },
        hook: Hook::Geometry(|_, dims| dims[0].windows.truncate(dims[0].windows.len() / 2 * 2)),
    },
    Fault {
        name: "long-kernel",
        class: "plan",
        mistake: "the weight gradient unrolls taps by 16, and drops the rest of a longer kernel",
        when: |c| c.pass == Pass::BwdWeights && c.any_axis(|a| a.kernel > 16),
        hook: Hook::Geometry(|_, dims| {
            dims.iter_mut()
                .filter(|dim| dim.taps.len() > 16)
                .for_each(|dim| dim.taps.truncate(dim.taps.len() / 16 * 16))
        }),
    },
    Fault {
        name: "pointwise-24",
        class: "plan",
        mistake: "the 1x1 path has remainder kernels for 8 and 16 channels, but uses only one for 24",
        when: |c| is_forward_conv(c) && c.taps() == 1 && c.out_channels_per_group % 32 == 24,
        hook: Hook::Tiles(|c, tiles| {
            tiles.iter_mut().for_each(|tile| {
                tile.narrow_channels.end = tile
                    .narrow_channels
                    .end
                    .min(c.out_channels_per_group as usize - 8)
            });
        }),
    },
    Fault {
        name: "weight-offset",
        class: "layout",
        mistake: "a view of the weights is read from the start of its storage",
        when: |c| c.layout.w == Layout::Strided,
        hook: Hook::Layouts(|stored| stored.w.view.offset = 0),
    },
    Fault {
        name: "mixed-layouts",
        class: "layout",
        mistake: "the weights are assumed to be channels-last whenever the input is",
        when: |c| {
            c.pass == Pass::Fwd
                && (c.layout.x, c.layout.w) == (Layout::ChannelsLast, Layout::Contiguous)
        },
        hook: Hook::Layouts(|stored| stored.w.assume(Layout::ChannelsLast)),
    },
    Fault {
        name: "guessed-layout",
        class: "degenerate",
        mistake: "the layout is guessed from the sizes, which fails when three of them are equal",
        when: |c| {
            matches!(c.pass, Pass::Fwd | Pass::BwdWeights)
                && c.rank() == 2
                && c.layout.x == Layout::Contiguous
                && c.axes
                    .iter()
                    .all(|a| a.field == c.groups * c.in_channels_per_group)
        },
        hook: Hook::Layouts(|stored| stored.x.assume(Layout::ChannelsLast)),
    },
    Fault {
        name: "vector-overrun",
        class: "layout",
        mistake: "the channels-last kernel stores a whole vector for a tail of 7 channels",
        when: |c| {
            c.pass == Pass::Fwd
                && c.layout.x == Layout::ChannelsLast
                && c.out_channels_per_group % 8 == 7
        },
        hook: Hook::Output(|_, output| {
            let end = output.end();
            output.with_margins[end] = 0.0;
        }),
    },
    Fault {
        name: "tap-index-overflow",
        class: "size",
        mistake: "tap indices are kept in 8 bits",
        when: |c| matches!(c.pass, Pass::Fwd | Pass::BwdData) && c.taps() > 256,
        hook: Hook::Operands(|c, operands| {
            let (taps, rows) = (c.taps() as i64, operands.w.len() as i64);
            misindex(&mut operands.w, rows, |index| {
                index - index % taps + index % taps % 256
            });
        }),
    },
    Fault {
        name: "offset-overflow",
        class: "size",
        mistake: "offsets into the input are kept in 16 bits: an index above 2^31, in miniature",
        when: |c| c.pass == Pass::Fwd && c.elements()[0] > 1 << 16,
        hook: Hook::Operands(|_, operands| {
            let elements = operands.x.len() as i64;
            misindex(&mut operands.x, elements, |index| index % (1 << 16))
        }),
    },
    Fault {
        name: "stale-plan",
        class: "history",
        mistake: "the plan cache is keyed on the tensors' shapes, without padding, stride or dilation",
        when: |c| c.op == Op::Conv,
        hook: Hook::History(|(earlier, _), c, _| {
            let key = |c: &Case| (c.op, c.pass, c.x_shape(), c.w_shape(), c.y_shape());
            if key(earlier) == key(c) {
                for (axis, cached) in c.axes.iter_mut().zip(&earlier.axes) {
                    (axis.pad_lower, axis.stride, axis.dilation) =
                        (cached.pad_lower, cached.stride, cached.dilation);
                }
            }
        }),
    },
    Fault {
        name: "stale-weights",
        class: "history",
        mistake: "packed weights are reused when the next call has the same parameters",
        when: |c| c.pass == Pass::Fwd && c.out_channels_per_group >= 4,
        hook: Hook::History(|(earlier, inputs), c, operands| {
            if (Case {
                data: Data::default(),
                ..earlier.clone()
            }) == (Case {
                data: Data::default(),
                ..c.clone()
            }) {
                operands.w.clone_from(&inputs.w.data);
            }
        }),
    },
    Fault {
        name: "racy-reduction",
        class: "history",
        mistake: "threads add their samples to the weight gradient in any order, which moves the last bit",
        when: |c| c.pass == Pass::BwdWeights && c.batch > 2 && c.dtype == Dtype::F32,
        hook: Hook::Output(|_, output| {
            static CALLS: AtomicU32 = AtomicU32::new(0);
            let bit = CALLS.fetch_add(1, Ordering::Relaxed) & 1;
            output
                .values()
                .iter_mut()
                .filter(|value| value.is_finite() && value.fract() != 0.0)
                .for_each(|value| *value = f32::from_bits(value.to_bits() ^ bit));
        }),
    },
    Fault {
        name: "grouped-add",
        class: "fusion",
        mistake: "the fused add reads the first group's residual for every group",
        when: |c| c.post_ops.contains(&PostOp::Add),
        hook: Hook::Operands(|c, operands| {
            misindex(&mut operands.residual, c.batch * c.groups, |slab| {
                slab - slab % c.groups
            })
        }),
    },
    Fault {
        name: "post-op-order",
        class: "fusion",
        mistake: "the fused kernel always adds before the activation",
        when: |c| c.post_ops.len() > 1,
        hook: Hook::Operands(|_, operands| operands.stages.after.sort_by_key(|stage| stage.op)),
    },
    Fault {
        name: "int8-saturation",
        class: "other",
        mistake: "sums of u8 products saturate at 16 bits",
        when: |c| c.dtype == Dtype::U8,
        hook: Hook::Output(|_, output| {
            output
                .values()
                .iter_mut()
                .for_each(|value| *value = value.clamp(-32768.0, 32767.0))
        }),
    },
    Fault {
        name: "nan-dropped",
        class: "other",
        mistake: "an output clamp built from min and max turns NaN into a number",
        when: |c| c.pass == Pass::Fwd && c.dtype == Dtype::F16,
        hook: Hook::Output(|_, output| {
            output
                .values()
                .iter_mut()
                .filter(|value| value.is_nan())
                .for_each(|value| *value = 65504.0)
        }),
    },
    Fault {
        name: "narrow-operands",
        class: "other",
        mistake: "from 8 input channels, f32 goes through a matrix unit that rounds to bf16",
        when: |c| is_forward_conv(c) && c.dtype == Dtype::F32 && c.in_channels_per_group >= 8,
        hook: Hook::Operands(|_, operands| {
            operands
                .w
                .iter_mut()
                .for_each(|value| *value = round_to(Dtype::Bf16, (*value).into()) as f32)
        }),
    },
    Fault {
        name: "refuses-valid-case",
        class: "other",
        mistake: "an argument check meant for ordinary convolutions rejects valid transposed ones",
        when: |c| c.op == Op::Transposed && c.groups > 1 && c.any_axis(|a| a.span() > a.field),
        hook: Hook::Output(|_, output| {
            output.refusal = Some("error: the kernel cannot be larger than the input")
        }),
    },
    Fault {
        name: "ignored-option",
        class: "harness demo",
        mistake: "the planner never sees the options or constraints (binary only, under --ci-test)",
        when: |_| true,
        hook: Hook::Options(|options| {
            (options.partials, options.constraints) = (Dtype::F32, serde_json::json!({}));
            (options.plan.load_128_bit, options.plan.remap_output) = (false, false);
        }),
    },
    Fault {
        name: "crash",
        class: "harness demo",
        mistake: "an assertion aborts on a stride with several output channels",
        when: |c| c.out_channels_per_group > 1 && c.any_axis(|a| a.stride > 1),
        hook: Hook::Request(|_| std::process::abort()),
    },
    Fault {
        name: "hang",
        class: "harness demo",
        mistake: "workers deadlock on a dilated kernel with several samples",
        when: |c| c.batch > 1 && c.any_axis(|a| a.dilation > 1),
        hook: Hook::Request(|_| {
            loop {
                std::thread::park();
            }
        }),
    },
];
