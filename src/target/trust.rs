//! The commands that this user has named, with their secrets. Only those start from a stored run unasked.
//!
//! Each has a private directory, named by its digest. Nothing in a run's own directory could vouch for it.

use super::{Program, TargetSpec, Variation};
use crate::base::error::{Error, Result};
use crate::base::{hash, secrets, text};
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

const SECRETS_PREFIX: &str = "secrets-";

/// Everything in a spec that can decide what is executed.
fn directory_of(spec: &TargetSpec) -> Option<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = given.filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    let command = serde_json::json!([
        spec.program,
        spec.options,
        spec.environment,
        spec.variations
    ]);
    let digest = hash::sha256(command.to_string().as_bytes()).ok()?;
    Some(state.join("convfuzz/commands").join(digest))
}

/// The file that says that the command was named in the current directory.
fn mark_of_here(directory: &Path) -> io::Result<PathBuf> {
    let here = std::env::current_dir()?;
    let digest = hash::sha256(here.as_os_str().as_encoded_bytes())?;
    Ok(directory.join(format!("in-{digest}")))
}

/// `./worker`, `make run` and `PYTHONPATH=.` are other programs in another directory.
fn depends_on_directory(spec: &TargetSpec) -> bool {
    let is_here = |path: &PathBuf| path.is_relative() && path.exists();
    let may_search_here = match &spec.program {
        Program::Worker { command } => command.trim().contains(' ') && !command.contains('/'),
        _ => false,
    };
    may_search_here || spec.possible_paths().iter().any(is_here)
}

/// Whether all that runs is convfuzz itself.
fn is_harmless(spec: &TargetSpec) -> bool {
    let is_builtin = match &spec.program {
        Program::Binary { path, .. } => path == "builtin",
        program => *program == Program::Builtin,
    };
    let is_fault = |varied: &Variation| !varied.is_variable && varied.key == "fault";
    is_builtin
        && spec.environment.is_empty()
        && spec.options.iter().all(|(key, _)| key == "fault")
        && spec.variations.iter().all(is_fault)
}

/// Whatever the program is: by a variable, a kernel's imports or reference, or any other path.
pub fn settings_can_run_code(spec: &TargetSpec) -> bool {
    let loads = |key: &str, value: &str| {
        ["path", "reference"].contains(&key) || value.contains('/') || Path::new(value).exists()
    };
    let varies_code = |varied: &Variation| {
        varied.is_variable || varied.values.iter().any(|it| loads(&varied.key, it))
    };
    !spec.environment.is_empty()
        || spec.options.iter().any(|(key, value)| loads(key, value))
        || spec.variations.iter().any(varies_code)
}

/// Each set of secrets that the command has had, by its file's name.
fn stored_secrets(directory: &Path) -> BTreeMap<String, BTreeMap<String, String>> {
    let mut sets = BTreeMap::new();
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(SECRETS_PREFIX)
            && let Ok(values) = text::read_json(&entry.path())
        {
            sets.insert(name, values);
        }
    }
    sets
}

/// Returns the name of the file with the secrets, if there are any.
fn write(spec: &TargetSpec, directory: &Path) -> io::Result<Option<String>> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    fs::write(mark_of_here(directory)?, "")?;
    let names = spec.secret_names().into_iter();
    let values: BTreeMap<String, String> = names
        .filter_map(|name| secrets::held(&name).map(|value| (name, value)))
        .collect();
    if values.is_empty() {
        return Ok(None);
    }
    let mut sets = stored_secrets(directory).into_iter();
    if let Some((name, _)) = sets.find(|(_, stored)| *stored == values) {
        return Ok(Some(name));
    }
    let (mut file, path) = tempfile::Builder::new()
        .prefix(SECRETS_PREFIX)
        .tempfile_in(directory)?
        .keep()?;
    file.write_all(serde_json::json!(values).to_string().as_bytes())?;
    Ok(path.file_name().map(|name| name.to_string_lossy().into()))
}

/// Where the home directory is read-only the run is still worth having, and its replay needs `--trust`.
pub fn remember(spec: &mut TargetSpec) {
    if !is_harmless(spec) {
        let written = directory_of(spec).map(|directory| write(spec, &directory));
        spec.secrets_file = written.and_then(io::Result::ok).flatten();
    }
}

/// Refuses a stored spec that this user has not named. Otherwise takes up the secrets that they gave it.
pub fn recall(spec: &TargetSpec) -> Result<()> {
    if is_harmless(spec) {
        return Ok(());
    }
    let Some(directory) = directory_of(spec).filter(|directory| directory.is_dir()) else {
        return Err(refusal(spec, "have never run"));
    };
    if depends_on_directory(spec) && !mark_of_here(&directory).is_ok_and(|mark| mark.exists()) {
        return Err(refusal(spec, "have never run in this directory"));
    }
    let file = spec.secrets_file.as_ref();
    let values = file.and_then(|file| stored_secrets(&directory).remove(file));
    for (name, value) in values.unwrap_or_default() {
        secrets::hold(&name, &value);
    }
    Ok(())
}

fn refusal(spec: &TargetSpec, cause: &str) -> Error {
    let mut shown = spec.describe();
    if let Program::Kernel { root, .. } = &spec.program {
        shown += &format!(", with imports from {}", root.display());
    }
    Error::Input(format!(
        "the stored target is a command that you {cause}:\n  {shown}\n\
         It would run with your rights. Name your own with --target, --worker or --binary, or add --trust"
    ))
}
