"""Where convfuzz enters the package, with `serve SOURCE ORIGIN`, or with `repro` or `model` and a directory too."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from convfuzz.worker.loading import PROTOCOL, explain, load
from convfuzz.worker.template import REPLIES, REQUESTS, tell


def serve(source: str, origin: str) -> None:
    # Each job is one worker, so a thread pool in each would only fight the others.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # A compiler that the library starts is not under test.
    if os.environ.pop("CONVFUZZ_GUARD", None):
        os.environ["LD_PRELOAD"] = os.environ["LD_PRELOAD"].partition(":")[2]
    for descriptor in (REQUESTS, REPLIES):
        os.set_inheritable(descriptor, False)
    try:
        # It loads NumPy, which reads those variables, and which may be missing.
        from convfuzz.worker.server import Server, greeting

        adapter = load(source, origin, os.environ.pop("CONVFUZZ_TEMPLATE", ""))
        hello = greeting(adapter, origin)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - the harness prints it
        tell({"protocol": PROTOCOL, "error": explain(error, origin)})
        sys.exit(1)
    with open(REQUESTS, "rb", buffering=1 << 16) as requests, open(REPLIES, "wb") as replies:
        server = Server(adapter, requests, replies)
        server.send(hello)
        server.serve()


def main() -> None:
    entry, *paths = sys.argv[1:]
    if entry == "serve":
        serve(*paths)
    elif entry == "model":
        from convfuzz.worker.model import run_model

        run_model(*map(Path, paths))
    else:
        from convfuzz.worker.repro import write_scripts

        write_scripts(*map(Path, paths))
        os._exit(0)  # Tearing a large library down takes a fifth as long as loading it.
