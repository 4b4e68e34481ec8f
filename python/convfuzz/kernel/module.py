"""A user's module class with a constructor like nn.Conv2d's, and the lines that build and call it."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch
from convfuzz.kernel.call import Kernel
from convfuzz.kernel.holding import Holding
from convfuzz.kernel.signature import argument_list
from convfuzz.worker.loading import BadAdapter
from convfuzz.worker.program import Case, Lines, operand_shape

# Where a constructor may first have its weight. Any tensor is a guess, which only a right result bears out.
PARAMETER, ANY_TENSOR = "torch.nn.Parameter", "torch.Tensor"


class Family(NamedTuple):
    """What a constructor fixes, where nn.Conv2d lets its caller choose."""

    is_pointwise: bool = False
    is_depthwise: bool = False
    keeps_channels: bool = False

    def fixed_roles(self) -> list[str]:
        return list(itertools.compress(["kernel_size", "groups", "out_channels"], self))


@dataclass
class ModuleKernel(Kernel):
    """It is constructed with the case's weights. For the call, its parameters are also replaced by the
    case's tensors, so that they keep their layouts and get gradients."""

    # It may have packed its weights.
    refillable: ClassVar[list[str]] = ["x"]

    family: Family = field(default_factory=Family)
    holder: str = PARAMETER
    # The parameter that is "w", and the one that is "bias".
    parameters: dict[str, str] = field(default_factory=dict)
    holds_bias: bool = False
    # Why it cannot be tested, unless it gets a plain layer right.
    doubt: str = ""
    # The operand whose parameter is replaced by zeros, to see if `forward` reads it.
    zeroed: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        fixed = self.family.fixed_roles()
        self.slots = [slot for slot in self.slots if not (slot.is_implied and slot.role in fixed)]

    def families(self) -> list[Family]:
        """Those that its signature allows, the most general first."""

        def choices(role: str) -> list[bool]:
            slot = self.slot(role)
            if slot is None:
                return [True]
            return [False, True] if slot.is_implied else [False]

        groups = self.slot("groups")
        depthwise = [False, True] if groups is None or groups.is_implied else [False]
        # A depthwise layer may take out_channels only to have it equal in_channels.
        keeping = [False, True] if self.slot("out_channels") else [True]
        families = itertools.starmap(Family, itertools.product(choices("kernel_size"), depthwise, keeping))
        return [f for f in families if f.is_depthwise or f.keeps_channels in choices("out_channels")]

    def has(self, feature: str) -> bool:
        is_built_in = {"bias": self.holds_bias, "groups": self.family.is_depthwise}.get(feature, False)
        return is_built_in or super().has(feature)

    def plain_layer(self, rank: int, channels: int, size: int) -> Case:
        case = super().plain_layer(rank, channels, 1 if self.family.is_pointwise else size)
        groups = channels if self.family.is_depthwise else 1
        out_channels = channels if self.family.keeps_channels else 2 * channels
        per_group = {"in_channels_per_group": channels // groups, "out_channels_per_group": out_channels // groups}
        return case | {"groups": groups, **per_group}

    def construction(self, case: Case) -> str:
        values = self.values(case) | {"kernel_size": case["kernel"], "bias": case["bias"]}
        values["in_channels"] = case["groups"] * case["in_channels_per_group"]
        values["out_channels"] = case["groups"] * case["out_channels_per_group"]
        return f"{self.name}({', '.join(argument_list(self.slots, values, {}, self.style(case)))})"

    def find_parameters(self, rank: int) -> None:
        case = self.plain_layer(rank, 16, 3) | {"bias": True}
        shapes = {name: operand_shape(case, name) for name in ("w", "bias")}
        marks = {name: torch.arange(1.0, math.prod(shape) + 1).reshape(shape) for name, shape in shapes.items()}
        holding = Holding(eval(self.holder), *marks.values())
        with holding:
            module = eval(self.construction(case), {self.name: self.callable})
        self.holds_bias = marks["bias"].shape not in holding.unplaced
        parameters = dict(module.named_parameters())
        for (operand, mark), (name, parameter) in itertools.product(marks.items(), parameters.items()):
            if torch.equal(parameter.detach(), mark.to(parameter)):
                self.parameters.setdefault(operand, name)
        found = {name: list(parameter.shape) for name, parameter in parameters.items()}
        complaint = (
            f"as {self.construction(case)} its parameters are {found}, and those of a convolution would be one "
            f"weight of shape {shapes['w']} and at most one bias; give it a reference, or wrap it in a function"
        )
        if marks["w"].shape in holding.unplaced:
            raise BadAdapter(complaint)
        if self.holder == ANY_TENSOR or "w" not in self.parameters or len(parameters) > len(self.parameters):
            self.doubt = complaint

    def operands(self, case: Case) -> dict[str, str]:
        """The source of each operand that the module holds."""
        if self.holds_bias and case["bias"]:
            return {"w": "w", "bias": "bias"}
        if self.holds_bias and not self.slot("bias"):
            return {"w": "w", "bias": self.zero_bias(case)}
        return {"w": "w"}

    def application(self, case: Case, x: str = "x") -> str:
        sources = self.operands(case) | ({self.zeroed: f"0 * {self.zeroed}"} if self.zeroed else {})
        pairs = (f"{name!r}: {sources[operand]}" for operand, name in self.parameters.items() if operand in sources)
        return f"torch.func.functional_call(module, {{{', '.join(pairs)}}}, {x})"

    def forward(self, case: Case) -> Lines:
        return [
            f"with Holding({', '.join([self.holder, *self.operands(case).values()])}):",
            f"    module = {self.construction(case)}",
            "module = module.to(x.device, x.dtype)",
            *([f"first_run = {self.application(case, 'first_x')}"] if case.get("dynamic_sizes") else []),
            *super().forward(case),
        ]
