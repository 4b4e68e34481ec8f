"""The worker's side of the protocol for Python adapters."""

from __future__ import annotations

import dis
import json
import math
import mmap
import os
import re
import time
import traceback
import types
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from convfuzz.worker.loading import PROTOCOL, is_shipped
from convfuzz.worker.program import FILENAME, Program, output_names
from convfuzz.worker.sources import own_files

MOST_TOGETHER = 32
MAX_MESSAGE = 2000
MAX_MESSAGE_BEFORE_ADVICE = 800

Json = dict[str, Any]


def is_raised_in(error: BaseException, filename: str) -> bool:
    """Whether a raise statement there began it. An error from a C extension also ends at its caller's frame."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None:
        return False
    code = trace.tb_frame.f_code
    return code.co_filename == filename and dis.opname[code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"


def is_adapters_fault(error: Exception, adapter: types.ModuleType) -> bool:
    """For an adapter with a Program: whether it came from anywhere but the library's calls."""
    if not isinstance(getattr(adapter, "PROGRAM", None), Program):
        return False
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    names_nothing = isinstance(error, (NameError, AttributeError, ImportError))
    return FILENAME not in files or (files[-1] == FILENAME and names_nothing)


def refusal(error: Exception, adapter: types.ModuleType) -> Json:
    """Only the author can call a limit documented. Libraries raise NotImplementedError for their bugs too."""
    message = f"{type(error).__name__}: {error}"[:MAX_MESSAGE]
    if isinstance(error, NotImplementedError):
        own_file = getattr(adapter, "OWN_FILE", adapter.__file__) or ""
        if is_raised_in(error, own_file):
            return {"status": "unsupported", "message": str(error)[:MAX_MESSAGE]}
        if own_file and not is_shipped(own_file):
            advice = f"if this limit is documented, raise NotImplementedError for it in {os.path.basename(own_file)}"
            message = f"{message[:MAX_MESSAGE_BEFORE_ADVICE]} ({advice})"
    traceback.print_exception(type(error), error, error.__traceback__)
    is_absent = hasattr(adapter, "ABSENT") and bool(re.search(adapter.ABSENT, message))
    return {"status": "error", "message": message, "absent": is_absent}


def as_f32(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # A PyTorch tensor, which may be on a GPU or have a type that NumPy lacks.
        value = value.detach().cpu().float()
    return np.asarray(value, np.float32)


def described(name: str, value: Any, array: np.ndarray, is_typed: bool) -> Json:
    description = {"name": name, "shape": list(array.shape)}
    if is_typed:
        description["dtype"] = str(getattr(value, "dtype", type(value).__name__))
    return description


def gather_extras(returned: Any, request: Json, is_typed: bool) -> tuple[bytes, list[Json]]:
    """The values of the extras that have the wanted shape, and a description of each that run() gave."""
    payload, extras = b"", []
    for wanted in request.get("extras", []):
        if isinstance(returned, dict) and wanted["name"] in returned:
            value = returned[wanted["name"]]
            array = as_f32(value)
            extras.append(described(wanted["name"], value, array, is_typed))
            if extras[-1]["shape"] == wanted["shape"]:
                payload += array.tobytes()
    return payload, extras


def gather(returned: Any, request: Json, is_typed: bool) -> tuple[np.ndarray, list[Json]]:
    """The values of what run() returned, and a description of each output."""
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
        outputs.append(described(name, returned[name], arrays[-1], is_typed))
    if len(names) == 1:
        return arrays[0], outputs
    return np.concatenate([array.ravel() for array in arrays]), outputs


def byte_span(tensor: Json) -> slice:
    """Where a request's tensor lies in its memory. Every element is a float32."""
    return slice(tensor["offset"], tensor["offset"] + 4 * math.prod(tensor["shape"]))


class Call(NamedTuple):
    request: Json
    payload: bytes
    memory: mmap.mmap | bytearray
    tensors: dict[str, np.ndarray]


Answer = tuple[Json, bytes]


class Server:
    def __init__(self, adapter: types.ModuleType, requests: BinaryIO, replies: BinaryIO) -> None:
        self.adapter, self.requests, self.replies = adapter, requests, replies
        self.mappings: dict[str, mmap.mmap] = {}

    def mapping(self, path: str, size: int) -> mmap.mmap:
        if path not in self.mappings or len(self.mappings[path]) < size:
            with open(path, "r+b") as file:
                self.mappings[path] = mmap.mmap(file.fileno(), 0)
        return self.mappings[path]

    def read_call(self, line: bytes) -> Call:
        request = json.loads(line)
        payload = self.requests.read(request["bytes"])
        memory: mmap.mmap | bytearray
        if request["shared"]:
            memory = self.mapping(request["shared"], byte_span(request["result"]).stop)
        else:
            memory = bytearray(payload)
        tensors = {t["name"]: np.ndarray(t["shape"], np.float32, memory, t["offset"]) for t in request["tensors"]}
        return Call(request, payload, memory, tensors)

    def answer_all(self, calls: list[Call]) -> list[Answer]:
        arguments = [(call.request["case"], call.tensors) for call in calls]
        started = time.perf_counter()
        try:
            results = self.adapter.run_together(arguments) if len(calls) > 1 else [self.adapter.run(*arguments[0])]
        except Exception as error:  # noqa: BLE001 - whatever it raises is reported
            reply = refusal(error, self.adapter)
            if reply["status"] == "error" and is_adapters_fault(error, self.adapter):
                reply["status"] = "broken"
            return [({"id": call.request["id"], **reply}, b"") for call in calls]
        seconds = (time.perf_counter() - started) / len(calls)
        if len(results) != len(calls):
            problem = f"run_together() gave {len(results)} results for {len(calls)} calls"
            return [({"id": call.request["id"], "status": "broken", "message": problem}, b"") for call in calls]
        return [self.answer(call, returned, seconds) for call, returned in zip(calls, results)]

    def answer(self, call: Call, returned: Any, seconds: float) -> Answer:
        request, payload, memory, _ = call
        place, is_shared = request["result"], bool(request["shared"])
        reply: Json = {"id": request["id"], "status": "ok", "seconds": seconds}
        if isinstance(returned, dict) and "declined" in returned:
            return {**reply, "status": "unsupported", "message": returned["declined"][:MAX_MESSAGE]}, b""
        if isinstance(returned, dict) and "compared" in returned:
            reply["compared"] = returned["compared"]
            if returned.get("y") is None:
                return reply, b""
        is_typed = self.adapter.SUPPORTS.get("typed_results", False)
        if isinstance(returned, Exception):  # From run_together, for one call of several.
            return {**reply, **refusal(returned, self.adapter)}, b""
        try:
            result, reply["outputs"] = gather(returned, request, is_typed)
            extra_bytes, reply["extras"] = gather_extras(returned, request, is_typed)
            reply.update(details(returned))
        except Exception as error:  # noqa: BLE001 - a result that cannot be read is a finding
            return {**reply, **refusal(error, self.adapter)}, b""

        reply["shape"] = list(result.shape)
        # The harness looks for changes in shared memory itself.
        if not is_shared and memory != payload:
            spans = {tensor["name"]: byte_span(tensor) for tensor in request["tensors"]}
            reply["damaged"] = [name for name, span in spans.items() if memory[span] != payload[span]]
        if reply["shape"] != place["shape"]:
            return reply, extra_bytes
        if is_shared:
            np.ndarray(result.shape, np.float32, memory, place["offset"])[...] = result
            return reply, extra_bytes
        reply["bytes"] = result.nbytes
        return reply, result.tobytes() + extra_bytes

    def send(self, message: Json, payload: bytes = b"") -> None:
        self.replies.write(json.dumps(message).encode() + b"\n" + payload)
        self.replies.flush()

    def serve(self) -> None:
        while line := self.requests.readline():
            calls = [self.read_call(line)]
            while len(calls) < calls[0].request.get("together", 1):
                calls.append(self.read_call(self.requests.readline()))
            # The results are freed before the replies go, so that damage which `free` finds is this call's.
            for answer in self.answer_all(calls):
                self.send(*answer)


def details(returned: Any) -> Json:
    """What run() says of how the case ran."""
    said = returned if isinstance(returned, dict) else {}
    found: Json = {}
    if kernels := said.get("kernels"):
        found["kernels"] = [kernels] if isinstance(kernels, str) else [str(kernel) for kernel in kernels]
    if said.get("computed_in"):
        found["computed_in"] = str(said["computed_in"])
    return found


def greeting(adapter: types.ModuleType, origin: str) -> Json:
    device = str(getattr(adapter, "DEVICE", "cpu"))
    return {
        "protocol": PROTOCOL,
        "name": str(getattr(adapter, "NAME", os.path.basename(origin))),
        "version": str(getattr(adapter, "VERSION", "")),
        "description": str(getattr(adapter, "DESCRIPTION", "")),
        "supports": json.loads(json.dumps(adapter.SUPPORTS, default=list)),
        "shared_memory": True,
        "pipeline": True,
        "together": MOST_TOGETHER if hasattr(adapter, "run_together") else 1,
        "compiles": bool(getattr(adapter, "COMPILES", False)),
        "variants": list(getattr(adapter, "VARIANTS", [])),
        "tells_absence": hasattr(adapter, "ABSENT"),
        "layers": getattr(adapter, "LAYERS", []),
        "device": None if device.lower() == "cpu" else device,
        "files": own_files(adapter),
    }
