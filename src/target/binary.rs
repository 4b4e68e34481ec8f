//! A self-checking binary with PopLibs' command line, started once per trial.

use super::log::{self, Log};
use super::{
    Ended, Failure, Identity, Kind, Launch, Outcome, Sandbox, Streams, Target, TargetSpec, Verdict,
    sandbox, spec,
};
use crate::base::error::{Error, Result};
use crate::base::text;
use crate::case::tags::Tags;
use crate::case::{Case, Pass};
use crate::format::poplibs;
use crate::oracle::expect::{self, Evidence, Expectations};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The status with which a binary says that a case does not fit.
const SKIPPED: i32 = 77;
const PHASES: [&str; 3] = ["fwd", "bwd", "wu"];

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
        arguments.extend((self.ipus > 1).then(|| format!("--ipus={}", self.ipus)));
        arguments.push(format!("--device-type={}", self.device_type));
        let checks_determinism = self.device_type == "Hw" && self.determinism_checks != 0;
        arguments.extend(
            checks_determinism
                .then(|| format!("--num-determinism-checks={}", self.determinism_checks)),
        );
        arguments.extend(self.profile.then(|| "--profile".into()));
        for (phase, constraints) in PHASES.iter().zip(&self.constraints) {
            arguments.extend(constraints.iter().map(
                |Constraints { path, content }| match content {
                    Some(content) if inlines_constraints || !Path::new(path).exists() => {
                        format!("--{phase}-plan-constraints={content}")
                    }
                    _ => format!("--{phase}-plan-constraints-file={path}"),
                },
            ));
        }
        arguments.extend(
            spec.options_with(artifacts)
                .map(|(key, value)| format!("--{key}={value}")),
        );
        arguments
    }

    /// Our own flags that give these options.
    pub(super) fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        let mut add = |is_set: bool, words: &[&str]| {
            flags.extend(words.iter().filter(|_| is_set).map(|word| word.to_string()))
        };
        add(
            self.device_type != Self::DEFAULT_DEVICE,
            &["--device-type", &self.device_type],
        );
        add(self.json, &["--json"]);
        add(self.profile, &["--profile"]);
        add(self.ipus != 1, &["--ipus", &self.ipus.to_string()]);
        add(
            self.determinism_checks != 0,
            &[
                "--num-determinism-checks",
                &self.determinism_checks.to_string(),
            ],
        );
        for (flag, constraints) in [
            "--constraints-file",
            "--bwd-constraints-file",
            "--wu-constraints-file",
        ]
        .iter()
        .zip(&self.constraints)
        {
            constraints
                .iter()
                .for_each(|constraints| add(true, &[flag, &constraints.path]));
        }
        add(self.ci_test, &["--ci-test"]);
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
        if let Some(libraries) =
            std::env::var_os("LIBRARY_PATH").filter(|_| cfg!(target_os = "macos"))
        {
            launch
                .environment
                .push(("DYLD_LIBRARY_PATH".into(), Some(libraries)));
        }
        Ok(launch)
    }

    /// Splits a trial into the commands that run it. Whole layers share one, as in the script.
    pub fn invocations<'a>(&self, cases: &'a [Case]) -> std::slice::Chunks<'a, Case> {
        cases.chunks(if self.json || cases.iter().all(|case| case.all_passes) {
            cases.len().max(1)
        } else {
            1
        })
    }

    pub fn identity(&self, path: &str) -> Identity {
        let mut supports = poplibs::supports();
        if self.json {
            (supports.passes, supports.features) = (
                vec![Pass::Fwd],
                supports.features - Tags::named(&["partials"]),
            );
        }
        // The binary makes its own data.
        supports
            .excludes
            .extend([Tags::named(&["reals"]), Tags::named(&["special"])]);
        let (name, version) = if path == "builtin" {
            ("convfuzz layer", env!("CARGO_PKG_VERSION"))
        } else {
            (path, "")
        };
        Identity {
            name: name.into(),
            version: version.into(),
            supports,
        }
    }
}

pub struct Binary {
    spec: TargetSpec,
    options: BinaryOptions,
    identity: Identity,
    launch: Launch,
    expectations: Expectations,
    sandbox: Sandbox,
    artifacts: PathBuf,
    timeout: Duration,
}

impl Binary {
    pub fn open(
        spec: &TargetSpec,
        path: &str,
        options: &BinaryOptions,
        sandbox: &Sandbox,
    ) -> Result<Self> {
        let artifacts = sandbox.directory()?;
        Ok(Self {
            spec: spec.clone(),
            options: options.clone(),
            identity: options.identity(path),
            launch: options.launch(spec, path, Some(&artifacts))?,
            expectations: spec.expectations()?,
            sandbox: sandbox.clone(),
            artifacts,
            timeout: spec.timeout(),
        })
    }

    fn invoke(&self, cases: &[Case], outcome: &mut Outcome) -> Result<Verdict> {
        let as_given = |case: &Case| Case {
            data: Default::default(),
            partials: None,
            ..case.in_pass(case.pass)
        };
        if let Some(lack) = cases
            .iter()
            .find_map(|case| self.identity.supports.lacks(&as_given(case)))
        {
            return Ok(Verdict::Unsupported(format!(
                "the command line cannot express {lack}"
            )));
        }
        let mut launch = self.launch.clone();
        launch.command.extend(
            self.options
                .arguments(&self.spec, cases, &self.artifacts, false)
                .into_iter()
                .map(OsString::from),
        );
        let has_rules = !self.expectations.is_empty();
        if has_rules {
            sandbox::empty(&self.artifacts);
        }
        let started = Instant::now();
        let mut process = launch.start(
            Streams::Logged(if has_rules {
                log::LOG_LIMIT_FOR_RULES
            } else {
                Log::USUAL_LIMIT
            }),
            Some(&self.sandbox),
        )?;
        let ended = process.wait(Some(self.timeout))?.unwrapped();
        outcome.target_seconds += started.elapsed().as_secs_f64();
        let (log, is_log_cut) = process.take_log();
        let case = &cases[0];
        let failure = match ended {
            Ended::Exited(0) => {
                let evidence = Evidence {
                    log: &log,
                    is_log_cut,
                    artifacts: &self.artifacts,
                };
                let Some(violation) = cases
                    .iter()
                    .find_map(|case| self.expectations.violation(case, &evidence))
                else {
                    return Ok(Verdict::Pass { weak: false });
                };
                Failure::of_violation(&violation, case)
            }
            Ended::Exited(SKIPPED) => {
                return Ok(Verdict::Unsupported(format!(
                    "the binary exited with status {SKIPPED}"
                )));
            }
            // The loader's or the shell's word that the program never began.
            Ended::Exited(code @ (126 | 127)) => {
                return Err(Error::Environment(format!(
                    "cannot start {}: status {code}: {}",
                    self.identity.name,
                    log::last_lines(&log, 3)
                )));
            }
            Ended::Exited(code) => failure_from_log(code, &log, case),
            Ended::Signalled(_) => Failure::new(
                Kind::Crash,
                &format!("the binary {}", ended.describe()),
                case,
            ),
            Ended::TimedOut => Failure::new(
                Kind::Timeout,
                &format!("the binary did not finish in {:?}", self.timeout),
                case,
            ),
        };
        Ok(Failure {
            cases: cases.to_vec(),
            log: Log::shortened(&log),
            may_be_the_machine: ended.may_be_the_machine(),
            ..failure
        }
        .into())
    }
}

fn failure_from_log(code: i32, log: &str, case: &Case) -> Failure {
    let line_with = |words: &str| {
        log.lines()
            .find(|line| line.to_ascii_lowercase().contains(words))
            .map(text::printable)
    };
    match (
        line_with("validation failed"),
        line_with("determinism check failed"),
    ) {
        (Some(line), _) => Failure::new(Kind::WrongResult, &line, case),
        (_, Some(line)) => Failure::new(Kind::Nondeterministic, &line, case),
        // Other output may echo the case, which would give each failure a signature of its own.
        _ => {
            let cause = line_with("error").or_else(|| line_with("what():"));
            let said = cause.clone().unwrap_or_else(|| log::last_lines(log, 1));
            let failure = Failure::new(
                Kind::Error,
                format!("the binary exited with status {code}: {said}")
                    .trim_end_matches([':', ' ']),
                case,
            );
            if cause.is_some() {
                failure
            } else {
                failure.signed(&format!("status {code}"))
            }
        }
    }
}

impl Target for Binary {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn run(&mut self, cases: &[Case]) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        for cases in self.options.invocations(cases) {
            let verdict = self.invoke(cases, &mut outcome)?;
            outcome.add(verdict);
        }
        Ok(outcome)
    }

    fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    fn has_memory(&self) -> bool {
        false
    }
}
