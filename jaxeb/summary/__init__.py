"""One pass over the data, after which no cost depends on the number of units."""

from jaxeb.summary.cells import Cells
from jaxeb.summary.summarize import summarize
from jaxeb.summary.summary import Summary

__all__ = ["Cells", "Summary", "summarize"]
