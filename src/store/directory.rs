//! A run's directory, and the lock that keeps two runs out of it.

use super::RunInfo;
use super::written::{Written, move_aside, write_atomically};
use crate::base::error::{Error, Result, reject};
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const LOCK: &str = ".lock";
const IN_FLIGHT: &str = "in-flight.txt";
/// Each job has a line of this length, which it overwrites in place.
const IN_FLIGHT_LINE: usize = 32 * LONGEST_SEED + 1;
/// In bytes, with the space after it.
const LONGEST_SEED: usize = 21;

pub struct RunDirectory {
    pub path: PathBuf,
    lock: File,
}

fn is_unused(path: &Path) -> bool {
    // A run that was killed as it began leaves these.
    let is_leftover = |name: &std::ffi::OsStr| name == LOCK || name == "run.json.tmp";
    match path.read_dir() {
        Ok(entries) => entries
            .flatten()
            .all(|entry| is_leftover(&entry.file_name())),
        Err(_) => !path.exists(),
    }
}

impl RunDirectory {
    pub fn lock(path: &Path) -> Result<Self> {
        let open = || {
            fs::create_dir_all(path)?;
            File::options()
                .create(true)
                .append(true)
                .open(path.join(LOCK))
        };
        let lock = open().map_err(|cause| Error::writing(path, cause))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                reject!(
                    "{} is locked by another convfuzz that is still running; choose another --out",
                    path.display()
                )
            }
            // Some cluster file systems have no locks.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Self {
                path: path.to_owned(),
                lock,
            }),
        }
    }

    pub fn holds_run(path: &Path) -> bool {
        path.join("run.json").is_file()
    }

    /// Refuses a directory with anything in it, before any work is done.
    pub fn check_unused(path: &Path) -> Result<()> {
        if Self::holds_run(path) {
            // A run that is still going gets the message about its lock instead.
            Self::lock(path)?;
            reject!(
                "{} holds an earlier run; continue it with --resume, or remove it, or choose another --out",
                path.display()
            );
        }
        if !is_unused(path) {
            reject!(
                "{} exists and is not an empty directory; choose another --out",
                path.display()
            );
        }
        Ok(())
    }

    /// Moves a finished run to the first free `NAME.1`, `NAME.2`, …, and returns where.
    pub fn set_aside(path: &Path) -> Result<PathBuf> {
        let _held = Self::lock(path)?;
        move_aside(path, path)
    }

    pub fn write_info(&self, info: &RunInfo) -> Result<()> {
        let text = format!("{:#}\n", serde_json::json!(info));
        write_atomically(&self.path.join("run.json"), text.as_bytes())
    }

    /// For a report, which gives the run's verdict and so must be current.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        Written::of(&self.path).replace(name, text.as_bytes())
    }

    /// Clears away the directories of findings that were joined to others, or have been examined since.
    pub fn keep_findings(&self, ids: &[&str]) -> Result<()> {
        let entries = self.path.join("findings").read_dir();
        for entry in entries.into_iter().flatten().flatten() {
            let (path, id) = (entry.path(), entry.file_name());
            if ids.iter().any(|kept| id == *kept) || !path.join("finding.json").is_file() {
                continue;
            }
            if Written::of(&path).is_everything() {
                fs::remove_dir_all(&path).map_err(|cause| Error::writing(&path, cause))?;
            } else {
                move_aside(&path, &self.path.join(format!("finding-{}", id.display())))?;
            }
        }
        Ok(())
    }

    pub fn finding_path(directory: &Path, id: &str) -> PathBuf {
        directory.join("findings").join(id)
    }

    pub fn in_flight(&self, syncs: bool) -> Result<InFlight> {
        let path = self.path.join(IN_FLIGHT);
        Ok(InFlight {
            file: File::create(&path).map_err(|cause| Error::writing(&path, cause))?,
            path,
            syncs,
        })
    }

    /// The seeds that were running when the run stopped short.
    pub fn seeds_in_flight(directory: &Path) -> Vec<u64> {
        let text = fs::read_to_string(directory.join(IN_FLIGHT)).unwrap_or_default();
        text.split(|c: char| !c.is_ascii_digit())
            .filter_map(|word| word.parse().ok())
            .collect()
    }
}

impl Drop for RunDirectory {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being started holds a copy of the descriptor.
        _ = self.lock.unlock();
    }
}

/// Notes each job's seeds before they run, in case one takes the machine down.
pub struct InFlight {
    file: File,
    path: PathBuf,
    syncs: bool,
}

impl InFlight {
    pub fn note(&self, job: usize, seeds: impl Iterator<Item = u64>) -> Result<()> {
        use std::io::Write;
        let mut line = [b' '; IN_FLIGHT_LINE];
        let mut free = &mut line[..IN_FLIGHT_LINE - 1];
        for seed in seeds {
            // Part of a seed would name one that never ran.
            if free.len() < LONGEST_SEED {
                break;
            }
            _ = write!(free, "{seed} ");
        }
        line[IN_FLIGHT_LINE - 1] = b'\n';
        self.file
            .write_all_at(&line, (job * IN_FLIGHT_LINE) as u64)
            .map_err(|cause| Error::writing(&self.path, cause))?;
        if self.syncs { self.sync() } else { Ok(()) }
    }

    pub fn sync(&self) -> Result<()> {
        self.file
            .sync_data()
            .map_err(|cause| Error::writing(&self.path, cause))
    }

    pub fn remove(self) {
        _ = fs::remove_file(&self.path);
    }
}
