//! Keeps secrets out of everything that is stored or shown.
//!
//! A secret stands in text as `{secret:NAME}`. Its value is held here, and is put back only to start a target.

pub mod recognise;

use super::error::{Error, Result};
use regex::{Captures, Regex};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::{LazyLock, PoisonError, RwLock};

/// The group is the name, which suits a shell's variable.
pub const PLACEHOLDER_PATTERN: &str = r"\{secret:([A-Za-z_][A-Za-z0-9_]*)\}";
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(PLACEHOLDER_PATTERN).expect("valid pattern"));
/// A shorter piece of a secret would be found in ordinary output too.
const SHORTEST_PIECE: usize = 8;

/// One process has one target, so one set of secrets.
static VAULT: LazyLock<RwLock<Vault>> =
    LazyLock::new(|| Vault::inheriting(std::env::vars_os()).into());

#[derive(Default)]
struct Vault {
    /// By name: what the target is to get.
    values: BTreeMap<String, String>,
    /// Each way in which a secret may show in a target's output, with its name.
    spellings: BTreeMap<String, String>,
}

/// A word or a number. No one asked for an inherited variable to be hidden, and rules may need these.
fn could_be_ordinary(value: &str) -> bool {
    let is_all = |class: fn(&u8) -> bool| value.as_bytes().iter().all(class);
    let is_plain = is_all(u8::is_ascii_digit) || is_all(u8::is_ascii_alphabetic);
    value.len() < if is_plain { 12 } else { 6 }
}

impl Vault {
    /// A target inherits these, and may print them.
    fn inheriting(variables: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let mut vault = Self::default();
        for (name, value) in variables {
            if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
                && recognise::is_secret(name, value)
            {
                vault.watch_for(&recognise::as_variable(name), value);
            }
        }
        vault
            .spellings
            .retain(|secret, _| !could_be_ordinary(secret));
        vault
    }

    fn watch_for(&mut self, name: &str, value: &str) {
        let parts = recognise::within(value).into_iter();
        for secret in parts.map(|(_, place)| &value[place]).chain([value]) {
            let quoted = serde_json::json!(secret).to_string();
            for spelling in [secret, &quoted[1..quoted.len() - 1]] {
                self.spellings.insert(spelling.into(), name.into());
            }
        }
        self.spellings.remove("");
    }

    fn mask(&self, text: &str) -> String {
        let shapes = recognise::by_shape(text).map(|place| (place, "SECRET"));
        let mut found = Vec::new();
        for (secret, name) in &self.spellings {
            for (start, _) in text.match_indices(secret) {
                found.push((start..start + secret.len(), name.as_str()));
            }
            // The text may have been cut in the middle of it.
            for (head, tail) in secret.char_indices().map(|(at, _)| secret.split_at(at)) {
                if head.len() >= SHORTEST_PIECE && text.ends_with(head) {
                    found.push((text.len() - head.len()..text.len(), name));
                }
                if tail.len() >= SHORTEST_PIECE && text.starts_with(tail) {
                    found.push((0..tail.len(), name));
                }
            }
        }
        found.extend(shapes);
        found.sort_by_key(|(place, _)| (place.start, std::cmp::Reverse(place.end)));
        let (mut masked, mut done) = (String::new(), 0);
        for (place, name) in found {
            if place.start >= done {
                masked += &text[done..place.start];
                masked += &placeholder(name);
            }
            done = done.max(place.end);
        }
        masked + &text[done..]
    }
}

pub fn placeholder(name: &str) -> String {
    format!("{{secret:{name}}}")
}

pub fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let found = may_have_placeholder(text).then(|| PLACEHOLDER.captures_iter(text));
    found.into_iter().flatten().map(|it| it.extract::<1>().1[0])
}

/// Compiling the pattern would take a good part of a single run's time.
fn may_have_placeholder(text: &str) -> bool {
    text.contains("{secret:")
}

/// The text with what `replacement` makes of each placeholder's name.
pub fn replace(text: &str, replacement: impl Fn(&str) -> String) -> String {
    if !may_have_placeholder(text) {
        return text.into();
    }
    let replaced = PLACEHOLDER.replace_all(text, |found: &Captures| replacement(&found[1]));
    replaced.into_owned()
}

pub fn hold(name: &str, value: &str) {
    let mut vault = VAULT.write().unwrap_or_else(PoisonError::into_inner);
    vault.watch_for(name, value);
    vault.values.insert(name.into(), value.into());
}

pub fn held(name: &str) -> Option<String> {
    let vault = VAULT.read().unwrap_or_else(PoisonError::into_inner);
    vault.values.get(name).cloned()
}

/// The held value, or else that of the variable with this name.
pub fn value(name: &str) -> Result<String> {
    let value = held(name).or_else(|| std::env::var(name).ok());
    let value = value.ok_or_else(|| {
        Error::Environment(format!(
            "the target needs a secret that runs do not store; set {name} in the environment"
        ))
    })?;
    hold(name, &value);
    Ok(value)
}

/// Puts the values back.
pub fn reveal(text: &str) -> Result<String> {
    let mut values = BTreeMap::new();
    for name in names_in(text) {
        values.insert(name, value(name)?);
    }
    Ok(replace(text, |name| values[name].clone()))
}

/// For a target's output: puts a placeholder for each secret in it.
pub fn mask(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let vault = VAULT.read().unwrap_or_else(PoisonError::into_inner);
    vault.mask(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inherited_secret_is_masked_unless_it_is_a_plain_word_or_number() {
        let variables = [
            ("HF_TOKEN", "hunter2"),
            ("SECRET_BACKEND", "default"),
            ("FLAGS", "--token-limit 131072"),
        ];
        let variables = variables.map(|(name, value)| (name.into(), value.into()));
        assert_eq!(
            Vault::inheriting(variables.into_iter()).mask("hunter2 default 131072"),
            "{secret:HF_TOKEN} default 131072"
        );
    }

    #[test]
    fn a_secret_is_masked_whole_escaped_cut_or_in_part() {
        let mut vault = Vault::default();
        vault.watch_for("KEY", r#"café"0123456789"#);
        vault.watch_for("PROXY", "http://me:hunter2@proxy");
        for (text, masked) in [
            (r#"a café"0123456789 b"#, "a {secret:KEY} b"),
            (r#"{"k": "café\"0123456789"}"#, r#"{"k": "{secret:KEY}"}"#),
            (r#"cut at café"012"#, "cut at {secret:KEY}"),
            ("23456789 was cut", "{secret:KEY} was cut"),
            ("bad password hunter2", "bad password {secret:PROXY}"),
            ("sent Bearer abcd1234.", "sent Bearer {secret:SECRET}"),
            ("café 0123 is no secret", "café 0123 is no secret"),
        ] {
            assert_eq!(vault.mask(text), masked);
        }
    }
}
