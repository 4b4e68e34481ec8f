//! Starts the jobs, and writes down what they report.

use super::directory::InFlight;
use super::job::Job;
use super::journal::Journal;
use super::ledger::{Entry, Ledger};
use super::progress::Progress;
use super::ranges::Ranges;
use super::triage_desk::Desk;
use super::{RunDirectory, RunInfo, Share};
use crate::base::error::{Error, Result};
use crate::oracle::expect::Expectations;
use crate::sample::Sampler;
use crate::target::{self, Scratch, Tester};
use crate::triage::Finding;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A kill loses about this much work, which `--resume` does again.
const WRITE_INTERVAL: Duration = Duration::from_millis(200);
const SYNC_INTERVAL: Duration = Duration::from_secs(2);
const MAX_FAILURES_PER_ENTRY: usize = 256;

pub enum Event<'a> {
    Progress(&'a Ledger),
    /// A new finding, or better evidence for one.
    Finding {
        finding: &'a Finding,
        is_first: bool,
    },
}

pub struct Campaign<'a> {
    pub info: &'a RunInfo,
    pub sampler: &'a Sampler,
    pub share: &'a Share,
    pub scratch: &'a Scratch,
    pub directory: &'a RunDirectory,
    pub max_findings: Option<usize>,
    /// Whether each case in flight reaches the disk before it runs.
    pub syncs: bool,
    pub began: Instant,
}

/// What every job sees.
pub(super) struct Shared<'a> {
    pub campaign: &'a Campaign<'a>,
    pub expectations: Expectations,
    pub in_flight: InFlight,
    pub is_stopped: AtomicBool,
    desk: Mutex<Desk>,
    done_before: Ranges,
    next_position: Mutex<u64>,
    seconds_before: f64,
    /// The time limit counts from here, so that a slow start still leaves time to test.
    ready: Instant,
}

impl Shared<'_> {
    pub fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clock(&self) -> f64 {
        self.seconds_before + self.campaign.began.elapsed().as_secs_f64()
    }

    fn is_out_of_time(&self) -> bool {
        self.campaign
            .info
            .selection
            .seconds
            .is_some_and(|limit| self.seconds_before + self.ready.elapsed().as_secs_f64() >= limit)
    }

    /// The next position that nobody has taken, and its index in the campaign.
    pub fn take(&self) -> Option<(u64, u64)> {
        let mut next = self
            .next_position
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let position = self.done_before.next_gap(*next);
        // Out of time, a resumed run still fills the gaps that the kill left.
        let is_gap = self.done_before.len() > position;
        let index = self.campaign.share.index(position).filter(|_| {
            !self.is_stopped.load(Ordering::Relaxed) && (is_gap || !self.is_out_of_time())
        })?;
        *next = position + 1;
        Some((position, index))
    }
}

impl Campaign<'_> {
    /// Runs what is left of the campaign. The journal is good whatever this returns.
    pub fn run(
        &self,
        first_target: Tester<'static>,
        observe: &mut (dyn FnMut(Event) -> Result<()> + Send),
    ) -> Result<()> {
        let (journal, ledger) = Journal::open(&self.directory.path)?;
        let shared = Shared {
            campaign: self,
            expectations: self.info.setting.target.expectations()?,
            in_flight: self.directory.in_flight(self.syncs)?,
            is_stopped: AtomicBool::new(false),
            desk: Mutex::new(Desk::new(&ledger)),
            done_before: ledger.progress.done.clone(),
            next_position: Mutex::new(0),
            seconds_before: ledger.progress.seconds,
            ready: Instant::now(),
        };
        let mut scribe = Scribe {
            journal,
            ledger,
            shared: &shared,
            observe,
        };
        let (sender, receiver) = mpsc::sync_channel(4 * self.info.jobs);
        let stop = |_: &Error| shared.is_stopped.store(true, Ordering::Relaxed);
        let outcome = std::thread::scope(|scope| {
            let (shared, scribe) = (&shared, &mut scribe);
            let mut threads = vec![scope.spawn(move || scribe.listen(receiver).inspect_err(stop))];
            for number in 1..self.info.jobs {
                let sender = sender.clone();
                threads.push(scope.spawn(move || {
                    target::open(&self.info.setting.target, self.scratch)
                        .and_then(|target| Job::new(number, shared, target, sender).work())
                        .inspect_err(stop)
                }));
            }
            let first = Job::new(0, shared, first_target, sender)
                .work()
                .inspect_err(stop);
            let ended = threads.into_iter().map(|job| {
                job.join()
                    .unwrap_or_else(|_| Err(Error::Environment("a job panicked".into())))
            });
            ended.fold(Ok(()), Result::and).and(first)
        });
        // Being killed or interrupted as the last case ends must not count as finishing.
        let finished = outcome.is_ok() && !shared.is_stopped.load(Ordering::Relaxed);
        let last = Entry {
            progress: Some(Progress {
                seconds: shared.clock(),
                ..Progress::default()
            }),
            finished,
            ..Entry::default()
        };
        if matches!(outcome, Ok(()) | Err(Error::Interrupted)) {
            scribe.write(&last)?;
            shared.in_flight.remove();
        }
        outcome
    }
}

struct Scribe<'a> {
    journal: Journal,
    ledger: Ledger,
    shared: &'a Shared<'a>,
    observe: &'a mut (dyn FnMut(Event) -> Result<()> + Send),
}

impl Scribe<'_> {
    fn listen(&mut self, receiver: Receiver<Entry>) -> Result<()> {
        let (mut gathered, mut written, mut synced) =
            (Entry::default(), Instant::now(), Instant::now());
        loop {
            match receiver.recv_timeout(WRITE_INTERVAL.saturating_sub(written.elapsed())) {
                Ok(entry) => gathered.absorb(entry),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.write(&gathered),
            }
            if written.elapsed() >= WRITE_INTERVAL
                || !gathered.findings.is_empty()
                || gathered.failures.len() >= MAX_FAILURES_PER_ENTRY
            {
                self.write(&std::mem::take(&mut gathered))?;
                self.journal.compact_if_due(&self.ledger.progress)?;
                written = Instant::now();
            }
            if synced.elapsed() >= SYNC_INTERVAL {
                self.journal.sync().and(self.shared.in_flight.sync())?;
                synced = Instant::now();
            }
        }
    }

    fn write(&mut self, entry: &Entry) -> Result<()> {
        if entry.has_records() || entry.progress.is_some() {
            self.journal.append(entry)?;
        }
        let mut seen: Vec<String> = self
            .ledger
            .catalog
            .findings()
            .iter()
            .map(|finding| finding.id.clone())
            .collect();
        self.ledger.apply(entry);
        for finding in &entry.findings {
            (self.observe)(Event::Finding {
                finding,
                is_first: !seen.contains(&finding.id),
            })?;
            seen.push(finding.id.clone());
        }
        (self.observe)(Event::Progress(&self.ledger))
    }
}
