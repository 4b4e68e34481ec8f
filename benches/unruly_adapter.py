"""A correct pointwise convolution that now and then does the worst that it can think of."""

import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

SUPPORTS = {"ranks": [1], "passes": ["fwd"], "dtypes": ["f32"]}
LEAKED: list[bytes] = []


def hang() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)


def abandon_grandchild() -> None:
    subprocess.Popen(["sleep", "600"], pass_fds=(3, 4))
    os._exit(0)


def die_in_mid_reply() -> None:
    os.write(4, b'{"id": 0, "sta')
    os.abort()


MISDEEDS: list[Callable[[], object]] = [
    hang,
    abandon_grandchild,
    die_in_mid_reply,
    lambda: os.kill(os.getpid(), signal.SIGSEGV),
    lambda: os.write(4, os.urandom(4096)),
    lambda: os.close(3),
    lambda: sys.stdout.buffer.write(b"\xff\xfe\x1b[2J" * 4_000_000),
    lambda: LEAKED.append(b"x" * 20_000_000),
    lambda: 1 / 0,
]


def run(case: dict[str, Any], tensors: dict[str, np.ndarray]) -> np.ndarray:
    time.sleep(0.02)
    y = np.einsum("nci,oc->noi", tensors["x"], tensors["w"][:, :, 0])
    if random.random() < 0.02:
        random.choice(MISDEEDS)()
    return y if random.random() > 0.004 else random.choice([y + 1, y[:, 1:]])
