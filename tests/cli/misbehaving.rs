//! Targets that break every rule.

use crate::common::Place;

const HELLO: &str = r#"{"protocol": 1, "name": "bad", "version": "", "shared_memory": true, "supports": {"ranks": [1], "passes": ["fwd"], "dtypes": ["f32"]}}"#;
const SMALL: &str = r#"{"field": [4], "kernel": 1}"#;
const LARGE: &str = r#"{"field": [100000], "kernel": 1}"#;
const OK: &str = r#""id": 0, "status": "ok""#;

/// The first process does `misdeed` with its first case, and later ones are correct.
fn run_once_bad(place: &Place, case: &str, hello: &str, misdeed: &str) {
    place.script(
        "bad",
        &format!("mkdir once 2>/dev/null || exec convfuzz worker\necho $$ >> ids\necho '{hello}' >&4\n{misdeed}"),
    );
    place.write(
        "cases.jsonl",
        format!("{case}\n{{\"field\": [5], \"kernel\": 2}}\n{{\"field\": [6], \"kernel\": 2}}"),
    );
    let ran = place.run("run --worker ./bad --from cases.jsonl --jobs 1 --timeout 2s --out run");
    ran.says("2 passed (0 weak), 0 unsupported, 1 failed");
    place.assert_gone("ids");
    place.assert_no_temporary_files();
}

#[test]
#[ignore = "slow"]
fn a_lost_worker_costs_one_case() {
    let linger = "sleep 600 & echo $! >> ids";
    let shared = r#"$(printf '%s' "$request" | sed 's/.*"shared":"\([^"]*\)".*/\1/')"#;
    for (case, misdeed, kind, said) in [
        (
            SMALL,
            format!("trap '' TERM; {linger}; wait"),
            "timeout",
            "did not answer",
        ),
        (
            SMALL,
            format!("{linger}; exit 0"),
            "crash",
            "exited with status 0",
        ),
        (
            SMALL,
            format!(r#"printf '{{{OK}, "shape": [1,1,4], "bytes": 16}}\nabc' >&4; kill -SEGV $$"#),
            "crash",
            "SIGSEGV",
        ),
        (
            SMALL,
            "echo 'Check failed: rank'; echo '@ frame'; exit 1".into(),
            "crash",
            "Check failed: rank",
        ),
        (
            SMALL,
            "echo garbage >&4; sleep 600".into(),
            "crash",
            "other than JSON",
        ),
        (
            SMALL,
            r#"echo '{"id": 7, "status": "ok"}' >&4; sleep 600"#.into(),
            "crash",
            "request 7",
        ),
        (
            SMALL,
            "printf '{' >&4; cat /dev/zero >&4".into(),
            "crash",
            "over 1 MiB",
        ),
        (
            SMALL,
            "exec 4>&-; sleep 600".into(),
            "crash",
            "closed its reply channel",
        ),
        (
            SMALL,
            format!(r#"echo '{{{OK}, "shape": [1,1,4], "bytes": 99999999999}}' >&4; sleep 600"#),
            "wrong_shape",
            "99999999999 bytes",
        ),
        (
            SMALL,
            format!(
                r#"echo '{{{OK}, "shape": [4294967296,4294967296], "bytes": 4}}' >&4; sleep 600"#
            ),
            "wrong_shape",
            "wanted shape",
        ),
        (
            SMALL,
            "yes \"$(printf '\\377\\033[2J')\"".into(),
            "timeout",
            "did not answer",
        ),
        (
            LARGE,
            format!(r#": > "{shared}"; echo '{{{OK}, "shape": [1,1,100000]}}' >&4; sleep 600"#),
            "crash",
            "truncated",
        ),
    ] {
        let place = Place::new();
        run_once_bad(
            &place,
            case,
            HELLO,
            &format!("read -r request <&3\n{misdeed}"),
        );
        let finding = &place.findings("run")[0];
        assert!(
            finding["kind"] == kind && finding["message"].as_str().unwrap().contains(said),
            "{misdeed}: {finding}"
        );
        assert!(
            place
                .read(&format!("{}/log.txt", place.first_finding("run")))
                .len()
                < 200_000
        );
    }
}

#[test]
#[ignore = "slow"]
fn a_worker_that_stops_reading_times_out_and_fails_the_build() {
    let place = Place::new();
    run_once_bad(
        &place,
        r#"{"field": [1000000], "kernel": 1}"#,
        &HELLO.replace("true", "false"),
        "sleep 600",
    );
    assert_eq!(place.findings("run")[0]["kind"], "timeout");
    place.run("report run").exits(1).says("it failed in 0 of");
}

#[test]
#[ignore = "slow"]
fn a_worker_that_never_starts_gets_one_message() {
    let place = Place::new();
    let greet = |hello: String| format!("echo '{hello}' >&4");
    for (body, cause) in [
        (
            "echo 'libconv.so: not found' >&2; exit 127".into(),
            "libconv.so: not found",
        ),
        ("sleep 600".into(), "no greeting"),
        (
            greet(HELLO.replace("\"protocol\": 1", "\"protocol\": 9")),
            "protocol 9",
        ),
        (
            greet(HELLO.replace("\"fwd\"", "\"sideways\"")),
            "SUPPORTS is wrong",
        ),
        (greet(HELLO.replace("[1]", "[]")), "ranks is empty"),
    ] {
        place.script("bad", &body);
        place
            .run("run --worker ./bad --timeout 1s --out run")
            .exits(3)
            .says(cause);
        assert!(!place.path("run").exists());
    }
}

#[test]
fn a_grandchild_holding_the_pipes_is_no_timeout() {
    let place = Place::new();
    place.script("conv", "sleep 600 & echo $! >> ids");
    place.run("run --binary ./conv --cases 5").exits(0);
    place.assert_gone("ids");
}

#[test]
fn kept_output_has_its_head_and_its_tail() {
    let place = Place::new();
    place.script(
        "conv",
        "echo first; yes filler | head -c 3000000; echo; echo last; exit 1",
    );
    place
        .run("run --binary ./conv --seed 1 --cases 1 --out run")
        .exits(1);
    let log = place.read(&format!("{}/log.txt", place.first_finding("run")));
    assert!(
        log.starts_with("first\n")
            && log.ends_with("last\n")
            && log.contains("bytes left out")
            && log.len() < 40_000
    );
}

#[test]
#[cfg(target_os = "linux")]
fn the_memory_limit_bounds_a_target() {
    let place = Place::new();
    place.write("case.json", r#"{"field": [4000000], "kernel": 1}"#);
    place.run("replay case.json").exits(0);
    place
        .run("replay case.json --memory-limit 20M")
        .exits(1)
        .says("crash");
}
