//! The file of known findings.

use super::KnownFinding;
use super::convert::StoredEntry;
use crate::base::error::{Error, Result, reject};
use crate::base::text;
use crate::target::{Identity, Tested};
use crate::triage::free_id;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

const KNOWN_VERSION: u32 = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredFile")]
pub struct Known {
    pub findings: Vec<KnownFinding>,
    /// By the target's name.
    pub tested: BTreeMap<String, Tested>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredFile {
    #[serde(rename = "version")]
    _version: Option<u32>,
    findings: Vec<StoredEntry>,
    #[serde(default)]
    tested: BTreeMap<String, Tested>,
}

impl TryFrom<StoredFile> for Known {
    type Error = String;

    fn try_from(file: StoredFile) -> std::result::Result<Self, String> {
        let mut known = Self {
            findings: Vec::new(),
            tested: file.tested,
        };
        for stored in file.findings {
            if let Some(target) = stored.target.clone().filter(|_| stored.is_from_version_2()) {
                let tested = known.tested.entry(target).or_default();
                tested.absent.get_or_insert_with(|| stored.absent.clone());
            }
            known.add(stored.try_into()?);
        }
        Ok(known)
    }
}

impl Known {
    pub fn read(path: &Path) -> Result<Self> {
        let document = text::read_document(path)?;
        if document.trim().is_empty() {
            return Ok(Self::default());
        }
        text::parse_versioned(&document, KNOWN_VERSION).map_err(|cause| Error::reading(path, cause))
    }

    /// Merging two branches' files can repeat an id, and reports tell entries apart by it.
    pub fn add(&mut self, mut entry: KnownFinding) -> &KnownFinding {
        entry.id = free_id(&entry.id, |id| self.findings.iter().any(|it| it.id == id));
        self.findings.push(entry);
        &self.findings[self.findings.len() - 1]
    }

    /// What a run on this target has to test.
    pub fn tested_on(&self, identity: &Identity) -> Tested {
        let record = self.tested.get(identity.short_name());
        record.cloned().unwrap_or_default()
    }

    /// A file for another target would hold the run to nothing.
    pub fn check_target(&self, identity: &Identity) -> Result<()> {
        let of_entries = self.findings.iter().filter_map(|it| it.target.as_ref());
        let mut targets: Vec<&String> = of_entries.chain(self.tested.keys()).collect();
        targets.sort();
        targets.dedup();
        let name = identity.short_name();
        if !targets.is_empty() && targets.iter().all(|target| *target != name) {
            reject!(
                "the known findings are for {}, and the target is {name}; give each target its own file, or `accept` a run without --known into this one",
                text::list(&targets)
            );
        }
        Ok(())
    }

    /// One key, alternative, witness or guard to a line, so that the file diffs well.
    pub fn render(&self) -> String {
        let entries = self.findings.iter().map(|entry| object(&json!(entry)));
        let records = self.tested.iter();
        let records = records.map(|(name, it)| format!("{}: {}", json!(name), object(&json!(it))));
        format!(
            "{{\"version\": {KNOWN_VERSION}, \"findings\": [\n{}\n], \"tested\": {{\n{}\n}}}}\n",
            entries.collect::<Vec<_>>().join(",\n"),
            records.collect::<Vec<_>>().join(",\n"),
        )
    }

    /// Changes the file, which is created if need be. Changes that come at once take turns, and
    /// the file keeps its mode and any link to it.
    pub fn update<T>(path: &Path, change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let cannot_write = |cause| Error::writing(path, cause);
        let create = File::options().create(true).append(true).open(path);
        let path = create.and_then(|_| path.canonicalize());
        let path = path.map_err(cannot_write)?;
        let directory = path.parent().expect("a file is in a directory");
        // The file itself is replaced, and a lock on it would go with it.
        let lock = File::open(directory).map_err(cannot_write)?;
        // Some cluster file systems have no locks.
        _ = lock.lock();
        let mut known = Self::read(&path)?;
        let result = change(&mut known);
        let write = || -> io::Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(directory)?;
            draft.write_all(known.render().as_bytes())?;
            fs::set_permissions(&draft, path.metadata()?.permissions())?;
            draft.persist(&path)?;
            Ok(())
        };
        write().map_err(cannot_write)?;
        // Closing is not enough while a child that is being started holds a copy of the descriptor.
        _ = lock.unlock();
        Ok(result)
    }
}

fn object(value: &Value) -> String {
    let mut lines = Vec::new();
    for (key, value) in value.as_object().into_iter().flatten() {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        if items.iter().any(|item| !item.is_string()) {
            let items: Vec<String> = items.iter().map(Value::to_string).collect();
            lines.push(format!(
                "  \"{key}\": [\n    {}\n  ]",
                items.join(",\n    ")
            ));
        } else if !value.is_null() && value != "" {
            lines.push(format!("  \"{key}\": {value}"));
        }
    }
    format!("{{\n{}\n}}", lines.join(",\n"))
}
