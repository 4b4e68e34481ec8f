//! The cases of a module with a reference: its given shape on each kind of data, and layers near it.

use super::bounds::Bounds;
use super::random::{Draw, Stream, chacha};
use super::{Sampler, Selection, dressing, neighbour};
use crate::base::error::{Result, reject};
use crate::base::machine;
use crate::case::{Case, Data, Magnitude, Pattern, Repeats, Sign, Zeros};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A worker begins so when it declines the given shape.
const NOT_TESTED: &str = "the given shape was not tested: ";
/// The given shape may take half of `--time`, or of this.
const DEFAULT_SECONDS: f64 = 60.0;
/// What one core does in a second: the convolution in both modules and in f64, and the rest on each byte.
const MACS_PER_SECOND: f64 = 2e9;
const BYTES_PER_SECOND: f64 = 2e7;
/// A case's time includes the reference's, which must not turn into the submission's timeout.
const TIMEOUT_MARGIN: f64 = 10.0;
/// The worker holds about twenty copies of the tensors, and may use half of the machine.
const MACHINE_BYTES_PER_BYTE: u64 = 48;
/// The worker lists few layers, so a long run also moves some of them a step further.
const MOVED_PERCENT: u32 = 15;

type Change = fn(&mut Data);
/// Most are real, since integers do not show a narrower type.
const KINDS_OF_DATA: [(Pattern, Change); 10] = [
    (Pattern::Reals, |_| {}),
    (Pattern::Integers, |_| {}),
    (Pattern::Reals, |data| data.x.sign = Sign::Positive),
    (Pattern::Reals, |data| data.x.magnitude = Magnitude::Large),
    (Pattern::Reals, |data| data.x.magnitude = Magnitude::Small),
    (Pattern::Integers, |data| {
        data.x.zeros = Zeros::Scattered;
        data.w.zeros = Zeros::TwoOfFour;
        data.w.repeats = Repeats::Filters;
    }),
    (Pattern::Integers, |data| data.channel_scales = true),
    (Pattern::Reals, |data| {
        data.x.magnitude = Magnitude::Subnormal
    }),
    (Pattern::Special, |_| {}),
    (Pattern::SpecialWeights, |_| {}),
];

/// How a run means to test the given shape.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GivenShape {
    /// Among this many first cases.
    Within(u64),
    /// For this reason.
    LeftOut(String),
}

pub struct Given {
    pub shape: GivenShape,
    /// The given shape in each type and on each kind of data. Empty if it is left out.
    cases: Vec<Case>,
    nearby: Vec<Case>,
}

fn on_each_kind_of_data(given: &Case, bounds: &Bounds) -> Vec<Case> {
    let mut cases = Vec::new();
    for (pattern, change) in KINDS_OF_DATA {
        for &dtype in &bounds.supports.dtypes {
            let mut case = Case {
                dtype,
                data: Data::new(0, pattern),
                ..given.clone()
            };
            change(&mut case.data);
            let is_wanted =
                |case: &Case| bounds.supports.allows(case) && bounds.only.condition.holds(case);
            cases.extend(case.repaired().filter(is_wanted));
        }
    }
    cases
}

/// Why the given shape cannot be run on all of `cases`, if it cannot.
fn obstacle(cases: &[Case], selection: &Selection, timeout: Duration) -> Option<String> {
    let Some(case) = cases.first() else {
        return Some("--only or excludes rules it out".into());
    };
    let machine_share = || Some(machine::total_memory()? / MACHINE_BYTES_PER_BYTE);
    let most_bytes = selection.memory_budget.or_else(machine_share);
    if case.bytes() > most_bytes.unwrap_or(selection.max_bytes()) {
        let mebibytes = case.bytes().div_ceil(1 << 20);
        return Some(format!(
            "it is too large for the machine, with {mebibytes} MiB of tensors and some twenty copies of them (--memory-budget)"
        ));
    }
    if case.macs() > selection.max_macs.unwrap_or(u64::MAX) {
        return Some(format!(
            "it is too large, with {} MACs (--max-macs)",
            case.macs()
        ));
    }
    let each = case.macs() as f64 / MACS_PER_SECOND + case.bytes() as f64 / BYTES_PER_SECOND;
    let needs = [
        (
            "--time",
            2.0 * each * cases.len() as f64,
            selection.seconds.unwrap_or(DEFAULT_SECONDS),
        ),
        ("--timeout", TIMEOUT_MARGIN * each, timeout.as_secs_f64()),
    ];
    let lacking = needs.iter().filter(|(_, needed, allowed)| needed > allowed);
    let flags: Vec<String> = lacking
        .map(|(flag, needed, _)| format!("{flag} {}s", needed.ceil()))
        .collect();
    (!flags.is_empty()).then(|| {
        format!(
            "it is too large for the time, and needs {}",
            flags.join(" ")
        )
    })
}

impl Sampler {
    /// `layers` are those of a worker's greeting. A run that has a list of its own uses none.
    pub fn with_layers(mut self, layers: &[Case], timeout: Duration) -> Result<Self> {
        let (Some((given, nearby)), []) = (layers.split_first(), &self.selection.from[..]) else {
            return Ok(self);
        };
        let given = Given::new(given, nearby, &self, timeout)?;
        for case in given.cases.iter().chain(&given.nearby) {
            self.bounds.max_macs = self.bounds.max_macs.max(case.macs());
            self.bounds.max_bytes = self.bounds.max_bytes.max(case.bytes());
        }
        self.given = Some(given);
        Ok(self)
    }
}

impl GivenShape {
    /// Why it was not tested in full by a run that had this many cases and these unsupported ones.
    pub fn shortfall<'a>(
        &self,
        cases: u64,
        mut reasons: impl Iterator<Item = &'a String>,
    ) -> Option<String> {
        match self {
            Self::LeftOut(reason) => Some(reason.clone()),
            Self::Within(needed) if cases < *needed => Some(format!(
                "it has had every kind of data only after {needed} cases"
            )),
            Self::Within(_) => {
                reasons.find_map(|reason| Some(reason.strip_prefix(NOT_TESTED)?.into()))
            }
        }
    }
}

impl Given {
    fn new(given: &Case, nearby: &[Case], sampler: &Sampler, timeout: Duration) -> Result<Self> {
        let (selection, bounds) = (&sampler.selection, &sampler.bounds);
        let mut nearby = nearby.to_vec();
        nearby.retain(|layer| {
            layer.macs() <= selection.max_macs.unwrap_or(u64::MAX)
                && layer.bytes() <= bounds.max_bytes
        });
        nearby.retain(|layer| !on_each_kind_of_data(layer, bounds).is_empty());
        let mut cases = on_each_kind_of_data(given, bounds);
        let shape = match obstacle(&cases, selection, timeout) {
            Some(reason) if nearby.is_empty() => {
                reject!("{NOT_TESTED}{reason}. No other shape is left to test")
            }
            Some(reason) => {
                cases.clear();
                GivenShape::LeftOut(reason)
            }
            None if nearby.is_empty() => GivenShape::Within(cases.len() as u64),
            None => GivenShape::Within(2 * cases.len() as u64 - 1),
        };
        Ok(Self {
            shape,
            cases,
            nearby,
        })
    }

    /// By default, as many as there are cases of the given shape and nearby layers.
    pub fn count(&self, selection: &Selection) -> Option<u64> {
        let listed = (self.cases.len() + self.nearby.len()) as u64;
        selection
            .cases
            .or(selection.seconds.is_none().then_some(listed))
    }

    /// The given shape takes turns with nearby ones at the start, so that a short run has both.
    pub fn case(&self, index: u64, seed: u64, bounds: &Bounds) -> Case {
        let mut rng = chacha(seed, Stream::Neighbour);
        let turn = if self.nearby.is_empty() {
            Some(index % self.cases.len() as u64)
        } else {
            index.is_multiple_of(2).then_some(index / 2)
        };
        if let Some(given) = turn.and_then(|turn| self.cases.get(turn as usize)) {
            let mut case = given.clone();
            // The worker calls a module many times on this data seed.
            case.data.seed = if index == 0 { 2 } else { rng.word().into() };
            return case;
        }
        let layer = &self.nearby[(seed % self.nearby.len() as u64) as usize];
        let kinds = on_each_kind_of_data(layer, bounds);
        // The first kinds are the plainest, and every term tells on them.
        let mut case = kinds[rng.index(kinds.len()).min(rng.index(kinds.len()))].clone();
        case.data.seed = rng.word().into();
        let mut dressed = case.clone();
        dressing::dress_operands(&mut dressed, bounds);
        if index >= self.nearby.len() as u64 && rng.percent(MOVED_PERCENT) {
            dressed = neighbour::draw(&dressed, bounds, &mut rng).unwrap_or(dressed);
        }
        bounds.finish(dressed, &mut rng).unwrap_or(case)
    }
}
