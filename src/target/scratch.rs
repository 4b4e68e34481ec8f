//! A run's temporary directory, and a guard that cleans up even if we are killed.

use crate::base::error::{Error, Result};
use std::io::{PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tempfile::TempDir;

/// Tracks process groups by `+ ID` and `- ID` lines. Its input ends when we do, however that happens.
const GUARD: &str = r#"
trap '' INT TERM HUP
groups=' '
while read -r change id; do
  case $change in
    +) groups="$groups$id " ;;
    -) groups="${groups%% $id *} ${groups#* $id }" ;;
  esac
done
for id in $groups; do kill -s KILL -- "-$id"; done
if [ -d "$1" ]; then rm -rf -- "$1"; fi
"#;

struct Shared {
    directory: TempDir,
    next_name: AtomicUsize,
    to_guard: PipeWriter,
    // Last, so that the guard's input has ended before we wait for it.
    _guard: Waited,
}

struct Waited(duct::Handle);

impl Drop for Waited {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

#[derive(Clone)]
pub struct Scratch(Arc<Shared>);

impl Scratch {
    pub fn new() -> Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("convfuzz-")
            .tempdir()
            .map_err(|cause| Error::writing(&std::env::temp_dir(), cause))?;
        let start = || {
            let (reader, writer) = std::io::pipe()?;
            let guard = duct::cmd!("/bin/sh", "-c", GUARD, "convfuzz-guard", directory.path())
                .stdin_file(reader)
                .stdout_null()
                .stderr_null();
            let in_own_group = guard.before_spawn(|command| {
                command.process_group(0);
                Ok(())
            });
            in_own_group
                .unchecked()
                .start()
                .map(|handle| (writer, Waited(handle)))
        };
        let (to_guard, _guard) = start()
            .map_err(|cause| Error::Environment(format!("cannot start /bin/sh: {cause}")))?;
        Ok(Self(Arc::new(Shared {
            directory,
            next_name: AtomicUsize::new(0),
            to_guard,
            _guard,
        })))
    }

    /// A new empty directory.
    pub fn directory(&self) -> Result<PathBuf> {
        let path = self
            .0
            .directory
            .path()
            .join(self.0.next_name.fetch_add(1, Ordering::Relaxed).to_string());
        std::fs::create_dir(&path).map_err(|cause| Error::writing(&path, cause))?;
        Ok(path)
    }

    pub(super) fn watch(&self, group: u32) {
        self.tell('+', group);
    }

    pub(super) fn forget(&self, group: u32) {
        self.tell('-', group);
    }

    fn tell(&self, change: char, group: u32) {
        // If someone killed the guard, the run is still worth finishing.
        _ = (&self.0.to_guard).write_all(format!("{change} {group}\n").as_bytes());
    }
}

/// Removes what the last case left, so that a stale file cannot satisfy a rule.
pub fn empty(directory: &std::path::Path) {
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        _ = std::fs::remove_file(entry.path());
    }
}
