"""PyTorch's casts, layouts, devices and gradients, for its own convolutions and for users' kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from convfuzz.layouts import view
from convfuzz.worker.program import Case, Data, Lines, Operand, Program, operand_shape, output_names

DTYPES = {"f64": "torch.float64", "f32": "torch.float32", "f16": "torch.float16", "bf16": "torch.bfloat16"}
INTEGER_TYPES = {"u8": "torch.uint8", "i8": "torch.int8"}
PASSES = ["fwd", "bwd_data", "bwd_weights", "training"]
# The features that `arrange` serves.
LAYOUT_FEATURES = ["layouts", "offset", "channel_slice", "permuted", "odd_strides", "broadcast"]
# padding="same" puts the odd element last, and is documented for unstrided conv only.
EXCLUDES = [["same_lower"], ["same_upper", "stride"], ["auto_pad", "transposed"]]
# Of all that may stand beside a convolution, a module has only this.
ONLY_PADDING_MODE = ["neighbours", "not padding_mode"]
PADDING_MODES = {"pad_reflect": "reflect", "pad_edge": "replicate", "pad_circular": "circular"}
# Their constants are attributes, such as 1/6, which a narrow type would round.
WITH_ATTRIBUTES = ("hard_sigmoid", "hard_gate", "leaky_relu", "elu")
# The operand that each gradient is for.
OPERANDS = {"dx": "x", "dw": "w", "db": "bias"}


def type_of(case: Case, name: str) -> str:
    if name.startswith("post") and case["post_ops"][int(name[4:])] in WITH_ATTRIBUTES:
        return "f32"
    if "quantization" not in case or name == "x":
        return case["dtype"]
    return case["quantization"]["weights"] if name == "w" else "f32"


def arrange(case: Case, name: str, shape: list[int]) -> Lines:
    """Lines that move a contiguous tensor into its layout."""
    layout = case["layout"].get(name, "contiguous")
    if layout == "contiguous":
        return []
    # `contiguous` would leave the strides of a single channel as they are.
    if layout == "channels_last" and shape[1] > 1:
        return [f"{name} = {name}.movedim(1, -1).contiguous().movedim(-1, 1)  # channels-last"]
    filler = "99" if "quantization" in case else "np.nan"
    if layout == "strided":
        around = [*shape[:-1], 2 * shape[-1] + 1]
        return [f"{name} = {name}.new_full({around}, {filler})[..., 1::2].copy_({name})  # a view with gaps"]
    offset, strides, size = view(case, name, shape)
    if layout.startswith("broadcast"):
        distinct = ", ".join(":" if stride else ":1" for stride in strides)
        return [f"{name} = {name}[{distinct}].clone().expand({shape})"]
    placed = f"{name}.new_full([{size}], {filler}).as_strided({shape}, {strides}, {offset})"
    return [f"{name} = {placed}.copy_({name})  # {layout.replace('_', ' ')}"]


def settings(case: Case) -> dict[str, Any]:
    """A case's sizes under PyTorch's names."""
    padding = {"same_upper": "same", "valid": "valid"}.get(case["auto_pad"], case["pad_lower"])
    values = {"stride": case["stride"], "padding": padding, "dilation": case["dilation"], "groups": case["groups"]}
    if case["op"] == "transposed":
        values["output_padding"] = case["output_padding"]
    if "pre_ops" in case:
        values |= {"padding": case["pre_pad_lower"], "padding_mode": PADDING_MODES[case["pre_ops"][0]]}
    return values


def is_neutral(name: str, value: Any) -> bool:
    neutral = 0 if name.endswith("padding") else 1
    return value == neutral or (isinstance(value, list) and set(value) == {neutral})


def load_autograd() -> None:
    """The first gradient loads this, and so would every fork."""
    with contextlib.suppress(ImportError):
        __import__("torch.fx.experimental.symbolic_shapes")


class TorchProgram(Program):
    """`forward(case)` writes the lines that compute y from x, w and, if the case has one, bias."""

    as_array = "{}.detach().cpu().float().numpy()"

    def __init__(self, forward: Callable[[Case], Lines]) -> None:
        super().__init__(self.lines, "import torch")
        self.forward = forward
        self.device = "cpu"
        self.wait: Lines = []

    def use(self, device: str, threads: int) -> None:
        self.device = device
        self.names["torch"].empty(1, device=device)
        self.prepare(f"torch.set_num_threads({threads})")
        if device != "cpu":
            self.prepare("torch.backends.cudnn.allow_tf32 = False")
            # A kernel's error is raised by some later call, which must be among the lines to count as the kernel's.
            kind = device.partition(":")[0]
            if hasattr(getattr(self.names["torch"], kind, None), "synchronize"):
                self.wait = [f"torch.{kind}.synchronize({'' if kind in (device, 'mps') else repr(device)})"]

    def place(self, case: Case, name: str, operand: Operand) -> Lines:
        conversions = [] if self.device == "cpu" else [repr(self.device)]
        if (dtype := type_of(case, name)) != "f32":
            conversions.append({**DTYPES, **INTEGER_TYPES}[dtype])
        cast = f".to({', '.join(conversions)})" if conversions else ""
        return [f"{name} = torch.from_numpy({operand.source}){cast}", *arrange(case, name, operand.shape)]

    def outputs(self, case: Case) -> dict[str, str]:
        return {name: name for name in output_names(case)}

    def forward_case(self, case: Case) -> Case:
        """A gradient's forward pass has a bias only if the bias's gradient is wanted."""
        return case if case["pass"] == "fwd" else {**case, "bias": "db" in output_names(case)}

    def computation(self, case: Case, names: list[str]) -> Lines:
        """From the operands in the variables `names` to the outputs."""
        if case["pass"] == "fwd":
            return self.forward(case)
        gradients = output_names(case)
        marked = ", ".join(f"{OPERANDS[gradient]}.requires_grad_()" for gradient in gradients)
        return [
            f"wanted = [{marked}]",
            *self.forward(self.forward_case(case)),
            f"[{', '.join(gradients)}] = torch.autograd.grad(y, wanted, dy)",
        ]

    def lines(self, case: Case, data: Data) -> Lines:
        lines = [line for name, operand in data.items() for line in self.place(case, name, operand)]
        needed = ["x", "w", "bias"] if "db" in output_names(case) else ["x", "w"]
        missing = [name for name in needed if name not in data]
        lines += [f"{name} = dy.new_zeros({operand_shape(case, name)})" for name in missing]
        return [*lines, *self.computation(case, [*data, *missing]), *self.wait]

    def show_changes(self, operand: Any, array: np.ndarray) -> None:
        if operand.shape != array.shape:
            array.fill(np.nan)
        elif operand.data_ptr() != array.ctypes.data:
            after = operand.detach().cpu().float().numpy()
            # The cast itself may have flushed a subnormal.
            is_flushed = (after == 0) & (np.abs(array) < np.finfo(np.float32).tiny)
            np.copyto(array, after, where=~(is_flushed | (np.isnan(after) & np.isnan(array))))
