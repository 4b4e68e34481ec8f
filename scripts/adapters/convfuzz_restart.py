"""Restarts a worker as a fork of one that had just loaded its kernel.

Examining a failure takes several new processes, and each would spend seconds importing PyTorch. So the first
leaves a template behind. A later one sends that its descriptors, and stands in for the fork that gets them.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from convfuzz_worker import REPLIES, REQUESTS, can_fork

# The harness gives each worker's restarts the same directory, and removes it in the end.
SOCKET = Path(__file__).with_name("template.socket")
DESCRIPTORS = [1, 2, REQUESTS, REPLIES]
LOOK_SECONDS = 0.1


@contextlib.contextmanager
def short_address() -> Iterator[str]:
    """A socket's path may have only about a hundred bytes."""
    directory = os.open(SOCKET.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory}/{SOCKET.name}"
    finally:
        os.close(directory)


def stand_in() -> None:
    """Returns only if there is no template. Otherwise this process ends as its fork does."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            with short_address() as address:
                connection.connect(address)
        except OSError:
            return
        socket.send_fds(connection, [str(os.getpgrp()).encode()], DESCRIPTORS)
        status = int(connection.recv(32) or 1)
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def leave_template() -> None:
    """Returns in this process, and again in each fork of the template."""
    if Path(sys.argv[0]).name != "convfuzz_worker.py" or not can_fork():
        return
    harness = os.getppid()
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            SOCKET.unlink(missing_ok=True)
            with short_address() as address:
                listener.bind(address)
            SOCKET.chmod(0o600)
            listener.listen()
        except OSError:  # Some file systems have no sockets, and restarts are then only slower.
            return
        if template := os.fork():
            os.setpgid(template, template)  # Out of the group that the harness kills.
            return
        try:
            connection = wait_in_template(listener, harness)
            listener.close()
            become_worker(connection)
        except BaseException:  # noqa: BLE001 - only a worker may go on to use the descriptors
            os._exit(1)


def wait_in_template(listener: socket.socket, harness: int) -> socket.socket:
    """Returns in a fork, once for each restart."""
    with open(os.devnull, "r+b") as nothing:
        for descriptor in DESCRIPTORS:
            os.dup2(nothing.fileno(), descriptor)
    reaping = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(LOOK_SECONDS)
    while SOCKET.exists() and os.path.exists(f"/proc/{harness}"):
        try:
            connection, _ = listener.accept()
        except socket.timeout:
            continue
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, reaping or signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def become_worker(connection: socket.socket) -> None:
    """Returns in the new worker. Its parent stays to tell the stand-in how it ended."""
    group, received, _, _ = socket.recv_fds(connection, 32, len(DESCRIPTORS))
    if (worker := os.fork()) == 0:
        connection.close()
        os.setpgid(0, int(group))
        for source, descriptor in zip(received, DESCRIPTORS):
            os.dup2(source, descriptor, inheritable=descriptor < REQUESTS)
            os.close(source)
        return
    for source in received:
        os.close(source)
    connection.sendall(str(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])).encode())
    os._exit(0)
