"""What is read from a kernel, and the calls that are written for it. These run the adapter's modules directly."""

import sys
import tempfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

sys.path.append(str(Path(__file__).parents[2] / "scripts" / "adapters"))

from convfuzz_kernel import sample_case
from convfuzz_plan import make_plan
from convfuzz_probe import Prober
from convfuzz_worker import BadAdapter


@pytest.fixture(autouse=True)
def without_forks(monkeypatch):
    """No kernel here crashes, and each fork would load PyTorch's lazy modules again."""
    monkeypatch.setattr("convfuzz_probe.can_fork", lambda: False)
    torch.set_num_threads(1)


def plan_of(kernel, title="kernel", **options):
    with tempfile.TemporaryDirectory() as directory:
        return make_plan(kernel, title, "kernel", options, Prober(Path(directory, "answers.json")))


def calls(kernel, title="conv2d", **changes):
    """The first line of the call in each style."""
    plan = plan_of(kernel, title, passes="fwd", dtypes="f32")
    case = sample_case(plan.kernel.op, 2, 1, 3) | changes
    return [plan.kernel.forward(case | {"data": {"seed": seed}})[0].partition(" = ")[2] for seed in range(3)]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("transposed", [False, True])
def test_rank_and_operation_are_found_without_a_name(rank, transposed):
    function = getattr(F, f"conv_transpose{rank}d" if transposed else f"conv{rank}d")
    module = getattr(torch.nn, f"ConvTranspose{rank}d" if transposed else f"Conv{rank}d")
    for kernel in (function, module, lambda x, w, **named: function(x, w, **named)):
        supports = plan_of(kernel).supports()
        assert supports["ranks"] == [rank]
        assert ("transposed" in supports["features"]) == transposed
        assert {"bias", "stride", "padding", "dilation", "groups", "layouts"} <= set(supports["features"])


def test_sizes_are_left_out_or_given_as_a_tuple_or_a_number():
    def conv(x, w, b=None, stride=1, pad=1, BLOCK=32):
        return F.conv2d(x, w, b, stride, pad)

    assert calls(conv) == [
        "kernel(x, w, pad=0)",
        "kernel(x, w, b=None, stride=(1, 1), pad=(0, 0))",
        "kernel(x, w, b=None, stride=1, pad=0)",
    ]
    assert calls(conv, stride=[1, 2], pad_lower=[1, 1])[0] == "kernel(x, w, stride=(1, 2))"
    assert "dilation, groups (not in its signature)" in plan_of(conv).description()


def test_a_signature_can_ask_for_numbers_tuples_or_a_bias():
    def conv(x, w, bias: torch.Tensor, stride: int, padding=(0, 0), **tuning):
        return F.conv2d(x, w, bias, stride, padding)

    assert set(calls(conv, pad_lower=[2, 2])) == {"kernel(x, w, bias=w.new_zeros(2), stride=1, padding=(2, 2))"}
    supports = plan_of(conv).supports()
    assert ["stride[any] != stride[0]"] in supports["excludes"]
    assert "groups" not in supports["features"] and "auto_pad" not in supports["features"]
    assert "auto_pad" in plan_of(torch.nn.Conv2d).supports()["features"]


class OnlyInputGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, block=8, stride=1):
        ctx.save_for_backward(x, w)
        return F.conv2d(x, w, stride=stride)

    @staticmethod
    def backward(ctx, dy):
        x, w = ctx.saved_tensors
        return torch.nn.grad.conv2d_input(x.shape, w, dy), None, None, None


class BrokenBackward(OnlyInputGradient):
    @staticmethod
    def backward(ctx, dy):
        raise IndexError


def test_only_the_gradients_and_types_that_a_kernel_has_are_tested():
    assert plan_of(OnlyInputGradient.apply).passes == ["fwd", "bwd_data"]
    assert calls(OnlyInputGradient.apply)[0] == "kernel(x, w, 8, 1)"
    assert "bwd_weights" in plan_of(BrokenBackward.apply).passes
    through_numpy = plan_of(lambda x, w: F.conv2d(torch.tensor(x.numpy()).float(), torch.tensor(w.numpy()).float()))
    assert (through_numpy.passes, through_numpy.dtypes) == (["fwd"], ["f32"])
    assert plan_of(lambda x, w: F.conv1d(x.half(), w.half())).dtypes == ["f16"]


@torch.library.custom_op("plan::conv", mutates_args=())
def operator(x: torch.Tensor, w: torch.Tensor, stride: list[int], groups: int = 1) -> torch.Tensor:
    return F.conv2d(x, w, stride=stride, groups=groups)


def test_an_operator_is_read_from_its_schema():
    for kernel in (operator, torch.ops.plan.conv):
        assert calls(kernel)[0] == "kernel(x, w, stride=(1, 1))"
        assert plan_of(kernel).passes == ["fwd"]


class WithNorm(torch.nn.Sequential):
    def __init__(self, in_channels, out_channels, kernel_size):
        super().__init__(torch.nn.Conv2d(in_channels, out_channels, kernel_size), torch.nn.BatchNorm2d(out_channels))


@pytest.mark.parametrize(
    ("kernel", "said"),
    [
        (torch.nn.Conv2d(1, 1, 1), "give its class, Conv2d"),
        (OnlyInputGradient, "give its apply"),
        (3, "must be a function"),
        (lambda x: x, "the input and the weight"),
        (lambda x, w, workspace: x, "it needs workspace"),
        (torch.nn.ReLU, "takes no in_channels"),
        (WithNorm, "at most one bias"),
    ],
)
def test_what_is_no_kernel_gets_the_reason(kernel, said):
    with pytest.raises(BadAdapter, match=said):
        plan_of(kernel)


def test_padding_mode_is_tested_in_the_modes_that_the_kernel_takes():
    def conv2d(x, w, padding=0, padding_mode="zeros"):
        assert padding_mode in ("zeros", "reflect")
        return F.conv2d(x, w, None, 1, padding)

    plan = plan_of(conv2d, "conv2d")
    assert "neighbours" in plan.supports()["features"] and ["pad_edge"] in plan.supports()["excludes"]
    assert "padding_mode replicate, circular" in plan.description()
    reflected = calls(conv2d, pre_ops=["pad_reflect"], pre_pad_lower=[2, 2])[0]
    assert reflected == "kernel(x, w, padding=2, padding_mode='reflect')"
    assert "neighbours" not in plan_of(F.conv2d, "conv2d").supports()["features"]
