//! Several values of an option or a variable, each of which gets every case.

use super::cpu;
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
        if self.key == cpu::VARIABLE {
            return ["--cpu".into(), self.values.join(",")];
        }
        let flag = if self.is_variable {
            "--vary-env"
        } else {
            "--vary"
        };
        [
            flag.into(),
            format!("{}={}", self.key, self.values.join(",")),
        ]
    }
}

/// One value for each variation.
#[derive(Debug, Clone, Default)]
pub struct Variant<'a> {
    pub choices: Vec<(&'a Variation, &'a str)>,
}

impl<'a> Variant<'a> {
    /// Every combination. With no variations, that is one.
    pub fn all(variations: &'a [Variation]) -> Vec<Self> {
        let mut variants = vec![Self::default()];
        for variation in variations {
            let mut longer = Vec::new();
            for variant in &variants {
                for value in &variation.values {
                    let mut variant = variant.clone();
                    variant.choices.push((variation, value));
                    longer.push(variant);
                }
            }
            variants = longer;
        }
        variants
    }

    /// Such as `threads=2 ONEDNN_MAX_CPU_ISA=AVX2`.
    pub fn label(&self) -> String {
        let choices = self.choices.iter();
        let settings: Vec<String> = choices
            .map(|(variation, value)| match variation.key.as_str() {
                cpu::VARIABLE => format!("cpu={value}"),
                key => format!("{key}={value}"),
            })
            .collect();
        settings.join(" ")
    }
}
