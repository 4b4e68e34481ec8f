//! Input as people write it, and input past the limits.

use crate::common::Place;

fn respellings(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
        format!("\n\n{}", text.replace('\n', "\n\n\t").trim_end()).into(),
    ]
}

#[test]
fn every_file_reads_alike_in_any_encoding() {
    let place = Place::new();
    let placed = "--binary builtin --json --num-convs 3 --target-opt 'write-plan={artifacts}/plan.json' \
                  --target-opt tensor-location=W0:off-chip,W1:off-chip";
    for (file, command) in [
        ("fixtures/import/verbose.log", "import FILE"),
        ("fixtures/import/shapes.txt", "import FILE"),
        ("fixtures/import/miopen.log", "import FILE"),
        ("fixtures/stored/v1/cases.jsonl", "gen --from FILE"),
        ("fixtures/stored/v1/case.json", "replay FILE"),
        (
            "fixtures/stored/v2/known.json",
            "run --seed 1 --cases 50 --fault channel-tail --known FILE | tail -n 1",
        ),
        (
            "fixtures/poplibs/slic.json",
            "--binary builtin --ci-test --constraints-file FILE",
        ),
        (
            "examples/rules/placement.json",
            &format!("{placed} --expect FILE | tail -n 1"),
        ),
    ] {
        let (text, command) = (place.read(file), command.replace("FILE", "'mes données'"));
        place.write("mes données", &text);
        let plain = place.run(&command).exits(0);
        assert!(!plain.out.contains("TestFailure"));
        for bytes in respellings(&text) {
            place.write("mes données", bytes);
            assert_eq!(place.run(&command).exits(0).out, plain.out, "{file}");
        }
    }
}

#[test]
fn a_journal_reads_alike_in_any_encoding() {
    let place = Place::new();
    place.run("run --seed 1 --cases 20 --out run").exits(0);
    let totals = place.totals("run");
    for bytes in respellings(&place.read("run/journal.jsonl")) {
        place.write("run/journal.jsonl", bytes);
        place.run("report run").exits(0);
        place.run("run --out run --resume").exits(0);
        assert_eq!(place.totals("run"), totals);
    }
}

#[test]
fn a_case_may_follow_a_comment_or_a_fence() {
    let place = Place::new();
    for first in ["// mine", "# mine", "```json"] {
        place.write(
            "case",
            format!("{first}\n{{\n\"field\": [4],\n\"kernel\": 2\n}}\n```"),
        );
        assert_eq!(place.run("import case").exits(0).json_lines()[0]["macs"], 6);
    }
}

#[test]
fn input_past_a_limit_is_refused_within_a_gigabyte() {
    let place = Place::new();
    place.write(
        "deep.json",
        format!(r#"{{"field": {}"#, "[".repeat(100_000)),
    );
    place.write(
        "rank.json",
        format!(r#"{{"kernel": 1, "field": {:?}}}"#, [1; 7]),
    );
    place.write(
        "wraps.json",
        r#"{"kernel": 1, "field": [4294967296, 4294967296]}"#,
    );
    place.write("vast.json", r#"{"kernel": 1, "field": [100000, 100000]}"#);
    place.sh("truncate -s 3G vast.onnx").exits(0);
    let batches: Vec<String> = (1..2000).map(|batch| batch.to_string()).collect();
    place.write(
        "lists",
        format!(
            "--dir=FWD_D,BWD_D --dt=f32,f16 --mb={} ic1oc1iw1kw1",
            batches.join(",")
        ),
    );
    for (command, cause) in [
        ("import vast.onnx", "limit of 2 GiB"),
        ("import /dev/zero", "limit of 1 MiB"),
        ("run --known /dev/zero", "limit of 8 MiB"),
        ("import deep.json", "recursion limit"),
        ("import rank.json", "from 1 to 6"),
        ("import wraps.json", "2^48"),
        ("replay vast.json", "over the limit"),
        ("import lists", "4096"),
        ("import nowhere", "cannot read nowhere"),
        ("run --seed 18446744073709551615 --cases 2", "largest seed"),
        ("run --memory-limit 512", "add a unit"),
        ("run --target tourch", "unknown target"),
        ("run --fault typo", "unknown fault"),
        ("report examples", "no run.json"),
    ] {
        place
            .sh(&format!("ulimit -d 1000000; convfuzz {command}"))
            .exits(2)
            .says(cause);
    }
}

#[test]
fn a_log_is_read_as_a_stream() {
    let noise = "yes 'epoch 12: the loss is 0.125 and falling, as it has been for a good while now' | head -c 200000000";
    let ran = Place::new().sh(&format!(
        "{{ {noise}; echo; echo ic1oc1iw4kw1; }} | (ulimit -d 50000; convfuzz import)"
    ));
    assert_eq!(ran.exits(0).cases().len(), 1);
}

#[test]
fn an_overlong_line_does_not_lose_the_rest_of_a_log() {
    let place = Place::new();
    let long = "x".repeat(3 << 20);
    place.write("log", format!("ic1oc1iw4kw1\n{long}\nic1oc1iw5kw1"));
    let ran = place.run("import log").exits(0).says("left out a line");
    assert_eq!(ran.cases().len(), 2);
    place.write("log", format!("{long} ic1oc1iw4kw1\nic1oc1iw5kw1"));
    let ran = place
        .run("import log")
        .exits(2)
        .says("log:1: the line is over");
    assert_eq!(ran.cases().len(), 1);
}

#[test]
fn another_runtimes_model_is_named() {
    let place = Place::new();
    place.write(
        "model.xml",
        "<?xml version=\"1.0\"?>\n<net name=\"mine\" version=\"11\">",
    );
    place.write("model.mnn", b"\x20\0\0\0\0\0\0\0");
    place
        .run("import model.xml")
        .exits(2)
        .says("an OpenVINO model");
    place.run("import model.mnn").exits(2).says("an MNN model");
}

#[test]
fn every_command_has_help_with_an_example() {
    let place = Place::new();
    for command in [
        "",
        "run",
        "gen",
        "replay",
        "shrink",
        "import",
        "report",
        "accept",
        "plan",
        "targets",
        "layer",
        "completions",
    ] {
        place
            .run(&format!("{command} --help"))
            .exits(0)
            .says("Example")
            .says(&format!("convfuzz {command}"));
    }
    place
        .run("--version")
        .exits(0)
        .says(env!("CARGO_PKG_VERSION"));
    place
        .run("completions bash")
        .exits(0)
        .says("--max-findings");
    place
        .sh("CLICOLOR_FORCE=1 NO_COLOR= convfuzz --help")
        .says("\x1b[");
    assert!(
        !place
            .sh("CLICOLOR_FORCE=1 NO_COLOR=1 convfuzz --help")
            .out
            .contains('\x1b')
    );
}

#[test]
fn targets_says_how_to_get_what_is_missing() {
    Place::new()
        .run("targets --python ./no-python")
        .exits(0)
        .says("builtin      usable")
        .says("pip install torch");
}
