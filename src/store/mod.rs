//! A run's directory: `run.json`, the journal, and reading those back.

mod coverage;
mod directory;
mod filing;
mod journal;
mod ledger;
pub mod progress;
mod ranges;
mod record;
mod run_info;
mod written;

pub use coverage::Coverage;
pub use directory::{InFlight, RunDirectory};
pub use filing::{Tally, owner};
pub use journal::{Journal, each_failure};
pub use ledger::{FailedSeed, JournalEntry, Ledger, Source};
pub use progress::{Averages, LayerResult, Progress, Span, Step};
pub use ranges::Ranges;
pub use record::{Record, Wanted, load};
pub use run_info::{RunInfo, Tolerances};
pub use written::write_files;
