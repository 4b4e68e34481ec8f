//! What `replay` and `shrink` work on: stored cases, and the target to run them on.

use super::args::{TargetArgs, values};
use super::{console, import};
use crate::base::error::{Result, reject};
use crate::base::{interrupt, text};
use crate::campaign::{RunDirectory, RunInfo};

use crate::oracle::FailureKind;
use crate::sample::{ModelOptions, Selection, Space, Trial};
use crate::target::{self, Scratch, TargetSpec, Tester};
use crate::triage::reproduce::{RUNS_IF_FLAKY, Stored};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(args_override_self = true)]
#[group(id = "subject")]
pub struct Args {
    /// A finding's directory, whose own target is the default, a run's directory, or a case file
    pub path: PathBuf,
    /// The most multiply-accumulates in one case [default: 500G]
    #[arg(long, value_name = "N", value_parser = values::count)]
    max_macs: Option<u64>,
    /// The most that one case's tensors may take as f32 [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    memory_budget: Option<u64>,
    #[command(flatten)]
    models: ModelOptions,
    #[command(flatten)]
    target: TargetArgs,
}

pub struct Subject {
    pub trials: Vec<Trial>,
    pub spec: TargetSpec,
    pub target: Tester<'static>,
    /// How often to try each trial before calling it good.
    pub runs: u32,
}

impl Args {
    pub fn open(&self) -> Result<Subject> {
        let mut trials = import::read_list(std::slice::from_ref(&self.path), &self.models)?;
        let directory = if self.path.is_dir() {
            &self.path
        } else {
            self.path.parent().unwrap_or(Path::new(""))
        };
        let is_ours = self.path.is_dir()
            || self
                .path
                .file_name()
                .is_some_and(|name| name == "case.json" || name == "original.json");
        let stored = (is_ours && directory.join("finding.json").is_file())
            .then(|| Stored::read(directory))
            .transpose()?;
        // Whether a stray write crashes a worker depends on its heap.
        let may_hide = |Stored {
                            finding, setting, ..
                        }: &Stored| {
            finding.is_flaky()
                || (finding.failure.kind == FailureKind::Crash
                    && setting.target.binary_options().is_none())
        };
        let runs = if stored.as_ref().is_some_and(may_hide) {
            RUNS_IF_FLAKY
        } else {
            1
        };
        trials.iter_mut().for_each(|trial| {
            trial.seed = stored
                .as_ref()
                .map_or(trial.seed, |stored| stored.finding.seed)
        });
        let spec = match stored {
            _ if self.target.names_a_target() => self.target.spec()?,
            Some(stored) => self.target.adjust(stored.setting.target)?,
            None if RunDirectory::holds_run(&self.path) => self
                .target
                .adjust(RunInfo::read(&self.path)?.setting.target)?,
            None => self.target.spec()?,
        };

        let limits = Selection {
            from: vec![self.path.clone()],
            max_macs: self.max_macs,
            memory_budget: self.memory_budget,
            ..Selection::new(Space::Wide, 0)
        };
        let (macs, bytes) = (limits.max_macs(), limits.max_bytes());
        if let Some(case) = trials
            .iter()
            .flat_map(|trial| &trial.cases)
            .find(|case| case.macs() > macs || case.bytes() > bytes)
        {
            reject!(
                "{case} is over the limit of {macs} MACs (--max-macs) or {bytes} bytes of tensors (--memory-budget)"
            );
        }
        // A finding may come from someone else, so say what it makes us run.
        console::note(&text::printable(&format!("running {}", spec.describe())));
        interrupt::catch_signals()?;
        Ok(Subject {
            target: target::open(&spec, &Scratch::new()?)?,
            trials,
            spec,
            runs,
        })
    }
}

impl Subject {
    /// Runs a trial until it fails or has had its runs.
    pub fn try_trial(&mut self, trial: &Trial) -> Result<crate::oracle::Verdict> {
        let mut runs_left = self.runs;
        if trial.cases.len() > 1 {
            self.target.reset();
        }
        loop {
            let verdict = self.target.run(&trial.cases)?.verdict;
            runs_left -= 1;
            if runs_left == 0 || !matches!(verdict, crate::oracle::Verdict::Pass { .. }) {
                return Ok(verdict);
            }
        }
    }
}
