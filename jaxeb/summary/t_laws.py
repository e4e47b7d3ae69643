"""Units whose Student noise differs in df, or is a mixture, and not only in its standard error.

Each level keeps moments of x = log scale and τ = 1 / df for each t law of the mixture. Its units
are replaced by the two values of τ that match three moments (Gauss's rule), at the mean x.
"""

from typing import Any, NamedTuple, TypeGuard

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxeb.families import KnownScaleStudentSample, StudentSample
from jaxeb.families.student import t_laws
from jaxeb.kernels.staging.tracing import Numbers, namespace
from jaxeb.samples import Sample

MOMENTS_PER_LAW = 7
# Bounds on derivatives of the t distribution function, whose peaks are at τ = 0: the second and
# the fourth in τ, and the mixed one in τ and x.
SECOND, FOURTH, MIXED = 0.46, 68.0, 0.29
# Below this variance of τ one node errs by under 3e-7.
_NARROW = 1e-6


class Nodes(NamedTuple):
    """`share` is of a level's units. `variance` is that of x, and `error` bounds what τ adds."""

    noise: Float[Array, "levels nodes"]
    df: Float[Array, "levels nodes"]
    share: Float[Array, "levels nodes"]
    needed: Bool[Array, "levels nodes"]
    variance: Float[Array, " levels"]
    error: Float[Array, " levels"]


def has_own_laws(sample: Sample) -> TypeGuard[StudentSample]:
    return isinstance(sample, StudentSample) and bool(sample.parts or sample.df.ndim)


def template_of(sample: Sample) -> Sample:
    """`sample.template`, whose df is a placeholder if the tally holds the units' own."""
    if sample.selection() is None and has_own_laws(sample.plain()):
        return KnownScaleStudentSample(0.0, 1.0, np.inf)
    return sample.template


def with_df(template: Sample, df: Any) -> Sample:
    return eqx.tree_at(lambda sample: sample.df, template, df)


def law_terms(rows: Sample) -> list[Numbers]:
    """What each row adds to the moments: for each law, its share times 1, x, x², and τ to τ⁴."""
    terms: list = []
    for share, scale, df in t_laws(rows) if has_own_laws(rows) else ():
        x, tau = namespace(scale).log(scale), 1 / df
        terms += [share * term for term in (1.0, x, x * x, tau, tau**2, tau**3, tau**4)]
    return terms


def first_df(moments: np.ndarray) -> np.ndarray:
    """The harmonic mean of the df of the first law."""
    with np.errstate(divide="ignore"):
        return np.asarray(moments[0].sum() / moments[3].sum())


def nodes(moments: Numbers) -> Nodes:
    """From the sums of `law_terms` in each level."""
    units, *sums = jnp.transpose(moments.reshape(-1, MOMENTS_PER_LAW, moments.shape[1]), (1, 2, 0))
    total = units.sum(1, keepdims=True)
    share = units / jnp.where(total > 0, total, 1.0)
    # A law with next to no share is counted as error, and costs nothing.
    used = share > 1e-9
    x, xx, tau, t2, t3, t4 = (jnp.where(used, each, 0) / jnp.where(used, units, 1) for each in sums)
    spread, variance = jnp.maximum(xx - x**2, 0.0), jnp.maximum(t2 - tau**2, 0.0)
    third = t3 - 3 * tau * t2 + 2 * tau**3
    fourth = t4 - 4 * tau * t3 + 6 * tau**2 * t2 - 3 * tau**4

    two = variance > _NARROW
    safe = jnp.where(two, variance, 1.0)
    middle = jnp.where(two, third / safe / 2, 0.0)
    half = jnp.sqrt(middle**2 + safe)
    lower = jnp.where(two, (half + middle) / (2 * half), 1.0)
    taus = jnp.hstack([tau + jnp.where(two, middle + side * half, 0.0) for side in (-1, 1)])

    remainder = FOURTH / 24 * jnp.maximum(fourth - variance**2 - third**2 / safe, 0.0)
    error = jnp.where(two, jnp.minimum(remainder, SECOND * variance), SECOND * variance / 2)
    both = spread * variance
    error += MIXED * jnp.where(both > 1e-24, jnp.sqrt(jnp.maximum(both, 1e-24)), 0.0)
    return Nodes(
        noise=jnp.tile(jnp.exp(x), 2),
        df=1 / jnp.maximum(taus, 1e-30),
        share=jnp.hstack([share * used * lower, share * (1 - lower)]),
        needed=jnp.hstack([used, two]),
        variance=(share * spread).sum(1),
        error=(share * jnp.where(used, error, 1.0)).sum(1),
    )
