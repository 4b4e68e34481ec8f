//! The one place that reads users' text files, whatever their encoding and line ends.

use super::error::{Error, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::Regex;
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

/// A `CMD=` line of a thousand convolutions is about half of this.
pub const MAX_LINE_BYTES: usize = 1 << 20;
/// For files that are read whole. Parsed as JSON, this many bytes still fit well within 1 GB.
pub const MAX_DOCUMENT_BYTES: u64 = 8 << 20;

/// Opens a file, or standard input for `-`, as UTF-8. A byte-order mark selects UTF-16.
pub fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(decode(io::stdin()));
    }
    File::open(path)
        .map(decode)
        .map_err(|cause| Error::reading(path, cause))
}

pub fn decode<'a>(bytes: impl Read + 'a) -> Box<dyn BufRead + 'a> {
    let text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    Box::new(BufReader::with_capacity(1 << 16, text))
}

pub fn read_document(path: &Path) -> Result<String> {
    let mut limited = open(path)?.take(MAX_DOCUMENT_BYTES + 1);
    let document = io::read_to_string(&mut limited);
    if limited.limit() == 0 {
        let cause = format!("it is over the limit of {} MiB", MAX_DOCUMENT_BYTES >> 20);
        return Err(Error::reading(path, cause));
    }
    document.map_err(|cause| Error::reading(path, cause))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_json(&read_document(path)?).map_err(|cause| Error::reading(path, cause))
}

fn parse_json<T: DeserializeOwned>(document: &str) -> std::result::Result<T, String> {
    serde_json::from_str(document).map_err(|cause| {
        let problem = excerpt(&cause.to_string(), 400);
        match document.lines().nth(cause.line().saturating_sub(1)) {
            // Such as a comment or a Markdown fence, of which the parser says only "expected value".
            Some(line) if cause.is_syntax() => {
                format!("it is not JSON: {problem}: {}", excerpt(line.trim(), 60))
            }
            _ => problem,
        }
    })
}

/// Looks at the `version` key first, so that a later format is named as such and not misread.
pub fn parse_versioned<T: DeserializeOwned>(
    document: &str,
    newest: u32,
) -> std::result::Result<T, String> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let versioned: Versioned = parse_json(document)?;
    super::error::check_version(versioned.version, newest)?;
    parse_json(document)
}

/// Reads the next line into `line`, without its LF, CRLF or CR. False at the end of the input.
pub fn read_line(reader: &mut dyn BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    loop {
        let available = reader.fill_buf()?;
        if available.is_empty() {
            return Ok(!line.is_empty());
        }
        let end = memchr::memchr2(b'\n', b'\r', available);
        line.extend_from_slice(&available[..end.unwrap_or(available.len())]);
        if line.len() > MAX_LINE_BYTES {
            return Err(io::Error::other(format!(
                "the line is over the limit of {} MiB",
                MAX_LINE_BYTES >> 20
            )));
        }
        let ends_in_return = end.is_some_and(|end| available[end] == b'\r');
        let used = end.map_or(available.len(), |end| end + 1);
        reader.consume(used);
        if ends_in_return && reader.fill_buf()?.first() == Some(&b'\n') {
            reader.consume(1);
        }
        if end.is_some() {
            return Ok(true);
        }
    }
}

pub fn strip_colour(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]").expect("valid pattern"));
    if text.contains('\x1b') {
        ESCAPE.replace_all(text, "")
    } else {
        Cow::Borrowed(text)
    }
}

/// Text from a target with nothing left that a terminal would act on or that XML forbids.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{fffe}' | '\u{ffff}')
    };
    strip_colour(text)
        .chars()
        .filter(|&c| c != '\r')
        .map(|c| if is_unsafe(c) { '\u{fffd}' } else { c })
        .collect()
}

/// At most `limit` characters of printable text, for a message. It has no secrets.
pub fn excerpt(text: &str, limit: usize) -> String {
    let text = &super::secrets::mask(text);
    match text.char_indices().nth(limit) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// The last few lines, to add to a message.
pub fn last_lines(log: &str, count: usize) -> String {
    let mut lines: Vec<String> = log
        .lines()
        .rev()
        .filter(|line| !line.trim().is_empty())
        .take(count)
        .map(|line| excerpt(line.trim_end(), 300))
        .collect();
    lines.reverse();
    lines.join("\n")
}

/// "a", "a and b", "a, b and c".
pub fn list<S: AsRef<str>>(items: &[S]) -> String {
    let items: Vec<&str> = items.iter().map(AsRef::as_ref).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// "1 case", "2 cases".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// "90%", "99.5%".
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(bytes: &[u8]) -> io::Result<Vec<String>> {
        let (mut reader, mut line, mut lines) = (decode(bytes), Vec::new(), Vec::new());
        while read_line(&mut reader, &mut line)? {
            lines.push(String::from_utf8_lossy(&line).into_owned());
        }
        Ok(lines)
    }

    #[test]
    fn every_encoding_and_line_end_gives_the_same_lines() {
        let utf16: Vec<u8> = "\u{feff}é\r\n\r\nb\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in ["é\n\nb".as_bytes(), "\u{feff}é\r\rb\r".as_bytes(), &utf16] {
            assert_eq!(lines(bytes).unwrap(), ["é", "", "b"]);
        }
    }

    #[test]
    fn a_line_that_is_not_json_is_quoted() {
        assert_eq!(
            parse_json::<[u8; 1]>("[\n  // one\n  1]").unwrap_err(),
            "it is not JSON: expected value at line 2 column 3: // one"
        );
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = read_line(&mut decode(io::repeat(b'a')), &mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("1 MiB"));
    }
}
