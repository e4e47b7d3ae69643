"""Everything that a saved file can name, and the fields that it keeps of each.

A file's names only select entries of this table. Entries and fields may be added, with a new
`VERSION`; none may be renamed, removed or given another meaning.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxeb import alternatives, localizations, methods, priors, samples
from jaxeb.analysis import Analysis
from jaxeb.dependence import Dependence, DependentPrior
from jaxeb.dependence.population import DependentPriors, Population
from jaxeb.dependence.terms import Curve, Factor
from jaxeb.families import CustomSample
from jaxeb.families.moderation import ModeratedPrior
from jaxeb.families.variances import VariancePrior
from jaxeb.kernels.conic.newton import Newton
from jaxeb.kernels.conic.projected import Projected
from jaxeb.mixture.fit import Fit
from jaxeb.priors.combined import ReflectedPriors
from jaxeb.samples.registry import SAVED
from jaxeb.storage import records
from jaxeb.summary import Summary
from jaxeb.summary.dependent import DependentSummary

VERSION = 3
# By version, the fields that it added to older entries. In earlier files they read as None.
ADDED: dict[int, dict[str, tuple[str, ...]]] = {
    2: {
        "AMARI": ("simultaneous",),
        "Summary": ("variances", "nearby_variances", "observed", "clusters", "shifts"),
        "SelectedSample": ("standardized",),
    },
    3: {"Summary": ("sums",), "Population": ("with_zeros",), "DependentPrior": ("units",)},
}


class Entry(NamedTuple):
    """`take` gives something with `fields` as attributes, from which `build` makes a `kind`."""

    kind: type
    fields: tuple[str, ...]
    take: Callable[[Any], Any]
    build: Callable[..., Any]


def _arguments(kind: type, *fields: str) -> Entry:
    """For a class that keeps its constructor's arguments under their own names."""
    return Entry(kind, fields, functools.partial(_with_no_others, fields), kind)


def _family(kind: type[samples.Sample]) -> Entry:
    """A family holds no data, so it is built around one missing row."""

    def take(sample: samples.Sample) -> samples.Sample:
        kept = {*kind.saved_fields, *(field.name for field in dataclasses.fields(samples.Sample))}
        for name, value in vars(sample).items():
            if name not in kept and jax.tree.leaves(value):
                raise ValueError(f"the saved_fields of {kind.__name__} lack its {name}")
        return sample

    return Entry(kind, kind.saved_fields, take, functools.partial(kind, math.nan, 1))


def _record(kind: type, record: Any) -> Entry:
    return Entry(kind, record._fields, record.of, lambda **fields: record(**fields).restored())


def _whole(kind: type) -> Entry:
    """For a module that is its fields, and checks them itself."""
    return Entry(kind, tuple(field.name for field in dataclasses.fields(kind)), lambda x: x, kind)


def _with_no_others(fields: tuple[str, ...], value: Any) -> Any:
    """An argument that the format lacks must not be dropped in silence."""
    for name, parameter in inspect.signature(type(value).__init__).parameters.items():
        given = getattr(value, name, parameter.default)
        if name not in fields and not np.array_equal(given, parameter.default):
            raise ValueError(f"the format has no place for the {name} of {type(value).__name__}")
    return value


ENTRIES = {
    "Analysis": _record(Analysis, records.AnalysisRecord),
    "Fit": _record(Fit, records.FitRecord),
    "Summary": _record(Summary, records.SummaryRecord),
    "Clusters": _record(records.ClustersRecord, records.ClustersRecord),
    "Prior": _arguments(priors.Prior, "priors", "weights"),
    "ModeratedPrior": _record(ModeratedPrior, records.ModeratedPriorRecord),
    "VariancePrior": _record(VariancePrior, records.VariancesRecord),
    "DependentPrior": _whole(DependentPrior),
    "DependentSummary": _arguments(DependentSummary, "plain", "population", "standardised"),
    "DependentPriors": _whole(DependentPriors),
    "Population": _whole(Population),
    "Dependence": _whole(Dependence),
    "Curve": _whole(Curve),
    "Factor": _whole(Factor),
    "Key": _record(jax.Array, records.KeyRecord),
    "SelectedSample": _record(samples.SelectedSample, records.SelectionRecord),
    "AllPriors": _arguments(priors.AllPriors, "support", "lowest", "highest"),
    "DiscretePriors": _arguments(priors.DiscretePriors, "support"),
    "NormalLocationMixtures": _arguments(priors.NormalLocationMixtures, "locations", "scale"),
    "NormalScaleMixtures": _arguments(priors.NormalScaleMixtures, "scales"),
    "NormalLocationScaleMixtures": _record(
        priors.NormalLocationScaleMixtures, records.LocationScaleRecord
    ),
    "GammaMixtures": _arguments(priors.GammaMixtures, "shape", "scales"),
    "BetaMixtures": _arguments(priors.BetaMixtures, "a", "b"),
    "UniformMixtures": _arguments(priors.UniformMixtures, "lower", "upper"),
    "UnionPriors": _arguments(priors.UnionPriors, "a", "b"),
    "SymmetricPriors": _arguments(priors.SymmetricPriors, "priors"),
    "ReflectedPriors": _arguments(ReflectedPriors, "priors"),
    "DKW": _arguments(localizations.DKW, "bins"),
    "Multiscale": _arguments(localizations.Multiscale, "bins"),
    "ChiSquared": _arguments(localizations.ChiSquared, "bins"),
    "DensityBand": _arguments(localizations.DensityBand, "lower", "upper", "key"),
    "FLocalization": _arguments(methods.FLocalization, "localization"),
    "AMARI": _arguments(
        methods.AMARI,
        "pilot",
        "pilot_level",
        "bins",
        "plug_in",
        "criterion",
        "split",
        "key",
        "simultaneous",
    ),
    "Bootstrap": _arguments(alternatives.Bootstrap, "draws", "key"),
    "Fourier": _arguments(alternatives.Fourier, "cutoff", "pilot", "pilot_level"),
    "IdentifiedSet": _arguments(alternatives.IdentifiedSet, "prior"),
    "LogSpline": _arguments(alternatives.LogSpline, "df", "penalty", "basis"),
    "Newton": _arguments(Newton, "max_steps"),
    "Projected": _arguments(Projected, "max_steps"),
}


def entries() -> dict[str, Entry]:
    """With the families that are defined by now, each under its `saved_name`."""
    return {name: _family(kind) for name, kind in SAVED.items()} | ENTRIES


def encode(value: Any) -> Any:
    """JSON's types. An object becomes its fields beside a `type`, and an array nested lists."""
    if value is None or isinstance(value, str):
        return value
    if type(value) is tuple:
        return {"type": "tuple", "items": [*map(encode, value)]}
    if _is_key(value):
        return _fields("Key", value)
    if eqx.is_array_like(value):
        return np.asarray(value).tolist()
    if isinstance(value, CustomSample):
        raise ValueError("a CustomSample holds functions, and a file holds no code")
    for name, entry in entries().items():
        if entry.kind is type(value):
            return _fields(name, value)
    advice = ": give it a saved_name" if isinstance(value, samples.Sample) else ""
    raise ValueError(f"the format has no place for a {type(value).__name__}{advice}")


def decode(stored: Any, version: int = VERSION) -> Any:
    """The inverse of `encode`, except that an analysis comes back as its record."""
    if not isinstance(stored, dict):
        return np.asarray(stored, float) if isinstance(stored, list) else stored
    name = stored.get("type", "")
    if name == "tuple":
        return tuple(decode(item, version) for item in stored["items"])
    if (entry := entries().get(name)) is None:
        raise ValueError(
            f"it names an unknown type, {name!r:.60}. Import any family of your own first"
        )
    for later in (added for since, added in ADDED.items() if since > version):
        stored = dict.fromkeys(later.get(name, ())) | stored
    if odd := set(stored) ^ {"type", *entry.fields}:
        raise ValueError(f"its {name} lacks, or should not have, the field {min(odd)!r:.60}")
    return entry.build(**{field: decode(stored[field], version) for field in entry.fields})


def _fields(name: str, value: Any) -> dict[str, Any]:
    entry = entries()[name]
    kept = entry.take(value)
    fields = {field: getattr(kept, field) for field in entry.fields}
    if fields.get("key") is not None and not _is_key(fields["key"]):
        fields["key"] = jax.random.wrap_key_data(fields["key"])
    return {"type": name} | {field: encode(part) for field, part in fields.items()}


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
