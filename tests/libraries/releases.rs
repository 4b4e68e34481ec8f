//! Old releases, builds that lack something, and `bisect`.

use crate::common::Place;
use crate::own_kernel::adapter_with;
use crate::{python, required};

/// An adapter whose build lacks strides if `$LACKS` is set, and that is wrong with a bias.
fn adapter_that_may_lack(place: &Place) {
    adapter_with(
        place,
        "assert not (os.getenv('LACKS') and max(step_h, step_w) >= int(os.getenv('LACKS'))), 'no such kernel'; y = y + case['bias']",
    );
    place.write(
        "mine.py",
        place.read("mine.py") + "import os\nABSENT = 'no such kernel'\n",
    );
}

#[test]
fn what_a_build_lacks_is_not_tested_and_fails_the_night_once_it_is_gone() {
    let place = Place::new();
    adapter_that_may_lack(&place);
    let run = "run --target mine.py --seed 1 --jobs 1 --cases 100";
    place.run(&format!("{run} --out whole")).exits(1);
    place
        .run("accept whole --known known.json --reason bias --time 5s")
        .exits(0);

    let lacking = format!("{run} --known known.json --env LACKS=2");
    place
        .run(&format!("{lacking} --out lacking"))
        .exits(1)
        .says("absent here: f32 and stride")
        .says("no longer tested: f32 and stride");
    assert!(
        place
            .findings("lacking")
            .iter()
            .all(|finding| finding["new"] == false)
    );
    place
        .run("accept lacking --known known.json --reason old")
        .exits(0);
    place.run(&format!("{lacking} --out accepted")).exits(0);
}

#[test]
fn the_same_words_for_a_case_that_is_not_the_plainest_are_a_finding() {
    let place = Place::new();
    adapter_that_may_lack(&place);
    place
        .run("run --target mine.py --seed 1 --jobs 1 --cases 200 --without bias --env LACKS=3")
        .exits(1)
        .says("no such kernel");
}

#[test]
fn a_fault_in_a_shipped_adapter_is_no_finding() {
    let place = Place::new();
    place.write(
        "sitecustomize.py",
        "import cv2\ndel cv2.dnn.readNetFromONNX",
    );
    place
        .run("run --target opencv --env PYTHONPATH=. --seed 1 --cases 20 --jobs 1 --out run")
        .exits(3)
        .says("convfuzz's own adapter failed");
    assert!(place.findings("run").is_empty());
}

#[test]
fn the_oldest_releases_get_ordinary_layers_right_and_fault_no_adapter() {
    let old = format!("--python '{}'", required("CONVFUZZ_OLD_PYTHON"));
    for (library, lack) in [
        ("torch", "absent here: f16"),
        (
            "onnxruntime",
            "absent here: i8 and quantized and not requantized and not qdq and u8_weights",
        ),
        ("opencv", ""),
    ] {
        let place = Place::new();
        let target = format!("--target {library} {old}");
        place.write(
            "case.json",
            r#"{"field":[8,7],"kernel":3,"in_channels_per_group":2}"#,
        );
        place.run(&format!("replay case.json {target}")).exits(0);
        place
            .run(&format!(
                "run {target} --seed 1 --jobs 1 --time 5s --triage-share 0 --out run"
            ))
            .says(lack);
        let summary = place.summary("run");
        assert!(
            !summary["problems"].to_string().contains("adapter"),
            "{summary:#}"
        );
        assert!(
            summary["passed"].as_u64() > summary["failed"].as_u64(),
            "{summary:#}"
        );
    }
}

#[test]
fn bisect_names_the_interpreters_where_a_bug_came_and_went() {
    let place = Place::new();
    adapter_with(
        &place,
        "y = y + (__import__('os').getenv('RELEASE', 'c') in 'cde')",
    );
    place.write("case.json", r#"{"field":[3,3],"kernel":2}"#);
    place
        .run("shrink case.json --target mine.py --out found")
        .exits(1);
    for release in ["a", "b", "c", "d", "e", "g"] {
        place.script(
            release,
            &format!("RELEASE={release} exec {} \"$@\"", python()),
        );
    }
    place.script("f", "exit 1");
    place
        .run("bisect found/* --pythons ./a ./b ./c ./d ./e ./f ./g")
        .exits(0)
        .says("first bad: ./c\nfirst fixed: ./g, or ./f, which could not be tested");
    place.run("bisect found/*").exits(2).says("--pythons");
}

#[test]
fn bisect_says_what_it_installs_and_keeps_it() {
    let place = Place::new();
    place.write("case.json", r#"{"field":[3,3],"kernel":2}"#);
    let bisect = "PIP_QUIET=1 XDG_CACHE_HOME=$PWD/cache convfuzz bisect case.json --target onnxruntime --from 1.21 --to 1.21.0";
    place
        .sh(bisect)
        .exits(0)
        .says("It will install some of these releases of onnxruntime")
        .says("1.21.0 passes");
    assert!(!place.sh(bisect).exits(0).err.contains("install"));
}
