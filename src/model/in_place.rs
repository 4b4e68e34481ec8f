//! Whether the whole model shows what one of its layers showed alone.
//!
//! The model runs again, and hands over the layer's operands and its result. The oracle judges that
//! result, and the cut layer's on the same operands.

use super::whole::Report;
use super::{LayerRecord, Runner, Whole};
use crate::base::error::Result;
use crate::case::quantization::byte_range;
use crate::case::{Case, Dtype, Numbers, Tensor};
use crate::format::model::{End, Ends, Model, ModelLayer};
use crate::oracle::{Symptom, Test, Verdict, judge_as_computed};
use crate::target::{self, TargetSpec};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InPlace {
    /// Its result is wrong there too, as this says.
    Wrong(String),
    /// It is right there, and the cut layer has these symptoms on the same operands.
    OnlyTheCut(Vec<Symptom>),
    /// Both are right on those operands.
    NotOnThisInput,
    /// For this reason.
    Unknown(String),
}

/// The model's values as the case has them.
fn in_case(end: &End, mut tensor: Tensor, dtype: Option<Dtype>) -> Tensor {
    if let Some(((scale, zero_point), dtype)) = end.steps.zip(dtype) {
        let (least, most) = byte_range(dtype).into_inner();
        for value in &mut tensor.data {
            let steps = (*value / scale).round_ties_even() + zero_point as f32;
            *value = steps.clamp(least as f32, most as f32);
        }
    }
    tensor
}

/// The case on the model's operands, and the model's result.
fn as_it_ran(case: &Case, ends: &Ends, report: Report) -> Option<(Case, Tensor)> {
    let mut case = case.clone();
    let mut values = report.values.into_iter();
    for (name, end) in &ends.operands {
        let tensor = in_case(end, values.next()?, Some(case.dtype));
        let shape = if name == "x" {
            case.x_shape()
        } else {
            case.y_shape()
        };
        let numbers = Numbers::try_from(tensor.data).ok();
        let numbers = numbers.filter(|_| tensor.shape == shape)?;
        let operands = &mut case.own_weights.as_mut()?.operands;
        operands.insert(name.clone(), numbers);
    }
    let result_type = case.quantization.and_then(|it| it.result.byte_type());
    let results = ends.results.iter().zip(values);
    let sum = results
        .map(|(end, tensor)| in_case(end, tensor, result_type))
        .reduce(|mut sum, more| {
            (sum.data.iter_mut().zip(more.data)).for_each(|(sum, more)| *sum += more);
            sum
        })?;
    Some((case, sum))
}

impl Runner<'_> {
    /// `spec` is that of the variant under which the layer failed.
    pub fn in_place(
        &self,
        spec: &TargetSpec,
        model: &Model,
        layer: &ModelLayer,
        row: &LayerRecord,
    ) -> Result<InPlace> {
        let unknown = |why: &str| Ok(InPlace::Unknown(why.into()));
        let (Some(case), Some(ends)) = (&layer.case, &layer.ends) else {
            return unknown("its case is not exactly the model's layer");
        };
        let all = ends.operands.values().chain(&ends.results);
        let names: Vec<&str> = all.map(|end| end.value.as_str()).collect();
        // Another reader would keep a runtime from fusing a quantised layer.
        let ends_there = case.quantization.is_some_and(|it| !it.shared_y);
        let report = self.run(spec, model, &names, ends_there)?;
        if report.whole != Whole::Ran {
            return unknown("the model did not run with the layer's values as outputs");
        }
        let kernel = report.kernel_of(layer);
        let is_same_kernel = kernel.map(|it| &it.kernel) == row.kernel_in_model.as_ref();
        let computed_in = kernel.and_then(|it| it.computed_in.clone());
        let Some((case, result)) = as_it_ran(case, ends, report) else {
            return unknown("its operands there have other shapes, or are not finite");
        };
        let test = Test::new(&case, self.supports);
        let verdict =
            judge_as_computed(&test, self.supports, computed_in.as_deref(), &result.into());
        if let Some(failure) = verdict.failures().first() {
            let mismatch = failure.mismatch.as_ref().map(ToString::to_string);
            return Ok(InPlace::Wrong(mismatch.unwrap_or(failure.message.clone())));
        }
        if !is_same_kernel || verdict != (Verdict::Pass { weak: false }) {
            return unknown("its result there says too little, or came from another kernel");
        }
        let alone = target::open(spec, self.scratch)?.run(&[case])?.verdict;
        let symptoms = alone.into_failures().into_iter().map(|it| it.symptom);
        Ok(match Vec::from_iter(symptoms) {
            symptoms if symptoms.is_empty() => InPlace::NotOnThisInput,
            symptoms => InPlace::OnlyTheCut(symptoms),
        })
    }
}
