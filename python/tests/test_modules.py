"""Modules that are not quite nn.Conv2d, and kernels that keep state between calls."""

from pathlib import Path

import convfuzz
import pytest
import torch
import torch.nn.functional as F
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::convfuzz.NotTestedWarning")
QUICK = {"seed": 1, "cases": 200, "dtypes": "f32", "max_macs": 3000}


class Packed(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, stride=1):
        super().__init__()
        self.layer, self.stride = nn.Conv1d(in_channels, out_channels, kernel_size), stride
        self.register_buffer("packed", self.layer.weight.detach().flip(2).transpose(0, 1).contiguous())

    def forward(self, x):
        return F.conv1d(x, self.packed.transpose(0, 1).flip(2), self.layer.bias, self.stride)


class OnlyPacked(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size: int):
        super().__init__()
        weight = torch.randn(out_channels, in_channels, kernel_size) * 0.1
        self.packed = nn.Parameter(weight.permute(2, 1, 0).contiguous())

    def forward(self, x):
        return F.conv1d(x, self.packed.permute(2, 1, 0))


class Depthwise(nn.Conv2d):
    def __init__(self, channels, kernel_size, stride=1, bias=False):
        super().__init__(channels, channels, kernel_size, stride, groups=channels, bias=bias)


class Pointwise(nn.Conv2d):
    def __init__(self, in_channels, out_channels, **others):
        super().__init__(in_channels, out_channels, 1, **others)


class Same(nn.Conv2d):
    def forward(self, x):
        for axis in (1, 0):
            span = (self.kernel_size[axis] - 1) * self.dilation[axis] + 1
            total = max(span - 1 - (x.shape[2 + axis] - 1) % self.stride[axis], 0)
            x = F.pad(x, [0, 0] * (1 - axis) + [total // 2, total - total // 2])
        return super().forward(x)


class Causal(nn.Conv1d):
    def forward(self, x):
        return super().forward(F.pad(x, [(self.kernel_size[0] - 1) * self.dilation[0], 0]))


@pytest.mark.parametrize(
    ("kernel", "arguments", "said"),
    [
        (Packed, {}, "bwd_weights, training (forward reads a copy that the constructor made)"),
        (OnlyPacked, {}, "passes:   fwd, bwd_data\n"),
        (Depthwise, {}, "several input channels in a group"),
        (Pointwise, {}, "kernels over 1"),
        (Same, {"always_pads": "same"}, "groups, auto_pad"),
        (Causal, {"always_pads": "causal"}, "groups, auto_pad, causal"),
    ],
)
def test_a_correct_module_passes(kernel, arguments, said):
    result = convfuzz.check(kernel, **QUICK, **arguments)
    assert result.passed == 200 and said in result.description


class PackedWrongly(Packed):
    def forward(self, x):
        return F.conv1d(x, self.packed.transpose(0, 1), self.layer.bias, self.stride)


class ForgetsDilation(nn.Conv1d):
    def forward(self, x):
        reach = (self.kernel_size[0] - 1) * self.dilation[0]
        return super().forward(F.pad(x, [self.kernel_size[0] - 1, reach - self.kernel_size[0] + 1]))


class CachesByAddress(nn.Conv1d):
    def forward(self, x):
        return super().forward(vars(self).setdefault("copies", {}).setdefault(x.data_ptr(), x.clone()))


class Drifts(nn.Conv1d):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) + (self.calls > 10)


class ReusesItsResult(nn.Conv1d):
    def forward(self, x):
        y = super().forward(x)
        return vars(self).setdefault("results", {}).setdefault(y.shape, y).copy_(y)


class KeepsItsFirstSize(nn.Conv1d):
    def forward(self, x):
        return super().forward(x)[: vars(self).setdefault("batch", len(x))]


def clears_its_input(x, w):
    y = F.conv1d(x, w)
    x.zero_()
    return y


def caches_its_weights(x, w):
    return F.conv1d(x, vars(w).setdefault("packed", w.clone()))


@pytest.mark.parametrize(
    ("kernel", "arguments", "said"),
    [
        (PackedWrongly, {}, "gives wrong values"),
        (ForgetsDilation, {"always_pads": "causal"}, "dilation"),
        (CachesByAddress, {}, "after x was refilled in place"),
        (Drifts, {}, "in a later call on the same operands"),
        (ReusesItsResult, {}, "once a later call had changed it"),
        (KeepsItsFirstSize, {}, "first_run = "),
        (clears_its_input, {}, "It modified its input x"),
        (caches_its_weights, {}, "after w was refilled in place"),
    ],
)
def test_a_fault_is_found_named_and_reproduced(kernel, arguments, said):
    with pytest.raises(convfuzz.KernelFailure) as raised:
        convfuzz.check(kernel, **QUICK, **arguments, passes="fwd")
    assert said in str(raised.value)
    # convfuzz keeps only a script that failed when it was tried.
    assert len(list(Path(".convfuzz").glob("*/run/findings/*/repro.py"))) == 1
