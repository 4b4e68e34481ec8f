//! The one thread that writes down what the jobs report.

use super::activity::{Activities, Activity};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::store::{InFlight, Journal, JournalEntry, Ledger};
use crate::triage::Finding;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// A kill loses about this much work, which `--resume` does again.
pub const WRITE_INTERVAL: Duration = Duration::from_millis(200);
const SYNC_INTERVAL: Duration = Duration::from_secs(2);
const MAX_FAILURES_PER_ENTRY: usize = 256;
const TRIAGE_LOG: &str = "triage.log";

pub enum Event<'a> {
    Progress(&'a Ledger, &'a [Activity]),
    /// A new finding, or better evidence for one.
    Finding {
        finding: &'a Finding,
        is_first: bool,
    },
}

pub type Observer<'a> = dyn FnMut(Event) -> Result<()> + Send + 'a;

pub struct Recorder<'a> {
    journal: Journal,
    pub ledger: Ledger,
    triage_log: PathBuf,
    activities: Vec<Activity>,
    observe: &'a mut Observer<'a>,
}

impl<'a> Recorder<'a> {
    pub fn open(directory: &Path, observe: &'a mut Observer<'a>) -> Result<Self> {
        let (journal, ledger) = Journal::open(directory)?;
        Ok(Self {
            journal,
            ledger,
            triage_log: directory.join(TRIAGE_LOG),
            activities: Vec::new(),
            observe,
        })
    }

    pub fn listen(
        &mut self,
        receiver: Receiver<JournalEntry>,
        in_flight: &InFlight,
        activities: &Activities,
    ) -> Result<()> {
        let mut gathered = JournalEntry::default();
        let mut written = Instant::now();
        let mut synced = Instant::now();
        loop {
            match receiver.recv_timeout(WRITE_INTERVAL.saturating_sub(written.elapsed())) {
                Ok(entry) => gathered.absorb(entry),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    self.activities.clear();
                    return self.write(&gathered);
                }
            }
            if written.elapsed() >= WRITE_INTERVAL
                || !gathered.findings.is_empty()
                || gathered.failures.len() >= MAX_FAILURES_PER_ENTRY
            {
                self.activities = activities.notable();
                self.write(&std::mem::take(&mut gathered))?;
                self.journal.compact_if_due(&self.ledger.progress)?;
                written = Instant::now();
            }
            if synced.elapsed() >= SYNC_INTERVAL {
                self.journal.sync()?;
                in_flight.sync()?;
                synced = Instant::now();
            }
        }
    }

    pub fn write(&mut self, entry: &JournalEntry) -> Result<()> {
        if entry.has_records() || entry.progress.is_some() {
            self.journal.append(entry)?;
        }
        self.log(&entry.log)?;
        let mut seen: Vec<String> = self
            .ledger
            .catalog
            .findings()
            .iter()
            .map(|finding| finding.id.clone())
            .collect();
        self.ledger.apply(entry);
        for finding in entry
            .findings
            .iter()
            .filter(|finding| finding.accepted.is_none())
        {
            (self.observe)(Event::Finding {
                finding,
                is_first: !seen.contains(&finding.id),
            })?;
            seen.push(finding.id.clone());
        }
        (self.observe)(Event::Progress(&self.ledger, &self.activities))
    }

    fn log(&self, lines: &[String]) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let text: String = lines
            .iter()
            .map(|line| text::printable(line).replace('\n', " ") + "\n")
            .collect();
        let file = File::options()
            .create(true)
            .append(true)
            .open(&self.triage_log);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|cause| Error::writing(&self.triage_log, cause))
    }
}
