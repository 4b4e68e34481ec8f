//! `repro.sh`, for a binary or a compiled worker.

use super::{File, Setting, title};
use crate::base::shell::{join, quote};
use crate::base::text;
use crate::oracle::{FailureKind, Test};
use crate::target::{BinaryOptions, encode_request};
use crate::triage::Finding;
use std::path::Path;

const FUNCTIONS: &str = include_str!("functions.sh");
// How many of those functions, from the first on, each kind of script needs.
const FUNCTIONS_FOR_BINARY: usize = 3;
const FUNCTIONS_FOR_WORKER: usize = 5;
const HERE: &str = "here=$(dirname \"$0\")\n";

/// What went wrong, as comment lines. A target's text cannot leave the comment.
fn header(finding: &Finding, setting: &Setting) -> String {
    let summary = format!(
        "{}\n{}\n{}",
        title::with_target(finding, setting),
        finding.failure.case(),
        text::excerpt(&finding.failure.message, 300)
    );
    let mut header = String::from(
        "# Exits 1 while the bug is there, 0 once it is gone, and 125 if it cannot tell.\n",
    );
    for line in text::printable(&summary).lines() {
        header += &format!("# | {line}\n");
    }
    header
}

/// The script, with the first `functions` of the shared functions and `body` run `runs` times.
fn script(
    finding: &Finding,
    setting: &Setting,
    functions: usize,
    preamble: &str,
    body: &str,
    runs: u32,
) -> File {
    let mut text = format!("#!/bin/sh\n{}\n", header(finding, setting));
    for function in FUNCTIONS.split("\n\n").skip(1).take(functions) {
        text += &format!("{}\n\n", function.trim_end());
    }
    for name in setting.target.secret_names() {
        let missing = format!("echo 'cannot tell: set {name}' >&2; exit 125");
        text += &format!("[ -n \"${name}\" ] || {{ {missing}; }}\n");
    }
    for (name, value) in setting.target.poison_variables() {
        text += &format!("export {name}={value}\n");
    }
    for (name, value) in &setting.target.environment {
        text += &format!("export {name}={}\n", quote(value));
    }
    if let Some(bytes) = setting.target.memory_limit {
        text += &format!("# shellcheck disable=SC3045\nulimit -d {}\n", bytes >> 10);
    }
    let body = if runs > 1 {
        format!("for _ in $(seq {runs}); do\n{body}done\n")
    } else {
        body.into()
    };
    File::new("repro.sh", format!("{text}{preamble}{body}echo passed\n"))
}

pub fn through_replay(finding: &Finding, setting: &Setting) -> Vec<File> {
    let program = quote(&setting.program);
    vec![File::new(
        "repro.sh",
        format!(
            "#!/bin/sh\n{}{HERE}program=$(command -v convfuzz || echo {program})\n\"$program\" replay --trust \"$here\"\nstatus=$?\n[ $status -le 1 ] || status=125\nexit $status\n",
            header(finding, setting)
        ),
    )]
}

pub fn for_binary(
    finding: &Finding,
    setting: &Setting,
    path: &str,
    options: &BinaryOptions,
    runs: u32,
) -> Vec<File> {
    let program = if path == "builtin" {
        join(&[&setting.program, "layer"])
    } else {
        quote(path)
    };
    let command = |cases| {
        let arguments = join(&options.arguments(&setting.target, cases, Path::new("."), true));
        let timeout = setting.target.timeout_seconds;
        format!(
            "limited {timeout} {program} {arguments}\nstatus=$?\n[ $status -eq 0 ] || [ $status -eq 77 ] || died $status\n"
        )
    };
    let body: String = options
        .invocations(&finding.failure.cases)
        .map(command)
        .collect();
    vec![script(
        finding,
        setting,
        FUNCTIONS_FOR_BINARY,
        "",
        &body,
        runs,
    )]
}

/// Each of `runs` processes gets the tests `calls` times.
pub fn for_worker(
    finding: &Finding,
    setting: &Setting,
    command: &str,
    tests: &[Test],
    runs: u32,
    calls: u32,
) -> Vec<File> {
    let Some(last) = tests.last() else {
        return through_replay(finding, setting);
    };
    let tests: Vec<&Test> = (0..calls).flat_map(|_| tests).collect();
    let mut requests = Vec::new();
    for (id, test) in tests.iter().enumerate() {
        requests.extend(encode_request(id as u64, &test.case, test.inputs()));
    }
    let expected = last.expected_in(finding.failure.mismatch.as_ref());
    let mut wanted = String::new();
    for (index, want) in expected.want.iter().enumerate() {
        let may_be_special = u8::from(expected.may_be_special.contains(&index));
        wanted += &format!("{want} {} {may_be_special}\n", expected.tolerance(index));
    }
    let mut files = vec![
        File::new("requests.bin", &requests[..]),
        File::new("want.txt", wanted),
    ];

    let options = quote(&setting.target.options_json(Path::new(".")));
    let preamble = format!(
        "export CONVFUZZ_OPTIONS={options}\n{HERE}replies=$(mktemp -d)\ntrap 'rm -rf \"$replies\"' EXIT\n"
    );
    let timeout = setting.target.timeout_seconds;
    let shape = quote(&serde_json::json!(last.case.result_shape()).to_string());
    let ask = |name: &str, count: usize| {
        format!(
            "ask {timeout} {} \"$here/{name}.bin\" \"$replies/{name}\" {count} {shape}\n",
            quote(command)
        )
    };
    let mut body =
        ask("requests", tests.len()) + "compare \"$replies/requests\" \"$here/want.txt\"\n";
    if finding.failure.kind() == FailureKind::Nondeterministic {
        let repeat = encode_request(tests.len() as u64, &last.case, last.inputs());
        files.push(File::new("twice.bin", [requests, repeat].concat()));
        let result = |name: &str| {
            format!(
                "\"$(tail -c {} \"$replies/{name}\" | cksum)\"",
                size_of::<f32>() * expected.want.len()
            )
        };
        body += &format!(
            "{}[ {} = {} ] || fail 'two runs differ'\n",
            ask("twice", tests.len() + 1),
            result("requests"),
            result("twice")
        );
    }
    files.insert(
        0,
        script(
            finding,
            setting,
            FUNCTIONS_FOR_WORKER,
            &preamble,
            &body,
            runs,
        ),
    );
    files
}
