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
    let (scratch, python) = (Scratch::new()?, args.python.path());
    let libraries = LIBRARIES.iter().map(|library| {
        (
            library.name,
            library.install_command(),
            Program::Library {
                name: library.name.into(),
                python: python.clone(),
            },
        )
    });
    for (name, install, program) in [("builtin", String::new(), Program::Builtin)]
        .into_iter()
        .chain(libraries)
    {
        let line = match target::open(&TargetSpec::new(program), &scratch).map(|target| target.identity().clone()) {
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Ok(Identity { version, supports, .. }) if args.json => {
                json!({"name": name, "usable": true, "version": version, "supports": supports}).to_string()
            }
            Err(error) if args.json => {
                json!({"name": name, "usable": false, "error": error.to_string(), "install": install}).to_string()
            }
            Ok(Identity { version, supports, .. }) => {
                let passes: Vec<&str> = supports.passes.iter().map(|pass| pass.name()).collect();
                let dtypes: Vec<&str> = supports.dtypes.iter().map(|dtype| dtype.name()).collect();
                format!("{name:<12} usable   {version:<12} {}; {}", passes.join(" "), dtypes.join(" "))
            }
            Err(error) => {
                let message = error.to_string();
                let cause = message
                    .trim_start_matches(&format!("cannot start {name}: "))
                    .split([';', '\n'])
                    .next()
                    .unwrap_or_default();
                format!("{name:<12} missing  {cause}\n{:<21} to get it: {install}", "")
            }
        };
        console::print(&(line + "\n"))?;
    }
    Ok(status::GOOD)
}
