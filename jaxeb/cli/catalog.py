"""Everything that the command line can name. A new entry is one line; a family names itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jaxeb as eb
from jaxeb.samples import Sample


class Example(NamedTuple):
    data: Callable[[], Sample]
    priors: str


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
    "false-sign": eb.FalseSignRate,
    "exaggeration": eb.Exaggeration,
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
    "multiscale": eb.Multiscale,
    "dkw": eb.DKW,
    "chi2": eb.ChiSquared,
    "density": eb.DensityBand,
}

EXAMPLES = {
    "bichsel": Example(eb.examples.bichsel, "discrete=0:5:501"),
    "lord-cressie": Example(eb.examples.lord_cressie, "discrete=0:1:300"),
}
