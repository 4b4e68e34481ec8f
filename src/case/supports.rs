//! What an implementation says it can run, and what it promises about its arithmetic.

use super::condition::Condition;
use super::quantization::byte_range;
use super::tags::{Role, Tag, Tags};
use super::{Case, Dtype, Extra, MAX_RANK, Pass, Promise, is_default};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::LazyLock;

static FEATURES: LazyLock<Tags> = LazyLock::new(|| Tags::with_roles(&[Role::Feature]));

/// What an implementation can run. Parse it from the JSON that a Python adapter's `SUPPORTS` holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Supports {
    pub(crate) ranks: Vec<usize>,
    pub(crate) passes: Vec<Pass>,
    pub(crate) dtypes: Vec<Dtype>,
    #[serde(default)]
    pub(crate) features: Tags,
    /// Combinations that the implementation documents as unsupported.
    #[serde(default)]
    pub(crate) excludes: Vec<Condition>,
    /// The same call twice gives the same bits.
    #[serde(default)]
    pub(crate) deterministic: bool,
    /// 16-bit types are summed in `f32`.
    #[serde(default)]
    pub(crate) accumulates_in_f32: bool,
    /// `f32` operands may be rounded to this type first, as TF32 rounds to the mantissa of `f16`.
    #[serde(default)]
    pub(crate) f32_rounds_to: Option<Dtype>,
    /// Pairs of 8-bit products may saturate at 16 bits, as with x86's `pmaddubsw`.
    #[serde(default)]
    pub(crate) saturates_pairs: Scope,
    /// `i8` weights are never -128.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) symmetric_weights: bool,
    /// A 16-bit result is stored by dropping bits, and not by rounding to nearest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) truncates: bool,
    /// It computes any GELU by the approximation with `tanh`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) approximates_gelu: bool,
    /// It may use Winograd or FFT, with intermediates rounded to the operands' type.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) transforms: bool,
    /// It may read beyond its buffers, so guard pages stop only writes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) reads_past_end: bool,
    /// Results come in the implementation's own type, which the worker then reports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) typed_results: bool,
    /// The type that it computes an `f32` model in by default, if that is a narrower one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) default_precision: Option<Dtype>,
    /// The format of the models that it can load whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) models: Option<String>,
    /// What it hands over besides the result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) extras: Vec<Extra>,
}

/// The cases that a promise is about: all or none, or those that meet a condition or one of several.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub(crate) enum Scope {
    All(bool),
    Only(Condition),
    AnyOf(Vec<Condition>),
}

impl Default for Scope {
    fn default() -> Self {
        Self::All(false)
    }
}

// Deriving this would lose the reason why a condition is wrong.
impl<'de> Deserialize<'de> for Scope {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::Bool(holds) => Ok(Self::All(holds)),
            lists if lists[0].is_array() => Vec::deserialize(lists)
                .map(Self::AnyOf)
                .map_err(serde::de::Error::custom),
            other => Condition::deserialize(other)
                .map(Self::Only)
                .map_err(serde::de::Error::custom),
        }
    }
}

impl Scope {
    pub(crate) fn holds(&self, case: &Case) -> bool {
        match self {
            Self::All(holds) => *holds,
            Self::Only(condition) => condition.holds(case),
            Self::AnyOf(conditions) => conditions.iter().any(|it| it.holds(case)),
        }
    }
}

impl Supports {
    pub(crate) fn everything() -> Self {
        Self {
            ranks: (1..=MAX_RANK).collect(),
            passes: Pass::ALL.to_vec(),
            dtypes: Dtype::ALL.to_vec(),
            // It is drawn only for a layer that pads in no other way.
            features: *FEATURES - Tags::new(&[Tag::Causal]),
            excludes: Vec::new(),
            deterministic: false,
            accumulates_in_f32: false,
            f32_rounds_to: None,
            saturates_pairs: Scope::default(),
            symmetric_weights: false,
            truncates: false,
            approximates_gelu: false,
            transforms: false,
            reads_past_end: false,
            typed_results: false,
            default_precision: None,
            models: None,
            extras: Vec::new(),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        for (key, is_empty) in [
            ("ranks", self.ranks.is_empty()),
            ("passes", self.passes.is_empty()),
            ("dtypes", self.dtypes.is_empty()),
        ] {
            if is_empty {
                return Err(format!("{key} is empty, so nothing could be tested"));
            }
        }
        if let Some(rank) = self
            .ranks
            .iter()
            .find(|rank| !(1..=MAX_RANK).contains(rank))
        {
            return Err(format!(
                "ranks has {rank}; a rank counts spatial axes, from 1 to {MAX_RANK}"
            ));
        }
        if let Some(name) = (self.features - *FEATURES).names().first() {
            return Err(format!(
                "{name:?} is not a feature; use any of {}",
                FEATURES.names().join(", ")
            ));
        }
        if self.excludes.iter().any(|entry| entry.clauses.is_empty()) {
            return Err("an empty entry in excludes excludes everything".into());
        }
        Ok(())
    }

    /// What the case needs that the implementation lacks, if anything.
    pub(crate) fn lacks(&self, case: &Case) -> Option<String> {
        if !self.ranks.contains(&case.rank()) {
            return Some(format!("rank {}", case.rank()));
        }
        if !self.dtypes.contains(&case.dtype) {
            return Some(case.dtype.to_string());
        }
        if let Some(pass) = case
            .passes()
            .iter()
            .find(|pass| !self.passes.contains(pass))
        {
            return Some(pass.to_string());
        }
        let undeclared: Tags = (*FEATURES - self.features)
            .iter()
            .filter(|feature| feature.holds(case))
            .collect();
        if !undeclared.is_empty() {
            return Some(undeclared.names().join(", "));
        }
        if let Some(quantization) = case.quantization
            && self.saturates_pairs.holds(case)
            && case.own_weights.is_none()
            && !quantization
                .unsaturating_weights(case.dtype)
                .contains(&quantization.w_zero_point)
        {
            return Some("weights beyond 7 bits, by saturates_pairs".into());
        }
        let excluded = self.excludes.iter().find(|excluded| excluded.holds(case))?;
        Some(excluded.clause_texts().join(" with "))
    }

    /// The values that drawn weights of a quantised case may have.
    pub(crate) fn weight_range(&self, case: &Case) -> RangeInclusive<i64> {
        let quantization = case.quantization.unwrap_or_default();
        match quantization.weights {
            _ if self.saturates_pairs.holds(case) => quantization.unsaturating_weights(case.dtype),
            Dtype::I8 if self.symmetric_weights => -127..=127,
            weights => byte_range(weights),
        }
    }

    /// False for a pass, type, rank or feature that is not listed. Other tags need no declaration.
    pub(crate) fn declares(&self, tag: Tag) -> bool {
        match tag.role() {
            Role::Pass => self.passes.iter().any(|pass| pass.name() == tag.name()),
            Role::Dtype => self.dtypes.iter().any(|dtype| dtype.name() == tag.name()),
            Role::Rank => self
                .ranks
                .iter()
                .any(|rank| format!("rank{rank}") == tag.name()),
            Role::Feature => self.features.has(tag),
            Role::Setting | Role::Size | Role::Relation => true,
        }
    }

    /// What the implementation promises that makes the data or the check weaker, in words.
    pub(crate) fn weakening_promises(&self) -> Vec<String> {
        let mut promises = Vec::new();
        let seven_bits = "saturates_pairs: 8-bit weights keep to 7 bits";
        match &self.saturates_pairs {
            Scope::All(false) => {}
            Scope::All(true) => promises.push(seven_bits.to_owned()),
            Scope::Only(condition) => promises.push(format!("{seven_bits} with {condition}")),
            Scope::AnyOf(conditions) => promises.extend(
                conditions
                    .iter()
                    .map(|it| format!("{seven_bits} with {it}")),
            ),
        }
        if self.symmetric_weights {
            promises.push("symmetric_weights: no i8 weight is -128".to_owned());
        }
        if self.truncates {
            promises.push("truncates: a 16-bit result may be rounded toward zero".to_owned());
        }
        if self.approximates_gelu {
            promises.push("approximates_gelu: a GELU may be off by 0.0005".to_owned());
        }
        if let Some(dtype) = self.f32_rounds_to {
            promises.push(format!(
                "f32_rounds_to: f32 is checked only to the precision of {dtype}"
            ));
        }
        if self.transforms {
            promises.push("transforms: narrow types get sparse data or a wider bound".to_owned());
        }
        if self.reads_past_end {
            promises.push("reads_past_end: guard pages stop only writes".to_owned());
        }
        promises
    }

    /// Tests the implementation as if it had not made this promise.
    pub(crate) fn ignore(&mut self, promise: Promise) {
        match promise {
            Promise::SaturatesPairs => self.saturates_pairs = Scope::default(),
            Promise::SymmetricWeights => self.symmetric_weights = false,
            Promise::Truncates => self.truncates = false,
            Promise::ApproximatesGelu => self.approximates_gelu = false,
            Promise::F32RoundsTo => self.f32_rounds_to = None,
            Promise::Transforms => self.transforms = false,
            Promise::ReadsPastEnd => self.reads_past_end = false,
        }
    }

    pub(crate) fn allows(&self, case: &Case) -> bool {
        self.lacks(case).is_none()
    }
}

impl FromStr for Supports {
    type Err = String;

    fn from_str(json: &str) -> Result<Self, String> {
        let supports: Self = serde_json::from_str(json).map_err(|cause| cause.to_string())?;
        supports.validate()?;
        Ok(supports)
    }
}
