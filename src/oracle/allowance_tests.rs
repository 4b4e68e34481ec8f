//! Results whose errors only tell as a whole: truncated stores, transforms and narrow operands.

use super::tests::{case, is_right, test, wide};
use super::*;

const LAYER: &str =
    r#""field":[14,14],"kernel":3,"in_channels_per_group":256,"out_channels_per_group":4"#;

fn reals(keys: &str) -> Case {
    case(&format!(r#"{{{keys},"data":{{"pattern":"reals"}}}}"#))
}

fn keep_bits(bits: i32, value: f32) -> f32 {
    f32::from_bits(value.to_bits() >> (24 - bits) << (24 - bits))
}

fn nearest(dtype: Dtype, value: f32) -> f32 {
    match dtype {
        Dtype::F16 => half::f16::from_f32(value).to_f32(),
        _ => half::bf16::from_f32(value).to_f32(),
    }
}

#[test]
fn a_truncated_result_fails_unless_it_is_declared() {
    for dtype in [Dtype::F16, Dtype::Bf16] {
        let case = reals(&format!(r#"{LAYER},"bias":true,"dtype":"{dtype}""#));
        let passes = |truncates: bool, store: &dyn Fn(f32) -> f32| {
            let promises = Supports {
                truncates,
                ..Supports::everything()
            };
            let test = Test::new(&case, &promises);
            is_right(&test, test.expected().want.into_iter().map(store).collect())
        };
        let truncate = |value| keep_bits(dtype.precision(), value);
        assert!(passes(false, &|value| nearest(dtype, value)));
        assert!(!passes(false, &truncate));
        assert!(passes(true, &truncate));
    }
}

/// Its errors share an offset, which can look like truncation where all results have one exponent.
#[test]
fn a_bias_that_is_added_after_rounding_is_never_taken_for_truncation() {
    let only = [
        "dtype=f16,bf16",
        "pattern=reals",
        "pass=fwd",
        "bias",
        "not neighbours",
        "post_ops=none,relu",
    ];
    let promises = Supports {
        accumulates_in_f32: true,
        ..Supports::everything()
    };
    for case in wide(500, &only) {
        let test = Test::new(&case, &promises);
        let bias = &test.inputs().bias.data;
        let positions: usize = case.y_shape()[2..].iter().product();
        let bare = Case {
            bias: false,
            post_ops: Vec::new(),
            ..case.clone()
        };
        let sums = plain::convolve(&bare, test.inputs());
        let least = if case.post_ops.is_empty() {
            f32::MIN
        } else {
            0.0
        };
        let finish = |(index, sum): (usize, f64)| {
            let sum = nearest(case.dtype, sum as f32);
            nearest(case.dtype, sum + bias[index / positions % bias.len()]).max(least)
        };
        assert!(
            is_right(&test, sums.into_iter().enumerate().map(finish).collect()),
            "{case}"
        );
    }
}

#[test]
fn operands_of_eleven_bits_fail_however_long_the_sum() {
    let test = test(&reals(LAYER));
    let result = |round: &dyn Fn(f32) -> f32| {
        let mut inputs = test.inputs().clone();
        inputs.w.data.iter_mut().for_each(|w| *w = round(*w));
        let sums = plain::convolve(&test.case, &inputs);
        sums.into_iter().map(|sum| sum as f32).collect()
    };
    assert!(is_right(&test, result(&|w| w)));
    assert!(!is_right(&test, result(&|w| nearest(Dtype::F16, w))));
}

#[test]
fn one_channel_in_a_narrower_type_is_not_taken_for_a_transform() {
    let test = test(&reals(LAYER));
    let mut result: Vec<f32> = test
        .expected()
        .want
        .iter()
        .map(|want| want.next_up())
        .collect();
    assert!(is_right(&test, result.clone()));
    for value in &mut result[..12 * 12] {
        *value = nearest(Dtype::Bf16, *value);
    }
    assert!(!is_right(&test, result));
}

#[test]
fn errors_that_grow_across_a_tile_pass_and_hide_no_large_term() {
    let test = test(&case(&format!("{{{LAYER}}}")));
    let want = test.expected().want;
    let gain = |position: usize| 3f32.powi((position % 6) as i32);
    let with_tile_errors =
        |(index, want): (usize, &f32)| want + 2e-5 * gain(index) * gain(index / 12);
    let mut result: Vec<f32> = want.iter().enumerate().map(with_tile_errors).collect();
    assert!(result[5 * 12 + 5] - want[5 * 12 + 5] > 1.0);
    assert!(is_right(&test, result.clone()));
    result[0] += 25.0;
    assert!(!is_right(&test, result));

    // Where nothing else is off, the smallest term shows.
    let mut result = want;
    result[5 * 12 + 5] += 1.0;
    assert!(!is_right(&test, result));
}
