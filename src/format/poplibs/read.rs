//! Reads PopLibs command lines, for `import` and for the built-in binary.

use super::{AXIS_NAMES, param};
use crate::base::text::excerpt;
use crate::case::{Axis, Case, Dtype, MAX_RANK, Pass, PlanOptions};
use crate::format::{Notes, Parsed, whole_number};
use serde_json::{Map, Value};

/// Flags by name. Readers take the ones that they know, so what is left is unknown.
#[derive(Default, Clone)]
pub struct Flags(Vec<(String, String)>);

fn boolean(name: &str, text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "" | "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(format!(
            "{name} is {:?}; use true or false",
            excerpt(text, 40)
        )),
    }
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
    /// Takes `--name=value`, `--name value` and a bare `--name`.
    pub fn parse(arguments: &[String]) -> Parsed<Self> {
        let (mut flags, mut rest) = (Vec::new(), arguments.iter().peekable());
        while let Some(argument) = rest.next() {
            let flag = argument
                .strip_prefix("--")
                .ok_or_else(|| format!("expected a flag, found {:?}", excerpt(argument, 40)))?;
            let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                (
                    flag,
                    rest.next_if(|next| !next.starts_with("--"))
                        .map_or("", |next| next),
                )
            });
            flags.push((name.to_owned(), value.to_owned()));
        }
        Ok(Self(flags))
    }

    pub fn take_all(&mut self, name: &str) -> Vec<String> {
        self.0
            .extract_if(.., |(flag, _)| flag == name)
            .map(|(_, value)| value)
            .collect()
    }

    pub fn take(&mut self, name: &str) -> Parsed<Option<String>> {
        let mut values = self.take_all(name);
        if values.len() > 1 {
            Err(format!("--{name} cannot be given more than once"))
        } else {
            Ok(values.pop())
        }
    }

    pub fn take_with<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str, &str) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.take(name)?
            .map(|text| parse(&format!("--{name}"), &text))
            .transpose()
    }

    pub fn take_bool(&mut self, name: &str) -> Parsed<Option<bool>> {
        self.take_with(name, boolean)
    }

    pub fn take_number(&mut self, name: &str) -> Parsed<Option<i64>> {
        self.take_with(name, whole_number)
    }

    pub fn peek(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(flag, _)| flag == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn first_left(&self) -> Option<&str> {
        self.0.first().map(|(name, _)| name.as_str())
    }

    /// Takes the convolutions: each `--conv`, or the one that the other flags describe.
    pub fn take_cases(&mut self) -> Parsed<Vec<Case>> {
        let documents = self.take_all("conv");
        let mut cases = match documents.is_empty() {
            true => vec![self.take_geometry()?],
            false => documents
                .iter()
                .map(|text| read_conv_json(text))
                .collect::<Parsed<_>>()?,
        };
        let bias = self.take_bool("bias")?.unwrap_or(true);
        let (partials, plan) = self.take_options()?;
        let is_backward_only = !documents.is_empty() && self.take_bool("bwd")? == Some(true);
        let pass = match (
            self.take("single-phase")?.as_deref(),
            self.take_bool("inference-only")?,
        ) {
            (None | Some("all" | "fwd"), Some(true)) | (Some("fwd"), _) => Some(Pass::Fwd),
            (Some("bwd" | "wu"), Some(true)) => {
                return Err("--inference-only leaves no pass for --single-phase".into());
            }
            (None, _) if is_backward_only => Some(Pass::BwdData),
            (None | Some("all"), _) => None,
            (Some("bwd"), _) => Some(Pass::BwdData),
            (Some("wu"), _) => Some(Pass::BwdWeights),
            (Some(other), _) => {
                return Err(format!(
                    "--single-phase is {:?}; use all, fwd, bwd or wu",
                    excerpt(other, 40)
                ));
            }
        };
        for case in &mut cases {
            (case.bias, case.partials, case.plan) = (bias, partials, plan);
            *case = pass.map_or_else(|| case.clone(), |pass| case.in_pass(pass));
            case.validate()?;
        }
        Ok(cases)
    }

    fn take_geometry(&mut self) -> Parsed<Case> {
        let mut case = Case {
            all_passes: true,
            bias: true,
            ..Case::new(Vec::new())
        };
        let data = self
            .take_with("data-type", element_type)?
            .unwrap_or(Dtype::F16);
        let input = self.take_with("input-type", element_type)?.unwrap_or(data);
        case.dtype = match (
            input,
            self.take_with("output-type", element_type)?.unwrap_or(data),
        ) {
            (Dtype::Fp8, Dtype::F16) => Dtype::Fp8,
            (Dtype::Fp8, _) => return Err("quarter input needs half output".into()),
            (Dtype::F16, Dtype::F16) => Dtype::F16,
            // Half operands are exact as float, so a float result is the same either way.
            (_, Dtype::F32) => Dtype::F32,
            _ => return Err("the output type cannot be narrower than the input type".into()),
        };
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
        for (key, flag, _) in AXIS_NAMES {
            let (param, stem) = (
                param(key),
                flag.strip_suffix("-lower").or(flag.strip_suffix("-upper")),
            );
            let text = match (self.take(flag)?, stem.and_then(|stem| self.peek(stem))) {
                (Some(_), Some(_)) => {
                    return Err(format!(
                        "--{flag} conflicts with --{}",
                        stem.unwrap_or_default()
                    ));
                }
                (own, shared) => own.or(shared.map(str::to_owned)),
            };
            let Some(text) = text else { continue };
            let name = format!("--{flag}");
            let element = |text: &str| {
                if param.max == 1 {
                    boolean(&name, text).map(i64::from)
                } else {
                    whole_number(&name, text)
                }
            };
            let values = text
                .trim()
                .trim_start_matches('{')
                .trim_end_matches('}')
                .split(',')
                .map(element)
                .collect::<Parsed<Vec<_>>>()?;
            param
                .spread(&mut case.axes, &values)
                .map_err(|cause| format!("{name}: {cause}"))?;
        }
        for stem in AXIS_NAMES
            .iter()
            .filter_map(|(_, flag, _)| flag.strip_suffix("-lower"))
        {
            self.take(stem)?;
        }
        if case.any_axis(|axis| axis.pad_lower < 0 || axis.pad_upper < 0) {
            return Err("padding cannot be negative; use --truncation".into());
        }
        case.validate().map(|()| case)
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
        Ok((
            partials,
            (tiles.is_some() || switches.iter().any(Option::is_some)).then_some(plan),
        ))
    }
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
    let leaves = document.iter().flat_map(|(key, value)| match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(inner, value)| (format!("{key}/{inner}"), value))
            .collect(),
        _ => vec![(key.clone(), value)],
    });
    let mut flags = Flags::default();
    // Our 8-bit data is exact in every format and at every scale.
    for (place, value) in leaves
        .filter(|(place, _)| !place.starts_with("fp8Format") && !place.starts_with("fp8Scale"))
    {
        let mut names = SCALARS
            .into_iter()
            .chain(AXIS_NAMES.map(|(_, flag, place)| (place, flag)));
        let (_, flag) = names
            .find(|(known, _)| *known == place)
            .ok_or_else(|| format!("--conv: unknown key {:?}", excerpt(&place, 60)))?;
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

/// Whether a `--conv` has begun and not ended.
pub fn has_open_json(command: &str) -> bool {
    command.contains("--conv") && command.matches('{').count() > command.matches('}').count()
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
pub fn read_command(line: &str, notes: &mut Notes) -> Parsed<Vec<Case>> {
    note_dropped(line, notes);
    let start = line.find("CMD=").map_or_else(
        || line.find("--").unwrap_or(0),
        |start| start + "CMD=".len(),
    );
    let start = if line[..start].ends_with(['\'', '"']) {
        start - 1
    } else {
        start
    };
    // As the binary sees it, `--conv={"a": 1}` has lost the quotes that would protect it from a shell.
    if let Some(documents) = line[start..]
        .strip_prefix("--conv=")
        .filter(|rest| rest.starts_with("{\""))
    {
        let object = |rest: &str| {
            serde_json::Deserializer::from_str(rest)
                .into_iter::<Value>()
                .next()
                .and_then(Result::ok)
        };
        return documents
            .split("--conv=")
            .map(|rest| {
                read_conv_json(&object(rest).map_or(rest.into(), |value| value.to_string()))
            })
            .collect();
    }
    let words = shlex::split(&line[start..]).ok_or("the quotes do not match")?;
    let is_shell_syntax =
        |word: &String| word.starts_with(['>', '|', ';', '&']) || word.starts_with("2>");
    let words: Vec<String> = words
        .into_iter()
        .skip_while(|word| !word.starts_with("--"))
        .take_while(|word| !is_shell_syntax(word))
        .collect();
    let Flags(flags) = Flags::parse(&words)?;

    // The script repeats the flags for each of several convolutions, then gives the tiles once.
    let tiles = flags.iter().find(|(name, _)| name == "tiles-per-ipu");
    let starts_conv =
        |name: &String| name != "conv" && flags.first().is_some_and(|(first, _)| first == name);
    let chunks = flags.chunk_by(|_, (name, _)| !starts_conv(name));
    let read = |chunk: &[(String, String)]| {
        Flags(
            chunk
                .iter()
                .filter(|flag| Some(*flag) != tiles)
                .chain(tiles)
                .cloned()
                .collect(),
        )
        .take_cases()
    };
    Ok(chunks.map(read).collect::<Parsed<Vec<_>>>()?.concat())
}
