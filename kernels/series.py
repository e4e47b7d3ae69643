"""Elementwise series and continued fractions, run to convergence and differentiable both ways."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

_TOLERANCE = 1e-15
_MAX_TERMS = 1 << 22


class Partial(NamedTuple):
    """A sum so far, its last term, and whatever the next term needs."""

    total: Array
    term: Array
    carry: tuple[Array, ...] = ()


def series(
    first: Callable[..., Partial], advance: Callable[..., Partial]
) -> Callable[..., Float[Array, "..."]]:
    """The function of some parameters that sums `first(*p)`, then `advance(m, partial, *p)`."""

    @jax.custom_jvp
    def limit(*parameters: Array) -> Array:
        start = _broadcast(first(*parameters), parameters)
        return _run(lambda m, state: (advance(m, state[0], *parameters),), (start,))[0]

    def with_slope(parameters, index):
        # The derivative has its own stopping rule: at a whole-number parameter the terms can
        # vanish at once while their derivatives do not.
        def at(value):
            return (*parameters[:index], value, *parameters[index + 1 :])

        def step(m, state):
            return jax.jvp(lambda s, p: advance(m, s, *at(p)), (state[0], x), (state[1], one))

        x, one = parameters[index], jnp.ones_like(parameters[index])
        return _run(step, jax.jvp(lambda p: _broadcast(first(*at(p)), parameters), (x,), (one,)))

    @functools.partial(limit.defjvp, symbolic_zeros=True)
    def limit_jvp(parameters, tangents):
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        runs = {i: with_slope(parameters, i) for i in moving}
        value = runs[moving[0]][0] if moving else limit(*parameters)
        return value, sum((runs[i][1] * tangents[i] for i in moving), jnp.zeros_like(value))

    return limit


def continued_fraction(
    leading: Callable[..., Array], terms: Callable[..., tuple[Array, Array]]
) -> Callable[..., Float[Array, "..."]]:
    """b₀ + a₁/(b₁ + a₂/(b₂ + …)) by Steed's method, from `leading(*p)` and `terms(m, *p)`."""

    def first(*parameters):
        a, b = terms(1.0, *parameters)
        return Partial(leading(*parameters) + a / b, a / b, (1 / b,))

    def advance(m, partial, *parameters):
        a, b = terms(m + 1, *parameters)
        product = a * partial.carry[0]
        reciprocal = 1 / (b + product)
        term = -product * reciprocal * partial.term
        return Partial(partial.total + term, term, (reciprocal,))

    return series(first, advance)


def _broadcast(partial: Partial, parameters: tuple[Array, ...]) -> Partial:
    shape = jnp.broadcast_shapes(*map(jnp.shape, parameters))
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape), partial)


def _run(step: Callable, start: tuple[Partial, ...]) -> list[Array]:
    def unsettled(partials):
        # A NaN compares false, so bad input stops at once.
        flags = [jnp.abs(p.term) > _TOLERANCE * jnp.abs(p.total) for p in partials]
        return functools.reduce(jnp.logical_or, flags)

    _, end = jax.lax.while_loop(
        lambda state: (state[0] < _MAX_TERMS) & unsettled(state[1]).any(),
        lambda state: (state[0] + 1, tuple(step(*state))),
        (jnp.float64(1), tuple(start)),
    )
    return [jnp.where(unsettled(end), jnp.nan, partial.total) for partial in end]
