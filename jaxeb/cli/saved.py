"""--save and --load."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from jaxeb.cli.messages import note
from jaxeb.cli.source import Source
from jaxeb.dependence.population import DependentPriors
from jaxeb.families import KnownScaleStudentSample, StudentSample
from jaxeb.mixture.fit import Fit
from jaxeb.priors import Prior, PriorClass
from jaxeb.samples import Sample
from jaxeb.samples.registry import COMMANDS
from jaxeb.storage import archive
from jaxeb.storage.records import AnalysisRecord
from jaxeb.summary import Summary
from jaxeb.targets import PosteriorTarget, Target
from jaxeb.targets.arguments import raw_estimate


def check_files(
    save: Path | None, load: Path | None, source: Path | None, *outputs: Path | None
) -> None:
    from jaxeb.files import check_place

    written = [path for path in outputs if path is not None]
    if save is not None:
        if save.resolve() in map(Path.resolve, written):
            raise ValueError("Give --save a file of its own.")
        check_place(save, source)
        written.append(save)
    for path in written:
        check_place(path, load)


def refuse_beside_load(**options: Any) -> None:
    for name, option in options.items():
        if option is not None:
            raise ValueError(f"--load brings its own fit, so it takes no --{name}.")


def save(path: Path, value: archive.Storable, columns: dict[str, Any] | None) -> None:
    archive.write(path, value, columns)
    print(f"Wrote {path}", file=sys.stderr)


def load_prior(path: Path, source: Source) -> tuple[Prior, Source]:
    """The prior, and the source told which family it was fitted to."""
    value, columns = archive.read(path)
    if not isinstance(value, Fit | Prior):
        raise ValueError(f"{path} holds no fitted prior: make one with `jaxeb shrink --save`.")
    if columns is None and not (source.family or any(source.noise.values())):
        raise ValueError(f"{path} does not say what kind of data it is for: give --family.")
    return value.prior if isinstance(value, Fit) else value, _as_before(path, source, columns)


def load_analysis(path: Path, source: Source) -> tuple[AnalysisRecord, Source]:
    """The analysis, and the source told which family it is of."""
    value, columns = archive.read(path)
    if not isinstance(value, AnalysisRecord):
        raise ValueError(f"{path} holds no analysis: make one with `jaxeb intervals --save`.")
    if columns is None:
        kind = type(value.summary.template.plain())
        if kind is KnownScaleStudentSample and value.summary.variances is not None:
            kind = StudentSample
        if kind.command_name is None:
            raise ValueError(f"{path} holds a {kind.__name__}, which has no command_name.")
        columns = {"family": kind.command_name}
        if value.summary.common_noise() != 1:
            columns["noise"] = COMMANDS[columns["family"]].options[:1]
    if source.file is None:
        return value, source._replace(ratio=source.ratio or "ratio" in columns.get("noise", ()))
    return value, _as_before(path, source, columns)


def note_points_beyond(target: Target, priors: PriorClass) -> None:
    """A class that was named for other rows may not reach as far as these need."""
    if not isinstance(target, PosteriorTarget) or target.sets or priors.continuum() is not None:
        return
    (lowest, highest), estimates = priors.extent(), raw_estimate(target.at)
    low, high = np.min(lowest), np.max(highest)
    if beyond := np.count_nonzero((estimates < low) | (estimates > high)):
        note(
            f"The saved class holds μ between {low:.4g} and {high:.4g}, and {beyond:,} of the z "
            "point beyond that. Their intervals assume that μ does not."
        )


def covariate_names(priors: PriorClass) -> tuple[str, ...]:
    return priors.population.dependence.names if isinstance(priors, DependentPriors) else ()


def typical_rows(summary: Summary, covariates: tuple[str, ...] = ()) -> Sample:
    """Rows that stand for the saved data, from which to choose default points."""
    unknown = dict.fromkeys(covariates, np.nan)
    rows, noise = summary.as_sample().replace(covariates=unknown or None), summary.common_noise()
    rows = rows if np.isnan(noise) else rows.replace(noise=noise)
    if summary.variances is None or not isinstance(rows, StudentSample):
        return rows
    # Points are given as the data were, before moderation added to their df.
    df = float(f"{rows.df - summary.variances.df[0]:.3g}")
    return StudentSample(rows.z, rows.noise, df, counts=rows.counts, covariates=rows.covariates)


def _as_before(path: Path, source: Source, columns: Any) -> Source:
    """A few new rows cannot show their family, and a forgotten --se would pass for 1."""
    if columns is None:
        return source
    before, family = columns["family"], (source.family or columns["family"]).lower()
    if family != before and {family, before} != {"folded", "p-values"}:
        raise ValueError(f"{path} was fitted with --family {before}, not {family}.")
    for option in columns.get("noise", ()):
        if option not in source.stated() and family == before:
            raise ValueError(f"{path} was fitted with --{option}: give it for the new rows too.")
    return source._replace(family=family)
