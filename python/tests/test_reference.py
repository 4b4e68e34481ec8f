"""`check` and `run` against a reference, end to end."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import convfuzz
import pytest
import torch
from convfuzz._command import find_program
from torch import nn


def imported(name, source):
    Path(f"{name}.py").write_text(source)
    importlib.invalidate_caches()
    sys.modules.pop(name, None)
    return importlib.import_module(name)


def run(*flags):
    command = [find_program(), "run", f"--python={sys.executable}", "--seed=7", "--jobs=1", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_example_passes_at_its_given_shape_and_nearby(example):
    problem = imported("problem", example("reference/problem.py"))
    submission = imported("submission", example("reference/submission.py"))
    result = convfuzz.check(submission.ModelNew, reference=problem, seed=1)
    assert result.passed == result.cases == 86
    assert result.given_shape_untested is None


def test_a_failure_is_shrunk_and_explained_and_its_script_follows_a_fix(example):
    right = example("reference/submission.py")
    problem = imported("problem", example("reference/problem.py"))
    wrong = right.replace("        windows =", "        x = x.roll(self.stride - 1, 3)\n        windows =")
    submission = imported("submission", wrong)
    arguments = {"reference": problem.Model, "init_inputs": [8, 16, 3, 2.0], "inputs": [torch.rand(4, 8, 32, 32)]}
    with pytest.raises(convfuzz.KernelFailure) as failure:
        convfuzz.check(submission.ModelNew, **arguments, seed=1)
    message = str(failure.value)
    assert "ModelNew(in_channels=1, out_channels=2, kernel_size=1, scale=2.0, stride=2) on [1, 1, " in message
    assert "Advice:  the given call has no stride; handle it, or leave it out with excludes=stride" in message
    assert "; at [0, " in message and "stride" in failure.value.findings[0]["trigger"]

    [script] = Path(".convfuzz").glob("*/run/findings/*/repro.py")
    assert "convfuzz import" not in script.read_text()
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    Path("submission.py").write_text(right)
    assert subprocess.run([sys.executable, script], env=environment, check=False).returncode == 0


def test_f16_at_only_the_given_shape_fails_under_the_exact_oracle():
    class HalfWhenTimed(nn.Conv1d):
        def forward(self, x):
            return super().forward(x.half().float() if x.shape == (3, 2, 37) else x)

    with pytest.raises(convfuzz.KernelFailure, match=r"(?s)on \[3, 2, 37\].*bits of precision"):
        convfuzz.check(
            HalfWhenTimed, reference=nn.Conv1d, init_inputs=[2, 4, 3], inputs=torch.rand(3, 2, 37), shapes="given"
        )


def test_a_given_shape_that_is_too_large_is_not_called_tested(example):
    Path("large.py").write_text(example("reference/problem.py", "(4, 8, 32, 32)", "(4096, 8, 4096, 4096)"))
    ended = run("--target=large.py:Model", "--reference=large.py", "--cases=5", "--out=out")
    assert ended.returncode == 0 and "the given shape: it is too large for the machine" in ended.stdout + ended.stderr
    assert "too large" in json.loads(Path("out/summary.json").read_text())["not_tested"]["given_shape"]

    ended = run("--target=large.py:Model", "--reference=large.py", "--target-opt=shapes=given")
    assert ended.returncode == 2 and "the given shape was not tested" in ended.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [("def get_inputs", "def inputs", "has no get_inputs"), ("import torch", "import torch torch", "does not load")],
)
def test_a_broken_reference_is_an_error_and_no_finding(example, right, wrong, cause):
    Path("submission.py").write_text(example("reference/submission.py"))
    Path("problem.py").write_text(example("reference/problem.py", right, wrong))
    ended = run("--target=submission.py:ModelNew", "--reference=problem.py")
    assert ended.returncode == 3 and cause in ended.stderr
