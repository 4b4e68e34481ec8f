//! From a seed to its cases: the random sources and the spaces.

mod bounds;
pub mod classic;
mod dressing;
mod families;
mod features;
mod given;
mod large;
pub mod models;
pub mod neighbour;
mod only;
pub mod patterns;
pub mod random;
mod sampler;
mod selection;
pub mod shard;
pub mod sizes;
mod stages;
mod traits;
mod wide;

pub use given::GivenShape;
pub use only::Only;
pub use sampler::{Sampler, Trial};
pub use selection::{ModelOptions, Selection, Space};
