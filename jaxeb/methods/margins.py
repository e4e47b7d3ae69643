"""What the error of the fitted prior of the variances adds to an interval."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxeb.families.moderation import moderated
from jaxeb.families.variances import VariancePrior
from jaxeb.kernels.staging.compiling import quick_jit
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.methods.certified import CertifiedEngine, estimates_of
from jaxeb.targets import Target

Pairs = Float[Array, "targets 2"]


@functools.partial(quick_jit, heavy=lambda _, rows: len(rows[1]) > 64)
def widened(
    shared: tuple[CertifiedEngine, VariancePrior, Numbers], rows: tuple[Target, Pairs]
) -> Pairs:
    """Each end, moved out by the normal quantile times the error of the plug-in estimate.

    The margins are added, not their squares: a part of the interval's own is a bound on bias.
    """
    (engine, nearby, level), (targets, ends) = shared, rows
    values = jax.lax.map(
        lambda each: estimates_of(moderated(targets, each), engine.plug_in), nearby
    )
    squares = jnp.nansum((values[::2] - values[1::2]) ** 2, axis=0)
    error = jnp.sqrt(jnp.where(squares > 0, squares, 1.0)) * (squares > 0)
    quantile = jnp.maximum(-jax.scipy.special.ndtri((1 - level) / sum(engine.settings.ends)), 0.0)
    return jnp.clip(ends + quantile * error[:, None] * jnp.array([-1, 1]), *targets.limits)
