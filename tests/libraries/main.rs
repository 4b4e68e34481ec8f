//! Tests on real libraries and in a real browser. Run them with `scripts/test-libraries.sh`.
//!
//! Libraries' own bugs vary with their version and the CPU, so these assert only on planted ones.

#[path = "../common/mod.rs"]
mod common;

mod browser;
mod conformance;
mod data;
mod extras;
mod gate;
mod kernels;
mod logs;
mod memory;
mod models;
mod own_kernel;
mod releases;
mod reproducers;
mod sharing;
mod stages;

fn required(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test-libraries.sh"))
}

/// A compiled worker, quoted for one shell inside another.
fn worker(name: &str) -> String {
    format!("--worker \"'{}/{name}'\"", required("CONVFUZZ_WORKERS"))
}

fn python() -> String {
    format!("'{}'", required("CONVFUZZ_PYTHON"))
}

#[test]
fn the_commands_in_the_docs_that_need_libraries_work() {
    let long = regex::Regex::new(r"--time \S+").unwrap();
    let library = regex::Regex::new(r"--target \w+( |$)").unwrap();
    let check = |place: &common::Place, command: &str| {
        let command = long
            .replace(command, "--cases 10 --seed 1 --jobs 1")
            .replace("python3 ", &format!("{} ", python()));
        let ran = place.sh(&command);
        if !library.is_match(&command) || !command.starts_with("convfuzz run") {
            ran.exits(command.contains("# exits 1").into());
            return;
        }
        // Only a library's own bug may turn a command red, and few cases have one.
        assert!(
            place.path("convfuzz.out").exists(),
            "{command}\n{}",
            ran.err
        );
        ran.exits(place.status_due("convfuzz.out", 0));
        let count = |key: &str| place.summary("convfuzz.out")[key].as_u64().unwrap();
        assert!(count("passed") > count("failed"), "{command}");
    };
    assert!(common::docs::run_all("bash", check) > 5);
}

/// The test above changes the seeds. Here the output must be as the page gives it.
#[test]
fn the_walk_through_goes_as_it_says() {
    let page = std::fs::read_to_string(format!("{}/docs/kernel.md", common::REPOSITORY)).unwrap();
    let place = common::Place::new();
    let mut output = String::new();
    for command in common::docs::blocks(&page, "bash").concat().lines() {
        let typed = command
            .replace("--time 10m", "--time 1s")
            .replace("python3 ", &format!("{} ", python()));
        output += &place
            .sh(&typed)
            .exits(command.contains("# exits 1").into())
            .out;
    }
    for line in common::docs::blocks(&page, "text").concat().lines() {
        assert!(output.contains(line), "{line}\n{output}");
    }
}
