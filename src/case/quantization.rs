//! The types and zero points of a quantised convolution. Its scales are data.

use super::{Case, Dtype, Pass, QuantizedResult, is_default};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::RangeInclusive;

/// How a case's integers stand for real numbers: `scale · (integer − zero point)`.
///
/// The case's `dtype` is that of `x`. The scales are among the constants of [`Inputs`](super::Inputs).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Quantization {
    /// The type of `w`: `i8` or `u8`.
    pub weights: Dtype,
    /// The type of `y`.
    pub result: QuantizedResult,
    /// The integer that stands for 0 in `x`, and so fills the padding.
    pub x_zero_point: i64,
    /// The same in `w`.
    pub w_zero_point: i64,
    /// The same in an 8-bit `y`.
    pub y_zero_point: i64,
    /// Whether `w_scale` has a value for each output channel.
    pub per_channel: bool,
    /// With `per_channel`: whether each output channel has its own zero point near `w_zero_point`,
    /// in the constant `w_zero_points`.
    #[serde(skip_serializing_if = "is_default")]
    pub w_zero_points: bool,
    /// Whether the scales are other than powers of two.
    pub arbitrary_scales: bool,
    /// Whether to build it as a float convolution between dequantise and quantise operators.
    #[serde(skip_serializing_if = "is_default")]
    pub qdq: bool,
    /// Whether the model takes real numbers and quantises them, and dequantises an 8-bit result.
    /// The tensors still travel as integers.
    #[serde(skip_serializing_if = "is_default")]
    pub float_ends: bool,
    /// With `qdq` and `float_ends`: whether another node reads the dequantised `x` too.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_x: bool,
    /// The same for an 8-bit result.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_y: bool,
    /// With `qdq`: whether `y_scale` has a value for each output channel.
    #[serde(skip_serializing_if = "is_default")]
    pub y_per_channel: bool,
    /// With `qdq`: whether the bias is in units of the constant `bias_scale`, and not of the sums.
    #[serde(skip_serializing_if = "is_default")]
    pub bias_scale: bool,
}

impl Default for Quantization {
    fn default() -> Self {
        Self {
            weights: Dtype::I8,
            result: QuantizedResult::I32,
            x_zero_point: 0,
            w_zero_point: 0,
            y_zero_point: 0,
            per_channel: false,
            w_zero_points: false,
            arbitrary_scales: false,
            qdq: false,
            float_ends: false,
            shared_x: false,
            shared_y: false,
            y_per_channel: false,
            bias_scale: false,
        }
    }
}

pub const X_SCALE: &str = "x_scale";
pub const W_SCALE: &str = "w_scale";
pub const Y_SCALE: &str = "y_scale";
pub const W_ZERO_POINTS: &str = "w_zero_points";
pub const BIAS_SCALE: &str = "bias_scale";

/// The values of `i8`, or else of `u8`.
pub fn byte_range(dtype: Dtype) -> RangeInclusive<i64> {
    if dtype == Dtype::I8 {
        -128..=127
    } else {
        0..=255
    }
}

/// 0 for `i8` and 128 for `u8`.
pub fn middle(dtype: Dtype) -> i64 {
    byte_range(dtype).start() + 128
}

/// A zero point that was meant for the other 8-bit type keeps its place in the range.
fn moved_into(dtype: Dtype, zero_point: i64) -> i64 {
    let range = byte_range(dtype);
    if zero_point < *range.start() {
        zero_point + 128
    } else if zero_point > *range.end() {
        zero_point - 128
    } else {
        zero_point
    }
}

impl QuantizedResult {
    /// The type that it is requantised to, if it is.
    pub(crate) fn byte_type(self) -> Option<Dtype> {
        match self {
            Self::I8 => Some(Dtype::I8),
            Self::U8 => Some(Dtype::U8),
            Self::I32 | Self::F32 => None,
        }
    }
}

impl Quantization {
    /// The weights whose products with the input cannot saturate 16 bits in pairs.
    pub(crate) fn unsaturating_weights(self, input: Dtype) -> RangeInclusive<i64> {
        match (input, self.weights) {
            (_, Dtype::I8) => -64..=63,
            (Dtype::U8, _) => 64..=191,
            // A library may multiply these as they are, or move them into i8 first.
            _ => 64..=127,
        }
    }

    pub(crate) fn zero_points_mut(&mut self) -> [&mut i64; 3] {
        [
            &mut self.x_zero_point,
            &mut self.w_zero_point,
            &mut self.y_zero_point,
        ]
    }

    /// Each setting that is on or off, with its key.
    pub(crate) fn switches(&mut self) -> [(&'static str, &mut bool); 9] {
        [
            ("per_channel", &mut self.per_channel),
            ("w_zero_points", &mut self.w_zero_points),
            ("arbitrary_scales", &mut self.arbitrary_scales),
            ("qdq", &mut self.qdq),
            ("float_ends", &mut self.float_ends),
            ("shared_x", &mut self.shared_x),
            ("shared_y", &mut self.shared_y),
            ("y_per_channel", &mut self.y_per_channel),
            ("bias_scale", &mut self.bias_scale),
        ]
    }

    fn without_unused(mut self, input: Dtype, has_bias: bool) -> Self {
        if self.result == QuantizedResult::I32 {
            for (_, is_on) in self.switches() {
                *is_on = false;
            }
        }
        let is_requantized = self.result.byte_type().is_some();
        self.w_zero_points &= self.per_channel;
        self.shared_x &= self.qdq && self.float_ends;
        self.shared_y &= self.qdq && self.float_ends && is_requantized;
        self.y_per_channel &= self.qdq && is_requantized;
        self.bias_scale &= self.qdq && has_bias;
        self.x_zero_point = moved_into(input, self.x_zero_point);
        self.w_zero_point = moved_into(self.weights, self.w_zero_point);
        self.y_zero_point = match self.result.byte_type() {
            Some(dtype) => moved_into(dtype, self.y_zero_point),
            None => 0,
        };
        self
    }

    fn check(mut self, input: Dtype, has_bias: bool) -> Result<(), String> {
        if !self.weights.is_integer() {
            return Err("weights must be i8 or u8".into());
        }
        let is_unscaled = self.result == QuantizedResult::I32;
        let mut usable = self.without_unused(input, has_bias);
        for ((key, is_on), (_, may_be_on)) in self.switches().into_iter().zip(usable.switches()) {
            if is_on != may_be_on {
                let needs = match key {
                    _ if is_unscaled => "another result, since i32 has no scales",
                    "w_zero_points" => "per_channel",
                    "shared_x" => "qdq and float_ends",
                    "shared_y" => "qdq, float_ends and an 8-bit result",
                    "y_per_channel" => "qdq and an 8-bit result",
                    _ => "qdq and a bias",
                };
                return Err(format!("{key} needs {needs}"));
            }
        }
        let y_range = self.result.byte_type().map_or(0..=0, byte_range);
        for (key, value, range) in [
            ("x_zero_point", self.x_zero_point, byte_range(input)),
            ("w_zero_point", self.w_zero_point, byte_range(self.weights)),
            ("y_zero_point", self.y_zero_point, y_range),
        ] {
            if !range.contains(&value) {
                let (least, most) = range.into_inner();
                return Err(format!(
                    "{key} is {value}, and must be from {least} to {most}"
                ));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "quantized w={} y={}", self.weights, self.result)?;
        for (key, value) in [
            ("x_zero_point", self.x_zero_point),
            ("w_zero_point", self.w_zero_point),
            ("y_zero_point", self.y_zero_point),
        ] {
            if value != 0 {
                write!(f, " {key}={value}")?;
            }
        }
        for (key, is_on) in self.clone().switches() {
            if *is_on {
                write!(f, " {key}")?;
            }
        }
        Ok(())
    }
}

impl Case {
    pub(crate) fn can_be_quantized(&self) -> bool {
        self.pass == Pass::Fwd && self.dtype.is_integer()
    }

    pub(super) fn drop_unused_quantization(&mut self) {
        if !self.can_be_quantized() {
            self.quantization = None;
        } else if let Some(quantization) = self.quantization {
            self.quantization = Some(quantization.without_unused(self.dtype, self.bias));
        }
    }

    pub(super) fn check_quantization(&self) -> Result<(), String> {
        match self.quantization {
            None => Ok(()),
            Some(_) if !self.can_be_quantized() => {
                Err("quantization needs pass to be fwd, and dtype to be i8 or u8".into())
            }
            Some(quantization) => quantization
                .check(self.dtype, self.bias)
                .map_err(|cause| format!("quantization: {cause}")),
        }
    }
}
