//! Mistakes about the tensors that go in and come out: views, batches, types and gradients.

use super::{Fault, Hook, is_forward_conv};
use crate::case::{Dtype, Layout, Pass};

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "aligned-load",
        class: "views",
        mistake: "a dense input is loaded by whole vectors, from its address rounded down",
        when: |c| c.layout.x == Layout::Offset,
        hook: Hook::Layouts(|stored| stored.x.view.offset = 0),
    },
    Fault {
        name: "slice-pitch",
        class: "views",
        mistake: "an input whose channels have stride 1 is taken for dense channels-last",
        when: |c| c.layout.x == Layout::ChannelSlice,
        hook: Hook::Layouts(|stored| stored.x.assume(Layout::ChannelsLast)),
    },
    Fault {
        name: "dense-as-contiguous",
        class: "views",
        mistake: "weights without gaps that are not channels-last are taken for contiguous",
        when: |c| c.layout.w.is_permuted(),
        hook: Hook::Layouts(|stored| stored.w.assume(Layout::Contiguous)),
    },
    Fault {
        name: "unit-axis-stride",
        class: "views",
        mistake: "the distance between samples is worked out from the stride of a single channel",
        when: |c| c.layout.x.has_odd_strides() && c.groups * c.in_channels_per_group == 1,
        hook: Hook::Layouts(|stored| stored.x.view.strides[0] = stored.x.view.strides[1]),
    },
    Fault {
        name: "broadcast-as-dense",
        class: "views",
        mistake: "dy is checked for gaps only, so one with strides of 0 is read as contiguous",
        when: |c| c.layout.dy.is_broadcast(),
        hook: Hook::Layouts(|stored| stored.dy.assume(Layout::Contiguous)),
    },
    Fault {
        name: "empty-batch-gradient",
        class: "batches",
        mistake: "an early return for an empty batch leaves the weight gradient unwritten",
        when: |c| c.batch == 0 && c.pass == Pass::BwdWeights,
        hook: Hook::Output(|_, output| output.values().fill(f32::NAN)),
    },
    Fault {
        name: "unbatched-bias",
        class: "batches",
        mistake: "without a batch axis, the first channel's bias goes to every channel",
        when: |c| c.unbatched && c.bias,
        hook: Hook::Operands(|_, operands| {
            let first = operands.bias[0];
            operands.bias.fill(first);
        }),
    },
    Fault {
        name: "result-type",
        class: "outputs",
        mistake: "the f16 kernel for 3 taps returns its f32 accumulator",
        when: |c| is_forward_conv(c) && c.dtype == Dtype::F16 && c.any_axis(|a| a.kernel == 3),
        hook: Hook::Output(|_, output| output.dtype = Dtype::F32.name()),
    },
    Fault {
        name: "bias-gradient",
        class: "outputs",
        mistake: "the bias gradient is summed over the first sample only",
        when: |c| c.pass == Pass::BwdBias,
        hook: Hook::Tiles(|_, tiles| tiles.iter_mut().for_each(|tile| tile.samples = 0..1)),
    },
    Fault {
        name: "gradient-in-place",
        class: "outputs",
        mistake: "a training step writes dx over its copy of x, which dw still needs",
        when: |c| c.pass == Pass::Training,
        hook: Hook::BetweenGradients(|gradient, inputs| {
            if gradient.shape == inputs.x.shape {
                inputs.x.clone_from(gradient);
            }
        }),
    },
];
