//! Kernels' names, types that run as others, and several cases to a compile.

use crate::common::Place;

const RUN: &str = "run --target mine.py --seed 1 --jobs 1 --cases 300 --out run";

/// The example adapter, with its `run` renamed to `plain`, and then `more`.
fn adapter_adding(place: &Place, more: &str) {
    let source = place.read("examples/python/my_conv.py");
    place.write("mine.py", source.replace("def run(", "def plain(") + more);
}

#[test]
fn reports_count_each_kernel_and_a_finding_names_its_own() {
    let place = Place::new();
    adapter_adding(
        &place,
        r#"
def run(case, tensors):
    is_strided = max(case["stride"]) > 1
    y = plain(case, tensors) + is_strided
    return {"y": y, "kernels": ["<strided>" if is_strided else "dense"], "computed_in": "f64"}
"#,
    );
    place
        .run(RUN)
        .exits(1)
        .says("kernel:    <strided>")
        .says("f32 ran as f64 in 300 cases");
    let summary = place.summary("run");
    let cases = |kernel: &str| summary["kernels"][kernel].as_u64().unwrap();
    assert!(cases("dense") + cases("<strided>") >= 300);
    assert!(place.read("run/report.html").contains("&lt;strided&gt;: "));
}

#[test]
fn the_libraries_name_their_kernels() {
    let onednn = crate::worker("onednn-worker");
    for target in [
        "--target torch",
        "--target onnxruntime",
        "--target openvino",
        &onednn,
    ] {
        let place = Place::new();
        place.run(&format!(
            "run {target} --seed 1 --jobs 1 --cases 80 --only dtype=f32 --without neighbours --out run"
        ));
        let kernels = place.summary("run")["kernels"].clone();
        assert!(
            kernels.as_object().unwrap().len() > 1,
            "{target}: {kernels}"
        );
    }
}

const TOGETHER: &str = r#"
def run_together(calls):
    open("batches", "a").write(f"{len(calls)}\n")
    return [run(*call) for call in calls]
"#;

#[test]
fn a_batch_gives_the_verdicts_that_its_cases_get_alone() {
    for mistake in [
        "y += 1",
        "raise ValueError('no')",
        "__import__('os').abort()",
    ] {
        let place = Place::new();
        let run = format!(
            "def run(case, tensors):\n    y = plain(case, tensors)\n    if case['stride'][1] == 3: {mistake}\n    return y\n"
        );
        adapter_adding(&place, &run);
        place.run(&format!("{RUN}-alone")).exits(1);
        adapter_adding(&place, &(run + TOGETHER));
        place.run(RUN).exits(1);
        assert_eq!(place.totals("run"), place.totals("run-alone"), "{mistake}");
        assert_eq!(place.summary("run")["failed_only_together"], 0);
        assert!(place.read("batches").starts_with("16\n"));
    }
}

#[test]
fn a_failure_that_only_a_batch_has_is_a_finding_that_replays() {
    let place = Place::new();
    adapter_adding(
        &place,
        "run = plain\ndef run_together(calls):\n    return [run(*call) + 1 for call in calls]\n",
    );
    place
        .run(&format!("{RUN} --max-findings 1"))
        .exits(1)
        .says("needs 1 other case in the same model");
    let finding = place.first_finding("run");
    place.run(&format!("replay {finding}")).exits(1);
}

#[test]
fn a_target_that_compiles_gets_more_data_for_each_shape() {
    let place = Place::new();
    adapter_adding(
        &place,
        "COMPILES = True\ndef run(case, tensors):\n    open('calls', 'a').write('x')\n    return plain(case, tensors)\n",
    );
    place.run(RUN).exits(0);
    assert!(place.read("calls").len() > 3 * 300);
}
