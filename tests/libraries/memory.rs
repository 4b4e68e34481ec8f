//! Guard pages and native stacks, on planted mistakes in a C worker and in Python.
#![cfg(target_os = "linux")]

use crate::common::Place;
use crate::own_kernel::adapter_with;
use crate::python;

const RUN: &str = "run --seed 1 --jobs 1 --max-findings 1 --out run";

/// Builds `./worker`: the example, with `statement` at the start of its kernel.
fn worker_with(place: &Place, statement: &str, flags: &str) {
    let source = place.read("examples/c/conv1d.c");
    let start = "(cf_call *call) {\n";
    assert!(source.contains(start));
    let source = source.replacen(start, &format!("{start}{statement}\n"), 1);
    place.write(
        "worker.c",
        format!("#define _GNU_SOURCE\n#include <dlfcn.h>\n{source}"),
    );
    place
        .sh(&format!(
            "cc -O0 -rdynamic -I scripts worker.c -o worker -ldl {flags}"
        ))
        .exits(0);
}

/// With a stride, it does `access` to a block of 2,000 bytes.
fn straying(access: &str) -> String {
    format!("volatile char *b = malloc(2000); if (call->stride[0] > 1) {access}; free((void *)b);")
}

#[test]
fn each_stray_access_is_caught_at_its_case_and_shrinks() {
    for (access, said) in [
        ("b[2000] = 1", "write at offset 2000, past a block of 2000"),
        ("b[2100] = 1", "write at offset 2100, past"),
        ("b[-1] = 1", "write at offset -1, before"),
        ("(void)b[2000]", "read at offset 2000, past"),
        ("(void)b[-1]", "read at offset -1, before"),
    ] {
        let place = Place::new();
        worker_with(&place, &straying(access), "");
        place
            .run(&format!("{RUN} --worker ./worker --cases 1100"))
            .exits(1)
            .says(said)
            .says("needs stride > 1");
        let finding = &place.findings("run")[0];
        assert_eq!(finding["reruns"]["failed"], finding["reruns"]["tried"]);
        place
            .sh(finding["command"].as_str().unwrap())
            .exits(1)
            .says(said);
        let directory = place.first_finding("run");
        place.sh(&format!("sh {directory}/repro.sh")).exits(1);
    }
}

#[test]
fn a_library_that_keeps_many_blocks_stays_guarded_in_one_process() {
    // More than Linux has mappings for, if each kept its guard pages.
    let keeping = r#"static int has_begun; if (!has_begun++) {
        close(mkstemp((char[]){"starts/XXXXXX"}));
        for (int i = 0; i < 40000; i++) *(volatile char *)malloc(1024) = 1; }"#;
    let place = Place::new();
    place.sh("mkdir starts").exits(0);
    worker_with(&place, &keeping, "");
    place
        .run("run --seed 1 --jobs 1 --worker ./worker --cases 100 --out kept")
        .exits(0);
    assert_eq!(place.summary("kept")["guarded"], 100);
    assert_eq!(place.sh("ls starts").out.lines().count(), 1);
    worker_with(
        &place,
        &(keeping.to_owned() + &straying("(void)b[2000]")),
        "",
    );
    place.write("case.json", r#"{"field":[9],"kernel":3,"stride":2}"#);
    place
        .run("replay case.json --worker ./worker")
        .exits(1)
        .says("read at offset 2000, past");
}

#[test]
fn a_write_that_only_breaks_a_later_case_is_traced_to_its_own() {
    let place = Place::new();
    // Too small for a campaign's guards. Without any, the damage shows when the next case frees it.
    let statement = "static char *kept; free(kept); kept = NULL;
        if (call->stride[0] > 1) { char *b = malloc(24); kept = malloc(24); memset(b, 0xff, 40); }";
    worker_with(&place, statement, "-w");
    place
        .run(&format!("{RUN} --worker ./worker"))
        .exits(1)
        .says("guard pages caught a write")
        .says("needs stride > 1");
    let finding = &place.findings("run")[0];
    assert!(finding.get("preceded_by").is_none());
    place.sh(finding["command"].as_str().unwrap()).exits(1);
}

#[test]
fn a_promise_allows_reads_past_the_end_but_no_writes() {
    for (access, status) in [("(void)b[2000]", 0), ("b[2100] = 1", 1)] {
        let place = Place::new();
        worker_with(&place, &straying(access), "");
        place.sh(r#"sed -i 's/\\"ranks\\"/\\"reads_past_end\\": true, &/' worker.c && cc -I scripts worker.c -o worker"#).exits(0);
        place
            .run(&format!("{RUN} --worker ./worker --cases 200"))
            .exits(status)
            .says("weakened by reads_past_end");
    }
}

#[test]
fn a_crash_has_its_native_stack_and_keeps_its_fingerprint() {
    let place = Place::new();
    worker_with(
        &place,
        "if (call->stride[0] > 1) *(volatile int *)0 = 1;",
        "",
    );
    place.run(&format!("{RUN} --worker ./worker")).exits(1);
    assert_eq!(place.findings("run")[0]["fingerprint"], "SIGSEGV");
    let page = place.read(&format!("{}/README.md", place.first_finding("run")));
    assert!(page.contains("native stack") && page.contains("main in worker"));
}

#[test]
fn sanitizers_and_deep_binding_raise_no_alarm() {
    for flags in ["-fsanitize=address", "-fsanitize=address -static-libasan"] {
        let place = Place::new();
        worker_with(&place, "", flags);
        place
            .run(&format!("{RUN} --worker ./worker --cases 100"))
            .exits(0)
            .says("could not have guard pages");
    }
    let place = Place::new();
    place.write(
        "deep.c",
        "#include <stdlib.h>\n#include <string.h>\nvoid use(const char *text) { free(strdup(text)); }",
    );
    place
        .sh("cc -O0 -fno-builtin -shared -fPIC deep.c -o deep.so")
        .exits(0);
    let statement = r#"void (*use)(const char *) = dlsym(dlopen("./deep.so", RTLD_NOW | RTLD_DEEPBIND), "use"); use("text");"#;
    worker_with(&place, statement, "");
    place
        .run(&format!(
            "{RUN} --worker ./worker --cases 100 --guard-pages before"
        ))
        .exits(0);
}

#[test]
fn a_python_reproducer_brings_its_guard_pages() {
    let place = Place::new();
    adapter_with(
        &place,
        "b = np.empty(5001, np.uint8); __import__('ctypes').memset(b.ctypes.data, 0, 5000 + min(step_w, 2)); del b",
    );
    place.write("case.json", r#"{"field":[9,9],"kernel":3,"stride":3}"#);
    place
        .run("replay case.json --target mine.py --guard-pages off")
        .exits(0);
    place
        .run("replay case.json --target mine.py --guard-pages after")
        .exits(1);
    place
        .run("shrink case.json --target mine.py --out found")
        .exits(1)
        .says("needs stride ≥ 2 on the last axis");
    let repro = format!("{} found/*/repro.py", python());
    place.sh(&repro).says("past a block of 5001 bytes");
    place.write("mine.py", place.read("examples/python/my_conv.py"));
    place.sh(&repro).exits(0);
}

#[test]
fn a_crash_does_not_load_the_adapter_again() {
    let place = Place::new();
    adapter_with(&place, "step_w > 1 and __import__('os').abort()");
    let counting = place.read("mine.py") + "open('loads', 'a').write('x')\n";
    place.write("mine.py", counting);
    place.write(
        "cases.jsonl",
        "{\"field\":[9,9],\"kernel\":3,\"stride\":3}\n".repeat(3),
    );
    place.run("replay cases.jsonl --target mine.py").exits(1);
    assert_eq!(place.read("loads"), "x");
}

#[test]
fn jobs_and_variants_load_a_library_once_and_each_gets_its_own_options() {
    let place = Place::new();
    place.script(
        "python",
        &format!("echo >> starts\nexec {} \"$@\"", python()),
    );
    place.write("case.json", r#"{"field":[3,3],"kernel":2}"#);
    let run = "run --target onnxruntime --python ./python --from case.json --mutate --only 'not auto_pad' --seed 1 --jobs 2";
    place
        .run(&format!("{run} --vary optimize=on,off --out run"))
        .exits(0);
    assert_eq!(place.read("starts").lines().count(), 1);
    assert_eq!(place.summary("run")["guarded"], 8);
    place
        .run(&format!("{run} --vary provider=CPUExecutionProvider,Other"))
        .exits(3)
        .says("the providers here are");
}
