"""A fitted dependence of the prior on the noise and the covariates."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxeb.core.arrays import known_in_place, stays_on_device
from jaxeb.core.checks import warn
from jaxeb.dependence.links import link_of
from jaxeb.dependence.terms import Curve, Factor
from jaxeb.kernels.staging.tracing import Numbers, is_traced, namespace
from jaxeb.samples import Sample
from jaxeb.samples.labels import as_text

PerRow = Float[Numbers, "*rows"]
PerDraw = Float[Numbers, "*rows draws"]

_LOCATIONS = {"identity": "location", "log": "rate", "logit": "odds"}
_FAMILIES = {"identity": "normal or Student", "log": "Poisson", "logit": "binomial"}
# Effects are at most this many times rarer in one unit than on average. Very noisy units cannot
# show that they have none, but seem to if their noise is overstated, and would all get [0, 0].
_MOST_RARER = 8


class Moves(NamedTuple):
    """What takes τ's prior to each row's own."""

    shift: PerRow
    scale: PerRow
    null_odds: PerRow
    """The factor on the odds that μ is exactly 0."""
    shift_variance: PerRow
    """With the next two, the covariance of the errors in the shift and the log scale."""
    covariance: PerRow
    scale_variance: PerRow


class Dependence(eqx.Module):
    """link(μ) = shift(x) + scale(x) · link(τ), where τ has one prior for all units.

    x is a unit's noise and covariates. At the centre of the data the shift is 0 and the scale is 1.
    If `null_share` is positive, μ is instead exactly 0 with a chance that depends on x too.

    Attributes:
        terms: that of the noise, and then one for each of `names`.
        coefficients: of the location, the log scale and the null's log odds, on a constant and the
            terms' columns. The location is where link(τ) = `pivot` goes.
        root: how the first two move with each of some independent errors of unit variance.
        pivot_root: the part of the location's move that τ's own prior takes up.
    """

    link: str = eqx.field(static=True)
    noise_name: str = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    terms: tuple[Curve | Factor, ...]
    coefficients: Float[Numbers, "3 columns"]
    pivot: Float[Numbers, ""]
    null_share: Float[Numbers, ""]
    root: Float[Numbers, "2 draws columns"]
    pivot_root: Float[Numbers, " draws"]

    def __check_init__(self) -> None:
        """A file may hold anything."""
        columns, draws = 1 + sum(len(term.kinds()) for term in self.terms), len(self.pivot_root)
        shapes = [*map(np.shape, (self.coefficients, self.root, self.pivot, self.null_share))]
        if (
            shapes != [(3, columns), (2, draws, columns), (), ()]
            or len(self.terms) != len(self.names) + 1
            or self.link not in _LOCATIONS
            or not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self))
        ):
            raise ValueError("the parts of its dependence do not fit together")

    def __call__(self, sample: Sample) -> tuple[PerRow, PerRow]:
        """Each row's shift and scale."""
        fit, design = self._design(sample)
        shift, scale, _ = (x.reshape(sample.shape) for x in fit._values(design))
        return shift, scale

    def errors(self, sample: Sample) -> tuple[PerDraw, PerDraw]:
        """The changes in each row's shift and log scale under independent errors of the fit.

        Their squares sum to the squared standard error. There are 10 draws without covariates, and
        otherwise a multiple of 10; those not needed come last, and are 0. Linear effects count
        even if they were shrunk to 0, by their standard error and by what the shrinkage took off.
        """
        fit, design = self._design(sample)
        shift, scale = fit._errors(design, fit._values(design)[1])
        return shift.T.reshape(*sample.shape, -1), scale.T.reshape(*sample.shape, -1)

    def moves(self, sample: Sample) -> Moves:
        fit, design = self._design(sample)
        shift, scale, odds = fit._values(design)
        draws = np.flatnonzero(fit.root.any((0, 2))) if namespace(design) is np else slice(None)
        a, b = fit._errors(design, scale, draws)
        sums = (namespace(a).einsum("dr,dr->r", *pair) for pair in ((a, a), (a, b), (b, b)))
        return Moves(*(x.reshape(sample.shape) for x in (shift, scale, odds, *sums)))

    def effects(self) -> dict[str, list[str]]:
        """For each feature of the prior that varies, the variables that it varies with."""
        features = _LOCATIONS[self.link], "scale", "share of zeros"
        names = (self.noise_name, *self.names)
        ends = np.cumsum([1, *(len(term.kinds()) for term in self.terms)])
        found = {
            feature: [name for name, part in zip(names, parts, strict=True) if part.any()]
            for feature, row in zip(features, np.asarray(self.coefficients), strict=True)
            for parts in [np.split(row, ends)[1:-1]]
        }
        return {feature: used for feature, used in found.items() if used}

    def variables(self) -> list[str]:
        """Those that have any effect."""
        used = {name for names in self.effects().values() for name in names}
        return [name for name in (self.noise_name, *self.names) if name in used]

    def describe(self) -> str:
        parts = [f"{feature} on {_listed(used)}" for feature, used in self.effects().items()]
        if idle := [x for x in (self.noise_name, *self.names) if x not in self.variables()]:
            parts.append(f"none found on {_listed(idle, 'or')}")
        return "; ".join(parts)

    def warn_of_novelty(self, sample: Sample) -> None:
        """Name the covariates whose values the fit has not seen the like of."""
        used = self.variables()
        given = _variables(self.names, self.terms, sample)[1:]
        for name, term, (column, labels) in zip(self.names, self.terms[1:], given, strict=True):
            if name not in used or (x := known_in_place(column)) is None:
                continue
            xp = namespace(x)
            if isinstance(term, Factor):
                seen = [labels[int(code)] for code in np.array(xp.unique(x)) if code == code]
                if new := sorted(set(seen) - set(term.labels)):
                    shown = ", ".join(map(repr, new[:3])) + f" and {len(new) - 3:,} more" * (
                        len(new) > 3
                    )
                    warn(
                        f"The fit has no effect for {shown} of the covariate {name!r}. Those rows "
                        "get that of an average label, and wider intervals."
                    )
            elif far := xp.sum((x < term.limits[0]) | (x > term.limits[1])):
                low, high = np.asarray(term.limits)
                warn(
                    f"The covariate {name!r} lies far from the bulk of its fitted values in "
                    f"{far:,} of {x.size:,} rows. Its effect is held constant outside "
                    f"{low:.3g} to {high:.3g}."
                )

    def _design(self, sample: Sample) -> tuple["Dependence", Float[Numbers, "columns rows"]]:
        if ("identity" if sample.additive_noise else link_of(sample.plain())) != self.link:
            raise ValueError(
                f"This prior depends on the {self.noise_name} of {_FAMILIES[self.link]} data, so "
                f"it does not suit a {type(sample.plain()).__name__}."
            )
        fit = self if is_traced(self) else jax.tree.map(np.asarray, self)
        return fit, design_of(fit.names, fit.terms, sample, is_traced(self))

    def _values(self, design: Any) -> tuple[Any, Any, Any]:
        xp = namespace(design)
        location, log_scale, log_odds = self.coefficients @ design
        scale = xp.exp(xp.clip(log_scale, -50, 50))
        most_odds = 1 + (_MOST_RARER - 1) / xp.maximum(self.null_share, 1e-9)
        odds = xp.minimum(xp.exp(xp.clip(log_odds, -50, 50)), most_odds)
        return location - self.pivot * scale, scale, odds

    def _errors(self, design: Any, scale: Any, draws: Any = slice(None)) -> tuple[Any, Any]:
        location, log_scale = self.root[:, draws] @ design
        return location - scale * (self.pivot * log_scale + self.pivot_root[draws, None]), log_scale


def design_of(
    names: Sequence[str], terms: Sequence[Curve | Factor], sample: Sample, traced: bool = False
) -> Float[Numbers, "columns rows"]:
    """A constant and the columns of each term, for the flattened rows."""
    given = _variables(names, terms, sample)
    values = [x for x, _ in given]
    xp = jnp if traced or is_traced(values) or stays_on_device(values) else np
    columns = [
        term.columns(xp.broadcast_to(xp.asarray(x, float), sample.shape).reshape(-1), labels)
        for term, (x, labels) in zip(terms, given, strict=True)
    ]
    return xp.concatenate([xp.ones((1, math.prod(sample.shape))), *columns])


def _variables(
    names: Sequence[str], terms: Sequence[Curve | Factor], sample: Sample
) -> list[tuple[Numbers, Any]]:
    """The values and any labels, of the noise and of each covariate in `names`."""
    held = sample.covariates
    given = (
        {}
        if held is None
        else dict(zip(held.names, zip(held.columns, held.labels, strict=True), strict=True))
    )
    if lacking := [repr(name) for name in names if name not in given]:
        raise ValueError(
            f"The prior was fitted with covariates that these rows lack: {_listed(lacking)}. Give "
            "them under the same names, with NaN where a value is unknown."
        )
    found: list[tuple[Numbers, Any]] = [(sample.noise, None)]
    for name, term in zip(names, terms[1:], strict=True):
        x, labels = given[name]
        if isinstance(term, Factor) and labels is None and not is_traced(x):
            # A few new rows may have only labels that look like numbers.
            values = np.unique(np.asarray(x)[~np.isnan(x)])
            x, labels = (
                np.where(np.isnan(x), np.nan, values.searchsorted(x)),
                (*map(as_text, values),),
            )
        if isinstance(term, Factor) == (labels is None) and (labels is None or labels):
            kinds = ("labels", "numbers")[:: 1 if labels is None else -1]
            raise ValueError(
                f"The covariate {name!r} was fitted as {kinds[0]}, but here holds {kinds[1]}."
            )
        found.append((x, labels))
    return found


def _listed(words: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
