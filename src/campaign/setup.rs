//! A campaign before it runs: its options, and what follows from them and the target.

use super::schedule::{Schedule, Terms};
use crate::base::error::Result;
use crate::base::machine;
use crate::gate::Known;
use crate::sample::shard::{Shard, Share};
use crate::sample::{Sampler, Selection, Trial};
use crate::store::{RunInfo, Tolerances};
use crate::triage::Limits;
use crate::triage::reproduce::Setting;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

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
    pub known: Option<Known>,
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
            known: None,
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

impl Campaign {
    pub fn new(options: Options, setting: Setting) -> Result<Self> {
        if let Some(known) = &options.known {
            known.check_target(&setting.identity)?;
        }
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
        let sampler = sampler
            .with_layers(&setting.identity.layers, setting.target.timeout())?
            .checked()?;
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
            sources: Default::default(),
            known: options.known,
            tolerances: options.tolerances,
            merged_from: Vec::new(),
            models: Vec::new(),
            given: sampler.given.as_ref().map(|given| given.shape.clone()),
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
        Limits {
            learning_time: match self.info.models.is_empty() {
                true => Duration::MAX,
                false => Duration::ZERO,
            },
            ..Limits::with_timeout(self.info.setting.target.timeout())
        }
    }

    /// When to give up on writing reproducers.
    pub fn scripts_end(&self) -> Option<Instant> {
        self.schedule.get()?.scripts_end()
    }

    pub(super) fn start_schedule(&self, seconds_before: f64) -> &Schedule {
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
}
