//! The Python worker and the adapters that ship inside the binary.

use crate::base::error::{Error, Result, reject};
use crate::base::text;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub const DEFAULT_PYTHON: &str = "python3";

macro_rules! embedded {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../scripts/adapters/", $name)),
        )
    };
}

/// Every adapter can import these.
const MODULES: &[(&str, &str)] = &[
    embedded!("convfuzz_worker.py"),
    embedded!("convfuzz_repro.py"),
    embedded!("convfuzz_program.py"),
    embedded!("convfuzz_onnx.py"),
    embedded!("convfuzz_layouts.py"),
    embedded!("convfuzz_torch.py"),
    embedded!("convfuzz_torch_quantized.py"),
    embedded!("convfuzz_locate.py"),
    embedded!("convfuzz_signature.py"),
    embedded!("convfuzz_kernel.py"),
    embedded!("convfuzz_probe.py"),
    embedded!("convfuzz_plan.py"),
    embedded!("convfuzz_restart.py"),
];
const KERNEL_ADAPTER: (&str, &str) = embedded!("kernel_adapter.py");

/// What to do with an adapter.
#[derive(Debug, Clone, Copy)]
pub enum Entry {
    Serve,
    /// Write a finding's `repro.py`, in a directory that is given as one more argument.
    Repro,
}

/// Whose words for a convolution a report uses.
#[derive(Debug, Clone, Copy)]
pub enum Terms {
    Plain,
    Torch,
    Onnx,
    Jax,
}

pub struct Library {
    pub name: &'static str,
    /// The command that installs it.
    pub install: &'static str,
    pub terms: Terms,
    source: &'static str,
}

pub const LIBRARIES: [Library; 5] = [
    Library {
        name: "torch",
        install: "pip install torch numpy",
        terms: Terms::Torch,
        source: include_str!("../../scripts/adapters/torch_adapter.py"),
    },
    Library {
        name: "onnxruntime",
        install: "pip install onnx onnxruntime",
        terms: Terms::Onnx,
        source: include_str!("../../scripts/adapters/onnxruntime_adapter.py"),
    },
    Library {
        name: "jax",
        install: "pip install jax",
        terms: Terms::Jax,
        source: include_str!("../../scripts/adapters/jax_adapter.py"),
    },
    Library {
        name: "openvino",
        install: "pip install onnx && pip install --no-deps openvino",
        terms: Terms::Onnx,
        source: include_str!("../../scripts/adapters/openvino_adapter.py"),
    },
    Library {
        name: "opencv",
        install: "pip install onnx opencv-python-headless",
        terms: Terms::Onnx,
        source: include_str!("../../scripts/adapters/opencv_adapter.py"),
    },
];

pub fn library(name: &str) -> Option<&'static Library> {
    LIBRARIES.iter().find(|library| library.name == name)
}

/// A UTF-8 copy of an adapter, and the path that it should believe it has.
pub struct Script {
    copy: PathBuf,
    origin: PathBuf,
}

fn write(path: PathBuf, source: &str) -> Result<PathBuf> {
    std::fs::write(&path, source).map_err(|cause| Error::writing(&path, cause))?;
    Ok(path)
}

pub fn unpack(name: &str, scratch: &Path) -> Result<Script> {
    let Some(library) = library(name) else {
        reject!("this convfuzz has no target {name:?}")
    };
    shipped(&format!("{name}_adapter.py"), library.source, scratch)
}

/// The adapter for a user's function or module class.
pub fn unpack_for_kernel(scratch: &Path) -> Result<Script> {
    let (name, source) = KERNEL_ADAPTER;
    shipped(name, source, scratch)
}

fn shipped(name: &str, source: &str, scratch: &Path) -> Result<Script> {
    let copy = write(scratch.join(name), source)?;
    Ok(Script {
        origin: copy.clone(),
        copy,
    })
}

pub fn transcode(path: &Path, scratch: &Path) -> Result<Script> {
    // Python itself reads other encodings if the file declares one.
    let copy = match text::read_document(path) {
        Ok(source) => write(scratch.join("adapter.py"), &source)?,
        Err(_) if path.is_file() => path.to_owned(),
        Err(error) => return Err(error),
    };
    Ok(Script {
        copy,
        origin: path.to_owned(),
    })
}

pub fn command(
    entry: Entry,
    python: &str,
    script: &Script,
    scratch: &Path,
) -> Result<Vec<OsString>> {
    let python = which::which(python).map_err(|_| {
        Error::Environment(format!(
            "cannot find the Python interpreter {python}; name one with --python"
        ))
    })?;
    for (name, source) in MODULES {
        write(scratch.join(name), source)?;
    }
    let main = match entry {
        Entry::Serve => "convfuzz_worker.py",
        Entry::Repro => "convfuzz_repro.py",
    };
    // Unbuffered, so that prints stay with their case, and leaving no bytecode beside users' files.
    Ok(vec![
        python.into(),
        "-uB".into(),
        scratch.join(main).into(),
        script.copy.clone().into(),
        script.origin.clone().into(),
    ])
}
