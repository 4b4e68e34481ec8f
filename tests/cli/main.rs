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
mod import;
mod input;
mod layer;
mod misbehaving;
mod models;
mod other_tools;
mod pacing;
mod reports;
mod resume;
mod script;
mod shards;
mod stages;
mod stored;
mod triage;
mod variants;
