//! A long campaign on a target that misbehaves at random, watching the harness. Linux only.
//!
//! `cargo bench --bench soak -- [MINUTES]`. It needs `python3` with NumPy.

mod common;

use std::time::{Duration, Instant};

const ROWS: u32 = 6;

fn main() {
    let minutes: u32 = common::arguments()
        .first()
        .map_or(30, |minutes| minutes.parse().expect("a number of minutes"));
    let out = tempfile::tempdir().expect("a temporary directory");
    let flags = format!(
        "--target unruly_adapter.py --only kernel=1 --seed 1 --time {minutes}m --timeout 2s --memory-limit 1G --jobs 2"
    );
    let handle = common::campaign(&flags, out.path())
        .dir(concat!(env!("CARGO_MANIFEST_DIR"), "/benches"))
        .start()
        .expect("it starts");
    let (id, started) = (handle.pids()[0], Instant::now());

    println!("| Up to minute | Most memory | Most descriptors |\n|---|---|---|");
    for end in (1..=ROWS).map(|row| Duration::from_secs(u64::from(minutes * 60 * row / ROWS))) {
        let (mut kilobytes, mut descriptors) = (0.0f64, 0);
        while started.elapsed() < end {
            kilobytes = kilobytes
                .max(common::process_status(id, "VmRSS").expect("the harness is still running"));
            descriptors = descriptors
                .max(std::fs::read_dir(format!("/proc/{id}/fd")).map_or(0, Iterator::count));
            std::thread::sleep(Duration::from_millis(500));
        }
        println!(
            "| {} | {:.1} MB | {descriptors} |",
            end.as_secs() / 60,
            kilobytes / 1024.0
        );
    }
    let status = handle.wait().expect("it ends").status;

    let summary = common::summary(out.path());
    let journal = std::fs::read_to_string(out.path().join("journal.jsonl")).expect("a journal");
    let entries = journal
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).expect("JSON"));
    let ranges = entries.flat_map(|entry| {
        serde_json::from_value::<Vec<(u64, u64)>>(entry["progress"]["done"].clone())
            .unwrap_or_default()
    });
    let mut positions: Vec<u64> = ranges.flat_map(|(start, end)| start..end).collect();
    positions.sort_unstable();
    assert!(
        positions
            .into_iter()
            .eq(0..summary["cases"].as_u64().expect("a count")),
        "a seed was lost or counted twice"
    );
    let findings = summary["findings"].as_array().expect("a list");
    assert_eq!(
        Some(
            findings
                .iter()
                .filter_map(|finding| finding["count"].as_u64())
                .sum()
        ),
        summary["failed"].as_u64()
    );
    println!(
        "\n{status}. Each of {} seeds is in the journal once; {} failed, in {} findings.",
        summary["cases"],
        summary["failed"],
        findings.len()
    );
}
