"""Names for programs, which differ wherever the programs could. Others' code gets none."""

import enum
import functools
import glob
import hashlib
import importlib.metadata
import operator
import os
import platform
import sys
from collections.abc import Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from .devices import cores

_LIBRARIES = ("jax", "jaxlib", "equinox", "numpy", "optax", "scipy")
_PLAIN = (type(None), type(...), bool, int, float, str, bytes)
# These lines of /proc/cpuinfo differ between cores or moments, and say nothing of instructions.
_VARYING = ("cpu MHz", "bogomips", "BogoMIPS", "apicid", "initial apicid", "core id", "physical id")


class ForeignError(Exception):
    """A value whose meaning the package's source does not settle."""


class SourceState:
    """A package as it stood when its import ended: its files, and what its names were bound to."""

    def __init__(self, package: str):
        modules = [m for name, m in sys.modules.copy().items() if name.split(".")[0] == package]
        self._globals = {id(vars(module)) for module in modules}
        self._classes = {
            value
            for module in modules
            for value in vars(module).values()
            if isinstance(value, type) and value.__module__ == module.__name__
        }
        self._names = [(vars(owner), _bindings(vars(owner))) for owner in modules]
        tables = [*map(vars, self._classes), *(t for m in modules for t in _registries(m))]
        self._tables = [(table, _bindings(table)) for table in tables]
        self._is_intact = True
        try:
            # Read now: a later edit or upgrade does not change the code that is running.
            versions = [*map(importlib.metadata.version, _LIBRARIES)]
            self._digest = (_files(package, modules), versions, sys.version, _flags())
        except (OSError, importlib.metadata.PackageNotFoundError):
            self._is_intact = False

    def is_intact(self) -> bool:
        """Whether nothing was patched, reloaded or registered. JAX keeps traces, so once counts."""
        self._is_intact = (
            self._is_intact
            and all(_holds(now, then) for now, then in self._names + self._tables)
            and all(len(_bindings(now)) == len(then) for now, then in self._tables)
        )
        return self._is_intact

    def name(self, *parts: Any) -> str | None:
        """A digest of the parts, the source and this machine; None if that is not all there is."""
        if not self.is_intact():
            return None
        try:
            whole = (self._digest, _processor(), cores(), _flags(), self._describe(parts))
        except ForeignError:
            return None
        return hashlib.sha256(repr(whole).encode()).hexdigest()

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN or (
            isinstance(value, np.number | np.bool_) and kind.__module__ == "numpy"
        ):
            return kind.__name__, str(value)
        if kind in (tuple, list):
            return kind.__name__, [*map(self._describe, value)]
        if kind is dict:
            return "dict", self._describe([*value.items()])
        if kind is functools.partial:
            return "partial", self._describe((value.func, value.args, value.keywords))
        if kind is CodeType:
            code = (value.co_firstlineno, value.co_code, value.co_names, value.co_consts)
            return value.co_qualname, self._describe(code)
        if kind is FunctionType and id(value.__globals__) in self._globals:
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            given = (value.__code__, captured, value.__defaults__, value.__kwdefaults__)
            return value.__globals__["__name__"], self._describe(given)
        if isinstance(value, type) and value in self._classes:
            return value.__module__, value.__qualname__
        if kind in self._classes and isinstance(value, enum.Enum):
            return self._describe((kind, value.name))
        if kind in self._classes:
            return self._describe((kind, [*value] if isinstance(value, tuple) else vars(value)))
        raise ForeignError


def _bindings(names: Mapping) -> dict:
    # Python adds these to a class or module when it is first copied, inspected or warned in.
    late = ("__slotnames__", "__annotations__", "__annotations_cache__", "__warningregistry__")
    return {name: value for name, value in [*names.items()] if name not in late}


def _holds(now: Mapping, then: dict) -> bool:
    return all(map(operator.is_, map(now.get, then), then.values()))


def _registries(module: ModuleType) -> list[Mapping]:
    """Its dictionaries, and those of its `singledispatch` functions."""
    values = (value for name, value in vars(module).items() if not name.startswith("__"))
    found = (vars(v).get("registry") if isinstance(v, FunctionType) else v for v in values)
    return [table for table in found if isinstance(table, Mapping)]


def _files(package: str, modules: list[ModuleType]) -> list[str]:
    root = glob.escape(sys.modules[package].__path__[0])
    paths = {*glob.glob(f"{root}/**/*.py", recursive=True), *(m.__file__ or "" for m in modules)}
    return [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in sorted(paths)]


def _flags() -> str | None:
    return os.environ.get("XLA_FLAGS")


@functools.cache
def _processor() -> list[str]:
    """Its model and instructions, or where those are not listed, the host."""
    try:
        lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    except OSError:
        lines = [platform.node()]
    system = [sys.platform, platform.machine(), *platform.libc_ver()]
    return system + [line for line in lines if not line.startswith(_VARYING)]
