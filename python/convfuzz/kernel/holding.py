"""Gives a module its weights while it is being constructed. The class's source goes into repro.py."""

from __future__ import annotations

import torch


class Holding(torch.overrides.TorchFunctionMode):
    """Keeps each value in the first tensor of its shape and of this kind, so that a constructor packs that value."""

    def __init__(self, kind: type[torch.Tensor], *values: torch.Tensor) -> None:
        super().__init__()
        self.kind, self.unplaced = kind, {value.shape: value.detach() for value in values}
        self.held: list = []

    def hold(self, *candidates: object) -> None:
        for tensor in candidates:
            if isinstance(tensor, self.kind) and tensor.is_floating_point() and tensor.shape in self.unplaced:
                self.held.append((tensor, tensor.data, self.unplaced.pop(tensor.shape)))
        for _, memory, value in self.held:
            memory.copy_(value)

    def __torch_function__(self, function, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        self.hold(*args, *(kwargs or {}).values())
        result = function(*args, **(kwargs or {}))
        # In `torch.randn(...) * 0.1` the weight is the product.
        if self.kind is torch.Tensor and getattr(function, "__name__", "") in ("mul", "div", "sub"):
            for tensor, _, value in self.held:
                if tensor is args[0] and type(tensor) is torch.Tensor and not torch.is_tensor(args[-1]):
                    self.unplaced[value.shape] = value
        self.hold(result)
        return result
