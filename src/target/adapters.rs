//! The Python worker and the adapters that ship inside the binary.

use crate::base::error::{Error, Result, reject};
use crate::base::{shell, text};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub const DEFAULT_PYTHON: &str = "python3";

/// The path and the text of each file in `python/convfuzz`.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python_files.rs"));
/// Python runs a directory by this file, and imports from that directory first.
const MAIN: &str = "from convfuzz.worker.main import main\n\nmain()\n";

/// What to do with an adapter.
#[derive(Debug, Clone, Copy)]
pub enum Entry {
    Serve,
    /// Write a finding's `repro.py`, in a directory that is given as one more argument.
    Repro,
    /// Run a whole model, by a job in a directory that is given likewise.
    Model,
}

/// Whose words for a convolution a report uses.
#[derive(Debug, Clone, Copy)]
pub enum Terms {
    Plain,
    Torch,
    Onnx,
    Jax,
}

/// A file `adapters/NAME_adapter.py` with a line `# package: …`.
pub struct Library {
    pub name: &'static str,
    /// The PyPI project under test, with any extras.
    pub package: &'static str,
    /// Whether to leave out the package's own dependencies.
    pub is_bare: bool,
    /// The other packages that the adapter imports.
    pub needs: Vec<&'static str>,
    pub terms: Terms,
    aliases: Vec<&'static str>,
}

impl Library {
    fn read(&(file, source): &(&'static str, &'static str)) -> Option<Self> {
        let words = |key: &str| -> Vec<&'static str> {
            let mut values = source
                .lines()
                .filter_map(|line| line.strip_prefix("# ")?.strip_prefix(key));
            values.next().unwrap_or("").split_whitespace().collect()
        };
        let package = words("package:");
        Some(Self {
            name: file
                .strip_prefix("adapters/")?
                .strip_suffix("_adapter.py")?,
            package: package.first()?,
            is_bare: package.contains(&"--no-deps"),
            needs: words("needs:"),
            terms: match words("terms:")[..] {
                ["torch"] => Terms::Torch,
                ["onnx"] => Terms::Onnx,
                ["jax"] => Terms::Jax,
                _ => Terms::Plain,
            },
            aliases: words("aliases:"),
        })
    }

    /// The arguments of each `pip install` that it takes. `package` may pin a version.
    pub fn pip_arguments<'a>(&self, package: &'a str) -> Vec<Vec<&'a str>> {
        if self.is_bare {
            vec![self.needs.clone(), vec!["--no-deps", package]]
        } else {
            vec![[&[package], &self.needs[..]].concat()]
        }
    }

    pub fn install_command(&self) -> String {
        let commands: Vec<String> = self
            .pip_arguments(self.package)
            .iter()
            .map(|arguments| format!("pip install {}", shell::join(arguments)))
            .collect();
        commands.join(" && ")
    }
}

pub static LIBRARIES: LazyLock<Vec<Library>> =
    LazyLock::new(|| FILES.iter().filter_map(Library::read).collect());

/// By its name or an alias.
pub fn library(name: &str) -> Option<&'static Library> {
    LIBRARIES
        .iter()
        .find(|library| library.name == name || library.aliases.contains(&name))
}

/// A UTF-8 copy of an adapter, and the path that it should believe it has.
pub struct Script {
    copy: PathBuf,
    origin: PathBuf,
}

fn write(path: PathBuf, source: &str) -> Result<PathBuf> {
    std::fs::create_dir_all(path.parent().unwrap_or(&path))
        .and_then(|()| std::fs::write(&path, source))
        .map_err(|cause| Error::writing(&path, cause))?;
    Ok(path)
}

/// An adapter of the package, where `command` will put it.
pub fn shipped(name: &str, scratch: &Path) -> Result<Script> {
    let file = format!("adapters/{name}_adapter.py");
    if !FILES.iter().any(|(path, _)| *path == file) {
        reject!("this convfuzz has no adapter for {name}");
    }
    let copy = scratch.join("convfuzz").join(file);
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
    for (path, source) in FILES {
        write(scratch.join("convfuzz").join(path), source)?;
    }
    write(scratch.join("__main__.py"), MAIN)?;
    let entry = match entry {
        Entry::Serve => "serve",
        Entry::Repro => "repro",
        Entry::Model => "model",
    };
    // Unbuffered, so that prints stay with their case, and leaving no bytecode beside users' files.
    Ok(vec![
        python.into(),
        "-uB".into(),
        scratch.into(),
        entry.into(),
        script.copy.clone().into(),
        script.origin.clone().into(),
    ])
}
