//! What `replay`, `shrink` and `bisect` work on: stored cases, and the target to run them on.

use super::args::{TargetArgs, values};
use super::{console, import};
use crate::base::error::{Error, Result, reject};
use crate::base::{interrupt, text};
use crate::oracle::{Failure, FailureKind, Verdict};
use crate::sample::{ModelOptions, Selection, Space, Trial};
use crate::store::{RunDirectory, RunInfo};
use crate::target::{self, Scratch, TargetSpec, Tester};
use crate::triage::reproduce::Stored;
use crate::triage::rerun;
use std::fmt;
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
    variants: Vec<String>,
    /// Whether one pass is too little to call a trial good.
    may_pass_by_luck: bool,
}

/// A subject whose target has not been started.
pub struct Unopened {
    trials: Vec<Trial>,
    pub spec: TargetSpec,
    /// Absent for a case file.
    pub stored: Option<Stored>,
    /// Those under which the stored findings failed.
    variants: Vec<String>,
}

/// Whether a target has the subject's bug.
pub enum Answer {
    Passes,
    Fails(String),
    CannotTell(String),
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let brief = |said: &str| text::excerpt(&said.replace('\n', " "), 200);
        match self {
            Self::Passes => f.write_str("passes"),
            Self::Fails(message) => write!(f, "fails: {}", brief(message)),
            Self::CannotTell(cause) => write!(f, "cannot tell: {}", brief(cause)),
        }
    }
}

impl Unopened {
    fn open(&self, spec: &TargetSpec) -> Result<Subject> {
        interrupt::catch_signals()?;
        Ok(Subject {
            target: target::open(spec, &Scratch::new()?)?,
            variants: self.variants.clone(),
            trials: self.trials.clone(),
            spec: spec.clone(),
            may_pass_by_luck: self.stored.as_ref().is_some_and(may_pass_by_luck),
        })
    }

    /// An error's words and a crash's frames change from one release to the next, so only the kind must match.
    fn is_same_bug(&self, failure: &Failure) -> bool {
        self.stored.as_ref().is_none_or(|stored| {
            let found = &stored.finding.failure;
            found.kind() == failure.kind() || failure.is_stray_access()
        })
    }

    pub fn ask(&self, spec: &TargetSpec) -> Result<Answer> {
        let tried = self.open(spec).and_then(|mut subject| {
            let mut verdict = Verdict::Unsupported("there is no case".into());
            for trial in &self.trials {
                verdict = verdict.and(subject.try_trial(trial)?);
            }
            Ok(verdict)
        });
        Ok(match tried {
            Ok(Verdict::Pass { .. }) => Answer::Passes,
            Ok(Verdict::Failed(failures)) => {
                match failures.iter().find(|it| self.is_same_bug(it)) {
                    Some(failure) => Answer::Fails(failure.message.clone()),
                    None => Answer::CannotTell(format!(
                        "it fails in another way: {}",
                        failures[0].message
                    )),
                }
            }
            Ok(Verdict::Unsupported(cause)) | Err(Error::Environment(cause)) => {
                Answer::CannotTell(cause)
            }
            Err(error) => return Err(error),
        })
    }
}

impl Args {
    pub fn open(&self) -> Result<Subject> {
        let unopened = self.read()?;
        unopened.open(&unopened.spec)
    }

    pub fn read(&self) -> Result<Unopened> {
        let mut trials = import::read_list(std::slice::from_ref(&self.path), &self.models)?.trials;
        let stored = self.stored_finding()?;
        if let Some(stored) = &stored {
            for trial in &mut trials {
                trial.seed = stored.finding.seed;
            }
        }
        let spec = match &stored {
            _ if self.target.names_a_target() => self.target.spec()?,
            Some(stored) => self.target.adjust(stored.setting.target.clone())?,
            None if RunDirectory::holds_run(&self.path) => self
                .target
                .adjust(RunInfo::read(&self.path)?.setting.target)?,
            None => self.target.spec()?,
        };
        self.check_limits(&trials)?;
        console::note(&text::printable(&format!("running {}", spec.describe())));
        let of_run = [self.path.join("findings"), self.path.clone()].map(std::fs::read_dir);
        let of_run = of_run.into_iter().flatten().flatten().flatten();
        let of_run: Vec<Stored> = of_run.flat_map(|it| Stored::read(&it.path())).collect();
        let findings = stored.iter().chain(&of_run);
        Ok(Unopened {
            variants: findings
                .flat_map(|it| it.finding.failure.variant.clone())
                .collect(),
            trials,
            spec,
            stored,
        })
    }

    /// The finding whose directory or case file the path names, if it names one.
    fn stored_finding(&self) -> Result<Option<Stored>> {
        let is_case_file = self
            .path
            .file_name()
            .is_some_and(|name| name == "case.json" || name == "original.json");
        let directory = if self.path.is_dir() {
            &self.path
        } else if is_case_file {
            self.path.parent().unwrap_or(Path::new(""))
        } else {
            return Ok(None);
        };
        if !directory.join("finding.json").is_file() {
            return Ok(None);
        }
        Stored::read(directory).map(Some)
    }

    fn check_limits(&self, trials: &[Trial]) -> Result<()> {
        let limits = Selection {
            from: vec![self.path.clone()],
            max_macs: self.max_macs,
            memory_budget: self.memory_budget,
            ..Selection::new(Space::Wide, 0)
        };
        let macs = limits.max_macs();
        let bytes = limits.max_bytes();
        for case in trials.iter().flat_map(|trial| &trial.cases) {
            if case.macs() > macs || case.bytes() > bytes {
                reject!(
                    "{case} is over the limit of {macs} MACs (--max-macs) or {bytes} bytes of tensors (--memory-budget)"
                );
            }
        }
        Ok(())
    }
}

fn may_pass_by_luck(stored: &Stored) -> bool {
    let failure = &stored.finding.failure;
    // Whether a stray write crashes a worker depends on its heap.
    let depends_on_heap = failure.kind() == FailureKind::Crash
        && !failure.is_stray_access()
        && stored.setting.target.binary_options().is_none();
    stored.finding.is_flaky() || depends_on_heap
}

impl Subject {
    pub fn try_trial(&mut self, trial: &Trial) -> Result<Verdict> {
        self.target.study(&self.variants);
        if trial.cases.len() > 1 {
            self.target.reset();
        }
        let verdict = self.target.run(&trial.cases)?.verdict;
        if !verdict.is_pass() || !self.may_pass_by_luck {
            return Ok(verdict);
        }
        let reruns = rerun(&mut self.target, &trial.cases, |_| true)?;
        Ok(reruns
            .found
            .into_iter()
            .next()
            .map_or(verdict, Verdict::from))
    }
}
