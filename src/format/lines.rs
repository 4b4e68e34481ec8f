//! Reads text of any known notation, deciding line by line, so that logs can come as they are.

use super::benchdnn::{self, Action, descriptor};
use super::import::{Importer, Place};
use super::native::{self, Nesting};
use super::{commands, cudnn, pasted};
use crate::base::error::{Error, Result, reject};
use crate::base::text::{self, MAX_DOCUMENT_BYTES, MAX_LINE_BYTES};
use regex::Regex;
use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// oneDNN's own files nest four deep and include a few hundred others.
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDES: usize = 10_000;

/// Far more than the longest command takes.
const MAX_WRAPPED_LINES: u64 = 500;
/// In units of the longest line that is read. Past this, the input is taken to be endless.
const MAX_SKIPPED_LENGTH: usize = 256;

/// Text that may continue on the next line.
#[derive(Default)]
enum Pending {
    #[default]
    Nothing,
    Json(String, Nesting),
    Command(String),
}

fn is_worth_reading(line: &str) -> bool {
    // A flag, a word of benchdnn's, or the start of a command that goes on in the next line.
    static PROMISING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"conv_layer|CMD=|benchdnn|-[a-z-]+=|--|(?i-u:[ikosp][cdhw]-?|mb)[0-9]")
            .expect("valid pattern")
    });
    PROMISING.is_match(line) || commands::is_recognised(line)
}

fn opens_json(line: &str) -> bool {
    let opens_list = |rest: &str| rest.is_empty() || rest.trim_start().starts_with('{');
    line.starts_with('{') || line.strip_prefix('[').is_some_and(opens_list)
}

/// Whether a part of a line too long to read has a case in it.
fn has_convolution(text: &str) -> bool {
    let has_problem = text.split_whitespace().any(descriptor::is_descriptor);
    has_problem || commands::is_recognised(text) || text.contains("\"field\"")
}

impl Importer<'_> {
    pub fn read_text(&mut self, path: &Path, reader: &mut dyn BufRead) -> Result<()> {
        let mut bytes = Vec::new();
        let mut pending = Pending::Nothing;
        // As the first line of substance shows. In a log, an open bracket must not swallow later lines.
        let mut is_json = None;
        let mut place = Place { path, line: 0 };
        let mut cudnn_call = None;
        for number in 1.. {
            if !self.next_line(reader, &mut bytes, &Place { path, line: number })? {
                break;
            }
            let decoded = String::from_utf8_lossy(&bytes);
            let uncoloured = text::strip_colour(&decoded);
            // In JSON that has its own quotes, the others are part of some name.
            let is_in_json = matches!(pending, Pending::Json(..)) || opens_json(uncoloured.trim());
            let typed = match is_in_json && uncoloured.contains('"') {
                true => uncoloured.trim_start_matches('\u{feff}').into(),
                false => pasted::as_typed(&uncoloured),
            };
            let spaced = typed.trim_start_matches("> ");
            pending = match pending {
                Pending::Json(document, nesting) => {
                    pending = self.json_line(document + "\n" + spaced, spaced, nesting, &place)?;
                    continue;
                }
                Pending::Command(_) if spaced.trim().is_empty() => continue,
                Pending::Command(held) => {
                    let has_room =
                        held.len() < MAX_LINE_BYTES && number - place.line < MAX_WRAPPED_LINES;
                    if let Some(longer) = has_room.then(|| pasted::joined(&held, spaced)).flatten()
                    {
                        pending = Pending::Command(longer);
                        continue;
                    }
                    self.command(&held, &place)?;
                    Pending::Nothing
                }
                Pending::Nothing => Pending::Nothing,
            };
            place.line = number;
            let line = pasted::unquoted(&typed);
            if self.cudnn_line(line.trim_end(), &mut cudnn_call, &place)? {
                continue;
            }
            let spans: Vec<_> = pasted::code_spans(line)
                .filter(|span| is_worth_reading(span))
                .collect();
            for span in &spans {
                self.command(pasted::unquoted(span), &place)?;
            }
            if spans.is_empty()
                && !line.is_empty()
                && !(is_json.is_none() && pasted::is_preamble(line))
            {
                let is_json = *is_json.get_or_insert(opens_json(line.trim_end()));
                pending = self.fresh_line(line, is_json, &place)?;
            }
        }
        self.finish_cudnn(cudnn_call, &place)?;
        match pending {
            Pending::Nothing => Ok(()),
            Pending::Json(document, _) => self.json(&document, true, &place),
            Pending::Command(command) => self.command(&command, &place),
        }?;
        self.close_command(path)
    }

    fn close_command(&mut self, path: &Path) -> Result<()> {
        let Some(line) = self.open_command.take() else {
            return Ok(());
        };
        let cause = "the command is cut short: it has no problem";
        self.deliver(Err(cause.into()), None, &Place { path, line })
    }

    /// False at the end of the input. A line that is too long reads as an empty one.
    fn next_line(
        &mut self,
        reader: &mut dyn BufRead,
        line: &mut Vec<u8>,
        place: &Place,
    ) -> Result<bool> {
        let mut is_lost = false;
        for parts in 0.. {
            let read = text::read_line(reader, line);
            let is_too_long = line.len() > MAX_LINE_BYTES;
            is_lost |=
                (is_too_long || parts > 0) && has_convolution(&String::from_utf8_lossy(line));
            match read {
                Ok(has_line) if parts == 0 => return Ok(has_line),
                Ok(_) => break,
                Err(_) if is_too_long && parts < MAX_SKIPPED_LENGTH => {}
                Err(cause) => {
                    return Err(Error::reading(
                        place.path,
                        format!("line {}: {cause}", place.line),
                    ));
                }
            }
        }
        line.clear();
        if is_lost {
            let cause = "the line is over the limit of 1 MiB; put one case on each line";
            self.deliver(Err(cause.into()), None, place)?;
        } else {
            self.counts
                .notes
                .add("left out a line of over 1 MiB, with no convolution in it");
        }
        Ok(true)
    }

    /// A line that continues no earlier one.
    fn fresh_line(&mut self, line: &str, is_json: bool, place: &Place) -> Result<Pending> {
        let has_command = line.contains("_verbose,") || line.contains("MIOpenDriver");
        if !opens_json(line.trim_end()) || has_command {
            let is_command = !line.starts_with('#') && is_worth_reading(line);
            return Ok(if is_command {
                Pending::Command(line.into())
            } else {
                Pending::Nothing
            });
        }
        if is_json {
            return self.json_line(line.into(), line, Nesting::default(), place);
        }
        self.json(line, false, place).map(|()| Pending::Nothing)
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

    /// What no other tool claims is read as benchdnn's.
    fn command(&mut self, line: &str, place: &Place) -> Result<()> {
        let line = line.trim_end().trim_end_matches('\\');
        if commands::is_recognised(line) {
            let cases = commands::read(line, &mut self.counts.notes);
            return self.deliver(cases.unwrap_or(Ok(Vec::new())), None, place);
        }
        let words = benchdnn::arguments_in(line);
        if line.split_whitespace().any(benchdnn::is_program) {
            self.close_command(place.path)?;
            self.options = self.options.anew();
            let names_driver = words.contains(&"--conv") || words.contains(&"--deconv");
            self.open_command = (names_driver && line.contains('=')).then_some(place.line);
        }
        let names_problems =
            |word: &&str| descriptor::is_descriptor(word) || word.starts_with("--batch");
        self.open_command
            .take_if(|_| words.iter().any(names_problems));
        for (index, word) in words.iter().enumerate() {
            // Beside a piece, which is reported, the rest must not pass for the whole problem.
            let around = &words[index.saturating_sub(1)..words.len().min(index + 2)];
            let is_piece =
                |word: &&str| descriptor::is_piece(word) && !descriptor::is_descriptor(word);
            if descriptor::is_descriptor(word) && around.iter().any(is_piece) {
                continue;
            }
            match self.options.token(word, place.line, &mut self.counts.notes) {
                Ok(Action::Nothing) => {}
                Ok(Action::Include(name)) => self.include(&name, place)?,
                Ok(Action::Cases(cases, name)) => self.deliver(Ok(cases), name, place)?,
                Err(cause) => self.deliver(Err(cause), None, place)?,
            }
        }
        Ok(())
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
