//! The flags that choose a campaign's cases, as a run records them.

use super::classic::ClassicOptions;
use super::{large, wide};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// The largest layer of `models`, in 3-D U-Net, has about 300 GMAC.
const DEFAULT_MAX_LISTED_MACS: u64 = 500_000_000_000;
const DEFAULT_TENSOR_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    /// The cases of single_conv_layer_random.py
    Classic,
    /// Small cases with every feature
    Wide,
    /// Layers of 0.1 to 50 GMAC
    Large,
    /// The layers of well-known networks
    Models,
}

impl Space {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Wide => "wide",
            Self::Large => "large",
            Self::Models => "models",
        }
    }
}

// How to read a model. A doc comment here would become the commands' description.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct ModelOptions {
    /// Fix a size that a model leaves open, as height=224 or input=1x3x224x224 [default: 1 for a batch, else 64]
    #[arg(long = "size", value_name = "NAME=N")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<String>,
    /// Whether the layers of a model keep their own weights [default: on]
    #[arg(long, value_name = "on|off", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_weights: Option<bool>,
}

impl ModelOptions {
    /// Whether they ask for what only a model can give.
    pub fn need_a_model(&self) -> bool {
        !self.sizes.is_empty() || self.own_weights == Some(true)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub space: Space,
    pub space_version: u32,
    pub seed: u64,
    pub cases: Option<u64>,
    pub seconds: Option<f64>,
    pub only: Vec<String>,
    pub max_macs: Option<u64>,
    pub memory_budget: Option<u64>,
    pub huge: bool,
    pub from: Vec<PathBuf>,
    /// A hash of the cases in `from`, to tell whether two runs read the same ones.
    pub from_digest: Option<String>,
    pub mutate: bool,
    #[serde(default, flatten)]
    pub models: ModelOptions,
    pub classic: ClassicOptions,
}

impl Selection {
    /// Raise it whenever a seed of any space but `classic` changes its case, or a listed layer its data.
    pub const DRAWING_VERSION: u32 = 3;

    pub fn new(space: Space, seed: u64) -> Self {
        Self {
            space,
            space_version: match space {
                Space::Classic => 1,
                _ => Self::DRAWING_VERSION,
            },
            seed,
            cases: None,
            seconds: None,
            only: Vec::new(),
            max_macs: None,
            memory_budget: None,
            huge: false,
            from: Vec::new(),
            from_digest: None,
            mutate: false,
            models: ModelOptions::default(),
            classic: ClassicOptions::default(),
        }
    }

    /// Whether the shapes are exactly those of `--from`, so that a seed can only choose data.
    pub fn is_fixed_list(&self) -> bool {
        !self.from.is_empty() && !self.mutate
    }

    pub fn max_macs(&self) -> u64 {
        self.max_macs.unwrap_or(match self.space {
            _ if !self.from.is_empty() => DEFAULT_MAX_LISTED_MACS,
            Space::Wide => wide::DEFAULT_MAX_MACS,
            Space::Large => large::DEFAULT_MAX_MACS,
            Space::Classic | Space::Models => DEFAULT_MAX_LISTED_MACS,
        })
    }

    pub fn max_bytes(&self) -> u64 {
        self.memory_budget.unwrap_or(if self.huge {
            large::HUGE_BYTES
        } else {
            DEFAULT_TENSOR_BYTES
        })
    }
}
