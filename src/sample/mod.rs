//! From a seed to its cases: the random sources and the spaces.

mod bounds;
pub mod classic;
mod dressing;
mod families;
mod features;
mod large;
pub mod models;
pub mod neighbour;
mod only;
pub mod random;
mod sampler;
mod selection;
pub mod sizes;
mod stages;
mod wide;

pub use only::Only;
pub use sampler::{Sampler, Trial};
pub use selection::{ModelOptions, Selection, Space};
