//! The notations that fit on one line, apart from benchdnn's, whose options carry over between lines.

use super::{Notes, Parsed, miopen, miopen_test, poplibs, verbose};
use crate::case::Case;

struct Command {
    recognises: fn(&str) -> bool,
    /// `None` for a line that is about something other than a convolution.
    read: fn(&str, &mut Notes) -> Option<Parsed<Vec<Case>>>,
}

/// The first that recognises a line reads it.
const COMMANDS: &[Command] = &[
    Command {
        recognises: |line| line.contains("_verbose,"),
        read: |line, notes| Some(verbose::read(line, notes)?.map(|case| vec![case])),
    },
    Command {
        recognises: |line| line.contains("MIOpenDriver"),
        read: |line, _| miopen::read(line),
    },
    Command {
        recognises: miopen_test::is_command,
        read: |line, notes| Some(miopen_test::read(line, notes)),
    },
    // PopLibs' script repeats a failed command in this line, with other quoting.
    Command {
        recognises: |line| line.contains("TestFailure:"),
        read: |_, _| None,
    },
    Command {
        recognises: is_poplibs,
        read: |line, notes| Some(poplibs::read_command(line, notes)),
    },
];

fn is_poplibs(line: &str) -> bool {
    line.contains("--input-channels")
        || (line.contains("--conv") && line.contains("inputFieldShape"))
        || (line.contains("conv_layer") && line.contains("--field"))
}

pub fn is_recognised(line: &str) -> bool {
    COMMANDS.iter().any(|command| (command.recognises)(line))
}

/// `None` if the line is no command, or has no convolution.
pub fn read(line: &str, notes: &mut Notes) -> Option<Parsed<Vec<Case>>> {
    let command = COMMANDS.iter().find(|command| (command.recognises)(line))?;
    (command.read)(line, notes)
}
