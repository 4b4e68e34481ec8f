//! A finding in one sentence, such as "Conv with groups and a fused Add gives wrong values".

use super::{Setting, changes_an_input, has_wrong_type};
use crate::base::text;
use crate::case::tags::{LARGE, Role, Tag, Tags};
use crate::case::{Case, Dtype, Op, Pass};
use crate::oracle::{FailureKind, MODIFIED_INPUT, Symptom};
use crate::target::{Program, Terms, library};
use crate::triage::Finding;

/// More would not be read.
const MAX_FEATURES: usize = 4;

fn operator(case: &Case, terms: Terms) -> String {
    let rank = case.rank();
    match (terms, case.op) {
        (Terms::Torch, Op::Conv) => format!("conv{rank}d"),
        (Terms::Torch, Op::Transposed) => format!("conv_transpose{rank}d"),
        (Terms::Onnx, Op::Conv) if Tag::Qdq.holds(case) => "Conv".into(),
        (Terms::Onnx, Op::Conv) if Tag::Requantized.holds(case) => "QLinearConv".into(),
        (Terms::Onnx, Op::Conv) if case.dtype.is_integer() => "ConvInteger".into(),
        (Terms::Onnx, Op::Conv) => "Conv".into(),
        (Terms::Onnx, Op::Transposed) => "ConvTranspose".into(),
        (Terms::Jax, Op::Conv) => "conv_general_dilated".into(),
        (Terms::Jax, Op::Transposed) => "conv_transpose".into(),
        (Terms::Plain, Op::Conv) => format!("{rank}-D convolution"),
        (Terms::Plain, Op::Transposed) => format!("{rank}-D transposed convolution"),
    }
}

/// What a library calls a tag, where that is not the tag's own phrase.
fn term(tag: Tag, terms: Terms) -> Option<&'static str> {
    Some(match (tag, terms) {
        (Tag::Groups, Terms::Jax) => "feature groups",
        (Tag::Groups, _) => "groups",
        (Tag::Stride, _) => "a stride",
        (Tag::Dilation, Terms::Jax) => "rhs_dilation",
        (Tag::Dilation, _) => "dilation",
        (Tag::InputDilation, Terms::Jax) => "lhs_dilation",
        (Tag::OutputPadding, Terms::Torch | Terms::Onnx) => "output_padding",
        (Tag::SameUpper, Terms::Torch) => "padding=\"same\"",
        (Tag::Valid, Terms::Torch) => "padding=\"valid\"",
        (Tag::SameUpper, Terms::Onnx) => "auto_pad=SAME_UPPER",
        (Tag::SameLower, Terms::Onnx) => "auto_pad=SAME_LOWER",
        (Tag::Valid, Terms::Onnx) => "auto_pad=VALID",
        (Tag::SameUpper, Terms::Jax) => "padding=\"SAME\"",
        (Tag::SameLower, Terms::Jax) => "padding=\"SAME_LOWER\"",
        (Tag::Valid, Terms::Jax) => "padding=\"VALID\"",
        (Tag::Add, Terms::Onnx) => "a fused Add",
        (Tag::Relu, Terms::Onnx) => "a fused Relu",
        _ => return None,
    })
}

/// Whether the operator or a more exact tag already says it.
fn is_implied(tag: Tag, tags: Tags, terms: Terms) -> bool {
    match tag {
        Tag::Conv | Tag::Transposed | Tag::AutoPad | Tag::PostOps | Tag::Layouts => true,
        Tag::Neighbours => true,
        Tag::Quantized => {
            tags.has(Tag::Requantized) || tags.has(Tag::PerChannel) || tags.has(Tag::XZeroPoint)
        }
        Tag::Requantized => {
            matches!(terms, Terms::Onnx) || tags.has(Tag::Qdq) || tags.has(Tag::OtherResult)
        }
        Tag::SecondReader => tags.has(Tag::SecondOutput),
        Tag::PrePad => {
            let kinds = [
                Tag::PreCrop,
                Tag::PadConstant,
                Tag::PadReflect,
                Tag::PadEdge,
                Tag::PadCircular,
            ];
            kinds.into_iter().any(|kind| tags.has(kind))
        }
        Tag::XLayout | Tag::WLayout | Tag::DyLayout => true,
        Tag::Padding => tags.has(Tag::AsymmetricPadding),
        Tag::Special => tags.has(Tag::SpecialWeights),
        Tag::ZeroInBias => tags.has(Tag::ZeroBias),
        Tag::SmallValues => tags.has(Tag::Subnormal),
        Tag::ZeroInW => tags.has(Tag::TwoOfFour) || tags.has(Tag::ZeroFilter),
        _ => false,
    }
}

/// What shrinking could not take away.
fn features(case: &Case, terms: Terms) -> Vec<String> {
    let mut features = Vec::new();
    let tags = Tags::of(case);
    for tag in (tags & Tags::with_roles(&[Role::Feature, Role::Setting])).iter() {
        if !is_implied(tag, tags, terms) {
            features.push(term(tag, terms).unwrap_or(tag.phrase()).to_owned());
        }
    }
    let per_group = if case.groups > 1 { " per group" } else { "" };
    if case.in_channels_per_group >= LARGE {
        let channels = case.in_channels_per_group;
        features.push(format!("{channels} input channels{per_group}"));
    }
    if case.out_channels_per_group >= LARGE {
        let channels = case.out_channels_per_group;
        features.push(format!("{channels} output channels{per_group}"));
    }
    if case.batch >= LARGE {
        features.push(format!("a batch of {}", case.batch));
    }
    if case.any_axis(|axis| axis.kernel >= LARGE) {
        features.push(format!("a kernel of {} taps", case.taps()));
    }
    features.truncate(MAX_FEATURES);
    features
}

fn outcome(finding: &Finding) -> &str {
    match finding.failure.kind() {
        _ if let Symptom::FailedOwnCheck(words) = &finding.failure.symptom
            && !words.is_empty() =>
        {
            words
        }
        _ if has_wrong_type(finding) => "gives the wrong type",
        _ if finding.failure.message.starts_with(MODIFIED_INPUT) => "modifies its input",
        FailureKind::WrongResult if changes_an_input(finding) => "writes outside its result",
        FailureKind::WrongResult => "gives wrong values",
        FailureKind::WrongShape => "gives the wrong shape",
        FailureKind::Error => "fails with an error",
        FailureKind::Crash => "crashes",
        FailureKind::Timeout => "hangs",
        FailureKind::Nondeterministic => "gives other values each time",
        FailureKind::Expectation => "breaks a rule on its log",
    }
}

pub fn of(finding: &Finding, setting: &Setting) -> String {
    let terms = match &setting.target.program {
        Program::Library { name, .. } => library(name).map_or(Terms::Plain, |known| known.terms),
        Program::Kernel { .. } => Terms::Torch,
        _ => Terms::Plain,
    };
    let case = finding.failure.case();
    let mut title = match case.pass {
        Pass::Fwd => String::new(),
        Pass::BwdData => "The input gradient of ".into(),
        Pass::BwdWeights => "The weight gradient of ".into(),
        Pass::BwdBias => "The bias gradient of ".into(),
        Pass::Training => "A training step of ".into(),
    };
    title += &operator(case, terms);
    if case.dtype != Dtype::F32 {
        title += &format!(" in {}", case.dtype);
    }
    // The features of a case that was not shrunk are mostly innocent.
    let features = features(case, terms);
    if finding.is_minimal && !features.is_empty() {
        title += &format!(" with {}", text::list(&features));
    }
    if finding.is_flaky() && finding.failure.kind() != FailureKind::Nondeterministic {
        title += " sometimes";
    }
    title += &format!(" {}", outcome(finding));
    if finding.failure.is_in_a_batch() {
        title += " beside another convolution";
    } else if finding.needs_history() {
        title += " after an earlier call";
    }
    title
}

pub fn with_target(finding: &Finding, setting: &Setting) -> String {
    format!("{}: {}", setting.target_name(), of(finding, setting))
}
