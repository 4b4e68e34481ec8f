//! The convolutions of an ONNX model, with the sizes that they have when it runs.

mod convolution;
mod neighbours;
mod proto;
mod shapes;
mod sizes;
mod storage;

pub use sizes::Sizes;

use super::{Notes, Parsed};
use crate::case::Case;
use prost::Message;
use proto::{Graph, Model, Node, Tensor, TensorType, element};
use shapes::{Call, MAX_COMPUTED, Value, is_sane};
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use storage::Storage;

/// Protocol buffers end here, and larger models keep their weights in other files.
pub const MAX_BYTES: u64 = 2 << 30;

/// A node's name, and its case or why it has none.
pub type NamedLayer = (String, Parsed<Case>);

/// Walks a model's nodes in order, and learns the shape of each value.
struct Reader<'a> {
    storage: &'a Storage,
    sizes: &'a mut Sizes,
    wants_own_weights: bool,
    notes: &'a mut Notes,
    values: HashMap<&'a str, Value<'a>>,
    producers: HashMap<&'a str, &'a Node>,
    layers: Vec<NamedLayer>,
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

fn declared_types(graph: &Graph) -> HashMap<&str, &TensorType> {
    let mut declared = HashMap::new();
    for info in graph
        .inputs
        .iter()
        .chain(&graph.outputs)
        .chain(&graph.value_infos)
    {
        if let Some(tensor) = info.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) {
            declared.insert(info.name.as_str(), tensor);
        }
    }
    declared
}

fn output_shape_of(case: &Case) -> Option<Vec<i64>> {
    let shape: Vec<i64> = case.y_shape().iter().map(|&size| size as i64).collect();
    is_sane(&shape).then_some(shape)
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
    let graph = model
        .graph
        .as_ref()
        .ok_or("it is no ONNX model: it has no graph")?;
    for node in model.functions.iter().flat_map(|function| &function.nodes) {
        if node.weights_position().is_some() {
            notes.add(
                "left out a convolution inside a function; onnx.inliner brings it into the graph",
            );
        }
    }
    sizes.begin_model();
    let mut reader = Reader {
        storage: &storage,
        sizes,
        wants_own_weights,
        notes,
        values: HashMap::new(),
        producers: HashMap::new(),
        layers: Vec::new(),
    };
    reader.read_graph(graph, &[]);
    Ok(reader.layers)
}

impl<'a> Reader<'a> {
    fn value(&self, name: &str) -> Value<'a> {
        self.values.get(name).cloned().unwrap_or_default()
    }

    fn producer(&self, name: &str, operator: &str) -> Option<&'a Node> {
        self.producers
            .get(name)
            .copied()
            .filter(|node| node.operator == operator)
    }

    fn call(&self, node: &'a Node) -> Call<'a> {
        let inputs = node.inputs.iter().map(|input| self.value(input)).collect();
        Call { node, inputs }
    }

    fn stored(&self, tensor: &'a Tensor) -> Value<'a> {
        Value {
            element_type: tensor.element_type,
            shape: is_sane(&tensor.shape).then(|| tensor.shape.clone()),
            numbers: self.storage.numbers(tensor, MAX_COMPUTED),
            stored: Some(tensor),
        }
    }

    /// `arguments` is what is known of the graph's first inputs.
    fn read_graph(&mut self, graph: &'a Graph, arguments: &[Value<'a>]) {
        let declared = declared_types(graph);
        let mut initialized = HashSet::new();
        for tensor in &graph.initializers {
            initialized.insert(&tensor.name);
            self.values.insert(&tensor.name, self.stored(tensor));
        }
        for (position, input) in graph.inputs.iter().enumerate() {
            if !initialized.contains(&input.name) {
                let value = arguments.get(position).cloned().unwrap_or_default();
                self.define(&input.name, value, &declared);
            }
        }
        let mut convolutions = Vec::new();
        for node in &graph.nodes {
            let mut outputs = self.outputs_of(node);
            if node.weights_position().is_some() {
                let geometry = self.geometry(node);
                if let Some(output) = outputs.first_mut() {
                    output.shape = geometry.as_ref().ok().and_then(output_shape_of);
                }
                convolutions.push((node, geometry));
            } else if node.operator.contains("Conv") {
                self.notes.add(&format!(
                    "left out a {} of the domain {:?}",
                    node.operator, node.domain
                ));
            }
            for (name, value) in node.outputs.iter().zip(outputs) {
                self.define(name, value, &declared);
                self.producers.insert(name, node);
            }
        }
        // What follows a convolution is known only now.
        let uses = Uses::of(graph);
        for (node, geometry) in convolutions {
            let name = if node.name.is_empty() {
                node.output()
            } else {
                &node.name
            };
            let case = geometry.and_then(|case| self.complete(node, case, &uses));
            self.layers.push((name.into(), case));
        }
    }

    /// Where we could not work a shape out, the model's own word on it stands.
    fn define(
        &mut self,
        name: &'a str,
        mut value: Value<'a>,
        declared: &HashMap<&str, &TensorType>,
    ) {
        if name.is_empty() {
            return;
        }
        if let Some(declared) = declared.get(name) {
            value.element_type = declared.element_type;
            match &value.shape {
                Some(shape) => self.sizes.learn(declared, shape),
                None => value.shape = self.sizes.resolve(name, declared, self.notes),
            }
        }
        self.values.insert(name, value);
    }

    fn constant(&self, node: &'a Node) -> Option<Value<'a>> {
        let attribute = node.attributes.first()?;
        let (element_type, shape, numbers) = match attribute.name.as_str() {
            "value" => return Some(self.stored(attribute.tensor.as_ref()?)),
            "value_float" => (element::F32, Vec::new(), vec![attribute.float?.into()]),
            "value_int" => (element::I64, Vec::new(), vec![attribute.integer? as f64]),
            "value_ints" if attribute.integers.len() <= MAX_COMPUTED => {
                let numbers = attribute
                    .integers
                    .iter()
                    .map(|&number| number as f64)
                    .collect();
                (element::I64, vec![attribute.integers.len() as i64], numbers)
            }
            _ => return None,
        };
        Some(Value {
            element_type,
            shape: Some(shape),
            numbers: Some(numbers),
            stored: None,
        })
    }

    fn outputs_of(&mut self, node: &'a Node) -> Vec<Value<'a>> {
        let call = self.call(node);
        let mut outputs = Vec::new();
        for position in 0..node.outputs.len() {
            let mut value = Value {
                element_type: call.element_type(),
                shape: call.output_shape(position),
                ..Value::default()
            };
            if position == 0 {
                value.numbers = call.output_numbers();
            }
            if node.operator == "Identity" {
                value.stored = call.inputs.first().and_then(|input| input.stored);
            }
            outputs.push(value);
        }
        if node.operator == "Constant" {
            outputs = vec![self.constant(node).unwrap_or_default()];
        }
        for graph in node
            .attributes
            .iter()
            .filter_map(|attribute| attribute.graph.as_deref())
        {
            // A loop's body starts with the loop's own inputs, whose values then change.
            let mut arguments = if node.operator == "Loop" {
                call.inputs.clone()
            } else {
                Vec::new()
            };
            for argument in &mut arguments {
                argument.numbers = None;
            }
            self.read_graph(graph, &arguments);
            if node.operator == "If" {
                let result = |output: &proto::ValueInfo| Value {
                    numbers: None,
                    stored: None,
                    ..self.value(&output.name)
                };
                outputs = graph.outputs.iter().map(result).collect();
            }
        }
        outputs
    }
}
