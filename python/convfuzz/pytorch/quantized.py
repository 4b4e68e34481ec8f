"""PyTorch's quantised convolutions, on the engine that is in force."""

from __future__ import annotations

from typing import Any

from convfuzz.worker.cpu import onednn_lacks_vnni
from convfuzz.worker.program import Case, Lines, arguments

# Its operators take u8 input and i8 weights, and give u8. A ReLU is all that they fuse.
EXCLUDES = [
    ["u8", "not requantized"],
    *(["quantized", feature] for feature in ("other_result", "u8_weights", "auto_pad", "unbatched", "empty_batch")),
    ["post_ops", "not quantized"],
    ["add"],
    ["relu", "transposed"],
    # It checks for this, and says "Per Channel Quantization is currently disabled for transposed conv".
    ["per_channel", "transposed"],
]


def declare(supports: dict[str, Any], engine: str) -> None:
    supports["dtypes"].append("u8")
    supports["features"] += ["quantized", "post_ops"]
    supports["excludes"] += EXCLUDES
    if engine == "onednn":
        # It checks for both, and says that it only supports symmetric weights and zero output_padding.
        supports["excludes"] += [["w_zero_point"], ["quantized", "output_padding"]]
    # Its default qconfig reduces the range for these two on any CPU, and warns of oneDNN only without VNNI.
    supports["saturates_pairs"] = engine in ("fbgemm", "x86") or (engine == "onednn" and onednn_lacks_vnni())


def forward(case: Case) -> Lines:
    """From x and w as integer tensors in their layouts, and the bias and the scales as floats."""
    quantization, is_transposed = case["quantization"], case["op"] == "transposed"
    x_zero, w_zero, y_zero = (quantization[f"{name}_zero_point"] for name in "xwy")
    if quantization["per_channel"]:
        zeros = f"torch.full(w_scale.shape, {w_zero})"
        w = f"torch._make_per_channel_quantized_tensor(w, w_scale.double(), {zeros}, 0)"
    else:
        w = f"torch._make_per_tensor_quantized_tensor(w, w_scale.item(), {w_zero})"
    sizes = [case["stride"], case["pad_lower"], *([case["output_padding"]] if is_transposed else []), case["dilation"]]
    bias = "bias * x_scale * w_scale" if case["bias"] else "None"
    operator = f"torch.ops.quantized.{'conv_transpose' if is_transposed else 'conv'}{len(case['field'])}d"
    fused = "_relu" if case["post_ops"] else ""
    return [
        f"qx = torch._make_per_tensor_quantized_tensor(x, x_scale.item(), {x_zero})",
        f"packed = {operator}_prepack({arguments(w, bias, *map(repr, sizes), repr(case['groups']))})",
        f"y = {operator}{fused}(qx, packed, y_scale.item(), {y_zero}).int_repr()",
    ]
