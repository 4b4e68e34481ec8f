//! A case as a trilinear form in an image, weights and a response.

use crate::case::{Axis, Case, Inputs, Op, Output, Triples};

/// The tensor that a contraction computes from the other two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unknown {
    Image,
    Weights,
    Response,
}

/// The image is `[batch, groups, image_channels, …]`, the response is `[batch, groups,
/// response_channels, …]` and the weights are `[groups, response_channels, image_channels, …]`.
#[derive(Debug, Clone)]
pub struct Form {
    pub batch: usize,
    pub groups: usize,
    pub image_channels: usize,
    pub response_channels: usize,
    pub axes: Vec<Triples>,
    pub unknown: Unknown,
}

/// The tensors of a form. The unknown one is not read.
#[derive(Clone, Copy)]
pub struct Knowns<'a, T> {
    pub image: &'a [T],
    pub weights: &'a [T],
    pub response: &'a [T],
}

impl<'a, T> Knowns<'a, T> {
    pub fn forward(case: &Case, x: &'a [T], w: &'a [T]) -> Self {
        let (image, response) = if case.op == Op::Conv {
            (x, &[][..])
        } else {
            (&[][..], x)
        };
        Self {
            image,
            weights: w,
            response,
        }
    }
}

impl<'a> Knowns<'a, f32> {
    pub fn of(case: &Case, inputs: &'a Inputs) -> Self {
        let (x, dy) = (&inputs.x.data[..], &inputs.dy.data[..]);
        let (image, response) = if case.op == Op::Conv {
            (x, dy)
        } else {
            (dy, x)
        };
        Self {
            image,
            weights: &inputs.w.data,
            response,
        }
    }

    /// As `of`, for any output: the bias gradient has an image of ones, which no operand holds.
    pub fn with<R>(
        case: &Case,
        output: Output,
        inputs: &Inputs,
        read: impl FnOnce(Knowns<f32>) -> R,
    ) -> R {
        if output != Output::Db {
            return read(Knowns::of(case, inputs));
        }
        let ones = vec![1.0; inputs.dy.data.len() / inputs.dy.shape[1]];
        read(Knowns {
            image: &ones,
            weights: &[],
            response: &inputs.dy.data,
        })
    }
}

impl Form {
    /// The weight gradient of a pointwise convolution of one channel.
    fn of_bias_gradient(case: &Case) -> Self {
        let pointwise = |axis: &Axis| Axis::new(axis.output(case.op), 1).triples(Op::Conv);
        Self {
            batch: case.batch as usize,
            groups: 1,
            image_channels: 1,
            response_channels: (case.groups * case.out_channels_per_group) as usize,
            axes: case.axes.iter().map(pointwise).collect(),
            unknown: Unknown::Weights,
        }
    }

    pub fn of(case: &Case, output: Output) -> Self {
        let unknown = match (output, case.op) {
            (Output::Db, _) => return Self::of_bias_gradient(case),
            (Output::Dw, _) => Unknown::Weights,
            (Output::Y, Op::Conv) | (Output::Dx, Op::Transposed) => Unknown::Response,
            (Output::Y, Op::Transposed) | (Output::Dx, Op::Conv) => Unknown::Image,
        };
        let inputs = case.in_channels_per_group as usize;
        let outputs = case.out_channels_per_group as usize;
        let (image_channels, response_channels) = if case.op == Op::Conv {
            (inputs, outputs)
        } else {
            (outputs, inputs)
        };
        Self {
            batch: case.batch as usize,
            groups: case.groups as usize,
            image_channels,
            response_channels,
            axes: case.axes.iter().map(|axis| axis.triples(case.op)).collect(),
            unknown,
        }
    }

    pub fn image_positions(&self) -> usize {
        self.axes
            .iter()
            .map(|axis| axis.image_size as usize)
            .product()
    }

    pub fn response_positions(&self) -> usize {
        self.axes
            .iter()
            .map(|axis| axis.response_size as usize)
            .product()
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps.len()).product()
    }

    pub fn result_len(&self) -> usize {
        self.groups
            * match self.unknown {
                Unknown::Image => self.batch * self.image_channels * self.image_positions(),
                Unknown::Weights => self.response_channels * self.image_channels * self.taps(),
                Unknown::Response => {
                    self.batch * self.response_channels * self.response_positions()
                }
            }
    }

    /// As `terms`, with the products that fall on padding.
    pub fn terms_with_padding(&self) -> usize {
        let terms = match self.unknown {
            Unknown::Image => self.response_channels * self.taps(),
            Unknown::Weights => self.batch * self.response_positions(),
            Unknown::Response => self.image_channels * self.taps(),
        };
        terms.max(1)
    }

    /// An upper bound on the products that are summed into one element of the result.
    pub fn terms(&self) -> usize {
        let along = |axis: &Triples| {
            let live_taps = axis.live_taps();
            match self.unknown {
                Unknown::Image => live_taps.min(axis.response_size as usize),
                Unknown::Weights => axis
                    .taps
                    .iter()
                    .map(|run| run.count as usize)
                    .max()
                    .unwrap_or(0),
                Unknown::Response => live_taps.min(axis.image_size as usize),
            }
        };
        let summed = match self.unknown {
            Unknown::Image => self.response_channels,
            Unknown::Weights => self.batch,
            Unknown::Response => self.image_channels,
        };
        (summed * self.axes.iter().map(along).product::<usize>()).max(1)
    }
}
