"""Keeps a process that has loaded its library, and forks a worker from it each time that the harness asks."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
from typing import Any

STDOUT, STDERR, REQUESTS, REPLIES = 1, 2, 3, 4
GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")


def has_opened_a_gpu() -> bool:
    cuda = sys.modules.get("torch.cuda")
    paths = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    return bool(cuda and cuda.is_initialized()) or any(path.startswith(GPU_DEVICES) for path in paths)


def can_fork() -> bool:
    """A fork loses every other thread, and cannot use a GPU driver that its parent has started."""
    return os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1 and not has_opened_a_gpu()


def tell(message: dict[str, Any]) -> None:
    os.write(REPLIES, json.dumps(message).encode() + b"\n")


def serve_forks(greeting: dict[str, Any], is_shared: bool = False) -> None:
    """Returns in each fork, which then has pipes of its own. The template ends when the harness does."""
    tell({**greeting, "template": True, "shared": is_shared})
    with open(REQUESTS, "rb", closefd=False) as lines:
        try:
            for line in lines:
                if (fork_beside_others if is_shared else fork_and_wait)(json.loads(line)):
                    return
        except OSError:  # The harness then starts each worker afresh.
            pass
    os._exit(0)


def fork_beside_others(request: dict[str, Any]) -> bool:
    """True in the fork, which takes on the variables of one variant. A process in between waits for it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if os.fork():
        return False
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not fork_and_wait(request):
        os._exit(0)
    variables = request["variables"]
    if switch := variables.pop("CONVFUZZ_GUARD", None):
        ctypes.CDLL(None).convfuzz_watch(switch.encode())
    os.environ.update(variables)
    return True


def fork_and_wait(paths: dict[str, str]) -> bool:
    """True in the fork. False in the template, once the fork has ended."""
    requests = os.open(paths["requests"], os.O_RDONLY)
    replies, log, status = (os.open(paths[name], os.O_WRONLY) for name in ("replies", "log", "status"))
    worker = os.fork()
    if worker == 0:
        os.setpgid(0, 0)
        os.dup2(log, STDOUT)
        os.dup2(log, STDERR)
        os.dup2(requests, REQUESTS, inheritable=False)
        os.dup2(replies, REPLIES, inheritable=False)
    for source in (requests, replies, log):
        os.close(source)
    if worker:
        os.setpgid(worker, worker)  # On both sides, since the harness may signal the group at once.
        tell({"pid": worker})
        _, wait_status = os.waitpid(worker, 0)
        os.write(status, f"{os.waitstatus_to_exitcode(wait_status)}\n".encode())
    os.close(status)
    return worker == 0
