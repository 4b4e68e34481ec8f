"""A user's function in PyTorch's convention, and the lines that call it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from convfuzz.kernel.signature import PER_AXIS, Slot, argument_list, is_module_class, slots_of
from convfuzz.pytorch.program import PADDING_MODES, settings
from convfuzz.worker.program import Case, Lines

# Users give a size in each of these ways. The data's seed chooses, so a case is always the same call.
STYLES = ["shortest", "tuple", "number"]
# The case's auto_pad for each way in which a kernel may pad by itself.
OWN_PADDING = {"same": "same_upper", "causal": "causal"}


def sample_case(op: str, rank: int, channels: int, kernel: int) -> Case:
    """A plain layer, with as many keys as a call needs. It has twice the channels out that it has in."""
    case: Case = {"op": op, "groups": 1, "auto_pad": "none", "bias": False, "batch": 1, "data": {"seed": 0}}
    case |= {"in_channels_per_group": channels, "out_channels_per_group": 2 * channels}
    sizes = {"field": kernel + 1, "kernel": kernel, "stride": 1, "dilation": 1}
    sizes |= {"pad_lower": 0, "pad_upper": 0, "output_padding": 0}
    return case | {name: [size] * rank for name, size in sizes.items()}


@dataclass
class Kernel:
    """A kernel, taken as one operation. The lines know it as `name`."""

    # The operands that a caller may refill between two calls.
    refillable: ClassVar[list[str]] = ["x", "w"]

    callable: Any
    name: str
    op: str
    # "number" or "tuple" if the user says that every size must be one.
    sizes: str | None = None
    # A key of OWN_PADDING.
    always_pads: str | None = None
    slots: list[Slot] = field(init=False)

    def __post_init__(self) -> None:
        self.slots = slots_of(self.callable, is_module_class(self.callable), self.op)
        for slot in self.slots:
            if self.sizes and slot.role in PER_AXIS:
                slot.annotation = {"number": "int", "tuple": "tuple"}[self.sizes]
        if self.always_pads:
            self.slots = [slot for slot in self.slots if slot.role != "padding" or slot.is_required()]

    def slot(self, role: str) -> Slot | None:
        return next((slot for slot in self.slots if slot.role == role), None)

    def has(self, feature: str) -> bool:
        return self.slot(feature) is not None and not (feature == "padding" and self.always_pads)

    def plain_layer(self, rank: int, channels: int, size: int) -> Case:
        case = sample_case(self.op, rank, channels, size)
        if self.always_pads:
            lower = [(size - 1) // 2] * rank
            if self.always_pads == "causal":
                lower[0] = size - 1
            case |= {"auto_pad": OWN_PADDING[self.always_pads], "pad_lower": lower}
            case["pad_upper"] = [size - 1 - before for before in lower]
        return case

    def values(self, case: Case) -> dict[str, Any]:
        slot = self.slot("padding_mode")
        # Its own word for zeros may be another, such as "constant".
        has_own_word = slot and slot.has_default() and slot.default not in PADDING_MODES.values()
        mode = slot.default if slot and has_own_word else "zeros"
        values = {"output_padding": [0] * len(case["field"]), "padding_mode": mode, **settings(case)}
        return values | {"padding": [0] * len(case["field"])} if self.always_pads else values

    def style(self, case: Case) -> str:
        return STYLES[case["data"]["seed"] % len(STYLES)]

    def zero_bias(self, case: Case) -> str:
        return f"w.new_zeros({case['groups'] * case['out_channels_per_group']})"

    def application(self, case: Case, x: str = "x") -> str:
        """The source of one call."""
        bias: str | None = "bias"
        slot = self.slot("bias")
        if slot and not case["bias"]:
            bias = "None" if slot.takes_none() else self.zero_bias(case)
            if slot.default is None and not slot.is_positional and self.style(case) == "shortest":
                bias = None
        given = argument_list(self.slots, self.values(case), {"bias": bias}, self.style(case))
        return f"{self.name}({', '.join([x, 'w', *given])})"

    def forward(self, case: Case) -> Lines:
        return [f"y = {self.application(case)}"]
