//! `run.json`: everything that decided which cases a run tried, and where.

use crate::base::error::{Error, Result};
use crate::base::{shell, text};
use crate::gate::{Known, KnownFinding};
use crate::model::ModelRecord;
use crate::oracle::{Failure, FailureKind, Side};
use crate::sample::classic::{ClassicOptions, Generator};
use crate::sample::shard::Shard;
use crate::sample::{GivenShape, Selection, Space};
use crate::target::{GuardPages, Sources, TargetSpec};
use crate::triage::Finding;
use crate::triage::reproduce::Setting;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Value, json};
use std::path::Path;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunInfo {
    /// Of this file and of the journal.
    pub version: u32,
    pub convfuzz: String,
    pub started: String,
    pub selection: Selection,
    pub shard: Shard,
    /// The number of cases in this shard, unless only time ends it.
    pub planned: Option<u64>,
    pub jobs: usize,
    pub window: usize,
    /// How the user calls convfuzz, for the commands that we print.
    pub command: String,
    #[serde(flatten)]
    pub setting: Setting,
    #[serde(default, skip_serializing_if = "Sources::is_empty")]
    pub sources: Sources,
    #[serde(deserialize_with = "file_or_its_entries")]
    pub known: Option<Known>,
    #[serde(default)]
    pub tolerances: Tolerances,
    /// In a merged directory, which has no journal of its own: its copies of the shards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged_from: Vec<std::path::PathBuf>,
    /// For a module with a reference.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given: Option<GivenShape>,
    /// The models of `--from`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<ModelRecord>,
}

/// Before version 3, a run stored the entries alone.
fn file_or_its_entries<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Option<Known>, D::Error> {
    let stored = match Value::deserialize(deserializer)? {
        Value::Array(entries) if entries.is_empty() => Value::Null,
        Value::Array(entries) => json!({"findings": entries}),
        stored => stored,
    };
    serde_json::from_value(stored).map_err(de::Error::custom)
}

/// How much may go untested in a good run.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Tolerances {
    /// A share of the drawn cases.
    pub max_unsupported: f64,
    /// Timeouts and kills that there is reason to blame on the machine.
    pub max_excused: u64,
}

impl Default for Tolerances {
    fn default() -> Self {
        Self {
            max_unsupported: 0.9,
            max_excused: 3,
        }
    }
}

impl RunInfo {
    pub const VERSION: u32 = 3;

    pub fn entries(&self) -> &[KnownFinding] {
        self.known.as_ref().map_or(&[], |known| &known.findings)
    }

    pub fn entry(&self, id: &str) -> Option<&KnownFinding> {
        self.entries().iter().find(|entry| entry.id == id)
    }

    /// The known finding that covers a finding with `count` failures in `cases` cases.
    pub fn entry_covering(
        &self,
        finding: &Finding,
        count: u64,
        cases: u64,
    ) -> Option<&KnownFinding> {
        let entries = self.entries().iter();
        let mut applicable = entries.filter(|entry| entry.applies_to(&self.setting.identity));
        applicable.find(|entry| {
            finding.accepted.as_ref() == Some(&entry.id) || entry.allows(finding, count, cases)
        })
    }

    /// Whether the finding will fail the run whatever its count turns out to be.
    pub fn is_new_however_rare(&self, finding: &Finding) -> bool {
        !finding.is_the_machine() && self.entry_covering(finding, 0, 0).is_none()
    }

    /// The command that meets the finding's failure again, from one of its seeds.
    pub fn command_for(&self, finding: &Finding, seed: u64) -> Option<String> {
        let needs_earlier_seeds = finding.needs_history() && finding.original.len() == 1;
        if needs_earlier_seeds || finding.failure.is_in_a_batch() {
            return None;
        }
        self.rerun_command(seed, &finding.failure)
    }

    pub fn read(directory: &Path) -> Result<Self> {
        let path = directory.join("run.json");
        if !path.is_file() {
            return Err(Error::Input(format!(
                "{} is not the directory of a run: it has no run.json",
                directory.display()
            )));
        }
        text::parse_versioned(&text::read_document(&path)?, Self::VERSION)
            .map_err(|cause| Error::reading(&path, cause))
    }

    /// What makes this a different campaign from `other`, if anything.
    pub fn differs_from(&self, other: &Self) -> Option<&'static str> {
        // Shards may see the same files, interpreters and binaries at different paths.
        let selection = |info: &Self| Selection {
            from: Vec::new(),
            ..info.selection.clone()
        };
        let (mine, theirs) = (&self.setting, &other.setting);
        let binary = |setting: &Setting| {
            setting
                .target
                .binary_options()
                .map(|options| (options.device_type.clone(), options.json, options.ipus))
        };
        let base_name =
            |setting: &Setting| setting.identity.name.rsplit('/').next().map(str::to_owned);
        [
            ("seed", self.selection.seed != other.selection.seed),
            ("selection of cases", selection(self) != selection(other)),
            ("number of shards", self.shard.count != other.shard.count),
            (
                "target",
                base_name(mine) != base_name(theirs)
                    || binary(mine) != binary(theirs)
                    || mine.identity.supports != theirs.identity.supports,
            ),
            (
                "version of the target",
                mine.identity.version != theirs.identity.version,
            ),
            ("--target-opt", mine.target.options != theirs.target.options),
            (
                "--env",
                mine.target.environment != theirs.target.environment,
            ),
            ("--vary", mine.target.variations != theirs.target.variations),
            (
                "--no-variants",
                mine.target.has_no_variants != theirs.target.has_no_variants,
            ),
            ("set of rules", mine.target.rules != theirs.target.rules),
        ]
        .into_iter()
        .find_map(|(what, differs)| differs.then_some(what))
    }

    /// The command that tries one seed again. A fixed list has no seeds.
    fn rerun_command(&self, seed: u64, failure: &Failure) -> Option<String> {
        let selection = &self.selection;
        // A campaign guards each side only part of the time, and small blocks never.
        let target = &TargetSpec {
            guard_pages: match failure.guarded_side {
                Some(Side::After) => GuardPages::After,
                Some(Side::Before) => GuardPages::Before,
                None => self.setting.target.guard_pages,
            },
            ..self.setting.target.clone()
        };
        // One seed alone would not visit a declared variant.
        let was_a_visit = target.variations.is_empty() && !failure.fails_under.is_empty();
        if selection.is_fixed_list() || was_a_visit {
            return None;
        }
        let is_plain_classic = selection.space == Space::Classic
            && selection.from.is_empty()
            && selection.only.is_empty()
            && selection.max_macs.is_none();
        let mut words = vec![self.command.clone()];
        if is_plain_classic && target.suits_a_single_run() {
            words.extend(["--seed".into(), seed.to_string()]);
        } else {
            // A run on a reference starts with its given shape, so there a case depends on its place.
            let first = self.given.as_ref().map_or(seed, |_| selection.seed);
            words.push("run".into());
            words.extend(flag("seed", first));
            words.extend(flag("cases", seed.wrapping_sub(first) + 1));
            words.extend(selection_flags(selection));
        }
        words.extend(target.flags());
        words.extend(classic_flags(&selection.classic, target));
        if failure.kind() == FailureKind::Timeout || target.timeout() > TargetSpec::DEFAULT_TIMEOUT
        {
            words.extend(["--timeout".into(), format!("{}s", target.timeout_seconds)]);
        }
        Some(shell::join(&words))
    }
}

fn flag(name: &str, value: impl ToString) -> [String; 2] {
    [format!("--{name}"), value.to_string()]
}

fn selection_flags(selection: &Selection) -> Vec<String> {
    let mut flags = Vec::new();
    for path in &selection.from {
        flags.extend(flag("from", path.display()));
    }
    for size in &selection.models.sizes {
        flags.extend(flag("size", size));
    }
    if flags.is_empty() {
        flags.extend(flag("space", selection.space.name()));
    }
    for condition in &selection.only {
        flags.extend(flag("only", condition));
    }
    if let Some(macs) = selection.max_macs {
        flags.extend(flag("max-macs", macs));
    }
    if let Some(bytes) = selection.memory_budget {
        flags.extend(flag("memory-budget", bytes));
    }
    if selection.mutate {
        flags.push("--mutate".into());
    }
    if selection.huge {
        flags.push("--huge".into());
    }
    if selection.models.own_weights == Some(false) {
        flags.push("--own-weights=off".into());
    }
    flags
}

fn classic_flags(options: &ClassicOptions, target: &TargetSpec) -> Vec<String> {
    let type_name = crate::format::poplibs::type_name;
    let mut flags = Vec::new();
    if options.rng == Generator::Python {
        flags.extend(flag("rng", "python"));
    }
    // The default is named too, if the environment could say otherwise.
    if options.rng == Generator::Chacha && std::env::var_os("CONVFUZZ_RNG").is_some() {
        flags.extend(flag("rng", "chacha"));
    }
    if options.num_convs != 1 {
        flags.extend(flag("num-convs", options.num_convs));
    }
    if let Some(tiles) = options.tiles_per_ipu {
        flags.extend(flag("tiles-per-ipu", tiles));
    }
    if let Some(dtype) = options.input_type {
        flags.extend(flag("input-type", type_name(dtype)));
    }
    if let Some(dtype) = options.partials_type {
        flags.extend(flag("partials-type", type_name(dtype)));
    }
    if options.with_quarter && target.binary_options().is_none() {
        flags.extend(flag("device-type", "Sim21"));
    }
    if options.large {
        flags.push("--large".into());
    }
    flags
}
