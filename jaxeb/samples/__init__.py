"""What the observations of every family share: rows, selection, censoring and labels."""

from jaxeb.samples.base import Sample
from jaxeb.samples.censored import CensoredSample
from jaxeb.samples.covariates import Covariates
from jaxeb.samples.selected import SelectedSample

__all__ = ["CensoredSample", "Covariates", "Sample", "SelectedSample"]
