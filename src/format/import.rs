//! Streams files of any known notation, deciding line by line, so that logs can come as they are.

use super::benchdnn::{Action, Options};
use super::native::{self, Nesting};
use super::{Parsed, miopen, poplibs, verbose};
use crate::base::error::{Error, Result, reject};
use crate::base::text::{self, MAX_DOCUMENT_BYTES, MAX_LINE_BYTES};
use crate::case::Case;
use crate::sample::Trial;
use regex::Regex;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// oneDNN's own files nest four deep and include a few hundred others.
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDES: usize = 10_000;
/// A list is held in memory, at up to 1.3 kB a case. oneDNN ships about 35,000.
const MAX_LISTED_CASES: usize = 500_000;
const MAX_DISTINCT_CASES: usize = 10_000_000;
const MAX_KEPT_PROBLEMS: usize = 50;

pub struct Imported {
    pub seed: Option<u64>,
    pub name: Option<String>,
    /// More than one only for a stored sequence.
    pub cases: Vec<Case>,
}

#[derive(Default)]
pub struct Counts {
    pub read: u64,
    pub duplicates: u64,
    pub unreadable: u64,
    /// The first few unreadable lines, each with its file, line and cause.
    pub problems: Vec<String>,
}

pub struct Importer<'a> {
    sink: &'a mut dyn FnMut(Trial) -> Result<()>,
    keeps_duplicates: bool,
    seen: HashSet<u64>,
    hasher: RandomState,
    options: Options,
    open_files: Vec<PathBuf>,
    includes: usize,
    counts: Counts,
}

/// Text that continues on the next line.
#[derive(Default)]
enum Pending {
    #[default]
    Nothing,
    Json(String, Nesting),
    Command(String),
    Token(String),
}

struct Place<'a> {
    path: &'a Path,
    line: u64,
}

impl<'a> Importer<'a> {
    pub fn new(keeps_duplicates: bool, sink: &'a mut dyn FnMut(Trial) -> Result<()>) -> Self {
        let (seen, hasher, options, open_files, counts) = Default::default();
        Self {
            sink,
            keeps_duplicates,
            seen,
            hasher,
            options,
            open_files,
            includes: 0,
            counts,
        }
    }

    /// Reads a file, standard input for `-`, a finding's directory, or every finding of a run.
    pub fn read_path(&mut self, path: &Path) -> Result<()> {
        self.options = Options::default();
        if !path.is_dir() {
            return self.read_text(path, &mut text::open(path)?);
        }
        let findings = if path.join("findings").is_dir() {
            path.join("findings")
        } else {
            path.to_owned()
        };
        let entries = findings
            .read_dir()
            .map_err(|cause| Error::reading(path, cause))?;
        let mut files: Vec<PathBuf> = entries
            .flatten()
            .map(|entry| entry.path())
            .chain([findings])
            .map(|dir| dir.join("case.json"))
            .collect();
        files.retain(|file| file.is_file());
        files.sort();
        files.iter().try_for_each(|file| self.read_path(file))
    }

    pub fn read_text(&mut self, path: &Path, reader: &mut dyn BufRead) -> Result<()> {
        let (mut bytes, mut pending, mut is_json_file) = (Vec::new(), Pending::Nothing, None);
        let mut place = Place { path, line: 0 };
        for number in 1.. {
            if !text::read_line(reader, &mut bytes)
                .map_err(|cause| Error::reading(path, format!("line {number}: {cause}")))?
            {
                break;
            }
            let decoded = String::from_utf8_lossy(&bytes);
            let line = text::strip_colour(&decoded);
            let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            if matches!(pending, Pending::Nothing | Pending::Token(_)) {
                place.line = number;
            }
            // A comment or a Markdown fence may come before a case that spans lines.
            let is_preamble = is_json_file.is_none()
                && ["#", "//", "```"].iter().any(|mark| line.starts_with(mark));
            if !(line.is_empty() || is_preamble) || matches!(pending, Pending::Json(..)) {
                let opens_json = line.starts_with('{')
                    || line
                        .strip_prefix('[')
                        .is_some_and(|rest| rest.is_empty() || rest.trim_start().starts_with('{'));
                pending = self.line(
                    line,
                    pending,
                    opens_json,
                    *is_json_file.get_or_insert(opens_json),
                    &place,
                )?;
            }
        }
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
        opens_json: bool,
        is_json_file: bool,
        place: &Place,
    ) -> Result<Pending> {
        static WORTH_READING: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"_verbose,|MIOpenDriver|conv_layer|--|[ik][cdhw]-?[0-9]|oc[0-9]")
                .expect("valid pattern")
        });
        let (text, is_command) = match pending {
            Pending::Json(document, nesting) => {
                return self.json_line(document + "\n" + line, line, nesting, place);
            }
            Pending::Token(start) => return self.batch_line(line, start, place),
            Pending::Command(start) => (std::borrow::Cow::Owned(format!("{start} {line}")), true),
            Pending::Nothing
                if opens_json && !line.contains("_verbose,") && !line.contains("MIOpenDriver") =>
            {
                // In a log, an unclosed bracket must not swallow the lines that follow.
                return if is_json_file {
                    self.json_line(line.into(), line, Nesting::default(), place)
                } else {
                    self.json(line, false, place).map(|()| Pending::Nothing)
                };
            }
            Pending::Nothing if line.starts_with('#') || !WORTH_READING.is_match(line) => {
                return Ok(Pending::Nothing);
            }
            Pending::Nothing => (
                line.into(),
                line.contains("MIOpenDriver") || line.contains("conv_layer"),
            ),
        };
        match text.strip_suffix('\\') {
            Some(start) if is_command && start.len() < MAX_LINE_BYTES => {
                Ok(Pending::Command(start.to_owned()))
            }
            _ if self.command(&text, place)? => Ok(Pending::Nothing),
            _ => self.batch_line(&text, String::new(), place),
        }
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
        self.json(
            &document,
            self.counts.read > 0 && place.path.extension().is_some_and(|end| end == "jsonl"),
            place,
        )
        .map(|()| Pending::Nothing)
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
        let is_poplibs = line.contains("--input-channels")
            || (line.contains("--conv") && line.contains("inputFieldShape"));
        let cases = match line {
            _ if line.contains("_verbose,") => {
                verbose::read(line).map(|case| case.map(|case| vec![case]))
            }
            _ if line.contains("MIOpenDriver") => miopen::read(line),
            // The script repeats a failed command in this line, with other quoting.
            _ if line.contains("TestFailure:") => None,
            _ if is_poplibs || (line.contains("conv_layer") && line.contains("--field")) => {
                Some(poplibs::read_command(line))
            }
            _ => return Ok(false),
        };
        cases
            .map_or(Ok(()), |cases| self.deliver(cases, None, place))
            .map(|()| true)
    }

    fn batch_line(&mut self, line: &str, mut joined: String, place: &Place) -> Result<Pending> {
        let words: Vec<&str> = line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'))
            .collect();
        let program = words.iter().position(|word| {
            word.ends_with("benchdnn") || word.ends_with("benchdnn.exe") || *word == "__REPRO:"
        });
        if program.is_some() {
            self.options = Options::default();
        }
        let is_ours = |word: &&str| {
            word.starts_with("--") || super::benchdnn::descriptor::is_descriptor(word)
        };
        // Amid other output, flags belong to some other program.
        let reads_options =
            program.is_some() || !joined.is_empty() || words.first().is_some_and(is_ours);
        for (index, word) in words
            .iter()
            .enumerate()
            .filter(|(_, word)| reads_options || !word.starts_with("--"))
        {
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
            let goes_on = word.ends_with('\\')
                || (words.get(index + 1) == Some(&"\\")
                    && (joined.ends_with([',', '='])
                        || program.is_none() && !joined.starts_with("--")));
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
        match self.options.token(token.trim_matches('\'')) {
            Ok(Action::Nothing) => Ok(()),
            Ok(Action::Include(name)) => self.include(&name, place),
            Ok(Action::Cases(cases, name)) => self.deliver(Ok(cases), name, place),
            Err(cause) => self.deliver(Err(cause), None, place),
        }
    }

    fn include(&mut self, name: &str, place: &Place) -> Result<()> {
        let beside = place.path.parent().unwrap_or(Path::new("")).join(name);
        let Some(path) = [beside, name.into()]
            .into_iter()
            .find(|path: &PathBuf| path.is_file())
        else {
            return self.deliver(
                Err(format!(
                    "cannot find the batch file {:?}",
                    text::excerpt(name, 200)
                )),
                None,
                place,
            );
        };
        let identity = path
            .canonicalize()
            .map_err(|cause| Error::reading(&path, cause))?;
        self.includes += 1;
        let refusal = match () {
            () if self.open_files.contains(&identity) => {
                format!("{name} includes itself, in a cycle")
            }
            () if self.open_files.len() >= MAX_INCLUDE_DEPTH => {
                format!("batch files nest deeper than the limit of {MAX_INCLUDE_DEPTH}")
            }
            () if self.includes > MAX_INCLUDES => {
                format!("batch files include more than the limit of {MAX_INCLUDES} others")
            }
            () => {
                self.open_files.push(identity);
                return self
                    .read_text(&path, &mut text::open(&path)?)
                    .map(|()| _ = self.open_files.pop());
            }
        };
        reject!("{}:{}: {refusal}", place.path.display(), place.line)
    }

    fn deliver(
        &mut self,
        cases: Parsed<Vec<Case>>,
        name: Option<String>,
        place: &Place,
    ) -> Result<()> {
        match cases {
            Ok(cases) => {
                return cases.into_iter().try_for_each(|case| {
                    self.emit(Imported {
                        seed: None,
                        name: name.clone(),
                        cases: vec![case],
                    })
                });
            }
            Err(_) if self.counts.problems.len() >= MAX_KEPT_PROBLEMS => {}
            Err(cause) => self.counts.problems.push(format!(
                "{}:{}: {}",
                place.path.display(),
                place.line,
                text::excerpt(&cause, 400)
            )),
        }
        self.counts.unreadable += 1;
        Ok(())
    }

    fn emit(&mut self, Imported { seed, name, cases }: Imported) -> Result<()> {
        let position = self.counts.read - self.counts.duplicates;
        self.counts.read += 1;
        // Our own lines with a seed are a campaign's cases, and each one counts.
        if !self.keeps_duplicates && !self.seen.insert(self.hasher.hash_one((seed, &cases))) {
            self.counts.duplicates += 1;
            return Ok(());
        }
        if self.seen.len() > MAX_DISTINCT_CASES {
            reject!(
                "there are over {MAX_DISTINCT_CASES} distinct cases; split the input or use --keep-duplicates"
            );
        }
        (self.sink)(Trial {
            seed: seed.unwrap_or(position),
            name: name.map(|name| text::excerpt(&name, 200)),
            cases,
        })
    }

    /// An error if any line was unreadable, or if there was no convolution at all.
    pub fn verdict(&self, paths: &[PathBuf]) -> Result<()> {
        let Counts {
            read,
            unreadable,
            problems,
            ..
        } = &self.counts;
        if *unreadable > 0 {
            reject!(
                "{} could not be read:\n{}",
                text::count(*unreadable, "line"),
                problems.join("\n")
            );
        }
        if *read == 0 {
            let names: Vec<String> = paths
                .iter()
                .map(|path| {
                    if path == Path::new("-") {
                        "standard input".into()
                    } else {
                        path.display().to_string()
                    }
                })
                .collect();
            reject!(
                "found no convolution in {}; expected cases as JSON with \"field\" and \"kernel\", benchdnn problems, \
                 an ONEDNN_VERBOSE log, or MIOpenDriver or PopLibs command lines",
                text::list(&names)
            );
        }
        Ok(())
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }
}

/// Every distinct case in these files.
pub fn read_list(paths: &[PathBuf]) -> Result<Vec<Trial>> {
    let (mut list, mut cases) = (Vec::new(), 0);
    let mut keep = |trial: Trial| {
        cases += trial.cases.len();
        if cases > MAX_LISTED_CASES {
            reject!(
                "there are more than the limit of {MAX_LISTED_CASES} cases to hold; split the input"
            );
        }
        list.push(trial);
        Ok(())
    };
    let mut importer = Importer::new(false, &mut keep);
    paths.iter().try_for_each(|path| importer.read_path(path))?;
    importer.verdict(paths)?;
    Ok(list)
}
