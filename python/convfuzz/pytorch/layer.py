"""A case as calls of PyTorch's functions: the convolution, and the operations before and after it."""

from __future__ import annotations

import re

import torch
from convfuzz.pytorch import quantized
from convfuzz.pytorch.program import PADDING_MODES, is_neutral, settings
from convfuzz.worker.program import Case, Lines, arguments, arithmetic_words, operand_shape, release

FUNCTIONAL_CALL = f"torch.{'func' if release(torch.__version__) >= (2,) else 'nn.utils.stateless'}.functional_call"
F = "torch.nn.functional"
EPSILON = 0.25
# Begins each line that makes what is no tensor. A traced function takes those as given.
CONSTANT = re.compile(r"module = |\[[\w, ]+\] = \w+\.tolist")


def pre_pads(case: Case) -> list[list[int]]:
    return [case.get(key, [0] * len(case["field"])) for key in ("pre_pad_lower", "pre_pad_upper")]


def has_padding_mode(case: Case) -> bool:
    """Whether a module's `padding_mode` says all that stands beside the convolution."""
    pre_ops = case.get("pre_ops", [])
    if len(pre_ops) != 1 or pre_ops[0] not in PADDING_MODES or case["post_ops"] or case["op"] != "conv":
        return False
    lower, upper = pre_pads(case)
    is_even = lower == upper and min(lower) >= 0 and any(lower)
    return is_even and case["auto_pad"] == "none" and not any(case["pad_lower"] + case["pad_upper"])


def by_channel(case: Case, name: str) -> str:
    return f"{name}.reshape({[-1, *[1] * len(case['field'])]})"


def pre_op(case: Case, kind: str, name: str, source: str) -> Lines:
    if kind in ("scale", "shift"):
        return [f"v = {source} {'*' if kind == 'scale' else '+'} {by_channel(case, name)}"]
    amounts = [amount for pair in reversed(list(zip(*pre_pads(case)))) for amount in pair]
    if kind == "pad_constant":
        return [f"[filler] = {name}.tolist()", f"v = {F}.pad({source}, {amounts}, value=filler)"]
    mode = None if kind == "pad_zeros" else PADDING_MODES[kind]
    return [f"v = {F}.pad({arguments(source, str(amounts), mode=mode)})"]


def post_op(case: Case, kind: str, name: str) -> Lines:
    rank, gate = len(case["field"]), f"(y * {name}[:1] + {name}[1:]).clamp(0, 1).to(y.dtype)"
    calls = {
        "relu": "y.relu()",
        "sigmoid": "y.sigmoid()",
        "tanh": "y.tanh()",
        "hard_swish": f"{F}.hardswish(y)",
        "silu": f"{F}.silu(y)",
        "mish": f"{F}.mish(y)",
        "gelu": f"{F}.gelu(y)",
        "gelu_tanh": f"{F}.gelu(y, approximate='tanh')",
        "gelu_erf": "y * 0.5 * (1 + torch.erf(y * 0.5**0.5))",
        "hard_sigmoid": gate,
        "hard_gate": f"y * {gate}",
        "global_average_pool": f"{F}.adaptive_avg_pool{rank}d(y, 1)",
        "pointwise": f"{F}.conv{rank}d(y, {name}[:, :-1{', None' * rank}], {name}[:, -1])",
        "prelu": f"{F}.prelu(y, {name})",
        "batch_norm": f"{F}.batch_norm(y, {name}[2], {name}[3], {name}[0], {name}[1], eps={EPSILON})",
    }
    if kind in calls:
        return [f"y = {calls[kind]}"]
    if kind in ("second_reader", "second_output"):
        return [f"{kind} = y"]
    if kind in ("leaky_relu", "elu"):
        return [f"[{name}_slope] = {name}.tolist()", f"y = {F}.{kind}(y, {name}_slope)"]
    if kind in ("max_pool", "average_pool"):
        window = ", ".join(str(case["pool"][key]) for key in ("kernel", "stride", "pad"))
        if kind == "max_pool":
            return [f"y = {F}.max_pool{rank}d(y, {window})"]
        return [f"y = {F}.avg_pool{rank}d(y, {window}, count_include_pad=False)"]
    if kind == "clip":
        return [f"[{name}_min, {name}_max] = {name}.tolist()", f"y = y.clamp({name}_min, {name}_max)"]
    words = arithmetic_words(kind)
    if "channel" in words:
        name = by_channel(case, name)
    elif "add" in words and "scalar" not in words:
        name = "residual"
    left, right = ("y", name) if words[0] in ("add", "mul") else (name, "y")
    return [f"y = {left} {'+' if 'add' in words else '*'} {right}"]


def convolution(case: Case, source: str, parameters: list[str]) -> Lines:
    sample, batch = ("[0]", "[None]") if case.get("unbatched") else ("", "")
    named = {name: value for name, value in settings(case).items() if not is_neutral(name, value)}
    rank = len(case["field"])
    if "padding_mode" in named:
        in_channels = operand_shape(case, "x")[1]
        out_channels = operand_shape(case, "w")[0]
        sizes = arguments(str(in_channels), str(out_channels), str(case["kernel"]), bias=case["bias"], **named)
        given = "{'weight': w, 'bias': bias}" if case["bias"] else "{'weight': w}"
        return [
            f"module = torch.nn.Conv{rank}d({sizes})",
            f"y = {FUNCTIONAL_CALL}(module, {given}, {source}{sample}){batch}",
        ]
    function = "conv_transpose" if case["op"] == "transposed" else "conv"
    return [f"y = {F}.{function}{rank}d({arguments(source + sample, *parameters, **named)}){batch}"]


def forward(case: Case, folds: bool = False) -> Lines:
    """`folds` has PyTorch fold a batch norm that follows the convolution into its weights and bias."""
    if "quantization" in case:
        return quantized.forward(case)
    parameters = ["w", "bias"] if case["bias"] else ["w"]
    if has_padding_mode(case):
        return convolution(case, "x", parameters)
    lines, source = [], "x"
    for position, kind in enumerate(case.get("pre_ops", [])):
        lines += pre_op(case, kind, f"pre{position}", source)
        source = "v"
    post_ops = list(enumerate(case["post_ops"]))
    if folds and case["post_ops"][:1] == ["batch_norm"]:
        given = ["w", "bias" if case["bias"] else "None", "post0[2]", "post0[3]", str(EPSILON), "post0[0]", "post0[1]"]
        transpose = case["op"] == "transposed" or None
        lines.append(f"folded = torch.nn.utils.fuse_conv_bn_weights({arguments(*given, transpose=transpose)})")
        parameters, post_ops = ["*folded"], post_ops[1:]
    lines += convolution({key: value for key, value in case.items() if key != "pre_ops"}, source, parameters)
    for position, kind in post_ops:
        lines += post_op(case, kind, f"post{position}")
    return lines + [f"y = y + {kind}" for kind in case["post_ops"] if kind.startswith("second_")]
