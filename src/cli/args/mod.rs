//! The flags that several commands share, and their way to validated options.

mod script;
mod selection;
mod target;
mod tolerances;
pub mod values;

pub use script::{BinaryArgs, DrawArgs};
pub use selection::{SelectionArgs, sampler};
pub use target::{Python, TargetArgs, target_options, warn_of_empty_fault};
pub use tolerances::ToleranceArgs;
