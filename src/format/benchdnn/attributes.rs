//! benchdnn's scales, zero points and post-ops, as far as a case can hold them.

use crate::case::quantization::byte_range;
use crate::case::{Case, Dtype, PostOp, Quantization, QuantizedResult};
use crate::format::Notes;
use crate::format::is_power_of_two;

fn post_op_text(post_op: PostOp) -> Option<&'static str> {
    Some(match post_op {
        PostOp::Add => "sum",
        PostOp::Relu => "relu",
        PostOp::Clip => "clip:0:6",
        PostOp::LeakyRelu => "relu:0.5",
        PostOp::Prelu => "prelu:per_oc",
        PostOp::AddScalar => "add:f32:common",
        PostOp::AddChannel => "add:f32:per_oc",
        PostOp::MulScalar => "mul:f32:common",
        PostOp::MulChannel => "mul:f32:per_oc",
        PostOp::Mul => "mul:f32:per_tensor",
        _ => return None,
    })
}

/// `None` if benchdnn has no word for something in the case.
pub fn write(case: &Case) -> Option<Vec<String>> {
    let mut scales = Vec::new();
    let mut zero_points = Vec::new();
    if let Some(quantization) = case.quantization {
        if quantization.qdq || quantization.float_ends || quantization.weights != Dtype::I8 {
            return None;
        }
        scales = scale_texts(quantization);
        for (argument, value) in [
            ("src", quantization.x_zero_point),
            ("wei", quantization.w_zero_point),
            ("dst", quantization.y_zero_point),
        ] {
            if value != 0 {
                zero_points.push(format!("{argument}:common:{value}"));
            }
        }
    }
    // With neither, the problem would be a plain integer one, which takes fewer post-ops.
    if case.has_neighbours()
        && case.dtype.is_integer()
        && scales.is_empty()
        && zero_points.is_empty()
    {
        return None;
    }
    let mut post_ops = Vec::new();
    for &post_op in &case.post_ops {
        post_ops.push(post_op_text(post_op)?.to_owned());
    }
    let mut arguments = Vec::new();
    for (name, items) in [
        ("scales", scales),
        ("zero-points", zero_points),
        ("post-ops", post_ops),
    ] {
        if !items.is_empty() {
            arguments.push(format!("--attr-{name}={}", items.join("+")));
        }
    }
    Some(arguments)
}

/// A case holds only the kind of its scales, so these values are examples of that kind.
fn scale_texts(quantization: Quantization) -> Vec<String> {
    if quantization.result == QuantizedResult::I32 {
        return Vec::new();
    }
    let source = if quantization.arbitrary_scales {
        0.3
    } else {
        0.25
    };
    let weights = if quantization.per_channel {
        "per_oc"
    } else {
        "common:0.5"
    };
    let mut scales = vec![format!("src:common:{source}"), format!("wei:{weights}")];
    if quantization.result.byte_type().is_some() {
        scales.push("dst:common:2".into());
    }
    scales
}

/// From a list such as `sum:0.5+eltwise_relu`, in benchdnn's words or those of the verbose log.
pub fn post_ops_of(list: &str, notes: &mut Notes) -> Vec<PostOp> {
    let mut post_ops = Vec::new();
    for item in list
        .split(['+', ';'])
        .map(|item| item.trim_matches('\''))
        .filter(|item| !item.is_empty())
    {
        let post_op = post_op_of(item);
        let name = item.split(':').next().unwrap_or(item);
        match post_op {
            None => notes.add(&format!("left out the post-op {name}")),
            Some(PostOp::Add) if name == "sum" && item != "sum" => {
                notes.add("left out the scale, zero point or type of a sum")
            }
            Some(PostOp::Clip | PostOp::LeakyRelu) => {
                notes.add("replaced the constants of a clip or a leaky ReLU")
            }
            Some(_) => {}
        }
        post_ops.extend(post_op);
    }
    post_ops
}

fn post_op_of(item: &str) -> Option<PostOp> {
    let item = item
        .trim_start_matches("eltwise_")
        .trim_start_matches("binary_");
    let parts: Vec<&str> = item.split(':').collect();
    let by_mask = |scalar, channel, tensor| match parts.get(2).copied() {
        None | Some("common" | "0") => scalar,
        Some("per_oc" | "per_dim_1" | "2") => channel,
        Some(_) => tensor,
    };
    Some(match parts[..] {
        ["sum", ..] => PostOp::Add,
        ["relu", slope, ..] if slope.parse() != Ok(0.0) => PostOp::LeakyRelu,
        ["relu", ..] => PostOp::Relu,
        ["clip" | "clip_v2" | "brelu" | "bounded_relu", ..] => PostOp::Clip,
        ["prelu", ..] => PostOp::Prelu,
        ["add", ..] => by_mask(PostOp::AddScalar, PostOp::AddChannel, PostOp::Add),
        ["mul", ..] => by_mask(PostOp::MulScalar, PostOp::MulChannel, PostOp::Mul),
        _ => return None,
    })
}

/// The argument, the policy and any value of each item, as in `src:common:0.5*`.
fn items(list: &str) -> impl Iterator<Item = (&str, &str, Option<f64>)> {
    list.split('+').filter_map(|item| {
        let mut parts = item.split(':');
        let argument = parts.next()?.trim_end_matches('0');
        let policy = parts.next()?;
        let value = parts
            .next()
            .and_then(|value| value.trim_end_matches('*').parse().ok());
        Some((argument, policy, value))
    })
}

/// Whether the mantissa is 0. The shift drops the sign and the 11 bits of the exponent.
/// `result` is the type of the destination.
pub fn add_scales(case: &mut Case, result: QuantizedResult, list: &str) {
    for (argument, policy, value) in items(list) {
        let quantization = case.quantization.get_or_insert_default();
        quantization.result = result;
        quantization.per_channel |= argument == "wei" && policy.starts_with("per_");
        quantization.arbitrary_scales |= value.is_some_and(|value| !is_power_of_two(value));
    }
}

/// Leaves out a zero point for each channel, and one that its tensor's type cannot hold.
pub fn add_zero_points(case: &mut Case, result: QuantizedResult, list: &str, notes: &mut Notes) {
    for (argument, _, value) in items(list) {
        let quantization = case.quantization.get_or_insert_default();
        quantization.result = result;
        let (zero_point, dtype) = match argument {
            "src" => (&mut quantization.x_zero_point, Some(case.dtype)),
            "wei" => (&mut quantization.w_zero_point, Some(Dtype::I8)),
            "dst" => (&mut quantization.y_zero_point, result.byte_type()),
            _ => continue,
        };
        let fits = |value: &i64| dtype.is_some_and(|dtype| byte_range(dtype).contains(value));
        match value.map(|value| value as i64).filter(fits) {
            Some(value) => *zero_point = value,
            None => {
                notes.add("left out a zero point that is per channel or outside its tensor's type")
            }
        }
    }
}
