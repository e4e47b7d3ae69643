"""From a sample, or a stream of them, to a summary."""

import contextlib
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxeb.core.checks import require_x64, warn
from jaxeb.dependence.population import Population
from jaxeb.dependence.rows import pooled
from jaxeb.families.moderation import is_estimated, moderated
from jaxeb.families.variances import VariancePrior, fit_variances
from jaxeb.kernels.derivatives import refuse_derivative
from jaxeb.kernels.staging.progress import terminal
from jaxeb.kernels.staging.tracing import Numbers, is_traced
from jaxeb.priors import PriorClass
from jaxeb.samples import Sample
from jaxeb.samples.placement import odds_factor
from jaxeb.samples.rows import NO_USABLE_ROWS, usable_rows, warn_of_missing
from jaxeb.samples.screening import warn_of_misreading
from jaxeb.samples.weights import in_effective_units
from jaxeb.summary.censoring import avoiding_ranges, uncensored
from jaxeb.summary.cuts import as_bins, on_scale, require_cuts
from jaxeb.summary.dependent import DependentSummary
from jaxeb.summary.layout import Layout, plan_layout
from jaxeb.summary.observed import observed_rows
from jaxeb.summary.passes import SUBSAMPLE, guide_rows, placed, tallies
from jaxeb.summary.summary import Summary, require_one_family
from jaxeb.summary.t_laws import template_of
from jaxeb.summary.tally import Tally, add

_QUIET_ROWS = 1 << 24
_HELD_ROWS = 1 << 22
# In the mean or the standard deviation of log se.
_DRIFT = 0.02
_NO_BINS = np.zeros(0)


def summarize(
    data: Sample | Iterable[Sample] | Summary,
    *,
    bins: Any = None,
    like: Summary | None = None,
    mesh: Mesh | None = None,
) -> Summary:
    """Reduce data, in one pass, to the counts that every interval is built from.

    Missing rows are left out with a warning, and rows whose standard error is 0 or inf without one.
    Estimated standard errors are moderated. Where the noise varies or there are covariates, the
    prior's dependence on them is fitted. An iterator's first 4,194,304 rows serve for both fits.

    Args:
        data: a sample, or an iterable of samples that need not fit in memory together.
            A summary is returned as it is.
        bins: cut points on z that must be available exactly, beside the default ones.
        like: a summary whose layout and fits to use, so that `+` can add the two.
        mesh: devices to shard the rows over. Every process passes the same data.
    """
    return summarize_for(data, None, bins, like, mesh)


def summarize_for(
    data: Sample | Iterable[Sample] | Summary,
    priors: PriorClass | None,
    bins: Any = None,
    like: Summary | None = None,
    mesh: Mesh | None = None,
    independent: bool = False,
) -> Summary:
    """`summarize`, with no more work than a class needs. None stands for the default class."""
    require_x64()
    bins = as_bins(bins, increasing=False)
    if isinstance(data, Summary):
        if bins is not None:
            require_cuts(on_scale(bins, data.discrete), data.cuts, data.layout.by_rate)
        return data

    is_whole = isinstance(data, Sample) and like is None
    chunks: Iterator[Sample] = (
        in_effective_units(_checked(chunk, is_whole, bins), is_whole)
        for chunk in (data if isinstance(data, Iterable) else [data])
    )
    first = next(chunks, None)
    if first is None:
        raise ValueError("The sample is empty: data yielded no chunks.")
    chunks = itertools.chain([first], chunks)
    variances, nearby = (None, None) if like is None else (like.variances, like.nearby_variances)
    population = getattr(priors if like is None else like, "population", None)
    in_memory = isinstance(data, Sample | Sequence)
    may_depend = in_memory or first.noise.ndim > 0 or first.covariates is not None
    may_depend &= priors is None and not independent
    held: list[Sample] = []
    if like is None and (may_depend or is_estimated(first)):
        held = _held(chunks, in_memory)
        if is_estimated(first):
            variances, nearby = fit_variances([*filter(is_estimated, held)], for_intervals=True)
            chunks = _like_the_first(held, chunks)
        for chunk in held:
            if type(chunk.plain()) is not type(first.plain()):
                require_one_family(first.plain(), chunk.plain())
        may_depend &= all(type(chunk) is type(first) for chunk in held)
        population = Population.of(moderated(held, variances)) if may_depend else population
        chunks = itertools.chain(held, chunks)
    extra = _NO_BINS if bins is None else on_scale(bins, first.discrete)
    plain = _Pass(like, extra, mesh)
    standardised = None
    if population is not None and population.varies:
        standardised = _Pass(getattr(like, "standardised", None), extra, mesh)
        if first.whole_noise and len(held) > 1 and (rows := pooled(held, SUBSAMPLE, False)[0]):
            # Levels of the shift must span every chunk, and the chunks may come sorted.
            standardised.layout = plan_layout(population.standardised(rows), True, extra)
    warn_of_misreading(first, is_whole)

    with _progress(math.prod(first.shape) if isinstance(data, Sample) else None) as advance:
        for given in chunks:
            if is_estimated(given) != is_estimated(first):
                require_one_family(first.plain(), given.plain())
            chunk = moderated(given, variances)
            is_placed = odds_factor(chunk) is not None
            plain.add(chunk if is_placed else chunk.replace(covariates=None), advance)
            if population is not None and standardised is not None:
                standardised.add(population.standardised(chunk), lambda _: None)
    summary = plain.summary(variances, nearby)
    warn_of_missing(plain.missing, plain.read)
    if not (is_whole or like or is_traced(summary)) and summary.equal_noise:
        warn_of_misreading(summary.as_sample())
    if population is None:
        return summary
    own = None if standardised is None else standardised.summary(variances, nearby)
    return DependentSummary(summary, population, own)


class _Pass:
    """The counts of the chunks so far."""

    def __init__(self, like: Summary | None, bins: Numbers, mesh: Mesh | None):
        self.template: Sample | None = None if like is None else like.template
        self.layout: Layout | None = None if like is None else like.layout
        if self.layout is not None:
            require_cuts(bins, self.layout.bins, self.layout.by_rate)
        self.bins, self.mesh, self.read, self.missing = bins, mesh, 0, 0
        self.total: Tally | None = None
        self.observed: Sample | None = None

    def add(self, chunk: Sample, advance: Callable[[int], None]) -> None:
        self.template = self.template or template_of(chunk)
        require_one_family(self.template, template_of(chunk))
        if self.layout is None and (guide := guide_rows(chunk)) is not None:
            self.layout = avoiding_ranges(plan_layout(*guide, self.bins), chunk)
        self.read += math.prod(chunk.shape)
        if (layout := self.layout) is None:
            self.missing += usable_rows(chunk)[1]
            return
        if (chunk.clusters is None) != (layout.clusters is None):
            raise ValueError("Give clusters= for all the rows of one summary, or for none.")
        self.observed = observed_rows(chunk.replace(clusters=None), self.observed)
        for part, rows, gaps in tallies(layout, uncensored(layout, chunk), self.mesh):
            if part is not None:
                part = part if chunk.ranges() is None else part._replace(sums=None)
                self.total = part if self.total is None else add(layout, self.total, part)
            self.missing += gaps
            advance(0 if is_traced(part) else rows)

    def summary(self, variances: VariancePrior | None, nearby: VariancePrior | None) -> Summary:
        if self.template is None or self.layout is None or self.total is None:
            raise ValueError(NO_USABLE_ROWS)
        return Summary(self.template, self.layout, self.total, variances, nearby, self.observed)


def _held(chunks: Iterator[Sample], in_memory: bool) -> list[Sample]:
    """As many of the first chunks as can be held, for the fits that come before the pass."""
    held, rows = [], 0
    for chunk in chunks:
        # A reader may fill the same arrays again.
        held.append(chunk if in_memory else jax.tree.map(lambda array: array.copy(), chunk))
        rows += math.prod(chunk.shape)
        if rows >= _HELD_ROWS and not in_memory:
            break
    return held


def _like_the_first(held: list[Sample], later: Iterator[Sample]) -> Iterator[Sample]:
    """The later chunks, with a warning at the end if the held ones do not stand for them."""

    def moments(chunk: Sample) -> np.ndarray:
        se = np.broadcast_to(chunk.noise, chunk.shape)
        logs = np.log(se[(se > 0) & (se < np.inf)])
        return np.array([logs.size, logs.sum(), logs @ logs])

    rest = np.zeros(3)
    for chunk in later:
        rest += moments(chunk)
        yield chunk
    if rest[0] and (first := np.sum([*map(moments, held)], axis=0))[0]:
        _, mean, square = np.transpose([first / first[0], (first + rest) / (first + rest)[0]])
        if max(np.ptp(mean), np.ptp(np.sqrt(np.abs(square - mean**2)))) > _DRIFT:
            warn(
                "The stream's first rows set the prior of the variances, but later standard errors "
                "are unlike theirs. Pass a list of the chunks, or start with a random part of them."
            )


def _checked(sample: Any, is_whole: bool, bins: Numbers | None) -> Sample:
    if not isinstance(sample, Sample):
        raise ValueError(
            "data must be a sample such as NormalSample(z), an iterable of samples or a summary; "
            f"found a {type(sample).__name__}."
        )
    causes = {
        "they are counts. Tabulate them and differentiate in counts=": sample.discrete,
        "the cells of bins= are sharp and fixed. Leave bins out": bins is not None,
        "the cuts of chunks, or of like=, do not follow them. Pass one sample": not is_whole,
    }
    if is_traced(sample.z) and (cause := next(filter(causes.get, causes), None)):
        message = f"Cannot differentiate an interval in the observations z: {cause}."
        sample = sample.replace(z=refuse_derivative(sample.z, message))
    if sample.whole_noise and is_traced(sample.noise):
        message = f"Cannot differentiate in {sample.noise_name}, which are whole numbers."
        sample = sample.replace(noise=refuse_derivative(sample.noise, message))
    return placed(sample.replace(covariates=None)).replace(covariates=sample.covariates)


@contextlib.contextmanager
def _progress(total: int | None) -> Iterator[Callable[[int], None]]:
    """A counter of rows, which becomes a bar on a terminal once the pass proves long."""
    with contextlib.ExitStack() as stack:
        done, bar = 0, None

        def advance(rows: int) -> None:
            nonlocal done, bar
            done += rows
            if bar is None and done > _QUIET_ROWS and sys.stderr.isatty():
                from rich.progress import MofNCompleteColumn, Progress

                columns = (*Progress.get_default_columns(), MofNCompleteColumn())
                bar = stack.enter_context(Progress(*columns, console=terminal(), transient=True))
                bar.add_task("Reading rows", total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        yield advance
