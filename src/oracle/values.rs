//! Gives an operand the signs, repeats and zeros that its case asks for. No magnitude grows.

use super::planes::{Channels, Planes};
use crate::case::{Case, Input, Layout, Op, Repeats, Sign, Tensor, Zeros};
use crate::sample::random::{ChaCha, Draw};
use rand::Rng;

/// Shares of scattered zeros, out of 256. A ReLU leaves half, and pruning may leave far fewer.
const ZERO_SHARES: [u8; 4] = [32, 128, 128, 200];
/// The six ways to keep two of four, as the bits of those that are zero.
const TWO_OF_FOUR: [u8; 6] = [0b0011, 0b0101, 0b0110, 0b1001, 0b1010, 0b1100];

pub fn set_sign(case: &Case, sign: Sign, values: &mut [f32]) {
    // An i8 has no +128.
    let largest = if case.dtype.is_integer() {
        127.0
    } else {
        f32::MAX
    };
    match sign {
        Sign::Mixed => {}
        Sign::Positive => {
            for value in values {
                *value = value.abs().min(largest);
            }
        }
        Sign::Negative => {
            for value in values {
                // Unlike negation, subtracting from zero never gives -0.
                *value = 0.0 - value.abs();
            }
        }
    }
}

pub fn repeat(case: &Case, input: Input, values: &mut [f32], rng: &mut ChaCha) {
    match (case.data.of(input).repeats, case.layout_of(input)) {
        (Repeats::Constant, _) | (_, Layout::Broadcast) => values.fill(values[0]),
        (_, Layout::BroadcastField) => {
            for plane in values.chunks_mut(Planes::of(case, input).length) {
                plane.fill(plane[0]);
            }
        }
        (Repeats::Filters, _) => repeat_filters(case, values, rng),
        (Repeats::None, _) => {}
    }
}

fn repeat_filters(case: &Case, w: &mut [f32], rng: &mut ChaCha) {
    let planes = Planes::of(case, Input::W);
    let ins = case.in_channels_per_group as usize;
    let outs = case.out_channels_per_group as usize;
    let mut is_copy = vec![false];
    is_copy.extend(some_of(case.groups as usize * outs - 1, rng));
    for plane in 0..planes.period {
        let filter = planes.channels(plane).output;
        if !is_copy[filter] {
            continue;
        }
        // The distance, in planes, to the matching plane of the previous filter.
        let distance = match case.op {
            Op::Conv => ins,
            Op::Transposed if filter.is_multiple_of(outs) => (ins - 1) * outs + 1,
            Op::Transposed => 1,
        };
        let source = (plane - distance) * planes.length;
        w.copy_within(source..source + planes.length, plane * planes.length);
    }
}

/// About a third: at least one, and not all unless there is only one.
fn some_of(count: usize, rng: &mut ChaCha) -> Vec<bool> {
    let mut chosen: Vec<bool> = (0..count).map(|_| rng.word().is_multiple_of(3)).collect();
    if count > 0 {
        let spared = rng.index(count);
        chosen[spared] = false;
        chosen[(spared + 1) % count] = true;
    }
    chosen
}

pub fn add_zeros(case: &Case, input: Input, tensor: &mut Tensor, rng: &mut ChaCha) {
    let mut zero_whole = |per_group: i64, channel: fn(Channels) -> usize| {
        let is_zero = some_of((case.groups * per_group) as usize, rng);
        for (channels, plane) in Planes::of(case, input).each(&mut tensor.data) {
            if is_zero[channel(channels)] {
                plane.fill(0.0);
            }
        }
    };
    match case.data.of(input).zeros {
        Zeros::None => {}
        Zeros::Channels if input != Input::Dy => {
            zero_whole(case.in_channels_per_group, |channels| channels.input)
        }
        Zeros::Channels | Zeros::Filters => {
            zero_whole(case.out_channels_per_group, |channels| channels.output)
        }
        Zeros::Scattered => scatter(tensor, 0.0, rng),
        Zeros::Negative => scatter(tensor, -0.0, rng),
        Zeros::TwoOfFour => two_of_four(tensor, rng),
        Zeros::All => tensor.data.fill(0.0),
    }
}

/// Leaves no plane all zero, so that a bug that needs a whole channel of zeros is named for that.
fn scatter(tensor: &mut Tensor, zero: f32, rng: &mut ChaCha) {
    let lengths = [2, 1, 0].map(|skipped| tensor.shape.iter().skip(skipped).product());
    let Some(length) = lengths.into_iter().find(|&length: &usize| length > 1) else {
        tensor.data.fill(zero);
        return;
    };
    let share = rng.pick(&ZERO_SHARES);
    let certain = rng.index(tensor.data.len() / length);
    let mut rolls = vec![0; length];
    for (index, run) in tensor.data.chunks_mut(length).enumerate() {
        rng.fill_bytes(&mut rolls);
        let spared = rng.index(length);
        rolls[spared] = u8::MAX;
        if index == certain {
            rolls[(spared + 1) % length] = 0;
        }
        for (value, &roll) in run.iter_mut().zip(&rolls) {
            *value = if roll < share { zero } else { *value };
        }
    }
}

/// Along the second axis, as sparse matrix units want it, or in order if that axis is too short.
fn two_of_four(w: &mut Tensor, rng: &mut ChaCha) {
    let (length, step) = match w.shape[1] {
        4.. => (w.shape[1], w.shape[2..].iter().product()),
        _ => (w.data.len(), 1),
    };
    for slab in w.data.chunks_mut(length * step) {
        for four in slab.chunks_mut(4 * step) {
            let is_whole = four.len() == 4 * step;
            for tap in 0..step {
                let zeros = if is_whole {
                    rng.pick(&TWO_OF_FOUR)
                } else {
                    0b0101
                };
                for (bit, value) in four[tap..].iter_mut().step_by(step).enumerate() {
                    if zeros >> bit & 1 != 0 {
                        *value = 0.0;
                    }
                }
            }
        }
    }
}
