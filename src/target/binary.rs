//! A self-checking binary with PopLibs' command line, started once per trial.

use super::guard::Switch;
use super::{Identity, Launch, Manner, Scratch, Streams, Target, TargetSpec, sources, spec};
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::case::condition::Condition;
use crate::case::tags::{Tag, Tags};
use crate::case::{Case, Pass};
use crate::format::poplibs;
use crate::oracle::{Call, Ending, Observation, expect};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const PHASES: [&str; 3] = ["fwd", "bwd", "wu"];
/// Our own flag for each phase's constraints.
const CONSTRAINTS_FLAGS: [&str; 3] = [
    "--constraints-file",
    "--bwd-constraints-file",
    "--wu-constraints-file",
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Constraints {
    pub path: String,
    /// Kept so that a finding reproduces after the file has gone.
    pub content: Option<Value>,
}

/// The script's flags that are passed on to the binary.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BinaryOptions {
    pub device_type: String,
    pub json: bool,
    pub profile: bool,
    pub ipus: i64,
    pub determinism_checks: i64,
    /// For the forward, backward and weight-update passes.
    pub constraints: [Option<Constraints>; 3],
    pub ci_test: bool,
}

impl BinaryOptions {
    pub const DEFAULT_DEVICE: &str = "IpuModel2";

    /// The binary's arguments. `inlines_constraints` makes them independent of any file.
    pub fn arguments(
        &self,
        spec: &TargetSpec,
        cases: &[Case],
        artifacts: &Path,
        inlines_constraints: bool,
    ) -> Vec<String> {
        let mut arguments = poplibs::arguments(cases, self.json);
        if self.ipus > 1 {
            arguments.push(format!("--ipus={}", self.ipus));
        }
        arguments.push(format!("--device-type={}", self.device_type));
        // The binary refuses determinism checks without that pass.
        let updates_weights = !self.json
            && cases
                .iter()
                .all(|case| case.passes().contains(&Pass::BwdWeights));
        if self.device_type == "Hw" && self.determinism_checks != 0 && updates_weights {
            arguments.push(format!(
                "--num-determinism-checks={}",
                self.determinism_checks
            ));
        }
        if self.profile {
            arguments.push("--profile".into());
        }
        for (phase, constraints) in PHASES.iter().zip(&self.constraints) {
            let Some(Constraints { path, content }) = constraints else {
                continue;
            };
            arguments.push(match content {
                Some(content) if inlines_constraints || !Path::new(path).exists() => {
                    format!("--{phase}-plan-constraints={content}")
                }
                _ => format!("--{phase}-plan-constraints-file={path}"),
            });
        }
        for (key, value) in spec.options_with(artifacts) {
            arguments.push(format!("--{key}={value}"));
        }
        arguments
    }

    /// Our own flags that give these options.
    pub(super) fn flags(&self) -> Vec<String> {
        let mut flags: Vec<String> = Vec::new();
        if self.device_type != Self::DEFAULT_DEVICE {
            flags.extend(["--device-type".into(), self.device_type.clone()]);
        }
        if self.json {
            flags.push("--json".into());
        }
        if self.profile {
            flags.push("--profile".into());
        }
        if self.ipus != 1 {
            flags.extend(["--ipus".into(), self.ipus.to_string()]);
        }
        if self.determinism_checks != 0 {
            flags.extend([
                "--num-determinism-checks".into(),
                self.determinism_checks.to_string(),
            ]);
        }
        for (flag, constraints) in CONSTRAINTS_FLAGS.into_iter().zip(&self.constraints) {
            if let Some(constraints) = constraints {
                flags.extend([flag.into(), constraints.path.clone()]);
            }
        }
        if self.ci_test {
            flags.push("--ci-test".into());
        }
        flags
    }

    /// How to start the binary, before its arguments are added.
    pub fn launch(
        &self,
        spec: &TargetSpec,
        path: &str,
        artifacts: Option<&Path>,
    ) -> Result<Launch> {
        let not_found = |_| {
            Error::Environment(format!(
                "cannot find or run the binary {path}; give its path with --binary, or use --binary builtin"
            ))
        };
        let command = match path {
            "builtin" => vec![spec::this_program()?, "layer".into()],
            _ => vec![which::which(path).map_err(not_found)?.into()],
        };
        let mut launch = spec.launch(command, artifacts);
        if self.ci_test {
            launch.environment.extend(
                expect::LOG_ENVIRONMENT.map(|(name, value)| (name.into(), Some(value.into()))),
            );
            launch
                .environment
                .extend(expect::LOG_ENVIRONMENT_TO_CLEAR.map(|name| (name.into(), None)));
        }
        if cfg!(target_os = "macos")
            && let Some(libraries) = std::env::var_os("LIBRARY_PATH")
        {
            launch
                .environment
                .push(("DYLD_LIBRARY_PATH".into(), Some(libraries)));
        }
        Ok(launch)
    }

    /// Splits a trial into the commands that run it. Whole layers share one, as in the script.
    pub fn invocations<'a>(&self, cases: &'a [Case]) -> std::slice::Chunks<'a, Case> {
        let share_a_command = self.json || cases.iter().all(|case| case.all_passes);
        if share_a_command {
            cases.chunks(cases.len().max(1))
        } else {
            cases.chunks(1)
        }
    }

    pub fn identity(&self, path: &str) -> Identity {
        let mut supports = poplibs::supports();
        if self.json {
            supports.passes = vec![Pass::Fwd];
            supports.features = supports.features - Tags::new(&[Tag::Partials]);
        }
        // The binary makes its own data.
        for &tag in Tag::OF_DATA {
            supports.excludes.push(Condition::of_tags(&[tag]));
        }
        let (name, version) = if path == "builtin" {
            ("convfuzz layer", env!("CARGO_PKG_VERSION"))
        } else {
            (path, "")
        };
        Identity::new(name, version, supports)
    }
}

pub struct Binary {
    spec: TargetSpec,
    options: BinaryOptions,
    identity: Identity,
    launch: Launch,
    switch: Option<Switch>,
    scratch: Scratch,
    artifacts: PathBuf,
}

impl Binary {
    pub fn open(
        spec: &TargetSpec,
        path: &str,
        options: &BinaryOptions,
        scratch: &Scratch,
        artifacts: &Path,
    ) -> Result<Self> {
        scratch.note_loaded(sources::linked_to(spec, path, scratch)?);
        Ok(Self {
            spec: spec.clone(),
            options: options.clone(),
            identity: options.identity(path),
            launch: options.launch(spec, path, Some(artifacts))?,
            switch: Switch::new(spec.guard_pages()),
            scratch: scratch.clone(),
            artifacts: artifacts.to_owned(),
        })
    }
}

impl Target for Binary {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn calls(&self, trial: &[Case]) -> Vec<Vec<Case>> {
        self.options
            .invocations(trial)
            .map(<[Case]>::to_vec)
            .collect()
    }

    fn obstacle(&self, case: &Case) -> Option<String> {
        let as_given = Case {
            data: Default::default(),
            partials: None,
            ..case.in_pass(case.pass)
        };
        let lack = self.identity.supports.lacks(&as_given)?;
        Some(format!("the command line cannot express {lack}"))
    }

    fn observe(&mut self, call: &Call, manner: Manner) -> Result<Observation> {
        let mut launch = self.launch.clone();
        let mut guarded_side = None;
        if let Some((switch, guard)) = self.switch.as_mut().zip(manner.guard) {
            launch.set(switch.variables());
            guarded_side = Some(switch.set(guard, false));
        }
        let arguments = self
            .options
            .arguments(&self.spec, &call.cases, &self.artifacts, false);
        launch
            .command
            .extend(arguments.into_iter().map(OsString::from));
        let log_limit = self.spec.log_limit();
        let mut process = launch.start(Streams::Logged(log_limit), Some(&self.scratch))?;
        process.memory_ceiling = self.spec.memory_ceiling(&call.cases);
        let ended = process.wait(Some(manner.timeout))?.unwrapped();
        let (log, is_log_cut) = process.take_log();
        let observation = match ended {
            // The loader and the shell exit with these when the program never began.
            Ended::Exited(status @ (126 | 127)) => {
                return Err(Error::Environment(format!(
                    "cannot start {}: status {status}: {}",
                    self.identity.name,
                    text::last_lines(&log, 3)
                )));
            }
            Ended::Exited(status) => Observation::new(Ending::Checked { status }),
            Ended::Signalled(_) | Ended::TimedOut => {
                process.observe_loss("the binary", ended, manner.timeout)
            }
        };
        Ok(Observation {
            log,
            is_log_cut,
            guarded_side,
            ..observation
        })
    }

    fn has_memory(&self) -> bool {
        false
    }
}
