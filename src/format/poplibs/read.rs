//! Reads PopLibs command lines, for `import` and for the built-in binary.

use super::{AXIS_NAMES, AxisName, param};
use crate::base::text::excerpt;
use crate::case::{Axis, Case, Dtype, MAX_RANK, Pass, PlanOptions};
use crate::format::flags::{Flags, boolean, is_shell_syntax};
use crate::format::{Notes, Parsed, whole_number};
use serde_json::{Map, Value};

/// Those that leave the convolution as it is: the binaries', and those of `convfuzz layer`.
const WITHOUT_EFFECT: &str = "device-type ipus profile profile-dir report-plan report-var-storage plan-only compile-only \
    tolerance absolute-tolerance num-determinism-checks enable-convolution-reuse ignore-data input-load-width workers-per-tile \
    bwd fault tile-memory write-plan";

fn is_about_plan(flag: &str) -> bool {
    ["plan-constraints", "test-planner", "fp8-", "-location"]
        .iter()
        .any(|part| flag.contains(part))
}

fn element_type(name: &str, text: &str) -> Parsed<Dtype> {
    let dtype = text
        .parse()
        .ok()
        .filter(|dtype| super::supports().dtypes.contains(dtype));
    dtype.ok_or_else(|| {
        format!(
            "{name} is {:?}; use quarter, half or float",
            excerpt(text, 40)
        )
    })
}

impl Flags {
    /// The script repeats the flags for each of several convolutions, then gives the tiles once.
    /// So a part begins wherever the first flag comes again, and every part gets the tiles.
    fn split_by_convolution(&self) -> Vec<Self> {
        let Some((first, _)) = self.0.first() else {
            return Vec::new();
        };
        let tiles = self.0.iter().find(|(name, _)| name == "tiles-per-ipu");
        let begins_part = |name: &str| name == first && name != "conv";
        let mut parts = Vec::new();
        for chunk in self.0.chunk_by(|_, (name, _)| !begins_part(name)) {
            let mut flags = chunk.to_vec();
            if let Some(tiles) = tiles {
                flags.retain(|flag| flag != tiles);
                flags.push(tiles.clone());
            }
            parts.push(Self(flags));
        }
        parts
    }

    /// Takes the convolutions: each `--conv`, or the one that the other flags describe.
    pub fn take_cases(&mut self) -> Parsed<Vec<Case>> {
        let documents = self.take_all("conv");
        let mut cases = Vec::new();
        if documents.is_empty() {
            cases.push(self.take_geometry()?);
        }
        for document in &documents {
            cases.push(read_conv_json(document)?);
        }
        let bias = self.take_bool("bias")?.unwrap_or(true);
        let (partials, plan) = self.take_options()?;
        let is_backward_only = !documents.is_empty() && self.take_bool("bwd")? == Some(true);
        let pass = self.take_pass(is_backward_only)?;
        for case in &mut cases {
            case.bias = bias;
            case.partials = partials;
            case.plan = plan;
            if let Some(pass) = pass {
                *case = case.in_pass(pass);
            }
            case.validate()?;
        }
        Ok(cases)
    }

    /// `None` if every pass is to run.
    fn take_pass(&mut self, is_backward_only: bool) -> Parsed<Option<Pass>> {
        let phase = self.take("single-phase")?;
        let is_inference_only = self.take_bool("inference-only")? == Some(true);
        match phase.as_deref() {
            None | Some("all") if is_inference_only => Ok(Some(Pass::Fwd)),
            Some("bwd" | "wu") if is_inference_only => {
                Err("--inference-only leaves no pass for --single-phase".into())
            }
            None if is_backward_only => Ok(Some(Pass::BwdData)),
            None | Some("all") => Ok(None),
            Some("fwd") => Ok(Some(Pass::Fwd)),
            Some("bwd") => Ok(Some(Pass::BwdData)),
            Some("wu") => Ok(Some(Pass::BwdWeights)),
            Some(other) => Err(format!(
                "--single-phase is {:?}; use all, fwd, bwd or wu",
                excerpt(other, 40)
            )),
        }
    }

    fn take_dtype(&mut self) -> Parsed<Dtype> {
        let data = self
            .take_with("data-type", element_type)?
            .unwrap_or(Dtype::F16);
        let input = self.take_with("input-type", element_type)?.unwrap_or(data);
        let output = self.take_with("output-type", element_type)?.unwrap_or(data);
        match (input, output) {
            (Dtype::Fp8, Dtype::F16) => Ok(Dtype::Fp8),
            (Dtype::Fp8, _) => Err("quarter input needs half output".into()),
            (Dtype::F16, Dtype::F16) => Ok(Dtype::F16),
            // Half operands are exact as float, so a float result is the same either way.
            (_, Dtype::F32) => Ok(Dtype::F32),
            _ => Err("the output type cannot be narrower than the input type".into()),
        }
    }

    fn take_geometry(&mut self) -> Parsed<Case> {
        let mut case = Case {
            all_passes: true,
            bias: true,
            ..Case::new(Vec::new())
        };
        case.dtype = self.take_dtype()?;
        case.batch = self.take_number("batch-size")?.unwrap_or(1);
        case.groups = self.take_number("conv-groups")?.unwrap_or(1);
        case.in_channels_per_group = self
            .take_number("input-channels")?
            .ok_or("--input-channels is required")?;
        case.out_channels_per_group = self
            .take_number("output-channels")?
            .ok_or("--output-channels is required")?;

        let rank = self
            .peek("field")
            .ok_or("--field is required")?
            .split(',')
            .count();
        case.axes = vec![Axis::new(1, 1); rank.min(MAX_RANK + 1)];
        case.check_ranges()?;
        self.take_axes(&mut case.axes)?;
        if case.any_axis(|axis| axis.pad_lower < 0 || axis.pad_upper < 0) {
            return Err("padding cannot be negative; use --truncation".into());
        }
        case.validate()?;
        Ok(case)
    }

    fn take_axes(&mut self, axes: &mut [Axis]) -> Parsed<()> {
        for AxisName { key, flag, .. } in AXIS_NAMES {
            let Some(text) = self.take_own_or_shared(flag)? else {
                continue;
            };
            let param = param(key);
            let name = format!("--{flag}");
            let list = text.trim().trim_start_matches('{').trim_end_matches('}');
            let mut values = Vec::new();
            for item in list.split(',') {
                if param.is_flag() {
                    values.push(boolean(&name, item)?.into());
                } else {
                    values.push(whole_number(&name, item)?);
                }
            }
            param
                .spread(axes, &values)
                .map_err(|cause| format!("{name}: {cause}"))?;
        }
        // Both ends have now read the flags that they share.
        for name in AXIS_NAMES {
            if let Some(shared) = name.flag.strip_suffix("-lower") {
                self.take(shared)?;
            }
        }
        Ok(())
    }

    /// The value of a flag such as `--padding-lower`, or else that of `--padding`, which is left
    /// for the other end.
    fn take_own_or_shared(&mut self, flag: &str) -> Parsed<Option<String>> {
        let own = self.take(flag)?;
        let Some(shared) = flag.strip_suffix("-lower").or(flag.strip_suffix("-upper")) else {
            return Ok(own);
        };
        match self.peek(shared) {
            None => Ok(own),
            Some(_) if own.is_some() => Err(format!("--{flag} conflicts with --{shared}")),
            Some(value) => Ok(Some(value.to_owned())),
        }
    }

    fn take_options(&mut self) -> Parsed<(Option<Dtype>, Option<PlanOptions>)> {
        let parse_object = |name: &str, text: &str| {
            serde_json::from_str::<Map<String, Value>>(text)
                .map_err(|cause| format!("{name}: {cause}"))
        };
        let options = self
            .take_with("convolution-options", parse_object)?
            .unwrap_or_default();
        let option = |name: &str| {
            options.get(name).map(|value| {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            })
        };
        let switch = |name: &str| option(name).map(|text| boolean(name, &text)).transpose();
        let partials = option("partialsType")
            .map(|text| element_type("partialsType", &text))
            .transpose()?;
        let tiles = self.take_number("tiles-per-ipu")?;
        let switches = [
            self.take_bool("use-create-input")?,
            self.take_bool("use-create-output")?,
            self.take_bool("preplan")?,
            switch("remapOutputTensor")?.or(self.take_bool("remap-output-tensor")?),
            switch("use128BitConvUnitLoad")?,
        ];
        let mut plan = PlanOptions::default();
        plan.tiles = tiles.map_or(plan.tiles, |tiles| tiles.max(0) as u64);
        // The binary's defaults, in the order of `switches`.
        let defaults = [true, false, true, false, false];
        for ((switch, given), default) in plan.switches().into_iter().zip(switches).zip(defaults) {
            *switch = given.unwrap_or(default);
        }
        let has_plan = tiles.is_some() || switches.iter().any(Option::is_some);
        Ok((partials, has_plan.then_some(plan)))
    }
}

/// Flattens one level of nesting, into paths such as `inputTransform/flip`.
fn values_by_path(document: &Map<String, Value>) -> Vec<(String, &Value)> {
    let mut values = Vec::new();
    for (key, value) in document {
        if let Value::Object(fields) = value {
            for (field, value) in fields {
                values.push((format!("{key}/{field}"), value));
            }
        } else {
            values.push((key.clone(), value));
        }
    }
    values
}

/// One convolution of `multi_conv_layer`, read by renaming its keys to flags.
pub fn read_conv_json(text: &str) -> Parsed<Case> {
    const SCALARS: [(&str, &str); 7] = [
        ("dataType", "data-type"),
        ("inputType", "input-type"),
        ("outputType", "output-type"),
        ("numConvGroups", "conv-groups"),
        ("batchSize", "batch-size"),
        ("inputChannelsPerConvGroup", "input-channels"),
        ("outputChannelsPerConvGroup", "output-channels"),
    ];
    let document: Map<String, Value> = serde_json::from_str(text)
        .map_err(|cause| format!("--conv: {}", excerpt(&cause.to_string(), 200)))?;
    let mut flags = Flags::default();
    for (path, value) in values_by_path(&document) {
        // Our 8-bit data is exact in every format and at every scale.
        if path.starts_with("fp8Format") || path.starts_with("fp8Scale") {
            continue;
        }
        let mut names = SCALARS
            .into_iter()
            .chain(AXIS_NAMES.map(|name| (name.json_path, name.flag)));
        let (_, flag) = names
            .find(|(known, _)| *known == path)
            .ok_or_else(|| format!("--conv: unknown key {:?}", excerpt(&path, 60)))?;
        flags.0.push((
            flag.to_owned(),
            value.to_string().replace(['[', ']', '"'], ""),
        ));
    }
    // The script writes quarter as the only type; a half output is the only one that works.
    if flags.peek("data-type") == Some("quarter") && flags.peek("output-type").is_none() {
        flags.0.push(("output-type".into(), "half".into()));
    }
    flags
        .take_geometry()
        .map_err(|cause| format!("--conv: {cause}"))
}

pub fn is_command(line: &str) -> bool {
    line.contains("--input-channels")
        || (line.contains("--conv") && line.contains("inputFieldShape"))
        || (line.contains("conv_layer") && line.contains("--field"))
}

/// Whether a quoted word or some JSON has begun and not ended.
pub fn is_open(line: &str) -> bool {
    let command = without_log_prefix(line);
    command.matches('{').count() > command.matches('}').count()
        || command.matches('\'').count() % 2 == 1
}

/// Counts what a command says and a case cannot hold.
fn note_dropped(line: &str, notes: &mut Notes) {
    for (words, what) in [
        ("plan-constraints", "plan constraints"),
        ("--ipus", "--ipus"),
        ("fp8", "the format and the scale of 8-bit floats"),
    ] {
        if line.contains(words) {
            notes.add(&format!("left out {what}"));
        }
    }
    let names = |kind: &str, dtype: &str| {
        [
            format!("--{kind}-type={dtype}"),
            format!("--{kind}-type {dtype}"),
            format!("\"{kind}Type\": \"{dtype}\""),
        ]
        .iter()
        .any(|words| line.contains(words))
    };
    if names("output", "float") && !names("input", "float") && !names("data", "float") {
        notes.add("read half input with float output as float");
    }
}

/// The convolutions of a command line in a log, with any text before it.
pub fn read_command(line: &str, notes: &mut Notes) -> Option<Parsed<Vec<Case>>> {
    // The script repeats a failed command in this line, with other quoting.
    if line.contains("TestFailure:") {
        return None;
    }
    note_dropped(line, notes);
    Some(read_flags(line))
}

fn read_flags(line: &str) -> Parsed<Vec<Case>> {
    // The script prints every flag of the geometry, and this one last.
    if line.contains("CMD=")
        && line.matches("--in-dilation").count() > line.matches("--stride").count()
    {
        return Err("the command is cut short: it has no --stride".into());
    }
    let command = without_log_prefix(line);
    // As the binary sees it, `--conv={"a": 1}` has lost the quotes that would protect it from a shell.
    if let Some(documents) = command.strip_prefix("--conv=")
        && documents.starts_with("{\"")
    {
        return documents
            .split("--conv=")
            .map(read_leading_conv_json)
            .collect();
    }
    if is_open(line) {
        return Err("the command is cut short within quotes or braces".into());
    }
    let words = shlex::split(command).ok_or("the quotes do not match")?;
    let words: Vec<String> = words
        .into_iter()
        .skip_while(|word| !word.starts_with("--"))
        .take_while(|word| !is_shell_syntax(word))
        .collect();
    let mut cases = Vec::new();
    for mut flags in Flags::parse(&words)?.split_by_convolution() {
        cases.extend(flags.take_cases()?);
        flags.0.retain(|(flag, _)| !is_about_plan(flag));
        flags.finish(WITHOUT_EFFECT)?;
    }
    Ok(cases)
}

/// What follows `CMD=`, or else everything from the first flag, with its opening quote.
fn without_log_prefix(line: &str) -> &str {
    let mut start = match line.find("CMD=") {
        Some(position) => position + "CMD=".len(),
        None => line.find("--").unwrap_or(0),
    };
    if line[..start].ends_with(['\'', '"']) {
        start -= 1;
    }
    &line[start..]
}

/// Ignores whatever follows the JSON object.
fn read_leading_conv_json(text: &str) -> Parsed<Case> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    match values.next() {
        Some(Ok(object)) => read_conv_json(&object.to_string()),
        _ => read_conv_json(text),
    }
}
