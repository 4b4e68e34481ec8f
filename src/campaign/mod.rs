//! Many trials on many threads, with a journal. It emits events and prints nothing.

mod activity;
mod coverage;
mod directory;
mod job;
mod journal;
mod ledger;
mod merge;
pub mod prediction;
mod progress;
mod ranges;
mod recorder;
mod run_info;
mod runner;
mod schedule;
mod settle;
mod setup;
mod shard;
mod shared;
mod steering;
mod stopwatch;
mod summary;
mod triage_queue;
mod untested;

pub use activity::{Activity, Task};
pub use coverage::Coverage;
pub use directory::{RunDirectory, write_atomically, write_files};
pub use journal::each_failure;
pub use ledger::Ledger;
pub use merge::{Record, Wanted, load};
pub use progress::{Averages, Span, Step};
pub use recorder::Event;
pub use run_info::{RunInfo, Tolerances};
pub use setup::{Campaign, Options, Pacing};
pub use shard::{Shard, Share};
pub use summary::{FindingSummary, KnownSummary, Summary};
