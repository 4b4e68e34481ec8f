//! The binary, end to end. These tests need only Rust and a POSIX shell.
//!
//! Those marked slow run with `cargo test -- --ignored`, as CI does.

#[path = "../common/mod.rs"]
mod common;

mod campaigns;
mod data;
mod docs;
mod expectations;
mod gate;
mod generate;
mod green;
mod import;
mod input;
mod layer;
mod listed;
mod misbehaving;
mod models;
mod other_tools;
mod pacing;
mod reports;
mod resume;
mod script;
mod secrets;
mod shards;
mod stages;
mod stored;
mod triage;
mod trust;
mod variants;
