"""Keras's convolution layers, and their gradients. Options: backend=torch, threads=1, transform=off."""
# package: keras
# needs: numpy scipy torch jax
# terms: plain

import os
from importlib import metadata
from typing import Any

import numpy as np
from convfuzz.worker.program import (
    Case,
    Data,
    Lines,
    Program,
    arguments,
    check_options,
    operand_shape,
    output_names,
    require_release,
)

SETTINGS = {"backend": "torch", "threads": "1", "transform": "off"}
VARIANTS = ["transform=export", "backend=jax"]
DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
GRADIENT_OF = {"dx": "x", "dw": "w", "db": "bias"}
# On JAX each shape leaves compiled code behind, until no more can be mapped.
MAX_CACHED_CALLS = 64
COMPILES = False
# Loading Keras makes PyTorch create this directory, which would stay behind.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", os.environ.get("CONVFUZZ_ARTIFACTS", "."))


def import_for_options(options: dict[str, str]) -> None:
    """Keras chooses its back end as it loads. With no home, it neither reads nor writes a user's keras.json."""
    backend = "jax" if options.get("backend") == "jax" else "torch"
    variables = f"KERAS_BACKEND={backend!r}, KERAS_HOME=os.devnull, KERAS_TORCH_DEVICE='cpu', JAX_PLATFORMS='cpu'"
    PROGRAM.prepare(f"os.environ.update({variables})", f"import {backend}", "import keras", "from keras import ops")


def setup(options: dict[str, str]) -> None:
    global COMPILES
    check_options(options, {"backend": "torch|jax", "threads": "N", "transform": "off|export"})
    SETTINGS.update(options)
    COMPILES = SETTINGS["backend"] == "jax"
    if not COMPILES:
        PROGRAM.prepare(f"torch.set_num_threads({int(SETTINGS['threads'])})")


def is_depthwise(case: Case) -> bool:
    return case["groups"] > 1 and case["in_channels_per_group"] == 1 and len(case["field"]) < 3


def padding_of(case: Case) -> str:
    """Keras's name for the case's padding. Any other padding is `valid` with a pad before it or a crop after."""
    if case["auto_pad"] == "same_upper":
        return "same"
    reach = (case["kernel"][0] - 1) * case["dilation"][0]
    is_causal = reach > 0 and (case["pad_lower"], case["pad_upper"]) == ([reach], [0])
    return "causal" if is_causal and case["op"] == "conv" and has_layer(case) and not is_depthwise(case) else "valid"


def has_layer(case: Case) -> bool:
    """The layers refuse a stride together with a dilation, which the functions in keras.ops take."""
    return max(case["stride"]) == 1 or max(case["dilation"]) == 1


def default_output_padding(case: Case) -> list[int]:
    """Unless told otherwise, Keras gives each input a whole stride of the result."""
    axes = zip(case["kernel"], case["dilation"], case["stride"])
    return [max(stride - (size - 1) * dilation - 1, 0) for size, dilation, stride in axes]


def geometry(case: Case, data_format: str) -> dict[str, Any]:
    """The arguments that the layers and the functions share."""
    named: dict[str, Any] = {"strides": tuple(case["stride"]), "dilation_rate": tuple(case["dilation"])}
    named |= {"padding": padding_of(case), "data_format": data_format}
    is_transposed = case["op"] == "transposed"
    if is_transposed and named["padding"] == "valid" and case["output_padding"] != default_output_padding(case):
        named["output_padding"] = tuple(case["output_padding"])
    return named


def function_call(case: Case, data_format: str) -> Lines:
    """Lines that leave the result of x, kernel and bias in y, without a layer."""
    if case["op"] == "transposed":
        function = "conv_transpose"
    elif is_depthwise(case):
        function = "depthwise_conv"
    else:
        function = "conv"
    lines = [f"y = ops.{function}({arguments('x', 'kernel', **geometry(case, data_format))})"]
    if case["bias"]:
        shape = [-1] if data_format == "channels_last" else [-1, *[1] * len(case["field"])]
        lines.append(f"y = y + ops.reshape(bias, {shape})")
    return lines


def new_layer(case: Case, data_format: str) -> Lines:
    """Lines that make `layer`."""
    rank, is_transposed = len(case["field"]), case["op"] == "transposed"
    named = geometry(case, data_format)
    named |= {"kernel_size": tuple(case["kernel"]), "use_bias": case["bias"], "dtype": DTYPES[case["dtype"]]}
    if is_depthwise(case):
        layer = f"DepthwiseConv{rank}D"
        named |= {"depth_multiplier": case["out_channels_per_group"], "depthwise_initializer": "zeros"}
    else:
        layer = f"Conv{rank}DTranspose" if is_transposed else f"Conv{rank}D"
        named |= {"filters": case["groups"] * case["out_channels_per_group"], "kernel_initializer": "zeros"}
        named["groups"] = case["groups"] if case["groups"] > 1 else None
    channels, sizes = case["groups"] * case["in_channels_per_group"], (None,) * rank
    input_shape = (None, *sizes, channels) if data_format == "channels_last" else (None, channels, *sizes)
    lines = [f"layer = keras.layers.{layer}({arguments(**named)})"]
    if SETTINGS["transform"] == "export":
        lines.append("layer = keras.layers.deserialize(keras.layers.serialize(layer))  # As saving and loading do.")
    return [*lines, f"layer.build({input_shape})"]


def forward(case: Case) -> Lines:
    """Lines that define `conv`, whose operands and result have their axes in the case's order."""
    is_last = case["layout"]["x"] == "channels_last"
    data_format = "channels_last" if is_last else "channels_first"
    if has_layer(case):
        making = new_layer(case, data_format)
        weights = "[kernel, bias]" if case["bias"] else "[kernel]"
        applying = [f"y, _ = layer.stateless_call({weights}, [], x)"]
    else:
        making = []
        applying = function_call(case, data_format)
    pads = list(zip(case["pad_lower"], case["pad_upper"]))
    has_own_padding = padding_of(case) == "valid" and any(case["pad_lower"] + case["pad_upper"])

    body = [f"kernel = ops.transpose(w, {[*range(2, len(pads) + 2), 1, 0]})"]
    if is_depthwise(case):
        body.append(f"kernel = ops.reshape(kernel, {[*case['kernel'], case['groups'], -1]})")
    if has_own_padding and case["op"] == "conv":
        body.append(f"x = ops.pad(x, {[(0, 0), (0, 0), *pads]})")
    if is_last:
        body += ["x = ops.moveaxis(x, 1, -1)", *applying, "y = ops.moveaxis(y, -1, 1)"]
    else:
        body += applying
    if has_own_padding and case["op"] == "transposed":
        crops = ", ".join(f"{lower or ''}:{-upper or ''}" for lower, upper in pads)
        body.append(f"y = y[:, :, {crops}]")
    parameters = "x, w, bias" if case["bias"] else "x, w"
    return [*making, f"def conv({parameters}):", *("    " + line for line in [*body, "return y"])]


def call(case: Case, data: Data) -> Lines:
    dtype = DTYPES[case["dtype"]]
    operands = ["x", "w", "bias"] if case["bias"] else ["x", "w"]
    sources = {name: f"np.zeros({operand_shape(case, name)}, np.float32)" for name in operands}
    sources |= {name: operand.source for name, operand in data.items()}
    lines = [f"{name} = ops.cast(ops.convert_to_tensor({source}), {dtype!r})" for name, source in sources.items()]
    lines += forward(case)

    outputs, applied = output_names(case), f"conv({', '.join(operands)})"
    if outputs == ["y"]:
        lines.append(f"y = {applied}")
    else:
        varied = ", ".join(GRADIENT_OF[name] for name in outputs)
        vjp = "torch.func.vjp" if SETTINGS["backend"] == "torch" else "jax.vjp"
        lines.append(f"y, backward = {vjp}(lambda {varied}: {applied}, {varied})")
        lines.append(f"[{', '.join(outputs)}] = backward(dy)")
    return [*lines, *(f"{name} = ops.convert_to_numpy({name})" for name in dict.fromkeys([*outputs, "y"]))]


class KerasProgram(Program):
    calls_made = 0

    def outputs(self, case: Case) -> dict[str, str]:
        return {name: name for name in output_names(case)}

    def run(self, case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
        self.calls_made += 1
        if SETTINGS["backend"] == "jax" and self.calls_made % MAX_CACHED_CALLS == 0:
            self.names["jax"].clear_caches()
        return super().run(case, tensors)


PROGRAM = KerasProgram(call)
run = PROGRAM.run
NAME, VERSION = "keras", metadata.version("keras")
require_release(NAME, VERSION, "3.7")
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd", "bwd_data", "bwd_weights", "training"],
    "extras": ["y"],
    "dtypes": list(DTYPES),
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "auto_pad", "bias"),
        *("transposed", "output_padding", "layouts", "empty_batch"),
    ],
    "excludes": [
        ["same_lower"],  # Its `same` pads more at the end.
        ["transposed", "groups"],  # Neither the layers nor the function has them.
        ["wide_output_padding"],  # It documents that output padding is less than the stride.
        # It has no views, and only x has a data format.
        *(["strided"], ["w_layout"], ["dy_layout"]),
    ],
    "typed_results": True,
}
