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
        wait_until("the report is written", || {
            matches!(place.run("report broken").status, 1 | 3)
        });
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
    assert_ne!(place.run("report cut").says("ended early").status, 0);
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
