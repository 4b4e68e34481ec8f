//! The case's JSON: neutral defaults and loose spellings in, fixed keys out.

use super::params::{
    self, AXIS_PARAMS, COMMON_AXIS_PARAMS, COUNTS, FLIPS, Param, REQUEST_AXIS_PARAMS,
};
use super::{
    AutoPad, Axis, Case, Data, Dtype, Input, Layout, Layouts, MAX_RANK, MODEL_FORMS, Pattern,
    PlanOptions, Pool, PreOp, Quantization, View,
};
use crate::base::error::check_version;
use crate::base::text::excerpt;
use serde::de::{self, DeserializeOwned, MapAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use std::collections::BTreeMap;

/// Serialises a case as workers receive it: with the keys of version 1 that are usually left out,
/// and with later keys and values only where they need a declaration.
pub struct EveryKey<'a>(pub &'a Case);

/// A request is the stored form, and the keys that it leaves out.
#[derive(Serialize)]
struct RequestKeys<'a> {
    #[serde(flatten)]
    stored: Case,
    #[serde(flatten, serialize_with = "write_left_out_axis_keys")]
    axes: &'a [Axis],
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    views: BTreeMap<&'static str, View>,
    partials: Option<Dtype>,
    all_passes: bool,
    plan: Option<PlanOptions>,
}

impl Serialize for EveryKey<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut stored = Case {
            data: data_of_version_1(self.0.data),
            own_weights: None,
            ..self.0.clone()
        };
        let keys = RequestKeys {
            axes: &self.0.axes,
            views: views(self.0),
            partials: stored.partials.take(),
            all_passes: std::mem::take(&mut stored.all_passes),
            plan: stored.plan.take(),
            stored,
        };
        keys.serialize(serializer)
    }
}

/// One parameter as a list, with a value for each axis.
struct Along<'a>(&'a [Axis], &'a Param<Axis>);

impl Serialize for Along<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let values = self.0.iter().map(self.1.get);
        if self.1.is_flag() {
            serializer.collect_seq(values.map(|value| value != 0))
        } else {
            serializer.collect_seq(values)
        }
    }
}

pub(super) fn write_axes<S: Serializer>(axes: &[Axis], serializer: S) -> Result<S::Ok, S::Error> {
    let common = params::per_axis().take(COMMON_AXIS_PARAMS);
    let rare = params::per_axis().skip(COMMON_AXIS_PARAMS);
    let stored = common.chain(rare.filter(|param| param.is_used_on(axes)));
    serializer.collect_map(stored.map(|param| (param.key, Along(axes, param))))
}

fn write_left_out_axis_keys<S: Serializer>(
    axes: &[Axis],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let rare = AXIS_PARAMS[COMMON_AXIS_PARAMS..REQUEST_AXIS_PARAMS].iter();
    let left_out = rare.chain(&FLIPS).filter(|param| !param.is_used_on(axes));
    serializer.collect_map(left_out.map(|param| (param.key, Along(axes, param))))
}

fn views(case: &Case) -> BTreeMap<&'static str, View> {
    let mut views = BTreeMap::new();
    for input in Input::ALL {
        let layout = case.layout_of(input);
        if !Layout::BASIC.contains(&layout) {
            views.insert(input.name(), layout.view(&case.input_shape(input)));
        }
    }
    views
}

/// A worker gets the tensors, so it need not know how they were made.
fn data_of_version_1(data: Data) -> Data {
    match data.pattern {
        Pattern::SpecialWeights => Data::new(data.seed, Pattern::Special),
        Pattern::Integers | Pattern::Reals | Pattern::Special => data.plain(),
    }
}

impl<'de> Deserialize<'de> for Case {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(CaseVisitor)
    }
}

impl Case {
    /// Of the format. Any key of it may appear in a case without a `version`.
    pub(crate) const VERSION: u32 = 3;

    /// Reads a request's case. The protocol lets a later release add keys, which are left out.
    pub(crate) fn from_known_keys(mut json: Value) -> Result<Self, String> {
        let is_unknown_key =
            |cause: &str| cause.contains("unknown key") || cause.contains("unknown field");
        match Self::deserialize(&json).map_err(|cause| cause.to_string()) {
            Err(cause) if is_unknown_key(&cause) => {
                keep_keys_of(&request_with_every_key(), &mut json);
                typed(json)
            }
            read => read,
        }
    }
}

/// The JSON of a case that makes a request write its optional keys.
fn request_with_every_key() -> Value {
    let axis = Axis {
        pre_pad_lower: 1,
        pre_pad_upper: 1,
        ..Axis::new(3, 1)
    };
    let case = Case {
        plan: Some(PlanOptions::default()),
        unbatched: true,
        weights_as_inputs: true,
        dynamic_sizes: true,
        omits_defaults: true,
        inner_residual: true,
        shared_residual: true,
        pre_ops: vec![PreOp::PadZeros],
        pool: Some(Pool::default()),
        pointwise_channels: Some(1),
        quantization: Some(Quantization {
            qdq: true,
            float_ends: true,
            shared_x: true,
            shared_y: true,
            y_per_channel: true,
            w_zero_points: true,
            bias_scale: true,
            ..Quantization::default()
        }),
        ..Case::new(vec![axis])
    };
    serde_json::json!(EveryKey(&case))
}

/// Removes the keys of `json` that `model` lacks, at every depth.
fn keep_keys_of(model: &Value, json: &mut Value) {
    if let (Value::Object(known), Value::Object(fields)) = (model, json) {
        fields.retain(|key, _| known.contains_key(key));
        for (key, value) in fields {
            keep_keys_of(&known[key], value);
        }
    }
}

struct CaseVisitor;

impl<'de> de::Visitor<'de> for CaseVisitor {
    type Value = Case;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a case, which is a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Case, A::Error> {
        let mut draft = Draft {
            case: Case::new(Vec::new()),
            per_axis: Vec::new(),
        };
        let mut seen: Vec<String> = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, Value>()? {
            if seen.contains(&key) {
                return Err(de::Error::custom(format!("the key {key:?} appears twice")));
            }
            draft
                .set(&key, value)
                .map_err(|cause| de::Error::custom(format!("{}: {cause}", excerpt(&key, 40))))?;
            seen.push(key);
        }
        draft.finish().map_err(de::Error::custom)
    }
}

enum PerAxis {
    All(i64),
    Each(Vec<i64>),
}

/// A case whose rank is not known yet.
struct Draft {
    case: Case,
    per_axis: Vec<(&'static Param<Axis>, PerAxis)>,
}

fn typed<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_json::from_value(value).map_err(|cause| excerpt(&cause.to_string(), 300))
}

fn whole_number(value: &Value) -> Result<i64, String> {
    let whole_float = || {
        value
            .as_f64()
            .filter(|number| number.fract() == 0.0)
            .map(|number| number as i64)
    };
    let number = value.as_i64().or_else(whole_float);
    number.ok_or_else(|| {
        format!(
            "expected a whole number, found {}",
            excerpt(&value.to_string(), 40)
        )
    })
}

impl Draft {
    fn set(&mut self, key: &str, value: Value) -> Result<(), String> {
        let case = &mut self.case;
        match key {
            "version" => check_version(typed(whole_number(&value)?.into())?, Case::VERSION)?,
            "op" => case.op = typed(value)?,
            "pass" => case.pass = typed(value)?,
            "dtype" => case.dtype = typed(value)?,
            "auto_pad" => case.auto_pad = typed(value)?,
            "bias" => case.bias = typed(value)?,
            "pre_ops" => case.pre_ops = typed(value)?,
            "post_ops" => case.post_ops = typed(value)?,
            "pool" => case.pool = typed(value)?,
            "pointwise_channels" => case.pointwise_channels = typed(value)?,
            "quantization" => case.quantization = typed(value)?,
            _ if let Some(form) = MODEL_FORMS.iter().find(|it| it.tag.name() == key) => {
                *(form.switch)(case) = typed(value)?
            }
            "layout" if value.is_string() => case.layout = Layouts::all(typed(value)?),
            "layout" => case.layout = typed(value)?,
            "unbatched" => case.unbatched = typed(value)?,
            // A request spells out its layouts, and may be pasted into a case file.
            "views" => {}
            "partials" => case.partials = typed(value)?,
            "all_passes" => case.all_passes = typed(value)?,
            "plan" => case.plan = typed(value)?,
            "data" => case.data = typed(value)?,
            "own_weights" => case.own_weights = typed(value)?,
            _ => return self.set_number(key, &value),
        }
        Ok(())
    }

    fn set_number(&mut self, key: &str, value: &Value) -> Result<(), String> {
        if let Some(param) = COUNTS.iter().find(|param| param.key == key) {
            (param.set)(&mut self.case, whole_number(value)?);
            return Ok(());
        }
        let param = params::per_axis_named(key).ok_or(match key {
            "padding" | "pad" | "pads" => "unknown key; use pad_lower and pad_upper",
            "in_channels" | "out_channels" => {
                "unknown key; use in_channels_per_group and out_channels_per_group"
            }
            _ => "unknown key; docs/cases.md lists the keys of a case",
        })?;
        let number = |value: &Value| match value {
            Value::Bool(flag) if param.is_flag() => Ok(i64::from(*flag)),
            _ => whole_number(value),
        };
        let values = match value {
            Value::Array(values) => {
                PerAxis::Each(values.iter().map(number).collect::<Result<_, _>>()?)
            }
            _ => PerAxis::All(number(value)?),
        };
        self.per_axis.push((param, values));
        Ok(())
    }

    fn finish(self) -> Result<Case, String> {
        let Self { mut case, per_axis } = self;
        let is_given = |key: &str| per_axis.iter().any(|(param, _)| param.key == key);
        if let Some(key) = ["field", "kernel"].into_iter().find(|key| !is_given(key)) {
            return Err(format!("a case needs the key {key:?}"));
        }
        let mut lists = per_axis.iter().filter_map(|(param, values)| match values {
            PerAxis::Each(values) => Some((param.key, values.len())),
            PerAxis::All(_) => None,
        });
        let (first, rank) = lists
            .next()
            .ok_or("the rank is ambiguous: write field as a list, such as [8] or [8, 8]")?;
        if let Some((key, length)) = lists.find(|&(_, length)| length != rank) {
            return Err(format!("{first} has {rank} values but {key} has {length}"));
        }
        if rank > MAX_RANK {
            return Err(format!(
                "the rank is {rank}, and must be from 1 to {MAX_RANK}"
            ));
        }
        case.axes = vec![Axis::new(1, 1); rank];
        for (param, values) in &per_axis {
            match values {
                PerAxis::All(value) => param.spread(&mut case.axes, &[*value])?,
                PerAxis::Each(values) => param.spread(&mut case.axes, values)?,
            }
        }
        if case.auto_pad != AutoPad::None && !is_given("pad_lower") && !is_given("pad_upper") {
            case.apply_auto_pad();
        }
        case.validate()?;
        case.drop_unused();
        Ok(case)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Case, String> {
        serde_json::from_str(text).map_err(|cause| cause.to_string())
    }

    #[test]
    fn usual_spellings_give_the_same_case() {
        let exact = r#"{"dtype":"f16","field":[8,8],"kernel":[3,3],"auto_pad":"same_upper","pad_lower":[1,1],"pad_upper":[1,1]}"#;
        let loose =
            r#"{"version":2.0,"dtype":"FP16","field":[8.0,8],"kernel":3,"auto_pad":"SAME"}"#;
        assert_eq!(parse(loose).unwrap(), parse(exact).unwrap());
    }

    #[test]
    fn a_worker_reads_past_keys_from_a_later_release() {
        let later = serde_json::json!({"field": [8], "kernel": 3, "colour": 1, "data": {"seed": 4, "shade": 2}});
        assert_eq!(
            Case::from_known_keys(later),
            parse(r#"{"field":[8],"kernel":3,"data":{"seed":4}}"#)
        );
    }

    #[test]
    fn a_worker_gets_no_data_key_or_value_beyond_version_1() {
        let data = r#"{"seed":4,"pattern":"special_weights","x":{"zeros":"scattered"},"channel_scales":true}"#;
        let case = parse(&format!(r#"{{"field":[8],"kernel":3,"data":{data}}}"#)).unwrap();
        assert_eq!(serde_json::json!(case)["data"].to_string(), data);
        let plain =
            parse(r#"{"field":[8],"kernel":3,"data":{"seed":4,"pattern":"special"}}"#).unwrap();
        assert_eq!(
            serde_json::json!(EveryKey(&case)),
            serde_json::json!(EveryKey(&plain))
        );
    }

    #[test]
    fn a_request_has_each_key_of_the_protocol_once() {
        let plain = r#"{"field":[8],"kernel":3}"#;
        let full = r#"{"field":[8],"kernel":3,"flip_input":true,"kernel_pad_lower":1,"partials":"f32","all_passes":true,"plan":{}}"#;
        let keys = |text: &str| {
            let case = parse(text).unwrap();
            let request = serde_json::to_string(&EveryKey(&case)).unwrap();
            assert_eq!(parse(&request), Ok(case));
            let keys: BTreeMap<String, Value> = serde_json::from_str(&request).unwrap();
            Vec::from_iter(keys.into_keys())
        };
        assert_eq!(keys(plain), keys(full));
        assert_eq!(keys(plain).len(), 35);
    }

    #[test]
    fn a_bad_case_is_refused_with_its_cause() {
        for (text, cause) in [
            (
                r#"{"field":[8],"kernel":3,"batch":2,"unbatched":true}"#,
                "batch to be 1",
            ),
            (r#"{"field":[1e10,1e10],"kernel":1,"batch":0}"#, "2^48"),
            (
                r#"{"field":[8],"kernel":3,"data":{"w":{"zeros":"some"}}}"#,
                "use one of none, scattered",
            ),
            (r#"{"field":8,"kernel":3}"#, "ambiguous"),
            (r#"{"field":[8]}"#, "kernel"),
            (r#"{"field":[],"kernel":[]}"#, "rank is 0"),
            (r#"{"field":[8,8],"kernel":[3]}"#, "kernel has 1"),
            (
                r#"{"field":[8],"kernel":3,"strides":2}"#,
                "strides: unknown key",
            ),
            (r#"{"field":[8],"kernel":3,"kernel":2}"#, "twice"),
            (r#"{"field":[8],"kernel":3,"stride":0}"#, "stride is 0"),
            (r#"{"field":[8],"kernel":2.5}"#, "whole number"),
            (
                r#"{"field":[2],"kernel":3}"#,
                "larger than the padded input",
            ),
            (
                r#"{"field":[8],"kernel":3,"pass":"bwd_data","bias":true}"#,
                "fwd only",
            ),
            (r#"{"field":[1e10,1e10],"kernel":1}"#, "2^48"),
            (r#"{"field":[1e30],"kernel":1}"#, "must be from 1"),
            (r#"{"field":[8],"kernel":3,"version":4}"#, "version 4"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
