"""A problem in KernelBench's form."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, scale: float, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride)
        self.norm = nn.InstanceNorm2d(out_channels, affine=True)
        self.scale = scale

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.softmax(self.norm(self.conv(x)) * self.scale, dim=1)


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(4, 8, 32, 32)]


def get_init_inputs() -> list[object]:
    return [8, 16, 3, 2.0]
