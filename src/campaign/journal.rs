//! `journal.jsonl`: appended to as a run goes, and folded up now and then so that it stays small.

use super::ledger::{Entry, Ledger};
use super::progress::Progress;
use crate::base::error::{Error, Result};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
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

/// Visits each entry, and returns their total length. A last line without its end was cut off by
/// a kill or a full disk, and is left out.
fn each_entry(path: &Path, mut visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<u64> {
    let mut reader = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        file => BufReader::new(file?),
    };
    let (mut line, mut length) = (Vec::new(), 0);
    for number in 1.. {
        line.clear();
        let count = (&mut reader).take(MAX_ENTRY_BYTES).read_until(b'\n', &mut line)? as u64;
        if line.last() != Some(&b'\n') && count < MAX_ENTRY_BYTES {
            break;
        }
        if !line.trim_ascii().is_empty() {
            visit(
                serde_json::from_slice(&line)
                    .map_err(|cause| io::Error::other(format!("line {number} is damaged: {cause}")))?,
            )?;
        }
        length += count;
    }
    Ok(length)
}

fn replay(path: &Path) -> Result<(Ledger, u64)> {
    let mut ledger = Ledger::default();
    let apply = |entry: Entry| {
        ledger.apply(&entry);
        Ok(())
    };
    let length = each_entry(path, apply).map_err(|cause| Error::reading(path, cause))?;
    Ok((ledger, length))
}

pub fn read(directory: &Path) -> Result<Ledger> {
    replay(&directory.join(NAME)).map(|(ledger, _)| ledger)
}

fn line(entry: &Entry) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(entry)?;
    line.push(b'\n');
    Ok(line)
}

impl Journal {
    /// Opens the journal for appending, with what it holds so far.
    pub fn open(directory: &Path) -> Result<(Self, Ledger)> {
        let path = directory.join(NAME);
        let (ledger, length) = replay(&path)?;
        let file =
            File::options().create(true).append(true).open(&path).and_then(|file| file.set_len(length).map(|()| file));
        Ok((
            Self { file: file.map_err(|cause| Error::writing(&path, cause))?, path, length, compacted_length: length },
            ledger,
        ))
    }

    pub fn append(&mut self, entry: &Entry) -> Result<()> {
        let mut write = || {
            let line = line(entry)?;
            self.length += line.len() as u64;
            self.file.write_all(&line)
        };
        write().map_err(|cause: io::Error| Error::writing(&self.path, cause))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|cause| Error::writing(&self.path, cause))
    }

    /// Replaces all the progress so far with its `total`, if that is due.
    pub fn compact(&mut self, total: &Progress) -> Result<()> {
        if self.length < 2 * self.compacted_length + COMPACTION_BYTES {
            return Ok(());
        }
        let mut rewrite = || {
            let draft = self.path.with_extension("tmp");
            let mut writer = BufWriter::new(File::create(&draft)?);
            each_entry(&self.path, |entry| {
                if entry.has_records() { writer.write_all(&line(&Entry { progress: None, ..entry })?) } else { Ok(()) }
            })?;
            writer.write_all(&line(&Entry { progress: Some(total.clone()), ..Entry::default() })?)?;
            let file = writer.into_inner()?;
            file.sync_data()?;
            std::fs::rename(&draft, &self.path)?;
            (self.length, self.file) = (file.metadata()?.len(), file);
            self.compacted_length = self.length;
            Ok(())
        };
        rewrite().map_err(|cause: io::Error| Error::writing(&self.path, cause))
    }
}
