//! Variables, several variants in one campaign, and `replay` for `git bisect run`.

use crate::common::Place;

/// A worker that has the fault which `$FAULT` names.
fn place_with_worker() -> Place {
    let place = Place::new();
    place.script(
        "worker",
        r#"[ "$FAULT" = none ] || export CONVFUZZ_OPTIONS="{\"fault\": \"$FAULT\"}"
printf %s "$NOTE" > note
exec convfuzz worker"#,
    );
    place
}

const RUN: &str = "run --worker ./worker --seed 1 --jobs 1 --cases 200 --max-findings 1 --out run";

#[test]
fn a_variable_reaches_the_target_and_its_reproducers() {
    let place = place_with_worker();
    place
        .run(&format!(
            "{RUN} --env FAULT=wrong-edge --env 'NOTE=a $(b) c'"
        ))
        .exits(1)
        .says("--env FAULT=wrong-edge --env 'NOTE=a $(b) c'");
    let finding = place.first_finding("run");
    place
        .sh(&format!("rm note; sh {finding}/repro.sh"))
        .exits(1);
    assert_eq!(place.read("note"), "a $(b) c");
    place.run(&format!("replay {finding}")).exits(1);
    place
        .run(&format!("replay {finding} --env FAULT=none"))
        .exits(0);
    place.run("run --env 'A;B=1'").exits(2).says("not the name");
}

#[test]
fn a_finding_says_under_which_variant_it_fails() {
    let place = place_with_worker();
    place
        .run(&format!("{RUN} --vary-env FAULT=none,wrong-edge"))
        .exits(1)
        .says("fails under FAULT=wrong-edge, and passes under FAULT=none");
    let finding = place.first_finding("run");
    place.sh(&format!("sh {finding}/repro.sh")).exits(1);
    place.run(&format!("replay {finding}")).exits(1);
    place
        .run(&format!("replay {finding} --env FAULT=none"))
        .exits(0);
    place
        .run("run --vary fault=crash")
        .exits(2)
        .says("two or more");
    place
        .run("run --vary fault=crash,wrong-edge --fault hang")
        .exits(2)
        .says("in one flag");
}

#[test]
fn replay_gives_the_statuses_that_git_bisect_needs() {
    let place = place_with_worker();
    place.run(&format!("{RUN} --env FAULT=wrong-edge")).exits(1);
    let replay = format!("replay {} --bisect", place.first_finding("run"));
    place.run(&replay).exits(1);
    place.run(&format!("{replay} --env FAULT=none")).exits(0);
    place.run(&format!("{replay} --worker false")).exits(125);
    place.run("replay no-such-finding --bisect").exits(255);
}

#[test]
fn an_older_cpu_is_true_or_refused() {
    let place = Place::new();
    // The worker has a fault only where this program is told that there is no AVX2.
    place.write(
        "has_avx2.c",
        "#include <signal.h>\nint main(void) { signal(SIGSEGV, SIG_DFL); unsigned a = 7, b, c = 0, d;
         __asm__(\"cpuid\" : \"+a\"(a), \"=b\"(b), \"+c\"(c), \"=d\"(d)); return !(b & 32); }",
    );
    place.script(
        "worker",
        r#"./has_avx2 || export CONVFUZZ_OPTIONS='{"fault": "wrong-edge"}'
exec convfuzz worker"#,
    );
    place.run("run --cpu pentium").exits(2).says("avx512-vnni");
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    if !(cpuinfo.contains(" cpuid_fault") && cpuinfo.contains(" avx2")) {
        let refused = place.run("run --cpu sse4").exits(3);
        refused.says("cannot run as the CPU sse4");
        return;
    }
    place.sh("cc has_avx2.c -o has_avx2").exits(0);
    place
        .run(&format!("{RUN} --cpu avx2,sse4"))
        .exits(1)
        .says("fails under cpu=sse4, and passes under cpu=avx2");
    let finding = place.first_finding("run");
    place.sh(&format!("sh {finding}/repro.sh")).exits(1);
    place
        .run(&format!("replay {finding} --cpu native"))
        .exits(0);

    place.script("deaf", "unset LD_PRELOAD\nexec convfuzz worker");
    place
        .run("run --worker ./deaf --cpu sse4 --cases 5")
        .exits(3)
        .says("never heard to ask");
}
