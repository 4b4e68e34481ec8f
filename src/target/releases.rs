//! A library's releases on PyPI, each in an environment of its own that is kept for next time.

use super::{Launch, Library, Scratch, Streams};
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::base::text;
use pep440_rs::Version;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

const LOG_LIMIT: usize = 64 << 10;
/// PyTorch brings gigabytes.
const PATIENCE: Duration = Duration::from_secs(3600);
/// Written last, so that an install that was cut short is done again.
const READY: &str = "convfuzz-ready";

pub struct Releases {
    library: &'static Library,
    python: OsString,
    /// Holds an environment for each release.
    pub directory: PathBuf,
    scratch: Scratch,
}

/// The output of a command that must succeed.
fn output_of(command: &[&dyn AsRef<std::ffi::OsStr>], scratch: &Scratch) -> Result<String> {
    let launch = Launch {
        command: command.iter().map(|word| word.as_ref().into()).collect(),
        // A quiet pip lists nothing.
        environment: vec![("PIP_QUIET".into(), Some("0".into()))],
        ..Launch::default()
    };
    let mut process = launch.start(Streams::Logged(LOG_LIMIT), Some(scratch))?;
    let ended = process.wait(Some(PATIENCE))?;
    let log = process.take_log().0;
    match ended {
        Ended::Exited(0) => Ok(log),
        _ => Err(Error::Environment(text::last_lines(&log, 1))),
    }
}

fn cache_directory() -> Result<PathBuf> {
    let given = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
    let cache = given.map(PathBuf::from);
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    cache.ok_or_else(|| Error::Environment("set XDG_CACHE_HOME to a place for environments".into()))
}

impl Releases {
    /// `python` decides which wheels fit.
    pub fn new(library: &'static Library, python: &str) -> Result<Self> {
        let scratch = Scratch::new()?;
        let question = "import sys; print('tag', sys.implementation.cache_tag)";
        let answer = output_of(&[&python, &"-c", &question], &scratch)?;
        let tag = answer.lines().find_map(|line| line.strip_prefix("tag "));
        let name = format!("{}-{}", library.name, tag.unwrap_or("python").trim());
        Ok(Self {
            library,
            python: python.into(),
            directory: cache_directory()?.join("convfuzz/releases").join(name),
            scratch,
        })
    }

    /// Those with a wheel for this interpreter, oldest first. pip's own settings say where to look.
    pub fn list(&self) -> Result<Vec<Version>> {
        let project = self.library.package.split('[').next().unwrap_or_default();
        let cannot_list = |cause| match cause {
            Error::Environment(cause) => Error::Environment(format!(
                "pip cannot list the releases of {project}: {cause}"
            )),
            other => other,
        };
        // The interpreter itself may have no pip.
        let python = self.environment("index", |_| Ok(())).map_err(cannot_list)?;
        let listing = output_of(
            &[
                &python,
                &"-m",
                &"pip",
                &"index",
                &"versions",
                &"--only-binary=:all:",
                &project,
            ],
            &self.scratch,
        )
        .map_err(cannot_list)?;
        let line = listing
            .lines()
            .find_map(|line| line.strip_prefix("Available versions: "));
        let listed = line.unwrap_or_default().split(',');
        let mut versions: Vec<Version> = listed.flat_map(|it| it.trim().parse()).collect();
        versions.sort();
        // To pip, `2.5.1` takes in its builds, such as `2.5.1+cpu`.
        versions.dedup_by_key(|version| version.clone().without_local());
        Ok(versions)
    }

    pub fn is_installed(&self, version: &str) -> bool {
        self.directory.join(version).join(READY).is_file()
    }

    /// The interpreter of an environment with this release. `starts` says whether the adapter loads there.
    pub fn install(&self, version: &str, starts: impl Fn(&Path) -> bool) -> Result<PathBuf> {
        self.environment(version, |python| {
            let package = format!("{}=={version}", self.library.package);
            for arguments in self.library.pip_arguments(&package) {
                self.pip_install(python, &arguments)?;
            }
            // Wheels from before NumPy 2 do not say that they need NumPy 1.
            if !starts(python) {
                self.pip_install(python, &[&self.library.needs[..], &["numpy<2"]].concat())?;
            }
            Ok(())
        })
    }

    fn pip_install(&self, python: &Path, arguments: &[&str]) -> Result<()> {
        let mut command: Vec<&dyn AsRef<std::ffi::OsStr>> =
            vec![&python, &"-m", &"pip", &"install"];
        // Wheels only, so that installing runs no one's code.
        command.extend([
            &"--only-binary=:all:" as &dyn AsRef<_>,
            &"--no-compile",
            &"--quiet",
        ]);
        command.extend(arguments.iter().map(|word| word as &dyn AsRef<_>));
        output_of(&command, &self.scratch).map(drop)
    }

    fn environment(&self, name: &str, fill: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
        let root = self.directory.join(name);
        let python = root.join("bin/python");
        let ready = root.join(READY);
        let cannot_write = |cause| Error::writing(&self.directory, cause);
        std::fs::create_dir_all(&self.directory).map_err(cannot_write)?;
        let lock = File::create(self.directory.join("lock")).map_err(cannot_write)?;
        lock.lock().map_err(cannot_write)?;
        if !(ready.is_file() && python.is_file()) {
            output_of(
                &[&self.python, &"-m", &"venv", &"--clear", &root],
                &self.scratch,
            )?;
            fill(&python)?;
            std::fs::write(&ready, "").map_err(cannot_write)?;
        }
        Ok(python)
    }
}
