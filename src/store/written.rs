//! Writes reports and findings again without losing what a person has changed in them.

use crate::base::error::{Error, Result};
use crate::base::hash;
use crate::triage::reproduce;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The digest of everything that convfuzz has written in a directory, one a line.
const DIGESTS: &str = ".written";

/// Readers see the old file or the new one, never half of it.
pub(super) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_added_extension("tmp");
    let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        _ = fs::remove_file(&draft);
    }
    written.map_err(|cause| Error::writing(path, cause))
}

/// Moves it to the first free `NAME.1`, `NAME.2`, …, and returns where.
pub(super) fn move_aside(path: &Path, name: &Path) -> Result<PathBuf> {
    let aside = (1u64..)
        .map(|number| PathBuf::from(format!("{}.{number}", name.display())))
        .find(|aside| !aside.exists())
        .unwrap_or_default();
    fs::rename(path, &aside).map_err(|cause| Error::writing(&aside, cause))?;
    Ok(aside)
}

/// Tells convfuzz's own files from the rest, among which are those of releases that kept no digests.
pub(super) struct Written<'a> {
    directory: &'a Path,
    digests: String,
}

impl<'a> Written<'a> {
    pub fn of(directory: &'a Path) -> Self {
        let digests = fs::read_to_string(directory.join(DIGESTS)).unwrap_or_default();
        Self { directory, digests }
    }

    fn has(&self, bytes: &[u8]) -> bool {
        hash::sha256(bytes).is_ok_and(|digest| self.digests.contains(&digest))
    }

    fn is_own(&self, path: &Path) -> bool {
        fs::read(path).is_ok_and(|bytes| self.has(&bytes))
    }

    /// Whether the directory holds nothing of anyone else's.
    pub fn is_everything(&self) -> bool {
        let mut entries = self.directory.read_dir().into_iter().flatten().flatten();
        entries.all(|entry| entry.file_name() == DIGESTS || self.is_own(&entry.path()))
    }

    /// An edited file of that name is moved aside.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.directory.join(name);
        match fs::read(&path) {
            Ok(present) if present == bytes => return Ok(()),
            Ok(present) if !self.has(&present) => _ = move_aside(&path, &path)?,
            _ => {}
        }
        // The digest comes first, so that a kill in between leaves no file that looks edited.
        let digests = self.directory.join(DIGESTS);
        let file = File::options().create(true).append(true).open(&digests);
        file.and_then(|mut file| writeln!(file, "{}", hash::sha256(bytes)?))
            .map_err(|cause| Error::writing(&digests, cause))?;
        write_atomically(&path, bytes)
    }

    /// An edited file of that name stays, and any news goes to `NAME.new`.
    fn offer(&self, name: &str, bytes: &[u8]) -> Result<()> {
        match fs::read(self.directory.join(name)) {
            Ok(present) if !self.has(&present) && (present == bytes || self.has(bytes)) => Ok(()),
            Ok(present) if !self.has(&present) => self.replace(&format!("{name}.new"), bytes),
            _ => self.replace(name, bytes),
        }
    }
}

/// Writes a finding's directory.
pub fn write_files(directory: &Path, files: &[reproduce::File]) -> Result<()> {
    fs::create_dir_all(directory).map_err(|cause| Error::writing(directory, cause))?;
    let written = Written::of(directory);
    for file in files {
        match file.name.as_str() {
            // `replay`, `accept` and `bisect` go by this one.
            "finding.json" => written.replace(&file.name, &file.bytes)?,
            _ => written.offer(&file.name, &file.bytes)?,
        }
    }
    for name in ["repro.py", "repro.sh"] {
        let path = directory.join(name);
        if files.iter().any(|file| file.name == name) {
            // Some file systems have no modes, and the script still runs through its interpreter.
            _ = fs::set_permissions(&path, fs::Permissions::from_mode(0o755));
        } else if written.is_own(&path) {
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}
