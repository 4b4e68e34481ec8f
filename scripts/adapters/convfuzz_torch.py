"""PyTorch's casts, layouts, devices and gradients, for its own convolutions and for users' kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from convfuzz_program import Case, Data, Lines, Operand, Program, operand_shape

DTYPES = {"f64": "torch.float64", "f32": "torch.float32", "f16": "torch.float16", "bf16": "torch.bfloat16"}
PASSES = ["fwd", "bwd_data", "bwd_weights"]
# The features that `arrange` serves.
LAYOUT_FEATURES = ["layouts"]
# padding="same" puts the odd element last, and is documented for unstrided conv only.
EXCLUDES = [["same_lower"], ["same_upper", "stride"], ["auto_pad", "transposed"]]


def arrange(name: str, shape: list[int], layout: str) -> Lines:
    """Lines that move a contiguous tensor into a layout."""
    if layout == "contiguous":
        return []
    if layout == "channels_last":
        return [f"{name} = {name}.movedim(1, -1).contiguous().movedim(-1, 1)  # channels-last"]
    if layout == "strided":
        around = [*shape[:-1], 2 * shape[-1] + 1]
        return [f"{name} = {name}.new_full({around}, np.nan)[..., 1::2].copy_({name})  # a view with gaps"]
    raise ValueError(f"unknown layout {layout!r}")


def settings(case: Case) -> dict[str, Any]:
    """A case's sizes under PyTorch's names."""
    padding = {"same_upper": "same", "valid": "valid"}.get(case["auto_pad"], case["pad_lower"])
    values = {"stride": case["stride"], "padding": padding, "dilation": case["dilation"], "groups": case["groups"]}
    if case["op"] == "transposed":
        values["output_padding"] = case["output_padding"]
    return values


def is_neutral(name: str, value: Any) -> bool:
    neutral = 0 if name.endswith("padding") else 1
    return value == neutral or (isinstance(value, list) and set(value) == {neutral})


class TorchProgram(Program):
    """`forward(case)` writes the lines that compute y from x, w and, if the case has one, bias."""

    as_array = "{}.detach().cpu().float().numpy()"

    def __init__(self, forward: Callable[[Case], Lines]) -> None:
        super().__init__(self.lines, "import torch")
        self.forward = forward
        self.device = "cpu"
        with contextlib.suppress(ImportError):  # The first gradient loads this, and so would every fork.
            __import__("torch.fx.experimental.symbolic_shapes")

    def use(self, device: str, threads: int) -> None:
        self.device = device
        self.names["torch"].empty(1, device=device)
        self.prepare(f"torch.set_num_threads({threads})")
        if device != "cpu":
            self.prepare("torch.backends.cudnn.allow_tf32 = False")

    def place(self, case: Case, name: str, operand: Operand) -> Lines:
        conversions = [] if self.device == "cpu" else [repr(self.device)]
        if case["dtype"] != "f32":
            conversions.append(DTYPES[case["dtype"]])
        cast = f".to({', '.join(conversions)})" if conversions else ""
        layout = case["layout"].get(name, "contiguous")
        return [f"{name} = torch.from_numpy({operand.source}){cast}", *arrange(name, operand.shape, layout)]

    def lines(self, case: Case, data: Data) -> Lines:
        lines = [line for name, operand in data.items() for line in self.place(case, name, operand)]
        if case["pass"] == "fwd":
            return [*lines, *self.forward(case), f"got = {self.as_array.format('y')}"]
        unknown = "x" if case["pass"] == "bwd_data" else "w"
        return [
            *lines,
            f"{unknown} = dy.new_zeros({operand_shape(case, unknown)}, requires_grad=True)",
            *self.forward(case),
            f"d{unknown} = torch.autograd.grad(y, {unknown}, dy)[0]",
            f"got = {self.as_array.format('d' + unknown)}",
        ]

    def run(self, case: Case, tensors: dict[str, np.ndarray]) -> np.ndarray:
        variables = self.variables_after(case, tensors)
        for name, array in tensors.items():  # Shows the harness any change that was made to a copy.
            if variables[name].data_ptr() != array.ctypes.data:
                after = variables[name].detach().cpu().float().numpy()
                np.copyto(array, after, where=~(np.isnan(after) & np.isnan(array)))
        return variables["got"]
