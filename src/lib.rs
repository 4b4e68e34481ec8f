#![allow(dead_code)]
mod base; mod case; mod sample; mod oracle;
mod format;
mod target;
mod builtin;
