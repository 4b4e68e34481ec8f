//! A user's own kernel, in Python and in C, with mistakes in it.

use crate::common::{Place, finish, wait_until};
use crate::python;

const RETURN: &str = "    return y + ";

pub fn adapter_with(place: &Place, statement: &str) {
    let source = place.read("examples/python/my_conv.py");
    assert!(source.contains(RETURN));
    place.write(
        "mine.py",
        source.replace(RETURN, &format!("    {statement}\n{RETURN}")),
    );
}

#[test]
fn each_mistake_in_python_gets_its_verdict_and_a_reproducer() {
    for (statement, kind, said) in [
        (
            "y[..., 3:] = 0",
            "wrong_result",
            "the last position of axis 1",
        ),
        ("y = y[..., :3]", "wrong_shape", "wanted shape"),
        (
            "tensors['w'][...] = 0",
            "wrong_result",
            "it modified its input w",
        ),
        ("assert step_w == 1, 'no strides'", "error", "no strides"),
        (
            "step_w > 1 and __import__('os').abort()",
            "crash",
            "SIGABRT",
        ),
    ] {
        let place = Place::new();
        adapter_with(&place, statement);
        place
            .run("run --target mine.py --seed 1 --max-findings 1 --out run")
            .exits(1)
            .says(said);
        assert_eq!(place.findings("run")[0]["kind"], kind);
        let reproduce = format!("{} {}/repro.py", python(), place.first_finding("run"));
        // The shell outlives the script, to give its signal as a status.
        let status = if kind == "crash" { 128 + 6 } else { 1 };
        place.sh(&format!("{reproduce}; exit $?")).exits(status);
        adapter_with(&place, "print('prints do no harm')");
        place.sh(&reproduce).exits(0);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_crash_is_shrunk_without_a_restart_at_each_step() {
    let place = Place::new();
    adapter_with(
        &place,
        "step_w > 1 and (print(file=open('crashes', 'a'), flush=True), __import__('os').abort())",
    );
    place.write(
        "mine.py",
        place.read("mine.py") + "print(file=open('starts', 'a'), flush=True)\n",
    );
    place.write(
        "case.json",
        r#"{"field":[20,20],"kernel":3,"stride":3,"batch":4,"in_channels_per_group":9}"#,
    );
    place
        .run("shrink case.json --target mine.py")
        .exits(1)
        .says("needs stride ≥ 2 on the last axis")
        .says("SIGABRT");
    assert!(place.read("starts").len() * 2 < place.read("crashes").len());
}

#[test]
fn one_bug_in_several_forms_is_one_finding_that_covers_them_all() {
    let place = Place::new();
    adapter_with(
        &place,
        "y = y + (case['layout']['w'] != 'contiguous' and step_w > case['kernel'][1])",
    );
    place.write(
        "mine.py",
        place
            .read("mine.py")
            .replace("\"bias\"]}", "\"bias\", \"layouts\"]}"),
    );
    place
        .run("run --target mine.py --seed 1 --cases 3000 --out run")
        .exits(1);
    let findings = place.findings("run");
    let trigger = findings[0]["trigger"].as_str().unwrap();
    assert!(
        findings.len() == 1 && trigger.contains("w not contiguous") && !trigger.contains("one tap"),
        "{findings:#?}"
    );
}

#[test]
fn a_poisoned_heap_shows_an_uninitialised_read() {
    let place = Place::new();
    adapter_with(&place, "y = y + np.empty(5000, np.float32)[2500]");
    place
        .run("run --target mine.py --seed 1 --max-findings 1")
        .exits(1)
        .says("e38");
}

#[test]
fn a_broken_adapter_gets_one_message_with_the_fix() {
    let place = Place::new();
    let good = place.read("examples/python/my_conv.py");
    for (source, said) in [
        (
            good.replace("-> np.ndarray:", ""),
            "fix the syntax error in",
        ),
        (
            format!("import no_such_library\n{good}"),
            "install it there, or choose another interpreter",
        ),
        (good.replace("SUPPORTS", "SUPPORT"), "has no dict SUPPORTS"),
        (
            good.replace("\"stride\", ", "\"strides\", "),
            "unknown feature",
        ),
        (good.replace("def run", "def go"), "has no function run"),
    ] {
        place.write("mine.py", source);
        let ran = place.run("run --target mine.py").exits(3).says(said);
        assert_eq!(ran.err.lines().count(), 1, "{}", ran.err);
    }
    let utf16: Vec<u8> = format!("\u{feff}{}", good.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    place.write("mine.py", utf16);
    place.run("run --target mine.py --cases 5").exits(0);
}

#[test]
fn a_busy_worker_ends_when_the_harness_is_killed() {
    let place = Place::new();
    adapter_with(
        &place,
        "__import__('os').system('echo $PPID $$ > ids; exec sleep 600')",
    );
    let running = place.start("exec convfuzz run --target mine.py --jobs 1");
    wait_until("the worker is busy", || {
        place.sh("grep ' ' ids").status == 0
    });
    running.kill().unwrap();
    finish(&running, "the killed run");
    place.assert_gone("ids");
    place.assert_no_temporary_files();
}

#[test]
fn the_c_header_shows_stray_reads_stray_writes_and_unwritten_results() {
    let place = Place::new();
    let source = place.read("examples/c/conv1d.c");
    for (right, wrong, said) in [
        ("at < field", "at <= field", "got NaN"),
        (
            "  return CF_OK;",
            "  *y = 0;\n  return CF_OK;",
            "wrote outside its result",
        ),
        (
            "*y++ = sum;",
            "if (position < 5) *y = sum;\n y++;",
            "got NaN",
        ),
    ] {
        assert!(source.contains(right));
        place.write("wrong.c", source.replace(right, wrong));
        place
            .sh("cc -I scripts wrong.c -o wrong && convfuzz run --worker ./wrong --seed 1 --max-findings 1")
            .exits(1)
            .says(said);
        place
            .sh(&format!(
                "sh {}/repro.sh",
                place.first_finding("convfuzz.out")
            ))
            .exits(1);
    }
}
