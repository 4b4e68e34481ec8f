"""ncnn. Options: threads=1, packing=on, winograd=on, sgemm=on."""
# package: ncnn --no-deps
# needs: numpy
# terms: plain

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from convfuzz.onnx_model.build import BATCH_NORM_EPSILON, output_size
from convfuzz.worker.program import Case, Data, Lines, Program, arithmetic_words, check_options, require_release
from convfuzz.worker.runs import EXTRAS, Run, runs_of

SWITCHES = {"packing": "use_packing_layout", "winograd": "use_winograd_convolution", "sgemm": "use_sgemm_convolution"}
SETTINGS = {"threads": "1", **dict.fromkeys(SWITCHES, "on")}
VARIANTS = ["cpu=avx2", "packing=off", "threads=3", "sgemm=off", "winograd=off", "cpu=sse4"]
PREAMBLE = [
    "import tempfile",
    "import ncnn",
    "def check(status, step):",
    "    if status != 0: raise RuntimeError(f'{step} returned {status}')",
    "def infer(net, feeds, outputs):",
    "    with net.create_extractor() as extractor:",
    "        for name, array in feeds.items():",
    "            mat = ncnn.Mat(array.shape[::-1])  # Its own buffers have the slack that it reads into.",
    "            mat.numpy()[...] = array",
    "            check(extractor.input(name, mat), 'input')",
    "        results = [extractor.extract(name) for name in outputs]",
    "    for status, _ in results: check(status, 'extract')",
    "    return [np.array(mat) for _, mat in results]",
]

# The numbers of a convolution's parameters. Those with one for each axis start at the last axis.
KERNEL, DILATION, STRIDE = (1, 11, 21), (2, 12, 22), (3, 13, 23)
PAD_LOWER, PAD_UPPER, OUTPUT_PADDING = (4, 14, 24), (15, 16, 17), (18, 19, 20)
OUTPUT_SIZE = {1: (20,), 2: (20, 21), 3: (25, 26, 27)}
OUTPUTS, HAS_BIAS, WEIGHT_COUNT, GROUPS, INT8_SCALES, ACTIVATION = 0, 5, 6, 7, 8, 9
ACTIVATION_VALUES = -23310  # Parameter 10, as an array.
DYNAMIC_WEIGHTS = {"conv": 19, "transposed": 28}
# Those of the other layers.
PADDING_LOWER, PADDING_UPPER, PADDING_TYPE, PADDING_VALUE = (2, 0, 7), (3, 1, 8), 4, 5
OPERATION, WITH_SCALAR, SCALAR = 0, 1, 2  # BinaryOp
SLOPE = 0  # ReLU
MINIMUM, MAXIMUM = 0, 1  # Clip
CHANNELS, EPSILON = 0, 1  # PReLU and BatchNorm

AUTO_PADS = {"same_upper": -233, "same_lower": -234, "output_shape": -234}
PAD_TYPES = {"pad_zeros": 0, "pad_constant": 0, "pad_edge": 1, "pad_reflect": 2}
BINARY_OPS = {"add": 0, "mul": 2}
FLOAT_TAG, INT8_TAG = "np.uint32(0)", "np.uint32(0x000D4B38)"
PARAM_FILE_MAGIC = "7767517"

Parameters = dict[int, object]


def setup(options: dict[str, str]) -> None:
    check_options(options, {"threads": "N", **dict.fromkeys(SWITCHES, "on|off")})
    SETTINGS.update(options)


def by_axis(numbers: tuple[int, ...], sizes: list[int]) -> Parameters:
    return dict(zip(numbers, reversed(sizes)))


def number(source: str) -> str:
    """A field of an f-string. The parser takes at most 15 characters, and a float must look like one."""
    return f"{{{source}:.8e}}"


def is_requantized(case: Case) -> bool:
    return "quantization" in case and case["quantization"]["result"] == "i8"


class Network:
    """Each method adds layers after `last`, the name of the newest blob."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.rank = len(case["field"])
        self.layers: Lines = []
        self.blobs = 0
        self.weights: list[str] = []  # The arrays of the model file, as source.
        self.feeds: dict[str, Callable[[Run], str]] = {}  # The array for each input blob, in a run.
        self.last = self.sample("x")

    def layer(self, kind: str, inputs: list[str], outputs: list[str], parameters: Parameters) -> None:
        words = [kind, f"layer{len(self.layers)}", str(len(inputs)), str(len(outputs)), *inputs, *outputs]
        self.layers.append(" ".join([*words, *(f"{key}={value}" for key, value in parameters.items())]))
        self.blobs += len(outputs)

    def then(self, kind: str, parameters: Parameters, inputs: list[str] | None = None) -> None:
        output = f"t{self.blobs}"
        self.layer(kind, inputs or [self.last], [output], parameters)
        self.last = output

    def fed(self, name: str, source: Callable[[Run], str]) -> str:
        self.layer("Input", [], [name], {})
        self.feeds[name] = source
        return name

    def sample(self, name: str, operand: str = "") -> str:
        return self.fed(name, lambda run: f"{run.operand(operand or name)}[n]")

    def whole(self, name: str) -> str:
        return self.fed(name, lambda _: name)

    def by_channel(self, name: str) -> str:
        return self.fed(name, lambda _: f"{name}.reshape({[-1, *[1] * self.rank]})")

    def split(self) -> str:
        """A blob may have only one reader."""
        outputs = [f"t{self.blobs}", f"t{self.blobs + 1}"]
        self.layer("Split", [self.last], outputs, {})
        self.last = outputs[0]
        return outputs[1]

    def pre_op(self, pre_op: str, name: str) -> None:
        if pre_op in ("scale", "shift"):
            operation = BINARY_OPS["mul" if pre_op == "scale" else "add"]
            self.then("BinaryOp", {OPERATION: operation}, [self.last, self.by_channel(name)])
            return
        lower = self.case.get("pre_pad_lower", [0] * self.rank)
        upper = self.case.get("pre_pad_upper", [0] * self.rank)
        parameters = by_axis(PADDING_LOWER, lower) | by_axis(PADDING_UPPER, upper)
        parameters[PADDING_TYPE] = PAD_TYPES[pre_op]
        if pre_op == "pad_constant":
            parameters[PADDING_VALUE] = number(f"{name}.item()")
        self.then("Padding", parameters)

    def geometry(self) -> Parameters:
        case = self.case
        lower, upper = case["pad_lower"], case["pad_upper"]
        if case["auto_pad"] in AUTO_PADS:
            lower = upper = [AUTO_PADS[case["auto_pad"]]] * self.rank
        parameters = by_axis(KERNEL, case["kernel"]) | by_axis(DILATION, case["dilation"])
        parameters |= by_axis(STRIDE, case["stride"]) | by_axis(PAD_LOWER, lower) | by_axis(PAD_UPPER, upper)
        if case["op"] == "transposed":
            parameters |= by_axis(OUTPUT_PADDING, case["output_padding"])
            if case["auto_pad"] in AUTO_PADS:
                sizes = [output_size(case, axis, field) for axis, field in enumerate(case["field"])]
                parameters |= by_axis(OUTPUT_SIZE[self.rank], sizes)
        return parameters

    def store_floats(self) -> None:
        case, w = self.case, "w"
        if case["op"] == "transposed":
            w = f"w.reshape({case['groups']}, {case['in_channels_per_group']}, *w.shape[1:]).swapaxes(1, 2)"
        self.weights += [FLOAT_TAG, w, *(["bias"] if case["bias"] else [])]

    def store_integers(self) -> None:
        """ncnn takes real inputs and rounds them itself. Its scales are the inverses of the case's."""
        case = self.case
        count = case["groups"] if case["groups"] > 1 else case["out_channels_per_group"]
        self.feeds["x"] = lambda run: f"{run.operand('x')}[n] * x_scale"
        self.weights += [INT8_TAG, "np.int8(w)", "np.zeros(-w.size % 4, np.int8)"]
        if case["bias"]:
            self.weights.append("bias * x_scale * w_scale")
        self.weights += [f"np.resize(1 / w_scale, {count})", "1 / x_scale"]
        if is_requantized(case):
            self.weights.append("1 / y_scale")

    def convolution(self, activation: Parameters) -> None:
        case = self.case
        outputs = case["groups"] * case["out_channels_per_group"]
        count = outputs * case["in_channels_per_group"] * math.prod(case["kernel"])
        parameters = {OUTPUTS: outputs, **self.geometry(), HAS_BIAS: int(case["bias"]), WEIGHT_COUNT: count}
        kind = "Deconvolution" if case["op"] == "transposed" else "Convolution"
        if case["groups"] > 1:
            kind += "DepthWise"
            parameters[GROUPS] = case["groups"]
        if self.rank != 2:
            kind += f"{self.rank}D"
        inputs = [self.last]
        if case.get("weights_as_inputs"):
            parameters[DYNAMIC_WEIGHTS[case["op"]]] = 1
            inputs += [self.whole(name) for name in (["w", "bias"] if case["bias"] else ["w"])]
        elif case["dtype"] == "i8":
            parameters[INT8_SCALES] = 101 if is_requantized(case) else 1
            self.store_integers()
        else:
            self.store_floats()
        self.then(kind, parameters | activation, inputs)

    def arithmetic(self, post_op: str, name: str) -> None:
        words = arithmetic_words(post_op)
        operation = BINARY_OPS["add" if "add" in words else "mul"]
        if "scalar" in words:
            self.then("BinaryOp", {OPERATION: operation, WITH_SCALAR: 1, SCALAR: number(f"{name}.item()")})
            return
        if "channel" in words:
            operand = self.by_channel(name)
        elif "add" in words and "residual" in self.feeds:
            operand = self.sample(name, "residual")
        else:
            operand = self.sample("residual" if "add" in words else name)
        inputs = [self.last, operand] if words[0] in BINARY_OPS else [operand, self.last]
        self.then("BinaryOp", {OPERATION: operation}, inputs)

    def post_op(self, post_op: str, name: str) -> None:
        channels = self.case["groups"] * self.case["out_channels_per_group"]
        if post_op in ("relu", "leaky_relu"):
            self.then("ReLU", {} if post_op == "relu" else {SLOPE: 0.5})
        elif post_op == "clip":
            self.then("Clip", {MINIMUM: number(f"{name}[0]"), MAXIMUM: number(f"{name}[1]")})
        elif post_op == "prelu":
            self.then("PReLU", {CHANNELS: channels})
            self.weights.append(name)
        elif post_op == "batch_norm":
            self.then("BatchNorm", {CHANNELS: channels, EPSILON: BATCH_NORM_EPSILON})
            self.weights.append(f"{name}[[0, 2, 3, 1]]")  # ncnn stores scale, mean, variance and shift.
        else:
            self.arithmetic(post_op, name)

    def build(self) -> list[str]:
        """Adds every layer, and returns the outputs."""
        for position, pre_op in enumerate(self.case.get("pre_ops", [])):
            self.pre_op(pre_op, f"pre{position}")
        post_ops = self.case["post_ops"]
        activation = fused_activation(post_ops)
        self.convolution(activation)
        branches: dict[str, list[str]] = {"second_reader": [], "second_output": []}
        for position in range(1 if activation else 0, len(post_ops)):
            if post_ops[position] in branches:
                branches[post_ops[position]].append(self.split())
            else:
                self.post_op(post_ops[position], f"post{position}")
        for branch in branches["second_reader"]:
            self.then("BinaryOp", {OPERATION: BINARY_OPS["add"]}, [self.last, branch])
        return [self.last, *branches["second_output"]]


def fused_activation(post_ops: list[str]) -> Parameters:
    """The convolution's parameters for the first post-op, if it can apply that itself."""
    activations: dict[str, Parameters] = {
        "relu": {ACTIVATION: 1},
        "leaky_relu": {ACTIVATION: 2, ACTIVATION_VALUES: "1,0.5"},
        "clip": {ACTIVATION: 3, ACTIVATION_VALUES: f"2,{number('post0[0]')},{number('post0[1]')}"},
    }
    return activations.get(post_ops[0], {}) if post_ops else {}


def inference(network: Network, run: Run, outputs: list[str]) -> Lines:
    """ncnn has no batch axis, so it gets one sample at a time."""
    pairs = ", ".join(f"{name!r}: {source(run)}" for name, source in network.feeds.items())
    return [
        f"samples = [infer(net, {{{pairs}}}, {outputs}) for n in range(len({run.operand('x')}))]",
        "outputs = [np.stack(arrays) for arrays in zip(*samples)]",
        *run.results(),
    ]


def call(case: Case, data: Data) -> Lines:
    network = Network(case)
    outputs = network.build()
    lines = [f"{name} = {operand.source}" for name, operand in data.items()]
    if case["dtype"] == "i8" and "x_scale" not in data:
        lines.append("x_scale = w_scale = np.float32([1])")
    lines += ["net = ncnn.Net()", f"net.opt.num_threads = {int(SETTINGS['threads'])}"]
    lines += [f"net.opt.{option} = False" for switch, option in SWITCHES.items() if SETTINGS[switch] == "off"]
    lines.append("net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False")
    lines.append(f"net.opt.use_bf16_storage = {case['dtype'] == 'bf16'}")
    text = "\\n".join([PARAM_FILE_MAGIC, f"{len(network.layers)} {network.blobs}", *network.layers, ""])
    prefix = "f" if "{" in text else ""  # Some parameters are fields, which read an operand.
    lines += [
        f"check(net.load_param_mem({prefix}'{text}'), 'load_param')",
        "with tempfile.TemporaryFile() as file:  # It has no name, so a crash leaves nothing behind.",
        f"    file.write(b''.join(array.tobytes() for array in [{', '.join(network.weights)}]))",
        "    file.seek(0)",
        "    check(net.load_model(f'/dev/fd/{file.fileno()}'), 'load_model')",
    ]
    return [*lines, *(line for run in runs_of(case, data) for line in inference(network, run, outputs))]


class NcnnProgram(Program):
    def observe(self, case: Case, variables: dict[str, Any]) -> dict[str, Any]:
        layer = next(layer for layer in variables["net"].layers() if "onvolution" in layer.type)
        is_widened = case["dtype"] == "bf16" and not layer.support_bf16_storage
        return {"kernels": [layer.type], **({"computed_in": "f32"} if is_widened else {})}

    def run(self, case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
        if case["dtype"] == "i8" and min(tensors["x"].min(), tensors["w"].min()) == -128:
            raise NotImplementedError("ncnn's int8 is symmetric, and has no -128")
        return super().run(case, tensors)


PROGRAM = NcnnProgram(call, *PREAMBLE)
run = PROGRAM.run
NAME, VERSION = "ncnn", PROGRAM.names["ncnn"].__version__
require_release(NAME, VERSION, "1.0.20241226")
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "extras": EXTRAS,
    "dtypes": ["f32", "bf16", "i8"],
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "auto_pad", "bias"),
        *("transposed", "output_padding", "output_shape", "post_ops", "neighbours", "quantized"),
        *("weights_as_inputs", "dynamic_sizes"),
    ],
    # These follow from the parameters that its list of operators gives each layer.
    "excludes": [
        # Only the 2-D convolutions have int8 scales, for stored weights. Grouped ones have one for each group.
        *(["i8", tag] for tag in ("rank1", "rank3", "transposed", "weights_as_inputs")),
        ["per_channel", "groups", "out_channels"],
        # Its int8 is signed and symmetric, so there are no zero points.
        *(["u8_weights"], ["x_zero_point"], ["w_zero_point"], ["y_zero_point"], ["other_result"]),
        # A result saturates at -127, which only a ReLU hides.
        *(["requantized", "not relu"], ["requantized", "add"]),
        ["rank3", "weights_as_inputs"],
        # Padding neither wraps nor crops.
        *(["pad_circular"], ["pre_crop"]),
        # A transposed layer's automatic padding needs a fixed output size.
        ["transposed", "auto_pad=same_upper,same_lower,output_shape", "dynamic_sizes"],
    ],
}
