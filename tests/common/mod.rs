//! Runs the binary as a user would, in a directory of its own.
#![allow(dead_code, reason = "each test suite uses a part of this")]

pub mod docs;

use serde_json::Value;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub const CONVFUZZ: &str = env!("CARGO_BIN_EXE_convfuzz");
pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
/// Only so that a hang fails the test and does not stall the suite.
const PATIENCE: Duration = Duration::from_secs(400);

/// A working directory with links to the repository's `examples`, `fixtures` and `scripts`.
pub struct Place {
    root: tempfile::TempDir,
    /// Stands in for the user's own record of commands.
    pub state: tempfile::TempDir,
}

pub struct Ran {
    pub command: String,
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(
            self.status, status,
            "{}\n{}{}",
            self.command, self.out, self.err
        );
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "no {text:?} from {}\n{}{}",
            self.command,
            self.out,
            self.err
        );
        self
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn cases(&self) -> Vec<Value> {
        self.json_lines()
            .into_iter()
            .map(|line| line["case"].clone())
            .collect()
    }
}

impl Place {
    pub fn new() -> Self {
        // Every test also shows that spaces and accents in a path do no harm.
        let place = Self {
            root: tempfile::Builder::new()
                .prefix("café test ")
                .tempdir()
                .unwrap(),
            state: tempfile::tempdir().unwrap(),
        };
        for name in ["examples", "fixtures", "scripts"] {
            symlink(Path::new(REPOSITORY).join(name), place.path(name)).unwrap();
        }
        fs::create_dir(place.path("tmp")).unwrap();
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn script(&self, name: &str, body: &str) {
        // Written by a child, or a test that forks meanwhile would hold it open and make it "busy".
        self.shell(&format!("cat > {name}"))
            .stdin_bytes(format!("#!/bin/sh\n{body}\n"))
            .run()
            .unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    #[track_caller]
    pub fn summary(&self, run: &str) -> Value {
        self.json(&format!("{run}/summary.json"))
    }

    #[track_caller]
    pub fn findings(&self, run: &str) -> Vec<Value> {
        self.summary(run)["findings"].as_array().unwrap().clone()
    }

    /// The status for a run whose failures a test cannot know: 1 if its summary has any, else `otherwise`.
    #[track_caller]
    pub fn status_due(&self, run: &str, otherwise: i32) -> i32 {
        match self.summary(run)["failed"].as_u64().unwrap() {
            0 => otherwise,
            _ => 1,
        }
    }

    /// The directory of a run's commonest finding.
    #[track_caller]
    pub fn first_finding(&self, run: &str) -> String {
        format!(
            "{run}/findings/{}",
            self.findings(run)[0]["id"].as_str().unwrap()
        )
    }

    /// What must not depend on jobs, shards or interruptions.
    #[track_caller]
    pub fn totals(&self, run: &str) -> Value {
        let summary = self.summary(run);
        let mut findings: Vec<String> = self
            .findings(run)
            .iter()
            .map(|found| format!("{} {} {}", found["id"], found["count"], found["seed"]))
            .collect();
        findings.sort();
        let counts = ["cases", "passed", "weak", "unsupported", "failed"].map(|key| &summary[key]);
        serde_json::json!([counts, findings])
    }

    fn shell(&self, command: &str) -> duct::Expression {
        let path = format!(
            "{}:{}",
            Path::new(CONVFUZZ).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        duct::cmd!("sh", "-c", command)
            .dir(self.root.path())
            .env("PATH", path)
            .env("TMPDIR", self.path("tmp"))
            .env("XDG_STATE_HOME", self.state.path())
            .env_remove("CONVFUZZ_RNG")
            .unchecked()
    }

    pub fn start(&self, command: &str) -> duct::Handle {
        self.shell(command)
            .stdin_null()
            .stdout_capture()
            .stderr_capture()
            .start()
            .unwrap()
    }

    #[track_caller]
    pub fn sh(&self, command: &str) -> Ran {
        finish(&self.start(command), command)
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Ran {
        self.sh(&format!("convfuzz {arguments}"))
    }

    #[track_caller]
    pub fn assert_no_temporary_files(&self) {
        wait_until("the temporary files are gone", || {
            self.path("tmp").read_dir().unwrap().next().is_none()
        });
    }

    /// For a file in which targets wrote process ids.
    #[track_caller]
    pub fn assert_gone(&self, ids: &str) {
        let ids = self.read(ids);
        assert!(!ids.trim().is_empty());
        // A container may have no init to reap orphans.
        let is_alive = |id: &str| {
            !matches!(
                self.sh(&format!("ps -o stat= -p {id}"))
                    .out
                    .trim()
                    .chars()
                    .next(),
                None | Some('Z')
            )
        };
        assert!(
            is_alive(&std::process::id().to_string()),
            "ps does not work"
        );
        wait_until("the target's processes are gone", || {
            !ids.split_whitespace().any(is_alive)
        });
    }
}

#[track_caller]
pub fn finish(handle: &duct::Handle, command: &str) -> Ran {
    let Some(output) = handle.wait_timeout(PATIENCE).unwrap() else {
        handle.kill().unwrap();
        panic!("{command} hangs");
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        command: command.into(),
        status: output.status.code().unwrap_or(-1),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < Duration::from_secs(60),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}
