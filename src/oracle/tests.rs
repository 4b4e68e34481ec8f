use super::*;
use crate::case::tags::{Tag, Tags};
use crate::case::{Pass, Sign, Zeros};
use crate::sample::random::{Draw, Stream, chacha};
use crate::sample::{Sampler, Selection, Space};
use blocked::contract;
use form::{Form, Knowns};

fn wide(count: u64, only: &[&str]) -> impl Iterator<Item = Case> + use<> {
    let selection = Selection {
        only: only.iter().map(|text| text.to_string()).collect(),
        max_macs: Some(100_000),
        ..Selection::new(Space::Wide, 0)
    };
    let sampler = Sampler::new(selection, Supports::everything(), Vec::new()).unwrap();
    (0..count).flat_map(move |index| sampler.trial(index).unwrap().cases)
}

/// Cases of one convolution on integers that are not scaled.
fn integers(count: u64, only: &[&str]) -> impl Iterator<Item = Case> {
    let plain = [
        "pattern=integers",
        "pass=fwd,bwd_data,bwd_weights",
        "not empty_batch",
        "not quantized",
        "not neighbours",
    ];
    wide(count, &[&plain, only].concat()).map(|mut case| {
        case.data.drop_scales();
        case
    })
}

fn case(json: &str) -> Case {
    serde_json::from_str(json).unwrap()
}

fn test(case: &Case) -> Test {
    Test::new(case, &Supports::everything())
}

fn fast(case: &Case, inputs: &Inputs) -> Vec<f64> {
    contract(&Form::of(case, case.outputs()[0]), Knowns::of(case, inputs))
        .into_iter()
        .map(f64::from)
        .collect()
}

fn is_right(test: &Test, data: Vec<f32>) -> bool {
    matches!(
        test.judge(&Tensor {
            shape: test.case.result_shape(),
            data
        }),
        Judgement::Right { .. }
    )
}

#[test]
fn both_references_agree_with_worked_examples() {
    let examples: [(&str, &[f64]); 12] = [
        (r#""field":[4]"#, &[21., 32., 43.]),
        (
            r#""field":[4],"stride":2,"pad_lower":1,"pad_upper":1"#,
            &[10., 32., 4.],
        ),
        (r#""field":[4],"dilation":2"#, &[31., 42.]),
        (r#""field":[2],"input_dilation":2"#, &[1., 20.]),
        (r#""field":[4],"pad_lower":-1"#, &[32., 43.]),
        (r#""field":[3],"flip_kernel":true"#, &[12., 23.]),
        (
            r#""field":[3],"flip_input":true,"pad_lower":1"#,
            &[23., 12., 1.],
        ),
        (
            r#""field":[4],"kernel_pad_lower":1,"result_pad_upper":1"#,
            &[32., 43., 0.],
        ),
        (
            r#""field":[5],"truncation_lower":1,"result_truncation_lower":1,"stride":2"#,
            &[43.],
        ),
        (
            r#""field":[3],"op":"transposed","stride":2,"pad_lower":1,"output_padding":1"#,
            &[10., 2., 20., 3., 30., 0.],
        ),
        (r#""field":[4],"pass":"bwd_data""#, &[1., 12., 23., 30.]),
        (r#""field":[4],"pass":"bwd_weights""#, &[14., 20.]),
    ];
    for (keys, want) in examples {
        let case = case(&format!(r#"{{"kernel":2,{keys}}}"#));
        let ramp = |shape: Vec<usize>| Tensor {
            data: (1..=shape[2]).map(|value| value as f32).collect(),
            shape,
        };
        let w = Tensor {
            shape: case.w_shape(),
            data: vec![1., 10.],
        };
        let inputs = Inputs {
            x: ramp(case.x_shape()),
            w,
            dy: ramp(case.y_shape()),
            ..Inputs::default()
        };
        assert_eq!(plain::convolve(&case, &inputs), want, "{keys}");
        assert_eq!(fast(&case, &inputs), want, "{keys}");
    }
}

#[test]
fn the_fast_reference_equals_the_definition() {
    let long_kernel_on_short_rows = case(r#"{"field":[3100,1],"kernel":[3000,1]}"#);
    let many_channels = case(
        r#"{"field":[4],"kernel":2,"groups":2,"in_channels_per_group":2,"out_channels_per_group":4200}"#,
    );
    let rare = [long_kernel_on_short_rows, many_channels]
        .map(|case| Pass::OF_LAYER.iter().map(move |&pass| case.in_pass(pass)));
    for case in integers(3000, &[]).chain(rare.into_iter().flatten()) {
        let test = test(&case);
        assert_eq!(
            fast(&case, test.inputs()),
            plain::convolve(&case, test.inputs()),
            "{case}"
        );
    }
}

#[test]
fn the_three_passes_contract_the_same_form() {
    let dot = |left: &[f64], right: &[f32]| {
        left.iter()
            .zip(right)
            .map(|(left, right)| left * f64::from(*right))
            .sum::<f64>()
    };
    for case in integers(1000, &["dtype=f32"]) {
        let [forward, data, weights] =
            [Pass::Fwd, Pass::BwdData, Pass::BwdWeights].map(|pass| case.in_pass(pass));
        let inputs = Inputs {
            dy: test(&data).inputs().dy.clone(),
            ..test(&forward).inputs().clone()
        };
        let through_y = dot(&fast(&forward, &inputs), &inputs.dy.data);
        assert_eq!(
            through_y,
            dot(&fast(&data, &inputs), &inputs.x.data),
            "{case}"
        );
        assert_eq!(
            through_y,
            dot(&fast(&weights, &inputs), &inputs.w.data),
            "{case}"
        );
    }
}

#[test]
fn integer_sums_are_exact_in_any_order() {
    for case in integers(1500, &["dtype=bf16"]) {
        let mut inputs = test(&case).inputs().clone();
        for input in Input::ALL {
            let values = &mut inputs.get_mut(input).data;
            values.iter_mut().for_each(|value| *value = value.abs());
        }
        let addends = 8.0 * (case.post_ops.len() + usize::from(case.bias)) as f64;
        assert!(
            fast(&case, &inputs)
                .iter()
                .all(|sum| sum + addends <= 256.0),
            "{case}"
        );
    }
}

#[test]
fn real_data_is_exact_in_the_cases_type() {
    for (dtype, round) in [
        (
            "f16",
            (|v| half::f16::from_f32(v).to_f32()) as fn(f32) -> f32,
        ),
        ("bf16", |v| half::bf16::from_f32(v).to_f32()),
    ] {
        let test = test(&case(&format!(
            r#"{{"field":[500],"kernel":3,"dtype":"{dtype}","data":{{"pattern":"reals"}}}}"#
        )));
        assert!(
            test.inputs()
                .x
                .data
                .iter()
                .all(|&value| value.fract() != 0.0 && round(value) == value)
        );
    }
}

#[test]
fn real_data_shows_a_narrower_type() {
    let test = test(&case(
        r#"{"field":[20],"kernel":3,"in_channels_per_group":8,"data":{"pattern":"reals"}}"#,
    ));
    let want = test.expected().want;
    assert!(!is_right(
        &test,
        want.iter()
            .map(|&value| half::f16::from_f32(value).to_f32())
            .collect()
    ));
    assert!(is_right(
        &test,
        fast(&test.case, test.inputs())
            .into_iter()
            .map(|value| value as f32)
            .collect()
    ));
}

#[test]
fn a_special_value_must_reach_its_outputs_and_no_other_sample() {
    let test = test(&case(
        r#"{"field":[9],"kernel":3,"batch":2,"data":{"pattern":"special"}}"#,
    ));
    let expected = test.expected();
    let changed = |index: usize, value: f32| {
        let mut data = expected.want.clone();
        data[index] = value;
        is_right(&test, data)
    };
    let dependent = expected
        .want
        .iter()
        .position(|value| value.is_nan())
        .unwrap();
    assert!(changed(dependent, f32::INFINITY));
    assert!(!changed(dependent, 0.0));
    assert!(!changed((dependent + 7) % 14, f32::NAN));
    assert!(
        expected
            .may_be_special
            .clone()
            .all(|index| changed(index, f32::NAN))
    );
}

#[test]
fn projection_passes_right_results_and_catches_subtle_errors() {
    let mut rng = chacha(1, Stream::Data);
    for case in integers(1500, &["post_ops=none,add"]) {
        assert_eq!(case.data.pattern, Pattern::Integers);
        let test = test(&case);
        let want = test.expected().want;
        let agrees_after = |edit: &dyn Fn(&mut [f32])| {
            let mut result = want.clone();
            edit(&mut result);
            projection::agrees(&case, test.inputs(), &result)
        };
        assert!(
            agrees_after(&|result| result.iter_mut().for_each(|value| *value += 0.2)),
            "{case}"
        );
        let (first, second) = (rng.index(want.len()), rng.index(want.len()));
        for error in [1.0, 0.3, -65536.0, 4_194_304.0, f32::NAN, f32::INFINITY] {
            assert!(
                !agrees_after(&|result| result[first] += error),
                "{case} {error}"
            );
        }
        assert_eq!(
            agrees_after(&|result| result.swap(first, second)),
            want[first] == want[second],
            "{case}"
        );
        let cancelling = |result: &mut [f32]| {
            result[first] += 1.0;
            result[second] -= 1.0;
        };
        assert_eq!(agrees_after(&cancelling), first == second, "{case}");
    }
}

#[test]
fn every_element_takes_part_in_projection() {
    for (op, pass) in ["conv", "transposed"]
        .into_iter()
        .flat_map(|op| Pass::OF_LAYER.iter().map(move |pass| (op, pass)))
    {
        let keys = r#""field":[4,3],"kernel":2,"stride":[2,1],"batch":2,"groups":2,"in_channels_per_group":3,"out_channels_per_group":2"#;
        let test = test(&case(&format!(r#"{{"op":"{op}","pass":"{pass}",{keys}}}"#)));
        let want = test.expected().want;
        for index in 0..want.len() {
            let mut result = want.clone();
            result[index] += 1.0;
            assert!(
                !projection::agrees(&test.case, test.inputs(), &result),
                "{op} {pass} {index}"
            );
        }
    }
}

#[test]
fn a_huge_tensor_is_projected_only_if_it_folds_small() {
    let applies = |keys: &str| projection::folds_small(&case(&format!(r#"{{"kernel":1,{keys}}}"#)));
    assert!(
        applies(r#""field":[33554432],"batch":64"#)
            && !applies(r#""field":[33554432],"in_channels_per_group":64"#)
    );
}

#[test]
fn a_mismatch_says_where_it_lies() {
    let test = test(&case(
        r#"{"field":[5,5],"kernel":1,"batch":3,"groups":2,"out_channels_per_group":3}"#,
    ));
    let mut data = test.expected().want;
    for sample in 1..3 {
        (0..5).for_each(|row| data[((sample * 6 + 5) * 5 + row) * 5] += 1.0);
    }
    let Judgement::WrongValues(mismatch, _) = test.judge(&Tensor {
        shape: test.case.result_shape(),
        data,
    }) else {
        panic!("not caught")
    };
    assert_eq!(mismatch.wrong, 10);
    assert_eq!(mismatch.examples[0].index, [1, 5, 0, 0]);
    assert_eq!(
        mismatch.places,
        [
            "all but the first sample",
            "the last channel of the last group",
            "the first position of axis 1"
        ]
    );
}

fn with_data(keys: &str, data: &str) -> Case {
    let layer = r#""field":[6,5],"kernel":2,"batch":2,"groups":2,"in_channels_per_group":4,"out_channels_per_group":3"#;
    case(&format!(r#"{{{layer},{keys}"data":{{{data}}}}}"#))
}

fn class_of(test: &Test, data: Vec<f32>) -> Option<(Box<Mismatch>, WrongValues)> {
    let shape = test.case.result_shape();
    match test.judge(&Tensor { shape, data }) {
        Judgement::WrongValues(mismatch, class) => Some((mismatch, class)),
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
