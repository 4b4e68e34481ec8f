//! The files that a target is made of, so that a resumed run can tell whether it is still the same.

use super::{Program, Scratch, Streams, TargetSpec};
use crate::base::error::Result;
use crate::base::{hash, secrets};
use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMaps, Stat};
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

/// Of a library that the user did not name. It has the build id, and CUDA's libraries come to gigabytes.
const HASHED_BYTES: u64 = 64 << 20;
const LDD_PATIENCE: Duration = Duration::from_secs(30);
const LDD_LOG_LIMIT: usize = 1 << 20;

/// The digest of each file, by its path.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources(BTreeMap<String, String>);

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn digest(path: &Path, most_bytes: u64) -> Option<String> {
    let size = path.metadata().ok().filter(|it| it.is_file())?.len();
    let content = File::open(path).ok()?.take(most_bytes);
    hash::sha256(size.to_le_bytes().chain(content)).ok()
}

impl Sources {
    /// For a target that has been opened in `scratch`.
    pub fn of(spec: &TargetSpec, scratch: &Scratch) -> Self {
        let named = spec
            .possible_paths()
            .into_iter()
            .map(|path| (path, u64::MAX));
        let loaded = scratch
            .loaded()
            .into_iter()
            .map(|path| (path, HASHED_BYTES));
        let mut digests = BTreeMap::new();
        for (path, most_bytes) in named.chain(loaded) {
            let path = std::path::absolute(&path).unwrap_or(path);
            let name = secrets::mask(&path.to_string_lossy());
            if !digests.contains_key(&name)
                && path.extension().is_none_or(|it| it != "log")
                && let Some(digest) = digest(&path, most_bytes)
            {
                digests.insert(name, digest);
            }
        }
        Self(digests)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A project may have moved, and a compiler's output has a new name each time. So a file that
    /// was not there before is held against those with its name, if there were any.
    pub fn changed_since(&self, earlier: &Self) -> Vec<&str> {
        let has_changed = |path: &str, digest: &String| {
            if let Some(before) = earlier.0.get(path) {
                return before != digest;
            }
            let mut namesakes = earlier.0.iter();
            namesakes.any(|(other, _)| file_name(other) == file_name(path))
                && !earlier.0.values().any(|before| before == digest)
        };
        let changed = self.0.iter().filter(|(path, it)| has_changed(path, it));
        changed.map(|(path, _)| path.as_str()).collect()
    }
}

impl TargetSpec {
    /// Each word of the flags, and each part of one, that could name something that the target reads.
    pub(super) fn possible_paths(&self) -> Vec<PathBuf> {
        static OUTPUT: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(>+|\btee( -a)?)\s*\S+").expect("valid pattern"));
        let mut words = self.flags();
        let mut paths = Vec::new();
        match &self.program {
            Program::Worker { command } => {
                words.retain(|word| word != command);
                let parts = shlex::split(&OUTPUT.replace_all(command, "")).unwrap_or_default();
                let program = parts.iter().find(|part| !part.contains('='));
                paths.extend(program.and_then(|program| which::which(program).ok()));
                words.extend(parts);
            }
            Program::Binary { path, .. } => paths.extend(which::which(path)),
            // A library's name is no path.
            Program::Library { name, .. } => words.retain(|word| word != name),
            _ => {}
        }
        for word in &words {
            let value = word.split_once('=').map_or(&**word, |(_, value)| value);
            let parts = value.split([':', ',', ';']).chain([value, word]);
            paths.extend(parts.map(PathBuf::from));
        }
        paths
    }
}

impl Program {
    /// Whether both start the same thing, wherever its files are.
    pub fn is_like(&self, other: &Self) -> bool {
        static DIRECTORY: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\S*/").expect("valid pattern"));
        let names = |program: &Self| -> Vec<String> {
            if let Self::Worker { command } = program {
                return vec![DIRECTORY.replace_all(command, "").into()];
            }
            // An interpreter is known by its library's version.
            let flags = program.flags();
            let python = flags.iter().position(|flag| flag == "--python");
            let is_python = |index| python.is_some_and(|at| index == at || index == at + 1);
            let others = flags.iter().enumerate().filter(|(at, _)| !is_python(*at));
            others.map(|(_, flag)| file_name(flag).into()).collect()
        };
        names(self) == names(other)
    }

    /// Whether a file that it has loaded is the machine's, or goes by a version that the target reports.
    fn takes_for_granted(&self, path: &Path) -> bool {
        static COMMON: LazyLock<Regex> = LazyLock::new(|| {
            let runtime = r"/(ld-[^/]*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so";
            let pattern = format!(r"^(/usr)?/s?bin/|/lib(64)?/python3[^/]*/|{runtime}");
            Regex::new(&pattern).expect("valid pattern")
        });
        let is_of_an_installation = |root: &Path| {
            let has = |name: &str| root.join(name).exists();
            let is_within = |name: &&str| path.starts_with(root.join(name));
            ["bin", "lib", "lib64"].iter().any(is_within)
                && (root.parent().is_none() || root == "/usr" || has("conda-meta"))
        };
        let is_python = !matches!(self, Self::Worker { .. } | Self::Binary { .. });
        COMMON.is_match(&path.to_string_lossy())
            || (is_python && path.ancestors().any(is_of_an_installation))
    }
}

/// The programs, libraries and scripts of a process. Nothing without Linux's `/proc`.
fn files_of(process: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for map in MemoryMaps::from_file(process.join("maps"))
        .into_iter()
        .flatten()
    {
        if let MMapPath::Path(path) = map.pathname
            && map.perms.contains(MMPermissions::EXECUTE)
        {
            files.push(path);
        }
    }
    let arguments = std::fs::read_to_string(process.join("cmdline")).unwrap_or_default();
    let directory = process.join("cwd").read_link().unwrap_or_default();
    let script = arguments
        .split('\0')
        .skip(1)
        .find(|it| !it.starts_with('-'));
    files.extend(script.map(|script| directory.join(script)));
    files
}

/// What the processes of a worker that has just greeted have loaded.
pub(super) fn loaded_by(program: &Program, group: u32) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    if *program == Program::Builtin {
        return files;
    }
    for process in Path::new("/proc")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
    {
        let stat = Stat::from_file(process.path().join("stat"));
        if stat.is_ok_and(|stat| stat.pgrp as u32 == group) {
            files.extend(files_of(&process.path()));
        }
    }
    files.retain(|path| !program.takes_for_granted(path));
    files
}

/// The libraries of a binary, which does not live long enough to be looked at. None without `ldd`.
pub(super) fn linked_to(spec: &TargetSpec, path: &str, scratch: &Scratch) -> Result<Vec<PathBuf>> {
    let (Ok(ldd), Ok(binary)) = (which::which("ldd"), which::which(path)) else {
        return Ok(Vec::new());
    };
    let launch = spec.launch(vec![ldd.into(), binary.into()], None);
    let mut process = launch.start(Streams::Logged(LDD_LOG_LIMIT), Some(scratch))?;
    process.wait(Some(LDD_PATIENCE))?;
    let listing = process.take_log().0;
    let lines = listing.lines();
    let libraries = lines.filter_map(|line| Some(line.split_once("=> ")?.1.rsplit_once(" (")?.0));
    let mut libraries: Vec<PathBuf> = libraries.map(PathBuf::from).collect();
    libraries.retain(|path| !spec.program.takes_for_granted(path));
    Ok(libraries)
}
