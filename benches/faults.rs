//! How soon each planted fault is found, and how small it is shrunk.
//!
//! `cargo bench --bench faults -- [wide] [FAULT]...`, where `wide` leaves the classic space out.

mod common;

use std::collections::BTreeSet;

const STARTS: u64 = 10;
const WIDE_CASES: u64 = 100_000;
/// Classic cases cost ten times more, and most faults are out of their reach.
const CLASSIC_CASES: u64 = 1000;

struct Detection {
    cases: u64,
    macs: u64,
    id: String,
}

fn detect(fault: &str, space: &str, seed: u64, limit: u64) -> Option<Detection> {
    // Only the binary has options to ignore.
    let target = if fault == "ignored-option" {
        "--binary builtin --ci-test"
    } else {
        "--target builtin"
    };
    let timeout = if fault == "hang" { "100ms" } else { "60s" };
    let out = tempfile::tempdir().expect("a temporary directory");
    let flags = format!(
        "{target} --fault {fault} --space {space} --seed {seed} --cases {limit} --jobs 1 --max-findings 1 --timeout {timeout}"
    );
    common::campaign(&flags, out.path())
        .run()
        .expect("convfuzz starts");
    let summary = common::summary(out.path());
    let finding = summary["findings"]
        .as_array()?
        .iter()
        .max_by_key(|finding| finding["count"].as_u64())?;
    Some(Detection {
        cases: summary["cases"].as_u64()?,
        macs: finding["macs"].as_u64()?,
        id: finding["id"].to_string(),
    })
}

/// The upper median, so that a miss in half of the runs counts as a miss.
fn median(mut values: Vec<u64>) -> u64 {
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(u64::MAX)
}

fn show(value: u64) -> String {
    if value == u64::MAX {
        "–".into()
    } else {
        value.to_string()
    }
}

/// Found, median cases, most cases, median MACs, distinct ids.
fn measure(fault: &str, space: &str, limit: u64) -> [u64; 5] {
    let runs: Vec<Option<Detection>> = (0..STARTS)
        .map(|start| detect(fault, space, start * 1_000_000, limit))
        .collect();
    let cases: Vec<u64> = runs
        .iter()
        .map(|run| run.as_ref().map_or(u64::MAX, |found| found.cases))
        .collect();
    let (found, most) = (
        runs.iter().flatten(),
        cases.iter().copied().max().unwrap_or(0),
    );
    let ids: BTreeSet<&String> = found.clone().map(|found| &found.id).collect();
    [
        found.clone().count() as u64,
        median(cases),
        most,
        median(found.map(|found| found.macs).collect()),
        ids.len() as u64,
    ]
}

fn main() {
    let mut chosen = common::arguments();
    let is_wide_only = chosen.extract_if(.., |argument| argument == "wide").count() > 0;
    let faults = common::faults();
    let faults = faults.iter().map(String::as_str);
    println!(
        "| Fault | `wide`: found | cases | most cases | MACs | ids | `classic`: found | cases | MACs |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    let mut rows = Vec::new();
    for fault in faults.filter(|fault| chosen.is_empty() || chosen.iter().any(|name| name == fault))
    {
        let wide = measure(fault, "wide", WIDE_CASES);
        let classic = if is_wide_only {
            [u64::MAX; 5]
        } else {
            measure(fault, "classic", CLASSIC_CASES)
        };
        println!(
            "| `{fault}` | {} | {} |",
            wide.map(show).join(" | "),
            [classic[0], classic[1], classic[3]].map(show).join(" | ")
        );
        rows.push((wide, classic));
    }
    let over_faults =
        |column: usize| show(median(rows.iter().map(|(wide, _)| wide[column]).collect()));
    println!(
        "\n`wide` finds {} of {} faults from every start, the median one in {} cases, and shrinks the median one to {} MACs. \
         {} faults get one id from every start.",
        rows.iter().filter(|(wide, _)| wide[0] == STARTS).count(),
        rows.len(),
        over_faults(1),
        over_faults(3),
        rows.iter().filter(|(wide, _)| wide[4] == 1).count(),
    );
    if !is_wide_only {
        let found = rows
            .iter()
            .filter(|(_, classic)| (1..=STARTS).contains(&classic[0]));
        println!("`classic` finds {} from any start.", found.count());
    }
}
