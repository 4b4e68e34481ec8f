//! Which words of a line are meant for benchdnn.

use super::descriptor::{is_descriptor, is_piece};
use crate::format::flags::is_shell_syntax;
use regex::Regex;
use std::sync::LazyLock;

pub fn is_program(word: &str) -> bool {
    word.ends_with("benchdnn") || word.ends_with("benchdnn.exe") || word == "__REPRO:"
}

pub fn is_option(word: &str) -> bool {
    let name = word.strip_prefix("--");
    name.is_some_and(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()))
}

pub fn is_argument(word: &str) -> bool {
    is_option(word) || is_descriptor(word)
}

/// Where the arguments begin. Amid other output, a flag may be another program's.
fn start_of(words: &[&str]) -> Option<usize> {
    static ITS_OWN: LazyLock<Regex> = LazyLock::new(|| {
        let valued = "dir=[FB]WD|(?:dt|cfg)=[bfsu]|[sdw]tag=|mb=[0-9]";
        Regex::new(&format!(
            "^--?(?:{valued})|^--(?:attr-|(?:reset|conv|deconv)$)"
        ))
        .expect("valid pattern")
    });
    let program = words.iter().position(|word| is_program(word));
    let is_start = |&index: &usize| {
        let word = words[index];
        // One short piece, such as `id1`, may be anything.
        let pieces = words[index..]
            .iter()
            .take(3)
            .take_while(|word| is_piece(word));
        let letters = pieces
            .flat_map(|word| word.matches(char::is_alphabetic))
            .count();
        is_option(word) && (index == 0 || program.is_some_and(|program| program < index))
            || ITS_OWN.is_match(word)
            || is_descriptor(word)
            || letters > 4
            || letters == 4 && words.len() == 1
    };
    let start = (0..words.len()).find(is_start)?;
    // What stands just before may be the start of a descriptor, or a misspelt option.
    let is_stray = |word: &&&str| is_piece(word) || word.starts_with('-') && word.contains('=');
    let is_comment = words[..start].iter().any(|word| word.starts_with('#'));
    (!is_comment).then(|| start - words[..start].iter().rev().take_while(is_stray).count())
}

pub fn arguments_in(line: &str) -> Vec<&str> {
    let words = line.split_whitespace().filter(|word| *word != "\\");
    let unquoted = words.map(|word| word.trim_matches('\'').trim_start_matches('"'));
    let words: Vec<&str> = unquoted.collect();
    let arguments = words[start_of(&words).unwrap_or(words.len())..]
        .iter()
        .copied();
    let mut words: Vec<&str> = arguments
        .take_while(|word| !is_shell_syntax(word))
        .collect();
    // What follows the last problem is prose or a time, unless it looks like more of the command.
    let is_meant = |word: &&str| is_argument(word) || is_piece(word) || word.contains('=');
    if words.iter().any(|word| is_descriptor(word)) {
        words.truncate(words.iter().rposition(is_meant).map_or(0, |last| last + 1));
    }
    words
}
