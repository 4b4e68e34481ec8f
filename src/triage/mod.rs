//! From a failure to a finding: confirm, shrink, explain, group, and write reproducers.

pub mod bisect;
mod catalog;
mod complexity;
mod confirm;
mod edits;
mod examine;
mod explain;
mod finding;
mod join;
mod learn;
mod ordinary;
mod probe;
pub mod reproduce;
mod rerun;
mod sameness;
mod shrink;
mod stage_edits;
#[cfg(test)]
pub mod tests;
mod trigger;
mod trigger_v1;

pub use catalog::Catalog;
pub use complexity::Complexity;
pub use confirm::confirm;
pub use examine::{Examination, Suspect, examine, investigate};
pub use finding::{Finding, free_id, id_on, is_valid_id};
pub use join::{Joined, Kinship};
pub use learn::{Effort, breaks_only, is_about_the_kind};
pub use ordinary::Ordinary;
pub use probe::{Experiment, Limits, Prober};
pub use rerun::{Rate, Reruns, rerun};
pub use sameness::{Forms, History};
pub use trigger::Trigger;
