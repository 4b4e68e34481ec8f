//! The harness beside the script, a spawn loop and PyTorch, all measured in this one run.
//!
//! `cargo bench --features internals --bench speed -- SCRIPT PYTHON [PART]...`
//!
//! SCRIPT is `single_conv_layer_random.py`, and PYTHON an interpreter with PyTorch. The parts are
//! `spawn`, `gen`, `share`, `oracle`, `jobs` and `memory`.

mod common;

use common::{CONVFUZZ, campaign, summary};
use convfuzz::internals;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const NOTHING: &str = "/usr/bin/true";
const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches");

fn time(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// The median of each measure, taken in turns so that they meet the same conditions.
fn medians<const N: usize>(rounds: usize, measures: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let results: Vec<[f64; N]> = (0..rounds)
        .map(|_| measures.map(|measure| measure()))
        .collect();
    std::array::from_fn(|index| {
        let mut values: Vec<f64> = results.iter().map(|round| round[index]).collect();
        values.sort_by(f64::total_cmp);
        values[rounds / 2]
    })
}

fn spawn(program: &str, arguments: &[&str]) -> f64 {
    time(|| {
        assert!(
            Command::new(program)
                .args(arguments)
                .stdout(Stdio::null())
                .status()
                .expect("it starts")
                .success()
        )
    })
}

/// The wall time and the summary.
fn run(flags: &str) -> (f64, serde_json::Value) {
    let out = tempfile::tempdir().expect("a temporary directory");
    (
        time(|| _ = campaign(flags, out.path()).run()),
        summary(out.path()),
    )
}

fn number(expression: duct::Expression) -> f64 {
    expression
        .read()
        .expect("it runs")
        .trim()
        .parse()
        .expect("a number")
}

fn row(measure: &str, ours: String, theirs: String, result: String) {
    println!("| {measure} | {ours} | {theirs} | {result} |");
}

fn ms(seconds: f64) -> String {
    format!("{:.2} ms", seconds * 1e3)
}

fn spawning(script: &str, python: &str) {
    let [ours, theirs] = medians(
        41,
        [&|| spawn(CONVFUZZ, &["--binary", NOTHING]), &|| {
            spawn(python, &["-W", "ignore", script, "--binary", NOTHING])
        }],
    );
    row(
        "One run of a binary that does nothing",
        ms(ours),
        format!("The script: {}", ms(theirs)),
        format!("{:.1}× faster", theirs / ours),
    );
    let per_case = || {
        run(&format!(
            "--binary {NOTHING} --seed 1 --cases 4000 --jobs 1"
        ))
        .0 / 4000.0
    };
    let [ours, bare] = medians(
        3,
        [&per_case, &|| {
            (0..4000).map(|_| spawn(NOTHING, &[])).sum::<f64>() / 4000.0
        }],
    );
    let result = format!(
        "{:.0}× the script; {:.2}× the loop's time",
        theirs / ours,
        ours / bare
    );
    row(
        "A one-job campaign on that binary, per case",
        ms(ours),
        format!("The script: {}. A spawn loop: {}", ms(theirs), ms(bare)),
        result,
    );
}

fn generating(script: &str, python: &str) {
    let ours = || {
        500_000.0
            / spawn(
                CONVFUZZ,
                &[
                    "gen", "--space", "classic", "--seed", "1", "--cases", "500000",
                ],
            )
    };
    let [ours, theirs] = medians(
        3,
        [&ours, &|| {
            number(duct::cmd!(
                python,
                "-W",
                "ignore",
                format!("{HERE}/script_sampler.py"),
                script
            ))
        }],
    );
    row(
        "`gen`, classic, as JSON",
        format!("{ours:.0} cases/s"),
        format!("The script's sampler: {theirs:.0} cases/s"),
        format!("{:.0}×", ours / theirs),
    );
}

fn share_in_torch(python: &str) {
    for (space, cases) in [("wide", 25_000), ("large", 40)] {
        let (wall, summary) = run(&format!(
            "--target torch --python {python} --space {space} --only pass=fwd --only dtype=f32 --seed 1 --cases {cases} --jobs 1 --guard-pages off"
        ));
        let (inside, triage) = (
            summary["target_seconds"].as_f64().unwrap_or(0.0),
            summary["triage_seconds"].as_f64().unwrap_or(0.0),
        );
        let theirs = format!(
            "Wall time: {wall:.1} s for {} cases, {triage:.1} s of it triage",
            summary["cases"]
        );
        row(
            &format!("Inside PyTorch, f32 forward, `{space}`"),
            format!("{inside:.1} s"),
            theirs,
            format!("{:.0}%", 100.0 * inside / wall),
        );
    }
}

fn oracle(python: &str) {
    let layers = internals::model_layers("resnet50", 8);
    let torch = || {
        number(
            duct::cmd!(python, format!("{HERE}/torch_layers.py"))
                .stdin_bytes(serde_json::json!(layers).to_string()),
        )
    };
    let best_of_three = |layer| {
        (0..3)
            .map(|_| internals::time_oracle(layer))
            .fold((f64::MAX, f64::MAX), |best, new| {
                (best.0.min(new.0), best.1.min(new.1))
            })
    };
    let total = |pick: fn((f64, f64)) -> f64| layers.iter().map(best_of_three).map(pick).sum();
    let [reference, torch, check] = medians(
        3,
        [&|| total(|times| times.0), &torch, &|| {
            total(|times| times.1)
        }],
    );
    let theirs = || format!("PyTorch on one thread: {}", ms(torch));
    row(
        "Checking ResNet-50's layers at batch 8",
        ms(check),
        theirs(),
        format!("{:.1}× cheaper", torch / check),
    );
    row(
        "The full reference on those layers",
        ms(reference),
        theirs(),
        format!("{:.2}× its time", reference / torch),
    );
}

fn two_jobs() {
    let seconds = |jobs: u32| run(&format!("--seed 1 --cases 20000 --jobs {jobs}")).0;
    let [two, one] = medians(3, [&|| seconds(2), &|| seconds(1)]);
    row(
        "Two jobs on the built-in target, 20,000 cases",
        format!("{two:.2} s"),
        format!("One job: {one:.2} s"),
        format!("{:.2}×", one / two),
    );
}

fn memory() {
    let peak = |cases: u32| {
        let out = tempfile::tempdir().expect("a temporary directory");
        let (handle, mut kilobytes) = (
            campaign(&format!("--seed 1 --cases {cases} --jobs 2"), out.path())
                .start()
                .expect("it starts"),
            0.0,
        );
        while handle
            .wait_timeout(Duration::from_millis(20))
            .expect("it can be waited for")
            .is_none()
        {
            kilobytes = common::process_status(handle.pids()[0], "VmHWM").unwrap_or(kilobytes);
        }
        let journal = out
            .path()
            .join("journal.jsonl")
            .metadata()
            .map_or(0, |file| file.len());
        (kilobytes / 1024.0, journal / 1024, summary(out.path()))
    };
    let [small, large] = [100_000, 1_000_000].map(peak);
    let show = |(megabytes, journal, summary): &(f64, u64, serde_json::Value)| {
        format!(
            "{} cases, {} failed, {} weak: {megabytes:.1} MB, journal {journal} kB",
            summary["cases"], summary["failed"], summary["weak"]
        )
    };
    row(
        "The harness's peak memory on `wide`, two jobs",
        show(&large),
        show(&small),
        format!("{:.2}×", large.0 / small.0),
    );
}

fn main() {
    let arguments = common::arguments();
    let [script, python, chosen @ ..] = &arguments[..] else {
        return eprintln!("usage: speed SCRIPT PYTHON [PART]...");
    };
    let parts: [(&str, &dyn Fn()); 6] = [
        ("spawn", &|| spawning(script, python)),
        ("gen", &|| generating(script, python)),
        ("share", &|| share_in_torch(python)),
        ("oracle", &|| oracle(python)),
        ("jobs", &two_jobs),
        ("memory", &memory),
    ];
    println!("| Measure | convfuzz | Beside | Result |\n|---|---|---|---|");
    parts
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|part| part == name))
        .for_each(|(_, measure)| measure());
}
