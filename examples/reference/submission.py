"""Matches problem.py. It packs its weights, takes the variance in one pass, and folds the scale into the norm."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, scale: float, stride: int = 1) -> None:
        super().__init__()
        conv = nn.Conv2d(in_channels, out_channels, kernel_size)
        norm = nn.InstanceNorm2d(out_channels, affine=True)
        self.kernel_size, self.stride = kernel_size, stride
        # The convolution's bias is left out, since the norm takes it away again.
        self.register_buffer("packed", conv.weight.detach().flatten(1).T.contiguous())
        self.register_buffer("gain", norm.weight.detach() * scale)
        self.register_buffer("offset", norm.bias.detach() * scale)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        windows = x.unfold(2, self.kernel_size, self.stride).unfold(3, self.kernel_size, self.stride)
        y = windows.permute(0, 2, 3, 1, 4, 5).flatten(3) @ self.packed
        mean = y.mean((1, 2), keepdim=True)
        variance = (y * y).mean((1, 2), keepdim=True) - mean * mean
        y = (y - mean) * (variance + 1e-5).rsqrt() * self.gain + self.offset
        powers = (y - y.amax(3, keepdim=True)).exp()
        return (powers / powers.sum(3, keepdim=True)).permute(0, 3, 1, 2)
