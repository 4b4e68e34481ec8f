//! cuDNN's descriptors, as its API log prints them and as PyTorch does in an error.

use super::layer::{Layer, layout_of, numbers};
use super::{Notes, Parsed};
use crate::case::{Case, Dtype, Layout, Pass};
use regex::Regex;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// Several times as many as any call has.
const MAX_LINES: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    ApiLog,
    PyTorch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Tensor,
    Filter,
    Convolution,
    Other,
}

struct Descriptor {
    kind: Kind,
    fields: BTreeMap<String, String>,
}

/// The lines about one call, so far.
pub struct Call {
    source: Source,
    pass: Pass,
    is_fused: bool,
    descriptors: Vec<Descriptor>,
    lines: usize,
}

fn pass_named_in(text: &str) -> Option<Pass> {
    let has = |words: [&str; 2]| words.iter().any(|word| text.contains(word));
    if has(["BackwardData", "grad_input:"]) {
        Some(Pass::BwdData)
    } else if has(["BackwardFilter", "grad_weight:"]) {
        Some(Pass::BwdWeights)
    } else {
        text.contains("Forward").then_some(Pass::Fwd)
    }
}

impl Descriptor {
    fn new(header: &str) -> Self {
        let kinds = [
            ("TensorDescriptor", Kind::Tensor),
            ("FilterDescriptor", Kind::Filter),
            ("Convolution", Kind::Convolution),
        ];
        let named = kinds.into_iter().find(|(word, _)| header.contains(word));
        Self {
            kind: named.map_or(Kind::Other, |(_, kind)| kind),
            fields: BTreeMap::new(),
        }
    }

    /// The two sources have different names for most fields.
    fn text(&self, names: &[&str]) -> Parsed<&str> {
        let value = names.iter().find_map(|name| self.fields.get(*name));
        value
            .map(String::as_str)
            .ok_or_else(|| format!("a descriptor has no {}", names[0]))
    }

    /// PyTorch fills its lists up to three axes.
    fn list(&self, names: &[&str], most: usize) -> Parsed<Vec<i64>> {
        let mut values = numbers(names[0], self.text(names)?)?;
        values.truncate(most);
        Ok(values)
    }

    fn layout(&self, shape: &[usize], notes: &mut Notes) -> Layout {
        let format = self.text(&["format", "tensor_format"]);
        if format.is_ok_and(|format| format.contains("NHWC")) {
            return Layout::ChannelsLast;
        }
        let strides = self.list(&["strideA"], usize::MAX).unwrap_or_default();
        layout_of(shape, &strides, notes)
    }

    fn dtype(&self) -> Parsed<Dtype> {
        let value = self.text(&["dataType", "type"])?;
        let name = value.split(' ').next().unwrap_or(value);
        name.trim_start_matches("CUDNN_DATA_").parse()
    }
}

impl Call {
    /// The call that this line begins, if any.
    pub fn open(line: &str, notes: &mut Notes) -> Option<Self> {
        static CALLED: LazyLock<Regex> = LazyLock::new(|| {
            let function =
                r"(?:Find)?Convolution(?:BiasActivation)?(?:Forward|BackwardData|BackwardFilter)";
            Regex::new(&format!(
                r"function cudnn({function}|BackendExecute)\w*\(\) called"
            ))
            .expect("valid pattern")
        });
        let mut call = Self {
            source: Source::PyTorch,
            pass: Pass::Fwd,
            is_fused: false,
            descriptors: Vec::new(),
            lines: 0,
        };
        if line.ends_with("ConvolutionParams") {
            call.descriptors.push(Descriptor::new(line));
            return Some(call);
        }
        let function = CALLED.captures(line)?.get(1)?.as_str();
        let Some(pass) = pass_named_in(function) else {
            notes.add("left out a call of cudnnBackendExecute; for PyTorch, log with TORCH_CUDNN_V8_API_DISABLED=1");
            return None;
        };
        call.source = Source::ApiLog;
        call.pass = pass;
        call.is_fused = function.contains("BiasActivation");
        Some(call)
    }

    /// Returns whether the line belongs to the call.
    pub fn feed(&mut self, line: &str) -> bool {
        static HEADER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\w: (?:type=cudnn\w*Descriptor_t:|(?:Tensor|Filter)Descriptor )")
                .expect("valid pattern")
        });
        static FIELD: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(\w+)(?: = |: type=[^;]*; val=)([^;]*)").expect("valid pattern")
        });
        static FILLER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^$|: (?:type|location)=|addresses:|: 0x").expect("valid pattern")
        });
        self.lines += 1;
        if self.lines > MAX_LINES {
            return false;
        }
        if let Some(header) = HEADER.find(line) {
            self.descriptors.push(Descriptor::new(header.as_str()));
        } else if let Some(field) = FIELD.captures(line) {
            if let Some(descriptor) = self.descriptors.last_mut() {
                // A scalar argument after a descriptor may have the name of one of its fields.
                let slot = descriptor.fields.entry(field[1].into());
                slot.or_insert_with(|| field[2].into());
            }
        } else if FILLER.is_match(line) {
            self.pass = pass_named_in(line).unwrap_or(self.pass);
        } else {
            return false;
        }
        true
    }

    fn all(&self, kind: Kind) -> impl DoubleEndedIterator<Item = &Descriptor> {
        self.descriptors
            .iter()
            .filter(move |descriptor| descriptor.kind == kind)
    }

    pub fn finish(self, notes: &mut Notes) -> Parsed<Case> {
        let cut_short = || "the cuDNN call is cut short".to_owned();
        let filter = self.all(Kind::Filter).next().ok_or_else(cut_short)?;
        let settings = self.all(Kind::Convolution).next().ok_or_else(cut_short)?;
        let mut tensors = self.all(Kind::Tensor);
        let (mut x, mut y) = tensors
            .next()
            .zip(tensors.next_back())
            .ok_or_else(cut_short)?;
        if (self.source, self.pass) == (Source::ApiLog, Pass::BwdData) {
            std::mem::swap(&mut x, &mut y);
        }
        let w = filter.list(&["dimA"], usize::MAX)?;
        let rank = w.len().saturating_sub(2);
        let padding = settings.list(&["padA", "padding"], rank)?;
        let layer = Layer {
            x: x.list(&["dimA"], usize::MAX)?,
            w,
            groups: super::whole_number("groups", settings.text(&["groupCount", "groups"])?)?,
            stride: settings.list(&["strideA", "stride"], rank)?,
            dilation: settings.list(&["dilationA", "dilation"], rank)?,
            pad_lower: padding.clone(),
            pad_upper: padding,
            ..Layer::default()
        };
        let mut case = layer.case()?;
        case.dtype = x.dtype()?;
        let mode = settings.text(&["mode"]).unwrap_or_default();
        for axis in &mut case.axes {
            axis.flip_kernel = mode.starts_with("CUDNN_CONVOLUTION ");
        }
        if self.is_fused {
            case.bias = true;
            notes.add(
                "left out the add and the activation of cudnnConvolutionBiasActivationForward",
            );
        }
        case.validate()?;
        case.layout.x = x.layout(&case.x_shape(), notes);
        case.layout.w = filter.layout(&case.w_shape(), notes);
        case.layout.dy = y.layout(&case.y_shape(), notes);
        Ok(case.in_pass(self.pass))
    }
}
