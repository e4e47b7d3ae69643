"""Posterior summaries for every unit, under one fitted prior."""

from jaxeb.shrinkage.result import Shrinkage
from jaxeb.shrinkage.shrink import shrink

__all__ = ["Shrinkage", "shrink"]
