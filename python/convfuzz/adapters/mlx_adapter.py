"""MLX's convolutions and their gradients. Options: device=cpu, transform=off."""
# package: mlx[cpu]
# needs: numpy
# terms: plain

from __future__ import annotations

from typing import Any

from convfuzz.layouts import view
from convfuzz.worker.program import (
    Case,
    Data,
    Lines,
    Program,
    arguments,
    check_options,
    operand_shape,
    output_names,
    release,
    require_release,
    unless_all,
)

DTYPES = {"f32": "mx.float32", "f16": "mx.float16", "bf16": "mx.bfloat16"}
GRADIENT_OF = {"dx": "x", "dw": "w"}
SETTINGS = {"transform": "off"}
DEVICE: str


def setup(options: dict[str, str]) -> None:
    global DEVICE
    check_options(options, {"device": "cpu|gpu", "transform": "off|compile|vmap|export"})
    SETTINGS.update(options)
    if (device := options.get("device", "cpu")) != "cpu":
        DEVICE = device
        SUPPORTS["transforms"] = True  # Metal has a Winograd kernel, and CUDA goes through cuDNN.
        PROGRAM.prepare('os.environ["MLX_ENABLE_TF32"] = "0"')
    PROGRAM.prepare(f"mx.set_default_device(mx.{device})")
    if f"transform={SETTINGS['transform']}" in LATER:
        require_release(f"for transform={SETTINGS['transform']}, mlx", VERSION, "0.26")
    if SETTINGS["transform"] == "export":
        PROGRAM.prepare("import tempfile")
    if SETTINGS["transform"] == "vmap":
        SUPPORTS["ranks"] = [1, 2]  # It maps over groups, which it has only there.


def operand(case: Case, name: str, source: str, shape: list[int]) -> Lines:
    """Lines that make an operand in its layout, with its axes in the case's order."""
    dtype = DTYPES[case["dtype"]]
    layout = case["layout"].get(name, "contiguous")
    if layout == "contiguous":
        return [f"{name} = mx.array({source}).astype({dtype})"]
    offset, strides, size = view(case, name, shape)
    steps = [4 * stride for stride in strides]
    return [
        f"buffer = np.full({size}, np.nan, np.float32)",
        f"np.lib.stride_tricks.as_strided(buffer[{offset}:], {shape}, {steps})[...] = {source}",
        f"{name} = mx.as_strided(mx.array(buffer).astype({dtype}), {shape}, {strides}, {offset})",
    ]


def per_axis(sizes: list[int] | None) -> object:
    if sizes is None:
        return None
    return sizes[0] if len(sizes) == 1 else tuple(sizes)


def reversal(name: str, flips: list[bool]) -> str:
    """A line that makes a view with negative strides."""
    return f"{name} = {name}[:, :, {', '.join('::-1' if is_flipped else ':' for is_flipped in flips)}]"


def convolution(case: Case) -> Lines:
    """The body of a function of x and w. MLX wants the channels of both last."""
    rank, groups = len(case["field"]), case["groups"]
    lower, upper = list(case["pad_lower"]), list(case["pad_upper"])
    lines = []
    if case["op"] == "transposed":
        ins, outs = case["in_channels_per_group"], case["out_channels_per_group"]
        by_group, by_output = [groups, ins, outs, *case["kernel"]], [groups * outs, ins, *case["kernel"]]
        lines.append(f"w = w.reshape({by_group}).swapaxes(1, 2).reshape({by_output})")
    flip_input = case.get("flip_input", [False] * rank)
    flip_kernel = case.get("flip_kernel", [False] * rank)
    if any(flip_input):
        lines.append(reversal("x", flip_input))
        for axis, is_flipped in enumerate(flip_input):
            if is_flipped:
                lower[axis], upper[axis] = upper[axis], lower[axis]
    if any(flip_kernel) and not all(flip_kernel):  # MLX's own flip is for every axis.
        lines.append(reversal("w", flip_kernel))
    function = function_call(case, lower, upper, flips_kernel=all(flip_kernel))
    return [*lines, f"return mx.moveaxis(mx.{function}, -1, 1)"]


def function_call(case: Case, lower: list[int], upper: list[int], flips_kernel: bool) -> str:
    """A call of conv2d or its like where that can say the case, and else of conv_general."""
    operands = ["mx.moveaxis(x, 1, -1)", "mx.moveaxis(w, 1, -1)"]
    stride = unless_all(1, case["stride"])
    dilation = unless_all(1, case["dilation"])
    input_dilation = unless_all(1, case["input_dilation"])
    groups = case["groups"] if case["groups"] > 1 else None
    # Output padding came to conv_transpose in 0.25.1.
    is_general = input_dilation or flips_kernel or (any(case["output_padding"]) and release(VERSION) < (0, 25, 1))
    if lower == upper and min(lower) >= 0 and not is_general:
        name = "conv_transpose" if case["op"] == "transposed" else "conv"
        sizes = {"stride": stride, "padding": unless_all(0, lower), "dilation": dilation}
        sizes["output_padding"] = unless_all(0, case["output_padding"])
        named = {key: per_axis(value) for key, value in sizes.items()}
        return f"{name}{len(case['field'])}d({arguments(*operands, **named, groups=groups)})"
    if case["op"] == "transposed":
        reaches = [(size - 1) * step for size, step in zip(case["kernel"], case["dilation"])]
        lower = [reach - crop for reach, crop in zip(reaches, lower)]
        upper = [reach - crop + extra for reach, crop, extra in zip(reaches, upper, case["output_padding"])]
        named = {"padding": (lower, upper), "kernel_dilation": dilation, "input_dilation": stride}
        return f"conv_general({arguments(*operands, **named, groups=groups, flip=not flips_kernel)})"
    named = {"stride": stride, "padding": (lower, upper), "kernel_dilation": dilation, "input_dilation": input_dilation}
    return f"conv_general({arguments(*operands, **named, groups=groups, flip=flips_kernel or None)})"


def transformation() -> Lines:
    """Lines that put another function with the same result in the place of `conv`."""
    return {
        "off": [],
        "compile": ["conv = mx.compile(conv)"],
        "vmap": [
            "def pair(a): return mx.stack([mx.zeros_like(a), a])",
            "def conv(x, w, mapped=mx.vmap(conv)): return mapped(pair(x), pair(w))[1]",
        ],
        "export": [
            "with tempfile.TemporaryDirectory() as folder:",
            "    mx.export_function(folder + '/conv.mlxfn', conv, x, w)",
            "    loaded = mx.import_function(folder + '/conv.mlxfn')",
            "def conv(x, w): return loaded(x, w)[0]",
        ],
    }[SETTINGS["transform"]]


def call(case: Case, data: Data) -> Lines:
    lines = []
    for name, given in data.items():
        lines += operand(case, name, given.source, given.shape)
    for name in sorted({"x", "w"} - data.keys()):
        lines.append(f"{name} = mx.zeros({operand_shape(case, name)}, {DTYPES[case['dtype']]})")
    lines += ["def conv(x, w):", *("    " + line for line in convolution(case)), *transformation()]
    outputs = output_names(case)
    if outputs == ["y"]:
        lines.append("y = conv(x, w)")
    else:
        varied = ", ".join(GRADIENT_OF[name] for name in outputs)
        lines.append(f"[y], [{', '.join(outputs)}] = mx.vjp(lambda {varied}: conv(x, w), [{varied}], [dy])")
    for name in dict.fromkeys([*outputs, "y"]):
        lines.append(f"assert {name}.dtype == {DTYPES[case['dtype']]}, {name}.dtype")
        lines.append(f"{name} = np.array({name}.astype(mx.float32))")  # NumPy has no bfloat16.
    return lines


class MlxProgram(Program):
    def outputs(self, case: Case) -> dict[str, str]:
        return {name: name for name in output_names(case)}


PROGRAM = MlxProgram(call, "import mlx.core as mx")
run = PROGRAM.run
NAME, VERSION = "mlx", PROGRAM.names["mx"].__version__
require_release(NAME, VERSION, "0.21")
LATER = ["transform=vmap", "transform=export"]
VARIANTS = ["transform=compile", *(LATER if release(VERSION) >= (0, 26) else [])]
SUPPORTS: dict[str, Any] = {
    "ranks": [1, 2, 3],
    "passes": ["fwd", "bwd_data", "bwd_weights", "training"],
    "extras": ["y"],
    "dtypes": list(DTYPES),
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "negative_padding"),
        *("input_dilation", "flip", "transposed", "output_padding", "empty_batch"),
        *("layouts", "offset", "channel_slice", "permuted", "odd_strides", "broadcast"),
    ],
    "excludes": [
        ["rank3", "groups"],  # It says "Can only handle groups != 1 in 1D or 2D convolutions".
    ],
}
