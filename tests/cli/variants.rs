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
    let newer = [" avx512", " avx_vnni", " gfni", " fma4"];
    if cpuinfo.contains(" avx2") && !newer.iter().any(|flag| cpuinfo.contains(flag)) {
        place.run("run --cpu avx2 --cases 5 --out same").exits(0);
    }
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
    let limits = place.summary("run")["tested"]["limits"].to_string();
    assert!(limits.starts_with('[') && !limits.contains("no guard pages"));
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

/// A worker that declares the variants, and has the fault which `$FAULT` names. It cannot start with `broken`.
fn place_declaring(variants: &str) -> Place {
    let place = Place::new();
    place.script(
        "worker",
        &format!(
            r#"[ "$FAULT" = broken ] && echo no such device && exit 1
export CONVFUZZ_OPTIONS="{{\"fault\": \"$FAULT\"}}"
convfuzz worker 4>&1 1>&2 | {{ read -r hello; echo "${{hello%?}}"',"variants":{variants}}}'; cat; }} >&4"#
        ),
    );
    place
}

#[test]
fn a_declared_variant_has_its_turn_and_its_finding_goes_through_the_gate() {
    let place = place_declaring(r#"["NOTE=1", "FAULT=wrong-edge", "FAULT=crash"]"#);
    let run = "run --worker ./worker --max-macs 2k --cases 1000";
    place
        .run(&format!("{run} --seed 1 --jobs 1 --out run"))
        .exits(1)
        .says("fails under FAULT=wrong-edge, and passes under the usual settings")
        .says("; under NOTE=1 and FAULT=wrong-edge; not under FAULT=crash");
    place
        .run(&format!("{run} --seed 1 --jobs 3 --out again"))
        .exits(1);
    assert_eq!(
        place.summary("again")["failed"],
        place.summary("run")["failed"]
    );

    let finding = place.first_finding("run");
    place.sh(&format!("sh {finding}/repro.sh")).exits(1);
    place.run("replay run").exits(1);
    place.run(&format!("shrink {finding} --out small")).exits(1);
    place
        .run(&format!("replay {finding} --no-variants"))
        .exits(0);

    place
        .run("accept run --reason planted --known known.json")
        .exits(0);
    let night = format!("{run} --seed 5000 --jobs 1 --known known.json");
    place.run(&night).exits(0);
    assert!(place.summary("convfuzz.out")["failed"].as_u64() > Some(0));
    place
        .run(&format!("{night} --cases 20 --no-variants"))
        .exits(1)
        .says("this run does not have that variant");
}

#[test]
fn a_variant_that_cannot_start_is_reported_and_is_no_finding() {
    let run = "run --worker ./worker --max-macs 2k --seed 1 --jobs 1 --cases 500";
    place_declaring(r#"["FAULT=broken if groups"]"#)
        .run(run)
        .exits(0)
        .says("not under FAULT=broken")
        .says("no such device");
    place_declaring(r#"["$(x)=1"]"#)
        .run(run)
        .exits(3)
        .says("KEY=VALUE");
}
