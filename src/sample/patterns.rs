//! The data that a listed layer is run on: every pattern, and every kind of value in one of them.

use super::random::{ChaCha, Draw};
use crate::case::{Case, Data, Magnitude, OwnWeights, Pattern, Repeats, Sign, Zeros};

/// Kinds share a case where neither hides the other. Plain integers come first, since a failure
/// on them says the most.
fn table() -> [Data; 9] {
    let integers = Data::default();

    let mut after_a_relu = integers;
    after_a_relu.x.sign = Sign::Positive;
    after_a_relu.x.zeros = Zeros::Scattered;
    after_a_relu.dy.zeros = Zeros::Scattered;
    after_a_relu.w.zeros = Zeros::TwoOfFour;
    after_a_relu.bias.zeros = Zeros::All;

    let mut pruned = integers;
    pruned.x.zeros = Zeros::Channels;
    pruned.dy.zeros = Zeros::Channels;
    pruned.w.zeros = Zeros::Filters;
    pruned.w.sign = Sign::Negative;
    pruned.channel_scales = true;

    let mut extreme = integers;
    extreme.x.zeros = Zeros::Negative;
    extreme.x.magnitude = Magnitude::Large;
    extreme.dy.magnitude = Magnitude::Large;
    extreme.w.magnitude = Magnitude::Small;
    extreme.w.repeats = Repeats::Constant;

    let mut subnormal = integers;
    subnormal.x.magnitude = Magnitude::Subnormal;
    subnormal.dy.magnitude = Magnitude::Subnormal;
    subnormal.w.repeats = Repeats::Filters;
    // What subnormals add to a long sum shows only if nothing cancels it.
    for values in subnormal.each_mut() {
        values.sign = Sign::Positive;
    }

    [
        integers,
        Data::new(0, Pattern::Reals),
        // An even seed plants a NaN, and an odd one an infinity.
        Data::new(0, Pattern::Special),
        Data::new(1, Pattern::Special),
        Data::new(0, Pattern::SpecialWeights),
        after_a_relu,
        pruned,
        extreme,
        subnormal,
    ]
}

/// A model's scales leave room only for small inputs, so its 8-bit weights also run without them.
pub fn own_weights(layer: &Case) -> impl Iterator<Item = OwnWeights> {
    let mut bare = layer.quantization.and(layer.own_weights.clone());
    if let Some(weights) = &mut bare {
        weights.constants.clear();
    }
    [bare, layer.own_weights.clone()].into_iter().flatten()
}

/// The layer on each entry of the table that its pass and type can have, then on its own weights.
pub fn on_each(layer: &Case, rng: &mut ChaCha) -> Vec<Case> {
    let drawn = table().map(|data| (data, None));
    let own = own_weights(layer).map(|weights| (Data::default(), Some(weights)));
    let mut cases: Vec<Case> = Vec::new();
    for (data, own_weights) in drawn.into_iter().chain(own) {
        let mut case = Case {
            data,
            own_weights,
            ..layer.clone()
        };
        case.drop_unused();
        if case.special_input().is_none() {
            case.data.seed = 0;
        }
        if !cases.contains(&case) {
            cases.push(case);
        }
    }
    for case in &mut cases {
        case.data.seed += u64::from(rng.word() & !1);
    }
    cases
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::tags::{Tag, Tags};
    use crate::sample::random::{Stream, chacha};

    fn cases(keys: &str) -> Vec<Case> {
        let layer = format!(r#"{{"field":[8],"kernel":3,"in_channels_per_group":4,{keys}}}"#);
        on_each(
            &serde_json::from_str(&layer).unwrap(),
            &mut chacha(1, Stream::Patterns),
        )
    }

    #[test]
    fn a_float_layer_meets_every_pattern_and_every_kind_of_value() {
        let cases = [r#""bias":true"#, r#""pass":"bwd_data""#].map(cases);
        for &tag in Tag::ALL {
            let is_of_data = tag.is_about_values() || Tag::OF_DATA.contains(&tag);
            let is_met = cases.iter().flatten().any(|case| Tags::of(case).has(tag));
            assert!(is_met || !is_of_data || tag == Tag::OwnWeights, "{tag:?}");
        }
    }

    #[test]
    fn a_pattern_that_does_not_apply_is_left_out() {
        assert_eq!(cases(r#""dtype":"f32""#).len(), 9);
        assert_eq!(cases(r#""dtype":"i8""#).len(), 6);
        assert_eq!(cases(r#""batch":0"#).len(), 1);
    }
}
