//! A finding's `repro.py` and its page.

use crate::common::Place;
use crate::python;

const PLAIN: &str = r#"{"field":[3,3],"kernel":2}"#;
const WRONG: &str = "y = y + 1";

/// An adapter that runs `statement` before it returns.
fn adapter(statement: &str) -> String {
    let good = std::fs::read_to_string("examples/python/my_conv.py").unwrap();
    good.replace("    return y", &format!("    {statement}\n    return y"))
}

/// The directory of the one finding under `found`.
fn found(place: &Place) -> String {
    let listing = place.sh("ls -d found/*").exits(0).out;
    assert_eq!(listing.lines().count(), 1, "{listing}");
    listing.trim().into()
}

fn shrunk(statement: &str) -> (Place, String) {
    let place = Place::new();
    place.write("mine.py", adapter(statement));
    place.write("case.json", PLAIN);
    place
        .run("shrink case.json --target mine.py --out found")
        .exits(1);
    let directory = found(&place);
    (place, directory)
}

#[test]
fn the_longest_script_of_each_library_is_short_and_cannot_tell_without_the_library() {
    let fused = r#"{"field":[3,3],"kernel":2,"groups":2,"bias":true,"post_ops":["add","relu"],"dtype":"f16"}"#;
    let gradient = r#"{"field":[3,3],"kernel":2,"pass":"bwd_weights","dtype":"bf16","layout":{"x":"channels_last","dy":"channels_last"}}"#;
    for (library, module, function, case) in [
        ("torch", "torch.nn.functional", "conv2d", gradient),
        ("jax", "jax.lax", "conv_general_dilated", gradient),
        ("onnxruntime", "onnx.helper", "make_model", fused),
        ("openvino", "onnx.helper", "make_model", fused),
        ("opencv", "onnx.helper", "make_model", fused),
    ] {
        let place = Place::new();
        // A crash gets the longest script, with a loop and the heap's settings.
        place.write(
            "sitecustomize.py",
            format!("import os, {module}\n{module}.{function} = lambda *_, **__: os.abort()"),
        );
        place.write("case.json", case);
        place
            .sh(&format!(
                "PYTHONPATH=. convfuzz shrink case.json --target {library} --steps 1 --out found"
            ))
            .exits(1);
        let script = format!("{}/repro.py", found(&place));
        let text = place.read(&script);
        assert!(text.lines().count() <= 30, "{text}");
        place.sh(&format!("{} {script}", python())).exits(0);
        place
            .sh(&format!("{} -m venv --without-pip bare", python()))
            .exits(0);
        place.sh(&format!("bare/bin/python {script}")).exits(125);
    }
}

#[test]
fn the_page_has_a_title_in_the_librarys_terms_the_script_and_no_local_path() {
    let place = Place::new();
    place.write(
        "sitecustomize.py",
        "from onnx import helper\nreal = helper.make_node\n\
         def make_node(op, *rest, group=None, **named):\n    \
             helper.groups = group or helper.groups\n    \
             return real('Sub' if op == 'Add' and helper.groups > 1 else op, *rest, group=group, **named)\n\
         helper.make_node = make_node",
    );
    place.write(
        "case.json",
        r#"{"field":[5],"kernel":2,"groups":3,"bias":true,"post_ops":["add"]}"#,
    );
    place
        .sh("PYTHONPATH=. convfuzz shrink case.json --target onnxruntime --out found")
        .exits(1);
    let directory = found(&place);
    let page = place.read(&format!("{directory}/README.md"));
    assert!(
        page.starts_with("# Conv with groups and a fused Add gives wrong values\n"),
        "{page}"
    );
    let script = place.read(&format!("{directory}/repro.py"));
    for part in [&script, "\nwanted\n[[[", "\ngot\n[[[", "- onnxruntime 1."] {
        assert!(page.contains(part), "{part}\n{page}");
    }
    assert!(!page.contains("café") && !page.contains("bin/python"));
}

#[test]
fn a_path_in_an_error_stays_off_the_page() {
    let (place, directory) = shrunk("open(__file__ + '.d/deep/table.bin')");
    let page = place.read(&format!("{directory}/README.md"));
    assert!(
        page.contains("directory: 'table.bin'") && !page.contains("café"),
        "{page}"
    );
}

#[test]
fn an_adapters_script_travels() {
    let (place, directory) = shrunk(WRONG);
    let elsewhere = Place::new();
    let destination = elsewhere.path("finding");
    place
        .sh(&format!("cp -r {directory} '{}'", destination.display()))
        .exits(0);
    drop(place);
    let reproduce = format!("{} finding/repro.py", python());
    elsewhere.sh(&reproduce).exits(1).says("FAILED: wanted");
    elsewhere
        .sh(&format!("{reproduce} examples/python/my_conv.py"))
        .exits(0);
    elsewhere.write("mine.py", adapter("pass"));
    elsewhere.sh(&reproduce).exits(0);
    elsewhere.write("mine.py", adapter("import no_such_library"));
    elsewhere.sh(&reproduce).exits(125);
    elsewhere.sh("rm mine.py finding/repro_copy.py").exits(0);
    elsewhere.sh(&reproduce).exits(125);
}

#[test]
fn a_script_that_does_not_show_the_bug_is_not_kept() {
    let (place, directory) = shrunk("y = y + ('CONVFUZZ_OPTIONS' in __import__('os').environ)");
    assert!(!place.path(&format!("{directory}/repro.py")).exists());
    let page = place.read(&format!("{directory}/README.md"));
    assert!(page.contains("it passed when it was tried"), "{page}");
    place.sh(&format!("sh {directory}/repro.sh")).exits(1);
    place
        .sh(&format!("rm mine.py; sh {directory}/repro.sh"))
        .exits(125);
}

#[test]
fn a_script_that_there_is_no_time_to_try_is_kept_and_a_resume_tries_it() {
    let place = Place::new();
    // Only the script runs it without that variable.
    let waits = "import os, time\nif 'CONVFUZZ_OPTIONS' not in os.environ and not os.path.exists('open'): time.sleep(600)\n";
    place.write("mine.py", adapter(WRONG) + waits);
    place
        .run("run --target mine.py --seed 1 --time 2s --max-findings 1 --out run")
        .exits(1);
    let is_untried = || {
        let page = place.read(&format!("{}/README.md", place.first_finding("run")));
        page.contains("before this script could be tried")
    };
    assert!(is_untried());
    place.write("open", "");
    let script = format!("{} {}/repro.py", python(), place.first_finding("run"));
    place.sh(&script).exits(1).says("FAILED");
    place
        .run("run --resume --out run --max-findings 1 --finish-triage")
        .exits(1);
    assert!(!is_untried());
}

#[test]
fn a_hang_and_a_race_have_scripts_too() {
    let place = Place::new();
    place.write(
        "case.json",
        r#"{"field":[3,3],"kernel":2,"data":{"pattern":"reals"}}"#,
    );
    for (statement, said) in [
        ("__import__('time').sleep(600)", "Timeout"),
        (
            "run.calls = getattr(run, 'calls', 0) + 1; y = np.nextafter(y, y + run.calls % 2)",
            "two runs differ",
        ),
    ] {
        let source =
            adapter(statement).replace("{\"ranks\"", "{\"deterministic\": True, \"ranks\"");
        place.write("mine.py", source);
        place
            .sh("rm -rf found; convfuzz shrink case.json --target mine.py --timeout 1 --steps 1 --out found")
            .exits(1);
        let reproduce = format!("{} found/*/repro.py", python());
        place.sh(&reproduce).exits(1).says(said);
        place.write("mine.py", adapter("pass"));
        place.sh(&reproduce).exits(0);
    }
}

#[test]
fn a_report_keeps_the_script_and_runs_nothing() {
    let place = Place::new();
    place.write("mine.py", adapter(WRONG) + "open('loaded', 'w')\n");
    place
        .run("run --target mine.py --seed 1 --cases 5 --jobs 1 --out run")
        .exits(1);
    place
        .sh("rm loaded; convfuzz report run; convfuzz report run --out merged")
        .exits(1);
    assert!(!place.path("loaded").exists());
    for run in ["run", "merged"] {
        let script = format!("{}/repro.py", place.first_finding(run));
        place.sh(&format!("{} {script}", python())).exits(1);
    }
}

#[test]
fn only_the_adapters_own_raise_marks_a_limit_as_documented() {
    let place = Place::new();
    place.write("case.json", PLAIN);
    place.write(
        "library.py",
        "def conv():\n    raise NotImplementedError('no kernel')",
    );
    let replay = |statement: &str| {
        place.write("mine.py", adapter(statement));
        place.run("replay case.json --target mine.py")
    };
    replay("raise NotImplementedError('too small')")
        .says("unsupported: ")
        .says("too small");
    // The second raises in C, straight from the adapter's frame.
    for call in [
        "__import__('library').conv()",
        "memoryview(np.zeros(1, np.complex64))[0]",
    ] {
        replay(call)
            .exits(1)
            .says("error: ")
            .says("if this limit is documented, raise NotImplementedError for it in mine.py");
    }
}

#[test]
fn a_failure_that_needs_two_cases_in_one_model_has_a_script() {
    let place = Place::new();
    place.write(
        "sitecustomize.py",
        "import sys\nsys.modules['openvino_telemetry'] = None\nfrom openvino import Core\nreal = Core.compile_model\n\
         Core.compile_model = lambda core, model, *a, **k: 1 / (len(model.outputs) == 1) and real(core, model, *a, **k)",
    );
    place.write(
        "case.json",
        r#"{"field":[5],"kernel":2,"preceded_by":[{"field":[4],"kernel":3}]}"#,
    );
    place
        .sh("PYTHONPATH=. convfuzz shrink case.json --target openvino --steps 1 --out found")
        .exits(1);
    let script = format!("{} {}/repro.py", python(), found(&place));
    place.sh(&format!("PYTHONPATH=. {script}")).exits(1);
    place.sh(&script).exits(0);
}
