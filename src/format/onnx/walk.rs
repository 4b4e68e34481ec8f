//! Walks a model's graphs in order, and works out the shape of each value. None is guessed.

use super::proto::{Graph, Model, Node, Tensor, TensorType, ValueInfo, element};
use super::shapes::{Call, MAX_COMPUTED, Value, is_sane, position};
use super::sizes::Sizes;
use super::storage::Storage;
use crate::base::shell;
use crate::format::Parsed;
use std::collections::{HashMap, HashSet};

/// What is known of the values that a graph can see.
#[derive(Default)]
pub struct Known<'a> {
    values: HashMap<&'a str, Value<'a>>,
    assumptions: Vec<String>,
    /// Whether the graph is a branch that cannot be taken at these sizes.
    pub is_unreachable: bool,
}

impl<'a> Known<'a> {
    pub fn value(&self, name: &str) -> Value<'a> {
        self.values.get(name).cloned().unwrap_or_default()
    }

    pub fn producer(&self, name: &str) -> Option<&'a Node> {
        self.values.get(name)?.producer
    }

    pub fn call(&self, node: &'a Node) -> Call<'a> {
        let inputs = node.inputs.iter().map(|input| self.value(input)).collect();
        Call { node, inputs }
    }

    /// The error names what stands in the way, and the flag that gets past it.
    pub fn shape(&self, name: &str) -> Parsed<Vec<i64>> {
        let value = self.value(name);
        value.shape.ok_or_else(|| match value.obstacle {
            Some(obstacle) => obstacle.to_string(),
            None => format!("nothing in the model gives {name:?}"),
        })
    }

    /// Those that the value's shape rests on.
    pub fn assumptions(&self, name: &str) -> Vec<String> {
        let bits = self.value(name).assumptions;
        let all = self.assumptions.iter().enumerate();
        all.filter(|(index, _)| bits >> index & 1 == 1)
            .map(|(_, assumption)| assumption.clone())
            .collect()
    }

    /// Returns its bit. The last bit stands for all that have none of their own.
    fn assume(&mut self, mut assumption: String) -> u64 {
        let is_full = self.assumptions.len() >= u64::BITS as usize - 1;
        if is_full && !self.assumptions.contains(&assumption) {
            assumption = "assumed further sizes".into();
        }
        let earlier = self.assumptions.iter().position(|old| *old == assumption);
        1 << earlier.unwrap_or_else(|| {
            self.assumptions.push(assumption);
            self.assumptions.len() - 1
        })
    }
}

type Visit<'v, 'a> = &'v mut dyn FnMut(&'a Graph, &Known<'a>);

/// Visits each graph once its values are known, so an inner graph before the one that holds it.
pub fn each_graph<'a>(
    model: &'a Model,
    storage: &Storage,
    sizes: &mut Sizes,
    visit: Visit<'_, 'a>,
) {
    sizes.begin_model();
    let mut walk = Walk {
        storage,
        sizes,
        visit,
        known: Known::default(),
    };
    if let Some(graph) = &model.graph {
        walk.graph(graph, None);
    }
}

struct Walk<'w, 'a> {
    storage: &'w Storage,
    sizes: &'w mut Sizes,
    visit: Visit<'w, 'a>,
    known: Known<'a>,
}

fn declared_type(info: &ValueInfo) -> Option<&TensorType> {
    info.kind.as_ref()?.tensor.as_ref()
}

/// Each node after those that it reads. ONNX asks for that order, but runtimes do not.
fn in_order(graph: &Graph) -> Vec<&Node> {
    let outputs = graph.nodes.iter().flat_map(|node| &node.outputs);
    let mut to_come: HashSet<_> = outputs.filter(|name| !name.is_empty()).collect();
    let mut waiting: HashMap<_, Vec<_>> = HashMap::new();
    let mut stack: Vec<_> = graph.nodes.iter().rev().collect();
    let mut ordered = Vec::new();
    while let Some(node) = stack.pop() {
        if let Some(missing) = node.inputs.iter().find(|name| to_come.contains(name)) {
            waiting.entry(missing).or_default().push(node);
            continue;
        }
        ordered.push(node);
        for name in &node.outputs {
            to_come.remove(name);
            stack.extend(waiting.remove(name).unwrap_or_default());
        }
    }
    ordered
}

/// A value that varies from one pass through a graph to the next, or from one branch to the other.
fn varying<'a>(value: &Value<'a>, shape: Option<Vec<i64>>) -> Value<'a> {
    Value {
        shape: shape.filter(|shape| is_sane(shape)),
        numbers: None,
        stored: None,
        producer: None,
        ..value.clone()
    }
}

fn either<'a>(one: &Value<'a>, other: &Value<'a>) -> Value<'a> {
    Value {
        assumptions: one.assumptions | other.assumptions,
        obstacle: one.obstacle.clone().or(other.obstacle.clone()),
        ..varying(one, one.shape.clone().filter(|_| one.shape == other.shape))
    }
}

fn scalar<'a>(element_type: i32) -> Value<'a> {
    Value {
        element_type,
        shape: Some(Vec::new()),
        ..Value::default()
    }
}

/// Why a node's output has no shape, though its inputs have.
fn cause(call: &Call) -> String {
    let operator = call.node.operator.as_str();
    let lacks_numbers = |first: usize| {
        let mut inputs = call.inputs.iter().skip(first);
        inputs.any(|input| input.shape.is_some() && input.numbers.is_none())
    };
    let depends_on_data = match operator {
        "NonZero" | "NonMaxSuppression" | "Compress" | "Unique" | "If" | "Loop" | "Scan" => true,
        "Range" | "ConstantOfShape" => lacks_numbers(0),
        "Expand" | "Pad" | "Reshape" | "Resize" | "Slice" | "Split" | "Tile" | "TopK" => {
            lacks_numbers(1)
        }
        _ => false,
    };
    if depends_on_data {
        format!("its {operator} depends on the data")
    } else if call.has_rule() {
        let shapes: Vec<_> = call
            .inputs
            .iter()
            .flat_map(|input| &input.shape)
            .take(4)
            .collect();
        format!("its {operator} does not fit inputs of {shapes:?}")
    } else {
        format!("convfuzz does not know the operator {operator}")
    }
}

fn unknown(name: &str, cause: &str) -> String {
    let setting = shell::quote(&format!("{name}=SHAPE"));
    format!("the shape of {name} is unknown, since {cause}; give it with --size {setting}")
}

impl<'a> Walk<'_, 'a> {
    /// Returns the graph's outputs. The model's own graph has no `arguments`.
    fn graph(&mut self, graph: &'a Graph, arguments: Option<&[Value<'a>]>) -> Vec<Value<'a>> {
        let infos = graph.outputs.iter().chain(&graph.value_infos);
        let declared: HashMap<_, _> = infos
            .filter_map(|info| Some((&info.name, declared_type(info)?)))
            .collect();
        // An inner graph may use a name again.
        let mut hidden = Vec::new();
        let mut set = |known: &mut Known<'a>, name: &'a str, value| {
            hidden.extend(known.values.insert(name, value).map(|old| (name, old)));
        };
        for tensor in &graph.initializers {
            let value = self.stored(tensor);
            set(&mut self.known, &tensor.name, value);
        }
        let initialized: HashSet<_> = graph.initializers.iter().map(|one| &one.name).collect();
        for (index, input) in graph.inputs.iter().enumerate() {
            if !initialized.contains(&input.name) {
                let passed = arguments.and_then(|arguments| arguments.get(index));
                let mut value = passed.cloned().unwrap_or_default();
                self.settle(
                    &input.name,
                    &mut value,
                    declared_type(input),
                    arguments.is_none(),
                );
                if value.shape.is_none() && value.obstacle.is_none() {
                    value.obstacle = Some(unknown(&input.name, "the model leaves it open").into());
                }
                set(&mut self.known, &input.name, value);
            }
        }
        for node in in_order(graph) {
            let call = self.known.call(node);
            let deciding = call.deciding_inputs();
            let inherited = deciding.iter().find_map(|input| input.obstacle.clone());
            let assumptions = (deciding.iter()).fold(0, |bits, input| bits | input.assumptions);
            let mut outputs = self.outputs_of(&call).into_iter();
            for name in &node.outputs {
                let mut value = outputs.next().unwrap_or_default();
                value.producer = Some(node);
                value.assumptions |= assumptions;
                self.settle(name, &mut value, declared.get(name).copied(), false);
                if value.shape.is_none() && value.obstacle.is_none() {
                    value.obstacle = inherited
                        .clone()
                        .or_else(|| Some(unknown(name, &cause(&call)).into()));
                }
                if !name.is_empty() {
                    set(&mut self.known, name, value);
                }
            }
        }
        (self.visit)(graph, &self.known);
        let outputs = graph
            .outputs
            .iter()
            .map(|info| self.known.value(&info.name));
        let outputs = outputs.collect();
        self.known.values.extend(hidden);
        outputs
    }

    /// Where we could not work a shape out, the user's word on it stands, and then the model's.
    fn settle(
        &mut self,
        name: &str,
        value: &mut Value,
        declared: Option<&TensorType>,
        is_input: bool,
    ) {
        if let Some(declared) = declared.filter(|declared| declared.element_type != 0) {
            value.element_type = declared.element_type;
        }
        if value.shape.is_some() {
            return;
        }
        if let Some((shape, assumptions)) = self.sizes.resolve(name, declared, is_input) {
            value.shape = Some(shape);
            value.obstacle = None;
            for assumption in assumptions {
                value.assumptions |= self.known.assume(assumption);
            }
        }
    }

    fn stored(&self, tensor: &'a Tensor) -> Value<'a> {
        Value {
            element_type: tensor.element_type,
            shape: is_sane(&tensor.shape).then(|| tensor.shape.clone()),
            numbers: self.storage.numbers(tensor, MAX_COMPUTED),
            stored: Some(tensor),
            ..Value::default()
        }
    }

    fn constant(&self, node: &'a Node) -> Option<Value<'a>> {
        let attribute = node.attributes.first()?;
        let integers = attribute.integer.iter().chain(&attribute.integers);
        let floats = attribute.float.iter().chain(&attribute.floats);
        let (element_type, numbers): (_, Vec<f64>) = match attribute.name.as_str() {
            "value" => return Some(self.stored(attribute.tensor.as_ref()?)),
            "value_int" | "value_ints" => (element::I64, integers.map(|&one| one as f64).collect()),
            "value_float" | "value_floats" => {
                (element::F32, floats.map(|&one| one.into()).collect())
            }
            _ => return None,
        };
        let length = attribute
            .name
            .ends_with('s')
            .then_some(numbers.len() as i64);
        Some(Value {
            shape: Some(length.into_iter().collect()),
            numbers: (numbers.len() <= MAX_COMPUTED).then_some(numbers),
            ..scalar(element_type)
        })
    }

    fn outputs_of(&mut self, call: &Call<'a>) -> Vec<Value<'a>> {
        let node = call.node;
        let graph = |name: &str| node.attribute(name)?.graph.as_deref();
        match (
            node.operator.as_str(),
            graph("body"),
            graph("then_branch").zip(graph("else_branch")),
        ) {
            ("Constant", ..) => self.constant(node).into_iter().collect(),
            ("If", _, Some((then, otherwise))) => self.branches(call, [then, otherwise]),
            ("Loop", Some(body), _) if call.inputs.len() >= 2 => self.repeat(call, body),
            ("Scan", Some(body), _) if body.inputs.len() == call.inputs.len() => {
                self.scan(call, body)
            }
            _ => {
                for graph in node
                    .attributes
                    .iter()
                    .flat_map(|attribute| &attribute.graph)
                {
                    self.graph(graph, Some(&[]));
                }
                (0..node.outputs.len())
                    .map(|output| call.output(output))
                    .collect()
            }
        }
    }

    fn branches(&mut self, call: &Call<'a>, [then, otherwise]: [&'a Graph; 2]) -> Vec<Value<'a>> {
        let condition = call
            .inputs
            .first()
            .and_then(|input| input.integers()?.pop());
        let was_unreachable = self.known.is_unreachable;
        let [then, otherwise] = [(then, 0), (otherwise, 1)].map(|(branch, skipped_on)| {
            self.known.is_unreachable = was_unreachable || condition == Some(skipped_on);
            self.graph(branch, Some(&[]))
        });
        self.known.is_unreachable = was_unreachable;
        match condition {
            Some(0) => otherwise,
            Some(_) => then,
            None => (then.iter().zip(&otherwise))
                .map(|(one, other)| either(one, other))
                .collect(),
        }
    }

    /// A Loop takes a count, a condition and its state. Its body gives a condition, the state and rows.
    fn repeat(&mut self, call: &Call<'a>, body: &'a Graph) -> Vec<Value<'a>> {
        let state = &call.inputs[2..];
        let mut arguments = vec![scalar(element::I64), scalar(element::BOOL)];
        arguments.extend(
            state
                .iter()
                .map(|value| varying(value, value.shape.clone())),
        );
        // The body runs only while the condition holds.
        arguments[1].numbers = Some(vec![1.0]);
        let results = self.graph(body, Some(&arguments));
        let is_true = |value: &Value| value.integers() == Some(vec![1]);
        let never_stops = call.node.input(1).is_empty()
            || is_true(&call.inputs[1]) && results.first().is_some_and(is_true);
        let count = call.inputs[0].integers().filter(|_| never_stops);
        let results = results.get(1..).unwrap_or_default();
        stacked(state, results, count.and_then(|mut count| count.pop()), &[])
    }

    /// A Scan takes its state, and then the inputs of which each pass gets one row.
    fn scan(&mut self, call: &Call<'a>, body: &'a Graph) -> Vec<Value<'a>> {
        let list = |name: &str| call.node.integers(name).unwrap_or_default();
        let scanned = call.node.integer("num_scan_inputs").unwrap_or(0) as usize;
        let (state, inputs) = call
            .inputs
            .split_at(call.inputs.len().saturating_sub(scanned));
        let mut arguments: Vec<_> = state
            .iter()
            .map(|value| varying(value, value.shape.clone()))
            .collect();
        let (axes, mut count) = (list("scan_input_axes"), None);
        for (index, input) in inputs.iter().enumerate() {
            let row = input.shape.clone().and_then(|mut shape| {
                let axis = position(axes.get(index).copied().unwrap_or(0), shape.len())?;
                count = Some(shape.remove(axis));
                Some(shape)
            });
            arguments.push(varying(input, row));
        }
        let results = self.graph(body, Some(&arguments));
        stacked(state, &results, count, &list("scan_output_axes"))
    }
}

/// A loop's outputs: its state if one pass keeps that shape, and then `count` rows of each other result.
fn stacked<'a>(
    state: &[Value<'a>],
    results: &[Value<'a>],
    count: Option<i64>,
    axes: &[i64],
) -> Vec<Value<'a>> {
    let mut outputs: Vec<_> = (state.iter().zip(results))
        .map(|(before, after)| either(after, before))
        .collect();
    let is_steady = outputs.iter().all(|value| value.shape.is_some());
    for (index, row) in results.iter().skip(state.len()).enumerate() {
        let shape = row.shape.clone().and_then(|mut shape| {
            let axis = position(axes.get(index).copied().unwrap_or(0), shape.len() + 1)?;
            shape.insert(axis, count?);
            Some(shape)
        });
        outputs.push(varying(row, shape));
    }
    // Once any state changes its shape, the first pass says nothing of the later ones.
    let unsteady = |value: Value<'a>| varying(&value, None);
    outputs
        .into_iter()
        .map(|value| if is_steady { value } else { unsteady(value) })
        .collect()
}

#[cfg(test)]
#[path = "walk_tests.rs"]
mod tests;
