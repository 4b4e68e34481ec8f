//! The Python worker and the adapters that ship inside the binary.

use crate::base::error::{Error, Result, reject};
use crate::base::text;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub const DEFAULT_PYTHON: &str = "python3";

const WORKER: &str = include_str!("../../scripts/adapters/worker.py");
const ONNX_MODEL: &str = include_str!("../../scripts/adapters/onnx_model.py");
const ONNX_MODEL_IMPORT: &str = "from onnx_model import build_model\n";
/// An adapter's declarations follow this line, and a reproducer does without them.
const DECLARATIONS: &str = "# What convfuzz may ask for.";

pub struct Library {
    pub name: &'static str,
    /// The command that installs it.
    pub install: &'static str,
    source: &'static str,
}

pub const LIBRARIES: [Library; 5] = [
    Library {
        name: "torch",
        install: "pip install torch numpy",
        source: include_str!("../../scripts/adapters/torch_adapter.py"),
    },
    Library {
        name: "onnxruntime",
        install: "pip install onnx onnxruntime",
        source: include_str!("../../scripts/adapters/onnxruntime_adapter.py"),
    },
    Library {
        name: "jax",
        install: "pip install jax",
        source: include_str!("../../scripts/adapters/jax_adapter.py"),
    },
    Library {
        name: "openvino",
        install: "pip install onnx && pip install --no-deps openvino",
        source: include_str!("../../scripts/adapters/openvino_adapter.py"),
    },
    Library {
        name: "opencv",
        install: "pip install onnx opencv-python-headless",
        source: include_str!("../../scripts/adapters/opencv_adapter.py"),
    },
];

pub fn library(name: &str) -> Option<&'static Library> {
    LIBRARIES.iter().find(|library| library.name == name)
}

impl Library {
    /// The adapter as one file.
    fn source(&self) -> String {
        let without_docstring = ONNX_MODEL.splitn(3, "\"\"\"").last().unwrap_or(ONNX_MODEL);
        self.source.replace(ONNX_MODEL_IMPORT, without_docstring)
    }

    /// Only the code that calls the library.
    pub fn source_for_reproducer(&self) -> String {
        let source = self.source();
        let code = source.splitn(3, "\"\"\"").last().unwrap_or(&source);
        code.split(DECLARATIONS)
            .next()
            .unwrap_or(code)
            .trim()
            .to_owned()
    }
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
    let copy = write(
        scratch.join(format!("{name}_adapter.py")),
        &library.source(),
    )?;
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

pub fn command(python: &str, script: &Script, scratch: &Path) -> Result<Vec<OsString>> {
    let python = which::which(python).map_err(|_| {
        Error::Environment(format!(
            "cannot find the Python interpreter {python}; name one with --python"
        ))
    })?;
    let worker = write(scratch.join("convfuzz_worker.py"), WORKER)?;
    // Unbuffered, so that prints stay with their case, and leaving no bytecode beside users' files.
    Ok(vec![
        python.into(),
        "-uB".into(),
        worker.into(),
        script.copy.clone().into(),
        script.origin.clone().into(),
    ])
}
