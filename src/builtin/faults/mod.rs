//! Bugs that can be planted in the built-in implementation, each modelled on a real kind of mistake.

mod geometry;
mod machinery;

use super::geometry::Dim;
use super::layer::PassOptions;
use super::memory::{Operands, Output, Stored};
use super::plan::Tile;
use crate::case::{Case, Inputs};

/// The stage whose product a fault spoils, and how.
pub enum Hook {
    Options(fn(&mut PassOptions)),
    Request(fn(&mut Case)),
    Layouts(fn(&mut Stored)),
    Operands(fn(&Case, &mut Operands)),
    /// Given the previous call.
    History(fn((&Case, &Inputs), &mut Case, &mut Operands)),
    Geometry(fn(&Case, &mut [Dim])),
    Tiles(fn(&Case, &mut [Tile])),
    Output(fn(&Case, &mut Output)),
}

pub struct Fault {
    pub name: &'static str,
    pub class: &'static str,
    pub mistake: &'static str,
    /// The path on which the mistake lies. It need not give a wrong result every time.
    when: fn(&Case) -> bool,
    hook: Hook,
}

pub fn all() -> impl Iterator<Item = &'static Fault> {
    geometry::FAULTS.iter().chain(machinery::FAULTS)
}

/// One line per fault, for `--fault list`.
pub fn listing() -> String {
    all()
        .map(|fault| format!("{:<26}{:<16}{}\n", fault.name, fault.class, fault.mistake))
        .collect()
}

#[derive(Clone, Default)]
pub struct Faults(Vec<&'static Fault>);

impl Faults {
    /// From names separated by commas.
    pub fn parse(names: &str) -> Result<Self, String> {
        let find = |name: &str| {
            let fault = all().find(|fault| fault.name == name.trim().replace('_', "-"));
            fault.ok_or_else(|| {
                format!(
                    "unknown fault {name:?}; use one of {}",
                    all().map(|fault| fault.name).collect::<Vec<_>>().join(", ")
                )
            })
        };
        names
            .split(',')
            .filter(|name| !name.is_empty())
            .map(find)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// From a `--target-opt`.
    pub fn from_option(key: &str, value: &str) -> Result<Self, String> {
        if key == "fault" {
            Self::parse(value)
        } else {
            Err(format!(
                "the built-in target has no option {key:?}; its only option is fault=NAME"
            ))
        }
    }

    pub(super) fn triggered_by(&self, case: &Case) -> impl Iterator<Item = &'static Hook> {
        self.0
            .iter()
            .filter(|fault| (fault.when)(case))
            .map(|fault| &fault.hook)
    }

    pub(super) fn needs_history(&self) -> bool {
        self.0
            .iter()
            .any(|fault| matches!(fault.hook, Hook::History(_)))
    }
}
