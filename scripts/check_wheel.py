"""Checks what auditwheel cannot see: the C libraries inside a wheel's binary. Usage: GLIBC WHEEL."""

from __future__ import annotations

import io
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile  # auditwheel depends on it.

# The start of a 64-bit shared library's header.
LIBRARY = re.compile(rb"\x7fELF\x02\x01\x01.{9}\x03\x00", re.DOTALL)


def release(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")))


def glibc_needed(library: bytes) -> Iterator[str]:
    for _, versions in ELFFile(io.BytesIO(library)).get_section_by_name(".gnu.version_r").iter_versions():
        yield from (version.name.removeprefix("GLIBC_") for version in versions if version.name.startswith("GLIBC_"))


def main() -> None:
    glibc, path = sys.argv[1:]
    with zipfile.ZipFile(path) as wheel:
        [binary] = (wheel.read(name) for name in wheel.namelist() if name.endswith("/scripts/convfuzz"))
    # The compiler may have copied one, which then has the same headers.
    starts = {binary[found.start() :][:512]: found.start() for found in LIBRARY.finditer(binary, 1)}
    needs = [max(glibc_needed(binary[start:]), key=release) for start in starts.values()]
    print(f"The libraries inside the binary need glibc {', '.join(needs)}.")
    # A build goes on without a library that does not compile.
    sources = [*Path(__file__).parents[1].glob("src/**/*.c")]
    if len(needs) != len(sources) or release(max(needs, key=release)) > release(glibc):
        sys.exit(f"wanted {len(sources)} libraries, for glibc {glibc}")


if __name__ == "__main__":
    main()
