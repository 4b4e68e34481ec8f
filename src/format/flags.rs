//! A command's flags. A reader takes those that it knows, so what is left is unknown.

use super::{Parsed, whole_number};
use crate::base::text::excerpt;

/// Names and values. A long flag's name has no dashes, and a short one's has its own.
#[derive(Default, Clone)]
pub struct Flags(pub(super) Vec<(String, String)>);

pub fn is_flag(word: &str) -> bool {
    let rest = word.strip_prefix('-');
    rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
}

pub fn is_numbers(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_digit() || "-, ".contains(c))
}

/// Whether the word ends a command's arguments.
pub fn is_shell_syntax(word: &str) -> bool {
    word.starts_with(['>', '|', ';', '&', '#']) || word.starts_with("2>")
}

/// The words of a command in which no value has a space.
pub fn plain_words(command: &str) -> Vec<&str> {
    let words = command.split_whitespace();
    let unquoted = words.map(|word| word.trim_matches(['\'', '"']));
    let mut words: Vec<_> = unquoted.take_while(|word| !is_shell_syntax(word)).collect();
    words.retain(|word| !word.is_empty());
    if let Some(last) = words.last_mut() {
        *last = last.trim_end_matches(';');
    }
    words
}

pub fn spelled(name: &str) -> String {
    let dashes = if name.starts_with('-') { "" } else { "--" };
    format!("{dashes}{}", excerpt(name, 40))
}

pub fn boolean(name: &str, text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "" | "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(format!(
            "{name} is {:?}; use true or false",
            excerpt(text, 40)
        )),
    }
}

impl Flags {
    /// Takes `--name=value`, `--name value`, `--name 1 2 3` and a bare `--name`.
    pub fn parse(words: &[impl AsRef<str>]) -> Parsed<Self> {
        let mut flags: Vec<(String, String)> = Vec::new();
        for word in words.iter().map(AsRef::as_ref) {
            match flags.last_mut() {
                _ if is_flag(word) => {
                    let flag = word.strip_prefix("--").unwrap_or(word);
                    let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
                    flags.push((name.into(), value.into()));
                }
                Some((_, value)) if value.is_empty() => *value = word.into(),
                Some((_, value)) if is_numbers(word) => *value += &format!(" {word}"),
                _ => return Err(format!("expected a flag, found {:?}", excerpt(word, 40))),
            }
        }
        Ok(Self(flags))
    }

    /// The values under any of these names, which have spaces between them.
    pub fn take_all(&mut self, names: &str) -> Vec<String> {
        let is_named = |(flag, _): &mut (String, _)| names.split(' ').any(|name| name == flag);
        let taken = self.0.extract_if(.., is_named);
        taken.map(|(_, value)| value).collect()
    }

    pub fn take(&mut self, name: &str) -> Parsed<Option<String>> {
        let mut values = self.take_all(name);
        if values.len() > 1 {
            return Err(format!("{} cannot be given more than once", spelled(name)));
        }
        Ok(values.pop())
    }

    pub fn take_with<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str, &str) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        let text = self.take(name)?;
        text.map(|text| parse(&spelled(name), &text)).transpose()
    }

    pub fn take_bool(&mut self, name: &str) -> Parsed<Option<bool>> {
        self.take_with(name, boolean)
    }

    pub fn take_number(&mut self, name: &str) -> Parsed<Option<i64>> {
        self.take_with(name, whole_number)
    }

    pub fn peek(&self, name: &str) -> Option<&str> {
        let found = self.0.iter().find(|(flag, _)| flag == name);
        found.map(|(_, value)| value.as_str())
    }

    pub fn first_left(&self) -> Option<&str> {
        self.0.first().map(|(name, _)| name.as_str())
    }

    /// An unknown flag may be a misspelling of one that changes the case.
    pub(super) fn finish(mut self, without_effect: &str) -> Parsed<()> {
        self.take_all(without_effect);
        let unknown = self.first_left().map(spelled);
        unknown.map_or(Ok(()), |flag| Err(format!("unknown flag {flag}")))
    }
}
