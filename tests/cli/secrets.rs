//! A secret reaches the target, and no file that people share.

use crate::common::Place;

/// It starts only with every secret, and prints them all whenever it dies.
const WORKER: &str = r#"
[ "$API_TOKEN $1 $2" = 'hush-env --password hush-command' ] || exit 127
case $CONVFUZZ_OPTIONS in *'"licence_key":"hush-option"'*) ;; *) exit 127 ;; esac
case $PROXY in http://me:hush-[12]@host) ;; *) exit 127 ;; esac
CONVFUZZ_OPTIONS='{"fault":"crash"}' convfuzz worker && exit
echo "Check failed: $API_TOKEN $2 $CONVFUZZ_OPTIONS ${PROXY#*me:} $CI_JOB_TOKEN"
exit 1"#;
const TARGET: &str = "--worker './worker --password hush-command' --env API_TOKEN=hush-env \
    --target-opt licence_key=hush-option --vary-env PROXY=http://me:hush-1@host,http://me:hush-2@host";
const VARIABLES: &str = "API_TOKEN=hush-env PASSWORD=hush-command LICENCE_KEY=hush-option \
    PROXY_1=http://me:hush-1@host PROXY_2=http://me:hush-2@host";

fn with_finding() -> (Place, String) {
    let place = Place::new();
    place.script("worker", WORKER);
    let run = "convfuzz run --seed 1 --cases 100 --jobs 1 --max-findings 1 --out run";
    let command = format!("CI_JOB_TOKEN=hush-inherited {run} {TARGET} > terminal 2>&1");
    place.sh(&command).exits(1);
    let finding = place.first_finding("run");
    (place, finding)
}

#[test]
fn no_shared_file_has_a_secret_and_the_users_own_commands_still_work() {
    let (place, finding) = with_finding();
    for (command, status) in [
        (format!("replay {finding}"), 1),
        (format!("shrink {finding} --out shrunk"), 1),
        ("run --out run --resume --max-findings 1".into(), 1),
        ("report run --out merged".into(), 1),
        (
            "accept run --known known.json --reason seen --time 1s".into(),
            0,
        ),
    ] {
        let command = format!("CI_JOB_TOKEN=hush-inherited convfuzz {command} >> terminal 2>&1");
        place.sh(&command).exits(status);
    }
    let log = place.read(&format!("{finding}/log.txt"));
    assert!(log.contains("failed: {secret:API_TOKEN} {secret:PASSWORD}"));
    let leaks = place.sh("grep -r hush run shrunk merged known.json terminal");
    leaks.exits(1);

    let state = place.state.path().display();
    let open_to_others = format!("find '{state}' -name 'secrets-*' ! -perm 600");
    assert_eq!(place.sh(&open_to_others).exits(0).out, "");
}

#[test]
fn someone_else_gives_the_secrets_in_the_environment() {
    let (mut place, finding) = with_finding();
    place.state = tempfile::tempdir().unwrap();
    let script = format!("sh {finding}/repro.sh");
    place.sh(&script).exits(125).says("set API_TOKEN");
    let reproduced = place.sh(&format!("{VARIABLES} {script}")).exits(1);
    reproduced.says("Check failed: hush-env hush-command");

    let replay = format!("convfuzz replay --trust {finding}");
    place.sh(&replay).exits(3).says("set API_TOKEN");
    place.sh(&format!("{VARIABLES} {replay}")).exits(1);

    let findings = place.findings("run");
    let rerun = findings[0]["command"].as_str().unwrap();
    place.sh(&format!("export {VARIABLES}; {rerun}")).exits(1);
}

#[test]
fn each_run_keeps_its_own_value() {
    let place = Place::new();
    place.script("worker", "echo $TOKEN > seen; exec convfuzz worker");
    for value in ["first", "second"] {
        let run = "run --seed 1 --cases 1 --worker ./worker";
        let command = format!("{run} --env TOKEN={value} --out {value}");
        place.run(&command).exits(0);
    }
    place.run("run --resume --out first").exits(0);
    assert_eq!(place.read("seen"), "first\n");
    let renewed = "run --resume --out first --env TOKEN=renewed";
    place.run(renewed).exits(0);
    assert_eq!(place.read("seen"), "renewed\n");
}

#[test]
fn a_worker_that_cannot_start_and_a_single_run_show_no_secret() {
    let place = Place::new();
    place.script("binary", "case $* in *--token=hush-1*) exit 7; esac");
    for (command, status) in [
        ("run --worker 'echo --token hush-1'", 3),
        ("--binary ./binary --target-opt token=hush-1", 7),
    ] {
        let ran = place.run(command).exits(status);
        assert!(!(ran.out + &ran.err).contains("hush"), "{command}");
    }
}
