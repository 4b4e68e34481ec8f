use super::*;
use crate::case::Pass;
use crate::sample::random::{Draw, Stream, chacha};
use crate::sample::{Sampler, Selection, Space};
use blocked::contract;
use form::{Form, Knowns};

pub(super) fn wide(count: u64, only: &[&str]) -> impl Iterator<Item = Case> + use<> {
    let selection = Selection {
        only: only.iter().map(|text| text.to_string()).collect(),
        max_macs: Some(100_000),
        ..Selection::new(Space::Wide, 0)
    };
    let sampler = Sampler::new(selection, Supports::everything(), Vec::new()).unwrap();
    (0..count).flat_map(move |index| sampler.trial(index).unwrap().cases)
}

/// Cases of one convolution on integers that are not scaled.
pub(super) fn integers(count: u64, only: &[&str]) -> impl Iterator<Item = Case> {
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

pub(super) fn case(json: &str) -> Case {
    serde_json::from_str(json).unwrap()
}

pub(super) fn test(case: &Case) -> Test {
    Test::new(case, &Supports::everything())
}

fn fast(case: &Case, inputs: &Inputs) -> Vec<f64> {
    contract(&Form::of(case, case.outputs()[0]), Knowns::of(case, inputs))
        .into_iter()
        .map(f64::from)
        .collect()
}

pub(super) fn is_right(test: &Test, data: Vec<f32>) -> bool {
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
    let Judgement::WrongValues(outputs) = test.judge(&Tensor {
        shape: test.case.result_shape(),
        data,
    }) else {
        panic!("not caught")
    };
    let (_, mismatch, _) = &outputs[0];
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
