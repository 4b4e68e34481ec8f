//! One run, in place of `single_conv_layer_random.py`.

use crate::common::Place;
use serde_json::Value;

const SLIC: &str = "--constraints-file fixtures/poplibs/slic.json";

#[test]
fn classic_seeds_keep_their_commands() {
    let place = Place::new();
    for rng in ["python", "chacha"] {
        let golden = place.read(&format!("fixtures/classic/{rng}.txt"));
        let runs: Vec<_> = golden
            .split("$ ")
            .skip(1)
            .map(|run| run.split_once('\n').unwrap())
            .collect();
        assert!(runs.len() >= 12);
        for (flags, output) in runs {
            assert_eq!(
                place
                    .sh(&format!("CONVFUZZ_RNG={rng} convfuzz --dummy {flags}"))
                    .exits(0)
                    .out,
                output,
                "{flags}"
            );
        }
    }
}

#[test]
#[ignore = "slow"]
fn every_invocation_of_poplibs_ci_passes_under_both_generators() {
    let place = Place::new();
    let seeds = |count: u32, flags: &'static str| {
        (1..=count).map(move |seed| format!("--seed {seed} {flags}"))
    };
    let invocations: Vec<String> = seeds(50, "")
        .chain(seeds(50, "--input-type=quarter"))
        .chain(seeds(25, "--json --large --num-convs 0"))
        .chain([format!("--ci-test --partials-type half {SLIC}")])
        .collect();
    assert_eq!(invocations.len(), 126);
    for rng in ["python", "chacha"] {
        for flags in &invocations {
            place
                .run(&format!(
                    "--binary builtin --device-type IpuModel2 --rng {rng} {flags}"
                ))
                .exits(0);
        }
    }
    place
        .run("--binary builtin --seed 3 --device-type Hw --num-determinism-checks 5 --ipus 1")
        .exits(0);
}

#[test]
fn both_generators_give_the_same_distribution() {
    let draw = |rng: &str| {
        Place::new()
            .run(&format!(
                "gen --space classic --rng {rng} --seed 0 --cases 8000"
            ))
            .json_lines()
    };
    let samples = [draw("python"), draw("chacha")];
    assert_ne!(samples[0][0], samples[1][0]);
    let keys = "batch groups in_channels_per_group out_channels_per_group field/0 kernel/1 stride/0 dilation/1 pad_lower/0 \
                input_dilation/1 plan/tiles";
    for pointer in keys
        .split(' ')
        .map(|key| format!("/case/{key}"))
        .chain(["/macs".into()])
    {
        let values = |lines: &Vec<Value>| {
            let mut values: Vec<u64> = lines
                .iter()
                .map(|line| line.pointer(&pointer).unwrap().as_u64().unwrap())
                .collect();
            values.sort_unstable();
            values
        };
        let [first, second] = samples.each_ref().map(values);
        let below = |values: &[u64], limit: u64| values.partition_point(|&value| value <= limit);
        let gap = first
            .iter()
            .map(|&limit| below(&first, limit).abs_diff(below(&second, limit)))
            .max()
            .unwrap();
        // Kolmogorov-Smirnov at the 0.1% level.
        assert!(
            (gap as f64) < 1.95 * (2.0 * 8000.0f64).sqrt(),
            "{pointer}: {gap}"
        );
    }
}

#[test]
fn the_exit_status_is_the_binarys() {
    let place = Place::new();
    for (body, status) in [("exit 77", 77), ("exit 3", 3), ("kill -SEGV $$", 245)] {
        place.script("conv", &format!("echo to-out; echo to-err >&2; {body}"));
        let ran = place
            .run("--binary ./conv")
            .exits(status)
            .says("\nTestFailure:");
        assert!(
            ran.out.starts_with("CMD='./conv' ")
                && ran.out.contains("to-out")
                && ran.err.contains("to-err")
        );
    }
}

#[test]
fn flags_follow_argparses_habits() {
    let place = Place::new();
    assert_eq!(
        place.run("--dum --seed 1 --see -7 --tiles 4").exits(0).out,
        place.run("--dummy --seed=7 --tiles-per-ipu=4").out
    );
}

#[test]
fn a_dry_run_starts_nothing() {
    let place = Place::new();
    place.script("conv", "touch started");
    place.run("--binary ./conv --dummy --ci-test").exits(0);
    place
        .run("gen --binary ./conv --cases 3 --format poplibs")
        .exits(0)
        .says("/conv' '--data-type");
    assert!(!place.path("started").exists());
}

#[test]
fn what_would_loop_or_check_nothing_is_an_error() {
    let place = Place::new();
    place
        .run("--dummy --tiles-per-ipu 0")
        .exits(2)
        .says("budget");
    place
        .run("--dummy --num-convs 99999999")
        .exits(2)
        .says("budget");
    place
        .run("--binary builtin --json --ci-test")
        .exits(2)
        .says("check nothing");
    place
        .run("--binary no-such-conv")
        .exits(3)
        .says("--binary builtin");
    place.run("--dummy --num-convs 2").exits(0).says("warning");
    place
        .run("--binary true --ci-test")
        .exits(1)
        .says("no Options block");
}

#[test]
fn the_self_check_names_the_option_and_keeps_the_log_only_on_failure() {
    let place = Place::new();
    let logs = || place.sh("ls convfuzz-seed*.log").out;
    let flags = "--binary builtin --ci-test --input-type half --partials-type half";
    place
        .sh(&format!(
            "POPLIBS_LOG_DEST=elsewhere convfuzz {flags} {SLIC}"
        ))
        .exits(0);
    place
        .run("--binary builtin --ci-test --input-type float --partials-type half")
        .exits(0);
    assert_eq!(logs(), "");
    let ran = place
        .run(&format!("{flags} --fault ignored-option"))
        .exits(1);
    ran.says("partialsType in the FWD pass: requested half, but the target has float")
        .says(logs().trim());
    assert!(place.read(logs().trim()).contains("Options:"));
}
