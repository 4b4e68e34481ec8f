"""Decides what to test of a user's kernel: by the user's options, else by its signature, else by trying it.

Only a clear decline leaves something out. Whatever else goes wrong on a plain layer stays in, to be found.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from convfuzz.kernel import declines
from convfuzz.kernel.identify import identify_function, identify_module
from convfuzz.kernel.module import ModuleKernel
from convfuzz.kernel.options import DTYPE_SPELLINGS, Options, chosen
from convfuzz.kernel.plan import NO_BIAS_GRADIENT, Part, Plan
from convfuzz.kernel.probe import LAYERS, Prober
from convfuzz.kernel.question import Outcome
from convfuzz.kernel.signature import is_module_class, unwrapped
from convfuzz.pytorch.program import DTYPES, PADDING_MODES, PASSES
from convfuzz.worker.loading import BadAdapter

# f64 is left to the user, since many kernels take it and then sum in f32.
USUAL_DTYPES = ["f32", "f16", "bf16"]
# The operands whose gradients each pass needs.
GRADIENTS = {"fwd": [], "bwd_data": ["x"], "bwd_weights": ["w"], "training": ["x", "w"]}
PACKED = "forward reads a copy that the constructor made"


def tried_dtypes(options: Options) -> list[str]:
    return chosen(options, "dtypes", list(DTYPES), DTYPE_SPELLINGS) if "dtypes" in options else USUAL_DTYPES


def choose_dtypes(plan: Plan, prober: Prober) -> None:
    answers = {dtype: prober.ask(plan.kernel, plan.ranks[0], dtype) for dtype in tried_dtypes(plan.options)}
    taken = [dtype for dtype, answer in answers.items() if "dtypes" in plan.options or not answer.is_refusal()]
    # If it declines every type, the layers may be what it declines.
    unnamed = [dtype for dtype, answer in answers.items() if answer.outcome != Outcome.DECLINED]
    plan.dtypes = taken or unnamed or ["f32"]
    for dtype, answer in answers.items():
        why_not = "" if dtype in plan.dtypes else answer.reason
        plan.probed.append(Part(dtype, [dtype], why_not, f"dtypes={plan.dtypes}", dtype in plan.excluded()))


def working_dtype(plan: Plan, prober: Prober) -> str | None:
    return next((dtype for dtype in plan.dtypes if prober.ask(plan.kernel, plan.ranks[0], dtype).has_run()), None)


def is_packed(plan: Plan, prober: Prober, dtype: str, operand: str) -> bool:
    """Whether the module is still right once that parameter is zero."""
    if not isinstance(plan.kernel, ModuleKernel):
        return False
    zeroed = dataclasses.replace(plan.kernel, zeroed=operand)
    # With one channel, the bias is a large share of the result.
    layers = (
        zeroed.plain_layer(plan.ranks[0], *layer) | {"dtype": dtype, "bias": operand == "bias"} for layer in LAYERS
    )
    is_read = (prober.ask_layer(zeroed, layer, declines.TYPE).outcome == Outcome.WRONG for layer in layers)
    return operand not in plan.kernel.parameters or not any(is_read)


def missing_gradients(plan: Plan, prober: Prober) -> dict[str, str]:
    """Why each is not tested. One that is merely absent, beside another that exists, is a bug and so is tested."""
    operands = ["x", "w", "bias"] if plan.kernel.has("bias") else ["x", "w"]
    dtype = working_dtype(plan, prober)
    if dtype is None:
        return dict.fromkeys(operands, "it ran no plain layer")
    answers = {operand: prober.ask(plan.kernel, plan.ranks[0], dtype, operand) for operand in operands}
    absent = [operand for operand, answer in answers.items() if answer.outcome == Outcome.NO_GRADIENT]
    missing = {operand: answer.reason for operand, answer in answers.items() if answer.is_refusal()}
    if {"x", "w"} <= {*absent, *missing}:
        return {operand: answers[operand].reason for operand in [*absent, *missing]}
    return missing | {
        operand: PACKED for operand in absent if operand != "x" and is_packed(plan, prober, dtype, operand)
    }


def choose_passes(plan: Plan, prober: Prober) -> None:
    is_given = "passes" in plan.options
    passes = chosen(plan.options, "passes", PASSES, {"forward": "fwd"}) if is_given else PASSES
    missing = {} if is_given else missing_gradients(plan, prober)
    why_not = {name: next((missing[o] for o in GRADIENTS[name] if o in missing), "") for name in passes}
    plan.passes = [name for name in passes if not why_not[name]]
    for name in passes:
        keys = [f"{name} in {dtype}" for dtype in plan.dtypes]
        plan.probed.append(Part(name, keys, why_not[name], f"passes={plan.passes}", name in plan.excluded()))
    if "training" in plan.passes and plan.kernel.has("bias"):
        plan.probed.append(plan.excludable("the bias gradient", NO_BIAS_GRADIENT, missing.get("bias", ""), "bias"))
        plan.gaps += [NO_BIAS_GRADIENT] if "bias" in missing else []


def choose_pads(plan: Plan, prober: Prober) -> None:
    if plan.kernel.op == "transposed" or not (plan.kernel.has("padding") and plan.kernel.has("padding_mode")):
        return
    dtype = working_dtype(plan, prober) or plan.dtypes[0]
    for pad in PADDING_MODES:
        answer = prober.ask_pad(plan.kernel, plan.ranks[0], dtype, pad)
        plan.pads += [] if answer.is_refusal() else [pad]
        plan.probed.append(plan.pad_part(pad, answer.reason if answer.is_refusal() else ""))


def decline_of_device(plan: Plan, prober: Prober) -> str:
    """The kernel's reason, if it clearly takes no tensors on the plan's device."""
    dtypes = tried_dtypes(plan.options)
    if any(prober.ask(plan.kernel, plan.ranks[0], dtype).has_run() for dtype in dtypes):
        return ""
    answers = [prober.ask(plan.kernel, plan.ranks[0], dtype, subject=declines.DEVICE) for dtype in dtypes]
    refusals = [answer for answer in answers if answer.is_refusal()]
    return min(refusals, key=lambda answer: answer.outcome).reason if refusals else ""


def identify(loaded: Any, title: str, variable: str, options: Options, prober: Prober) -> Plan:
    """Prefers a GPU."""

    def on(device: str) -> Plan:
        prober.device = device
        identify_kind = identify_module if is_module_class(loaded) else identify_function
        return identify_kind(loaded, title, variable, options, prober, tried_dtypes(options))

    if "device" in options:
        return on(options["device"])
    if not prober.has_cuda():
        return on("cpu")
    plan = on("cuda")
    why_not = decline_of_device(plan, prober)
    if why_not:
        on_cpu = on("cpu")
        if any(prober.ask(on_cpu.kernel, on_cpu.ranks[0], dtype).has_run() for dtype in tried_dtypes(options)):
            plan = on_cpu
    prober.device = plan.device
    plan.probed.append(Part("cuda", ["cuda"], why_not if plan.device == "cpu" else "", "device='cpu'", False))
    return plan


def make_plan(loaded: Any, title: str, variable: str, options: Options, prober: Prober) -> Plan:
    """`title` is the kernel's name, and `variable` the one that the lines use."""
    if isinstance(loaded, torch.nn.Module):
        raise BadAdapter(f"it is one layer, with fixed sizes; give its class, {type(loaded).__name__}")
    if isinstance(unwrapped(loaded), type) and not is_module_class(loaded):
        raise BadAdapter("it is a class, but no torch.nn.Module; for a torch.autograd.Function, give its apply")
    if not callable(loaded):
        raise BadAdapter(f"it is of type {type(loaded).__name__}, and must be a function or a module class")
    try:
        plan = identify(loaded, title, variable, options, prober)
        prober.suspects.clear()  # Those were wrong guesses, or are asked again.
        choose_dtypes(plan, prober)
        choose_passes(plan, prober)
        choose_pads(plan, prober)
    finally:
        prober.stop()
    for case in prober.suspects:
        if case not in plan.suspects and case["dtype"] in plan.dtypes:
            plan.suspects.append(case)
    return plan
