"""Hands a kernel to the worker process: by name where that is faithful, else as a pickle."""

from __future__ import annotations

import functools
import inspect
import io
import marshal
import os
import pickle
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from ._errors import CannotTest


def name_of(kernel: Any) -> str:
    """A dotted name for reports. The worker also reads the rank from it, as in conv2d."""
    while isinstance(kernel, functools.partial):
        kernel = kernel.func
    kernel = getattr(kernel, "_init_fn", kernel)  # The function behind a torch.library.custom_op.
    name = getattr(kernel, "__name__", type(kernel).__name__)
    if isinstance(owner := getattr(kernel, "__self__", None), type):
        name = f"{owner.__name__}.{name}"
    return name if re.fullmatch(r"\w+(\.\w+)*", name) else "kernel"


def identity_of(kernel: Any) -> str:
    """Tells kernels of one name apart, and stays the same when a kernel is edited."""
    if isinstance(kernel, functools.partial):
        return f"{identity_of(kernel.func)}{settings_among([*kernel.args, *kernel.keywords.values()])}"
    kernel = getattr(kernel, "_init_fn", kernel)
    named = kernel.__self__ if isinstance(getattr(kernel, "__self__", None), type) else kernel
    named = named if hasattr(named, "__name__") else type(named)
    # Files that are loaded by their paths often get one module name, so the code says where it is from.
    code = getattr(inspect.unwrap(getattr(named, "forward", named)), "__code__", None)
    file = Path(code.co_filename) if code else None
    is_own = file and file.is_file() and not is_installed(file.resolve())
    parts = [
        named.__module__,
        getattr(named, "__qualname__", named.__name__),
        os.path.relpath(file) if file and is_own else "",
    ]
    if inspect.isfunction(kernel):
        parts += settings_among(inspect.getclosurevars(kernel).nonlocals.values())
        parts += kernel.__code__.co_names if kernel.__name__ == "<lambda>" else []
    return repr(parts)


def settings_among(values: Iterable[Any]) -> list[str]:
    """Those that read the same in every process."""
    return [repr(v) if isinstance(v, (str, int, float)) else getattr(v, "__qualname__", "") for v in values]


def is_installed(path: Path) -> bool:
    return any(path.is_relative_to(Path(prefix).resolve()) for prefix in (sys.prefix, sys.base_prefix))


def home_of(kernel: Any) -> ModuleType | None:
    """The module in which the kernel's name gives the kernel."""
    module = sys.modules.get(getattr(kernel, "__module__", None) or "")
    if module and module.__name__ != "__main__" and vars(module).get(name_of(kernel)) is kernel:
        return module
    return None


class Pickler(cloudpickle.Pickler):
    """`names` maps the ids of some objects to the MODULE:NAME by which the worker is to import them."""

    def __init__(self, file: io.BytesIO, names: dict[int, str]) -> None:
        super().__init__(file)
        self.names = names

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops its file's name, which tracebacks and Triton need.
            return marshal.loads, (marshal.dumps(value),)
        if type(value).__module__ == "torch._ops" and callable(value):
            return pkgutil.resolve_name, (f"torch:ops.{value}",)
        if id(value) in self.names and not isinstance(value, ModuleType):
            return pkgutil.resolve_name, (self.names[id(value)],)
        return super().reducer_override(value)


def dumps(kernel: Any, modules: list[ModuleType | None], by_name: Callable[[Any], bool]) -> bytes:
    names = {}
    for module in modules:
        if module and module.__name__ != "__main__":
            for name, value in vars(module).items():
                if name.isidentifier() and by_name(value):
                    names[id(value)] = f"{module.__name__}:{name}"
    buffer = io.BytesIO()
    Pickler(buffer, names).dump(kernel)
    return buffer.getvalue()


def is_compiled(value: Any) -> bool:
    """Such as what `triton.jit` makes, whose copy might not work."""
    return callable(value) and not (inspect.isroutine(value) or isinstance(value, (type, functools.partial)))


def by_value(kernel: Any, caller: ModuleType | None) -> bytes:
    """With the caller's globals as they are now, which a fixture may have set."""
    if caller is None or caller.__name__ in cloudpickle.list_registry_pickle_by_value():
        return dumps(kernel, [caller], is_compiled)
    cloudpickle.register_pickle_by_value(caller)
    try:
        return dumps(kernel, [caller], is_compiled)
    finally:
        cloudpickle.unregister_pickle_by_value(caller)


def with_globals_by_name(kernel: Any, caller: ModuleType | None) -> bytes:
    """For a closure over globals that have no pickle, such as a lock or a loaded library."""
    maker = sys.modules.get(getattr(kernel, "__module__", None) or "")
    return dumps(kernel, [caller, maker], lambda value: not inspect.isroutine(value))


def imports_of(caller: ModuleType | None) -> list[str]:
    """Modules to load for their effects, such as registering an operator, which no pickle records."""
    if caller is None:
        return []
    if caller.__name__ != "__main__":
        return [caller.__name__]
    modules = [value.__name__ for value in vars(caller).values() if isinstance(value, ModuleType)]
    return [name for name in modules if name not in ("builtins", "__main__", __package__)]


def target(kernel: Any, caller: ModuleType | None, directory: Path) -> str:
    """The value of --target. A pickle goes in `directory`."""
    name, home = name_of(kernel), home_of(kernel)
    if home and home is not caller:
        return f"{home.__name__}:{name}"
    file = getattr(home, "__file__", None)
    try:
        pickled = by_value(kernel, caller)
    except Exception:  # noqa: BLE001 - any object's own code may refuse
        if file:
            return f"{file}:{name}"
        try:
            pickled = with_globals_by_name(kernel, caller)
        except Exception as error:
            raise CannotTest(
                f"cannot send {name} to the worker process ({error}); "
                "define it, or what it holds, at the top level of a module that can be imported"
            ) from error
    path = directory / "kernel.pickle"
    # `convfuzz accept` loads it too, and does not have the test's sys.path.
    folders = [str(folder) for entry in sys.path if not is_installed(folder := Path(entry).resolve())]
    path.write_bytes(pickle.dumps({"kernel": pickled, "file": file, "imports": imports_of(caller), "path": folders}))
    return f"{path}:{name}"


def project_folders() -> list[str]:
    """The project's part of sys.path, relative to the current directory, for scripts that run without pytest."""
    root = Path.cwd()
    folders = []
    for entry in sys.path:
        folder = Path(entry).resolve()
        is_near = folder != root and (folder.is_relative_to(root) or root.is_relative_to(folder))
        if not is_near or is_installed(folder):
            continue
        relative = os.path.relpath(folder)
        if "," not in relative:  # The worker gets them as a list with commas.
            folders.append(relative)
    return list(dict.fromkeys(folders))
