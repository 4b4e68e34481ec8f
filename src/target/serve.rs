//! The worker's side of the protocol, for implementations written in Rust.

use super::protocol::{self, Hello, Placement, Request, Response, Status, VALUE_BYTES};
use crate::case::{Case, Inputs, Supports, Tensor};
use crate::oracle::Reply;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

const REQUESTS: RawFd = 3;
const REPLIES: RawFd = 4;

/// Why a kernel gave no result. Any error type converts to it with `?`.
#[derive(Debug)]
#[non_exhaustive]
pub enum Refusal {
    /// The implementation documents that it cannot do this. Counted, and not a failure.
    Unsupported(String),
    /// It refused a valid case. A finding.
    Error(String),
}

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Error(error.to_string())
    }
}

pub type Kernel<'a> = dyn FnMut(&Case, &Inputs) -> Result<Reply, Refusal> + 'a;

/// Turns a panic into an error, since it is how Rust libraries refuse.
pub fn call_catching_panics(
    kernel: &mut Kernel,
    case: &Case,
    inputs: &Inputs,
) -> Result<Reply, Refusal> {
    catch_unwind(AssertUnwindSafe(|| kernel(case, inputs))).unwrap_or_else(|panic| {
        let message = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(Refusal::Error(format!(
            "panicked: {}",
            message.unwrap_or("with no message")
        )))
    })
}

pub fn options_from_environment() -> BTreeMap<String, String> {
    std::env::var("CONVFUZZ_OPTIONS")
        .ok()
        .and_then(|json| serde_json::from_str(&json).ok())
        .unwrap_or_default()
}

fn inherited(descriptor: RawFd) -> io::Result<File> {
    if !std::path::Path::new(&format!("/dev/fd/{descriptor}")).exists() {
        return Err(io::Error::other(
            "this program is a worker; start it with `convfuzz run --worker`",
        ));
    }
    // SAFETY: the descriptor is open, and is borrowed only for as long as it takes to duplicate it.
    Ok(unsafe { BorrowedFd::borrow_raw(descriptor) }
        .try_clone_to_owned()?
        .into())
}

fn send(replies: &mut File, message: &impl serde::Serialize, payload: &[f32]) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(256 + VALUE_BYTES * payload.len());
    protocol::write_line(message, &mut bytes);
    bytes.extend_from_slice(bytemuck::cast_slice(payload));
    replies.write_all(&bytes)
}

pub fn refuse_to_start(cause: String) -> io::Result<()> {
    send(
        &mut inherited(REPLIES)?,
        &Hello {
            protocol: protocol::VERSION,
            error: Some(cause),
            ..Hello::default()
        },
        &[],
    )
}

/// From the shared file if there is one, else from the payload that follows the request's line.
fn read_inputs(
    tensors: &[Placement],
    shared: Option<&File>,
    requests: &mut impl Read,
) -> io::Result<Inputs> {
    let mut inputs = Inputs::default();
    for place in tensors {
        let mut data = vec![0.0_f32; place.bytes() / VALUE_BYTES];
        let bytes = bytemuck::cast_slice_mut(&mut data);
        match shared {
            Some(file) => file.read_exact_at(bytes, place.offset as u64)?,
            None => requests.read_exact(bytes)?,
        }
        let shape = place.shape.clone();
        inputs.insert(&place.name, Tensor { shape, data });
    }
    Ok(inputs)
}

/// The tensor's shape, or only its length if its data does not fit that shape.
fn true_shape(tensor: &Tensor) -> Vec<usize> {
    if tensor.data.len() == tensor.shape.iter().product::<usize>() {
        tensor.shape.clone()
    } else {
        vec![tensor.data.len()]
    }
}

pub fn serve(
    name: &str,
    version: &str,
    supports: &Supports,
    kernel: &mut Kernel,
) -> io::Result<()> {
    // Checked first: the duplicate of 3 would otherwise take the number 4.
    let mut replies = inherited(REPLIES)?;
    let mut requests = BufReader::with_capacity(64 << 10, inherited(REQUESTS)?);
    let hello = Hello {
        protocol: protocol::VERSION,
        name: name.into(),
        version: version.into(),
        supports: serde_json::to_value(supports)?,
        shared_memory: true,
        ..Hello::default()
    };
    send(&mut replies, &hello, &[])?;
    let mut line = String::new();
    while requests.read_line(&mut line)? > 0 {
        let request: Request<Value> = serde_json::from_str(&std::mem::take(&mut line))?;
        let shared = match &request.shared {
            Some(path) => Some(File::options().read(true).write(true).open(path)?),
            None => None,
        };
        let inputs = read_inputs(&request.tensors, shared.as_ref(), &mut requests)?;
        let started = Instant::now();
        let reply = match Case::from_known_keys(request.case) {
            Ok(case) => call_catching_panics(kernel, &case, &inputs),
            Err(cause) => Err(Refusal::Unsupported(format!(
                "the worker cannot read the case: {cause}"
            ))),
        };
        let mut response = Response {
            id: request.id,
            seconds: Some(started.elapsed().as_secs_f64()),
            ..Response::default()
        };
        let mut payload = Vec::new();
        match reply {
            Err(Refusal::Unsupported(message)) => {
                response.status = Status::Unsupported;
                response.message = message;
            }
            Err(Refusal::Error(message)) => {
                response.status = Status::Error;
                response.message = message;
            }
            Ok(reply) => {
                response.outputs = reply.outputs;
                response.damaged = reply.damaged;
                response.shape = true_shape(&reply.result);
                // A result of the wrong shape is reported by its shape alone.
                if response.shape == request.result.shape {
                    let values = reply.result.data;
                    if let Some(file) = &shared {
                        file.write_all_at(
                            bytemuck::cast_slice(&values),
                            request.result.offset as u64,
                        )?;
                    } else {
                        response.bytes = VALUE_BYTES * values.len();
                        payload = values;
                    }
                }
            }
        }
        io::stdout().flush()?;
        send(&mut replies, &response, &payload)?;
    }
    Ok(())
}
