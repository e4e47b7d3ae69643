"""Cells for censored data. No cut may pass through a range, so every unit's cell is known."""

import jax
import numpy as np

from jaxeb.core.checks import require
from jaxeb.kernels.staging.tracing import Numbers, concrete, is_traced, namespace
from jaxeb.samples import Sample
from jaxeb.summary.cuts import keep, moving, take
from jaxeb.summary.layout import Layout

_MOST_ENDS = 256


def avoiding_ranges(layout: Layout, sample: Sample) -> Layout:
    """The layout with cuts at the ends of the sample's ranges, and none inside them."""
    if sample.ranges() is None:
        return layout
    starts, stops = _open_ranges(sample)
    clear = ~_inside(layout.bins, starts, stops)
    require(clear, layout.bins, "bins", "not cut through a censored range")
    layout = _cut_around(layout, starts, stops)

    z, cuts = concrete(_stand_ins(sample)), concrete(layout.candidates)
    if z is not None and cuts is not None:
        least, greatest = np.nanmin(z), np.nanmax(z)
        if least < greatest and not ((least <= cuts) & (cuts < greatest)).any():
            raise ValueError(
                "The censored ranges overlap from the lowest value to the highest, so no cut puts "
                "every unit on a known side, and the data cannot be counted in cells. Narrow the "
                "ranges where you can: beside p < 0.01, p < 0.05 often means 0.01 ≤ p < 0.05. "
                "npmle(data, binned=False) needs no cells."
            )
    return layout


def uncensored(layout: Layout, sample: Sample) -> Sample:
    """Exact values in the same cells. Under a transform they are NaN where there are none."""
    if sample.ranges() is None:
        return sample
    z, straddled = _stand_ins(sample), _inside(layout.cuts, *_open_ranges(sample)).any()
    if concrete(straddled):
        raise ValueError(
            "A censored range passes over a cut of the layout, which was made from the first "
            "chunk. Put a row with each range in that chunk; it may have a count of 0."
        )
    if is_traced((sample, layout)):
        z = namespace(sample, layout).where(sample.is_valid() & ~straddled, z, np.nan)
    family = sample.plain() if sample.selection() is None else sample.template
    return family.with_rows(sample).replace(z=z)


def _stand_ins(sample: Sample) -> Numbers:
    """Cells are open below, so a value on the lower end of its range moves just inside."""
    xp, (lower, upper) = namespace(sample), sample.ranges() or (sample.z, sample.z)
    z = xp.broadcast_to(xp.asarray(sample.z, float), sample.shape)
    if sample.discrete:
        return z
    z = jax.lax.stop_gradient(z) if is_traced(z) else z
    return xp.where(
        (z == upper) & (lower < upper), z, xp.maximum(xp.nextafter(z, np.inf), z + 1e-300)
    )


def _open_ranges(sample: Sample) -> tuple[Numbers, Numbers]:
    """The sorted starts and stops of the ranges, as cuts. An exact row has +inf for both."""
    lower, upper = sample.ranges() or (sample.z, sample.z)
    return _sorted_where(lower < upper, *sample.cuts_around(lower, upper))


@moving
def _sorted_where(wanted: Numbers, starts: Numbers, stops: Numbers) -> tuple[Numbers, ...]:
    xp = namespace(wanted, starts, stops)
    return tuple(xp.sort(xp.where(wanted, ends, np.inf).reshape(-1)) for ends in (starts, stops))


def _inside(points: Numbers, starts: Numbers, stops: Numbers) -> Numbers:
    xp = namespace(points, starts, stops)
    return xp.searchsorted(starts, points) > xp.searchsorted(stops, points, side="right")


@moving
def _cut_around(layout: Layout, starts: Numbers, stops: Numbers) -> Layout:
    xp = namespace(layout, starts)
    ends = xp.concatenate([starts, stops])
    ends = take(keep(ends, (ends > -np.inf) & ~_inside(ends, starts, stops)), np.arange(_MOST_ENDS))

    def mended(points: Numbers) -> Numbers:
        points = xp.concatenate([points, ends])
        return keep(points, ~_inside(points, starts, stops))

    return layout._replace(cuts=mended(layout.cuts), candidates=mended(layout.candidates))
