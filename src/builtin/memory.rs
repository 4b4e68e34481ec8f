//! Operands in the layouts that the case asks for, and a result buffer with margins.

use super::stages::{Operands, Stages};
use crate::case::{Case, Inputs, Layout, Tensor, View};
use crate::oracle::Returned;
use crate::target::{Refusal, Reply};

const MARGIN_ELEMENTS: usize = 16;
const MARGIN_VALUE: f32 = -12345.678;

pub struct Buffer {
    pub shape: Vec<usize>,
    pub view: View,
    /// Absent for a contiguous operand, which is used in place.
    memory: Option<Vec<f32>>,
}

impl Buffer {
    fn new(tensor: &Tensor, layout: Layout) -> Self {
        let view = layout.view(&tensor.shape);
        let is_moved = layout != Layout::Contiguous && !tensor.data.is_empty();
        Self {
            shape: tensor.shape.clone(),
            memory: is_moved.then(|| view.store(tensor)),
            view,
        }
    }

    /// Takes the strides to be those of another layout.
    pub fn assume(&mut self, layout: Layout) {
        self.view.strides = layout.view(&self.shape).strides;
    }

    fn load(&self, tensor: &Tensor) -> Vec<f32> {
        let is_in_order =
            self.memory.is_none() && self.view == Layout::Contiguous.view(&self.shape);
        if is_in_order || tensor.data.is_empty() {
            return tensor.data.clone();
        }
        let memory = self.memory.as_ref().unwrap_or(&tensor.data);
        // A planted fault may read outside the buffer.
        let read = |address: usize| memory.get(address).copied().unwrap_or(f32::NAN);
        self.view
            .addresses(&self.shape)
            .into_iter()
            .map(read)
            .collect()
    }
}

pub struct Stored {
    pub x: Buffer,
    pub w: Buffer,
    pub dy: Buffer,
}

impl Stored {
    pub fn new(case: &Case, inputs: &Inputs) -> Self {
        let layout = case.layout;
        Self {
            x: Buffer::new(&inputs.x, layout.x),
            w: Buffer::new(&inputs.w, layout.w),
            dy: Buffer::new(&inputs.dy, layout.dy),
        }
    }

    pub fn load(&self, case: &Case, inputs: &Inputs) -> Operands {
        Operands {
            x: self.x.load(&inputs.x),
            w: self.w.load(&inputs.w),
            dy: self.dy.load(&inputs.dy),
            bias: inputs.bias.data.clone(),
            residual: inputs.residual.data.clone(),
            stages: Stages::new(case, inputs),
        }
    }
}

pub struct Output {
    pub shape: Vec<usize>,
    /// The result, which starts as NaN, between two margins.
    pub with_margins: Vec<f32>,
    pub name: &'static str,
    pub dtype: &'static str,
    pub refusal: Option<&'static str>,
}

impl Output {
    pub fn new(case: &Case) -> Self {
        let shape = case.result_shape();
        let mut output = Self {
            with_margins: vec![MARGIN_VALUE; shape.iter().product::<usize>() + 2 * MARGIN_ELEMENTS],
            shape,
            name: case.outputs()[0].name(),
            dtype: case.result_type(),
            refusal: None,
        };
        output.values().fill(f32::NAN);
        output
    }

    pub fn end(&self) -> usize {
        self.with_margins.len() - MARGIN_ELEMENTS
    }

    pub fn values(&mut self) -> &mut [f32] {
        let end = self.end();
        &mut self.with_margins[MARGIN_ELEMENTS..end]
    }

    pub fn into_reply(mut self) -> Result<Reply, Refusal> {
        if let Some(message) = self.refusal {
            return Err(Refusal::Error(message.into()));
        }
        let are_margins_intact = self.with_margins[..MARGIN_ELEMENTS]
            .iter()
            .chain(&self.with_margins[self.end()..])
            .all(|&value| value == MARGIN_VALUE);
        let damaged = if are_margins_intact {
            Vec::new()
        } else {
            vec!["the margin around the result".into()]
        };
        Ok(Reply {
            outputs: vec![Returned {
                name: self.name.into(),
                shape: self.shape.clone(),
                dtype: Some(self.dtype.into()),
            }],
            result: Tensor {
                data: self.values().to_vec(),
                shape: self.shape,
            },
            damaged,
            ..Reply::default()
        })
    }
}
