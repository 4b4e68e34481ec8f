"""ONNX Runtime. Options: provider=CPUExecutionProvider, threads=1, optimize=on, verbose=off."""
# package: onnxruntime
# needs: numpy onnx
# terms: onnx
# aliases: ort

from __future__ import annotations

import re
from typing import Any

import numpy as np
import onnx
from convfuzz.onnx_model.build import EXCLUDES, FEATURES, IMPORT, build_model
from convfuzz.worker.cpu import is_x86_without_vnni
from convfuzz.worker.program import Case, Data, Lines, Program, check_options, release, require_numpy_1, require_release
from convfuzz.worker.runs import EXTRAS
from convfuzz.worker.scratch import Scratch

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
OPTIONS = {"provider": "NAME", "threads": "N", "optimize": "on|off", "verbose": "on|off"}
SETTINGS = {"provider": CPU, "threads": "1", "optimize": "on", "verbose": "off"}
PRINT_KERNELS = [
    "with open(path := session.end_profiling()) as file: events = json.load(file)",
    "os.remove(path)",
    "for event in events: event['cat'] == 'Node' and print('kernel', event['args']['op_name'])",
]
ABSENT = (
    r"NOT_IMPLEMENTED : (Could not find an implementation|Failed to find kernel) for"
    r"|nodes that are assigned to the default CPU EP"
    r"|Unsupported model IR version"  # The stage needs an opset that is newer than the release.
    r"|output_padding \(\d+\) may be too large"  # ONNX is unclear on whether it may reach the stride.
)
CUDA_EXCLUDES = [
    # It hands these to the CPU, and says that it does not support asymmetric padding.
    ["transposed", "asymmetric_padding", "not output_shape"],
    *(["transposed", mode] for mode in ("same_upper", "same_lower")),
    # Its DequantizeLinear has no kernel for int32.
    ["qdq", "bias"],
]
RENAMING = re.compile(r"^fused |((_bn)?_nchwc|_token_\d+)+$")
LOG_ERRORS_ONLY = 3
VARIANTS = ["cpu=avx2", "threads=3", "optimize=off", "cpu=sse4"]
DEVICE: str


def setup(options: dict[str, str]) -> None:
    check_options(options, OPTIONS)
    SETTINGS.update(options)
    provider, providers = SETTINGS["provider"], ort.get_available_providers()
    if provider not in providers:
        raise ValueError(f"the providers here are {providers}")
    PROGRAM.prepare("options = ort.SessionOptions()", f"options.intra_op_num_threads = {int(SETTINGS['threads'])}")
    if provider != CPU:
        use_device(provider)
    if SETTINGS["optimize"] == "off":
        PROGRAM.prepare("options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL")
    if SETTINGS["verbose"] == "on":
        prefix = "options.profile_file_prefix = os.path.join(tempfile.gettempdir(), f'profile-{os.getpid()}')"
        PROGRAM.prepare("import json, tempfile", "options.enable_profiling = True", prefix)
    if provider in (CPU, CUDA):  # The others may compile nodes, and then refuse to save the model.
        PROGRAM.save_optimized_models()


def use_device(provider: str) -> None:
    """By default the CPU quietly does whatever the device cannot, so the device's bugs would pass."""
    global DEVICE
    require_release(f"for {provider}, onnxruntime", VERSION, "1.18")  # The first that can turn TF32 off.
    VARIANTS.clear()
    SUPPORTS["transforms"] = True  # cuDNN and its like may choose Winograd or FFT.
    if provider == CUDA:
        SUPPORTS["excludes"] += CUDA_EXCLUDES
        SUPPORTS["saturates_pairs"] = False
        if hasattr(ort, "preload_dlls"):
            PROGRAM.prepare("ort.preload_dlls()  # Finds the CUDA libraries that pip installed.")
    # A provider that cannot load is only warned of, and every kernel would then seem absent.
    if provider not in ort.InferenceSession(trivial_model(), providers=[provider]).get_providers():
        raise ValueError(f"{provider} did not load; check its driver and its libraries")
    PROGRAM.prepare('options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")')
    DEVICE = provider.removesuffix("ExecutionProvider").lower()


def trivial_model() -> bytes:
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "trivial", [x], [y])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=7)
    return model.SerializeToString()


def open_session(provider: str) -> Lines:
    given = [(provider, {"use_tf32": "0"}) if provider == CUDA else provider]
    start = f"session = ort.InferenceSession(model.SerializeToString(), options, {given}"
    if provider == CPU:
        return [f"{start})"]
    return [f"{start}, enable_fallback=0)", "session.disable_fallback()"]  # Older releases ignore the keyword.


def call(case: Case, data: Data) -> Lines:
    model = build_model(case, data)
    return [
        *model.lines,
        *open_session(SETTINGS["provider"]),
        *model.run(lambda feeds: [f"outputs = session.run(None, {feeds})"]),
        *(PRINT_KERNELS if SETTINGS["verbose"] == "on" else []),
    ]


def has_f32_weights(node: onnx.NodeProto, graph: onnx.GraphProto) -> bool:
    """Of a float convolution in a model whose own weights are not f32."""
    weights = node.input[1]
    if any(tensor.name == weights and tensor.data_type == onnx.TensorProto.FLOAT for tensor in graph.initializer):
        return True
    casts = (other for other in graph.node if other.op_type == "Cast" and other.output[0] == weights)
    return any(item.name == "to" and item.i == onnx.TensorProto.FLOAT for cast in casts for item in cast.attribute)


def convolutions(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if "Conv" in node.op_type]


def kernel_of(node: onnx.NodeProto) -> str:
    return f"{node.domain}:{node.op_type}".removeprefix(":")


def kernels_of_model(variables: dict[str, Any]) -> list[dict[str, Any]]:
    """The optimiser names a new node after the one that it replaces, or after that one's result."""
    nodes = convolutions(onnx.ModelProto.FromString(PROGRAM.saved.read()).graph) if PROGRAM.saved else []
    return [{"names": [RENAMING.sub("", node.name), *node.output], "kernel": kernel_of(node)} for node in nodes]


class OrtProgram(Program):
    """Reads the kernels from the optimised model, which costs a third of what the profiler does."""

    saved: Scratch | None = None

    def save_optimized_models(self) -> None:
        self.saved = Scratch()
        self.names["options"].optimized_model_filepath = self.saved.path
        # Each session would warn that the saved model suits only this machine.
        self.names["options"].log_severity_level = LOG_ERRORS_ONLY

    def run(self, case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
        if self.saved:
            self.saved.clear()
        return super().run(case, tensors)

    def observe(self, case: Case, variables: dict[str, Any]) -> dict[str, Any]:
        if not self.saved:
            return {}
        graph = onnx.ModelProto.FromString(self.saved.read()).graph
        nodes = convolutions(graph)
        seen: dict[str, Any] = {"kernels": sorted({kernel_of(node) for node in nodes})}
        in_floats = [node for node in nodes if "QLinear" not in node.op_type and "Integer" not in node.op_type]
        is_dequantized = case["dtype"] in ("i8", "u8") and in_floats
        if is_dequantized or (case["dtype"] == "f16" and any(has_f32_weights(node, graph) for node in in_floats)):
            seen["computed_in"] = "f32"
        return seen


# It reads the variable as it loads.
PROGRAM = OrtProgram(call, IMPORT, 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"', "import onnxruntime as ort")
run = PROGRAM.run
ort = PROGRAM.names["ort"]
NAME, VERSION = "onnxruntime", ort.__version__
require_release(NAME, VERSION, "1.12")
require_numpy_1(NAME, VERSION, "1.19")
SUPPORTS: dict[str, Any] = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "extras": EXTRAS,
    "models": "onnx",
    "dtypes": ["f32", "f16", "i8", "u8"],
    "features": [*FEATURES, "empty_batch"],
    "excludes": [
        *EXCLUDES,
        # Its list of kernels has no QLinearConv for these mixes.
        ["other_result", "not qdq"],
        ["i8", "u8_weights", "requantized", "not qdq"],
    ],
    # Its guide to quantization warns of this for u8 by i8 on x86 without VNNI. There it turns i8 Q/DQ into u8.
    "saturates_pairs": is_x86_without_vnni() and [["u8", "not u8_weights"], ["qdq", "float_ends", "not u8_weights"]],
    "typed_results": True,
}
if release(VERSION) < (1, 14):
    SUPPORTS["excludes"].append(["dtype=i8,u8", "clip", "not requantized", "not f32_result"])  # No Clip for int32.
