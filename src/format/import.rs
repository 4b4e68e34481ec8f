//! Reads files of every known kind, and hands on each distinct case.

use super::benchdnn::Options;
use super::model::Model;
use super::onnx::{self, Sizes};
use super::sniff::{self, FileKind};
use super::{Notes, Parsed, tflite, trace};
use crate::base::error::{Error, Result, reject};
use crate::base::text;
use crate::case::{Case, Data, Op};
use crate::sample::{ModelOptions, Trial};
use flate2::read::MultiGzDecoder;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Room for the names of a few dozen equal layers.
const MAX_NAME: usize = 2000;
/// A list is held in memory, at up to 1.3 kB a case. oneDNN ships about 35,000.
const MAX_LISTED_CASES: usize = 500_000;
const MAX_DISTINCT_CASES: usize = 10_000_000;
const MAX_KEPT_PROBLEMS: usize = 50;

pub struct Imported {
    pub seed: Option<u64>,
    pub name: Option<String>,
    /// More than one only for a stored sequence.
    pub cases: Vec<Case>,
    pub leaves_data_open: bool,
}

#[derive(Default)]
pub struct Counts {
    pub read: u64,
    pub duplicates: u64,
    pub unreadable: u64,
    /// The first few unreadable lines, each with its file, line and cause.
    pub problems: Vec<String>,
    pub notes: Notes,
}

pub struct Importer<'a> {
    sink: &'a mut dyn FnMut(Trial) -> Result<()>,
    keeps_duplicates: bool,
    seen: HashSet<u64>,
    hasher: RandomState,
    pub(super) options: Options,
    /// What a benchdnn problem is, if nothing says otherwise.
    pub default_op: Op,
    pub(super) open_files: Vec<PathBuf>,
    pub(super) includes: usize,
    /// The line of a benchdnn command whose problem is still to come.
    pub(super) open_command: Option<u64>,
    pub(super) counts: Counts,
    sizes: Sizes,
    own_weights: Option<bool>,
    models: Vec<Model>,
}

pub(super) struct Place<'a> {
    pub path: &'a Path,
    /// From 1, or 0 in a file that has no lines.
    pub line: u64,
}

impl<'a> Importer<'a> {
    pub fn new(keeps_duplicates: bool, sink: &'a mut dyn FnMut(Trial) -> Result<()>) -> Self {
        Self {
            sink,
            keeps_duplicates,
            seen: HashSet::new(),
            hasher: RandomState::new(),
            options: Options::default(),
            default_op: Op::Conv,
            open_files: Vec::new(),
            includes: 0,
            open_command: None,
            counts: Counts::default(),
            sizes: Sizes::default(),
            own_weights: None,
            models: Vec::new(),
        }
    }

    pub fn with_models(self, options: &ModelOptions) -> Result<Self> {
        Ok(Self {
            sizes: Sizes::parse(&options.sizes).map_err(Error::Input)?,
            own_weights: options.own_weights,
            ..self
        })
    }

    /// Reads a file, standard input for `-`, a finding's directory, or every finding of a run.
    pub fn read_path(&mut self, path: &Path) -> Result<()> {
        self.options = Options::for_driver(self.default_op);
        if path == Path::new("-") {
            return self.read_bytes(path, &mut io::stdin(), false);
        }
        if !path.is_dir() {
            self.guess_driver(path);
            let mut file = File::open(path).map_err(|cause| Error::reading(path, cause))?;
            return self.read_bytes(path, &mut file, false);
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

    /// benchdnn takes its driver from the command line, and keeps the files for each in a directory of that name.
    pub(super) fn guess_driver(&mut self, path: &Path) {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let names = path.iter().rev().take(2);
        if names
            .filter_map(|name| name.to_str())
            .any(|name| name.split(['_', '.']).any(|word| word == "deconv"))
        {
            self.options.guess_transposed();
        }
    }

    pub fn read_bytes(
        &mut self,
        path: &Path,
        reader: &mut dyn Read,
        is_unpacked: bool,
    ) -> Result<()> {
        let mut start = Vec::new();
        reader
            .take(sniff::LENGTH)
            .read_to_end(&mut start)
            .map_err(|cause| Error::reading(path, cause))?;
        let kind = sniff::kind_of(path, &start);
        let mut whole = start.chain(reader);
        match kind {
            FileKind::Text => self.read_text(path, &mut text::decode(whole)),
            FileKind::Gzip if is_unpacked => {
                Err(Error::reading(path, "it is packed twice; unpack it"))
            }
            FileKind::Gzip => self.read_bytes(path, &mut MultiGzDecoder::new(whole), true),
            FileKind::Trace => self.read_trace(path, text::decode(whole)),
            FileKind::Onnx | FileKind::Tflite => {
                self.read_model(kind, path, &mut whole, is_unpacked)
            }
            FileKind::Foreign(what, advice) => Err(Error::reading(
                path,
                format!("it is {what}, which convfuzz does not read; {advice}"),
            )),
        }
    }

    fn read_trace(&mut self, path: &Path, reader: impl Read) -> Result<()> {
        let mut delivered = Ok(());
        let mut deliver = |event: trace::Event| {
            let cases = event.cases(&mut self.counts.notes);
            delivered = self.deliver(cases, None, &Place { path, line: 0 });
            delivered.is_ok()
        };
        let read = trace::each_event(io::BufReader::new(reader), &mut deliver);
        delivered.and(read.map_err(|cause| Error::reading(path, cause)))
    }

    fn read_model(
        &mut self,
        kind: FileKind,
        path: &Path,
        reader: &mut dyn Read,
        is_unpacked: bool,
    ) -> Result<()> {
        let file = std::path::absolute(path)
            .ok()
            .filter(|path| path.is_file() && !is_unpacked);
        let mut length =
            (file.as_ref().and_then(|file| file.metadata().ok())).map_or(0, |it| it.len());
        let mut contents = Vec::new();
        if length < onnx::MAX_BYTES {
            let read = reader.take(onnx::MAX_BYTES).read_to_end(&mut contents);
            length = read.map_err(|cause| Error::reading(path, cause))? as u64;
        }
        if length >= onnx::MAX_BYTES {
            let cause = "it is over the limit of 2 GiB for a model's own file; save the weights as external data";
            return Err(Error::reading(path, cause));
        }
        let (sizes, wants_weights) = (&mut self.sizes, self.own_weights.unwrap_or(true));
        let read = match kind {
            FileKind::Tflite => tflite::read(&contents, file, sizes, wants_weights),
            _ => onnx::read(contents, file, sizes, wants_weights, &mut self.counts.notes),
        };
        let (model, problems) = read.map_err(|cause| Error::reading(path, cause))?;
        // One unknown size stops every later layer, and is told once.
        let mut told = HashSet::new();
        for (layer, cause) in &problems {
            if told.insert(cause) {
                let layer = text::excerpt(layer, 80);
                self.count_unreadable(&format!("{layer}: {cause}"), &Place { path, line: 0 });
            } else {
                self.counts.unreadable += 1;
            }
        }
        self.deliver_model(model, path)
    }

    /// Equal layers become one case, which has all their names. The later ones are dropped as duplicates.
    fn deliver_model(&mut self, mut model: Model, path: &Path) -> Result<()> {
        let mut names: HashMap<&Case, Vec<&str>> = HashMap::new();
        for layer in &model.layers {
            layer.notes.iter().for_each(|it| self.counts.notes.add(it));
            if let Some(case) = &layer.case {
                names.entry(case).or_default().push(&layer.name);
            }
        }
        for layer in &model.layers {
            if let Some(case) = &layer.case {
                let name = match self.keeps_duplicates {
                    true => layer.name.clone(),
                    false => names[case].join(", "),
                };
                self.deliver(Ok(vec![case.clone()]), Some(name), &Place { path, line: 0 })?;
            }
        }
        model.name = path.display().to_string();
        self.models.push(model);
        Ok(())
    }

    pub(super) fn deliver(
        &mut self,
        cases: Parsed<Vec<Case>>,
        name: Option<String>,
        place: &Place,
    ) -> Result<()> {
        match cases {
            Ok(cases) => {
                for case in cases {
                    self.emit(Imported {
                        seed: None,
                        name: name.clone(),
                        cases: vec![case],
                        leaves_data_open: true,
                    })?;
                }
            }
            Err(cause) => self.count_unreadable(&cause, place),
        }
        Ok(())
    }

    fn count_unreadable(&mut self, cause: &str, place: &Place) {
        self.counts.unreadable += 1;
        if self.counts.problems.len() >= MAX_KEPT_PROBLEMS {
            return;
        }
        let mut location = place.path.display().to_string();
        if place.line > 0 {
            location += &format!(":{}", place.line);
        }
        let cause = text::excerpt(cause, 400);
        self.counts.problems.push(format!("{location}: {cause}"));
    }

    pub(super) fn emit(&mut self, imported: Imported) -> Result<()> {
        let Imported {
            seed,
            name,
            mut cases,
            leaves_data_open,
        } = imported;
        if leaves_data_open && self.own_weights == Some(false) {
            for case in &mut cases {
                case.own_weights = None;
                case.data = Data::default();
            }
        }
        let position = self.counts.read - self.counts.duplicates;
        self.counts.read += 1;
        // Our own lines with a seed are a campaign's cases, and each one counts.
        let key = self.hasher.hash_one((seed, &cases, leaves_data_open));
        if !self.keeps_duplicates && !self.seen.insert(key) {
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
            name: name.map(|name| text::excerpt(&name, MAX_NAME)),
            cases,
            leaves_data_open,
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
                text::count(*unreadable, "convolution"),
                problems.join("\n")
            );
        }
        if self.models.is_empty()
            && (self.own_weights == Some(true) || self.sizes.unused().is_some())
        {
            reject!("--size and --own-weights apply only to models");
        }
        if let Some(name) = self.sizes.unused() {
            reject!(
                "--size {name}: the model has no input or open size of that name; `convfuzz import` names those that it has"
            );
        }
        if *read == 0 && !self.models.is_empty() {
            reject!("the model has no convolution that a case can say");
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
                "found no convolution in {}; expected an ONNX or LiteRT model, cases as JSON with \"field\" and \"kernel\", \
                 benchdnn problems, a log of oneDNN, cuDNN or MIOpen, a PyTorch trace, or PopLibs command lines",
                text::list(&names)
            );
        }
        Ok(())
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }
}

/// The cases of one line. There are none if it is unreadable.
pub(super) fn read_line(line: &str) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut keep = |trial: Trial| {
        cases.extend(trial.cases);
        Ok(())
    };
    _ = Importer::new(true, &mut keep).read_text(Path::new("-"), &mut line.as_bytes());
    cases
}

/// Every distinct case in some files, and the models among those files.
#[derive(Default)]
pub struct Listed {
    pub trials: Vec<Trial>,
    pub models: Vec<Model>,
}

/// Also returns what was left out or changed.
pub fn read_list(paths: &[PathBuf], models: &ModelOptions) -> Result<(Listed, Notes)> {
    let mut list = Vec::new();
    let mut cases = 0;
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
    let mut importer = Importer::new(false, &mut keep).with_models(models)?;
    paths.iter().try_for_each(|path| importer.read_path(path))?;
    let notes = importer.counts.notes.clone();
    importer.verdict(paths).map_err(|error| {
        let reasons: String = notes.lines().map(|note| format!("\n{note}")).collect();
        Error::Input(format!("{error}{reasons}"))
    })?;
    let models = importer.models;
    let trials = list;
    Ok((Listed { trials, models }, notes))
}
