"""A 2-D convolution in PyTorch's convention, as a product of windows and filters."""

from __future__ import annotations

import torch


def pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def conv2d(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] = 0,
    dilation: int | tuple[int, int] = 1,
    groups: int = 1,
) -> torch.Tensor:
    (step_h, step_w), (pad_h, pad_w), (gap_h, gap_w) = pair(stride), pair(padding), pair(dilation)
    padded = torch.nn.functional.pad(x.float(), (pad_w, pad_w, pad_h, pad_h))
    span_h, span_w = gap_h * (weight.shape[2] - 1) + 1, gap_w * (weight.shape[3] - 1) + 1
    windows = padded.unfold(2, span_h, step_h).unfold(3, span_w, step_w)[..., ::gap_h, ::gap_w]
    filters = weight.float().unflatten(0, (groups, -1))
    y = torch.einsum("ngchwij,gocij->ngohw", windows.unflatten(1, (groups, -1)), filters).flatten(1, 2)
    if bias is not None:
        y = y + bias[:, None, None]
    return y.to(x.dtype)
