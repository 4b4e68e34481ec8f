//! From a failure to a finding: confirm, shrink, explain, group, and write reproducers.

pub mod bisect;
pub mod border;
mod catalog;
mod complexity;
pub mod confirm;
mod edits;
mod examine;
mod explain;
mod finding;
mod history;
pub mod learn;
pub mod legacy;
mod probe;
pub mod reproduce;
pub mod shrink;
mod stage_edits;
mod stray;
#[cfg(test)]
pub mod tests;
mod trigger;

pub use catalog::Catalog;
pub use complexity::Complexity;
pub use examine::{Examination, Suspect, examine, examine_as_new};
pub use finding::{Finding, Rate, free_id, is_valid_id};
pub use history::History;
pub use probe::{Experiment, Limits, Prober};
pub use trigger::{Claim, Trigger};
