//! Operands in the layouts that the case asks for, and a result buffer with guards.

use crate::case::{Case, Inputs, Layout, Tensor};
use crate::target::{Refusal, Reply};

const GUARD_ELEMENTS: usize = 16;
const GUARD: f32 = -12345.678;
const STRIDED_OFFSET: usize = 3;

/// How to find a tensor's elements in its buffer.
#[derive(Clone)]
pub struct View {
    pub shape: Vec<usize>,
    pub offset: usize,
    pub strides: Vec<usize>,
}

impl View {
    pub fn new(shape: &[usize], layout: Layout) -> Self {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        if layout == Layout::ChannelsLast && !shape.is_empty() {
            order[1..].rotate_left(1);
        }
        let (offset, mut stride) = if layout == Layout::Strided {
            (STRIDED_OFFSET, 2)
        } else {
            (0, 1)
        };
        let mut strides = vec![0; shape.len()];
        for &axis in order.iter().rev() {
            (strides[axis], stride) = (stride, stride * shape[axis]);
        }
        Self {
            shape: shape.to_vec(),
            offset,
            strides,
        }
    }

    /// Each element's address, in logical order.
    fn addresses(&self) -> Vec<usize> {
        let expand = |addresses: Vec<usize>, (&size, &stride): (&usize, &usize)| {
            addresses
                .into_iter()
                .flat_map(|address| (0..size).map(move |index| address + index * stride))
                .collect()
        };
        self.shape
            .iter()
            .zip(&self.strides)
            .fold(vec![self.offset], expand)
    }
}

pub struct Buffer {
    pub view: View,
    /// Absent for a contiguous operand, which is used in place.
    memory: Option<Vec<f32>>,
}

impl Buffer {
    fn new(tensor: &Tensor, layout: Layout) -> Self {
        let view = View::new(&tensor.shape, layout);
        let memory = (layout != Layout::Contiguous && !tensor.data.is_empty()).then(|| {
            let mut memory = vec![f32::NAN; STRIDED_OFFSET + 2 * tensor.data.len()];
            view.addresses()
                .into_iter()
                .zip(&tensor.data)
                .for_each(|(address, &value)| memory[address] = value);
            memory
        });
        Self { view, memory }
    }

    fn load(&self, tensor: &Tensor) -> Vec<f32> {
        let is_in_order = self.view.offset == 0
            && self.view.strides == View::new(&tensor.shape, Layout::Contiguous).strides;
        match &self.memory {
            None if is_in_order => tensor.data.clone(),
            memory => self
                .view
                .addresses()
                .into_iter()
                .map(|address| memory.as_ref().unwrap_or(&tensor.data)[address])
                .collect(),
        }
    }
}

pub struct Stored {
    pub x: Buffer,
    pub w: Buffer,
    pub dy: Buffer,
}

/// The operands as the kernels read them, in logical order.
pub struct Operands {
    pub x: Vec<f32>,
    pub w: Vec<f32>,
    pub dy: Vec<f32>,
    pub bias: Vec<f32>,
    pub residual: Vec<f32>,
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

    pub fn load(&self, inputs: &Inputs) -> Operands {
        Operands {
            x: self.x.load(&inputs.x),
            w: self.w.load(&inputs.w),
            dy: self.dy.load(&inputs.dy),
            bias: inputs.bias.data.clone(),
            residual: inputs.residual.data.clone(),
        }
    }
}

pub struct Output {
    pub shape: Vec<usize>,
    /// The result, which starts as NaN, between two guards.
    pub guarded: Vec<f32>,
    pub refusal: Option<&'static str>,
}

impl Output {
    pub fn new(case: &Case) -> Self {
        let shape = case.result_shape();
        let mut output = Self {
            guarded: vec![GUARD; shape.iter().product::<usize>() + 2 * GUARD_ELEMENTS],
            shape,
            refusal: None,
        };
        output.values().fill(f32::NAN);
        output
    }

    pub fn end(&self) -> usize {
        self.guarded.len() - GUARD_ELEMENTS
    }

    pub fn values(&mut self) -> &mut [f32] {
        let end = self.end();
        &mut self.guarded[GUARD_ELEMENTS..end]
    }

    pub fn into_reply(mut self) -> Result<Reply, Refusal> {
        if let Some(message) = self.refusal {
            return Err(Refusal::Error(message.into()));
        }
        let are_guards_intact = self.guarded[..GUARD_ELEMENTS]
            .iter()
            .chain(&self.guarded[self.end()..])
            .all(|&value| value == GUARD);
        let damaged = if are_guards_intact {
            Vec::new()
        } else {
            vec!["the guard around the result".into()]
        };
        Ok(Reply {
            result: Tensor {
                data: self.values().to_vec(),
                shape: self.shape,
            },
            damaged,
        })
    }
}
