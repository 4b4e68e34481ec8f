//! The kinds of data, and what the oracle says of results on them.

use super::tests::{case, integers, is_right, test, wide};
use super::*;
use crate::case::tags::{Tag, Tags};
use crate::case::{Data, Magnitude, Pass, Pattern, Repeats, Sign, Values, Zeros};
use std::collections::HashSet;

#[test]
fn every_kind_of_data_is_drawn_and_has_a_tag() {
    let mut drawn = HashSet::new();
    for case in wide(6000, &[]) {
        let has_tag = Tags::of(&case).iter().any(Tag::is_about_values);
        // A binary makes its own data, and goes by this list to refuse any other.
        let is_plain = case.data == Data::new(case.data.seed, Pattern::Integers);
        let is_listed = Tag::OF_DATA.iter().any(|tag| tag.holds(&case));
        assert_eq!(is_listed, !is_plain, "{case}");
        for input in Data::INPUTS {
            let settings: Vec<_> = case.data.of(input).settings().collect();
            assert!(has_tag || settings.is_empty(), "{case}");
            drawn.extend(settings);
        }
    }
    let plain = Values::default();
    let mut kinds = Vec::new();
    kinds.extend(Zeros::ALL.iter().map(|&zeros| Values { zeros, ..plain }));
    kinds.extend(Sign::ALL.iter().map(|&sign| Values { sign, ..plain }));
    kinds.extend(
        Repeats::ALL
            .iter()
            .map(|&repeats| Values { repeats, ..plain }),
    );
    kinds.extend(
        Magnitude::ALL
            .iter()
            .map(|&magnitude| Values { magnitude, ..plain }),
    );
    for setting in kinds.into_iter().flat_map(Values::settings) {
        assert!(drawn.contains(&setting), "{setting:?} is never drawn");
    }
}

fn with_data(keys: &str, data: &str) -> Case {
    let layer = r#""field":[6,5],"kernel":2,"batch":2,"groups":2,"in_channels_per_group":4,"out_channels_per_group":3"#;
    case(&format!(r#"{{{layer},{keys}"data":{{{data}}}}}"#))
}

fn class_of(test: &Test, data: Vec<f32>) -> Option<(Mismatch, WrongValues)> {
    let shape = test.case.result_shape();
    match test.judge(&Tensor { shape, data }) {
        Judgement::WrongValues(mut outputs) => {
            let (_, mismatch, class) = outputs.remove(0);
            Some((mismatch, class))
        }
        Judgement::Right { .. } | Judgement::WrongShape => None,
    }
}

/// Known findings store the wrong outputs of such cases. The digest is that of release 0.1.0.
#[test]
fn plain_integers_never_change() {
    let mut digest = 0;
    for dtype in ["f32", "f64", "f16", "bf16", "fp8", "i8", "u8"] {
        for op in ["conv", "transposed"] {
            for keys in [
                r#""field":[3],"bias":true,"post_ops":["add","relu"]"#,
                r#""field":[2],"stride":2,"post_ops":["relu"]"#,
                r#""field":[3],"in_channels_per_group":1100,"groups":2"#,
                r#""field":[3],"out_channels_per_group":1100,"pass":"bwd_data""#,
                r#""field":[1100],"batch":2,"out_channels_per_group":2,"pass":"bwd_weights""#,
            ] {
                for seed in 0..4 {
                    let json = format!(
                        r#"{{"kernel":2,"op":"{op}","dtype":"{dtype}",{keys},"data":{{"seed":{seed}}}}}"#
                    );
                    for (_, tensor) in test(&case(&json)).inputs().named() {
                        for value in &tensor.data {
                            digest = crate::base::hash::mix(digest ^ u64::from(value.to_bits()));
                        }
                    }
                }
            }
        }
    }
    assert_eq!(digest, 9_273_612_336_586_576_715);
}

#[test]
fn operands_are_exact_in_their_type_and_have_what_their_tags_say() {
    let mut seen = Tags::default();
    for case in wide(6000, &["not quantized"]) {
        let test = test(&case);
        seen = seen | Tags::of(&case);
        for input in Input::ALL {
            let values = &test.inputs().get(input).data;
            let is_exact = |&value: &f32| match case.dtype {
                Dtype::F16 => half::f16::from_f32(value).to_f32() == value,
                Dtype::Bf16 => half::bf16::from_f32(value).to_f32() == value,
                Dtype::F32 | Dtype::F64 => true,
                Dtype::Fp8 => value.abs() <= 8.0 && value.to_bits() << 11 == 0,
                _ if case.is_unsigned(input) => value == f32::from(value as u8),
                Dtype::I8 | Dtype::U8 => value == f32::from(value as i8),
            };
            assert!(
                values.iter().filter(|value| !value.is_nan()).all(is_exact),
                "{case}"
            );
            let layout = case.layout_of(input);
            if layout.is_broadcast() {
                let (tensor, view) = (test.inputs().get(input), layout.view(&case.y_shape()));
                let buffer = view.store(tensor);
                let read = view
                    .addresses(&tensor.shape)
                    .into_iter()
                    .map(|at| buffer[at]);
                assert!(read.eq(values.iter().copied()), "{case}");
            }
            if case.special_input() == Some(input) {
                assert_eq!(values.iter().filter(|value| !value.is_finite()).count(), 1);
                continue;
            }
            assert!(values.iter().all(|value| value.is_finite()), "{case}");
            let asked = case.data.of(input);
            assert!(
                asked.zeros == Zeros::None || values.contains(&0.0),
                "{case}"
            );
            let lacks = |holds: fn(&f32) -> bool| !values.iter().any(holds);
            assert!(
                asked.sign != Sign::Positive || lacks(|value| *value < 0.0),
                "{case}"
            );
            assert!(
                asked.sign != Sign::Negative || lacks(|value| *value > 0.0),
                "{case}"
            );
        }
    }
    assert!(seen.contains(Tags::new(Tag::OF_DATA)));
}

#[test]
fn magnitudes_reach_across_the_range_of_each_type() {
    let largest = |dtype: &str, data: &str| {
        let test = test(&with_data(&format!(r#""dtype":"{dtype}","#), data));
        let magnitudes = test.inputs().x.data.iter().map(|value| value.abs());
        magnitudes.fold(0.0, f32::max)
    };
    let large = r#""x":{"magnitude":"large"},"w":{"magnitude":"small"}"#;
    let small = r#""x":{"magnitude":"small"}"#;
    assert!(largest("bf16", large) > 1e14 && largest("f32", small) < 1e-14);
    assert!(largest("f16", large) > 1e4 && largest("f16", small) < 1e-3);
}

#[test]
fn one_wrong_term_is_off_by_whole_terms_at_any_scale() {
    for keys in [
        "",
        r#""pass":"bwd_data","op":"transposed","#,
        r#""pass":"training","bias":true,"#,
    ] {
        for data in [
            r#""channel_scales":true"#,
            r#""x":{"magnitude":"small"},"w":{"magnitude":"small"}"#,
            r#""w":{"magnitude":"large"},"channel_scales":true"#,
        ] {
            let test = test(&with_data(keys, data));
            let expected = test.expected();
            for index in 0..expected.want.len() {
                let off_by = |terms: f32| {
                    let mut result = expected.want.clone();
                    result[index] += terms * 4.0 * expected.tolerance(index);
                    class_of(&test, result)
                };
                assert!(off_by(0.2).is_none());
                let (mismatch, class) = off_by(1.0).unwrap();
                assert_eq!(class, WrongValues::WholeTerms);
                assert_eq!(mismatch.output, off_by(1.1).unwrap().0.output);
                assert_ne!(mismatch.output, off_by(2.0).unwrap().0.output);
            }
        }
    }
}

#[test]
fn subnormals_may_be_kept_or_flushed() {
    for dtype in ["f16", "bf16", "f32"] {
        let test = test(&with_data(
            &format!(r#""dtype":"{dtype}","#),
            r#""x":{"magnitude":"subnormal"}"#,
        ));
        let smallest = data::smallest_normal(test.case.dtype);
        let mut flushed = test.inputs().clone();
        for value in flushed
            .x
            .data
            .iter_mut()
            .filter(|value| value.abs() < smallest)
        {
            *value = 0.0;
        }
        assert_ne!(&flushed, test.inputs());
        for inputs in [&flushed, test.inputs()] {
            let result = plain::convolve(&test.case, inputs)
                .into_iter()
                .map(|sum| sum as f32);
            assert!(is_right(&test, result.collect()), "{dtype}");
        }
    }
}

#[test]
fn zeros_never_pass_unless_the_case_counts_as_weak() {
    let mut weak = 0;
    let cases: Vec<Case> = wide(1500, &["dtype=bf16,f16", "pattern=reals"]).collect();
    for case in &cases {
        let test = test(case);
        let shape = case.result_shape();
        let data = vec![0.0; shape.iter().product()];
        if let Judgement::Right { weak: is_weak } = test.judge(&Tensor { shape, data }) {
            assert!(is_weak, "{case}");
            weak += 1;
        }
    }
    assert!(weak * 50 < cases.len(), "{weak}");
}

#[test]
fn rounding_is_reported_with_the_precision_seen_and_expected() {
    let test = test(&with_data(
        "",
        r#""pattern":"reals","w":{"magnitude":"large"}"#,
    ));
    let want = test.expected().want;
    let narrowed = want
        .iter()
        .map(|&value| half::bf16::from_f32(value).to_f32());
    let (mismatch, class) = class_of(&test, narrowed.collect()).unwrap();
    assert_eq!(class, WrongValues::Rounding);
    let message = mismatch.to_string();
    assert!(
        message.contains("no wrong term: about 8 bits of precision where 24 are expected"),
        "{message}"
    );
}

#[test]
fn measured_precision_tells_a_half_accumulator_from_a_wide_one() {
    let test = test(&case(
        r#"{"field":[600],"kernel":48,"dtype":"f16","data":{"pattern":"reals"}}"#,
    ));
    let half = |value: f32| half::f16::from_f32(value).to_f32();
    let bits = |accumulator: &dyn Fn(f32) -> f32| {
        let Inputs { x, w, .. } = test.inputs();
        let sum = |window: &[f32]| {
            let terms = window.iter().zip(&w.data);
            half(terms.fold(0.0, |sum, (x, w)| accumulator(sum + x * w)))
        };
        let data: Vec<f32> = x.data.windows(48).map(sum).collect();
        assert!(is_right(&test, data.clone()));
        let mut precisions = Precisions::default();
        let shape = test.case.result_shape();
        test.measure(&Tensor { shape, data }, &mut precisions);
        precisions.measured()[0].mean_bits
    };
    assert!(bits(&|sum| sum) >= 10.7 && bits(&half) <= 9.5);
}

#[test]
fn a_wrong_term_stands_out_from_what_transforms_may_round() {
    let promises = Supports {
        transforms: true,
        f32_rounds_to: Some(Dtype::F16),
        ..Supports::everything()
    };
    for case in integers(600, &["dtype=f16,f32"]) {
        let test = Test::new(&case, &promises);
        let mut result: Vec<f32> = test
            .expected()
            .want
            .iter()
            .map(|want| want + 0.45)
            .collect();
        assert!(is_right(&test, result.clone()), "{case}");
        result[0] -= 1.0;
        assert!(!is_right(&test, result), "{case}");
    }
}

#[test]
fn a_training_step_has_the_gradients_of_the_single_passes() {
    let test = test(&with_data(
        r#""pass":"training","bias":true,"stride":2,"#,
        "",
    ));
    let mut want = plain::convolve(&test.case.in_pass(Pass::BwdData), test.inputs());
    want.extend(plain::convolve(
        &test.case.in_pass(Pass::BwdWeights),
        test.inputs(),
    ));
    let mut db = [0.0; 6];
    for (index, &dy) in test.inputs().dy.data.iter().enumerate() {
        db[index / 6 % 6] += f64::from(dy);
    }
    want.extend(db);
    let mut result: Vec<f32> = want.into_iter().map(|value| value as f32).collect();
    assert_eq!(test.expected().want, result);
    *result.last_mut().unwrap() += 1.0;
    let (mismatch, _) = class_of(&test, result).unwrap();
    assert_eq!(mismatch.name.as_deref(), Some("db"));
    assert_eq!(mismatch.places, ["the last channel of the last group"]);
}
