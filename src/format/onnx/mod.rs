//! The convolutions of an ONNX model, with the sizes that they have when it runs.

mod chains;
mod convolution;
mod neighbours;
mod proto;
mod quantized;
mod shapes;
mod sizes;
mod storage;
mod walk;

pub use sizes::Sizes;

use super::model::{self, ModelLayer, Problem};
use super::{Notes, Parsed};
use prost::Message;
use proto::{Graph, Model, Node};
use shapes::Value;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use storage::Storage;
use walk::Known;

/// Protocol buffers end here, and larger models keep their weights in other files.
pub const MAX_BYTES: u64 = 2 << 30;

/// Turns the convolutions of one graph into cases.
struct Reader<'a, 'r> {
    storage: &'r Storage,
    known: &'r Known<'a>,
    uses: Uses<'a>,
    wants_own_weights: bool,
}

/// Who reads each value of one graph.
struct Uses<'a> {
    readers: HashMap<&'a str, Vec<&'a Node>>,
    outputs: HashSet<&'a str>,
}

impl<'a> Uses<'a> {
    fn of(graph: &'a Graph) -> Self {
        let mut readers: HashMap<&str, Vec<&Node>> = HashMap::new();
        // To look at a value's shape does not stand in the way of fusing.
        for node in graph.nodes.iter().filter(|node| node.operator != "Shape") {
            for input in &node.inputs {
                readers.entry(input).or_default().push(node);
            }
        }
        let outputs = graph
            .outputs
            .iter()
            .map(|output| output.name.as_str())
            .collect();
        Self { readers, outputs }
    }

    fn readers(&self, value: &str) -> &[&'a Node] {
        self.readers.get(value).map_or(&[], Vec::as_slice)
    }

    fn only_reader(&self, value: &str, operator: &str) -> Option<&'a Node> {
        match self.readers(value) {
            [node] if node.operator == operator => Some(node),
            _ => None,
        }
    }
}

/// The model, and why any of its convolutions cannot be read. `path` is absent if it is no file of its own.
pub fn read(
    contents: Vec<u8>,
    path: Option<PathBuf>,
    sizes: &mut Sizes,
    wants_own_weights: bool,
    notes: &mut Notes,
) -> Parsed<(model::Model, Vec<Problem>)> {
    let storage = Storage {
        path,
        contents: contents.into(),
    };
    let decoded = Model::decode(storage.contents.clone())
        .map_err(|cause| format!("it is no ONNX model, or is cut short: {cause}"))?;
    let Some(main) = &decoded.graph else {
        return Err("it is no ONNX model: it has no graph".into());
    };
    let mut model = model::Model {
        format: "onnx",
        file: storage.path.clone(),
        ..Default::default()
    };
    let mut problems = Vec::new();
    let in_functions = decoded.functions.iter().flat_map(|it| &it.nodes);
    for node in in_functions.filter(|node| node.weights_position().is_some()) {
        let cause = "it is inside a function; onnx.inliner brings it into the graph";
        model.layers.push(left_out(node, cause));
    }
    walk::each_graph(&decoded, &storage, sizes, &mut |graph, known| {
        let reader = Reader {
            storage: &storage,
            known,
            uses: Uses::of(graph),
            wants_own_weights,
        };
        let is_main = std::ptr::eq(graph, main);
        if is_main {
            let shaped = |name: &String| Some((name.clone(), known.value(name).shape?));
            let inputs = graph.inputs.iter().map(|input| &input.name);
            let fed = inputs.filter(|name| known.value(name).stored.is_none());
            model.inputs = fed.filter_map(shaped).collect();
        }
        if !known.is_unreachable {
            problems.extend(reader.add_layers(graph, is_main, &mut model));
        } else if graph.nodes.iter().any(|it| it.weights_position().is_some()) {
            notes.add("left out a branch that is not taken at these sizes");
        }
    });
    Ok((model, problems))
}

fn name_of(node: &Node) -> &str {
    if node.name.is_empty() {
        node.output()
    } else {
        &node.name
    }
}

fn left_out(node: &Node, cause: &str) -> ModelLayer {
    ModelLayer::left_out(name_of(node), &node.operator, cause)
}

impl<'a> Reader<'a, '_> {
    fn value(&self, name: &str) -> Value<'a> {
        self.known.value(name)
    }

    fn producer(&self, name: &str, operator: &str) -> Option<&'a Node> {
        let producer = self.known.producer(name);
        producer.filter(|node| node.operator == operator)
    }

    /// The values of a constant.
    fn numbers(&self, name: &str) -> Option<Vec<f32>> {
        /// More than any layer has channels.
        const MAX_NUMBERS: usize = 1 << 16;
        let value = self.value(name);
        let stored = || self.storage.numbers(value.stored?, MAX_NUMBERS);
        let numbers = value.numbers.clone().or_else(stored)?;
        (!numbers.is_empty()).then(|| numbers.into_iter().map(|it| it as f32).collect())
    }

    /// Returns why each convolution that is not valid, or has no size, could not be read.
    fn add_layers(
        &self,
        graph: &'a Graph,
        is_main: bool,
        model: &mut model::Model,
    ) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut taken: HashSet<&str> = HashSet::new();
        for node in graph.nodes.iter().filter(|it| it.operator.contains("Conv")) {
            taken.insert(node.output());
            if node.weights_position().is_none() {
                let cause = format!("convfuzz does not know it in the domain {:?}", node.domain);
                model.layers.push(left_out(node, &cause));
                continue;
            }
            match self.geometry(node).map(|cut| self.complete(node, cut)) {
                Err(cause) => {
                    // A size that was taken by default may be what is wrong.
                    let words = [vec![cause], self.known.assumptions(node.input(0))].concat();
                    problems.push((name_of(node).into(), words.join(". It ")));
                }
                Ok(Err(cause)) => model.layers.push(left_out(node, &cause)),
                Ok(Ok(mut cut)) => {
                    taken.extend(&cut.values);
                    // Only the values of the model's own graph can be made its outputs.
                    cut.is_exact &= is_main;
                    model.layers.push(cut.into_layer(name_of(node)));
                }
            }
        }
        for node in &graph.nodes {
            let computes = !matches!(node.operator.as_str(), "Constant" | "Identity");
            if computes && !taken.contains(node.output()) {
                *model.other_nodes.entry(node.operator.clone()).or_default() += 1;
            }
        }
        problems
    }
}
