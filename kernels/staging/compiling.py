"""Compile with less effort, and once for all threads and processes: a first call is mostly that."""

import contextlib
import dataclasses
import functools
import inspect
import os
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.extend.core import get_opaque_trace_state

from . import store
from .devices import beside, default_device, is_one_device, on_cpu, placements
from .fingerprints import SourceState
from .tuning import tuning

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Up to this many entries, optimised code would never win back the time it takes to make.
LIGHT_ENTRIES = 1 << 17
_MOST_PROGRAMS = 512
_NO_OPTIMIZATIONS = "jax_disable_most_optimizations"
# Every other JAX setting counts as changing a program. The device is counted apart.
_IDLE_SETTINGS = (
    "jax_compilation_cache",
    "jax_debug_log",
    "jax_default_device",
    "jax_enable_compilation_cache",
    "jax_explain_cache",
    "jax_log",
    "jax_persistent_cache",
)

_sources: list[SourceState] = []
_finding = threading.Lock()


def keep_programs_of(package: str) -> None:
    """Keep on disk the programs that this package's source settles. Call it as its import ends."""
    _sources.append(SourceState(package))


class _Signature(NamedTuple):
    """All that tells one function's programs apart within a process."""

    tree: Any
    types: tuple[Any, ...]
    fixed: tuple[tuple[str, Any], ...]
    level: int | None
    places: frozenset[Any]
    device: Any
    settings: tuple[tuple[str, str], ...]


@dataclasses.dataclass
class _Slot:
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    program: Any = None


@functools.lru_cache(_MOST_PROGRAMS)
def _slot(function: Callable, signature: _Signature) -> _Slot:
    return _Slot()


def forget_programs() -> None:
    """Free every program in memory, JAX's too."""
    _slot.cache_clear()
    jax.clear_caches()


def quick_jit(
    function: Callable[Arguments, Result],
    heavy: Callable[..., bool] = lambda *_, **__: False,
    static: tuple[str, ...] = (),
) -> Callable[Arguments, Result]:
    """`jax.jit` whose calls outside any transform compile faster, and are kept on disk.

    On a CPU the code is left unoptimised unless `heavy`, given the same arguments, is true. Then it
    gets the first level of optimisation, which runs as fast as the highest. `static` names
    arguments as `static_argnames` does. `function` may read nothing that changes but its arguments.
    """
    plain = jax.jit(function, static_argnames=static)
    bind = inspect.signature(function).bind

    def run(level: int | None, places: frozenset[Any], args: tuple, kwargs: dict) -> Result:
        if static:
            args, kwargs = (), bind(*args, **kwargs).arguments
        fixed = {name: kwargs.pop(name) for name in static if name in kwargs}
        leaves, tree = jax.tree.flatten((args, kwargs))
        types, device = tuple(map(jax.typeof, leaves)), default_device()
        signature = _Signature(tree, types, (*fixed.items(),), level, places, device, _settings())
        with _finding:
            slot = _slot(plain, signature)
        with slot.lock:
            if slot.program is None:
                path = _path(function, signature)
                loaded = path and _load(path, signature)
                slot.program = loaded or _compile(plain, signature, path, args, kwargs)
        return slot.program(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if is_staged():
            # A trace of patched code that is made here could enter a later program.
            for source in _sources:
                source.is_intact()
            return plain(*args, **kwargs)
        places = placements((args, kwargs))
        with beside(places):
            optimise = heavy(*args, **kwargs) and not jax.config.read(_NO_OPTIMIZATIONS)
            return run(int(optimise) if on_cpu() else None, places, args, kwargs)

    return call


def optimised_jit(
    function: Callable[Arguments, Result], static: tuple[str, ...] = ()
) -> Callable[Arguments, Result]:
    """`quick_jit`, for work that repays optimised code at any size."""
    return quick_jit(function, lambda *_, **__: True, static)


def is_staged() -> bool:
    """Whether the caller has a say in how this is compiled: by a transform, a mesh or a switch."""
    current = get_opaque_trace_state()
    with jax.core.eval_context():
        in_transform = current != get_opaque_trace_state()
    no_jit = jax.config.jax_disable_jit  # type: ignore[attr-defined]
    return in_transform or no_jit or not jax.sharding.get_abstract_mesh().empty


def _settings() -> tuple[tuple[str, str], ...]:
    values = jax.config.values.items()
    settings = [(name, str(v)) for name, v in values if not name.startswith(_IDLE_SETTINGS)]
    return (*settings, ("tuning", str(tuning())))


def _path(function: Callable, signature: _Signature) -> Path | None:
    tree, types, fixed, level, places, device, settings = signature
    if not is_one_device(places) or (folder := store.folder()) is None:
        return None
    arguments = tree.unflatten([(str(t.dtype), t.shape, t.weak_type) for t in types])
    where = (device.id, device.device_kind, device.client.platform_version, *map(repr, places))
    names = (s.name(function, arguments, fixed, level, where, sorted(settings)) for s in _sources)
    return next((folder / name for name in names if name), None)


def _load(path: Path, signature: _Signature) -> Any:
    if (content := store.read(path)) is None:
        return None
    _link_lapack()
    # XLA may refuse an entry that is whole. It is then compiled again.
    with contextlib.suppress(Exception):
        program, result = pickle.loads(content)
        trees, device = (signature.tree, jax.tree.structure(result)), signature.device
        return deserialize_and_load(program, *trees, device.client, [device])
    return None


def _compile(
    plain: Any, signature: _Signature, path: Path | None, args: tuple, kwargs: dict
) -> Any:
    def whole(*args: Any, **kwargs: Any) -> Any:
        return plain(*args, **kwargs, **dict(signature.fixed))

    to_keep = path is not None and os.access(path.parent, os.W_OK)
    # A program that came from JAX's own cache is serialised without its code. A new name avoids it.
    whole.__name__ = plain.__name__ + f"_{os.urandom(6).hex()}" * to_keep
    compiled = jax.jit(whole).lower(*args, **kwargs).compile(_options(signature.level))
    if path is not None and to_keep:
        # Not every program or backend can be serialised.
        with contextlib.suppress(Exception):
            program, _, tree = serialize(compiled)
            # Equinox's tree structures do not survive pickling, but its trees do.
            store.write(path, pickle.dumps((program, tree.unflatten([0] * tree.num_leaves))))
    return compiled


@functools.cache
def _link_lapack() -> None:
    """JAX finds LAPACK when it first lowers a call to it. A loaded program would crash before."""
    factor = jax.jit(functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False))
    factor.trace(np.eye(1, dtype=np.float32)).lower(lowering_platforms=("cpu",))


def _options(level: int | None) -> dict[str, Any]:
    if level is None:
        return {}
    options = {
        "xla_backend_optimization_level": level,
        "xla_cpu_parallel_codegen_split_count": 1 + 3 * level,
        "xla_cpu_use_fusion_emitters": False,
        # It cuts each short sum into several kernels, which take a fifth of the time to compile.
        "xla_disable_hlo_passes": "tree_reduction_rewriter",
    }
    return known_options(options)


def known_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those that this version of XLA has."""
    return {name: value for name, value in options.items() if _is_known(name, value)}


@functools.cache
def _is_known(option: str, value: Any) -> bool:
    try:
        jax.jit(lambda: None).lower().compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
