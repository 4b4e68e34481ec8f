use super::*;

fn layer() -> Case {
    let json = r#"{"field": [8, 6], "kernel": [3, 2], "stride": [1, 2], "pad_upper": [0, 9],
                   "groups": 3, "in_channels_per_group": 11, "dtype": "f16", "bias": true}"#;
    serde_json::from_str(json).unwrap()
}

#[test]
fn each_kind_of_clause_holds_where_it_says_and_reads_back() {
    for (text, holds) in [
        ("bias", true),
        ("not bias", false),
        ("dtype=half,bf16 and pass=fwd", true),
        ("dtype=f16 and pass=wgrad", false),
        ("stride=1,2", true),
        ("stride=2", false),
        ("stride[any] == 2", true),
        ("pad_upper[-1] >= 9", true),
        ("pad_upper[-1] > 9", false),
        ("pad_upper[0] >= 9", false),
        ("pad_upper[2] >= 0", false),
        ("kernel == stride", false),
        ("kernel[any] == stride", true),
        ("field[0] > field[1]", true),
        ("in_channels % 32 != 0", true),
        ("in_channels % 32 == 1", true),
        ("field % stride == 0", true),
        ("field % pad_upper == 0", false),
        ("overhang[-1] == 8", true),
        ("live_taps[any] < 1", false),
    ] {
        let condition: Condition = text.parse().unwrap();
        assert_eq!(condition.holds(&layer()), holds, "{text}");
        assert_eq!(condition.to_string().parse(), Ok(condition), "{text}");
    }
}

#[test]
fn a_bad_clause_is_refused_with_its_cause() {
    for (text, cause) in [
        ("colour=red", "unknown key"),
        ("strides", "unknown tag"),
        ("!bias", "not TAG"),
        ("dtype != f16", "list the values"),
        ("stride=0", "must be from 1"),
        ("stride >= 1,2", "only ="),
        ("groups % 0 == 0", "at least 1"),
        ("groups[0] == 1", "no axes"),
        ("stride[6] == 1", "from -6 to 5"),
        ("groups == field", "at the start"),
        ("stride >= 2.5", "whole number"),
    ] {
        let error = text.parse::<Condition>().unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn clauses_read_as_words() {
    for (text, words) in [
        (
            "in_channels % 32 != 0",
            "input channels not a multiple of 32",
        ),
        ("pad_upper[-1] >= 9", "upper padding ≥ 9 on the last axis"),
        ("kernel == stride", "kernel = stride on every axis"),
        ("not groups", "groups = 1"),
        (
            "kernel[-2] != kernel[-1]",
            "kernel on axis -2 ≠ kernel on the last axis",
        ),
        (
            "pass=fwd,bwd_data",
            "the forward pass or the input gradient",
        ),
    ] {
        assert_eq!(text.parse::<Condition>().unwrap().clauses[0].words(), words);
    }
}
