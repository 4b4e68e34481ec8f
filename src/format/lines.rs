//! Reads text of any known notation, deciding line by line, so that logs can come as they are.

use super::benchdnn::Action;
use super::import::{Importer, Place};
use super::native::{self, Nesting};
use super::{commands, cudnn, miopen_test, poplibs};
use crate::base::error::{Error, Result, reject};
use crate::base::text::{self, MAX_DOCUMENT_BYTES, MAX_LINE_BYTES};
use regex::Regex;
use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// oneDNN's own files nest four deep and include a few hundred others.
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDES: usize = 10_000;

/// Text that continues on the next line.
#[derive(Default)]
enum Pending {
    #[default]
    Nothing,
    Json(String, Nesting),
    Command(String),
    Token(String),
}

/// A line without the marks of a Markdown quote, a list or a shell prompt.
fn unquoted(line: &str) -> &str {
    let line = line.trim_start_matches(['>', ' ']);
    let marks = ["$ ", "- ", "* "];
    marks
        .iter()
        .find_map(|mark| line.strip_prefix(mark))
        .unwrap_or(line)
}

/// What stands between backticks, where a line of prose has commands in it.
fn code_spans(line: &str) -> Vec<&str> {
    if line.matches('`').count() < 2 || line.starts_with(['{', '[']) {
        return Vec::new();
    }
    let parts = line.split('`').filter(|part| !part.is_empty());
    let skipped = usize::from(!line.starts_with('`'));
    let spans = parts.skip(skipped).step_by(2);
    spans.filter(|span| is_worth_reading(span)).collect()
}

fn is_worth_reading(line: &str) -> bool {
    // A flag, a word of benchdnn's, or the start of a command that goes on in the next line.
    static PROMISING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"conv_layer|--|[ik][cdhw]-?[0-9]|oc[0-9]").expect("valid pattern")
    });
    PROMISING.is_match(line) || commands::is_recognised(line)
}

fn opens_json(line: &str) -> bool {
    let opens_list = |rest: &str| rest.is_empty() || rest.trim_start().starts_with('{');
    line.starts_with('{') || line.strip_prefix('[').is_some_and(opens_list)
}

/// A comment or a Markdown fence, which may come before a case that spans lines.
fn is_preamble(line: &str) -> bool {
    ["#", "//", "```"].iter().any(|mark| line.starts_with(mark))
}

/// What the first line of substance showed the file to be.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Json,
    /// In a log, an unclosed bracket must not swallow the lines that follow.
    Log,
}

fn starts_command(line: &str) -> bool {
    line.contains("MIOpenDriver") || line.contains("conv_layer") || miopen_test::is_command(line)
}

impl Importer<'_> {
    pub fn read_text(&mut self, path: &Path, reader: &mut dyn BufRead) -> Result<()> {
        let mut bytes = Vec::new();
        let mut pending = Pending::Nothing;
        let mut content = None;
        let mut place = Place { path, line: 0 };
        let mut cudnn_call = None;
        for number in 1.. {
            let has_line = text::read_line(reader, &mut bytes)
                .map_err(|cause| Error::reading(path, format!("line {number}: {cause}")))?;
            if !has_line {
                break;
            }
            let decoded = String::from_utf8_lossy(&bytes);
            let line = text::strip_colour(&decoded);
            let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            if matches!(pending, Pending::Nothing | Pending::Token(_)) {
                place.line = number;
            }
            let line = if matches!(pending, Pending::Nothing) {
                unquoted(line)
            } else {
                line.trim_start_matches("> ")
            };
            if self.cudnn_line(line, &mut cudnn_call, &place)? {
                continue;
            }
            let spans = code_spans(line);
            if !spans.is_empty() && matches!(pending, Pending::Nothing) {
                for span in spans {
                    pending = self.line(unquoted(span), pending, Content::Log, &place)?;
                }
                continue;
            }
            let is_filler = line.is_empty() || (content.is_none() && is_preamble(line));
            if !is_filler || matches!(pending, Pending::Json(..)) {
                let seen = if opens_json(line) {
                    Content::Json
                } else {
                    Content::Log
                };
                pending = self.line(line, pending, *content.get_or_insert(seen), &place)?;
            }
        }
        self.finish_cudnn(cudnn_call, &place)?;
        match pending {
            Pending::Nothing => Ok(()),
            Pending::Json(document, _) => self.json(&document, true, &place),
            Pending::Command(command) => self.command(&command, &place).map(drop),
            Pending::Token(token) => self.token(&token, &place),
        }
    }

    fn line(
        &mut self,
        line: &str,
        pending: Pending,
        content: Content,
        place: &Place,
    ) -> Result<Pending> {
        match pending {
            Pending::Nothing => self.fresh_line(line, content, place),
            Pending::Json(document, nesting) => {
                self.json_line(document + "\n" + line, line, nesting, place)
            }
            Pending::Token(start) => self.batch_line(line, start, place),
            Pending::Command(start) => self.command_line(&format!("{start} {line}"), place),
        }
    }

    /// A line that continues no earlier one.
    fn fresh_line(&mut self, line: &str, content: Content, place: &Place) -> Result<Pending> {
        if opens_json(line) && !line.contains("_verbose,") && !line.contains("MIOpenDriver") {
            if content == Content::Json {
                return self.json_line(line.into(), line, Nesting::default(), place);
            }
            self.json(line, false, place)?;
            Ok(Pending::Nothing)
        } else if line.starts_with('#') || !is_worth_reading(line) {
            Ok(Pending::Nothing)
        } else if starts_command(line) {
            self.command_line(line, place)
        } else {
            self.whole_line(line, place)
        }
    }

    /// A shell command so far. It goes on after a backslash, or while its quoted JSON is open.
    fn command_line(&mut self, text: &str, place: &Place) -> Result<Pending> {
        match text.strip_suffix('\\') {
            Some(start) if start.len() < MAX_LINE_BYTES => Ok(Pending::Command(start.to_owned())),
            None if text.len() < MAX_LINE_BYTES && poplibs::has_open_json(text) => {
                Ok(Pending::Command(text.to_owned()))
            }
            _ => self.whole_line(text, place),
        }
    }

    /// What no other tool claims is read as benchdnn's.
    fn whole_line(&mut self, text: &str, place: &Place) -> Result<Pending> {
        if self.command(text, place)? {
            return Ok(Pending::Nothing);
        }
        self.batch_line(text, String::new(), place)
    }

    fn json_line(
        &mut self,
        document: String,
        line: &str,
        mut nesting: Nesting,
        place: &Place,
    ) -> Result<Pending> {
        if document.len() as u64 > MAX_DOCUMENT_BYTES {
            return Err(Error::reading(
                place.path,
                format!(
                    "the JSON at line {} is over the limit of 8 MiB; put one case on each line",
                    place.line
                ),
            ));
        }
        if !nesting.feed(line) {
            return Ok(Pending::Json(document, nesting));
        }
        let is_jsonl = place.path.extension().is_some_and(|end| end == "jsonl");
        let must_be_case = is_jsonl && self.counts.read > 0;
        self.json(&document, must_be_case, place)?;
        Ok(Pending::Nothing)
    }

    fn json(&mut self, document: &str, must_be_case: bool, place: &Place) -> Result<()> {
        if !must_be_case && !native::looks_like_case(document) {
            return Ok(());
        }
        match native::read(document) {
            Ok(entries) => entries.into_iter().try_for_each(|entry| self.emit(entry)),
            Err(cause) => self.deliver(Err(cause), None, place),
        }
    }

    /// Returns whether the line was a verbose line or a command of a tool other than benchdnn.
    fn command(&mut self, line: &str, place: &Place) -> Result<bool> {
        if let Some(cases) = commands::read(line, &mut self.counts.notes) {
            self.deliver(cases, None, place)?;
        }
        Ok(commands::is_recognised(line))
    }

    /// `joined` is the start of a word that an earlier line broke off with a backslash.
    fn batch_line(&mut self, line: &str, mut joined: String, place: &Place) -> Result<Pending> {
        let words: Vec<&str> = line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'))
            .collect();
        let names_benchdnn = words.iter().any(|word| {
            word.ends_with("benchdnn") || word.ends_with("benchdnn.exe") || *word == "__REPRO:"
        });
        if names_benchdnn {
            self.options = self.options.anew();
        }
        let is_ours = |word: &&str| {
            word.starts_with("--") || super::benchdnn::descriptor::is_descriptor(word)
        };
        // Amid other output, flags belong to some other program.
        let reads_options =
            names_benchdnn || !joined.is_empty() || words.first().is_some_and(is_ours);
        for (index, word) in words.iter().enumerate() {
            if word.starts_with("--") && !reads_options {
                continue;
            }
            joined += word.strip_suffix('\\').unwrap_or(word);
            if joined.len() > MAX_LINE_BYTES {
                return Err(Error::reading(
                    place.path,
                    format!(
                        "line {}: the joined word is over the limit of 1 MiB",
                        place.line
                    ),
                ));
            }
            // In a batch file a lone backslash joins its neighbours. In a shell command it does not.
            let is_before_backslash = words.get(index + 1) == Some(&"\\");
            let is_batch_descriptor = !names_benchdnn && !joined.starts_with("--");
            let can_be_joined = joined.ends_with([',', '=']) || is_batch_descriptor;
            let goes_on = word.ends_with('\\') || (is_before_backslash && can_be_joined);
            if !goes_on {
                self.token(&std::mem::take(&mut joined), place)?;
            }
        }
        Ok(if joined.is_empty() {
            Pending::Nothing
        } else {
            Pending::Token(joined)
        })
    }

    fn token(&mut self, token: &str, place: &Place) -> Result<()> {
        match self
            .options
            .token(token.trim_matches('\''), &mut self.counts.notes)
        {
            Ok(Action::Nothing) => Ok(()),
            Ok(Action::Include(name)) => self.include(&name, place),
            Ok(Action::Cases(cases, name)) => self.deliver(Ok(cases), name, place),
            Err(cause) => self.deliver(Err(cause), None, place),
        }
    }

    fn include(&mut self, name: &str, place: &Place) -> Result<()> {
        let beside = place.path.parent().unwrap_or(Path::new("")).join(name);
        let candidates: [PathBuf; 2] = [beside, name.into()];
        let Some(path) = candidates.into_iter().find(|path| path.is_file()) else {
            let cause = format!("cannot find the batch file {:?}", text::excerpt(name, 200));
            return self.deliver(Err(cause), None, place);
        };
        let identity = path
            .canonicalize()
            .map_err(|cause| Error::reading(&path, cause))?;
        self.includes += 1;
        let location = format!("{}:{}", place.path.display(), place.line);
        if self.open_files.contains(&identity) {
            reject!("{location}: {name} includes itself, in a cycle");
        }
        if self.open_files.len() >= MAX_INCLUDE_DEPTH {
            reject!("{location}: batch files nest deeper than the limit of {MAX_INCLUDE_DEPTH}");
        }
        if self.includes > MAX_INCLUDES {
            reject!("{location}: batch files include more than the limit of {MAX_INCLUDES} others");
        }
        self.open_files.push(identity);
        self.guess_driver(&path);
        self.read_text(&path, &mut text::open(&path)?)?;
        self.open_files.pop();
        Ok(())
    }

    /// Returns whether the line is part of a cuDNN call, which spans many.
    fn cudnn_line(
        &mut self,
        line: &str,
        open: &mut Option<cudnn::Call>,
        place: &Place,
    ) -> Result<bool> {
        let next = cudnn::Call::open(line, &mut self.counts.notes);
        if next.is_none() && open.as_mut().is_some_and(|call| call.feed(line)) {
            return Ok(true);
        }
        self.finish_cudnn(std::mem::replace(open, next), place)?;
        Ok(open.is_some())
    }

    fn finish_cudnn(&mut self, call: Option<cudnn::Call>, place: &Place) -> Result<()> {
        let Some(call) = call else {
            return Ok(());
        };
        let case = call.finish(&mut self.counts.notes);
        self.deliver(case.map(|case| vec![case]), None, place)
    }
}
