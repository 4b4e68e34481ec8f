"""A user's function or module class in PyTorch's convention, and the lines that call it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from convfuzz_program import Case, Lines
from convfuzz_signature import NO_DEFAULT, PER_AXIS, Slot, argument_list, slots_of
from convfuzz_torch import settings
from convfuzz_worker import BadAdapter

# Users give a size in each of these ways. The data's seed chooses, so a case is always the same call.
STYLES = ["shortest", "tuple", "number"]


def is_module_class(kernel: Any) -> bool:
    return isinstance(kernel, type) and issubclass(kernel, torch.nn.Module)


def sample_case(op: str, rank: int, channels: int, kernel: int) -> Case:
    """A plain layer, with as many keys as a call needs. It has twice the channels out that it has in."""
    case: Case = {"op": op, "groups": 1, "auto_pad": "none", "bias": False, "batch": 1, "data": {"seed": 0}}
    case |= {"in_channels_per_group": channels, "out_channels_per_group": 2 * channels}
    sizes = {"field": kernel + 1, "kernel": kernel, "stride": 1, "dilation": 1, "pad_lower": 0, "output_padding": 0}
    return case | {name: [size] * rank for name, size in sizes.items()}


@dataclass
class Kernel:
    """A kernel, taken as one operation of one rank. The lines know it as `name`."""

    callable: Any
    name: str
    op: str
    # "number" or "tuple" if the user says that every size must be one.
    sizes: str | None
    slots: list[Slot] = field(init=False)

    def __post_init__(self) -> None:
        self.slots = slots_of(self.callable, is_module_class(self.callable), self.op)
        for slot in self.slots:
            if self.sizes and slot.role in PER_AXIS:
                slot.annotation = {"number": "int", "tuple": "tuple"}[self.sizes]

    def slot(self, role: str) -> Slot | None:
        return next((slot for slot in self.slots if slot.role == role), None)

    def has_bias(self) -> bool:
        return self.slot("bias") is not None

    def values(self, case: Case) -> dict[str, Any]:
        slot = self.slot("padding_mode")
        mode = "zeros" if slot is None or slot.default is NO_DEFAULT else slot.default
        return {"output_padding": [0] * len(case["field"]), "padding_mode": mode, **settings(case)}

    def style(self, case: Case) -> str:
        return STYLES[case["data"]["seed"] % len(STYLES)]

    def zero_bias(self, case: Case) -> str:
        return f"w.new_zeros({case['groups'] * case['out_channels_per_group']})"

    def forward(self, case: Case) -> Lines:
        bias: str | None = "bias"
        slot = self.slot("bias")
        if slot and not case["bias"]:
            bias = "None" if slot.takes_none() else self.zero_bias(case)
            if slot.default is None and not slot.is_positional and self.style(case) == "shortest":
                bias = None
        given = argument_list(self.slots, self.values(case), {"bias": bias}, self.style(case))
        return [f"y = {self.name}({', '.join(['x', 'w', *given])})"]


@dataclass
class ModuleKernel(Kernel):
    """Its parameters are replaced by the case's tensors for the call, so they keep their layouts."""

    weight_name: str = ""
    bias_name: str | None = None

    def has_bias(self) -> bool:
        return self.bias_name is not None or super().has_bias()

    def construction(self, case: Case) -> str:
        values = self.values(case) | {"kernel_size": case["kernel"], "bias": case["bias"]}
        values["in_channels"] = case["groups"] * case["in_channels_per_group"]
        values["out_channels"] = case["groups"] * case["out_channels_per_group"]
        return f"{self.name}({', '.join(argument_list(self.slots, values, {}, self.style(case)))})"

    def find_parameters(self, rank: int) -> None:
        case: Case = {**sample_case(self.op, rank, 16, 3), "bias": True}
        module = eval(self.construction(case), {self.name: self.callable})
        shapes = {name: list(parameter.shape) for name, parameter in module.named_parameters()}
        wanted = [*([16, 32] if self.op == "transposed" else [32, 16]), *case["kernel"]]
        weights = [name for name, shape in shapes.items() if shape == wanted]
        biases = [name for name, shape in shapes.items() if shape == [32]]
        if len(weights) != 1 or len(biases) > 1 or len(shapes) > 1 + len(biases):
            raise BadAdapter(
                f"with 16 channels in and 32 out its parameters are {shapes}, and those of a convolution would be "
                f"one weight of shape {wanted} and at most one bias; wrap it in a function"
            )
        self.weight_name = weights[0]
        self.bias_name = biases[0] if biases else None

    def forward(self, case: Case) -> Lines:
        tensors = {self.weight_name: "w"}
        if self.bias_name and case["bias"]:
            tensors[self.bias_name] = "bias"
        elif self.bias_name and not self.slot("bias"):
            tensors[self.bias_name] = self.zero_bias(case)
        parameters = ", ".join(f"{name!r}: {source}" for name, source in tensors.items())
        return [
            f"module = {self.construction(case)}.to(x.device, x.dtype)",
            f"y = torch.func.functional_call(module, {{{parameters}}}, x)",
        ]
