"""The likelihood of each row under each component, in blocks, so that one shape serves all data."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxeb.dependence.model import Moves
from jaxeb.dependence.prior import moved, standardised
from jaxeb.families import CustomSample, ScaledChiSquaredSample
from jaxeb.kernels.staging.compiling import optimised_jit
from jaxeb.kernels.staging.rows import take_padded
from jaxeb.models import log_marginal, log_selection
from jaxeb.models.base import pair_of
from jaxeb.models.likelihood import observation_of
from jaxeb.models.selection import log_seen
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample
from jaxeb.samples.rows import Rows
from jaxeb.shrinkage import student
from jaxeb.shrinkage.components import Vector

# Where each entry is an integral, spare columns cost more than further calls.
_ROWS, _COLUMNS, _DEAR_COLUMNS = 256, 48, 12


class Columns(NamedTuple):
    logs: Float[np.ndarray, "rows K"]
    """Given that the row was seen."""
    seen: Float[np.ndarray, "*rows K"]
    """The chance to be seen: for each row, if they differ in it."""
    means: Vector
    variances: Vector


def tabulate(data: Sample, rows: Rows, moves: Moves | None, priors: PriorClass) -> Columns:
    """For rows that stand for `data`, and components of τ's prior."""
    if not rows.discrete:
        rows, moves = standardised(rows, moves), None
    reach = max(np.abs(leaf).max() for leaf in jax.tree.leaves(priors))
    noises, count = student.node_count(rows, reach), rows.shape[0]
    blocks, columns = _blocks((rows.replace(counts=None), moves), count, _ROWS), []
    is_dear = isinstance(data.plain(), CustomSample | ScaledChiSquaredSample)
    for some in _blocks(priors, priors.size, _DEAR_COLUMNS if is_dear else _COLUMNS):
        logs, means, variances = zip(
            *(_block(b, m, some, reach, noises) for b, m in blocks), strict=True
        )
        if data.selection_varies():
            selection: Any = np.vstack([log_seen(b, some) for b, _ in blocks])[:count]
        else:
            selection = log_selection(data, some)
        seen = np.ones(some.size) if selection is None else np.exp(selection)
        columns.append([np.vstack(logs)[:count], seen, means[0], variances[0]])
    return Columns(*(np.hstack(each)[..., : priors.size] for each in zip(*columns, strict=True)))


def _blocks(tree: Any, count: int, size: int) -> list[Any]:
    return [
        take_padded(tree, np.arange(i, min(i + size, count)), size) for i in range(0, count, size)
    ]


@functools.partial(optimised_jit, static=("noises",))
def _block(
    rows: Rows, moves: Moves | None, priors: PriorClass, reach: float, noises: int | None
) -> tuple[Array, ...]:
    laws: Any = priors.components()
    if moves is not None:
        own = moved(laws, Moves(moves.shift[:, None], moves.scale[:, None], *np.zeros(4)))
        logs = pair_of(observation_of(rows), own).log_marginal()
    elif noises is None:
        logs = log_marginal(rows, priors)
    else:
        logs = jnp.log(student.likelihoods(rows, laws.location, laws.scale, reach, noises))
    return logs, laws.mean(), laws.variance()
