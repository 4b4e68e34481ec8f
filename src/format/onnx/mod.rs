//! The convolutions of an ONNX model, with the sizes that they have when it runs.

mod convolution;
mod neighbours;
mod proto;
mod shapes;
mod sizes;
mod storage;
mod walk;

pub use sizes::Sizes;

use super::{Notes, Parsed};
use crate::case::Case;
use prost::Message;
use proto::{Graph, Model, Node};
use shapes::{Call, Value};
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use storage::Storage;
use walk::Known;

/// Protocol buffers end here, and larger models keep their weights in other files.
pub const MAX_BYTES: u64 = 2 << 30;

/// A node's name, and its case or why it has none.
pub type NamedLayer = (String, Parsed<Case>);

/// Turns the convolutions of one graph into cases.
struct Reader<'a, 'r> {
    storage: &'r Storage,
    known: &'r Known<'a>,
    wants_own_weights: bool,
    notes: &'r mut Notes,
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

/// `path` is absent if the model is no file of its own.
pub fn read(
    contents: Vec<u8>,
    path: Option<PathBuf>,
    sizes: &mut Sizes,
    wants_own_weights: bool,
    notes: &mut Notes,
) -> Parsed<Vec<NamedLayer>> {
    let storage = Storage {
        path,
        contents: contents.into(),
    };
    let model = Model::decode(storage.contents.clone())
        .map_err(|cause| format!("it is no ONNX model, or is cut short: {cause}"))?;
    if model.graph.is_none() {
        return Err("it is no ONNX model: it has no graph".into());
    }
    for node in model.functions.iter().flat_map(|function| &function.nodes) {
        if node.weights_position().is_some() {
            notes.add(
                "left out a convolution inside a function; onnx.inliner brings it into the graph",
            );
        }
    }
    let mut layers = Vec::new();
    walk::each_graph(&model, &storage, sizes, &mut |graph, known| {
        let mut reader = Reader {
            storage: &storage,
            known,
            wants_own_weights,
            notes,
        };
        layers.extend(reader.layers(graph));
    });
    Ok(layers)
}

impl<'a> Reader<'a, '_> {
    fn value(&self, name: &str) -> Value<'a> {
        self.known.value(name)
    }

    fn producer(&self, name: &str, operator: &str) -> Option<&'a Node> {
        let producer = self.known.producer(name);
        producer.filter(|node| node.operator == operator)
    }

    fn call(&self, node: &'a Node) -> Call<'a> {
        self.known.call(node)
    }

    fn layers(&mut self, graph: &'a Graph) -> Vec<NamedLayer> {
        let uses = Uses::of(graph);
        let mut layers = Vec::new();
        for node in &graph.nodes {
            if node.weights_position().is_none() {
                if node.operator.contains("Conv") {
                    self.notes.add(&format!(
                        "left out a {} of the domain {:?}",
                        node.operator, node.domain
                    ));
                }
                continue;
            }
            if self.known.is_unreachable {
                self.notes
                    .add("left out a convolution in a branch that is not taken at these sizes");
                continue;
            }
            for assumption in self.known.assumptions(node.input(0)) {
                self.notes.add(&assumption);
            }
            let name = if node.name.is_empty() {
                node.output()
            } else {
                &node.name
            };
            let case = self.geometry(node);
            let case = case.and_then(|case| self.complete(node, case, &uses));
            layers.push((name.into(), case));
        }
        layers
    }
}
