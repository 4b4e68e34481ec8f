"""PyTorch's quantised convolutions, on the engine that is in force."""

from __future__ import annotations

from typing import Any

import torch
from convfuzz.pytorch.program import settings
from convfuzz.worker.cpu import onednn_lacks_vnni
from convfuzz.worker.program import Case, Lines, arguments, operand_shape

# Its operators are documented to take a batch of u8 input and i8 weights, and to give u8. All fuse a ReLU.
EXCLUDES = [
    ["u8", "not requantized"],
    *(["quantized", feature] for feature in ("other_result", "u8_weights", "unbatched", "neighbours")),
    ["quantized", "post_ops", "transposed"],
]


def declare(supports: dict[str, Any], engine: str) -> None:
    supports["dtypes"].append("u8")
    supports["features"] += ["quantized", "w_zero_points"]
    supports["excludes"] += EXCLUDES
    if engine == "qnnpack":
        # The page of ConvTranspose3d names FBGEMM as its only engine.
        supports["excludes"].append(["quantized", "transposed", "rank3"])
        # Scales lie along an axis of the weights, which for these has only one group's channels.
        supports["excludes"].append(["per_channel", "transposed", "groups"])
    else:
        # These say "Per Channel Quantization is currently disabled for transposed conv".
        supports["excludes"].append(["per_channel", "transposed"])
    if engine == "onednn":
        # It says that it only supports symmetric weights and zero output_padding.
        supports["excludes"] += [["w_zero_point"], ["w_zero_points"], ["quantized", "output_padding"]]
    # Only oneDNN has conv2d_add and conv2d_add_relu.
    has_add = engine == "onednn" and hasattr(torch.ops.quantized, "conv2d_add")
    without_add = ["not rank2", "auto_pad", "post_ops=relu+add"] if has_add else ["add"]
    supports["excludes"] += [["quantized", *dict.fromkeys(["add", clause])] for clause in without_add]
    # Its default qconfig reduces the range for these two on any CPU, and warns of oneDNN only without VNNI.
    supports["saturates_pairs"] = engine in ("fbgemm", "x86") or (engine == "onednn" and onednn_lacks_vnni())


def forward(case: Case) -> Lines:
    """From x and w as integer tensors in their layouts, and the bias and the scales as floats."""
    quantization, is_transposed = case["quantization"], case["op"] == "transposed"
    x_zero, w_zero, y_zero = (quantization[f"{name}_zero_point"] for name in "xwy")
    if quantization["per_channel"]:
        zeros = "w_zero_points.long()" if quantization.get("w_zero_points") else f"torch.full(w_scale.shape, {w_zero})"
        w = f"torch._make_per_channel_quantized_tensor(w, w_scale.double(), {zeros}, {int(is_transposed)})"
    else:
        w = f"torch._make_per_tensor_quantized_tensor(w, w_scale.item(), {w_zero})"
    sizes = [case["stride"], case["pad_lower"], *([case["output_padding"]] if is_transposed else []), case["dilation"]]
    bias = "bias * x_scale * w_scale" if case["bias"] else "None"
    lines = [f"qx = torch._make_per_tensor_quantized_tensor(x, x_scale.item(), {x_zero})"]
    if case["auto_pad"] != "none":
        return lines + by_module(case, w, bias)
    operator = f"torch.ops.quantized.{'conv_transpose' if is_transposed else 'conv'}{len(case['field'])}d"
    fused, operands = "".join(f"_{post_op}" for post_op in case["post_ops"]), "qx"
    if "add" in case["post_ops"]:
        lines.append("other = torch.quantize_per_tensor(residual, y_scale.item(), 128, torch.quint8)")
        operands += ", other"
    return [
        *lines,
        f"packed = {operator}_prepack({arguments(w, bias, *map(repr, sizes), repr(case['groups']))})",
        f"y = {operator}{fused}({operands}, packed, y_scale.item(), {y_zero}).int_repr()",
    ]


def by_module(case: Case, w: str, bias: str) -> Lines:
    """Only the modules are documented to take padding by name, as those of torch.nn do."""
    channels = [str(operand_shape(case, "x")[1]), str(operand_shape(case, "w")[0])]
    sizes = arguments(*channels, str(case["kernel"]), **settings(case))
    return [
        f"layer = torch.nn.quantized.Conv{len(case['field'])}d({sizes})",
        f"layer.set_weight_bias({w}, {bias})",
        f"layer.scale, layer.zero_point = y_scale.item(), {case['quantization']['y_zero_point']}",
        f"y = layer(qx){'.relu()' if case['post_ops'] else ''}.int_repr()",
    ]
