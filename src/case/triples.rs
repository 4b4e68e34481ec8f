//! Every convolution as (response, tap, image) index triples along each axis.
//!
//! The image is the tensor that windows slide over: `x`, or `y` when transposed. The response
//! has one element per window. The three passes contract the same triples in three ways.

use super::{Axis, Op};

/// The triples of one tap, which always form an arithmetic progression.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TapRun {
    pub response: i64,
    pub image: i64,
    pub count: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Triples {
    pub response_size: i64,
    pub image_size: i64,
    pub response_step: i64,
    /// Negative for a flipped input.
    pub image_step: i64,
    pub taps: Vec<TapRun>,
}

fn gcd(left: i64, right: i64) -> i64 {
    if right == 0 {
        left
    } else {
        gcd(right, left % right)
    }
}

impl Axis {
    pub(crate) fn triples(&self, op: Op) -> Triples {
        // A transposed convolution's windows slide over `y`, so the input and the output swap roles.
        let mut sliding = *self;
        let mut response_size = self.output(op);
        if op == Op::Transposed {
            std::mem::swap(&mut sliding.field, &mut response_size);
        }
        let windows = response_size - self.result_pad_lower - self.result_pad_upper;
        let common = gcd(self.stride, self.input_dilation);
        let response_step = self.input_dilation / common;
        Triples {
            response_size,
            image_size: sliding.field,
            response_step,
            image_step: self.stride / common * if self.flip_input { -1 } else { 1 },
            taps: (0..self.kernel)
                .map(|tap| {
                    sliding
                        .run_of(tap, windows, response_step)
                        .unwrap_or_default()
                })
                .collect(),
        }
    }

    /// `None` if the tap meets no input. Otherwise it meets one in every `period` windows.
    fn run_of(&self, tap: i64, windows: i64, period: i64) -> Option<TapRun> {
        let kept = tap - self.kernel_truncation_lower;
        if !(0..self.kept_taps()).contains(&kept) {
            return None;
        }
        let offset = kept * self.dilation + self.kernel_pad_lower;
        let offset = if self.flip_kernel {
            self.span() - 1 - offset
        } else {
            offset
        };
        // Positions count from the first real input that the windows meet, flipped or not.
        let leading_pad = if self.flip_input {
            self.pad_upper
        } else {
            self.pad_lower
        };
        let start = self.result_truncation_lower + offset - leading_pad;
        let earliest = (self.stride - 1 - start).div_euclid(self.stride).max(0);
        let last = (self.dilated_input() - 1 - start)
            .div_euclid(self.stride)
            .min(windows - 1);
        let position = |window: i64| start + window * self.stride;
        let first = (earliest..=last)
            .take(period as usize)
            .find(|&window| position(window) % self.input_dilation == 0)?;
        let input = position(first) / self.input_dilation;
        let input = if self.flip_input {
            self.kept_inputs() - 1 - input
        } else {
            input
        };
        Some(TapRun {
            response: first + self.result_pad_lower,
            image: input + self.truncation_lower,
            count: (last - first) / period + 1,
        })
    }
}

impl Triples {
    /// The taps that meet the image in some window.
    pub fn live_taps(&self) -> usize {
        self.taps.iter().filter(|run| run.count > 0).count()
    }

    pub fn count(&self) -> i64 {
        self.taps.iter().map(|run| run.count).sum()
    }
}
