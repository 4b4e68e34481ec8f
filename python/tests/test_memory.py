"""What a test has tested may not shrink in silence."""

import importlib
import subprocess
import sys
from pathlib import Path

import convfuzz
import pytest
from convfuzz._handover import identity_of
from convfuzz._tested import has_fallen

START = "    (step_h, step_w), "


def imported(source, name="kernels"):
    Path(f"{name}.py").write_text(source)
    importlib.invalidate_caches()
    sys.modules.pop(name, None)
    return importlib.import_module(name)


@pytest.mark.filterwarnings("error::convfuzz.NotTestedWarning")
def test_a_lost_type_or_gradient_fails_until_the_arguments_say_so(example):
    right = example("python/my_kernels.py")
    convfuzz.check(imported(right).conv2d, seed=1, cases=20)
    narrow = right.replace(START, f"    assert x.dtype == torch.float32\n{START}").replace("y.to(", "y.detach().to(")
    kernel = imported(narrow).conv2d
    with pytest.raises(
        convfuzz.KernelFailure, match=r"f16, bf16 \(AssertionError: x.dtype == torch.float32\).*dtypes="
    ):
        convfuzz.check(kernel, seed=1, cases=20)
    with pytest.raises(convfuzz.KernelFailure, match="bwd_data, bwd_weights, training") as raised:
        convfuzz.check(kernel, seed=1, cases=20, dtypes="f32")
    assert "f16" not in str(raised.value)
    assert convfuzz.check(kernel, seed=1, cases=20, dtypes="f32", passes="fwd").passed == 20


def test_cases_that_are_newly_declined_fail_and_with_no_memory_warn(example):
    right = example("python/my_kernels.py")
    quick = {"seed": 1, "cases": 150, "passes": "fwd", "max_macs": 2000}
    convfuzz.check(imported(right).conv2d, **quick)
    kernel = imported(
        right.replace(START, f"    if groups > 1:\n        raise NotImplementedError('no groups')\n{START}")
    ).conv2d
    with pytest.raises(convfuzz.KernelFailure, match="cases with groups: it ran 0 of"):
        convfuzz.check(kernel, **quick)
    with pytest.warns(convfuzz.NotTestedWarning, match=r"\d+ of 150 cases \(no groups\)"):
        convfuzz.check(kernel, **quick, directory="elsewhere")


def test_chance_is_not_taken_for_a_fall():
    assert has_fallen((400, 400), (0, 3)) and has_fallen((3000, 3000), (2700, 3000))
    assert not has_fallen((1, 50), (0, 20)) and not has_fallen((520, 1000), (470, 1000))


def test_kernels_of_one_name_have_their_own_identities_which_survive_an_edit():
    source = "import torch\nclass ModelNew(torch.nn.Conv2d):\n    def forward(self, x):\n        return x\n"
    first = identity_of(imported(source, "first").ModelNew)
    assert first != identity_of(imported(source, "second").ModelNew)
    assert first == identity_of(imported("\n" + source.replace("return x", "return -x"), "first").ModelNew)


def test_a_fault_on_a_plain_layer_fails_even_if_no_drawn_case_meets_it(example):
    fault = f"    if x.dtype == torch.float16 and weight.shape == (32, 16, 3, 3):\n        [][0]\n{START}"
    with pytest.raises(convfuzz.KernelFailure, match="IndexError"):
        convfuzz.check(imported(example("python/my_kernels.py", START, fault)).conv2d, seed=1, cases=3, passes="fwd")


def test_a_kernel_that_has_started_a_driver_is_probed_in_a_new_interpreter():
    source = """
import os, torch
torch.cuda.is_initialized = lambda: True
LOADED_IN = os.getpid()

def conv1d(x, w):
    assert os.getpid() == LOADED_IN, "a fork has no dtype to run"
    if x.dtype == torch.bfloat16:
        raise NotImplementedError("not yet")
    return torch.nn.functional.conv1d(x, w)
"""
    Path("driver.py").write_text(source)
    command = [sys.executable, "-m", "convfuzz", "run", "--target=driver.py:conv1d", "--seed=1", "--cases=10", "-j1"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 0 and "types:    f32, f16\n" in ran.stdout, ran.stdout + ran.stderr
