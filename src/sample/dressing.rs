//! Gives a drawn layer the data, the memory and the outputs that it would have in a real network.
//!
//! These draws come from the case's data seed, so they do not disturb those of the geometry.

use super::bounds::Bounds;
use super::random::{ChaCha, Draw, Stream, chacha};
use crate::case::tags::Tag;
use crate::case::{Case, Data, Input, Layout, Magnitude, Pass, Pattern, Repeats, Sign, Zeros};

/// The layouts of each feature.
const VIEWS: [(Tag, &[Layout]); 5] = [
    (Tag::Offset, &[Layout::Offset]),
    (Tag::ChannelSlice, &[Layout::ChannelSlice]),
    (
        Tag::Permuted,
        &[Layout::Reversed, Layout::SwappedOuter, Layout::SwappedInner],
    ),
    (
        Tag::OddStrides,
        &[Layout::OddStrides, Layout::OddStridesLast],
    ),
    (Tag::Broadcast, &[Layout::Broadcast, Layout::BroadcastField]),
];

pub fn dress(case: &mut Case, bounds: &Bounds) {
    let mut rng = chacha(!case.data.seed, Stream::Dressing);
    draw_outputs(case, bounds, &mut rng);
    // An empty batch proves little else, so it is rare.
    if bounds.declares(Tag::EmptyBatch) && rng.below(250) == 0 {
        case.batch = 0;
    }
    case.unbatched = bounds.declares(Tag::Unbatched) && case.batch == 1 && rng.percent(15);
    dress_operands(case, bounds);
}

/// The part of `dress` that leaves the cost as it is.
pub fn dress_operands(case: &mut Case, bounds: &Bounds) {
    let mut rng = chacha(case.data.seed, Stream::Dressing);
    let factors = factors_of(case);
    if case.data.pattern == Pattern::Special && rng.percent(30) {
        case.data.pattern = Pattern::SpecialWeights;
    }
    // Plain data stays common, since on it every term tells.
    if rng.percent(45) {
        for _ in 0..rng.pick(&[1, 1, 2, 3]) {
            draw_values(case, &factors, &mut rng);
        }
    }
    for (feature, layouts) in VIEWS {
        let is_for_dy = feature == Tag::Broadcast;
        if rng.percent(if is_for_dy { 8 } else { 4 }) && bounds.declares(feature) {
            let input = if is_for_dy {
                Input::Dy
            } else {
                rng.pick(&factors)
            };
            *case.layout.each_mut()[input as usize] = rng.pick(layouts);
        }
    }
}

fn factors_of(case: &Case) -> Vec<Input> {
    let factors = [Input::X, Input::W, Input::Dy].into_iter();
    factors.filter(|&input| case.reads(input)).collect()
}

/// The case, and then the same call on each other pattern of data that the bounds admit.
pub fn on_more_data(case: Case, bounds: &Bounds) -> Vec<Case> {
    let mut rng = chacha(case.data.seed, Stream::Neighbour);
    let mut cases = vec![case.clone()];
    for pattern in [Pattern::Integers, Pattern::Reals, Pattern::Special] {
        let mut other = Case {
            data: Data::new(rng.word().into(), pattern),
            ..case.clone()
        };
        if pattern == case.data.pattern {
            draw_values(&mut other, &factors_of(&case), &mut rng);
        }
        cases.extend(other.repaired().filter(|other| bounds.admits(other)));
    }
    cases
}

/// A training step covers both gradients, so it takes its share from them where the target has them.
fn draw_outputs(case: &mut Case, bounds: &Bounds, rng: &mut ChaCha) {
    let has = |pass: Pass| bounds.supports.passes.contains(&pass);
    let has_gradients = has(Pass::BwdData) || has(Pass::BwdWeights);
    if case.pass != Pass::Fwd || !has_gradients {
        let pass = match rng.below(100) {
            0..20 => Pass::Training,
            20..24 => Pass::BwdBias,
            _ => case.pass,
        };
        if has(pass) {
            case.pass = pass;
        }
    }
    if case.pass == Pass::Training {
        case.bias = bounds.declares(Tag::Bias) && rng.percent(60);
    }
}

fn draw_values(case: &mut Case, factors: &[Input], rng: &mut ChaCha) {
    let input = rng.pick(factors);
    let zeros = draw_zeros(case, input, rng);
    let has_bias = case.bias;
    let data = &mut case.data;
    match rng.below(20) {
        0..=5 => data.each_mut()[input as usize].zeros = zeros,
        // As after a ReLU.
        6 | 7 => {
            data.x.sign = Sign::Positive;
            data.x.zeros = if input == Input::X {
                zeros
            } else {
                Zeros::Scattered
            };
        }
        8 if has_bias => data.bias.zeros = rng.pick(&[Zeros::All, Zeros::Scattered]),
        8 | 9 => data.each_mut()[input as usize].sign = rng.pick(&[Sign::Positive, Sign::Negative]),
        // No sum cancels.
        10 => {
            for &input in factors {
                data.each_mut()[input as usize].sign = Sign::Positive;
            }
        }
        // A constant has one sign, and the case's tags should say which.
        11 => {
            let values = &mut *data.each_mut()[input as usize];
            values.repeats = Repeats::Constant;
            values.sign = rng.pick(&[Sign::Positive, Sign::Negative]);
        }
        12 => data.w.repeats = Repeats::Filters,
        13 | 14 => {
            data.each_mut()[input as usize].magnitude =
                rng.pick(&[Magnitude::Large, Magnitude::Small])
        }
        // Where the product has little room, as in f16, this takes the operands furthest.
        15 => {
            for &other in factors {
                data.each_mut()[other as usize].magnitude = Magnitude::Small;
            }
            data.each_mut()[input as usize].magnitude = Magnitude::Large;
        }
        16 | 17 => data.each_mut()[input as usize].magnitude = Magnitude::Subnormal,
        _ => data.channel_scales = true,
    }
}

/// Zeros that leave something of the operand.
fn draw_zeros(case: &Case, input: Input, rng: &mut ChaCha) -> Zeros {
    let zeros = match input {
        Input::W => rng.pick(&[
            Zeros::Scattered,
            Zeros::Negative,
            Zeros::TwoOfFour,
            Zeros::TwoOfFour,
            Zeros::Channels,
            Zeros::Filters,
        ]),
        _ => rng.pick(&[
            Zeros::Scattered,
            Zeros::Scattered,
            Zeros::Negative,
            Zeros::Channels,
        ]),
    };
    let per_group = if zeros == Zeros::Filters || input == Input::Dy {
        case.out_channels_per_group
    } else {
        case.in_channels_per_group
    };
    let is_whole = matches!(zeros, Zeros::Channels | Zeros::Filters);
    if case.elements()[input as usize] == 1 {
        Zeros::None
    } else if is_whole && case.groups == 1 && per_group == 1 {
        Zeros::Scattered
    } else {
        zeros
    }
}
