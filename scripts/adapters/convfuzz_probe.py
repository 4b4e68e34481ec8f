"""Learns what a signature cannot say, by calling the kernel on plain layers."""

from __future__ import annotations

import enum
import json
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from convfuzz_kernel import Kernel, sample_case
from convfuzz_program import Case, execute, operand_shape
from convfuzz_template import can_fork
from convfuzz_torch import DTYPES

# Channels in, and the kernel's size. A kernel may document limits that rule out some of these.
LAYERS = [(16, 3), (16, 1), (1, 2)]
# Time for a first call to compile, and still less than the harness waits for a greeting.
PATIENCE_SECONDS = 60


class Answer(enum.IntEnum):
    # As exit statuses, which a kernel that calls exit() is unlikely to give.
    WORKS = 70
    REFUSES = 71
    # It dies, or fails in a way that only a bug explains. The campaign will report that.
    BREAKS = 72


class Prober:
    """`memory` is a file for the answers, so that a restarted worker is quick and decides the same."""

    def __init__(self, memory: Path) -> None:
        self.memory = memory
        self.answers: dict[str, int] = json.loads(memory.read_text()) if memory.is_file() else {}
        self.device = "cpu"
        self.has_hung = False

    def remembered(self, key: str, question: Callable[[], Answer]) -> Answer:
        if key not in self.answers:
            self.answers[key] = self.isolated(question)
            self.memory.write_text(json.dumps(self.answers))
        return Answer(self.answers[key])

    def isolated(self, question: Callable[[], Answer]) -> Answer:
        """Asks in a fork if it can, so that a crash is an answer."""
        if self.has_hung:
            return Answer.BREAKS
        if not can_fork():
            return question()
        if (child := os.fork()) == 0:
            answer = Answer.BREAKS
            try:
                signal.alarm(PATIENCE_SECONDS)
                answer = question()
            finally:
                os._exit(answer)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        self.has_hung = status == -signal.SIGALRM
        return Answer(status) if status in list(Answer) else Answer.BREAKS

    def call(self, kernel: Kernel, case: Case, dtype: str, wanting: str | None) -> Answer:
        """Whether the forward pass gives a result of the right shape and type, with a gradient for `wanting`."""
        variables: dict[str, Any] = {"torch": torch, kernel.name: kernel.callable}
        lines = kernel.forward({**case, "bias": wanting == "bias"})
        shapes = {name: operand_shape(case, name) for name in ("x", "w")} | {"bias": [case["out_channels_per_group"]]}
        try:
            for name, shape in shapes.items():
                ones = torch.ones(shape, dtype=eval(DTYPES[dtype]), device=self.device)
                variables[name] = ones.requires_grad_(name == wanting)
            execute(lines, variables)
        except Exception:  # noqa: BLE001 - any refusal is an answer
            return Answer.REFUSES
        y = variables["y"]
        # The field is one longer than the kernel.
        output_size = 2 * case["kernel"][0] if kernel.op == "transposed" else 2
        shape = [1, case["out_channels_per_group"], *[output_size] * len(case["field"])]
        if not isinstance(y, torch.Tensor) or list(y.shape) != shape or y.dtype != variables["x"].dtype:
            return Answer.REFUSES
        return Answer.WORKS if wanting is None else gradient(y, variables[wanting])

    def ask(self, kernel: Kernel, rank: int, dtype: str = "f32", wanting: str | None = None) -> Answer:
        def question() -> Answer:
            for channels, size in LAYERS:
                answer = self.call(kernel, sample_case(kernel.op, rank, channels, size), dtype, wanting)
                if answer != Answer.REFUSES:
                    return answer
            return Answer.REFUSES

        return self.remembered(f"{self.device} {kernel.op} {rank} {dtype} {wanting}", question)

    def takes_pad(self, kernel: Kernel, rank: int, dtype: str, pad: str) -> bool:
        """Many kernels have `padding_mode` only to refuse all but zeros."""
        case = {**sample_case(kernel.op, rank, *LAYERS[0]), "pre_ops": [pad], "pre_pad_lower": [0] * rank}
        answer = self.remembered(f"{self.device} {rank} {dtype} {pad}", lambda: self.call(kernel, case, dtype, None))
        return answer != Answer.REFUSES

    def has_cuda(self) -> bool:
        # Asking in this process would start the driver, after which it could not fork.
        is_built_in = torch.backends.cuda.is_built()
        return is_built_in and self.remembered("cuda", lambda: answer_of(torch.cuda.is_available())) == Answer.WORKS


def answer_of(works: bool) -> Answer:
    return Answer.WORKS if works else Answer.REFUSES


def gradient(y: torch.Tensor, operand: torch.Tensor) -> Answer:
    if not y.requires_grad:
        return Answer.REFUSES
    try:
        return answer_of(torch.autograd.grad(y, operand, torch.ones_like(y), allow_unused=True)[0] is not None)
    except NotImplementedError:  # As from an autograd.Function with no backward.
        return Answer.REFUSES
    except Exception as error:  # noqa: BLE001 - the campaign reports it
        # PyTorch's words for a custom operator that has no backward.
        has_none = "no autograd formula" in str(error) or "is not implemented" in str(error)
        return Answer.REFUSES if has_none else Answer.BREAKS
