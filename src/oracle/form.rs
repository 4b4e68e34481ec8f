//! A case as a trilinear form in an image, weights and a response.

use crate::case::{Case, Inputs, Op, Pass, Triples};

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

/// The tensors of a form. The unknown one is empty.
#[derive(Clone, Copy)]
pub struct Knowns<'a, T> {
    pub image: &'a [T],
    pub weights: &'a [T],
    pub response: &'a [T],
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
}

impl Form {
    pub fn of(case: &Case) -> Self {
        let (inputs, outputs) = (
            case.in_channels_per_group as usize,
            case.out_channels_per_group as usize,
        );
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
            unknown: match (case.pass, case.op) {
                (Pass::BwdWeights, _) => Unknown::Weights,
                (Pass::Fwd, Op::Conv) | (Pass::BwdData, Op::Transposed) => Unknown::Response,
                (Pass::Fwd, Op::Transposed) | (Pass::BwdData, Op::Conv) => Unknown::Image,
            },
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
