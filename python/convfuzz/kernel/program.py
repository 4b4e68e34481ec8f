"""The lines for a user's kernel, with the later calls that test what state it keeps."""

from __future__ import annotations

import inspect
import os

from convfuzz.kernel.call import Kernel
from convfuzz.kernel.holding import Holding
from convfuzz.kernel.module import ModuleKernel
from convfuzz.pytorch.program import TorchProgram
from convfuzz.worker.program import Case, Lines

# In the order in which they are judged.
EXTRAS = ["y", "first_run", "earlier_result", "refilled_x", "refilled_w", "later_call"]
# One forward case in this many, by its data's seed, is called again and again.
MANY_CALLS_PERIOD = 32
MANY_CALLS = 64
# A slow kernel must not reach the time limit for that.
MANY_CALLS_SECONDS = 2
# convfuzz.check shows what follows only if a later call is at fault.
LATER_CALLS = "# Later calls:"


def device_poison(device: str) -> Lines:
    """Heap poison does not reach a device, where a new tensor often holds zeros or the last call's right result."""
    if device == "cpu" or not {"MALLOC_PERTURB_", "MallocPreScribble"} & os.environ.keys():
        return []
    return ["torch.use_deterministic_algorithms(True, warn_only=True)  # It fills each new tensor with NaN."]


def refill(operand: str, application: str) -> Lines:
    """Negating is exact, and leaves the address, the shape and the strides as they were."""
    return [f"{operand}.neg_()", f"refilled_{operand} = torch.clone({application})", f"{operand}.neg_()"]


def many_calls(application: str) -> Lines:
    return [
        f"later_call, deadline = y, time.monotonic() + {MANY_CALLS_SECONDS}",
        f"for call in range({MANY_CALLS}):  # Keeps each element's value that lies farthest from its first.",
        f"    again = torch.clone({application})",
        "    assert again.shape == y.shape and again.dtype == y.dtype, 'a later call gave another shape or type'",
        "    is_nearer = (again - y).abs() <= (later_call - y).abs()",
        "    later_call = torch.where(is_nearer | later_call.isnan(), later_call, again)",
        "    if time.monotonic() > deadline: break",
    ]


class KernelProgram(TorchProgram):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.forward)
        self.kernel = kernel
        self.prepare("import time")
        if isinstance(kernel, ModuleKernel):
            self.prepare(*inspect.getsource(Holding).splitlines())
        self.names[kernel.name] = kernel.callable

    def use(self, device: str, threads: int) -> None:
        super().use(device, threads)
        self.prepare(*device_poison(device))

    def later_calls(self, case: Case) -> Lines:
        if case["pass"] != "fwd":
            return []
        application = self.kernel.application(case)
        first, *others = (refill(operand, application) for operand in self.kernel.refillable)
        lines = ["returned, y = y, y.clone()", *first, "earlier_result = returned.clone()"]
        lines += [line for more in others for line in more]
        if case["data"]["seed"] % MANY_CALLS_PERIOD == 0:
            lines += many_calls(application)
        return [LATER_CALLS, "if torch.is_tensor(y):", *("    " + line for line in lines), *self.wait]
