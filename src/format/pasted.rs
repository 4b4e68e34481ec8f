//! Undoes what terminals, mail and word processors do to a command.

use super::benchdnn::{self, descriptor};
use super::flags::{is_flag, is_numbers, is_shell_syntax, plain_words};
use super::{Notes, commands, poplibs, verbose};
use regex::{Captures, Regex};
use std::borrow::Cow;
use std::sync::LazyLock;

/// After a long flag, any other word in lower case is taken for the rest of its name.
const WORDS_OF_FLAGS: &str =
    "conv trans same valid default half float quarter true false all fwd bwd wu";

/// With the dashes, quotes and spaces that were typed.
pub fn as_typed(line: &str) -> Cow<'_, str> {
    // A dash and the two characters after it, which tell a long flag from a short one.
    static DASH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(^|[\s'\x22`])-?[‐-―−][-‐-―−]?([A-Za-z][A-Za-z]?)").expect("valid pattern")
    });
    if line.is_ascii() {
        return line.into();
    }
    let plain = |c: char| match c {
        '‐'..='―' | '−' => Some('-'),
        '“'..='‟' => Some('"'),
        '‘'..='‛' => Some('\''),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => None,
        _ if c.is_whitespace() => Some(' '),
        _ => Some(c),
    };
    let flag =
        |found: &Captures| format!("{}{}{}", &found[1], "-".repeat(found[2].len()), &found[2]);
    DASH.replace_all(line, flag)
        .chars()
        .filter_map(plain)
        .collect()
}

/// A line without the marks of a Markdown quote, a list or a shell prompt.
pub fn unquoted(line: &str) -> &str {
    let line = line.trim_start_matches(['>', ' ', '\t']);
    let marks = ["$ ", "- ", "* ", "• "];
    let unmarked = marks.iter().find_map(|mark| line.strip_prefix(mark));
    unmarked.unwrap_or(line).trim_start()
}

/// A comment or a Markdown fence, which may come before a case that spans lines.
pub fn is_preamble(line: &str) -> bool {
    ["#", "//", "```"].iter().any(|mark| line.starts_with(mark))
}

/// What stands between backticks, where a line of prose has commands in it.
pub fn code_spans(line: &str) -> impl Iterator<Item = &str> {
    let has_spans = line.matches('`').count() >= 2 && !line.starts_with(['{', '[']);
    let parts = line
        .split('`')
        .filter(move |part| has_spans && !part.is_empty());
    parts.skip(usize::from(!line.starts_with('`'))).step_by(2)
}

/// The two as one line, if `next` goes on with what `held` began. Both have their outer spaces.
pub fn joined(held: &str, next: &str) -> Option<String> {
    let (start, rest) = (held.trim_end(), next.trim_start());
    let ends_in_comment = start.contains(" #") && !commands::is_recognised(start);
    if ends_in_comment || is_preamble(rest) && !start.ends_with('-') {
        return None;
    }
    let continued = start.strip_suffix('\\');
    let is_spaced = match continued {
        Some(start) => start.ends_with(char::is_whitespace),
        None => start != held || rest != next,
    };
    let start = continued.map_or(start, str::trim_end);
    let (last, first) = (start.rsplit(' ').next()?, rest.split_whitespace().next()?);
    let [last_bare, first_bare] = [last, first].map(|word| word.trim_start_matches(['\'', '"']));
    let is_flag_begun = last_bare.chars().all(|c| c == '-');
    let is_short_flag = |word: &str| is_flag(word) && word.len() == 2;
    let starts_flag = !is_flag_begun && (first_bare.starts_with("--") || is_short_flag(first_bare));
    let is_within_word = if commands::is_shell_command(start) {
        if continued.is_none() && !continues_command(start, rest) {
            return None;
        }
        let is_value = !first.starts_with(|c: char| c.is_ascii_lowercase() || "-_=".contains(c))
            || WORDS_OF_FLAGS.split(' ').any(|word| word == first);
        let awaits_value = !is_flag_begun
            && is_flag(last_bare)
            && !last.contains('=')
            && (is_short_flag(last) || is_value);
        let ends_name = last.ends_with("Driver") || last.ends_with(".exe") || last.ends_with(']');
        // MIOpen's tests take lists, and a list with a number split in two is refused.
        let is_in_list = start.contains("test_") && is_numbers(last) && is_numbers(first);
        !(is_spaced || starts_flag || awaits_value || ends_name || is_in_list)
    } else if commands::is_recognised(start) {
        if commands::is_recognised(rest) || !verbose::goes_on(start, rest.trim_end()) {
            return None;
        }
        !is_spaced && (start.ends_with([',', '_']) || !verbose::starts_entry(first))
    } else if continued.is_some() {
        let breaks_word =
            !is_spaced || last.ends_with([',', '=']) || descriptor::is_split(last, first);
        breaks_word && !starts_flag
    } else {
        // benchdnn's options carry over between lines, so only a broken word needs mending.
        let breaks_word =
            descriptor::is_split(last, first) || breaks_option(start, last, rest, first);
        (breaks_word && !is_spaced && !starts_flag).then_some(true)?
    };
    Some([start, rest].join(if is_within_word { "" } else { " " }))
}

/// Whether a line is more of a command's arguments, and no output, prose or further command.
fn continues_command(start: &str, rest: &str) -> bool {
    let words = plain_words(rest);
    let has_ended = start
        .split(' ')
        .skip_while(|word| !is_flag(word))
        .any(is_shell_syntax);
    // A log's prefix or the program's name may be all that the first line has.
    let is_only_prefix = !start.contains(" -") && !start.contains(" '-");
    if is_only_prefix {
        let is_new_entry = rest.contains("Command [") || rest.contains("CMD=");
        return !is_new_entry && (words.len() == 1 || words.iter().any(|word| is_flag(word)));
    }
    if commands::names_program(rest) {
        return false;
    }
    if poplibs::is_open(start) {
        return true;
    }
    // The first word may be the end of a flag, and JSON has words of its own.
    let pairs = words.windows(2).take_while(|pair| !pair[0].contains('{'));
    let mut pairs = pairs.skip(usize::from(start.rsplit(' ').next().is_some_and(is_flag)));
    let is_argument = |pair: &[&str]| is_flag(pair[0]) || is_flag(pair[1]) || is_numbers(pair[1]);
    let is_unreadable = || matches!(commands::read(start, &mut Notes::default()), Some(Err(_)));
    let is_rule = |word: &str| word.len() > 2 && word.chars().all(|c| c == '-');
    match words[..] {
        _ if has_ended || words.iter().any(|word| is_rule(word)) => false,
        [word, ..] if is_flag(word) && word.contains(char::is_alphabetic) => true,
        [word] => is_flag(word) || is_numbers(word) || is_unreadable(),
        _ if words.iter().any(|word| is_flag(word)) => pairs.all(is_argument),
        _ => !words.is_empty() && pairs.all(is_argument) && is_unreadable(),
    }
}

/// Whether `first` is the rest of `last`, an option of benchdnn's.
fn breaks_option(start: &str, last: &str, rest: &str, first: &str) -> bool {
    // Lines that begin alike, such as with a time, are separate entries of a log.
    let form = |line: &str| {
        line.split(' ')
            .next()
            .map(|word| word.replace(|c: char| c.is_ascii_digit(), ""))
    };
    let begins_anew = form(start) == form(rest)
        || descriptor::is_descriptor(first)
        || commands::names_program(rest)
        || commands::is_recognised(rest);
    let has_more = rest.split_whitespace().skip(1).any(benchdnn::is_argument);
    let is_tail = first.starts_with([',', '+', ':', '_', '.']) || is_numbers(rest.trim_end());
    last.starts_with('-')
        && (benchdnn::arguments_in(start).last() == Some(&last) || start.contains("benchdnn"))
        && !begins_anew
        && (has_more || is_tail || !benchdnn::is_whole_option(last))
}
