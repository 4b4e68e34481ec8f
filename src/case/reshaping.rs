//! The post-ops that change the result's shape: pooling, and a second convolution.

use super::stages::Action;
use super::{Case, PostOp};
use serde::{Deserialize, Serialize};

/// Far beyond any model's, and low enough that no size can overflow.
const MAX_SIZE: i64 = 4096;

/// The windows of `max_pool` and `average_pool`, which are alike along every axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Pool {
    /// The length of a window.
    pub kernel: i64,
    /// The distance between two.
    pub stride: i64,
    /// At each end. It takes no part in a maximum or a mean.
    pub pad: i64,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            kernel: 2,
            stride: 2,
            pad: 0,
        }
    }
}

impl Pool {
    /// Each number, with its plainest value.
    pub(crate) fn sizes_mut(&mut self) -> [(&mut i64, i64); 3] {
        [
            (&mut self.pad, 0),
            (&mut self.stride, 1),
            (&mut self.kernel, 1),
        ]
    }

    fn output(self, size: usize) -> usize {
        ((size as i64 + 2 * self.pad - self.kernel) / self.stride + 1) as usize
    }
}

impl Case {
    /// The shape of the value that the post-op at this position reads.
    pub(crate) fn shape_before(&self, position: usize) -> Vec<usize> {
        let mut shape = self.y_shape();
        let pool = self.pool.unwrap_or_default();
        for post_op in &self.post_ops[..position] {
            match post_op.action() {
                Action::Pointwise => shape[1] = self.pointwise_channels.unwrap_or(1) as usize,
                Action::GlobalAveragePool => shape[2..].fill(1),
                Action::MaxPool | Action::AveragePool => {
                    for size in &mut shape[2..] {
                        *size = pool.output(*size);
                    }
                }
                _ => {}
            }
        }
        shape
    }

    fn shortest_output(&self) -> i64 {
        let outputs = self.axes.iter().map(|axis| axis.output(self.op));
        outputs.min().unwrap_or(1)
    }

    /// Gives each of these post-ops its attributes, and drops those that none reads.
    pub(super) fn match_attributes(&mut self) {
        let has_window = self.has_action(Action::has_window);
        self.pool = has_window.then(|| self.pool.unwrap_or_default());
        let has_pointwise = self.post_ops.contains(&PostOp::Pointwise);
        self.pointwise_channels = has_pointwise.then(|| self.pointwise_channels.unwrap_or(1));
    }

    /// Shortens the windows until they fit.
    pub(super) fn repair_pool(&mut self) {
        let shortest = self.shortest_output();
        if let Some(pool) = &mut self.pool {
            pool.kernel = pool.kernel.min(shortest + 2 * pool.pad);
            pool.pad = pool.pad.min(pool.kernel / 2);
        }
    }

    pub(super) fn check_reshaping(&self) -> Result<(), String> {
        let actions = || self.post_ops.iter().map(|post_op| post_op.action());
        let count = |holds: fn(Action) -> bool| actions().filter(|&it| holds(it)).count();
        let pointwise = count(|action| action == Action::Pointwise);
        if count(Action::is_pooling) > 1 || pointwise > 1 {
            return Err("post_ops has more than one pooling, or more than one pointwise".into());
        }
        let mut reshaped = actions().skip_while(|action| !action.reshapes());
        let has_branch = actions().any(|action| action == Action::Branch);
        if reshaped.any(|action| has_branch || action.needs_shape_of_y()) {
            return Err(
                "pooling and pointwise must follow every whole tensor, and take no second reader"
                    .into(),
            );
        }
        if let Some(channels) = self.pointwise_channels
            && (pointwise == 0 || !(1..=MAX_SIZE).contains(&channels))
        {
            return Err(format!(
                "pointwise_channels needs the post-op pointwise, and must be from 1 to {MAX_SIZE}"
            ));
        }
        self.check_pool()
    }

    fn check_pool(&self) -> Result<(), String> {
        if !self.has_action(Action::has_window) {
            return match self.pool {
                Some(_) => Err("pool needs the post-op max_pool or average_pool".into()),
                None => Ok(()),
            };
        }
        let Pool {
            kernel,
            stride,
            pad,
        } = self.pool.unwrap_or_default();
        if !(1..=MAX_SIZE).contains(&kernel) || !(1..=MAX_SIZE).contains(&stride) {
            return Err(format!(
                "pool: kernel and stride must be from 1 to {MAX_SIZE}"
            ));
        }
        if !(0..=kernel / 2).contains(&pad) {
            return Err("pool: pad must be from 0 to half the kernel".into());
        }
        if kernel > self.shortest_output() + 2 * pad {
            return Err("pool: the kernel is larger than the convolution's padded output".into());
        }
        Ok(())
    }
}
