//! Data, memory, outputs and precision, through the built-in target's planted faults.

use crate::common::Place;

#[test]
fn a_trigger_names_the_data_the_memory_or_the_output_that_a_bug_needs() {
    let layer = r#""field":[6],"kernel":3,"in_channels_per_group":4,"out_channels_per_group":3"#;
    for (fault, keys, words) in [
        (
            "zero-weight",
            r#""data":{"w":{"zeros":"two_of_four","magnitude":"large"},"x":{"sign":"positive"}}"#,
            "a zero in w",
        ),
        (
            "dead-filter",
            r#""bias":true,"data":{"w":{"zeros":"filters"},"channel_scales":true}"#,
            "a whole filter of zeros",
        ),
        (
            "bf16-through-f16",
            r#""dtype":"bf16","data":{"pattern":"reals","x":{"magnitude":"large"}}"#,
            "large values",
        ),
        (
            "nan-weight-pruned",
            r#""data":{"pattern":"special_weights"}"#,
            "a NaN or infinity in w",
        ),
        ("aligned-load", r#""layout":"offset""#, "at an offset"),
        (
            "empty-batch-gradient",
            r#""batch":0,"pass":"training""#,
            "an empty batch",
        ),
        (
            "gradient-in-place",
            r#""pass":"training","bias":true"#,
            "needs a training step",
        ),
        (
            "result-type",
            r#""dtype":"f16""#,
            "wanted type f16 for y, got f32",
        ),
    ] {
        let place = Place::new();
        place.write("case.json", format!("{{{layer},{keys}}}"));
        place.run("replay case.json").exits(0);
        place
            .run(&format!("shrink case.json --fault {fault}"))
            .exits(1)
            .says(words);
    }
}

#[test]
fn a_target_gets_only_the_memory_and_the_passes_that_it_declares() {
    let place = Place::new();
    let supports = r#"{"ranks":[2],"passes":["fwd","bwd_data","bwd_weights"],"dtypes":["f32"],"features":["layouts","bias"]}"#;
    place.script(
        "worker",
        &format!(r#"echo '{{"protocol":1,"supports":{supports}}}' >&4; cat <&3"#),
    );
    let drawn = place
        .run("gen --seed 0 --cases 2000 --format table --worker ./worker")
        .exits(0)
        .says("w.zeros=two_of_four")
        .says("x=strided");
    let all = place.run("gen --seed 0 --cases 2000 --format table");
    for word in [
        "training",
        "bwd_bias",
        "batch=0",
        "unbatched",
        "=offset",
        "=channel_slice",
        "=reversed",
        "=swapped",
        "=odd_strides",
        "=broadcast",
    ] {
        assert!(all.out.contains(word), "{word}");
        assert!(!drawn.out.contains(word), "{word}");
    }
}

#[test]
fn every_report_gives_the_precision_of_each_type() {
    let place = Place::new();
    place
        .run("run --seed 1 --cases 300 --only pattern=reals --only dtype=f16,f32 --out run")
        .exits(0)
        .says("precision: f32 23.");
    let summary = place.summary("run");
    let half = &summary["precision"][1];
    assert_eq!(half["dtype"], "f16");
    assert!(half["mean_bits"].as_f64().unwrap() > 10.7, "{half}");
    assert!(summary["weak"].as_u64().unwrap() < 6);
    for report in ["report.md", "report.html", "junit.xml"] {
        assert!(place.read(&format!("run/{report}")).contains("of 11 bits"));
    }
}

#[test]
fn a_case_file_of_version_2_is_read_and_written() {
    let place = Place::new();
    let file = "fixtures/stored/v2/case.json";
    place
        .run(&format!("replay {file}"))
        .exits(0)
        .says("x=channel_slice w=reversed dy=offset unbatched bias x.sign=positive x.magnitude=large w.zeros=two_of_four channel_scales");
    place
        .run(&format!("shrink {file} --fault slice-pitch --out found"))
        .exits(1);
    place.sh("cat found/*/case.json").says("\"version\": 3");
}

#[test]
fn a_case_file_of_version_3_is_read_whole() {
    Place::new()
        .run("replay fixtures/stored/v3/case.json")
        .exits(0)
        .says("bias hard_swish pointwise=5 max_pool=3/2+1");
}
