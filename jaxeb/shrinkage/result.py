"""Every unit's posterior, as columns and as draws."""

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxeb.core.checks import as_key, require, whole_between
from jaxeb.core.display import format_table
from jaxeb.dependence import Dependence
from jaxeb.dependence.population import dependence_of
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.staging.sizes import power_of_two, rounded_up
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.priors import Prior
from jaxeb.samples import Sample
from jaxeb.shrinkage.lists import times_in_top
from jaxeb.shrinkage.scores import drawing, predictive

if TYPE_CHECKING:
    import pandas as pd

PerRow = Float[Numbers, "*shape"]

# Draws are made this many to a row at a time, or fewer if the rows are many.
_AT_ONCE, _MOST_HELD, _MOST_DRAWS = 256, 1 << 24, 10**7
_NOT_COLUMNS = ("data", "prior", "log_likelihood", "level", "threshold", "in_ratios")


class Shrinkage(eqx.Module):
    """Posterior summaries, as arrays of the data's shape and kind. They are NaN in missing rows.

    Where μ cannot be negative, as for counts, `lfsr`, `lfdr` and `svalue` are None, and `qvalue`
    needs a threshold.

    Attributes:
        credible_lower, credible_upper: an equal-tailed interval for μ itself. The default prior
            allows for the error of fitting it; any other is taken as known.
        lfsr: min(P(μ ≥ 0 | z), P(μ ≤ 0 | z)).
        lfdr: P(μ = 0 | z).
        svalue: the mean lfsr of all units whose lfsr is at most this one's.
        prob_beyond: P(|μ| > |threshold| | z).
        qvalue: the mean of 1 − prob_beyond, over all units in which that is at most this one's.
        prob_above: P(μ > threshold | z).
        expected_loss: E[max(threshold − μ, 0) | z], from acting as if μ were above the threshold.
        log_likelihood: of the rows under `prior`; for a selected sample, given that they were seen.
    """

    posterior_mean: PerRow
    posterior_sd: PerRow
    credible_lower: PerRow
    credible_upper: PerRow
    lfsr: PerRow | None
    lfdr: PerRow | None
    svalue: PerRow | None
    prob_beyond: PerRow
    qvalue: PerRow | None
    prob_above: PerRow
    expected_loss: PerRow
    data: Sample
    prior: Prior
    log_likelihood: Float[ArrayLike, ""]
    level: Float[ArrayLike, ""]
    threshold: Float[ArrayLike, ""]
    in_ratios: bool = eqx.field(static=True, default=False)

    def draws(self, count: int = 1000, key: Any = 0) -> Float[Numbers, "count *shape"]:
        """Independent draws of each row's μ from its posterior. `key` is a JAX key or a seed."""
        parts = list(self._batches(count, key))
        return namespace(self.posterior_mean).hstack(parts).T.reshape(count, *self.data.shape)

    def prob_top(self, k: int, draws: int | None = None, key: Any = 0) -> PerRow:
        """Each row's chance that its μ is among the k largest, to within about 0.5 / √draws.

        By default there are 8,192 draws, falling to 256 as the rows grow from 8,192 to 262,144.
        """
        if self.data.counts is not None:
            raise ValueError("The top k are single units: give one row for each, and no counts.")
        size, xp = math.prod(self.data.shape), namespace(self.posterior_mean)
        k, missing = whole_between(k, "k", 1, size), xp.isnan(self.posterior_mean)
        require(k <= size - missing.sum(), k, "k", "not exceed the number of rows with a value")
        draws = min(max((1 << 26) // size, 256), 8192) if draws is None else draws
        times: Any = sum(times_in_top(batch, k) for batch in self._batches(draws, key))
        return xp.where(missing, np.nan, times.reshape(missing.shape) / draws)

    def log_predictive(self, again: Sample) -> PerRow:
        """The log density of a second observation of each row's unit, given its first.

        For new units, use `shrink(new, result.prior).log_likelihood`.
        """
        if not isinstance(again, Sample) or again.shape != self.data.shape:
            raise ValueError(
                f"again must be a sample of the same units, of shape {self.data.shape}, with NaN "
                "where one was not observed again."
            )
        if again.plain() is not again or again.parameter_name != self.data.parameter_name:
            raise ValueError(
                f"again must measure a {self.data.parameter_name}, with no selection or censoring; "
                f"got a {type(again).__name__}."
            )
        return namespace(self.posterior_mean).asarray(predictive(self.data, again, self.prior))

    def _batches(self, count: int, key: Any) -> Iterator[Float[Numbers, "rows draws"]]:
        count, key = whole_between(count, "The number of draws", 1, _MOST_DRAWS), as_key(key)
        size = min(
            rounded_up(count), _AT_ONCE, power_of_two(_MOST_HELD // self.posterior_mean.size)
        )
        message = "Draws have no derivative, since the choice of a component jumps."
        given: Any = self.data, self.prior
        data, prior = (refuse_derivative(x, message) if is_traced(x) else x for x in given)
        draw = drawing(data, prior, size)
        for start in range(0, count, size):
            yield draw(jax.random.fold_in(key, start))[:, : count - start]

    def columns(self) -> dict[str, Numbers]:
        """The summaries by name, flattened."""
        names = (field.name for field in dataclasses.fields(self) if field.name not in _NOT_COLUMNS)
        return {name: a.reshape(-1) for name in names if (a := getattr(self, name)) is not None}

    def as_ratios(self) -> "Shrinkage":
        """For data that are logarithms of ratios: the mean, interval and threshold as ratios."""
        names = ("posterior_mean", "credible_lower", "credible_upper", "threshold")
        ratios = {name: namespace(self.posterior_mean).exp(getattr(self, name)) for name in names}
        return self if self.in_ratios else dataclasses.replace(self, in_ratios=True, **ratios)

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({name: np.asarray(a) for name, a in self.columns().items()})

    @property
    def dependence(self) -> Dependence | None:
        """How the prior varies with the noise and the covariates, if it was free to."""
        return dependence_of(self.prior)

    def describe(self) -> str:
        lines = {
            "class": self.prior.priors.common().describe(),
            "dependence": self.dependence and self.dependence.describe(),
            "log-likelihood": f"{self.log_likelihood:.4f}",
            "discoveries": self._discoveries(),
        }
        return (
            f"Posteriors of {self.posterior_mean.size:,} rows, with {100 * self.level:.10g}% "
            f"credible intervals and a threshold of {self.threshold:g}"
        ) + "".join(f"\n  {name:<16}{text}" for name, text in lines.items() if text)

    def _discoveries(self) -> str:
        def units(chosen: Numbers) -> str:
            return f"{(chosen * (1 if self.data.counts is None else self.data.counts)).sum():,.0f}"

        alpha, found = 1 - self.level, []
        if self.svalue is not None:
            chosen, no_effect = self.svalue <= alpha, float(self.in_ratios)
            positive = units(chosen & (self.posterior_mean > no_effect))
            signs = "" if self.data.folded else f" ({positive} positive)"
            found.append(f"{units(chosen)} with svalue ≤ {alpha:.3g}{signs}")
        if self.qvalue is not None:
            found.append(f"{units(self.qvalue <= alpha)} with qvalue ≤ {alpha:.3g}")
        return "; ".join(found)

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.log_likelihood):
            return f"Posteriors, traced or batched, of shape {self.posterior_mean.shape}"
        return f"{self.describe()}\n{format_table(self.columns())}"
