//! Where each layout puts a tensor's elements in memory.

use super::{Case, Input, Layout, Output, Tensor};
use crate::base::hash::mix;
use serde::Serialize;

/// The channels that a slice leaves out on each side of it.
const CHANNELS_BEFORE_SLICE: usize = 1;
const CHANNELS_AFTER_SLICE: usize = 2;
/// An axis of size 1 is never stepped along, so each of these is as good as any other.
const ODD_STRIDES: [usize; 4] = [0, 1, 3, 1_000_003];

/// A tensor's place in a buffer. Everything counts elements.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct View {
    /// Where the first element is.
    pub offset: usize,
    /// The step along each axis.
    pub strides: Vec<usize>,
    /// The length of the buffer.
    pub size: usize,
}

impl Layout {
    /// The layouts of the feature `layouts`. Each of the others needs a feature of its own.
    pub(crate) const BASIC: &[Self] = &[Self::Contiguous, Self::ChannelsLast, Self::Strided];

    /// Completes "The bug needs x …".
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::Contiguous => "contiguous",
            Self::ChannelsLast => "channels-last",
            Self::Strided => "strided",
            Self::Offset => "dense at an offset",
            Self::ChannelSlice => "as a channel slice of a channels-last tensor",
            Self::Reversed => "with its axes reversed",
            Self::SwappedOuter => "with its first two axes swapped",
            Self::SwappedInner => "with its last two axes swapped",
            Self::OddStrides => "with an odd stride on an axis of size 1",
            Self::OddStridesLast => "channels-last with an odd stride on an axis of size 1",
            Self::Broadcast => "broadcast from one value",
            Self::BroadcastField => "broadcast over its positions",
        }
    }

    pub(crate) fn is_permuted(self) -> bool {
        matches!(
            self,
            Self::Reversed | Self::SwappedOuter | Self::SwappedInner
        )
    }

    pub(crate) fn has_odd_strides(self) -> bool {
        matches!(self, Self::OddStrides | Self::OddStridesLast)
    }

    pub(crate) fn is_broadcast(self) -> bool {
        matches!(self, Self::Broadcast | Self::BroadcastField)
    }

    /// The axes from the outermost in memory.
    fn order(self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).collect();
        if rank < 2 {
            return order;
        }
        match self {
            Self::ChannelsLast | Self::ChannelSlice | Self::OddStridesLast => {
                order[1..].rotate_left(1)
            }
            Self::Reversed => order.reverse(),
            Self::SwappedOuter => order.swap(0, 1),
            Self::SwappedInner => order.swap(rank - 2, rank - 1),
            Self::Contiguous
            | Self::Strided
            | Self::Offset
            | Self::OddStrides
            | Self::Broadcast
            | Self::BroadcastField => {}
        }
        order
    }

    /// How to hold a tensor of this shape in this layout.
    pub fn view(self, shape: &[usize]) -> View {
        let (offset, mut step) = match self {
            Self::Strided => (1, 2),
            Self::Offset => (1, 1),
            Self::ChannelSlice => (CHANNELS_BEFORE_SLICE, 1),
            _ => (0, 1),
        };
        let mut strides = vec![0; shape.len()];
        for axis in self.order(shape.len()).into_iter().rev() {
            if self == Self::Broadcast || (self == Self::BroadcastField && axis >= 2) {
                continue;
            }
            strides[axis] = step;
            step *= match self {
                Self::ChannelSlice if axis == 1 => {
                    CHANNELS_BEFORE_SLICE + shape[axis] + CHANNELS_AFTER_SLICE
                }
                _ => shape[axis].max(1),
            };
        }
        if self.has_odd_strides() {
            for axis in (0..shape.len()).filter(|&axis| shape[axis] == 1) {
                let others: Vec<usize> = ODD_STRIDES
                    .into_iter()
                    .filter(|&stride| stride != strides[axis])
                    .collect();
                strides[axis] = others[mix((step + axis) as u64) as usize % others.len()];
            }
        }
        View {
            offset,
            strides,
            size: offset + step,
        }
    }
}

impl View {
    /// Each element's place in the buffer, in logical order.
    pub(crate) fn addresses(&self, shape: &[usize]) -> Vec<usize> {
        let mut addresses = vec![self.offset];
        for (&size, &stride) in shape.iter().zip(&self.strides) {
            let along = |start: usize| (0..size).map(move |index| start + index * stride);
            addresses = addresses.into_iter().flat_map(along).collect();
        }
        addresses
    }

    /// The buffer that holds the tensor, with NaN wherever the view does not reach.
    pub fn store(&self, tensor: &Tensor) -> Vec<f32> {
        let mut buffer = vec![f32::NAN; self.size];
        for (address, &value) in self.addresses(&tensor.shape).into_iter().zip(&tensor.data) {
            buffer[address] = value;
        }
        buffer
    }
}

impl Case {
    pub(crate) fn layout_of(&self, input: Input) -> Layout {
        match input {
            Input::X => self.layout.x,
            Input::W => self.layout.w,
            Input::Dy => self.layout.dy,
            Input::Bias | Input::Residual => Layout::Contiguous,
        }
    }

    /// Resets the layouts that this pass and these shapes cannot have.
    pub(super) fn drop_unused_layouts(&mut self) {
        self.unbatched &= self.batch == 1;
        let usable = [Input::X, Input::W, Input::Dy].map(|input| self.usable_layout(input));
        for (layout, usable) in self.layout.each_mut().into_iter().zip(usable) {
            *layout = usable;
        }
    }

    fn usable_layout(&self, input: Input) -> Layout {
        let layout = self.layout_of(input);
        let is_usable = if layout.is_broadcast() {
            input == Input::Dy && self.check_ranges().is_ok() && self.can_broadcast()
        } else if layout.has_odd_strides() {
            self.check_ranges().is_ok() && self.has_axis_of_one(input)
        } else {
            true
        };
        if is_usable && self.reads(input) {
            layout
        } else {
            Layout::Contiguous
        }
    }

    /// Does not multiply sizes, since the case may not have been validated yet.
    fn has_axis_of_one(&self, input: Input) -> bool {
        let has_one_input = self.in_channels_per_group == 1;
        let has_one_output = self.out_channels_per_group == 1;
        let is_ungrouped = self.groups == 1;
        match input {
            Input::X => {
                self.batch == 1
                    || (is_ungrouped && has_one_input)
                    || self.any_axis(|axis| axis.x_size() == 1)
            }
            Input::W => {
                let (outer, inner) = self.filter_axes();
                inner == 1 || (is_ungrouped && outer == 1) || self.any_axis(|axis| axis.kernel == 1)
            }
            Input::Dy | Input::Bias | Input::Residual => {
                self.batch == 1
                    || (is_ungrouped && has_one_output)
                    || self.any_axis(|axis| axis.output(self.op) == 1)
            }
        }
    }

    /// A broadcast `dy` cannot be thinned out, so its bias gradient must be exact as it stands.
    fn can_broadcast(&self) -> bool {
        let channels = self.groups.saturating_mul(self.out_channels_per_group);
        let terms = self.elements()[2] / channels.max(1) as u64;
        let is_summable = terms <= self.exact_sum_limit() as u64;
        self.batch > 0 && (is_summable || !self.outputs().contains(&Output::Db))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn only_a_broadcast_shares_an_address_and_none_leaves_its_buffer() {
        for &layout in Layout::ALL {
            for shape in [&[2, 3, 4][..], &[1, 3, 1, 2], &[2, 1, 3, 2, 2], &[0, 2, 3]] {
                let view = layout.view(shape);
                let addresses = view.addresses(shape);
                assert!(addresses.iter().all(|&address| address < view.size));
                let distinct = addresses.iter().collect::<HashSet<_>>().len();
                let wanted = match layout {
                    Layout::Broadcast => addresses.len().min(1),
                    Layout::BroadcastField => shape[0] * shape[1],
                    _ => shape.iter().product(),
                };
                assert_eq!(distinct, wanted, "{layout} {shape:?}");
            }
        }
    }

    #[test]
    fn views_match_worked_examples() {
        let place = |layout: Layout| {
            let view = layout.view(&[2, 3, 4, 5]);
            (view.offset, view.strides)
        };
        assert_eq!(place(Layout::Offset), (1, vec![60, 20, 5, 1]));
        assert_eq!(place(Layout::ChannelSlice), (1, vec![120, 1, 30, 6]));
        assert_eq!(place(Layout::Reversed), (0, vec![1, 2, 6, 24]));
        assert_eq!(place(Layout::SwappedOuter), (0, vec![20, 40, 5, 1]));
        assert_eq!(place(Layout::SwappedInner), (0, vec![60, 20, 1, 4]));
        assert_eq!(place(Layout::BroadcastField), (0, vec![3, 1, 0, 0]));
        let odd = Layout::OddStrides.view(&[2, 1, 4]).strides;
        assert!(odd[0] == 4 && odd[1] != 4 && odd[2] == 1);
    }
}
