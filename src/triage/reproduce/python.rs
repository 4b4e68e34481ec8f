//! `repro.py`: the lines that the adapter runs for the case, with its data and the right answer.
//!
//! Only the adapter knows its lines, so `worker/repro.py` writes the scripts. Loading the library is
//! most of that work, so one process writes all of a variant's. We then try each.

use super::python_job::{self, write_file};
use super::{File, Script, Setting};
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::base::{secrets, text};
use crate::target::{Entry, Launch, Scratch, Streams, TimeLimit};
use crate::triage::Finding;
use regex::{Captures, Regex};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const CANNOT_TELL: i32 = 125;
/// On top of the case's own time limit: loading a large library from a cold network disk.
const PATIENCE: Duration = Duration::from_secs(120);
const LOG_LIMIT: usize = 16 << 10;

/// One finding's candidates for its script, as `0.py`, `1.py` and so on.
pub struct Draft {
    directory: PathBuf,
    candidates: usize,
    python: OsString,
}

/// Settings are in the script as string literals in single quotes. A missing variable gives status 125.
fn with_secrets_from_environment(source: &str) -> String {
    let literal = format!(r"(?m)^#.*|'[^'\n]*{}[^'\n]*'", secrets::PLACEHOLDER_PATTERN);
    let literal = Regex::new(&literal).expect("valid pattern");
    let expression = |found: &Captures| {
        if found[0].starts_with('#') {
            return found[0].to_owned();
        }
        let sum = secrets::replace(&found[0], |name| format!(r#"' + os.environ["{name}"] + '"#));
        let sum = sum.trim_start_matches("'' + ");
        sum.trim_end_matches(" + ''").to_owned()
    };
    literal.replace_all(source, expression).into_owned()
}

/// How the process ended, and its output.
fn run(
    launch: &Launch,
    timeout: Duration,
    deadline: Option<Instant>,
    scratch: &Scratch,
) -> Result<(Ended, String)> {
    let limit = TimeLimit::new(timeout, deadline)?;
    let mut process = launch.start(Streams::Logged(LOG_LIMIT), Some(scratch))?;
    match process.wait(Some(limit.duration))? {
        Ended::TimedOut if limit.is_cut => Err(Error::OutOfTime),
        ended => Ok((ended, process.take_log().0)),
    }
}

/// `setting` is where all the findings fail. An error says why there is no script.
pub fn draft(findings: &[&Finding], setting: &Setting, scratch: &Scratch) -> Result<Vec<Draft>> {
    let modules = scratch.directory()?;
    let target = setting.target.with_secrets()?;
    let mut writer = target.launch_for(Entry::Repro, &modules, &modules)?;
    let mut drafts = Vec::new();
    for finding in findings {
        let directory = scratch.directory()?;
        writer.command.push(directory.clone().into());
        drafts.push(Draft {
            candidates: python_job::write(finding, setting, &directory)?,
            directory,
            python: writer.command[0].clone(),
        });
    }
    match run(&writer, PATIENCE, None, scratch)? {
        (Ended::Exited(0), _) => Ok(drafts),
        (_, log) => Err(writing_failed(&text::last_lines(&log, 1))),
    }
}

fn writing_failed(cause: &str) -> Error {
    Error::Environment(format!("writing it failed: {cause}"))
}

impl Draft {
    /// Makes a candidate the directory's `repro.py`.
    fn choose(&self, candidate: usize) -> Result<PathBuf> {
        let source = text::read_document(&self.directory.join(format!("{candidate}.py")))?;
        let path = self.directory.join("repro.py");
        write_file(&path, with_secrets_from_environment(&source).as_bytes())?;
        Ok(path)
    }

    /// The first candidate that fails. If there is no time to see, the one that is likeliest to.
    pub fn finish(
        &self,
        setting: &Setting,
        deadline: Option<Instant>,
        scratch: &Scratch,
    ) -> Result<Script> {
        if let Ok(problem) = text::read_document(&self.directory.join("problem.txt")) {
            return Err(writing_failed(&problem));
        }
        let mut script = Script::default();
        match self.try_each(setting, deadline, scratch) {
            Err(Error::OutOfTime) => {
                self.choose(self.candidates - 1)?;
                script.trial.is_untried = true;
            }
            complaint => script.trial.output = complaint?,
        }
        script.files = File::of_python_script(&self.directory);
        Ok(script)
    }

    /// Returns what the candidate that fails says is wrong.
    fn try_each(
        &self,
        setting: &Setting,
        deadline: Option<Instant>,
        scratch: &Scratch,
    ) -> Result<Option<String>> {
        // The script runs without the target's settings, as it will for whoever gets the report.
        let mut environment = vec![("PYTHONDONTWRITEBYTECODE".into(), Some("1".into()))];
        for name in setting.target.secret_names() {
            let value = secrets::value(&name)?;
            environment.push((name, Some(value.into())));
        }
        let timeout = PATIENCE.saturating_add(setting.target.timeout());
        let mut problem = String::new();
        for candidate in 0..self.candidates {
            let reader = Launch {
                command: vec![self.python.clone(), self.choose(candidate)?.into()],
                environment: environment.clone(),
                memory_limit: None,
            };
            let (ended, log) = run(&reader, timeout, deadline, scratch)?;
            problem = match ended {
                Ended::Exited(0) => "it passed when it was tried".into(),
                Ended::TimedOut => "it timed out when it was tried".into(),
                Ended::Exited(CANNOT_TELL) => {
                    format!("it could not run: {}", text::last_lines(&log, 1))
                }
                _ => {
                    let complaint = log.rsplit_once("AssertionError: FAILED: ");
                    return Ok(complaint.map(|(_, said)| text::excerpt(said.trim_end(), 4000)));
                }
            };
        }
        Err(Error::Environment(problem))
    }
}
