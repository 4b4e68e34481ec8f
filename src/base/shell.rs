//! Quoting for commands that a user will paste into a shell.

use super::secrets;

/// The word in single quotes, whatever it holds. A secret in it comes from the shell's variable.
pub fn quote_always(word: &str) -> String {
    let escaped = word.replace('\'', r"'\''");
    let from_variable = |name: &str| format!(r#"'"${{{name}:?}}"'"#);
    format!("'{}'", secrets::replace(&escaped, from_variable))
}

pub fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=:,./@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        quote_always(word)
    }
}

pub fn join<S: AsRef<str>>(words: &[S]) -> String {
    words
        .iter()
        .map(|word| quote(word.as_ref()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// A script that runs a simple command in the shell's place, so that we watch the program and not the shell.
pub fn in_place(command: &str) -> String {
    let has_syntax = command.contains([';', '&', '|', '(', '{', '\n']);
    let first_word = shlex::Shlex::new(command).next();
    let names_program = first_word.is_some_and(|word| word.contains('/') && !word.contains('='));
    if names_program && !has_syntax {
        format!("exec {command}")
    } else {
        command.into()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shell_reads_back_what_was_quoted() {
        let words = [
            "plain",
            "",
            "it's",
            "$(false) `x`",
            "{1,2}",
            "a\nb",
            "*",
            "#",
        ];
        let script = format!("printf '%s|' {}", super::join(&words));
        let printed = duct::cmd!("bash", "-c", script).read().unwrap();
        assert_eq!(printed, words.join("|") + "|");
    }
}
