"""`collect`: the convolutions that a PyTorch model runs."""

from __future__ import annotations

from typing import Any

Case = dict[str, Any]

DTYPES = {"torch.float64": "f64", "torch.float32": "f32", "torch.float16": "f16", "torch.bfloat16": "bf16"}
PADS = {"reflect": "pad_reflect", "replicate": "pad_edge", "circular": "pad_circular"}


def layout_of(tensor: Any) -> str:
    is_channels_last = not tensor.is_contiguous() and tensor.movedim(1, -1).is_contiguous()
    return "channels_last" if is_channels_last else "contiguous"


def case_of(arguments: tuple[Any, ...]) -> Case:
    """From the arguments of aten::convolution."""
    x, w, bias, stride, padding, dilation, is_transposed, output_padding, groups = arguments
    rank = x.dim() - 2

    def per_axis(sizes: list[int]) -> list[int]:
        return list(sizes) * (rank // len(sizes))

    case = {
        "op": "transposed" if is_transposed else "conv",
        "dtype": DTYPES.get(str(x.dtype), str(x.dtype)),
        "batch": x.shape[0],
        "groups": groups,
        "in_channels_per_group": x.shape[1] // groups,
        "out_channels_per_group": w.shape[1] if is_transposed else w.shape[0] // groups,
        "field": list(x.shape[2:]),
        "kernel": list(w.shape[2:]),
        "stride": per_axis(stride),
        "dilation": per_axis(dilation),
        "pad_lower": per_axis(padding),
        "pad_upper": per_axis(padding),
        "bias": bias is not None,
        "layout": {"x": layout_of(x), "w": layout_of(w)},
    }
    if is_transposed:
        case["output_padding"] = per_axis(output_padding)
    return case


def add_padding_mode(case: Case, module: Any) -> None:
    """A module with a padding_mode pads first, and then convolves without padding."""
    pad, padding = PADS.get(getattr(module, "padding_mode", "")), getattr(module, "padding", None)
    if pad and isinstance(padding, tuple) and any(padding):
        case |= {"pre_ops": [pad], "pre_pad_lower": list(padding), "pre_pad_upper": list(padding)}


def collect(model: Any, *inputs: Any, **named_inputs: Any) -> list[dict[str, Any]]:
    """Runs a `torch.nn.Module` once on an example input, and returns its distinct convolutions.

    Each is a dict with the `case`, and the `name` of every module that ran it. Pass the list to `check` as
    `layers`, or save it as JSON for `convfuzz run --from`. The model runs in eval mode, without gradients.
    """
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"collect takes a torch.nn.Module, and not a {type(model).__name__}")
    names = {module: name or type(model).__name__ for name, module in model.named_modules()}
    running = [model]
    layers: dict[str, tuple[Case, list[str]]] = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function in (torch.ops.aten.convolution.default, torch.ops.aten._convolution.default):
                case = case_of(args[:9])
                add_padding_mode(case, running[-1])
                layers.setdefault(repr(case), (case, []))[1].append(names[running[-1]])
            return function(*args, **(kwargs or {}))

    def leave(*_: object) -> None:
        running.pop()

    # A scripted module takes no hooks, so its layers get the name of what contains it.
    hooked = [module for module in names if not isinstance(module, torch.jit.ScriptModule)]
    hooks = [module.register_forward_pre_hook(lambda module, _: running.append(module)) for module in hooked]
    hooks += [module.register_forward_hook(leave) for module in hooked]
    training = {module: module.training for module in names}
    try:
        with torch.no_grad(), Recorder():
            model.eval()(*inputs, **named_inputs)
    finally:
        for hook in hooks:
            hook.remove()
        for module, was_training in training.items():
            module.training = was_training
    return [{"name": ", ".join(dict.fromkeys(users)), "case": case} for case, users in layers.values()]
