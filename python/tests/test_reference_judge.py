"""The worker's judgement of a module against its reference, in this process."""

import functools
import math

import numpy as np
import pytest
import torch
from convfuzz.reference import plan as planning
from convfuzz.reference.checker import Checker
from convfuzz.reference.layer import Layer
from convfuzz.reference.problem import BadProblem, Problem
from convfuzz.reference.truth import Truth
from torch import nn
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def few_layers(monkeypatch):
    monkeypatch.setattr(planning, "NEARBY_LAYERS", 12)
    torch.set_num_threads(1)


def plan_for(submission, reference, init_inputs=(4, 6), inputs=((2, 4, 12, 12),), **options):
    problem = Problem(reference, init_inputs, [torch.rand(shape) for shape in inputs], submission)
    return planning.Plan(problem, {"device": "cpu", **options})


def answers(submission, reference, **arguments):
    """On each layer, with data of each size and sign. Odd seeds bring the variations."""
    checker = Checker(plan_for(submission, reference, **arguments), "ModelNew")
    rng = np.random.default_rng(0)
    for index, case in enumerate(checker.plan.layers() * 2):
        layer = Layer.of_case(case)
        channels = [case["groups"] * case["out_channels_per_group"], case["in_channels_per_group"]]
        shapes = {"x": layer.x_shape(), "w": [*channels, *case["kernel"]], "bias": channels[:1]}
        tensors = {
            name: np.float32(rng.uniform(0.25, 1, shape) * rng.choice([-1, 1], shape)) for name, shape in shapes.items()
        }
        tensors["x"] = [tensors["x"], abs(tensors["x"]), tensors["x"] * 1024, tensors["x"] / 1024, tensors["x"]][
            index % 5
        ]
        tensors = {
            name: torch.tensor(it).to(planning.DTYPES[case["dtype"]]).float().numpy() for name, it in tensors.items()
        }
        yield checker.run({**case, "data": {"seed": index + 3}}, tensors)


def first_fault(submission, reference, **arguments):
    judged = 0
    for answer in answers(submission, reference, **arguments):
        assert "compared" in answer, answer
        if "fault" in answer["compared"]:
            return "{fault}: {message} in {call}".format(**answer["compared"])
        judged += not answer["compared"]["weak"]
    assert judged >= 15
    return None


class Block(nn.Module):
    def __init__(self, ins, outs, slope=0.2):
        super().__init__()
        self.conv, self.norm, self.slope = nn.Conv2d(ins, outs, 3, padding=1), nn.BatchNorm2d(outs), slope

    def forward(self, x):
        return F.leaky_relu(self.norm(self.conv(x)), self.slope)


class Rectified(nn.Module):
    def __init__(self, ins, outs):
        super().__init__()
        self.conv = nn.Conv2d(ins, outs, 3, padding=1)

    def forward(self, x):
        return self.conv(x).relu()


def changed(base, forward):
    """`forward(self, run, x)`, where `run` is the right one."""
    return type(
        "ModelNew", (base,), {"forward": lambda self, x: forward(self, functools.partial(base.forward, self), x)}
    )


def by_fft(self, _, x):
    size = [length + 2 for length in x.shape[2:]]
    spectra = torch.fft.rfft2(x, size)[:, None] * torch.fft.rfft2(self.conv.weight.flip(2, 3), size)
    return (torch.fft.irfft2(spectra.sum(2), size)[..., 1:-1, 1:-1] + self.conv.bias[:, None, None]).relu()


def by_winograd(self, _, x):
    """F(4×4, 3×3), from the points 0, ±1, ±2 and infinity."""

    def powers(count):
        rows = [[point**power for power in range(count)] for point in (0.0, 1.0, -1.0, 2.0, -2.0)]
        return torch.tensor([*rows, [0.0] * (count - 1) + [1.0]], dtype=torch.float64)

    a, g, b = powers(4).T.float(), powers(3).float(), powers(6).inverse().T.float()
    height, width = x.shape[2:]
    tiles = F.pad(x, [1, 1 + -width % 4, 1, 1 + -height % 4]).unfold(2, 6, 4).unfold(3, 6, 4)
    products = torch.einsum("nchwij,ocij->nohwij", b @ tiles @ b.T, g @ self.conv.weight @ g.T)
    y = (a @ products @ a.T).transpose(3, 4).flatten(4).flatten(2, 3)
    return (y[..., :height, :width] + self.conv.bias[:, None, None]).relu()


def term_by_term(self, _, x):
    terms = F.unfold(x, 3, padding=1)[:, None] * self.conv.weight.flatten(1)[..., None]
    y = torch.from_numpy(terms.numpy().cumsum(2)[:, :, -1]) + self.conv.bias[:, None]
    return y.reshape(len(x), -1, *x.shape[2:]).relu()


class OwnInitialisation(nn.Module):
    def __init__(self, ins, outs):
        super().__init__()
        self.shift, self.filters = nn.Parameter(torch.randn(outs, 1, 1)), nn.Parameter(torch.randn(outs, ins, 3, 3))

    def forward(self, x):
        return (F.conv2d(x, self.filters, padding=1) + self.shift).relu()


class FlippedInPlace(Rectified):
    def __init__(self, ins, outs):
        super().__init__(ins, outs)
        self.conv.weight.data = self.conv.weight.data.flip(3)

    def forward(self, x):
        return super().forward(x.flip(3)).flip(3)


@pytest.mark.parametrize(
    "submission",
    [
        *(changed(Rectified, forward) for forward in (by_fft, by_winograd, term_by_term)),
        OwnInitialisation,
        FlippedInPlace,
    ],
    ids=["fft", "winograd", "in_order", "own_initialisation", "packed_under_the_same_name"],
)
def test_a_correct_module_passes(submission):
    assert first_fault(submission, Rectified) is None


def test_a_norm_that_is_folded_in_the_constructor_passes_and_its_statistics_are_drawn_again():
    def frozen(ins, outs):
        return Block(ins, outs).eval()

    def folded(ins, outs, uses_mean=True):
        conv, norm = nn.Conv2d(ins, outs, 3, padding=1), nn.BatchNorm2d(outs)
        gain = norm.weight.data / (norm.running_var + norm.eps).sqrt()
        conv.weight.data *= gain[:, None, None, None]
        conv.bias.data = (conv.bias.data - norm.running_mean * uses_mean) * gain + norm.bias.data
        return nn.Sequential(conv, nn.LeakyReLU(0.2))

    assert first_fault(folded, frozen) is None
    assert first_fault(functools.partial(folded, uses_mean=False), frozen).startswith("wrong_values")


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_narrow_type_may_round_less_than_the_reference_but_not_lose_a_tap(dtype):
    def in_f32(self, _, x, taps=slice(None)):
        weight = torch.zeros_like(self.conv.weight).float()
        weight[..., taps] = self.conv.weight[..., taps].float()
        return F.conv2d(x.float(), weight, self.conv.bias.float(), padding=1).relu().to(x.dtype)

    assert first_fault(changed(Rectified, in_f32), Rectified, dtypes=dtype) is None
    assert first_fault(changed(Rectified, functools.partial(in_f32, taps=slice(2))), Rectified, dtypes=dtype)


def cached(self, run, x):
    return self.__dict__.setdefault("cache", {}).setdefault(x.data_ptr(), run(x)).clone()


def drifting(self, run, x):
    self.calls = getattr(self, "calls", 0) + 1
    return run(x) + (self.calls > 10) / 100


def overwriting(self, run, x):
    y = run(x)
    return self.__dict__.setdefault("result", y).copy_(y)


FAULTS = {
    "later_call: call 2 ": cached,
    "later_call: call 11 ": drifting,
    "earlier_result: call 2 changed": overwriting,
    "changed_input: it modified its input": lambda self, run, x: [run(x), x.zero_()][0],
    "rounding": lambda self, run, x: run(x.half().float()),
    "wrong_type": lambda self, run, x: run(x).double(),
    "wrong_shape": lambda self, run, x: run(x)[0],
    "not_finite": lambda self, run, x: run(x) + 0 * x.exp().sum(),
    "error: ZeroDivisionError": lambda self, run, x: run(x) * (1 / (x.shape[3] == 12)),
    "wrong_values": lambda self, run, x: F.leaky_relu(run(x) - self.norm.bias[:, None, None], 1),
    "it passes with slope=0.2": lambda self, run, x: F.leaky_relu(self.norm(self.conv(x)), 0.2),
    "it passes in training mode": lambda self, run, x: [self.train(), run(x)][1],
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_found_and_named(words):
    assert words in first_fault(changed(Block, FAULTS[words]), Block)


def test_shapes_and_counts_that_must_match_the_layer_follow_it():
    class Model(nn.Module):
        def __init__(self, channels, kernel, num_groups, bias_shape):
            super().__init__()
            self.conv = nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)
            self.norm, self.bias = nn.GroupNorm(num_groups, channels), nn.Parameter(torch.randn(bias_shape))

        def forward(self, x, skip):
            return self.norm(self.conv(x)) + self.bias + skip

    plan = plan_for(Model, Model, (8, 3, 4, (8, 1, 1)), [(2, 8, 9, 9)] * 2)
    assert len({layer.x_shape()[1] for layer in plan.nearby}) > 3
    for layer in plan.nearby:
        values, channels = plan.call_for(layer).values, layer.x_shape()[1]
        assert values["channels"] == channels and values["bias_shape"] == (channels, 1, 1)
        assert values["num_groups"] == math.gcd(4, channels) and list(values[1]) == layer.y_shape()


def test_dropout_is_tested_in_eval_mode_and_other_randomness_is_refused():
    dropping = changed(Rectified, lambda self, run, x: F.dropout(run(x), 0.5, self.training))
    assert first_fault(Rectified, dropping) is None
    with pytest.raises(BadProblem, match="random numbers"):
        plan_for(Rectified, changed(Rectified, lambda self, run, x: F.dropout(run(x), 0.5)))


def test_a_case_that_pytorch_itself_fails_is_not_the_submissions_fault():
    wrong_in_f32 = changed(Rectified, lambda self, run, x: run(x) + (x.dtype == torch.float32))
    assert "PyTorch itself fails" in next(answers(wrong_in_f32, wrong_in_f32))["declined"]


def test_the_error_that_a_long_sum_shares_among_a_norms_results_is_allowed_after_their_mean():
    class Pooled(nn.Module):
        def forward(self, x):
            return F.group_norm(x, 1).mean(2)

    x = torch.randn(1, 256, 256, generator=torch.Generator().manual_seed(0)).abs()
    truth = Truth(Pooled(), [x], torch.float32, 2**-23)
    assert truth.judge([truth.want[0] + 1.5e-4]) is None
    assert truth.judge([truth.want[0] + 2e-3]) is not None


def test_a_reference_with_no_convolution_is_refused():
    with pytest.raises(BadProblem, match="no call to one of PyTorch's convolutions"):
        plan_for(nn.Linear, nn.Linear, (12, 3))
