"""A case as an ONNX model, shared by the adapters that load ONNX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from convfuzz.onnx_model.activations import ACTIVATIONS, Source
from convfuzz.worker.program import Case, Data, Lines, arguments, arithmetic_words
from convfuzz.worker.runs import FIRST, Run, runs_of

IMPORT = "from onnx import TensorProto, helper, numpy_helper"
NUMPY_TYPES = {"f32": "np.float32", "f16": "np.float16", "i8": "np.int8", "u8": "np.uint8", "i32": "np.int32"}
ONNX_TYPES = {"f32": "FLOAT", "f16": "FLOAT16", "i8": "INT8", "u8": "UINT8", "i32": "INT32"}
PAD_MODES = {"pad_zeros": None, "pad_constant": None, "pad_reflect": "reflect", "pad_edge": "edge"}
PAD_MODES |= {"pad_circular": "wrap"}
POOLS = {"max_pool": "MaxPool", "average_pool": "AveragePool"}
# The first opset that has each of these stages, and the IR version that goes with it.
OPSETS = {"hard_swish": (14, 7), "pad_circular": (19, 9), "gelu": (20, 9), "gelu_tanh": (20, 9)}
BATCH_NORM_EPSILON = 0.25
FLOAT_CODE = 1  # TensorProto.FLOAT, as Cast takes it.

FEATURES = [
    *("groups", "stride", "dilation", "padding", "asymmetric_padding", "auto_pad", "bias"),
    *("transposed", "output_padding", "output_shape", "post_ops", "neighbours", "quantized", "qdq"),
    *("weights_as_inputs", "dynamic_sizes", "activations", "pooling", "second_conv"),
    *("float_ends", "y_per_channel", "bias_scale", "w_zero_points", "omits_defaults", "inner_residual"),
]
# What ONNX itself cannot say.
EXCLUDES = [
    # ConvInteger has no bias, and neither it nor QLinearConv a transposed form.
    ["dtype=i8,u8", "not quantized", "bias"],
    ["dtype=i8,u8", "not qdq", "transposed"],
    # QLinearConv has rounded before anything could be added.
    ["requantized", "not qdq", "add"],
    # No one axis of such weights counts the output channels.
    ["per_channel", "transposed", "groups"],
    ["output_shape", "dynamic_sizes"],
]


class Model(NamedTuple):
    lines: Lines  # They make `model`.
    runs: list[tuple[Run, str]]  # Each with its dict of inputs, as source.
    outputs: list[str]
    conversion: Lines  # They turn the model's `outputs` into the case's.

    def results(self, run: Run) -> Lines:
        return [*self.conversion, *run.results()]

    def run(self, inference: Callable[[str], Lines]) -> Lines:
        """`inference(feeds)` writes the lines of one run, which leave its arrays in `outputs`."""
        return [line for run, feeds in self.runs for line in [*inference(feeds), *self.results(run)]]


def output_size(case: Case, axis: int, field: int) -> int:
    stride = case["stride"][axis]
    span = (case["kernel"][axis] - 1) * case["dilation"][axis] + 1
    padding = case["pad_lower"][axis] + case["pad_upper"][axis]
    if case["op"] == "transposed":
        return (field - 1) * stride + span - padding + case["output_padding"][axis]
    if case["auto_pad"].startswith("same"):
        return (field - 1) // stride + 1
    return (field + padding - span) // stride + 1


class Graph:
    """Each method adds nodes after `last`, the name of the newest value."""

    def __init__(self, case: Case, data: Data) -> None:
        self.case, self.data = case, data
        self.quantization: dict[str, Any] = case.get("quantization", {})
        self.rank = len(case["field"])
        self.nodes: Lines = []
        self.constants: dict[str, str] = {}
        self.inputs = ["x"]
        self.last = "x"
        self.is_requantized = False
        self.residuals: list[str] = []
        self.spare_outputs: list[str] = []  # Of nodes that only keep a runtime from fusing.
        self.has_float_ends = self.quantization.get("float_ends", False)

    def type_of(self, name: str) -> str:
        dtype = self.case["dtype"]
        if name.endswith("_scale"):
            return "f32"
        if name == "x" or dtype not in ("i8", "u8"):
            return dtype
        if name == "w":
            return self.quantization.get("weights", "i8")
        result = self.quantization.get("result", "i32")
        if name == "y":
            return result
        return "i32" if name == "bias" or result == "i32" else "f32"

    def node(self, operator: str, *operands: str, **attributes: object) -> str:
        output = f"t{len(self.nodes)}"
        given = arguments(repr(operator), repr(list(operands)), repr([output]), **attributes)
        self.nodes.append(f"helper.make_node({given})")
        return output

    def then(self, operator: str, *operands: str, **attributes: object) -> None:
        self.last = self.node(operator, self.last, *operands, **attributes)

    def constant(self, name: str, source: str) -> str:
        self.constants[name] = source
        return name

    def fed(self, name: str) -> str:
        if name not in self.inputs:
            self.inputs.append(name)
        return name

    def parameter(self, name: str) -> str:
        return self.fed(name) if self.case.get("weights_as_inputs") else self.constant(name, name)

    def scalar(self, name: str) -> str:
        return self.constant(name, f"{name}.reshape(())")

    def by_channel(self, name: str, has_batch_axis: bool = False) -> str:
        shape = [*([1] if has_batch_axis else []), -1, *[1] * self.rank]
        return self.constant(name, f"{name}.reshape({shape})")

    def pre_op(self, pre_op: str, name: str) -> None:
        if pre_op in ("scale", "shift"):
            self.then("Mul" if pre_op == "scale" else "Add", self.by_channel(name, has_batch_axis=True))
            return
        lower = self.case.get("pre_pad_lower", [0] * self.rank)
        upper = self.case.get("pre_pad_upper", [0] * self.rank)
        pads = self.constant("pads", f"np.int64({[0, 0, *lower, 0, 0, *upper]})")
        value = [self.scalar(name)] if pre_op == "pad_constant" else []
        self.then("Pad", pads, *value, mode=PAD_MODES[pre_op])

    def attributes(self) -> dict[str, Any]:
        case = self.case
        settings = {"kernel_shape": case["kernel"], "strides": case["stride"], "dilations": case["dilation"]}
        settings["group"] = case["groups"]
        if case["auto_pad"] == "none":
            settings["pads"] = case["pad_lower"] + case["pad_upper"]
        elif case["auto_pad"] == "output_shape":
            settings["output_shape"] = [output_size(case, axis, field) for axis, field in enumerate(case["field"])]
        else:
            settings["auto_pad"] = case["auto_pad"].upper()
        if case["op"] == "transposed":
            settings["output_padding"] = case["output_padding"]
        if case.get("omits_defaults"):
            defaults = {"kernel_shape": case["kernel"], "group": 1, "pads": [0, 0] * self.rank}
            defaults |= {"strides": [1] * self.rank, "dilations": [1] * self.rank, "output_padding": [0] * self.rank}
            return {key: value for key, value in settings.items() if value != defaults.get(key)}
        return settings

    def is_per_channel(self, name: str) -> bool:
        key = {"w": "per_channel", "y": "y_per_channel"}.get(name, "")
        return self.quantization.get(key, False)

    def zero_point(self, name: str) -> str:
        value = self.quantization[f"{name}_zero_point"]
        if name == "w" and "w_zero_points" in self.data:
            value = "w_zero_points"
        shape = self.data[f"{name}_scale"].shape if self.is_per_channel(name) else []
        return self.constant(f"{name}_zero_point", f"np.full({shape}, {value}, {NUMPY_TYPES[self.type_of(name)]})")

    def scale_and_zero_point(self, name: str) -> list[str]:
        scale = f"{name}_scale"
        return [self.constant(scale, scale) if self.is_per_channel(name) else self.scalar(scale), self.zero_point(name)]

    def float_convolution(self, weights: list[str]) -> None:
        self.then("ConvTranspose" if self.case["op"] == "transposed" else "Conv", *weights, **self.attributes())

    def axis_of(self, name: str) -> int | None:
        return 1 if self.is_per_channel(name) else None

    def dequantize(self, name: str) -> None:
        self.then("DequantizeLinear", *self.scale_and_zero_point(name), axis=self.axis_of(name))
        if self.quantization.get(f"shared_{name}"):
            self.spare_outputs.append(self.node("Abs", self.last))

    def dequantized_convolution(self, w: str, bias: list[str]) -> None:
        is_per_channel = self.is_per_channel("w")
        self.dequantize("x")
        axis = int(self.case["op"] == "transposed") if is_per_channel else None
        weights = [self.node("DequantizeLinear", w, *self.scale_and_zero_point("w"), axis=axis)]
        if bias:
            shape = self.data["w_scale"].shape if is_per_channel else []
            values = "bias_scale" if "bias_scale" in self.data else "(x_scale * w_scale)"
            scale = self.constant("bias_scale", f"{values}.reshape({shape})")
            zero = self.constant("bias_zero_point", f"np.zeros({shape}, np.int32)")
            weights.append(self.node("DequantizeLinear", *bias, scale, zero, axis=0 if is_per_channel else None))
        self.float_convolution(weights)

    def integer_convolution(self, w: str, bias: list[str]) -> None:
        """As ONNX Runtime's dynamic quantiser writes it."""
        zero_points = []
        if self.quantization:
            value = f"np.array({self.quantization['w_zero_point']}, {NUMPY_TYPES[self.type_of('w')]})"
            is_each = "w_zero_points" in self.data
            zero_points = [
                self.zero_point("x"),
                self.zero_point("w") if is_each else self.constant("w_zero_point", value),
            ]
        self.then("ConvInteger", w, *zero_points, **self.attributes())
        if bias:
            shape = self.constant("bias_shape", f"np.int64({[1, -1, *[1] * self.rank]})")
            self.then("Add", self.node("Reshape", *bias, shape))
        if self.type_of("y") == "f32":
            self.then("Cast", to=FLOAT_CODE)
            self.then("Mul", self.constant("scale", f"(x_scale * w_scale).reshape({[-1, *[1] * self.rank]})"))

    def convolution(self) -> None:
        w = self.parameter("w")
        bias = [self.parameter("bias")] if self.case["bias"] else []
        if self.quantization.get("qdq"):
            self.dequantized_convolution(w, bias)
        elif "y_scale" in self.data:
            x_pair, w_pair, y_pair = (self.scale_and_zero_point(name) for name in "xwy")
            self.then("QLinearConv", *x_pair, w, *w_pair, *y_pair, *bias, **self.attributes())
            self.is_requantized = True
        elif self.case["dtype"] in ("i8", "u8"):
            self.integer_convolution(w, bias)
        else:
            self.float_convolution([w, *bias])

    def clamp_integers(self, post_op: str, name: str) -> None:
        """A clip's bounds are whole steps, so it may follow the rounding."""
        dtype, zero_point = NUMPY_TYPES[self.type_of("y")], self.quantization["y_zero_point"]
        if post_op == "relu":
            self.then("Clip", "y_zero_point")
            return
        limits = (-128, 127) if self.type_of("y") == "i8" else (0, 255)
        bounds = f"np.clip(np.round({name} / y_scale) + {zero_point}, {limits[0]}, {limits[1]}).astype({dtype})"
        self.then("Clip", *self.rows(name, bounds, ["min", "max"]))

    def rows(self, name: str, source: str, parts: list[str]) -> list[str]:
        return [self.constant(f"{name}_{part}", f"{source}[{row}, ...]") for row, part in enumerate(parts)]

    def arithmetic(self, post_op: str, name: str) -> None:
        words = arithmetic_words(post_op)
        is_operand_first = words[0] not in ("add", "mul")
        operator = "Add" if "add" in words else "Mul"
        if "scalar" in words:
            operand = self.scalar(name)
        elif "channel" in words:
            operand = self.by_channel(name, has_batch_axis=is_operand_first)
        elif operator == "Add":
            operand = self.residuals[0] if self.residuals else self.fed("residual")
        else:
            operand = self.fed(name)
        operands = [operand, self.last] if is_operand_first else [self.last, operand]
        self.last = self.node(operator, *operands)

    def activation(self, post_op: str, name: str) -> None:
        y = self.last
        for operator, operands, from_constant, approximate in ACTIVATIONS[post_op]:
            attributes = {key: Source(f"float({name}[{index}])") for index, key in enumerate(from_constant)}
            inputs = [{"y": y, "last": self.last}[it] if isinstance(it, str) else self.number(it) for it in operands]
            self.last = self.node(operator, *inputs, approximate=approximate, **attributes)

    def number(self, value: float) -> str:
        return self.constant(f"c{len(self.constants)}", f"np.array({value}, {NUMPY_TYPES[self.case['dtype']]})")

    def pool(self, operator: str) -> None:
        kernel, stride, pad = ([self.case["pool"][key]] * self.rank for key in ("kernel", "stride", "pad"))
        self.then(operator, kernel_shape=kernel, strides=stride, pads=pad + pad)

    def pointwise(self, name: str) -> None:
        w = self.constant(f"{name}_w", f"{name}[:, :-1].reshape({[self.data[name].shape[0], -1, *[1] * self.rank]})")
        self.then("Conv", w, self.constant(f"{name}_bias", f"{name}[:, -1]"), kernel_shape=[1] * self.rank)

    def post_op(self, post_op: str, name: str) -> None:
        if self.is_requantized:
            self.clamp_integers(post_op, name)
        elif post_op in ACTIVATIONS:
            self.activation(post_op, name)
        elif post_op in POOLS:
            self.pool(POOLS[post_op])
        elif post_op == "global_average_pool":
            self.then("GlobalAveragePool")
        elif post_op == "pointwise":
            self.pointwise(name)
        elif post_op == "clip":
            self.then("Clip", *self.rows(name, name, ["min", "max"]))
        elif post_op == "prelu":
            self.then("PRelu", self.by_channel(name))
        elif post_op == "batch_norm":
            statistics = self.rows(name, name, ["scale", "shift", "mean", "variance"])
            self.then("BatchNormalization", *statistics, epsilon=BATCH_NORM_EPSILON)
        else:
            self.arithmetic(post_op, name)

    def quantized_end(self) -> None:
        if not self.is_requantized:
            self.then("QuantizeLinear", *self.scale_and_zero_point("y"), axis=self.axis_of("y"))
        if self.has_float_ends:
            self.dequantize("y")

    def type_at_end(self, name: str) -> str:
        return "f32" if self.has_float_ends and name in ("x", "y") else self.type_of(name)

    def feed(self, name: str, variable: str) -> str:
        if self.has_float_ends and name == "x":
            return f"(np.float32({variable}) - {self.quantization['x_zero_point']}) * x_scale"
        return variable

    def conversion(self) -> Lines:
        """Undoes the last DequantizeLinear. A value between two steps was never quantised, and stays wrong."""
        if not self.has_float_ends or "y_scale" not in self.data:
            return ["outputs = outputs[:1]"] if self.spare_outputs else []
        dtype, zero_point = NUMPY_TYPES[self.type_of("y")], self.quantization["y_zero_point"]
        return [
            f"steps = outputs[0] / y_scale.reshape({[-1, *[1] * self.rank]}) + {zero_point}",
            f"whole = steps.round().astype({dtype})",
            "outputs = [whole if np.all(abs(steps - whole) < 0.001) else steps]",
        ]

    def inner_residual(self) -> str:
        """A layer that changes no value. Runtimes add into another convolution's result, and not into an input."""
        channels, ones = self.data["residual"].shape[1], [1] * self.rank
        w = self.constant("identity", f"np.ones({[channels, 1, *ones]}, {NUMPY_TYPES[self.type_of('residual')]})")
        return self.node("Conv", self.fed("residual"), w, kernel_shape=ones, group=channels)

    def build(self) -> list[str]:
        """Adds every node, and returns the outputs."""
        self.residuals = [self.inner_residual() for key in ("inner_residual", "shared_residual") if self.case.get(key)]
        for position, pre_op in enumerate(self.case.get("pre_ops", [])):
            self.pre_op(pre_op, f"pre{position}")
        if self.has_float_ends:
            self.then("QuantizeLinear", *self.scale_and_zero_point("x"))
        self.convolution()
        branches: dict[str, list[str]] = {"second_reader": [], "second_output": []}
        for position, post_op in enumerate(self.case["post_ops"]):
            if post_op in branches:
                branches[post_op].append(self.last)
            else:
                self.post_op(post_op, f"post{position}")
        for branch in branches["second_reader"]:
            self.then("Add", branch)
        if self.case.get("shared_residual"):  # This adds zero, unless the first was overwritten.
            self.then("Add", self.node("Sub", *self.residuals))
        if "y_scale" in self.data:
            self.quantized_end()
        if self.last in branches["second_output"]:  # Two outputs cannot have one name.
            self.then("Identity")
        return [self.last, *branches["second_output"], *self.spare_outputs]

    def declared_shape(self, name: str) -> list[int | str]:
        shape: list[int | str] = [*self.data[name].shape]
        if self.case.get("dynamic_sizes") and name not in ("w", "bias"):
            return ["batch", shape[1], *(f"{'in' if name == 'x' else 'out'}{axis}" for axis in range(self.rank))]
        return shape


def value_info(name: str, dtype: str, shape: list[Any]) -> str:
    return f"helper.make_tensor_value_info({name!r}, TensorProto.{ONNX_TYPES[dtype]}, {shape})"


def dictionary(sources: dict[str, str]) -> str:
    return "{" + ", ".join(f"{name!r}: {source}" for name, source in sources.items()) + "}"


def lowest_opset(case: Case, graph: Graph) -> tuple[int, int]:
    """The oldest opset that serves, and its IR version. A runtime refuses any opset newer than itself."""
    stages = [*case.get("pre_ops", []), *case["post_ops"]]
    needs = [OPSETS[stage] for stage in stages if stage in OPSETS]
    if "relu" in stages and graph.type_of("y") == "i32":
        needs.append((14, 7))
    return max(needs, default=(13, 7))  # The first with scales for each channel.


def whole_model(case: Case) -> Model:
    """For `convfuzz.worker.model`, which gives a user's model in place of a case."""
    from convfuzz.onnx_model import whole

    outputs = whole.load(case["model"])
    lines = ["from convfuzz.onnx_model.whole import LOADED", "model = LOADED['model']"]
    asked_for = f"asked_for = [-np.array(it) for it in outputs[{len(outputs) - len(case['model']['values'])}:]]"
    run = (Run(case, {}, False), "whole_feeds(LOADED['inputs'])")
    return Model(lines, [run], outputs, [asked_for, "outputs = outputs[:1]"])


def build_model(case: Case, data: Data) -> Model:
    if "model" in case:
        return whole_model(case)
    graph = Graph(case, data)
    outputs = graph.build()
    lines = []
    for name, operand in data.items():
        dtype = graph.type_of(name.removeprefix(FIRST))
        cast = "" if dtype == "f32" else f".astype({NUMPY_TYPES[dtype]})"
        lines.append(f"{name} = {operand.source}{cast}")
    inputs = ", ".join(value_info(name, graph.type_at_end(name), graph.declared_shape(name)) for name in graph.inputs)
    results = ", ".join(value_info(name, graph.type_at_end("y"), [None] * (graph.rank + 2)) for name in outputs)
    constants = ", ".join(f"numpy_helper.from_array({source}, {name!r})" for name, source in graph.constants.items())
    opset, ir_version = lowest_opset(case, graph)
    lines += [
        f"nodes = [{', '.join(graph.nodes)}]",
        f"inputs = [{inputs}]",
        f"graph = helper.make_graph(nodes, 'conv', inputs, [{results}], [{constants}])",
        f"model = helper.make_model(graph, opset_imports=[helper.make_opsetid('', {opset})], ir_version={ir_version})",
    ]
    runs = [
        (run, dictionary({name: graph.feed(name, run.operand(name)) for name in graph.inputs}))
        for run in runs_of(case, data)
    ]
    return Model(lines, runs, outputs, graph.conversion())
