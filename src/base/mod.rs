//! Small pieces that know nothing about convolutions.

pub mod error;
pub mod hash;
pub mod interrupt;
pub mod shell;
pub mod text;
