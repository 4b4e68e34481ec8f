//! Loads a whole model into the target and runs it once, in a process of its own.

use super::ModelRecord;
use crate::base::ended::Ended;
use crate::base::error::{Error, Result};
use crate::base::{secrets, text};
use crate::case::{Dtype, Supports, Tensor};
use crate::format::model::{Model, ModelLayer};
use crate::target::{Entry, Scratch, Streams, TargetSpec, Variant};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::path::Path;
use std::time::Duration;

/// On top of `--timeout`: loading the library and compiling the model.
const PATIENCE: Duration = Duration::from_secs(120);
const LOG_LIMIT: usize = 16 << 10;
const MAX_MESSAGE: usize = 1000;

/// How the whole model fared.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "result", content = "why")]
pub enum Whole {
    Ran,
    /// The target refused it, or died.
    Failed(String),
    /// It did not run, and the target may not be to blame.
    Unsettled(String),
    /// The target loads no model of this format.
    NotTried,
}

/// What `worker/model.py` writes.
#[derive(Deserialize)]
pub(super) struct Report {
    #[serde(flatten)]
    pub whole: Whole,
    #[serde(default)]
    kernels: Vec<NamedKernel>,
    /// The shape of each value that was asked for.
    #[serde(default)]
    shapes: Vec<Vec<usize>>,
    #[serde(skip)]
    pub values: Vec<Tensor>,
}

#[derive(Deserialize)]
pub(super) struct NamedKernel {
    /// Of the nodes and values that it stands for.
    names: Vec<String>,
    pub kernel: String,
    pub computed_in: Option<String>,
}

impl Report {
    fn new(whole: Whole) -> Self {
        Self {
            whole,
            kernels: Vec::new(),
            shapes: Vec::new(),
            values: Vec::new(),
        }
    }

    pub(super) fn kernel_of(&self, layer: &ModelLayer) -> Option<&NamedKernel> {
        let named = |alias| self.kernels.iter().find(|it| it.names.contains(alias));
        layer.aliases.iter().find_map(named)
    }

    fn read(directory: &Path) -> Option<Self> {
        let text = std::fs::read(directory.join("report.json")).ok()?;
        let mut report: Self = serde_json::from_slice(&text).ok()?;
        for (index, shape) in std::mem::take(&mut report.shapes).into_iter().enumerate() {
            let bytes = std::fs::read(directory.join(format!("{index}.raw"))).ok()?;
            let data = Dtype::F32.decode(&bytes);
            report.values.push(Tensor { shape, data });
        }
        Some(report)
    }
}

pub struct Runner<'a> {
    pub spec: &'a TargetSpec,
    pub supports: &'a Supports,
    pub scratch: &'a Scratch,
    pub seed: u64,
}

impl Runner<'_> {
    /// Runs it under each variant, until one goes wrong. The kernels are those of the first.
    pub fn run_whole(&self, model: &Model, record: &mut ModelRecord) -> Result<()> {
        for (index, variant) in Variant::all(&self.spec.variations).iter().enumerate() {
            let label = variant.label();
            let report = self.run(&variant.applied_to(self.spec), model, &[], false)?;
            for (layer, row) in model.layers.iter().zip(&mut record.layers) {
                if index == 0 {
                    row.kernel_in_model = report.kernel_of(layer).map(|it| it.kernel.clone());
                }
            }
            record.whole = report.whole;
            if let Whole::Failed(why) | Whole::Unsettled(why) = &mut record.whole {
                let under = if label.is_empty() { "" } else { "under " };
                let whole = format!("{under}{label} {}", secrets::mask(why));
                *why = text::excerpt(whole.trim(), MAX_MESSAGE);
                break;
            }
        }
        Ok(())
    }

    /// `values` become further outputs. With `ends_there`, what follows them is dropped.
    pub(super) fn run(
        &self,
        spec: &TargetSpec,
        model: &Model,
        values: &[&str],
        ends_there: bool,
    ) -> Result<Report> {
        if self.supports.models.as_deref() != Some(model.format) {
            return Ok(Report::new(Whole::NotTried));
        }
        let Some(file) = &model.file else {
            let why = "it came through a pipe or an archive; give its own file".into();
            return Ok(Report::new(Whole::Unsettled(why)));
        };
        let directory = self.scratch.directory()?;
        let job = json!({
            "file": file.to_string_lossy(), "inputs": model.inputs, "seed": self.seed,
            "values": values, "ends_there": ends_there,
        });
        let path = directory.join("job.json");
        std::fs::write(&path, job.to_string()).map_err(|cause| Error::writing(&path, cause))?;
        let modules = self.scratch.directory()?;
        let mut launch = (spec.with_secrets()?).launch_for(Entry::Model, &modules, &modules)?;
        launch.command.push(directory.clone().into());
        let mut process = launch.start(Streams::Logged(LOG_LIMIT), Some(self.scratch))?;
        let limit = PATIENCE.saturating_add(spec.timeout());
        let ended = process.wait(Some(limit))?;
        let last_words = text::last_lines(&process.take_log().0, 2);
        let whole = match (ended, Report::read(&directory)) {
            (Ended::Exited(0), Some(report)) => return Ok(report),
            (Ended::TimedOut, _) => {
                Whole::Unsettled(format!("it did not finish in {limit:?}; raise --timeout"))
            }
            (Ended::Exited(1), _) => Whole::Unsettled(format!("the adapter failed: {last_words}")),
            _ => Whole::Failed(format!("the process {}: {last_words}", ended.describe())),
        };
        Ok(Report::new(whole))
    }
}
