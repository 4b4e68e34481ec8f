//! `convfuzz layer` and `convfuzz worker`: the built-in implementation as a binary and as a worker.

use super::{console, status};
use crate::base::error::{Error, Result};
use crate::builtin::faults::{self, Faults};
use crate::builtin::{self, Builtin, layer};
use crate::target;
use std::io;

#[derive(clap::Args)]
pub struct Args {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    flags: Vec<String>,
}

pub fn run(Args { flags }: &Args) -> Result<u8> {
    if flags.iter().any(|flag| flag == "--help" || flag == "-h") {
        return console::print(&format!("{}\n", layer::HELP)).map(|()| status::GOOD);
    }
    if matches!(flags.join("=").as_str(), "--fault=list") {
        return console::print(&faults::listing()).map(|()| status::GOOD);
    }
    Ok(
        layer::run(flags, &mut io::stdout(), &mut io::stderr()).unwrap_or_else(|cause| {
            console::note(&format!("error: {cause}"));
            layer::FAILED
        }),
    )
}

pub fn serve() -> Result<u8> {
    let faults = target::options_from_environment()
        .iter()
        .try_fold(Faults::default(), |_, (key, value)| {
            Faults::from_option(key, value)
        });
    let served = match faults {
        Ok(faults) => {
            let mut builtin = Builtin::new(faults);
            target::serve(
                "builtin",
                env!("CARGO_PKG_VERSION"),
                &builtin::supports(),
                &mut |case, inputs| builtin.run(case, inputs),
            )
        }
        Err(cause) => target::refuse_to_start(cause),
    };
    served
        .map(|()| status::GOOD)
        .map_err(|cause| Error::Environment(cause.to_string()))
}
