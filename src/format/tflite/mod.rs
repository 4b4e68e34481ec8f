//! The convolutions of a LiteRT model, which records the shape of every tensor.

mod convolution;
mod schema;

use super::Parsed;
use super::model::{Model, ModelLayer, Problem};
use super::onnx::Sizes;
use convolution::{KINDS, Reader};
use schema::DEQUANTIZE;
use std::path::PathBuf;

/// Each holds up to a scale and a bias for every channel.
const MAX_LAYERS: usize = 5000;

/// The model, and why any of its convolutions cannot be read. `file` is absent if it is no file of its own.
pub fn read(
    contents: &[u8],
    file: Option<PathBuf>,
    sizes: &mut Sizes,
    wants_own_weights: bool,
) -> Parsed<(Model, Vec<Problem>)> {
    let graphs = schema::graphs(contents)?;
    let mut model = Model {
        format: "tflite",
        file: file.clone(),
        ..Model::default()
    };
    let mut problems = Vec::new();
    for graph in &graphs {
        let dequantizes = graph.operators.iter().filter(|it| it.code == DEQUANTIZE);
        let reader = Reader {
            graph,
            narrow_forms: dequantizes
                .filter_map(|it| Some((it.output, *it.inputs.first()?)))
                .collect(),
            contents,
            file: file.as_deref(),
            wants_own_weights,
        };
        for operator in &graph.operators {
            let upper_name = operator.name.to_ascii_uppercase();
            if !upper_name.replace("CONVERT", "").contains("CONV") {
                *model.other_nodes.entry(operator.name.clone()).or_default() += 1;
                continue;
            }
            if model.layers.len() + problems.len() >= MAX_LAYERS {
                return Err(format!("it has over {MAX_LAYERS} convolutions"));
            }
            // An operator has no name of its own.
            let mut name = graph.tensor(operator.output)?.name;
            if name.is_empty() {
                name = format!("tensor {}", operator.output);
            }
            let layer = match KINDS.iter().find(|kind| kind.name == operator.name) {
                Some(kind) => reader.layer(kind, operator, sizes),
                None => Ok(Err("convfuzz does not know it".into())),
            };
            match layer {
                Err(cause) => problems.push((name, cause)),
                Ok(Ok(cut)) => model.layers.push(cut.into_layer(&name)),
                Ok(Err(cause)) => {
                    model
                        .layers
                        .push(ModelLayer::left_out(&name, &operator.name, &cause))
                }
            }
        }
    }
    for graph in graphs.iter().take(1) {
        for input in graph.inputs {
            let tensor = graph.tensor(input.into())?;
            model.inputs.insert(tensor.name, tensor.shape);
        }
    }
    Ok((model, problems))
}
