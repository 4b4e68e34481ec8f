//! A clause as words that complete the sentence "The bug needs …".

use super::{Choice, Clause, Comparison, Operand, Operator, Term, Where};
use crate::case::Pass;
use crate::case::tags::Tag;

impl Clause {
    pub fn words(&self) -> String {
        match self {
            Self::Has(tag) => tag.phrase().into(),
            Self::Lacks(tag) => absence(*tag),
            Self::Choice(choice) => choice_words(choice),
            Self::Comparison(comparison) => comparison_words(comparison),
        }
    }

    /// Words for breaking it. `None` for what a user cannot choose: the operation, pass and data.
    pub fn opposite_words(&self) -> Option<String> {
        Some(match self {
            Self::Has(Tag::Conv | Tag::Transposed) | Self::Choice(Choice::Pass(_)) => return None,
            Self::Has(tag) if tag.is_about_values() => return None,
            Self::Has(tag) => absence(*tag),
            Self::Lacks(tag) => tag.phrase().into(),
            Self::Choice(choice) => format!("anything but {}", choice_words(choice)),
            Self::Comparison(comparison) => comparison_words(&comparison.opposite()?),
        })
    }
}

fn absence(tag: Tag) -> String {
    let phrase = tag.phrase();
    if let Some(noun) = phrase.strip_suffix(" > 1") {
        return format!("{noun} = 1");
    }
    if let Some(operand) = phrase.strip_suffix(" not contiguous") {
        return format!("{operand} contiguous");
    }
    let noun = phrase
        .strip_prefix("a ")
        .or(phrase.strip_prefix("an "))
        .or(phrase.strip_prefix("the model's "))
        .unwrap_or(phrase);
    format!("no {noun}")
}

fn lacks_only_bias_gradient(passes: &[Pass]) -> bool {
    let mut missing = Pass::ALL.iter().filter(|pass| !passes.contains(pass));
    missing.next() == Some(&Pass::BwdBias) && missing.next().is_none()
}

fn choice_words(choice: &Choice) -> String {
    let (key, values) = choice.key_and_values();
    match choice {
        Choice::Pass(passes) if lacks_only_bias_gradient(passes) => {
            "any pass but the bias gradient".into()
        }
        // Each of these values is the name of a tag too.
        Choice::Op(_) | Choice::Pass(_) | Choice::Dtype(_) => {
            let tags = values.iter().filter_map(|value| value.parse::<Tag>().ok());
            tags.map(Tag::phrase).collect::<Vec<_>>().join(" or ")
        }
        Choice::XLayout(layouts) | Choice::WLayout(layouts) | Choice::DyLayout(layouts) => {
            let words: Vec<&str> = layouts.iter().map(|layout| layout.words()).collect();
            format!(
                "{} {}",
                key.trim_start_matches("layout."),
                words.join(" or ")
            )
        }
        _ => format!("{} {}", key.replace('_', " "), values.join(" or ")),
    }
}

fn noun(term: Term) -> String {
    let noun = match term.quantity.key() {
        "rank" => "spatial axes",
        "in_channels" => "input channels",
        "out_channels" => "output channels",
        "in_channels_per_group" => "input channels per group",
        "out_channels_per_group" => "output channels per group",
        "x_elements" => "elements of x",
        "w_elements" => "elements of w",
        "y_elements" => "elements of y",
        "terms" => "terms in each sum",
        "post_op_count" => "stages after it",
        "pad_lower" => "lower padding",
        "pad_upper" => "upper padding",
        "field" => "input size",
        "output" => "output size",
        "span" => "the dilated kernel",
        "remainder" => "inputs that the stride leaves over",
        "overhang" => "upper padding in use",
        "live_taps" => "taps that meet the input",
        key => return key.replace('_', " "),
    };
    noun.into()
}

fn place(term: Term) -> String {
    match term.axes {
        _ if !term.quantity.is_per_axis() => String::new(),
        Where::Each => " on every axis".into(),
        // "Stride > 1" already reads as "on some axis".
        Where::Any => String::new(),
        Where::At(0) => " on the first axis".into(),
        Where::At(-1) => " on the last axis".into(),
        Where::At(index) => format!(" on axis {index}"),
    }
}

fn operand_words(operand: Operand) -> String {
    match operand {
        Operand::Number(number) => number.to_string(),
        Operand::Term(term) if term.axes == Where::Each => noun(term),
        Operand::Term(term) => noun(term) + &place(term),
    }
}

/// `None` unless the comparison simply says whether a tensor is flipped.
fn flip_words(comparison: &Comparison) -> Option<String> {
    let tensor = comparison.left.quantity.key().strip_prefix("flip_")?;
    let state = match (comparison.operator, &comparison.right[..]) {
        (Operator::Equal | Operator::AtLeast, [Operand::Number(1)]) => "a flipped",
        (Operator::Equal | Operator::AtMost, [Operand::Number(0)]) => "an unflipped",
        _ => return None,
    };
    Some(format!("{state} {tensor}{}", place(comparison.left)))
}

fn comparison_words(comparison: &Comparison) -> String {
    if let Some(words) = flip_words(comparison) {
        return words;
    }
    let Comparison {
        left,
        modulus,
        operator,
        right,
    } = comparison;
    let symbol = match operator {
        Operator::Equal => "=",
        Operator::NotEqual => "≠",
        Operator::AtLeast => "≥",
        Operator::AtMost => "≤",
        Operator::Above | Operator::Below => operator.symbol(),
    };
    let values: Vec<String> = right.iter().copied().map(operand_words).collect();
    let values = values.join(" or ");
    let test = match (modulus.map(operand_words), operator, values.as_str()) {
        (None, ..) => format!("{symbol} {values}"),
        (Some(modulus), Operator::Equal, "0") => format!("a multiple of {modulus}"),
        (Some(modulus), Operator::NotEqual, "0") => format!("not a multiple of {modulus}"),
        (Some(modulus), Operator::Equal, _) => format!("{values} over a multiple of {modulus}"),
        (Some(modulus), ..) => format!("modulo {modulus} {symbol} {values}"),
    };
    // If the right side names an axis too, the left side's axis comes first, so as not to be
    // read as the right side's.
    let has_place =
        |operand: &Operand| matches!(operand, Operand::Term(term) if term.axes != Where::Each);
    if right.iter().any(has_place) {
        format!("{}{} {test}", noun(*left), place(*left))
    } else {
        format!("{} {test}{}", noun(*left), place(*left))
    }
}
