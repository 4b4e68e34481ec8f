//! A run's temporary directory, and a janitor that cleans up even if we are killed.

use super::template::SharedTemplates;
use crate::base::error::{Error, Result};
use rand::TryRng;
use rand::rngs::SysRng;
use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::io::{PipeWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

/// Tracks process groups by `+ ID` and `- ID` lines. Its input ends when we do, however that happens.
const JANITOR: &str = r#"
trap '' INT TERM HUP
groups=' '
while read -r change id; do
  case $change in
    +) groups="$groups$id " ;;
    -) groups="${groups%% $id *} ${groups#* $id }" ;;
  esac
done
for id in $groups; do kill -s KILL -- "-$id"; done
# A process that is dying may still add a file, which makes the first try fail.
if [ -d "$1" ]; then rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }; fi
"#;

struct Shared {
    directory: PathBuf,
    next_name: AtomicUsize,
    /// The files that the targets started here have loaded.
    loaded: Mutex<BTreeSet<PathBuf>>,
    templates: SharedTemplates,
    to_janitor: PipeWriter,
    // Last, so that the janitor's input has ended before we wait for it.
    _janitor: Janitor,
}

impl Drop for Shared {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.directory);
    }
}

struct Janitor(duct::Handle);

impl Janitor {
    fn start(directory: &Path) -> std::io::Result<(Self, PipeWriter)> {
        let (reader, writer) = std::io::pipe()?;
        let handle = duct::cmd!("/bin/sh", "-c", JANITOR, "convfuzz-janitor", directory)
            .stdin_file(reader)
            .stdout_null()
            .stderr_null()
            .before_spawn(|command| {
                command.process_group(0);
                Ok(())
            })
            .unchecked()
            .start()?;
        Ok((Self(handle), writer))
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

#[derive(Clone)]
pub struct Scratch(Arc<Shared>);

impl Scratch {
    pub fn new() -> Result<Self> {
        let parent = std::path::absolute(std::env::temp_dir())
            .map_err(|cause| Error::writing(&std::env::temp_dir(), cause))?;
        let name = SysRng
            .try_next_u64()
            .map_err(|cause| Error::Environment(format!("cannot draw a random name: {cause}")))?;
        let directory = parent.join(format!("convfuzz-{name:016x}"));
        // The janitor comes first, or a kill between the two would leave the directory behind.
        let (janitor, to_janitor) = Janitor::start(&directory)
            .map_err(|cause| Error::Environment(format!("cannot start /bin/sh: {cause}")))?;
        if let Err(cause) = DirBuilder::new().mode(0o700).create(&directory) {
            // Whatever has that name is not ours for the janitor to remove.
            _ = janitor.0.kill();
            return Err(Error::writing(&parent, cause));
        }
        Ok(Self(Arc::new(Shared {
            directory,
            next_name: AtomicUsize::new(0),
            loaded: Mutex::default(),
            templates: SharedTemplates::default(),
            to_janitor,
            _janitor: janitor,
        })))
    }

    /// A new empty directory.
    pub fn directory(&self) -> Result<PathBuf> {
        let path = self
            .0
            .directory
            .join(self.0.next_name.fetch_add(1, Ordering::Relaxed).to_string());
        std::fs::create_dir(&path).map_err(|cause| Error::writing(&path, cause))?;
        Ok(path)
    }

    pub(super) fn templates(&self) -> &SharedTemplates {
        &self.0.templates
    }

    /// Leaves out our own scripts.
    pub(super) fn note_loaded(&self, files: impl IntoIterator<Item = PathBuf>) {
        let mut loaded = self.0.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let is_theirs = |file: &PathBuf| !file.starts_with(&self.0.directory);
        loaded.extend(files.into_iter().filter(is_theirs));
    }

    pub(super) fn loaded(&self) -> BTreeSet<PathBuf> {
        let loaded = self.0.loaded.lock();
        loaded.unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn watch(&self, group: u32) {
        self.tell('+', group);
    }

    pub(super) fn forget(&self, group: u32) {
        self.tell('-', group);
    }

    fn tell(&self, change: char, group: u32) {
        // If someone killed the janitor, the run is still worth finishing.
        _ = (&self.0.to_janitor).write_all(format!("{change} {group}\n").as_bytes());
    }
}

/// Removes what the last case left, so that a stale file cannot satisfy a rule.
pub fn empty(directory: &Path) {
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        _ = std::fs::remove_file(entry.path());
    }
}
