"""From a failing test to a fixed kernel, and kernels that cannot be imported by name."""

import functools
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import convfuzz
import pytest
import torch
import torch.nn.functional as F

# Enough to reach a bias and a stride, with nothing to find out by trying the kernel.
QUICK = {"seed": 1, "cases": 40, "passes": "fwd", "dtypes": torch.float32}
SCALE = 1
LOCK = threading.Lock()


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False, **options)


def test_a_failure_reads_well_is_tried_first_and_goes_once_it_is_fixed(example):
    Path("kernels").mkdir()
    Path("tests").mkdir()
    Path("conftest.py").touch()
    Path("kernels/__init__.py").touch()
    Path("kernels/conv.py").write_text(example("python/my_kernels.py", "y + bias", "y - bias"))
    test = "import convfuzz\nfrom kernels.conv import conv2d\n\ndef test_conv2d():\n    convfuzz.check(conv2d, {})\n"
    Path("tests/test_conv.py").write_text(test.format("seed=1"))
    first = python("-m", "pytest").stdout
    for part in ["conv2d with a bias gives wrong values", "y = conv2d(x, w, bias=bias)", "Trigger: needs a bias"]:
        assert part in first, first
    assert "wanted" in first and "seed=1" in first and "_check.py" not in first

    # These cases have no bias, so only the kept one can fail.
    Path("tests/test_conv.py").write_text(test.format("cases=5, only='bias=false'"))
    second = python("-m", "pytest").stdout
    assert "1 failed" in second and "kept from an earlier run" in second, second
    [script] = Path.cwd().glob(".convfuzz/*/run/findings/*/repro.py")
    assert "café" not in script.with_name("README.md").read_text()
    assert python(script, cwd="/").returncode == 1

    # Other wrong values are shown as they are now, by one worker. Only it and pytest load the kernel.
    counting = "\nopen('loads', 'a').write('x')\n"
    Path("kernels/conv.py").write_text(example("python/my_kernels.py", "y + bias", "y + 100 * bias") + counting)
    third = python("-m", "pytest").stdout
    assert "kept from an earlier run" in third and "The symptom has changed" in third, third
    assert "The symptom has changed" not in second and Path("loads").read_text() == "xx"

    Path("kernels/conv.py").write_text(example("python/my_kernels.py") + "# Fixed.\n")
    assert python(script).returncode == 0
    fixed = python("-m", "pytest", "-s").stdout
    assert "the kept case now passes" in fixed and "1 passed" in fixed, fixed
    assert not list(Path.cwd().glob(".convfuzz/*/failing/*"))


def scaled(x, w, bias=None):
    return SCALE * F.conv1d(x, w, bias)


def test_a_function_in_the_test_file_sees_what_a_fixture_set(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 2)
    with pytest.raises(convfuzz.KernelFailure, match="conv1d gives wrong values"):
        convfuzz.check(scaled, **QUICK)


def test_a_closure_fails_with_its_traceback_and_can_be_accepted():
    complaint = "no bias, please"

    def conv(x, w, bias=None):
        with LOCK:  # This has no pickle.
            if bias is not None:
                raise ValueError(complaint)
            return F.conv2d(x, w)

    with pytest.raises(convfuzz.KernelFailure) as raised:
        convfuzz.check(conv, **QUICK)
    assert "raise ValueError(complaint)" in str(raised.value)
    assert [finding["kind"] for finding in raised.value.findings] == ["error"]

    [run] = Path.cwd().glob(".convfuzz/*/run")
    accepted = python("-m", "convfuzz", "accept", run, "--known", "known.json", "--reason", "for now")
    assert accepted.returncode == 0, accepted.stderr
    result = convfuzz.check(conv, known="known.json", **QUICK)
    assert 0 < result.passed < result.cases


class Upsample(torch.nn.Module):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride=1, bias=False):
        super().__init__()
        self.layer = torch.nn.ConvTranspose2d(in_channels, out_channels, kernel_size, stride, bias=bias)

    def forward(self, x):
        return self.layer(x)


def test_a_module_class_in_the_test_file_passes():
    result = convfuzz.check(Upsample, seed=1, cases=200)
    assert result.passed == 200
    assert "2-D transposed" in result.description and "bwd_weights" in result.description


@torch.library.custom_op("workflow::conv", mutates_args=())
def operator(x: torch.Tensor, w: torch.Tensor, groups: int = 1) -> torch.Tensor:
    return F.conv1d(x, w, groups=groups)


def test_an_operator_that_the_test_file_registers_reaches_the_worker():
    assert convfuzz.check(torch.ops.workflow.conv, **QUICK).passed == 40


def test_the_command_line_takes_a_file_and_a_module(example):
    Path("1-conv.py").write_text(example("python/my_kernels.py"))
    for index, target in enumerate(["1-conv.py:conv2d", "torch.nn:Conv3d"]):
        ran = python("-m", "convfuzz", "run", f"--target={target}", "--seed=1", "--cases=30", "-j1", f"--out={index}")
        assert ran.returncode == 0 and f"testing a {index + 2}-D convolution" in ran.stdout, ran.stdout + ran.stderr
        assert json.loads(Path(f"{index}/summary.json").read_text())["passed"] == 30


RESTARTING = """
import os, time, torch
print(file=open("loads", "a"), flush=True)

def conv1d(x, w, bias=None):
    print(os.getpid(), os.getppid(), file=open("processes", "a"), flush=True)
    if bias is not None:
        {fault}
    return torch.nn.functional.conv1d(x, w)
"""


def is_alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(("fault", "said"), [("os._exit(7)", "exited with status 7"), ("time.sleep(600)", "timeout")])
def test_restarts_do_not_load_the_kernel_again_and_leave_no_process(fault, said):
    Path("mine.py").write_text(RESTARTING.format(fault=fault))
    Path("case.json").write_text(json.dumps([{"field": [size], "kernel": 1, "bias": True} for size in (1, 2, 3)]))
    ran = python("-m", "convfuzz", "replay", "case.json", "--target=mine.py:conv1d", "--timeout=1")
    assert ran.returncode == 1 and ran.stdout.count(said) == 3, ran.stdout + ran.stderr
    assert len(Path("loads").read_text()) == 1
    deadline = time.monotonic() + 60
    while any(map(is_alive, Path("processes").read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def declines(x, w):
    raise NotImplementedError("not yet")


@pytest.mark.parametrize(
    ("kernel", "arguments", "said"),
    [
        (declines, {"cases": 20}, "not yet"),
        (F.conv2d, {"cases": 0}, "--cases"),
        (functools.partial(F.conv2d), {"dtypes": ["f8"]}, "choose from f64, f32"),
        (lambda x, w, lock=threading.Lock(): x, {}, "cannot send"),  # noqa: B008
    ],
)
def test_a_check_that_tests_nothing_does_not_pass(kernel, arguments, said):
    with pytest.raises(convfuzz.CannotTest, match=said):
        convfuzz.check(kernel, **arguments)
