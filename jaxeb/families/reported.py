"""Estimates and their standard errors, from what a results table reports in their place."""

import decimal
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxeb.core.arrays import Condition, as_columns, as_floats, common_shape
from jaxeb.core.checks import require, warn
from jaxeb.kernels.grids import scattered
from jaxeb.samples.screening import RATIOS

Floats = Float[np.ndarray, "*rows"]

# Below this a float loses digits, and then becomes 0.
_FAINT = 1e-300
# SciPy's t quantile is not to be trusted beyond this −log₁₀ p.
_FAR_TAIL = 100
# So many zeros show that a column is rounded, which matters where it moves an se by this share.
_FEWEST_ZEROS, _ROUGH = 10, 0.02
_FEWEST_OTHERS = 20


class PValues(NamedTuple):
    """−log₁₀ p, and the rows in which p is known only to be less than that says."""

    log10p: Floats
    below: Bool[np.ndarray, "*rows"]


class FromResults:
    """The constructor that the families of estimates with standard errors share."""

    @classmethod
    def from_results(
        cls: Any,
        value: Any,
        *,
        se: Any = None,
        variance: Any = None,
        statistic: Any = None,
        p: Any = None,
        log10p: Any = None,
        ci: tuple[Any, Any] | None = None,
        ci_level: float = 0.95,
        ratio: bool = False,
        **others: Any,
    ) -> Any:
        """The sample of a results table. Give one of the arguments from `se` to `ci`.

        Args:
            value: the estimates.
            statistic: z or t, which is value / se.
            p: two-sided p-values. Give them as text to keep those below 1e-308, and the digits of
                a printed 0.000. An se that the digits leave open is taken from other rows.
            log10p: −log₁₀ p.
            ci: the lower and upper confidence limits, at `ci_level`.
            ratio: `value` and `ci` are odds, risk or hazard ratios. The sample holds their
                logarithms, and the other arguments refer to those. See a result's `as_ratios`.
            others: the family's own arguments. With `df`, p-values and limits are from a t law.
        """
        given = {"se": se, "variance": variance, "statistic": statistic, "p": p, "log10p": log10p}
        given = {name: x for name, x in (given | {"ci": ci}).items() if x is not None}
        if len(given) != 1:
            raise ValueError("Give exactly one of se, variance, statistic, p, log10p and ci.")
        ((kind, reported),) = given.items()
        z, se = estimates(value, kind, reported, others.get("df"), ci_level, ratio)
        return cls(abs(z) if cls.folded else z, se, **others)


def estimates(
    value: Any, kind: str, reported: Any, df: Any, ci_level: float, ratio: bool
) -> tuple[Floats, Floats]:
    """The estimates, or their logarithms, and the standard errors that `reported` implies."""
    if kind == "p":
        kind, reported = "log10p", p_values(reported)
    reported, below = reported if isinstance(reported, PValues) else (reported, False)
    if kind == "ci" and len(reported) != 2:
        raise ValueError("ci must be a pair: the lower limits, and the upper ones.")
    names = ["value", *(["lower", "upper"] if kind == "ci" else [kind])]
    given = as_columns(value, *(reported if kind == "ci" else [reported]))
    columns = {name: np.asarray(as_floats(x, name)) for name, x in zip(names, given, strict=True)}
    common_shape(**columns, df=np.asarray(df))
    value, *parts = columns.values()
    if kind == "ci":
        wording = "lie between its lower and upper limits"
        require(~((value < parts[0]) | (value > parts[1])), value, "The value", wording)
    with np.errstate(divide="ignore", invalid="ignore"):
        if ratio:
            # An empty cell of a 2 × 2 table gives a ratio of 0 or inf, and no estimate.
            value = np.where((value == 0) | (value == np.inf), np.nan, logarithm(value, "Ratios"))
        if kind == "se":
            return value, parts[0]
        if kind == "variance":
            require(~(parts[0] < 0), parts[0], "The variance", "not be negative")
            return value, np.sqrt(parts[0])
        if kind == "ci":
            lower, upper = (logarithm(x, "Limits of ratios") if ratio else x for x in parts)
            if not ratio and _is_symmetric_in_logs(value, lower, upper):
                warn(RATIOS)
            require(0 < ci_level < 1, ci_level, "The level of the limits", "lie between 0 and 1")
            return value, (upper - lower) / (2 * sizes(-np.log10(1 - ci_level), df))
        if kind == "statistic" and np.sum(value < 0) > 5 and not np.any(parts[0] < 0):
            warn(
                "The estimates have both signs, and the statistics do not. If they are χ² or F, "
                "and not |z| or |t|, the results are wrong: give the p-values in their place."
            )
        size = abs(parts[0]) if kind == "statistic" else sizes(parts[0], df)
        return value, _from_sizes(*np.broadcast_arrays(value, size, below))


def _from_sizes(value: Floats, size: Floats, is_bound: Bool[np.ndarray, "*rows"]) -> Floats:
    """|value| / |z|, which is a range where p is a bound, or rounding leaves few digits of either.

    Any fixed point of that range goes with z, and a fit takes that for a dependence on the noise.
    So those rows get well-measured standard errors of other rows, spread over their range.
    """
    distance = abs(value)
    se = np.where(value == 0, np.nan, distance / size)
    half = step = 0.0
    if np.sum((value == 0) & (size > 0)) >= _FEWEST_ZEROS and np.any(distance > 0):
        # Ratios have a digit more below 1 than above it.
        up, down = (np.min(x, where=x > 0, initial=np.inf) / 2 for x in (value, -value))
        half = np.select(
            [value > 0, value < 0], [up, down], max(x for x in (up, down) if x < np.inf)
        )
    if np.sum((size == 0) & (distance > 0)) >= _FEWEST_ZEROS:
        step = np.min(size, where=size > 0, initial=np.inf) / 2
    rough = is_bound | (half > _ROUGH * distance) | (step > _ROUGH * size)
    rough &= ~np.isnan(value + size)
    if not rough.any():
        return se
    usable = np.isfinite(se) & (se > 0) & ~is_bound
    is_enough = usable.sum() >= _FEWEST_OTHERS
    others = np.sort(se[usable & (size >= np.median(size[usable]))] if is_enough else [])
    least = np.where(is_bound, 0, (distance - half) / (size + step))[rough]
    most = ((distance + half) / np.maximum(size - step, 0))[rough]
    count = np.searchsorted(others, most) - (first := np.searchsorted(others, least))
    evenly = (0.5 + scattered(count.size)) % 1
    drawn = np.append(others, np.nan)[first + (evenly * count).astype(int)]
    se[rough] = np.where(count > 0, drawn, se[rough])
    if guessed := np.sum((count > 0) | is_bound[rough]):
        warn(
            f"In {guessed:,} of the rows, rounding or a p-value such as 0.000 or <0.001 leaves "
            "the standard error open. Each takes one that its digits allow, so its own interval "
            "is rough. Give exact errors if the table has them."
        )
    return se


def logarithm(ratios: Any, name: str) -> Floats:
    require(~np.less(ratios, 0), ratios, name, "not be negative, or be logarithms already")
    with np.errstate(divide="ignore"):
        return np.log(ratios)


def p_values(p: Any, spelled: Callable[[np.ndarray], Sequence[str]] | None = None) -> PValues:
    """`spelled` gives the text of the p-values at some flat positions, if `p` is not that text.

    A printed 0.000 is below 0.0005. A bare 0 is below the least of the other p-values.
    """
    values = np.asarray(as_floats(p, "p"))
    Condition("p", "lie in [0, 1]", lambda p: ~((p < 0) | (p > 1)), (values,)).enforce()
    with np.errstate(divide="ignore"):
        logs = np.array(0.0 - np.log10(values))
    if (rows := np.flatnonzero(values < _FAINT)).size == 0:
        return PValues(logs, np.zeros(logs.shape, bool))
    texts = spelled(rows) if spelled else np.asarray(p).flat[rows]
    distinct, place = np.unique(np.asarray(texts, str), return_inverse=True)
    below = np.zeros(logs.shape, bool)
    logs.flat[rows], below.flat[rows] = np.array(list(map(_faint, distinct)))[place].T
    if (bare := np.isinf(logs)).any():
        if not (exact := logs[~below & ~np.isnan(logs)]).size:
            raise ValueError("Every p-value is 0, which says nothing of its size.")
        logs[bare] = exact.max()
    return PValues(logs, below)


def sizes(log10p: Any, df: Any = None) -> Floats:
    """The |z|, or |t| on `df` degrees of freedom, that has this two-sided −log₁₀ p."""
    from scipy.special import betaln, ndtri_exp, stdtrit

    require(~np.less(log10p, 0), log10p, "log10p", "be −log₁₀ p, which is not negative")
    log_tail = -math.log(10) * np.asarray(log10p) - math.log(2)
    if df is None:
        return abs(ndtri_exp(log_tail))
    df = np.asarray(as_floats(df, "df"))
    require(~(df <= 0), df, "df", "be positive")
    df = np.minimum(df, 1e15)
    # With u = log(1 + t² / df), the far tail is e^(−u df / 2) / (df B(df / 2, ½) √(1 − e^−u)).
    far = np.minimum(log_tail, -math.log(10) * _FAR_TAIL)
    u, constant = -2 * far / df, betaln(df / 2, 0.5) + np.log(df)
    for _ in range(3):
        u = -2 * (far + constant + np.log(-np.expm1(-u)) / 2) / df
    with np.errstate(over="ignore"):
        beyond = np.sqrt(-df * np.expm1(-u)) * np.exp(u / 2)
    return np.where(np.greater(log10p, _FAR_TAIL), beyond, abs(stdtrit(df, np.exp(log_tail))))


def _faint(text: str) -> tuple[float, bool]:
    """−log₁₀ of a p-value that no float holds, or of the bound on a 0, which may be unknown."""
    number = decimal.Decimal(text.strip())
    if number:
        return -float(abs(number).log10()), False
    digits = len(text.strip().partition(".")[2])
    # Programs print an underflow as 0, 0.0 or 0.00e+00.
    return (digits + math.log10(2) if digits > 1 and "e" not in text.lower() else math.inf), True


def _is_symmetric_in_logs(value: Floats, lower: Floats, upper: Floats) -> bool:
    value, lower, upper = np.broadcast_arrays(value, lower, upper)
    usable = (lower > 0) & (lower < upper) & (upper < np.inf) & (value > 0)
    if np.any(lower < 0) or not usable.any():
        return False
    ends = np.array([value[usable], lower[usable], upper[usable]])
    plain, logs = (
        np.median(abs((x - low) / (high - low) - 0.5)) for x, low, high in (ends, np.log(ends))
    )
    return bool(plain > max(3 * logs, 0.002))
