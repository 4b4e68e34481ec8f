"""MLX's convolutions and their gradients. Options: device=cpu."""
# package: mlx[cpu]
# needs: numpy
# terms: plain

from __future__ import annotations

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
    require_release,
    unless_all,
)

DTYPES = {"f32": "mx.float32", "f16": "mx.float16", "bf16": "mx.bfloat16"}
GRADIENT_OF = {"dx": "x", "dw": "w"}


def setup(options: dict[str, str]) -> None:
    check_options(options, {"device": "cpu|gpu"})
    PROGRAM.prepare(f"mx.set_default_device(mx.{options.get('device', 'cpu')})")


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
    if lower == upper and min(lower) >= 0 and not input_dilation and not flips_kernel:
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


def call(case: Case, data: Data) -> Lines:
    lines = []
    for name, given in data.items():
        lines += operand(case, name, given.source, given.shape)
    for name in sorted({"x", "w"} - data.keys()):
        lines.append(f"{name} = mx.zeros({operand_shape(case, name)}, {DTYPES[case['dtype']]})")
    lines += ["def conv(x, w):", *("    " + line for line in convolution(case))]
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
require_release(NAME, VERSION, "0.25")
SUPPORTS = {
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
