"""Arguments that posterior and linear targets have in common."""

import operator
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.arrays import Condition
from jaxeb.kernels.staging.tracing import Numbers, concrete
from jaxeb.priors.distribution import Function, Values
from jaxeb.samples import Sample
from jaxeb.targets.among import Among

At = Sample | Among


def points(at: At) -> At:
    """The argument `at` of a target, which has no use for counts or clusters."""
    if isinstance(at, Among):
        return at
    if not isinstance(at, Sample):
        raise ValueError(f"at must be a sample, such as NormalSample(z); got {type(at).__name__}.")
    return at.replace(counts=None, clusters=None)


def interval_rules(lower: Numbers, upper: Numbers) -> list[Condition]:
    return [
        Condition("lower", "not exceed upper, and neither may be NaN", operator.le, (lower, upper))
    ]


def event(name: str, lower: Numbers, upper: Numbers) -> str:
    """Such as "μ ≥ 0". An end that is not one known number goes by its name."""

    def shown(end: Numbers, otherwise: str) -> str:
        known = concrete(end) if eqx.is_array(end) else None
        return otherwise if known is None or np.unique(known).size > 1 else f"{known.max():g}"

    low, high = shown(lower, "lower"), shown(upper, "upper")
    if high == "inf":
        return f"{name} ≥ {low}"
    return f"{name} ≤ {high}" if low == "-inf" else f"{low} ≤ {name} ≤ {high}"


def probability(name: str, array: Numbers) -> Condition:
    return Condition(name, "lie strictly between 0 and 1", lambda p: (p > 0) & (p < 1), (array,))


def column(argument: Numbers) -> Values:
    """An argument of a flat target, to broadcast against the components."""
    return jnp.expand_dims(argument, -1)


def elementwise(h: Callable) -> Function:
    """`h`, a JAX function of one number, for arrays of any shape."""

    def apply(mu: Values) -> Values:
        values = jax.vmap(lambda x: jnp.asarray(h(x), float))(mu.ravel())
        if values.size != mu.size:
            raise ValueError(f"h must return one number for each μ; got shape {values.shape[1:]}.")
        return values.reshape(mu.shape)

    return apply


def raw_estimate(sample: Sample) -> Numbers:
    return sample.z / sample.noise if sample.discrete else sample.z
