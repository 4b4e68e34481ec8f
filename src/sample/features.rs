//! Switches the optional features of a case on, each with a chance that is itself drawn per case.

use super::bounds::Bounds;
use super::random::{ChaCha, Draw};
use super::sizes::{boundary, tiny};
use crate::case::tags::Tag;
use crate::case::{AutoPad, Axis, Case, Dtype, Layout, Op, Pattern, PlanOptions, PostOp};

pub struct Switches<'a> {
    pub bounds: &'a Bounds,
    pub rng: &'a mut ChaCha,
    /// The chance of each feature, in percent.
    pub feature_chance: u32,
}

/// A stride or a dilation above 1.
fn step(rng: &mut ChaCha) -> i64 {
    if rng.percent(94) {
        rng.pick(&[2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6])
    } else {
        boundary(rng, 3, 4)
    }
}

/// Usual amounts, amounts around the kernel's span, and some wider than a register block.
fn pad(axis: &Axis, rng: &mut ChaCha) -> i64 {
    let span = axis.span();
    match rng.below(16) {
        0..=4 => 1,
        5..=8 => span / 2,
        9 => span - 1,
        10 => span,
        11 => span + rng.between(1, 3),
        12 => boundary(rng, 2, 5),
        _ => rng.between(1, 4),
    }
}

/// Sets the lower end, the upper or both to a small amount with this sign.
fn ends(lower: &mut i64, upper: &mut i64, rng: &mut ChaCha, sign: i64) {
    const UPPER_ONLY: u32 = 0;
    const LOWER_ONLY: u32 = 1;
    let which = rng.below(3);
    if which != UPPER_ONLY {
        *lower = sign * rng.pick(&[1, 1, 2, 3]);
    }
    if which != LOWER_ONLY {
        *upper = sign * rng.pick(&[1, 1, 2, 3]);
    }
}

/// Gives one end a padding of its own.
fn pad_one_end(axis: &mut Axis, rng: &mut ChaCha) {
    let amount = if rng.percent(25) { 0 } else { pad(axis, rng) };
    if rng.percent(50) {
        axis.pad_lower = amount;
    } else {
        axis.pad_upper = amount;
    }
}

/// Truncates the input, the kernel or the result.
fn truncate(axis: &mut Axis, rng: &mut ChaCha) {
    let (lower, upper) = match rng.below(3) {
        0 => (&mut axis.truncation_lower, &mut axis.truncation_upper),
        1 => (
            &mut axis.kernel_truncation_lower,
            &mut axis.kernel_truncation_upper,
        ),
        _ => (
            &mut axis.result_truncation_lower,
            &mut axis.result_truncation_upper,
        ),
    };
    ends(lower, upper, rng, 1);
}

/// Flips the input, the kernel or both.
fn flip(axis: &mut Axis, rng: &mut ChaCha) {
    let (input, kernel) = rng.pick(&[(true, false), (false, true), (false, true), (true, true)]);
    axis.flip_input = input;
    axis.flip_kernel = kernel;
}

/// The options of a PopLibs binary.
pub fn draw_plan(rng: &mut ChaCha) -> PlanOptions {
    let mut plan = PlanOptions {
        tiles: rng.pick(&[4, 16, 24, 64]),
        ..PlanOptions::default()
    };
    for switch in plan.switches() {
        *switch = rng.percent(50);
    }
    plan
}

impl Switches<'_> {
    fn on(&mut self, feature: Tag, chance: u32) -> bool {
        self.rng.percent(chance) && self.bounds.declares(feature)
    }

    /// Applies `edit` to one axis, to all alike, or to each in its own way.
    fn axes(
        &mut self,
        case: &mut Case,
        feature: Tag,
        chance: u32,
        edit: fn(&mut Axis, &mut ChaCha),
    ) {
        if !self.on(feature, chance) {
            return;
        }
        match self.rng.below(3) {
            0 => {
                let index = self.rng.index(case.rank());
                edit(&mut case.axes[index], self.rng);
            }
            1 => {
                // Every axis gets the same draws.
                let start = self.rng.clone();
                for axis in &mut case.axes {
                    self.rng.clone_from(&start);
                    edit(axis, self.rng);
                }
            }
            _ => {
                for axis in &mut case.axes {
                    edit(axis, self.rng);
                }
            }
        }
    }

    pub fn geometry(&mut self, case: &mut Case) {
        let usual = self.feature_chance * 5 / 4;
        let rare = self.feature_chance / 2;
        if case.groups == 1 && self.on(Tag::Groups, self.feature_chance) {
            case.groups = if self.rng.percent(75) {
                1 + tiny(self.rng)
            } else {
                boundary(self.rng, 2, 5)
            };
        }
        self.axes(case, Tag::Stride, usual, |axis, rng| {
            axis.stride = step(rng)
        });
        self.axes(case, Tag::Dilation, self.feature_chance, |axis, rng| {
            axis.dilation = step(rng)
        });
        if case.op == Op::Transposed {
            self.axes(
                case,
                Tag::OutputPadding,
                self.feature_chance * 2,
                |axis, rng| {
                    axis.output_padding = rng.between(1, axis.stride.max(axis.dilation) - 1);
                },
            );
        }
        if self.on(Tag::AutoPad, rare) {
            case.auto_pad = self.rng.pick(&[
                AutoPad::SameUpper,
                AutoPad::SameUpper,
                AutoPad::SameLower,
                AutoPad::SameLower,
                AutoPad::Valid,
            ]);
            return;
        }
        self.axes(case, Tag::Padding, usual, |axis, rng| {
            axis.pad_lower = pad(axis, rng);
            axis.pad_upper = axis.pad_lower;
        });
        self.axes(
            case,
            Tag::AsymmetricPadding,
            self.feature_chance,
            pad_one_end,
        );
        self.axes(case, Tag::NegativePadding, rare, |axis, rng| {
            ends(&mut axis.pad_lower, &mut axis.pad_upper, rng, -1)
        });
        if case.op == Op::Conv {
            self.extra_transforms(case, rare);
        }
    }

    pub fn extra_transforms(&mut self, case: &mut Case, chance: u32) {
        self.axes(case, Tag::InputDilation, chance * 3 / 2, |axis, rng| {
            axis.input_dilation = rng.pick(&[2, 2, 2, 3, 3, 4, 6])
        });
        self.axes(case, Tag::KernelPadding, chance, |axis, rng| {
            ends(
                &mut axis.kernel_pad_lower,
                &mut axis.kernel_pad_upper,
                rng,
                1,
            )
        });
        self.axes(case, Tag::ResultPadding, chance / 2, |axis, rng| {
            ends(
                &mut axis.result_pad_lower,
                &mut axis.result_pad_upper,
                rng,
                1,
            )
        });
        self.axes(case, Tag::Truncation, chance, truncate);
        self.axes(case, Tag::Flip, chance, flip);
    }

    /// What surrounds the arithmetic: bias, fusion, layout, plan and data.
    pub fn settings(&mut self, case: &mut Case) {
        case.bias = self.on(Tag::Bias, 15 + self.feature_chance);
        if self.on(Tag::PostOps, 5 + self.feature_chance * 2 / 3) {
            use PostOp::{Add, Relu};
            case.post_ops = self
                .rng
                .pick::<&[PostOp]>(&[&[Add], &[Relu], &[Add, Relu], &[Relu, Add]])
                .to_vec();
        }
        if self.on(Tag::Layouts, 10 + self.feature_chance) {
            // Fast paths want every operand channels-last, and bugs want one odd operand.
            let all_channels_last = self.rng.percent(30);
            for layout in case.layout.each_mut() {
                *layout = if all_channels_last {
                    Layout::ChannelsLast
                } else {
                    self.rng.pick(Layout::BASIC)
                };
            }
        }
        if self.on(Tag::Partials, self.feature_chance) {
            case.partials = Some(self.rng.pick(&[Dtype::F16, Dtype::F32]));
        }
        case.data.seed = self.rng.word().into();
        let reals_chance = if case.dtype.is_integer() { 40 } else { 12 };
        case.data.pattern = match self.rng.below(100) {
            roll if roll < reals_chance => Pattern::Reals,
            94.. => Pattern::Special,
            _ => Pattern::Integers,
        };
    }
}
