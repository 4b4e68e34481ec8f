//! Runs that are killed, interrupted or out of disk.

use crate::common::{Place, finish, wait_until};
use std::time::Duration;

const CAMPAIGN: &str = "run --seed 1 --cases 12000 --jobs 2 --fault channel-tail";
/// Notes its own id and a grandchild's, and waits.
const STUCK: &str = "trap '' TERM; sleep 600 & echo $$ $! >> ids; wait";

#[test]
#[ignore = "slow"]
fn twenty_kills_lose_no_seed_and_count_none_twice() {
    let place = Place::new();
    place.run(&format!("{CAMPAIGN} --out whole")).exits(1);
    let mut partial_counts = Vec::new();
    for kill in 0..20u64 {
        let running = place.start(&format!("exec convfuzz {CAMPAIGN} --out broken --resume"));
        wait_until("the run has begun", || {
            place.path("broken/run.json").exists()
        });
        std::thread::sleep(Duration::from_millis(kill * kill * 7919 % 450));
        running.kill().unwrap();
        running.wait().unwrap();
        // A child that was being started may hold the lock a moment longer.
        wait_until("the lock is free", || {
            !place.run("report broken").err.contains("locked")
        });
        let reported = place.run("report broken");
        reported.exits(place.status_due("broken", 3));
        partial_counts.extend(
            place.summary("broken")["cases"]
                .as_u64()
                .filter(|cases| (1..12000).contains(cases)),
        );
    }
    assert!(partial_counts.len() >= 3, "the kills missed the run");
    place.run("run --out broken --resume").exits(1);
    assert_eq!(place.totals("broken"), place.totals("whole"));
    place.assert_no_temporary_files();
}

#[test]
#[ignore = "slow"]
fn a_full_disk_loses_nothing() {
    let place = Place::new();
    let campaign = "run --seed 1 --cases 3000 --fault channel-tail";
    place.run(&format!("{campaign} --out whole")).exits(1);
    // A limit on file size cuts a write short just as a full disk does.
    place
        .sh(&format!("ulimit -f 200; convfuzz {campaign} --out cut"))
        .exits(3)
        .says("cannot write");
    let reported = place.run("report cut").says("ended early");
    reported.exits(place.status_due("cut", 3));
    place.run("run --out cut --resume").exits(1);
    assert_eq!(place.totals("cut"), place.totals("whole"));
}

#[test]
fn no_signal_leaves_anything_behind() {
    for (signal, status) in [("INT", 130), ("TERM", 130), ("KILL", -1)] {
        let place = Place::new();
        place.script("stuck", STUCK);
        let running =
            place.start("exec convfuzz run --binary ./stuck --seed 412 --jobs 1 --out run");
        wait_until("the binary has started", || {
            place.sh("grep ' ' ids").status == 0
        });
        place.run("run --out run --resume").exits(2).says("locked");
        place
            .sh(&format!("kill -{signal} {}", running.pids()[0]))
            .exits(0);
        finish(&running, signal).exits(status);
        place.assert_gone("ids");
        place.assert_no_temporary_files();
        place.run("report run").exits(3).says(if signal == "KILL" {
            "seed 412 in flight"
        } else {
            "ended early"
        });
    }
}

#[test]
fn a_single_run_stops_its_binary_too() {
    let place = Place::new();
    place.script("stuck", STUCK);
    place.run("--binary ./stuck --timeout 1s").exits(124);
    place.assert_gone("ids");
}

#[test]
fn another_campaign_cannot_resume_a_run() {
    let place = Place::new();
    place.run("run --seed 1 --cases 5 --out run").exits(0);
    place
        .run("run --seed 2 --cases 5 --out run --resume")
        .exits(2)
        .says("different seed");
    place
        .run("run --seed 1 --cases 5 --out run --resume --fault crash")
        .exits(2)
        .says("different --target-opt");
}

#[test]
fn a_run_is_not_resumed_on_code_that_has_changed() {
    let place = Place::new();
    let rules = r#"{"rules": [{"pattern": "oops", "present": false, "optional": true}]}"#;
    place.write("rules.json", rules);
    place.write("tuning.txt", "1");
    place.script("binary", "exit 0");
    place.script("inner", "convfuzz worker");
    place.script("outer", "./inner");
    let worker = "--worker './outer 2>> errors' --env TUNING=tuning.txt --expect rules.json";
    for (target, file) in [
        (worker, "outer"),
        (worker, "tuning.txt"),
        (worker, "rules.json"),
        ("--binary ./binary", "binary"),
        #[cfg(target_os = "linux")]
        (worker, "inner"),
    ] {
        let flags = format!("--seed 1 --cases 3 --jobs 1 {target}");
        let resume = format!("run --resume --out run-{file}");
        place.run(&format!("{resume} {flags}")).exits(0);
        // Neither a new date nor the target's own output is a change.
        place.sh(&format!("touch {file}; echo >> errors")).exits(0);
        place.run(&resume).exits(0);
        place.sh(&format!("echo >> {file}")).exits(0);
        for command in [format!("{resume} {flags}"), resume] {
            let named = format!("/{file} has changed");
            place.run(&command).exits(2).says(&named);
        }
    }
}

#[test]
fn a_run_resumes_where_its_files_have_moved_but_not_with_another_command() {
    let place = Place::new();
    place.script("worker", "exec convfuzz worker");
    let resume = "run --seed 1 --cases 3 --jobs 1 --out run --resume --worker";
    place.run(&format!("{resume} ./worker")).exits(0);
    place.sh("mkdir moved; mv worker moved").exits(0);
    place.run(&format!("{resume} moved/worker")).exits(0);
    place
        .run(&format!("{resume} 'moved/worker --fast'"))
        .exits(2)
        .says("its target was --worker moved/worker,");
    place.sh("cp moved/worker .; echo >> worker").exits(0);
    place
        .run(&format!("{resume} ./worker"))
        .exits(2)
        .says("/worker has changed");
}
