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
        recognises: verbose::is_line,
        read: |line, notes| Some(verbose::read(line, notes)?.map(|case| vec![case])),
    },
    Command {
        recognises: miopen::is_command,
        read: miopen::read,
    },
    Command {
        recognises: miopen_test::is_command,
        read: |line, notes| Some(miopen_test::read(line, notes)),
    },
    Command {
        recognises: poplibs::is_command,
        read: poplibs::read_command,
    },
];

pub fn is_recognised(line: &str) -> bool {
    COMMANDS.iter().any(|command| (command.recognises)(line))
}

/// Whether the line begins with a program, or with what a log puts before one.
pub fn names_program(line: &str) -> bool {
    let marks = ["conv_layer", "CMD=", "TestFailure:", "benchdnn"];
    marks.iter().any(|mark| line.contains(mark))
        || verbose::is_line(line)
        || miopen::is_command(line)
        || miopen_test::is_command(line)
}

/// Whether the line is such a command, or the start of one.
pub fn is_shell_command(line: &str) -> bool {
    let is_start =
        line.contains("conv_layer") || line.contains("CMD=") && !line.contains("benchdnn");
    (is_start || is_recognised(line)) && !verbose::is_line(line)
}

/// `None` if the line is no command, or has no convolution.
pub fn read(line: &str, notes: &mut Notes) -> Option<Parsed<Vec<Case>>> {
    let command = COMMANDS.iter().find(|command| (command.recognises)(line))?;
    (command.read)(line, notes)
}
