//! Whether each planted fault gives one finding with a short and true trigger, and no two give one.
//!
//! `cargo bench --features internals --bench triage -- [FAULT]...`

mod common;

use serde_json::Value;
use std::path::{Path, PathBuf};

const CASES: [u64; 2] = [1500, 20_000];
/// One hangs, and only a binary has the other.
const LEFT_OUT: [&str; 2] = ["hang", "ignored-option"];

/// The directory of the shortest run that finds the fault.
fn run(fault: &str, parent: &Path) -> PathBuf {
    let found_within = |cases: &u64| {
        let out = parent.join(format!("{fault}-{cases}"));
        let flags = format!("--fault {fault} --seed 1 --cases {cases} --jobs 1");
        let ended = common::campaign(&flags, &out).run();
        (!ended.expect("convfuzz starts").status.success()).then_some(out)
    };
    CASES.iter().find_map(found_within).expect("it is found")
}

/// The failed and the tried, of the fresh cases that met the trigger.
fn prediction(run: &Path, finding: &Value) -> [u64; 2] {
    let id = finding["id"].as_str().expect("an id");
    let text = std::fs::read(run.join("findings").join(id).join("finding.json"));
    let stored: Value = serde_json::from_slice(&text.expect("a finding")).expect("JSON");
    ["failed", "tried"].map(|key| stored["finding"]["prediction"][key].as_u64().unwrap_or(0))
}

fn main() {
    let chosen = common::arguments();
    let mut faults = common::faults();
    faults.retain(|it| {
        !LEFT_OUT.contains(&it.as_str()) && (chosen.is_empty() || chosen.contains(it))
    });
    let directory = tempfile::tempdir().expect("a temporary directory");
    let runs = convfuzz::internals::in_parallel(&faults, |fault| run(fault, directory.path()));

    println!("| Fault | Fresh cases that failed | Trigger |\n|---|---|---|");
    let (mut findings, mut long, mut failed, mut tried) = (0, 0, 0, 0);
    for (fault, run) in faults.iter().zip(&runs) {
        for finding in common::summary(run)["findings"].as_array().expect("a list") {
            let alternatives = finding["condition"].as_array().expect("a list").iter();
            let trigger = Vec::from_iter(alternatives.filter_map(Value::as_str)).join(", or ");
            let rate = prediction(run, finding);
            println!("| `{fault}` | {} of {} | {trigger} |", rate[0], rate[1]);
            findings += 1;
            long += usize::from(trigger.split(" and ").count() > 5);
            (failed, tried) = (failed + rate[0], tried + rate[1]);
        }
    }
    println!(
        "\n{} faults gave {findings} findings, {long} with over five clauses. {failed} of {tried} fresh cases failed.",
        faults.len()
    );
    let (inside, apart): (Vec<_>, Vec<_>) = convfuzz::internals::joined_runs(&runs)
        .into_iter()
        .partition(|&(_, _, is_inside)| is_inside);
    println!(
        "Of {} pairs, {} would be one finding since one fault lies inside the other, and {} by a wrong guess:",
        faults.len() * (faults.len() - 1) / 2,
        inside.len(),
        apart.len()
    );
    for (first, second, _) in apart {
        println!("- `{}` and `{}`", faults[first], faults[second]);
    }
}
