"""Observations and their noise model."""

from jaxeb.samples.base import Sample
from jaxeb.samples.binomial import BinomialSample
from jaxeb.samples.normal import NormalSample
from jaxeb.samples.poisson import PoissonSample

__all__ = ["BinomialSample", "NormalSample", "PoissonSample", "Sample"]
