//! Choosing cases.

use super::{BinaryArgs, DrawArgs, values};
use crate::base::error::{Error, Result, reject};
use crate::base::hash;
use crate::case::Supports;
use crate::case::condition::Clause;
use crate::case::tags::Tag;
use crate::cli::{console, import};
use crate::format::Listed;
use crate::sample::classic::Generator;
use crate::sample::shard::Shard;
use crate::sample::{ModelOptions, Sampler, Selection, Space, Trial};
use rand::TryRng;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Choosing cases")]
pub struct SelectionArgs {
    /// Where to draw cases from [default: classic with --binary, else wide]
    #[arg(long, ignore_case = true, conflicts_with = "from")]
    space: Option<Space>,
    /// The first seed [default: drawn, and printed]
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
    /// How many seeds to try [default: 1000, unless --time or a list says otherwise]
    #[arg(long, value_name = "N", value_parser = values::count)]
    cases: Option<u64>,
    /// Stop after this long, such as 90s or 10m
    #[arg(long, value_parser = values::duration)]
    time: Option<Duration>,
    /// Keep to these values of rank or of a key of the case, such as dtype=f16,bf16
    #[arg(long, value_name = "KEY=A,B")]
    only: Vec<String>,
    /// Every case has all of these tags, such as quantized or neighbours
    #[arg(long, value_name = "TAG,…", value_delimiter = ',')]
    with: Vec<Tag>,
    /// No case has any of these tags
    #[arg(long, value_name = "TAG,…", value_delimiter = ',')]
    without: Vec<Tag>,
    /// The most multiply-accumulates in one case, such as 1e6 or 2G
    #[arg(long, value_name = "N", value_parser = values::count)]
    max_macs: Option<u64>,
    /// The most that one case's tensors may take as f32 [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    memory_budget: Option<u64>,
    /// With --space large: inputs of over 2^31 elements, which needs three times --memory-budget, or 42 GiB
    #[arg(long)]
    huge: bool,
    /// Take cases from a file that import can read, or from an earlier run's findings
    #[arg(long, value_name = "FILE")]
    from: Vec<PathBuf>,
    #[command(flatten)]
    pub models: ModelOptions,
    /// With --from or --space models: also explore each shape's neighbours
    #[arg(long)]
    mutate: bool,
    /// Do only this part of the campaign; K counts from 1
    #[arg(long, value_name = "K/N")]
    pub shard: Option<Shard>,
    #[command(flatten)]
    pub draw: DrawArgs,
}

/// Below 2⁵³ by a wide margin, so that `jq` and JavaScript keep every seed of the run exact.
fn random_seed() -> Result<u64> {
    let word = rand::rngs::SysRng
        .try_next_u64()
        .map_err(|cause| Error::Environment(format!("cannot draw a seed: {cause}; give --seed")))?;
    Ok(word >> 24)
}

fn absolute_unless_stdin(path: &Path) -> PathBuf {
    if path.as_os_str() == "-" {
        return path.to_owned();
    }
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// Tells whether two shards or sittings had the same list, wherever its files were.
fn digest(list: &[Trial]) -> Option<String> {
    if list.is_empty() {
        return None;
    }
    let mut digest = 0;
    for trial in list {
        let mut cases = trial.cases.clone();
        for weights in cases.iter_mut().flat_map(|case| &mut case.own_weights) {
            weights.forget_file();
        }
        let json = serde_json::json!(cases).to_string();
        digest = hash::mix(digest ^ hash::of_text(&json) ^ u64::from(trial.leaves_data_open));
    }
    Some(format!("{digest:016x}"))
}

/// Such a layer passes on drawn weights, which would hide that its own were not tested.
fn check_own_weights(list: &[Trial]) -> Result<()> {
    let layers = list.iter().filter(|trial| trial.leaves_data_open);
    let mut cases = layers.flat_map(|trial| &trial.cases);
    match cases.find_map(|case| case.own_weights.as_ref()?.problem()) {
        Some(problem) => reject!("{problem}; --own-weights=off runs the layers without them"),
        None => Ok(()),
    }
}

impl SelectionArgs {
    /// `--with` and `--without` are short for clauses of `--only`.
    fn conditions(&self) -> Vec<String> {
        let mut conditions = self.only.clone();
        conditions.extend(self.with.iter().map(|&tag| Clause::Has(tag).to_string()));
        conditions.extend(
            self.without
                .iter()
                .map(|&tag| Clause::Lacks(tag).to_string()),
        );
        conditions
    }

    /// The selection, and the cases of `--from`. `seed` stands in for a missing `--seed`.
    pub fn resolve(
        &self,
        has_binary: bool,
        binary: &BinaryArgs,
        seed: Option<u64>,
    ) -> Result<(Selection, Listed)> {
        let space = self.space.unwrap_or(if has_binary {
            Space::Classic
        } else {
            Space::Wide
        });
        let is_fixed_list = !self.from.is_empty() && !self.mutate;
        let is_classic = space == Space::Classic && self.from.is_empty();
        let draw = &self.draw;
        if self.shard.is_some() && self.seed.or(seed).is_none() && !is_fixed_list {
            reject!("--shard needs --seed, so that every shard draws the same campaign");
        }
        if self.mutate && self.from.is_empty() && space != Space::Models {
            reject!("--mutate needs --from or --space models");
        }
        if self.huge && space != Space::Large {
            reject!("--huge needs --space large");
        }
        if !is_classic && (draw.num_convs.is_some() || draw.large || draw.input_type.is_some()) {
            reject!(
                "--num-convs, --large and --input-type apply to --space classic; in other spaces use --only"
            );
        }
        if self.from.is_empty() && self.models.need_a_model() {
            reject!("--size and --own-weights need --from with a model");
        }
        // The value may also come from the environment or from a resumed run, and then says nothing.
        let is_rng_typed =
            std::env::args_os().any(|word| word.as_encoded_bytes().starts_with(b"--rng"));
        if !is_classic && is_rng_typed {
            console::warn("--rng applies only to --space classic, and is ignored");
        }
        let listed = if self.from.is_empty() {
            Listed::default()
        } else {
            import::read_list(&self.from, &self.models)?
        };
        let list = &listed.trials;
        check_own_weights(list)?;
        let has_layers = list.iter().any(|trial| trial.leaves_data_open);
        let mut classic = draw.options(binary);
        // CONVFUZZ_RNG must not make two shards of another space look different.
        if !is_classic {
            classic.rng = Generator::default();
            classic.with_quarter = false;
        }
        let seed = match self.seed.or(seed) {
            _ if is_fixed_list && !has_layers => 0,
            Some(seed) => seed,
            // The shards of a list have to agree.
            None if self.shard.is_some() => 0,
            None => random_seed()?,
        };
        let mut selection = Selection {
            cases: self.cases,
            seconds: self.time.map(|time| time.as_secs_f64()),
            only: self.conditions(),
            max_macs: self.max_macs,
            memory_budget: self.memory_budget,
            huge: self.huge,
            from: self
                .from
                .iter()
                .map(|path| absolute_unless_stdin(path))
                .collect(),
            from_digest: digest(list),
            mutate: self.mutate,
            models: self.models.clone(),
            classic,
            ..Selection::new(space, seed)
        };
        if has_layers {
            selection.space_version = Selection::DRAWING_VERSION;
        }
        Ok((selection, listed))
    }

    /// The flags that would give a stored selection again.
    pub fn of_stored(selection: &Selection, shard: Shard) -> Self {
        let classic = &selection.classic;
        Self {
            space: Some(selection.space),
            seed: Some(selection.seed),
            cases: selection.cases,
            time: selection
                .seconds
                .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
            only: selection.only.clone(),
            with: Vec::new(),
            without: Vec::new(),
            max_macs: selection.max_macs,
            memory_budget: selection.memory_budget,
            huge: selection.huge,
            from: selection.from.clone(),
            mutate: selection.mutate,
            models: selection.models.clone(),
            shard: Some(shard),
            draw: DrawArgs {
                rng: Some(classic.rng),
                num_convs: Some(classic.num_convs).filter(|&count| count != 1),
                tiles_per_ipu: classic.tiles_per_ipu,
                large: classic.large,
                partials_type: classic.partials_type,
                input_type: classic
                    .input_type
                    .map(|dtype| values::InputType(Some(dtype))),
            },
        }
    }

    /// Whether no flag was given, whatever the environment says.
    pub fn is_blank(&self) -> bool {
        Self {
            draw: DrawArgs {
                rng: None,
                ..self.draw.clone()
            },
            ..self.clone()
        } == Self::default()
    }
}

/// `for_binary` adds the options that a PopLibs binary takes.
pub fn sampler(
    selection: Selection,
    list: Vec<Trial>,
    supports: Supports,
    for_binary: bool,
) -> Result<Sampler> {
    let sampler = Sampler::new(selection, supports, list)?;
    if for_binary {
        return Ok(sampler.with_plan_options());
    }
    Ok(sampler)
}
