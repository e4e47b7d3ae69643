"""Intervals and estimates from other papers, to set beside F-localization and AMARI."""

from jaxeb.rivals.bootstrap import Bootstrap
from jaxeb.rivals.fourier import Fourier
from jaxeb.rivals.identified import IdentifiedSet, identified_set
from jaxeb.rivals.log_spline import LogSpline
from jaxeb.rivals.minimum_distance import DistanceFit, minimum_distance
from jaxeb.rivals.pensky import Pensky
from jaxeb.rivals.robbins import Robbins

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
