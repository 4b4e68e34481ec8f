"""LiteRT's interpreter, on a model written with its own schema. Options: xnnpack=on, threads=1."""
# package: ai-edge-litert
# needs: numpy flatbuffers
# terms: plain

from __future__ import annotations

from collections.abc import Callable
from importlib import metadata
from typing import Any

from convfuzz.onnx_model.build import NUMPY_TYPES, output_size
from convfuzz.worker.program import (
    Case,
    Data,
    Lines,
    Program,
    arguments,
    arithmetic_words,
    check_options,
    require_release,
)
from convfuzz.worker.runs import EXTRAS, Run, runs_of

SETTINGS = {"xnnpack": "on", "threads": "1"}
VARIANTS = ["xnnpack=off", "cpu=avx2", "threads=3"]
RESOLVERS = {"on": "BUILTIN", "off": "BUILTIN_WITHOUT_DEFAULT_DELEGATES"}
SAME, VALID = 0, 1
RELU = 1
PREAMBLE = [
    "import flatbuffers",
    "from ai_edge_litert import schema_py_generated as schema",
    "from ai_edge_litert.interpreter import Interpreter, OpResolverType",
    "def make(kind, **fields):",
    "    table = getattr(schema, kind + 'T')()",
    "    vars(table).update(fields)",
    "    return table",
    "def new_model():",
    "    graph = make('SubGraph', tensors=[], operators=[])",
    "    return make('Model', version=3, subgraphs=[graph], operatorCodes=[], buffers=[make('Buffer')])",
    "def tensor(model, shape, dtype, **quantization):",
    "    tensors, kind = model.subgraphs[0].tensors, getattr(schema.TensorType, np.dtype(dtype).name.upper())",
    "    tensors.append(make('Tensor', name=f't{len(tensors)}', shape=list(shape), type=kind))",
    "    if quantization: tensors[-1].quantization = make('QuantizationParameters', **quantization)",
    "    return len(tensors) - 1",
    "def constant(model, array, **quantization):",
    "    index = tensor(model, array.shape, array.dtype, **quantization)",
    "    model.subgraphs[0].tensors[index].buffer = len(model.buffers)",
    "    model.buffers.append(make('Buffer', data=np.frombuffer(array.tobytes(), np.uint8)))",
    "    return index",
    "def operator(model, name, inputs, output, options=None, **fields):",
    "    code = getattr(schema.BuiltinOperator, name)",
    "    node = make('Operator', opcodeIndex=len(model.operatorCodes), inputs=inputs, outputs=[output])",
    "    model.operatorCodes.append(make('OperatorCode', builtinCode=code, deprecatedBuiltinCode=min(code, 127)))",
    "    if options: node.builtinOptionsType = getattr(schema.BuiltinOptions, options)",
    "    if options: node.builtinOptions = make(options, **fields)",
    "    model.subgraphs[0].operators.append(node)",
    "def serialize(model, inputs, outputs):",
    "    model.subgraphs[0].inputs, model.subgraphs[0].outputs = inputs, outputs",
    "    builder = flatbuffers.Builder()",
    "    builder.Finish(model.Pack(builder), b'TFL3')",
    "    return bytes(builder.Output())",
]


def setup(options: dict[str, str]) -> None:
    check_options(options, {"xnnpack": "on|off", "threads": "N"})
    SETTINGS.update(options)
    resolver = f"OpResolverType.{RESOLVERS[SETTINGS['xnnpack']]}"
    PROGRAM.prepare(f"options = dict(num_threads={int(SETTINGS['threads'])}, experimental_op_resolver_type={resolver})")


class Graph:
    """Each method adds operators after `last`, the variable of the newest tensor, whose shape is `shape`.

    Tensors have their channels last. A 1-D case has a height of 1, as the converter writes it.
    """

    def __init__(self, case: Case, data: Data) -> None:
        self.case = case
        self.quantization: dict[str, Any] = case.get("quantization", {})
        self.dtype = NUMPY_TYPES[case["dtype"]]
        self.is_flat = len(case["field"]) == 1
        self.lines = ["model = new_model()"]
        self.feeds: dict[str, Callable[[Run], str]] = {}  # The array for each input tensor, in a run.
        batch, channels, *field = data["x"].shape
        self.shape = [batch, *self.lifted(field, 1), channels]
        self.scaling = self.scaling_of("x")
        self.last = self.activations("x", self.scaling)

    def lifted(self, sizes: list[int], neutral: int) -> list[int]:
        return [neutral, *sizes] if self.is_flat else sizes

    def channels_last(self, name: str) -> str:
        return f"np.moveaxis({name}, 1, -1){'[:, None]' if self.is_flat else ''}"

    def scaling_of(self, name: str) -> list[str]:
        if not self.quantization:
            return []
        zero_point = self.quantization[f"{name}_zero_point"]
        return [f"scale={name}_scale", f"zeroPoint=[{zero_point}] * {name}_scale.size"]

    def define(self, function: str, *given: str) -> str:
        variable = f"t{len(self.lines)}"
        self.lines.append(f"{variable} = {function}({', '.join(['model', *given])})")
        return variable

    def fed(self, array: Callable[[Run], str], shape: str, dtype: str, scaling: list[str]) -> str:
        variable = self.define("tensor", shape, dtype, *scaling)
        self.feeds[variable] = lambda run: f"{array(run)}.astype({dtype}, order='C')"
        return variable

    def activations(self, name: str, scaling: list[str]) -> str:
        return self.fed(lambda run: self.channels_last(run.operand(name)), str(self.shape), self.dtype, scaling)

    def parameter(self, array: str, dtype: str, scaling: list[str]) -> str:
        if self.case.get("weights_as_inputs"):
            return self.fed(lambda _: array, f"{array}.shape", dtype, scaling)
        return self.define("constant", f"{array}.astype({dtype})", *scaling)

    def values(self, array: str) -> str:
        return self.define("constant", f"{array}.astype({self.dtype})", *self.scaling)

    def indices(self, values: list[Any]) -> str:
        return self.define("constant", f"np.int32({values})")

    def operator(self, name: str, inputs: list[str], options: str = "", **fields: float | None) -> None:
        self.last = self.define("tensor", str(self.shape), self.dtype, *self.scaling)
        given = [repr(name), f"[{', '.join(inputs)}]", self.last, *([repr(options)] if options else [])]
        self.lines.append(f"operator({arguments('model', *given, **fields)})")

    def pad(self, lower: list[int], upper: list[int], pre_op: str = "pad_zeros", name: str = "") -> None:
        pads = [(0, 0), *zip(self.lifted(lower, 0), self.lifted(upper, 0)), (0, 0)]
        self.shape = [size + sum(ends) for size, ends in zip(self.shape, pads)]
        inputs = [self.last, self.indices(pads)]
        if pre_op == "pad_reflect":
            self.operator("MIRROR_PAD", inputs, "MirrorPadOptions")
        elif pre_op == "pad_constant":
            self.operator("PADV2", [*inputs, self.values(f"{name}.reshape(())")])
        else:
            self.operator("PAD", inputs)

    def pre_op(self, pre_op: str, name: str) -> None:
        if pre_op in ("scale", "shift"):
            self.arithmetic("mul_channel" if pre_op == "scale" else "add_channel", name)
            return
        zeros = [0] * len(self.case["field"])
        ends = [self.case.get(key, zeros) for key in ("pre_pad_lower", "pre_pad_upper")]
        lower, upper = ([max(amount, 0) for amount in end] for end in ends)
        if any(lower + upper):
            self.pad(lower, upper, pre_op, name)
        lower, upper = ([0, *self.lifted([max(-amount, 0) for amount in end], 0), 0] for end in ends)
        if any(lower + upper):
            self.shape = [size - first - last for size, first, last in zip(self.shape, lower, upper)]
            ends = [self.indices(lower), self.indices([-last for last in upper]), self.indices([1] * len(lower))]
            uncut = sum(1 << axis for axis, last in enumerate(upper) if last == 0)
            self.operator("STRIDED_SLICE", [self.last, *ends], "StridedSliceOptions", endMask=uncut)

    def weights(self, is_depthwise: bool) -> list[str]:
        """The tensors of the weights and the bias."""
        case = self.case
        w = "w[:, :, None]" if self.is_flat else "w"
        if len(case["field"]) == 3:
            axes = [2, 3, 4, 1, 0]
        else:
            axes = [1, 2, 3, 0] if is_depthwise or case["op"] == "transposed" else [0, 2, 3, 1]
        scaling, bias_scaling = self.scaling_of("w"), []
        if self.quantization:
            if is_depthwise and self.quantization["per_channel"]:
                scaling.append("quantizedDimension=3")
            bias_scaling = ["scale=x_scale * w_scale", "zeroPoint=[0] * w_scale.size"]
        tensors = [self.parameter(f"{w}.transpose({axes})", self.dtype, scaling)]
        # The converter gives every 2-D convolution a bias, and the kernels ask for one.
        if case["bias"] or (case["op"] == "conv" and len(case["field"]) < 3):
            bias = "bias" if case["bias"] else f"np.zeros({case['groups'] * case['out_channels_per_group']})"
            tensors.append(self.parameter(bias, "np.int32" if self.quantization else self.dtype, bias_scaling))
        return tensors

    def convolution_fields(self, activation: int | None) -> dict[str, Any]:
        case = self.case
        fields = {"padding": SAME if case["auto_pad"] == "same_upper" else VALID, "fusedActivationFunction": activation}
        strides, dilations = self.lifted(case["stride"], 1), self.lifted(case["dilation"], 1)
        for axis, stride, dilation in zip("WHD", reversed(strides), reversed(dilations)):
            fields[f"stride{axis}"] = stride
            fields[f"dilation{axis}Factor"] = dilation if dilation > 1 else None
        return fields

    def has_own_padding(self) -> bool:
        """LiteRT has only SAME and VALID, so any other padding takes an operator of its own."""
        return self.case["auto_pad"] != "same_upper" and any(self.case["pad_lower"] + self.case["pad_upper"])

    def convolution(self, activation: int | None) -> None:
        case = self.case
        is_transposed = case["op"] == "transposed"
        is_depthwise = case["groups"] > 1 and case["in_channels_per_group"] == 1
        if self.has_own_padding() and not is_transposed:
            self.pad(case["pad_lower"], case["pad_upper"])

        fields = self.convolution_fields(activation)
        x = self.last
        w, *bias = self.weights(is_depthwise)
        sizes = [output_size(case, axis, field) for axis, field in enumerate(case["field"])]
        self.shape = [case["batch"], *self.lifted(sizes, 1), case["groups"] * case["out_channels_per_group"]]
        self.scaling = self.scaling_of("y")

        if is_transposed:
            self.transposed_convolution([w, x, *bias], fields)
        elif is_depthwise:
            fields["depthMultiplier"] = case["out_channels_per_group"]
            self.operator("DEPTHWISE_CONV_2D", [x, w, *bias], "DepthwiseConv2DOptions", **fields)
        elif len(case["field"]) == 3:
            self.operator("CONV_3D", [x, w, *bias], "Conv3DOptions", **fields)
        else:
            self.operator("CONV_2D", [x, w, *bias], "Conv2DOptions", **fields)

    def transposed_convolution(self, operands: list[str], fields: dict[str, Any]) -> None:
        """With padding of its own, it computes the whole result and then crops that to `shape`."""
        cropped_shape = self.shape
        lower = [0, *self.lifted(self.case["pad_lower"], 0), 0]
        upper = [0, *self.lifted(self.case["pad_upper"], 0), 0]
        if self.has_own_padding():
            self.shape = [sum(parts) for parts in zip(lower, cropped_shape, upper)]
        inputs = [self.indices(self.shape), *operands]
        if len(self.case["field"]) == 3:
            self.operator("CONV_3D_TRANSPOSE", inputs, "Conv3DOptions", **fields)
        else:
            self.operator("TRANSPOSE_CONV", inputs, "TransposeConvOptions", **fields)
        if self.has_own_padding():
            self.shape = cropped_shape
            self.operator("SLICE", [self.last, self.indices(lower), self.indices(cropped_shape)])

    def arithmetic(self, post_op: str, name: str) -> None:
        words = arithmetic_words(post_op)
        kind = "Add" if "add" in words else "Mul"
        if "scalar" in words:
            operand = self.values(f"{name}.reshape(())")
        elif "channel" in words:
            operand = self.values(name)
        else:
            operand = self.activations("residual" if kind == "Add" else name, [])
        inputs = [self.last, operand] if words[0] in ("add", "mul") else [operand, self.last]
        self.operator(kind.upper(), inputs, f"{kind}Options")

    def clip(self, bounds: str) -> None:
        if self.quantization:  # The bounds are whole steps, so they may follow the rounding.
            limits = "-128, 127" if self.case["dtype"] == "i8" else "0, 255"
            bounds = f"np.clip(np.round({bounds} / y_scale) + {self.quantization['y_zero_point']}, {limits})"
        self.operator("MAXIMUM", [self.last, self.values(f"{bounds}[:1]")])
        self.operator("MINIMUM", [self.last, self.values(f"{bounds}[1:]")])

    def first_clip(self) -> None:
        """The converter fuses a clip that has the bounds of RELU_N1_TO_1 or RELU6."""
        convolved, start = self.last, len(self.lines)
        self.clip("post0")
        self.lines[start:] = [
            "fused = {(-1, 1): 2, (0, 6): 3}.get(tuple(post0.tolist()))",
            "if fused: model.subgraphs[0].operators[-1].builtinOptions.fusedActivationFunction = fused",
            *(f"if not fused: {line}" for line in self.lines[start:]),
            f"if fused: {self.last} = {convolved}",
        ]

    def post_op(self, post_op: str, name: str) -> None:
        if post_op == "relu":
            self.operator("RELU", [self.last])
        elif post_op == "clip":
            self.clip(name)
        elif post_op == "leaky_relu":
            self.operator("LEAKY_RELU", [self.last], "LeakyReluOptions", alpha=0.5)
        elif post_op == "prelu":
            self.operator("PRELU", [self.last, self.values(name)])
        else:
            self.arithmetic(post_op, name)

    def build(self) -> list[str]:
        """Adds every operator, and returns the outputs."""
        for position, pre_op in enumerate(self.case.get("pre_ops", [])):
            self.pre_op(pre_op, f"pre{position}")
        post_ops = self.case["post_ops"]
        is_fused = post_ops[:1] == ["relu"]
        self.convolution(RELU if is_fused else None)
        branches: dict[str, list[str]] = {"second_reader": [], "second_output": []}
        for position in range(1 if is_fused else 0, len(post_ops)):
            if post_ops[position] in branches:
                branches[post_ops[position]].append(self.last)
            elif position == 0 and post_ops[0] == "clip" and self.case["op"] == "conv":
                self.first_clip()
            else:
                self.post_op(post_ops[position], f"post{position}")
        for branch in branches["second_reader"]:
            self.operator("ADD", [self.last, branch], "AddOptions")
        return [self.last, *branches["second_output"]]


def invocation(graph: Graph, run: Run, outputs: list[str]) -> Lines:
    pairs = ", ".join(f"{variable}: {array(run)}" for variable, array in graph.feeds.items())
    resize = "for index, array in feeds.items(): interpreter.resize_tensor_input(index, array.shape)"
    back = "[:, :, 0]" if graph.is_flat else ""
    return [
        f"feeds = {{{pairs}}}",
        *([resize] if run.case.get("dynamic_sizes") else []),
        "interpreter.allocate_tensors()",
        "for index, array in feeds.items(): interpreter.set_tensor(index, array)",
        "interpreter.invoke()",
        f"outputs = [np.moveaxis(interpreter.get_tensor(index), -1, 1){back} for index in [{', '.join(outputs)}]]",
        *run.results(),
    ]


def whole_model(path: str) -> Lines:
    """For `convfuzz.worker.model`, which gives a user's model in place of a case."""
    return [
        f"interpreter = Interpreter(model_path={path!r}, **options)",
        "interpreter.allocate_tensors()",
        "inputs = interpreter.get_input_details()",
        "feeds = whole_feeds({it['name']: (it['shape'], np.dtype(it['dtype'])) for it in inputs})",
        "for it in inputs: interpreter.set_tensor(it['index'], feeds[it['name']])",
        "interpreter.invoke()",
        "asked_for = []",
    ]


def call(case: Case, data: Data) -> Lines:
    if "model" in case:
        return whole_model(case["model"]["file"])
    graph = Graph(case, data)
    outputs = graph.build()
    operands = [f"{name} = {operand.source}" for name, operand in data.items()]
    content = f"serialize(model, [{', '.join(graph.feeds)}], [{', '.join(dict.fromkeys(outputs))}])"
    lines = [*operands, *graph.lines, f"interpreter = Interpreter(model_content={content}, **options)"]
    return [*lines, *(line for run in runs_of(case, data) for line in invocation(graph, run, outputs))]


class LiteRtProgram(Program):
    def observe(self, case: Case, variables: dict[str, Any]) -> dict[str, Any]:
        nodes = variables["interpreter"]._get_ops_details()
        convolution = next(node for node in nodes if "CONV" in node["op_name"])
        # A delegate's node reads the weights of each convolution that it took over.
        weights = convolution["inputs"][1]
        is_delegated = any(node["op_name"] == "DELEGATE" and weights in node["inputs"] for node in nodes)
        return {"kernels": [f"{'xnnpack' if is_delegated else 'builtin'} {convolution['op_name']}"]}


PROGRAM = LiteRtProgram(call, *PREAMBLE)
run = PROGRAM.run
NAME, VERSION = "litert", metadata.version("ai-edge-litert")
require_release(NAME, VERSION, "1.1")
SUPPORTS: dict[str, Any] = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "extras": EXTRAS,
    "models": "tflite",
    "dtypes": ["f32", "i8", "u8"],
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "auto_pad", "bias"),
        *("transposed", "output_padding", "post_ops", "neighbours", "quantized"),
        *("weights_as_inputs", "dynamic_sizes"),
    ],
    "excludes": [
        # Its schema cannot say these.
        *(["same_lower"], ["pad_edge"], ["pad_circular"], ["batch_norm"]),
        *(["transposed", "groups"], ["transposed", "dilation", "not rank3"]),
        # A transposed operator's output shape is a constant here, and must give back the input's.
        *(["transposed", "dynamic_sizes"], ["wide_output_padding"]),
        # The 3-D operators check for floats and for one group.
        *(["rank3", "dtype=i8,u8"], ["rank3", "groups"]),
        # Its quantisation has one type for input, weights and result, and rounds before anything could be added.
        *(["dtype=i8,u8", "not requantized"], ["other_result"], ["requantized", "add"]),
        *(["i8", "u8_weights"], ["u8", "not u8_weights"]),
        # Its int8 weights are symmetric, and its uint8 ones have one scale.
        *(["i8", "w_zero_point"], ["u8", "per_channel"]),
    ],
    "symmetric_weights": True,  # Its specification forbids a weight of -128.
    "typed_results": True,
}
