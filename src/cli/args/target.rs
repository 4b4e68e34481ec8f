//! Choosing a target.

use super::{BinaryArgs, values};
use crate::base::error::{Error, Result, reject};
use crate::builtin;
use crate::case::Promise;
use crate::cli::console;
use crate::oracle::expect;
use crate::target::{
    DEFAULT_PYTHON, GuardPages, LIBRARIES, Program, TargetSpec, Variation, cpu, guard, library,
    trust,
};
use std::path::{Path, PathBuf};
use std::time::Duration;

const MAX_VARIANTS: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
pub struct Python {
    /// The interpreter for Python targets [default: $CONVFUZZ_PYTHON, else the python3 beside
    /// convfuzz in its environment, else python3]
    #[arg(long = "python", value_name = "EXE")]
    pub given: Option<String>,
}

/// pip puts us beside the interpreter of a virtual or conda environment, which need not be active.
fn python_of_own_environment() -> Option<String> {
    let program = std::env::current_exe().ok()?;
    let python = program.with_file_name(DEFAULT_PYTHON);
    let root = program.parent()?.parent()?;
    let is_environment = root.join("pyvenv.cfg").is_file() || root.join("conda-meta").is_dir();
    let is_on_path = which::which(DEFAULT_PYTHON).is_ok_and(|found| found == python);
    if is_environment && python.is_file() && !is_on_path {
        python.to_str().map(Into::into)
    } else {
        None
    }
}

impl Python {
    pub fn path(&self) -> String {
        let from_environment = || {
            std::env::var("CONVFUZZ_PYTHON")
                .ok()
                .filter(|path| !path.is_empty())
        };
        let python = self
            .given
            .clone()
            .or_else(from_environment)
            .or_else(python_of_own_environment)
            .unwrap_or(DEFAULT_PYTHON.into());
        anchored(&python)
    }
}

#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Choosing a target")]
pub struct TargetArgs {
    /// builtin, a library that `convfuzz targets` lists, your own adapter FILE.py, or a PyTorch-style kernel as FILE.py:NAME or MODULE:NAME [default: builtin]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["worker", "binary"])]
    target: Option<String>,
    /// Check the module class in --target against this file's Model, with its get_inputs and get_init_inputs
    #[arg(long, value_name = "PROBLEM.py", requires = "target")]
    reference: Option<PathBuf>,
    /// A shell command that speaks the worker protocol
    #[arg(long, value_name = "COMMAND", conflicts_with = "binary")]
    worker: Option<String>,
    /// A self-checking conv binary with PopLibs' command line, or the word builtin
    #[arg(long, value_name = "PATH")]
    binary: Option<String>,
    #[command(flatten)]
    python: Python,
    /// An option for the target, such as device=cuda, threads=2 or fault=wrong-edge
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_value)]
    target_opt: Vec<(String, String)>,
    /// A variable for the target, such as ONEDNN_MAX_CPU_ISA=AVX2. It is recorded, and goes into reproducers, unless it is a secret
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::variable)]
    env: Vec<(String, String)>,
    /// Run every case under each of these values of an option, such as threads=1,4
    #[arg(long, value_name = "KEY=A,B", value_parser = values::key_value)]
    vary: Vec<(String, String)>,
    /// Run every case under each of these values of a variable
    #[arg(long, value_name = "NAME=A,B", value_parser = values::variable)]
    vary_env: Vec<(String, String)>,
    /// Leave out the other settings that the target asks to be run under for a part of the time
    #[arg(long)]
    no_variants: bool,
    /// Run the target as an older x86 CPU. With several names, every case runs as each
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = cpu::NAMES, ignore_case = true)]
    cpu: Vec<String>,
    /// Plant a bug in the built-in target; short for --target-opt fault=NAME
    #[arg(long, value_name = "NAME")]
    fault: Vec<String>,
    /// The time limit for one case [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// The most memory that a target's process may allocate, such as 4G [default: it is stopped once it holds half of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    memory_limit: Option<u64>,
    /// Rules on the target's log, or on a JSON file that it writes
    #[arg(long, value_name = "FILE")]
    expect: Vec<PathBuf>,
    /// Test as if the target had not declared this: saturates_pairs, symmetric_weights, f32_rounds_to, transforms, truncates or reads_past_end
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore_promise: Vec<Promise>,
    /// Leave the target's heap unpoisoned
    #[arg(long)]
    no_poison: bool,
    /// Put an unmapped page beside each heap block, so that a stray access crashes at once [default: auto]
    #[arg(long, value_name = "SIDE")]
    guard_pages: Option<GuardPages>,
    /// Start a stored command that you have never run, such as one in someone else's finding
    #[arg(long)]
    trust: bool,
    #[command(flatten)]
    pub binary_args: BinaryArgs,
}

/// A path that means the same from any directory. A bare name is left for `PATH` to resolve.
fn anchored(path: &str) -> String {
    if path.contains('/') {
        anchored_file(path.as_ref())
    } else {
        path.into()
    }
}

fn anchored_file(path: &Path) -> String {
    std::path::absolute(path)
        .unwrap_or_else(|_| path.to_owned())
        .to_string_lossy()
        .into_owned()
}

fn is_dotted_name(text: &str) -> bool {
    let is_word =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    text.split('.').all(is_word)
}

fn kernel_program(source: &str, attribute: &str, python: String) -> Result<Program> {
    if !is_dotted_name(attribute) {
        reject!("{source}:{attribute} must end with the name of a function or a module class");
    }
    // The Python package hands over a closure as a pickle.
    let is_file = source.ends_with(".py") || source.ends_with(".pickle");
    let source = if is_file && Path::new(source).is_file() {
        anchored_file(source.as_ref())
    } else if !is_file && is_dotted_name(source) {
        source.into()
    } else {
        reject!("cannot find {source}, which must be a Python file or the name of a module");
    };
    let root = std::env::current_dir().map_err(|cause| {
        Error::Environment(format!("cannot find the current directory: {cause}"))
    })?;
    Ok(Program::Kernel {
        reference: format!("{source}:{attribute}"),
        root,
        python,
    })
}

/// The values of `--target-opt`, then those that `--fault` is short for.
pub fn target_options(given: &[(String, String)], faults: &[String]) -> Vec<(String, String)> {
    let mut options = given.to_vec();
    for name in faults {
        options.push(("fault".into(), name.clone()));
    }
    options
}

pub fn warn_of_empty_fault(faults: &[String]) {
    if faults.iter().any(|name| name.trim_matches(',').is_empty()) {
        console::warn("--fault names no fault, so none is planted");
    }
}

/// Refuses what the built-in target would refuse, before it is started.
fn check_builtin_options(spec: &TargetSpec) -> Result<()> {
    for (key, value) in &spec.options {
        let is_checked = match &spec.program {
            Program::Builtin => true,
            // The built-in binary takes other options too.
            Program::Binary { path, .. } => path == "builtin" && key == "fault",
            _ => false,
        };
        if is_checked {
            builtin::faults::Faults::from_option(key, value).map_err(Error::Input)?;
        }
    }
    Ok(())
}

impl TargetArgs {
    pub fn names_a_target(&self) -> bool {
        self.target.is_some() || self.worker.is_some() || self.binary.is_some()
    }

    pub fn spec(&self) -> Result<TargetSpec> {
        let (mut options, rules) = self.binary_args.options(true)?;
        let program = match &self.binary {
            Some(path) => {
                for constraints in options.constraints.iter_mut().flatten() {
                    constraints.path = anchored_file(constraints.path.as_ref());
                }
                Program::Binary {
                    path: anchored(path),
                    options: options.into(),
                }
            }
            None => self.worker_program()?,
        };
        let mut spec = self.apply(TargetSpec {
            rules,
            ..TargetSpec::new(program)
        })?;
        trust::remember(&mut spec);
        Ok(spec)
    }

    /// A stored spec with the flags that were given on top. It must be this user's, or have `--trust`.
    pub fn adjust(&self, stored: TargetSpec) -> Result<TargetSpec> {
        match trust::recall(&stored) {
            Ok(()) => {
                let mut spec = self.apply(stored)?;
                trust::remember(&mut spec);
                Ok(spec)
            }
            Err(_) if self.trust => self.apply(stored),
            Err(refusal) => Err(refusal),
        }
    }

    /// The named target with a stored spec's settings. If those can make it run other code, the spec
    /// must be this user's, or have `--trust`.
    pub fn with_settings_of(&self, stored: TargetSpec) -> Result<TargetSpec> {
        let is_own = trust::recall(&stored).is_ok();
        if !is_own && !self.trust && trust::settings_can_run_code(&stored) {
            reject!(
                "the run's settings can make any target run other code, and you have never run them:\n  {}\nTo use them, add --trust",
                stored.describe()
            );
        }
        let program = self.spec()?.program;
        self.apply(TargetSpec { program, ..stored })
    }

    /// The program, when there is no `--binary`.
    fn worker_program(&self) -> Result<Program> {
        // The device type also decides what the classic space draws, so any target may have it.
        let only_for_binary = BinaryArgs {
            device_type: None,
            ..self.binary_args.clone()
        };
        if only_for_binary != BinaryArgs::default() {
            reject!(
                "--ci-test, --json, --profile, --ipus, determinism checks and constraints files need --binary"
            );
        }
        if let Some(command) = &self.worker {
            if command.trim().is_empty() {
                reject!("--worker needs a command");
            }
            return Ok(Program::Worker {
                command: command.clone(),
            });
        }
        match self.target.as_deref() {
            None | Some("builtin") => Ok(Program::Builtin),
            Some(name) => self.python_program(name),
        }
    }

    fn python_program(&self, name: &str) -> Result<Program> {
        let python = self.python.path();
        if let Some(library) = library(&name.to_ascii_lowercase()) {
            return Ok(Program::Library {
                name: library.name.into(),
                python,
            });
        }
        match std::path::absolute(name) {
            Ok(path) if path.is_file() => Ok(Program::Adapter { path, python }),
            _ if let Some((source, attribute)) = name.rsplit_once(':') => {
                kernel_program(source, attribute, python)
            }
            _ if Path::new(name).extension().is_some() || name.contains('/') => {
                reject!("cannot find the adapter {name}")
            }
            _ => reject!(
                "unknown target {name:?}; use builtin, {}, a FILE.py, FILE.py:NAME or MODULE:NAME",
                LIBRARIES
                    .iter()
                    .map(|library| library.name)
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
        }
    }

    fn apply(&self, mut spec: TargetSpec) -> Result<TargetSpec> {
        let mut options = target_options(&self.target_opt, &self.fault);
        if let Some(path) = &self.reference {
            if !matches!(spec.program, Program::Kernel { .. }) {
                reject!(
                    "--reference needs a module class to check, as in --target FILE.py:ModelNew"
                );
            }
            options.push(("reference".into(), anchored_file(path)));
        }
        spec.options
            .retain(|(key, _)| !options.iter().any(|(given, _)| given == key));
        spec.options.extend(options.iter().cloned());
        if let Some(timeout) = self.timeout {
            spec.timeout_seconds = timeout.as_secs_f64();
        }
        spec.memory_limit = self.memory_limit.or(spec.memory_limit);
        spec.ignored_promises.extend(&self.ignore_promise);
        spec.has_no_variants |= self.no_variants;
        spec.poisons_heap &= !self.no_poison;
        spec.guard_pages = self.guard_pages.unwrap_or(spec.guard_pages);
        self.adjust_variants(&mut spec, &options)?;
        let insists = matches!(
            self.guard_pages,
            Some(GuardPages::After | GuardPages::Before)
        );
        if let Some(obstacle) = guard::obstacle()
            && insists
        {
            reject!("there can be no guard pages here: {obstacle}");
        }
        if self.python.given.is_some() {
            match spec.python_mut() {
                Some(python) => *python = self.python.path(),
                None => console::warn("--python applies only to Python targets, and is ignored"),
            }
        }
        warn_of_empty_fault(&self.fault);
        for path in &self.expect {
            spec.add_rules(&anchored_file(path), expect::read_rules(path)?)?;
        }
        spec.conceal_secrets();
        check_builtin_options(&spec)?;
        Ok(spec)
    }

    /// One value of an option or a variable replaces a stored variation of it.
    fn adjust_variants(&self, spec: &mut TargetSpec, options: &[(String, String)]) -> Result<()> {
        let (mut env, mut vary_env) = (self.env.clone(), self.vary_env.clone());
        let cpus = (cpu::VARIABLE.into(), self.cpu.join(",").to_lowercase());
        match self.cpu.len() {
            0 => {}
            1 => env.push(cpus),
            _ => vary_env.push(cpus),
        }
        for (is_variable, single, varied) in
            [(false, options, &self.vary), (true, &env[..], &vary_env)]
        {
            for (key, _) in single.iter().chain(varied) {
                spec.variations
                    .retain(|earlier| (earlier.is_variable, &earlier.key) != (is_variable, key));
            }
            for (key, list) in varied {
                let values: Vec<String> = list.split(',').map(String::from).collect();
                if values.len() < 2 {
                    reject!("to vary {key}, give it two or more values, as {key}=A,B");
                }
                let flags_for_key = single
                    .iter()
                    .chain(varied)
                    .filter(|(given, _)| given == key);
                if flags_for_key.count() > 1 {
                    reject!("{key} is varied, so give all of its values in one flag");
                }
                spec.variations.push(Variation {
                    is_variable,
                    key: key.clone(),
                    values,
                });
            }
        }
        for (name, value) in &env {
            spec.environment.retain(|(earlier, _)| earlier != name);
            spec.environment.push((name.clone(), value.clone()));
        }
        let counts = spec.variations.iter().map(|varied| varied.values.len());
        if counts.fold(1, usize::saturating_mul) > MAX_VARIANTS {
            reject!(
                "each variant is a process in every job, so there can be at most {MAX_VARIANTS}"
            );
        }
        Ok(())
    }
}
