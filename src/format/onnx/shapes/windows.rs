//! The shapes of operators that work along spatial axes.

use super::{Call, NO_INPUT, Shape};

/// A window's settings along one axis.
struct Window {
    span: i64,
    stride: i64,
    lower: i64,
    upper: i64,
    output_padding: i64,
}

impl Call<'_> {
    fn is_channels_last(&self) -> bool {
        self.is_set("channels_last") || self.node.operator == "NhwcMaxPool"
    }

    /// The input's shape with other spatial sizes, and perhaps other channels.
    fn respaced(
        &self,
        channels: Option<i64>,
        resize: impl Fn(usize, i64) -> Option<i64>,
    ) -> Option<Shape> {
        let mut shape = self.shape(0)?;
        let (own_channels, field) = match shape.get_mut(1..)? {
            rest if self.is_channels_last() => rest.split_last_mut()?,
            rest => rest.split_first_mut()?,
        };
        *own_channels = channels.unwrap_or(*own_channels);
        for (axis, size) in field.iter_mut().enumerate() {
            *size = resize(axis, *size)?;
        }
        Some(shape)
    }

    fn window(&self, kernel: &[i64], axis: usize) -> Option<Window> {
        let value = |name: &str, index: usize| self.node.integers(name)?.get(index).copied();
        Some(Window {
            span: (kernel.get(axis)? - 1) * value("dilations", axis).unwrap_or(1).max(1) + 1,
            stride: value("strides", axis).unwrap_or(1).max(1),
            lower: value("pads", axis).unwrap_or(0),
            upper: value("pads", axis + kernel.len()).unwrap_or(0),
            output_padding: value("output_padding", axis).unwrap_or(0),
        })
    }

    fn pads_to_same(&self) -> bool {
        (self.node.text("auto_pad")).is_some_and(|mode| mode.starts_with("SAME"))
    }

    fn slide(&self, channels: Option<i64>, kernel: &[i64]) -> Option<Shape> {
        self.respaced(channels, |axis, size| {
            let window = self.window(kernel, axis)?;
            let steps_over = |length: i64| (length + window.stride - 1) / window.stride;
            let room = size + window.lower + window.upper - window.span;
            if self.pads_to_same() {
                Some(steps_over(size))
            } else if self.is_set("ceil_mode") {
                // A window may not start in the padding at the end.
                Some((steps_over(room) + 1).min(steps_over(size + window.lower)))
            } else {
                (room >= 0).then(|| room / window.stride + 1)
            }
        })
    }

    pub(super) fn convolution(&self, weights: usize) -> Option<Shape> {
        let weights = self.shape(weights)?;
        self.slide(Some(*weights.first()?), weights.get(2..)?)
    }

    pub(super) fn transposed_convolution(&self) -> Option<Shape> {
        let weights = self.shape(1)?;
        let kernel = weights.get(2..)?;
        let channels = weights[1] * self.node.integer("group").unwrap_or(1);
        self.respaced(Some(channels), |axis, size| {
            let window = self.window(kernel, axis)?;
            if let Some(given) = self.node.integers("output_shape") {
                return given.into_iter().nth_back(kernel.len() - 1 - axis);
            }
            if self.pads_to_same() {
                return Some(size * window.stride);
            }
            let added = window.span + window.output_padding - window.lower - window.upper;
            ((size - 1) * window.stride).checked_add(added)
        })
    }

    pub(super) fn pool(&self) -> Option<Shape> {
        self.slide(None, &self.node.integers("kernel_shape")?)
    }

    pub(super) fn global_pool(&self) -> Option<Shape> {
        self.respaced(None, |_, _| Some(1))
    }

    /// What a Pad adds before and after each axis.
    pub fn pads(&self) -> Option<Vec<(i64, i64)>> {
        let rank = self.shape(0)?.len();
        let axes = self.axes(3, rank, 0..rank)?;
        let amounts = self.list("pads", 1)?;
        let mut pads = vec![(0, 0); rank];
        for (index, &axis) in axes.iter().enumerate() {
            pads[axis] = (*amounts.get(index)?, *amounts.get(index + axes.len())?);
        }
        Some(pads)
    }

    pub(super) fn pad(&self) -> Option<Shape> {
        let pairs = self.shape(0)?.into_iter().zip(self.pads()?);
        let padded = pairs.map(|(size, (lower, upper))| size + lower + upper);
        Some(padded.collect())
    }

    fn scales(&self) -> Option<Vec<f32>> {
        // ONNX's text has the region change the size, and its runtimes do not.
        if self.node.text("coordinate_transformation_mode") == Some("tf_crop_and_resize") {
            return None;
        }
        if let Some(scales) = self.node.floats("scales") {
            return Some(scales.to_vec());
        }
        let scales = self.numbers(if self.inputs.len() == 2 { 1 } else { 2 })?;
        Some(scales.into_iter().map(|scale| scale as f32).collect())
    }

    pub(super) fn resize(&self) -> Option<Shape> {
        let mut shape = self.shape(0)?;
        let axes = self.axes(NO_INPUT, shape.len(), 0..shape.len())?;
        let old: Vec<f32> = axes.iter().map(|&axis| shape[axis] as f32).collect();
        let mut sizes = self.optional_list("sizes", 3)?;
        let ratios = sizes.iter().zip(&old).map(|(&new, old)| new as f32 / old);
        let common_scale = match self.node.text("keep_aspect_ratio_policy") {
            Some("not_larger") => ratios.reduce(f32::min),
            Some("not_smaller") => ratios.reduce(f32::max),
            _ => None,
        };
        if let Some(scale) = common_scale {
            sizes = old.iter().map(|old| (old * scale).round() as i64).collect();
        } else if sizes.is_empty() {
            let pairs = old.iter().zip(self.scales()?);
            sizes = pairs.map(|(old, scale)| (old * scale) as i64).collect();
        }
        for (index, axis) in axes.into_iter().enumerate() {
            shape[axis] = *sizes.get(index)?;
        }
        Some(shape)
    }

    pub(super) fn grid_sample(&self) -> Option<Shape> {
        self.respaced(None, |axis, _| self.shape(1)?.get(axis + 1).copied())
    }

    pub(super) fn regions(&self) -> Option<Shape> {
        let size = |name: &str| self.node.integer(name).unwrap_or(1);
        let (count, channels) = (*self.shape(1)?.first()?, *self.shape(0)?.get(1)?);
        let (height, width) = (size("output_height"), size("output_width"));
        Some(vec![count, channels, height, width])
    }

    pub(super) fn spectrogram(&self) -> Option<Shape> {
        let signal = self.shape(0)?;
        let step = self.list("frame_step", 1)?.pop()?;
        let frame = (self.list("frame_length", 3).or(self.shape(2))?).pop()?;
        let frames = (signal.get(1)? - frame).checked_div(step)? + 1;
        let bins = match self.node.integer("onesided") {
            Some(0) => frame,
            _ => frame / 2 + 1,
        };
        Some(vec![signal[0], frames, bins, 2])
    }
}
