"""Decides what to test of a user's kernel: by the user's options, else by its signature, else by trying it."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any

import torch
from convfuzz_kernel import Kernel, ModuleKernel, is_module_class
from convfuzz_probe import Answer, Prober
from convfuzz_signature import PER_AXIS
from convfuzz_torch import DTYPES, EXCLUDES, LAYOUT_FEATURES, ONLY_PADDING_MODE, PADDING_MODES, PASSES
from convfuzz_worker import BadAdapter

Options = dict[str, str]

# f64 is left to the user, since many kernels take it and then sum in f32.
USUAL_DTYPES = ["f32", "f16", "bf16"]
DTYPE_SPELLINGS = {"float64": "f64", "double": "f64", "float32": "f32", "float": "f32", "fp32": "f32"}
DTYPE_SPELLINGS |= {"float16": "f16", "half": "f16", "fp16": "f16", "bfloat16": "bf16"}
# The operands whose gradients a pass needs. Any other pass needs both.
GRADIENTS = {"fwd": [], "bwd_data": ["x"], "bwd_weights": ["w"]}
CASE_KEYS = {"kernel_size": "kernel", "padding": "pad_lower"}


def listed(options: Options, key: str) -> list[str]:
    """A comma before a number goes on with a condition's values, as in stride=2,3."""
    separator = r",(?!\s*\d)" if key == "excludes" else ","
    return [item.strip() for item in re.split(separator, options[key]) if item.strip()]


def chosen(options: Options, key: str, known: list[str], spellings: Options) -> list[str]:
    items = [item.removeprefix("torch.") for item in listed(options, key)]
    items = [spellings.get(item, item) for item in items]
    if not items or set(items) - set(known):
        raise BadAdapter(f"cannot use {key}={options[key]}; choose from {', '.join(known)}")
    return items


@dataclass
class Plan:
    kernel: Kernel
    ranks: list[int]
    device: str
    options: Options
    dtypes: list[str] = field(default_factory=list)
    passes: list[str] = field(default_factory=list)
    # Those that its padding_mode takes.
    pads: list[str] = field(default_factory=list)
    # Combinations of those that the kernel lacks.
    gaps: list[list[str]] = field(default_factory=list)
    # What is left out and why, for the user to read.
    omissions: list[str] = field(default_factory=list)

    def excluded(self) -> list[str]:
        return listed(self.options, "excludes") if "excludes" in self.options else []

    def offered_features(self) -> list[str]:
        sizes = ["stride", "padding", "dilation", "groups"]
        return ["bias", *sizes, *(["output_padding"] if self.kernel.op == "transposed" else [])]

    def has(self, feature: str) -> bool:
        return self.kernel.has_bias() if feature == "bias" else self.kernel.slot(feature) is not None

    def takes_same_padding(self) -> bool:
        padding = self.kernel.slot("padding")
        if padding is None or self.kernel.op == "transposed":
            return False
        if "same_padding" in self.options:
            return self.options["same_padding"] == "on"
        return padding.takes_words()

    def features(self) -> list[str]:
        features = [feature for feature in self.offered_features() if self.has(feature)]
        if self.takes_same_padding():
            features.append("auto_pad")
        if self.pads:
            features.append("padding_mode")
        # A kernel for contiguous operands can still meet one at an offset.
        layouts = ["offset"] if "layouts" in self.excluded() else LAYOUT_FEATURES
        return [feature for feature in [*features, *layouts] if feature not in self.excluded()]

    def restricted_to(self, form: str) -> list[str]:
        return [slot.role for slot in self.kernel.slots if slot.role in PER_AXIS and slot.form() == form]

    def supports(self) -> dict[str, Any]:
        features = self.features()
        excludes = [*self.gaps, *([condition] for condition in self.excluded())]
        if "auto_pad" in features:
            excludes += EXCLUDES
        if "padding_mode" in features:
            features[features.index("padding_mode")] = "neighbours"
            excludes += [ONLY_PADDING_MODE, *([pad] for pad in PADDING_MODES if pad not in self.pads)]
        if self.kernel.op == "transposed":
            features.append("transposed")
            excludes.append(["conv"])
        for role in self.restricted_to("number"):
            key = CASE_KEYS.get(role, role)
            excludes.append([f"{key}[any] != {key}[0]"])
            if role == "padding" and self.pads:
                excludes.append(["pre_pad_lower[any] != pre_pad_lower[0]"])
        supports = {"ranks": self.ranks, "passes": self.passes, "dtypes": self.dtypes, "typed_results": True}
        return {
            **supports,
            "features": features,
            "excludes": excludes,
            **json.loads(self.options.get("supports", "{}")),
        }

    def description(self) -> str:
        ranks = " and ".join(f"{rank}-D" for rank in self.ranks)
        kind = "transposed convolution" if self.kernel.op == "transposed" else "convolution"
        lines = [
            f"testing a {ranks} {kind} on {self.device}",
            f"  passes:   {', '.join(self.passes)}",
            f"  types:    {', '.join(self.dtypes)}",
            f"  features: {', '.join(self.features()) or 'none'}",
        ]
        omissions = list(self.omissions)
        if lacking := [feature for feature in self.offered_features() if not self.has(feature)]:
            omissions.append(f"{', '.join(lacking)} (not in its signature)")
        for form, other in [("number", "tuple"), ("tuple", "number")]:
            if roles := self.restricted_to(form):
                omissions.append(f"{', '.join(roles)} as a {other} (it takes a {form})")
        if self.excluded():
            omissions.append(f"{', '.join(self.excluded())} (excluded)")
        return "\n".join([*lines, *(f"  left out: {omission}" for omission in omissions)])


def likely_ops(title: str, options: Options) -> list[str]:
    if "op" in options:
        return [options["op"]]
    return ["transposed", "conv"] if re.search(r"(?i)transpos|deconv", title) else ["conv", "transposed"]


def likely_ranks(title: str, options: Options) -> list[int]:
    if "ranks" in options:
        return [int(rank) for rank in chosen(options, "ranks", ["1", "2", "3"], {})]
    if named := re.search(r"(?i)(?<!\d)([123])d", title):
        return [int(named[1])]
    return [2, 1, 3]


def plan_for_module(loaded: Any, title: str, variable: str, options: Options, prober: Prober) -> Plan:
    """The shape of its weight tells the operation and the rank."""
    problems = []
    for op in likely_ops(title, options):
        kernel = ModuleKernel(loaded, variable, op, options.get("sizes"))
        for rank in likely_ranks(title, options):
            try:
                kernel.find_parameters(rank)
            except Exception as problem:  # noqa: BLE001 - the first is raised if no guess fits
                problems.append(problem)
            else:
                return Plan(kernel, [rank], prober.device, options)
    raise problems[0]


def plan_for_function(loaded: Any, title: str, variable: str, options: Options, prober: Prober) -> Plan:
    kernels = [Kernel(loaded, variable, op, options.get("sizes")) for op in likely_ops(title, options)]
    if kernels[0].slot("output_padding"):
        kernels.sort(key=lambda kernel: kernel.op != "transposed")
    ranks = likely_ranks(title, options)
    is_certain = "ranks" in options or len(ranks) == 1
    for kernel in kernels:
        for dtype in tried_dtypes(options):
            working = [rank for rank in ranks if prober.ask(kernel, rank, dtype) == Answer.WORKS]
            if working:
                return Plan(kernel, sorted(ranks if is_certain else working), prober.device, options)
    # It fails on plain layers, which the campaign will show.
    return Plan(kernels[0], sorted(ranks) if is_certain else ranks[:1], prober.device, options)


def tried_dtypes(options: Options) -> list[str]:
    return chosen(options, "dtypes", list(DTYPES), DTYPE_SPELLINGS) if "dtypes" in options else USUAL_DTYPES


def choose_dtypes(plan: Plan, prober: Prober) -> None:
    if "dtypes" in plan.options:
        plan.dtypes = tried_dtypes(plan.options)
        return
    taken = [dtype for dtype in USUAL_DTYPES if prober.ask(plan.kernel, plan.ranks[0], dtype) != Answer.REFUSES]
    plan.dtypes = taken or ["f32"]
    if refused := [dtype for dtype in USUAL_DTYPES if dtype not in plan.dtypes]:
        plan.omissions.append(f"{', '.join(refused)} (a plain layer gave no result of that type)")


def choose_passes(plan: Plan, prober: Prober) -> None:
    if "passes" in plan.options:
        plan.passes = chosen(plan.options, "passes", PASSES, {"forward": "fwd"})
        return
    operands = []
    for operand in ("x", "w"):
        if prober.ask(plan.kernel, plan.ranks[0], plan.dtypes[0], operand) != Answer.REFUSES:
            operands.append(operand)
    plan.passes = [name for name in PASSES if set(GRADIENTS.get(name, ["x", "w"])) <= set(operands)]
    if lacking := [name for name in PASSES if name not in plan.passes]:
        plan.omissions.append(f"{', '.join(lacking)} (a plain layer gave no such gradient)")
    has_bias_to_train = "training" in plan.passes and plan.kernel.has_bias()
    if has_bias_to_train and prober.ask(plan.kernel, plan.ranks[0], plan.dtypes[0], "bias") == Answer.REFUSES:
        plan.gaps.append(["training", "bias"])
        plan.omissions.append("the bias gradient (a plain layer gave none)")


def choose_pads(plan: Plan, prober: Prober) -> None:
    if plan.kernel.op == "transposed" or not (plan.has("padding") and plan.has("padding_mode")):
        return
    plan.pads = [pad for pad in PADDING_MODES if prober.takes_pad(plan.kernel, plan.ranks[0], plan.dtypes[0], pad)]
    if refused := [mode for pad, mode in PADDING_MODES.items() if pad not in plan.pads]:
        plan.omissions.append(f"padding_mode {', '.join(refused)} (a plain layer gave no result)")


def make_plan(loaded: Any, title: str, variable: str, options: Options, prober: Prober) -> Plan:
    """`title` is the kernel's name, and `variable` the one that the lines use."""
    if isinstance(loaded, torch.nn.Module):
        raise BadAdapter(f"it is one layer, with fixed sizes; give its class, {type(loaded).__name__}")
    if isinstance(loaded, type) and not is_module_class(loaded):
        raise BadAdapter("it is a class, but no torch.nn.Module; for a torch.autograd.Function, give its apply")
    if not callable(loaded):
        raise BadAdapter(f"it is of type {type(loaded).__name__}, and must be a function or a module class")
    prober.device = options.get("device") or ("cuda" if prober.has_cuda() else "cpu")
    planner = plan_for_module if is_module_class(loaded) else plan_for_function
    plan = planner(loaded, title, variable, options, prober)
    if "device" not in options and prober.device != "cpu" and not works(plan, prober):
        on_cpu = make_plan(loaded, title, variable, {**options, "device": "cpu"}, prober)
        if works(on_cpu, prober):
            return on_cpu
        prober.device = plan.device
    choose_dtypes(plan, prober)
    choose_passes(plan, prober)
    choose_pads(plan, prober)
    return plan


def works(plan: Plan, prober: Prober) -> bool:
    return any(prober.ask(plan.kernel, plan.ranks[0], dtype) == Answer.WORKS for dtype in tried_dtypes(plan.options))
