//! The parts that one case can take from another.

use crate::case::params::{self, COUNTS};
use crate::case::{Axis, Case, MODEL_FORMS, Quantization};
use crate::sample::random::{ChaCha, Draw};
use crate::sample::sizes::Dimension;

/// Changes the second case in one respect, after the first. It may then need repair.
pub type Part = Box<dyn Fn(&Case, &mut Case)>;

fn part(change: impl Fn(&Case, &mut Case) + 'static) -> Part {
    Box::new(change)
}

const SETTINGS: [fn(&Case, &mut Case); 14] = [
    |donor, own| own.dtype = donor.dtype,
    |donor, own| own.auto_pad = donor.auto_pad,
    |donor, own| own.bias = donor.bias,
    |donor, own| own.unbatched = donor.unbatched,
    |donor, own| own.layout.x = donor.layout.x,
    |donor, own| own.layout.w = donor.layout.w,
    |donor, own| own.layout.dy = donor.layout.dy,
    |donor, own| own.partials = donor.partials,
    |donor, own| own.plan = donor.plan,
    |donor, own| own.data.seed = donor.data.seed,
    |donor, own| {
        own.data = donor.data;
        own.own_weights.clone_from(&donor.own_weights);
    },
    |donor, own| {
        own.post_ops.clone_from(&donor.post_ops);
        (own.pool, own.pointwise_channels) = (donor.pool, donor.pointwise_channels);
    },
    |donor, own| {
        own.pre_ops.clone_from(&donor.pre_ops);
        for (from_end, axis) in own.axes.iter_mut().rev().enumerate() {
            axis.pre_pad_lower = axis_of(donor, from_end).pre_pad_lower;
            axis.pre_pad_upper = axis_of(donor, from_end).pre_pad_upper;
        }
    },
    |donor, own| {
        own.quantization = donor.quantization;
        if donor.quantization.is_some() {
            own.dtype = donor.dtype;
        }
    },
];

const QUANTIZATION_MEMBERS: [fn(Quantization, &mut Quantization); 4] = [
    |donor, own| (own.weights, own.w_zero_point) = (donor.weights, donor.w_zero_point),
    |donor, own| own.result = donor.result,
    |donor, own| own.x_zero_point = donor.x_zero_point,
    |donor, own| own.y_zero_point = donor.y_zero_point,
];

fn axis_of(donor: &Case, from_end: usize) -> Axis {
    donor.axes[donor.rank() - 1 - from_end % donor.rank()]
}

fn of_quantization(copy: impl Fn(Quantization, &mut Quantization) + 'static) -> Part {
    part(move |donor, own| {
        if let (Some(given), Some(own)) = (donor.quantization, &mut own.quantization) {
            copy(given, own);
        }
    })
}

fn of_axis(from_end: usize, copy: impl Fn(Axis, &mut Axis) + 'static) -> Part {
    part(move |donor, own| {
        if let Some(axis) = own.axes.iter_mut().nth_back(from_end) {
            copy(axis_of(donor, from_end), axis);
        }
    })
}

/// One axis more or fewer, at the start or at the end.
fn rank(at_start: bool) -> Part {
    part(move |donor, own| {
        if donor.rank() > own.rank() {
            let position = if at_start { 0 } else { own.rank() };
            own.axes.insert(position, Axis::new(donor.axes[0].field, 1));
        } else if donor.rank() < own.rank() {
            own.axes.remove(if at_start { 0 } else { own.rank() - 1 });
        }
    })
}

fn some_size(case: &Case, word: u32) -> Dimension {
    let sizes = Dimension::all(case);
    sizes[word as usize % sizes.len()]
}

/// Gives a new value to every size that equals one of them, since a bug may need them equal.
fn equal_sizes(word: u32) -> Part {
    part(move |donor, own| {
        let old = some_size(own, word).get(own);
        for size in Dimension::all(own) {
            if old > 1 && size.get(own) == old {
                size.set(own, donor.axes[0].field);
            }
        }
    })
}

/// Exchanges two sizes, since a bug may need only their product.
fn exchange(words: [u32; 2]) -> Part {
    part(move |_, own| {
        let [one, other] = words.map(|word| some_size(own, word));
        let value = one.get(own);
        one.set(own, other.get(own));
        other.set(own, value);
    })
}

/// Whether the cases of a sequence differ in this part, which may be just what the bug needs.
pub fn tells_apart(part: &Part, cases: &[Case]) -> bool {
    let is_as_the_first = |case: &Case| {
        let mut changed = case.clone();
        part(&cases[0], &mut changed);
        changed == *case
    };
    // A part that changes the first case too moves sizes, and copies nothing.
    !cases[1..].iter().all(is_as_the_first) && is_as_the_first(&cases[0])
}

/// Every part, in the order in which to try them.
pub fn shuffled_parts(rng: &mut ChaCha) -> Vec<Part> {
    const USUAL_RANK: usize = 3;
    const PERCENT_AT_START: u32 = 60;
    const PERCENT_REVERSED: u32 = 40;
    const PERCENT_DECIDING_FIRST: u32 = 70;
    let kinds = || {
        let op = part(|donor, own| own.op = donor.op);
        vec![op, part(|donor, own| *own = own.in_pass(donor.pass))]
    };
    let mut parts = kinds();
    parts.extend(SETTINGS.map(part));
    parts.extend(QUANTIZATION_MEMBERS.map(of_quantization));
    for index in 0..Quantization::default().switches().len() {
        parts.push(of_quantization(move |mut donor, own| {
            *own.switches()[index].1 = *donor.switches()[index].1
        }));
    }
    for form in &MODEL_FORMS {
        parts.push(part(|donor, own| {
            *(form.switch)(own) = form.tag.holds(donor)
        }));
    }
    for count in &COUNTS {
        parts.push(part(|donor, own| (count.set)(own, (count.get)(donor))));
    }
    for from_end in 0..USUAL_RANK {
        for param in params::per_axis() {
            let copy = |donor, own: &mut _| (param.set)(own, (param.get)(&donor));
            parts.push(of_axis(from_end, copy));
        }
        // Kernel, stride, dilation and padding together, which keeps their relations.
        parts.push(of_axis(from_end, |mut donor, own| {
            donor.field = own.field;
            *own = donor;
        }));
        parts.extend([equal_sizes(rng.word()), exchange([rng.word(), rng.word()])]);
    }
    // Otherwise what a bug needs would nearly always stay on the axis that the witness has it on.
    if rng.percent(PERCENT_REVERSED) {
        parts.push(part(|_, own| own.axes.reverse()));
    }
    for index in (1..parts.len()).rev() {
        parts.swap(index, rng.index(index + 1));
    }
    // These decide what the other parts can be.
    let mut deciding = kinds();
    deciding.extend((1..USUAL_RANK).map(|_| rank(rng.percent(PERCENT_AT_START))));
    let is_first = rng.percent(PERCENT_DECIDING_FIRST);
    let position = if is_first { 0 } else { parts.len() };
    parts.splice(position..position, deciding);
    parts
}
