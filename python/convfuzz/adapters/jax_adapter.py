"""JAX's conv_general_dilated and its gradients. Options: device=cpu, transform=off."""
# package: jax
# needs: numpy flatbuffers
# terms: jax

from __future__ import annotations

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
    require_release,
    unless_all,
    without_data,
)

DTYPES = {"f64": "np.float64", "f32": "np.float32", "f16": "np.float16", "bf16": "jax.numpy.bfloat16"}
DTYPES |= {"fp8": "jax.numpy.float8_e4m3fn", "i8": "np.int8"}
RESULT_DTYPES = {"fp8": "float16", "i8": "int32"}
# JAX's names for the operands once they are cast and laid out.
PLACED = {"x": "lhs", "w": "rhs", "dy": "cotangent"}
# Each shape leaves compiled code behind, until no more can be mapped.
MAX_CACHED_CASES = 256
COMPILES = True
SETTINGS = {"transform": "off"}
VARIANTS = ["transform=jit", "transform=vmap", "XLA_FLAGS=--xla_cpu_max_isa=AVX2", "transform=export"]
ABSENT: str
DEVICE: str


def setup(options: dict[str, str]) -> None:
    global ABSENT, DEVICE
    check_options(options, {"device": "NAME", "transform": "off|jit|vmap|export"})
    SETTINGS.update(options)
    if SETTINGS["transform"] == "export":
        PROGRAM.prepare("import jax.export, flatbuffers  # Saving needs the second.")
    if (device := options.get("device", "cpu")) != "cpu":
        ABSENT, DEVICE = r"\bUNIMPLEMENTED: ", device  # XLA's status for what a back end cannot compile.
        SUPPORTS["transforms"] = True  # XLA picks cuDNN's fastest algorithm, which may be Winograd or FFT.
        VARIANTS.clear()
        # Each process would take three quarters of the device's memory. It reads this as the device starts.
        PROGRAM.prepare('os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")')
    PROGRAM.prepare(f'jax.config.update("jax_platforms", {device!r})', 'jax.config.update("jax_enable_x64", True)')
    PROGRAM.names["jax"].devices()


def transposed_padding(case: Case) -> list[tuple[int, int]]:
    """conv_transpose pads the dilated input, where the case's padding crops the result."""
    padding = []
    for axis, kernel in enumerate(case["kernel"]):
        reach = (kernel - 1) * case["dilation"][axis]
        lower = reach - case["pad_lower"][axis]
        upper = reach - case["pad_upper"][axis] + case["output_padding"][axis]
        padding.append((lower, upper))
    return padding


def forward(case: Case, specs: tuple[str, ...]) -> str:
    stride, dilation = case["stride"], case["dilation"]
    common = {"rhs_dilation": unless_all(1, dilation), "dimension_numbers": specs, "precision": "highest"}
    common["preferred_element_type"] = RESULT_DTYPES.get(case["dtype"])
    if case["op"] == "transposed":
        padding = transposed_padding(case)
        given = arguments("lhs", "rhs", strides=stride, padding=padding, transpose_kernel=True, **common)
        return f"jax.lax.conv_transpose({given})"
    padding = list(zip(case["pad_lower"], case["pad_upper"]))
    given = arguments(
        "lhs",
        "rhs",
        window_strides=stride,
        padding={"same_upper": "SAME", "same_lower": "SAME_LOWER", "valid": "VALID"}.get(case["auto_pad"], padding),
        lhs_dilation=unless_all(1, case["input_dilation"]),
        feature_group_count=case["groups"] if case["groups"] > 1 else None,
        **common,
    )
    return f"jax.lax.conv_general_dilated({given})"


def reordered(array: str, source: str, target: str) -> str:
    return array if source == target else f'np.einsum("{source}->{target}", {array})'


def transformed(output: str, names: list[str]) -> Lines:
    """Lines that leave the output in `out`."""
    given = ", ".join(names)
    if SETTINGS["transform"] == "off":
        return [f"out = {output}"]
    if SETTINGS["transform"] == "vmap":
        return [
            "def pair(a): return np.stack([np.zeros_like(a), a])",
            f"out = jax.vmap(lambda {given}: {output})(*map(pair, [{given}]))[1]",
        ]
    # Under jit, XLA chooses the layout of what is computed inside, and may fold a reversal into the window.
    computed = ", ".join(f"jax.numpy.flip({name})" for name in names)
    reversals = ", ".join(f"np.flip({name}).copy()" for name in names)
    lines = [f"def conv({given}): return {output}", f"compiled = jax.jit(lambda {given}: conv({computed}))"]
    if SETTINGS["transform"] == "export":
        lines.append(f"compiled = jax.export.deserialize(jax.export.export(compiled)({given}).serialize()).call")
    return [*lines, f"out = compiled({reversals})"]


def call(case: Case, data: Data) -> Lines:
    spatial = "DHW"[-len(case["field"]) :]
    logical = {"x": "NC" + spatial, "w": "OI" + spatial, "dy": "NC" + spatial}
    last = {"x": f"N{spatial}C", "w": spatial + "IO", "dy": f"N{spatial}C"}
    layout = {**case["layout"], "dy": case["layout"]["x" if case["pass"] == "fwd" else "dy"]}
    spec = {name: (last if layout[name] == "channels_last" else logical)[name] for name in logical}
    # The operand whose shape and layout the result has.
    result = {"fwd": "dy", "bwd_data": "x", "bwd_weights": "w"}[case["pass"]]

    arrays = {name: operand.source for name, operand in data.items()}
    if result != "dy":
        arrays[result] = f"np.zeros({operand_shape(case, result)})"
    lines = [f"{name} = {array}" for name, array in arrays.items()]
    for name in arrays:
        moved = reordered(name, logical[name], spec[name])
        lines.append(f'{PLACED[name]} = {moved}.astype({DTYPES[case["dtype"]]}, order="C")')
    output = forward(case, tuple(spec.values()))
    if result != "dy":
        output = f"jax.linear_transpose(lambda {PLACED[result]}: {output}, {PLACED[result]})(cotangent)[0]"
    axes = [spec[result].index(axis) for axis in logical[result]]
    back = "" if axes == sorted(axes) else f".transpose({axes})"
    return [*lines, *transformed(output, [PLACED[name] for name in arrays]), f"got = np.asarray(out){back}"]


class JaxProgram(Program):
    cases_cached = 0
    last_case: Case | None = None

    def run(self, case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
        if without_data(case) != self.last_case:  # More data on the same case must find its code.
            self.last_case = without_data(case)
            self.cases_cached += 1
            if self.cases_cached % MAX_CACHED_CASES == 0:
                self.names["jax"].clear_caches()
        return super().run(case, tensors)


PROGRAM = JaxProgram(call, "import jax")
run = PROGRAM.run
NAME, VERSION = "jax", PROGRAM.names["jax"].__version__
require_release(NAME, VERSION, "0.4.38")
SUPPORTS: dict[str, Any] = {
    "ranks": [1, 2, 3],
    "passes": ["fwd", "bwd_data", "bwd_weights"],
    "dtypes": list(DTYPES),
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "negative_padding"),
        *("auto_pad", "input_dilation", "transposed", "output_padding", "layouts", "empty_batch"),
    ],
    "excludes": [
        ["strided"],  # JAX has no views.
        ["transposed", "groups"],  # conv_transpose has no groups,
        ["transposed", "auto_pad"],  # and its SAME is not ONNX's.
        # A gradient has its operand's type, which cannot hold these sums.
        *([dtype, gradient] for dtype in RESULT_DTYPES for gradient in ("bwd_data", "bwd_weights")),
    ],
    "typed_results": True,
}
