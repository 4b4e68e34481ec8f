//! What a target computes on the way to a case's result. Each is judged as a case of its own.

use super::data::Operands;
use super::form::Form;
use super::recipe::{Check, INTEGER_TOLERANCE};
use super::scales::Scales;
use super::{MIN_MACS_TO_PROJECT, Test, projection, references};
use crate::case::stages::{Action, Extent, post_constant};
use crate::case::{
    Case, Dtype, Extra, Input, Inputs, MAX_INTEGER, Output, Pass, PostOp, Supports, Tensor,
};

/// Begins the name of an operand of the first run.
const FIRST: &str = "first_";
/// More products of small integers could overflow `f16`.
const MAX_F16_TERMS: usize = 60_000 / (MAX_INTEGER * MAX_INTEGER);

impl Extra {
    /// Begins the message of a failure.
    pub(crate) fn phrase(self) -> &'static str {
        match self {
            Self::SecondOutput => "in the second output",
            Self::FirstRun => "in the first run, at another size",
            Self::FirstRunSecondOutput => "in the first run's second output",
            Self::Forward => "in the forward pass before the gradient",
            Self::LaterCall => "in a later call on the same operands",
            Self::RefilledX => "in a later call, after x was refilled in place",
            Self::RefilledW => "in a later call, after w was refilled in place",
            Self::EarlierResult => "in the first result, once a later call had changed it",
        }
    }
}

/// The case at the size that runs first. The batch shrinks where it can and each axis grows, so
/// that stale sizes are wrong in both ways. A size stays if the target does not take the other.
pub fn first_run(case: &Case, promises: &Supports) -> Option<Case> {
    if !case.dynamic_sizes || !promises.extras.contains(&Extra::FirstRun) {
        return None;
    }
    let other_batch = if case.batch > 1 {
        case.batch - 1
    } else {
        case.batch + 1
    };
    let resized = |(batch, growth): (i64, i64)| {
        let mut resized = Case {
            batch,
            ..case.clone()
        };
        for axis in &mut resized.axes {
            axis.field += growth;
        }
        resized.apply_auto_pad();
        resized
    };
    let sizes = [(other_batch, 1), (case.batch, 1), (other_batch, 0)];
    let is_taken = |resized: &Case| resized.validate().is_ok() && promises.allows(resized);
    let taken = sizes.into_iter().map(resized).find(is_taken);
    Some(taken.unwrap_or_else(|| case.clone()))
}

/// Adds the operands whose shape differs in the first run. They repeat the case's finite values.
pub(super) fn add_first_operands(first: &Case, inputs: &mut Inputs) {
    let mut shapes = vec![(Input::X.name().to_owned(), first.x_shape())];
    for (position, post_op) in first.post_ops.iter().enumerate() {
        let name = match post_op.action() {
            Action::Add(Extent::Tensor) => Input::Residual.name().to_owned(),
            Action::Multiply(Extent::Tensor) => post_constant(position),
            _ => continue,
        };
        shapes.push((name, first.y_shape()));
    }
    let mut added = Vec::new();
    for (name, tensor) in inputs.named() {
        if let Some((_, shape)) = shapes.iter().find(|(resized, _)| resized == name) {
            added.push((format!("{FIRST}{name}"), repeated(tensor, shape)));
        }
    }
    inputs.constants.extend(added);
}

/// Each channel keeps its own values, and so its scale. They are reversed, so that a result left
/// over from this run is wrong for the next.
fn repeated(tensor: &Tensor, shape: &[usize]) -> Tensor {
    let planes: Vec<&[f32]> = tensor
        .data
        .chunks(tensor.shape[2..].iter().product())
        .collect();
    let mut data = Vec::new();
    for plane in planes.iter().cycle().take(shape[0] * shape[1]) {
        let values = plane.iter().rev().cycle();
        data.extend(values.take(shape[2..].iter().product()));
    }
    // An empty batch has nothing to repeat.
    data.resize(shape.iter().product(), 0.0);
    Tensor {
        shape: shape.to_vec(),
        data,
    }
}

fn up_to_second_output(case: &Case) -> Option<Case> {
    let mut post_ops = case.post_ops.iter();
    let position = post_ops.position(|&post_op| post_op == PostOp::SecondOutput)?;
    let mut case = case.clone();
    case.post_ops.truncate(position);
    Some(case)
}

impl Test {
    /// The extras that the target gives and that this case has, each with its shape.
    pub fn extra_shapes(&self) -> impl Iterator<Item = (Extra, Vec<usize>)> {
        let with_shape = |&extra| Some((extra, self.case_of(extra)?.result_shape()));
        self.extras.iter().filter_map(with_shape)
    }

    fn case_of(&self, extra: Extra) -> Option<Case> {
        let first_run = self.operands.first_run.as_ref();
        match extra {
            Extra::SecondOutput => up_to_second_output(&self.case),
            Extra::FirstRun => first_run.cloned(),
            Extra::FirstRunSecondOutput => up_to_second_output(first_run?),
            Extra::Forward => self.forward_case(),
            Extra::LaterCall | Extra::EarlierResult | Extra::RefilledX | Extra::RefilledW => {
                let can_be_negated = self.case.pass == Pass::Fwd && !self.case.dtype.is_integer();
                can_be_negated.then(|| self.case.clone())
            }
        }
    }

    /// `None` where the data, which was made for the gradients, leaves the forward pass no one answer.
    fn forward_case(&self) -> Option<Case> {
        let (case, operands) = (&self.case, &self.operands);
        if case.pass == Pass::Fwd || case.macs() >= MIN_MACS_TO_PROJECT {
            return None;
        }
        let forward = case.in_pass(Pass::Fwd);
        let may_overflow = case.pass == Pass::Training
            && (!operands.scales.are_all_one()
                || case.dtype == Dtype::F16
                    && Form::of(&forward, Output::Y).terms() > MAX_F16_TERMS);
        (operands.special.is_none() && !may_overflow).then_some(forward)
    }

    /// The test that judges an extra.
    pub fn of_extra(&self, extra: Extra) -> Option<Self> {
        let case = self.case_of(extra)?;
        let mut operands = self.operands.clone();
        match extra {
            Extra::FirstRun | Extra::FirstRunSecondOutput => use_first_operands(&mut operands),
            Extra::Forward => use_for_forward(&case, &mut operands),
            Extra::RefilledX => negate(&mut operands.inputs.x),
            Extra::RefilledW => negate(&mut operands.inputs.w),
            Extra::SecondOutput | Extra::LaterCall | Extra::EarlierResult => {}
        }
        let projects = self.expected.is_none() && projection::applies(&case, &operands);
        Some(Self {
            expected: (!projects).then(|| references(&case, &operands)),
            extras: Vec::new(),
            case,
            operands,
        })
    }
}

fn negate(tensor: &mut Tensor) {
    for value in &mut tensor.data {
        *value = -*value;
    }
}

fn use_first_operands(operands: &mut Operands) {
    for (name, tensor) in operands.inputs.constants.clone() {
        if let Some(name) = name.strip_prefix(FIRST) {
            operands.inputs.insert(name, tensor);
        }
    }
    operands.special = operands.special.filter(|special| special.input != Input::X);
}

/// Zeros stand in for an operand that the gradient does not read, and the result is then zero.
fn use_for_forward(forward: &Case, operands: &mut Operands) {
    operands.recipe.allow_any_sums();
    for input in [Input::X, Input::W] {
        let tensor = operands.inputs.get_mut(input);
        if tensor.shape.is_empty() {
            tensor.shape = forward.input_shape(input);
            tensor.data = vec![0.0; tensor.shape.iter().product()];
            operands.recipe.check = Check::Exact(INTEGER_TOLERANCE);
            operands.scales = Scales::default();
        }
    }
}
