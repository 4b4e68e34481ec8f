"""JAX's conv_general_dilated and its gradients. Options: device=cpu."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

DTYPES: dict[str, Any] = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": jnp.bfloat16}
DTYPES |= {"fp8": jnp.float8_e4m3fn, "i8": np.int8}
RESULT_DTYPES: dict[str, Any] = {"fp8": np.float16, "i8": np.int32}
CALLS_MADE = itertools.count(1)


def setup(options: dict[str, str]) -> None:
    if options.keys() - {"device"}:
        raise ValueError(f"cannot use {options}; the only option is device=NAME")
    jax.config.update("jax_platforms", options.get("device", "cpu"))
    jax.config.update("jax_enable_x64", True)
    jax.devices()


def forward(case: dict[str, Any], x: Any, w: Any, specs: tuple[str, str, str]) -> Any:
    stride, dilation, padding = case["stride"], case["dilation"], list(zip(case["pad_lower"], case["pad_upper"]))
    common: dict[str, Any] = {"rhs_dilation": dilation, "dimension_numbers": specs, "precision": "highest"}
    common["preferred_element_type"] = RESULT_DTYPES.get(case["dtype"])
    if case["op"] == "transposed":
        edges = zip(case["kernel"], dilation, padding, case["output_padding"])
        padding = [((k - 1) * d - low, (k - 1) * d - high + extra) for k, d, (low, high), extra in edges]
        return lax.conv_transpose(x, w, stride, padding, transpose_kernel=True, **common)
    mode = {"same_upper": "SAME", "same_lower": "SAME_LOWER", "valid": "VALID"}.get(case["auto_pad"], padding)
    return lax.conv_general_dilated(
        x, w, stride, mode, case["input_dilation"], feature_group_count=case["groups"], **common
    )


def run(case: dict[str, Any], tensors: dict[str, np.ndarray]) -> np.ndarray:
    if next(CALLS_MADE) % 256 == 0:
        jax.clear_caches()  # Each shape leaves compiled code behind, until no more can be mapped.
    groups, ins, outs = case["groups"], case["in_channels_per_group"], case["out_channels_per_group"]
    filters = [groups * ins, outs] if case["op"] == "transposed" else [groups * outs, ins]
    shapes = {"x": [case["batch"], groups * ins, *case["field"]], "w": [*filters, *case["kernel"]]}
    spatial = "DHW"[-len(case["field"]) :]
    logical = {"x": "NC" + spatial, "w": "OI" + spatial, "dy": "NC" + spatial}
    last = {"x": f"N{spatial}C", "w": spatial + "IO", "dy": f"N{spatial}C"}
    layout = {**case["layout"], "dy": case["layout"]["x" if case["pass"] == "fwd" else "dy"]}
    spec = {name: (last if layout[name] == "channels_last" else logical)[name] for name in logical}
    specs = (spec["x"], spec["w"], spec["dy"])

    def placed(name: str) -> np.ndarray:
        array = tensors[name] if name in tensors else np.zeros(shapes[name])
        return np.einsum(f"{logical[name]}->{spec[name]}", array).astype(DTYPES[case["dtype"]], order="C")

    x, w = placed("x"), placed("w")
    if case["pass"] == "fwd":
        name, result = "dy", forward(case, x, w, specs)
    elif case["pass"] == "bwd_data":
        name, result = "x", jax.linear_transpose(lambda x: forward(case, x, w, specs), x)(placed("dy"))[0]
    else:
        name, result = "w", jax.linear_transpose(lambda w: forward(case, x, w, specs), w)(placed("dy"))[0]
    return np.einsum(f"{spec[name]}->{logical[name]}", np.asarray(result).astype(np.float32))


# What convfuzz may ask for.
NAME, VERSION = "jax", jax.__version__
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd", "bwd_data", "bwd_weights"],
    "dtypes": list(DTYPES),
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "negative_padding"),
        *("auto_pad", "input_dilation", "transposed", "output_padding", "layouts"),
    ],
    "excludes": [
        ["strided"],  # JAX has no views.
        ["transposed", "groups"],  # conv_transpose has no groups,
        ["transposed", "auto_pad"],  # and its SAME is not ONNX's.
        # A gradient has its operand's type, which cannot hold these sums.
        *([dtype, gradient] for dtype in RESULT_DTYPES for gradient in ("bwd_data", "bwd_weights")),
    ],
}
