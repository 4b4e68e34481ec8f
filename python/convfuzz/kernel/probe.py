"""Learns what a signature cannot say, by calling the kernel on plain layers in a process of its own."""

from __future__ import annotations

import json
import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from convfuzz.kernel import declines
from convfuzz.kernel.call import Kernel
from convfuzz.kernel.question import Answer, HasCuda, Outcome, Question
from convfuzz.worker.program import Case
from convfuzz.worker.template import can_fork

# Channels in, and the kernel's size. A kernel may document limits that rule out some of these.
LAYERS = [(16, 3), (16, 1), (1, 2)]
# Time for a first call to compile, and still less than the harness waits for a greeting.
PATIENCE_SECONDS = 60
PASS_FOR = {None: "fwd", "x": "bwd_data", "w": "bwd_weights", "bias": "training"}


def answer_questions(load: Callable[[], Any], connection: Connection) -> None:
    kernel = load()
    while True:
        connection.send(connection.recv().answer(kernel))


class Prober:
    """`load` gives the kernel. `memory` is a file for the answers, so that a restarted worker decides the same."""

    def __init__(self, load: Callable[[], Any], memory: Path) -> None:
        self.load, self.memory = load, memory
        self.answers: dict[str, list[Any]] = json.loads(memory.read_text()) if memory.is_file() else {}
        self.device = "cpu"
        self.has_hung = False
        self.process: Any = None
        # The layers on which the kernel did something wrong.
        self.suspects: list[Case] = []

    def start(self) -> None:
        # Where a fork would have a broken driver or lack a thread, a new interpreter loads the kernel again.
        context: Any = multiprocessing.get_context("fork" if can_fork() else "spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=answer_questions, args=(self.load, theirs))
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None

    def isolated(self, question: Question | HasCuda) -> Answer:
        """A crash and a hang are answers too, and neither spoils a later one."""
        if not self.has_hung:
            if not self.process:
                self.start()
            try:
                self.connection.send(question)
                if self.connection.poll(PATIENCE_SECONDS):
                    return self.connection.recv()
            except (EOFError, OSError):
                return Answer(Outcome.FAILED, "it crashed", is_device_lost=True)
        self.has_hung = True
        return Answer(Outcome.FAILED, "it hung", is_device_lost=True)

    def remembered(self, question: Question | HasCuda) -> Answer:
        key = repr(question)
        if key not in self.answers:
            answer = self.isolated(question)
            if answer.is_device_lost:
                self.stop()
            self.answers[key] = [answer.outcome, answer.reason]
            self.memory.write_text(json.dumps(self.answers))
        outcome, reason = self.answers[key]
        return Answer(Outcome(outcome), reason)

    def ask_layer(self, kernel: Kernel, case: Case, subject: str, wanting: str | None = None) -> Answer:
        return self.remembered(Question(kernel.forward(case), kernel.name, case, self.device, wanting, subject))

    def ask(self, kernel: Kernel, rank: int, dtype: str, wanting: str | None = None, subject: str = "") -> Answer:
        """About the type, or about the gradient for the operand `wanting`."""
        subject = subject or (declines.GRADIENT if wanting else declines.TYPE)
        answers = []
        for channels, size in LAYERS:
            case = kernel.plain_layer(rank, channels, size) | {"dtype": dtype, "bias": wanting == "bias"}
            answers.append(self.ask_layer(kernel, case, subject, wanting))
            if answers[-1].outcome in (Outcome.WRONG, Outcome.FAILED):
                self.suspects.append(case | {"pass": PASS_FOR[wanting]})
            if answers[-1].outcome not in (Outcome.FAILED, Outcome.NOT_IMPLEMENTED):
                break
        return min(answers, key=lambda answer: answer.outcome)

    def ask_pad(self, kernel: Kernel, rank: int, dtype: str, pad: str) -> Answer:
        """Many kernels have `padding_mode` only to refuse all but zeros."""
        case = kernel.plain_layer(rank, *LAYERS[0]) | {"dtype": dtype, "pre_ops": [pad], "pre_pad_lower": [0] * rank}
        return self.ask_layer(kernel, case, declines.PADDING_MODE)

    def has_cuda(self) -> bool:
        # Asking in this process would start the driver, after which it could not fork.
        return torch.backends.cuda.is_built() and self.remembered(HasCuda()).has_run()
