//! Which target to run and how, as a run records it.

use super::log::{LOG_LIMIT_FOR_RULES, Log};
use super::variant::Variation;
use super::{BinaryOptions, Entry, GuardPages, Launch, adapters, cpu, memory};
use crate::base::error::{Error, Result};
use crate::base::shell;
use crate::case::{Case, Promise};
use crate::oracle::expect::{Expectations, Rule};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// In an option's value, the directory where the target may write files for rules to read.
const ARTIFACTS_PLACEHOLDER: &str = "{artifacts}";

/// Fills new allocations with large values. glibc's per-thread cache would skip that, so it is off.
const POISON: &[(&str, &str)] = match cfg!(target_os = "macos") {
    true => &[("MallocPreScribble", "1"), ("MallocScribble", "1")],
    false => &[
        ("MALLOC_PERTURB_", "128"),
        ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0"),
    ],
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Program {
    Builtin,
    Library {
        name: String,
        python: String,
    },
    Adapter {
        path: PathBuf,
        python: String,
    },
    /// A function or a module class in PyTorch's convention.
    Kernel {
        /// `FILE.py:NAME` or `MODULE:NAME`.
        reference: String,
        /// The project's directory, from which the kernel may import.
        root: PathBuf,
        python: String,
    },
    /// A shell command.
    Worker {
        command: String,
    },
    Binary {
        path: String,
        options: Box<BinaryOptions>,
    },
}

impl Program {
    pub(super) fn flags(&self) -> Vec<String> {
        match self {
            Self::Builtin => vec!["--target".into(), "builtin".into()],
            Self::Library { name, python } => python_target_flags(name, python),
            Self::Adapter { path, python } => python_target_flags(&path.to_string_lossy(), python),
            Self::Kernel {
                reference, python, ..
            } => python_target_flags(reference, python),
            Self::Worker { command } => vec!["--worker".into(), command.clone()],
            Self::Binary { path, options } => {
                let mut flags = vec!["--binary".into(), path.clone()];
                flags.extend(options.flags());
                flags
            }
        }
    }
}

fn python_target_flags(target: &str, python: &str) -> Vec<String> {
    let mut flags = vec!["--target".into(), target.into()];
    if python != adapters::DEFAULT_PYTHON {
        flags.extend(["--python".into(), python.into()]);
    }
    flags
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TargetSpec {
    pub program: Program,
    pub options: Vec<(String, String)>,
    pub timeout_seconds: f64,
    pub memory_limit: Option<u64>,
    pub poisons_heap: bool,
    #[serde(flatten, with = "stored_guard_pages")]
    pub guard_pages: GuardPages,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub environment: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variations: Vec<Variation>,
    /// Whether to leave out the variants that the target declares.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_no_variants: bool,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ignored_promises: BTreeSet<Promise>,
    pub rules: Vec<Rule>,
    /// Where the rules came from, for the commands that we print.
    pub rule_files: Vec<String>,
    /// The random name under which its user keeps the values of its secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secrets_file: Option<String>,
}

/// Stored runs may have `checks_heap` for what is now `after`.
mod stored_guard_pages {
    use super::GuardPages;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(choice: &GuardPages, keys: S) -> Result<S::Ok, S::Error> {
        keys.collect_map([("guard_pages", choice)])
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(keys: D) -> Result<GuardPages, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Stored {
            guard_pages: GuardPages,
            checks_heap: bool,
        }
        let stored = Stored::deserialize(keys)?;
        Ok(match stored.guard_pages {
            GuardPages::Auto if stored.checks_heap => GuardPages::After,
            choice => choice,
        })
    }
}

pub(super) fn this_program() -> Result<OsString> {
    std::env::current_exe()
        .map(Into::into)
        .map_err(|cause| Error::Environment(format!("cannot find convfuzz's own path: {cause}")))
}

impl TargetSpec {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

    pub fn new(program: Program) -> Self {
        let timeout_seconds = Self::DEFAULT_TIMEOUT.as_secs_f64();
        Self {
            program,
            options: Vec::new(),
            timeout_seconds,
            memory_limit: None,
            poisons_heap: true,
            guard_pages: GuardPages::Auto,
            environment: Vec::new(),
            variations: Vec::new(),
            has_no_variants: false,
            ignored_promises: BTreeSet::new(),
            rules: Vec::new(),
            rule_files: Vec::new(),
            secrets_file: None,
        }
    }

    pub fn add_rules(&mut self, file: &str, rules: Vec<Rule>) -> Result<()> {
        for rule in rules {
            // Use and failures are tracked by name.
            if self
                .rules
                .iter()
                .any(|earlier| earlier.name == rule.name && *earlier != rule)
            {
                return Err(Error::Input(format!(
                    "{file}: two rules have the name {:?}; give each its own",
                    rule.name
                )));
            }
            self.rules.push(rule);
        }
        self.rule_files.push(file.into());
        Ok(())
    }

    pub fn timeout(&self) -> Duration {
        Duration::try_from_secs_f64(self.timeout_seconds).unwrap_or(Self::DEFAULT_TIMEOUT)
    }

    pub fn expectations(&self) -> Result<Expectations> {
        Expectations::compile(&self.rules).map_err(Error::Input)
    }

    /// The choice in force for this program.
    pub fn guard_pages(&self) -> GuardPages {
        // The built-in target is safe Rust. A binary starts anew for each case, and would spend the
        // allocator's slots on starting.
        let is_spared = matches!(self.program, Program::Builtin | Program::Binary { .. });
        match self.guard_pages {
            _ if self.variable("LD_PRELOAD").is_some() => GuardPages::Off,
            GuardPages::Auto if is_spared => GuardPages::Off,
            choice => choice,
        }
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        let mut settings = self.environment.iter();
        settings.find(|it| it.0 == name).map(|it| it.1.as_str())
    }

    pub(super) fn memory_ceiling(&self, cases: &[Case]) -> Option<u64> {
        if self.memory_limit.is_some() {
            return None;
        }
        memory::ceiling(cases)
    }

    pub(super) fn log_limit(&self) -> usize {
        if self.rules.is_empty() {
            Log::USUAL_LIMIT
        } else {
            LOG_LIMIT_FOR_RULES
        }
    }

    pub fn python_mut(&mut self) -> Option<&mut String> {
        match &mut self.program {
            Program::Library { python, .. }
            | Program::Adapter { python, .. }
            | Program::Kernel { python, .. } => Some(python),
            Program::Builtin | Program::Worker { .. } | Program::Binary { .. } => None,
        }
    }

    /// Whether the command with no subcommand has a flag for each of its settings.
    pub fn suits_a_single_run(&self) -> bool {
        self.binary_options().is_some()
            && self.guard_pages == GuardPages::Auto
            && self.environment.is_empty()
            && self.variations.is_empty()
    }

    /// Whether the target is a module that is checked against a reference module.
    pub fn has_reference(&self) -> bool {
        self.options.iter().any(|(key, _)| key == "reference")
            && matches!(self.program, Program::Kernel { .. })
    }

    pub fn binary_options(&self) -> Option<&BinaryOptions> {
        if let Program::Binary { options, .. } = &self.program {
            Some(options)
        } else {
            None
        }
    }

    pub fn options_with(&self, artifacts: &Path) -> impl Iterator<Item = (&str, String)> {
        self.options.iter().map(|(key, value)| {
            (
                key.as_str(),
                value.replace(ARTIFACTS_PLACEHOLDER, &artifacts.to_string_lossy()),
            )
        })
    }

    /// The options as a worker gets them in `CONVFUZZ_OPTIONS`. Repeats of a key are joined by commas.
    pub fn options_json(&self, artifacts: &Path) -> String {
        let mut options = std::collections::BTreeMap::<&str, String>::new();
        for (key, value) in self.options_with(artifacts) {
            options
                .entry(key)
                .and_modify(|earlier| *earlier += &format!(",{value}"))
                .or_insert(value);
        }
        serde_json::json!(options).to_string()
    }

    /// The flags that choose this program and its settings, as a user would type them.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = self.program.flags();
        for (key, value) in &self.options {
            flags.extend(["--target-opt".into(), format!("{key}={value}")]);
        }
        for (name, value) in &self.environment {
            flags.extend(match name.as_str() {
                cpu::VARIABLE => ["--cpu".into(), value.clone()],
                _ => ["--env".into(), format!("{name}={value}")],
            });
        }
        flags.extend(self.variations.iter().flat_map(Variation::flags));
        if self.has_no_variants {
            flags.push("--no-variants".into());
        }
        for file in &self.rule_files {
            flags.extend(["--expect".into(), file.clone()]);
        }
        if let Some(bytes) = self.memory_limit {
            flags.extend(["--memory-limit".into(), bytes.to_string()]);
        }
        for promise in &self.ignored_promises {
            flags.extend(["--ignore-promise".into(), promise.to_string()]);
        }
        if !self.poisons_heap {
            flags.push("--no-poison".into());
        }
        if let Some(choice) = self.guard_pages.to_possible_value()
            && self.guard_pages != GuardPages::Auto
        {
            flags.extend(["--guard-pages".into(), choice.get_name().into()]);
        }
        flags
    }

    pub fn describe(&self) -> String {
        shell::join(&self.flags())
    }

    pub fn poison_variables(&self) -> &'static [(&'static str, &'static str)] {
        if self.poisons_heap { POISON } else { &[] }
    }

    /// The environment that every kind of target gets.
    pub fn launch(&self, command: Vec<OsString>, artifacts: Option<&Path>) -> Launch {
        let mut environment: Vec<(String, Option<OsString>)> = Vec::new();
        for &(name, value) in self.poison_variables() {
            // A user's own setting of one of these stands.
            if std::env::var_os(name).is_none() && self.variable(name).is_none() {
                environment.push((name.into(), Some(value.into())));
            }
        }
        for (name, value) in &self.environment {
            environment.push((name.clone(), Some(value.into())));
        }
        if let Some(path) = artifacts {
            environment.push(("CONVFUZZ_ARTIFACTS".into(), Some(path.into())));
        }
        let mut launch = Launch {
            command,
            environment,
            memory_limit: self.memory_limit,
        };
        self.mask_cpu(&mut launch);
        launch
    }

    /// How to start a worker. `scratch` receives any embedded scripts.
    pub(super) fn worker_launch(&self, scratch: &Path, artifacts: &Path) -> Result<Launch> {
        self.launch_for(Entry::Serve, scratch, artifacts)
    }

    /// When a Python worker should become a template for its restarts.
    pub(super) fn template_point(&self) -> Option<&'static str> {
        match self.program {
            // Their `setup` is quick, and may start threads or open a device.
            Program::Library { .. } => Some("before_setup"),
            Program::Adapter { .. } | Program::Kernel { .. } => Some("after_setup"),
            Program::Builtin | Program::Worker { .. } | Program::Binary { .. } => None,
        }
    }

    /// Only a Python target has more than one entry.
    pub fn launch_for(&self, entry: Entry, scratch: &Path, artifacts: &Path) -> Result<Launch> {
        let command = match &self.program {
            Program::Library { name, python } => {
                adapters::command(entry, python, &adapters::shipped(name, scratch)?, scratch)?
            }
            Program::Adapter { path, python } => {
                adapters::command(entry, python, &adapters::transcode(path, scratch)?, scratch)?
            }
            Program::Kernel { python, .. } => adapters::command(
                entry,
                python,
                &adapters::shipped("kernel", scratch)?,
                scratch,
            )?,
            Program::Worker { command } => vec![
                "/bin/sh".into(),
                "-c".into(),
                shell::in_place(command).into(),
            ],
            Program::Builtin | Program::Binary { .. } => vec![this_program()?, "worker".into()],
        };
        let mut launch = self.launch(command, Some(artifacts));
        launch.environment.push((
            "CONVFUZZ_OPTIONS".into(),
            Some(self.options_json(artifacts).into()),
        ));
        if let Program::Kernel {
            reference, root, ..
        } = &self.program
        {
            launch.environment.extend([
                ("CONVFUZZ_KERNEL".into(), Some(reference.into())),
                ("CONVFUZZ_ROOT".into(), Some(root.into())),
            ]);
        }
        Ok(launch)
    }
}
