//! The numbers that a condition can speak of: those of a case, and some that follow from them.

use crate::case::params::{self, COUNTS, Param};
use crate::case::{Axis, Case, MAX_RANK, Op, Output, Pass};
use std::hash::{Hash, Hasher};

/// A number that follows from a case, or from each of its axes.
pub struct Derived {
    key: &'static str,
    is_per_axis: bool,
    get: fn(&Case, &Axis) -> i64,
}

const fn of_case(key: &'static str, get: fn(&Case, &Axis) -> i64) -> Derived {
    Derived {
        key,
        is_per_axis: false,
        get,
    }
}

const fn of_axis(key: &'static str, get: fn(&Case, &Axis) -> i64) -> Derived {
    Derived {
        key,
        is_per_axis: true,
        get,
    }
}

const DERIVED: [Derived; 18] = [
    of_case("rank", |case, _| case.rank() as i64),
    of_case("in_channels", |case, _| {
        case.groups.saturating_mul(case.in_channels_per_group)
    }),
    of_case("out_channels", |case, _| {
        case.groups.saturating_mul(case.out_channels_per_group)
    }),
    of_case("taps", |case, _| case.taps() as i64),
    of_case("positions", |case, _| {
        case.axes
            .iter()
            .map(|axis| axis.field)
            .fold(1, i64::saturating_mul)
    }),
    of_case("x_elements", |case, _| case.elements()[0] as i64),
    of_case("w_elements", |case, _| case.elements()[1] as i64),
    of_case("y_elements", |case, _| case.elements()[2] as i64),
    of_case("terms", terms),
    of_case("x_zero_point", |case, _| {
        case.quantization.map_or(0, |q| q.x_zero_point)
    }),
    of_case("w_zero_point", |case, _| {
        case.quantization.map_or(0, |q| q.w_zero_point)
    }),
    of_case("y_zero_point", |case, _| {
        case.quantization.map_or(0, |q| q.y_zero_point)
    }),
    of_case("post_op_count", |case, _| case.post_ops.len() as i64),
    of_axis("output", |case, axis| axis.output(case.op)),
    of_axis("span", |_, axis| axis.span()),
    of_axis("remainder", |case, axis| axis.remainder(case.op)),
    of_axis("overhang", overhang),
    of_axis("live_taps", |case, axis| {
        axis.triples(case.op).live_taps() as i64
    }),
];

/// The products in one element of the result, on average.
fn terms(case: &Case, _: &Axis) -> i64 {
    let [x, w, y] = case.elements();
    let macs = case.macs();
    let (products, results) = match case.pass {
        Pass::Fwd => (macs, y),
        Pass::BwdData => (macs, x),
        Pass::BwdWeights => (macs, w),
        Pass::BwdBias => (y, case.output_len(Output::Db) as u64),
        // The longer of the two gradients' sums.
        Pass::Training => (macs, x.min(w)),
    };
    products.div_ceil(results.max(1)) as i64
}

/// How far the last window reaches past the end of the input. Negative if it stops short.
fn overhang(case: &Case, axis: &Axis) -> i64 {
    match case.op {
        Op::Conv => axis.pad_upper - axis.remainder(Op::Conv) - axis.result_truncation_upper,
        Op::Transposed => axis.pad_upper - axis.output_padding,
    }
}

#[derive(Clone, Copy)]
pub enum Quantity {
    Count(&'static Param<Case>),
    PerAxis(&'static Param<Axis>),
    Derived(&'static Derived),
}

impl Quantity {
    pub fn all() -> impl Iterator<Item = Self> {
        let counts = COUNTS.iter().map(Self::Count);
        counts
            .chain(params::per_axis().map(Self::PerAxis))
            .chain(DERIVED.iter().map(Self::Derived))
    }

    pub fn named(key: &str) -> Option<Self> {
        Self::all().find(|quantity| quantity.key() == key)
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Count(param) => param.key,
            Self::PerAxis(param) => param.key,
            Self::Derived(derived) => derived.key,
        }
    }

    pub fn is_per_axis(self) -> bool {
        match self {
            Self::Count(_) => false,
            Self::PerAxis(_) => true,
            Self::Derived(derived) => derived.is_per_axis,
        }
    }

    pub fn is_rank(self) -> bool {
        self.key() == "rank"
    }

    /// A number of the whole case is the same on every axis.
    pub fn get(self, case: &Case, axis: usize) -> i64 {
        match self {
            Self::Count(param) => (param.get)(case),
            Self::PerAxis(param) => (param.get)(&case.axes[axis]),
            Self::Derived(derived) => (derived.get)(case, &case.axes[axis]),
        }
    }

    /// Does nothing to a derived number, or with a value that no case can have.
    pub fn set(self, case: &mut Case, axis: usize, value: i64) {
        match self {
            _ if self.check(value).is_err() => {}
            Self::Count(param) => (param.set)(case, value),
            Self::PerAxis(param) => (param.set)(&mut case.axes[axis], value),
            Self::Derived(_) => {}
        }
    }

    pub fn check(self, value: i64) -> Result<(), String> {
        match self {
            Self::Count(param) => param.check(value),
            Self::PerAxis(param) => param.check(value),
            _ if self.is_rank() && !(1..=MAX_RANK as i64).contains(&value) => {
                Err(format!("a rank is from 1 to {MAX_RANK}"))
            }
            Self::Derived(_) => Ok(()),
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Quantity {}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl std::fmt::Debug for Quantity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.key())
    }
}
