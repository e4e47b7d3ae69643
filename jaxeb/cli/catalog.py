"""Everything that the command line can name. A new entry is one line."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jaxeb as eb
from jaxeb.samples import KnownScaleStudentSample, Sample


class Family(NamedTuple):
    """`build` takes the values, then the options in `needs` and `allows` by name."""

    build: Callable[..., Sample]
    needs: tuple[str, ...] = ()
    allows: tuple[str, ...] = ()


class Example(NamedTuple):
    data: Callable[[], Sample]
    priors: str


# Without --family, the first one that takes the given options is used.
FAMILIES = {
    "normal": Family(eb.NormalSample, allows=("se",)),
    "poisson": Family(eb.PoissonSample, allows=("exposure",)),
    "binomial": Family(eb.BinomialSample, needs=("trials",)),
    "student": Family(eb.StudentSample, needs=("se", "df")),
    "known-scale": Family(KnownScaleStudentSample, needs=("se", "df")),
    "variance": Family(eb.ScaledChiSquaredSample, needs=("df",)),
    "folded": Family(eb.FoldedNormalSample, allows=("se",)),
    "p-values": Family(eb.FoldedNormalSample.from_p_values),
}

CLASSES: dict[str, Any] = {
    "discrete": eb.DiscretePriors,
    "location": eb.NormalLocationMixtures,
    "scale": eb.NormalScaleMixtures,
    "location-scale": eb.NormalLocationScaleMixtures,
    "gamma": eb.GammaMixtures,
    "beta": eb.BetaMixtures,
    "uniform": eb.UniformMixtures,
}

TARGETS: dict[str, Any] = {
    "mean": eb.PosteriorMean,
    "lfsr": eb.LocalFalseSignRate,
    "lfdr": eb.LocalFalseDiscoveryRate,
    "probability": eb.PosteriorProbability,
    "moment": eb.PosteriorMoment,
    "variance": eb.PosteriorVariance,
    "quantile": eb.PosteriorQuantile,
    "density": eb.PosteriorDensity,
    "sign": eb.SignAgreementProbability,
    "replication": eb.ReplicationProbability,
    "coverage": eb.FutureCoverageProbability,
    "power": eb.PosteriorPower,
    "marginal": eb.MarginalDensity,
    "prior-density": eb.PriorDensity,
    "prior-probability": eb.PriorProbability,
    "mean-power": eb.MeanPower,
    "power-share": eb.PowerShare,
}

ESTIMATES: dict[str, Any] = {"npmle": eb.npmle, "ks": eb.minimum_distance}

# A plug-in estimate has no interval, so it has no method behind it.
METHODS: dict[str, Any] = {
    "amari": eb.AMARI,
    "floc": eb.FLocalization,
    "bootstrap": eb.Bootstrap,
    "log-spline": eb.LogSpline,
    "robbins": eb.Robbins,
    "pensky": eb.Pensky,
    "fourier": eb.Fourier,
    "identified": eb.IdentifiedSet,
    **dict.fromkeys(ESTIMATES, lambda: None),
}

LOCALIZATIONS: dict[str, Any] = {
    "dkw": eb.DKW,
    "chi2": eb.ChiSquared,
    "density": eb.DensityBand,
}

EXAMPLES = {
    "bichsel": Example(eb.examples.bichsel, "discrete=0:5:501"),
    "lord-cressie": Example(eb.examples.lord_cressie, "discrete=0:1:300"),
}
