"""The worker's side of the protocol for Python adapters: convfuzz_worker.py SOURCE ORIGIN."""

from __future__ import annotations

import dis
import gc
import json
import math
import mmap
import os
import sys
import time
import traceback
import types
from typing import Any, BinaryIO

PROTOCOL = 1
REQUESTS, REPLIES = 3, 4
EXAMPLE = 'SUPPORTS = {"ranks": [2], "passes": ["fwd"], "dtypes": ["f32"], "features": ["stride"]}'

Json = dict[str, Any]


class BadAdapter(Exception):
    """The message says what to change."""


def load(source: str, origin: str) -> types.ModuleType:
    adapter = sys.modules["convfuzz_adapter"] = types.ModuleType("convfuzz_adapter")
    adapter.__file__ = origin
    sys.path.insert(0, os.path.dirname(os.path.abspath(origin)))
    gc.disable()  # Collecting while a large library loads only slows each start.
    with open(source, "rb") as file:
        exec(compile(file.read(), origin, "exec"), vars(adapter))  # noqa: S102 - running it is the job
    options = json.loads(os.environ.get("CONVFUZZ_OPTIONS", "{}"))
    if hasattr(adapter, "setup"):
        adapter.setup(options)
    elif options:
        raise BadAdapter(f"it has no function setup(options) to take --target-opt {next(iter(options))}")
    gc.freeze()
    gc.enable()
    if not callable(getattr(adapter, "run", None)):
        raise BadAdapter(
            "it has no function run(case, tensors); add one, or name a PyTorch-style kernel as FILE.py:NAME"
        )
    if not isinstance(getattr(adapter, "SUPPORTS", None), dict):
        raise BadAdapter(f"it has no dict SUPPORTS; add one such as {EXAMPLE}")
    return adapter


def explain(error: BaseException, origin: str) -> str:
    if isinstance(error, BadAdapter):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"fix the syntax error in {error.filename}, line {error.lineno}: {error.msg}"
    if isinstance(error, ModuleNotFoundError):
        return f"{error} in {sys.executable}; install it there, or choose another interpreter with --python"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == origin]
    place = f" (line {lines[-1]})" if lines and not origin.startswith(os.path.dirname(__file__)) else ""
    return f"{type(error).__name__}: {error}{place}"


def is_raised_in(error: BaseException, filename: str) -> bool:
    """Whether a raise statement there began it. An error from a C extension also ends at its caller's frame."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None:
        return False
    code = trace.tb_frame.f_code
    return code.co_filename == filename and dis.opname[code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"


def refusal(error: Exception, adapter: types.ModuleType) -> Json:
    """Only the author can call a limit documented. Libraries raise NotImplementedError for their bugs too."""
    message = f"{type(error).__name__}: {error}"[:2000]
    if isinstance(error, NotImplementedError):
        own_file = getattr(adapter, "OWN_FILE", adapter.__file__) or ""
        if is_raised_in(error, own_file):
            return {"status": "unsupported", "message": str(error)[:2000]}
        if own_file and not own_file.startswith(os.path.dirname(__file__)):
            advice = f"if this limit is documented, raise NotImplementedError for it in {os.path.basename(own_file)}"
            message = f"{message[:800]} ({advice})"
    traceback.print_exc()
    return {"status": "error", "message": message}


def as_f32(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # A PyTorch tensor, which may be on a GPU or have a type that NumPy lacks.
        value = value.detach().cpu().float()
    return np.asarray(value, np.float32)


def gather(returned: Any, request: Json, is_typed: bool) -> tuple[np.ndarray, list[Json]]:
    """The values of what run() returned, and a description of each output."""
    from convfuzz_program import output_names  # It needs NumPy, whose absence the greeting explains.

    names = output_names(request["case"])
    if not isinstance(returned, dict):
        if len(names) > 1:
            raise TypeError(f"for a training step, run() must return a dict with the keys {', '.join(names)}")
        returned = {names[0]: returned}
    arrays, outputs = [], []
    for name in names:
        if returned.get(name) is None:
            raise TypeError(f"run() returned None, not {name if len(names) > 1 else 'the result'}")
        arrays.append(as_f32(returned[name]))
        outputs.append({"name": name, "shape": list(arrays[-1].shape)})
        if is_typed:
            outputs[-1]["dtype"] = str(getattr(returned[name], "dtype", type(returned[name]).__name__))
    return arrays[0] if len(names) == 1 else np.concatenate([array.ravel() for array in arrays]), outputs


class Server:
    def __init__(self, adapter: types.ModuleType, requests: BinaryIO, replies: BinaryIO) -> None:
        self.adapter, self.requests, self.replies = adapter, requests, replies
        self.mappings: dict[str, mmap.mmap] = {}

    def mapping(self, path: str, size: int) -> mmap.mmap:
        if path not in self.mappings or len(self.mappings[path]) < size:
            with open(path, "r+b") as file:
                self.mappings[path] = mmap.mmap(file.fileno(), 0)
        return self.mappings[path]

    def answer(self, request: Json, payload: bytes) -> tuple[Json, bytes]:
        place, is_shared = request["result"], bool(request["shared"])
        memory: mmap.mmap | bytearray
        if is_shared:
            memory = self.mapping(request["shared"], place["offset"] + 4 * math.prod(place["shape"]))
        else:
            memory = bytearray(payload)
        tensors = {t["name"]: np.ndarray(t["shape"], np.float32, memory, t["offset"]) for t in request["tensors"]}

        reply: Json = {"id": request["id"], "status": "ok"}
        started = time.perf_counter()
        try:
            returned = self.adapter.run(request["case"], tensors)
            reply["seconds"] = time.perf_counter() - started
            result, reply["outputs"] = gather(returned, request, self.adapter.SUPPORTS.get("typed_results", False))
        except Exception as error:  # noqa: BLE001 - whatever it raises is reported as a finding
            return {**reply, **refusal(error, self.adapter)}, b""

        reply["shape"] = list(result.shape)
        # The harness looks for changes in shared memory itself.
        if not is_shared and memory != payload:
            spans = {t["name"]: slice(t["offset"], t["offset"] + 4 * math.prod(t["shape"])) for t in request["tensors"]}
            reply["damaged"] = [name for name, span in spans.items() if memory[span] != payload[span]]
        if reply["shape"] != place["shape"]:
            return reply, b""
        if is_shared:
            np.ndarray(result.shape, np.float32, memory, place["offset"])[...] = result
            return reply, b""
        reply["bytes"] = result.nbytes
        return reply, result.tobytes()

    def answer_in_child(self, request: Json, payload: bytes) -> bytes:
        """Shrinking a crash would otherwise spend its time importing the library again."""
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            try:
                with open(writer, "wb") as pipe:
                    send(pipe, *self.answer(request, payload))
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader, "rb") as pipe:
            reply = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return reply if reply and not status else encode({"id": request["id"], "status": "crashed", "exit": status})

    def serve(self) -> None:
        while line := self.requests.readline():
            request = json.loads(line)
            payload = self.requests.read(request["bytes"])
            if request.get("fork"):
                self.replies.write(self.answer_in_child(request, payload))
                self.replies.flush()
            else:
                send(self.replies, *self.answer(request, payload))


def can_fork() -> bool:
    """A fork loses every other thread, such as a GPU driver's."""
    return os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1


def encode(message: Json, payload: bytes = b"") -> bytes:
    return json.dumps(message).encode() + b"\n" + payload


def send(replies: BinaryIO, message: Json, payload: bytes = b"") -> None:
    replies.write(encode(message, payload))
    replies.flush()


if __name__ == "__main__":
    source, origin = sys.argv[1:]
    sys.modules["convfuzz_worker"] = sys.modules[__name__]  # So that there is one BadAdapter.
    # Each job is one worker, so a thread pool in each would only fight the others.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    for descriptor in (REQUESTS, REPLIES):
        os.set_inheritable(descriptor, False)
    with open(REQUESTS, "rb", buffering=1 << 16) as requests, open(REPLIES, "wb") as replies:
        try:
            import numpy as np

            adapter = load(source, origin)
            hello = {
                "protocol": PROTOCOL,
                "name": str(getattr(adapter, "NAME", os.path.basename(origin))),
                "version": str(getattr(adapter, "VERSION", "")),
                "description": str(getattr(adapter, "DESCRIPTION", "")),
                "supports": json.loads(json.dumps(adapter.SUPPORTS, default=list)),
                "shared_memory": True,
                "pipeline": True,
                "forks": can_fork(),
            }
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the harness prints it
            send(replies, {"protocol": PROTOCOL, "error": explain(error, origin)})
            sys.exit(1)
        send(replies, hello)
        Server(adapter, requests, replies).serve()
