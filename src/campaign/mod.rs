//! Many trials on many threads. It emits events and prints nothing.

mod activity;
mod job;
pub mod prediction;
mod recorder;
mod runner;
mod schedule;
mod setup;
mod shared;
mod steering;
mod stopwatch;
mod triage_queue;
mod turns;

pub use activity::{Activity, Task};
pub use recorder::Event;
pub use setup::{Campaign, Options, Pacing};
