//! Whether a known finding hides other planted faults, and whether nights with it stay green.
//!
//! `cargo bench --features internals --bench gate -- [nights] [pairs] [FAULT]...`. Naming faults keeps to those as the
//! accepted one.

mod common;

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

const NIGHTS: u64 = 10;
const NIGHT_CASES: u64 = 1000;
/// Several times what the rarest fault needs.
const CASES_TO_FIND: u64 = 20_000;
/// One case in ten hangs with this fault, and each takes a whole timeout.
const HANG: &str = "hang";
const HANG_NIGHT_CASES: u64 = 150;
/// Only the binary has options to ignore, and it cannot express most of the other faults' cases.
const BINARY_ONLY: &str = "ignored-option";

/// The status and the summary of a run with these faults.
fn run(faults: &[&str], flags: &str, out: &Path) -> (i32, Value) {
    let mut flags = format!("--jobs 1 --fault {} {flags}", faults.join(","));
    if faults.contains(&BINARY_ONLY) {
        flags += " --binary builtin --ci-test --max-macs 20k";
    }
    if faults.contains(&HANG) {
        flags += " --timeout 300ms";
    }
    let ended = common::campaign(&flags, out)
        .run()
        .expect("convfuzz starts");
    (
        ended.status.code().expect("an exit status"),
        common::summary(out),
    )
}

fn night_cases(fault: &str) -> u64 {
    if fault == HANG {
        HANG_NIGHT_CASES
    } else {
        NIGHT_CASES
    }
}

/// Runs a first night, or as long as it takes to meet the fault, and accepts what that finds.
fn accept(fault: &str, directory: &Path) -> PathBuf {
    let mut first = directory.join("first");
    if run(
        &[fault],
        &format!("--seed 0 --cases {}", night_cases(fault)),
        &first,
    )
    .0 == 0
    {
        first = directory.join("longer");
        run(
            &[fault],
            &format!("--seed 0 --cases {CASES_TO_FIND} --max-findings 1"),
            &first,
        );
    }
    let known = directory.join("known.json");
    // Counts bound the work, so that a busy machine gives the same entries. Hangs only wait.
    let time = if fault == HANG { "1m" } else { "1h" };
    let accept = duct::cmd!(
        common::CONVFUZZ,
        "accept",
        first,
        "--known",
        &known,
        "--reason",
        "planted",
        "--time",
        time
    );
    accept
        .stdout_null()
        .stderr_null()
        .run()
        .expect("the findings are accepted");
    known
}

#[derive(Default)]
struct Row {
    entries: usize,
    nights: u64,
    red_nights: u64,
    known_failures: u64,
    pairs: u64,
    hidden_alone: Vec<String>,
    hidden_beside: Vec<String>,
}

fn run_nights(fault: &str, known: &Path, row: &mut Row) {
    for night in 1..=NIGHTS {
        let out = tempfile::tempdir().expect("a temporary directory");
        let flags = format!(
            "--known {} --seed {} --cases {}",
            known.display(),
            night * 1_000_000,
            night_cases(fault)
        );
        let (status, summary) = run(&[fault], &flags, out.path());
        row.nights += 1;
        row.red_nights += u64::from(status != 0);
        row.known_failures += summary["failed"].as_u64().expect("a count");
    }
}

/// A fault, with a seed on which it shows. Starting there spares each pair the search.
struct Second<'a> {
    fault: &'a str,
    seed: u64,
}

fn find_seed(fault: &str) -> Second<'_> {
    let out = tempfile::tempdir().expect("a temporary directory");
    let (_, summary) = run(
        &[fault],
        &format!("--seed 77000000 --cases {CASES_TO_FIND} --max-findings 1"),
        out.path(),
    );
    Second {
        fault,
        seed: summary["findings"][0]["seed"]
            .as_u64()
            .expect("the fault is found"),
    }
}

/// Whether a run with these faults fails, with a finding that `second` has a part in.
fn is_caught(faults: &[&str], second: &Second, known: &Path) -> bool {
    // Nearly every pair is told apart at the first seed, and triage would take most of the time.
    let worker = format!("'{}' worker", common::CONVFUZZ);
    if convfuzz::internals::is_new(&worker, &faults.join(","), known, second.seed) {
        return true;
    }
    let out = tempfile::tempdir().expect("a temporary directory");
    let flags = format!(
        "--known {} --seed {} --cases {CASES_TO_FIND} --max-findings 1",
        known.display(),
        second.seed
    );
    let (status, summary) = run(faults, &flags, out.path());
    if status != 1 || faults.len() == 1 {
        return status == 1;
    }
    // A duplicate of the accepted fault would also turn the run red, and prove nothing.
    let has_broken_evidence = summary["known"]
        .as_array()
        .expect("a list")
        .iter()
        .any(|known| known["broken"].is_array());
    let replay = duct::cmd!(
        common::CONVFUZZ,
        "replay",
        out.path(),
        "--fault",
        second.fault,
        "--timeout",
        "1s"
    );
    has_broken_evidence || replay.stdout_null().stderr_null().run().is_err()
}

/// The faults that go unreported with `fault` accepted.
#[derive(Default)]
struct Hidden {
    alone: Vec<String>,
    beside: Vec<String>,
}

fn find_hidden(fault: &str, seconds: &[&Second], known: &Path) -> Hidden {
    let mut hidden = Hidden::default();
    for second in seconds {
        if !is_caught(&[second.fault], second, known) {
            hidden.alone.push(second.fault.into());
        }
        if !is_caught(&[fault, second.fault], second, known) {
            hidden.beside.push(second.fault.into());
        }
    }
    hidden
}

fn run_pairs(fault: &str, seconds: &[Second], known: &Path, row: &mut Row) {
    if fault == BINARY_ONLY {
        return;
    }
    let others = seconds.iter().filter(|second| second.fault != fault);
    let (hanging, busy): (Vec<&Second>, Vec<&Second>) =
        others.partition(|second| second.fault == HANG);
    row.pairs = (hanging.len() + busy.len()) as u64;
    // A hang only waits, so it can run while the others keep the core busy.
    let results = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| find_hidden(fault, &hanging, known));
        let of_busy = find_hidden(fault, &busy, known);
        [of_busy, waiting.join().expect("no thread panics")]
    });
    for hidden in results {
        row.hidden_alone.extend(hidden.alone);
        row.hidden_beside.extend(hidden.beside);
    }
}

fn main() {
    let mut chosen = common::arguments();
    let mut take = |word: &str| chosen.extract_if(.., |argument| argument == word).count() > 0;
    let (only_nights, only_pairs) = (take("nights"), take("pairs"));
    let faults = common::faults();
    let faults: Vec<&str> = faults.iter().map(String::as_str).collect();
    let queue = Mutex::new(
        faults
            .iter()
            .filter(|fault| chosen.is_empty() || chosen.iter().any(|name| name == *fault)),
    );
    let rows = Mutex::new(Vec::new());
    let runs_pairs = only_pairs || !only_nights;
    let seconds: Vec<Second> = faults
        .iter()
        .filter(|&&fault| runs_pairs && fault != BINARY_ONLY)
        .map(|fault| find_seed(fault))
        .collect();

    println!(
        "| Accepted | Entries | Failures in its nights | Red nights | Hides alone | Hides beside it |"
    );
    println!("|---|---|---|---|---|---|");
    let next_fault = || queue.lock().expect("no thread panics").next();
    let work = || {
        while let Some(fault) = next_fault() {
            let directory = tempfile::tempdir().expect("a temporary directory");
            let known = accept(fault, directory.path());
            let entries = std::fs::read_to_string(&known)
                .expect("the file was written")
                .matches("\"id\":")
                .count();
            let mut row = Row {
                entries,
                ..Row::default()
            };
            if only_nights || !only_pairs {
                run_nights(fault, &known, &mut row);
            }
            run_pairs(fault, &seconds, &known, &mut row);
            println!(
                "| `{fault}` | {entries} | {} | {} | {} | {} |",
                row.known_failures,
                row.red_nights,
                row.hidden_alone.join(", "),
                row.hidden_beside.join(", ")
            );
            rows.lock().expect("no thread panics").push(row);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });

    let rows = rows.into_inner().expect("no thread panics");
    let total = |count: fn(&Row) -> u64| rows.iter().map(count).sum::<u64>();
    println!(
        "\n{} faults gave {} entries. {} of {} nights were red. Of {} ordered pairs, the second was hidden in {} alone and in {} beside the first.",
        rows.len(),
        total(|row| row.entries as u64),
        total(|row| row.red_nights),
        total(|row| row.nights),
        total(|row| row.pairs),
        total(|row| row.hidden_alone.len() as u64),
        total(|row| row.hidden_beside.len() as u64),
    );
}
