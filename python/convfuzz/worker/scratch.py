"""A file for what a library will only write to a file."""

from __future__ import annotations

import ctypes
import os
import tempfile
from typing import BinaryIO


class Scratch:
    """It has no name, so a crash leaves nothing behind. On Linux it is in memory: a disk would double a case's time."""

    def __init__(self) -> None:
        create = getattr(ctypes.CDLL(None), "memfd_create", None)  # Not every build of Python has os.memfd_create.
        descriptor = create(b"convfuzz", 0) if create else -1
        self.file: BinaryIO
        if descriptor < 0:
            self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lasts as long as the process
        else:
            os.set_inheritable(descriptor, False)
            self.file = os.fdopen(descriptor, "r+b", buffering=0)
        self.descriptor = self.file.fileno()
        self.path = f"/dev/fd/{self.descriptor}"

    def clear(self) -> None:
        self.file.seek(0)
        self.file.truncate(0)

    def read(self) -> bytes:
        self.file.seek(0)
        return self.file.read()
