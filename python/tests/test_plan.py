"""What is read from a kernel, and the calls that are written for it. These run the adapter's modules directly."""

import functools
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Union

import pytest
import torch
import torch.nn.functional as F
from convfuzz.kernel.call import sample_case
from convfuzz.kernel.planning import make_plan
from convfuzz.kernel.probe import Prober
from convfuzz.pytorch.program import load_autograd
from convfuzz.worker.loading import BadAdapter


@pytest.fixture(autouse=True)
def with_forks(monkeypatch):
    """A new interpreter could not import these kernels, and pytest's own threads do a fork no harm."""
    monkeypatch.setattr("convfuzz.kernel.probe.can_fork", lambda: True)
    torch.set_num_threads(1)
    load_autograd()


def plan_of(kernel, title="kernel", **options):
    with tempfile.TemporaryDirectory() as directory:
        return make_plan(kernel, title, "kernel", options, Prober(lambda: kernel, Path(directory, "answers.json")))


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


class DeclinesWeightGradient(OnlyInputGradient):
    @staticmethod
    def backward(ctx, dy):
        if ctx.needs_input_grad[1]:
            raise NotImplementedError("frozen weights only")
        return OnlyInputGradient.backward(ctx, dy)


def test_a_gradient_is_left_out_only_if_it_is_declined_or_there_is_none():
    assert calls(OnlyInputGradient.apply)[0] == "kernel(x, w, 8, 1)"
    for faulty in (OnlyInputGradient.apply, BrokenBackward.apply, lambda x, w: F.conv2d(x.detach(), w)):
        assert plan_of(faulty).passes == ["fwd", "bwd_data", "bwd_weights", "training"]
    no_bias_gradient = plan_of(lambda x, w, b=None: F.conv2d(x, w, None if b is None else b.detach()))
    assert no_bias_gradient.gaps == []

    declining = plan_of(DeclinesWeightGradient.apply)
    assert declining.passes == ["fwd", "bwd_data"]
    assert "bwd_weights, training (NotImplementedError: frozen weights only)" in declining.omissions()
    assert plan_of(lambda x, w: F.conv2d(x, w).detach()).passes == ["fwd"]
    assert plan_of(lambda x, w: F.conv2d(torch.from_numpy(x.numpy()), torch.from_numpy(w.numpy()))).passes == ["fwd"]


def in_f16(fault):
    return plan_of(lambda x, w: fault() if x.dtype == torch.float16 else F.conv2d(x, w), "conv2d", passes="fwd")


def raising(error):
    def fault():
        raise error

    return fault


@pytest.mark.parametrize(
    "error", [NotImplementedError(), TypeError("unsupported dtype"), RuntimeError("x must be float32")], ids=repr
)
def test_a_clear_decline_leaves_a_type_out(error):
    plan = in_f16(raising(error))
    assert plan.dtypes == ["f32", "bf16"] and not plan.suspects
    assert plan.omissions()[0].startswith(f"f16 ({type(error).__name__}")


@pytest.mark.parametrize(
    "fault",
    [
        raising(IndexError("no float16 at index 3")),
        raising(RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling cublasHgemm(float16)")),
        raising(RuntimeError("shape '[3]' is invalid")),
        raising(AssertionError()),
        lambda: len(1.5),
        lambda: torch.ones(1, 32, 2, 2) * 144,
        lambda: __import__("os")._exit(1),
    ],
)
def test_any_other_trouble_keeps_the_type_in(fault):
    plan = in_f16(fault)
    assert plan.dtypes == ["f32", "f16", "bf16"]
    assert {case["dtype"] for case in plan.suspects} == {"f16"}


def test_a_fault_that_a_device_reports_late_is_seen_and_spoils_no_other_answer(monkeypatch):
    faults = []

    def synchronize():
        if faults:
            raise RuntimeError("an illegal memory access was encountered")

    def conv2d(x, w):
        if faults:
            raise NotImplementedError("the device is lost")
        faults.extend([x] if x.dtype == torch.float16 else [])
        return F.conv2d(x, w)

    monkeypatch.setattr(torch.cpu, "synchronize", synchronize)
    plan = plan_of(conv2d, "conv2d")
    assert plan.dtypes == ["f32", "f16", "bf16"] and len(plan.passes) == 4
    assert {case["dtype"] for case in plan.suspects} == {"f16"}


@pytest.mark.parametrize(
    ("error", "device"),
    [(RuntimeError("CUDA error: no kernel image for the device"), "cuda"), (ValueError("CPU tensors only"), "cpu")],
)
def test_a_gpu_is_left_for_the_cpu_only_if_the_kernel_declines_it(monkeypatch, error, device):
    on_gpu = []

    def ones(shape, dtype, device):
        on_gpu[:] = [device == "cuda"]
        return torch.full(shape, 1, dtype=dtype)

    monkeypatch.setattr(Prober, "has_cuda", lambda _: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch, "ones", ones)
    plan = plan_of(lambda x, w: raising(error)() if on_gpu[0] else F.conv2d(x, w), "conv2d")
    assert plan.device == device
    assert ("cuda (ValueError: CPU tensors only)" in plan.omissions()) == (device == "cpu")


class Volume(torch.nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size: tuple, stride: Union[int, Iterable[int]] = 1):  # noqa: FA100
        super().__init__()
        self.layer = torch.nn.Conv3d(in_channels, out_channels, kernel_size, stride)

    def forward(self, x):
        return self.layer(x)


def test_a_tuple_does_not_give_the_rank_and_an_iterable_is_no_number():
    for kernel in (Volume, functools.partial(Volume, stride=2)):
        supports = plan_of(kernel).supports()
        assert supports["ranks"] == [3] and supports["excludes"] == []


def test_a_default_padding_mode_is_not_taken_for_zeros():
    reflecting = plan_of(functools.partial(torch.nn.Conv2d, padding_mode="reflect"))
    assert "padding_mode='zeros'" in reflecting.kernel.construction(sample_case("conv", 2, 1, 3))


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
    assert "padding_mode='replicate'" in plan.description() and "'reflect' (" not in plan.description()
    reflected = calls(conv2d, pre_ops=["pad_reflect"], pre_pad_lower=[2, 2])[0]
    assert reflected == "kernel(x, w, padding=2, padding_mode='reflect')"
    assert "neighbours" not in plan_of(F.conv2d, "conv2d").supports()["features"]
