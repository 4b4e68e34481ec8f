//! A convolution as frameworks describe one: by the shapes of its tensors.

use super::{Notes, Parsed, per_group};
use crate::case::params::per_axis_named;
use crate::case::{Axis, Case, Layout, MAX_RANK, Op};

/// A per-axis list has a value for each axis, one for all, or none for the default.
#[derive(Default)]
pub struct Layer {
    pub op: Op,
    pub x: Vec<i64>,
    pub w: Vec<i64>,
    pub groups: i64,
    pub stride: Vec<i64>,
    pub dilation: Vec<i64>,
    pub pad_lower: Vec<i64>,
    pub pad_upper: Vec<i64>,
    pub output_padding: Vec<i64>,
}

impl Layer {
    /// A forward `f32` case, whose numbers are in range. The caller validates the rest.
    pub fn case(&self) -> Parsed<Case> {
        let (x, w) = (&self.x, &self.w);
        if x.len() != w.len() || !(3..=MAX_RANK + 2).contains(&x.len()) {
            return Err(format!(
                "the input has {} axes and the weights {}",
                x.len(),
                w.len()
            ));
        }
        let outer = per_group("the weights' first axis", w[0], self.groups)?;
        let (inputs, outputs) = match self.op {
            Op::Conv => (w[1], outer),
            Op::Transposed => (outer, w[1]),
        };
        if per_group("the input's channels", x[1], self.groups)? != inputs {
            return Err(format!(
                "an input of shape {x:?} does not fit weights of shape {w:?}"
            ));
        }
        let mut case = Case {
            op: self.op,
            batch: x[0],
            groups: self.groups,
            in_channels_per_group: inputs,
            out_channels_per_group: outputs,
            ..Case::new(vec![Axis::new(1, 1); x.len() - 2])
        };
        for (key, values) in [
            ("field", &x[2..]),
            ("kernel", &w[2..]),
            ("stride", &self.stride),
            ("dilation", &self.dilation),
            ("pad_lower", &self.pad_lower),
            ("pad_upper", &self.pad_upper),
            ("output_padding", &self.output_padding),
        ] {
            if !values.is_empty() {
                per_axis_named(key)
                    .ok_or(key)?
                    .spread(&mut case.axes, values)?;
            }
        }
        case.check_ranges()?;
        Ok(case)
    }
}

/// The layout that has these strides. The case must be valid, so that its shapes are sane.
pub fn layout_of(shape: &[usize], strides: &[i64], notes: &mut Notes) -> Layout {
    const RECOGNISED: [Layout; 7] = [
        Layout::Contiguous,
        Layout::ChannelsLast,
        Layout::Broadcast,
        Layout::BroadcastField,
        Layout::SwappedInner,
        Layout::SwappedOuter,
        Layout::Reversed,
    ];
    if strides.len() != shape.len() {
        return Layout::Contiguous;
    }
    let fits = |layout: &Layout| {
        let own = layout.view(shape).strides;
        (0..shape.len()).all(|axis| shape[axis] <= 1 || own[axis] as i64 == strides[axis])
    };
    RECOGNISED.into_iter().find(fits).unwrap_or_else(|| {
        notes.add("read a tensor with unusual strides as contiguous");
        Layout::Contiguous
    })
}

/// The whole numbers of a list such as `[2, 0, 0]` or `3, 8, 11,`.
pub fn numbers(name: &str, list: &str) -> Parsed<Vec<i64>> {
    let items = list
        .split(['[', ']', ',', ' '])
        .filter(|item| !item.is_empty());
    items.map(|item| super::whole_number(name, item)).collect()
}
