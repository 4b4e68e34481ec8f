//! PyTorch's profiler traces, read one event at a time so that their size does not matter.

use super::layer::{Layer, layout_of, numbers};
use super::{Notes, Parsed, pasted};
use crate::case::{Case, Dtype, Op, Pass};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use std::fmt;
use std::io::Read;

const EVENTS: &str = "traceEvents";
const FORWARD: &str = "aten::convolution";
const BACKWARD: &str = "aten::convolution_backward";
/// The position of the argument of `BACKWARD` that says which of `dx`, `dw` and `db` it computes.
const OUTPUT_MASK: usize = 10;

/// Whether a file that starts like this is a trace.
pub fn starts_trace(start: &str) -> bool {
    let has = |key: &str| start.contains(&format!("\"{key}\""));
    let mut lines = start.lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !pasted::is_preamble(line));
    first.is_some_and(|line| line.starts_with('{')) && (has(EVENTS) || has("deviceProperties"))
}

#[derive(Deserialize)]
pub struct Event {
    #[serde(default)]
    name: Value,
    args: Option<Arguments>,
}

/// Each list has an entry for every argument of the operator.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    #[serde(rename = "Input Dims")]
    shapes: Value,
    #[serde(rename = "Input Strides")]
    strides: Value,
    #[serde(rename = "Input type")]
    types: Value,
    /// The arguments that are no tensors, as text.
    #[serde(rename = "Concrete Inputs")]
    scalars: Value,
}

/// Empty if the trace does not record it.
fn integers(list: &Value) -> Parsed<Vec<i64>> {
    let sizes = Option::deserialize(list).map_err(|cause| format!("a tensor's sizes: {cause}"))?;
    Ok(sizes.unwrap_or_default())
}

impl Arguments {
    fn text(&self, position: usize) -> &str {
        self.scalars[position].as_str().unwrap_or_default()
    }

    /// Both operators have `x`, `w` and six settings in the same order, from this position.
    fn forward(&self, x: usize, notes: &mut Notes) -> Parsed<Case> {
        let w = x + 1;
        // The bias, or its shape, comes between the weights and the settings.
        let setting = |index: usize| self.text(w + 2 + index);
        let [
            stride,
            padding,
            dilation,
            transposed,
            output_padding,
            groups,
        ] = std::array::from_fn(setting);
        let padding = numbers("the padding", padding)?;
        let mut layer = Layer {
            x: integers(&self.shapes[x])?,
            w: integers(&self.shapes[w])?,
            stride: numbers("the stride", stride)?,
            pad_lower: padding.clone(),
            pad_upper: padding,
            dilation: numbers("the dilation", dilation)?,
            groups: super::whole_number("groups", groups)?,
            ..Layer::default()
        };
        if transposed == "True" {
            layer.op = Op::Transposed;
            layer.output_padding = numbers("the output padding", output_padding)?;
        }
        let mut case = layer.case()?;
        let dtype = self.types[x].as_str().unwrap_or_default();
        case.dtype = dtype.trim_start_matches("c10::").parse::<Dtype>()?;
        case.validate()?;
        case.layout.x = layout_of(&case.x_shape(), &integers(&self.strides[x])?, notes);
        case.layout.w = layout_of(&case.w_shape(), &integers(&self.strides[w])?, notes);
        Ok(case)
    }

    fn backward(&self, notes: &mut Notes) -> Parsed<Vec<Case>> {
        let mut case = self.forward(1, notes)?;
        case.layout.dy = layout_of(&case.y_shape(), &integers(&self.strides[0])?, notes);
        let mask = self.text(OUTPUT_MASK).split(',');
        let wanted: Vec<bool> = mask.map(|flag| flag.contains("True")).collect();
        if let [true, true, has_bias] = wanted[..] {
            case.bias = has_bias;
            return Ok(vec![case.in_pass(Pass::Training)]);
        }
        let passes = [Pass::BwdData, Pass::BwdWeights, Pass::BwdBias]
            .into_iter()
            .zip(wanted);
        let wanted = passes.filter(|(_, is_wanted)| *is_wanted);
        Ok(wanted.map(|(pass, _)| case.in_pass(pass)).collect())
    }
}

impl Event {
    /// None for most events.
    pub fn cases(&self, notes: &mut Notes) -> Parsed<Vec<Case>> {
        let name = self.name.as_str().unwrap_or_default();
        if name.starts_with("quantized::conv") && !name.contains("pack") {
            notes.add("left out a quantised convolution, whose weights a trace does not describe");
        }
        if name != FORWARD && name != BACKWARD {
            return Ok(Vec::new());
        }
        let Some(arguments) = self.args.as_ref().filter(|args| args.scalars.is_array()) else {
            notes.add("left out a convolution with no shapes; profile with record_shapes=True, on PyTorch 2.1 or later");
            return Ok(Vec::new());
        };
        if name == BACKWARD {
            return arguments.backward(notes);
        }
        let mut case = arguments.forward(0, notes)?;
        case.bias = !integers(&arguments.shapes[2])?.is_empty();
        Ok(vec![case.in_pass(Pass::Fwd)])
    }
}

/// Takes an event, and says whether to go on.
type Sink<'a> = &'a mut dyn FnMut(Event) -> bool;

/// Visits the document, and then the list of events in it.
struct Events<'a>(Sink<'a>);

impl<'de> DeserializeSeed<'de> for Events<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Events<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a trace's events")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == EVENTS {
                map.next_value_seed(Events(self.0))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element()? {
            if !(self.0)(event) {
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}

pub fn each_event(reader: impl Read, sink: Sink) -> Parsed<()> {
    let mut deserializer = serde_json::Deserializer::from_reader(reader);
    Events(sink)
        .deserialize(&mut deserializer)
        .map_err(|cause| format!("the trace is cut short, or is not plain JSON: {cause}"))
}
