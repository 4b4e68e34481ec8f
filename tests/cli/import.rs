//! Shapes in and out. The conventions of each format are tested beside its parser.

use crate::common::Place;

#[test]
fn what_is_exported_imports_to_the_same_commands() {
    let place = Place::new();
    for format in ["benchdnn", "miopen", "poplibs", "jsonl"] {
        let exported = place
            .run(&format!("gen --seed 1 --cases 400 --format {format}"))
            .exits(0)
            .out;
        assert!(exported.lines().count() >= 400);
        place.write("exported", &exported);
        assert_eq!(
            place
                .run(&format!(
                    "import --keep-duplicates --format {format} < exported"
                ))
                .exits(0)
                .out,
            exported
        );
    }
}

#[test]
fn a_ci_log_gives_back_its_cases() {
    let place = Place::new();
    let log = "for flags in '--seed 1' '--seed 2 --json --num-convs 2' '--seed 1'; do convfuzz --dummy $flags; done | sed 's/^/12:00:01 /'";
    let ran = place
        .sh(&format!("{log} | convfuzz import"))
        .exits(0)
        .says("read 4 convolutions: kept 3, dropped 1 duplicate");
    assert_eq!(
        ran.json_lines()[0]["macs"],
        place
            .run("gen --space classic --seed 1 --cases 1")
            .json_lines()[0]["macs"]
    );
    place
        .sh(&format!(
            "{log} > log; convfuzz run --from log --binary builtin"
        ))
        .exits(0)
        .says("3 passed");
}

#[test]
fn a_bad_line_is_named_and_the_good_ones_are_kept() {
    let place = Place::new();
    place.write("shapes", "ic1oc1iw4kw1\ng3ic4oc6ih8kh3\nic1oc1iw5kw1");
    assert_eq!(
        place
            .run("import shapes")
            .exits(2)
            .says("shapes:2: ic is 4")
            .cases()
            .len(),
        2
    );
    place
        .sh("echo hello | convfuzz import")
        .exits(2)
        .says("found no convolution in standard input");
}

const LITERT: &str = "fixtures/import/layers.tflite";

#[test]
fn a_litert_model_gives_each_layer_or_says_why_not() {
    let ran = Place::new()
        .run(&format!("import {LITERT} --format table"))
        .exits(0)
        .says("took the open batch to be 1")
        .says("left out a CONV_2D: it has 8-bit weights and quantises its float input");
    let case = |line: &str| {
        line.split_whitespace()
            .skip(2)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        ran.out.lines().skip(1).map(case).collect::<Vec<_>>(),
        [
            "conv fwd f32 batch=1 groups=1 in=3 out=4 field=9x8 kernel=3x2 stride=2x1 pad_lower=1x0 pad_upper=1x1 auto_pad=same_upper bias clip # stem",
            "conv fwd f32 batch=1 groups=4 in=1 out=2 field=5x8 kernel=2x3 dilation=1x2 bias relu # depthwise",
            "transposed fwd f32 batch=1 groups=1 in=4 out=2 field=5x8 kernel=3x4 stride=2x3 pad_upper=1x1 auto_pad=same_upper # up",
            "transposed fwd f32 batch=1 groups=1 in=4 out=2 field=5x8 kernel=3x2 stride=2x1 output_padding=1x0 # longer",
            "conv fwd f32 batch=1 groups=1 in=2 out=3 field=6x7x9 kernel=2x3x1 stride=1x2x3 dilation=2x1x1 # deep",
            "conv fwd i8 batch=1 groups=2 in=2 out=2 field=6x5 kernel=3x2 quantized w=i8 y=i8 x_zero_point=-3 y_zero_point=5 per_channel arbitrary_scales bias clip # grouped",
        ]
    );
}

#[test]
fn a_litert_model_that_is_cut_short_is_refused() {
    let place = Place::new();
    for length in [8, 100, 2000, 3900] {
        place
            .sh(&format!("head -c {length} {LITERT} | convfuzz import"))
            .exits(2)
            .says("cut short");
    }
}

#[test]
fn batch_files_nest_within_limits() {
    let place = Place::new();
    place
        .sh("mkdir in; echo '--mb=5 --batch=inner' > in/outer; echo ic1oc1iw4kw1 > in/inner; echo --batch=loop > loop")
        .exits(0);
    assert_eq!(place.run("import in/outer").exits(0).cases()[0]["batch"], 5);
    place.run("import loop").exits(2).says("cycle");
    for level in 0..14 {
        place.write(
            &format!("bomb{level}"),
            format!("--batch=bomb{} ", level + 1).repeat(10),
        );
    }
    place.write("bomb14", "ic1oc1iw4kw1");
    place.run("import bomb0").exits(2).says("limit of 10000");
}
