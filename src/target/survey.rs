//! Finds out what a build of a library lacks, by trying the plainest case of each type, pass and feature.
//!
//! Only a refusal in the library's own words for "I have no such kernel" counts. Any other failure is
//! left for the campaign to find.

use crate::base::error::Result;
use crate::case::condition::Condition;
use crate::case::tags::Tag;
use crate::case::{
    AutoPad, Axis, Case, Dtype, Layout, Op, Pass, PostOp, PreOp, Quantization, QuantizedResult,
    Supports,
};
use serde::{Deserialize, Serialize};

/// Something that the adapter declares, and this build or device does not have.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Absence {
    pub condition: Condition,
    /// What the library said.
    pub message: String,
    /// The cases that it said so for.
    pub examples: Vec<Case>,
}

/// Returns the library's message, if it lacks what the case needs.
pub type Ask<'a> = dyn FnMut(&Case) -> Result<Option<String>> + 'a;

type Edit = dyn Fn(&mut Case);
/// A condition, and the least change to a plain case that meets it.
type Aspect = (&'static str, fn(&mut Case));

fn set_rank(case: &mut Case, rank: usize) {
    case.axes.resize(rank, case.axes[0]);
}

fn transpose(case: &mut Case, rank: usize) {
    case.op = Op::Transposed;
    set_rank(case, rank);
}

fn pad_before(case: &mut Case, pad: PreOp) {
    case.pre_ops = vec![pad];
    for axis in &mut case.axes {
        (axis.pre_pad_lower, axis.pre_pad_upper) = (1, 1);
    }
}

/// The wider ones come first, and spare those that they cover.
const ASPECTS: &[Aspect] = &[
    ("rank1", |c| set_rank(c, 1)),
    ("rank3", |c| set_rank(c, 3)),
    ("transposed", |c| c.op = Op::Transposed),
    ("transposed and rank1", |c| transpose(c, 1)),
    ("transposed and rank3", |c| transpose(c, 3)),
    ("pass=bwd_data,training", |c| c.pass = Pass::BwdData),
    ("pass=bwd_weights,training", |c| c.pass = Pass::BwdWeights),
    ("bwd_bias", |c| c.pass = Pass::BwdBias),
    ("training", |c| c.pass = Pass::Training),
    ("groups", |c| c.groups = 2),
    ("stride", |c| c.axes[0].stride = 2),
    ("dilation", |c| c.axes[0].dilation = 2),
    ("input_dilation", |c| c.axes[0].input_dilation = 2),
    ("padding", |c| {
        (c.axes[0].pad_lower, c.axes[0].pad_upper) = (1, 1)
    }),
    ("asymmetric_padding", |c| c.axes[0].pad_upper = 1),
    ("negative_padding", |c| c.axes[0].pad_upper = -1),
    ("same_upper", |c| c.auto_pad = AutoPad::SameUpper),
    ("same_lower", |c| c.auto_pad = AutoPad::SameLower),
    ("output_shape", |c| {
        (c.op, c.auto_pad) = (Op::Transposed, AutoPad::OutputShape)
    }),
    ("bias", |c| c.bias = true),
    ("channels_last", |c| c.layout.x = Layout::ChannelsLast),
    ("empty_batch", |c| c.batch = 0),
    ("unbatched", |c| c.unbatched = true),
    ("weights_as_inputs", |c| c.weights_as_inputs = true),
    ("dynamic_sizes", |c| c.dynamic_sizes = true),
    ("per_channel", |c| {
        c.quantization.iter_mut().for_each(|q| q.per_channel = true)
    }),
    ("wide_output_padding", |c| {
        c.op = Op::Transposed;
        (c.axes[0].dilation, c.axes[0].output_padding) = (2, 1);
    }),
    ("multiply", |c| c.post_ops = vec![PostOp::MulChannel]),
    ("pre_pad", |c| pad_before(c, PreOp::PadZeros)),
    ("pad_reflect", |c| pad_before(c, PreOp::PadReflect)),
    ("pad_edge", |c| pad_before(c, PreOp::PadEdge)),
    ("pad_circular", |c| pad_before(c, PreOp::PadCircular)),
];

/// Those of `ASPECTS`, then each post-op that has a tag. Pooling has a kernel for each rank.
fn aspects() -> Vec<(String, Box<Edit>)> {
    let boxed = |&(text, edit): &Aspect| (text.to_owned(), Box::new(edit) as Box<Edit>);
    let mut aspects: Vec<_> = ASPECTS.iter().map(boxed).collect();
    for &post_op in PostOp::ALL {
        let name = post_op.name();
        // The tag `pointwise` is about the kernel.
        if name.parse::<Tag>().is_err() || post_op == PostOp::Pointwise {
            continue;
        }
        let add = move |case: &mut Case| case.post_ops = vec![post_op];
        aspects.push((name.into(), Box::new(add)));
        if post_op.action().is_pooling() {
            let in_3d = move |case: &mut Case| {
                set_rank(case, 3);
                add(case);
            };
            aspects.push((format!("{name} and rank3"), Box::new(in_3d)));
        }
    }
    aspects
}

fn condition(text: &str) -> Condition {
    text.parse().expect("a condition of ours is valid")
}

/// The plainest case of a type, or of each operator that the type has, with the condition that it stands for.
fn plain_cases(dtype: Dtype, supports: &Supports) -> Vec<(String, Case)> {
    let rank = if supports.ranks.contains(&2) {
        2
    } else {
        supports.ranks[0]
    };
    let plain = Case {
        dtype,
        in_channels_per_group: 2,
        out_channels_per_group: 2,
        ..Case::new(vec![Axis::new(5, 2); rank])
    };
    if !dtype.is_integer() {
        return vec![(dtype.to_string(), plain)];
    }
    let mut cases = vec![(format!("{dtype} and not quantized"), plain.clone())];
    let own_result = match dtype {
        Dtype::I8 => QuantizedResult::I8,
        _ => QuantizedResult::U8,
    };
    for (form, result, qdq) in [
        ("not requantized and not qdq", QuantizedResult::F32, false),
        ("requantized and not qdq", own_result, false),
        ("qdq", own_result, true),
    ] {
        for (weights, which) in [(Dtype::I8, "not u8_weights"), (Dtype::U8, "u8_weights")] {
            let quantization = Some(Quantization {
                weights,
                // Within the 7 bits that a target with `saturates_pairs` takes, for either type of input.
                w_zero_point: if weights == Dtype::U8 { 100 } else { 0 },
                result,
                qdq,
                ..Quantization::default()
            });
            let case = Case {
                quantization,
                ..plain.clone()
            };
            cases.push((
                format!("{dtype} and quantized and {form} and {which}"),
                case,
            ));
        }
    }
    cases
}

struct Survey<'a, 'b> {
    supports: &'a Supports,
    ask: &'a mut Ask<'b>,
    absent: Vec<Absence>,
}

impl Survey<'_, '_> {
    fn is_open(&self, case: &Case) -> bool {
        let is_known = |absence: &Absence| absence.condition.holds(case);
        self.supports.allows(case) && !self.absent.iter().any(is_known)
    }

    fn absence(&mut self, text: &str, case: Case) -> Result<Option<Absence>> {
        Ok((self.ask)(&case)?.map(|message| Absence {
            condition: condition(text),
            message,
            examples: vec![case],
        }))
    }

    /// What every type lacks is one absence.
    fn try_aspect(&mut self, text: &str, edit: &Edit, present: &[(String, Case)]) -> Result<()> {
        let wanted = condition(text);
        let (mut tried, mut lacking) = (0, Vec::new());
        for (name, plain) in present {
            let mut case = plain.clone();
            edit(&mut case);
            let case = case.repaired();
            if let Some(case) = case.filter(|case| wanted.holds(case) && self.is_open(case)) {
                tried += 1;
                lacking.extend(self.absence(&format!("{name} and {text}"), case)?);
            }
        }
        if lacking.len() == tried && tried > 1 {
            let examples = lacking.iter().map(|absence| absence.examples[0].clone());
            self.absent.push(Absence {
                condition: wanted,
                message: lacking[0].message.clone(),
                examples: examples.collect(),
            });
        } else {
            self.absent.append(&mut lacking);
        }
        Ok(())
    }
}

pub fn survey(supports: &Supports, ask: &mut Ask) -> Result<Vec<Absence>> {
    let mut survey = Survey {
        supports,
        ask,
        absent: Vec::new(),
    };
    let mut present = Vec::new();
    for &dtype in &supports.dtypes {
        for (name, case) in plain_cases(dtype, supports) {
            let Some(case) = case.repaired().filter(|case| survey.is_open(case)) else {
                continue;
            };
            match survey.absence(&name, case.clone())? {
                Some(absence) => survey.absent.push(absence),
                None => present.push((name, case)),
            }
        }
    }
    for (text, edit) in aspects() {
        survey.try_aspect(&text, &edit, &present)?;
    }
    Ok(survey.absent)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn absent_from(lacks: impl Fn(&Case) -> bool) -> Vec<String> {
        let mut ask = |case: &Case| Ok(lacks(case).then(|| "no such kernel".to_owned()));
        let absent = survey(&Supports::everything(), &mut ask).unwrap();
        absent
            .iter()
            .map(|absence| absence.condition.to_string())
            .collect()
    }

    #[test]
    fn each_aspect_is_tried_and_named() {
        for (text, _) in aspects() {
            let lacked = condition(&text);
            let absent = absent_from(|case| lacked.holds(case));
            assert_eq!(absent, [lacked.to_string()], "{text}");
        }
    }

    #[test]
    fn a_lack_in_one_type_leaves_the_others_tested() {
        assert_eq!(absent_from(|case| case.dtype == Dtype::F16), ["f16"]);
        assert_eq!(
            absent_from(|case| case.dtype == Dtype::Bf16
                && case.op == Op::Transposed
                && case.rank() == 3),
            ["bf16 and transposed and rank3"]
        );
        assert!(absent_from(|case| case.batch == 7).is_empty());
    }
}
