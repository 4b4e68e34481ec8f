//! Moves operands across their type's range by powers of two, which changes no rounding.
//!
//! A channel's power is taken out of one factor as it is put into the other, so all the terms of
//! a sum keep the same unit.

use super::form::Form;
use super::planes::{Channels, Planes};
use super::recipe::{Base, Check, Recipe};
use super::rounding::narrowest;
use crate::case::stages::Action;
use crate::case::{Case, Dtype, Input, Inputs, MAX_INTEGER, Magnitude, Output, Pass, Supports};
use crate::sample::random::{ChaCha, Draw};
use std::ops::RangeInclusive;

/// Exponents that keep an `f16` finite, and above what hardware may flush.
const F16_RANGE: RangeInclusive<i32> = -13..=15;
/// The same for `f32` and `bf16`, less room for the intermediates of Winograd and FFT.
const F32_RANGE: RangeInclusive<i32> = -100..=100;
/// The most by which a channel's exponent differs from its tensor's.
const MAX_SPREAD: i32 = 12;
const FACTORS: [Input; 3] = [Input::X, Input::W, Input::Dy];

/// Exponents of two. All are zero by default.
#[derive(Clone, Default)]
pub struct Scales {
    /// In the order of `FACTORS`.
    tensors: [i32; 3],
    in_channels: Vec<i32>,
    out_channels: Vec<i32>,
}

/// The factor by which each element of a result was scaled.
#[derive(Clone)]
pub struct Units {
    /// How many consecutive elements share a factor.
    run: usize,
    /// One for each run, and then they repeat.
    of_runs: Vec<f32>,
}

impl Units {
    pub fn one() -> Self {
        Self {
            run: 1,
            of_runs: vec![1.0],
        }
    }

    /// For `y`, from one value for each channel or one for all.
    pub fn of_channels(case: &Case, of_runs: Vec<f32>) -> Self {
        Self {
            run: case.y_shape()[2..].iter().product(),
            of_runs,
        }
    }

    /// For `y`, by how much each filter of a model's own weights outweighs a drawn one.
    pub fn of_filters(case: &Case, w: &[f32]) -> Self {
        const DRAWN_MEAN_SQUARE: f64 = 0.365;
        /// A filter that is nearly dead still shares in the errors of its bias and of the others.
        const LEAST_SHARE: f32 = 1.0 / 16.0;
        let planes = Planes::of(case, Input::W);
        let mut squares = vec![0.0; case.y_shape()[1]];
        for (plane, values) in w.chunks(planes.length).enumerate() {
            let of_plane: f64 = values.iter().map(|&w| f64::from(w).powi(2)).sum();
            squares[planes.channels(plane).output] += of_plane;
        }
        let drawn = DRAWN_MEAN_SQUARE * (w.len() / squares.len()) as f64;
        let sizes = || squares.iter().map(|sum| (sum / drawn).sqrt() as f32);
        let largest = sizes().fold(0.0, f32::max);
        if !largest.is_normal() {
            return Self::one();
        }
        Self::of_channels(
            case,
            sizes()
                .map(|size| size.max(LEAST_SHARE * largest))
                .collect(),
        )
    }

    /// For a result whose shape is no longer the convolution's.
    pub fn largest(&self) -> Self {
        Self {
            run: 1,
            of_runs: vec![self.of_runs.iter().copied().fold(0.0, f32::max)],
        }
    }

    pub fn uniform(&self) -> Option<f32> {
        (self.of_runs.len() == 1).then(|| self.of_runs[0])
    }

    pub fn at(&self, index: usize) -> f32 {
        self.uniform()
            .unwrap_or_else(|| self.of_runs[index / self.run % self.of_runs.len()])
    }
}

fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((127 + exponent) as u32) << 23)
}

/// The exponents by which operands and results may be scaled.
struct Room {
    operand: RangeInclusive<i32>,
    result: RangeInclusive<i32>,
}

impl Room {
    /// `None` if the data must stay as it is.
    fn of(case: &Case, promises: &Supports, recipe: &Recipe, forms: &[Form]) -> Option<Self> {
        let range = match narrowest(case, promises) {
            Dtype::F64 | Dtype::F32 | Dtype::Bf16 => F32_RANGE,
            // A transform's intermediates need all of this range.
            Dtype::F16 if !promises.transforms => F16_RANGE,
            Dtype::F16 | Dtype::Fp8 | Dtype::I8 | Dtype::U8 => return None,
        };
        let (smallest, largest) = match recipe.base {
            Base::Integers { .. } => (0, MAX_INTEGER.ilog2() as i32),
            Base::FullRange => (-2, 0),
        };
        let mut terms = 1;
        for (form, &output) in forms.iter().zip(case.outputs()) {
            terms = terms.max(form.terms().min(recipe.kept(output)));
        }
        let sum = terms * *recipe.products().end() as usize + case.addends() * MAX_INTEGER;
        let finest = match recipe.check {
            Check::Exact(_) => 0,
            Check::Derived => 2 * smallest - recipe.rounding.bits,
        };
        let (low, high) = range.into_inner();
        Some(Self {
            operand: low - smallest..=high - largest,
            result: (low - finest).min(0)..=(high - sum.next_power_of_two().ilog2() as i32).max(0),
        })
    }

    /// Leaves room for a term from the wrong channel too, so that it shows as one and not as infinity.
    fn holds(&self, case: &Case, tensors: [i32; 3], spread: i32) -> bool {
        let fits = |exponent: i32, below: i32, above: i32, range: &RangeInclusive<i32>| {
            range.contains(&(exponent - below * spread))
                && range.contains(&(exponent + above * spread))
        };
        let scales = Scales {
            tensors,
            ..Scales::default()
        };
        let mut results = case.outputs().iter().map(|&output| scales.tensor(output));
        tensors
            .iter()
            .all(|&exponent| fits(exponent, 2, 2, &self.operand))
            && results.all(|exponent| fits(exponent, 2, 3, &self.result))
    }
}

/// Whether each factor should grow or shrink.
fn directions(case: &Case) -> [i32; 3] {
    let magnitudes = FACTORS.map(|input| case.data.of(input).magnitude);
    FACTORS.map(|input| match case.data.of(input).magnitude {
        Magnitude::Large => 1,
        Magnitude::Small | Magnitude::Subnormal => -1,
        // What a subnormal contributes shows only in a normal product.
        Magnitude::Unit => {
            i32::from(case.reads(input) && magnitudes.contains(&Magnitude::Subnormal))
        }
    })
}

/// Exponents within `±spread`. With two or more channels, both ends of that range occur.
fn channel_exponents(count: i64, spread: i32, rng: &mut ChaCha) -> Vec<i32> {
    let limit = i64::from(spread);
    let mut exponents: Vec<i32> = (0..count)
        .map(|_| rng.between(-limit, limit) as i32)
        .collect();
    let first = rng.index(exponents.len());
    exponents[first] = spread;
    exponents[(first + 1) % count as usize] = -spread;
    exponents
}

impl Scales {
    pub fn draw(
        case: &Case,
        promises: &Supports,
        recipe: &Recipe,
        forms: &[Form],
        rng: &mut ChaCha,
    ) -> Self {
        let mut scales = Self::default();
        // An activation is flat or straight far from zero, where it would hide a fault or have none.
        if case.has_action(Action::is_inexact) && case.own_weights.is_none() {
            let typical = (recipe.typical_sum(&forms[0]) / 2.0) as u64;
            scales.tensors[1] = -(typical.max(1).ilog2() as i32);
        }
        if !case.data.is_scaled() {
            return scales;
        }
        let Some(room) = Room::of(case, promises, recipe, forms) else {
            return scales;
        };
        let mut spread = 0;
        // A transform may pack two channels into one complex number, and so mix their errors.
        if case.data.channel_scales && !promises.transforms {
            let fitting = (1..=MAX_SPREAD).rfind(|&spread| room.holds(case, [0; 3], spread));
            spread = fitting.unwrap_or(0);
            scales.in_channels =
                channel_exponents(case.groups * case.in_channels_per_group, spread, rng);
            scales.out_channels =
                channel_exponents(case.groups * case.out_channels_per_group, spread, rng);
        }
        let directions = directions(case);
        let at = |distance: i32| directions.map(|direction| direction * distance);
        let farthest = (1..=*F32_RANGE.end())
            .rfind(|&distance| room.holds(case, at(distance), spread))
            .unwrap_or(0);
        // Most mistakes grow towards the ends of the range.
        let is_at_the_end = farthest <= *F16_RANGE.end() || rng.percent(50);
        scales.tensors = at(if is_at_the_end {
            farthest
        } else {
            rng.between(i64::from(farthest / 2), i64::from(farthest)) as i32
        });
        scales
    }

    fn tensor(&self, output: Output) -> i32 {
        let [x, w, dy] = self.tensors;
        match output {
            Output::Y => x + w,
            Output::Dx => w + dy,
            Output::Dw => x + dy,
            Output::Db => dy,
        }
    }

    fn of_in_channel(&self, channels: Channels) -> i32 {
        self.in_channels.get(channels.input).copied().unwrap_or(0)
    }

    fn of_out_channel(&self, channels: Channels) -> i32 {
        self.out_channels.get(channels.output).copied().unwrap_or(0)
    }

    fn of_input(&self, input: Input, channels: Channels) -> i32 {
        let [x, w, dy] = self.tensors;
        let inward = self.of_in_channel(channels);
        let outward = self.of_out_channel(channels);
        match input {
            Input::X => x + inward,
            Input::W => w + outward - inward,
            Input::Dy => dy - outward,
            Input::Bias | Input::Residual => self.of_output(Output::Y, channels),
        }
    }

    fn of_output(&self, output: Output, channels: Channels) -> i32 {
        let inward = self.of_in_channel(channels);
        let outward = self.of_out_channel(channels);
        self.tensor(output)
            + match output {
                Output::Y => outward,
                Output::Dx => -inward,
                Output::Dw => inward - outward,
                Output::Db => -outward,
            }
    }

    pub fn are_all_one(&self) -> bool {
        self.tensors == [0; 3] && self.in_channels.is_empty()
    }

    pub fn apply(&self, case: &Case, inputs: &mut Inputs) {
        if self.are_all_one() {
            return;
        }
        for input in Input::ALL.into_iter().filter(|&input| case.reads(input)) {
            // No gradient depends on the bias.
            if input == Input::Bias && case.pass != Pass::Fwd {
                continue;
            }
            for (channels, plane) in Planes::of(case, input).each(&mut inputs.get_mut(input).data) {
                let factor = power_of_two(self.of_input(input, channels));
                plane.iter_mut().for_each(|value| *value *= factor);
            }
        }
    }

    pub fn units(&self, case: &Case, output: Output) -> Units {
        let planes = Planes::of(case, output.shaped_like());
        let count = if self.in_channels.is_empty() {
            1
        } else {
            planes.period
        };
        let unit = |plane: usize| power_of_two(self.of_output(output, planes.channels(plane)));
        Units {
            run: planes.length,
            of_runs: (0..count).map(unit).collect(),
        }
    }
}
