//! Tensors as the harness holds them: `f32` in logical order.

use super::Input;
use std::cell::RefCell;
use std::collections::BTreeMap;

/// A dense tensor in row-major order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tensor {
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The elements.
    pub data: Vec<f32>,
}

/// The operands of a case. Those that it does not use are empty.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Inputs {
    /// The input, for `fwd`, `bwd_weights` and `training`.
    pub x: Tensor,
    /// The weights, for `fwd`, `bwd_data` and `training`.
    pub w: Tensor,
    /// The gradient of the output, for every pass but `fwd`.
    pub dy: Tensor,
    /// One value per output channel, if the case has a bias.
    pub bias: Tensor,
    /// The tensor that the post-op `add` adds, shaped like the output.
    pub residual: Tensor,
    /// The scales `x_scale`, `w_scale` and `y_scale`, and the stages' constants: `pre0`, `post0`,
    /// `post1` and so on, by their positions in the case's lists.
    pub constants: BTreeMap<String, Tensor>,
}

impl Inputs {
    pub(crate) fn get(&self, input: Input) -> &Tensor {
        match input {
            Input::X => &self.x,
            Input::W => &self.w,
            Input::Dy => &self.dy,
            Input::Bias => &self.bias,
            Input::Residual => &self.residual,
        }
    }

    pub(crate) fn get_mut(&mut self, input: Input) -> &mut Tensor {
        match input {
            Input::X => &mut self.x,
            Input::W => &mut self.w,
            Input::Dy => &mut self.dy,
            Input::Bias => &mut self.bias,
            Input::Residual => &mut self.residual,
        }
    }

    /// Empty if there is none of that name.
    pub(crate) fn constant(&self, name: &str) -> &[f32] {
        self.constants.get(name).map_or(&[], |tensor| &tensor.data)
    }

    /// The operands in use, with their names in the protocol.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let operands = Input::ALL.map(|input| (input.name(), self.get(input)));
        let constants = self
            .constants
            .iter()
            .map(|(name, tensor)| (name.as_str(), tensor));
        operands
            .into_iter()
            .filter(|(_, tensor)| !tensor.shape.is_empty())
            .chain(constants)
    }

    pub(crate) fn insert(&mut self, name: &str, tensor: Tensor) {
        match Input::ALL.into_iter().find(|input| input.name() == name) {
            Some(input) => *self.get_mut(input) = tensor,
            None => {
                self.constants.insert(name.into(), tensor);
            }
        }
    }
}

/// The allocator already reuses smaller blocks. Larger ones would be faulted in afresh each time.
const POOLED_ELEMENTS: std::ops::RangeInclusive<usize> = (1 << 18)..=(1 << 26);
/// Three tensors for each of two cases in flight.
const POOL_SIZE: usize = 6;

thread_local! {
    static POOL: RefCell<Vec<Vec<f32>>> = const { RefCell::new(Vec::new()) };
}

/// A buffer of this length with arbitrary contents.
pub fn spare_buffer(length: usize) -> Vec<f32> {
    if !POOLED_ELEMENTS.contains(&length) {
        return vec![0.0; length];
    }
    let reused = POOL.with_borrow_mut(|pool| {
        let smallest_that_fits = (0..pool.len())
            .filter(|&index| pool[index].capacity() >= length)
            .min_by_key(|&index| pool[index].capacity())?;
        Some(pool.swap_remove(smallest_that_fits))
    });
    match reused {
        Some(mut buffer) => {
            buffer.resize(length, 0.0);
            buffer
        }
        None => vec![0.0; length],
    }
}

/// Keeps a large buffer for this thread's next `spare_buffer`.
pub fn recycle(buffer: Vec<f32>) {
    if POOLED_ELEMENTS.contains(&buffer.capacity()) {
        POOL.with_borrow_mut(|pool| {
            pool.push(buffer);
            pool.sort_by_key(|buffer| std::cmp::Reverse(buffer.capacity()));
            pool.truncate(POOL_SIZE);
        });
    }
}
