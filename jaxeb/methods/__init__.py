"""Ways to build intervals."""

from jaxeb.methods.amari import AMARI
from jaxeb.methods.base import Method
from jaxeb.methods.flocalization import FLocalization

__all__ = ["AMARI", "FLocalization", "Method"]
