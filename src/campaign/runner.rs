//! A campaign: its options, and the threads that run it. The command line and `fuzz` both use this.

use super::activity::Activities;
use super::directory::InFlight;
use super::job::Job;
use super::ledger::JournalEntry;
use super::progress::Progress;
use super::ranges::Ranges;
use super::recorder::{Observer, Recorder};
use super::schedule::{Schedule, Terms};
use super::triage_queue::TriageQueue;
use super::{RunDirectory, RunInfo, Shard, Share, Tolerances};
use crate::base::error::{Error, Result};
use crate::base::machine;
use crate::gate::{Gate, KnownFinding, Opening};
use crate::oracle::expect::Expectations;
use crate::sample::{Sampler, Selection, Trial};
use crate::target::Tester;
use crate::triage::Limits;
use crate::triage::reproduce::Setting;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::{Instant, SystemTime};

/// Each takes some of the device's memory, and the device runs only one at a time.
const JOBS_ON_A_DEVICE: usize = 4;

pub struct Options {
    pub selection: Selection,
    /// The cases of `--from`.
    pub list: Vec<Trial>,
    pub shard: Shard,
    /// By default, one for each core.
    pub jobs: Option<usize>,
    pub window: usize,
    pub known: Vec<KnownFinding>,
    pub tolerances: Tolerances,
    pub max_findings: Option<usize>,
    pub pacing: Pacing,
    /// Whether each case in flight reaches the disk before it runs.
    pub syncs: bool,
    /// How the user calls convfuzz.
    pub command: String,
    pub began: Instant,
}

/// How the time is spent.
#[derive(Debug, Clone, Copy)]
pub struct Pacing {
    /// The most of the jobs' time that triage takes while there are cases to run.
    pub triage_share: f64,
    /// Whether triage and reproducers may go on past the time limit.
    pub finishes_triage: bool,
    /// Whether a run that only time ends may skip seeds.
    pub steers: bool,
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            triage_share: 0.5,
            finishes_triage: false,
            steers: true,
        }
    }
}

impl Options {
    pub const DEFAULT_WINDOW: usize = 5;

    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            list: Vec::new(),
            shard: Shard::WHOLE,
            jobs: None,
            window: Self::DEFAULT_WINDOW,
            known: Vec::new(),
            tolerances: Tolerances::default(),
            max_findings: None,
            pacing: Pacing::default(),
            syncs: false,
            command: "convfuzz".into(),
            began: Instant::now(),
        }
    }
}

pub struct Campaign {
    pub info: RunInfo,
    pub(super) sampler: Sampler,
    pub(super) share: Share,
    pub(super) max_findings: Option<usize>,
    pub(super) syncs: bool,
    pub(super) began: Instant,
    pub(super) pacing: Pacing,
    /// Set once the first case can start.
    schedule: OnceLock<Schedule>,
}

/// Opens the target for each job after the first.
pub type Opener<'a> = dyn Fn() -> Result<Tester<'static>> + Sync + 'a;

impl Campaign {
    pub fn new(options: Options, setting: Setting) -> Result<Self> {
        let mut sampler = Sampler::new(
            options.selection.clone(),
            setting.identity.supports.clone(),
            options.list,
        )?;
        if setting.target.binary_options().is_some() {
            sampler = sampler.with_plan_options();
        }
        if setting.identity.compiles {
            sampler = sampler.with_more_data();
        }
        let sampler = sampler.checked()?;
        let share = Share::new(&sampler, options.shard)?;
        let default_jobs = if options.selection.huge {
            1
        } else if setting.identity.device.is_some() {
            machine::cores().min(JOBS_ON_A_DEVICE)
        } else {
            machine::cores()
        };
        let useful_jobs = share
            .count()
            .map_or(usize::MAX, |count| count.max(1) as usize);
        let info = RunInfo {
            version: RunInfo::VERSION,
            convfuzz: env!("CARGO_PKG_VERSION").into(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            selection: options.selection,
            shard: options.shard,
            planned: share.count(),
            jobs: options.jobs.unwrap_or(default_jobs).min(useful_jobs),
            window: options.window,
            command: options.command,
            setting,
            known: options.known,
            tolerances: options.tolerances,
            merged_from: Vec::new(),
        };
        Ok(Self {
            info,
            sampler,
            share,
            max_findings: options.max_findings,
            syncs: options.syncs,
            began: options.began,
            pacing: options.pacing,
            schedule: OnceLock::new(),
        })
    }

    pub(super) fn limits(&self) -> Limits {
        Limits::with_timeout(self.info.setting.target.timeout())
    }

    /// When to give up on writing reproducers.
    pub fn scripts_end(&self) -> Option<Instant> {
        self.schedule.get()?.scripts_end()
    }

    fn start_schedule(&self, seconds_before: f64) -> &Schedule {
        let terms = Terms {
            seconds: self.info.selection.seconds,
            seconds_before,
            jobs: self.info.jobs,
            triage_share: self.pacing.triage_share,
            finishes_triage: self.pacing.finishes_triage,
        };
        self.schedule
            .get_or_init(|| Schedule::new(&terms, self.began, Instant::now()))
    }

    /// Runs what is left of the campaign, with the first job on this thread. The journal is good
    /// whatever this returns.
    pub fn run<'a>(
        &self,
        directory: &RunDirectory,
        mut first_tester: Tester,
        open_another: &Opener,
        observe: &'a mut Observer<'a>,
    ) -> Result<()> {
        directory.write_info(&self.info)?;
        let mut recorder = Recorder::open(&directory.path, observe)?;
        let gate = self.open_gate(&mut first_tester, &mut recorder)?;
        let before = &recorder.ledger.progress;
        let shared = Shared {
            campaign: self,
            directory,
            expectations: self.info.setting.target.expectations()?,
            in_flight: directory.in_flight(self.syncs)?,
            is_stopped: AtomicBool::new(false),
            triage_queue: Mutex::new(TriageQueue::new(gate, &recorder.ledger)),
            done_before: before.done.clone(),
            next_position: Mutex::new(0),
            started_before: before.done.end().max(before.cut_at),
            seconds_before: before.seconds,
            schedule: self.start_schedule(before.seconds),
            activities: Activities::new(self.info.jobs),
            was_cut: AtomicBool::new(false),
        };
        shared.stop_if_enough_findings(&shared.triage_queue());
        let outcome = shared.run_jobs(first_tester, open_another, &mut recorder);
        let was_cut = shared.was_cut.load(Ordering::Relaxed);
        if matches!(outcome, Ok(()) | Err(Error::Interrupted)) {
            recorder.write(&JournalEntry {
                progress: Some(Progress {
                    seconds: shared.clock(),
                    ..Progress::default()
                }),
                // Being interrupted as the last case ends must not count as finishing.
                finished: outcome.is_ok() && !shared.is_stopped() && !was_cut,
                ..JournalEntry::default()
            })?;
            if !was_cut {
                shared.in_flight.remove();
            }
        }
        outcome
    }

    fn open_gate(&self, tester: &mut Tester, recorder: &mut Recorder) -> Result<Gate> {
        if self.info.known.is_empty() && recorder.ledger.replays.is_empty() {
            return Ok(Gate::default());
        }
        let began = Instant::now();
        let Opening {
            gate,
            replays,
            mut findings,
        } = Gate::open(
            tester,
            &self.info.known,
            self.info.selection.seed,
            self.limits(),
        )?;
        // In a resumed run, failures may have been filed under this id by a mere guess.
        let was_open = |id: &str| {
            recorder
                .ledger
                .catalog
                .get(id)
                .is_some_and(|earlier| earlier.accepted.is_none())
        };
        findings.retain(|finding| !was_open(&finding.id));
        let log = replays
            .iter()
            .map(|replay| format!("known finding {}: {}", replay.id, replay.standing.words()))
            .collect();
        recorder.write(&JournalEntry {
            progress: Some(Progress {
                triage_seconds: began.elapsed().as_secs_f64(),
                ..Progress::default()
            }),
            replays: Some(replays),
            findings,
            log,
            ..JournalEntry::default()
        })?;
        Ok(gate)
    }
}

/// What every job sees.
pub(super) struct Shared<'a> {
    pub campaign: &'a Campaign,
    pub directory: &'a RunDirectory,
    pub expectations: Expectations,
    pub in_flight: InFlight,
    pub schedule: &'a Schedule,
    pub activities: Activities,
    /// Whether the time limit ended a case before it had a verdict.
    pub was_cut: AtomicBool,
    is_stopped: AtomicBool,
    triage_queue: Mutex<TriageQueue>,
    done_before: Ranges,
    next_position: Mutex<u64>,
    /// The end of the positions that earlier sittings started.
    started_before: u64,
    seconds_before: f64,
}

impl Shared<'_> {
    fn run_jobs(
        &self,
        first_tester: Tester,
        open_another: &Opener,
        recorder: &mut Recorder,
    ) -> Result<()> {
        let jobs = self.campaign.info.jobs;
        let (sender, receiver) = mpsc::sync_channel(4 * jobs);
        let stop = |_: &Error| self.stop();
        let cannot_start =
            |cause| Error::Environment(format!("cannot start a thread: {cause}; lower --jobs"));
        std::thread::scope(|scope| {
            let listen = || {
                recorder
                    .listen(receiver, &self.in_flight, &self.activities)
                    .inspect_err(stop)
            };
            let mut threads = vec![std::thread::Builder::new().spawn_scoped(scope, listen)];
            for number in 1..jobs {
                let sender = sender.clone();
                let work = move || {
                    open_another()
                        .and_then(|tester| Job::new(number, self, tester, sender).work())
                        .inspect_err(stop)
                };
                threads.push(std::thread::Builder::new().spawn_scoped(scope, work));
            }
            if threads.iter().any(|thread| thread.is_err()) {
                self.stop();
            }
            let first = Job::new(0, self, first_tester, sender)
                .work()
                .inspect_err(stop);
            for thread in threads {
                let ended = thread.map_err(cannot_start)?.join();
                ended.map_err(|_| Error::Environment("a job panicked".into()))??;
            }
            first
        })
    }

    pub fn triage_queue(&self) -> MutexGuard<'_, TriageQueue> {
        self.triage_queue
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    pub fn stop_if_enough_findings(&self, queue: &TriageQueue) {
        let Some(most) = self.campaign.max_findings else {
            return;
        };
        let findings = queue.catalog().findings().iter();
        if findings
            .filter(|finding| self.campaign.info.is_new_however_rare(finding))
            .count()
            >= most
        {
            self.stop();
        }
    }

    pub fn clock(&self) -> f64 {
        self.seconds_before + self.campaign.began.elapsed().as_secs_f64()
    }

    /// The next position that nobody has taken, and its index in the campaign.
    pub fn take(&self) -> Option<(u64, u64)> {
        let mut next = self
            .next_position
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let position = self.done_before.next_gap(*next);
        // Out of time, a resumed run still fills the gaps that the kill left.
        let is_gap = position < self.started_before;
        if self.is_stopped() || (self.schedule.is_past_last_case() && !is_gap) {
            return None;
        }
        let index = self.campaign.share.index(position)?;
        *next = position + 1;
        Some((position, index))
    }
}
