"""What a kernel's signature says that it takes, and how to write a call to it."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import torch
from convfuzz.worker.loading import BadAdapter

# PyTorch's name for each parameter, and the others that kernels use.
SPELLINGS = {
    "in_channels": ("in_ch", "in_chs", "c_in", "cin", "in_planes", "channels", "num_channels", "dim"),
    "out_channels": ("out_ch", "out_chs", "c_out", "cout", "out_planes"),
    "kernel_size": ("kernel", "ksize", "k"),
    "bias": ("b", "use_bias", "has_bias"),
    "stride": ("strides", "s"),
    "padding": ("pad", "pads", "paddings", "p"),
    "output_padding": ("out_padding", "output_pad"),
    "dilation": ("dilations", "d"),
    "groups": ("group", "g"),
    "padding_mode": ("pad_mode",),
}
ROLES = {spelling: role for role, others in SPELLINGS.items() for spelling in (role, *others)}
SHAPES = ["in_channels", "out_channels", "kernel_size"]
SIZES = ["stride", "padding", "output_padding", "dilation", "groups"]
PER_AXIS = ["kernel_size", "stride", "padding", "output_padding", "dilation"]
FUNCTION_ORDER = {
    "conv": ["bias", "stride", "padding", "dilation", "groups"],
    "transposed": ["bias", "stride", "padding", "output_padding", "groups", "dilation"],
}
MODULE_ORDER = {
    "conv": [*SHAPES, "stride", "padding", "dilation", "groups", "bias"],
    "transposed": [*SHAPES, "stride", "padding", "output_padding", "groups", "bias", "dilation"],
}
SEQUENCE = r"(?i)\b(tuple|list|sequence|iterable|collection|size)\b"
# The words of an annotation that say nothing of a size's form.
NO_SIZE = {"class", "typing", "collections", "abc", "torch", "Union", "Optional", "None", "NoneType", "str"}
NO_DEFAULT = Parameter.empty
CATCH_ALLS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass
class Slot:
    """One parameter. It has no role if it is the kernel's own, and then keeps its default."""

    role: str | None
    name: str
    default: Any = NO_DEFAULT
    is_positional: bool = False
    annotation: str = ""
    # It is not named, but *args or **kwargs may take it.
    is_implied: bool = False

    def has_default(self) -> bool:
        return self.default is not NO_DEFAULT

    def is_required(self) -> bool:
        return self.is_positional or not (self.has_default() or self.is_implied)

    def form(self) -> str | None:
        """Whether a size must be a "number" or a "tuple"."""
        outside_sequences = re.sub(SEQUENCE + r"(\[.*?\])?", "", self.annotation)
        others = set(re.findall(r"\w+", re.sub(r"Literal\[.*?\]", "", outside_sequences))) - NO_SIZE
        is_sequence = outside_sequences != self.annotation or isinstance(self.default, (tuple, list))
        if others:  # An alias may stand for either.
            return "number" if others == {"int"} and not is_sequence else None
        return "tuple" if is_sequence else None

    def takes_words(self) -> bool:
        return isinstance(self.default, str) or bool(re.search(r"\bstr\b|Literal", self.annotation))

    def takes_none(self) -> bool:
        return self.default is None or bool(re.search(r"None|Optional", self.annotation))


def unwrapped(kernel: Any) -> Any:
    while isinstance(kernel, functools.partial):
        kernel = kernel.func
    return kernel


def is_module_class(kernel: Any) -> bool:
    return isinstance(unwrapped(kernel), type) and issubclass(unwrapped(kernel), torch.nn.Module)


def autograd_forward(kernel: Any) -> Any:
    """The `forward` behind a torch.autograd.Function's `apply`, or None."""
    if getattr(kernel, "__name__", "") == "apply":
        return getattr(getattr(kernel, "__self__", None), "forward", None)
    return None


def defining_file(kernel: Any) -> str:
    kernel = unwrapped(kernel)
    if is_module_class(kernel) and kernel.forward.__module__.startswith("torch.nn."):
        kernel = kernel.__init__  # A subclass that only constructs its layer.
    kernel = getattr(kernel, "_init_fn", kernel)  # The function behind a torch.library.custom_op.
    function = inspect.unwrap(autograd_forward(kernel) or getattr(kernel, "forward", kernel))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code.co_filename if code else ""


def operator_parameters(kernel: Any) -> list[Parameter] | None:
    """From the schema of one of torch.ops or of a torch.library.custom_op, whose own signature takes anything."""
    overload = getattr(kernel, "_opoverload", None) or getattr(kernel, "default", kernel)
    if not hasattr(overload, "_schema"):
        return None
    return [
        Parameter(
            argument.name,
            Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
            default=argument.default_value if argument.has_default_value() else NO_DEFAULT,
            annotation=str(argument.type),
        )
        for argument in overload._schema.arguments
    ]


def apply_parameters(function_class: Any) -> list[Parameter]:
    """An autograd.Function's apply takes those of its forward, by position."""
    parameters = list(inspect.signature(function_class.forward).parameters.values())
    if function_class.setup_context is torch.autograd.Function.setup_context:
        parameters = parameters[1:]  # ctx
    return [p.replace(kind=p.POSITIONAL_ONLY) if p.kind is p.POSITIONAL_OR_KEYWORD else p for p in parameters]


def parameters_of(kernel: Any) -> list[Parameter] | None:
    """None for a function in C, which has no signature."""
    if autograd_forward(kernel):
        return apply_parameters(kernel.__self__)
    if parameters := operator_parameters(kernel):
        return parameters
    try:
        return list(inspect.signature(kernel).parameters.values())
    except ValueError:
        return None


def slot_of(parameter: Parameter, roles: list[str]) -> Slot:
    role = ROLES.get(parameter.name.lower())
    if role not in roles:
        role = None
    if role is None and parameter.default is NO_DEFAULT:
        raise BadAdapter(
            f"it needs {parameter.name}, which is none of {', '.join(roles)}; give that a default, or wrap the kernel"
        )
    annotation = "" if parameter.annotation is Parameter.empty else str(parameter.annotation)
    return Slot(role, parameter.name, parameter.default, parameter.kind is Parameter.POSITIONAL_ONLY, annotation)


def slots_of(kernel: Callable[..., Any], is_module: bool, op: str) -> list[Slot]:
    """A module's constructor's parameters, or a function's after its two operands."""
    order = (MODULE_ORDER if is_module else FUNCTION_ORDER)[op]
    parameters = parameters_of(kernel)
    if parameters is None:
        return [Slot(role, role, is_positional=True, annotation="Optional") for role in order]
    kinds = [parameter.kind for parameter in parameters]
    named = [p for p in parameters if p.kind not in CATCH_ALLS]
    if not is_module:
        operands = [p for p in named[:2] if p.kind is not Parameter.KEYWORD_ONLY]
        if len(operands) < 2 and Parameter.VAR_POSITIONAL not in kinds:
            raise BadAdapter("it must take the input and the weight first, as torch.nn.functional.conv2d does")
        named = named[len(operands) :]
    known_roles = [*(MODULE_ORDER if is_module else FUNCTION_ORDER)["transposed"], "padding_mode"]
    slots = [slot_of(parameter, known_roles) for parameter in named]
    for slot in slots:  # As in (in_channels, channels), where the second is something else.
        if slot.role == "in_channels" and slot is not next(s for s in slots if s.role == slot.role):
            slot.role = None if slot.has_default() else "out_channels"

    # A catch-all stands for the whole convention. After some of the sizes, it is more likely for tuning.
    roles = [slot.role for slot in slots]
    if any(kind in CATCH_ALLS for kind in kinds) and not set(roles) & set(SIZES):
        is_positional = Parameter.VAR_KEYWORD not in kinds
        for slot in slots:
            slot.is_positional |= is_positional
        slots += [Slot(role, role, NO_DEFAULT, is_positional, "Optional", True) for role in order if role not in roles]
    if is_module and not any(slot.role == "in_channels" for slot in slots):
        raise BadAdapter("its constructor takes no in_channels; it must be like that of torch.nn.Conv2d")
    return slots


def spelled(slot: Slot, value: Any, style: str) -> str | None:
    """The source of an argument, or None to leave it at its default."""
    forms = [value]
    if isinstance(value, list):
        forms = [tuple(value), value] if len(set(value)) > 1 else [value[0], tuple(value), value]
    if style == "shortest" and not slot.is_positional and slot.default is not NO_DEFAULT:
        default = slot.default
        if isinstance(default, (int, str, tuple, list)) and default in forms:
            return None
    if isinstance(value, list) and (slot.form() or style) == "tuple":
        return repr(tuple(value))
    return repr(forms[0])


def argument_list(slots: list[Slot], values: dict[str, Any], sources: dict[str, str | None], style: str) -> list[str]:
    """`sources` gives some roles as source, and `values` the others. The style is "shortest", "number" or "tuple"."""
    given = []
    for slot in slots:
        if slot.role in sources:
            source = sources[slot.role]
        elif slot.role in values:
            source = spelled(slot, values[slot.role], style)
        else:
            source = repr(slot.default) if slot.is_positional else None
        if source is not None:
            given.append(source if slot.is_positional else f"{slot.name}={source}")
    return given
