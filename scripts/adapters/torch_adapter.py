"""PyTorch. Options: device=cpu, threads=1, onednn=on."""

import contextlib
from typing import Any

import numpy as np
import torch

F = torch.nn.functional
DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
CONV: list[Any] = [F.conv1d, F.conv2d, F.conv3d]
TRANSPOSED: list[Any] = [F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d]
SETTINGS = {"device": "cpu", "threads": "1", "onednn": "on"}


def setup(options: dict[str, str]) -> None:
    if options.keys() - SETTINGS.keys() or options.get("onednn", "on") not in ("on", "off"):
        raise ValueError(f"cannot use {options}; the options are device=NAME, threads=N and onednn=on|off")
    SETTINGS.update(options)
    torch.set_num_threads(int(SETTINGS["threads"]))
    torch.backends.mkldnn.enabled = SETTINGS["onednn"] == "on"
    torch.backends.cudnn.allow_tf32 = False
    torch.empty(1, device=SETTINGS["device"])


def place(array: np.ndarray, dtype: torch.dtype, layout: str) -> torch.Tensor:
    tensor = torch.from_numpy(array).to(SETTINGS["device"], dtype)
    if layout == "channels_last":
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "strided":
        around = tensor.new_full((*tensor.shape[:-1], 2 * tensor.shape[-1] + 1), float("nan"))
        return around[..., 1::2].copy_(tensor)
    return tensor


def forward(case: dict[str, Any], x: torch.Tensor, w: torch.Tensor, bias: Any) -> torch.Tensor:
    stride, padding, dilation, groups = case["stride"], case["pad_lower"], case["dilation"], case["groups"]
    if case["op"] == "transposed":
        return TRANSPOSED[len(stride) - 1](x, w, bias, stride, padding, case["output_padding"], groups, dilation)
    padding = {"same_upper": "same", "valid": "valid"}.get(case["auto_pad"], padding)
    return CONV[len(stride) - 1](x, w, bias, stride, padding, dilation, groups)


def gradient(case: dict[str, Any], given: dict[str, torch.Tensor]) -> torch.Tensor:
    groups, ins, outs = case["groups"], case["in_channels_per_group"], case["out_channels_per_group"]
    filters = [groups * ins, outs] if case["op"] == "transposed" else [groups * outs, ins]
    shapes = {"x": [case["batch"], groups * ins, *case["field"]], "w": [*filters, *case["kernel"]]}
    name = "x" if case["pass"] == "bwd_data" else "w"
    unknown = given["dy"].new_zeros(shapes[name], requires_grad=True)
    operands = {**given, name: unknown}
    return torch.autograd.grad(forward(case, operands["x"], operands["w"], None), unknown, given["dy"])[0]


def run(case: dict[str, Any], tensors: dict[str, np.ndarray]) -> np.ndarray:
    dtype, layouts = DTYPES[case["dtype"]], case["layout"]
    given = {name: place(array, dtype, layouts.get(name, "contiguous")) for name, array in tensors.items()}
    if case["pass"] == "fwd":
        result = forward(case, given["x"], given["w"], given.get("bias"))
    else:
        result = gradient(case, given)
    for name, tensor in given.items():  # Shows the harness any change that was made to a copy.
        if tensor.data_ptr() != tensors[name].ctypes.data:
            after = tensor.to("cpu", torch.float32).numpy()
            np.copyto(tensors[name], after, where=~(np.isnan(after) & np.isnan(tensors[name])))
    return result.to("cpu", torch.float32).numpy()


# What convfuzz may ask for.
with contextlib.suppress(ImportError):  # The first gradient loads this, and so would every fork.
    __import__("torch.fx.experimental.symbolic_shapes")
NAME, VERSION = "torch", torch.__version__
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd", "bwd_data", "bwd_weights"],
    "dtypes": list(DTYPES),
    "features": [
        *("groups", "stride", "dilation", "padding", "bias"),
        *("auto_pad", "transposed", "output_padding", "layouts"),
    ],
    # padding="same" puts the odd element last, and is documented for unstrided conv only.
    "excludes": [["same_lower"], ["same_upper", "stride"], ["auto_pad", "transposed"]],
}
