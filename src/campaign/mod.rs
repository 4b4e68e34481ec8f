//! Many trials on many threads, with a journal. It emits events and prints nothing.

mod coverage;
mod directory;
mod job;
mod journal;
mod ledger;
mod merge;
pub mod plan;
mod progress;
mod ranges;
mod run_info;
mod runner;
mod shard;
mod stopwatch;
mod summary;
mod triage_desk;

pub use coverage::Coverage;
pub use directory::{RunDirectory, write_atomically, write_files};
pub use ledger::Ledger;
pub use merge::{Record, load};
pub use progress::{Averages, Span, Step};
pub use run_info::RunInfo;
pub use runner::{Campaign, Event};
pub use shard::{Shard, Share};
pub use summary::{Entry, Summary};
