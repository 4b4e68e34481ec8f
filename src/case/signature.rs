//! The tensors that each pass reads and returns.

use super::stages::{Action, Extent};
use super::{Case, Pass};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    X,
    W,
    Dy,
    Bias,
    Residual,
}

impl Input {
    /// In the order of a request.
    pub const ALL: [Self; 5] = [Self::X, Self::W, Self::Dy, Self::Bias, Self::Residual];

    pub fn name(self) -> &'static str {
        match self {
            Self::X => "x",
            Self::W => "w",
            Self::Dy => "dy",
            Self::Bias => "bias",
            Self::Residual => "residual",
        }
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    Y,
    Dx,
    Dw,
    Db,
}

impl Output {
    pub fn name(self) -> &'static str {
        match self {
            Self::Y => "y",
            Self::Dx => "dx",
            Self::Dw => "dw",
            Self::Db => "db",
        }
    }

    /// The operands whose products it sums.
    pub fn factors(self) -> &'static [Input] {
        match self {
            Self::Y => &[Input::X, Input::W],
            Self::Dx => &[Input::W, Input::Dy],
            Self::Dw => &[Input::X, Input::Dy],
            Self::Db => &[Input::Dy],
        }
    }

    pub fn shaped_like(self) -> Input {
        match self {
            Self::Y => Input::Dy,
            Self::Dx => Input::X,
            Self::Dw => Input::W,
            Self::Db => Input::Bias,
        }
    }

    /// The pass that returns it alone.
    pub fn pass(self) -> Pass {
        match self {
            Self::Y => Pass::Fwd,
            Self::Dx => Pass::BwdData,
            Self::Dw => Pass::BwdWeights,
            Self::Db => Pass::BwdBias,
        }
    }
}

impl Pass {
    /// The passes that a whole layer stands for.
    pub(crate) const OF_LAYER: &[Self] = &[Self::Fwd, Self::BwdData, Self::BwdWeights];

    pub(crate) fn takes_bias(self) -> bool {
        matches!(self, Self::Fwd | Self::Training)
    }
}

impl Case {
    pub(crate) fn outputs(&self) -> &'static [Output] {
        match self.pass {
            Pass::Fwd => &[Output::Y],
            Pass::BwdData => &[Output::Dx],
            Pass::BwdWeights => &[Output::Dw],
            Pass::BwdBias => &[Output::Db],
            Pass::Training if self.bias => &[Output::Dx, Output::Dw, Output::Db],
            Pass::Training => &[Output::Dx, Output::Dw],
        }
    }

    pub(crate) fn reads(&self, input: Input) -> bool {
        match input {
            Input::Bias => self.bias,
            Input::Residual => self.has_action(|action| action == Action::Add(Extent::Tensor)),
            Input::X | Input::W | Input::Dy => {
                let mut outputs = self.outputs().iter();
                outputs.any(|output| output.factors().contains(&input))
            }
        }
    }

    pub(crate) fn input_shape(&self, input: Input) -> Vec<usize> {
        match input {
            Input::X => self.x_shape(),
            Input::W => self.w_shape(),
            Input::Dy | Input::Residual => self.y_shape(),
            Input::Bias => vec![(self.groups * self.out_channels_per_group) as usize],
        }
    }

    pub(crate) fn output_shape(&self, output: Output) -> Vec<usize> {
        match output {
            Output::Y => self.shape_before(self.post_ops.len()),
            _ => self.input_shape(output.shaped_like()),
        }
    }

    pub(crate) fn output_len(&self, output: Output) -> usize {
        self.output_shape(output).iter().product()
    }

    /// The shape of the tensor that the pass returns. A training step returns one axis, which
    /// holds `dx`, `dw` and, if the case has a bias, `db`, one after another.
    pub fn result_shape(&self) -> Vec<usize> {
        match self.outputs() {
            [only] => self.output_shape(*only),
            several => vec![several.iter().map(|&output| self.output_len(output)).sum()],
        }
    }

    /// Each output with its part of a result of the right length.
    pub(crate) fn split<'a>(
        &self,
        mut result: &'a [f32],
    ) -> impl Iterator<Item = (Output, &'a [f32])> {
        self.outputs().iter().map(move |&output| {
            let (part, rest) = result.split_at(self.output_len(output));
            result = rest;
            (output, part)
        })
    }

    /// The name of the type that every output has.
    pub(crate) fn result_type(&self) -> &'static str {
        if let Some(quantization) = self.quantization {
            quantization.result.name()
        } else if self.dtype.is_integer() {
            "i32"
        } else {
            self.dtype.output().name()
        }
    }
}
