//! Bugs that can be planted in the built-in implementation, each modelled on a real kind of mistake.

mod geometry;
mod machinery;
mod stages;
mod tensors;
mod values;

use super::geometry::Dim;
use super::memory::{Output, Stored};
use super::plan::{PassOptions, Plan, Tile};
use super::stages::Operands;
use crate::case::{Case, Inputs, Op, Pass, Tensor};

/// The stage whose product a fault spoils, and how.
pub enum Hook {
    Options(fn(&mut PassOptions)),
    Plan(fn(&mut Plan)),
    Request(fn(&mut Case)),
    Layouts(fn(&mut Stored)),
    Operands(fn(&Case, &mut Operands)),
    /// Given the previous call.
    History(fn((&Case, &Inputs), &mut Case, &mut Operands)),
    Geometry(fn(&Case, &mut [Dim])),
    Tiles(fn(&Case, &mut [Tile])),
    /// A fast path that looks at the operands' values, given the right result.
    Shortcut(fn(&Case, &Operands, &mut [f32])),
    Output(fn(&Case, &mut Output)),
    /// In a training step, given the gradient that was just computed.
    BetweenGradients(fn(&Tensor, &mut Inputs)),
}

pub struct Fault {
    pub name: &'static str,
    pub class: &'static str,
    pub mistake: &'static str,
    /// The path on which the mistake lies. It need not give a wrong result every time.
    when: fn(&Case) -> bool,
    hook: Hook,
}

impl Fault {
    fn lies_on_path_of(&self, case: &Case) -> bool {
        // An empty batch reaches no kernel, only the code that hands the result back.
        let is_reached = case.batch > 0 || matches!(self.hook, Hook::Output(_));
        is_reached && (self.when)(case)
    }
}

pub fn all() -> impl Iterator<Item = &'static Fault> {
    [
        geometry::FAULTS,
        machinery::FAULTS,
        values::FAULTS,
        tensors::FAULTS,
        stages::FAULTS,
    ]
    .into_iter()
    .flatten()
}

fn is_forward_conv(case: &Case) -> bool {
    case.pass == Pass::Fwd && case.op == Op::Conv
}

/// Drops the rest of the mantissa.
fn keep_bits(bits: i32, value: f64) -> f64 {
    let dropped = f64::MANTISSA_DIGITS as i32 - bits;
    f64::from_bits(value.to_bits() >> dropped << dropped)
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
            .filter(|fault| fault.lies_on_path_of(case))
            .map(|fault| &fault.hook)
    }

    pub(super) fn needs_history(&self) -> bool {
        self.0
            .iter()
            .any(|fault| matches!(fault.hook, Hook::History(_)))
    }
}
