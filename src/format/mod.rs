//! Cases to and from other tools' notations, and our own case files.

pub mod benchdnn;
mod commands;
mod cudnn;
mod cut;
mod flags;
mod import;
mod layer;
mod lines;
pub mod miopen;
mod miopen_test;
pub mod model;
pub mod native;
mod notes;
mod onnx;
mod pasted;
pub mod poplibs;
mod sniff;
#[cfg(test)]
mod tests;
mod tflite;
mod trace;
mod verbose;

pub use import::{Imported, Importer, Listed, read_list};
pub use notes::Notes;

use crate::base::shell;
use crate::case::{Case, Data};

/// A result whose error is a cause, to which the caller adds the place.
type Parsed<T> = Result<T, String>;

/// Each tool that can express the case, with its command.
pub fn equivalent_commands(case: &Case) -> Vec<(&'static str, String)> {
    let commands = [
        ("benchdnn", "benchdnn", benchdnn::arguments(case)),
        ("MIOpenDriver", "MIOpenDriver", miopen::arguments(case)),
        (
            "PopLibs",
            "single_conv_layer",
            poplibs::supports()
                .allows(case)
                .then(|| poplibs::arguments(std::slice::from_ref(case), false)),
        ),
    ];
    commands
        .into_iter()
        .filter_map(|(tool, program, arguments)| {
            Some((tool, format!("{program} {}", shell::join(&arguments?))))
        })
        .collect()
}

/// Those of the commands that keep all that `shows_bug` needs. None can say what the data is.
pub fn commands_showing(case: &Case, shows_bug: impl Fn(&Case) -> bool) -> Vec<String> {
    let commands = equivalent_commands(case)
        .into_iter()
        .map(|(_, command)| command);
    commands
        .filter(|command| import::read_line(command).iter().any(&shows_bug))
        .collect()
}

/// Whether the line gives back the case, apart from its data, which no other tool can express.
fn reads_back(line: &str, case: &Case) -> bool {
    let mut without_data = case.clone();
    without_data.data = Data::default();
    import::read_line(line) == [without_data]
}

/// For a tool that takes no empty batch.
fn validate(case: &Case) -> Parsed<()> {
    if case.batch == 0 {
        return Err("batch is 0, and must be at least 1".into());
    }
    case.validate()
}

fn whole_number(name: &str, text: &str) -> Parsed<i64> {
    text.trim().parse().map_err(|_| {
        format!(
            "{name} is {:?}, which is not a whole number",
            crate::base::text::excerpt(text, 40)
        )
    })
}

fn is_power_of_two(value: f64) -> bool {
    const SIGN_AND_EXPONENT_BITS: u32 = 12;
    value.to_bits() << SIGN_AND_EXPONENT_BITS == 0
}

/// Channels per group from a total.
fn per_group(name: &str, total: i64, groups: i64) -> Parsed<i64> {
    if groups < 1 || total % groups != 0 {
        return Err(format!(
            "{name} is {total}, which {groups} groups do not divide"
        ));
    }
    Ok(total / groups)
}
