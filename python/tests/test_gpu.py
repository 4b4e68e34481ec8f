"""Kernels on a stand-in for CUDA."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

KERNEL = """
import torch, fake_cuda
{at_import}

def conv1d(x, w, stride=1):
    y = torch.nn.functional.conv1d(x, w, stride=stride)
    fake_cuda.launch(faults=x.dtype == torch.float16)
    return torch.empty_like(y) if y.shape[-1] == 3 else y
"""
FIRST_LINE = "        windows = "


def replay(source, cases, *flags):
    """The verdict on each case, with its message."""
    shutil.copy(Path(__file__).with_name("fake_cuda.py"), ".")
    Path("mine.py").write_text(source)
    Path("cases.json").write_text(json.dumps(cases))
    command = [sys.executable, "-m", "convfuzz", "replay", "cases.json", *flags]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 1, ran.stdout + ran.stderr
    return re.split(r"\n(?=\w+: conv )", ran.stdout)


@pytest.mark.parametrize("at_import", ["", "torch.cuda.is_available()"], ids=["lazy", "started"])
def test_a_sticky_fault_spoils_no_other_type_and_unwritten_memory_is_nan(at_import):
    cases = [{"field": [size], "kernel": 1, "dtype": dtype} for size, dtype in [(2, "f16"), (2, "bf16"), (3, "f32")]]
    fault, after, unwritten = replay(KERNEL.format(at_import=at_import), cases, "--target=mine.py:conv1d")
    assert fault.startswith("error: conv fwd f16") and "illegal memory access" in fault
    assert after.startswith("pass: conv fwd bf16")
    # The stand-in's memory is the heap, whose own poison is a finite f32.
    assert "got NaN" in unwritten


def test_a_submissions_fault_is_not_blamed_on_the_reference_that_runs_next(example):
    Path("problem.py").write_text(example("reference/problem.py"))
    launch = f"        fake_cuda.launch(faults=len(x) == 3)\n{FIRST_LINE}"
    source = "import fake_cuda\n" + example("reference/submission.py", FIRST_LINE, launch)
    layer = {"field": [4, 4], "kernel": 1, "out_channels_per_group": 2, "bias": True, "data": {"pattern": "reals"}}
    cases = [{**layer, "batch": batch} for batch in (3, 2)]
    fault, after = replay(source, cases, "--target=mine.py:ModelNew", "--reference=problem.py")
    assert fault.startswith("error: ") and "illegal memory access" in fault
    assert after.startswith("pass: ")
