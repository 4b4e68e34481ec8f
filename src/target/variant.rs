//! Other settings for a target: those that the user varies, and those that the target declares.

use super::{TargetSpec, cpu};
use crate::case::condition::Condition;
use serde::{Deserialize, Serialize};

/// One `--vary` or `--vary-env`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Variation {
    /// False for an option of the target.
    pub is_variable: bool,
    pub key: String,
    pub values: Vec<String>,
}

impl Variation {
    pub fn flags(&self) -> [String; 2] {
        let values = self.values.join(",");
        match self.is_variable {
            _ if self.key == cpu::VARIABLE => ["--cpu".into(), values],
            true => ["--vary-env".into(), format!("{}={values}", self.key)],
            false => ["--vary".into(), format!("{}={values}", self.key)],
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
struct Choice {
    is_variable: bool,
    key: String,
    value: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Variant {
    choices: Vec<Choice>,
    /// The cases to which it can make a difference.
    pub condition: Condition,
}

impl Variant {
    /// Every combination. With no variations, that is one.
    pub fn all(variations: &[Variation]) -> Vec<Self> {
        let mut variants = vec![Self::default()];
        for variation in variations {
            let mut longer = Vec::new();
            for variant in &variants {
                for value in &variation.values {
                    let mut variant = variant.clone();
                    variant.choices.push(Choice {
                        is_variable: variation.is_variable,
                        key: variation.key.clone(),
                        value: value.clone(),
                    });
                    longer.push(variant);
                }
            }
            variants = longer;
        }
        variants
    }

    /// Such as `threads=2 ONEDNN_MAX_CPU_ISA=AVX2`.
    pub fn label(&self) -> String {
        let words = self.choices.iter().map(|it| match it.key.as_str() {
            cpu::VARIABLE => format!("cpu={}", it.value),
            key => format!("{key}={}", it.value),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    /// Whether the two give values to the same setting.
    pub(super) fn is_akin_to(&self, other: &Self) -> bool {
        let mut own = self.choices.iter();
        own.any(|own| other.choices.iter().any(|it| it.key == own.key))
    }

    /// Whether the spec leaves all of its settings open.
    pub(super) fn suits(&self, spec: &TargetSpec) -> bool {
        let mut given = spec.options.iter().chain(&spec.environment);
        !given.any(|(key, _)| self.choices.iter().any(|it| it.key == *key))
    }

    pub fn applied_to(&self, spec: &TargetSpec) -> TargetSpec {
        let mut spec = spec.clone();
        spec.variations.clear();
        for choice in &self.choices {
            let settings = match choice.is_variable {
                true => &mut spec.environment,
                false => &mut spec.options,
            };
            settings.retain(|(key, _)| *key != choice.key);
            settings.push((choice.key.clone(), choice.value.clone()));
        }
        spec
    }
}

/// As a target declares it: a label, then perhaps ` if ` and a condition. A key in capitals is a variable.
impl TryFrom<String> for Variant {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let wrong = |cause: &str| format!("the variant {text:?} is wrong: {cause}");
        let (label, condition) = match text.split_once(" if ") {
            Some((label, clauses)) => (label, clauses.parse().map_err(|it: String| wrong(&it))?),
            None => (&*text, Condition::default()),
        };
        let is_name = |key: &str| {
            key.starts_with(|c: char| c.is_ascii_alphabetic())
                && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let choice = |word: &str| {
            let (key, value) = word.split_once('=').filter(|(key, _)| is_name(key))?;
            let key = if key == "cpu" { cpu::VARIABLE } else { key };
            Some(Choice {
                is_variable: !key.contains(char::is_lowercase),
                key: key.into(),
                value: value.into(),
            })
        };
        match label.split(' ').map(choice).collect() {
            Some(choices) => Ok(Self { choices, condition }),
            None => Err(wrong("write it as KEY=VALUE, with a space between two")),
        }
    }
}

impl From<Variant> for String {
    fn from(variant: Variant) -> Self {
        match variant.condition.clause_texts().join(" and ").as_str() {
            "" => variant.label(),
            clauses => format!("{} if {clauses}", variant.label()),
        }
    }
}
