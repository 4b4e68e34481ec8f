//! How much may go untested in a good run.

use super::values;
use crate::store::Tolerances;

#[derive(clap::Args)]
pub struct ToleranceArgs {
    /// End with status 3 if more than this share of the cases is unsupported [default: 90%]
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    max_unsupported: Option<f64>,
    /// Excuse at most this many timeouts or kills that the machine caused; 0 excuses none [default: 3]
    #[arg(long, value_name = "N")]
    max_excused: Option<u64>,
}

impl ToleranceArgs {
    /// The flags that were given, on top of the defaults or of what a run recorded.
    pub fn over(&self, base: Tolerances) -> Tolerances {
        Tolerances {
            max_unsupported: self.max_unsupported.unwrap_or(base.max_unsupported),
            max_excused: self.max_excused.unwrap_or(base.max_excused),
        }
    }
}
