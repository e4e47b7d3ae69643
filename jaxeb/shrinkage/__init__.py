"""Posterior summaries for every unit, under one fitted prior."""

from jaxeb.shrinkage.shrink import Shrinkage, shrink

__all__ = ["Shrinkage", "shrink"]
