"""What several of the other papers' methods share."""

from typing import Any

import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from jaxeb.core.settings import Settings
from jaxeb.kernels.staging.sizes import rounded_up
from jaxeb.kernels.staging.tracing import concrete
from jaxeb.samples import Sample
from jaxeb.summary import Summary

MOST_TRIALS = 247
_TRACED_SIZE = 64


def tail_share(settings: Settings) -> Any:
    """The error that each end may have."""
    return settings.alpha / sum(settings.ends)


def critical(settings: Settings, parts: int = 1) -> Float[Array, ""]:
    """The normal quantile for each of so many bounds that must all hold."""
    return -ndtri(jnp.asarray(tail_share(settings) / parts))


def family_name(sample: Sample) -> str:
    """Such as "a censored PoissonSample"."""
    marks = {"selected ": sample.selection(), "censored ": sample.ranges()}
    kind = "".join(word for word, mark in marks.items() if mark is not None)
    return f"a {kind}{type(sample.plain()).__name__}"


def scores_size(summary: Summary, spare: int) -> int:
    """An array size for the scores of a binomial unit, and `spare` more. Few sizes compile."""
    highest = concrete(summary.tally.highest)
    if highest is None:
        return _TRACED_SIZE + spare
    return rounded_up(int(min(highest.max(initial=0), MOST_TRIALS)) + spare + 1, 32)
