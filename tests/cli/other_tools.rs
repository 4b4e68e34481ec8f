//! What PopLibs, benchdnn and MIOpen really read and write. Each expectation is from the tool's source.

use crate::common::{Place, Ran};

fn import(text: &str) -> Ran {
    let place = Place::new();
    place.write("input", text);
    place.run("import input --format table")
}

fn export(format: &str, keys: &str) -> Ran {
    let place = Place::new();
    place.write("case.json", format!("{{{keys}}}"));
    place.run(&format!("import case.json --format {format}"))
}

#[test]
fn each_line_imports_as_its_tool_reads_it() {
    let verbose = "onednn_verbose,v1,primitive,exec,cpu,convolution,jit:avx2,forward_training,src:f32::blocked:abc::f0,,alg:convolution_direct";
    let miopen = "MIOpenDriver conv -n 1 -c 4 -H 8 -W 8 -k 6 -F 1";
    for (line, words) in [
        ("--dir=BWD_D --dt=f32:bf16:bf16 ic1iw5oc1kw1".into(), "bwd_data bf16"),
        ("ic1iw25oc2kw5pd0".into(), "field=25 kernel=5"),
        ("--attr-post-ops=relu:0.0 ic1iw5oc1kw1".into(), "bias relu"),
        ("--attr-post-ops=add:f32:per_oc ic1iw5oc1kw1".into(), "add_channel"),
        ("--match=ic1iw5oc2ow5 oc2ic1kw1iw5".into(), "out=2"),
        ("--match=BWD_D.*kw1 --dir=BWD_D ic1iw5oc1kw1".into(), "bwd_data"),
        (format!("{verbose},mb0_ic1oc1_iw5ow5kw1sw1dw0pw0"), "batch=0"),
        (format!("MIOpen(HIP): Command [LogCmdConvolution] ./bin/{miopen} -m trans -g 2"), "in=2 out=6"),
        (format!("{miopen} -m trans -g 2"), "in=2 out=3"),
        (format!("{miopen} -z same -l 2"), "kernel=3x3 dilation=2x1\n"),
        (format!("{miopen} -g 0 --in_layout nhwc"), "x=channels_last"),
        (
            "./bin/test_conv2d --half --cmode trans --group-count 2 --input 1, 4, 6, 7 --weights 4, 3, 2, 2 \\\n \
             --pads_strides_dilations 1 0 2 2 1 1 --trans_output_pads 1 0 --disable-forward --disable-backward-data".into(),
            "transposed bwd_weights f16 batch=1 groups=2 in=2 out=3 field=6x7 kernel=2x2 stride=2x2 pad_lower=1x0 pad_upper=1x0 output_padding=1x0",
        ),
        (
            "multi_conv_layer --bwd=true '--conv={\"inputFieldShape\": [4], \"fp8ScaleFwd\": 1,\n\"inputChannelsPerConvGroup\": 1, \"outputChannelsPerConvGroup\": 2}'".into(),
            "conv bwd_data f16",
        ),
        (
            format!("Both `{miopen}`, and:\n\n> `./benchdnn --conv --dir=BWD_W ic2iw7oc1kw1`, fail."),
            "read 2 convolutions",
        ),
    ] {
        import(&line).exits(0).says(words);
    }
    let nested = verbose.replace("exec", "create_nested:cache_miss");
    import(&format!("{nested},mb1_ic1oc1_iw5ow5kw1sw1dw0pw0,1"))
        .exits(2)
        .says("found no convolution");
    let refused = import("--dt=f4 ic1iw5oc1kw1").exits(2);
    assert!(!refused.out.contains("f32"), "{}", refused.out);
}

#[test]
fn poplibs_defaults_are_its_own() {
    let place = Place::new();
    place.write(
        "input",
        "single_conv_layer --field=4 --input-channels=1 --output-channels=1 --tiles-per-ipu=2",
    );
    let plan = &place.run("import input").cases()[0]["plan"];
    assert!(
        plan["create_input"] == true && plan["preplan"] == true && plan["create_output"] == false
    );
    let layer = "layer --field=4 --input-channels=1 --output-channels=1";
    place.run(&format!("{layer} --input-load-width=64 --test-planner --ignore-data --fp8-scale-fwd=1 --compile-only")).exits(0);
    let checked = "--device-type Hw --num-determinism-checks 1";
    place
        .run(&format!("{layer} {checked} --single-phase fwd"))
        .exits(1)
        .says("weight update");
    place
        .run(&format!(
            "run --binary builtin --space wide --seed 1 --cases 20 --max-macs 5k {checked}"
        ))
        .exits(0);
}

#[test]
fn what_an_import_drops_is_counted() {
    import("--wtag=aBx16b --alg=wino --attr-fpmath=bf16 --attr-post-ops=sum:0.5+tanh ic1iw5oc1kw1 ic1iw6oc1kw1")
        .says("left out --wtag=aBx16b (2 times)")
        .says("--alg=wino")
        .says("--attr-fpmath=bf16")
        .says("of a sum")
        .says("the post-op tanh");
    import("single_conv_layer --field=4 --input-channels=1 --output-channels=1 --ipus=2 --output-type=float --fwd-plan-constraints={}")
        .says("left out --ipus (once)")
        .says("plan constraints")
        .says("as float");
}

#[test]
fn a_batch_file_is_transposed_by_its_path_or_by_a_flag() {
    let place = Place::new();
    let words = "transposed fwd f32 batch=2 groups=1 in=4 out=2 field=6 kernel=3 stride=2 bias";
    place
        .run("import fixtures/import/deconv/shapes_1d --format table")
        .says(words)
        .says("its path");
    place
        .sh("convfuzz import --deconv --format table < fixtures/import/deconv/shapes_1d")
        .says(words);
}

#[test]
fn exports_are_ones_that_the_tool_takes() {
    export(
        "poplibs",
        r#""field":[4,4],"kernel":2,"flip_kernel":[false,true]"#,
    )
    .says("--flip-kernel={0,1}");
    export(
        "benchdnn",
        r#""field":[4],"kernel":2,"dtype":"fp8","pass":"bwd_data""#,
    )
    .says("--dt=f16:f8_e4m3:f8_e4m3 --stag=abx --wtag=abx --dtag=abx");
    for (format, keys) in [
        (
            "benchdnn",
            r#""field":[34],"kernel":64,"pad_lower":32,"pad_upper":-2"#,
        ),
        (
            "benchdnn",
            r#""field":[7],"kernel":1,"pad_lower":-3,"pad_upper":-3"#,
        ),
        (
            "miopen",
            r#""field":[4,4],"kernel":1,"dtype":"bf16","bias":true"#,
        ),
    ] {
        export(format, keys).exits(2).says("can express none");
    }
}

#[test]
fn a_finding_offers_a_command_only_if_that_has_its_trigger() {
    for (fault, is_offered) in [("channel-tail", true), ("zero-weight", false)] {
        let place = Place::new();
        place
            .run(&format!(
                "run --seed 1 --fault {fault} --max-findings 1 --out run"
            ))
            .exits(1);
        let readme = place.read(&format!("{}/README.md", place.first_finding("run")));
        assert_eq!(readme.contains("benchdnn --conv"), is_offered, "{readme}");
    }
}

#[test]
fn a_flag_that_cannot_work_says_so_at_once() {
    let place = Place::new();
    place
        .run("gen --cases 1 --python python3")
        .exits(0)
        .says("--python applies only");
    place
        .run("gen --cases 1 --rng python")
        .exits(0)
        .says("--rng applies only");
    place
        .run("gen --cases 1 --fault ''")
        .exits(0)
        .says("names no fault");
    place
        .run("gen --space classic --only dtype=bf16")
        .exits(2)
        .says("try --space wide");
    place
        .sh("ulimit -d 2000000; convfuzz run --space large --huge")
        .exits(3)
        .says("GiB are available");
}
