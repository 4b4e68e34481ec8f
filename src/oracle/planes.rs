//! A tensor as planes: runs of elements that differ only in their spatial position.

use crate::case::{Case, Input, Op};

pub struct Planes {
    /// The elements in each.
    pub length: usize,
    /// After this many, the channels start again.
    pub period: usize,
    input: Input,
    op: Op,
    ins: usize,
    outs: usize,
}

/// Counted across all groups. A tensor that lacks one of them has 0 for it.
#[derive(Clone, Copy)]
pub struct Channels {
    pub input: usize,
    pub output: usize,
}

impl Planes {
    pub fn of(case: &Case, input: Input) -> Self {
        let shape = case.input_shape(input);
        Self {
            length: shape.iter().skip(2).product(),
            period: match input {
                Input::W => shape[0] * shape[1],
                Input::Bias => shape[0],
                Input::X | Input::Dy | Input::Residual => shape[1],
            },
            input,
            op: case.op,
            ins: case.in_channels_per_group as usize,
            outs: case.out_channels_per_group as usize,
        }
    }

    pub fn channels(&self, plane: usize) -> Channels {
        let plane = plane % self.period;
        let group = plane / (self.ins * self.outs);
        let (input, output) = match (self.input, self.op) {
            (Input::X, _) => (plane, 0),
            (Input::Dy | Input::Bias | Input::Residual, _) => (0, plane),
            (Input::W, Op::Conv) => (group * self.ins + plane % self.ins, plane / self.ins),
            (Input::W, Op::Transposed) => {
                (plane / self.outs, group * self.outs + plane % self.outs)
            }
        };
        Channels { input, output }
    }

    pub fn each<'a>(
        &'a self,
        values: &'a mut [f32],
    ) -> impl Iterator<Item = (Channels, &'a mut [f32])> {
        let planes = values.chunks_mut(self.length).enumerate();
        planes.map(|(plane, values)| (self.channels(plane), values))
    }
}
