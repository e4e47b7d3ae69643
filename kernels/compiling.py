"""Compiling with less effort, since on a CPU the first call is mostly compilation."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Up to this many entries, optimised code would never win back the time it takes to make.
LIGHT_ENTRIES = 1 << 17


def quick_jit(
    function: Callable[Arguments, Result], heavy: Callable[..., bool] = lambda *_, **__: False
) -> Callable[Arguments, Result]:
    """`jax.jit` that compiles several times faster on a CPU when called outside any transform.

    The code is left unoptimised unless `heavy`, given the same arguments, is true. Then it gets
    the first level of optimisation, which runs as fast as the highest.
    """
    plain = jax.jit(function)

    @functools.cache
    def with_effort(level: int) -> Callable[..., Result]:
        return jax.jit(plain, compiler_options=_options(level))

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        # JAX takes compiler options only from the outermost jit.
        if jax.default_backend() != "cpu" or _in_transform():
            return plain(*args, **kwargs)
        optimise = heavy(*args, **kwargs) and not jax.config.read("jax_disable_most_optimizations")
        return with_effort(int(optimise))(*args, **kwargs)

    return call


def _in_transform() -> bool:
    current = get_opaque_trace_state()
    with jax.core.eval_context():
        return current != get_opaque_trace_state()


@functools.cache
def _options(level: int) -> dict[str, Any]:
    """Those that this version of XLA knows."""
    options: dict[str, Any] = {
        "xla_backend_optimization_level": level,
        "xla_cpu_parallel_codegen_split_count": 1 + 3 * level,
        "xla_cpu_use_fusion_emitters": False,
    }
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {"xla_backend_optimization_level": level}
    return options
