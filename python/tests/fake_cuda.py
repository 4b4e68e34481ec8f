"""Stands in for CUDA on the CPU. Its faults are asynchronous and sticky, and its driver does not survive a fork."""

import os

import torch


class Driver:
    started_in = None
    has_faulted = False

    def call(self, *_):
        if self.started_in not in (None, os.getpid()):
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        self.started_in = os.getpid()
        return True

    def wait(self, *_):
        self.call()
        if self.has_faulted:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")


driver = Driver()


def launch(faults):
    """It returns at once. A fault shows when anything next waits for the device, and ever after."""
    driver.call()
    driver.has_faulted |= bool(faults)


def on_cpu(value):
    if not (isinstance(value, (str, torch.device)) and str(value).startswith("cuda")):
        return value
    driver.wait()
    return "cpu"


class OnDevice(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, _, arguments=(), keywords=None):
        if function is torch.Tensor.cpu and driver.started_in:
            driver.wait()
        return function(*map(on_cpu, arguments), **{name: on_cpu(it) for name, it in (keywords or {}).items()})


torch.backends.cuda.is_built = lambda: True
torch.cuda.is_available = driver.call
torch.cuda.is_initialized = lambda: driver.started_in is not None
torch.cuda.synchronize = driver.wait
OnDevice().__enter__()
