//! The definition of every convolution, written to be read. The fast reference is tested against it.

use crate::case::{Axis, Case, Inputs, Op, Pass};

/// Truncates, dilates, pads, then flips the indices `0..size`. `None` is a zero.
fn transform(
    size: i64,
    truncation: (i64, i64),
    dilation: i64,
    padding: (i64, i64),
    flip: bool,
) -> Vec<Option<i64>> {
    let mut dilated = Vec::new();
    for index in truncation.0..size - truncation.1 {
        if !dilated.is_empty() {
            dilated.extend((1..dilation).map(|_| None));
        }
        dilated.push(Some(index));
    }
    let at = |position: i64| {
        usize::try_from(position)
            .ok()
            .and_then(|position| *dilated.get(position)?)
    };
    let mut padded: Vec<_> = (-padding.0..dilated.len() as i64 + padding.1)
        .map(at)
        .collect();
    if flip {
        padded.reverse();
    }
    padded
}

/// Every (output, tap, input) along one axis.
fn triples(axis: &Axis, op: Op) -> Vec<[i64; 3]> {
    let mut triples = Vec::new();
    if op == Op::Transposed {
        for input in 0..axis.field {
            let output = |tap| input * axis.stride + tap * axis.dilation - axis.pad_lower;
            triples.extend(
                (0..axis.kernel)
                    .filter(|&tap| (0..axis.output(op)).contains(&output(tap)))
                    .map(|tap| [output(tap), tap, input]),
            );
        }
        return triples;
    }
    let a = axis;
    let inputs = transform(
        a.field,
        (a.truncation_lower, a.truncation_upper),
        a.input_dilation,
        (a.pad_lower, a.pad_upper),
        a.flip_input,
    );
    let kernel_truncation = (a.kernel_truncation_lower, a.kernel_truncation_upper);
    let taps = transform(
        a.kernel,
        kernel_truncation,
        a.dilation,
        (a.kernel_pad_lower, a.kernel_pad_upper),
        a.flip_kernel,
    );
    let windows: Vec<_> = inputs.windows(taps.len()).collect();
    let kept = &windows
        [a.result_truncation_lower as usize..windows.len() - a.result_truncation_upper as usize];
    for (window, output) in kept
        .iter()
        .step_by(a.stride as usize)
        .zip(a.result_pad_lower..)
    {
        triples.extend(
            window
                .iter()
                .zip(&taps)
                .filter_map(|(input, tap)| Some([output, (*tap)?, (*input)?])),
        );
    }
    triples
}

/// The result of the case's pass, before bias and post-ops.
pub fn convolve(case: &Case, inputs: &Inputs) -> Vec<f64> {
    let mut spatial = vec![[0; 3]];
    for axis in &case.axes {
        let (along, sizes) = (
            triples(axis, case.op),
            [axis.output(case.op), axis.kernel, axis.field],
        );
        spatial = spatial
            .iter()
            .flat_map(|outer: &[i64; 3]| {
                along
                    .iter()
                    .map(move |inner| [0, 1, 2].map(|i| outer[i] * sizes[i] + inner[i]))
            })
            .collect();
    }
    let [outputs, taps, fields] = [case.y_shape(), case.w_shape(), case.x_shape()]
        .map(|shape| shape[2..].iter().product::<usize>() as i64);
    let (ins, outs) = (case.in_channels_per_group, case.out_channels_per_group);
    let mut result = vec![0.0; case.result_shape().iter().product()];
    for slab in 0..case.batch * case.groups {
        let group = slab % case.groups;
        for (out, inp) in (0..outs).flat_map(|out| (0..ins).map(move |inp| (out, inp))) {
            let filter = group * outs * ins
                + if case.op == Op::Conv {
                    out * ins + inp
                } else {
                    inp * outs + out
                };
            for [output, tap, input] in &spatial {
                let y = ((slab * outs + out) * outputs + output) as usize;
                let w = (filter * taps + tap) as usize;
                let x = ((slab * ins + inp) * fields + input) as usize;
                let (index, left, right) = match case.pass {
                    Pass::Fwd => (y, inputs.x.data[x], inputs.w.data[w]),
                    Pass::BwdData => (x, inputs.dy.data[y], inputs.w.data[w]),
                    Pass::BwdWeights => (w, inputs.x.data[x], inputs.dy.data[y]),
                    Pass::BwdBias | Pass::Training => unreachable!("not one convolution"),
                };
                result[index] += f64::from(left) * f64::from(right);
            }
        }
    }
    result
}
