//! `convfuzz targets`

use super::args::Python;
use super::{console, status};
use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::target::{self, Identity, LIBRARIES, Program, Scratch, TargetSpec};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    python: Python,
    /// One line of JSON per target, with what it supports
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<u8> {
    interrupt::catch_signals()?;
    let scratch = Scratch::new()?;
    let python = args.python.path();
    let show = |name: &str, install: &str, program: Program| {
        let opened = target::open(&TargetSpec::new(program), &scratch);
        let line = match opened.map(|tester| tester.identity().clone()) {
            Ok(identity) => describe_usable(name, &identity, args.json),
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => describe_missing(name, install, &error, args.json),
        };
        console::print(&(line + "\n"))
    };
    show("builtin", "", Program::Builtin)?;
    for library in LIBRARIES.iter() {
        let program = Program::Library {
            name: library.name.into(),
            python: python.clone(),
        };
        show(library.name, &library.install_command(), program)?;
    }
    Ok(status::GOOD)
}

fn describe_usable(name: &str, identity: &Identity, as_json: bool) -> String {
    let Identity {
        version, supports, ..
    } = identity;
    if as_json {
        return json!({"name": name, "usable": true, "version": version, "supports": supports})
            .to_string();
    }
    let passes: Vec<&str> = supports.passes.iter().map(|pass| pass.name()).collect();
    let dtypes: Vec<&str> = supports.dtypes.iter().map(|dtype| dtype.name()).collect();
    format!(
        "{name:<12} usable   {version:<12} {}; {}",
        passes.join(" "),
        dtypes.join(" ")
    )
}

fn describe_missing(name: &str, install: &str, error: &Error, as_json: bool) -> String {
    let message = error.to_string();
    if as_json {
        return json!({"name": name, "usable": false, "error": message, "install": install})
            .to_string();
    }
    let cause = message
        .trim_start_matches(&format!("cannot start {name}: "))
        .split([';', '\n'])
        .next()
        .unwrap_or_default();
    format!(
        "{name:<12} missing  {cause}\n{:<21} to get it: {install}",
        ""
    )
}
