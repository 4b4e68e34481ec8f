//! The geometry of one spatial axis.

use super::{AutoPad, Op};

/// One spatial axis of a convolution.
///
/// The input and the kernel are each truncated, dilated, padded, then flipped. Their stride-1
/// result is truncated, strided, then padded with zeros. Most libraries need only the first
/// eight fields, and the others stay neutral unless the implementation declares them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Axis {
    /// The size of the input that the convolution reads: that of `x`, with any pre-op's padding.
    pub field: i64,
    /// The number of taps.
    pub kernel: i64,
    /// The step between windows.
    pub stride: i64,
    /// The step between taps; 1 is dense.
    pub dilation: i64,
    /// Zeros before the input, or a crop if negative. Transposed: cropped from the output.
    pub pad_lower: i64,
    /// The same at the end.
    pub pad_upper: i64,
    /// Extra outputs at the end of a transposed convolution.
    pub output_padding: i64,
    /// The step between inputs; 1 is dense.
    pub input_dilation: i64,
    /// Inputs dropped from the start.
    pub truncation_lower: i64,
    /// Inputs dropped from the end.
    pub truncation_upper: i64,
    /// Zeros before the dilated kernel.
    pub kernel_pad_lower: i64,
    /// Zeros after the dilated kernel.
    pub kernel_pad_upper: i64,
    /// Taps dropped from the start.
    pub kernel_truncation_lower: i64,
    /// Taps dropped from the end.
    pub kernel_truncation_upper: i64,
    /// Windows dropped from the start, before striding.
    pub result_truncation_lower: i64,
    /// Windows dropped from the end, before striding.
    pub result_truncation_upper: i64,
    /// Zeros before the strided result.
    pub result_pad_lower: i64,
    /// Zeros after the strided result.
    pub result_pad_upper: i64,
    /// What a pad among the pre-ops adds before `x`, or crops if negative.
    pub pre_pad_lower: i64,
    /// The same at the end.
    pub pre_pad_upper: i64,
    /// Whether the padded input is reversed.
    pub flip_input: bool,
    /// Whether the padded kernel is reversed.
    pub flip_kernel: bool,
}

impl Axis {
    pub(crate) const fn new(field: i64, kernel: i64) -> Self {
        Self {
            field,
            kernel,
            stride: 1,
            dilation: 1,
            pad_lower: 0,
            pad_upper: 0,
            output_padding: 0,
            input_dilation: 1,
            truncation_lower: 0,
            truncation_upper: 0,
            kernel_pad_lower: 0,
            kernel_pad_upper: 0,
            kernel_truncation_lower: 0,
            kernel_truncation_upper: 0,
            result_truncation_lower: 0,
            result_truncation_upper: 0,
            result_pad_lower: 0,
            result_pad_upper: 0,
            pre_pad_lower: 0,
            pre_pad_upper: 0,
            flip_input: false,
            flip_kernel: false,
        }
    }

    /// An axis of an ordinary layer.
    pub(crate) const fn layer(field: i64, kernel: i64, stride: i64, pad: i64) -> Self {
        Self {
            stride,
            pad_lower: pad,
            pad_upper: pad,
            ..Self::new(field, kernel)
        }
    }

    pub(crate) fn kept_inputs(&self) -> i64 {
        self.field - self.truncation_lower - self.truncation_upper
    }

    pub(crate) fn kept_taps(&self) -> i64 {
        self.kernel - self.kernel_truncation_lower - self.kernel_truncation_upper
    }

    pub(crate) fn dilated_input(&self) -> i64 {
        (self.kept_inputs() - 1) * self.input_dilation + 1
    }

    pub(crate) fn padded_input(&self) -> i64 {
        self.dilated_input() + self.pad_lower + self.pad_upper
    }

    /// The extent of the dilated and padded kernel.
    pub(crate) fn span(&self) -> i64 {
        (self.kept_taps() - 1) * self.dilation + 1 + self.kernel_pad_lower + self.kernel_pad_upper
    }

    /// The windows that a stride of 1 would give.
    pub(crate) fn dense_windows(&self) -> i64 {
        self.padded_input() - self.span() + 1
            - self.result_truncation_lower
            - self.result_truncation_upper
    }

    /// The size of `y`. Below 1 when the axis is invalid.
    pub(crate) fn output(&self, op: Op) -> i64 {
        match op {
            Op::Transposed => {
                (self.field - 1) * self.stride + self.span() - self.pad_lower - self.pad_upper
                    + self.output_padding
            }
            Op::Conv if self.dense_windows() < 1 => 0,
            Op::Conv => {
                (self.dense_windows() - 1) / self.stride
                    + 1
                    + self.result_pad_lower
                    + self.result_pad_upper
            }
        }
    }

    /// The positions that the stride leaves over after the last window.
    pub(crate) fn remainder(&self, op: Op) -> i64 {
        if op == Op::Conv {
            (self.dense_windows() - 1) % self.stride
        } else {
            0
        }
    }

    /// The padding that ONNX's rule gives. `None` where libraries may fairly disagree: a
    /// transposed convolution that would need negative padding or has output padding.
    pub(crate) fn automatic_padding(&self, op: Op, mode: AutoPad) -> Option<(i64, i64)> {
        let total = match (mode, op) {
            (AutoPad::None, _) => return Some((self.pad_lower, self.pad_upper)),
            (AutoPad::Valid, _) => 0,
            (AutoPad::Causal, Op::Conv) => return Some((self.span() - 1, 0)),
            (AutoPad::Causal, _) | (AutoPad::OutputShape, Op::Conv) => return None,
            (AutoPad::OutputShape, _) => (self.pad_lower + self.pad_upper).max(0),
            (_, Op::Conv) => {
                ((self.field - 1) / self.stride * self.stride + self.span() - self.field).max(0)
            }
            (_, Op::Transposed) if self.span() < self.stride || self.output_padding > 0 => {
                return None;
            }
            (_, Op::Transposed) => self.span() - self.stride,
        };
        let less = total / 2;
        let more = total - less;
        match mode {
            AutoPad::SameLower | AutoPad::OutputShape => Some((more, less)),
            _ => Some((less, more)),
        }
    }

    /// Grows the field just enough that there is an output, and that every crop leaves an input.
    pub(crate) fn grow_to_fit(&mut self, op: Op) {
        self.field = self
            .field
            .max(self.truncation_lower + self.truncation_upper + 1);
        let (missing, step) = match op {
            Op::Conv => (
                (1 - self.dense_windows()).max(1 + self.cropped() - self.dilated_input()),
                self.input_dilation,
            ),
            Op::Transposed => (1 - self.output(op), self.stride),
        };
        self.field += (missing.max(0) + step - 1) / step;
    }

    /// The positions that negative padding removes.
    pub(crate) fn cropped(&self) -> i64 {
        (-self.pad_lower).max(0) + (-self.pad_upper).max(0)
    }

    pub(crate) fn has_kernel_padding(&self) -> bool {
        self.kernel_pad_lower + self.kernel_pad_upper > 0
    }

    pub(crate) fn has_result_padding(&self) -> bool {
        self.result_pad_lower + self.result_pad_upper > 0
    }

    pub(crate) fn has_truncation(&self) -> bool {
        self.kept_inputs() < self.field
            || self.kept_taps() < self.kernel
            || self.result_truncation_lower + self.result_truncation_upper > 0
    }

    /// Whether the axis uses anything that neither `transposed` nor `auto_pad` is defined with.
    pub(crate) fn has_extra_transforms(&self) -> bool {
        self.input_dilation > 1
            || self.has_kernel_padding()
            || self.has_result_padding()
            || self.has_truncation()
            || self.flip_input
            || self.flip_kernel
    }
}
