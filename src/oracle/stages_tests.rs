//! Worked examples for the stages and for quantisation, and the promises that their data makes.

use super::stages::{self, Carry, vector};
use super::{Expected, Judgement, Test, quantized};
use crate::case::tags::{Role, Tag, Tags};
use crate::case::{Case, Inputs, PostOp, PreOp, Supports, Tensor};
use crate::sample::{Sampler, Selection, Space};

fn case(keys: &str) -> Case {
    serde_json::from_str(&format!("{{{keys}}}")).unwrap()
}

fn inputs(tensors: &[(&str, &[f32])]) -> Inputs {
    let mut inputs = Inputs::default();
    for (name, values) in tensors {
        inputs.insert(name, vector(values.to_vec()));
    }
    inputs
}

fn drawn(count: u64, only: &str) -> impl Iterator<Item = Case> + use<> {
    let selection = Selection {
        only: vec![only.into()],
        max_macs: Some(100_000),
        ..Selection::new(Space::Wide, 0)
    };
    let sampler = Sampler::new(selection, Supports::everything(), Vec::new()).unwrap();
    (0..count).map(move |index| sampler.trial(index).unwrap().cases.remove(0))
}

#[test]
fn every_stage_is_drawn_and_has_a_tag() {
    let cases: Vec<Case> = drawn(1500, "neighbours").collect();
    // Each stage's tags are those that all its cases share, and no case without stages has.
    let check = |name: &str, has_stage: &dyn Fn(&Case) -> bool| {
        let mut shared = Tags::with_roles(&[Role::Setting]) | Tags::new(&[Tag::SecondConv]);
        for case in cases.iter().filter(|case| has_stage(case)) {
            let mut bare = case.clone();
            bare.pre_ops.clear();
            bare.post_ops.clear();
            shared = shared & (Tags::of(case) - Tags::of(&bare));
        }
        assert!(cases.iter().any(has_stage), "{name} is never drawn");
        assert!(!shared.is_empty(), "{name} has no tag");
    };
    for op in PreOp::ALL {
        check(op.name(), &|case| case.pre_ops.contains(op));
    }
    for op in PostOp::ALL {
        check(op.name(), &|case| case.post_ops.contains(op));
    }
}

#[test]
fn each_pad_matches_a_worked_example() {
    let examples: [(&str, i64, i64, &[f64]); 7] = [
        ("pad_zeros", 2, 1, &[0., 0., 1., 2., 3., 0.]),
        ("pad_constant", 1, -1, &[9., 1., 2.]),
        ("pad_reflect", 2, 1, &[3., 2., 1., 2., 3., 2.]),
        ("pad_reflect", -1, 1, &[2., 3., 2.]),
        ("pad_edge", 2, 1, &[1., 1., 1., 2., 3., 3.]),
        ("pad_circular", 2, 1, &[2., 3., 1., 2., 3., 1.]),
        ("pad_circular", -1, -1, &[2.]),
    ];
    for (pad, lower, upper, want) in examples {
        let field = want.len();
        let case = case(&format!(
            r#""field":[{field}],"kernel":1,"pre_ops":["{pad}"],"pre_pad_lower":{lower},"pre_pad_upper":{upper}"#
        ));
        let constants = inputs(&[("pre0", &[9.])]);
        let got = stages::before(&case, &constants, Carry::Values, vec![1., 2., 3.]);
        assert_eq!(got, want, "{pad}");
    }
}

#[test]
fn each_post_op_matches_a_worked_example() {
    let examples: [(&str, &[f32], [f64; 2]); 7] = [
        (r#""clip""#, &[-1., 3.], [-1., 3.]),
        (r#""leaky_relu""#, &[0.5], [-2., 6.]),
        (r#""prelu""#, &[-2., 9.], [8., 6.]),
        (r#""channel_add""#, &[1., 2.], [-3., 8.]),
        (r#""mul_scalar""#, &[-2.], [8., -12.]),
        (
            r#""batch_norm""#,
            &[2., -2., 1., 1., 2., 3., 3.75, 0.75],
            [-5., -5.],
        ),
        (r#""second_reader","relu""#, &[], [-4., 12.]),
    ];
    for (post_ops, constant, want) in examples {
        let case = case(&format!(
            r#""field":[1],"kernel":1,"out_channels_per_group":2,"post_ops":[{post_ops}]"#
        ));
        let y = stages::after(&case, &inputs(&[("post0", constant)]), vec![-4., 6.]);
        assert_eq!(y, want, "{post_ops}");
    }
}

#[test]
fn pooling_and_a_second_convolution_match_worked_examples() {
    let examples: [(&str, &[f64]); 4] = [
        (r#"["max_pool"]"#, &[-1., 6.]),
        (
            r#"["average_pool"],"pool":{"kernel":3,"stride":2,"pad":1}"#,
            &[-1.5, 1., 5., 7.],
        ),
        (r#"["global_average_pool"]"#, &[0., 6.]),
        (r#"["pointwise"]"#, &[-4., -5., -3.]),
    ];
    for (post_ops, want) in examples {
        let case = case(&format!(
            r#""field":[3],"kernel":1,"out_channels_per_group":2,"post_ops":{post_ops}"#
        ));
        let constant = inputs(&[("post0", &[1., -1., 2.])]);
        let y = stages::after(&case, &constant, vec![-2., -1., 3., 4., 6., 8.]);
        assert_eq!(y.len(), case.result_shape().iter().product::<usize>());
        assert_eq!(y, want, "{post_ops}");
    }
}

#[test]
fn a_dropped_weight_nearly_always_shows_through_a_stage_that_is_not_exact() {
    for feature in ["activations", "pooling", "second_conv"] {
        let only = format!("{feature} and dtype=f32 and not padding and not transposed");
        let shows = |case: &Case| {
            let test = Test::new(case, &Supports::everything());
            let mut operands = test.operands.clone();
            let mut weights = operands.inputs.w.data.iter_mut();
            *weights.find(|weight| **weight != 0.0)? = 0.0;
            let result = Tensor {
                shape: case.result_shape(),
                data: super::references(case, &operands).remove(0).want,
            };
            Some(!matches!(test.judge(&result), Judgement::Right { .. }))
        };
        let tried: Vec<bool> = drawn(200, &only).filter_map(|it| shows(&it)).collect();
        let shown = tried.iter().filter(|&&shows| shows).count();
        assert!(shown * 100 >= tried.len() * 70, "{feature}: {shown}");
    }
}

/// Sums of 0, 3, 4 and 300, at half a step each, around a zero point of 120.
fn requantized(more_keys: &str) -> Expected {
    let case = case(&format!(
        r#""field":[3],"kernel":1,"pad_lower":1,"dtype":"u8",
        "quantization":{{"result":"u8","x_zero_point":100,"w_zero_point":2,"y_zero_point":120{more_keys}}}"#
    ));
    let inputs = inputs(&[
        ("x", &[101., 102., 200.]),
        ("w", &[5.]),
        ("x_scale", &[0.5]),
        ("w_scale", &[0.25]),
        ("y_scale", &[0.25]),
    ]);
    quantized::expected(&case, case.quantization.unwrap(), &inputs, 0.0)
}

#[test]
fn only_a_tie_is_open_at_half_a_step_for_each_unit() {
    for keys in ["", r#","arbitrary_scales":true"#] {
        let expected = requantized(keys);
        let accepted = |index| -> Vec<i32> {
            let values = 0..=255;
            values
                .filter(|&value| expected.accepts(index, value as f32))
                .collect()
        };
        let all: Vec<_> = (0..4).map(accepted).collect();
        assert_eq!(all, [vec![120], vec![121, 122], vec![123], vec![255]]);
    }
}

/// A sum of a quarter of a step becomes a half at the first rounding, and one at the second.
#[test]
fn rounding_twice_may_carry_a_quarter_of_a_step_and_no_less() {
    let case = case(r#""field":[1],"kernel":1,"dtype":"i8","quantization":{"result":"i8"}"#);
    let may_be_one = |y_scale: f32| {
        let one: &[f32] = &[1.];
        let names = ["x", "w", "x_scale", "w_scale"].map(|name| (name, one));
        let inputs = inputs(&[&names[..], &[("y_scale", &[y_scale])]].concat());
        quantized::expected(&case, case.quantization.unwrap(), &inputs, 0.0).accepts(0, 1.0)
    };
    assert!(may_be_one(4.0) && !may_be_one(4.1) && !may_be_one(8.0));
}

#[test]
fn weights_are_as_wide_as_the_promises_allow() {
    let extremes = |promises: &str, dtype: &str| {
        let promises = format!(r#"{{"ranks":[1],"passes":["fwd"],"dtypes":["i8"],{promises}}}"#);
        let case = case(&format!(
            r#""field":[64],"kernel":64,"out_channels_per_group":64,"dtype":"{dtype}","quantization":{{}},"data":{{"pattern":"reals"}}"#
        ));
        let test = Test::new(&case, &promises.parse().unwrap());
        let weights = || test.inputs().w.data.iter().map(|&w| w as i32);
        (weights().min().unwrap(), weights().max().unwrap())
    };
    assert_eq!(extremes(r#""saturates_pairs":true"#, "i8"), (-64, 63));
    assert_eq!(extremes(r#""saturates_pairs":["u8"]"#, "u8"), (-64, 63));
    assert_eq!(extremes(r#""saturates_pairs":["u8"]"#, "i8"), (-128, 127));
    assert_eq!(extremes(r#""symmetric_weights":true"#, "i8"), (-127, 127));
}

#[test]
fn a_mostly_saturated_result_is_weak() {
    let case = case(r#""field":[3],"kernel":1,"dtype":"i8","quantization":{"result":"i8"}"#);
    let is_weak = |x: &[f32]| {
        let one: &[f32] = &[1.];
        let inputs = inputs(&[
            ("x", x),
            ("w", &[4.]),
            ("x_scale", one),
            ("w_scale", one),
            ("y_scale", one),
        ]);
        super::are_weak(&[quantized::expected(
            &case,
            case.quantization.unwrap(),
            &inputs,
            0.0,
        )])
    };
    assert!(is_weak(&[100., -100., 1.]));
    assert!(!is_weak(&[100., -1., 1.]));
}

#[test]
fn a_quantized_case_nearly_always_shows_one_dropped_weight() {
    let mut tried = 0;
    let mut shown = 0;
    for case in drawn(
        600,
        "requantized and pattern=integers and not padding and post_ops=none",
    ) {
        let test = Test::new(&case, &Supports::everything());
        let quantization = case.quantization.unwrap();
        let zero = quantization.w_zero_point as f32;
        let mut inputs = test.inputs().clone();
        let Some(weight) = inputs.w.data.iter_mut().find(|weight| **weight != zero) else {
            continue;
        };
        *weight = zero;
        let changed = quantized::expected(&case, quantization, &inputs, 0.0).want;
        if changed == test.expected().want
            && !case
                .axes
                .iter()
                .all(|axis| axis.triples(case.op).live_taps() == axis.kernel as usize)
        {
            continue;
        }
        let result = Tensor {
            shape: case.y_shape(),
            data: changed,
        };
        tried += 1;
        shown += usize::from(!matches!(test.judge(&result), Judgement::Right { .. }));
    }
    assert!(
        tried > 400 && shown * 100 >= tried * 85,
        "{shown} of {tried}"
    );
}

#[test]
fn neighbours_keep_the_answer_exact_in_a_narrow_type() {
    let mut exact = 0;
    let only = "neighbours and dtype=bf16 and pattern=integers and not activations and not pooling and not second_conv";
    for case in drawn(500, only) {
        let test = Test::new(&case, &Supports::everything());
        if matches!(test.operands.recipe.check, super::Check::Exact(_)) {
            exact += 1;
            let is_held = |&value: &f32| half::bf16::from_f32(value).to_f32() == value;
            assert!(test.expected().want.iter().all(is_held), "{case}");
        }
    }
    assert!(exact > 400, "{exact}");
}
