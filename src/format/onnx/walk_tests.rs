//! The shapes that are wanted are those of ONNX's and ONNX Runtime's operator documents.

use super::*;
use crate::format::onnx::proto::{Attribute, Dimension, Shape, Type};

/// From `name=1,2`, `name=1.5,2.0` or `name=text`.
fn attribute(setting: &str) -> Attribute {
    let (name, value) = setting.split_once('=').unwrap();
    let integers: Vec<i64> = value.split(',').flat_map(str::parse).collect();
    Attribute {
        name: name.into(),
        integer: integers.first().copied(),
        integers,
        floats: value.split(',').flat_map(str::parse).collect(),
        text: value.to_owned().into(),
        ..Attribute::default()
    }
}

/// Each statement is `name: 1xNx3` for an input, `name: [1,2]` for a constant, or
/// `outputs = Operator inputs attributes`, in which `_` is an input that is left out.
fn graph(source: &str, outputs: &str) -> Graph {
    let info = |name: &str| ValueInfo {
        name: name.into(),
        kind: None,
    };
    let mut graph = Graph {
        outputs: outputs.split(' ').map(info).collect(),
        ..Graph::default()
    };
    for statement in source.split("; ") {
        if let Some((outputs, call)) = statement.split_once(" = ") {
            let (operator, words) = call.split_once(' ').unwrap();
            let (settings, inputs): (Vec<_>, Vec<_>) =
                words.split(' ').partition(|word| word.contains('='));
            graph.nodes.push(Node {
                operator: operator.into(),
                inputs: inputs.iter().map(|name| name.replace('_', "")).collect(),
                outputs: outputs.split(' ').map(String::from).collect(),
                attributes: settings.into_iter().map(attribute).collect(),
                ..Node::default()
            });
            continue;
        }
        let (name, sizes) = statement.split_once(": ").unwrap();
        if let Some(list) = sizes.strip_prefix('[') {
            let numbers: Vec<i64> = list.split([',', ']']).flat_map(str::parse).collect();
            graph.initializers.push(Tensor {
                name: name.into(),
                element_type: element::I64,
                shape: vec![numbers.len() as i64],
                raw: numbers
                    .iter()
                    .flat_map(|number| number.to_le_bytes())
                    .collect(),
                ..Tensor::default()
            });
            continue;
        }
        let dimension = |size: &str| Dimension {
            size: size.parse().ok(),
            symbol: size.replace(char::is_numeric, ""),
        };
        let shape = Some(Shape {
            dimensions: sizes.split('x').map(dimension).collect(),
        });
        let tensor = Some(TensorType {
            element_type: element::F32,
            shape,
        });
        graph.inputs.push(ValueInfo {
            kind: Some(Type { tensor }),
            ..info(name)
        });
    }
    graph
}

fn with_body(mut outer: Graph, name: &str, body: Graph) -> Graph {
    let (name, graph) = (name.into(), Some(Box::new(body)));
    let attribute = Attribute {
        name,
        graph,
        ..Attribute::default()
    };
    outer.nodes.last_mut().unwrap().attributes.push(attribute);
    outer
}

/// The shape of `y` with its assumptions, or why it has none.
fn shape_of_y(graph: Graph, settings: &[&str]) -> String {
    let model = Model {
        graph: Some(graph),
        ..Model::default()
    };
    let storage = Storage {
        path: None,
        contents: Vec::new().into(),
    };
    let settings: Vec<String> = settings.iter().map(|&setting| setting.into()).collect();
    let mut shown = String::new();
    each_graph(
        &model,
        &storage,
        &mut Sizes::parse(&settings).unwrap(),
        &mut |_, known| {
            let show = |shape| format!("{shape:?}{}", known.assumptions("y").join(" & "));
            shown = known.shape("y").map_or_else(|cause| cause, show);
        },
    );
    shown
}

#[test]
#[rustfmt::skip]
fn each_operator_gives_its_documented_shape() {
    for (nodes, want) in [
        ("s: [7,8]; y = Resize x _ _ s axes=2,3 keep_aspect_ratio_policy=not_larger", "[1, 2, 5, 8]"),
        ("s: [7,8]; y = Resize x _ _ s axes=2,3 keep_aspect_ratio_policy=not_smaller", "[1, 2, 7, 11]"),
        ("y = Upsample x scales=1.0,1.0,2.0,1.5", "[1, 2, 8, 9]"),
        ("a: []; y = ReduceSum x a", "[1, 1, 1, 1]"),
        ("a: []; y = ReduceSum x a noop_with_empty_axes=1", "[1, 2, 4, 6]"),
        ("y = ReduceMean x noop_with_empty_axes=1", "[1, 2, 4, 6]"),
        ("r: [1,3,2,1]; y = Tile x r", "[1, 6, 8, 6]"),
        ("y = QLinearConcat s z x s z x s z axis=2", "[1, 2, 8, 6]"),
        ("b: 5x1x1x1; y = QLinearAdd x s z b s z s z", "[5, 2, 4, 6]"),
        ("y = QLinearGlobalAveragePool x s z s z channels_last=1", "[1, 1, 1, 6]"),
        ("b: 9x48; a = Flatten x; y = QGemm a s z b s z transB=1", "[1, 9]"),
        ("w: 5x2x3x3; y = FusedConv x w strides=2,2 pads=1,1,1,1", "[1, 5, 2, 3]"),
        ("w: 2x3x3x3; y = ConvTranspose x w strides=3,2 output_shape=13,14", "[1, 3, 13, 14]"),
        ("a: 7x3x5; h y = LSTM a hidden_size=8 direction=bidirectional", "[2, 3, 8]"),
        ("y = Relu a; a = Transpose x", "[6, 4, 2, 1]"),
        // As PyTorch exports a pad.
        ("p: [1,2,3,4]; n: [4]; m: [-1,2]; f: [-1]; e: [-9]; o: [0]; z = ConstantOfShape n; a = Concat p z axis=0; \
          b = Reshape a m; c = Slice b f e o f; d = Transpose c; g = Reshape d f; y = Pad x g", "[1, 2, 11, 9]"),
    ] {
        assert_eq!(shape_of_y(graph(&format!("x: 1x2x4x6; {nodes}"), "y"), &[]), want, "{nodes}");
    }
}

#[test]
fn a_size_is_assumed_only_of_an_input_and_only_for_what_follows_from_it() {
    let source = "x: Nx2xH; other: W; y = Relu x";
    assert_eq!(
        shape_of_y(graph(source, "y"), &["N=3"]),
        "[3, 2, 64]took H to be 64; --size H=N sets it"
    );
    for (node, cause) in [
        ("NonZero x", "its NonZero depends on the data"),
        ("Mystery x", "convfuzz does not know the operator Mystery"),
        ("Add x b", "its Add does not fit inputs of [[2], [3]]"),
    ] {
        let source = format!("x: 2; b: 3; a = {node}; y = Transpose a");
        let refusal = shape_of_y(graph(&source, "y"), &[]);
        assert!(
            refusal.contains(cause) && refusal.contains("--size a=SHAPE"),
            "{refusal}"
        );
        assert_eq!(shape_of_y(graph(&source, "y"), &["a=1x5"]), "[5, 1]");
    }
}

#[test]
fn a_branch_follows_its_condition_and_a_scan_its_rows() {
    let choice = |condition: &str, settings| {
        let outer = graph(&format!("x: 1xH; {condition}; y = If c"), "y");
        let outer = with_body(outer, "then_branch", graph("a = Transpose x", "a"));
        shape_of_y(
            with_body(outer, "else_branch", graph("a = Relu x", "a")),
            settings,
        )
    };
    let is_five_wide = "five: [5]; s = Shape x start=1; c = Equal s five";
    assert_eq!(choice(is_five_wide, &["H=5"]), "[5, 1]");
    assert_eq!(choice(is_five_wide, &["H=6"]), "[1, 6]");
    assert_eq!(choice("c: 1", &["H=1"]), "[1, 1]");
    assert!(choice("c: 1", &["H=6"]).contains("its If depends on the data"));

    let scan = graph(
        "x: 2x3x4; y = Scan x num_scan_inputs=1 scan_input_axes=1",
        "y",
    );
    let body = graph("row: AxB; a = Transpose row", "a");
    assert_eq!(shape_of_y(with_body(scan, "body", body), &[]), "[3, 4, 2]");
}
