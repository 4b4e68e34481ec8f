//! `journal.jsonl`: appended to as a run goes, and folded up now and then so that it stays small.

use super::ledger::{FailedSeed, JournalEntry, Ledger};
use super::progress::Progress;
use crate::base::error::{Error, Result};
use crate::base::text;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

const NAME: &str = "journal.jsonl";
/// The journal is rewritten when it has doubled and grown by this much.
const COMPACTION_BYTES: u64 = 256 << 10;
/// Far above any line that we write.
const MAX_ENTRY_BYTES: u64 = 128 << 20;

pub struct Journal {
    path: PathBuf,
    file: File,
    length: u64,
    compacted_length: u64,
}

/// A last line that has no end and cannot be read was cut off by a kill or a full disk, and is left out.
fn each_entry(
    path: &Path,
    mut visit: impl FnMut(JournalEntry) -> io::Result<()>,
) -> io::Result<()> {
    let mut reader = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        file => text::decode(file?),
    };
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let count = (&mut reader)
            .take(MAX_ENTRY_BYTES)
            .read_until(b'\n', &mut line)? as u64;
        match serde_json::from_slice(&line) {
            Ok(entry) => visit(entry)?,
            Err(_) if line.last() != Some(&b'\n') && count < MAX_ENTRY_BYTES => break,
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(cause) => {
                return Err(io::Error::other(format!(
                    "line {number} is damaged: {cause}"
                )));
            }
        }
    }
    Ok(())
}

pub fn read(directory: &Path) -> Result<Ledger> {
    let path = directory.join(NAME);
    let mut ledger = Ledger::default();
    let apply = |entry: JournalEntry| {
        ledger.apply(&entry);
        Ok(())
    };
    each_entry(&path, apply).map_err(|cause| Error::reading(&path, cause))?;
    Ok(ledger)
}

/// Visits every failure as triage left it.
pub fn each_failure(directory: &Path, mut visit: impl FnMut(FailedSeed)) -> Result<()> {
    let path = directory.join(NAME);
    let mut assigned: HashMap<u64, String> = HashMap::new();
    let mut confirmed = HashMap::new();
    let mut read = || {
        each_entry(&path, |entry| {
            assigned.extend(entry.assigned);
            confirmed.extend(entry.confirmed);
            Ok(())
        })?;
        each_entry(&path, |entry| {
            for mut failed in entry.failures {
                failed.finding = assigned.remove(&failed.key()).or(failed.finding);
                if let Some(failure) = confirmed.remove(&failed.key()) {
                    failed.failure = failure;
                }
                visit(failed);
            }
            Ok(())
        })
    };
    read().map_err(|cause| Error::reading(&path, cause))
}

fn line(entry: &JournalEntry) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(entry)?;
    line.push(b'\n');
    Ok(line)
}

/// Replaces all the progress in the journal with its `total`. Returns the new file, open at its end.
fn rewrite(path: &Path, total: &Progress) -> io::Result<File> {
    let draft = path.with_extension("tmp");
    let mut writer = BufWriter::new(File::create(&draft)?);
    each_entry(path, |entry| {
        if entry.has_records() {
            let records = JournalEntry {
                progress: None,
                ..entry
            };
            writer.write_all(&line(&records)?)?;
        }
        Ok(())
    })?;
    let all_progress = JournalEntry {
        progress: Some(total.clone()),
        ..JournalEntry::default()
    };
    writer.write_all(&line(&all_progress)?)?;
    let file = writer.into_inner()?;
    file.sync_data()?;
    std::fs::rename(&draft, path)?;
    Ok(file)
}

impl Journal {
    /// Opens the journal for appending, with what it holds so far.
    pub fn open(directory: &Path) -> Result<(Self, Ledger)> {
        let path = directory.join(NAME);
        let ledger = read(directory)?;
        // Rewriting drops a line that was cut off.
        let file = if path.exists() {
            rewrite(&path, &ledger.progress)
        } else {
            File::create(&path)
        };
        Ok((Self::at_end_of(file, path)?, ledger))
    }

    fn at_end_of(file: io::Result<File>, path: PathBuf) -> Result<Self> {
        let cannot_write = |cause| Error::writing(&path, cause);
        let file = file.map_err(cannot_write)?;
        let length = file.metadata().map_err(cannot_write)?.len();
        Ok(Self {
            path,
            file,
            length,
            compacted_length: length,
        })
    }

    pub fn append(&mut self, entry: &JournalEntry) -> Result<()> {
        let mut write = || {
            let line = line(entry)?;
            self.length += line.len() as u64;
            self.file.write_all(&line)
        };
        write().map_err(|cause: io::Error| Error::writing(&self.path, cause))
    }

    pub fn sync(&self) -> Result<()> {
        self.file
            .sync_data()
            .map_err(|cause| Error::writing(&self.path, cause))
    }

    pub fn compact_if_due(&mut self, total: &Progress) -> Result<()> {
        if self.length >= 2 * self.compacted_length + COMPACTION_BYTES {
            *self = Self::at_end_of(rewrite(&self.path, total), self.path.clone())?;
        }
        Ok(())
    }
}
