"""The bare check passes a correct kernel, and finds and explains a bug of each kind."""

import importlib
from pathlib import Path

import convfuzz
import pytest

RETURN = "    return y.to(x.dtype)"
BUGS = {
    "channel_tail": (
        "    filters = weight.float()",
        (
            "    if weight.shape[1] > 32:\n"
            "        weight = weight * (torch.arange(weight.shape[1]) < weight.shape[1] // 32 * 32)[:, None, None]\n"
            "    filters = weight.float()"
        ),
        "33 input channels gives wrong values",
    ),
    "swapped_padding": ("(pad_w, pad_w, pad_h, pad_h)", "(pad_h, pad_h, pad_w, pad_w)", "padding=("),
    "ignored_offset": (
        "    padded = torch",
        "    x = x.as_strided(x.shape, x.stride(), 0)\n    padded = torch",
        "x = x.",
    ),
    "number_for_one_axis": ("(size, size) if isinstance", "(size, min(size, 1)) if isinstance", "The shrunk call"),
    "weight_gradient": (
        "    filters = weight.float()",
        (
            "    if weight.requires_grad and groups > 1:\n"
            "        weight = weight.view_as(weight)\n"
            "        weight.register_hook(lambda gradient: gradient.flip(0))\n"
            "    filters = weight.float()"
        ),
        "The weight gradient of conv2d with groups",
    ),
    "segfault": (
        RETURN,
        "    if gap_w > 1 and step_w > 1:\n        __import__('ctypes').string_at(0)\n" + RETURN,
        "conv2d with a stride and dilation crashes",
    ),
}


def imported(name, source):
    Path(f"{name}.py").write_text(source)
    importlib.invalidate_caches()
    return importlib.import_module(name)


def test_a_correct_kernel_passes_in_every_pass_and_type(example, capsys):
    result = convfuzz.check(imported("correct", example("python/my_kernels.py")).conv2d)
    assert result.passed == result.cases > 100
    printed = capsys.readouterr().out
    for decision in ["2-D convolution on cpu", "fwd, bwd_data, bwd_weights", "f32, f16, bf16", "groups, layouts"]:
        assert decision in printed


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name, example):
    right, wrong, said = BUGS[name]
    kernel = imported(name, example("python/my_kernels.py", right, wrong)).conv2d
    with pytest.raises(AssertionError) as raised:
        convfuzz.check(kernel, seed=1, cases=3000)
    assert said in str(raised.value)
    assert "repro.py" in str(raised.value)


def test_the_triton_example_passes_and_a_bug_in_it_is_caught(example):
    correct = imported("triton_correct", example("triton/triton_conv.py")).conv2d
    assert convfuzz.check(correct, seed=1, cases=60, max_macs=20_000).passed == 60
    wrong = imported("triton_wrong", example("triton/triton_conv.py", "(at_w < x_shape[3])", "(at_w <= x_shape[3])"))
    with pytest.raises(convfuzz.KernelFailure, match="conv2d with padding"):
        convfuzz.check(wrong.conv2d, seed=1, cases=100, max_macs=20_000)
