//! The case's numbers by name, for code that treats them all alike.

use super::{Axis, Case};

/// Sizes go beyond 32 bits so that one axis can cross an index limit.
pub const MAX_SIZE: i64 = 1 << 34;
/// With `MAX_SIZE`, keeps every extent of an axis within `i64`.
pub const MAX_STEP: i64 = 1 << 20;

/// One number of a `Case` or of an `Axis`.
pub struct Param<Owner> {
    pub key: &'static str,
    pub neutral: i64,
    pub min: i64,
    pub max: i64,
    pub get: fn(&Owner) -> i64,
    pub set: fn(&mut Owner, i64),
}

macro_rules! param {
    ($field:ident, $neutral:expr, $min:expr, $max:expr) => {
        Param {
            key: stringify!($field),
            neutral: $neutral,
            min: $min,
            max: $max,
            get: |owner| owner.$field,
            set: |owner, value| owner.$field = value,
        }
    };
}

pub const COUNTS: [Param<Case>; 4] = [
    param!(batch, 1, 0, MAX_SIZE),
    param!(groups, 1, 1, MAX_SIZE),
    param!(in_channels_per_group, 1, 1, MAX_SIZE),
    param!(out_channels_per_group, 1, 1, MAX_SIZE),
];

/// How many of `AXIS_PARAMS` every printed case has. The others appear only when used.
pub const COMMON_AXIS_PARAMS: usize = 8;

/// How many of them every request has. A worker gets the others only if it declares their feature.
pub const REQUEST_AXIS_PARAMS: usize = 18;

pub const AXIS_PARAMS: [Param<Axis>; 20] = [
    param!(field, 1, 1, MAX_SIZE),
    param!(kernel, 1, 1, MAX_SIZE),
    param!(stride, 1, 1, MAX_STEP),
    param!(dilation, 1, 1, MAX_STEP),
    param!(pad_lower, 0, -MAX_SIZE, MAX_SIZE),
    param!(pad_upper, 0, -MAX_SIZE, MAX_SIZE),
    param!(output_padding, 0, 0, MAX_STEP),
    param!(input_dilation, 1, 1, MAX_STEP),
    param!(truncation_lower, 0, 0, MAX_SIZE),
    param!(truncation_upper, 0, 0, MAX_SIZE),
    param!(kernel_pad_lower, 0, 0, MAX_SIZE),
    param!(kernel_pad_upper, 0, 0, MAX_SIZE),
    param!(kernel_truncation_lower, 0, 0, MAX_SIZE),
    param!(kernel_truncation_upper, 0, 0, MAX_SIZE),
    param!(result_truncation_lower, 0, 0, MAX_SIZE),
    param!(result_truncation_upper, 0, 0, MAX_SIZE),
    param!(result_pad_lower, 0, 0, MAX_SIZE),
    param!(result_pad_upper, 0, 0, MAX_SIZE),
    param!(pre_pad_lower, 0, -MAX_SIZE, MAX_SIZE),
    param!(pre_pad_upper, 0, -MAX_SIZE, MAX_SIZE),
];

pub const FLIPS: [Param<Axis>; 2] = [
    Param {
        key: "flip_input",
        neutral: 0,
        min: 0,
        max: 1,
        get: |axis| axis.flip_input.into(),
        set: |axis, value| axis.flip_input = value != 0,
    },
    Param {
        key: "flip_kernel",
        neutral: 0,
        min: 0,
        max: 1,
        get: |axis| axis.flip_kernel.into(),
        set: |axis, value| axis.flip_kernel = value != 0,
    },
];

/// Every per-axis value, with flips as 0 and 1.
pub fn per_axis() -> impl Iterator<Item = &'static Param<Axis>> + Clone {
    AXIS_PARAMS.iter().chain(&FLIPS)
}

pub fn per_axis_named(key: &str) -> Option<&'static Param<Axis>> {
    per_axis().find(|param| param.key == key)
}

impl<Owner> Param<Owner> {
    /// Whether 0 and 1 stand for false and true.
    pub fn is_flag(&self) -> bool {
        self.max == 1
    }

    pub fn check(&self, value: i64) -> Result<(), String> {
        if (self.min..=self.max).contains(&value) {
            return Ok(());
        }
        Err(format!(
            "{} is {value}, and must be from {} to {}",
            self.key, self.min, self.max
        ))
    }
}

impl Param<Axis> {
    pub fn is_used(&self, case: &Case) -> bool {
        self.is_used_on(&case.axes)
    }

    pub fn is_used_on(&self, axes: &[Axis]) -> bool {
        axes.iter().any(|axis| (self.get)(axis) != self.neutral)
    }

    /// Sets the value on each axis from a list, or on all of them from one number.
    pub fn spread(&self, axes: &mut [Axis], values: &[i64]) -> Result<(), String> {
        if values.len() != 1 && values.len() != axes.len() {
            return Err(format!(
                "{} has {} values for {} axes",
                self.key,
                values.len(),
                axes.len()
            ));
        }
        for (axis, &value) in axes.iter_mut().zip(values.iter().cycle()) {
            self.check(value)?;
            (self.set)(axis, value);
        }
        Ok(())
    }
}
