//! Small pieces that know nothing about convolutions.

pub mod ended;
pub mod error;
pub mod hash;
pub mod interrupt;
pub mod machine;
pub mod markup;
pub mod parallel;
pub mod secrets;
pub mod shell;
pub mod text;
