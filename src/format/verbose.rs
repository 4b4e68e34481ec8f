//! oneDNN's verbose log. Its leading columns change with the version, so fields are found by content.

use super::benchdnn::{descriptor, finish, layout_of, post_ops_of, source_type};
use super::{Notes, Parsed};
use crate::case::{Case, Dtype, Layout, Op, Pass};
use regex::Regex;
use std::sync::LazyLock;

/// One entry of the tensors field.
struct Operand<'a> {
    dtype: Option<&'a str>,
    is_defined: bool,
    layout: Layout,
}

/// Reads `fsrc:nchw`, `src_f32::blocked:abcd:f0` or `src:f32:a:blocked:abcd::f0`.
fn operand<'a>(tensors: &'a str, name: &str) -> Option<Operand<'a>> {
    tensors.split(' ').find_map(|entry| {
        let entry = entry.strip_prefix("diff_").unwrap_or(entry);
        if let Some(tag) = entry
            .strip_prefix('f')
            .and_then(|entry| entry.strip_prefix(name)?.strip_prefix(':'))
        {
            return Some(Operand {
                dtype: None,
                is_defined: tag != "undef",
                layout: layout_of(tag),
            });
        }
        let parts: Vec<&str> = entry
            .strip_prefix(name)?
            .strip_prefix(['_', ':'])
            .filter(|rest| !rest.starts_with("fused"))?
            .split(':')
            .collect();
        // With the flag `a` the library chose the layout, so it says nothing about the caller's.
        let is_callers = parts.get(1).is_some_and(|flags| !flags.contains('a'));
        let layout = match parts.get(3) {
            Some(tag) if is_callers => layout_of(tag),
            _ => Layout::Contiguous,
        };
        Some(Operand {
            dtype: Some(parts[0]),
            is_defined: parts[0] != "undef" && parts.get(2) != Some(&"undef"),
            layout,
        })
    })
}

pub fn is_line(line: &str) -> bool {
    line.contains("_verbose,")
}

/// Whether the line about a primitive is wrapped, and `rest` is more of it.
pub fn goes_on(start: &str, rest: &str) -> bool {
    static FREE_TEXT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(",info,|,error,|,warn|:check,|:dispatch,").expect("valid pattern")
    });
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    let (fields, last) = start.rsplit_once(',').unwrap_or_default();
    let has_time = is_number(last) && fields.contains(':');
    // The time may be absent, and then only what is left of the last two fields can follow.
    let is_whole = matches!(read(start, &mut Notes::default()), Some(Ok(_)));
    let is_end = rest
        .split(',')
        .all(|part| part.is_empty() || is_number(part));
    !has_time && !FREE_TEXT.is_match(start) && (is_end || !is_whole)
}

/// Whether the word begins a tensor or an attribute, which a space sets apart from the last.
pub fn starts_entry(word: &str) -> bool {
    let name = word.strip_prefix("diff_").unwrap_or(word);
    ["src", "wei", "bia", "dst", "attr-"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// `None` for a line about anything but creating or running a convolution.
pub fn read(line: &str, notes: &mut Notes) -> Option<Parsed<Case>> {
    let fields: Vec<&str> = line[line.find("_verbose,")?..]
        .split(',')
        .map(str::trim)
        .collect();
    let kind = fields
        .iter()
        .position(|field| matches!(*field, "convolution" | "deconvolution"))?;
    let is_event = |field: &&str| {
        field.starts_with("exec") || (field.starts_with("create") && !field.contains("nested"))
    };
    let is_free_text = |field: &&str| field.ends_with(":check") || field.ends_with(":dispatch");
    if !fields[..kind].iter().any(is_event) || fields[..kind].iter().any(is_free_text) {
        return None;
    }
    let op = if fields[kind] == "convolution" {
        Op::Conv
    } else {
        Op::Transposed
    };
    Some(read_fields(op, &fields[kind + 1..], notes))
}

fn read_fields(op: Op, fields: &[&str], notes: &mut Notes) -> Parsed<Case> {
    static OUTPUT_SIZE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("o[dhw][0-9]+").expect("valid pattern"));
    let [implementation, propagation, tensors, rest @ ..] = fields else {
        return Err("the line is cut short".into());
    };
    let place = rest
        .iter()
        .position(|field| descriptor::is_descriptor(field))
        .ok_or("the line has no problem descriptor")?;
    // The time may be absent, but every descriptor ends with the last axis's padding.
    let without_number = rest[place].trim_end_matches(|c: char| c.is_ascii_digit() || c == '-');
    let ends_in_padding = without_number.ends_with("pw") && without_number != rest[place];
    if place + 1 == rest.len() && !ends_in_padding {
        return Err("the line is cut short in its problem descriptor".into());
    }
    // A fused depthwise stage rewrites the output size to its own.
    let problem = if tensors.contains("_fused") {
        notes.add("left out a fused depthwise convolution");
        OUTPUT_SIZE.replace_all(rest[place], "")
    } else {
        rest[place].into()
    };
    let mut case = descriptor::read(&problem, op, true)?.case;
    case.pass = match *propagation {
        "backward_data" => Pass::BwdData,
        "backward_weights" => Pass::BwdWeights,
        kind if kind.starts_with("forward") => Pass::Fwd,
        kind => {
            return Err(format!(
                "unknown propagation kind {:?}",
                crate::base::text::excerpt(kind, 40)
            ));
        }
    };
    let [source, bias, destination] = ["src", "bia", "dst"].map(|name| operand(tensors, name));
    let input = if case.pass == Pass::BwdData {
        &destination
    } else {
        &source
    };
    let input = input.as_ref().ok_or("the line names no source tensor")?;
    case.dtype = match input.dtype {
        Some(name) => source_type(name)?,
        None if implementation.contains("int8") => Dtype::U8,
        None => Dtype::F32,
    };
    case.bias = bias.is_some_and(|bias| bias.is_defined);
    case.layout.x = source.map_or(Layout::Contiguous, |source| source.layout);
    case.layout.dy = destination.map_or(Layout::Contiguous, |destination| destination.layout);
    let post_ops = rest[..place].iter().find_map(|field| {
        field
            .split_once("post-ops:")
            .or(field.split_once("post_ops:"))
    });
    case.post_ops = post_ops.map_or(Vec::new(), |(_, list)| {
        post_ops_of(list.split(' ').next().unwrap_or(list), notes)
    });
    if rest[..place]
        .iter()
        .any(|field| field.contains("scale") || field.contains("zero"))
    {
        notes.add(
            "left out the scales or zero points of a verbose line, which has no values for them",
        );
    }
    finish(case, notes)
}
