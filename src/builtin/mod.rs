//! The built-in implementation. It shares no arithmetic with the reference, so each checks the other.

mod execute;
pub mod faults;
mod geometry;
mod kernels;
pub mod layer;
mod memory;
mod pipeline;
mod placement;
mod plan;
mod reshaping;
mod stages;

pub use pipeline::{Builtin, supports};
