//! The messages between the harness and a worker. `docs/protocol.md` is their specification.

use super::{Absence, Variant};
use crate::base::secrets;
use crate::case::{Case, EveryKey, Extra, Inputs, Supports};
use crate::oracle::{Compared, Returned};
use serde::{Deserialize, Deserializer, Serialize};
use std::path::PathBuf;

#[cfg(target_endian = "big")]
compile_error!("tensors are copied to and from the protocol's little-endian f32 as they are");

pub const VERSION: u32 = 1;
/// Tensors travel as f32, whatever the case's type.
pub const VALUE_BYTES: usize = size_of::<f32>();
/// Suits every vector instruction set.
const SHARED_ALIGNMENT: usize = 64;

/// Who a target says it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub version: String,
    /// What the target decided to have tested, for the user to read.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// Its `excludes` end with the conditions of `absent`.
    pub supports: Supports,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent: Vec<Absence>,
    /// Where it computes, unless that is the CPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// Whether a new shape costs a compile, after which other data on it is cheap.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compiles: bool,
    /// Those that it declares, less any that the user's settings rule out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<Variant>,
    /// For a module with a reference: the given convolution, then nearby ones. Only the sampler reads them.
    #[serde(skip)]
    pub layers: Vec<Case>,
}

impl Identity {
    /// Without the directory that one machine has it in.
    pub fn short_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    pub fn new(name: &str, version: &str, supports: Supports) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            description: String::new(),
            supports,
            absent: Vec::new(),
            device: None,
            compiles: false,
            variants: Vec::new(),
            layers: Vec::new(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hello {
    pub protocol: u32,
    pub name: String,
    pub version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// Parsed separately, to explain a mistake in it.
    pub supports: serde_json::Value,
    pub shared_memory: bool,
    pub pipeline: bool,
    /// In place of the rest: this process only forks, and each fork greets.
    pub template: bool,
    /// Of a template: it has read no option yet, and its forks may run side by side.
    pub shared: bool,
    /// The most requests that it can run as one.
    pub together: usize,
    pub compiles: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<String>,
    /// Whether its errors can say `absent`.
    pub tells_absence: bool,
    /// What it is made of, beyond its program and libraries.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Case>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Placement {
    pub name: String,
    pub shape: Vec<usize>,
    /// In bytes, within the payload or the shared file.
    pub offset: usize,
}

impl Placement {
    pub fn bytes(&self) -> usize {
        VALUE_BYTES * self.shape.iter().product::<usize>()
    }
}

/// In a request, an extra that is wanted. In a reply, one that was computed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExtraShape {
    pub name: Extra,
    pub shape: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Request<C> {
    pub id: u64,
    pub case: C,
    pub tensors: Vec<Placement>,
    pub result: Placement,
    /// The parts of `result`, where the pass has several outputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Placement>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extras: Vec<ExtraShape>,
    pub shared: Option<String>,
    /// The size of the payload that follows the line.
    pub bytes: usize,
    /// The number of requests, from this one on, to run as one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub together: Option<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    Unsupported,
    Error,
    /// A process that the worker gave the request to died.
    Crashed,
    /// The worker's own code failed, and not the implementation.
    Broken,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Response {
    pub id: u64,
    pub status: Status,
    #[serde(default)]
    pub shape: Vec<usize>,
    #[serde(default)]
    pub bytes: usize,
    #[serde(default)]
    pub seconds: Option<f64>,
    #[serde(default, deserialize_with = "without_secrets")]
    pub message: String,
    #[serde(default)]
    pub damaged: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Returned>,
    /// The values of each that has the wanted shape follow the payload.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extras: Vec<ExtraShape>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub computed_in: Option<String>,
    /// With an error: it says that this build has no such kernel.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub absent: bool,
    /// With a crash: the exit status, or minus the signal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<i16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compared: Option<Compared>,
}

fn without_secrets<'de, D: Deserializer<'de>>(text: D) -> Result<String, D::Error> {
    Ok(secrets::mask(&String::deserialize(text)?))
}

impl<'a> Request<EveryKey<'a>> {
    pub fn new(id: u64, case: &'a Case, inputs: &Inputs, shared: Option<String>) -> Self {
        let alignment = if shared.is_some() {
            SHARED_ALIGNMENT
        } else {
            VALUE_BYTES
        };
        let mut end = 0;
        let mut place = |name: &str, shape: Vec<usize>| {
            let placement = Placement {
                name: name.into(),
                shape,
                offset: end,
            };
            end = (end + placement.bytes()).next_multiple_of(alignment);
            placement
        };
        let tensors = inputs
            .named()
            .map(|(name, tensor)| place(name, tensor.shape.clone()))
            .collect();
        let result = place("result", case.result_shape());
        Self {
            id,
            case: EveryKey(case),
            tensors,
            bytes: if shared.is_some() { 0 } else { result.offset },
            outputs: parts_of(case, &result),
            extras: Vec::new(),
            result,
            shared,
            together: None,
        }
    }

    /// Appends the line, and the payload unless it is shared.
    pub fn write(&self, inputs: &Inputs, bytes: &mut Vec<u8>) {
        write_line(self, bytes);
        if self.shared.is_some() {
            return;
        }
        for (_, tensor) in inputs.named() {
            bytes.extend_from_slice(bytemuck::cast_slice(&tensor.data));
        }
    }
}

fn parts_of(case: &Case, result: &Placement) -> Vec<Placement> {
    let mut parts = Vec::new();
    if case.outputs().len() == 1 {
        return parts;
    }
    let mut offset = result.offset;
    for &output in case.outputs() {
        let part = Placement {
            name: output.name().into(),
            shape: case.output_shape(output),
            offset,
        };
        offset += part.bytes();
        parts.push(part);
    }
    parts
}

pub fn write_line(message: &impl Serialize, bytes: &mut Vec<u8>) {
    serde_json::to_writer(&mut *bytes, message).expect("a message is JSON");
    bytes.push(b'\n');
}

/// A whole request with its tensors inline.
pub fn encode_request(id: u64, case: &Case, inputs: &Inputs) -> Vec<u8> {
    let mut bytes = Vec::new();
    Request::new(id, case, inputs, None).write(inputs, &mut bytes);
    bytes
}
