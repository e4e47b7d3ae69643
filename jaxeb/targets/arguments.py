"""Arguments that posterior and linear targets have in common."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxeb.priors.distribution import Function, Values
from jaxeb.samples.arrays import Numbers, Rule


def interval_rules(lower: Numbers, upper: Numbers) -> list[Rule]:
    return [Rule("lower", "not exceed upper, and neither may be NaN", operator.le, (lower, upper))]


def probability(name: str, array: Numbers) -> Rule:
    return Rule(name, "lie strictly between 0 and 1", lambda p: (p > 0) & (p < 1), (array,))


def column(argument: Numbers) -> Values:
    """An argument of a flat target, to broadcast against the components."""
    return jnp.expand_dims(argument, -1)


def checked_function(h: Any) -> Callable:
    if not callable(h):
        raise ValueError(f"h must be a function of μ; got {type(h).__name__}.")
    return h


def elementwise(h: Callable) -> Function:
    """`h`, a JAX function of one number, for arrays of any shape."""

    def apply(mu: Values) -> Values:
        values = jax.vmap(lambda x: jnp.asarray(h(x), float))(mu.ravel())
        if values.size != mu.size:
            raise ValueError(f"h must return one number for each μ; got shape {values.shape[1:]}.")
        return values.reshape(mu.shape)

    return apply
