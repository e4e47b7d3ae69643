"""Estimates that come with degrees of freedom."""

from typing import Any, NamedTuple

from jaxeb.core.arrays import Rule, as_columns, as_floats, finite
from jaxeb.kernels.staging.tracing import Numbers
from jaxeb.samples.base import Sample, standard_error


class Part(NamedTuple):
    """With the chance `share`, a unit's noise is ratio · se · t(df + extra_df)."""

    share: Any
    ratio: Any
    extra_df: Any


class StudentSample(Sample):
    """z ~ N(μ, σ²), where `se` is an estimate of σ on `df` degrees of freedom, as in a t-test.

    Fits and intervals first moderate the standard errors, by a prior for σ² that is fitted to them.
    One se for all units, as for t statistics, is taken as known. `df=inf` is the normal model.
    """

    df: Numbers
    parts: tuple[Part, ...]
    """Moderation makes the noise a mixture of t laws. Without parts it is se · t(df)."""
    discrete = False
    noise_name = "se"
    additive_noise = True

    def __init__(self, z: Any, se: Any, df: Any, *, counts: Any = None):
        z, se, df = as_columns(z, se, df)
        self.df, self.parts = as_floats(df, "df"), ()
        super().__init__(z, se, counts)

    @property
    def se(self) -> Numbers:
        return self.noise

    def settings(self) -> dict[str, Numbers]:
        return {"df": self.df}

    def cdf_curvature(self, lowest_noise: Numbers) -> float:
        # It rises with df, to the normal bound.
        return 0.326

    def _rules(self) -> list[Rule]:
        df = Rule("df", "be positive", lambda df: df > 0, (self.df,))
        return [finite("z", self.z), standard_error(self.se), df]


class KnownScaleStudentSample(StudentSample):
    """z = μ + se · T, where se is known and T has Student's law with `df` degrees of freedom."""

    def __init__(self, z: Any, se: Any, df: Any, *, counts: Any = None):
        super().__init__(z, se, df, counts=counts)


def t_laws(rows: Any) -> list[tuple[Any, Any, Any]]:
    """The share, scale and df of each t law in the noise of a Student sample or likelihood."""
    laws = [(part.share, part.ratio * rows.noise, rows.df + part.extra_df) for part in rows.parts]
    return laws or [(1.0, rows.noise, rows.df)]
