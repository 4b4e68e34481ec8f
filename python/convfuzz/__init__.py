"""Fuzzes a convolution kernel that is written in PyTorch's convention.

import convfuzz
from my_kernels import conv2d

def test_conv2d():
    convfuzz.check(conv2d)
"""

from typing import TYPE_CHECKING

from ._collect import collect
from ._errors import CannotTest, KernelFailure, NotTestedWarning

if TYPE_CHECKING:
    from ._check import Result, check

__all__ = ["CannotTest", "KernelFailure", "NotTestedWarning", "Result", "check", "collect"]


def __getattr__(name: str) -> object:
    """Every worker imports this package. It has no use for `check`, and may lack what that imports."""
    if name not in ("Result", "check"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _check

    return getattr(_check, name)
