//! A seeded convolution fuzzer that turns each failure into a tiny case that reproduces.
//!
//! Most of convfuzz is its command line. This library is for kernels written in Rust: [`fuzz`]
//! tests one from `cargo test`, and [`serve`] makes one a worker for `convfuzz run --worker`.
//!
//! ```
//! use convfuzz::{Case, Inputs, Refusal, Supports, Tensor};
//!
//! fn conv1d(case: &Case, inputs: &Inputs, stride: usize) -> Result<Tensor, Refusal> {
//!     let (x, w, shape) = (&inputs.x, &inputs.w, case.y_shape());
//!     let (channels, field, taps) = (x.shape[1], x.shape[2], w.shape[2]);
//!     let mut data = Vec::new();
//!     for sample in x.data.chunks(channels * field) {
//!         for filter in w.data.chunks(channels * taps) {
//!             for out in 0..shape[2] {
//!                 let input = |index: usize| sample[index / taps * field + out * stride + index % taps];
//!                 data.push(filter.iter().enumerate().map(|(index, weight)| weight * input(index)).sum());
//!             }
//!         }
//!     }
//!     Ok(Tensor { shape, data })
//! }
//!
//! let supports: Supports =
//!     r#"{"ranks": [1], "passes": ["fwd"], "dtypes": ["f32"], "features": ["stride"]}"#.parse()?;
//! convfuzz::fuzz(&supports, 0..200, |case, inputs| conv1d(case, inputs, case.axes[0].stride as usize))?;
//!
//! // A kernel that forgets the stride is caught, and its failure is shrunk.
//! let report = convfuzz::fuzz(&supports, 0..200, |case, inputs| conv1d(case, inputs, 1)).unwrap_err();
//! assert!(report.to_string().contains("needs stride > 1"));
//! assert_eq!(report.case.unwrap().macs(), 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(missing_docs)]

// Each module uses only those above it.
mod base;

mod case;

mod sample;

mod format;

mod oracle;

mod target;

mod builtin;

mod model;

mod triage;

mod gate;

mod store;

mod campaign;

mod report;

mod cli;

mod api;

pub use api::{Report, fuzz, serve};
pub use case::{
    AutoPad, Axis, Case, Dtype, Inputs, Layout, Layouts, Op, Pass, Pool, PostOp, PreOp,
    Quantization, QuantizedResult, Supports, Tensor, View,
};
pub use target::Refusal;

/// The binary's `main`. No part of the stable API.
#[doc(hidden)]
pub use cli::main as command_line_main;

/// For this repository's benchmarks and fuzz targets. No part of the stable API.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
