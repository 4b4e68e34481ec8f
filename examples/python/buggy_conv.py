"""A 1-D convolution with a bug, for docs/kernel.md."""

import torch


def conv1d(x: torch.Tensor, weight: torch.Tensor, stride: int = 1, dilation: int = 1) -> torch.Tensor:
    taps = weight.shape[2]
    outputs = (x.shape[2] - (taps - 1) * dilation - 1) // stride + 1
    positions = torch.arange(outputs)[:, None] * stride + torch.arange(taps) * min(dilation, 2)
    return torch.einsum("ncpt,oct->nop", x.float()[:, :, positions], weight.float()).to(x.dtype)
