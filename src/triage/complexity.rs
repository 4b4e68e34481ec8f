//! Which of two cases is simpler. The order steers every failure of one bug to the same case.

use crate::case::params::{self, COUNTS};
use crate::case::tags::{Role, Tags};
use crate::case::{AutoPad, Axis, Case, Data, Layout, Op, PlanOptions, Repeats};
use std::sync::LazyLock;

/// What a bug that needs nothing shrinks to.
pub static PLAINEST: LazyLock<Case> = LazyLock::new(|| Case::new(vec![Axis::new(1, 1)]));

/// These count as several features each, so that an edit may trade one for a few plainer ones.
const ALL_PASSES_WEIGHT: u64 = 4;
const TRANSPOSED_WEIGHT: u64 = 3;
const AUTO_PAD_WEIGHT: u64 = 3;

/// Lower is simpler, and an earlier field outweighs all later ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Complexity {
    cases: u64,
    /// Features and settings, with a weight for each unusual operation, pass and type.
    features: u64,
    rank: u64,
    /// How many of the batch, the groups, the channels and the taps are above 1.
    plural_sizes: u64,
    macs: u64,
    bytes: u64,
    /// The distance of every other number from its neutral value.
    values: u64,
}

fn features(case: &Case) -> u64 {
    static SWITCHES: LazyLock<Tags> =
        LazyLock::new(|| Tags::with_roles(&[Role::Feature, Role::Setting]));
    let switches = SWITCHES.iter().filter(|tag| tag.holds(case)).count() as u64;
    let kind = case.pass as u64
        + case.dtype as u64
        + ALL_PASSES_WEIGHT * u64::from(case.all_passes)
        + TRANSPOSED_WEIGHT * u64::from(case.op == Op::Transposed);
    let auto_pad =
        AUTO_PAD_WEIGHT * u64::from(case.auto_pad != AutoPad::None) + case.auto_pad as u64;
    let stages = (case.pre_ops.len() + case.post_ops.len()) as u64;
    switches + kind + auto_pad + stages + operand_features(case)
}

/// One tag may stand for several operands, so these count each.
fn operand_features(case: &Case) -> u64 {
    let mut count = 0;
    for input in Data::INPUTS {
        let values = case.data.of(input);
        count += values.settings().count() as u64;
        // A constant repeats its filters and has one sign too.
        count += u64::from(values.repeats == Repeats::Constant);
        count += u64::from(!Layout::BASIC.contains(&case.layout_of(input)));
    }
    count
}

/// A stage counts for its position in its enum, which lists the plainer ones first.
fn stage_values(case: &Case) -> u64 {
    let before: u64 = case.pre_ops.iter().map(|&pre_op| pre_op as u64).sum();
    let after: u64 = case.post_ops.iter().map(|&post_op| post_op as u64).sum();
    let pool = case.pool.map_or(0, |it| it.kernel + it.stride + it.pad);
    let mut total = before + after + (pool + case.pointwise_channels.unwrap_or(0)) as u64;
    if let Some(mut quantization) = case.quantization {
        for zero_point in quantization.zero_points_mut() {
            total += zero_point.unsigned_abs();
        }
    }
    total
}

fn values(case: &Case) -> u64 {
    let default_tiles = PlanOptions::default().tiles;
    let mut total = case
        .plan
        .map_or(0, |plan| plan.tiles.abs_diff(default_tiles));
    let layouts = case.layout.x as u64 + case.layout.w as u64 + case.layout.dy as u64;
    total = total.saturating_add(layouts);
    total = total.saturating_add(stage_values(case));
    for axis in &case.axes {
        for param in params::per_axis() {
            total = total.saturating_add((param.get)(axis).abs_diff(param.neutral));
        }
    }
    total
}

impl Complexity {
    pub fn of(cases: &[Case]) -> Self {
        let mut total = Self::default();
        for case in cases {
            total.cases += 1;
            total.features += features(case);
            total.rank += case.rank() as u64;
            total.plural_sizes +=
                COUNTS.iter().filter(|param| (param.get)(case) > 1).count() as u64;
            total.plural_sizes += u64::from(case.taps() > 1);
            total.macs = total.macs.saturating_add(case.macs());
            total.bytes = total.bytes.saturating_add(case.bytes());
            total.values = total.values.saturating_add(values(case));
        }
        total
    }
}
