"""Intervals and estimates from other papers, to set beside F-localization and AMARI."""

from jaxeb.alternatives.bootstrap import Bootstrap
from jaxeb.alternatives.fourier import Fourier
from jaxeb.alternatives.identified import IdentifiedSet, identified_set
from jaxeb.alternatives.log_spline import LogSpline
from jaxeb.alternatives.minimum_distance import DistanceFit, minimum_distance
from jaxeb.alternatives.pensky import Pensky
from jaxeb.alternatives.robbins import Robbins

__all__ = [
    "Bootstrap",
    "DistanceFit",
    "Fourier",
    "IdentifiedSet",
    "LogSpline",
    "Pensky",
    "Robbins",
    "identified_set",
    "minimum_distance",
]
