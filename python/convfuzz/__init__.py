"""Fuzzes a convolution kernel that is written in PyTorch's convention.

import convfuzz
from my_kernels import conv2d

def test_conv2d():
    convfuzz.check(conv2d)
"""

from ._check import Result, check
from ._collect import collect
from ._errors import CannotTest, KernelFailure

__all__ = ["CannotTest", "KernelFailure", "Result", "check", "collect"]
